// Scaled and grouped matmuls, which the mixture-of-experts operators are made of.
#pragma once

#include "ops/library/matmul/matmul.h"

namespace kw::ops {

/// y = (x weight + integer bias) * scale * token_scale + float bias, where each group of rows has weights of its own.
struct GroupedMatmul {
  Tensor x;                            ///< [rows, k]
  Tensor weight;                       ///< [groups, k, n]
  Tensor y;                            ///< [rows, n]
  std::optional<Tensor> group_list{};  ///< Without it there is one group.
  bool lists_counts = false;           ///< And not running totals.
  std::optional<Tensor> scale{};       ///< [groups, n], as is the bias.
  std::optional<Tensor> token_scale{};
  std::optional<Tensor> bias{};
};
void multiply(Invocation& call, const GroupedMatmul& gemm);

/// Gives a table of each tile of rows of `x`: its group in `weight`, its first row and its rows. And how many there
/// are.
std::pair<TensorRef, Value> list_row_tiles(Builder& k, const Parameters& p, const MatmulTiles& tile, bool lists_counts);

/// An input as a tensor of a logical `shape`, from that shape in ND or NZ, from NZ's storage, or from one whose last
/// axis is cut in two. A last size of -1 is taken from the tensor.
Tensor weights_of(Invocation& call, const char* name, Shape shape);

/// The `rows` that are in a group, and the experts that are `active`, in that they have some.
Quantities measure_groups(const Invocation& call);

/// In the `weight_layout` of the settings.
void make_weights(Generator& g, const char* name, const Shape& shape);
/// A `group_list` that gives every expert as many of the `t` rows.
void share_rows(const Tensor& list, Generator& g);
/// Weights of int8, or of floats over the square root of `k`.
void fill_weights(const Tensor& tensor, Generator& g);
/// Scales that keep the results of int8 matmuls over the size `k` near 1. With none, those of tokens.
Fill dequantising_scales(const char* k = nullptr);
/// An integer bias as large as the sums, and groups of different sizes, of which one is empty.
HardenFunction harden_scaled_matmul;

}  // namespace kw::ops
