#pragma once

#include <kernwright/kernwright.h>

/// c = a b, at any size, summed in float32.
inline kw::Kernel matmul(kw::DType dtype) {
  constexpr int64_t kTile = 256;
  kw::Builder k("matmul");
  auto m = k.size("m");
  auto n = k.size("n");
  auto depth = k.size("k");
  auto a = k.input("a", dtype, {m, depth});
  auto b = k.input("b", dtype, {depth, n});
  auto c = k.output("c", dtype, {m, n});

  for (auto i : k.parallel(0, m, kTile)) {
    for (auto j : k.parallel(0, n, kTile)) {
      // At the edges the loads are shorter than a tile, so the sum must be too.
      auto total = k.zeros(kw::f32, {kw::upto(kTile, m - i), kw::upto(kTile, n - j)});
      for (auto p : k.range(0, depth, kTile))
        total = matmul(a.load({i, p}, {kTile, kTile}), b.load({p, j}, {kTile, kTile}), total);
      c.store({i, j}, total.to(dtype));
    }
  }
  return k.finish();
}
