// Files that hold a tensor's storage and nothing else.
#pragma once

#include <filesystem>

#include "io/file_tensor.h"

namespace kw::io {

/// Reads a row-major tensor from byte `offset` to the end of the file, which must be just the right size.
FileTensor read_raw(const std::filesystem::path& path, const ElementType& type, const Shape& shape, int64_t offset = 0,
                    bool is_big_endian = false);
void write_raw(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace kw::io
