// The IR accumulates an integer matmul in int32, which is quick. One that could wrap that is cut into chunks of K.
#include <algorithm>
#include <bit>

#include "frontend/tracer/arguments.h"
#include "ir/chunked_matmul.h"
#include "ir/typing.h"

namespace kw {

using lang::as_value;
using lang::OnBehalfOf;
using lang::Trace;

namespace {

/// Chunks of K shorter than this are not worth having, and the operands are widened instead.
constexpr int64_t kShortestChunk = 256;

using Addend = std::optional<Value>;

Value multiply_as(DType dtype, Trace& trace, const Value& a, const Value& b, const Addend& addend = {}) {
  ir::Op op{ir::Opcode::matmul, {trace.read(a.to(dtype)), trace.read(b.to(dtype))}};
  if (addend) op.operands.push_back(trace.read(*addend));
  return trace.record(std::move(op), Here());
}

Value multiply(const OnBehalfOf& caller, const Value& a, const Value& b, const Addend& addend) {
  Trace& trace = caller.trace();
  const DType dtype = lang::common_type(a.dtype(), b.dtype(), Here(caller.place().file.c_str(), caller.place().line));
  const Shape left = a.shape(), right = b.shape();
  // The IR's rules word the error for shapes that do not fit.
  if (!is_integer(dtype) || left.size() < 2 || right.size() < 2 || left.back() != right.end()[-2])
    return multiply_as(dtype, trace, a, b, addend);
  const int64_t k = left.back(), most = most_products_in_int32(a.dtype(), b.dtype());
  const DType widest = is_unsigned_integer(ir::accumulator_type(dtype)) ? u64 : i64;
  if (addend ? addend->dtype() != widest : k <= most) return multiply_as(dtype, trace, a, b, addend);
  if (most < std::min(k, kShortestChunk)) return multiply_as(widest, trace, a, b, addend);
  const auto in_chunks = [&] {
    const ir::Value x = trace.read(a.to(dtype)), y = trace.read(b.to(dtype));
    const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most)));
    return trace.wrap(ir::matmul_in_chunks(trace.builder(Here()), x, y, step, i64), Here());
  };
  const Value product = k <= most ? multiply_as(dtype, trace, a, b).to(i64) : in_chunks();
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
