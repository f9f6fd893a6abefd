#include "ir/deep_product.h"

#include <utility>

#include "ir/faults.h"

namespace kw::ir {
namespace {

Value piece_along(Kernel& kernel, Writer& out, Value tile, int axis, Value start, int64_t length) {
  Type type = kernel.type(tile);
  type.shape[axis] = length;
  Op slice{.code = Opcode::slice, .operands = {tile}, .bounds = Bounds::clipped};
  for (int other = 0; other < type.rank(); ++other)
    slice.operands.push_back(other == axis ? start : kernel.constant(0));
  for (const int64_t capacity : type.shape) slice.operands.push_back(kernel.constant(capacity));
  return out.value(std::move(slice), type);
}

}  // namespace

Value multiply_in_pieces(Kernel& kernel, Writer out, const Location& location, Value a, Value b, int64_t step,
                         DType total) {
  const int columns = kernel.type(a).rank() - 1, rows = kernel.type(b).rank() - 2;
  const Value depth = out.value({.code = Opcode::extent, .operands = {a}, .axis = columns});
  const Value other = out.value({.code = Opcode::extent, .operands = {b}, .axis = rows});
  out.check(out.map(Opcode::eq, {depth, other}), faults::inner_extents_differ(), {depth, other});
  const auto product = [&](Writer& to, Value start) {
    const Values pieces{piece_along(kernel, to, a, columns, start, step),
                        piece_along(kernel, to, b, rows, start, step)};
    return to.cast(to.map(Opcode::matmul, pieces), total);
  };

  const Value first = product(out, kernel.constant(0));
  const Type type = kernel.type(first);
  Op loop{Opcode::loop, {kernel.constant(step), depth, kernel.constant(step), first}};
  Block& body = loop.blocks.emplace_back();
  body.arguments = {kernel.add_value({i64}), kernel.add_value(type)};
  Writer inside(kernel, body.ops, location);
  body.yields = {inside.map(Opcode::add, {body.arguments[1], product(inside, body.arguments[0])})};
  const Value result = loop.results.emplace_back(kernel.add_value(type));
  out.statement(std::move(loop));
  return result;
}

}  // namespace kw::ir
