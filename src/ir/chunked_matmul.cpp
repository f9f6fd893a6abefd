#include "ir/chunked_matmul.h"

#include <utility>

#include "ir/faults.h"

namespace kw::ir {
namespace {

Value chunk_along(Builder& out, Value tile, int axis, Value start, int64_t length) {
  Kernel& kernel = out.kernel();
  Type type = kernel.type(tile);
  type.shape[axis] = length;
  Op slice{.code = Opcode::slice, .operands = {tile}, .bounds = Bounds::clipped};
  for (int other = 0; other < type.rank(); ++other)
    slice.operands.push_back(other == axis ? start : kernel.constant(0));
  for (const int64_t capacity : type.shape) slice.operands.push_back(kernel.constant(capacity));
  return out.value(std::move(slice), type);
}

}  // namespace

Value matmul_in_chunks(Builder& out, Value a, Value b, int64_t step, DType total) {
  Kernel& kernel = out.kernel();
  const int columns = kernel.type(a).rank() - 1, rows = kernel.type(b).rank() - 2;
  const Value k = out.value({.code = Opcode::extent, .operands = {a}, .axis = columns});
  const Value other = out.value({.code = Opcode::extent, .operands = {b}, .axis = rows});
  out.check(out.map(Opcode::eq, {k, other}), faults::inner_extents_differ(), {k, other});
  const auto product = [&](Value start) {
    const Values chunks{chunk_along(out, a, columns, start, step), chunk_along(out, b, rows, start, step)};
    return out.cast(out.map(Opcode::matmul, chunks), total);
  };
  const Value first = product(kernel.constant(0)), stride = kernel.constant(step);
  return out.loop({stride, k, stride}, {first}, [&](Value start, const Values& sum) {
    return Values{out.map(Opcode::add, {sum[0], product(start)})};
  })[0];
}

}  // namespace kw::ir
