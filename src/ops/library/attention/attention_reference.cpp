// Attention from its definition, one query at a time.
#include "ops/library/attention/attention.h"
#include "ops/library/attention/softmax_average.h"

namespace kw::ops {
namespace {

/// The row-major position of an element, by its layout's letters.
int64_t position_in(std::string_view layout, const Shape& shape, int64_t heads, int64_t b, int64_t head, int64_t token,
                    int64_t channel) {
  int64_t position = 0;
  for (size_t axis = 0; axis < layout.size(); ++axis) {
    const char letter = layout[axis];
    position *= shape[axis];
    position += letter == 'B'   ? b
                : letter == 'N' ? head
                : letter == 'D' ? channel
                : letter == 'H' ? head * (shape[axis] / heads) + channel
                                : token;
  }
  return position;
}

class FusedAttention {
 public:
  explicit FusedAttention(Reference& r)
      : r_(r),
        mode_(r.settings.integer("sparse_mode")),
        before_(r.settings.integer("pre_tokens")),
        after_(r.settings.integer("next_tokens")),
        applies_mask_(r.has("atten_mask") && r.size("applies_mask") != 0),
        is_paged_(r.has("block_table")) {
    std::string both = r.settings.text("input_layout");
    std::ranges::transform(both, both.begin(), ::toupper);
    input_ = both.substr(0, both.find('_'));
    output_ = both.substr(both.find('_') + 1);
    is_packed_ = input_[0] != 'B';
    heads_ = input_ == "BSH" ? r.settings.integer("num_heads") : r["query"].shape[input_.find('N')];
    kv_heads_ = r.settings.integer("num_key_value_heads") > 0 ? r.settings.integer("num_key_value_heads") : heads_;
    for (const std::string name : {"key", "value"})
      if (r.has(name + "_antiquant_scale"))
        dequantised_.emplace(name, dequantised(r[name], r[name + "_antiquant_scale"]));
  }

  void run() {
    for (int64_t i = 0; r_.makes("softmax_lse") && i < r_.result("softmax_lse").count; ++i)
      r_.result("softmax_lse").set_exactly({i}, -HUGE_VAL);
    for (b_ = 0; b_ < (is_packed_ ? r_.size("b") : r_["query"].shape[0]); ++b_) {
      std::tie(query_start_, queries_) = span("actual_seq_lengths", "query", is_packed_);
      std::tie(key_start_, keys_) = span("actual_seq_lengths_kv", "key", is_packed_ && !is_paged_);
      parallel_for_each_index({heads_, queries_}, [&](const Shape& at) { one_query(at[0], at[1]); });
    }
  }

 private:
  std::pair<int64_t, int64_t> span(const char* lengths, const char* tensor, bool is_total) const {
    if (!r_.has(lengths)) return {0, r_[tensor].shape[input_.find('S')]};
    const int64_t start = is_total && b_ > 0 ? r_[lengths].integer(b_ - 1) : 0;
    return {start, r_[lengths].integer(b_) - start};
  }

  bool sees(int64_t head, int64_t i, int64_t j) const {
    const int64_t ahead = j - i - (mode_ >= 3 ? keys_ - queries_ : 0);
    if ((mode_ == 2 || mode_ == 3) && ahead > 0) return false;
    if (mode_ < 2 && !r_.has("atten_mask")) return true;
    if (applies_mask_) {
      const Array& mask = r_["atten_mask"];
      if ((mask.shape.size() == 3 ? mask.broadcast({b_, i, j}) : mask.broadcast({b_, head, i, j})) != 0) return false;
    }
    return mode_ == 1 || (-ahead <= before_ && ahead <= after_);
  }

  std::string_view layout_of_keys(const Array& x) const {
    return !is_paged_ ? std::string_view(input_) : x.shape.size() == 3 ? "BSH" : "BNSD";
  }
  int64_t width(const Array& x) const { return x.shape.back() / (layout_of_keys(x) == "BSH" ? kv_heads_ : 1); }

  Array dequantised(Array codes, const Array& scales) const {
    const std::string_view layout = layout_of_keys(codes);
    const size_t axis = layout.find_first_of("NH");
    const int64_t run = layout == "BSH"
                            ? width(codes)
                            : count_between(codes.shape, static_cast<int>(axis) + 1, static_cast<int>(layout.size()));
    for (int64_t i = 0; i < codes.count; ++i) codes.values[i] *= scales.broadcast({i / run % kv_heads_});
    return codes;
  }
  const Array& cache(const std::string& name) const {
    return dequantised_.contains(name) ? dequantised_.at(name) : r_[name];
  }

  const double* key_row(const Array& x, int64_t head, int64_t j) const {
    const std::string_view layout = layout_of_keys(x);
    const int64_t page = is_paged_ ? x.shape[layout.find('S')] : 0;
    return &x.values.at(position_in(layout, x.shape, kv_heads_,
                                    is_paged_ ? r_["block_table"].integer(b_, j / page) : b_,
                                    head / (heads_ / kv_heads_), is_paged_ ? j % page : key_start_ + j, 0));
  }

  void one_query(int64_t head, int64_t i) {
    const auto place = [&](std::string_view layout, const Indexed& x) {
      return position_in(layout, x.shape, heads_, b_, head, query_start_ + i, 0);
    };
    Shape seen;
    for (int64_t j = 0; j < keys_; ++j)
      if (sees(head, i, j)) seen.push_back(j);
    const auto rows_of = [&](const Array& x) {
      std::vector<const double*> rows(seen.size());
      std::ranges::transform(seen, rows.begin(), [&](int64_t j) { return key_row(x, head, j); });
      return rows;
    };
    std::vector<Channels> parts;
    for (const auto& [query, key] : {std::pair{"query", "key"}, {"query_rope", "key_rope"}})
      if (r_.has(key))
        parts.push_back({r_[query].values.data() + place(input_, r_[query]), rows_of(cache(key)), width(r_[key])});
    const SoftmaxAverage average(scores_of(parts, r_.settings.real("scale")), r_["query"].dtype);
    Result& out = r_.result("attention_out");
    average.store(out, place(output_, out), width(r_["value"]), rows_of(cache("value")));
    if (r_.makes("softmax_lse"))
      r_.result("softmax_lse").set({place(is_packed_ ? "TND" : "BNSD", r_.result("softmax_lse"))}, average.lse());
  }

  Reference& r_;
  int64_t mode_;
  int64_t before_;
  int64_t after_;
  bool applies_mask_;
  bool is_paged_;
  bool is_packed_;
  std::string input_;
  std::string output_;
  int64_t heads_;
  int64_t kv_heads_;
  std::map<std::string, Array> dequantised_;

  // The sequence at hand.
  int64_t b_ = 0;
  int64_t query_start_ = 0;
  int64_t queries_ = 0;
  int64_t key_start_ = 0;
  int64_t keys_ = 0;
};

}  // namespace

void fused_attention_reference(Reference& r) { FusedAttention(r).run(); }

void attention_update_reference(Reference& r) {
  parallel_for(r.size("q"), [&](int64_t q) {
    std::vector<const double*> outs;
    std::vector<Bounded> scores;
    for (int part = 0; r.has("lse" + std::to_string(part)); ++part) {
      const double lse = r["lse" + std::to_string(part)](q);
      if (std::isinf(lse)) continue;
      outs.push_back(r["out" + std::to_string(part)].values.data() + q * r.size("d"));
      scores.emplace_back(lse);
    }
    const SoftmaxAverage average(scores);
    average.store(r.result("merged"), q * r.size("d"), r.size("d"), outs);
    if (r.makes("merged_lse")) r.result("merged_lse").set({q}, average.lse());
  });
}

}  // namespace kw::ops
