// A tensor of any type that a file can hold.
#pragma once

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

}  // namespace kw::io
