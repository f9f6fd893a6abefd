#include "kernwright/tensor.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "numeric/fractal_nz.h"
#include "numeric/index_range.h"
#include "numeric/number.h"
#include "runtime/cuda/memory.h"
#include "runtime/tensor_access.h"
#include "support/fail.h"

namespace kw {
namespace {

constexpr size_t kAlignment = 64;

int64_t byte_count(DType dtype, const Shape& shape) {
  const std::optional<int64_t> bytes = checked_byte_count(dtype, shape);
  if (!bytes) fail("a tensor cannot have the shape {}: a size is negative, or it is too large", to_string(shape));
  return *bytes;
}

/// Streaming through large pages misses the TLB less. It is only advice, so a refusal does not matter.
void prefer_huge_pages(void* data, size_t bytes) {
  constexpr size_t kHugePage = 2 << 20;
  if (std::align(kHugePage, kHugePage, data, bytes) != nullptr)
    madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

int64_t axis_offset(const Tensor& tensor, int axis, int64_t index) {
  const int64_t stride = tensor.strides()[axis];
  return axis == TensorAccess::blocked_axis(tensor) ? index / tensor.c0() * stride + index % tensor.c0()
                                                    : index * stride;
}

int64_t byte_offset(const Tensor& tensor, int64_t position) {
  if (tensor.cuda_device() >= 0)
    fail("a tensor is on a GPU, where its elements cannot be reached; copy it with to_host");
  if (position < 0 || position >= tensor.count())
    fail("position {} is outside a tensor of shape {}", position, to_string(tensor.shape()));
  int64_t offset = 0;
  for (auto axis = static_cast<int>(tensor.shape().size()); axis-- > 0;) {
    offset += axis_offset(tensor, axis, position % tensor.shape()[axis]);
    position /= tensor.shape()[axis];
  }
  return offset * size_of(tensor.dtype());
}

Shape storage_shape(DType dtype, const Shape& shape, int64_t c0) {
  return nz::storage_shape(shape, c0 == 0 ? nz::default_c0(dtype) : c0);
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

Tensor Tensor::zeros(DType dtype, Shape shape) { return TensorAccess::allocate(dtype, std::move(shape), true); }

Tensor TensorAccess::allocate(DType dtype, Shape shape, bool zeroed, int cuda_device, const Stream& stream) {
  if (cuda_device < 0) return allocate(dtype, std::move(shape), zeroed);
  const int64_t bytes = byte_count(dtype, shape);
  const auto memory = stream.allocator != nullptr ? nullptr : cuda::allocate(cuda_device, bytes, stream);
  void* data = memory ? memory->handle() : (*stream.allocator)(dtype, shape, cuda_device);
  Tensor tensor = on_device(Tensor::view(data, dtype, std::move(shape)), cuda_device);
  tensor.owner_ = memory;
  if (zeroed) clear_bytes(tensor, 0, bytes, stream);
  return tensor;
}

Tensor TensorAccess::allocate(DType dtype, Shape shape, bool zeroed) {
  const auto bytes = static_cast<size_t>(byte_count(dtype, shape));
  size_t space = bytes + kAlignment;
  // calloc gets large blocks as untouched zero pages.
  std::shared_ptr<void> owner(zeroed ? std::calloc(space, 1) : std::malloc(space), std::free);
  void* data = owner.get();
  if (data == nullptr) fail("there is not enough memory for a {} tensor of shape {}", name_of(dtype), to_string(shape));
  prefer_huge_pages(data, bytes);
  Tensor tensor = Tensor::view(std::align(kAlignment, bytes, data, space), dtype, std::move(shape));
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

Tensor Tensor::zeros_nz(DType dtype, Shape shape, int64_t c0) {
  const Tensor storage = zeros(dtype, storage_shape(dtype, shape, c0));
  return TensorAccess::from_storage(storage, std::move(shape));
}

Tensor Tensor::view_nz(void* data, DType dtype, Shape shape, int64_t c0) {
  const Tensor storage = view(data, dtype, storage_shape(dtype, shape, c0));
  return TensorAccess::from_storage(storage, std::move(shape));
}

Tensor Tensor::view_nz(const void* data, DType dtype, Shape shape, int64_t c0) {
  const Tensor storage = view(data, dtype, storage_shape(dtype, shape, c0));
  return TensorAccess::from_storage(storage, std::move(shape));
}

Tensor Tensor::transposed() const {
  if (shape_.size() < 2) fail("a tensor of shape {} has no two axes to swap", to_string(shape_));
  Tensor other = *this;
  std::swap(other.shape_.end()[-1], other.shape_.end()[-2]);
  std::swap(other.strides_.end()[-1], other.strides_.end()[-2]);
  other.blocks_rows_ = c0_ > 0 && !blocks_rows_;
  return other;
}

Tensor Tensor::storage() const {
  if (c0_ == 0) return *this;
  if (blocks_rows_) return transposed().storage();
  Shape strides(strides_.begin(), strides_.end() - 2);
  strides.insert(strides.end(), {strides_.back(), nz::kRows * c0_, c0_, 1});
  Tensor stored = TensorAccess::restrided(*this, nz::storage_shape(shape_, c0_), std::move(strides));
  stored.c0_ = 0;
  return stored;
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

int TensorAccess::blocked_axis(const Tensor& tensor) {
  return tensor.c0_ == 0 ? -1 : static_cast<int>(tensor.shape_.size()) - (tensor.blocks_rows_ ? 2 : 1);
}

int64_t TensorAccess::offset(const Tensor& tensor, const Shape& index) {
  int64_t offset = 0;
  for (int axis = 0; axis < std::ssize(index); ++axis) offset += axis_offset(tensor, axis, index[axis]);
  return offset;
}

Tensor TensorAccess::restrided(const Tensor& tensor, Shape shape, Shape strides) {
  return shifted(tensor, 0, std::move(shape), std::move(strides));
}

Tensor TensorAccess::shifted(const Tensor& tensor, int64_t offset, Shape shape, Shape strides) {
  Tensor other(tensor.data_, tensor.dtype_, std::move(shape), std::move(strides), tensor.read_only_);
  if (other.count_ > 0) other.data_ = static_cast<const std::byte*>(other.data_) + offset * size_of(other.dtype_);
  other.c0_ = tensor.c0_;
  other.blocks_rows_ = tensor.blocks_rows_;
  other.is_constant_ = tensor.is_constant_;
  other.cuda_device_ = tensor.cuda_device_;
  other.owner_ = tensor.owner_;
  return other;
}

Tensor TensorAccess::retyped(Tensor tensor, DType dtype) {
  tensor.dtype_ = dtype;
  return tensor;
}

Tensor TensorAccess::moved_into(Tensor tensor, const Tensor& memory, int64_t offset) {
  tensor.data_ = static_cast<const std::byte*>(memory.data_) + offset;
  tensor.read_only_ = memory.read_only_;
  tensor.cuda_device_ = memory.cuda_device_;
  tensor.owner_ = memory.owner_;
  return tensor;
}

Tensor TensorAccess::on_device(Tensor tensor, int cuda_device) {
  tensor.cuda_device_ = cuda_device;
  return tensor;
}

Tensor TensorAccess::constant(Tensor tensor) {
  tensor.is_constant_ = true;
  return tensor;
}

std::shared_ptr<cuda::Resource> TensorAccess::resource(const Tensor& tensor) {
  return tensor.cuda_device_ < 0 ? nullptr : std::static_pointer_cast<cuda::Resource>(tensor.owner_);
}

Tensor TensorAccess::tracked(Tensor tensor) {
  if (tensor.cuda_device_ >= 0 && !tensor.owner_) tensor.owner_ = std::make_shared<cuda::Resource>();
  return tensor;
}

Tensor TensorAccess::from_storage(const Tensor& storage, Shape logical) {
  const int64_t c0 = storage.shape_.back();
  Shape strides(storage.strides_.begin(), storage.strides_.end() - 4);
  strides.insert(strides.end(), {c0, storage.strides_.end()[-4]});
  Tensor tensor = restrided(storage, std::move(logical), std::move(strides));
  tensor.c0_ = c0;
  return tensor;
}

Tensor zeros_beside(const Tensor& model, DType dtype, Shape shape, const Stream& stream, std::optional<int64_t> c0) {
  const Tensor storage =
      TensorAccess::allocate(dtype, c0 ? storage_shape(dtype, shape, *c0) : shape, true, model.cuda_device(), stream);
  return c0 ? TensorAccess::from_storage(storage, std::move(shape)) : storage;
}

void clear_bytes(const Tensor& tensor, int64_t offset, int64_t bytes, const Stream& stream) {
  if (bytes == 0) return;
  void* start = static_cast<std::byte*>(tensor.mutable_data()) + offset;
  if (tensor.cuda_device() >= 0) return cuda::clear(tensor, start, bytes, stream);
  std::memset(start, 0, bytes);
}

void clear_padding(const Tensor& tensor, const Stream& stream) {
  if (tensor.c0() == 0) return;
  if (TensorAccess::blocked_axis(tensor) + 1 != std::ssize(tensor.shape()))
    return clear_padding(tensor.transposed(), stream);
  const Tensor storage = tensor.storage();
  const int64_t rows = tensor.shape().end()[-2];
  const int64_t element = size_of(tensor.dtype());
  const int64_t row_bytes = tensor.c0() * element;
  for_each_index({storage.shape().begin(), storage.shape().end() - 3}, [&](const Shape& block) {
    const int64_t start = offset_of(block, storage.strides()) * element;
    const int64_t used = (tensor.shape().back() - block.back() * tensor.c0()) * element;
    for (int64_t row = 0; row < rows && used < row_bytes; ++row)
      clear_bytes(tensor, start + row * row_bytes + used, row_bytes - used, stream);
    clear_bytes(tensor, start + rows * row_bytes, (round_up(rows, nz::kRows) - rows) * row_bytes, stream);
  });
}

}  // namespace kw
