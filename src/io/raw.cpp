#include "io/raw.h"

#include <fstream>

#include "numeric/fail.h"
#include "runtime/copy.h"
#include "runtime/files.h"

namespace kw::io {

Tensor read_raw(const std::filesystem::path& path, DType dtype, const Shape& shape, int64_t offset) {
  const std::optional<int64_t> bytes = checked_byte_count(dtype, shape);
  if (!bytes) fail("{}: the shape {} is too large", path.string(), to_string(shape));
  if (const int64_t found = size_of_file(path) - offset; found != *bytes)
    fail("{}: it has {} bytes of data, but {}{} takes {}", path.string(), found, name_of(dtype), to_string(shape),
         *bytes);
  Tensor tensor = Tensor::zeros(dtype, shape);
  if (!std::ifstream(path, std::ios::binary).seekg(offset).read(static_cast<char*>(tensor.mutable_data()), *bytes))
    fail_to_read(path);
  return tensor;
}

void write_raw(const std::filesystem::path& path, const Tensor& tensor) {
  write_file(path, bytes_of(dense_storage(tensor)));
}

}  // namespace kw::io
