#pragma once

#include <kernwright/kernwright.h>

/// The softmax of each row, for any number of rows and any width up to `max_width`.
inline kw::Kernel softmax(kw::DType dtype, int64_t max_width) {
  kw::Builder k("softmax");
  auto rows = k.size("rows");
  auto width = k.size("width");
  auto x = k.input("x", dtype, {rows, width});
  auto y = k.output("y", dtype, {rows, width});
  k.require(width <= max_width, "a row has {} elements, but this kernel takes at most {}", {width, max_width});

  for (auto row : k.parallel(0, rows, 8)) {
    // The tile stops at the edges of x, and every operation follows it, so nothing needs a mask.
    auto v = x.load({row, 0}, {8, max_width}).to(kw::f32);
    auto e = exp(v - amax(v, -1));
    y.store({row, 0}, (e * (1 / sum(e, -1))).to(dtype));
  }
  return k.finish();
}
