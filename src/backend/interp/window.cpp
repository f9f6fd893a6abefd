#include "backend/interp/tile_ops.h"
#include "ir/faults.h"

namespace kw::interp {
namespace {

namespace faults = ir::faults;

void check_bounds(const ir::Kernel& kernel, const ir::Op& op, const Operands& offsets, const Window& window,
                  const Shape& sizes) {
  const int rank = static_cast<int>(sizes.size());
  for (int axis = 0; axis < rank; ++axis) {
    int64_t low = INT64_MAX, high = INT64_MIN;
    for_each_index(window.among_offsets(window.extents), [&](const Shape& index) {
      if (!window.is_accessed(index)) return;
      low = std::min(low, offsets[axis]->at(index).integer());
      high = std::max(high, offsets[axis]->at(index).integer());
    });
    if (high < low) return;
    if (axis < rank - kernel.window_rank(op)) {
      if (low < 0 || high >= sizes[axis])
        faults::raise(op.location, faults::bad_index(kernel, op, axis), Shape{low < 0 ? low : high, sizes[axis]});
      continue;
    }
    const int64_t extent = window.extents.end()[axis - rank];
    if (low < 0) faults::raise(op.location, faults::negative_offset(kernel, op, axis), Shape{low});
    if (extent > sizes[axis] - high)
      faults::raise(op.location, faults::out_of_range(kernel, op, axis), Shape{high, extent, sizes[axis]});
  }
}

}  // namespace

Window accessed_window(const ir::Kernel& kernel, const ir::Op& op, const Operands& operands, const Shape& sizes) {
  const Operands offsets = group_of(kernel, op, operands, ir::Group::offsets);
  Shape wanted = is_write(op.code) ? operands[0]->extents() : requested_extents(kernel, op, operands);
  if (!is_indexed(op.code))
    return {checked_window(kernel, op, sizes, integers(offsets), wanted), std::bind_front(shifted, integers(offsets))};

  const int leading = kernel.index_rank(op);
  std::vector<Outline> outlines;
  if (is_write(op.code)) {
    outlines.push_back({kernel.type(op.operands[0]).shape, {wanted.begin(), wanted.begin() + leading}});
    wanted.erase(wanted.begin(), wanted.begin() + leading);
  }
  for (const ir::Value value : kernel.index_operands(op))
    outlines.push_back(
        {kernel.type(value).shape, operands[std::ranges::find(op.operands, value) - op.operands.begin()]->extents()});
  Shape extents = broadcast_extents(op, outlines, leading);
  extents.insert(extents.end(), wanted.begin(), wanted.end());
  const auto place = [=](const Shape& index) {
    const Shape among_offsets(index.begin(), index.begin() + leading);
    Shape start;
    for (const Tile* offset : offsets) start.push_back(offset->at(among_offsets).integer());
    return shifted(std::move(start), {index.begin() + leading, index.end()});
  };
  const Operands mask = group_of(kernel, op, operands, ir::Group::mask);
  Window window{extents, place, leading, mask.empty() ? nullptr : mask[0]};
  if (element_count(extents) > 0) check_bounds(kernel, op, offsets, window, sizes);
  return window;
}

}  // namespace kw::interp
