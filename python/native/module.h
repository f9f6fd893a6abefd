// The parts of kernwright._core. Users see only what the Python package makes of them.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "kernwright/tensor.h"

namespace kw::python {

namespace nb = nanobind;

/// A tensor, with the Python object that keeps its memory alive if the tensor itself does not.
struct Array {
  Tensor tensor;
  nb::object owner{};
};

/// The memory of a PyTorch tensor, a NumPy array, an Array or anything with DLPack, without a copy. Nothing for an
/// object of another kind.
std::optional<Array> borrow_array(nb::handle object);
bool is_torch_tensor(nb::handle object);

void bind_arrays(nb::module_& module);
void bind_tracer(nb::module_& module);
void bind_launcher(nb::module_& module);
void bind_tools(nb::module_& module);

}  // namespace kw::python
