#include "kernwright/tensor.h"

#include <cstdlib>

#include "numeric/fail.h"
#include "numeric/number.h"

namespace kw {
namespace {

constexpr size_t kAlignment = 64;

int64_t byte_count(DType dtype, const Shape& shape) {
  const std::optional<int64_t> bytes = checked_byte_count(dtype, shape);
  if (!bytes) fail("a tensor cannot have the shape {}: a size is negative, or it is too large", to_string(shape));
  return *bytes;
}

int64_t byte_offset(const Tensor& tensor, int64_t position) {
  if (position < 0 || position >= tensor.count())
    fail("position {} is outside a tensor of shape {}", position, to_string(tensor.shape()));
  int64_t offset = 0;
  for (size_t axis = tensor.shape().size(); axis-- > 0;) {
    offset += position % tensor.shape()[axis] * tensor.strides()[axis];
    position /= tensor.shape()[axis];
  }
  return offset * size_of(tensor.dtype());
}

}  // namespace

Tensor::Tensor(const void* data, DType dtype, Shape shape, Shape strides, bool read_only)
    : data_(data),
      dtype_(dtype),
      shape_(std::move(shape)),
      strides_(std::move(strides)),
      count_(byte_count(dtype, shape_) / size_of(dtype)),
      read_only_(read_only) {
  if (strides_.empty()) strides_ = row_major_strides(shape_);
  if (strides_.size() != shape_.size())
    fail("a tensor of shape {} needs {} strides, not {}", to_string(shape_), shape_.size(), to_string(strides_));
  if (data == nullptr && count_ > 0) fail("a tensor of shape {} has a null pointer", to_string(shape_));
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  const auto bytes = static_cast<size_t>(byte_count(dtype, shape));
  size_t space = bytes + kAlignment;
  // calloc gets large blocks as untouched zero pages.
  std::shared_ptr<void> owner(std::calloc(space, 1), std::free);
  void* data = owner.get();
  if (data == nullptr) fail("there is not enough memory for a {} tensor of shape {}", name_of(dtype), to_string(shape));
  Tensor tensor = view(std::align(kAlignment, bytes, data, space), dtype, std::move(shape));
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::from(DType dtype, Shape shape, const std::vector<double>& values) {
  Tensor tensor = zeros(dtype, std::move(shape));
  if (std::ssize(values) != tensor.count())
    fail("a tensor of shape {} needs {} values, not {}", to_string(tensor.shape()), tensor.count(), values.size());
  for (int64_t i = 0; i < tensor.count(); ++i) tensor.set(i, values[i]);
  return tensor;
}

Tensor Tensor::view(void* data, DType dtype, Shape shape, Shape strides) {
  return {data, dtype, std::move(shape), std::move(strides), false};
}

Tensor Tensor::view(const void* data, DType dtype, Shape shape, Shape strides) {
  return {data, dtype, std::move(shape), std::move(strides), true};
}

void* Tensor::mutable_data() const {
  if (read_only_) fail("the tensor is read-only");
  return const_cast<void*>(data_);
}

double Tensor::get(int64_t position) const {
  return to_double(read_number(static_cast<const std::byte*>(data_) + byte_offset(*this, position), dtype_), dtype_);
}

void Tensor::set(int64_t position, double value) const {
  write_number(static_cast<std::byte*>(mutable_data()) + byte_offset(*this, position), dtype_,
               number_from_real(value, dtype_));
}

}  // namespace kw
