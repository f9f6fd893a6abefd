#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "module.h"

namespace kw::python {

/// Functions that libtorch exports, for what every call must ask. By way of Python the same questions add half to the
/// time of a small launch. We do not link with PyTorch, so they are found in the process.
class TorchShortcuts {
 public:
  /// Nothing unless this PyTorch has them all, and its tensors are laid out as we expect, as `sample` shows.
  static std::optional<TorchShortcuts> find(nb::handle torch, nb::handle sample);

  bool is_neg(nb::handle tensor) const { return is_neg_(native(tensor)); }
  bool requires_grad(nb::handle tensor) const { return requires_grad_(*native(tensor)); }
  bool is_grad_enabled() const { return is_grad_enabled_(); }
  /// Whether the dispatcher has a tracer or a mode to call.
  bool may_be_tracing() const;
  /// In elements.
  int64_t storage_offset(nb::handle tensor) const { return ask(storage_offset_, tensor); }
  int64_t storage_bytes(nb::handle tensor) const { return ask(storage_bytes_, tensor); }
  /// As torch.empty. It is null if this way cannot make it, and that will say why.
  nb::object empty_on_gpu(DType dtype, const Shape& shape, int device) const;

 private:
  /// An at::Tensor, which is one pointer to its TensorImpl, and is the first field of the Python object.
  using NativeTensor = const void* const*;
  static NativeTensor native(nb::handle tensor) { return reinterpret_cast<NativeTensor>(tensor.ptr() + 1); }

  using Getter = int32_t (*)(NativeTensor, int64_t*);
  static int64_t ask(Getter getter, nb::handle tensor);

  bool (*is_neg_)(NativeTensor) = nullptr;
  bool (*requires_grad_)(const void*) = nullptr;
  bool (*is_grad_enabled_)() = nullptr;
  bool (*is_key_included_)(uint16_t) = nullptr;
  Getter storage_offset_ = nullptr;
  Getter storage_bytes_ = nullptr;
  std::array<uint16_t, 3> tracing_keys_{};
  // A PyTorch may lack these, and still have the others.
  int32_t (*empty_)(int64_t rank, const int64_t* shape, const int64_t* strides, int32_t dtype, int32_t device_type,
                    int32_t device, NativeTensor* made) = nullptr;
  PyObject* (*wrap_)(NativeTensor) = nullptr;
  int32_t (*release_)(NativeTensor) = nullptr;
  int32_t (*gpu_type_)() = nullptr;
  std::array<int32_t (*)(), kAllDTypes.size()> dtypes_{};
};

}  // namespace kw::python
