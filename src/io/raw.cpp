#include "io/raw.h"

#include <fstream>

#include "runtime/copy.h"
#include "support/fail.h"
#include "support/files.h"

namespace kw::io {

FileTensor read_raw(const std::filesystem::path& path, const ElementType& type, const Shape& shape, int64_t offset,
                    bool is_big_endian) {
  const std::optional<int64_t> bytes = packed_byte_count(type, shape);
  if (!bytes) fail("{}: the shape {} is too large", path.string(), to_string(shape));
  if (const int64_t found = size_of_file(path) - offset; found != *bytes)
    fail("{}: it has {} bytes of data, but {}{} takes {}", path.string(), found, type.name, to_string(shape), *bytes);
  return read_elements(std::ifstream(path, std::ios::binary).seekg(offset), path, type, shape, is_big_endian);
}

void write_raw(const std::filesystem::path& path, const Tensor& tensor) {
  write_file(path, bytes_of(dense_storage(tensor)));
}

}  // namespace kw::io
