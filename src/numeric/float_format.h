#pragma once

#include <cstdint>

#include "kernwright/dtype.h"

namespace kw {

/// An IEEE-style binary format. Encoding uses integers alone, so it rounds once and the same on every machine.
struct FloatFormat {
  int exponent_bits;
  int mantissa_bits;

  uint32_t encode(double value) const;
  uint32_t encode(int64_t value) const;
  double decode(uint32_t code) const;
};

FloatFormat format_of(DType dtype);

}  // namespace kw
