#include "ops/framework/placeholder.h"

#include <bit>

#include "numeric/dtype.h"
#include "support/fail.h"

namespace kw::ops {
namespace {

/// Above every address that a process is given.
constexpr int64_t kFirstAddress = int64_t{1} << 62;
constexpr int64_t kSpacing = int64_t{1} << 46;
constexpr size_t kMostPlaceholders = kFirstAddress / kSpacing - 1;

}  // namespace

Tensor placeholder(size_t number, DType dtype, const Shape& shape) {
  if (number >= kMostPlaceholders) fail("a module can work on {} tensors at most", kMostPlaceholders);
  if (checked_byte_count(dtype, shape).value_or(kSpacing) >= kSpacing)
    throw TooLarge(fmt::format("a {} tensor of shape {} is too large", name_of(dtype), to_string(shape)));
  return Tensor::view(std::bit_cast<void*>(kFirstAddress + static_cast<int64_t>(number) * kSpacing), dtype, shape);
}

std::optional<PlaceholderOffset> find_placeholder(const Tensor& view) {
  const int64_t distance = std::bit_cast<int64_t>(view.data()) - kFirstAddress;
  if (distance < 0) return std::nullopt;
  return PlaceholderOffset{static_cast<size_t>(distance / kSpacing), distance % kSpacing / size_of(view.dtype())};
}

}  // namespace kw::ops
