// Files that hold a tensor's storage and nothing else.
#pragma once

#include <filesystem>

#include "kernwright/tensor.h"

namespace kw::io {

/// Reads a row-major tensor from byte `offset` to the end of the file, which must be just the right size.
Tensor read_raw(const std::filesystem::path& path, DType dtype, const Shape& shape, int64_t offset = 0);
void write_raw(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace kw::io
