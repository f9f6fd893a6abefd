"""What a model's config.json may say, and what is refused. python/tests/test_model_sizes.py has the families' sizes."""

import json
import math
from pathlib import Path

import pytest
from program import kernwright, kernwright_json
from tables import TIME, import_path, table_row, write_model, write_table

from kernwright import Predictor

ASK = ("predict", "--db", "db", "--chip", "Ascend910B2", "--model")
# Of write_model's: 3 layers, 256 wide.
ATTENTION, FEED_FORWARD, TABLE, NORMS = 256 * (2 * 256 + 2 * 64), 3 * 256 * 512, 256 * 1000, 7 * 256
MIXTRAL = {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}


@pytest.fixture(autouse=True)
def empty_database(tmp_path):
    (tmp_path / "db").touch()


def ask(config, *more, batch=1, context=1024):
    return kernwright_json(*ASK, config, "--batch", str(batch), "--context", str(context), *more)


def group(bits, kind, **more):
    return {"group_0": {"targets": ["Linear"], "weights": {"num_bits": bits, "type": kind, **more}}}


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "mamba2"}, "mamba2"),
        ({"model_type": None}, "`model_type`"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"num_loops": 4, "wings": None}, "`num_loops`, `wings`"),
        ({"sliding_window": 128}, "`sliding_window`"),
        ({"num_experts": 8}, "`num_experts`"),
        ({"is_encoder_decoder": True}, "`is_encoder_decoder`"),
        ({"torch_dtype": "float128"}, "float128"),
        ({"torch_dtype": "float16", "dtype": "float32"}, "`torch_dtype`"),
        ({"hidden_size": math.nan}, "`hidden_size`"),
        ({"num_hidden_layers": 10**6}, "`num_hidden_layers`"),
        ({"model_type": "qwen3", "layer_types": ["full_attention", "linear_attention"] * 2}, "all 3 layers"),
        ({"model_type": "qwen3", "layer_types": ["linear_attention"] * 3}, "linear_attention"),
        ({"model_type": "deepseek_v3", "moe_layer_freq": 2}, "`moe_layer_freq`"),
        ({"model_type": "gemma4_text"}, "`hidden_size_per_layer_input`"),
        ({"model_type": "gemma3", "text_config": {"model_type": "zamba"}}, "zamba"),
        ({"model_type": "gemma3", "text_config": {"hidden_size": 512}}, "`hidden_size`"),
        (MIXTRAL | {"num_experts_per_tok": 5}, "only 4"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "bitsandbytes"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 3}}, "`bits`"),
        ({"quantization_config": {"quant_method": "fp8", "expert_dtype": "fp4"}}, "`expert_dtype`"),
        ({"quantization_config": {"quant_algo": "MIXED_PRECISION"}}, "`quantized_layers`"),
        ({"quantization_config": {"quant_algo": "FP8", "ignore": ["*.mixer.in_proj"]}}, "mixer.in_proj"),
        ({"quantization_config": {"quant_algo": "FP8", "ignore": ["re:(?!mlp).*"]}}, "(?!mlp)"),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(changes, named):
    config = write_model(**changes)
    assert named in kernwright(*ASK, config, "--batch", "1", "--context", "1", status=2)
    assert named in kernwright("grid", "--model", config, status=2)
    with pytest.raises(Exception, match=r"config\.json") as refusal:
        Predictor("db", chip="Ascend910B2").predict_model(config, 1, 1)
    assert named in str(refusal.value)


def test_harmless_keys_change_nothing():
    plain = ask(write_model())
    others = {"top_k": 50, "sliding_window": None, "mlp_bias": False, "_name_or_path": 'NaN \\" null Infinity'}
    limits = {"factor": math.inf, "low": -math.inf, "none": None, "odd": math.nan}
    assert ask(write_model(rope_scaling=limits, head_dim=None, **others)) == plain


def test_the_grids_of_msmodeling_read_a_config_with_the_same_care():
    def rows(config, status=0):
        return kernwright("grid", "--target-models", config, "--kernel", "GroupedMatmul", status=status)

    assert "zamba" in rows(write_model(model_type="zamba"), 2)
    named = rows(write_model(model_type="ernie4_5_moe", moe_num_experts=16, moe_k=2, moe_intermediate_size=64))
    sizes = {"d_model": 256, "num_attention_heads": 8, "num_experts": 16, "top_k": 2, "expert_intermediate_size": 64}
    Path("sizes.json").write_text(json.dumps(sizes))
    assert rows("sizes.json") == named != ""
    Path("sizes.json").write_text(json.dumps(sizes | {"moe_k": 4}))
    assert "`moe_k`" in rows("sizes.json", 2)


@pytest.mark.parametrize(
    ("scheme", "attention", "feed_forward", "logits"),
    [
        ({"quant_method": "fp8"}, 1, 1, 2),
        ({"quant_method": "fp8", "modules_to_not_convert": ["gate", "self_attn", "model.layers.7.eh_proj"]}, 2, 1, 2),
        ({"quant_method": "awq", "bits": 4, "group_size": 64, "zero_point": True}, 0.5 + 2.5 / 64, 0.5 + 2.5 / 64, 2),
        ({"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]}, 2, 0.5 + 1 / 32, 2),
        ({"quant_algo": "NVFP4", "ignore": ["model.layers.1.mlp*"]}, 9 / 16, (2 * 9 / 16 + 2) / 3, 9 / 16),
        ({"quant_algo": "FP8", "ignore": ["lm_head", "*.gate_proj"]}, 1, 4 / 3, 2),
        (
            {
                "quant_method": "compressed-tensors",
                "config_groups": group(4, "int", group_size=32),
                "ignore": [r"re:model\.layers\.\d+\.mlp\.(?:gate|up)_proj$", "re:.*lm_head"],
            },
            9 / 16,
            (4 + 9 / 16) / 3,
            2,
        ),
    ],
)
def test_quantised_weights_take_their_stored_bytes(scheme, attention, feed_forward, logits):
    config = write_model(quantization_config=scheme)
    result = ask(config)
    stored = 3 * (attention * ATTENTION + feed_forward * FEED_FORWARD) + (2 + logits) * TABLE + 2 * NORMS
    assert result["weight_bytes"] == pytest.approx(stored)
    assert result["next_token"]["complete"]
    assert ask(config, "--dtype", "bfloat16") == ask(write_model())


def test_the_quantisation_may_lie_beside_the_config():
    plain = ask(write_model())
    scheme = {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8", "exclude_modules": ["lm_head"]}
    Path("hf_quant_config.json").write_text(json.dumps({"producer": {}, "quantization": scheme}))
    result = ask(".")
    assert result["weight_bytes"] == plain["weight_bytes"] - 3 * (ATTENTION + FEED_FORWARD)
    assert result["cache_bytes"] == plain["cache_bytes"] / 2


def test_a_window_caps_the_cache_and_the_work_of_its_layers():
    def attention(result, phase):
        (part,) = (each for each in result[phase]["parts"] if each["kernel"] == "FusedInferAttentionScore")
        return part["low_us"]

    window, context = 4096, 40960
    full = ask(write_model(model_type="mistral", sliding_window=None), context=context)
    capped = ask(write_model(model_type="mistral", sliding_window=window), context=context)
    assert capped["cache_bytes"] == full["cache_bytes"] / 10
    assert attention(capped, "next_token") == pytest.approx(attention(full, "next_token") / 10, rel=0.01)
    pairs = sum(min(i + 1, window) for i in range(context)) / sum(range(1, context + 1))
    assert attention(capped, "first_token") == pytest.approx(pairs * attention(full, "first_token"), rel=0.01)
    mixed = write_model(model_type="gemma2", head_dim=32, sliding_window=window)
    assert ask(mixed, context=context)["cache_bytes"] == full["cache_bytes"] * (1 + 2 / 10) / 3


def test_an_indexer_is_cached_where_a_layer_has_its_own():
    every, some = (ask(f"zai-org/GLM-5.{minor}") for minor in (1, 2))
    assert every["cache_bytes"] == 2 * 1024 * 78 * (512 + 64 + 128)
    assert some["cache_bytes"] == 2 * 1024 * (78 * (512 + 64) + 21 * 128)


def test_what_is_left_out_is_said():
    text = json.loads(Path(write_model(model_type="gemma3_text")).read_text())
    Path("whole.json").write_text(json.dumps({"model_type": "gemma3", "text_config": text, "vision_config": {}}))
    whole, alone = ask("whole.json"), ask("config.json")
    assert whole["weight_bytes"] == alone["weight_bytes"]
    assert ("towers" in whole["notes"][0], alone["notes"]) == (True, [])


def test_whole_expert_layers_are_used_where_they_were_measured():
    def layer(tokens, time, label):
        cells = {"Num Tokens": tokens, "Num Experts": 4, "TopK": 2, "EP Size": 1, "Model": label}
        return table_row(f"{tokens},256;4,1024,256", f"{tokens},256", time) | cells

    rows = [layer(2**i, (100 + 2**i) * slower, label) for i in range(9) for label, slower in [("a", 1), ("b", 1.2)]]
    config = write_model(**MIXTRAL)
    assert "routing" in {part["name"] for part in ask(config)["next_token"]["parts"]}
    import_path(write_table("GroupedMatmul_MoE_BF16.csv", rows))
    result = ask(config, batch=8, context=6)
    for phase, source, tokens in [("next_token", "measured", 8), ("first_token", "interpolated", 48)]:
        parts = {part["name"]: part for part in result[phase]["parts"]}
        assert not {"routing", "experts' down"} & parts.keys()
        assert (parts["expert layer"]["source"], parts["expert layer"]["count"]) == (source, 3)
        assert parts["expert layer"]["latency_us"] == pytest.approx(1.1 * (100 + tokens), rel=0.02)
    queries = write_table("asked/GroupedMatmul_MoE_BF16.csv", rows)
    answers = kernwright_json("predict", "--db", "db", "--queries", queries)
    assert [answer["latency_us"] for answer in answers] == [float(row[TIME]) for row in rows]
