// Products. The IR sums integers in int32, which is quick, so a product that could wrap it is put together from
// several.
#include <algorithm>
#include <bit>

#include "frontend/tracer/arguments.h"
#include "ir/deep_product.h"
#include "ir/typing.h"

namespace kw {

using lang::as_value;
using lang::OnBehalfOf;
using lang::Trace;

namespace {

/// Products shallower than this are not worth having, and the operands are widened instead.
constexpr int64_t kShallowestPiece = 256;

using Addend = std::optional<Value>;

Value multiply_as(DType dtype, Trace& trace, const Value& a, const Value& b, const Addend& addend = {}) {
  ir::Op op{ir::Opcode::matmul, {trace.read(a.to(dtype)), trace.read(b.to(dtype))}};
  if (addend) op.operands.push_back(trace.read(*addend));
  return trace.wrap(trace.writer(Here()).value(std::move(op)), Here());
}

Value multiply(const OnBehalfOf& caller, const Value& a, const Value& b, const Addend& addend) {
  Trace& trace = caller.trace();
  const DType dtype = lang::common_type(a.dtype(), b.dtype(), Here());
  const Shape left = a.shape(), right = b.shape();
  // The IR's rules word the error for shapes that do not fit.
  if (!is_integer(dtype) || left.size() < 2 || right.size() < 2 || left.back() != right.end()[-2])
    return multiply_as(dtype, trace, a, b, addend);
  const int64_t depth = left.back(), most = most_products_in_int32(a.dtype(), b.dtype());
  const DType widest = is_unsigned_integer(ir::accumulator_type(dtype)) ? u64 : i64;
  if (addend ? addend->dtype() != widest : depth <= most) return multiply_as(dtype, trace, a, b, addend);
  if (most < std::min(depth, kShallowestPiece)) return multiply_as(widest, trace, a, b, addend);
  const auto in_pieces = [&] {
    const ir::Value x = trace.read(a.to(dtype)), y = trace.read(b.to(dtype));
    const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most)));
    return trace.wrap(ir::multiply_in_pieces(trace.kernel(), trace.writer(Here()), caller.place(), x, y, step, i64),
                      Here());
  };
  const Value product = depth <= most ? multiply_as(dtype, trace, a, b).to(i64) : in_pieces();
  return addend ? *addend + product : product;
}

}  // namespace

Value matmul(const Operand& a, const Operand& b) { return multiply(OnBehalfOf(a), as_value(a), as_value(b), {}); }

Value matmul(const Operand& a, const Operand& b, const Operand& addend) {
  const OnBehalfOf caller(a);
  return multiply(caller, as_value(a), as_value(b),
                  caller.trace().wrap(caller.trace().read(addend), Trace::here(addend)));
}

}  // namespace kw
