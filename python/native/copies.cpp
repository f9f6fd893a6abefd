// Copies of a tensor in another layout, or on another device.
#include <nanobind/stl/string_view.h>

#include "access.h"
#include "kernwright/cuda.h"
#include "kernwright/ops.h"

namespace kw::python {
namespace {

/// Of the library that `model` came from.
template <typename Copy>
nb::object copy_of(std::string_view name, nb::handle model, const Array& source, const Copy& copy) {
  Access access(name);
  access.add(source, false);
  return access.result(model, access.launch([&] { return copy(source.tensor); }));
}

using OwnTensor = nb::typed<nb::object, Array>;

}  // namespace

void bind_copies(nb::module_& module) {
  module.def("to_nz", [](const Array& x, int64_t c0) -> OwnTensor {
    return copy_of("to_nz", nb::none(), x, [&](const Tensor& from) { return ops::to_nz(from, c0); });
  });
  module.def("to_nd", [](nb::handle model, const Array& x) {
    return copy_of("to_nd", model, x, [](const Tensor& from) { return ops::to_nd(from); });
  });
  module.def("prepack", [](nb::handle model, const Array& b, bool trans_b) {
    return copy_of("prepack", model, b, [&](const Tensor& from) { return ops::prepack(from, trans_b); });
  });
  module.def("to_cuda", [](const Array& x, int device) -> OwnTensor {
    if (x.tensor.cuda_device() == device) return nb::find(x);
    return copy_of("to_cuda", nb::none(), x, [&](const Tensor& from) { return to_cuda(from, device); });
  });
  module.def("to_host", [](const Array& x) -> OwnTensor {
    return x.tensor.cuda_device() < 0
               ? nb::find(x)
               : copy_of("to_host", nb::none(), x, [](const Tensor& from) { return to_host(from); });
  });
  // For a tensor of our own that a kernel has filled.
  module.def("like", [](std::string_view name, nb::handle model, const Array& filled) {
    return copy_of(name, model, filled, [](const Tensor& same) { return same; });
  });
}

}  // namespace kw::python
