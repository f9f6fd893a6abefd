// Arithmetic, casts and selection, element by element.
#include "call.h"
#include "numeric/rounding.h"

namespace npu::tile_fwk {

using namespace detail;
using kw::Value;

namespace {

constexpr int64_t kBitsInByte = 8;

using Binary = std::function<Value(const Value&, const Value&)>;

Value combined(Emitter& e, const char* name, const Term& a, const Term& b, DataType dtype, const Binary& combine) {
  const Value x = a.get(e, dtype);
  const Value y = b.get(e, dtype);
  require_same_valid_shape(e.k, name, x, y);
  return combine(x, y);
}

Tensor arithmetic(const char* name, const Tensor& left, const Operand& right, Place place, const Binary& combine) {
  Call call(name, place);
  const Term a(call, left);
  const Term b(call, right);
  const DataType dtype = common_type(call, a, b);
  call.require_type(dtype != DT_BOOL, *a.variable(), "numbers");
  return call.compute({dtype, call.broadcast(a.shape(), b.shape())},
                      [=](Emitter& e) { return combined(e, name, a, b, dtype, combine); });
}

Tensor on_floats(const char* name, const Tensor& tensor, Place place, Value (*function)(const kw::Operand&)) {
  Call call(name, place);
  const VariablePtr x = call.floats(tensor);
  return call.compute(x->type, [=](Emitter& e) { return function(e.tile(*x)); });
}

Value converted(const Value& x, DataType to, CastMode mode, SaturationMode saturation) {
  static constexpr std::array kModes{kw::Round::none, kw::Round::rint,  kw::Round::round, kw::Round::floor,
                                     kw::Round::ceil, kw::Round::trunc, kw::Round::odd};
  const kw::Round round = kModes.at(mode);
  const kw::DType from = x.dtype();
  const kw::DType storage = storage_of(to);
  // Overflow without saturation is unspecified, and saturating is the quicker.
  if (is_integer(to) && is_float(from))
    return x.to(storage, mode == CAST_NONE ? kw::Round::trunc : round, kw::Saturation::on);
  if (is_integer(to))
    return x.to(storage, kw::Round::none, saturation == SaturationMode::ON ? kw::Saturation::on : kw::Saturation::off);
  if (mode <= CAST_RINT) return x.to(storage);
  if (from == storage && is_float(to)) return x.to(kw::f32).to(kw::f32, round, kw::Saturation::off).to(storage);
  return objection_to(round, from, storage) ? x.to(storage) : x.to(storage, round, kw::Saturation::off);
}

/// Cuts each integer into `count` fields of `bits`, the lowest first, along the last axis. The bits above each remain.
Value split_fields(kw::Builder& k, const Value& packed, int64_t count, int64_t bits) {
  Shape shape = packed.shape();
  const auto last = static_cast<int>(shape.size()) - 1;
  shape.back() *= count;
  const Value fields = with_axis(padded(k, packed, last), last + 1) >> k.iota(count, packed.dtype()) * bits;
  return fields.reshape(shape).narrow(last, packed.extent(last) * count);
}

/// The reverse, into int64 or int32. Every field of the last axis must be valid.
Value join_fields(kw::Builder& k, const Value& fields, int64_t count, int64_t bits) {
  Shape shape = fields.shape();
  shape.back() /= count;
  shape.push_back(count);
  const kw::DType word = count * bits > 32 ? kw::i64 : kw::i32;
  const Value placed = (fields.reshape(shape).to(word) & ((int64_t{1} << bits) - 1)) << k.iota(count, word) * bits;
  return without_axis(sum(placed, -1), static_cast<int>(shape.size()) - 1);
}

}  // namespace

Tensor Add(const Tensor& a, const Operand& b, Place place) { return arithmetic("Add", a, b, place, std::plus<>()); }
Tensor Sub(const Tensor& a, const Operand& b, Place place) { return arithmetic("Sub", a, b, place, std::minus<>()); }
Tensor Mul(const Tensor& a, const Operand& b, Place place) {
  return arithmetic("Mul", a, b, place, std::multiplies<>());
}
Tensor Maximum(const Tensor& a, const Operand& b, Place place) {
  return arithmetic("Maximum", a, b, place, kw::maximum);
}
Tensor Minimum(const Tensor& a, const Operand& b, Place place) {
  return arithmetic("Minimum", a, b, place, kw::minimum);
}

Tensor Div(const Tensor& a, const Operand& b, PrecisionType /*precision*/, Place place) {
  return arithmetic("Div", a, b, place, [](const Value& x, const Value& y) {
    return is_float(x.dtype()) ? x / y : x / y + rounds_away_from_zero(x, y);
  });
}

Tensor Exp(const Tensor& tensor, PrecisionType /*precision*/, Place place) {
  return on_floats("Exp", tensor, place, kw::exp);
}
Tensor Sqrt(const Tensor& tensor, Place place) { return on_floats("Sqrt", tensor, place, kw::sqrt); }
Tensor Reciprocal(const Tensor& tensor, Place place) {
  return on_floats("Reciprocal", tensor, place, [](const kw::Operand& x) { return 1 / x; });
}

Tensor Abs(const Tensor& tensor, Place place) {
  Call call("Abs", place);
  const VariablePtr x = call.numbers(tensor);
  return call.compute(x->type, [=](Emitter& e) { return kw::abs(e.tile(*x)); });
}

Tensor Cast(const Tensor& tensor, DataType dtype, CastMode mode, SaturationMode saturation, Place place) {
  Call call("Cast", place);
  const VariablePtr x = call.tile(tensor);
  const DataType from = x->type.dtype;
  if (dtype == from && mode <= CAST_RINT) return wrap(duplicate(x, Variable::Link::value, place));
  require_supported(dtype, place);
  call.require(mode <= CAST_ODD, "there is no mode {}", static_cast<int>(mode));
  Tensor result = call.compute({dtype, x->type.shape, x->type.format},
                               [=](Emitter& e) { return converted(e.tile(*x), dtype, mode, saturation); });
  if (is_float(from) && dtype == DT_FP32 && from != dtype) {
    Access::object(result)->variable->widened_from = x.get();
    Access::object(result)->variable->widened_at = recording(place).clock;
  }
  return result;
}

Tensor View(const Tensor& source, DataType dtype, Place place) {
  Call call("View", place);
  const VariablePtr x = call.tile(source);
  require_supported(dtype, place);
  const int64_t from = bytes_of(x->type.dtype);
  const int64_t to = bytes_of(dtype);
  Shape shape = x->type.shape;
  call.require(shape.back() * from % to == 0, "the rows of {} do not hold a whole number of {}", to_string(x->type),
               name_of(dtype));
  shape.back() = shape.back() * from / to;
  return call.rearrange({dtype, shape}, [=](Emitter& e) {
    const Value tile = e.tile(*x);
    const int last = x->type.rank() - 1;
    Value bits = tile.dtype() == kw::boolean ? tile.to(kw::i8) : tile.bitcast(kw::integer_type(bits_of(tile.dtype())));
    if (from > to) bits = split_fields(e.k, bits, from / to, kBitsInByte * to);
    if (from < to)
      bits = join_fields(e.k, padded(e.k, bits, last), to / from, kBitsInByte * from)
                 .narrow(last, tile.extent(last) * from / to);
    return dtype == DT_BOOL ? bits.to(kw::i8).to(kw::boolean)
                            : bits.to(kw::integer_type(bits_of(storage_of(dtype)))).bitcast(storage_of(dtype));
  });
}

Tensor Compare(const Operand& a, const Operand& b, OpType comparison, OutType out, Place place) {
  static const std::array<Binary, 6> comparisons{std::equal_to(),   std::not_equal_to(), std::less(),
                                                 std::less_equal(), std::greater(),      std::greater_equal()};
  Call call("Compare", place);
  const Term left(call, a);
  const Term right(call, b);
  call.require(left.variable() != nullptr || right.variable() != nullptr, "one operand must be a tensor");
  const DataType dtype = common_type(call, left, right);
  const auto truths = [=](Emitter& e) {
    return combined(e, "Compare", left, right, dtype, comparisons.at(static_cast<size_t>(comparison)));
  };
  Shape shape = call.broadcast(left.shape(), right.shape());
  if (out == OutType::BOOL) return call.compute({DT_BOOL, shape}, truths);
  call.require(shape.back() % kBitsInByte == 0,
               "for OutType::BIT the last extent must be a multiple of 8, unlike that of {}", kw::to_string(shape));
  shape.back() /= kBitsInByte;
  return call.compute({DT_UINT8, shape}, [=, last = static_cast<int>(shape.size()) - 1](Emitter& e) {
    const Value all = truths(e);
    const Value bytes = join_fields(e.k, padded(e.k, all, last), kBitsInByte, 1).to(kw::u8);
    return bytes.narrow(last, (all.extent(last) + (kBitsInByte - 1)) / kBitsInByte);
  });
}

Tensor Where(const Tensor& condition, const Operand& a, const Operand& b, Place place) {
  Call call("Where", place);
  const VariablePtr mask = call.tile(condition);
  const bool is_packed = mask->type.dtype == DT_UINT8;
  call.require_type(is_packed || mask->type.dtype == DT_BOOL, *mask, "a condition of DT_BOOL, or of bits in DT_UINT8");
  const Term if_true(call, a);
  const Term if_false(call, b);
  const DataType dtype = common_type(call, if_true, if_false);
  Shape shape = mask->type.shape;
  if (is_packed) shape.back() *= kBitsInByte;
  return call.compute(
      {dtype, call.broadcast(shape, call.broadcast(if_true.shape(), if_false.shape()))}, [=](Emitter& e) {
        const Value x = if_true.get(e, dtype);
        const Value y = if_false.get(e, dtype);
        Value truths = is_packed ? (split_fields(e.k, e.tile(*mask), kBitsInByte, 1) & 1) != 0 : e.tile(*mask);
        for (const Value& side : {x, y}) {
          // The last byte may hold more bits than there are valid elements.
          if (is_packed && !side.shape().empty() && side.shape().back() > 1)
            truths = truths.narrow(-1, side.extent(-1));
          require_same_valid_shape(e.k, "Where", truths, side);
        }
        return where(truths, x, y);
      });
}

}  // namespace npu::tile_fwk
