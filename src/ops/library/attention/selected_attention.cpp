// Selected attention's front door and registry entry.
#include "ops/library/attention/selected_attention.h"

#include <cmath>
#include <numeric>

#include "numeric/dtype.h"
#include "ops/library/hard_inputs.h"
#include "runtime/tensor_access.h"
#include "support/fail.h"

namespace kw::ops {
namespace {

using Attributes = SelectedAttentionAttributes;

struct Inputs {
  const Tensor &q, &q_rope, &kv_cache, &rope_cache, &indices, &seq_lens, &block_table;
};

void check_attributes(const Attributes& attributes) {
  const auto check = [](const char* name, int64_t value, int64_t least) {
    if (value < least || value > INT32_MAX)
      fail("selected_attention: `{}` must be from {} to {}, not {}", name, least, INT32_MAX, value);
  };
  check("front", attributes.front, 0);
  check("near", attributes.near, 0);
  check("block_size", attributes.block_size, 1);
  check("page_size", attributes.page_size, 1);
  if (!std::isfinite(static_cast<float>(attributes.scale.value_or(1))))
    fail("selected_attention: `scale` must be a finite float32, not {}", attributes.scale.value_or(1));
}

/// Checks what the kernel is chosen by. Launching it checks that the other tensors agree.
AttentionShape shape_of(const Inputs& in, const Attributes& attributes) {
  check_attributes(attributes);
  const auto require = [](bool holds, const char* name, const Tensor& tensor, std::string_view wanted) {
    require_tensor(holds, "selected_attention", name, tensor, wanted);
  };
  const Shape& q = in.q.shape();
  require(in.q.dtype() == f16 || in.q.dtype() == bf16, "q", in.q, "float16 or bfloat16");
  require(q.size() == 4 && q[2] > 0 && q[3] > 0, "q", in.q, "[b, s, heads, d], with heads and d above 0");
  require(in.q_rope.shape().size() == 4, "q_rope", in.q_rope, "[b, s, heads, r]");
  const int64_t width = in.kv_cache.shape().size() == 2 ? in.kv_cache.shape()[1] : 0;
  if (width == 0 || width % q[3] != 0 || q[2] % (width / q[3]) != 0)
    require(false, "kv_cache", in.kv_cache,
            fmt::format("[rows, kv_heads * {}], where kv_heads divides {}", q[3], q[2]));
  const Shape& indices = in.indices.shape();
  require(in.indices.dtype() == i32 && (indices.size() == 3 || indices.size() == 4) && indices[0] == q[0] &&
              indices[1] == q[1],
          "indices", in.indices, "int32 [b, s, n] or [b, s, kv_heads, n], with the b and s of `q`");
  require(indices.size() == 4 || in.indices.c0() == 0, "indices", in.indices, "ND if all KV heads share it");
  return {in.q.dtype(), q[2], width / q[3], q[3], in.q_rope.shape()[3], attributes.block_size, attributes.page_size};
}

/// One choice for all KV heads is the same choice for each.
Tensor indices_for_each_head(const Tensor& indices, int64_t kv_heads) {
  if (indices.shape().size() == 4) return indices;
  const Shape& shape = indices.shape();
  const Shape& strides = indices.strides();
  return TensorAccess::restrided(indices, {shape[0], shape[1], kv_heads, shape[2]},
                                 {strides[0], strides[1], 0, strides[2]});
}

Call call_of(const Inputs& in, const Tensor& out, const Attributes& attributes) {
  const AttentionShape shape = shape_of(in, attributes);
  const double scale = attributes.scale.value_or(1 / std::sqrt(static_cast<double>(shape.latent + shape.rotary)));
  Call call{fmt::format("selected_attention {} {} {} {} {} {} {}", name_of(shape.dtype), shape.heads, shape.kv_heads,
                        shape.latent, shape.rotary, shape.block_size, shape.page_size),
            [shape] { return selected_attention_kernel(shape); },
            {in.q, in.q_rope, in.kv_cache, in.rope_cache, indices_for_each_head(in.indices, shape.kv_heads),
             in.seq_lens, in.block_table, out, scale, attributes.front, attributes.near}};
  call.alternatives = [shape] {
    Alternatives all;
    for (const int64_t keys : {64, 256})
      all.push_back({fmt::format("{}_keys", keys), [=] { return selected_attention_kernel(shape, keys); }});
    return all;
  };
  return call;
}

Attributes attributes_of(const Settings& settings) {
  const Attributes attributes{settings.given("scale") ? std::optional(settings.real("scale")) : std::nullopt,
                              settings.integer("front"), settings.integer("near"), settings.integer("block_size"),
                              settings.integer("page_size")};
  check_attributes(attributes);
  return attributes;
}

int64_t size_setting(const Settings& settings, const std::string& name, int64_t least) {
  const int64_t size = settings.integer(name, least);
  if (size > INT32_MAX) fail("`{}` must be at most {}, not {}", name, INT32_MAX, size);
  return size;
}

NamedTensors blank_attention(const Settings& settings) {
  const Attributes attributes = attributes_of(settings);
  const auto size = [&](const char* name, int64_t least) { return size_setting(settings, name, least); };
  const DType dtype = settings.dtype("dtype");
  if (dtype != f16 && dtype != bf16) fail("`dtype` must be float16 or bfloat16, not {}", name_of(dtype));
  const int64_t b = size("batch", 0), s = size("queries", 0), heads = size("heads", 1), kv_heads = size("kv_heads", 1);
  const int64_t d = size("d", 1), r = size("r", 0), n = size("topk", 0) - attributes.front - attributes.near;
  if (n < 0) fail("`topk` must be at least `front` + `near`, which is {}", attributes.front + attributes.near);
  const int64_t pages = ceil_div(size("length", 0), attributes.page_size);
  const int64_t rows = b * pages * attributes.page_size;
  return {{"q", Tensor::zeros(dtype, {b, s, heads, d})},
          {"q_rope", Tensor::zeros(dtype, {b, s, heads, r})},
          {"kv_cache", Tensor::zeros(dtype, {rows, kv_heads * d})},
          {"rope_cache", Tensor::zeros(dtype, {rows, kv_heads * r})},
          {"indices", Tensor::zeros(i32, {b, s, n})},
          {"seq_lens", Tensor::zeros(i32, {b})},
          {"block_table", Tensor::zeros(i32, {b, pages})}};
}

std::vector<int64_t> shuffled_range(int64_t begin, int64_t end, Random& random) {
  std::vector<int64_t> numbers(std::max<int64_t>(end - begin, 0));
  std::iota(numbers.begin(), numbers.end(), begin);
  random.shuffle(numbers);
  return numbers;
}

/// Pages are dealt out at random, and each query's indices are distinct, so that it does its full work.
void randomise_attention(const NamedTensors& inputs, const Settings& settings, Random& random) {
  for (const char* name : {"q", "q_rope", "kv_cache", "rope_cache"}) fill_uniform(inputs.at(name), random, -1, 1);
  const Attributes attributes = attributes_of(settings);
  const int64_t length = settings.integer("length");
  const int64_t queries = settings.integer("queries");
  const Tensor& table = inputs.at("block_table");
  const std::vector<int64_t> pages = shuffled_range(0, table.count(), random);
  for (int64_t i = 0; i < table.count(); ++i) table.set(i, static_cast<double>(pages[i]));
  for (int64_t b = 0; b < table.shape()[0]; ++b) inputs.at("seq_lens").set(b, static_cast<double>(length));

  const Tensor& indices = inputs.at("indices");
  const int64_t n = indices.shape()[2];
  for (int64_t query = 0; query * n < indices.count(); ++query) {
    const int64_t blocks = ceil_div(length - queries + 1 + query % queries, attributes.block_size);
    std::vector<int64_t> chosen = shuffled_range(attributes.front, blocks - attributes.near, random);
    chosen.resize(n, -1);
    for (int64_t i = 0; i < n; ++i) indices.set(query * n + i, static_cast<double>(chosen[i]));
  }
}

Call prepare_attention(const NamedTensors& named, const Settings& settings) {
  const Inputs inputs{named.at("q"),       named.at("q_rope"),   named.at("kv_cache"),   named.at("rope_cache"),
                      named.at("indices"), named.at("seq_lens"), named.at("block_table")};
  const Tensor out = zeros_beside(inputs.q, f32, inputs.q.shape());
  return call_of(inputs, out, attributes_of(settings)).with_outputs({{"out", out}});
}

}  // namespace

void selected_attention(const Tensor& q, const Tensor& q_rope, const Tensor& kv_cache, const Tensor& rope_cache,
                        const Tensor& indices, const Tensor& seq_lens, const Tensor& block_table, const Tensor& out,
                        const Attributes& attributes, const Options& options) {
  call_of({q, q_rope, kv_cache, rope_cache, indices, seq_lens, block_table}, out, attributes).run(options);
}

Operator selected_attention_operator() {
  const Attributes defaults;
  return {
      .name = "selected_attention",
      .kernel_types = {},
      .summary = "The selected branch of Native Sparse Attention, over a paged latent cache.",
      .inputs = {{"q", "[batch, queries, heads, d], float16 or bfloat16"},
                 {"q_rope", "[batch, queries, heads, r]"},
                 {"kv_cache", "[rows, kv_heads * d]: the latent part of each key, which is also its value"},
                 {"rope_cache", "[rows, kv_heads * r]"},
                 {"indices", "int32 [batch, queries, n] or [batch, queries, kv_heads, n]: the chosen blocks"},
                 {"seq_lens", "int32 [batch]: cached tokens, the queries included"},
                 {"block_table", "int32 [batch, pages]: where each page of a sequence is"}},
      .outputs = {{"out", "float32 [batch, queries, heads, d]"}},
      .attributes = {{"scale", "", "factor on the scores; 1 / sqrt(d + r) unless given"},
                     {"front", std::to_string(defaults.front), "first blocks that are always selected"},
                     {"near", std::to_string(defaults.near), "last blocks that are always selected"},
                     {"block_size", std::to_string(defaults.block_size), "tokens in a block"},
                     {"page_size", std::to_string(defaults.page_size), "tokens in a page"}},
      .sizes = {{"dtype", "bfloat16", "float16 or bfloat16"},
                {"batch", "8", "sequences"},
                {"length", "8192", "tokens in each sequence"},
                {"queries", "1", "queries in each sequence"},
                {"heads", "128", "query heads"},
                {"kv_heads", "1", "key and value heads"},
                {"d", "512", "latent size"},
                {"r", "64", "rotary size"},
                {"topk", "16", "selected blocks: front + near + n"}},
      .blank_inputs = blank_attention,
      .randomise = randomise_attention,
      .prepare = prepare_attention,
      .reference =
          [](const NamedTensors& inputs, const Settings& settings) {
            return NamedExpected{{"out", selected_attention_reference(inputs, attributes_of(settings))}};
          },
      .cost = [](const NamedTensors& inputs,
                 const Settings& settings) { return selected_attention_cost(inputs, attributes_of(settings)); },
      .harden = harden_latent_attention,
  };
}

}  // namespace kw::ops
