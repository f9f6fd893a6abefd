// The registry. A call of an operator runs no Python, unless an attribute or a result needs converting.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <deque>

#include "access.h"
#include "ops/framework/describe.h"
#include "ops/framework/invocation.h"
#include "ops/framework/launch_cache.h"
#include "ops/framework/placeholder.h"
#include "runtime/float_mode.h"
#include "runtime/fork_safety.h"
#include "support/fail.h"

namespace kw::python {
namespace {

using Strings = std::vector<std::string>;
using ops::Operator, ops::Attribute, ops::Declaration, ops::find_named;

nb::object package_function(const char* module, const char* name) { return nb::module_::import_(module).attr(name); }

std::string spelt(nb::handle value) {
  if (PyBool_Check(value.ptr())) return value.is(Py_True) ? "1" : "0";
  if (PyFloat_Check(value.ptr())) return fmt::to_string(nb::cast<double>(value));
  if (PyUnicode_Check(value.ptr())) return nb::cast<std::string>(value);
  if (int64_t integer = 0; nb::try_cast(value, integer, false)) return fmt::to_string(integer);
  if (Shape sizes; PyTuple_Check(value.ptr()) && nb::try_cast(value, sizes, false))
    return fmt::format("[{}]", fmt::join(sizes, ","));
  static nb::handle in_python;
  if (!in_python) in_python = package_function("kernwright._settings", "spelt").release();
  return nb::cast<std::string>(in_python(value));
}

/// The arguments of one call.
class Request {
 public:
  Request(const Operator& op, const nb::tuple& positional, nb::handle named) : op_(op), access_(op.name) {
    if (positional.size() > op.inputs.size())
      refuse(fmt::format("takes {} inputs, but is given {}", op.inputs.size(), positional.size()));
    arguments_.tensors.reserve(op.inputs.size() + op.outputs.size());
    objects_.reserve(op.inputs.size() + op.outputs.size());
    for (size_t i = 0; i < positional.size(); ++i) take(op.inputs[i], positional[i]);
    if (named)
      for (const auto& [name, value] : nb::borrow<nb::dict>(named)) take_named(name, value, positional.size());
    for (size_t i = 0; i < op.inputs.size(); ++i)
      if (!op.inputs[i].is_optional && !is_given_[i]) refuse(fmt::format("needs the input `{}`", op.inputs[i].name));
  }

  /// Whether autograd is recording, and PyTorch's form of the operator could make this call in its place.
  bool wants_gradient() const {
    return !access_.gradient_sources().empty() && current_recording() == nullptr && !is_given_output_ &&
           !is_given_option_ &&
           std::ranges::all_of(objects_, [](const auto& each) { return is_torch_tensor(each.first); });
  }

  nb::object run() {
    std::vector<ops::Output> outputs;
    access_.launch(
        [&](std::optional<void*> stream) {
          options_.stream = stream;
          outputs = ops::run(op_, arguments_, options_);
        },
        model());
    if (outputs.size() == 1) return result(std::move(outputs[0]));
    nb::object results = nb::steal(PyTuple_New(std::ssize(outputs)));
    for (Py_ssize_t i = 0; i < std::ssize(outputs); ++i)
      PyTuple_SetItem(results.ptr(), i, result(std::move(outputs[i])).release().ptr());
    return results;
  }

 private:
  [[noreturn]] void refuse(const std::string& cause) const {
    throw nb::type_error(fmt::format("{}() {}", op_.name, cause).c_str());
  }

  void take_tensor(const std::string& name, nb::handle given) {
    try {
      std::optional<Array> array = borrow_array(given);
      if (!array) fail("it must be a tensor, not {}", nb::inst_name(given).c_str());
      access_.add(*array, find_named(op_.outputs, name) != nullptr);
      arguments_.tensors.emplace_back(name, std::move(array->tensor));
      objects_.emplace_back(nb::borrow(given), std::move(array->owner));
    } catch (const Error& error) {
      fail("{}: `{}`: {}", op_.name, name, error.what());
    }
  }

  void take(const Declaration& input, nb::handle given) {
    if (given.is_none()) return;
    is_given_.set(&input - op_.inputs.data());
    if (!input.is_list) return take_tensor(input.name, given);
    int place = 0;
    for (const nb::handle item : given) take_tensor(input.name + std::to_string(place++), item);
    if (place == 0) fail("{}: `{}` is an empty list", op_.name, input.name);
  }

  void take_named(nb::handle key, nb::handle value, size_t positional) {
    const auto name = nb::cast<std::string_view>(key);
    if (const Declaration* input = find_named(op_.inputs, name)) {
      if (input < op_.inputs.data() + positional) refuse(fmt::format("is given `{}` twice", name));
      take(*input, value);
    } else if (find_named(op_.attributes, name) != nullptr) {
      if (!value.is_none()) arguments_.attributes.emplace_back(name, spelt(value));
    } else if (const Declaration* output = find_named(op_.outputs, name)) {
      if (!value.is_none()) take_tensor(output->name, value);
      is_given_output_ = is_given_output_ || !value.is_none();
    } else if (std::ranges::count(ops::kPythonOptions, name) > 0) {
      set_option(options_, name, value);
      is_given_option_ = is_given_option_ || !value.is_none();
    } else if (std::ranges::count(op_.ascend_slots, name) == 0) {
      refuse(fmt::format("has no input, attribute or result `{}`", name));
    } else if (!value.is_none()) {
      fail("{}: `{}` is not supported", op_.name, name);
    }
  }

  nb::handle model() const { return objects_.empty() ? Py_None : objects_[0].first.ptr(); }

  /// The caller's own object, or a new one of the library that the first tensor came from.
  nb::object result(ops::Output output) const {
    if (const auto* given = std::get_if<size_t>(&output)) return objects_[*given].first;
    return access_.result(model(), std::move(std::get<Tensor>(output)));
  }

  const Operator& op_;
  Access access_;
  ops::Arguments arguments_;
  std::bitset<64> is_given_;
  bool is_given_output_ = false, is_given_option_ = false;
  std::vector<std::pair<nb::object, nb::object>> objects_;  // each tensor as it was given, and what keeps its memory
  Options options_;
};

PyObject* call_operator(PyObject* self, PyObject* positional, PyObject* named) noexcept {
  try {
    Request request(*nb::inst_ptr<Operator>(self), nb::borrow<nb::tuple>(positional), named);
    if (request.wants_gradient()) {
      nb::object results = torch_helper("call_with_gradient")(
          nb::handle(self), nb::handle(positional), named == nullptr ? nb::dict() : nb::borrow<nb::dict>(named));
      if (!results.is_none()) return results.release().ptr();
    }
    return request.run().release().ptr();
  } catch (...) {
    // Thrown again where nanobind will translate it.
    return PyObject_CallNoArgs(
        nb::cpp_function([error = std::current_exception()] { std::rethrow_exception(error); }).ptr());
  }
}

/// A built-in function, which is called sooner than one of Python's or of nanobind's.
nb::object as_function(nb::handle entry) {
  const auto& op = nb::cast<const Operator&>(entry);
  static std::deque<std::pair<std::string, PyMethodDef>> definitions;
  auto& [text, definition] = definitions.emplace_back(
      fmt::format("{}{}\n--\n\n{}", op.name, python_signature(op, false), describe(op)), PyMethodDef());
  definition = {op.name.c_str(), reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_operator)),
                METH_VARARGS | METH_KEYWORDS, text.c_str()};
  return nb::steal(PyCFunction_NewEx(&definition, entry.ptr(), nb::str("kernwright.ops").ptr()));
}

using TensorTypes = std::map<std::string, std::pair<DType, Shape>>;

/// The type and shape of each output that a call would make. It throws what the call would, but touches no memory.
TensorTypes output_types(const Operator& op, const TensorTypes& inputs, const nb::dict& attributes) {
  ops::Settings settings = op.call_settings();
  for (const auto& [name, value] : attributes) settings.set(nb::cast<std::string>(name), spelt(value));
  NamedTensors given;
  for (const auto& [name, type] : inputs) given.emplace(name, ops::placeholder(given.size(), type.first, type.second));
  const ForkGuard guard;  // dispatching fills statics, which a child would wait for
  const DefaultFloatMode mode;
  const ops::Call call = ops::Invocation(op, given, settings, host_target(), {}, true).finish();
  TensorTypes outputs;
  for (const auto& [name, tensor] : call.outputs) {
    if (tensor.c0() > 0) fail("{}: `{}` would be NZ, which only a kw.Tensor can be", op.name, name);
    outputs[name] = {tensor.dtype(), tensor.shape()};
  }
  return outputs;
}

/// As a definition spells it.
const char* type_name(const Attribute& attribute) {
  constexpr std::array kNames{"bool", "int", "size", "float", "str", "shape", "dtype"};
  return kNames.at(static_cast<size_t>(attribute.type));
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
             for (auto& [name, expected] : self.expected(tensors_of(inputs), self.example_settings(settings)))
               all[name] = {expected.values, expected.tolerances()};
             return all;
           })
      .def("cost", [](const Operator& self, const Arrays& inputs, const Strings& settings) {
        const ops::Cost cost = self.cost(tensors_of(inputs), self.example_settings(settings));
        return std::tuple(cost.flops, cost.bytes, std::string(name_of(cost.dtype)));
      });
}

}  // namespace

void bind_operators(nb::module_& module) {
  nb::class_<Declaration>(module, "Declaration")
      .def_ro("name", &Declaration::name)
      .def_ro("optional", &Declaration::is_optional)
      .def_ro("is_list", &Declaration::is_list);
  nb::class_<Attribute>(module, "Attribute")
      .def_ro("name", &Attribute::name)
      .def_ro("default", &Attribute::default_value)
      .def_prop_ro("type", &type_name);
  nb::class_<Operator> op(module, "Operator");
  op.def_ro("name", &Operator::name)
      .def_ro("kernel_types", &Operator::kernel_types)
      .def_ro("inputs", &Operator::inputs)
      .def_ro("outputs", &Operator::outputs)
      .def_ro("attributes", &Operator::attributes)
      .def("function", &as_function)
      .def("output_types", &output_types);
  bind_examples(op);
  module.def("registry", &ops::registry, nb::rv_policy::reference);
}

}  // namespace kw::python
