// The kernels of bench/indexing.py. Each takes a matrix, perhaps indices, and its result.
#pragma once

#include <optional>

#include "kernwright/kernwright.h"

inline std::optional<kw::Kernel> indexing_kernel(const std::string& name, int64_t width, int64_t result_width) {
  if (name != "top_k" && name != "cumsum" && name != "gather" && name != "gather_rows") return std::nullopt;
  const int64_t step = std::max<int64_t>(1, 4096 / width);
  kw::Builder k(name);
  auto rows = k.size("rows");
  auto x = k.input("x", kw::f32, {k.size("source_rows"), width});
  std::optional<kw::TensorRef> indices;
  if (name.starts_with("gather"))
    indices = k.input("indices", kw::i64, name == "gather" ? kw::Indices{rows, width} : kw::Indices{rows});
  auto y = k.output("y", kw::f32, {rows, result_width});
  for (auto row : k.parallel(0, rows, step)) {
    const auto tile = [&](const kw::TensorRef& tensor) { return tensor.load({row, 0}, {step, width}); };
    if (!indices)
      y.store({row, 0}, name == "top_k" ? top_k(tile(x), result_width, 1).values : cumsum(tile(x), 1));
    else
      y.store({row, 0}, name == "gather" ? gather(tile(x), tile(*indices), 1)
                                         : x.gather({indices->load({row}, {step}), 0}, {width}));
  }
  return k.finish();
}
