"""examples/llm."""

import importlib
import json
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


def test_a_model_of_another_kind_is_refused(example, checkpoint):
    config = checkpoint[1] / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"attention_bias": True}))
    with pytest.raises(ValueError, match=r"config\.json: `attention_bias` is True, but must be False"):
        example("llama").Llama(checkpoint[1])


def test_sampling_draws_from_what_top_k_keeps(example):
    pytest.importorskip("safetensors")
    logits = kw.asarray(np.tile(np.log(np.float32([0.1, 0.6, 0.1, 0.2])) * 2, (4000, 1)))
    tokens = example("llama").sample(logits, np.random.default_rng(0), temperature=2, top_k=2)
    np.testing.assert_allclose(np.bincount(tokens) / 4000, [0, 0.75, 0, 0.25], atol=0.03)
