// kw.DType. A kernel asks of `x.dtype` what it would ask of NumPy's, so it answers as that does.
#include "numeric/dtype.h"

#include <nanobind/stl/string.h>

#include <string>

#include "module.h"

namespace kw::python {
namespace {

nb::object numpy_dtype(DType dtype) {
  if (dtype == hif8) throw nb::attribute_error("NumPy has no HiFloat8");
  nb::module_::import_("ml_dtypes");  // it teaches NumPy the names of narrow floats
  return nb::module_::import_("numpy").attr("dtype")(std::string(name_of(dtype)));
}

bool is_same_dtype(DType dtype, nb::handle other) {
  if (nb::isinstance<DType>(other)) return dtype == nb::cast<DType>(other);
  const std::string name(name_of(dtype)), spelt = nb::str(other).c_str();
  if (spelt == name || spelt == "torch." + name) return true;
  if (dtype == hif8 || other.is_none()) return false;
  try {
    return numpy_dtype(dtype).equal(nb::module_::import_("numpy").attr("dtype")(other));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError) && !error.matches(PyExc_ValueError)) throw;
    return false;  // it names no type
  }
}

}  // namespace

void bind_dtypes(nb::module_& module) {
  nb::enum_<DType> types(module, "DType", "The type of one element.");
  static std::map<DType, Py_hash_t> hashes;
  for (const DType dtype : kAllDTypes) {
    types.value(dtype == boolean ? "boolean" : name_of(dtype).data(), dtype);
    hashes[dtype] = dtype == hif8 ? 0 : nb::hash(numpy_dtype(dtype));
  }
  types.def_prop_ro("itemsize", &size_of)
      .def_prop_ro("is_float", &is_float)
      .def_prop_ro("dtype", &numpy_dtype, "NumPy's, which takes any object that has this.")
      .def_prop_ro("kind", [](DType dtype) -> nb::object { return numpy_dtype(dtype).attr("kind"); })
      .def_prop_ro("type", [](DType dtype) -> nb::object { return numpy_dtype(dtype).attr("type"); })
      .def("__eq__", &is_same_dtype, nb::arg("other").none())
      .def("__hash__", [](DType dtype) { return hashes.at(dtype); })
      .def("__str__", [](DType dtype) { return std::string(name_of(dtype)); });
  module.def("casts_exactly", &casts_exactly);
  module.def("promoted", &promoted);
}

}  // namespace kw::python
