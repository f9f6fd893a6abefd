"""examples/llm."""

import importlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kernwright as kw

SMALL = {
    "hidden": 64,
    "heads": 3,
    "query_rank": 24,
    "latent": 32,
    "plain": 16,
    "rotary": 8,
    "value": 12,
    "expert_width": 40,
}


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples/llm")
    return importlib.import_module


def wide(x):
    return np.asarray(x, np.float64)


def distance(got, wanted):
    return np.linalg.norm(wide(got) - wide(wanted)) / np.linalg.norm(wide(wanted))


def test_a_decoded_token_is_the_last_row_of_a_prefill(example):
    module = example("deepseek_layer")
    for tokens in (130, 1300):  # the second has more blocks than are selected
        x = np.random.default_rng(0).standard_normal((2, tokens, 64)).astype(bfloat16)
        whole, stepwise = (module.DeepSeekLayer(module.Sizes(**SMALL), 2, tokens) for _ in range(2))
        prefilled = whole.attend(x)
        stepwise.attend(x[:, :-1])
        assert distance(stepwise.attend(x[:, -1:]), prefilled[:, -1:]) < 0.01
        assert (np.sort(stepwise.chosen_blocks) == np.sort(whole.chosen_blocks[:, -1:])).all()
    assert (whole.chosen_blocks[:, -1] > 0).all()


def test_the_deepseek_layer_against_dense_attention_and_float_experts(example):
    """Under 32 tokens nothing is compressed, and the other two branches see every key."""
    module = example("deepseek_layer")
    layer, tokens = module.DeepSeekLayer(module.Sizes(**SMALL, groups=1, kept_groups=1, experts=8), 1, 32), 20
    x = np.random.default_rng(0).standard_normal((tokens, 64)).astype(bfloat16)

    def norm(x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True)) * wide(layer.norms[x.shape[-1]])

    def turned(x):
        angles = np.outer(np.arange(tokens), 1e4 ** -(np.arange(0, 8, 2) / 8))
        return (x[..., ::2] + 1j * x[..., 1::2]) * np.exp(1j * angles)

    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    def expert(x, up, down):
        a, b = np.split(x @ up, 2, -1)
        return (a * sigmoid(a) * b) @ down

    query, latent, rotary, gates = np.split(norm(wide(x)) @ wide(layer.down).T, [24, 56, 64], -1)
    q = (norm(query) @ wide(layer.query_up).T).reshape(tokens, 3, 24).swapaxes(0, 1)
    scores = q[..., :16] @ wide(layer.key_up) @ norm(latent).T + (turned(q[..., 16:]) @ turned(rotary).conj().T).real
    weights = np.tril(np.exp(scores / 24**0.5))
    values = (weights / weights.sum(-1, keepdims=True) @ norm(latent) @ wide(layer.value_up)).swapaxes(0, 1)
    gated = values * sigmoid(gates).reshape(tokens, 3, 3)[..., 1:].sum(-1, keepdims=True)
    residual = wide(x) + gated.reshape(tokens, -1) @ wide(layer.out).T
    h = norm(residual)
    shares = sigmoid(h @ wide(layer.router).T)
    wanted = residual + expert(h, wide(layer.shared_up).T, wide(layer.shared_down).T)
    for i in range(8):
        share = 2.5 * shares[:, i : i + 1] / shares.sum(1, keepdims=True)
        wanted += share * expert(h, layer.w1[i] * layer.scale1[i], layer.w2[i] * layer.scale2[i])
    assert distance(layer(x[None])[0], wanted) < 0.02


@pytest.fixture
def checkpoint(tmp_path):
    """A random Llama 3 in float32, and its folder."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    rope = {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
        "rope_theta": 500.0,
    }
    sizes = {
        "vocab_size": 99,
        "hidden_size": 48,
        "intermediate_size": 70,
        "num_hidden_layers": 2,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 16,
    }
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**sizes, rope_parameters=rope, initializer_range=0.2)
    )
    model.save_pretrained(tmp_path / "model", max_shard_size="100KB")
    return lambda tokens: model(torch.tensor([tokens])).logits[0, -1].detach().numpy(), tmp_path / "model"


def test_llama_matches_transformers_in_a_mixed_batch(example, checkpoint):
    llama, (reference, folder) = example("llama"), checkpoint
    model, texts = llama.Llama(folder, 512), np.random.default_rng(0).integers(0, 99, (2, 140)).tolist()
    sequences = [llama.Sequence(), llama.Sequence()]
    for ends in ([127, 1], [128, 135], [129, 136]):
        batch = [(each, text[each.length : end]) for each, text, end in zip(sequences, texts, ends, strict=True)]
        for logits, text, end in zip(kw.to_numpy(model.step(batch)), texts, ends, strict=True):
            np.testing.assert_allclose(logits, reference(text[:end]), atol=2e-4)
    with pytest.raises(ValueError, match="the cache has no room"):
        model.step([(llama.Sequence(), [1])])


TINY = {
    "model_type": "llama",
    "vocab_size": 10,
    "hidden_size": 8,
    "intermediate_size": 12,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "rms_norm_eps": 1e-5,
    "max_position_embeddings": 16,
    "rope_scaling": None,
    "use_cache": True,
}
NORM, HEAD = "model.norm.weight", "lm_head.weight"


@pytest.fixture
def load(example):
    """Saves a model of ones in two shards, with some keys and weights changed or taken out, and opens it."""
    save_file, module = pytest.importorskip("safetensors.numpy").save_file, example("checkpoint")

    def saved(keys=None, weights=None, damage=lambda: None):
        Path("config.json").write_text(json.dumps(TINY))
        usual = {f"{name}.weight": np.ones(shape, np.float32) for name, shape in module.Config.read(Path()).shapes()}
        tensors = {name: each for name, each in (usual | (weights or {})).items() if each is not None}
        places = {name: "b.safetensors" if name == NORM else "a.safetensors" for name in tensors}
        for shard in set(places.values()):
            save_file({name: each for name, each in tensors.items() if places[name] == shard}, shard)
        Path("model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
        Path("config.json").write_text(json.dumps(TINY | (keys or {})))
        damage()
        return module.Weights(Path(), module.Config.read(Path()))

    return saved


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"keys": {"attention_bias": True}}, r"config\.json: `attention_bias` is True, but must be False"),
        ({"keys": {"sliding_window": 4}}, "`sliding_window` is not implemented"),
        ({"keys": {"quantization_config": {"bits": 4}}}, "`quantization_config` is not implemented"),
        ({"keys": {"architectures": ["LlamaForSequenceClassification"]}}, "`architectures`"),
        ({"keys": {"rope_scaling": {"type": "linear", "factor": 2}}}, "`rope_type` is linear"),
        ({"keys": {"rope_parameters": {"partial_rotary_factor": 0.5}}}, "`partial_rotary_factor` is 0.5"),
        ({"keys": {"rope_scaling": {"factor": 2}}}, "`factor` is not implemented"),
        ({"keys": {"rms_norm_eps": "1e-5"}}, "must be a positive number"),
        ({"keys": {"num_hidden_layers": 1 << 40}}, "layers.1.self_attn.q_proj.weight` is missing"),
        ({"keys": {"num_key_value_heads": 1}}, r"k_proj.weight` has the shape \[8, 8\], but .* \[4, 8\]"),
        ({"weights": {HEAD: None}}, "`lm_head.weight` is missing"),
        ({"weights": {"model.layers.0.mlp.up_proj.bias": np.ones(12, np.float32)}}, "bias` is no part"),
        ({"weights": {NORM: np.ones(8, np.int8)}}, "is I8, but must be F32"),
        ({"keys": {"tie_word_embeddings": True}, "weights": {HEAD: np.zeros((10, 8), np.float32)}}, "differs"),
        ({"damage": lambda: Path("b.safetensors").unlink()}, "cannot read b.safetensors"),
        ({"damage": lambda: os.truncate("a.safetensors", 2000)}, "cannot read a.safetensors"),
        ({"damage": lambda: shutil.copy("a.safetensors", "b.safetensors")}, "disagrees with b.safetensors"),
    ],
)
def test_a_checkpoint_that_cannot_be_loaded_whole_is_refused(load, changes, cause):
    with pytest.raises(ValueError, match=cause):
        load(**changes)


def test_what_changes_no_result_is_passed_over(load):
    for head in (None, np.ones((10, 8), np.float32)):
        extras = {HEAD: head, "model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(2, np.float32)}
        weights = load({"tie_word_embeddings": True}, extras, lambda: Path("stray.safetensors").write_text("junk"))
        assert "lm_head" not in weights
        assert weights["model.norm"].tolist() == [1] * 8


def test_sampling_draws_from_what_top_k_keeps(example):
    pytest.importorskip("safetensors")
    logits = kw.asarray(np.tile(np.log(np.float32([0.1, 0.6, 0.1, 0.2])) * 2, (4000, 1)))
    tokens = example("llama").sample(logits, np.random.default_rng(0), temperature=2, top_k=2)
    np.testing.assert_allclose(np.bincount(tokens) / 4000, [0, 0.75, 0, 0.25], atol=0.03)
    tokens = example("llama").sample(logits, np.random.default_rng(0), temperature=2, top_k=0)
    np.testing.assert_allclose(np.bincount(tokens) / 4000, [0.1, 0.6, 0.1, 0.2], atol=0.03)
