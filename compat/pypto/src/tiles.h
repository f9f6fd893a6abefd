// The dialect's rules for padding and valid shapes, on our tiles.
#pragma once

#include "frontend/tracer/arguments.h"
#include "recording.h"

namespace npu::tile_fwk::detail {

using kw::lang::dims_of;
using kw::lang::rank_of;
using Values = std::vector<kw::Value>;

inline kw::Indices origin(size_t rank) { return kw::Indices(rank, 0); }
kw::Dims dims_of(const Shape& shape, const Values& extents);

/// Makes an axis, or every axis, valid to its capacity. Padding is NaN, or an extreme integer, so that its use shows.
kw::Value padded(kw::Builder& k, const kw::Value& tile, int axis);
kw::Value padded(kw::Builder& k, const kw::Value& tile);
/// No extents leave the tile as it is.
kw::Value narrowed(const kw::Value& tile, const Values& extents);

/// Of capacity 1. Unlike a reshape, these cannot mistake it for another such axis.
kw::Value with_axis(const kw::Value& tile, int axis);
kw::Value without_axis(const kw::Value& tile, int axis);
kw::Value with_axes_swapped(const kw::Value& tile, int a, int b);

/// An explicit valid shape, checked against `shape` at run time.
Values checked_valid_shape(Emitter& e, std::string_view operation, const Nodes& valid, const Shape& shape);
/// Tiles that broadcast together must agree on every axis that they share.
void require_same_valid_shape(kw::Builder& k, std::string_view operation, const kw::Value& a, const kw::Value& b);

void require_something_to_reduce(kw::Builder& k, std::string_view operation, const kw::Value& tile, int axis);

/// 1 where our division, which rounds down, gives one less than that of C++. Otherwise 0.
kw::Value rounds_away_from_zero(const kw::Value& a, const kw::Value& b);

}  // namespace npu::tile_fwk::detail
