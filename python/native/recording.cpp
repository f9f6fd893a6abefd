#include "kernwright/recording.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "access.h"
#include "loan.h"
#include "runtime/binding.h"
#include "support/fail.h"

namespace kw::python {
namespace {

thread_local Recorded* being_recorded = nullptr;

}  // namespace

class Recorded {
 public:
  explicit Recorded(const nb::callable& function) {
    recording_.emplace([&] {
      const std::unique_ptr<Recorded, void (*)(Recorded*)> stop(being_recorded = this,
                                                                [](Recorded* /*self*/) { being_recorded = nullptr; });
      result_ = function();
    });
    places_.clear();
  }

  void add(const Array& array, bool is_written) {
    const auto [low, high] = address_range(array.tensor);
    const auto [place, is_new] = places_.try_emplace({array.owner.ptr(), low, high}, uses_.size());
    if (is_new) {
      nb::object loan = lend(array);
      const nb::handle tensor = loan_of(loan)->torch_tensor();
      needs_access_ = needs_access_ || tensor || array.tensor.cuda_device() >= 0 || loan_of(loan)->history;
      const bool is_direct = tensor && tensor.is(array.owner);
      uses_.push_back({{array.tensor, std::move(loan)}, is_direct ? address_of(tensor) : nullptr});
    }
    uses_[place->second].is_written |= is_written;
  }

  void replay() {
    Access access("a replay");
    if (needs_access_) {
      for (const Use& use : uses_)
        if (!use.is_written) check_and_add(use, access);
      const std::vector<nb::object>& sources = access.gradient_sources();
      const nb::object edges = sources.empty() ? nb::object() : torch_helper("gradient_edges")(sources);
      for (const Use& use : uses_)
        if (use.is_written) check_and_add(use, access);
      // Or the graph would grow with every replay of a model whose weights require gradients.
      if (edges && last_edges_ && nb::cast<bool>(torch_helper("same_edges")(edges, last_edges_)) && have_histories())
        access.keep_histories();
      last_edges_ = edges;
    }
    access.launch([&](std::optional<void*> stream) { recording_.value().replay(stream); });
  }

  const nb::object& result() const { return result_; }
  size_t size() const { return recording_.value().size(); }

  int traverse(visitproc visit, void* arg) const {
    Py_VISIT(result_.ptr());
    Py_VISIT(last_edges_.ptr());
    for (const Use& use : uses_) Py_VISIT(use.array.owner.ptr());
    return 0;
  }

  void clear() {
    result_ = nb::none();
    last_edges_.reset();
  }

 private:
  struct Use {
    Array array;
    void* address;  ///< Of the tensor of PyTorch, if a launch was given that and not a kw.Tensor of its memory.
    bool is_written = false;
  };

  static void* address_of(nb::handle tensor) { return PyLong_AsVoidPtr(tensor.attr("data_ptr")().ptr()); }

  static void check_and_add(const Use& use, Access& access) {
    const Loan& loan = *loan_of(use.array.owner);
    try {
      loan.require_intact(use.array.tensor);
      if (use.address != nullptr && address_of(loan.torch_tensor()) != use.address)
        fail("it has been given other memory since; call kw.record again");
      access.add(use.array, use.is_written);
    } catch (const Error& error) {
      fail("a replay: a {} tensor of shape {}: {}", name_of(use.array.tensor.dtype()),
           to_string(use.array.tensor.shape()), error.what());
    }
  }

  bool have_histories() const {
    return std::ranges::all_of(uses_, [](const Use& use) {
      return !use.is_written || !is_float(use.array.tensor.dtype()) || loan_of(use.array.owner)->gradient_source();
    });
  }

  std::vector<Use> uses_;
  std::map<std::tuple<PyObject*, intptr_t, intptr_t>, size_t> places_;
  bool needs_access_ = false;  // for PyTorch's sake, or to choose a stream
  nb::object result_;
  nb::object last_edges_;
  std::optional<Recording> recording_;
};

Recorded* current_recording() { return being_recorded; }
void record_tensor(Recorded& recording, const Array& array, bool is_written) { recording.add(array, is_written); }

void bind_recording(nb::module_& module) {
  nb::class_<Recorded>(module, "Recording", "Launches that can be repeated on the same memory. kw.record makes one.",
                       collected<Recorded>())
      .def_prop_ro("result", &Recorded::result, "What the function returned. A replay writes the same tensors again.")
      // torch.compile calls a method of nanobind's without its object, so this is one of Python's.
      .def_prop_ro(
          "replay",
          [replay = nb::cpp_function(&Recorded::replay, nb::name("replay")).release()](nb::handle self) {
            return nb::typed<nb::callable, void()>(nb::steal<nb::callable>(PyMethod_New(replay.ptr(), self.ptr())));
          },
          "replay() reads the tensors as they are now. The function is not called again.")
      .def("__len__", &Recorded::size);
  module.def(
      "record", [](const nb::callable& function) { return Recorded(function); }, nb::arg("function"),
      "Calls the function, and keeps the launches that it makes. Nothing else that it does is kept.");
}

}  // namespace kw::python
