// The C++ language, a call at a time. The Python package decides what to call.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <set>

#include "frontend/tracer/trace.h"
#include "module.h"

namespace kw::python {
namespace {

using Term = std::variant<const Value*, bool, int64_t, double>;
using Terms = std::vector<Term>;
/// Capacities with their extents.
using Axes = std::vector<std::pair<int64_t, Term>>;

class Tracer {
 public:
  Tracer(const std::string& name, const std::string& file, int line)
      : here_(files_.insert(file).first->c_str(), line),
        k_(name, here_),
        trace_(lang::Trace::of(std::array{Operand(k_.constant(0))}, here_)) {}
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer() { trace_.abandon(here_); }

  void at(const std::string& file, int line) {
    here_ = Here(files_.insert(file).first->c_str(), line);
    k_.record_at(file, line);
  }

  Operand operand(const Term& term) const {
    if (const auto* value = std::get_if<const Value*>(&term)) return {**value, here_};
    if (const auto* truth = std::get_if<bool>(&term)) return {*truth, here_};
    if (const auto* integer = std::get_if<int64_t>(&term)) return {*integer, here_};
    return {std::get<double>(term), here_};
  }

  Indices operands(const Terms& terms) const {
    Indices all;
    for (const Term& term : terms) all.push_back(operand(term));
    return all;
  }

  Dims dims(const Axes& axes) const {
    Dims all;
    for (const auto& [capacity, extent] : axes) all.push_back(upto(capacity, operand(extent)));
    return all;
  }

  /// A tensor that is declared for both directions becomes an input if nothing writes it.
  Kernel finish(const std::set<std::string>& undirected) {
    ir::Kernel kernel = trace_.finish(here_);
    std::set<int> written;
    ir::walk(kernel.body, [&](const ir::Op& op) {
      if (is_write(op.code)) written.insert(kernel.root(op.tensor));
    });
    for (int i = 0; i < std::ssize(kernel.tensors); ++i)
      if (ir::TensorInfo& info = kernel.tensors[i];
          info.role == ir::Role::inout && undirected.contains(info.name) && !written.contains(i))
        info.role = ir::Role::input;
    return KernelAccess::wrap(std::move(kernel));
  }

  Builder& k() { return k_; }
  lang::Trace& trace() { return trace_; }
  ir::Builder& builder() { return trace_.builder(here_); }
  frontend::Variables& variables() { return trace_.variables(here_); }
  Here here() const { return here_; }

 private:
  // A Here only points to its file's name, and values may outlive their tracer. The GIL guards this.
  static inline std::set<std::string> files_;
  Here here_;
  Builder k_;
  lang::Trace& trace_;
};

/// The opcodes from one float to another.
std::vector<std::string> float_opcodes() {
  std::vector<std::string> names;
  for (const ir::OpcodeInfo& info : ir::kOpcodes)
    if (info.arity == 1 && info.takes == ir::Takes::floats) names.emplace_back(info.name);
  return names;
}

/// A scan if it has a direction, and otherwise a reduction.
Value along(Tracer& t, const Term& tile, int axis, Reducer reducer, std::optional<Direction> direction) {
  return direction ? scan(t.operand(tile), axis, reducer, *direction) : reduce(t.operand(tile), axis, reducer);
}

std::vector<Value> combine(Tracer& t, const Terms& tiles, int axis, const nb::callable& function,
                           std::optional<Direction> direction) {
  const Combiner combiner = [&](const std::vector<Value>& first, const std::vector<Value>& second) {
    return nb::cast<std::vector<Value>>(
        function(nb::cast(first, nb::rv_policy::copy), nb::cast(second, nb::rv_policy::copy)));
  };
  return direction ? scan(t.operands(tiles), axis, combiner, *direction, t.here())
                   : reduce(t.operands(tiles), axis, combiner, t.here());
}

Value random_numbers(Tracer& t, const std::string& name, const Term& seed, const Term& offsets) {
  return (name == "randint" ? randint : name == "randn" ? randn : rand)(t.operand(seed), t.operand(offsets));
}

Value cast(Tracer& t, const Value& value, DType dtype, const std::optional<std::string>& mode,
           std::optional<bool> saturate) {
  Rounding rounding = default_rounding(value.dtype(), dtype);
  if (!mode && !saturate) return value.to(dtype, t.here());
  const std::optional<Round> round = mode ? round_named(*mode) : rounding.mode;
  if (!round) ir::fail_at(t.trace().place(t.here()), "there is no rounding mode `{}`", mode.value_or(""));
  return value.to(dtype, *round, saturate.value_or(rounding.saturate) ? Saturation::on : Saturation::off, t.here());
}

// A variable of an outer scope is returned on the heap, because a copy of a Value would belong to the inner one.

/// A variable of the scope around the innermost one, which starts as zeros. It lets a value leave a branch.
Value* declare_outside(Tracer& t, DType dtype, const Shape& shape) {
  ir::Builder& builder = t.builder();
  ir::Op zeros{ir::Opcode::broadcast, {builder.kernel().constant(dtype, number_from_integer(0, dtype))}};
  for (const int64_t capacity : shape) zeros.operands.push_back(builder.kernel().constant(capacity));
  const ir::Value value = shape.empty() ? zeros.operands[0] : builder.outside().value(zeros, {dtype, shape});
  return new Value(t.trace().wrap(value, builder.depth() - 1, t.here()));
}

void bind_declarations(nb::class_<Tracer>& tracer) {
  using enum ir::Role;
  static const std::map<std::string, ir::Role> roles{
      {"input", input}, {"output", output}, {"inout", inout}, {"local", local}};
  tracer.def(nb::init<const std::string&, const std::string&, int>())
      .def("at", &Tracer::at)
      .def("finish", &Tracer::finish)
      .def("size", [](Tracer& t, const std::string& name) { return t.k().size(name, t.here()); })
      .def("scalar",
           [](Tracer& t, const std::string& name, DType dtype) {
             return new Value(t.trace().wrap(t.builder().scalar(name, dtype), 0, t.here()));
           })
      .def("tensor",
           [](Tracer& t, const std::string& role, const std::string& name, DType dtype, const Terms& shape) {
             return t.trace().declare_tensor({name, dtype, roles.at(role)}, t.operands(shape), t.here());
           })
      .def("tensor_list", [](Tracer& t, const std::string& name, DType dtype,
                             int rank) { return t.k().input_list(name, dtype, rank, t.here()); })
      .def("count", [](Tracer& t, const TensorList& list) { return list.count(t.here()); })
      .def("pick",
           [](Tracer& t, const TensorList& list, const Term& index) { return list.at(t.operand(index), t.here()); })
      .def("size_of", [](Tracer& t, const TensorRef& tensor, int axis) { return tensor.size(axis, t.here()); })
      .def("view", [](Tracer& t, const TensorRef& tensor, DType dtype, const Terms& shape) {
        return tensor.reinterpret(dtype, t.operands(shape), t.here());
      });
}

void bind_accesses(nb::class_<Tracer>& tracer) {
  tracer
      .def("load",
           [](Tracer& t, const TensorRef& tensor, const Terms& offsets, const Axes& axes) {
             return tensor.load(t.operands(offsets), t.dims(axes), Bounds::automatic, t.here());
           })
      .def("store", [](Tracer& t, const TensorRef& tensor, const Terms& offsets,
                       const Value& tile) { tensor.store(t.operands(offsets), t.operand(&tile), t.here()); })
      .def("gather", [](Tracer& t, const TensorRef& tensor, const Terms& offsets,
                        const Axes& axes) { return tensor.gather(t.operands(offsets), t.dims(axes), t.here()); })
      .def("masked_gather",
           [](Tracer& t, const TensorRef& tensor, const Terms& offsets, const Axes& axes, const Term& mask,
              const Term& fill) {
             return tensor.gather(t.operands(offsets), t.dims(axes), t.operand(mask), t.operand(fill), t.here());
           })
      .def("load_padded",
           [](Tracer& t, const TensorRef& tensor, const Terms& offsets, const Axes& axes, const Term& fill) {
             return tensor.load_padded(t.operands(offsets), t.dims(axes), t.operand(fill), t.here());
           })
      .def("scatter",
           [](Tracer& t, const TensorRef& tensor, const Terms& offsets, const Value& tile, const Term& mask,
              Combine combine) {
             tensor.scatter(t.operands(offsets), t.operand(&tile), t.operand(mask), combine, t.here());
           })
      .def("atomic",
           [](Tracer& t, const TensorRef& tensor, const Terms& offsets, const Value& tile, const Term& mask,
              Atomic kind) {
             return tensor.atomic(kind, t.operands(offsets), t.operand(&tile), t.operand(mask), t.here());
           })
      .def("atomic_cas", [](Tracer& t, const TensorRef& tensor, const Terms& offsets, const Value& tile,
                            const Term& mask, const Term& expected) {
        return tensor.atomic_cas(t.operands(offsets), t.operand(expected), t.operand(&tile), t.operand(mask), t.here());
      });
}

void bind_computations(nb::class_<Tracer>& tracer) {
  tracer
      .def("arithmetic", [](Tracer& t, const std::string& opcode,
                            const Terms& terms) { return lang::arithmetic(opcode, t.operands(terms)); })
      .def("along", &along, nb::arg("tile"), nb::arg("axis"), nb::arg("reducer"), nb::arg("direction") = nb::none())
      .def("combine", &combine, nb::arg("tiles"), nb::arg("axis"), nb::arg("function"),
           nb::arg("direction") = nb::none())
      .def("mean", [](Tracer& t, const Term& tile, int axis) { return mean(t.operand(tile), axis); })
      .def("random", &random_numbers)
      .def("philox",
           [](Tracer& t, const Term& seed, const Term& a, const Term& b, const Term& c, const Term& d) {
             return philox(t.operand(seed), {t.operand(a), t.operand(b), t.operand(c), t.operand(d)});
           })
      .def("cast", &cast, nb::arg("value"), nb::arg("dtype"), nb::arg("mode") = nb::none(),
           nb::arg("saturate") = nb::none())
      .def("copy", [](Tracer& t, const Term& term) { return t.k().constant(t.operand(term)); })
      .def("full", [](Tracer& t, DType dtype, const Axes& axes,
                      const Term& fill) { return t.k().full(dtype, t.dims(axes), t.operand(fill), t.here()); })
      .def("iota",
           [](Tracer& t, const Axes& axes, DType dtype) { return t.k().iota(t.dims(axes).at(0), dtype, t.here()); })
      .def("where", [](Tracer& t, const Term& condition, const Term& a,
                       const Term& b) { return where(t.operand(condition), t.operand(a), t.operand(b)); })
      .def("matmul", [](Tracer& t, const Term& a, const Term& b) { return matmul(t.operand(a), t.operand(b)); })
      .def("matmul_onto", [](Tracer& t, const Term& a, const Term& b,
                             const Term& addend) { return matmul(t.operand(a), t.operand(b), t.operand(addend)); })
      .def("concatenate",
           [](Tracer& t, const Terms& tiles, int axis) { return concatenate(t.operands(tiles), axis, t.here()); })
      .def("take", [](Tracer& t, const Term& tile, const Term& indices,
                      int axis) { return gather(t.operand(tile), t.operand(indices), axis); })
      .def("put",
           [](Tracer& t, const Term& tile, const Term& indices, const Term& values, int axis, Combine combine) {
             return scatter(t.operand(tile), t.operand(indices), t.operand(values), axis, combine);
           })
      .def("top_k",
           [](Tracer& t, const Term& tile, int64_t k, int axis, bool descending) {
             const Sorted sorted = top_k(t.operand(tile), k, axis, descending ? Order::descending : Order::ascending);
             return std::pair(sorted.values, sorted.indices);
           })
      .def("extent", [](Tracer& t, const Value& tile, int axis) { return tile.extent(axis, t.here()); })
      .def("view", [](Tracer& t, const Value& tile, DType dtype) { return tile.view(dtype, t.here()); })
      .def("unpack", [](Tracer& t, const Value& tile, Packed type) { return tile.view(type, t.here()); })
      .def("pack", [](Tracer& t, const Value& tile, Packed type) { return pack(t.operand(&tile), type); })
      .def("lookup", [](Tracer& t, DType dtype, const Terms& table,
                        const Value& indices) { return lookup(dtype, t.operands(table), t.operand(&indices)); })
      .def("reshape", [](Tracer& t, const Value& tile, const Shape& shape) { return tile.reshape(shape, t.here()); })
      .def("permute",
           [](Tracer& t, const Value& tile, const std::vector<int>& order) { return tile.permute(order, t.here()); })
      .def("slice", [](Tracer& t, const Value& tile, const Terms& offsets, const Axes& axes) {
        return tile.slice(t.operands(offsets), t.dims(axes), Bounds::automatic, t.here());
      });
}

void bind_control(nb::class_<Tracer>& tracer) {
  tracer
      .def("open_loop",
           [](Tracer& t, bool parallel, bool independent, const Terms& range) {
             const ir::Op op{.code = parallel ? ir::Opcode::parallel : ir::Opcode::loop, .independent = independent};
             return t.trace().wrap(t.trace().open_loop(op, t.operands(range), t.here()), t.here());
           })
      .def("open_while",
           [](Tracer& t, const Terms& range, const Term& condition) {
             return t.trace().wrap(t.trace().open_while(t.operands(range), t.operand(condition), t.here()), t.here());
           })
      .def("go_on_if", [](Tracer& t, const Term& condition) { t.trace().go_on_if(t.operand(condition), t.here()); })
      .def("open_branch",
           [](Tracer& t, const Value& condition) {
             t.variables().open({ir::Opcode::branch, {t.trace().read(t.operand(&condition))}});
           })
      .def("switch_arm", [](Tracer& t) { t.variables().switch_arm(); })
      .def("discard", [](Tracer& t) { t.variables().discard(); })
      .def("close", [](Tracer& t) { t.variables().close(); })
      .def("declare_outside", &declare_outside)
      .def("assign", [](Tracer& t, Value& variable, const Value& value) { variable = t.operand(&value); })
      .def_static("label", [](const Value& value, const std::string& name) { lang::Trace::label(value, name); })
      .def("require",
           [](Tracer& t, const Term& condition, const std::string& message, const Terms& values) {
             t.k().require(t.operand(condition), message, t.operands(values), t.here());
           })
      .def("print", [](Tracer& t, const std::string& label, const Term& tile) {
        t.k().print(label, t.operand(tile), t.here());
      });
}

}  // namespace

void bind_tracer(nb::module_& module) {
  module.def("float_opcodes", &float_opcodes);
  nb::enum_<Combine>(module, "Combine")
      .value("replace", Combine::replace)
      .value("add", Combine::add)
      .value("multiply", Combine::multiply)
      .value("minimum", Combine::minimum)
      .value("maximum", Combine::maximum);
  nb::enum_<Packed>(module, "Packed", "A type that exists only in memory.")
      .value("int4", Packed::int4)
      .value("uint4", Packed::uint4)
      .value("float4_e2m1fn", Packed::float4_e2m1fn)
      .value("float8_e8m0fnu", Packed::float8_e8m0fnu);
  nb::enum_<Reducer> reducers(module, "Reducer");
  for (size_t i = 0;
       const char* name : {"add", "minimum", "maximum", "fmin", "fmax", "bitwise_and", "bitwise_or", "bitwise_xor"})
    reducers.value(name, static_cast<Reducer>(i++));
  nb::enum_<Direction>(module, "Direction").value("forward", Direction::forward).value("reverse", Direction::reverse);
  nb::enum_<Atomic>(module, "Atomic")
      .value("add", Atomic::add)
      .value("minimum", Atomic::minimum)
      .value("maximum", Atomic::maximum)
      .value("bit_and", Atomic::bit_and)
      .value("bit_or", Atomic::bit_or)
      .value("bit_xor", Atomic::bit_xor)
      .value("exchange", Atomic::exchange);
  nb::class_<Value>(module, "Value").def_prop_ro("dtype", &Value::dtype).def_prop_ro("shape", &Value::shape);
  nb::class_<TensorRef>(module, "TensorRef").def_prop_ro("dtype", &TensorRef::dtype);
  const nb::class_<TensorList> lists(module, "TensorList");
  nb::class_<Kernel>(module, "Kernel").def("text", &Kernel::text);
  nb::class_<Tracer> tracer(module, "Tracer");
  bind_declarations(tracer);
  bind_accesses(tracer);
  bind_computations(tracer);
  bind_control(tracer);
}

}  // namespace kw::python
