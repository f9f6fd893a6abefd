// FRACTAL_NZ: a matrix [M, N], padded with zeros, stored as [N1, M1, 16, C0].
#pragma once

#include "numeric/dtype.h"

namespace kw::nz {

inline constexpr int64_t kRows = 16;
inline constexpr int64_t kMaxC0 = 4096;

/// 32 bytes, but for int32, which Ascend keeps as wide as the accumulator's tile.
inline int64_t default_c0(DType dtype) { return dtype == i32 ? 16 : 32 / size_of(dtype); }

constexpr bool is_valid_c0(int64_t c0) { return c0 >= 1 && c0 <= kMaxC0 && (c0 & (c0 - 1)) == 0; }

/// Throws unless the shape and `c0` can be those of an NZ tensor.
Shape storage_shape(const Shape& logical, int64_t c0);

}  // namespace kw::nz
