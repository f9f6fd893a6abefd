// FusedInferAttentionScore's layouts, modes and checks, and AttentionUpdate.
#include "ops/library/attention/attention.h"

#include "ops/library/scaled_cache.h"

namespace kw::ops {
namespace {

/// One letter for each axis: Batch, Sequence or Token, head Number, and channel D. H is N and D together.
struct Layout {
  explicit Layout(const Settings& settings) {
    static const std::vector<std::string_view> known{"BSH",       "BSND",     "BNSD",      "TND",       "NTD",
                                                     "BSH_BNSD",  "BSH_NBSD", "BSND_BNSD", "BSND_NBSD", "BNSD_BSND",
                                                     "BNSD_NBSD", "TND_NTD",  "NTD_TND"};
    const std::string_view both = settings.choice("input_layout", known);
    input = both.substr(0, both.find('_'));
    output = both.substr(both.find('_') + 1);
  }
  bool is_packed() const { return input.find('T') != std::string_view::npos; }

  std::string_view input;
  std::string_view output;
};

Shape shape_in(std::string_view layout, int64_t b, int64_t n, int64_t s, int64_t d) {
  Shape shape;
  for (const char letter : layout)
    shape.push_back(letter == 'B' ? b : letter == 'N' ? n : letter == 'D' ? d : letter == 'H' ? n * d : s);
  return shape;
}

Tensor as_bnsd(const Tensor& tensor, std::string_view layout, int64_t heads) {
  if (layout == "BSH") return as_bnsd(split_axis(tensor, 2, heads, tensor.shape()[2] / heads), "BSND", heads);
  if (layout.size() == 3) return as_bnsd(with_axis(tensor, 0), layout == "TND" ? "BSND" : "BNSD", heads);
  const auto axis = [&](char letter) { return static_cast<int64_t>(layout.find(letter)); };
  return layout == "BNSD" ? tensor : permuted(tensor, {axis('B'), axis('N'), axis('S'), 3});
}

/// Checks the tensors, and views them all as BNSD.
class Operands {
 public:
  explicit Operands(const Invocation& call) : layout(call.settings), call_(call) {
    const Settings& settings = call.settings;
    const size_t head_axis = layout.input.find('N');
    const bool is_told = settings.given("num_heads") || head_axis >= call["query"].shape().size();
    heads = is_told ? settings.integer("num_heads", 1) : call["query"].shape()[head_axis];
    kv_heads = settings.integer("num_key_value_heads", 0);
    if (kv_heads == 0) kv_heads = heads;
    if (kv_heads == 0 || heads % kv_heads != 0)
      call.refuse("{} heads cannot share `num_key_value_heads`={} evenly", heads, kv_heads);
  }

  Tensor queries(const char* name) const { return view(name, layout.input, heads, "num_heads"); }
  Tensor keys(const char* name) const {
    const std::string_view pool = rank_of(call_[name]) == 3 ? "BSH" : "BNSD";
    return view(name, call_.has("block_table") ? pool : layout.input, kv_heads, "num_key_value_heads");
  }
  /// From BNSD, with the heads of a group innermost.
  Tensor grouped(const Tensor& bnsd) const {
    return permuted(split_axis(bnsd, 1, kv_heads, heads / kv_heads), {0, 1, 3, 2, 4});
  }

  Layout layout;
  int64_t heads;
  int64_t kv_heads;

 private:
  Tensor view(const char* name, std::string_view order, int64_t count, const char* attribute) const {
    const Shape& shape = call_[name].shape();
    if (shape.size() != order.size() || (order == "BSH" ? shape[2] % count != 0 : shape[order.find('N')] != count))
      call_.refuse_tensor(name,
                          fmt::format("{} with {} heads, as `input_layout` and `{}` say", order, count, attribute));
    return as_bnsd(call_[name], order, count);
  }

  const Invocation& call_;
};

Band band_of(const Invocation& call) {
  const auto limit = [&](const char* name) { return std::clamp(call.settings.integer(name), -kNoLimit, kNoLimit); };
  const auto side = [&](const char* name) { return limit(name) >= INT32_MAX ? kNoLimit : limit(name); };
  const int64_t mode = call.settings.integer("sparse_mode", 0);
  if (mode > 4) call.refuse("`sparse_mode` must be from 0 to 4, not {}", mode);
  if (mode == 1 && !call.has("atten_mask")) call.refuse("`sparse_mode` 1 needs `atten_mask`");
  if (mode == 1 || (mode == 0 && !call.has("atten_mask"))) return {};
  Band band{side("pre_tokens"), side("next_tokens"), mode >= 3};
  if (mode != 2 && mode != 3) return band;
  if (band.after > 0 && band.after != kNoLimit)
    call.refuse("`next_tokens` is {}, but `sparse_mode` {} is causal; mode 4 lets a query see later keys", band.after,
                mode);
  band.after = std::min<int64_t>(band.after, 0);
  return band;
}

/// In modes 2 to 4 Ascend takes a fixed triangle, whatever the lengths. So a square there is that triangle, unless it
/// has just the shape of the scores.
bool is_template(const Settings& settings, const Shape& mask, int64_t queries, int64_t keys) {
  constexpr int64_t kAscendSide = 2048;
  if (settings.integer("sparse_mode") < 2 || mask.size() < 2) return false;
  const int64_t side = mask.back();
  return mask.end()[-2] == side && count_between(mask, 0, static_cast<int>(mask.size()) - 2) == 1 &&
         (side == kAscendSide || side != queries || side != keys);
}

Tensor mask_of(const Invocation& call, const Operands& operands, int64_t batch, int64_t positions) {
  Tensor mask = as_bits(call["atten_mask"]);
  if (rank_of(mask) == 3) mask = with_axis(mask, 1);
  Shape whole = rank_of(mask) < 2 ? Shape() : Shape{batch, operands.heads, mask.shape().end()[-2], mask.shape().back()};
  if (!whole.empty() && whole[2] == 1) whole[2] = positions;
  if (broadcast_shape(mask.shape(), whole) != whole || whole.empty())
    call.refuse_tensor(
        "atten_mask",
        fmt::format("[queries, keys], after a batch of 1 or {0}, or that and 1 or {1} heads", batch, operands.heads));
  return operands.grouped(broadcast_view(mask, whole));
}

int64_t checked_batch(const Invocation& call, const Layout& layout, const Tensor& query, const Tensor& key) {
  const bool is_paged = call.has("block_table");
  if (layout.is_packed() && !call.has("actual_seq_lengths")) call.refuse("{} needs `actual_seq_lengths`", layout.input);
  if ((layout.is_packed() || is_paged) && !call.has("actual_seq_lengths_kv"))
    call.refuse("{} needs `actual_seq_lengths_kv`", is_paged ? "`block_table`" : layout.input);
  const int64_t batch = layout.is_packed() ? call.size("b") : query.shape()[0];
  for (const char* name : {"actual_seq_lengths", "actual_seq_lengths_kv", "block_table"})
    if (call.has(name) && call.size("b") != batch)
      call.refuse_tensor(name, fmt::format("for a batch of {}, as `query` is", batch));
  if (!is_paged && key.shape()[0] != query.shape()[0])
    call.refuse_tensor("key", fmt::format("for a batch of {}, as `query` is", batch));
  const int64_t page = is_paged ? call.settings.integer("block_size", 0) : 0;
  if (is_paged && (key.shape()[2] == 0 || (page != 0 && page != key.shape()[2])))
    call.refuse_tensor("key", page == 0 ? "of blocks that have rows"
                                        : fmt::format("of blocks of {} rows, as `block_size` says", page));
  return batch;
}

void dispatch_fused_attention(Invocation& call) {
  call.settings.choice("inner_precise", {"0"});
  const Operands operands(call);
  const Layout& layout = operands.layout;
  const Tensor query = operands.queries("query"), key = operands.keys("key"), value = operands.keys("value");
  const auto require_like = [&](const char* name, const Tensor& view, const char* other, const Tensor& model) {
    if (!std::equal(view.shape().begin(), view.shape().end() - 1, model.shape().begin()) || view.shape()[3] == 0)
      call.refuse_tensor(name, fmt::format("like `{}` {} but for its channels, of which it needs some", other,
                                           to_string(call[other].shape())));
  };
  require_like("value", value, "key", key);
  if (key.shape()[3] != query.shape()[3] || key.shape()[3] == 0)
    call.refuse_tensor("key", fmt::format("of {} channels a head, as `query` is, and at least one", query.shape()[3]));
  const int64_t batch = checked_batch(call, layout, query, key), positions = query.shape()[2];

  const Tensor out =
      call.output("attention_out", shape_in(layout.output, batch, operands.heads, positions, value.shape()[3]));
  Attention attention{
      .query = operands.grouped(query),
      .key = key,
      .value = value,
      .out = operands.grouped(as_bnsd(out, layout.output, operands.heads)),
      .query_lengths = call.optional("actual_seq_lengths"),
      .key_lengths = call.optional("actual_seq_lengths_kv"),
      .block_table = call.optional("block_table"),
      .key_scale = cache_scales(call, "key", "key_antiquant_scale", query.dtype(), operands.kv_heads),
      .value_scale = cache_scales(call, "value", "value_antiquant_scale", query.dtype(), operands.kv_heads),
      .is_packed = layout.is_packed(),
      .band = band_of(call),
      .scale = call.settings.real("scale")};
  if (call.has("query_rope") != call.has("key_rope")) call.refuse("`query_rope` and `key_rope` go together");
  if (call.has("query_rope")) {
    const Tensor query_rope = operands.queries("query_rope"), key_rope = operands.keys("key_rope");
    require_like("query_rope", query_rope, "query", query);
    require_like("key_rope", key_rope, "key", key);
    if (key_rope.shape()[3] != query_rope.shape()[3]) call.refuse_tensor("key_rope", "as wide a head as `query_rope`");
    attention.query_rope = operands.grouped(query_rope);
    attention.key_rope = key_rope;
  }
  if (call.settings.flag("softmax_lse_flag")) {
    const std::string_view order = layout.is_packed() ? "TND" : "BNSD";
    attention.lse = operands.grouped(as_bnsd(
        call.output("softmax_lse", shape_in(order, batch, operands.heads, positions, 1)), order, operands.heads));
  }
  if (call.has("atten_mask")) {
    const Tensor& mask = call["atten_mask"];
    const int64_t keys = call.has("block_table") ? positions : key.shape()[2];
    const bool is_a_template = is_template(call.settings, mask.shape(), positions, keys);
    call.bindings().bind("applies_mask", is_a_template ? 0 : 1);
    if (is_a_template)
      require_causal_template(call, call.reshape(as_bits(mask), {mask.shape().back(), mask.shape().back()}));
    else
      attention.mask = mask_of(call, operands, batch, positions);
  }
  attend(call, attention);
}

void dispatch_attention_update(Invocation& call) {
  const std::vector<Tensor> lses = call.list("lse"), outs = call.list("out");
  if (lses.size() != outs.size()) call.refuse("`lse` has {} tensors, but `out` has {}", lses.size(), outs.size());
  const bool gives_lse = call.settings.choice("update_type", {"0", "1"}) == "1";
  call.launch(merge_kernel, call.declared({}, gives_lse), capacity_for(call.size("d")));
}

/// The pairs of a query and a key that it sees, for each head, and the queries and keys of all heads.
Quantities measure_attention(const Invocation& call) {
  const Operands operands(call);
  const Tensor query = operands.queries("query"), key = operands.keys("key");
  const Band band = band_of(call);
  const auto length = [&](const char* name, int64_t b, bool is_total, int64_t otherwise) {
    return call.has(name) ? static_cast<int64_t>(call[name].get(b) - (is_total && b > 0 ? call[name].get(b - 1) : 0))
                          : otherwise;
  };
  const bool is_packed = operands.layout.is_packed();
  int64_t pairs = 0, all_queries = 0, all_keys = 0;
  for (int64_t b = 0; b < checked_batch(call, operands.layout, query, key); ++b) {
    const int64_t queries = length("actual_seq_lengths", b, is_packed, query.shape()[2]);
    const int64_t keys = length("actual_seq_lengths_kv", b, is_packed && !call.has("block_table"), key.shape()[2]);
    for (int64_t i = band.aligns_ends ? keys - queries : 0, end = i + queries; i < end; ++i)
      pairs += std::max<int64_t>(std::min(i + band.after + 1, keys) - std::max<int64_t>(i - band.before, 0), 0);
    all_queries += queries * operands.heads;
    all_keys += keys * operands.kv_heads;
  }
  return {{"pairs", static_cast<double>(pairs) * static_cast<double>(operands.heads)},
          {"queries", all_queries},
          {"keys", all_keys},
          {"values", call["key"].data() == call["value"].data() ? 0 : all_keys},
          {"dk", query.shape()[3]},
          {"dv", operands.keys("value").shape()[3]},
          {"r", call.has("query_rope") ? operands.queries("query_rope").shape()[3] : 0}};
}

void generate_attention(Generator& g) {
  const Layout layout(g.settings);
  const int64_t b = g.size("b"), heads = g.size("num_heads"), page = g.size("block_size");
  const int64_t kv_heads = g.size("num_key_value_heads") > 0 ? g.size("num_key_value_heads") : heads;
  const Shape queries = lengths_of(g, "queries"), keys = lengths_of(g, "keys");
  const auto longest = [](const Shape& lengths) { return lengths.empty() ? 0 : std::ranges::max(lengths); };
  const auto room = [&](const Shape& lengths) {
    return layout.is_packed() ? std::reduce(lengths.begin(), lengths.end()) : longest(lengths);
  };
  if (page == 0 && g.wants("block_table")) fail("fused_attention: `with` names `block_table`, so set `block_size` too");
  if (g.size("r") == 0 && (g.wants("query_rope") || g.wants("key_rope")))
    fail("fused_attention: `with` names the rotary parts, so set their width `r` too");
  const int64_t width = page > 0 ? ceil_div(longest(keys), page) : 0;
  const auto make = [&](const char* query, const char* key, int64_t channels) {
    if (query != nullptr) g.make(query, shape_in(layout.input, b, heads, room(queries), channels));
    g.make(key, page > 0 ? shape_in(g.settings.choice("pool_layout", {"BNSD", "BSH"}), b * width + 1, kv_heads, page,
                                    channels)
                         : shape_in(layout.input, b, kv_heads, room(keys), channels));
  };
  make("query", "key", g.size("dk"));
  make(nullptr, "value", g.size("dv"));
  if (g.size("r") > 0) make("query_rope", "key_rope", g.size("r"));
  if (g.wants("atten_mask")) g.make("atten_mask", {b, 1, longest(queries), longest(keys)});
  if (page > 0) g.make("block_table", {b, width});
  generate_cache_scales(g, "key_antiquant_scale", "value_antiquant_scale");
}

Fill lengths(const char* name) {
  return [=](const Tensor& tensor, Generator& g) {
    Shape values = lengths_of(g, name);
    if (Layout(g.settings).is_packed() && (name == std::string_view("queries") || g.size("block_size") == 0))
      std::partial_sum(values.begin(), values.end(), values.begin());
    fill_from(tensor, values);
  };
}

void fill_mask(const Tensor& mask, Generator& g) {
  const int64_t side = mask.shape().back();
  if (!is_template(g.settings, mask.shape(), side, side)) return integers(0, 1)(mask, g);
  for (int64_t i = 0; i < mask.count(); ++i) mask.set(i, i % side > i / side ? 1 : 0);
}

}  // namespace

void fill_block_table(const Tensor& table, Generator& g) {
  fill_distinct(table, g.random(), g.tensors.at("key").shape()[0]);
}

double scale_of(const Settings& settings, int64_t width) {
  return settings.given("scale") ? settings.real("scale") : 1 / std::sqrt(static_cast<double>(width));
}

std::vector<Operator> attention_operators() {
  return {
      {.name = "fused_attention",
       .kernel_types = {"FusedInferAttentionScore"},
       .summary = "Attention for prefill and decode, with grouped heads, MLA's rotary parts and a paged cache.",
       .inputs = {{"query: F[*]", "in the input layout"},
                  {"key: K[*]",
                   "the same, or with a block table [blocks, kv_heads, block_size, d] or [blocks, block_size, "
                   "kv_heads*d]; K is "
                   "F, or with scales int8, float8_e4m3fn or float8_e5m2",
                   fill_cache},
                  {"value: K[*]", "like key, but of any width", fill_cache},
                  {"atten_mask?: M[*]",
                   "nonzero hides a key: [queries or 1, keys], perhaps after a batch axis and a head axis; in modes "
                   "2 to 4 it may instead be Ascend's causal template",
                   fill_mask},
                  {"actual_seq_lengths?: I[b]", "of the queries; running totals with T in the layout",
                   lengths("queries")},
                  {"actual_seq_lengths_kv?: I[b]",
                   "of the keys; running totals with T in the layout, unless they are paged", lengths("keys")},
                  {"block_table?: J[b, width]", "each sequence's blocks", fill_block_table},
                  {"query_rope?: F[*]", "more channels of the queries"},
                  {"key_rope?: F[*]", "more channels of the keys"},
                  {"key_antiquant_scale?: G[scales]", "multiplies 8-bit keys: one, or one for each KV head",
                   fill_cache_scales},
                  {"value_antiquant_scale?: G[scales]", "the same for the values", fill_cache_scales}},
       .outputs = {{"attention_out: F[*]", "in the output layout; 0 for a query that sees no key or pads its sequence"},
                   {"softmax_lse?: float32[*]",
                    "with softmax_lse_flag: [T, N, 1] or [B, N, S, 1]; -inf for those queries"}},
       .attributes = {{"num_heads?: int", "needed only for BSH"},
                      {"num_key_value_heads: int = 0", "0 means num_heads"},
                      {"scale: float = 1", "of the scores"},
                      {"input_layout: str = BSH",
                       "BSH, BSND, BNSD, TND or NTD; or INPUT_OUTPUT, such as BNSD_NBSD or TND_NTD"},
                      {"sparse_mode: int = 0",
                       "0: all keys, or the mask within the band; 1: the mask; 2: causal from the top left; 3: causal "
                       "from the bottom right; 4: the band from there"},
                      {"pre_tokens: int = 2147483647",
                       "keys in the band before a query's own; for modes 2 to 4, and mode 0 with a mask"},
                      {"next_tokens: int = 2147483647",
                       "keys in the band after it; for the same modes, and at most 0 in the causal ones"},
                      {"block_size: int = 0", "with a block table: 0, or the rows in a block of the keys"},
                      {"softmax_lse_flag: bool = false", "also give softmax_lse", "attributes.softmax_lse.has_value()"},
                      {"inner_precise: int = 0", "no other is supported"}},
       .example = "b=1 queries=1024 keys=2048 dk=128 dv=128 r=0 pool_layout=BNSD scales=1 "
                  "with=actual_seq_lengths,actual_seq_lengths_kv num_heads=64 "
                  "num_key_value_heads=8 scale=0.0884 input_layout=TND sparse_mode=3",
       .ascend_slots =
           "query key value pse_shift atten_mask actual_seq_lengths actual_seq_lengths_kv dequant_scale1 quant_scale1 "
           "dequant_scale2 quant_scale2 quant_offset2 antiquant_scale antiquant_offset block_table query_padding_size "
           "kv_padding_size key_antiquant_scale key_antiquant_offset value_antiquant_scale value_antiquant_offset "
           "key_shared_prefix value_shared_prefix actual_shared_prefix_len query_rope key_rope "
           "key_rope_antiquant_scale dequant_scale_query learnable_sink q_start_idx kv_start_idx",
       .cpp_parameters = "query key value attention_out FusedAttentionAttributes{input_layout num_heads "
                         "num_key_value_heads scale sparse_mode pre_tokens next_tokens atten_mask actual_seq_lengths "
                         "actual_seq_lengths_kv block_table query_rope key_rope softmax_lse key_antiquant_scale "
                         "value_antiquant_scale}",
       .dispatch = dispatch_fused_attention,
       .reference = fused_attention_reference,
       .flops = "2*pairs*dk+2*pairs*dv+2*pairs*r+5*pairs",
       .reads = "query=queries*dk query_rope=queries*r key=keys*dk key_rope=keys*r value=values*dv atten_mask=0",
       .writes = "attention_out=queries*dv",
       .matmul_operand = "query",
       .measure = measure_attention,
       .generate = generate_attention,
       .harden = harden_fused_attention},
      {.name = "attention_update",
       .kernel_types = {"AttentionUpdate"},
       .summary = "Merges the results of attention over disjoint keys.",
       .inputs = {{"lse+: float32[q]", "a part whose lse is infinite is empty", normal(3)}, "out+: F[q, d]"},
       .outputs = {"merged: F[q, d]", {"merged_lse?: float32[q]", "with update_type 1"}},
       .attributes = {{"update_type: int", "0 or 1", "attributes.merged_lse.has_value()"}},
       .example = "q=65536 d=128 parts=2 dtype=float32 update_type=1",
       .dispatch = dispatch_attention_update,
       .reference = attention_update_reference,
       .flops = "2*#out+5*#lse",
       .harden = harden_attention_parts},
  };
}

}  // namespace kw::ops
