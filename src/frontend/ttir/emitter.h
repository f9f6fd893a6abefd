#pragma once

#include "ir/builder.h"

namespace kw::ttir {

using ir::Opcode;
using ir::Value;
using ir::Values;

/// How an operation takes its operands. TTIR's integers have no sign, and its i1 is our bool.
enum class Reading : uint8_t { floats, bits, with_sign, without_sign };

/// The shape of the tile that holds a tensor of TTIR. One with too many axes, as tl.sort makes, is held flat.
Shape tile_shape(const Shape& shape);
/// Three sizes: of all before `axis`, of that, and of all after it.
Shape around_axis(const Shape& shape, int axis);

/// A builder for values that leave out what TTIR broadcasts: each is a scalar, or a tile with 1 for any of its sizes.
/// It folds constants, of which a module has many if no pass has run on it.
class Emitter : public ir::Builder {
 public:
  using Builder::Builder;

  DType dtype(Value value) const { return kernel().type(value).dtype; }
  Shape shape(Value value) const { return kernel().type(value).shape; }
  Value number(DType dtype, double value) { return kernel().constant(dtype, number_from_real(value, dtype)); }
  /// A constant of the type of `like`.
  Value number(Value like, double value) { return number(dtype(like), value); }
  Values constants(const Shape& numbers);

  Value apply(Opcode code, Values operands);
  Value select(Value condition, Value if_true, Value if_false);
  Value convert(Value source, DType to);
  Value convert(Value source, DType to, Round mode);
  Value bitcast(Value source, DType to);
  /// As the type that has that meaning. A true i1 is -1 with a sign.
  Value read(Value source, Reading reading);
  /// The low bits of an integer.
  Value wrap(Value source, DType to);

  /// 0, 1, 2 and so on, along one axis of a tile with `rank`.
  Value positions(int64_t count, int axis = 0, int rank = 1);
  /// If `tile` counts up by one, its first element.
  std::optional<Value> ramp_start(Value tile) const;

  /// With every element that a tensor of `shape` has.
  Value expand(Value source, const Shape& shape);
  /// A tensor of the shape `from`, as one of the shape `to`.
  Value reshape(Value source, const Shape& from, const Shape& to);
  Value transpose(Value source, std::vector<int> order);
  Value window(Value source, int axis, Value offset, int64_t size);
  Value reduce(Opcode combiner, Value source, int axis);
  /// Whether every element is true, as a scalar.
  Value all(Value condition) { return reduce_all(Opcode::min, condition); }

  /// A local tensor that holds `tile`.
  int spill(Value tile);
  /// Without a mask, or with one that is true, every lane is accessed.
  Value gather(int tensor, Values offsets, std::optional<Value> mask = {}, std::optional<Value> fill = {});
  /// A scatter, or an atomic operation. `op` has all its operands but the mask.
  ir::Op masked(ir::Op op, std::optional<Value> mask);

 private:
  ir::ValueMap<Value> ramp_starts_;
};

}  // namespace kw::ttir
