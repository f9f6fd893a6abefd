#include "ir/store_groups.h"

namespace kw::ir {

bool are_apart(const Kernel& kernel, const Op& a, const Op& b) {
  if (kernel.tensors[a.tensor].memory != kernel.tensors[b.tensor].memory) return true;
  if (a.tensor != b.tensor || is_indexed(a.code) || is_indexed(b.code) ||
      kernel.tensors[a.tensor].role == Role::strided)
    return false;
  const auto ends_before = [&](const Op& first, const Op& second, ptrdiff_t from_end) {
    const Shape& shape = kernel.type(Kernel::accessed(first)).shape;
    const std::optional<int64_t> begin = kernel.known(kernel.offsets(first).end()[-from_end]);
    const std::optional<int64_t> next = kernel.known(kernel.offsets(second).end()[-from_end]);
    return begin && next && *begin >= 0 && *next >= *begin &&
           *next - *begin >= (from_end <= std::ssize(shape) ? shape.end()[-from_end] : 1);
  };
  for (ptrdiff_t from_end = 1; from_end <= kernel.tensors[a.tensor].rank; ++from_end)
    if (ends_before(a, b, from_end) || ends_before(b, a, from_end)) return true;
  return false;
}

bool alternate(const Kernel& kernel, const Op& even, const Op* even_view, const Op& odd, const Op* odd_view) {
  if (even_view == nullptr || odd_view == nullptr) return false;
  const int source = kernel.tensors[even.tensor].source;
  const std::span<const Value> steps = kernel.operands(*even_view, Group::steps);
  const std::span<const Value> first = kernel.offsets(*even_view), second = kernel.offsets(*odd_view);
  if (source != kernel.tensors[odd.tensor].source || kernel.tensors[source].role == Role::strided || steps.empty() ||
      kernel.tensors[source].unit_axis != std::ssize(first) - 1 ||
      !std::ranges::equal(steps, kernel.operands(*odd_view, Group::steps)) ||
      !std::ranges::equal(kernel.offsets(even), kernel.offsets(odd)) ||
      !std::equal(first.begin(), first.end() - 1, second.begin()))
    return false;
  // The last axis of the views moves along the last of the source alone, by 2, and no other axis moves along that.
  for (size_t i = 0; i < steps.size(); ++i) {
    const bool is_last_axis = i >= steps.size() - first.size(), is_along_last = (i + 1) % first.size() == 0;
    if ((is_last_axis || is_along_last) && kernel.known(steps[i]) != (is_last_axis && is_along_last ? 2 : 0))
      return false;
  }
  const std::optional<int64_t> begin = kernel.known(first.back()), next = kernel.known(second.back());
  return begin && next && *next > 0 && *next - 1 == *begin;
}

void StoreGroups::find(const Kernel& kernel, const Block& block) {
  std::vector<const Op*> group;
  const auto close = [&] {
    for (const Op* store : group) groups_[store] = group;
    group.clear();
  };
  const auto view_of = [&](const Op& access) {
    return views_.contains(access.tensor) ? views_[access.tensor] : nullptr;
  };
  for (const Op& op : block.ops) {
    for (const Block& inner : op.blocks) find(kernel, inner);
    if (op.code == Opcode::strided) views_[op.tensor] = &op;
    if (is_map(op.code) && !kernel.is_tile(op.result())) continue;
    const bool stores_tile = op.code == Opcode::store && kernel.is_tile(op.operands[0]);
    const auto goes_with = [&](const Op* other) {
      const ValueInfo &ours = kernel[op.operands[0]], &theirs = kernel[other->operands[0]];
      return ours.type.shape == theirs.type.shape && ours.extents == theirs.extents &&
             (are_apart(kernel, *other, op) || alternate(kernel, *other, view_of(*other), op, view_of(op)));
    };
    if (!stores_tile || group.size() == kMostJoinedStores || !std::ranges::all_of(group, goes_with)) close();
    if (stores_tile) group.push_back(&op);
  }
  close();
}

}  // namespace kw::ir
