// Calls a Python kernel. A call like an earlier one is not traced again: it finds its program here and launches it.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <memory>
#include <tuple>
#include <utility>

#include "access.h"
#include "compiler/explanation.h"
#include "compiler/pipeline.h"
#include "compiler/program.h"
#include "ir/ir.h"
#include "module.h"
#include "support/fail.h"

namespace kw::python {
namespace {

enum class Kind : uint8_t { tensor, tensors, other };
constexpr int64_t kAnySize = -1;
/// A kernel that is traced for ever new constants must not fill the memory. The disk's cache keeps the rest.
constexpr size_t kMostSpecialisations = 1024;

/// One argument of a call.
struct Actual {
  Kind kind = Kind::other;
  nb::object object;
  std::optional<Array> array{};
  std::vector<Tensor> tensors{};
  std::vector<nb::object> owners{};

  explicit Actual(nb::handle given) : object(nb::borrow(given)) {
    if (PyLong_Check(given.ptr()) || PyFloat_Check(given.ptr())) return;
    if (array = borrow_array(given); array)
      kind = Kind::tensor;
    else if (PyList_Check(given.ptr()) || PyTuple_Check(given.ptr()))
      take_list();
  }

  void take_list() {
    for (const nb::handle item : object) {
      std::optional<Array> borrowed = borrow_array(item);
      if (!borrowed && tensors.empty()) return;
      if (!borrowed) fail("item {} of the list is not a tensor", tensors.size());
      tensors.push_back(std::move(borrowed->tensor));
      owners.push_back(std::move(borrowed->owner));
      kind = Kind::tensors;
    }
  }

  /// The tensor, or the first of the list.
  const Tensor* sample() const { return array ? &array->tensor : tensors.empty() ? nullptr : tensors.data(); }
};

/// What an argument must be for a program to serve it. The guards see to all that is not a tensor.
struct Expected {
  Kind kind;
  DType dtype = f32;
  Shape shape{};  ///< With kAnySize where it is free.
  bool is_written = false;

  bool admits(const Actual& actual) const {
    if (actual.kind != kind) return false;
    const Tensor* tensor = actual.sample();
    if (tensor == nullptr) return true;
    return tensor->dtype() == dtype && std::ranges::equal(shape, tensor->shape(), [](int64_t wanted, int64_t size) {
             return wanted == kAnySize || wanted == size;
           });
  }
};

/// The positions of two tensors that must not share memory, and the error if they do.
using Disjoint = std::tuple<size_t, size_t, std::string>;

struct Specialisation {
  Kernel kernel;
  Program program;
  Backend backend;
  std::vector<Expected> parameters;
  /// Takes a call's arguments. If the trace holds for them it gives a tuple, of the scalars that follow the tensors.
  nb::object guards;
  std::vector<Disjoint> disjoint;
};

/// A specialisation that serves a call, and what to launch it with.
struct Match {
  std::shared_ptr<const Specialisation> found;
  std::vector<Argument> arguments;
};

bool share_memory(const Array& a, const Array& b) {
  if (!may_share_memory(a.tensor, b.tensor)) return false;
  if (a.tensor.cuda_device() >= 0 || a.tensor.c0() > 0 || b.tensor.c0() > 0) return true;
  // Columns of one buffer lie within each other's range, and yet apart.
  return nb::cast<bool>(nb::module_::import_("numpy").attr("shares_memory")(to_numpy(a), to_numpy(b)));
}

/// What Python is told of an argument, to trace a kernel for it.
struct Description {
  Kind kind;
  nb::object value;
  DType dtype;
  Shape shape;
};

class Launcher {
 public:
  Launcher(std::string name, nb::tuple parameters, nb::dict defaults, Options options)
      : name_(std::move(name)),
        parameters_(std::move(parameters)),
        defaults_(std::move(defaults)),
        options_(std::move(options)) {}

  static void call(nb::handle self, const nb::args& positional, const nb::kwargs& named) {
    auto& launcher = nb::cast<Launcher&>(self);
    const std::vector<Actual> actuals = launcher.bind(positional, named);
    const Match match = launcher.match(self, actuals);
    const Specialisation* found = match.found.get();
    for (const auto& [first, second, message] : found->disjoint)
      if (const std::optional<Array>&a = actuals[first].array, &b = actuals[second].array;
          a && b && share_memory(*a, *b))
        fail("{}", message);
    Access access(launcher.name_);
    for (size_t i = 0; i < actuals.size(); ++i) {
      if (const std::optional<Array>& array = actuals[i].array)
        launcher.about_parameter(i, [&] { access.add(*array, found->parameters[i].is_written); });
      for (size_t item = 0; item < actuals[i].tensors.size(); ++item)
        access.add({actuals[i].tensors[item], actuals[i].owners[item]}, false);
    }
    access.launch([&] { found->program.launch(match.arguments); });
  }

  /// The kernel for these arguments at a stage of the compiler, or its remarks.
  static std::string show(nb::handle self, const std::string& stage, const nb::tuple& positional,
                          const nb::dict& named) {
    auto& launcher = nb::cast<Launcher&>(self);
    const std::vector<Actual> actuals = launcher.bind(positional, named);
    const auto [found, arguments] = launcher.match(self, actuals);
    if (stage == "remarks") return fmt::to_string(fmt::join(found->program.remarks(), "\n"));
    const ir::Kernel& kernel = KernelAccess::ir(found->kernel);
    Binding binding;
    Layouts layouts;
    bind_arguments(kernel, arguments, binding);
    find_layouts(kernel, binding, layouts);
    return without_gil([&] { return show_code(kernel, layouts, launcher.options_.isa, stage); });
  }

  static Tuning tune(nb::handle self, const nb::tuple& positional, const nb::dict& named) {
    return with_program(self, positional, named, [](const Program& program, const std::vector<Argument>& arguments) {
      return program.tune(arguments);
    });
  }

  static std::string explain(nb::handle self, const nb::tuple& positional, const nb::dict& named) {
    return with_program(self, positional, named, [](const Program& program, const std::vector<Argument>& arguments) {
      return Explanation(program, arguments).text();
    });
  }

  /// Lets Python's collector see the cycle from a kernel through the globals that its guards read.
  int traverse(visitproc visit, void* arg) const {
    Py_VISIT(defaults_.ptr());
    for (const auto& known : known_) Py_VISIT(known->guards.ptr());
    return 0;
  }

  void clear() { std::exchange(known_, {}); }

 private:
  template <typename Action>
  static std::invoke_result_t<Action, Program, std::vector<Argument>> with_program(nb::handle self,
                                                                                   const nb::tuple& positional,
                                                                                   const nb::dict& named,
                                                                                   const Action& action) {
    auto& launcher = nb::cast<Launcher&>(self);
    const std::vector<Actual> actuals = launcher.bind(positional, named);
    const Match match = launcher.match(self, actuals);
    return without_gil([&] { return action(match.found->program, match.arguments); });
  }

  template <typename Action>
  std::invoke_result_t<Action> about_parameter(size_t position, const Action& action) const {
    try {
      return action();
    } catch (const Error& error) {
      fail("{}: `{}`: {}", name_, nb::str(parameters_[position]).c_str(), error.what());
    }
  }

  std::vector<Actual> bind(const nb::tuple& positional, const nb::dict& named) const {
    const auto refuse = [&](const std::string& cause) {
      throw nb::type_error(fmt::format("{}() {}", name_, cause).c_str());
    };
    if (positional.size() > parameters_.size())
      refuse(fmt::format("takes {} arguments, but is given {}", parameters_.size(), positional.size()));
    std::vector<Actual> actuals;
    actuals.reserve(parameters_.size());
    size_t used = 0;
    for (size_t i = 0; i < parameters_.size(); ++i) {
      const nb::handle name = parameters_[i];
      nb::handle given = i < positional.size() ? positional[i].ptr() : PyDict_GetItem(named.ptr(), name.ptr());
      if (given && i >= positional.size()) ++used;
      if (!given) given = PyDict_GetItem(defaults_.ptr(), name.ptr());
      if (!given) refuse(fmt::format("needs the argument `{}`", nb::str(name).c_str()));
      about_parameter(i, [&] { actuals.emplace_back(given); });
    }
    if (used != named.size())
      refuse(fmt::format("is given an unknown or repeated argument among {}", nb::str(named.keys()).c_str()));
    return actuals;
  }

  /// Nothing if a guard fails.
  std::optional<std::vector<Argument>> arguments(const Specialisation& found,
                                                 const std::vector<Actual>& actuals) const {
    std::vector<PyObject*> objects(actuals.size());
    std::ranges::transform(actuals, objects.begin(), [](const Actual& actual) { return actual.object.ptr(); });
    const nb::object scalars =
        nb::steal(PyObject_Vectorcall(found.guards.ptr(), objects.data(), objects.size(), nullptr));
    if (!scalars) throw nb::python_error();
    if (!PyTuple_Check(scalars.ptr())) return std::nullopt;
    const ir::Kernel& kernel = KernelAccess::ir(found.kernel);
    std::vector<Argument> all;
    all.reserve(kernel.parameters.size());
    for (const Actual& actual : actuals) {
      if (actual.array) all.emplace_back(actual.array->tensor);
      if (actual.kind == Kind::tensors) all.emplace_back(actual.tensors);
    }
    for (const nb::handle scalar : nb::borrow<nb::tuple>(scalars)) {
      const ir::ValueInfo& parameter = kernel[kernel.parameters[all.size()].scalar];
      if (int64_t integer = 0; is_float(parameter.type.dtype))
        all.emplace_back(nb::cast<double>(nb::float_(scalar)));
      else if (nb::try_cast(nb::int_(scalar), integer))
        all.emplace_back(integer);
      else
        fail("{}: `{}`: {} does not fit 64 bits", name_, parameter.name, nb::str(scalar).c_str());
    }
    return all;
  }

  Match match(nb::handle self, const std::vector<Actual>& actuals) {
    const Backend backend = chosen_backend(options_.backend);
    // By position, and by copy: the guards run Python, so another thread may change the list meanwhile.
    for (size_t i = known_.size(); i-- > 0;) {
      if (i >= known_.size()) continue;
      std::shared_ptr<const Specialisation> known = known_[i];
      if (known->backend != backend || !std::ranges::equal(known->parameters, actuals, &Expected::admits)) continue;
      if (auto passed = arguments(*known, actuals)) return {std::move(known), std::move(*passed)};
    }
    std::shared_ptr<const Specialisation> made = specialise(self, actuals, backend);
    auto passed = arguments(*made, actuals);
    if (!passed) fail("{}: something that it reads changes each time it is read; pass that as an argument", name_);
    return {std::move(made), std::move(*passed)};
  }

  std::shared_ptr<const Specialisation> specialise(nb::handle self, const std::vector<Actual>& actuals,
                                                   Backend backend) {
    std::vector<Description> described;
    for (const Actual& actual : actuals) {
      const Tensor* tensor = actual.sample();
      described.push_back({actual.kind, actual.object, tensor != nullptr ? tensor->dtype() : f32,
                           tensor != nullptr ? tensor->shape() : Shape()});
    }
    const nb::object traced = self.attr("_trace")(described);
    const auto kernel = nb::cast<Kernel>(traced[0]);
    const ir::Kernel& ir = KernelAccess::ir(kernel);
    std::vector<Expected> parameters;
    auto next = ir.parameters.begin();
    for (size_t i = 0; i < actuals.size(); ++i) {
      Expected& expected = parameters.emplace_back(Expected{actuals[i].kind, described[i].dtype});
      if (expected.kind == Kind::other) continue;
      const ir::TensorInfo& info = ir.tensors[next++->tensor];
      expected.is_written = !is_read_only(info.role);
      for (int axis = 0; axis < info.rank; ++axis)
        expected.shape.push_back(info.role == ir::Role::list ? kAnySize
                                                             : ir.known(info.shape[axis]).value_or(kAnySize));
    }
    // A captured value may change, and change back.
    const std::string key = fmt::format("{} {}", static_cast<int>(backend), kernel.text());
    if (known_.size() >= kMostSpecialisations) known_.erase(known_.begin());
    if (programs_.size() >= kMostSpecialisations) programs_.clear();
    if (!programs_.contains(key)) programs_.emplace(key, ProgramAccess::create(kernel, options_));
    return known_.emplace_back(
        std::make_shared<Specialisation>(Specialisation{kernel, programs_.at(key), backend, std::move(parameters),
                                                        traced[1], nb::cast<std::vector<Disjoint>>(traced[2])}));
  }

  std::string name_;
  nb::tuple parameters_;
  nb::dict defaults_;
  Options options_;
  std::vector<std::shared_ptr<const Specialisation>> known_;
  std::map<std::string, Program> programs_;
};

Options make_options(const std::string& backend, int threads, const std::string& isa, bool cache, bool stop_at_nan,
                     bool tuned) {
  const std::optional<Backend> named = backend_named(backend);
  if (!named) fail("the backend must be `cpu`, `interp` or `cuda`, not `{}`", backend);
  return {stop_at_nan ? Backend::interp : *named, threads, isa, cache, stop_at_nan, tuned};
}

}  // namespace

void bind_launcher(nb::module_& module) {
  nb::enum_<Kind>(module, "Kind")
      .value("tensor", Kind::tensor)
      .value("tensors", Kind::tensors)
      .value("other", Kind::other);
  nb::class_<Description>(module, "Description")
      .def_ro("kind", &Description::kind)
      .def_ro("value", &Description::value)
      .def_ro("dtype", &Description::dtype)
      .def_ro("shape", &Description::shape);
  const nb::class_<Options> options(module, "Options");
  module.def("options", &make_options, nb::arg("backend") = "cpu", nb::arg("threads") = 0, nb::arg("isa") = "",
             nb::arg("cache") = true, nb::arg("stop_at_nan") = false, nb::arg("tuned") = false);

  nb::class_<Launcher>(module, "Launcher", collected<Launcher>())
      .def(nb::init<std::string, nb::tuple, nb::dict, Options>())
      .def("__call__", &Launcher::call)
      .def("_show", &Launcher::show)
      .def("_tune", &Launcher::tune)
      .def("_explain", &Launcher::explain);
  nb::class_<Tuning>(module, "Tuning", "What Kernel.tune found.")
      .def_ro("usual_us", &Tuning::usual_us)
      .def_ro("tuned_us", &Tuning::tuned_us)
      .def_ro("choices", &Tuning::choices)
      .def("__repr__", [](const Tuning& it) {
        return fmt::format("{:.1f} us, and {:.1f} us with {}", it.usual_us, it.tuned_us,
                           it.choices.empty() ? "nothing changed" : it.choices);
      });
}

}  // namespace kw::python
