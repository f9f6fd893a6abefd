// Every type of number that a safetensors or .npy file can hold. Kernels have only some of them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "kernwright/dtype.h"

namespace kw::io {

struct ElementType {
  /// From the bytes of one number. A type of under 8 bits has a byte for each.
  long double value_at(const std::byte* bytes) const;

  std::string_view name;
  std::string_view in_safetensors;
  std::string in_npy;                       ///< Without the byte order. Empty if NumPy lacks it.
  int bits;                                 ///< Of a number, or of each part of a complex one.
  long double (*decode)(const std::byte*);  ///< For a type that has no `dtype`.
  /// Between neighbours, as a share of the smaller, for floats of 16 bits or more. The others are codes, and have 0.
  double step = 0;
  std::optional<DType> dtype{};
  bool is_complex = false;
};

/// The language's types, in the order of DType, and then the others.
std::span<const ElementType> element_types();
const ElementType& element_type(DType dtype);

}  // namespace kw::io
