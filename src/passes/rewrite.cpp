#include "passes/rewrite.h"

#include "ir/faults.h"

namespace kw::passes {

std::pair<Shape, Values> broadcast_outline(Builder& out, const Values& values) {
  Shape shape;
  Values extents;
  for (const Value value : values) {
    const ValueInfo info = out.kernel()[value];
    for (ptrdiff_t from_end = 1; from_end <= info.type.rank(); ++from_end) {
      const int64_t capacity = info.type.shape.end()[-from_end];
      const Value own = info.extents.end()[-from_end];
      if (from_end > std::ssize(shape)) {
        shape.insert(shape.begin(), capacity);
        extents.insert(extents.begin(), own);
      }
      int64_t& greatest = shape.end()[-from_end];
      Value& extent = extents.end()[-from_end];
      if (capacity >= greatest) extent = capacity > greatest ? own : out.fold(Opcode::min, {extent, own});
      greatest = std::max(greatest, capacity);
    }
  }
  return {shape, extents};
}

Op run_once(Kernel& kernel, std::vector<Op> ops) {
  Op once{Opcode::parallel, {kernel.constant(0), kernel.constant(1), kernel.constant(1)}, kernel.location};
  once.blocks.push_back({{kernel.add_value({i64})}, std::move(ops), {}});
  return once;
}

void name_programs(Block& block, std::string_view message, const Values& indices) {
  for (Op& op : block.ops) {
    if (op.code == Opcode::check && !indices.empty() && (message.empty() || op.message == message)) {
      op.message.insert(0, faults::in_program(std::vector<std::string>(indices.size(), "{}")));
      op.operands.insert(op.operands.begin() + 1, indices.begin(), indices.end());
    }
    for (Block& inner : op.blocks) {
      Values all = indices;
      if (op.independent) all.insert(all.begin(), inner.arguments.rbegin(), inner.arguments.rend());
      name_programs(inner, message, all);
    }
  }
}

Op clone(Kernel& kernel, Op op) {
  ValueSet defined(op.results.begin(), op.results.end());
  std::map<int, int> views;
  for (Block& block : op.blocks) {
    defined.merge(defined_in(block));
    walk(block, [&](Op& inner) {
      if (inner.code == Opcode::strided) {
        views[inner.tensor] = static_cast<int>(kernel.tensors.size());
        kernel.tensors.push_back(kernel.tensors[inner.tensor]);
      }
      if (views.contains(inner.tensor)) inner.tensor = views[inner.tensor];
    });
  }
  ValueMap<Value> fresh;
  for (const Value value : defined) {
    const Value copy = fresh[value] = kernel.add_value(kernel.type(value));
    kernel[copy].label = kernel[value].label;
  }
  const auto replace = [&](Values& values) {
    for (Value& value : values) value = resolve(fresh, value);
  };
  walk_values(op, replace);
  for (const auto& [old, value] : fresh) replace(kernel[value].extents = kernel[old].extents);
  return op;
}

}  // namespace kw::passes
