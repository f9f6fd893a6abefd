#include "reference.h"

#include <algorithm>
#include <numeric>

#include "numeric/index_range.h"
#include "numeric/number.h"

namespace kw::pypto {
namespace {

using Row = std::vector<double>;
constexpr double kTolerance = 5e-4;

/// The cache rows that count for query `j` of sequence `i`.
Shape counted_rows(const NamedTensors& inputs, const AttentionAttributes& attributes, int64_t i, int64_t j) {
  const auto [scale, front, near, block, page] = attributes;
  const auto integer = [&](const char* name, int64_t position) {
    return static_cast<int64_t>(inputs.at(name).get(position));
  };
  const int64_t queries = inputs.at("q").shape()[1];
  const int64_t n = inputs.at("indices").shape()[2];
  const int64_t slots = front + near + n;
  const int64_t length = integer("seq_lens", i);
  const int64_t blocks = (length - queries + 1 + j - kCompressedBlock + block) / block;
  Shape rows;
  int64_t count = -(queries - 1 - j);
  for (int64_t slot = 0; slot < slots; ++slot) {
    int64_t chosen = slot;
    if (slot >= front)
      chosen = slot > n ? blocks + slot + front - slots - 1 : integer("indices", (i * queries + j) * n + slot - front);
    const int64_t token = chosen * block;
    const int64_t first =
        integer("block_table", i * inputs.at("block_table").shape()[1] + token / page) * page + token % page;
    for (int64_t row = first; row < first + block; ++row) rows.push_back(row);
    count += std::min<int64_t>(block, length - token);
  }
  rows.resize(std::max<int64_t>(count, 0));
  return rows;
}

Row joined(const Tensor& latent, const Tensor& rotary, int64_t head, int64_t d, int64_t r) {
  Row row;
  for (int64_t i = 0; i < d; ++i) row.push_back(latent.get(head * d + i));
  for (int64_t i = 0; i < r; ++i) row.push_back(rotary.get(head * r + i));
  return row;
}

}  // namespace

ops::Expected attention_reference(const NamedTensors& inputs, const AttentionAttributes& attributes) {
  const Tensor& q = inputs.at("q");
  const int64_t d = q.shape()[3];
  const int64_t r = inputs.at("q_rope").shape()[3];
  const int64_t kv_heads = inputs.at("kv_cache").shape()[1] / d;
  ops::Expected out(f32, Row(q.count()));
  int64_t head = 0;
  for_each_index({q.shape()[0], q.shape()[1], kv_heads}, [&](const Shape& at) {
    std::vector<Row> keys;
    for (const int64_t row : counted_rows(inputs, attributes, at[0], at[1]))
      keys.push_back(joined(inputs.at("kv_cache"), inputs.at("rope_cache"), row * kv_heads + at[2], d, r));
    for (const int64_t end = head + q.shape()[2] / kv_heads; head < end; ++head) {
      const Row query = joined(q, inputs.at("q_rope"), head, d, r);
      Row weights;
      for (const Row& key : keys)
        weights.push_back(attributes.scale * std::transform_reduce(query.begin(), query.end(), key.begin(), 0.0));
      const double largest = keys.empty() ? 0 : std::ranges::max(weights);
      for (double& weight : weights) weight = std::exp(weight - largest);
      const double total = std::reduce(weights.begin(), weights.end());
      for (size_t t = 0; t < keys.size(); ++t) {
        const double probability = number_from_real(weights[t] / total, q.dtype()).real();
        for (int64_t i = 0; i < d; ++i) out.values[head * d + i] += probability * keys[t][i];
      }
    }
  });
  for (int64_t i = 0; i < q.count(); ++i) out.set(i, ops::Bounded::within(out.values[i], kTolerance));
  return out;
}

ops::Quantities measure_attention(const NamedTensors& inputs, const AttentionAttributes& attributes) {
  const Shape& q = inputs.at("q").shape();
  int64_t keys = 0;
  for_each_index({q[0], q[1]},
                 [&](const Shape& at) { keys += std::ssize(counted_rows(inputs, attributes, at[0], at[1])); });
  return {{"pairs", keys * q[2]}, {"keys", keys * (inputs.at("kv_cache").shape()[1] / q[3])}};
}

}  // namespace kw::pypto
