// PyTorch's tensors. From 2.10 it has DLPack's table of C functions, which takes a tenth as long as its attributes.
#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include <memory>

#include "pytorch.h"
#include "runtime/binding.h"
#include "runtime/tensor_access.h"
#include "support/fail.h"
#include "torch_shortcuts.h"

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
  int (*current_stream)(int32_t device_type, int32_t device, void** stream);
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

/// What every call needs of PyTorch, looked up once.
struct TorchApi {
  nb::object helpers = nb::module_::import_("kernwright._autograd");
  nb::object torch = nb::module_::import_("torch");
  nb::object tensor_type = torch.attr("Tensor");
  nb::object parameter_type = torch.attr("nn").attr("Parameter");
  nb::object increment_version = torch.attr("autograd").attr("graph").attr("increment_version");
  nb::object forward_ad = torch.attr("autograd").attr("forward_ad").attr("__dict__");
  nb::object current_level = nb::steal(PyUnicode_InternFromString("_current_level"));
  nb::object nbytes = nb::steal(PyUnicode_InternFromString("nbytes"));
  nb::object data_ptr = nb::steal(PyUnicode_InternFromString("data_ptr"));
  std::optional<TorchShortcuts> shortcuts;
};

/// The first call is given a tensor.
const TorchApi& torch_api(nb::handle sample = {}) {
  // Not initialised here, since an import may release the GIL. It is never destroyed, since Python may be gone by then.
  static const TorchApi* api = nullptr;
  if (api == nullptr) {
    auto found = std::make_unique<TorchApi>();
    if (sample) found->shortcuts = TorchShortcuts::find(found->torch, sample);
    api = found.release();
  }
  return *api;
}

bool is_on_host(const nb::dlpack::dltensor& view) { return view.device.device_type == nb::device::cpu::value; }

std::optional<nb::dlpack::dltensor> exchanged_view(nb::handle tensor) {
  const ExchangeApi* api = exchange_api(torch_api().tensor_type);
  nb::dlpack::dltensor view;
  if (api == nullptr || api->view_object(tensor.ptr(), &view) != 0) {
    PyErr_Clear();  // the slower way says what is wrong
    return std::nullopt;
  }
  if ((!is_on_host(view) && view.device.device_type != nb::device::cuda::value) || view.data == nullptr)
    return std::nullopt;
  return view;
}

}  // namespace

nb::object torch_helper(const char* name) { return torch_api().helpers.attr(name); }

void refuse_if(const char* objection, nb::handle tensor) {
  const nb::object cause = tensor ? torch_helper(objection)(tensor) : torch_helper(objection)();
  if (!cause.is_none()) fail("{}", nb::str(cause).c_str());
}

void require_plain_tensor(nb::handle tensor) {
  const TorchApi& api = torch_api(tensor);
  if (!tensor.type().is(api.tensor_type) && !tensor.type().is(api.parameter_type))
    refuse_if("objection_to_subclass", tensor);
  if (api.shortcuts ? api.shortcuts->is_neg(tensor) : nb::cast<bool>(tensor.attr("is_neg")()))
    fail("its memory holds its negation; call resolve_neg() first");
}

void require_within_storage(nb::handle tensor, const Tensor& view) {
  if (view.count() == 0) return;
  const std::optional<TorchShortcuts>& shortcuts = torch_api().shortcuts;
  const int64_t offset = size_of(view.dtype()) * (shortcuts ? shortcuts->storage_offset(tensor)
                                                            : nb::cast<int64_t>(tensor.attr("storage_offset")()));
  const int64_t bytes = shortcuts ? shortcuts->storage_bytes(tensor) : storage_bytes(storage_of(tensor));
  const auto [start, end] = address_range(view);
  if (offset + end - start > bytes)
    fail("it needs {} bytes of its storage, which has been freed or shrunk to {}", offset + end - start, bytes);
  if (start == offset) fail("it has no memory of its own");
}

nb::object storage_of(nb::handle tensor) { return tensor.attr("untyped_storage")(); }
int64_t storage_bytes(nb::handle storage) { return nb::cast<int64_t>(storage.attr(torch_api().nbytes)()); }
intptr_t storage_address(nb::handle storage) { return nb::cast<intptr_t>(storage.attr(torch_api().data_ptr)()); }

Pointer pointer_into_storage(nb::handle tensor) {
  require_plain_tensor(tensor);
  const std::optional<TorchShortcuts>& shortcuts = torch_api().shortcuts;
  if (const std::optional<nb::dlpack::dltensor> view = shortcuts ? exchanged_view(tensor) : std::nullopt;
      view && is_on_host(*view)) {
    const int64_t offset = shortcuts->storage_offset(tensor) * (view->dtype.bits * view->dtype.lanes / 8);
    const Pointer pointer{static_cast<std::byte*>(view->data) + view->byte_offset - offset,
                          shortcuts->storage_bytes(tensor), offset};
    if (pointer.storage != nullptr) return pointer;
  }
  refuse_if("objection_to_layout", tensor);
  return pointer_into(storage_of(tensor), tensor);
}

Pointer pointer_into(nb::handle storage, nb::handle object) {
  if (const auto device = nb::cast<std::string>(storage.attr("device").attr("type")); device != "cpu")
    fail("it is on the device {}, not the CPU", device);
  auto* start = static_cast<std::byte*>(PyLong_AsVoidPtr(storage.attr("data_ptr")().ptr()));
  const auto address = nb::cast<intptr_t>(object.attr("data_ptr")());
  // An empty tensor has the address 0, and may reach nothing.
  if (start == nullptr || address == 0) return {nullptr, 0, 0};
  return {start, storage_bytes(storage), address - reinterpret_cast<intptr_t>(start)};
}

TorchModes torch_modes() {
  const TorchApi& api = torch_api();
  if (!api.shortcuts || api.shortcuts->may_be_tracing()) refuse_if("objection_to_tracing");
  const nb::handle level = PyDict_GetItem(api.forward_ad.ptr(), api.current_level.ptr());
  return {is_grad_enabled(), !level || nb::cast<int>(level) >= 0};
}

bool is_grad_enabled() {
  const TorchApi& api = torch_api();
  return api.shortcuts ? api.shortcuts->is_grad_enabled() : nb::cast<bool>(api.torch.attr("is_grad_enabled")());
}

bool requires_grad(nb::handle tensor) {
  const TorchApi& api = torch_api();
  return api.shortcuts ? api.shortcuts->requires_grad(tensor) : nb::cast<bool>(tensor.attr("requires_grad"));
}

void increment_version(nb::handle tensor) { torch_api().increment_version(tensor); }

std::optional<Tensor> view_through_exchange(nb::handle tensor) {
  const std::optional<nb::dlpack::dltensor> view = exchanged_view(tensor);
  const std::optional<DType> dtype = view ? dtype_from_dlpack(view->dtype) : std::nullopt;
  if (!view || !dtype) return std::nullopt;
  Tensor made = Tensor::view(static_cast<void*>(static_cast<std::byte*>(view->data) + view->byte_offset), *dtype,
                             {view->shape, view->shape + view->ndim}, {view->strides, view->strides + view->ndim});
  if (is_on_host(*view)) return made;
  return TensorAccess::on_device(std::move(made), view->device.device_id);
}

int gpu_of(nb::handle tensor) {
  const nb::object device = tensor.attr("device");
  if (!nb::cast<bool>(tensor.attr("is_cuda")))
    fail("it is on the device {}, not the CPU or an NVIDIA GPU", nb::str(device).c_str());
  return nb::cast<int>(device.attr("index"));
}

std::optional<void*> torch_stream(int device) {
  static const ExchangeApi* api = nullptr;  // once PyTorch has used a GPU
  if (device < 0) return std::nullopt;
  if (void* stream = nullptr; api != nullptr) {
    if (api->current_stream(nb::device::cuda::value, device, &stream) != 0) throw nb::python_error();
    return stream;
  }
  const nb::handle torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  if (!torch || torch.is_none() || !nb::cast<bool>(torch.attr("cuda").attr("is_initialized")())) return std::nullopt;
  api = exchange_api(torch.attr("Tensor"));
  return PyLong_AsVoidPtr(nb::getattr(torch.attr("cuda").attr("current_stream")(device), "cuda_stream").ptr());
}

nb::object empty_on_gpu(DType dtype, const Shape& shape, int device) {
  const TorchApi& api = torch_api();
  if (nb::object made = api.shortcuts ? api.shortcuts->empty_on_gpu(dtype, shape, device) : nb::object()) return made;
  return api.torch.attr("empty")(shape, nb::arg("dtype") = api.torch.attr(std::string(name_of(dtype)).c_str()),
                                 nb::arg("device") = fmt::format("cuda:{}", device).c_str());
}

nb::object viewed_as(const Array& made, const Tensor& view) {
  const Tensor& whole = made.tensor;
  const int64_t offset = static_cast<const char*>(view.data()) - static_cast<const char*>(whole.data());
  if (view.count() > 0 && offset == 0 && view.shape() == whole.shape() && view.strides() == whole.strides())
    return made.owner;
  return made.owner.attr("as_strided")(view.shape(), view.strides(), offset / size_of(view.dtype()));
}

nb::object to_torch(Tensor tensor) {
  const ExchangeApi* api = exchange_api(torch_api().tensor_type);
  if (api == nullptr || tensor.cuda_device() >= 0)
    return torch_api().torch.attr("from_dlpack")(Array{std::move(tensor)});
  const nb::dlpack::dtype type = dlpack_type(tensor.dtype());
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
