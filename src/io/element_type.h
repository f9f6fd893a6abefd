// Every type of number that a safetensors or .npy file can hold. Kernels have only some of them.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "kernwright/dtype.h"

namespace kw::io {

struct ElementType {
  std::string_view name;
  std::string_view in_safetensors;
  std::string_view in_npy;  ///< Without the byte order. Empty if NumPy lacks it.
  int bits;                 ///< Of a number, or of each part of a complex one.
  /// From the bytes of one number. A type of under 8 bits has a byte for each.
  long double (*decode)(const std::byte*);
  /// Between neighbours, as a share of the smaller, for floats of 16 bits or more. The others are codes, and have 0.
  double step = 0;
  std::optional<DType> dtype{};
  bool is_complex = false;
};

std::span<const ElementType> element_types();
const ElementType& element_type(DType dtype);

}  // namespace kw::io
