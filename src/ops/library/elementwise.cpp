// Arithmetic, comparisons, casts and fills, whose operands broadcast as in NumPy.
#include "ops/library/library.h"
#include "support/ranges.h"

namespace kw::ops {
namespace {

Tensor broadcast_output(Invocation& call) {
  std::optional<Shape> shape = Shape();
  for (const Declaration& input : call.op.inputs)
    if (shape) shape = broadcast_shape(*shape, call[input.name].shape());
  if (!shape) {
    const auto described = [&](const Declaration& input) {
      return fmt::format("`{}` {}", input.name, to_string(call[input.name].shape()));
    };
    call.refuse("{} do not broadcast", fmt::join(mapped(call.op.inputs, described), " and "));
  }
  return call.output("y", shape);
}

/// `function` is given the inputs, and then an attribute that is a number, as float32.
void dispatch_map(Invocation& call, Map function) {
  std::vector<Tensor> operands;
  operands.reserve(call.op.inputs.size());
  for (const Declaration& input : call.op.inputs) operands.push_back(call[input.name]);
  for (const Attribute& attribute : call.op.attributes) {
    if (attribute.type == Attribute::Type::dtype) call.choose_output_type("y", attribute.name);
    if (attribute.type == Attribute::Type::real) operands.push_back(call.settings.scalar(attribute.name, f32));
  }
  map(call, function, operands, broadcast_output(call));
}

/// It moves bits, so that one kernel serves every type.
void dispatch_masked_fill(Invocation& call) {
  const Tensor y = broadcast_output(call), value = call.settings.scalar("value", y.dtype());
  constexpr Map kSelect = [](const Values& x) { return where(x[1], x[2], x[0]); };
  map(call, kSelect, {as_bits(call["x"]), call["mask"], as_bits(value)}, as_bits(y));
}

void dispatch_where(Invocation& call) {
  constexpr Map kSelect = [](const Values& x) { return where(x[0], x[1], x[2]); };
  map(call, kSelect, {call["condition"], as_bits(call["a"]), as_bits(call["b"])}, as_bits(broadcast_output(call)));
}

void dispatch_fill(Invocation& call) {
  call.choose_output_type("y", "dtype");
  const Tensor y = call.output("y", call.settings.shape("dims"));
  copy(call, call.settings.scalar("value", y.dtype()), y);
}

Value floor_quotient(const Value& dividend, const Value& divisor) {
  if (is_integer(divisor.dtype())) return where(divisor == 0, 0, dividend / where(divisor == 0, 1, divisor));
  // The quotient is rounded, so its floor could be one too many. The remainder is exact.
  auto a = dividend.to(f32), b = divisor.to(f32);
  auto rest = abs(a) % abs(b);
  auto whole = rint((abs(a) - rest) / abs(b));
  return where(a == 0 || b == 0, a / b, where((a < 0) != (b < 0), -(whole + (rest != 0).to(f32)), whole));
}

Value floor_remainder(const Value& a, const Value& b) { return a % (is_integer(a.dtype()) ? where(b == 0, 1, b) : b); }

/// Floats are compared in float32, so that they are not narrowed in between.
Value clamp_tiles(const Values& x) {
  const DType dtype = is_float(x[0].dtype()) ? f32 : x[0].dtype();
  return minimum(maximum(x[0].to(dtype), x[1].to(dtype)), x[2].to(dtype));
}

/// What one element of the result is made of.
struct Elements {
  double a, b;    ///< Of the first input and of the last.
  double number;  ///< The attribute, if there is one.
  DType dtype;    ///< Of `a`.
  DType result;
};
using ElementReference = Bounded (*)(const Elements&);

void map_reference(Reference& r, ElementReference function, DType type_of_number = f32) {
  const Operator& op = r.call.op;
  const Array &a = r[op.inputs[0].name], &b = r[op.inputs.back().name];
  const bool has_number = !op.attributes.empty() && op.attributes[0].type == Attribute::Type::real;
  const double number = has_number ? r.settings.scalar(op.attributes[0].name, type_of_number).get(0) : 0;
  Result& y = r.result("y");
  parallel_for_each_index(y.shape, [&](const Shape& at) {
    const Bounded result = function({a.broadcast(at), b.broadcast(at), number, a.dtype, y.dtype});
    y.set(at, result.slack() == 0 ? result.rounded(y.dtype) : result);
  });
}

/// For an operator whose result is one of its three inputs.
void choice_reference(Reference& r, double (*choose)(double, double, double)) {
  const std::vector<Declaration>& inputs = r.call.op.inputs;
  const Array &a = r[inputs[0].name], &b = r[inputs[1].name], &c = r[inputs[2].name];
  Result& y = r.result("y");
  parallel_for_each_index(
      y.shape, [&](const Shape& at) { y.set_exactly(at, choose(a.broadcast(at), b.broadcast(at), c.broadcast(at))); });
}

double clamped(double x, double low, double high) {
  return std::isnan(x) || std::isnan(low) || std::isnan(high) ? NAN : std::min(std::max(x, low), high);
}

/// Integers wrap.
template <auto Function>
Bounded arithmetic_reference(const Elements& x) {
  if (is_float(x.dtype)) return rounded(Function(x.a, x.b), f32);
  const auto bits = [](double value) { return static_cast<uint64_t>(static_cast<int64_t>(value)); };
  return to_double(number_from_integer(static_cast<int64_t>(Function(bits(x.a), bits(x.b))), x.dtype), x.dtype);
}

template <bool WantsQuotient>
Bounded floor_reference(const Elements& x) {
  if (x.b == 0) return is_integer(x.dtype) ? 0 : WantsQuotient ? x.a / x.b : NAN;
  const double rest = std::fmod(x.a, x.b);
  const bool differs = rest != 0 && (rest < 0) != (x.b < 0);
  const double exact = WantsQuotient ? (x.a - rest) / x.b - (differs ? 1 : 0) : differs ? rest + x.b : rest;
  if (is_float(x.dtype)) return Bounded::within_share(exact, kFloatStep / 2).in_float32();
  return WantsQuotient && x.a == static_cast<double>(least_integer(x.dtype)) && x.b == -1 ? x.a : exact;
}

Bounded cast_reference(const Elements& x) {
  return to_double(cast(number_from_real(x.a, x.dtype), x.dtype, x.result), x.result);
}

void fill_reference(Reference& r) {
  Result& y = r.result("y");
  const double value = r.has("x") ? 0 : r.settings.scalar("value", y.dtype).get(0);
  parallel_for(y.count, [&](int64_t i) { y.set_exactly({i}, value); });
}

void fill_dividend(const Tensor& a, Generator& g) {
  (a.dtype() == f16 ? uniform(-1e4, 1e4) : uniform(-1e6, 1e6))(a, g);
}

/// Exact multiples of either sign, and integers just short of a multiple that float32 does not hold.
void harden_division(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  const Tensor &a = inputs.at("a"), &b = inputs.at("b");
  if (b.count() == 0) return;
  if (is_integer(a.dtype())) spread(a, 1, random);
  const bool is_wide = a.dtype() == i32 || a.dtype() == i64;
  change(a, [&](int64_t i, double x) {
    const double divisor = b.get(i % b.count());
    if (i % 4 == 1) return divisor * either_sign(drawn_power(0, 3, random), random);
    return i % 8 == 2 && is_wide ? divisor * drawn(1 << 19, 1 << 20, random) - 1 : x;
  });
}

/// Neighbours, both zeros, infinities and NaN, and every outcome in the last column.
void harden_comparison(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  const Tensor &a = inputs.at("a"), &b = inputs.at("b");
  if (b.count() == 0 || a.shape().empty() || b.shape().empty()) return;
  if (is_wide_float(a.dtype())) {
    change(a, [&](int64_t i, double x) {
      return i % 7 == 3 ? b.get(i % b.count()) * (1 + either_sign(relative_step(a.dtype()), random)) : x;
    });
    const double next = 1 + relative_step(a.dtype());
    plant(a, {NAN, 1, next, -0.0, HUGE_VAL, 1, NAN, 0x1p-22, -HUGE_VAL});
    plant(b, {1, next, 1, 0.0, HUGE_VAL, NAN, NAN, 0x1p-23, -HUGE_VAL});
  } else if (a.dtype() == i32 || a.dtype() == i64) {
    const double far = a.dtype() == i32 ? 0x1p30 : 0x1p40;
    plant(a, {far, far + 1, far, 0, far + 1, -far - 1});
    plant(b, {far + 1, far, 0, far, -far - 1, far + 1});
  }
  change_rows(a, a.shape().back(), [](int64_t row, int64_t place, int64_t length, double x) {
    return place > 0 && place == length - 1 ? std::array{2.0, 1.0, 3.0}[row % 3] : x;
  });
  change_rows(b, b.shape().back(), [](int64_t /*row*/, int64_t place, int64_t length, double x) {
    return place > 0 && place == length - 1 ? 2 : x;
  });
}

/// Ties of every narrower type, on both sides of an even value.
void harden_cast(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  const Tensor& x = inputs.at("x");
  std::vector<double> values{0};
  if (is_wide_float(x.dtype())) {
    values.insert(values.end(), {0.5, -1.5, 3e-6, -1e-3});
    for (const double half : {0x1p-8, 0x1p-11, 0x1p-4, 0x1p-3}) values.insert(values.end(), {1 + half, -1 - 3 * half});
    values.insert(values.end(), {1 + 0x1p-8 + 0x1p-20, 2.5});
  } else if (x.dtype() == i32 || x.dtype() == i64) {
    spread(x, 1, random);
    values.insert(values.end(), {256, 257, -259, 2049, -2051, 0x1p24 + 1, -0x1p24 - 3});
  }
  plant(x, values);
}

void harden_log(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  spread(inputs.at("x"), 1, random);
  plant(inputs.at("x"), {1, 1 + 0x1p-7, 1 - 0x1p-8, 0x1p-14});
}

/// Completes the definition of an operator with one function of tiles and one of elements. Unless it says otherwise it
/// takes two numbers, and gives the type of its first input.
Operator elementwise(Operator op, Map function, ElementReference reference) {
  if (op.inputs.empty()) op.inputs = {"a: N[*]", "b: N[*]"};
  if (op.outputs.empty()) op.outputs = {("y: " + op.inputs[0].type_and_shape).c_str()};
  if (op.harden == nullptr) op.harden = harden_values;
  op.example.insert(op.example.begin(), "shape=1024x7168");
  op.works_in_place = true;
  op.dispatch = [function](Invocation& call) { dispatch_map(call, function); };
  op.reference = [reference](Reference& r) { map_reference(r, reference); };
  return op;
}

template <auto Function>
Operator unary(Operator op, ElementReference reference) {
  op.flops = "count";
  return elementwise(std::move(op), [](const Values& x) { return Function(x[0]); }, reference);
}

template <auto Function>
Operator binary(Operator op, ElementReference reference = arithmetic_reference<Function>) {
  op.flops = "count";
  return elementwise(std::move(op), [](const Values& x) { return Function(x[0], x[1]); }, reference);
}

template <auto Function>
Operator comparison(Operator op) {
  op.inputs = {{"a: T[*]", "", integers(-4, 3)}, {"b: T[*]", "", integers(-4, 3)}};
  op.outputs = {"y: bool[*]"};
  op.harden = harden_comparison;
  return binary<Function>(std::move(op), [](const Elements& x) { return Bounded(Function(x.a, x.b)); });
}

template <bool WantsQuotient>
Operator floor_division(Operator op) {
  op.inputs = {{"a: N[*]", "", fill_dividend}, {"b: N[*]", "", away_from_zero(1, 1001)}};
  op.example = "dtype=int32";
  op.harden = harden_division;
  return binary<(WantsQuotient ? floor_quotient : floor_remainder)>(std::move(op), floor_reference<WantsQuotient>);
}

}  // namespace

std::vector<Operator> elementwise_operators() {
  return {
      binary<std::plus{}>({"add", {"Add", "AddAiCore"}, "a + b."}),
      binary<std::multiplies{}>(
          {.name = "mul", .kernel_types = {"Mul", "MulAiCore"}, .summary = "a * b.", .harden = harden_factors}),
      binary<std::minus{}>({"sub", {"Sub", "SubAiCore"}, "a - b."}),
      binary<std::divides{}>({.name = "real_div",
                              .kernel_types = {"RealDiv"},
                              .summary = "a / b.",
                              .inputs = {"a: F[*]", {"b: F[*]", "", away_from_zero(0.5, 2)}},
                              .harden = harden_factors},
                             [](const Elements& x) { return Bounded(x.a) / x.b; }),
      floor_division<true>({"floor_div", {"FloorDiv"}, "a / b, rounded down. An integer over 0 gives 0."}),
      floor_division<false>(
          {"floor_mod", {"FloorMod"}, "The remainder, with the sign of b. An integer over 0 gives 0."}),
      comparison<std::equal_to{}>({"equal", {"Equal"}, "a == b, which is false for NaN."}),
      comparison<std::not_equal_to{}>({"not_equal", {"NotEqual"}, "a != b, which is true for NaN."}),
      comparison<std::greater_equal{}>({"greater_equal", {"GreaterEqual"}, "a >= b."}),
      comparison<std::greater{}>({"greater", {"Greater"}, "a > b."}),
      comparison<std::less{}>({"less", {"Less", "LessAiCore"}, "a < b."}),
      binary<std::logical_and{}>(
          {"logical_and", {"LogicalAnd", "LogicalAndAiCore"}, "a and b.", {"a: bool[*]", "b: bool[*]"}},
          [](const Elements& x) { return Bounded(x.a * x.b); }),
      {.name = "masked_fill",
       .kernel_types = {"MaskedFill", "MaskedFillAiCore"},
       .summary = "`value` where the mask is true, and otherwise x.",
       .inputs = {"x: T[*]", "mask: bool[*]"},
       .outputs = {"y: T[*]"},
       .attributes = {{"value: float", "may be -inf"}},
       .example = "shape=1024x7168 value=0",
       .ascend_slots = "x mask value",
       .works_in_place = true,
       .dispatch = dispatch_masked_fill,
       .reference =
           [](Reference& r) {
             map_reference(r, [](const Elements& x) { return Bounded(x.b != 0 ? x.number : x.a); }, r["x"].dtype);
           },
       .flops = "count",
       .harden = harden_values},
      {.name = "where",
       .kernel_types = {"SelectV2"},
       .summary = "a where the condition is true, and otherwise b.",
       .inputs = {"condition: bool[*]", "a: T[*]", "b: T[*]"},
       .outputs = {"y: T[*]"},
       .example = "shape=1024x7168",
       .works_in_place = true,
       .dispatch = dispatch_where,
       .reference =
           [](Reference& r) { choice_reference(r, [](double is_a, double a, double b) { return is_a != 0 ? a : b; }); },
       .flops = "count",
       .harden = harden_values},
      {.name = "clamp",
       .kernel_types = {"ClipByValueV2"},
       .summary = "min(max(x, low), high), which is NaN if any of them is.",
       .inputs = {"x: N[*]", {"low: N[*]", "", uniform(-1.5, -1)}, {"high: N[*]", "", uniform(1, 1.5)}},
       .outputs = {"y: N[*]"},
       .example = "shape=1024x7168 low_shape=1 high_shape=1",
       .works_in_place = true,
       .dispatch = [](Invocation& call) { dispatch_map(call, clamp_tiles); },
       .reference = [](Reference& r) { choice_reference(r, clamped); },
       .flops = "2*count",
       .harden = harden_values},
      elementwise(
          {.name = "muls_add",
           .kernel_types = {"muls_add_kernel"},
           .summary = "a * scale + b, in float32.",
           .inputs = {"a: F[*]", "b: F[*]"},
           .attributes = {{"scale: float", "a number"}},
           .example = "scale=2.5",
           .flops = "2*count",
           .harden = harden_factors},
          [](const Values& x) { return x[0].to(f32) * x[2] + x[1].to(f32); },
          [](const Elements& x) { return x.a * Bounded(x.number) + x.b; }),
      elementwise(
          {.name = "cast",
           .kernel_types = {"Cast", "CastAiCore"},
           .summary = "x in another type. A float becomes an integer by truncating and saturating; an integer wraps.",
           .inputs = {{"x: T[*]", "", uniform(-300, 300)}},
           .outputs = {"y: U[*]"},
           .attributes = {{"dst_type: dtype", "the type U", "y.dtype()"}},
           .example = "dst_type=float32",
           .harden = harden_cast},
          [](const Values& x) { return x[0]; }, cast_reference),
      {.name = "zeros_like",
       .kernel_types = {"ZerosLike"},
       .summary = "Zeros.",
       .inputs = {{"x: T[*]", "not read"}},
       .outputs = {"y: T[*]"},
       .example = "shape=1024x7168",
       .works_in_place = true,
       .dispatch = [](Invocation& call) { clear(call, broadcast_output(call)); },
       .reference = fill_reference,
       .reads = "x=0"},
      {.name = "fill",
       .kernel_types = {"Fill"},
       .summary = "A tensor of one value.",
       .outputs = {"y: T[*]"},
       .attributes = {{"dims: shape", "its shape", "y.shape()"},
                      {"value: float", "a number"},
                      {"dtype: dtype = float32", "the type T", "y.dtype()"}},
       .example = "dims=1024x7168 value=1 dtype=bfloat16",
       .ascend_slots = "dims value",
       .dispatch = dispatch_fill,
       .reference = fill_reference},
      elementwise(
          {.name = "log",
           .kernel_types = {"Log"},
           .summary = "The natural logarithm.",
           .inputs = {{"x: F[*]", "", uniform(0.01, 10)}},
           .flops = "count",
           .harden = harden_log},
          [](const Values& x) { return log(x[0]); },
          [](const Elements& x) { return Bounded::within_share(std::log(x.a), kFloatStep).in_float32(); }),
      unary<std::logical_not{}>({"logical_not", {"LogicalNot", "LogicalNotAiCore"}, "not x.", {"x: bool[*]"}},
                                [](const Elements& x) { return Bounded(1 - x.a); }),
      elementwise(
          {.name = "muls",
           .kernel_types = {"Muls"},
           .summary = "x * value, in float32.",
           .inputs = {"x: F[*]"},
           .attributes = {{"value: float", "a number"}},
           .example = "value=2.5",
           .flops = "count",
           .harden = harden_factors},
          [](const Values& x) { return x[0].to(f32) * x[1]; },
          [](const Elements& x) { return Bounded(rounded(x.a * x.number, f32)); }),
      unary<std::negate{}>({"neg", {"Neg"}, "-x.", {"x: N[*]"}},
                           arithmetic_reference<[](auto a, auto /*b*/) { return -a; }>),
  };
}

}  // namespace kw::ops
