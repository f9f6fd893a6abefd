// Copies of a tensor in another layout, or on another device.
#include <nanobind/stl/string_view.h>

#include "access.h"
#include "kernwright/cuda.h"
#include "kernwright/ops.h"
#include "runtime/tensor_access.h"

namespace kw::python {
namespace {

/// Of the library that `model` came from. `device` is the GPU that it goes to, if it does.
template <typename Copy>
nb::object copy_of(std::string_view name, nb::handle model, const Array& source, const Copy& copy, int device = -1) {
  Access access(name);
  access.add(source, false);
  if (device >= 0) access.use_gpu(device);
  Tensor made = source.tensor;
  access.launch([&](std::optional<void*> stream) { made = copy(source.tensor, Options{.stream = stream}); }, model);
  return access.result(model, std::move(made));
}

using OwnTensor = nb::typed<nb::object, Array>;

}  // namespace

void bind_copies(nb::module_& module) {
  module.def("to_nz", [](const Array& x, int64_t c0) -> OwnTensor {
    return copy_of("to_nz", nb::none(), x,
                   [&](const Tensor& from, const Options& on) { return ops::to_nz(from, c0, on); });
  });
  module.def("to_nd", [](nb::handle model, const Array& x) {
    return copy_of("to_nd", model, x, [](const Tensor& from, const Options& on) { return ops::to_nd(from, on); });
  });
  module.def("prepack", [](nb::handle model, const Array& b, bool trans_b) {
    return copy_of("prepack", model, b,
                   [&](const Tensor& from, const Options& on) { return ops::prepack(from, trans_b, on); });
  });
  module.def("to_cuda", [](const Array& x, int device) -> OwnTensor {
    if (x.tensor.cuda_device() == device) return nb::find(x);
    return copy_of(
        "to_cuda", nb::none(), x,
        [&](const Tensor& from, const Options& on) { return to_cuda(from, device, on.stream); }, device);
  });
  module.def("to_host", [](const Array& x) -> OwnTensor {
    if (x.tensor.cuda_device() < 0) return nb::find(x);
    return copy_of("to_host", nb::none(), x,
                   [](const Tensor& from, const Options& on) { return to_host(from, on.stream); });
  });
  module.def("zeros_like", [](std::string_view name, nb::handle model, const Array& x, DType dtype) {
    return copy_of(name, model, x, [&](const Tensor& from, const Options& on) {
      return zeros_beside(from, dtype, from.shape(), current_stream(on.stream));
    });
  });
  module.def(
      "set_cuda_stream", [](uintptr_t stream) { set_cuda_stream(std::bit_cast<void*>(stream)); }, nb::arg("stream"),
      "The cudaStream_t for this thread's calls, unless PyTorch has used a GPU. 0 is the default stream.");
  module.def(
      "synchronize", [] { without_gil(synchronize); },
      "Waits for the GPUs, and raises the first error that a CUDA graph or a launch has left.");
}

}  // namespace kw::python
