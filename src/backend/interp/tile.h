#pragma once

#include <algorithm>
#include <memory>

#include "numeric/index_range.h"
#include "numeric/number.h"

namespace kw::interp {

/// A value at run time. Only the elements within its extents exist, so padding cannot leak into a result.
class Tile {
 public:
  Tile() = default;
  explicit Tile(Number scalar) : elements_{scalar} {}

  /// The tile whose element at each index is `element(index)`.
  template <typename Element>
  static Tile generate(const Shape& extents, const Element& element) {
    Tile tile;
    tile.extents_ = extents;
    tile.elements_.reserve(element_count(extents));
    for_each_index(extents, [&](const Shape& index) { tile.elements_.push_back(element(index)); });
    return tile;
  }

  const Shape& extents() const { return extents_; }
  /// In row-major order.
  const std::vector<Number>& elements() const { return elements_; }
  int64_t integer() const { return elements_.at(0).integer(); }

  /// The position of an element. `index` may have more axes than the tile, and an axis of extent 1 repeats.
  int64_t position(const Shape& index) const {
    const size_t skipped = index.size() - extents_.size();
    int64_t position = 0;
    for (size_t axis = 0; axis < extents_.size(); ++axis)
      position = position * extents_[axis] + (extents_[axis] == 1 ? 0 : index[skipped + axis]);
    return position;
  }
  Number at(const Shape& index) const { return elements_.at(position(index)); }

  /// For each element, a positive number that says why it is undefined, or else 0. Null if all are defined.
  const Tile* causes() const { return causes_.get(); }
  int cause(const Shape& index) const { return causes_ ? static_cast<int>(causes_->at(index).integer()) : 0; }
  void set_causes(Tile causes) {
    const bool has_any = std::ranges::any_of(causes.elements_, [](Number cause) { return cause != Number(); });
    causes_ = has_any ? std::make_shared<const Tile>(std::move(causes)) : nullptr;
  }

 private:
  Shape extents_;
  std::vector<Number> elements_;
  std::shared_ptr<const Tile> causes_;
};

}  // namespace kw::interp
