// PyTorch's tensors. From 2.10 it has DLPack's table of C functions, which takes a tenth as long as its attributes.
#include <nanobind/ndarray.h>

#include "kernwright/cuda.h"
#include "numeric/fail.h"
#include "pytorch.h"
#include "runtime/binding.h"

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

const ExchangeApi* exchange_api(nb::handle tensor_type) {
  static const ExchangeApi* const api = [&]() -> const ExchangeApi* {
    const nb::object capsule = nb::getattr(tensor_type, "__dlpack_c_exchange_api__", nb::none());
    constexpr const char* kName = "dlpack_exchange_api";
    if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
    const auto* found = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kName));
    return found->version.major == 1 && found->view_object != nullptr ? found : nullptr;
  }();
  return api;
}

/// What every call asks of PyTorch, looked up once. Methods are unbound, which saves finding them on each tensor.
struct TorchApi {
  nb::object helpers = nb::module_::import_("kernwright._autograd");
  nb::object torch = nb::module_::import_("torch");
  nb::object tensor_type = torch.attr("Tensor");
  nb::object parameter_type = torch.attr("nn").attr("Parameter");
  nb::object is_neg = tensor_type.attr("is_neg");
  nb::object untyped_storage = tensor_type.attr("untyped_storage");
  nb::object storage_offset = tensor_type.attr("storage_offset");
  nb::object nbytes = torch.attr("UntypedStorage").attr("nbytes");
  nb::object data_ptr = torch.attr("UntypedStorage").attr("data_ptr");
  nb::object is_grad_enabled = torch.attr("is_grad_enabled");
  nb::object increment_version = torch.attr("autograd").attr("graph").attr("increment_version");
  nb::object is_tracing = torch.attr("_C").attr("_is_tracing");
  nb::object dispatch_modes = torch.attr("_C").attr("_len_torch_dispatch_stack");
  nb::object has_function_mode = torch.attr("_C").attr("_is_torch_function_mode_enabled");
  nb::object forward_ad = torch.attr("autograd").attr("forward_ad").attr("__dict__");
  nb::object current_level = nb::steal(PyUnicode_InternFromString("_current_level"));
  nb::object requires_grad = nb::steal(PyUnicode_InternFromString("requires_grad"));
};

const TorchApi& torch_api() {
  // Not initialised here, since an import may release the GIL. It is never destroyed, since Python may be gone by then.
  static const TorchApi* api = nullptr;
  if (api == nullptr) api = new TorchApi;
  return *api;
}

nb::object checked_result(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::object call_on(nb::handle method, nb::handle self) {
  PyObject* argument = self.ptr();
  return checked_result(PyObject_Vectorcall(method.ptr(), &argument, 1, nullptr));
}

bool answers_yes(nb::handle function) {
  return PyObject_IsTrue(checked_result(PyObject_Vectorcall(function.ptr(), nullptr, 0, nullptr)).ptr()) != 0;
}

/// Asks one of the helpers that give a cause, or None.
template <typename... Arguments>
void refuse_if(const char* objection, const Arguments&... arguments) {
  const nb::object cause = torch_helper(objection)(arguments...);
  if (!cause.is_none()) fail("{}", nb::str(cause).c_str());
}

}  // namespace

nb::object torch_helper(const char* name) { return torch_api().helpers.attr(name); }

void require_plain_tensor(nb::handle tensor) {
  const TorchApi& api = torch_api();
  if (!tensor.type().is(api.tensor_type) && !tensor.type().is(api.parameter_type))
    refuse_if("objection_to_subclass", tensor);
  if (call_on(api.is_neg, tensor).is(Py_True)) fail("its memory holds its negation; call resolve_neg() first");
}

void require_dense_tensor(nb::handle tensor) { refuse_if("objection_to_layout", tensor); }

void require_within_storage(nb::handle tensor, const Tensor& view) {
  if (view.count() == 0) return;
  const TorchApi& api = torch_api();
  const int64_t offset = nb::cast<int64_t>(call_on(api.storage_offset, tensor)) * size_of(view.dtype());
  const auto [start, end] = address_range(view);
  const int64_t bytes = storage_bytes(storage_of(tensor));
  if (offset + end - start > bytes)
    fail("it needs {} bytes of its storage, which has been freed or shrunk to {}", offset + end - start, bytes);
  if (start == offset) fail("it has no memory of its own");
}

nb::object storage_of(nb::handle tensor) { return call_on(torch_api().untyped_storage, tensor); }
int64_t storage_bytes(nb::handle storage) { return nb::cast<int64_t>(call_on(torch_api().nbytes, storage)); }
intptr_t storage_address(nb::handle storage) { return nb::cast<intptr_t>(call_on(torch_api().data_ptr, storage)); }

TorchModes torch_modes() {
  const TorchApi& api = torch_api();
  if (answers_yes(api.is_tracing) || answers_yes(api.dispatch_modes) || answers_yes(api.has_function_mode))
    refuse_if("objection_to_tracing");
  const nb::handle level = PyDict_GetItem(api.forward_ad.ptr(), api.current_level.ptr());
  return {answers_yes(api.is_grad_enabled), !level || nb::cast<int>(level) >= 0};
}

bool is_grad_enabled() { return answers_yes(torch_api().is_grad_enabled); }
bool requires_grad(nb::handle tensor) { return nb::getattr(tensor, torch_api().requires_grad).is(Py_True); }
void require_no_tangent(nb::handle tensor) { refuse_if("objection_to_tangent", tensor); }
void require_writable_with_gradient(nb::handle tensor) { refuse_if("objection_to_write", tensor); }
void increment_version(nb::handle tensor) { call_on(torch_api().increment_version, tensor); }

std::optional<Tensor> view_through_exchange(nb::handle tensor) {
  const ExchangeApi* api = exchange_api(torch_api().tensor_type);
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

nb::object to_torch(Tensor tensor) {
  const ExchangeApi* api = exchange_api(torch_api().tensor_type);
  if (api == nullptr) return torch_api().torch.attr("from_dlpack")(Array{std::move(tensor)});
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
  if (api->to_object(&held->managed, &object) != 0) throw nb::python_error();
  return nb::steal(object);
}

}  // namespace kw::python
