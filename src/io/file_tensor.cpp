#include "io/file_tensor.h"

#include <algorithm>
#include <fstream>

#include "kernwright/cuda.h"
#include "numeric/dtype.h"
#include "runtime/copy.h"
#include "runtime/tensor_access.h"
#include "support/fail.h"
#include "support/files.h"

namespace kw::io {
namespace {

void unpack(std::string_view packed, int bits, std::span<char> codes) {
  for (size_t i = 0; i < codes.size(); ++i) {
    const size_t first = i * bits / 8, last = (i * bits + bits - 1) / 8;
    const unsigned both = static_cast<uint8_t>(packed[first]) | static_cast<uint8_t>(packed[last]) << 8U;
    codes[i] = static_cast<char>(both >> (i * bits % 8) & ((1U << bits) - 1));
  }
}

}  // namespace

Tensor FileTensor::tensor(const std::string& place) const {
  if (!type->dtype) fail("{} is {}, which Kernwright can compare but not compute with", place, type->name);
  return bits;
}

Elements::Elements(const FileTensor& tensor)
    : type_(tensor.type), dense_(to_host(tensor.bits)), size_(size_of(dense_.dtype())) {
  if (!is_dense(dense_)) dense_ = dense_copy(dense_);
}

std::optional<int64_t> packed_byte_count(const ElementType& type, const Shape& shape) {
  const std::optional<int64_t> count = checked_byte_count(i8, shape);
  const int64_t bits = type.bits * (type.is_complex ? 2 : 1);
  if (!count || *count > INT64_MAX / bits || *count * bits % 8 != 0) return std::nullopt;
  return *count * bits / 8;
}

FileTensor read_elements(std::istream& in, const std::string& path, const ElementType& type, Shape shape,
                         bool is_big_endian) {
  const int64_t bytes = packed_byte_count(type, shape).value();
  if (type.is_complex) shape.push_back(2);
  const Tensor bits = Tensor::zeros(type.dtype.value_or(integer_type(std::min(type.bits, 64))), std::move(shape));
  char* const elements = static_cast<char*>(bits.mutable_data());
  const bool is_converted = type.bits < 8 || type.bits > 64;
  std::string packed(is_converted ? bytes : 0, '\0');
  char* const stored = is_converted ? packed.data() : elements;
  if (!in.read(stored, bytes)) fail_to_read(path);
  for (int64_t i = 0; is_big_endian && i < bytes; i += type.bits / 8)
    std::reverse(stored + i, stored + i + type.bits / 8);
  if (type.bits < 8) unpack(packed, type.bits, {elements, static_cast<size_t>(bits.count())});
  if (type.bits <= 64) return {type, bits};
  // No Tensor has elements as wide as a long double.
  for (int64_t i = 0; i < bits.count(); ++i)
    static_cast<double*>(bits.mutable_data())[i] =
        static_cast<double>(type.value_at(reinterpret_cast<const std::byte*>(stored) + i * type.bits / 8));
  if (!type.is_complex) return TensorAccess::retyped(bits, f64);
  return {*std::ranges::find(element_types(), "complex128", &ElementType::name), bits};
}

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
