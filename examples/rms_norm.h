#pragma once

#include <kernwright/kernwright.h>

/// x / sqrt(mean(x^2) + epsilon) * gamma, over each row.
inline kw::Kernel rms_norm(kw::DType dtype, int64_t width, float epsilon) {
  kw::Builder k("rms_norm");
  auto rows = k.size("rows");
  auto x = k.input("x", dtype, {rows, width});
  auto gamma = k.input("gamma", dtype, {width});
  auto y = k.output("y", dtype, {rows, width});

  for (auto row : k.parallel(0, rows, 8)) {
    auto v = x.load({row, 0}, {8, width}).to(kw::f32);
    auto scale = rsqrt(mean(v * v, -1) + epsilon);
    y.store({row, 0}, (v * scale * gamma.load()).to(dtype));
  }
  return k.finish();
}
