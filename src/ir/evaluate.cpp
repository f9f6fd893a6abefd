#include "ir/evaluate.h"

#include <algorithm>
#include <cmath>

namespace kw::ir {
namespace {

template <typename T>
bool compare(Opcode code, T a, T b) {
  switch (code) {
    case Opcode::eq: return a == b;
    case Opcode::ne: return a != b;
    case Opcode::lt: return a < b;
    default: return a <= b;
  }
}

double floored_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  if (rest == 0) return std::copysign(0.0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

double on_floats(Opcode code, DType dtype, double a, double b, double c) {
  switch (code) {
    case Opcode::add: return a + b;
    case Opcode::sub: return a - b;
    case Opcode::mul: return a * b;
    case Opcode::div: return a / b;
    case Opcode::mod: return floored_remainder(a, b);
    case Opcode::rem: return std::fmod(a, b);
    case Opcode::min: return a < b || std::isnan(a) ? a : b;
    case Opcode::max: return a > b || std::isnan(a) ? a : b;
    case Opcode::fmin: return a < b || std::isnan(b) ? a : b;
    case Opcode::fmax: return a > b || std::isnan(b) ? a : b;
    case Opcode::neg: return -a;
    case Opcode::abs: return std::abs(a);
    case Opcode::floor: return std::floor(a);
    case Opcode::ceil: return std::ceil(a);
    case Opcode::rint: return std::nearbyint(a);
    case Opcode::sqrt: return std::sqrt(a);
    case Opcode::fma:  // by way of a double, this one could round twice
      return dtype == f64 ? std::fma(a, b, c)
                          : std::fma(static_cast<float>(a), static_cast<float>(b), static_cast<float>(c));
    case Opcode::exp: return std::exp(a);
    case Opcode::exp2: return std::exp2(a);
    case Opcode::expm1: return std::expm1(a);
    case Opcode::log: return std::log(a);
    case Opcode::log2: return std::log2(a);
    case Opcode::log1p: return std::log1p(a);
    case Opcode::pow: return std::pow(a, b);
    case Opcode::sin: return std::sin(a);
    case Opcode::cos: return std::cos(a);
    case Opcode::tanh: return std::tanh(a);
    case Opcode::sigmoid: return (a < 0 ? std::exp(a) : 1) / (1 + std::exp(-std::abs(a)));
    case Opcode::erf: return std::erf(a);
    default: internal_error("not a float map");
  }
}

Int128 floored_quotient(Int128 a, Int128 b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

/// The caller wraps the result.
Int128 on_integers(Opcode code, DType dtype, Int128 a, Int128 b) {
  const int bits = bits_of(dtype);
  const bool shifts_everything_out = b < 0 || b >= bits;
  switch (code) {
    case Opcode::add: return a + b;
    case Opcode::sub: return a - b;
    case Opcode::mul: return static_cast<uint64_t>(a) * static_cast<uint64_t>(b);
    case Opcode::mulhi: return static_cast<Int128>(static_cast<__uint128_t>(a) * static_cast<__uint128_t>(b) >> bits);
    case Opcode::div: return b == 0 ? 0 : floored_quotient(a, b);
    case Opcode::mod: return b == 0 ? 0 : a - floored_quotient(a, b) * b;
    case Opcode::quot: return b == 0 ? 0 : a / b;
    case Opcode::rem: return b == 0 ? a : a % b;
    case Opcode::min: return std::min(a, b);
    case Opcode::max: return std::max(a, b);
    case Opcode::bit_and: return a & b;
    case Opcode::bit_or: return a | b;
    case Opcode::bit_xor: return a ^ b;
    case Opcode::shl: return shifts_everything_out ? 0 : a << b;
    case Opcode::shr: return a >> (shifts_everything_out ? bits : b);
    case Opcode::neg: return -a;
    case Opcode::abs: return a < 0 ? -a : a;
    case Opcode::bit_not: return dtype == boolean ? 1 - a : ~a;
    default: internal_error("not an integer map");
  }
}

}  // namespace

Number evaluate(Opcode code, DType dtype, Number a, Number b, Number c) {
  const Int128 x = integer_value(a, dtype), y = integer_value(b, dtype);
  if (is_comparison(code)) {
    const bool holds = is_float(dtype) ? compare(code, a.real(), b.real()) : compare(code, x, y);
    return Number::of_integer(holds ? 1 : 0);
  }
  if (!is_float(dtype)) return number_from_integer(on_integers(code, dtype, x, y), dtype);
  const double result = on_floats(code, dtype, a.real(), b.real(), c.real());
  if (dtype == f64) return Number::of_real(result);
  // Narrow floats compute in float32 and then round. A double holds enough bits to round to float32 correctly.
  return cast(number_from_real(result, f32), f32, dtype);
}

Number evaluate(const Kernel& kernel, const Op& op, std::span<const Number> operands) {
  const DType dtype = kernel.type(op.operands[0]).dtype;
  if (op.code == Opcode::select) return operands[operands[0].integer() != 0 ? 1 : 2];
  if (op.code == Opcode::cast) return cast(operands[0], dtype, kernel.type(op.result()).dtype, kernel.rounding(op));
  if (op.code == Opcode::bitcast) return from_bits(to_bits(operands[0], dtype), kernel.type(op.result()).dtype);
  return evaluate(op.code, dtype, operands.front(), operands[operands.size() / 2], operands.back());
}

std::optional<Value> simplest(Kernel& kernel, const Op& op) {
  const Type type = kernel.type(op.result());
  std::vector<Number> numbers;
  for (const Value operand : op.operands)
    if (const std::optional<Number>& constant = kernel[operand].constant) numbers.push_back(*constant);
  if (numbers.size() == op.operands.size()) return kernel.constant(type.dtype, evaluate(kernel, op, numbers));
  const auto is = [&](auto... codes) { return ((op.code == codes) || ...); };
  const auto if_whole = [&](Value value) { return kernel.type(value) == type ? std::optional(value) : std::nullopt; };
  if (const std::optional<int64_t> condition = kernel.known(op.operands[0]); condition && is(Opcode::select))
    return if_whole(op.operands[*condition != 0 ? 1 : 2]);
  if (op.operands.size() != 2 || is_float(type.dtype)) return std::nullopt;
  const bool is_bool = type.dtype == boolean;
  for (size_t first = 0; first < (info_of(op.code).commutative ? 2 : 1); ++first) {
    const Value a = op.operands[first], b = op.operands[1 - first];
    const std::optional<int64_t> known = kernel.known(b);
    if (known == 0 && is(Opcode::add, Opcode::sub, Opcode::bit_or)) return a;
    if (known == 1 && (is(Opcode::mul, Opcode::div) || (is_bool && is(Opcode::bit_and)))) return a;
    if ((known == 0 && is(Opcode::bit_and, Opcode::mul)) || (known == 1 && is_bool && is(Opcode::bit_or)))
      return if_whole(b);
    if (a == b && is(Opcode::min, Opcode::max)) return a;
  }
  return std::nullopt;
}

Number identity(Opcode combiner, DType dtype) {
  switch (combiner) {
    case Opcode::min: return greatest_number(dtype);
    case Opcode::max: return least_number(dtype);
    case Opcode::fmin:
    case Opcode::fmax: return number_from_real(std::nan(""), dtype);
    case Opcode::bit_and: return number_from_integer(-1, dtype);
    default: return number_from_integer(0, dtype);
  }
}

}  // namespace kw::ir
