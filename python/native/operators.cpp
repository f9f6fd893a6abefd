// The registry. A call of an operator runs no Python, unless an attribute or a result needs converting.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "module.h"
#include "numeric/fail.h"
#include "ops/operator.h"

namespace kw::python {
namespace {

using Strings = std::vector<std::string>;
using ops::Operator, ops::Setting, ops::Slot;

nb::object package_function(const char* module, const char* name) { return nb::module_::import_(module).attr(name); }

std::string spelt(nb::handle value) {
  if (PyBool_Check(value.ptr())) return value.is(Py_True) ? "1" : "0";
  if (PyFloat_Check(value.ptr())) return fmt::to_string(nb::cast<double>(value));
  if (PyUnicode_Check(value.ptr())) return nb::cast<std::string>(value);
  if (int64_t integer = 0; nb::try_cast(value, integer, false)) return fmt::to_string(integer);
  if (Shape sizes; PyTuple_Check(value.ptr()) && nb::try_cast(value, sizes, false))
    return fmt::to_string(fmt::join(sizes, "x"));
  static nb::handle in_python;
  if (!in_python) in_python = package_function("kernwright._settings", "spelt").release();
  return nb::cast<std::string>(in_python(value));
}

/// The arguments of one call.
class Request {
 public:
  Request(const Operator& op, const nb::tuple& positional, const nb::dict& named)
      : op_(op), settings_(op.attributes, {}) {
    if (positional.size() > op.inputs.size())
      refuse(fmt::format("takes {} inputs, but is given {}", op.inputs.size(), positional.size()));
    for (size_t i = 0; i < positional.size(); ++i) take(op.inputs[i], positional[i]);
    for (const auto& [name, value] : named) take_named(name, value);
    for (const Slot& slot : op.inputs)
      if (!slot.optional && !tensors_.contains(slot.is_list ? slot.name + "0" : slot.name))
        refuse(fmt::format("needs the input `{}`", slot.name));
  }

  nb::object run() {
    const Options options =
        options_ ? nb::cast<Options>(package_function("kernwright._core", "options")(**options_)) : Options();
    ops::Call call = (op_.plan ? op_.plan : op_.prepare)(tensors_, settings_);
    for (const auto& [name, given] : objects_)
      if (op_.plan && call.outputs.contains(name) && is_torch_tensor(given)) about(name, [&] { note_write(given); });
    {
      const nb::gil_scoped_release released;
      call.run(options);
    }
    nb::list results;
    for (const Slot& slot : op_.outputs)
      if (const auto found = call.outputs.find(slot.name); found != call.outputs.end())
        results.append(result(slot.name, std::move(found->second)));
    return results.size() == 1 ? nb::borrow(results[0]) : nb::tuple(results);
  }

 private:
  [[noreturn]] void refuse(const std::string& cause) const {
    throw nb::type_error(fmt::format("{}() {}", op_.name, cause).c_str());
  }

  template <typename Action>
  void about(const std::string& name, const Action& action) const {
    try {
      action();
    } catch (const Error& error) {
      fail("{}: `{}`: {}", op_.name, name, error.what());
    }
  }

  void take_tensor(const std::string& name, nb::handle given) {
    about(name, [&] {
      std::optional<Array> array = borrow_array(given);
      if (!array) fail("a {} is not a tensor", nb::inst_name(given).c_str());
      if (!tensors_.emplace(name, std::move(array->tensor)).second) refuse(fmt::format("is given `{}` twice", name));
      if (!array->owner.is(given)) owners_.push_back(std::move(array->owner));
    });
    objects_.emplace_back(name, nb::borrow(given));
  }

  void take(const Slot& slot, nb::handle given) {
    if (given.is_none()) return;
    if (!slot.is_list) return take_tensor(slot.name, given);
    int place = 0;
    for (const nb::handle item : given) take_tensor(slot.name + std::to_string(place++), item);
  }

  void take_named(nb::handle key, nb::handle value) {
    const auto name = nb::cast<std::string>(key);
    if (settings_.knows(name)) {
      if (!value.is_none()) settings_.set(name, spelt(value));
      return;
    }
    for (const std::vector<Slot>* slots : {&op_.inputs, &op_.outputs}) {
      const auto slot = std::ranges::find(*slots, name, &Slot::name);
      if (slot != slots->end() && (slots == &op_.inputs || op_.plan)) return take(*slot, value);
    }
    if (std::ranges::count(std::array{"backend", "threads", "isa", "cache", "stop_at_nan"}, name) > 0) {
      if (!options_) options_ = nb::dict();
      if (!value.is_none()) options_[key] = value;
    } else if (std::ranges::count(op_.ascend_slots, name) == 0) {
      refuse(fmt::format("has no input, attribute or result `{}`", name));
    } else if (!value.is_none()) {
      fail("{}: `{}` is not supported", op_.name, name);
    }
  }

  /// The caller's own object, or a new one of the library that the first tensor came from.
  nb::object result(const std::string& name, Tensor tensor) const {
    const auto given = std::ranges::find(objects_, name, &std::pair<std::string, nb::object>::first);
    if (op_.plan && given != objects_.end()) return given->second;
    const nb::object model = objects_.empty() ? nb::none() : objects_[0].second;
    if (nb::object quickly = is_torch_tensor(model) ? to_torch(model, tensor) : nb::object()) return quickly;
    if (model.is_none() || nb::isinstance<Array>(model)) return nb::cast(Array{std::move(tensor)});
    return package_function("kernwright._arrays", "like")(model, Array{std::move(tensor)});
  }

  const Operator& op_;
  ops::Settings settings_;
  NamedTensors tensors_;
  std::vector<std::pair<std::string, nb::object>> objects_;
  std::vector<nb::object> owners_;
  nb::object options_;
};

NamedTensors tensors_of(const Arrays& arrays) {
  NamedTensors tensors;
  for (const auto& [name, array] : arrays) tensors.emplace(name, array.tensor);
  return tensors;
}

/// What the tests and the benchmarks need of an entry. Settings are as --set takes them, beyond the entry's example.
void bind_examples(nb::class_<Operator>& op) {
  using Numbers = std::vector<double>;
  op.def("example_settings",
         [](const Operator& self, const Strings& settings) { return self.example_settings(settings).values(); })
      .def("random_inputs",
           [](const Operator& self, const Strings& settings, uint64_t seed) {
             return arrays_of(self.random_inputs(self.example_settings(settings), seed));
           })
      .def("expected",
           [](const Operator& self, const Arrays& inputs, const Strings& settings) {
             std::map<std::string, std::pair<Numbers, Numbers>> all;
             for (auto& [name, expected] : self.reference(tensors_of(inputs), self.example_settings(settings)))
               all[name] = {std::move(expected.values), std::move(expected.tolerances)};
             return all;
           })
      .def("cost", [](const Operator& self, const Arrays& inputs, const Strings& settings) {
        const ops::Cost cost = self.cost(tensors_of(inputs), self.example_settings(settings));
        return std::pair(cost.flops, cost.bytes);
      });
}

}  // namespace

void bind_operators(nb::module_& module) {
  nb::class_<Slot>(module, "Slot")
      .def_ro("name", &Slot::name)
      .def_ro("description", &Slot::description)
      .def_ro("optional", &Slot::optional)
      .def_ro("is_list", &Slot::is_list);
  nb::class_<Setting>(module, "Setting")
      .def_ro("name", &Setting::name)
      .def_ro("default", &Setting::default_value)
      .def_ro("meaning", &Setting::meaning);
  nb::class_<Operator> op(module, "Operator");
  op.def_ro("name", &Operator::name)
      .def_ro("summary", &Operator::summary)
      .def_ro("kernel_types", &Operator::kernel_types)
      .def_ro("inputs", &Operator::inputs)
      .def_ro("outputs", &Operator::outputs)
      .def_ro("attributes", &Operator::attributes)
      .def_prop_ro("takes_outputs", [](const Operator& self) { return static_cast<bool>(self.plan); })
      .def("run", [](const Operator& self, const nb::tuple& positional, const nb::dict& named) {
        return Request(self, positional, named).run();
      });
  bind_examples(op);
  module.def("registry", &ops::registry, nb::rv_policy::reference);
}

}  // namespace kw::python
