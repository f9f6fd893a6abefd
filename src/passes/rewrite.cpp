#include "passes/rewrite.h"

namespace kw::passes {

std::string view_name(const Kernel& kernel, int tensor) {
  std::string name = fmt::format("{}.{}", kernel.tensors[kernel.root(tensor)].name, kernel.tensors.size());
  while (std::ranges::count(kernel.tensors, name, &TensorInfo::name) > 0) name += '_';
  return name;
}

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

Op clone(Kernel& kernel, Op op) {
  ValueSet defined(op.results.begin(), op.results.end());
  std::map<int, int> views;
  for (Block& block : op.blocks) {
    defined.merge(defined_in(block));
    walk(block, [&](Op& inner) {
      if (inner.code == Opcode::strided) {
        TensorInfo view = kernel.tensors[inner.tensor];
        view.name = view_name(kernel, inner.tensor);
        views[inner.tensor] = static_cast<int>(kernel.tensors.size());
        kernel.tensors.push_back(std::move(view));
      }
      if (views.contains(inner.tensor)) inner.tensor = views[inner.tensor];
    });
  }
  ValueMap<Value> fresh;
  for (const Value value : defined) fresh[value] = kernel.add_value(kernel.type(value));
  const auto replace = [&](Values& values) {
    for (Value& value : values) value = resolve(fresh, value);
  };
  walk_values(op, replace);
  for (const auto& [old, value] : fresh) replace(kernel[value].extents = kernel[old].extents);
  return op;
}

}  // namespace kw::passes
