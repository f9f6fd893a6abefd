// Scaled and grouped products, which the mixture-of-experts operators are made of.
#pragma once

#include "ops/framework/invocation.h"

namespace kw::ops {

/// y = (x weight + integer bias) * scale * token_scale + float bias, where each group of rows has weights of its own.
struct GroupedProduct {
  Tensor x;                            ///< [rows, k]
  Tensor weight;                       ///< [groups, k, n]
  Tensor y;                            ///< [rows, n]
  std::optional<Tensor> group_list{};  ///< Without it there is one group.
  bool lists_counts = false;           ///< And not running totals.
  std::optional<Tensor> scale{};       ///< [groups, n], as is the bias.
  std::optional<Tensor> token_scale{};
  std::optional<Tensor> bias{};
};
void multiply(Invocation& call, const GroupedProduct& product);

/// An input as a tensor of a logical `shape`, from that shape in ND or NZ, from NZ's storage, or from one whose last
/// axis is cut in two. A last size of -1 is taken from the tensor.
Tensor weights_of(Invocation& call, const char* name, Shape shape);

struct Array;
/// For a reference: the sums of one row with a group's weights.
struct RowProduct {
  RowProduct(const std::vector<double>& row, const Array& weight, bool is_nz_storage, int64_t group, int64_t n);

  std::vector<Sum> sums;
};
std::vector<double> row_of(const Array& matrix, int64_t row);

/// Counts only the experts that have rows.
Cost grouped_cost(const Invocation& call);

/// In the `weight_layout` of the settings.
void make_weights(Generator& g, const char* name, const Shape& shape);
/// A `group_list` that gives every expert as many of the `t` rows.
void share_rows(const Tensor& list, Generator& g);
/// Weights of int8, or of floats over the square root of `k`.
void fill_weights(const Tensor& tensor, Generator& g);
/// Scales that keep the results of int8 products over a size near 1. With none, those of tokens.
Fill dequantising_scales(const char* depth = nullptr);

}  // namespace kw::ops
