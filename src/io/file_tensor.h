// A tensor of any type that a file can hold, and the raw and .npy files that hold one.
#pragma once

#include <filesystem>
#include <istream>
#include <string>

#include "io/element_type.h"
#include "kernwright/tensor.h"

namespace kw::io {

struct FileTensor {
  FileTensor(Tensor tensor) : type(&element_type(tensor.dtype())), bits(std::move(tensor)) {}
  FileTensor(const ElementType& type, Tensor bits) : type(&type), bits(std::move(bits)) {}

  /// That of complex numbers has one more axis, for the real and the imaginary part.
  const Shape& shape() const { return bits.shape(); }
  /// For kernels. `place` names the tensor if they cannot take it.
  Tensor tensor(const std::string& place) const;

  const ElementType* type;
  /// The tensor itself if kernels have its type, and otherwise integers with its elements' bits.
  Tensor bits;
};

/// Quick access by row-major position.
class Elements {
 public:
  explicit Elements(const FileTensor& tensor);
  long double operator[](int64_t position) const {
    return type_->value_at(static_cast<const std::byte*>(dense_.data()) + position * size_);
  }

 private:
  const ElementType* type_;
  Tensor dense_;
  int64_t size_;
};

/// In a file. Nothing if the total does not fit, or is not a whole number of bytes.
std::optional<int64_t> packed_byte_count(const ElementType& type, const Shape& shape);
/// Reads that many bytes, in row-major order. A type of under 8 bits is packed from each byte's lowest bit up.
FileTensor read_elements(std::istream& in, const std::string& path, const ElementType& type, Shape shape,
                         bool is_big_endian = false);

/// Reads a row-major tensor from byte `offset` to the end of the file, which must be just the right size.
FileTensor read_raw(const std::filesystem::path& path, const ElementType& type, const Shape& shape, int64_t offset = 0,
                    bool is_big_endian = false);
void write_raw(const std::filesystem::path& path, const Tensor& tensor);

/// NumPy has no bfloat16 or 8-bit floats, so those travel as unsigned integers of their size.
/// If it lacks the type that is `meant`, unsigned and opaque elements of its size are taken as its bits.
FileTensor read_npy(const std::filesystem::path& path, const ElementType* meant = nullptr);
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace kw::io
