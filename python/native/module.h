// The parts of kernwright._core. Users see only what the Python package makes of them.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <optional>

#include "kernwright/safetensors.h"

namespace kw::python {

namespace nb = nanobind;

/// A tensor, with the Python object that keeps its memory alive if the tensor itself does not.
struct Array {
  Tensor tensor;
  nb::object owner{};
};

using Arrays = std::map<std::string, Array>;
/// For tensors that own their memory.
inline Arrays arrays_of(const NamedTensors& tensors) {
  Arrays arrays;
  for (const auto& [name, tensor] : tensors) arrays.emplace(name, Array{tensor});
  return arrays;
}

inline NamedTensors tensors_of(const Arrays& arrays) {
  NamedTensors tensors;
  for (const auto& [name, array] : arrays) tensors.emplace(name, array.tensor);
  return tensors;
}

/// The memory of a PyTorch tensor, a NumPy array, an Array or anything with DLPack, without a copy. Nothing for an
/// object of another kind.
std::optional<Array> borrow_array(nb::handle object);
std::optional<nb::dlpack::dtype> dlpack_type(DType dtype);
nb::dlpack::device dlpack_device(const Tensor& tensor);
std::optional<DType> dtype_from_dlpack(nb::dlpack::dtype type);

bool is_numpy_array(nb::handle object);
/// The same memory. HiFloat8 comes as its codes.
nb::object to_numpy(Array source);

bool is_torch_tensor(nb::handle object);
/// Has this thread launch on PyTorch's current stream for the tensor's GPU, and gives that GPU's number.
int join_torch_stream(nb::handle tensor);
/// Nothing if this PyTorch or this tensor has no quick way.
std::optional<Tensor> view_through_exchange(nb::handle tensor);
/// For a tensor that owns its memory. `model` is any tensor of PyTorch.
bool has_quick_way_to_torch(nb::handle model, const Tensor& tensor);
nb::object to_torch(nb::handle model, Tensor tensor);
/// Autograd must learn of a write, or it would compute gradients from values that have changed.
void note_write(nb::handle tensor);

/// A recording replays on the memory that it saw.
void keep_if_recording(nb::handle object, const Array& array);

void bind_arrays(nb::module_& module);
void bind_tracer(nb::module_& module);
void bind_launcher(nb::module_& module);
void bind_operators(nb::module_& module);
void bind_gpu_launches(nb::module_& module);
void bind_recording(nb::module_& module);
void bind_predictor(nb::module_& module);
void bind_tools(nb::module_& module);

}  // namespace kw::python
