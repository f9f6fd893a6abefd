// Selected attention from its definition, in double precision.
#include <algorithm>
#include <cmath>
#include <set>

#include "numeric/index_range.h"
#include "ops/library/attention/selected_attention.h"
#include "ops/library/attention/softmax_average.h"

namespace kw::ops {
namespace {

using Row = std::vector<double>;

class AttentionFormulas {
 public:
  AttentionFormulas(const NamedTensors& inputs, const SelectedAttentionAttributes& attributes)
      : inputs_(inputs),
        attributes_(attributes),
        batch(shape("q")[0]),
        queries(shape("q")[1]),
        heads(shape("q")[2]),
        d(shape("q")[3]),
        r(shape("q_rope")[3]),
        kv_heads(shape("kv_cache")[1] / d) {}

  /// The cache rows of the tokens that query `s` of sequence `b` attends to through KV head `g`.
  std::vector<int64_t> selected_rows(int64_t b, int64_t s, int64_t g) const {
    const int64_t n = shape("indices").back();
    const int64_t list = shape("indices").size() == 4 ? (b * queries + s) * kv_heads + g : b * queries + s;
    std::set<int64_t> indexed;
    for (int64_t i = 0; i < n; ++i) indexed.insert(integer("indices", list * n + i));

    const int64_t visible = integer("seq_lens", b) - queries + 1 + s;
    const int64_t blocks = (visible + attributes_.block_size - 1) / attributes_.block_size;
    std::vector<int64_t> rows;
    for (int64_t token = 0; token < visible; ++token) {
      const int64_t block = token / attributes_.block_size;
      if (blocks > attributes_.front + attributes_.near + n && block >= attributes_.front &&
          block < blocks - attributes_.near && !indexed.contains(block))
        continue;
      const int64_t page = integer("block_table", b * shape("block_table")[1] + token / attributes_.page_size);
      rows.push_back(page * attributes_.page_size + token % attributes_.page_size);
    }
    return rows;
  }

  /// One head's latent part followed by its rotary part.
  Row joined(const char* latent, const char* rotary, int64_t head) const {
    Row row;
    for (int64_t i = 0; i < d; ++i) row.push_back(inputs_.at(latent).get(head * d + i));
    for (int64_t i = 0; i < r; ++i) row.push_back(inputs_.at(rotary).get(head * r + i));
    return row;
  }

  void attend(int64_t head, const std::vector<Row>& keys, Expected& out) const {
    const double scale = attributes_.scale.value_or(1 / std::sqrt(static_cast<double>(d + r)));
    const Row query = joined("q", "q_rope", head);
    std::vector<Bounded> scores;
    std::vector<const double*> values;
    for (const Row& key : keys) {
      Sum score;
      for (int64_t i = 0; i < d + r; ++i) score.add(query[i] * key[i]);
      scores.push_back(score.total() * scale);
      values.push_back(key.data());
    }
    SoftmaxAverage(scores, inputs_.at("q").dtype()).store(out, head * d, d, values);
  }

 private:
  const Shape& shape(const char* name) const { return inputs_.at(name).shape(); }
  int64_t integer(const char* name, int64_t position) const {
    return static_cast<int64_t>(inputs_.at(name).get(position));
  }

  const NamedTensors& inputs_;
  const SelectedAttentionAttributes& attributes_;

 public:
  const int64_t batch, queries, heads, d, r, kv_heads;
};

}  // namespace

Expected selected_attention_reference(const NamedTensors& inputs, const SelectedAttentionAttributes& attributes) {
  const AttentionFormulas op(inputs, attributes);
  Expected out(f32, Row(inputs.at("q").count()));
  out.deviations = out.drifts = out.values;  // before threads would race to make them
  const int64_t group = op.heads / op.kv_heads;
  int64_t head = 0;
  for_each_index({op.batch, op.queries, op.kv_heads}, [&](const Shape& at) {
    std::vector<Row> keys;
    for (const int64_t row : op.selected_rows(at[0], at[1], at[2]))
      keys.push_back(op.joined("kv_cache", "rope_cache", row * op.kv_heads + at[2]));
    for (int64_t i = 0; i < group; ++i) op.attend(head + i, keys, out);
    head += group;
  });
  return out;
}

Cost selected_attention_cost(const NamedTensors& inputs, const SelectedAttentionAttributes& attributes) {
  const AttentionFormulas op(inputs, attributes);
  int64_t keys = 0;
  std::set<std::pair<int64_t, int64_t>> touched;  // row and KV head
  for_each_index({op.batch, op.queries, op.kv_heads}, [&](const Shape& at) {
    for (const int64_t row : op.selected_rows(at[0], at[1], at[2])) {
      ++keys;
      touched.emplace(row, at[2]);
    }
  });
  const DType dtype = inputs.at("q").dtype();
  const int64_t query_heads = op.batch * op.queries * op.heads;
  const int64_t multiply_adds = keys * (op.heads / op.kv_heads) * (2 * op.d + op.r);
  const int64_t bytes =
      (std::ssize(touched) + query_heads) * (op.d + op.r) * size_of(dtype) + query_heads * op.d * size_of(f32);
  return {2 * static_cast<double>(multiply_adds), static_cast<double>(bytes), dtype};
}

}  // namespace kw::ops
