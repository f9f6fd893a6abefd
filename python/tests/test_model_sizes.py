"""The weights and cache that `predict_model` counts, against what `transformers` builds from the same config.json."""

import json
from pathlib import Path

import pytest

import kernwright as kw

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from bench.perfdb.model_sizes import CONTEXT, built, cache_bytes, weight_bytes  # noqa: E402

SMALL = {"num_hidden_layers": 7, "hidden_size": 768, "intermediate_size": 640, "num_attention_heads": 64}
BIASES = {"attention_bias": True}
WINDOWS = {"use_sliding_window": True, "sliding_window": 512, "max_window_layers": 3}
LAYER_TYPES = {"layer_types": ["sliding_attention"] * 2 + ["full_attention"] * 5, "sliding_window": 256}
DEEPSEEK = {"first_k_dense_replace": 2, "n_shared_experts": 3, "n_routed_experts": 32, "kv_lora_rank": 96}
# What a family needs beside its defaults to be built, and then other settings to try.
FAMILIES = {
    "llama": [{}, BIASES | {"mlp_bias": True, "head_dim": 48, "num_key_value_heads": 4, "tie_word_embeddings": True}],
    "llama4_text": [{}, {"interleave_moe_layer_step": 2, "no_rope_layer_interval": 3}, BIASES | {"moe_layers": [0, 3]}],
    "mistral": [{}, {"sliding_window": None, "num_key_value_heads": 4}, LAYER_TYPES | {"head_dim": 32}],
    "ministral": [{"head_dim": 128}, LAYER_TYPES],
    "mixtral": [{}, {"sliding_window": 512, "num_local_experts": 4, "head_dim": 32}],
    "qwen2": [{}, WINDOWS, {"num_key_value_heads": None, "sliding_window": 512}],
    "qwen2_moe": [{}, WINDOWS | {"decoder_sparse_step": 2, "mlp_only_layers": [3], "qkv_bias": False}],
    "qwen3": [{}, WINDOWS | BIASES],
    "qwen3_moe": [{}, WINDOWS | {"decoder_sparse_step": 3, "num_experts": 16}],
    "deepseek_v2": [{"num_experts_per_tok": 6}, DEEPSEEK | {"q_lora_rank": None}],
    "deepseek_v3": [{}, DEEPSEEK],
    "deepseek_v32": [{}, DEEPSEEK | {"index_n_heads": 8, "index_head_dim": 64}],
    "glm4": [{}, {"attention_bias": False}],
    "glm4_moe": [{}, BIASES | {"use_qk_norm": True, "head_dim": 32, "n_shared_experts": 2}],
    "glm_moe_dsa": [{}, {"index_topk_freq": 3}, {"mlp_layer_types": ["sparse", "dense"] * 3 + ["dense"]}],
    "gpt_oss": [{}, LAYER_TYPES | {"attention_bias": False}],
    "minimax_m2": [{}, {"head_dim": 64}],
    "ernie4_5": [{}, {"tie_word_embeddings": False}],
    "ernie4_5_moe": [{}, {"moe_layer_interval": 2, "moe_layer_end_index": 4, "moe_num_shared_experts": 0}],
    "gemma": [{}, BIASES],
    "gemma2": [{}, {"sliding_window": 256}],
    "gemma3_text": [{}, {"sliding_window_pattern": 3}],
    "gemma4_text": [
        {"hidden_size_per_layer_input": 0},
        {"attention_k_eq_v": True, "num_global_key_value_heads": 2, "global_head_dim": 64},
        {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 2, "moe_intermediate_size": 32},
    ],
    "mimo_v2_flash": [{}, BIASES | LAYER_TYPES],
    "olmo2": [{}, BIASES | {"num_key_value_heads": 8}],
    "olmoe": [{}, {"num_experts": 16}],
    "granite": [{}, {"mlp_bias": True}],
    "smollm3": [{}, BIASES],
    "phi3": [{}, {"sliding_window": 2047, "num_key_value_heads": 8}],
    "phi": [{}, {"num_key_value_heads": 8}],
    "starcoder2": [{}, {"use_bias": False, "sliding_window": 1024}],
    "nemotron": [{"num_key_value_heads": 8}, BIASES | {"mlp_bias": True}],
    "glm4_moe_lite": [{}, DEEPSEEK | {"first_k_dense_replace": 1}],
    "qwen3_next": [{}, {"full_attention_interval": 3, "linear_num_value_heads": 16, "linear_conv_kernel_dim": 3}],
    "qwen3_5_text": [{}, {"linear_key_head_dim": 64, "num_key_value_heads": 8}],
    "qwen3_5_moe_text": [{}, {"num_experts": 16, "shared_expert_intermediate_size": 96}],
    "kimi_linear": [{}],
    "jamba": [{}, {"attn_layer_period": 3, "attn_layer_offset": 1, "mamba_d_state": 32, "num_experts": 4}],
    "nemotron_h": [{}, {"hybrid_override_pattern": "M*EM-ME", "moe_latent_size": 128, "n_groups": 4}],
    "deepseek_v4": [{}, {"compress_ratios": [0, 4, 128, 4, 0, 128, 4], "index_head_dim": 64}],
    "gpt_neox": [{}, {"attention_bias": False}],
}
TOWERS = ["llama4", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "gemma3", "gemma4", "mistral3", "kimi_k25"]


def assert_same_sizes(folder, given):
    path = Path(folder, "config.json")
    path.write_text(json.dumps(given))
    config, parts = built(folder)
    Path(folder, "db").touch()
    # The same again with every key, as `transformers` saves it.
    transformers.AutoConfig.from_pretrained(folder).save_pretrained(folder / "saved")
    for place in [path, folder / "saved"]:
        ours = kw.Predictor(folder / "db", chip="Ascend910B2").predict_model(place, 1, CONTEXT, dtype="bfloat16")
        assert ours.weight_bytes == weight_bytes(parts), given
        assert ours.cache_bytes == cache_bytes(config, parts), given


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_has_the_sizes_that_transformers_gives_it(tmp_path, family):
    if family not in transformers.CONFIG_MAPPING:
        pytest.skip("this release of transformers lacks it")
    needed, *others = FAMILIES[family]
    for settings in [{}, *(SMALL | each for each in others)]:
        assert_same_sizes(tmp_path, {"model_type": family} | needed | settings)


@pytest.mark.parametrize("family", TOWERS)
def test_a_multimodal_model_has_the_sizes_of_its_language_model(tmp_path, family):
    if family not in transformers.CONFIG_MAPPING:
        pytest.skip("this release of transformers lacks it")
    text = {"num_hidden_layers": 2} | ({"hidden_size_per_layer_input": 0} if family == "gemma4" else {})
    given = {"model_type": family, "text_config": text}
    if family not in ("mistral3", "kimi_k25"):
        assert_same_sizes(tmp_path, given)
    for ties in (False, True):
        said = {"tie_word_embeddings": ties}
        assert_same_sizes(tmp_path, given | said | {"text_config": text | said})
        if family != "llama4":
            assert_same_sizes(tmp_path, given | said)
