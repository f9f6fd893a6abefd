#include "backend/interp/indexed_window.h"

#include "ir/faults.h"

namespace kw::interp {

namespace faults = ir::faults;

IndexedWindow::IndexedWindow(const ir::Kernel& kernel, const ir::Op& op, const Operands& operands, const Shape& sizes)
    : offsets_(std::span(operands).subspan(is_write(op.code) ? 1 : 0, sizes.size())),
      index_rank_(kernel.index_rank(op)) {
  const Shape& capacities = kernel.type(ir::Kernel::accessed(op)).shape;
  std::vector<Outline> outlines;
  Shape window;
  if (is_write(op.code)) {
    const Shape& all = operands[0]->extents();
    outlines.push_back({capacities, {all.begin(), all.begin() + index_rank_}});
    window.assign(all.begin() + index_rank_, all.end());
  } else {
    window = requested_extents(kernel, op, operands);
  }
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    outlines.push_back({kernel.type(kernel.offsets(op)[axis]).shape, offsets_[axis]->extents()});
  extents_ = broadcast_extents(op, outlines, index_rank_);
  extents_.insert(extents_.end(), window.begin(), window.end());
  if (element_count(extents_) > 0) check_bounds(kernel, op, sizes);
}

void IndexedWindow::check_bounds(const ir::Kernel& kernel, const ir::Op& op, const Shape& sizes) const {
  const int rank = static_cast<int>(sizes.size());
  for (int axis = 0; axis < rank; ++axis) {
    const auto [least, greatest] = std::ranges::minmax(offsets_[axis]->elements(), {}, &Number::integer);
    const int64_t low = least.integer();
    const int64_t high = greatest.integer();
    if (axis < rank - kernel.window_rank(op)) {
      if (low < 0 || high >= sizes[axis])
        faults::raise(op.location, faults::bad_index(kernel, op, axis), Shape{low < 0 ? low : high, sizes[axis]});
      continue;
    }
    const int64_t extent = extents_.end()[axis - rank];
    if (low < 0) faults::raise(op.location, faults::negative_offset(kernel, op, axis), Shape{low});
    if (extent > sizes[axis] - high)
      faults::raise(op.location, faults::out_of_range(kernel, op, axis), Shape{high, extent, sizes[axis]});
  }
}

Shape IndexedWindow::place(const Shape& index) const {
  const Shape leading(index.begin(), index.begin() + index_rank_);
  Shape start;
  for (const Tile* offset : offsets_) start.push_back(offset->at(leading).integer());
  return shifted(std::move(start), {index.begin() + index_rank_, index.end()});
}

}  // namespace kw::interp
