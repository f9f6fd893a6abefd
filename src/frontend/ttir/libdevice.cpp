// The functions of CUDA's libdevice, by their symbols. Those that approximate are as accurate here as the others.
#include <numbers>

#include "frontend/ttir/importer.h"

namespace kw::ttir {
namespace {

using Function = std::function<Value(Emitter&, const Values&)>;

Value sign_bit(Emitter& out, Value x) {
  const Value bits = out.bitcast(x, integer_type(bits_of(out.dtype(x))));
  return out.apply(Opcode::lt, {bits, out.number(bits, 0)});
}

Value negated_if(Emitter& out, Value condition, Value x) {
  return out.select(condition, out.apply(Opcode::neg, {x}), x);
}

Value reciprocal(Emitter& out, Value x) { return out.apply(Opcode::div, {out.number(x, 1), x}); }

/// By way of e^(x/2), which does not overflow before the result does.
Value hyperbolic_cosine(Emitter& out, Value x) {
  const Value half = out.number(x, 0.5), root = out.apply(Opcode::exp, {out.apply(Opcode::mul, {x, half})});
  return out.apply(Opcode::add, {out.apply(Opcode::mul, {out.apply(Opcode::mul, {half, root}), root}),
                                 out.apply(Opcode::div, {out.apply(Opcode::div, {half, root}), root})});
}

/// A large exponent loses its last bit as a float, so the sign is found apart.
Value integer_power(Emitter& out, const Values& x) {
  const Value magnitude = out.apply(Opcode::pow, {out.apply(Opcode::abs, {x[0]}), out.convert(x[1], out.dtype(x[0]))});
  return negated_if(out, out.apply(Opcode::bit_and, {sign_bit(out, x[0]), out.wrap(x[1], boolean)}), magnitude);
}

struct Entry {
  std::vector<std::string_view> names;  ///< Without `__nv_`, `fast_`, or a last letter that only gives the type.
  int arity;
  Function function;
};

Entry same_as(Opcode code, std::vector<std::string_view> names, Reading reading = Reading::bits) {
  return {std::move(names), info_of(code).arity, [=](Emitter& out, Values x) {
            for (Value& operand : x) operand = out.read(operand, reading);
            return out.apply(code, x);
          }};
}

Entry unary(std::vector<std::string_view> names, const std::function<Value(Emitter&, Value)>& function) {
  return {std::move(names), 1, [=](Emitter& out, const Values& x) { return function(out, x[0]); }};
}

Entry rounded(Round mode, std::vector<std::string_view> names) {
  return unary(std::move(names), [=](Emitter& out, Value x) { return out.convert(x, out.dtype(x), mode); });
}

Entry reinterpreted(DType dtype, std::vector<std::string_view> names) {
  return unary(std::move(names), [=](Emitter& out, Value x) { return out.bitcast(x, dtype); });
}

const std::vector<Entry>& entries() {
  using enum Opcode;
  static const std::vector<Entry> kEntries{
      same_as(add, {"fadd_rn", "dadd_rn"}),
      same_as(sub, {"fsub_rn", "dsub_rn"}),
      same_as(mul, {"fmul_rn", "dmul_rn"}),
      same_as(div, {"fdiv_rn", "ddiv_rn", "fdivide"}),
      same_as(fma, {"fma", "fma_rn", "fmaf_rn"}),
      same_as(sqrt, {"sqrt", "fsqrt_rn", "dsqrt_rn"}),
      same_as(abs, {"fabs", "abs", "llabs"}),
      same_as(rint, {"rint", "nearbyint", "llrint"}),
      same_as(rem, {"fmod"}),
      same_as(mulhi, {"mulhi", "mul64hi"}),
      same_as(mulhi, {"umulhi", "umul64hi"}, Reading::without_sign),
      rounded(Round::trunc, {"trunc"}),
      rounded(Round::round, {"round", "llround"}),
      reinterpreted(i32, {"float_as_int", "float_as_uint"}),
      reinterpreted(f32, {"int_as_float", "uint_as_float"}),
      reinterpreted(i64, {"double_as_longlong"}),
      reinterpreted(f64, {"longlong_as_double"}),
      unary({"frcp_rn", "drcp_rn"}, reciprocal),
      unary({"rsqrt"}, [](Emitter& out, Value x) { return reciprocal(out, out.apply(sqrt, {x})); }),
      unary({"exp10"}, [](Emitter& out, Value x) { return out.apply(pow, {out.number(x, 10), x}); }),
      unary({"log10"},
            [](Emitter& out, Value x) {
              return out.apply(mul, {out.apply(log, {x}), out.number(x, std::numbers::log10e)});
            }),
      unary({"tan"}, [](Emitter& out, Value x) { return out.apply(div, {out.apply(sin, {x}), out.apply(cos, {x})}); }),
      unary({"cosh"}, hyperbolic_cosine),
      unary({"sinh"},
            [](Emitter& out, Value x) { return out.apply(mul, {out.apply(tanh, {x}), hyperbolic_cosine(out, x)}); }),
      unary({"saturate"},
            [](Emitter& out, Value x) {
              return out.apply(fmin, {out.apply(fmax, {x, out.number(x, 0)}), out.number(x, 1)});
            }),
      unary({"signbit"}, sign_bit),
      unary({"isnan"}, [](Emitter& out, Value x) { return out.apply(ne, {x, x}); }),
      unary({"isinf"},
            [](Emitter& out, Value x) { return out.apply(eq, {out.apply(abs, {x}), out.number(x, INFINITY)}); }),
      unary({"finite", "isfinite"},
            [](Emitter& out, Value x) { return out.apply(lt, {out.apply(abs, {x}), out.number(x, INFINITY)}); }),
      {{"copysign"},
       2,
       [](Emitter& out, const Values& x) { return negated_if(out, sign_bit(out, x[1]), out.apply(abs, {x[0]})); }},
      {{"powi"}, 2, integer_power},
  };
  return kEntries;
}

std::optional<Entry> entry_named(std::string_view name) {
  for (const Entry& entry : entries())
    if (std::ranges::count(entry.names, name) > 0) return entry;
  // Our functions of floats have C's names.
  const std::optional<Opcode> code = ir::opcode_named(name);
  if (code && info_of(*code).takes == ir::Takes::floats) return same_as(*code, {});
  return std::nullopt;
}

Data external(Site& site) {
  site.require_one_shape();
  const std::string& symbol = site.attribute("symbol").text;
  std::string_view name = symbol;
  for (const std::string_view prefix : {"__nv_", "fast_"})
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  std::optional<Entry> entry = entry_named(name);
  if (!entry && (name.ends_with('f') || name.ends_with('d'))) entry = entry_named(name.substr(0, name.size() - 1));
  if (!entry || !symbol.starts_with("__nv_")) site.error("the function `{}` cannot be imported", symbol);
  if (std::ssize(site.op.operands) != entry->arity) site.error("`{}` takes {} operands", symbol, entry->arity);
  return {site.out.convert(entry->function(site.out, site.operands()), site.result().dtype)};
}

}  // namespace

void add_libdevice(Rules& rules) { rules["tt.extern_elementwise"] = external; }

}  // namespace kw::ttir
