#include "backend/triton/source/spelling.h"

#include <cfloat>
#include <cmath>

#include "backend/triton/python.h"
#include "support/ranges.h"

namespace kw::triton {
namespace {

using ir::Opcode;

Expression call(std::string_view function, const std::vector<std::string>& arguments) {
  return {fmt::format("{}({})", function, fmt::join(arguments, ", "))};
}

std::string tuple_of(const Shape& shape) {
  return fmt::format("({}{})", fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
}

Expression cast_to(const Expression& operand, DType dtype, std::string_view options = "") {
  if (operand.is_plain) return {fmt::format("tl.cast({}, {}{})", operand.text, triton_dtype(dtype), options)};
  return {fmt::format("{}.to({}{})", operand.within(Binds::atom), triton_dtype(dtype), options)};
}

Expression full(const Shape& shape, const Expression& value, DType dtype) {
  // Triton's interpreter cannot make a constant of bfloat16.
  if (dtype == bf16) return cast_to(full(shape, value, f32), bf16);
  if (value.text == "0" || value.text == "0.0") return call("tl.zeros", {tuple_of(shape), triton_dtype(dtype)});
  return call("tl.full", {tuple_of(shape), value.text, triton_dtype(dtype)});
}

class Speller {
 public:
  Speller(const ir::Kernel& code, const ir::Op& op, std::vector<Expression> operands, const TargetInfo& target)
      : code_(code), op_(op), x_(std::move(operands)), target_(target), result_(code.type(op.result())) {}

  Expression map() {
    if (op_.code == Opcode::cast) return cast();
    // One operand must have the type. An operator gives a literal that of its neighbour, but a function may not.
    const size_t first = op_.code == Opcode::select ? 1 : 0;
    const DType dtype = code_.type(op_.operands[first]).dtype;
    const bool all_weak =
        std::all_of(x_.begin() + static_cast<ptrdiff_t>(first), x_.end(), std::mem_fn(&Expression::is_weak));
    const bool is_usual = dtype == f32 || dtype == i32;
    const auto is_short = [&](ir::Value value) { return holds_integer(i32, code_.known(value).value_or(0)); };
    const bool are_short = is_integer(dtype) && std::ranges::all_of(op_.operands, is_short);
    const bool is_step = op_.code == Opcode::add || op_.code == Opcode::sub || op_.code == Opcode::mul;
    if (all_weak && are_short && is_step && std::ranges::any_of(x_, &Expression::is_index)) {
      const Expression index = spelled_map(dtype);
      return {index.text, index.binds, true, std::ranges::all_of(x_, &Expression::is_plain), true};
    }
    if (all_weak && are_short && op_.code == Opcode::select)
      return {function("tl.where").text, Binds::atom, dtype == i64};
    if (all_weak && !(are_short && is_comparison(op_.code)) && !(is_usual && first == 1))
      x_[first] = typed(x_[first], dtype);
    Expression made = spelled_map(dtype);
    made.is_plain = made.binds != Binds::atom && std::ranges::all_of(x_, &Expression::is_plain);
    return made;
  }

  Expression spelled_map(DType dtype) {
    switch (op_.code) {
      case Opcode::add: return infix(x_[0], "+", x_[1], Binds::sum);
      case Opcode::sub: return infix(x_[0], "-", x_[1], Binds::sum);
      case Opcode::mul:
        return x_[1].text == "-1.0" ? infix(x_[1], "*", x_[0], Binds::product)
                                    : infix(x_[0], "*", x_[1], Binds::product);
      case Opcode::div:  // NVIDIA's `/` may be two steps out
        return dtype == f32 && !is_ascend(target_) ? function("tl.div_rn") : infix(x_[0], "/", x_[1], Binds::product);
      case Opcode::quot: return infix(x_[0], "//", x_[1], Binds::product);
      case Opcode::rem: return infix(x_[0], "%", x_[1], Binds::product);
      case Opcode::bit_and: return infix(x_[0], "&", x_[1], Binds::bit_and);
      case Opcode::bit_or: return infix(x_[0], "|", x_[1], Binds::bit_or);
      case Opcode::bit_xor: return infix(x_[0], "^", x_[1], Binds::bit_xor);
      case Opcode::shl: return infix(typed(x_[0], dtype), "<<", x_[1], Binds::shift);
      case Opcode::shr: return infix(typed(x_[0], dtype), ">>", x_[1], Binds::shift);
      case Opcode::eq: return infix(x_[0], "==", x_[1], Binds::comparison);
      case Opcode::ne: return infix(x_[0], "!=", x_[1], Binds::comparison);
      case Opcode::lt: return ordered("<", ">");
      case Opcode::le: return ordered("<=", ">=");
      case Opcode::neg: return {"-" + x_[0].within(Binds::atom), Binds::unary};
      case Opcode::bit_not:  // `~` of one of Python's bools is an integer
        return result_ == ir::Type{boolean} ? infix(x_[0], "==", {"0"}, Binds::comparison)
                                            : Expression{"~" + x_[0].within(Binds::atom), Binds::unary};
      case Opcode::min: return function("tl.minimum", is_float(dtype) ? "KEEP_NAN" : "");
      case Opcode::max: return function("tl.maximum", is_float(dtype) ? "KEEP_NAN" : "");
      case Opcode::fmin: return function("tl.minimum");
      case Opcode::fmax: return function("tl.maximum");
      case Opcode::sqrt: return function(dtype == f32 ? "tl.sqrt_rn" : "tl.sqrt");
      case Opcode::select: return function("tl.where");
      case Opcode::bitcast: return cast_to(x_[0], result_.dtype, ", bitcast=True");
      default: return function(fmt::format("tl.{}", name_of(op_.code)));
    }
  }

  Expression reshape() const {
    if (result_.rank() <= code_.type(op_.operands[0]).rank()) return x_[0];  // a reduction has dropped the axis
    const auto axes = mapped(result_.shape, [](int64_t length) { return length == 1 ? "None" : ":"; });
    return {fmt::format("{}[{}]", x_[0].within(Binds::atom), fmt::join(axes, ", ")), Binds::atom, x_[0].is_weak};
  }

  Expression broadcast() const {
    if (code_[op_.operands[0]].constant) return full(result_.shape, x_[0], result_.dtype);
    return call("tl.broadcast_to", {typed(x_[0], result_.dtype).text, tuple_of(result_.shape)});
  }

  Expression along_axis() const {
    const bool is_max = op_.combiner == Opcode::max || op_.combiner == Opcode::fmax;
    const char* name = op_.code == Opcode::scan      ? "tl.cumsum"
                       : op_.combiner == Opcode::add ? "tl.sum"
                       : is_max                      ? "tl.max"
                                                     : "tl.min";
    return call(name, {typed(x_[0], result_.dtype).text, fmt::format("axis={}", op_.axis)});
  }

  Expression transpose() const {
    const std::string tile = typed(x_[0], result_.dtype).text;
    return op_.order.size() == 2 ? call("tl.trans", {tile})
                                 : call("tl.permute", {tile, tuple_of({op_.order.begin(), op_.order.end()})});
  }

  Expression dot() const {
    std::vector<std::string> arguments = mapped(x_, &Expression::text);
    const DType input = code_.type(op_.operands[0]).dtype;
    if (input == bf16 && x_.size() == 2) arguments.push_back(full(result_.shape, {"0"}, f32).text);
    if (input == f32) arguments.emplace_back("input_precision=\"ieee\"");
    if (input == i8) arguments.emplace_back("out_dtype=tl.int32");
    return call(input == bf16 ? "_dot" : "tl.dot", arguments);
  }

 private:
  Expression function(std::string_view name, std::string_view last = "") {
    std::vector<std::string> arguments;
    for (size_t i = 0; i < x_.size(); ++i) {
      const DType dtype = code_.type(op_.operands[i]).dtype;
      const bool is_promoted = dtype == f32 || dtype == i32 || dtype == i64;
      arguments.push_back(is_promoted ? x_[i].text : typed(x_[i], dtype).text);
    }
    if (!last.empty()) arguments.emplace_back(last);
    return call(name, arguments);
  }

  /// With a constant on the right, where Ascend looks for it in a mask too.
  Expression ordered(std::string_view sign, std::string_view mirrored) const {
    if (code_[op_.operands[0]].constant) return infix(x_[1], mirrored, x_[0], Binds::comparison);
    return infix(x_[0], sign, x_[1], Binds::comparison);
  }

  Expression cast() const {
    const DType from = code_.type(op_.operands[0]).dtype;
    // Without brackets, a sum's terms would be added to a pointer one by one, and no longer wrap together.
    const Binds binds = x_[0].binds == Binds::sum ? Binds::atom : x_[0].binds;
    if (from == i32 && result_.dtype == i64) return {x_[0].within(binds), binds, true, x_[0].is_plain};
    if (from == f32 && result_.dtype == bf16) return call("_to_bfloat16", {x_[0].text});
    if (from == bf16) return call("_from_bfloat16", {x_[0].text});
    return cast_to(x_[0], result_.dtype);
  }

  const ir::Kernel& code_;
  const ir::Op& op_;
  std::vector<Expression> x_;
  const TargetInfo& target_;
  ir::Type result_;
};

}  // namespace

Expression infix(const Expression& a, std::string_view sign, const Expression& b, Binds binds) {
  // Brackets that Python does not need, but a reader does.
  const auto side = [&](const Expression& operand, bool is_left) {
    const bool is_bitwise = binds > Binds::comparison && binds < Binds::sum;
    const bool chains = is_left && operand.binds == binds && binds != Binds::comparison;
    if (is_bitwise && !chains) return operand.within(Binds::unary);
    return chains ? operand.text
                  : operand.within(std::max(Binds::sum, static_cast<Binds>(static_cast<int>(binds) + 1)));
  };
  return {fmt::format("{} {} {}", side(a, true), sign, side(b, false)), binds};
}

std::string triton_dtype(DType dtype) { return fmt::format("tl.{}", dtype == boolean ? "int1" : name_of(dtype)); }

Expression constant_expression(Number number, DType dtype) {
  const std::string text = literal(number, dtype);
  if (dtype == f32 || dtype == f64) {
    // Triton makes +0 of the literal -0.0, and chooses the type of any other by its size.
    const double size = std::abs(number.real());
    const bool is_normal = size >= FLT_MIN && size < FLT_MAX / 2;
    const DType bits = integer_type(bits_of(dtype));
    if (number != Number() && size < FLT_MIN)
      return cast_to(full({}, {literal(from_bits(to_bits(number, dtype), bits), bits)}, bits), dtype, ", bitcast=True");
    if (dtype == f64 || (!is_normal && size > 0 && std::isfinite(size))) return full({}, {text}, dtype);
  }
  return {text, text[0] == '-' ? Binds::unary : Binds::atom, true, true};
}

Expression typed(const Expression& expression, DType dtype) {
  if (!expression.is_weak) return expression;
  const bool is_literal = dtype == boolean || std::isalpha(static_cast<unsigned char>(expression.text[0])) == 0;
  return expression.is_plain && (is_literal || is_float(dtype)) ? full({}, expression, dtype)
                                                                : cast_to(expression, dtype);
}

std::pair<std::string, std::vector<std::string>> access_call(const ir::Kernel& code, const ir::Op& op,
                                                             const std::vector<Expression>& operands,
                                                             const std::string& pointer) {
  const auto of = [&](ir::Group group) -> const Expression* {
    const std::span<const ir::Value> found = code.operands(op, group);
    return found.empty() ? nullptr : &operands[found.data() - op.operands.data()];
  };
  const Expression& offsets = *of(ir::Group::offsets);
  std::vector<std::string> arguments{offsets.text == "0" ? pointer : pointer + " + " + offsets.within(Binds::sum)};
  const DType dtype = code.tensors[op.tensor].dtype;
  for (const ir::Group group : {ir::Group::expected, ir::Group::inputs})
    if (const Expression* value = of(group)) arguments.push_back(typed(*value, dtype).text);
  if (const Expression* mask = of(ir::Group::mask)) arguments.push_back("mask=" + mask->text);
  if (const Expression* fill = of(ir::Group::fill)) arguments.push_back("other=" + fill->text);
  if (op.code != Opcode::atomic) return {op.code == Opcode::gather ? "tl.load" : "tl.store", arguments};
  const std::string_view kind = find_by(ir::kAtomics, &std::pair<Opcode, std::string_view>::first, op.combiner)->second;
  return {fmt::format("tl.atomic_{}", op.combiner == Opcode::store ? "xchg" : kind), arguments};
}

Expression spelled(const ir::Kernel& code, const ir::Op& op, std::vector<Expression> operands,
                   const std::string& pointer, const TargetInfo& target) {
  if (is_access(op.code)) {
    const auto [name, arguments] = access_call(code, op, operands, pointer);
    return call(name, arguments);
  }
  Speller speller(code, op, std::move(operands), target);
  if (is_map(op.code)) return speller.map();
  if (works_along_axis(op.code)) return speller.along_axis();
  if (op.code == Opcode::iota) return call("tl.arange", {"0", std::to_string(code.type(op.result()).shape[0])});
  if (op.code == Opcode::reshape) return speller.reshape();
  if (op.code == Opcode::broadcast) return speller.broadcast();
  return op.code == Opcode::transpose ? speller.transpose() : speller.dot();
}

}  // namespace kw::triton
