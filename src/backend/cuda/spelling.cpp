#include "backend/cuda/spelling.h"

#include <cmath>

namespace kw::cuda {
namespace {

using ir::Opcode;

bool is_narrow_float(DType dtype) { return dtype != compute_type(dtype); }
std::string mode_of(Round mode) { return fmt::format("kw::Round::{}", name_of(mode)); }

std::string_view symbol_of(Opcode code, DType dtype) {
  switch (code) {
    case Opcode::add: return is_float(dtype) ? "+" : "";
    case Opcode::sub: return is_float(dtype) ? "-" : "";
    case Opcode::bit_and: return "&";
    case Opcode::bit_or: return "|";
    case Opcode::bit_xor: return "^";
    case Opcode::eq: return "==";
    case Opcode::ne: return "!=";
    case Opcode::lt: return "<";
    case Opcode::le: return "<=";
    default: return "";
  }
}

/// To float32 or float64, from an integer or a wider float.
std::string rounded_to_float(const std::string& value, DType from, DType to, Rounding rounding) {
  const bool saturates = rounding.saturate && can_saturate(from, to);
  if (casts_exactly(from, to) || (rounding.is_nearest_even() && !saturates))
    return fmt::format("{}({})", type_name(to), value);
  if (is_float(from)) return fmt::format("kw::to_float32<{}, {}>({})", mode_of(rounding.mode), saturates, value);
  return fmt::format("kw::to_float<{}, {}>({})", type_name(to), mode_of(rounding.mode), value);
}

bool may_give_any_nan(Opcode code) {
  return code == Opcode::add || code == Opcode::sub || code == Opcode::mul || code == Opcode::div ||
         code == Opcode::fma || code == Opcode::exp || code == Opcode::exp2 || code == Opcode::log ||
         code == Opcode::matmul || code == Opcode::scan;
}

/// Whether each element is a number, or comes unchanged from such an operation.
bool is_any_nan_allowed(const ir::Kernel& kernel, const ir::Nests& nests, ir::Value value, int depth = 4) {
  if (const std::optional<Number>& constant = kernel[value].constant) return !std::isnan(constant->real());
  const ir::Op* op = nests.definition(value);
  if (op == nullptr || depth == 0) return false;
  const auto is_allowed = [&](ir::Value each) { return is_any_nan_allowed(kernel, nests, each, depth - 1); };
  if (op->code == Opcode::select) return is_allowed(op->operands[1]) && is_allowed(op->operands[2]);
  return op->code == Opcode::reshape || op->code == Opcode::transpose ? is_allowed(op->operands[0])
                                                                      : may_give_any_nan(op->code);
}

/// A cast of what such an operation gives, which takes one instruction where the sign of a NaN would take three more.
std::string rounded_result(const std::string& value, DType from, DType to) {
  if (from != f32 || (to != f16 && to != bf16)) return cast_of(value, from, to);
  return fmt::format("kw::nearest_{}({})", to == f16 ? "f16" : "bf16", value);
}

}  // namespace

std::string type_name(DType dtype) { return std::string(info_of(dtype).cuda); }

std::string literal(Number number, DType dtype) {
  if (dtype == f64) return fmt::format("__longlong_as_double({:#x})", to_bits(number, f64));
  if (dtype == i64 && number.integer() != INT64_MIN) return fmt::format("{}LL", number.integer());
  if (dtype == f32 && std::isfinite(number.real())) {
    const std::string digits = fmt::to_string(static_cast<float>(number.real()));
    return digits + (digits.find_first_of(".e") == std::string::npos ? ".0f" : "f");
  }
  if (is_float(dtype) || bits_of(dtype) == 64)
    return fmt::format("{}({:#x})", dtype == f32 ? "kw::from_bits" : type_name(dtype), to_bits(number, dtype));
  return fmt::format("{}({})", type_name(dtype), number.integer());
}

std::string cast_of(const std::string& value, DType from, DType to, Rounding rounding) {
  if (from == to && rounding == Rounding{}) return value;
  std::string wide = is_narrow_float(from) ? fmt::format("kw::widen({})", value) : value;
  if (to == boolean) return fmt::format("kw::flag({} != 0)", wide);
  if (is_integer(to) && is_float(from))
    return fmt::format("kw::to_integer<{}, {}, {}>({})", type_name(to), mode_of(rounding.mode), rounding.saturate,
                       wide);
  if (is_integer(to))
    return fmt::format(fmt::runtime(rounding.saturate && !casts_exactly(from, to) ? "kw::saturate<{}>({})" : "{}({})"),
                       type_name(to), value);
  if (to == compute_type(from))
    return rounding.mode == Round::none
               ? wide
               : fmt::format("kw::to_integral_with_sign<{}>({})", mode_of(rounding.mode), wide);
  if (to == compute_type(to)) return rounded_to_float(wide, from, to, rounding);
  // Rounding to odd lets the narrower float round again as if from the source.
  if (compute_type(from) != f32) wide = rounded_to_float(value, from, f32, {Round::odd});
  if (from == f16 && rounding.mode == Round::hybrid)
    return fmt::format("kw::narrow_hybrid<{}>({})", rounding.saturate, value);
  if (rounding == Rounding{}) return fmt::format("kw::narrow<{}>({})", type_name(to), wide);
  return fmt::format("kw::narrow<{}, {}, {}>({})", type_name(to), mode_of(rounding.mode), rounding.saturate, wide);
}

std::string arithmetic(Opcode code, DType dtype, Expressions operands) {
  if (code == Opcode::bit_not)
    return dtype == boolean ? "!" + operands[0] : fmt::format("{}(~{})", type_name(dtype), operands[0]);
  const DType wide = compute_type(dtype);
  for (std::string& operand : operands) operand = cast_of(operand, dtype, wide);
  const std::string_view symbol = symbol_of(code, dtype);
  std::string result = symbol.empty() ? fmt::format("kw::{}({})", name_of(code), fmt::join(operands, ", "))
                                      : fmt::format("{} {} {}", operands[0], symbol, operands[1]);
  if (is_comparison(code)) return result;
  return may_give_any_nan(code) ? rounded_result(result, wide, dtype) : cast_of(result, wide, dtype);
}

std::string map_of(const ir::Kernel& kernel, const ir::Nests& nests, const ir::Op& op, const Expressions& operands) {
  const DType from = kernel.type(op.operands[0]).dtype, to = kernel.type(op.result()).dtype;
  if (op.code == Opcode::select) return fmt::format("{} ? {} : {}", operands[0], operands[1], operands[2]);
  if (op.code == Opcode::bitcast) return fmt::format("kw::bitcast<{}>({})", type_name(to), operands[0]);
  if (op.code != Opcode::cast) return arithmetic(op.code, from, operands);
  // Only a cast promises the sign of a NaN, so arithmetic does not pay for it.
  const Rounding rounding = kernel.rounding(op);
  if (is_float(from) && !op.rounding && is_any_nan_allowed(kernel, nests, op.operands[0]))
    return rounded_result(operands[0], from, to);
  if ((from == f16 || from == f8e4m3 || from == f8e5m2) && is_float(to) && to != hif8)
    return cast_of(fmt::format("kw::widen_with_sign({})", operands[0]), f32, to, rounding);
  return cast_of(operands[0], from, to, rounding);
}

}  // namespace kw::cuda
