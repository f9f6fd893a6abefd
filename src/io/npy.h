// NumPy's .npy files. NumPy has no bfloat16 or 8-bit floats, so those travel as unsigned integers of their size.
#pragma once

#include <filesystem>

#include "io/file_tensor.h"

namespace kw::io {

/// If NumPy lacks the type that is `meant`, unsigned and opaque elements of its size are taken as its bits.
FileTensor read_npy(const std::filesystem::path& path, const ElementType* meant = nullptr);
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace kw::io
