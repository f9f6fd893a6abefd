// The branches of Native Sparse Attention beside selected_attention, on the same paged latent cache, and their gate.
#include "ops/library/attention/attention.h"
#include "ops/library/attention/softmax_average.h"

namespace kw::ops {
namespace {

constexpr int64_t kMostWeightsInBlock = 1024;

void compress_kernel(Builder& k, const Parameters& p, int64_t block, int64_t d) {
  const TensorRef &cache = p["kv_cache"], &compressed = p["compressed"];
  const Value &stride = p.number("stride"), &page = p.number("page_size");
  const auto complete = [&](const Value& tokens) { return where(tokens < block, 0, (tokens - block) / stride + 1); };
  for (auto b : k.range(compressed.size(0))) {
    auto length = p["seq_lens"].at({b});
    k.require(length >= 0 && complete(length) <= compressed.size(1),
              "`seq_lens`[{}] is {}, but `compressed` has room for {} blocks", {b, length, compressed.size(1)});
    for (auto entry : k.range(complete(length - p.number("new_tokens")) * stride / page, (length + page - 1) / page))
      page_at(k, p["block_table"], b, entry, cache.size(0) / page);
  }
  for (auto b : k.range(compressed.size(0))) {
    auto length = p["seq_lens"].at({b});
    for (auto i : k.parallel(complete(length - p.number("new_tokens")), complete(length))) {
      auto tokens = k.iota(block) + i * stride;
      auto rows = p["block_table"].gather({b, tokens / page}).to(i64) * page + tokens % page;
      for (auto g : k.range(p["weights"].size(1))) {
        auto weights = p["weights"].load({0, g}, {block, 1}, Bounds::exact).to(f32);
        compressed.store({b, i, g * d},
                         sum(cache.gather({rows, g * d}, {fixed(d)}).to(f32) * weights, 0).to(cache.dtype()));
      }
    }
  }
}

struct Compression {
  int64_t group;
  int64_t d;
  int64_t r;
  int64_t keys;  ///< A capacity, as is the next.
  int64_t blocks;
  int64_t length;  ///< Of a compressed block, in strides.
  int64_t size;    ///< Of a block that can be selected, in strides.
  int64_t n;
  /// Whether blocks are chosen in a loop of their own, so that threads can share the heads of one query.
  int64_t chooses_later;
  int64_t is_for_gpu;

  bool covers(const Compression& other) const {
    const auto meaning = [](const Compression& c) { return std::tie(c.group, c.d, c.r, c.length, c.size, c.n); };
    return keys >= other.keys && blocks >= other.blocks && meaning(*this) == meaning(other);
  }
};

/// How many strides compressed block `offset` shares with the selectable block that starts at stride 0.
int64_t shared_strides(const Compression& c, int64_t offset) {
  return std::min(offset + c.length, c.size) - std::max<int64_t>(offset, 0);
}

/// A query of a group of heads.
struct Query {
  Value b, s, g;
  Value visible;  ///< Tokens.
  Value count;    ///< Compressed blocks.
};

void for_each_query(Builder& k, const Parameters& p, const Compression& c,
                    const std::function<void(const Query&)>& body) {
  for (auto b : k.parallel(p["q"].size(0))) {
    for (auto s : k.parallel(p["q"].size(1))) {
      for (auto g : k.parallel(p["indices"].size(2))) {
        auto length = p["seq_lens"].at({b});
        auto visible = maximum(length - p["q"].size(1) + 1 + s, 0);
        auto count = maximum(visible / p.number("stride") - c.length + 1, 0);
        k.require(length >= 0 && count <= p["kv"].size(1), "`seq_lens`[{}] is {}, but `kv` has {} compressed blocks",
                  {b, length, p["kv"].size(1)});
        body({b, s, g, visible, count});
      }
    }
  }
}

/// Stores the result, and gives the weights.
Value attend_to_compressed(Builder& k, const Parameters& p, const Compression& c, const Query& at) {
  const Dim keys = upto(c.keys, at.count);
  const Indices heads{at.b, at.s, at.g * c.group, 0};
  auto query = concatenate({p["q"].load(heads, {c.group, c.d}, Bounds::exact),
                            p["q_rope"].load(heads, {c.group, fixed(c.r)}, Bounds::exact)},
                           1);
  auto values = p["kv"].load({at.b, 0, at.g * c.d}, {keys, c.d}, Bounds::exact);
  auto key = concatenate({values, p["rope"].load({at.b, 0, at.g * c.r}, {keys, fixed(c.r)}, Bounds::exact)}, 1);
  auto weights = softmax_of(matmul(query, key.transpose()) * p.number("scale"));
  p["out"].store(heads, weigh_values(weights, values, k.zeros(f32, {c.group, c.d}), c.is_for_gpu != 0));
  return weights;
}

void choose_blocks(Builder& k, const Parameters& p, const Compression& c, const Query& at, const Value& weights) {
  const Value &stride = p.number("stride"), &front = p.number("front");
  // A zero at the end stands for the compressed blocks that are not there.
  const TensorRef attended = k.local("attended", f32, {c.keys + 1});
  attended.store({0}, sum(weights, 0).reshape({c.keys}));
  attended.store({at.count}, k.zeros(f32, {1}));
  auto blocks = (at.visible + stride * c.size - 1) / (stride * c.size);
  auto candidates = k.iota(upto(c.blocks, blocks - p.number("near") - front), i32) + front.to(i32);
  auto importance = k.zeros(f32, {candidates.dim(0)});
  for (int64_t offset = 1 - c.length; offset < c.size; ++offset) {
    auto place = candidates * c.size + offset;
    auto there = where(place >= 0 && place < at.count.to(i32), place, at.count.to(i32));
    importance = importance + attended.gather({there}, {}) * shared_strides(c, offset);
  }
  p["indices"].store({at.b, at.s, at.g, 0}, k.full(i32, {c.n}, -1));
  p["indices"].store({at.b, at.s, at.g, 0}, top_k(importance, std::min(c.n, c.blocks), 0).indices + front.to(i32));
}

void compressed_attention_kernel(Builder& k, const Parameters& p, Compression c) {
  if (c.chooses_later == 0)
    return for_each_query(k, p, c,
                          [&](const Query& at) { choose_blocks(k, p, c, at, attend_to_compressed(k, p, c, at)); });
  const TensorRef weights =
      k.local("weights", f32, {p["q"].size(0), p["q"].size(1), p["indices"].size(2), c.group, p["kv"].size(1)});
  for_each_query(k, p, c,
                 [&](const Query& at) { weights.store({at.b, at.s, at.g, 0, 0}, attend_to_compressed(k, p, c, at)); });
  for_each_query(k, p, c, [&](const Query& at) {
    choose_blocks(k, p, c, at,
                  weights.load({at.b, at.s, at.g, 0, 0}, {c.group, upto(c.keys, at.count)}, Bounds::exact));
  });
}

int64_t group_of(const Invocation& call) {
  if (call.size("d") == 0 || call.size("kv_heads") == 0 || call.size("heads") == 0 ||
      call.size("heads") % call.size("kv_heads") != 0)
    call.refuse_tensor(
        "q", fmt::format("of a positive multiple of the {} key heads, with some channels", call.size("kv_heads")));
  return call.size("heads") / call.size("kv_heads");
}

void dispatch_compress(Invocation& call) {
  if (call.size("block") == 0) call.refuse_tensor("weights", "of one row or more");
  const Passed stride{"stride", call.settings.integer("stride", 1)}, page_size{"page_size", call.size("page_size")};
  const int64_t new_tokens = call.settings.given("new_tokens") ? call.settings.integer("new_tokens", 0) : kNoLimit;
  call.launch(compress_kernel, call.declared({stride, page_size, {"new_tokens", new_tokens}}), call.size("block"),
              call.size("d"));
}

void dispatch_compressed_attention(Invocation& call) {
  const Settings& settings = call.settings;
  const int64_t stride = settings.integer("stride", 1), length = settings.integer("compressed_size", 1),
                size = settings.integer("block_size", 1);
  if (length % stride != 0 || size % stride != 0 || std::max(length, size) / stride > kMostWeightsInBlock)
    call.refuse("`compressed_size` {} and `block_size` {} must be multiples of `stride` {}, by {} at most", length,
                size, stride, kMostWeightsInBlock);
  const int64_t keys = capacity_for(call.size("c"));
  const auto blocks = [&](const char* name) { return Passed{name, std::min(settings.integer(name, 0), kNoLimit)}; };
  const double scale = scale_of(settings, call.size("d+r"));
  constexpr int64_t kEnoughTasks = 64, kFewHeads = 16;
  const bool has_few_queries = call.size("b") * call.size("s") * call.size("kv_heads") < kEnoughTasks;
  call.launch(compressed_attention_kernel,
              call.declared({{"stride", stride}, blocks("front"), blocks("near"), {"scale", scale}}),
              Compression{group_of(call), call.size("d"), call.size("r"), keys, ceil_div(keys * stride + length, size),
                          length / stride, size / stride, call.size("n"),
                          has_few_queries && group_of(call) > kFewHeads ? 1 : 0, is_gpu(call.target) ? 1 : 0});
}

void dispatch_window_attention(Invocation& call) {
  const int64_t kv_heads = call.size("kv_heads"), group = group_of(call), page = call.size("page_size"),
                pages = call.size("rows") / page;
  const auto queries = [&](const Tensor& x) { return permuted(split_axis(x, 2, kv_heads, group), {0, 2, 1, 3, 4}); };
  const auto keys = [&](const Tensor& x) {
    return permuted(split_axis(split_axis(x, 1, kv_heads, x.shape()[1] / kv_heads), 0, pages, page), {0, 2, 1, 3});
  };
  const Tensor latent = keys(call["kv_cache"]);
  attend(call, {.query = queries(call["q"]),
                .key = latent,
                .value = latent,
                .out = queries(call.output("out")),
                .query_rope = queries(call["q_rope"]),
                .key_rope = keys(call["rope_cache"]),
                .key_lengths = call["seq_lens"],
                .block_table = call["block_table"],
                .band = {std::min(call.settings.integer("window", 1), kNoLimit) - 1, 0, true},
                .scale = scale_of(call.settings, call.size("d") + call.size("r")),
                .key_lengths_name = "seq_lens"});
}

void dispatch_gate(Invocation& call) {
  const Tensor& gates = call["gates"];
  const auto gate = [&](int branch) { return narrowed(gates, rank_of(gates) - 1, branch, 1); };
  map(
      call,
      [](const Values& x) {
        return sigmoid(x[0].to(f32)) * x[3] + sigmoid(x[1].to(f32)) * x[4] + sigmoid(x[2].to(f32)) * x[5];
      },
      {gate(0), gate(1), gate(2), call["compressed"], call["selected"], call["window"]}, call.output("y"));
}

int64_t cache_row(const Reference& r, int64_t b, int64_t token) {
  return r["block_table"].integer(b, token / r.size("page_size")) * r.size("page_size") + token % r.size("page_size");
}

void compress_reference(Reference& r) {
  const int64_t block = r.size("block"), stride = r.settings.integer("stride");
  Result& compressed = r.result("compressed");
  parallel_for_each_index(compressed.shape, [&](const Shape& at) {
    const int64_t first = at[1] * stride, length = r["seq_lens"].integer(at[0]);
    if (first + block > length ||
        (r.settings.given("new_tokens") && first + block <= length - r.settings.integer("new_tokens")))
      return;
    Sum sum;
    for (int64_t i = 0; i < block; ++i)
      sum.add(r["weights"](i, at[2] / r.size("d")) * r["kv_cache"](cache_row(r, at[0], first + i), at[2]));
    compressed.set(at, sum.total());
  });
}

int64_t visible_tokens(const Reference& r, const Shape& at) {
  return std::max<int64_t>(r["seq_lens"].integer(at[0]) - r.size("s") + 1 + at[1], 0);
}

/// A place, between the first and the last of those that rounding may swap it with.
Bounded nearly_tied(const std::vector<double>& values, const std::vector<double>& doubts, int64_t place) {
  Bounded places = static_cast<double>(place);
  for (int64_t other = 0; other < std::ssize(values); ++other) {
    const double gap = std::abs(values[other] - values[place]);
    if (gap == 0 || gap > doubts[other] + doubts[place]) continue;
    places.low = std::min(places.low, static_cast<double>(other));
    places.high = std::max(places.high, static_cast<double>(other));
  }
  return places;
}

void compressed_attention_reference(Reference& r) {
  const int64_t stride = r.settings.integer("stride"), length = r.settings.integer("compressed_size"),
                size = r.settings.integer("block_size");
  const int64_t group = r.size("heads") / r.size("kv_heads"), front = r.settings.integer("front");
  parallel_for_each_index({r.size("b"), r.size("s"), r.size("kv_heads")}, [&](const Shape& at) {
    const int64_t visible = visible_tokens(r, at);
    Shape rows;
    for (int64_t i = 0; i * stride + length <= visible; ++i) rows.push_back(at[0] * r.size("c") + i);
    std::vector<double> importance(std::max<int64_t>(ceil_div(visible, size) - r.settings.integer("near") - front, 0));
    std::vector<double> doubts(importance.size());
    for (int64_t head = at[2] * group; head < (at[2] + 1) * group; ++head) {
      const SoftmaxAverage average =
          attend_to_rows(r, (at[0] * r.size("s") + at[1]) * r.size("heads") + head, r["kv"], r["rope"], rows);
      for (int64_t i = 0; i < std::ssize(rows); ++i)
        for (int64_t token = i * stride; token < i * stride + length; token += stride)
          if (const int64_t place = token / size - front; place >= 0 && place < std::ssize(importance)) {
            importance[place] += average.weight(i).value;
            doubts[place] += 2 * average.weight(i).slack();
          }
    }
    const Shape order = ranking(importance);
    for (int64_t i = 0; i < r.size("n"); ++i)
      r.result("indices").set({at[0], at[1], at[2], i},
                              i < std::ssize(order)
                                  ? nearly_tied(importance, doubts, order[i]).through([&](double place) {
                                      return place + static_cast<double>(front);
                                    })
                                  : -1);
  });
}

void window_attention_reference(Reference& r) {
  parallel_for_each_index({r.size("b"), r.size("s"), r.size("heads")}, [&](const Shape& at) {
    const int64_t visible = visible_tokens(r, at);
    Shape rows;
    for (int64_t token = std::max<int64_t>(visible - r.settings.integer("window"), 0); token < visible; ++token)
      rows.push_back(cache_row(r, at[0], token));
    attend_to_rows(r, (at[0] * r.size("s") + at[1]) * r.size("heads") + at[2], r["kv_cache"], r["rope_cache"], rows);
  });
}

void gate_reference(Reference& r) {
  parallel_for_each_index({r.size("t"), r.size("d")}, [&](const Shape& at) {
    Bounded sum;
    int gate = 0;
    for (const char* branch : {"compressed", "selected", "window"})
      sum = sum + sigmoid_of(r["gates"](at[0], gate++)) * r[branch](at[0], at[1]);
    r.result("y").set(at, sum);
  });
}

/// The `keys` that the last query of each sequence sees, in all: tokens of the window, or compressed blocks.
Quantities measure_branch(const Invocation& call) {
  const Settings& settings = call.settings;
  double total = 0;
  for (int64_t b = 0; b < call.size("b"); ++b) {
    const double length = call["seq_lens"].get(b);
    total += settings.knows("window")
                 ? std::min(length, settings.real("window"))
                 : std::max(std::floor((length - settings.real("compressed_size")) / settings.real("stride")) + 1, 0.0);
  }
  return {{"keys", total}};
}

Quantities measure_compression(const Invocation& call) {
  const int64_t block = call.size("block"), stride = call.settings.integer("stride");
  const auto complete = [&](int64_t tokens) { return tokens < block ? 0 : (tokens - block) / stride + 1; };
  int64_t written = 0, read = 0;
  for (int64_t b = 0; b < call.size("b"); ++b) {
    const auto length = static_cast<int64_t>(call["seq_lens"].get(b));
    const int64_t count =
        complete(length) -
        (call.settings.given("new_tokens") ? complete(length - call.settings.integer("new_tokens")) : 0);
    written += count;
    read += count > 0 ? (count - 1) * std::min(stride, block) + block : 0;
  }
  return {{"blocks", written}, {"tokens", read}};
}

void fill_lengths(const Tensor& lengths, Generator& g) {
  for (int64_t b = 0; b < lengths.count(); ++b)
    lengths.set(b, static_cast<double>(std::max<int64_t>(g.size("tokens") - b * g.size("shorter_by"), 0)));
}

void fill_pages(const Tensor& table, Generator& g) {
  fill_distinct(table, g.random(), g.size("rows") / g.settings.integer("page_size", 1));
}

}  // namespace

std::vector<Operator> sparse_attention_operators() {
  const Declaration q{"q: F[b, s, heads, d]"}, q_rope{"q_rope: F[b, s, heads, r]"}, out{"out: float32[b, s, heads, d]"};
  const Declaration seq_lens{"seq_lens: int32[b]", "cached tokens, the new ones included", fill_lengths};
  const Declaration block_table{"block_table: int32[b, pages]", "", fill_pages};
  const Attribute scale{"scale?: float", "1/sqrt(d + r) unless given"},
      stride{"stride: int = 16", "tokens from one compressed block to the next"};
  const Attribute page_size{"page_size: size = 128", "rows in a page"};
  const char* branch_flops = "4*keys*s*heads*d+2*keys*s*heads*r+5*keys*s*heads";
  return {
      {.name = "compress_cache",
       .summary = "Weighted sums of each complete block of a paged cache, for compressed_attention.",
       .inputs = {"kv_cache: F[rows, kv_heads*d]",
                  {"weights: F[block, kv_heads]", "for each token of a block", weights("block")},
                  seq_lens,
                  block_table,
                  "compressed: F[b, c, kv_heads*d]"},
       .outputs = {"compressed: F[b, c, kv_heads*d]"},
       .attributes = {stride,
                      page_size,
                      {"new_tokens?: int", "if given, only the blocks that these last tokens complete are written"}},
       .example = "b=8 tokens=8192 shorter_by=0 kv_heads=1 d=512 block=32 c=511 pages=64 rows=65536",
       .dispatch = dispatch_compress,
       .reference = compress_reference,
       .flops = "2*blocks*block*kv_heads*d",
       .reads = "kv_cache=tokens*kv_heads*d compressed=0",
       .writes = "compressed=blocks*kv_heads*d",
       .measure = measure_compression,
       .harden = harden_lengths},
      {.name = "compressed_attention",
       .summary = "Attention over compressed blocks, and the choice of blocks for selected_attention.",
       .inputs = {q,
                  q_rope,
                  {"kv: F[b, c, kv_heads*d]", "compressed keys, which are also the values"},
                  "rope: F[b, c, kv_heads*r]",
                  seq_lens},
       .outputs = {out,
                   {"indices: int32[b, s, kv_heads, n]",
                    "the most important blocks first, and -1 when there are no more"}},
       .attributes = {scale,
                      stride,
                      {"compressed_size: int = 32", "tokens in a compressed block"},
                      {"block_size: int = 64", "tokens in a block that can be chosen"},
                      {"n: size = 13", "blocks to choose", "indices.shape().empty() ? 0 : indices.shape().back()"},
                      {"front: int = 1", "first blocks that are always selected, and so are not chosen"},
                      {"near: int = 2", "last blocks that are the same"}},
       .example = "b=8 s=1 tokens=8192 shorter_by=0 heads=128 kv_heads=1 d=512 r=64 c=511",
       .dispatch = dispatch_compressed_attention,
       .reference = compressed_attention_reference,
       .flops = branch_flops,
       .reads = "kv=keys*kv_heads*d rope=keys*kv_heads*r",
       .matmul_operand = "q",
       .measure = measure_branch,
       .harden = harden_latent_attention},
      {.name = "window_attention",
       .summary = "Attention over the last tokens of a paged latent cache.",
       .inputs = {q, q_rope, "kv_cache: F[rows, kv_heads*d]", "rope_cache: F[rows, kv_heads*r]", seq_lens, block_table},
       .outputs = {out},
       .attributes = {scale, page_size, {"window: int = 512", "tokens, the query's own included"}},
       .example = "b=8 s=1 tokens=8192 shorter_by=0 heads=128 kv_heads=1 d=512 r=64 pages=64 rows=65536",
       .cpp_parameters =
           "q q_rope kv_cache rope_cache seq_lens block_table out WindowAttentionAttributes{scale window page_size}",
       .dispatch = dispatch_window_attention,
       .reference = window_attention_reference,
       .flops = branch_flops,
       .reads = "kv_cache=keys*kv_heads*d rope_cache=keys*kv_heads*r",
       .matmul_operand = "q",
       .measure = measure_branch,
       .harden = harden_latent_attention},
      {.name = "gate_branches",
       .summary = "The sum of sparse attention's three branches, each times the sigmoid of its gate.",
       .inputs = {"gates: F[..., 3]", "compressed: float32[..., d]", "selected: float32[..., d]",
                  "window: float32[..., d]"},
       .outputs = {"y: F[..., d]"},
       .example = "t=8x128 d=512",
       .dispatch = dispatch_gate,
       .reference = gate_reference,
       .flops = "5*t*d",
       .harden = harden_gates},
  };
}

}  // namespace kw::ops
