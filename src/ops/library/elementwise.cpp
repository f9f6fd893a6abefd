// Arithmetic, comparisons, casts and fills, whose operands broadcast as in NumPy.
#include "numeric/dtype.h"
#include "numeric/number.h"
#include "ops/framework/generator.h"
#include "ops/framework/map.h"
#include "ops/framework/reference.h"
#include "ops/library/hard_inputs.h"
#include "ops/library/library.h"

namespace kw::ops {
namespace {

Shape joint_shape(const Invocation& call, const char* first, const char* second) {
  std::optional<Shape> shape = broadcast_shape(call[first].shape(), call[second].shape());
  if (!shape)
    call.refuse("`{}` {} and `{}` {} do not broadcast", first, to_string(call[first].shape()), second,
                to_string(call[second].shape()));
  return std::move(*shape);
}

template <auto Function>
void plan_unary(Invocation& call) {
  map(call, Function, {call["x"]}, call.output("y", call["x"].shape()));
}

template <auto Function>
void plan_binary(Invocation& call) {
  map(call, Function, {call["a"], call["b"]}, call.output("y", joint_shape(call, "a", "b")));
}

void plan_masked_fill(Invocation& call) {
  const Tensor y = call.output("y", joint_shape(call, "x", "mask"));
  map(
      call, [](const Values& x) { return where(x[1], x[2], x[0]); },
      {as_bits(call["x"]), call["mask"], as_bits(call.settings.scalar("value", y.dtype()))}, as_bits(y));
}

void plan_muls_add(Invocation& call) {
  map(
      call, [](const Values& x) { return x[0].to(f32) * x[2] + x[1].to(f32); },
      {call["a"], call["b"], call.settings.scalar("scale", f32)}, call.output("y", joint_shape(call, "a", "b")));
}

void plan_muls(Invocation& call) {
  map(
      call, [](const Values& x) { return x[0].to(f32) * x[1]; }, {call["x"], call.settings.scalar("value", f32)},
      call.output("y", call["x"].shape()));
}

void plan_cast(Invocation& call) {
  call.bindings().bind('U', call.settings.dtype("dst_type"));
  plan_unary<[](const Values& x) { return x[0]; }>(call);
}

void plan_fill(Invocation& call) {
  call.bindings().bind('T', call.settings.dtype("dtype"));
  const Tensor y = call.output("y", call.settings.shape("dims"));
  copy(call, call.settings.scalar("value", y.dtype()), y);
}

Value floor_quotient(const Values& x) {
  if (is_integer(x[0].dtype())) return where(x[1] == 0, 0, x[0] / where(x[1] == 0, 1, x[1]));
  // The quotient is rounded, so its floor could be one too many. The remainder is exact.
  auto a = x[0].to(f32), b = x[1].to(f32);
  auto rest = abs(a) % abs(b);
  auto whole = rint((abs(a) - rest) / abs(b));
  return where(a == 0 || b == 0, a / b, where((a < 0) != (b < 0), -(whole + (rest != 0).to(f32)), whole));
}

Value floor_remainder(const Values& x) { return x[0] % (is_integer(x[0].dtype()) ? where(x[1] == 0, 1, x[1]) : x[1]); }

void each_element(Reference& r, const std::function<double(const Shape&)>& value, double slack_share = 0) {
  Result& y = r.result("y");
  for_each_index(y.shape, [&](const Shape& at) {
    const double exact = value(at);
    slack_share > 0 ? y.set(at, exact, slack_share * std::abs(exact)) : y.set_exactly(at, rounded(exact, y.dtype));
  });
}

/// Integers wrap.
template <auto Function>
void arithmetic_reference(Reference& r) {
  const Array &a = r["a"], &b = r["b"];
  const auto bits = [](double value) { return static_cast<uint64_t>(static_cast<int64_t>(value)); };
  each_element(r, [&](const Shape& at) -> double {
    if (is_float(a.dtype)) return rounded(Function(a.broadcast(at), b.broadcast(at)), f32);
    const auto wrapped = static_cast<int64_t>(Function(bits(a.broadcast(at)), bits(b.broadcast(at))));
    return to_double(number_from_integer(wrapped, a.dtype), a.dtype);
  });
}

template <auto Function>
void binary_reference(Reference& r) {
  const Array &a = r["a"], &b = r["b"];
  each_element(r, [&](const Shape& at) { return rounded(Function(a.broadcast(at), b.broadcast(at)), f32); });
}

template <bool WantsQuotient>
void floor_division_reference(Reference& r) {
  const DType dtype = r["a"].dtype;
  each_element(
      r,
      [&](const Shape& at) {
        const double a = r["a"].broadcast(at), b = r["b"].broadcast(at);
        if (b == 0) return is_integer(dtype) ? 0 : WantsQuotient ? a / b : NAN;
        const double rest = std::fmod(a, b);
        const bool differs = rest != 0 && (rest < 0) != (b < 0);
        if (!WantsQuotient) return differs ? rest + b : rest;
        const double quotient = (a - rest) / b - (differs ? 1 : 0);
        return is_integer(dtype) && a == static_cast<double>(least_integer(dtype)) && b == -1 ? a : quotient;
      },
      is_float(dtype) ? kFloatStep / 2 : 0);
}

template <auto Function>
void unary_reference(Reference& r) {
  const Array& x = r["x"];
  each_element(r, [&](const Shape& at) -> double { return Function(x.broadcast(at)); });
}

void cast_reference(Reference& r) {
  const Array& x = r["x"];
  const DType to = r.result("y").dtype;
  each_element(
      r, [&](const Shape& at) { return to_double(cast(number_from_real(x.broadcast(at), x.dtype), x.dtype, to), to); });
}

void quotient_reference(Reference& r) {
  Result& y = r.result("y");
  for_each_index(y.shape, [&](const Shape& at) { y.set(at, Bounded(r["a"].broadcast(at)) / r["b"].broadcast(at)); });
}

void muls_add_reference(Reference& r) {
  Result& y = r.result("y");
  const Bounded scale = rounded(r.settings.real("scale"), f32);
  for_each_index(y.shape, [&](const Shape& at) { y.set(at, r["a"].broadcast(at) * scale + r["b"].broadcast(at)); });
}

void fill_dividend(const Tensor& a, Generator& g) {
  (a.dtype() == f16 ? uniform(-1e4, 1e4) : uniform(-1e6, 1e6))(a, g);
}

constexpr const char* kExample = "shape=1024x7168";

Definition binary(const char* name, std::vector<std::string> kernel_types, const char* summary,
                  void (*plan)(Invocation&), void (*reference)(Reference&), Harden harden = harden_values) {
  return {.name = name,
          .kernel_types = std::move(kernel_types),
          .summary = summary,
          .inputs = {"a: N[*]", "b: N[*]"},
          .outputs = {"y: N[*]"},
          .example = kExample,
          .works_in_place = true,
          .plan = plan,
          .reference = reference,
          .flops = "count",
          .harden = harden};
}

Definition unary(const char* name, std::vector<std::string> kernel_types, const char* summary, Declaration x,
                 const char* y, void (*plan)(Invocation&), void (*reference)(Reference&),
                 Harden harden = harden_values) {
  Definition definition = binary(name, std::move(kernel_types), summary, plan, reference, harden);
  definition.inputs = {std::move(x)};
  definition.outputs = {y};
  return definition;
}

template <auto Function, auto Plain>
Definition comparison(const char* name, std::vector<std::string> kernel_types, const char* summary) {
  Definition definition =
      binary(name, std::move(kernel_types), summary, plan_binary<Function>, binary_reference<Plain>, harden_comparison);
  definition.inputs = {{"a: T[*]", "", integers(-4, 3)}, {"b: T[*]", "", integers(-4, 3)}};
  definition.outputs = {"y: bool[*]"};
  return definition;
}

template <auto Function, bool WantsQuotient>
Definition floor_division(const char* name, const char* kernel_type, const char* summary) {
  Definition definition = binary(name, {kernel_type}, summary, plan_binary<Function>,
                                 floor_division_reference<WantsQuotient>, harden_division);
  definition.inputs = {{"a: N[*]", "", fill_dividend}, {"b: N[*]", "", away_from_zero(1, 1001)}};
  definition.example += " dtype=int32";
  return definition;
}

}  // namespace

Definitions elementwise_operators() {
  return {
      binary("add", {"Add", "AddAiCore"}, "a + b.", plan_binary<[](const Values& x) { return x[0] + x[1]; }>,
             arithmetic_reference<std::plus{}>),
      binary("mul", {"Mul", "MulAiCore"}, "a * b.", plan_binary<[](const Values& x) { return x[0] * x[1]; }>,
             arithmetic_reference<std::multiplies{}>, harden_factors),
      binary("sub", {"Sub", "SubAiCore"}, "a - b.", plan_binary<[](const Values& x) { return x[0] - x[1]; }>,
             arithmetic_reference<std::minus{}>),
      {.name = "real_div",
       .kernel_types = {"RealDiv"},
       .summary = "a / b.",
       .inputs = {"a: F[*]", {"b: F[*]", "", away_from_zero(0.5, 2)}},
       .outputs = {"y: F[*]"},
       .example = kExample,
       .works_in_place = true,
       .plan = plan_binary<[](const Values& x) { return x[0] / x[1]; }>,
       .reference = quotient_reference,
       .flops = "count",
       .harden = harden_factors},
      floor_division<floor_quotient, true>("floor_div", "FloorDiv", "a / b, rounded down. An integer over 0 gives 0."),
      floor_division<floor_remainder, false>("floor_mod", "FloorMod",
                                             "The remainder, with the sign of b. An integer over 0 gives 0."),
      comparison<[](const Values& x) { return x[0] == x[1]; }, std::equal_to{}>("equal", {"Equal"},
                                                                                "a == b, which is false for NaN."),
      comparison<[](const Values& x) { return x[0] != x[1]; }, std::not_equal_to{}>("not_equal", {"NotEqual"},
                                                                                    "a != b, which is true for NaN."),
      comparison<[](const Values& x) { return x[0] >= x[1]; }, std::greater_equal{}>("greater_equal", {"GreaterEqual"},
                                                                                     "a >= b."),
      comparison<[](const Values& x) { return x[0] < x[1]; }, std::less{}>("less", {"Less", "LessAiCore"}, "a < b."),
      {.name = "logical_and",
       .kernel_types = {"LogicalAnd", "LogicalAndAiCore"},
       .summary = "a and b.",
       .inputs = {"a: bool[*]", "b: bool[*]"},
       .outputs = {"y: bool[*]"},
       .example = kExample,
       .works_in_place = true,
       .plan = plan_binary<[](const Values& x) { return x[0] && x[1]; }>,
       .reference = binary_reference<std::logical_and{}>,
       .flops = "count"},
      {.name = "masked_fill",
       .kernel_types = {"MaskedFill", "MaskedFillAiCore"},
       .summary = "`value` where the mask is true, and otherwise x.",
       .inputs = {"x: T[*]", "mask: bool[*]"},
       .outputs = {"y: T[*]"},
       .attributes = {{"value", "", "may be -inf"}},
       .example = "shape=1024x7168 value=0",
       .ascend_slots = "x mask value",
       .works_in_place = true,
       .plan = plan_masked_fill,
       .reference =
           [](Reference& r) {
             const double value = r.settings.scalar("value", r["x"].dtype).get(0);
             each_element(r,
                          [&](const Shape& at) { return r["mask"].broadcast(at) != 0 ? value : r["x"].broadcast(at); });
           },
       .flops = "count",
       .harden = harden_values},
      {.name = "muls_add",
       .kernel_types = {"muls_add_kernel"},
       .summary = "a * scale + b, in float32.",
       .inputs = {"a: F[*]", "b: F[*]"},
       .outputs = {"y: F[*]"},
       .attributes = {{"scale", "", "a number"}},
       .example = "shape=1024x7168 scale=2.5",
       .works_in_place = true,
       .plan = plan_muls_add,
       .reference = muls_add_reference,
       .flops = "2*count",
       .harden = harden_factors},
      {.name = "cast",
       .kernel_types = {"Cast", "CastAiCore"},
       .summary = "x in another type. A float becomes an integer by truncating and saturating; an integer wraps.",
       .inputs = {{"x: T[*]", "", uniform(-300, 300)}},
       .outputs = {"y: U[*]"},
       .attributes = {{"dst_type", "", "the type U"}},
       .example = "shape=1024x7168 dst_type=float32",
       .works_in_place = true,
       .plan = plan_cast,
       .reference = cast_reference,
       .harden = harden_cast},
      {.name = "zeros_like",
       .kernel_types = {"ZerosLike"},
       .summary = "Zeros.",
       .inputs = {{"x: T[*]", "not read"}},
       .outputs = {"y: T[*]"},
       .example = kExample,
       .works_in_place = true,
       .plan =
           [](Invocation& call) {
             copy(call, Tensor::zeros(call["x"].dtype(), {}), call.output("y", call["x"].shape()));
           },
       .reference = unary_reference<[](double /*x*/) { return 0; }>,
       .bytes = "e*count"},
      {.name = "fill",
       .kernel_types = {"Fill"},
       .summary = "A tensor of one value.",
       .inputs = {},
       .outputs = {"y: T[*]"},
       .attributes = {{"dims", "", "its shape"}, {"value", "", "a number"}, {"dtype", "float32", "the type T"}},
       .example = "dims=1024x7168 value=1 dtype=bfloat16",
       .ascend_slots = "dims value",
       .plan = plan_fill,
       .reference =
           [](Reference& r) {
             const double value = r.settings.scalar("value", r.result("y").dtype).get(0);
             each_element(r, [&](const Shape& /*at*/) { return value; });
           }},
      unary(
          "log", {"Log"}, "The natural logarithm.", {"x: F[*]", "", uniform(0.01, 10)}, "y: F[*]",
          plan_unary<[](const Values& x) { return log(x[0]); }>,
          [](Reference& r) {
            each_element(r, [&](const Shape& at) { return std::log(r["x"].broadcast(at)); }, kFloatStep);
          },
          harden_log),
      unary("logical_not", {"LogicalNot", "LogicalNotAiCore"}, "not x.", "x: bool[*]", "y: bool[*]",
            plan_unary<[](const Values& x) { return !x[0]; }>, unary_reference<std::logical_not{}>),
      {.name = "muls",
       .kernel_types = {"Muls"},
       .summary = "x * value, in float32.",
       .inputs = {"x: F[*]"},
       .outputs = {"y: F[*]"},
       .attributes = {{"value", "", "a number"}},
       .example = "shape=1024x7168 value=2.5",
       .works_in_place = true,
       .plan = plan_muls,
       .reference =
           [](Reference& r) {
             const double value = rounded(r.settings.real("value"), f32);
             each_element(r, [&](const Shape& at) { return rounded(r["x"].broadcast(at) * value, f32); });
           },
       .flops = "count",
       .harden = harden_factors},
      unary("neg", {"Neg"}, "-x.", "x: N[*]", "y: N[*]", plan_unary<[](const Values& x) { return -x[0]; }>,
            [](Reference& r) {
              const Array& x = r["x"];
              each_element(r, [&](const Shape& at) {
                const double value = x.broadcast(at);
                if (is_float(x.dtype)) return -value;
                return to_double(
                    number_from_integer(static_cast<int64_t>(0 - static_cast<uint64_t>(static_cast<int64_t>(value))),
                                        x.dtype),
                    x.dtype);
              });
            }),
  };
}

}  // namespace kw::ops
