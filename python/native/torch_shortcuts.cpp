#include "torch_shortcuts.h"

#include <dlfcn.h>

#include <algorithm>
#include <memory>

#include "runtime/tensor_access.h"
#include "support/fail.h"

namespace kw::python {

std::optional<TorchShortcuts> TorchShortcuts::find(nb::handle torch, nb::handle sample) {
  const nb::object core = torch.attr("_C");
  // Its handle also finds what the libraries beneath it export.
  void* library = dlopen(nb::str(nb::getattr(core, "__file__", nb::none())).c_str(), RTLD_LAZY | RTLD_NOLOAD);
  const auto look_up = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    return function != nullptr;
  };
  // Those of C are PyTorch's stable ABI. The names of the others spell their parameters, so a change is not missed.
  TorchShortcuts found;
  if (library == nullptr || !look_up(found.is_grad_enabled_, "aoti_torch_grad_mode_is_enabled") ||
      !look_up(found.storage_offset_, "aoti_torch_get_storage_offset") ||
      !look_up(found.storage_bytes_, "aoti_torch_get_storage_size") ||
      !look_up(found.is_neg_, "_ZN2at6native6is_negERKNS_6TensorE") ||
      !look_up(found.requires_grad_, "_ZNK3c1010TensorImpl13requires_gradEv") ||
      !look_up(found.is_key_included_, "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE"))
    return std::nullopt;
  if (*native(sample) != PyLong_AsVoidPtr(nb::getattr(sample, "_cdata").ptr())) return std::nullopt;
  std::ranges::transform(
      std::array{"Tracer", "Python", "PreDispatch"}, found.tracing_keys_.begin(),
      [&](const char* key) { return nb::cast<uint16_t>(nb::int_(core.attr("_dispatch_key_parse")(key))); });
  if (look_up(found.empty_, "aoti_torch_empty_strided") && look_up(found.release_, "aoti_torch_delete_tensor_object") &&
      look_up(found.gpu_type_, "aoti_torch_device_type_cuda") &&
      look_up(found.wrap_, "_Z16THPVariable_WrapRKN2at10TensorBaseE")) {
    for (const DType dtype : kAllDTypes)
      look_up(found.dtypes_.at(static_cast<size_t>(dtype)), fmt::format("aoti_torch_dtype_{}", name_of(dtype)).c_str());
  }
  return found;
}

nb::object TorchShortcuts::empty_on_gpu(DType dtype, const Shape& shape, int device) const {
  const auto code = dtypes_.at(static_cast<size_t>(dtype));
  NativeTensor made = nullptr;
  if (code == nullptr ||
      empty_(std::ssize(shape), shape.data(), row_major_strides(shape).data(), code(), gpu_type_(), device, &made) != 0)
    return {};
  const std::unique_ptr<const void* const, decltype(release_)> owner(made, release_);
  PyObject* object = wrap_(made);
  if (object == nullptr) throw nb::python_error();
  return nb::steal(object);
}

bool TorchShortcuts::may_be_tracing() const { return std::ranges::any_of(tracing_keys_, is_key_included_); }

int64_t TorchShortcuts::ask(Getter getter, nb::handle tensor) {
  int64_t answer = 0;
  if (getter(native(tensor), &answer) != 0) fail("PyTorch cannot describe its storage");
  return answer;
}

}  // namespace kw::python
