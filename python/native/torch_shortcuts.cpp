#include "torch_shortcuts.h"

#include <dlfcn.h>

#include <algorithm>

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
  return found;
}

bool TorchShortcuts::may_be_tracing() const { return std::ranges::any_of(tracing_keys_, is_key_included_); }

int64_t TorchShortcuts::ask(Getter getter, nb::handle tensor) {
  int64_t answer = 0;
  if (getter(native(tensor), &answer) != 0) fail("PyTorch cannot describe its storage");
  return answer;
}

}  // namespace kw::python
