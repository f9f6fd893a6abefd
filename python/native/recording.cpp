#include "kernwright/recording.h"

#include "module.h"

namespace kw::python {
namespace {

/// What owns the memory that the launches of a recording borrow.
thread_local nb::list* lenders = nullptr;

struct Recorded {
  nb::list lenders;
  nb::object result;
  std::optional<Recording> recording;
};

Recorded record(const nb::callable& function) {
  Recorded recorded;
  recorded.recording.emplace([&] {
    const std::unique_ptr<nb::list, void (*)(nb::list*)> stop(lenders = &recorded.lenders,
                                                              [](nb::list* /*list*/) { lenders = nullptr; });
    recorded.result = function();
  });
  return recorded;
}

}  // namespace

void keep_if_recording(nb::handle object, const Array& array) {
  if (lenders == nullptr) return;
  lenders->append(object);
  if (array.owner) lenders->append(array.owner);
  // A PyTorch tensor can be given other memory, and would then let go of this.
  if (is_torch_tensor(object)) lenders->append(object.attr("untyped_storage")());
}

void bind_recording(nb::module_& module) {
  nb::class_<Recorded>(module, "Recording", "Launches that can be repeated on the same memory. kw.record makes one.")
      .def_ro("result", &Recorded::result, "What the function returned. A replay writes the same tensors again.")
      .def(
          "replay", [](const Recorded& self) { self.recording.value().replay(); },
          nb::call_guard<nb::gil_scoped_release>(), "Reads the tensors as they are now. No Python runs.")
      .def("__len__", [](const Recorded& self) { return self.recording.value().size(); });
  module.def("record", &record, nb::arg("function"),
             "Calls the function, and keeps the launches that it makes. Nothing else that it does is kept.");
}

}  // namespace kw::python
