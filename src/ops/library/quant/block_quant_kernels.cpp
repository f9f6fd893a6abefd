#include <cmath>

#include "kernwright/language.h"
#include "ops/framework/bounded.h"
#include "ops/library/quant/block_quant.h"
#include "target/matmul_blocking.h"

namespace kw::ops {
namespace {

constexpr int32_t kExponentBits = 0x7F800000;

/// As integers, magnitudes keep their order, and NaN ranks above infinity.
Value magnitude_bits(const Value& x) { return x.to(f32).bitcast(i32) & INT32_MAX; }

/// The 950's divider takes a subnormal for a zero of the same sign.
Value flushed(const Value& x) { return where(abs(x) < kLeastNormal, x * 0, x); }

/// One family's arithmetic. It works alike on one block's numbers and on a tile of many.
struct Arithmetic {
  Value scale(const Value& largest) const {
    if (is_a2) return minimum(largest * (1.0F / 127), 1 / min_scale);
    auto s = flushed(largest / greatest_code);
    s = where(s < INFINITY, minimum(s, flushed(1 / min_scale)), s);
    if (!power_of_two) return s;
    auto rounded = ((maximum(s, kLeastNormal).bitcast(i32) + 0x7FFFFF) & kExponentBits).bitcast(f32);
    return where(s < INFINITY, rounded, s);
  }

  /// What the elements are divided by, or on A2 multiplied by.
  Value factor(const Value& largest) const { return is_a2 ? maximum(1 / largest * 127, min_scale) : scale(largest); }

  /// Stores the codes of `x`, where `least` is the least of its factors.
  void quantise(Builder& k, const Value& x, const Value& factor, const Value& least,
                const std::function<void(const Value&)>& store) const {
    const auto finish = [&](const Value& scaled) { store(scaled.to(y_type, round_mode_for(y_type), Saturation::on)); };
    if (is_a2) return finish(x.to(f32) * factor);
    // Over any larger scale a subnormal rounds to zero by itself.
    k.when(
        x_type == f16 || least >= 0x1p-100, [&] { finish(x.to(f32) / factor); },
        [&] { finish(flushed(x.to(f32)) / factor); });
  }

  DType x_type, y_type;
  bool is_a2;
  float greatest_code;
  bool power_of_two;
  Value min_scale;
};

struct Tensors {
  TensorRef x, y, scale;
};

/// Blocks of one row: a few rows advance side by side, and share the arithmetic on their scales.
void quantise_rows(Builder& k, const Tensors& t, const Arithmetic& arithmetic, int64_t width) {
  constexpr int64_t kRows = 8;
  const int64_t span = 64 * width;
  for (auto b : k.parallel(t.x.size(0))) {
    for (auto i : k.parallel(0, t.x.size(1), kRows)) {
      for (auto first : k.parallel(0, t.x.size(2), span)) {
        for (auto j : k.range(first, minimum(first + span, t.x.size(2)), width)) {
          auto x = t.x.load({b, i, j}, {kRows, width});
          auto largest = amax(magnitude_bits(x), 1).bitcast(f32);
          t.scale.store({b, i, j / width}, arithmetic.scale(largest));
          auto factor = arithmetic.factor(largest);
          arithmetic.quantise(k, x, factor, amin(factor, 0).item(),
                              [&](const Value& codes) { t.y.store({b, i, j}, codes); });
        }
      }
    }
  }
}

/// Taller blocks: several side by side are read along their rows, once for their scales and again from the cache.
void quantise_strips(Builder& k, const Tensors& t, const Arithmetic& arithmetic, BlockSize block) {
  const int64_t span = block.columns * std::max<int64_t>(1, int64_t{64} * 1024 / (block.rows * block.columns));
  for (auto b : k.parallel(t.x.size(0))) {
    for (auto i : k.parallel(0, t.x.size(1), block.rows)) {
      for (auto j : k.parallel(0, t.x.size(2), span)) {
        const Dim columns = upto(span, t.x.size(2) - j);
        auto by_column = k.zeros(i32, {columns});
        for (auto row : k.range(i, minimum(i + block.rows, t.x.size(1))))
          by_column = maximum(by_column, magnitude_bits(t.x.load({b, row, j}, {columns})));

        auto factors = k.full(f32, {columns}, 1);
        for (auto start : k.range(0, by_column.extent(0), block.columns)) {
          auto largest = amax(by_column.slice({start}, {block.columns}), 0).item().bitcast(f32);
          t.scale.store({b, i / block.rows, (j + start) / block.columns}, arithmetic.scale(largest));
          factors = where(k.iota(columns, i32) >= start.to(i32), arithmetic.factor(largest), factors);
        }
        arithmetic.quantise(k, t.x.load({b, i, j}, {block.rows, columns}), factors, amin(factors, 0).item(),
                            [&](const Value& codes) { t.y.store({b, i, j}, codes); });
      }
    }
  }
}

}  // namespace

Kernel block_quant_kernel(DType x, DType y, BlockSize block, Family family, float greatest_code, bool power_of_two) {
  Builder k("block_quant");
  auto batch = k.size("batch"), m = k.size("m"), n = k.size("n");
  const Arithmetic arithmetic{x, y, family == Family::a2, greatest_code, power_of_two, k.scalar("min_scale", f32)};
  const Tensors tensors{k.input("x", x, {batch, m, n}), k.output("y", y, {batch, m, n}),
                        k.output("scale", f32, {batch, k.size("block_rows"), k.size("block_columns")})};
  block.rows == 1 ? quantise_rows(k, tensors, arithmetic, block.columns)
                  : quantise_strips(k, tensors, arithmetic, block);
  return k.finish();
}

Kernel block_dequant_kernel(DType y_type, DType out_type, BlockSize block) {
  constexpr int64_t kRows = 4;  // it divides every height of block but 1
  Builder k("block_dequant");
  auto batch = k.size("batch"), m = k.size("m"), n = k.size("n");
  auto y = k.input("y", y_type, {batch, m, n});
  auto scale = k.input("scale", f32, {batch, k.size("block_rows"), k.size("block_columns")});
  auto out = k.output("out", out_type, {batch, m, n});
  for (auto b : k.parallel(batch)) {
    for (auto i : k.parallel(0, m, kRows)) {
      for (auto j : k.range(0, n, block.columns)) {
        auto scales = scale.load({b, i / block.rows, j / block.columns}, {block.rows == 1 ? kRows : 1, 1});
        out.store({b, i, j}, (y.load({b, i, j}, {kRows, block.columns}).to(f32) * scales).to(out_type));
      }
    }
  }
  return k.finish();
}

Kernel block_matmul_kernel(DType a_type, DType w_type, DType out_type, TileSide rows_of_tile) {
  const int64_t tile_rows = rows_of_tile;
  // For few rows, a few lines of weights stream from end to end. For more, a wide tile repays packing the rows.
  const bool few = tile_rows <= kFewRows;
  const int64_t tile_columns = few ? 8 : 4 * kMatmulBlock;
  Builder k("block_matmul");
  auto m = k.size("m"), n = k.size("n"), inner = k.size("k"), blocks = k.size("k_blocks");
  auto a = k.input("a", a_type, {m, inner});
  auto a_scale = k.input("a_scale", f32, {m, blocks});
  auto w = k.input("w", w_type, {n, inner});
  auto w_scale = k.input("w_scale", f32, {k.size("n_blocks"), blocks});
  auto out = k.output("out", out_type, {m, n});
  for (auto j : k.parallel(0, n, tile_columns)) {
    for (auto i : k.parallel(0, m, tile_rows)) {
      const Dim rows = upto(tile_rows, m - i), columns = upto(tile_columns, n - j);
      auto accumulator = k.zeros(f32, few ? Dims{rows, columns} : Dims{columns, rows});
      for (auto block : k.range(blocks)) {
        auto x = a.load({i, block * kMatmulBlock}, {rows, kMatmulBlock});
        auto y = w.load({j, block * kMatmulBlock}, {columns, kMatmulBlock});
        auto by_row = a_scale.load({i, block}, {rows, 1});
        auto by_column = k.full(f32, {columns}, w_scale.at({j / kMatmulBlock, block}));
        for (int64_t start = kMatmulBlock; start < tile_columns; start += kMatmulBlock)
          by_column = where(k.iota(columns, i32) >= start,
                            w_scale.at({minimum(j + start, n - 1) / kMatmulBlock, block}), by_column);
        accumulator +=
            few ? matmul(x, y.transpose()).to(f32) * by_row * by_column
                : matmul(y, x.transpose()).to(f32) * by_row.transpose() * by_column.reshape({tile_columns, 1});
      }
      out.store({i, j}, (few ? accumulator : accumulator.transpose()).to(out_type));
    }
  }
  return k.finish();
}

}  // namespace kw::ops
