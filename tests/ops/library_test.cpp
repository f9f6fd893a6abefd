// The library's C++ functions pass on what they are given. python/tests covers the operators themselves.
#include <gtest/gtest.h>
#include <kernwright/library.h>

#include "ops/framework/check.h"
#include "ops/framework/operator.h"

namespace kw::ops {
namespace {

const Options kInterpreted{.backend = Backend::interp};

/// An operator's generated inputs, and room for its outputs.
struct Tensors {
  const Tensor& operator[](const char* name) const { return (outputs.contains(name) ? outputs : inputs).at(name); }

  NamedTensors inputs;
  NamedTensors outputs;
};

/// `example` is an operator and its settings.
void check(const std::string& example, const std::function<void(const Tensors&)>& call) {
  const std::vector<std::string_view> words = split(example, " ");
  const Operator& op = *find_operator(words[0]);
  const Settings settings = op.example_settings({words.begin() + 1, words.end()});
  const NamedTensors inputs = op.random_inputs(settings, 1);
  const Tensors tensors{inputs, op.prepare(inputs, settings).outputs};
  call(tensors);
  for (const auto& [name, expected] : op.expected(inputs, settings))
    EXPECT_TRUE(compare(tensors.outputs.at(name), expected).passed()) << example << ": " << name;
}

TEST(Library, ElementwiseFunctions) {
  using Binary = void (*)(const Tensor&, const Tensor&, const Tensor&, const Options&);
  const std::map<std::string, Binary> binary{{"add", add},
                                             {"mul", mul},
                                             {"sub", sub},
                                             {"real_div", real_div},
                                             {"floor_div", floor_div},
                                             {"floor_mod", floor_mod},
                                             {"equal", equal},
                                             {"not_equal", not_equal},
                                             {"greater_equal", greater_equal},
                                             {"less", less},
                                             {"logical_and", logical_and}};
  for (const auto& [name, function] : binary)
    check(name + " shape=40", [&](const Tensors& t) { function(t["a"], t["b"], t["y"], kInterpreted); });
  using Unary = void (*)(const Tensor&, const Tensor&, const Options&);
  const std::map<std::string, Unary> unary{{"cast", cast}, {"zeros_like", zeros_like},
                                           {"log", log},   {"logical_not", logical_not},
                                           {"neg", neg},   {"tensor_move", tensor_move}};
  for (const auto& [name, function] : unary)
    check(name + " shape=40", [&](const Tensors& t) { function(t["x"], t["y"], kInterpreted); });
}

TEST(Library, TheOtherFunctions) {
  check("linear t=3 n=5 k=7", [](const Tensors& t) { linear(t["x"], t["weight"], t["y"]); });
  check("batch_matmul batch=2 m=3 n=4 k=5 transpose_b=true",
        [](const Tensors& t) { batch_matmul(t["a"], t["b"], t["y"], {.transpose_b = true}); });
  check("transpose_batch_matmul batch=2 m=3 n=4 k=5",
        [](const Tensors& t) { transpose_batch_matmul(t["a"], t["b"], t["y"]); });
  check("quant_matmul t=3 n=5 k=7 with=bias,pertoken_scale", [](const Tensors& t) {
    quant_matmul(t["x"], t["weight"], t["scale"], t["y"], {t["bias"], t["pertoken_scale"]});
  });
  check("grouped_matmul t=5 experts=2 n=5 k=7", [](const Tensors& t) {
    grouped_matmul(t["x"], t["weight"], t["group_list"], t["y"],
                   {.scale = t["scale"], .per_token_scale = t["per_token_scale"]});
  });
  check("masked_fill shape=9 value=-inf", [](const Tensors& t) { masked_fill(t["x"], t["mask"], -HUGE_VAL, t["y"]); });
  check("muls_add shape=9", [](const Tensors& t) { muls_add(t["a"], t["b"], 2.5, t["y"]); });
  check("muls shape=9", [](const Tensors& t) { muls(t["x"], 2.5, t["y"]); });
  check("fill dims=[] dtype=int32 value=7", [](const Tensors& t) { fill(7, t["y"]); });
  check("softmax shape=3x5 axes=0", [](const Tensors& t) { softmax(t["x"], {0}, t["y"]); });
  check("cumsum shape=3x5 reverse=true", [](const Tensors& t) { cumsum(t["x"], t["y"], {.reverse = true}); });
  check("reduce_sum shape=3x5", [](const Tensors& t) { reduce_sum(t["x"], {-1}, t["y"]); });
  check("sort shape=3x5", [](const Tensors& t) { sort(t["x"], t["y"], t["indices"], {.descending = true}); });
  check("argmax shape=3x5", [](const Tensors& t) { argmax(t["x"], 1, t["y"]); });
  check("rms_norm t=3 d=5", [](const Tensors& t) { rms_norm(t["x"], t["gamma"], t["y"], {.rstd = t["rstd"]}); });
  check("add_rms_norm t=3 d=5 with=beta", [](const Tensors& t) {
    add_rms_norm(t["x1"], t["x2"], t["gamma"], t["y"], t["x"], {.beta = t["beta"], .rstd = t["rstd"]});
  });
  check("inplace_add_rms_norm t=3 d=5",
        [](const Tensors& t) { inplace_add_rms_norm(t["x1"], t["x2"], t["gamma"], {.rstd = t["rstd"]}); });
  check("add_rms_norm_dynamic_quant t=3 d=5", [](const Tensors& t) {
    add_rms_norm_dynamic_quant(t["x1"], t["x2"], t["gamma"], t["y1"], t["x"], t["scale1"], {.smooth1 = t["smooth1"]});
  });
  check("ascend_quant shape=3x5 d=5",
        [](const Tensors& t) { ascend_quant(t["x"], t["scale"], t["y"], {.offset = t["offset"]}); });
  check("dynamic_quant t=3 d=5", [](const Tensors& t) { dynamic_quant(t["x"], t["y"], t["scale"]); });
  check("swiglu shape=3x6", [](const Tensors& t) { swiglu(t["x"], -1, t["y"]); });
  check("interleave_rope b=2 heads=2", [](const Tensors& t) { interleave_rope(t["x"], t["cos"], t["sin"], t["y"]); });
  check("rope t=2 heads=2 rows=9", [](const Tensors& t) { rope(t["q"], t["k"], t["table"], t["positions"]); });
  check("split_qkv_rms_norm_rope t=2 rows=9", [](const Tensors& t) {
    split_qkv_rms_norm_rope(t["qkv"], t["q_weight"], t["k_weight"], t["table"], t["positions"], 64, 8, 1e-6, t["q"],
                            t["k"], t["v"]);
  });
  check("kv_rms_norm_rope_cache b=2 blocks=1 page=4", [](const Tensors& t) {
    kv_rms_norm_rope_cache(t["kv"], t["gamma"], t["cos"], t["sin"], t["index"], t["k_cache"], t["ckv_cache"],
                           {.k_rope = t["k_rope"], .c_kv = t["c_kv"]});
  });
  check("fused_attention queries=2 keys=5 input_layout=BSND with=none softmax_lse_flag=1", [](const Tensors& t) {
    fused_attention(t["query"], t["key"], t["value"], t["attention_out"],
                    {.input_layout = "BSND",
                     .num_key_value_heads = 8,
                     .scale = 0.0884,
                     .sparse_mode = 3,
                     .softmax_lse = t["softmax_lse"]});
  });
  check("attention_update q=3", [](const Tensors& t) {
    attention_update({t["lse0"], t["lse1"]}, {t["out0"], t["out1"]}, t["merged"], {t["merged_lse"]});
  });
  check("compress_cache b=1 tokens=70 d=8 c=4 pages=1 rows=128", [](const Tensors& t) {
    compress_cache(t["kv_cache"], t["weights"], t["seq_lens"], t["block_table"], t["compressed"]);
  });
  check("compressed_attention b=1 tokens=500 heads=2 d=8 c=31", [](const Tensors& t) {
    compressed_attention(t["q"], t["q_rope"], t["kv"], t["rope"], t["seq_lens"], t["out"], t["indices"]);
  });
  check("window_attention b=1 tokens=600 heads=2 d=8 pages=5 rows=640", [](const Tensors& t) {
    window_attention(t["q"], t["q_rope"], t["kv_cache"], t["rope_cache"], t["seq_lens"], t["block_table"], t["out"]);
  });
  check("gate_branches t=3 d=5",
        [](const Tensors& t) { gate_branches(t["gates"], t["compressed"], t["selected"], t["window"], t["y"]); });
  check("gather shape=3x5 indices_shape=4 axis=1", [](const Tensors& t) { gather(t["x"], t["indices"], 1, t["y"]); });
  check("index shape=3x5 indices_shape=4", [](const Tensors& t) { ops::index(t["x"], t["indices"], t["y"]); });
  check("linear_index shape=9", [](const Tensors& t) { linear_index(t["x"], {1024, 7168}, t["y"]); });
  check("slice shape=3x5 offsets=1,2 size=2,2", [](const Tensors& t) { slice(t["x"], {1, 2}, t["y"]); });
  check("transpose shape=3x5", [](const Tensors& t) { transpose(t["x"], {1, 0}, t["y"]); });
  check("as_strided shape=20 size=2,3 stride=7,2 storage_offset=1",
        [](const Tensors& t) { as_strided(t["x"], {7, 2}, 1, t["y"]); });
  check("broadcast_to shape=5 target_shape=2,5", [](const Tensors& t) { broadcast_to(t["x"], t["y"]); });
  check("concat shape=3x5", [](const Tensors& t) { concat({t["x0"], t["x1"]}, 1, t["y"]); });
  check("pack shape=3x5", [](const Tensors& t) { pack({t["x0"]}, 0, t["y"]); });
  check("tile shape=3x5", [](const Tensors& t) { tile(t["x"], {1, 2}, t["y"]); });
  check("pad shape=3x5 value=2", [](const Tensors& t) { pad(t["x"], {0, 4, 0, 0}, 2, t["y"]); });
  check("apply_top_k_top_p b=2 v=2000",
        [](const Tensors& t) { apply_top_k_top_p(t["sorted_value"], t["sorted_indices"], t["y"], {t["p"], t["k"]}); });
  check("reshape_and_cache t=3 blocks=2 page=4", [](const Tensors& t) {
    reshape_and_cache(t["key"], t["value"], t["key_cache"], t["value_cache"], t["slot_mapping"]);
  });
  check("paged_cache_load t=9 page=2", [](const Tensors& t) {
    paged_cache_load(t["key_cache"], t["value_cache"], t["block_table"], t["context_lens"], t["key"], t["value"]);
  });
  check("grouped_matmul_swiglu_quant t=5 experts=2 k=7 half=3", [](const Tensors& t) {
    grouped_matmul_swiglu_quant(t["x"], t["weight"], t["weight_scale"], t["x_scale"], t["group_list"], t["y"],
                                t["y_scale"]);
  });
  check("dispatch_ffn_combine t=3 h=9 half=5", [](const Tensors& t) {
    dispatch_ffn_combine(t["x"], t["w1"], t["w2"], t["expert_idx"], t["scale1"], t["scale2"], t["probs"], t["y"],
                         t["expert_token_nums"]);
  });
  check("moe_gating_top_k t=3", [](const Tensors& t) { moe_gating_top_k(t["x"], t["y"], t["expert_idx"]); });
}

TEST(Library, FunctionsWithOptionalParts) {
  check("lightning_indexer b=2 keys=40 heads=2 d=8 sparse_count=5 return_value=true", [](const Tensors& t) {
    lightning_indexer(t["query"], t["key"], t["weights"], t["actual_seq_lengths_query"], t["actual_seq_lengths_kv"],
                      t["block_table"], t["sparse_indices"], {.sparse_count = 5, .sparse_values = t["sparse_values"]});
  });
  check("expand_to_tokens b=9 num_tokens=20",
        [](const Tensors& t) { expand_to_tokens(t["x"], t["ends"], t["y"], {.replace_to = 1}); });
  check("add_rms_norm_quant t=2 d=9 div_mode=false", [](const Tensors& t) {
    add_rms_norm_quant(t["x1"], t["x2"], t["gamma"], t["scale"], t["y"], t["x"],
                       {.div_mode = false, .offset = t["offset"]});
  });
}

}  // namespace
}  // namespace kw::ops
