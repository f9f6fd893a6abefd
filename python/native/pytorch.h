// What is asked of PyTorch. All but the first two are for use once one of its tensors has been seen.
#pragma once

#include "module.h"

namespace kw::python {

bool is_torch_tensor(nb::handle object);
/// PyTorch's current stream for a GPU. Nothing for -1, or if PyTorch has not used a GPU.
std::optional<void*> torch_stream(int device);

// With objection_to_layout, these refuse any tensor whose memory does not simply hold its values.
void require_plain_tensor(nb::handle tensor);
void require_within_storage(nb::handle tensor, const Tensor& view);

/// Nothing if this PyTorch or this tensor has no quick way.
std::optional<Tensor> view_through_exchange(nb::handle tensor);
/// For a tensor that owns its memory, and is neither NZ nor HiFloat8.
nb::object to_torch(Tensor tensor);
/// From PyTorch's allocator, on its current stream.
nb::object empty_on_gpu(DType dtype, const Shape& shape, int device);
/// `made` borrows what empty_on_gpu gave, and `view` shows some of its elements.
nb::object viewed_as(const Array& made, const Tensor& view);
/// For a tensor that is not on the CPU.
int gpu_of(nb::handle tensor);

nb::object storage_of(nb::handle tensor);
int64_t storage_bytes(nb::handle storage);
intptr_t storage_address(nb::handle storage);

/// An address on the CPU, within the whole of its storage.
struct Pointer {
  std::byte* storage;
  int64_t bytes;
  int64_t offset;  ///< In bytes.
};
/// The address of a tensor of any type.
Pointer pointer_into_storage(nb::handle tensor);
/// That of any object with a `data_ptr`.
Pointer pointer_into(nb::handle storage, nb::handle object);

struct TorchModes {
  bool backward;  ///< Whether autograd is recording.
  bool forward;   ///< Whether a tensor may have a tangent.
};
/// Refuses if PyTorch is tracing, since it would not see a launch.
TorchModes torch_modes();
bool is_grad_enabled();
bool requires_grad(nb::handle tensor);
void increment_version(nb::handle tensor);

/// A function of kernwright._autograd.
nb::object torch_helper(const char* name);
/// Asks one of its objections, which give a cause or None.
void refuse_if(const char* objection, nb::handle tensor = {});

}  // namespace kw::python
