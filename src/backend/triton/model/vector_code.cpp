#include "backend/triton/model/vector_code.h"

#include <utility>

namespace kw::triton::model {
namespace {

using ir::Opcode;

/// What one instruction takes at a time.
constexpr int64_t kVectorBytes = 256;

Shape common_shape(const std::vector<Held>& operands) {
  Shape shape;
  for (const Held& operand : operands) {
    const Shape& own = operand.type.shape;
    if (own.size() > shape.size()) shape.insert(shape.begin(), own.size() - shape.size(), 1);
    std::transform(own.rbegin(), own.rend(), shape.rbegin(), shape.rbegin(),
                   [](int64_t a, int64_t b) { return std::max(a, b); });
  }
  return shape;
}

int64_t row_length(const Shape& shape) {
  const auto last = std::find_if(shape.rbegin(), shape.rend(), [](int64_t size) { return size > 1; });
  return last == shape.rend() ? 1 : *last;
}

/// An operand that is the same along each row is first written out to one block a row.
int64_t broadcast_bytes(const Shape& from, const Shape& to) {
  return to.empty() || to.back() == 1 || from.empty() || from.back() > 1 ? 0 : element_count(from) * kBlockBytes;
}

/// The type in which a vector core computes.
DType working_type(Opcode code, DType dtype) {
  if (is_float(dtype))
    return dtype == f16 && info_of(code).cost == 1 && code != Opcode::div ? f16 : compute_type(dtype);
  return bits_of(dtype) == 8 && dtype != boolean && info_of(code).takes != ir::Takes::bits ? f32 : dtype;
}

Held constant_like(const Held& other) { return {.type = {other.type.dtype}, .is_constant = true}; }

}  // namespace

int64_t padded_bytes(const ir::Type& type) {
  const int64_t row = row_length(type.shape), bits = type.dtype == boolean ? 1 : 8 * size_of(type.dtype);
  return element_count(type.shape) / row * round_up(ceil_div(row * bits, 8), kBlockBytes);
}

void VectorCode::at(ir::Value value, const ir::Location& location, std::string what) {
  source_ = {value, 0, location, std::move(what)};
}

Held VectorCode::emit(const Instruction& instruction) {
  const auto& [name, operands, type, in_place, temporary, keeps_layout, is_scalar_loop] = instruction;
  Step step{.in_place = in_place, .is_scalar = is_scalar_loop};
  Held result{.type = type, .depth = name.empty() ? timeline_.depth() : timeline_.least_depth()};
  std::string key = name + to_string(type);
  for (const Held& operand : operands) {
    step.reads.insert(step.reads.end(), operand.buffers.begin(), operand.buffers.end());
    const bool has_same_rows =
        !operand.is_scalar() && (operand.type.shape.back() > 1 || operand.type.shape == type.shape);
    if (keeps_layout && has_same_rows)
      step.alike.insert(step.alike.end(), operand.buffers.begin(), operand.buffers.end());
    result.depth = std::max(result.depth, operand.depth);
    key += fmt::format(" {}:{}:{}", fmt::join(operand.buffers, ","), static_cast<int>(operand.scalar),
                       fmt::join(operand.type.shape, "x"));
  }
  if (const auto found = known_.find(key);
      !name.empty() && found != known_.end() && timeline_.is_visible(found->second.buffers[0]))
    return found->second;
  const auto add = [&](int64_t bytes, std::string what) {
    step.writes.push_back(
        timeline_.add({.memory = "ub", .tile = {source_.value, bytes, source_.location, std::move(what)}}));
  };
  const auto share = [&](int64_t bytes, const ir::Type& of) {
    const bool is_split = splits_rows_ && of.rank() == 2 && of.shape[0] % 2 == 0 && of.shape[1] > 1;
    return round_up(is_split ? bytes / 2 : bytes, kBlockBytes);
  };
  add(share(padded_bytes(type), type), fmt::format("{}, {}", source_.what, to_string(type)));
  timeline_[step.writes[0]].spread_bytes = share(element_count(type.shape) * kBlockBytes, type);
  if (temporary > 0) add(share(temporary, operands[0].type), "temporary of " + source_.what);
  result.buffers = {step.writes[0]};
  if (name == "fill" && operands[0].is_constant) {  // as a constant, it is made first of all
    result.depth = 0;
    timeline_.prepend(std::move(step));
  } else {
    timeline_.append(std::move(step), result.depth);
  }
  return known_[key] = result;
}

Held VectorCode::lanewise(std::string name, std::vector<Held> operands, DType dtype, bool in_place, int64_t temporary) {
  const Shape shape = common_shape(operands);
  for (const Held& operand : operands) temporary += broadcast_bytes(operand.type.shape, shape);
  const bool is_scalar_loop = size_of(operands[0].type.dtype) == 8 && name != "cast";
  return emit({std::move(name), std::move(operands), {dtype, shape}, in_place, temporary, true, is_scalar_loop});
}

Held VectorCode::filled(const Held& source, const Shape& shape) {
  if (source.type.shape == shape) return source;
  if (source.type.dtype == boolean && !source.is_scalar())  // bits cannot be repeated
    return lanewise("test", {filled(cast(source, f16), shape)}, boolean);
  return emit({"fill", {source}, {source.type.dtype, shape}, false, broadcast_bytes(source.type.shape, shape), true});
}

Held VectorCode::cast(const Held& source, DType to) {
  const DType from = source.type.dtype;
  if (from == to || source.is_scalar() || (is_integer(from) && is_integer(to) && size_of(from) == size_of(to))) {
    Held same = source;
    same.type.dtype = to;
    return same;
  }
  if (is_float8(from) || is_float8(to)) return lanewise("cast", {source}, to, false);
  const auto by_way_of = [&](DType between) { return cast(cast(source, between), to); };
  if (from == boolean)
    return size_of(to) == 1 ? by_way_of(f16) : lanewise("cast", {source}, to, false, 3 * kBlockBytes);
  if (to == boolean) return compare(Opcode::ne, source, constant_like(source));
  if (size_of(from) == 1 && to != f16 && size_of(to) > 1) return by_way_of(f16);
  if (is_integer(from) != is_integer(to) && from != f32 && (from != f16 || to != i32) && to != f32 &&
      size_of(from) + size_of(to) > 4)
    return by_way_of(f32);
  if (is_float(from) && is_float(to) && from != f32 && to != f32) return by_way_of(f32);
  if (from == f32 && size_of(to) == 1) return by_way_of(i32);
  // An integer loses its high bytes by way of two transposes.
  const bool wraps = is_integer(from) && is_integer(to) && size_of(to) < std::min<int64_t>(size_of(from), 4);
  return lanewise("cast", {source}, to, size_of(to) <= size_of(from) && !wraps,
                  wraps && size_of(to) == 1 ? 2 * padded_bytes(source.type) : 0);
}

Held VectorCode::select(const Held& condition, const Held& a, const Held& b, DType dtype) {
  const Shape shape = common_shape({condition, a, b});
  if (size_of(dtype) == 1) return cast(select(condition, a, b, f16), dtype);
  const auto side = [&](const Held& operand) {
    return operand.is_scalar() ? operand : filled(cast(operand, dtype), shape);
  };
  const int64_t temporary = kBlockBytes * (1 + int{a.is_scalar()} + int{b.is_scalar()});
  return lanewise("select", {filled(condition, shape), side(a), side(b)}, dtype, false,
                  size_of(dtype) == 8 ? element_count(shape) * 6 : temporary);
}

Held VectorCode::compare(Opcode code, Held a, Held b) {
  const Shape shape = common_shape({a, b});
  const std::string name(name_of(code));
  if (size_of(a.type.dtype) == 8) {
    const Held truths = cast(lanewise(name, {filled(a, shape), filled(b, shape)}, i8), f16);
    return lanewise("test", {truths, spelled_out(constant_like(truths), shape)}, boolean);
  }
  if (a.type.dtype == i32 && (code == Opcode::lt || code == Opcode::le)) {
    // Integers have only equality, so the greater of the two is compared with one of them.
    const Held greater = lanewise("max", {a, b}, i32);
    return lanewise(name, {greater, filled(code == Opcode::lt || b.is_scalar() ? a : b, shape)}, boolean);
  }
  if (a.type.dtype == i32 && code == Opcode::ne && b.is_constant) return lanewise(name, {cast(a, f32)}, boolean);
  if (a.type.dtype != f16 && a.type.dtype != i32) {
    const DType dtype = size_of(a.type.dtype) == 1 ? f16 : f32;
    a = cast(a, dtype);
    b = cast(b, dtype);
  }
  return lanewise(name, {filled(a, shape), filled(b, shape)}, boolean);
}

/// The instruction keeps a NaN, so each operand is tested, and the other is selected in its place.
Held VectorCode::drop_nan(Opcode code, const Held& a, const Held& b) {
  const Shape shape = common_shape({a, b});
  const Held full_a = filled(a, shape), full_b = filled(b, shape);
  const Held a_is_nan = lanewise("ne", {full_a}, boolean), b_is_nan = lanewise("ne", {full_b}, boolean);
  const Held best = lanewise(std::string(name_of(code)), {a, b}, a.type.dtype);
  return select(b_is_nan, a, select(a_is_nan, b, best, a.type.dtype), a.type.dtype);
}

/// A function that is a series of instructions, which keep `tiles` alive besides the result.
Held VectorCode::through_temporaries(Opcode code, const std::vector<Held>& operands, int tiles) {
  const std::string name(name_of(code));
  const DType dtype = operands[0].type.dtype;
  std::vector<Held> parts{lanewise(name, operands, dtype)};
  for (int i = 0; i < tiles; ++i) parts.push_back(lanewise(fmt::format("{} {}", name, i), {parts[0]}, dtype, false));
  return lanewise(name + " end", parts, dtype);
}

Held VectorCode::spelled_out(const Held& scalar, const Shape& shape) {
  Held here = scalar;
  here.depth = timeline_.depth();
  return emit({"spelled out", {here}, {scalar.type.dtype, shape}});
}

Held VectorCode::divide(const Held& a, const Held& b) {
  const DType dtype = a.type.dtype;
  if (!a.is_scalar()) return lanewise("div", {a, b}, dtype, true, b.is_scalar() ? kBlockBytes : 0);
  const Held quotient = lanewise("div", {spelled_out(a, b.type.shape), b}, dtype);
  if (a.is_constant) denominators_[quotient.buffers[0]] = b;
  return quotient;
}

Held VectorCode::arithmetic(Opcode code, std::vector<Held> operands) {
  const Held a = operands.front(), b = operands.back();
  const DType dtype = a.type.dtype;
  const Shape shape = common_shape(operands);
  const std::string name(name_of(code));
  const auto is = [&](std::initializer_list<Opcode> codes) { return std::ranges::count(codes, code) > 0; };
  if (dtype == boolean)
    for (Held& operand : operands) operand = filled(operand, shape);
  if (is({Opcode::fmin, Opcode::fmax})) return drop_nan(code, a, b);
  if (is({Opcode::quot, Opcode::div}) && is_integer(dtype) && size_of(dtype) < 8)
    return cast(arithmetic(Opcode::div, {cast(a, f32), cast(b, f32)}), dtype);
  if (code == Opcode::div) return divide(a, b);
  // A product with a reciprocal becomes a quotient. To subtract one is to add such a product.
  for (const auto& [reciprocal, other] : {std::pair(&b, &a), {&a, &b}}) {
    const auto found = reciprocal->is_scalar() ? denominators_.end() : denominators_.find(reciprocal->buffers[0]);
    if (found == denominators_.end()) continue;
    Held denominator = found->second;
    denominator.type = reciprocal->type;
    if (code == Opcode::mul) return divide(*other, denominator);
    if (code == Opcode::sub && reciprocal == &b && a.is_scalar())
      return lanewise(name, {lanewise("negated", {emit({"", {a}, {dtype, shape}}), denominator}, dtype)}, dtype);
  }
  if (is({Opcode::rem, Opcode::mod})) {
    if (is_float(dtype))
      return lanewise(name, {a, lanewise("times", {arithmetic(Opcode::div, {a, b}), b}, dtype)}, dtype);
    const Held remainder = lanewise(name, operands, dtype);
    return select(lanewise("test", {filled(b, shape)}, boolean), constant_like(a), remainder, dtype);
  }
  const auto as_tile = [&](const Held& it) { return it.is_scalar() ? spelled_out(it, shape) : it; };
  if (is({Opcode::bit_and, Opcode::bit_or})) return lanewise(name, {as_tile(a), as_tile(b)}, dtype);
  if (code == Opcode::bit_xor)
    return lanewise(name, {arithmetic(Opcode::bit_or, operands), arithmetic(Opcode::bit_and, operands)}, dtype);
  if (code == Opcode::abs && is_integer(dtype)) return lanewise(name, {a, lanewise("neg", {a}, dtype)}, dtype);
  if (code == Opcode::log2)
    return arithmetic(Opcode::div, {lanewise("log", {a}, dtype), filled(constant_like(a), shape)});
  if (code == Opcode::sigmoid) return arithmetic(Opcode::div, {constant_like(a), lanewise(name, {a}, dtype)});
  if (code == Opcode::fma) return lanewise(name, {lanewise("mul", {a, operands[1]}, dtype), b}, dtype);
  if (code == Opcode::tanh) return through_temporaries(code, operands, 1);
  if (code == Opcode::erf) return through_temporaries(code, operands, 2);
  if (is({Opcode::sin, Opcode::cos, Opcode::pow})) return through_temporaries(code, operands, 5);
  if (is({Opcode::shl, Opcode::shr}) && a.is_scalar()) operands[0] = filled(a, shape);
  return lanewise(name, operands, dtype);
}

Held VectorCode::map(Opcode code, std::vector<Held> operands, DType from, DType to) {
  if (code == Opcode::select) return select(operands[0], operands[1], operands[2], to);
  if (code == Opcode::cast && from == boolean && size_of(to) == 1) return operands[0];  // until its bytes are needed
  if (code == Opcode::cast)
    return from == to ? lanewise("round", operands, operands[0].type.dtype) : cast(operands[0], to);
  if (code == Opcode::bitcast) {
    Held same = cast(operands[0], from);
    same.type.dtype = to;
    return same;
  }
  const bool compares = ir::is_comparison(code);
  for (Held& operand : operands) operand = cast(operand, compares && from != bf16 ? from : working_type(code, from));
  return compares ? compare(code, operands[0], operands[1]) : arithmetic(code, std::move(operands));
}

Held VectorCode::reduce(Opcode combiner, Held source, int axis) {
  source = cast(source, source.type.dtype == boolean ? f16 : working_type(Opcode::exp, source.type.dtype));
  ir::Type type = source.type;
  const int64_t length = std::exchange(type.shape[axis], 1), bytes = padded_bytes(source.type);
  if (length == 1) return source;
  const bool along_rows = element_count({type.shape.begin() + axis, type.shape.end()}) == 1;
  const int64_t rows = element_count(type.shape);
  const int64_t temporary = !along_rows                                    ? bytes
                            : is_integer(type.dtype)                       ? rows * (kVectorBytes + kBlockBytes)
                            : rows == 1 && combiner != Opcode::add         ? kVectorBytes
                            : length * size_of(type.dtype) <= kVectorBytes ? 0
                                                                           : bytes / 2;
  return emit({fmt::format("reduce {}", name_of(combiner)), {source}, type, false, temporary});
}

}  // namespace kw::triton::model
