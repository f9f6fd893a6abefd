"""examples/llm."""

import importlib
import json
import os
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
from gpu import needs_stand_in, on_host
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


@pytest.fixture(params=["Llama", "Qwen2", "Qwen3", "Mistral"])
def checkpoint(request, tmp_path):
    """A random model in float32, and its folder."""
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
    own = {"Llama": {"rope_parameters": rope}, "Mistral": {"sliding_window": 50}}.get(request.param, {})
    config = getattr(transformers, f"{request.param}Config")(**sizes, **own, initializer_range=0.2)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter) * (parameter.ndim == 1)
    model.save_pretrained(tmp_path / "model", max_shard_size="100KB")
    return lambda tokens: model(torch.tensor([tokens])).logits[0, -1].detach().numpy(), tmp_path / "model"


def test_a_model_matches_transformers_in_a_mixed_batch(example, checkpoint):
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
        usual = {name: np.ones(shape, np.float32) for name, shape in module.Config.read(Path()).shapes()}
        tensors = {name: each for name, each in (usual | (weights or {})).items() if each is not None}
        places = {name: "b.safetensors" if name == NORM else "a.safetensors" for name in tensors}
        for shard in set(places.values()):
            save_file({name: each for name, each in tensors.items() if places[name] == shard}, shard)
        Path("model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
        Path("config.json").write_text(json.dumps(TINY | (keys or {})))
        damage()
        return module.Checkpoint(Path())

    return saved


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"keys": {"attention_bias": True}}, r"config\.json: `attention_bias` is True, but must be False"),
        ({"keys": {"sliding_window": 4}}, "`sliding_window` is not implemented"),
        ({"keys": {"model_type": "qwen2", "use_sliding_window": True}}, "`use_sliding_window` is True"),
        ({"keys": {"model_type": "qwen2", "num_key_value_heads": 2}}, "q_proj.bias` is missing"),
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
        assert HEAD not in weights.files
        assert weights[NORM].tolist() == [1] * 8


def test_sampling_draws_from_what_top_k_keeps(example):
    pytest.importorskip("safetensors")
    logits = kw.asarray(np.tile(np.log(np.float32([0.1, 0.6, 0.1, 0.2])) * 2, (4000, 1)))
    tokens = example("llama").sample(logits, np.random.default_rng(0), temperature=2, top_k=2)
    np.testing.assert_allclose(np.bincount(tokens) / 4000, [0, 0.75, 0, 0.25], atol=0.03)
    tokens = example("llama").sample(logits, np.random.default_rng(0), temperature=2, top_k=0)
    np.testing.assert_allclose(np.bincount(tokens) / 4000, [0.1, 0.6, 0.1, 0.2], atol=0.03)


def write_gguf(family, tensors, kinds=lambda _: "F32", **keys):
    """Two layers, of width 64, with four heads of 16."""
    writer = gguf.GGUFWriter("model.gguf", family)
    usual = {
        "context_length": 64,
        "embedding_length": 64,
        "feed_forward_length": 96,
        "block_count": 2,
        "attention.head_count": 4,
        "attention.head_count_kv": 2,
        "attention.layer_norm_rms_epsilon": 1e-6,
    }
    for name, value in (usual | keys).items():
        writer.add_key_value(
            name if "tokenizer" in name else f"{family}.{name}", value, gguf.GGUFValueType.get_type(value)
        )
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, 2)
    for name, tensor in tensors.items():
        kind = gguf.GGMLQuantizationType[kinds(name)]
        stored = gguf.quantize(tensor, kind)
        tensors[name] = gguf.dequantize(stored, kind).copy()
        if family == "llama" and ("q_proj" in name or "k_proj" in name):
            stored = stored.reshape(-1, 2, 8, stored.shape[-1]).swapaxes(1, 2).reshape(stored.shape)
        writer.add_tensor(names.get_name(name, [".weight", ".bias"]) or name, stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path("model.gguf")


def small_model(example, family):
    sizes = {
        "vocab_size": 40,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
    }
    more = {
        "model_type": family,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "rms_norm_eps": 1e-6,
        "max_position_embeddings": 64,
    }
    Path("config.json").write_text(json.dumps(sizes | more))
    random, shapes = np.random.default_rng(0), example("checkpoint").Config.read(Path()).shapes()
    return {name: 0.2 * random.standard_normal(shape, np.float32) + (len(shape) == 1) for name, shape in shapes}


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
def test_gguf_gives_the_logits_of_its_decoded_weights(example, family):
    def kind(name):
        kinds = {"v_proj": "Q8_0", "o_proj": "F16", "down_proj": "Q5_0", "lm_head": "BF16"}
        return "F32" if tensors[name].ndim == 1 else kinds.get(name.split(".")[-2], "Q4_0")

    llama, tensors = example("llama"), small_model(example, family)
    path = write_gguf(family, tensors, kind)
    pytest.importorskip("safetensors.numpy").save_file(tensors, "model.safetensors")
    models = llama.Llama(Path(), 64), llama.Llama(path, 64, "exact"), llama.Llama(path, 64, "int8")
    sequences = [llama.Sequence() for _ in models]
    for tokens in (list(range(20)), [7], [9]):
        wanted, exact, rounded = (
            kw.to_numpy(model.step([(each, tokens)])) for model, each in zip(models, sequences, strict=True)
        )
        assert distance(exact, wanted) < 1e-5 < distance(rounded, wanted) < 0.1


@needs_stand_in
def test_a_decode_step_on_a_gpu_is_captured_and_replayed(example, gpu):
    llama = example("llama")
    pytest.importorskip("safetensors.numpy").save_file(small_model(example, "llama"), "model.safetensors")
    on_cpu, on_gpu = (llama.Llama(Path(), 64, device=device) for device in ("cpu", "cuda"))
    theirs, ours = llama.Sequence(), llama.Sequence()
    for tokens in ([3], [7]):
        assert distance(on_host(on_gpu.step([(ours, tokens)])), kw.to_numpy(on_cpu.step([(theirs, tokens)]))) < 1e-5
    inputs, recording = on_gpu.recorded
    graph, (_, _, calls) = gpu.capture(lambda: (gpu.calls(), recording.replay(), gpu.calls()))
    assert set(calls) == {"launch", "clear"}

    wanted = kw.to_numpy(on_cpu.step([(theirs, [9])]))
    with gpu.stream() as stream:
        for placed, new in zip(inputs, on_cpu.recorded[0], strict=True):
            kw.ops.tensor_move(new, y=placed)
        gpu.calls()
        gpu.replay(graph, stream)
        assert gpu.calls() == {"replay": 1}
        assert distance(on_host(recording.result), wanted) < 1e-5
        kw.ops.tensor_move(np.int32([[77]]), y=inputs[-1])
        gpu.replay(graph, stream)
        with pytest.raises(kw.Error, match=r"\.cpp:\d+: .*`block_table`.* 77"):
            kw.synchronize()
    gpu.call("cuGraphExecDestroy", graph)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"family": "gemma"}, "`general.architecture` is gemma"),
        ({"expert_count": 8}, "`expert_count` is not implemented"),
        ({"rope.scaling.type": "yarn"}, "`rope.scaling.type` is yarn"),
        ({"block_count": 1}, "`blk.1.attn_k.weight` is no part"),
        ({"kinds": lambda name: "Q4_1" if "up_proj" in name else "F32"}, "`blk.0.ffn_up.weight` is Q4_1"),
    ],
)
def test_a_gguf_file_that_cannot_be_run_as_it_is_meant_is_refused(example, changes, cause):
    path = write_gguf(**{"family": "llama", "tensors": small_model(example, "llama")} | changes)
    with pytest.raises(ValueError, match=f"model.gguf: {cause}"):
        example("llama").Llama(path)
    os.truncate(path, 3000)
    with pytest.raises(ValueError, match=r"model\.gguf: "):
        example("llama").Llama(path)


def test_the_chat_template_and_the_tokenizer_of_a_gguf_file(example):
    pytest.importorskip("tokenizers")
    own = {
        "model": "gpt2",
        "pre": "qwen2",
        "tokens": ["<s>", "h", "i", "Ġ", "hi", "Ġhi", "1"],
        "merges": ["h i", "Ġ hi"],
    }
    own |= {"token_type": [3] + [1] * 6, "bos_token_id": 0}
    template = "{{ bos_token }}{{ messages[0].content }}{% if add_generation_prompt %} 1{% endif %}"
    metadata = {f"tokenizer.ggml.{name}": value for name, value in own.items()} | {"tokenizer.chat_template": template}
    text = example("text").Text.of_gguf(metadata)
    assert text.encode("hi hi", as_chat=False) == [4, 5]
    assert text.encode("hi hi", as_chat=True) == [0, 4, 5, 3, 6]
    text.template = "{{ messages.append(1) }}"
    with pytest.raises(ValueError, match="the chat template"):
        text.encode("hi", as_chat=True)
