#include "frontend/ttir/importer.h"
#include "ir/typing.h"

namespace kw::ttir {
namespace {

/// Adds the product to the third operand.
Data multiply(Site& site, Value a, Value b) {
  Emitter& out = site.out;
  const DType dtype = promoted(out.dtype(a), out.dtype(b)), sum = ir::accumulator_type(dtype);
  if (site.type(2) != site.result())
    site.error("it adds to {}, but gives {}", to_string(site.type(2)), to_string(site.result()));
  Values operands{out.convert(a, dtype), out.convert(b, dtype)};
  const bool from_zero = out.kernel()[site.operand(2)].constant == Number();
  if (!from_zero) operands.push_back(out.convert(site.full(2), sum));
  const Value product = out.value({Opcode::matmul, operands});
  if (out.shape(product) != site.result().shape)
    site.error("the product has the shape {}", kw::to_string(out.shape(product)));
  if (from_zero) site.importer.bare_products[product] = {operands[0], operands[1], out.depth()};
  return {out.convert(product, site.result().dtype)};
}

/// Puts `count` copies of each element along `axis`. The last argument may then make them differ.
Value repeated(Emitter& out, Value tile, int axis, int64_t count, const std::function<Value(Value, Value)>& vary = {}) {
  Shape shape = out.shape(tile), apart = shape;
  apart.insert(apart.begin() + axis + 1, 1);
  tile = out.reshape(tile, shape, apart);
  if (vary) tile = vary(tile, out.positions(count, axis + 1, static_cast<int>(apart.size())));
  apart[axis + 1] = count;
  shape[axis] *= count;
  return out.reshape(out.expand(tile, apart), apart, shape);
}

/// Each byte holds two E2M1 floats, of which the low one comes first.
Value unpack_nibbles(Emitter& out, Value bytes, int axis) {
  return repeated(out, out.convert(bytes, i32), axis, 2, [&](Value byte, Value which) {
    const Value nibble = out.apply(Opcode::shr, {byte, out.apply(Opcode::mul, {which, out.number(i32, 4)})});
    const auto field = [&](int mask, int shift) {
      return out.apply(Opcode::shl,
                       {out.apply(Opcode::bit_and, {nibble, out.number(i32, mask)}), out.number(i32, shift)});
    };
    // In the place of a float16's sign, low exponent bits and first mantissa bit, only the bias differs.
    const Value half = out.bitcast(out.convert(out.apply(Opcode::bit_or, {field(8, 12), field(7, 9)}), i16), f16);
    return out.apply(Opcode::mul, {out.convert(half, f32), out.number(f32, 0x1p14)});
  });
}

/// A scale is a float, or a byte with the exponent of a float32, where 255 is NaN.
Value decode_scale(Emitter& out, Value scale) {
  if (is_float(out.dtype(scale))) return out.convert(scale, f32);
  const Value exponent = out.convert(out.read(scale, Reading::without_sign), i32);
  const Value bits =
      out.apply(Opcode::max, {out.apply(Opcode::shl, {exponent, out.number(i32, 23)}), out.number(i32, 1 << 22)});
  return out.select(out.apply(Opcode::eq, {exponent, out.number(i32, 255)}), out.number(f32, NAN),
                    out.bitcast(bits, f32));
}

/// Operand 0 or 1 of a scaled product, as float32. Its scales have K as their last axis.
Value scaled_operand(Site& site, size_t side, std::optional<size_t> scales) {
  Emitter& out = site.out;
  constexpr std::array<std::optional<DType>, 7> kFormats{f8e4m3, f8e5m2, std::nullopt, std::nullopt, i8, bf16, f16};
  const std::optional<DType> format = kFormats[site.choice(side == 0 ? "a_elem_type" : "b_elem_type",
                                                           {"e4m3", "e5m2", "e2m3", "e3m2", "e2m1", "bf16", "fp16"})];
  const int rank = static_cast<int>(site.type(side).shape.size());
  if (!format || rank < 2 || rank > 3) site.error("it cannot be imported for floats of 6 bits, or without 2 or 3 axes");
  const int depth = side == 0 ? rank - 1 : rank - 2, across = 2 * rank - 3 - depth;
  const bool packs_depth = site.flag(side == 0 ? "lhs_k_pack" : "rhs_k_pack", true);
  Value tile = out.bitcast(site.full(side), *format);
  tile = format == i8 ? unpack_nibbles(out, tile, packs_depth ? depth : across) : out.convert(tile, f32);
  if (!scales) return tile;
  Value scale = decode_scale(out, site.full(*scales));
  if (side == 1) scale = out.transpose(scale, rank == 2 ? std::vector{1, 0} : std::vector{0, 2, 1});
  if (std::ssize(out.shape(scale)) != rank)
    site.error("{} cannot scale {}", to_string(site.type(*scales)), to_string(site.type(side)));
  return out.apply(Opcode::mul, {tile, repeated(out, scale, depth, out.shape(tile)[depth] / out.shape(scale)[depth])});
}

Data dot_scaled(Site& site) {
  const Shape& counts = site.attribute("operandSegmentSizes").numbers;
  if (counts.size() != 5) site.error("it must have five groups of operands");
  const size_t second = counts[3] != 0 ? 4 : 3;
  const Value a = scaled_operand(site, 0, counts[3] != 0 ? std::optional<size_t>(3) : std::nullopt);
  const Value b = scaled_operand(site, 1, counts[4] != 0 ? std::optional(second) : std::nullopt);
  return multiply(site, a, b);
}

}  // namespace

void add_products(Rules& rules) {
  rules["tt.dot"] = [](Site& site) {
    const Value a = site.full(0);
    return multiply(site, a, site.full(1));
  };
  rules["tt.dot_scaled"] = dot_scaled;
}

}  // namespace kw::ttir
