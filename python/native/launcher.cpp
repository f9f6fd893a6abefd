// Calls a Python kernel. A call like an earlier one is not traced again: it finds its program here and launches it.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <tuple>
#include <utility>

#include "access.h"
#include "backend/backends.h"
#include "backend/driver.h"
#include "compiler/context.h"
#include "compiler/explanation.h"
#include "compiler/program.h"
#include "ir/ir.h"
#include "kernwright/triton.h"
#include "module.h"
#include "support/fail.h"
#include "support/lru_cache.h"

namespace kw::python {
namespace {

enum class Kind : uint8_t { tensor, tensors, other };
constexpr int64_t kAnySize = -1;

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

  bool has_type_of(const Actual& actual) const {
    const Tensor* tensor = actual.sample();
    return actual.kind == kind &&
           (tensor == nullptr || (tensor->dtype() == dtype && tensor->shape().size() == shape.size()));
  }
  bool admits(const Actual& actual) const {
    const auto fits = [](int64_t wanted, int64_t size) { return wanted == kAnySize || wanted == size; };
    return has_type_of(actual) &&
           (actual.sample() == nullptr || std::ranges::equal(shape, actual.sample()->shape(), fits));
  }
};

/// The positions of two tensors that must not share memory, and the error if they do.
using Disjoint = std::tuple<size_t, size_t, std::string>;

struct Specialisation {
  Kernel kernel;
  std::string text;
  Program program;
  std::vector<Expected> parameters;
  nb::object traced;  ///< What Kernel._trace gave.
  /// Takes a call's arguments. If the trace holds for them it gives a tuple, of the scalars that follow the tensors.
  /// Otherwise it gives the number of the guard that failed.
  nb::handle guards;
  std::vector<Disjoint> disjoint;
};

/// One kernel's specialisations in one context.
struct Specialisations {
  Context context;
  std::vector<std::shared_ptr<const Specialisation>> all{};  ///< Oldest first.
  LruCache<const Specialisation*, std::shared_ptr<const Specialisation>> uses{context.options().max_programs};

  void add(const std::shared_ptr<const Specialisation>& made) {
    all.push_back(made);
    if (const auto dropped = uses.insert(made.get(), made)) std::erase(all, *dropped);
  }
};

/// A specialisation that serves a call, and what to launch it with.
struct Match {
  std::vector<Actual> actuals;  ///< They keep the memory alive.
  std::shared_ptr<const Specialisation> found;
  std::vector<Argument> arguments;
};

bool share_memory(const Array& a, const Array& b) {
  if (!may_share_memory(a.tensor, b.tensor)) return false;
  if (a.tensor.cuda_device() >= 0 || a.tensor.c0() > 0 || b.tensor.c0() > 0) return true;
  // Columns of one buffer lie within each other's range, and yet apart.
  return nb::cast<bool>(nb::module_::import_("numpy").attr("shares_memory")(to_numpy(a), to_numpy(b)));
}

class Launcher {
 public:
  Launcher(std::string name, nb::tuple parameters, nb::dict defaults, const Candidates& candidates, Options options)
      : name_(std::move(name)),
        parameters_(std::move(parameters)),
        defaults_(std::move(defaults)),
        combinations_(combinations(candidates)),
        options_(std::move(options)) {}

  void call(const nb::args& positional, const nb::kwargs& named) {
    const Match matched = match(positional, named);
    const std::vector<Actual>& actuals = matched.actuals;
    const Specialisation* found = matched.found.get();
    for (const auto& [first, second, message] : found->disjoint)
      if (const std::optional<Array>&a = actuals[first].array, &b = actuals[second].array;
          a && b && share_memory(*a, *b))
        fail("{}", message);
    Access access(name_);
    for (size_t i = 0; i < actuals.size(); ++i) {
      if (const std::optional<Array>& array = actuals[i].array)
        about_parameter(i, [&] { access.add(*array, found->parameters[i].is_written); });
      for (size_t item = 0; item < actuals[i].tensors.size(); ++item)
        access.add({actuals[i].tensors[item], actuals[i].owners[item]}, false);
    }
    access.launch([&](std::optional<void*> stream) { found->program.launch(matched.arguments, stream); });
  }

  /// The kernel for these arguments at a stage of the compiler, or its remarks.
  std::string show(const std::string& stage, const nb::tuple& positional, const nb::dict& named) {
    const auto [actuals, found, arguments] = match(positional, named);
    if (stage == "remarks") return fmt::to_string(fmt::join(found->program.remarks(), "\n"));
    const ir::Kernel& kernel = KernelAccess::ir(found->kernel);
    Binding binding;
    Layouts layouts;
    bind_arguments(kernel, arguments, binding);
    find_layouts(kernel, binding, layouts);
    const NamedTarget named_for = named_target(options_.isa, stage, chosen_backend(options_));
    if (!find_stage(named_for.backend, stage).binary_extension.empty())
      fail("the stage `{}` is not text; `kernwright compile` writes it to a file", stage);
    return without_gil([&] { return emit(named_for.backend, kernel, {named_for.target, layouts}, stage).code; });
  }

  std::string emit_triton(const std::string& target, const nb::tuple& positional, const nb::dict& named) const {
    const nb::object traced = nb::find(this).attr("_trace")(described(bind(positional, named)), nb::none(), true);
    const auto kernel = nb::cast<Kernel>(traced.attr("kernel"));
    return without_gil([&] { return kw::emit_triton(kernel, target); });
  }

  nb::any tune(const nb::tuple& positional, const nb::dict& named) {
    const Match call = match(bind(positional, named));
    std::deque<Match> others;  // a deque, since the rivals point into them
    std::vector<Rival> rivals;
    for (size_t i = 1; i < combinations_.size() && leaves_constants(positional, named); ++i) {
      try {
        const Match& other = others.emplace_back(match(bind(positional, named, combinations_[i].second), false));
        rivals.push_back({combinations_[i].first, other.found->program, other.arguments});
      } catch (const nb::python_error& error) {
        // The kernel rules this combination out, as by an `assert`.
        if (!error.matches(nb::module_::import_("kernwright._errors").attr("Error"))) throw;
      }
    }
    const auto [it, winner] = without_gil([&] {
      Tuning found = ProgramAccess::tune(call.found->program, call.arguments, rivals);
      return std::pair(std::move(found), ProgramAccess::chosen_rival(call.found->program, call.arguments));
    });
    // Only the winner is kept, since each launch runs the guards of all that are.
    for (size_t i = 0; i < rivals.size(); ++i)
      if (rivals[i].constants == winner && std::ranges::count(known_->all, others[i].found) == 0)
        known_->add(others[i].found);
    return make_result("Tuning", it.usual_us, it.tuned_us, it.choices);
  }

  std::string explain(const nb::tuple& positional, const nb::dict& named) {
    const Match call = match(positional, named);
    return without_gil([&] { return Explanation(call.found->program, call.arguments).text(); });
  }

  /// Lets Python's collector see the cycle from a kernel through the globals that its guards read.
  int traverse(visitproc visit, void* arg) const {
    Py_VISIT(defaults_.ptr());
    if (known_)
      for (const auto& known : known_->all) Py_VISIT(known->traced.ptr());
    return 0;
  }

  void clear() { known_.reset(); }

 private:
  template <typename Action>
  std::invoke_result_t<Action> about_parameter(size_t position, const Action& action) const {
    try {
      return action();
    } catch (const Error& error) {
      fail("{}: `{}`: {}", name_, nb::str(parameters_[position]).c_str(), error.what());
    }
  }

  std::vector<Actual> bind(const nb::tuple& positional, const nb::dict& named, const Constants& constants = {}) const {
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
      const auto constant = constants.empty() ? constants.end() : constants.find(nb::str(name).c_str());
      if (constant != constants.end())
        actuals.emplace_back(nb::int_(constant->second));
      else
        about_parameter(i, [&] { actuals.emplace_back(given); });
    }
    if (used != named.size())
      refuse(fmt::format("is given an unknown or repeated argument among {}", nb::str(named.keys()).c_str()));
    return actuals;
  }

  static nb::object run_guards(const Specialisation& found, const std::vector<Actual>& actuals) {
    std::vector<PyObject*> objects(actuals.size());
    std::ranges::transform(actuals, objects.begin(), [](const Actual& actual) { return actual.object.ptr(); });
    nb::object result = nb::steal(PyObject_Vectorcall(found.guards.ptr(), objects.data(), objects.size(), nullptr));
    if (!result) throw nb::python_error();
    return result;
  }

  std::vector<Argument> arguments(const Specialisation& found, const std::vector<Actual>& actuals,
                                  nb::handle scalars) const {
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

  /// Whether the call passes none of the tunable constants.
  bool leaves_constants(const nb::tuple& positional, const nb::dict& named) const {
    const Constants& constants = combinations_[0].second;
    for (size_t i = 0; i < parameters_.size(); ++i)
      if ((i < positional.size() || named.contains(parameters_[i])) &&
          constants.contains(nb::str(parameters_[i]).c_str()))
        return false;
    return true;
  }

  /// With the constants that tuning has chosen for such a call.
  Match match(const nb::tuple& positional, const nb::dict& named) {
    Match usual = match(bind(positional, named));
    if (combinations_.size() == 1 || !leaves_constants(positional, named)) return usual;
    const auto chosen =
        std::ranges::find(combinations_, ProgramAccess::chosen_rival(usual.found->program, usual.arguments),
                          &std::pair<std::string, Constants>::first);
    if (chosen == combinations_.end()) return usual;
    return match(bind(positional, named, chosen->second));
  }

  Match match(std::vector<Actual> actuals, bool keeps_new = true) {
    if (Context context = context_of(options_); !known_ || known_->context != context)
      known_ = std::make_shared<Specialisations>(Specialisations{std::move(context)});
    // By copy, and by position: the guards run Python, so another thread may change the list meanwhile.
    const std::shared_ptr<Specialisations> known = known_;
    for (size_t i = known->all.size(); i-- > 0;) {
      if (i >= known->all.size() || !std::ranges::equal(known->all[i]->parameters, actuals, &Expected::admits))
        continue;
      std::shared_ptr<const Specialisation> found = known->all[i];
      const nb::object scalars = run_guards(*found, actuals);
      if (!PyTuple_Check(scalars.ptr())) continue;
      known->uses.find(found.get());
      std::vector<Argument> passed = arguments(*found, actuals, scalars);
      return {std::move(actuals), std::move(found), std::move(passed)};
    }
    const auto made = std::make_shared<const Specialisation>(specialise(actuals, *known));
    const nb::object scalars = run_guards(*made, actuals);
    if (!PyTuple_Check(scalars.ptr()))
      fail("{}: what is read here changes each time it is read; pass it as an argument",
           nb::cast<std::string>(made->traced.attr("lines")[scalars].attr("__str__")()));
    if (keeps_new) known->add(made);
    std::vector<Argument> passed = arguments(*made, actuals, scalars);
    return {std::move(actuals), made, std::move(passed)};
  }

  /// As the fields of Description, in _kernel.py.
  static nb::list described(const std::vector<Actual>& actuals) {
    nb::list all;
    for (const Actual& actual : actuals) {
      const Tensor* tensor = actual.sample();
      all.append(tensor == nullptr
                     ? nb::make_tuple(actual.object)
                     : nb::make_tuple(actual.object, tensor->dtype(), tensor->shape(), actual.kind == Kind::tensors));
    }
    return all;
  }

  Specialisation specialise(const std::vector<Actual>& actuals, const Specialisations& known) const {
    std::vector<Expected> parameters;
    for (const Actual& actual : actuals) {
      const Tensor* tensor = actual.sample();
      parameters.push_back({actual.kind, tensor != nullptr ? tensor->dtype() : f32});
    }
    nb::object last_alike = nb::none();
    for (const auto& other : known.all)
      if (std::ranges::equal(other->parameters, actuals, &Expected::has_type_of)) last_alike = other->traced;
    const nb::object traced = nb::find(this).attr("_trace")(described(actuals), last_alike);
    const auto kernel = nb::cast<Kernel>(traced.attr("kernel"));
    const ir::Kernel& ir = KernelAccess::ir(kernel);
    auto next = ir.parameters.begin();
    for (Expected& expected : parameters) {
      if (expected.kind == Kind::other) continue;
      const ir::TensorInfo& info = ir.tensors[next++->tensor];
      expected.is_written = !is_read_only(info.role);
      for (int axis = 0; axis < info.rank; ++axis)
        expected.shape.push_back(info.role == ir::Role::list ? kAnySize
                                                             : ir.known(info.shape[axis]).value_or(kAnySize));
    }
    // Traces with different guards may give the same kernel.
    std::string text = kernel.text();
    const auto twin = std::ranges::find(known.all, text, &Specialisation::text);
    Options options = options_;
    options.context = known.context;
    return {kernel,
            std::move(text),
            twin != known.all.end() ? (*twin)->program : ProgramAccess::create(kernel, options),
            std::move(parameters),
            traced,
            nb::getattr(traced, "guards"),
            nb::cast<std::vector<Disjoint>>(traced.attr("disjoint"))};
  }

  std::string name_;
  nb::tuple parameters_;
  nb::dict defaults_;
  std::vector<std::pair<std::string, Constants>> combinations_;  ///< Of the tunable constants, the usual one first.
  Options options_;
  std::shared_ptr<Specialisations> known_;
};

}  // namespace

void bind_launcher(nb::module_& module) {
  nb::class_<Launcher>(module, "Launcher", collected<Launcher>())
      .def(nb::init<std::string, nb::tuple, nb::dict, const Candidates&, Options>())
      .def("__call__", &Launcher::call)
      .def("_show", &Launcher::show)
      .def("_emit_triton", &Launcher::emit_triton)
      .def("_tune", &Launcher::tune)
      .def("_explain", &Launcher::explain);
}

}  // namespace kw::python
