// Calls a Python kernel. A call like an earlier one runs no Python: it finds its program here and launches it.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <utility>

#include "access.h"
#include "compiler/explanation.h"
#include "compiler/pipeline.h"
#include "compiler/program.h"
#include "module.h"
#include "numeric/fail.h"

namespace kw::python {
namespace {

enum class Kind : uint8_t { tensor, tensors, integer, real, truth, constant };
constexpr int64_t kAnySize = -1;
/// A kernel that is traced for ever new constants must not fill the memory. The disk's cache keeps the rest.
constexpr size_t kMostSpecialisations = 1024;

/// Stricter than ==: 1 is not 1.0, and 0.0 is not -0.0.
bool same_constant(nb::handle a, nb::handle b) {
  if (a.is(b)) return true;
  if (!a.type().is(b.type())) return false;
  if (PyFloat_Check(a.ptr()))
    return std::bit_cast<int64_t>(nb::cast<double>(a)) == std::bit_cast<int64_t>(nb::cast<double>(b));
  if (PyTuple_Check(a.ptr())) {
    bool same = nb::len(a) == nb::len(b);
    for (size_t i = 0; same && i < nb::len(a); ++i) same = same_constant(a[i], b[i]);
    return same;
  }
  return (PyLong_Check(a.ptr()) || PyUnicode_Check(a.ptr()) || PyBytes_Check(a.ptr())) && a.equal(b);
}

/// One argument of a call.
struct Actual {
  Kind kind = Kind::constant;
  nb::object object;
  std::optional<Array> array{};
  std::vector<Tensor> tensors{};
  std::vector<nb::object> owners{};

  explicit Actual(nb::handle given) : object(nb::borrow(given)) {
    if (PyBool_Check(given.ptr())) {
      kind = Kind::truth;
    } else if (PyLong_Check(given.ptr())) {
      kind = Kind::integer;
    } else if (PyFloat_Check(given.ptr())) {
      kind = Kind::real;
    } else if (array = borrow_array(given); array) {
      kind = Kind::tensor;
    } else if (PyList_Check(given.ptr()) || PyTuple_Check(given.ptr())) {
      take_list();
    } else if (nb::hasattr(given, "itemsize") && nb::hasattr(given, "item") && !PyType_Check(given.ptr())) {
      // A scalar of NumPy. One that Python has no type for gives itself.
      const nb::object item = given.attr("item")();
      if (item.type().is(given.type())) fail("its type {} is not supported", nb::inst_name(given).c_str());
      *this = Actual(item);
    }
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

  Argument argument() const {
    if (array) return array->tensor;
    if (kind == Kind::tensors) return tensors;
    if (kind == Kind::real) return nb::cast<double>(object);
    int64_t integer = object.is(Py_True) ? 1 : 0;
    if (kind == Kind::integer && !nb::try_cast(object, integer))
      fail("{} does not fit 64 bits", nb::str(object).c_str());
    return integer;
  }
};

/// What an argument must be for a program to serve it.
struct Expected {
  Kind kind;
  DType dtype = f32;
  Shape shape{};       ///< With kAnySize where it is free.
  nb::object value{};  ///< If the program was made for just this one, and so is not passed it.
  bool is_written = false;

  bool admits(const Actual& actual) const {
    if (actual.kind != kind) return false;
    const Tensor* tensor = actual.sample();
    if (tensor == nullptr) return !value || same_constant(value, actual.object);
    return tensor->dtype() == dtype && std::ranges::equal(shape, tensor->shape(), [](int64_t wanted, int64_t size) {
             return wanted == kAnySize || wanted == size;
           });
  }
};

/// A function that reads something that the kernel captured, and what it gave when the kernel was traced.
using Guard = std::pair<nb::object, nb::object>;

struct Specialisation {
  Kernel kernel;
  Program program;
  Backend backend;
  std::vector<Expected> parameters;
  std::vector<Guard> guards;
};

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
    const std::shared_ptr<const Specialisation> found = launcher.specialisation(self, actuals);
    const std::vector<Argument> arguments = launcher.arguments(*found, actuals);
    Access access(launcher.name_);
    for (size_t i = 0; i < actuals.size(); ++i) {
      if (const std::optional<Array>& array = actuals[i].array)
        launcher.about_parameter(i, [&] { access.add(*array, found->parameters[i].is_written); });
      for (size_t item = 0; item < actuals[i].tensors.size(); ++item)
        access.add({actuals[i].tensors[item], actuals[i].owners[item]}, false);
    }
    access.launch([&] { found->program.launch(arguments); });
  }

  /// The kernel for these arguments at a stage of the compiler, or its remarks.
  static std::string show(nb::handle self, const std::string& stage, const nb::tuple& positional,
                          const nb::dict& named) {
    auto& launcher = nb::cast<Launcher&>(self);
    const std::vector<Actual> actuals = launcher.bind(positional, named);
    const std::shared_ptr<const Specialisation> found = launcher.specialisation(self, actuals);
    if (stage == "remarks") return fmt::to_string(fmt::join(found->program.remarks(), "\n"));
    const ir::Kernel& kernel = KernelAccess::ir(found->kernel);
    const std::vector<Argument> arguments = launcher.arguments(*found, actuals);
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
  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    const Launcher& launcher = *nb::inst_ptr<Launcher>(self);
    Py_VISIT(launcher.defaults_.ptr());
    for (const auto& known : launcher.known_) {
      for (const Expected& parameter : known->parameters) Py_VISIT(parameter.value.ptr());
      for (const auto& [read, value] : known->guards) {
        Py_VISIT(read.ptr());
        Py_VISIT(value.ptr());
      }
    }
    return 0;
  }

  static int clear(PyObject* self) {
    if (nb::inst_ready(self)) std::exchange(nb::inst_ptr<Launcher>(self)->known_, {});
    return 0;
  }

 private:
  template <typename Action>
  static std::invoke_result_t<Action, Program, std::vector<Argument>> with_program(nb::handle self,
                                                                                   const nb::tuple& positional,
                                                                                   const nb::dict& named,
                                                                                   const Action& action) {
    auto& launcher = nb::cast<Launcher&>(self);
    const std::vector<Actual> actuals = launcher.bind(positional, named);
    const std::shared_ptr<const Specialisation> found = launcher.specialisation(self, actuals);
    const std::vector<Argument> arguments = launcher.arguments(*found, actuals);
    return without_gil([&] { return action(found->program, arguments); });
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

  std::vector<Argument> arguments(const Specialisation& found, const std::vector<Actual>& actuals) const {
    std::vector<Argument> all;
    all.reserve(actuals.size());
    for (size_t i = 0; i < actuals.size(); ++i)
      if (!found.parameters[i].value) all.push_back(about_parameter(i, [&] { return actuals[i].argument(); }));
    return all;
  }

  std::shared_ptr<const Specialisation> specialisation(nb::handle self, const std::vector<Actual>& actuals) {
    const Backend backend = chosen_backend(options_.backend);
    // By position, and by copy: a guard runs Python, so another thread may change the list meanwhile.
    for (size_t i = known_.size(); i-- > 0;) {
      if (i >= known_.size()) continue;
      std::shared_ptr<const Specialisation> known = known_[i];
      if (known->backend != backend || !std::ranges::equal(known->parameters, actuals, &Expected::admits)) continue;
      if (std::ranges::all_of(known->guards,
                              [](const Guard& guard) { return same_constant(guard.first(), guard.second); }))
        return known;
      std::erase(known_, known);
    }
    return specialise(self, actuals, backend);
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
      if (!nb::cast<bool>(traced[1][i])) {
        expected.value = actuals[i].object;
      } else if (const ir::Parameter& parameter = *next++; parameter.is_tensor()) {
        const ir::TensorInfo& info = ir.tensors[parameter.tensor];
        expected.is_written = !is_read_only(info.role);
        for (int axis = 0; axis < info.rank; ++axis)
          expected.shape.push_back(info.role == ir::Role::list ? kAnySize
                                                               : ir.known(info.shape[axis]).value_or(kAnySize));
      }
    }
    // A captured value may change, and change back.
    const std::string key = fmt::format("{} {}", static_cast<int>(backend), kernel.text());
    if (known_.size() >= kMostSpecialisations) known_.erase(known_.begin());
    if (programs_.size() >= kMostSpecialisations) programs_.clear();
    if (!programs_.contains(key)) programs_.emplace(key, ProgramAccess::create(kernel, options_));
    return known_.emplace_back(std::make_shared<Specialisation>(Specialisation{
        kernel, programs_.at(key), backend, std::move(parameters), nb::cast<std::vector<Guard>>(traced[2])}));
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
      .value("integer", Kind::integer)
      .value("real", Kind::real)
      .value("truth", Kind::truth)
      .value("constant", Kind::constant);
  nb::class_<Description>(module, "Description")
      .def_ro("kind", &Description::kind)
      .def_ro("value", &Description::value)
      .def_ro("dtype", &Description::dtype)
      .def_ro("shape", &Description::shape);
  const nb::class_<Options> options(module, "Options");
  module.def("options", &make_options, nb::arg("backend") = "cpu", nb::arg("threads") = 0, nb::arg("isa") = "",
             nb::arg("cache") = true, nb::arg("stop_at_nan") = false, nb::arg("tuned") = false);

  static const std::array<PyType_Slot, 3> slots{{{Py_tp_traverse, reinterpret_cast<void*>(&Launcher::traverse)},
                                                 {Py_tp_clear, reinterpret_cast<void*>(&Launcher::clear)},
                                                 {0, nullptr}}};
  nb::class_<Launcher>(module, "Launcher", nb::type_slots(slots.data()))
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
