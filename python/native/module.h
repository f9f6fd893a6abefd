// The parts of kernwright._core. Users see only what the Python package makes of them.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/typing.h>

#include <array>
#include <map>
#include <optional>
#include <string>

#include "kernwright/program.h"
#include "kernwright/safetensors.h"
#include "runtime/float_mode.h"
#include "runtime/interruption.h"

namespace kw::python {

namespace nb = nanobind;

/// A tensor, with the Python object that keeps its memory alive if the tensor itself does not. In a kw.Tensor that is a
/// Loan.
struct Array {
  Tensor tensor;
  nb::object owner{};

  int traverse(visitproc visit, void* arg) const {
    Py_VISIT(owner.ptr());
    return 0;
  }
  /// The memory must last as long as the tensor. Whatever owns it breaks a cycle.
  void clear() const {}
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
/// object of another kind. A call that launches anything on it then tells an Access.
std::optional<Array> borrow_array(nb::handle object);
/// A type that DLPack lacks goes as its codes, which are unsigned integers.
nb::dlpack::dtype dlpack_type(DType dtype);
nb::dlpack::device dlpack_device(const Tensor& tensor);
std::optional<DType> dtype_from_dlpack(nb::dlpack::dtype type);

bool is_numpy_array(nb::handle object);
/// The same memory. HiFloat8 comes as its codes.
nb::object to_numpy(Array source);

/// An instance of one of the dataclasses of kernwright._results, from its fields in order.
template <typename... Fields>
nb::any make_result(const char* name, const Fields&... fields) {
  const nb::object type = nb::module_::import_("kernwright._results").attr(name);
  return nb::borrow<nb::any>(type(fields...));
}

/// Runs Python's signal handlers, and throws what they raise.
void handle_signals();

/// How all long work is called: Ctrl-C ends it, and the caller's float mode does not reach it.
template <typename Action>
auto without_gil(const Action& action) {
  const Interruptible interruptible(handle_signals);
  const DefaultFloatMode mode;
  const nb::gil_scoped_release released;
  return action();
}

/// The slots of a class that holds Python objects, so that a cycle through it is collected. It has `traverse(visit,
/// arg)` and `clear()`.
template <typename Class>
nb::type_slots collected() {
  const traverseproc traverse = [](PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    return nb::inst_ready(self) ? nb::inst_ptr<Class>(self)->traverse(visit, arg) : 0;
  };
  const inquiry clear = [](PyObject* self) {
    if (nb::inst_ready(self)) nb::inst_ptr<Class>(self)->clear();
    return 0;
  };
  static const std::array<PyType_Slot, 3> slots{{{Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                                                 {Py_tp_clear, reinterpret_cast<void*>(clear)},
                                                 {0, nullptr}}};
  return {slots.data()};
}

/// By its name in Python. None leaves it as it is.
void set_option(Options& options, std::string_view name, nb::handle value);

void bind_dtypes(nb::module_& module);
void bind_context(nb::module_& module);
void bind_loans(nb::module_& module);
void bind_copies(nb::module_& module);
void bind_arrays(nb::module_& module);
void bind_tracer(nb::module_& module);
void bind_launcher(nb::module_& module);
void bind_triton(nb::module_& module);
void bind_triton_chip(nb::module_& module);
void bind_operators(nb::module_& module);
void bind_recording(nb::module_& module);
void bind_predictor(nb::module_& module);
void bind_tools(nb::module_& module);

}  // namespace kw::python
