// What the operators that rotate channels share.
#pragma once

#include "ops/library/library.h"

namespace kw::ops {

/// Two tiles of [heads, half]: the first and the second channel of each pair.
struct Pairs {
  Value a;
  Value b;

  Pairs rotated(const Pairs& cos, const Pairs& sin) const { return {a * cos.a - b * sin.a, b * cos.b + a * sin.b}; }
};
Pairs halves_of(const Value& x, int64_t half);
/// The last of `at` is the channel.
void store_halves(const TensorRef& y, Indices at, const Pairs& pairs);

/// Its flags are wide, because a launch's key may have no padding.
struct Rotation {
  int64_t half;
  int32_t is_neox = 1;                     ///< Whether channel i is paired with half + i, rather than 2i with 2i + 1.
  int32_t has_angle_for_each_channel = 0;  ///< And not for each pair.
};
/// Rotates `x` [token, head, channel] into `y`, or without `x` does so in place. Each token has a row of `cos` and of
/// `sin`, which is the one that `positions` names if that is passed.
void rotate_heads(Invocation& call, std::vector<Passed> arguments, Rotation rotation);

/// Sets x * cos + y * sin. Many kernels round each product to the type of the result.
void set_turned(Result& out, const Shape& at, const Bounded& x, double cos, const Bounded& y, double sin);

/// Row p holds `first` and then `second` of the angles p * 10000^(-i / half).
Fill angles(double (*first)(double), double (*second)(double));
/// The real angles of early positions and late channels are too small for their sines to count.
HardenFunction harden_rotary;

}  // namespace kw::ops
