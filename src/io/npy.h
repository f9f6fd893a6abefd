// NumPy's .npy files. NumPy has no bfloat16 or 8-bit floats, so those travel as unsigned integers of their size.
#pragma once

#include <filesystem>
#include <optional>

#include "kernwright/tensor.h"

namespace kw::io {

/// Unsigned and opaque elements are taken as the bits of `meant`, which must have their size.
Tensor read_npy(const std::filesystem::path& path, std::optional<DType> meant);
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace kw::io
