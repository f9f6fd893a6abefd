// PyTorch's tensors. From 2.10 it has DLPack's table of C functions, which takes a tenth as long as its attributes.
#include <nanobind/ndarray.h>

#include "kernwright/cuda.h"
#include "module.h"
#include "numeric/fail.h"

namespace kw::python {
namespace {

// The layouts of DLPack 1.x, which Debian's header is too old to have.
struct Version {
  uint32_t major;
  uint32_t minor;
};

struct ManagedTensor {
  Version version;
  void* context;
  void (*deleter)(ManagedTensor*);
  uint64_t flags;
  nb::dlpack::dltensor tensor;
};

struct ExchangeApi {
  Version version;
  const void* earlier_version;
  const void* allocate;
  const void* take_managed;
  int (*to_object)(ManagedTensor*, PyObject**);
  int (*view_object)(PyObject*, nb::dlpack::dltensor*);
};

const ExchangeApi* exchange_api(nb::handle tensor) {
  static const ExchangeApi* const api = [&]() -> const ExchangeApi* {
    const nb::object capsule = nb::getattr(tensor.type(), "__dlpack_c_exchange_api__", nb::none());
    constexpr const char* kName = "dlpack_exchange_api";
    if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
    const auto* found = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kName));
    return found->version.major == 1 && found->view_object != nullptr ? found : nullptr;
  }();
  return api;
}

}  // namespace

std::optional<Tensor> view_through_exchange(nb::handle tensor) {
  const ExchangeApi* api = exchange_api(tensor);
  nb::dlpack::dltensor view;
  if (api == nullptr || api->view_object(tensor.ptr(), &view) != 0) {
    PyErr_Clear();  // the slower way says what is wrong
    return std::nullopt;
  }
  const std::optional<DType> dtype = dtype_from_dlpack(view.dtype);
  if (!dtype || view.device.device_type != nb::device::cpu::value || view.data == nullptr) return std::nullopt;
  return Tensor::view(static_cast<void*>(static_cast<std::byte*>(view.data) + view.byte_offset), *dtype,
                      {view.shape, view.shape + view.ndim}, {view.strides, view.strides + view.ndim});
}

int join_torch_stream(nb::handle tensor) {
  const nb::object device = tensor.attr("device");
  if (!nb::cast<bool>(tensor.attr("is_cuda")))
    fail("it is on the device {}, not the CPU or an NVIDIA GPU", nb::str(device).c_str());
  const nb::object stream = nb::module_::import_("torch").attr("cuda").attr("current_stream")(device);
  set_cuda_stream(PyLong_AsVoidPtr(nb::getattr(stream, "cuda_stream").ptr()));
  return nb::cast<int>(device.attr("index"));
}

bool has_quick_way_to_torch(nb::handle model, const Tensor& tensor) {
  return exchange_api(model) != nullptr && tensor.dtype() != hif8 && tensor.c0() == 0;
}

nb::object to_torch(nb::handle model, Tensor tensor) {
  const nb::dlpack::dtype type = dlpack_type(tensor.dtype()).value_or(nb::dlpack::dtype());
  struct Held {
    Tensor tensor;
    ManagedTensor managed{};
  };
  auto* held = new Held{std::move(tensor)};
  const Tensor& kept = held->tensor;
  held->managed = {{1, 0},
                   held,
                   [](ManagedTensor* self) { delete static_cast<Held*>(self->context); },
                   0,
                   {kept.mutable_data(), dlpack_device(kept), static_cast<int32_t>(kept.shape().size()), type,
                    const_cast<int64_t*>(kept.shape().data()), const_cast<int64_t*>(kept.strides().data()), 0}};
  PyObject* object = nullptr;
  if (exchange_api(model)->to_object(&held->managed, &object) != 0) throw nb::python_error();
  return nb::steal(object);
}

void note_write(nb::handle tensor) {
  static const nb::handle requires_grad = PyUnicode_InternFromString("requires_grad");
  static nb::handle increment_version;  // not initialised here: an import may release the GIL
  if (nb::cast<bool>(tensor.attr(requires_grad)) &&
      nb::cast<bool>(nb::module_::import_("torch").attr("is_grad_enabled")()))
    fail("it is written, but requires a gradient; detach it, or use torch.no_grad()");
  if (!increment_version)
    increment_version = nb::getattr(nb::module_::import_("torch.autograd.graph"), "increment_version").release();
  increment_version(tensor);
}

}  // namespace kw::python
