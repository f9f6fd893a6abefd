#include "backend/interp/tile_ops.h"
#include "ir/faults.h"

namespace kw::interp {
namespace {

namespace faults = ir::faults;

void check_bounds(const ir::Kernel& kernel, const ir::Op& op, const Operands& offsets, const Shape& extents,
                  const Shape& sizes) {
  const int rank = static_cast<int>(sizes.size());
  for (int axis = 0; axis < rank; ++axis) {
    const auto [least, greatest] = std::ranges::minmax(offsets[axis]->elements(), {}, &Number::integer);
    const int64_t low = least.integer();
    const int64_t high = greatest.integer();
    if (axis < rank - kernel.window_rank(op)) {
      if (low < 0 || high >= sizes[axis])
        faults::raise(op.location, faults::bad_index(kernel, op, axis), Shape{low < 0 ? low : high, sizes[axis]});
      continue;
    }
    const int64_t extent = extents.end()[axis - rank];
    if (low < 0) faults::raise(op.location, faults::negative_offset(kernel, op, axis), Shape{low});
    if (extent > sizes[axis] - high)
      faults::raise(op.location, faults::out_of_range(kernel, op, axis), Shape{high, extent, sizes[axis]});
  }
}

}  // namespace

Window accessed_window(const ir::Kernel& kernel, const ir::Op& op, const Operands& operands, const Shape& sizes) {
  const auto first = operands.begin() + (is_write(op.code) ? 1 : 0);
  const Operands offsets(first, first + std::ssize(sizes));
  Shape wanted = is_write(op.code) ? operands[0]->extents() : requested_extents(kernel, op, operands);
  if (!is_indexed(op.code))
    return {checked_window(kernel, op, sizes, integers(offsets), wanted), std::bind_front(shifted, integers(offsets))};

  const int leading = kernel.index_rank(op);
  std::vector<Outline> outlines;
  if (is_write(op.code)) {
    outlines.push_back({kernel.type(op.operands[0]).shape, {wanted.begin(), wanted.begin() + leading}});
    wanted.erase(wanted.begin(), wanted.begin() + leading);
  }
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    outlines.push_back({kernel.type(kernel.offsets(op)[axis]).shape, offsets[axis]->extents()});
  Shape extents = broadcast_extents(op, outlines, leading);
  extents.insert(extents.end(), wanted.begin(), wanted.end());
  if (element_count(extents) > 0) check_bounds(kernel, op, offsets, extents, sizes);
  return {extents, [=](const Shape& index) {
            const Shape among_offsets(index.begin(), index.begin() + leading);
            Shape start;
            for (const Tile* offset : offsets) start.push_back(offset->at(among_offsets).integer());
            return shifted(std::move(start), {index.begin() + leading, index.end()});
          }};
}

}  // namespace kw::interp
