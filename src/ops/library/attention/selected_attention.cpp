// The selected branch of Native Sparse Attention: its checks, its reference and its generated inputs.

#include <numeric>
#include <set>

#include "ops/library/attention/attention.h"
#include "ops/library/attention/softmax_average.h"

namespace kw::ops {
namespace {

int64_t int32_setting(const Settings& settings, const char* name, int64_t least) {
  const int64_t value = settings.integer(name);
  if (value < least || value > INT32_MAX)
    fail("selected_attention: `{}` must be from {} to {}, not {}", name, least, INT32_MAX, value);
  return value;
}

struct Selection {
  explicit Selection(const Settings& settings)
      : front(int32_setting(settings, "front", 0)),
        near(int32_setting(settings, "near", 0)),
        block_size(int32_setting(settings, "block_size", 1)),
        page_size(int32_setting(settings, "page_size", 1)) {}

  int64_t front, near, block_size, page_size;
};

/// One choice for all KV heads is the same choice for each.
Tensor indices_for_each_head(const Invocation& call) {
  const Tensor& indices = call["indices"];
  const Shape &shape = indices.shape(), &strides = indices.strides();
  const Shape wanted{call.size("batch"), call.size("queries"), call.size("kv_heads")};
  if (shape.size() < 3 || shape.size() > 4 || !std::equal(shape.begin(), shape.end() - 1, wanted.begin()))
    call.refuse_tensor("indices",
                       fmt::format("int32[{0}, {1}, n] or int32[{0}, {1}, {2}, n]", wanted[0], wanted[1], wanted[2]));
  if (shape.size() == 4) return indices;
  if (indices.c0() > 0) call.refuse_tensor("indices", "ND if all KV heads share it");
  return TensorAccess::restrided(indices, {shape[0], shape[1], wanted[2], shape[2]},
                                 {strides[0], strides[1], 0, strides[2]});
}

void dispatch_selected_attention(Invocation& call) {
  const Selection selection(call.settings);
  const SelectedShape shape{call.size("heads"), call.size("kv_heads"), call.size("d"),
                            call.size("r"),     selection.block_size,  selection.page_size};
  if (shape.heads == 0 || shape.latent == 0)
    call.refuse_tensor("q", "[batch, queries, heads, d], with heads and d above 0");
  if (shape.kv_heads == 0 || shape.heads % shape.kv_heads != 0)
    call.refuse_tensor("kv_cache",
                       fmt::format("[rows, kv_heads * {}], where kv_heads divides {}", shape.latent, shape.heads));
  const double scale = scale_of(call.settings, shape.latent + shape.rotary);
  if (!std::isfinite(static_cast<float>(scale))) call.refuse("`scale` must be a finite float32, not {}", scale);
  const DType dtype = call["q"].dtype();
  const int64_t keys = largest_score_tile(call, dtype, shape.heads / shape.kv_heads, shape.latent).keys;
  call.launch(selected_attention_kernel,
              {call["q"], call["q_rope"], call["kv_cache"], call["rope_cache"], indices_for_each_head(call),
               call["seq_lens"], call["block_table"], call.output("out"), scale, selection.front, selection.near},
              dtype, shape, keys, is_for_cuda(call));
  for (const int64_t other : {keys / 2, keys * 2})
    call.offer(fmt::format("{}_keys", other),
               [&] { call.launch(selected_attention_kernel, {}, dtype, shape, other, is_for_cuda(call)); });
}

/// Visits each query of each sequence through each KV head, in order, with the cache rows of the tokens that it sees.
void for_each_selection(const Invocation& call, const std::function<void(int64_t kv_head, const Shape& rows)>& visit) {
  const Selection selection(call.settings);
  const auto integer = [&](const char* name, int64_t position) {
    return static_cast<int64_t>(call[name].get(position));
  };
  const int64_t queries = call.size("queries"), kv_heads = call.size("kv_heads"), n = call["indices"].shape().back();
  for_each_index({call.size("batch"), queries, kv_heads}, [&](const Shape& at) {
    const int64_t query = at[0] * queries + at[1],
                  list = rank_of(call["indices"]) == 4 ? query * kv_heads + at[2] : query;
    std::set<int64_t> indexed;
    for (int64_t i = 0; i < n; ++i) indexed.insert(integer("indices", list * n + i));
    const int64_t visible = integer("seq_lens", at[0]) - queries + 1 + at[1];
    const int64_t blocks = ceil_div(visible, selection.block_size);
    Shape rows;
    for (int64_t token = 0; token < visible; ++token) {
      const int64_t block = token / selection.block_size;
      if (blocks > selection.front + selection.near + n && block >= selection.front &&
          block < blocks - selection.near && !indexed.contains(block))
        continue;
      const int64_t page = integer("block_table", at[0] * call.size("pages") + token / selection.page_size);
      rows.push_back(page * selection.page_size + token % selection.page_size);
    }
    visit(at[2], rows);
  });
}

void selected_attention_reference(Reference& r) {
  const int64_t group = r.size("heads") / r.size("kv_heads");
  int64_t first_head = 0;
  for_each_selection(r.call, [&](int64_t /*kv_head*/, const Shape& rows) {
    parallel_for(group, [&](int64_t i) { attend_to_rows(r, first_head + i, r["kv_cache"], r["rope_cache"], rows); });
    first_head += group;
  });
}

/// The `pairs` of a query's head and a key that it sees, and the `keys` that any query sees.
Quantities measure_selection(const Invocation& call) {
  const int64_t group = call.size("heads") / call.size("kv_heads");
  int64_t pairs = 0;
  std::set<std::pair<int64_t, int64_t>> keys;
  for_each_selection(call, [&](int64_t kv_head, const Shape& rows) {
    pairs += group * std::ssize(rows);
    for (const int64_t row : rows) keys.emplace(row, kv_head);
  });
  return {{"pairs", pairs}, {"keys", keys.size()}};
}

void generate_selected(Generator& g) {
  const Selection selection(g.settings);
  const auto size = [&](const char* name, int64_t least) { return int32_setting(g.settings, name, least); };
  const int64_t batch = size("batch", 0), kv_heads = size("kv_heads", 1), always = selection.front + selection.near;
  if (size("topk", 0) < always) fail("`topk` must be at least `front` + `near`, which is {}", always);
  const int64_t pages = ceil_div(size("length", 0), selection.page_size), rows = batch * pages * selection.page_size;
  g.make("kv_cache", {rows, kv_heads * size("d", 1)});
  g.make("rope_cache", {rows, kv_heads * size("r", 0)});
  g.make("indices", {batch, size("queries", 0), size("topk", 0) - always});
  g.make("block_table", {batch, pages});
}

std::vector<int64_t> shuffled_range(int64_t begin, int64_t end, Random& random) {
  std::vector<int64_t> numbers(std::max<int64_t>(end - begin, 0));
  std::iota(numbers.begin(), numbers.end(), begin);
  random.shuffle(numbers);
  return numbers;
}

/// Pages are dealt out at random, and each query's indices are distinct, so that it does its full work.
void randomise_selected(const NamedTensors& inputs, const Settings& settings, Random& random) {
  for (const char* name : {"q", "q_rope", "kv_cache", "rope_cache"}) fill_uniform(inputs.at(name), random, -1, 1);
  const Selection selection(settings);
  const int64_t length = settings.integer("length");
  const int64_t queries = settings.integer("queries");
  const Tensor& table = inputs.at("block_table");
  fill_from(table, shuffled_range(0, table.count(), random));
  fill_from(inputs.at("seq_lens"), Shape(table.shape()[0], length));

  const Tensor& indices = inputs.at("indices");
  const int64_t n = indices.shape()[2];
  for (int64_t query = 0; query * n < indices.count(); ++query) {
    const int64_t blocks = ceil_div(length - queries + 1 + query % queries, selection.block_size);
    std::vector<int64_t> chosen = shuffled_range(selection.front, blocks - selection.near, random);
    chosen.resize(n, -1);
    for (int64_t i = 0; i < n; ++i) indices.set(query * n + i, static_cast<double>(chosen[i]));
  }
}

}  // namespace

std::vector<Operator> selected_attention_operators() {
  return {{.name = "selected_attention",
           .summary = "The selected branch of Native Sparse Attention, over a paged latent cache.",
           .inputs = {"q: H[batch, queries, heads, d] or NZ",
                      "q_rope: H[batch, queries, heads, r] or NZ",
                      {"kv_cache: H[rows, kv_heads*d] or NZ", "the latent part of each key, which is also its value"},
                      "rope_cache: H[rows, kv_heads*r] or NZ",
                      {"indices: int32[*] or NZ",
                       "[batch, queries, n] or [batch, queries, kv_heads, n]: the chosen blocks"},
                      {"seq_lens: int32[batch]", "cached tokens, the queries included"},
                      {"block_table: int32[batch, pages] or NZ", "where each page of a sequence is"}},
           .outputs = {"out: float32[batch, queries, heads, d] or NZ"},
           .attributes = {{"scale?: float", "factor on the scores; 1 / sqrt(d + r) unless given"},
                          {"front: int = 1", "first blocks that are always selected"},
                          {"near: int = 2", "last blocks that are always selected"},
                          {"block_size: int = 64", "tokens in a block"},
                          {"page_size: int = 128", "tokens in a page"}},
           .sizes = {{"dtype", "bfloat16", "float16 or bfloat16"},
                     {"batch", "8", "sequences"},
                     {"length", "8192", "tokens in each sequence"},
                     {"queries", "1", "queries in each sequence"},
                     {"heads", "128", "query heads"},
                     {"kv_heads", "1", "key and value heads"},
                     {"d", "512", "latent size"},
                     {"r", "64", "rotary size"},
                     {"topk", "16", "selected blocks: front + near + n"}},
           .cpp_parameters = kDeclaredInOpsHeader,
           .dispatch = dispatch_selected_attention,
           .reference = selected_attention_reference,
           .flops = "4*pairs*d+2*pairs*r",
           .reads = "kv_cache=keys*d rope_cache=keys*r",
           .matmul_operand = "q",
           .measure = measure_selection,
           .generate = generate_selected,
           .randomise = randomise_selected,
           .harden = harden_latent_attention}};
}

void selected_attention(const Tensor& q, const Tensor& q_rope, const Tensor& kv_cache, const Tensor& rope_cache,
                        const Tensor& indices, const Tensor& seq_lens, const Tensor& block_table, const Tensor& out,
                        const SelectedAttentionAttributes& attributes, const Options& options) {
  call_operator("selected_attention",
                {{"q", q},
                 {"q_rope", q_rope},
                 {"kv_cache", kv_cache},
                 {"rope_cache", rope_cache},
                 {"indices", indices},
                 {"seq_lens", seq_lens},
                 {"block_table", block_table},
                 {"out", out},
                 {"scale", attributes.scale},
                 {"front", attributes.front},
                 {"near", attributes.near},
                 {"block_size", attributes.block_size},
                 {"page_size", attributes.page_size}},
                options);
}

}  // namespace kw::ops
