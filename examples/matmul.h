#pragma once

#include <kernwright/kernwright.h>

/// c = a b, at any size, summed in float32, in tiles of any size.
inline kw::Kernel matmul(kw::DType dtype, int64_t rows = 256, int64_t columns = 256, int64_t step = 256) {
  kw::Builder k("matmul");
  auto m = k.size("m");
  auto n = k.size("n");
  auto depth = k.size("k");
  auto a = k.input("a", dtype, {m, depth});
  auto b = k.input("b", dtype, {depth, n});
  auto c = k.output("c", dtype, {m, n});

  for (auto i : k.parallel(0, m, rows)) {
    for (auto j : k.parallel(0, n, columns)) {
      // At the edges the loads are shorter than a tile, so the sum must be too.
      auto total = k.zeros(kw::f32, {kw::upto(rows, m - i), kw::upto(columns, n - j)});
      for (auto p : k.range(0, depth, step))
        total = matmul(a.load({i, p}, {rows, step}), b.load({p, j}, {step, columns}), total);
      c.store({i, j}, total.to(dtype));
    }
  }
  return k.finish();
}
