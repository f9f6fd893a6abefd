#include "numeric/fractal_nz.h"

#include "support/fail.h"

namespace kw::nz {

Shape storage_shape(const Shape& logical, int64_t c0) {
  if (logical.size() < 2) fail("NZ is a layout of matrices, but the shape {} has under two axes", to_string(logical));
  if (!is_valid_c0(c0)) fail("the C0 of an NZ tensor must be a power of two up to {}, not {}", kMaxC0, c0);
  if (checked_byte_count(i8, logical).value_or(INT64_MAX) > INT64_MAX / 2 || logical.back() > INT64_MAX / 2 ||
      logical.end()[-2] > INT64_MAX / 2)
    fail("a tensor cannot have the shape {}: a size is negative, or it is too large", to_string(logical));
  Shape stored(logical.begin(), logical.end() - 2);
  stored.insert(stored.end(), {ceil_div(logical.back(), c0), ceil_div(logical.end()[-2], kRows), kRows, c0});
  return stored;
}

}  // namespace kw::nz
