"""kw.accelerate on tiny random models, against the same models as transformers runs them."""

import copy
import io

import pytest

import kernwright as kw

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
nn = torch.nn

SIZES = {"vocab_size": 97, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER = SIZES | {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}
ALL = {"linear", "rms_norm", "swiglu", "rope and attention"}
GEMMA = {"linear", "rms_norm with 1 + weight"}
# Settings, and what should be replaced.
MODELS = {
    "llama": (DECODER | {"tie_word_embeddings": True}, ALL),
    "qwen2": (DECODER, ALL),
    "qwen3": (DECODER, ALL),
    "mistral": (DECODER | {"sliding_window": 4}, ALL),
    "granite": (DECODER | {"residual_multiplier": 0.3, "attention_multiplier": 0.7}, ALL),
    "gemma": (DECODER, GEMMA | {"rope and attention"}),
    "gemma3_text": (DECODER | {"sliding_window": 4}, GEMMA | {"rope and attention"}),
    "mixtral": (DECODER | {"num_local_experts": 4}, ALL - {"swiglu"}),
    # Its norm subtracts the mean, and its rotation pairs neighbouring channels.
    "cohere": (DECODER, {"linear", "swiglu", "attention"}),
    # Its attention reads a setting that Llama's does not.
    "olmo": (DECODER | {"clip_qkv": 0.5}, ALL - {"rms_norm"}),
    "gpt2": (SIZES | {"bos_token_id": 1, "eos_token_id": 2}, {"linear", "attention"}),
}
TOKENS = torch.randint(3, 97, (2, 7), generator=torch.Generator().manual_seed(0))
PADDED = torch.tensor([[1] * 7, [0] * 3 + [1] * 4])


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


def build(kind="llama", auto=transformers.AutoModelForCausalLM, **settings):
    torch.manual_seed(0)
    model = auto.from_config(transformers.AutoConfig.for_model(kind, **MODELS.get(kind, [SIZES])[0] | settings))
    for weight in model.parameters():
        weight.normal_(0, 0.3)
    return model.eval()


def pair(*arguments, **named):
    plain = build(*arguments, **named)
    ours = copy.deepcopy(plain)
    return plain, ours, kw.accelerate(ours)


def generated(model, tokens=TOKENS[:1], **named):
    named = {"attention_mask": torch.ones_like(tokens), "pad_token_id": 0, "eos_token_id": None} | named
    result = model.generate(tokens, max_new_tokens=4, output_logits=True, return_dict_in_generate=True, **named)
    return torch.stack(result.logits)


def assert_same(plain, ours, run=generated):
    torch.testing.assert_close(run(ours), run(plain), atol=2e-4, rtol=1e-4)


def launches(function):
    return len(kw.record(function))


@pytest.mark.parametrize("kind", MODELS)
def test_generation(kind):
    plain, ours, report = pair(kind)
    assert set(report.replaced.values()) == MODELS[kind][1]
    assert_same(plain, ours)
    assert_same(plain, ours, lambda model: generated(model, TOKENS, attention_mask=PADDED, num_beams=2))
    # A call that a launch refuses goes to PyTorch, so agreeing is not enough.
    wanted = sum(1 + (each == "rope and attention") for each in report.replaced.values())
    assert launches(lambda: ours(TOKENS)) >= wanted
    assert launches(lambda: plain(TOKENS)) == 0


@pytest.mark.parametrize(("kind", "count"), [("llama", 15), ("qwen2", 15), ("mistral", 15), ("qwen3", 25)])
def test_the_projections_of_one_token_are_fused(kind, count):
    plain, ours, _ = pair(kind, head_dim=20)
    assert_same(plain, ours)
    assert launches(lambda: ours.model(TOKENS[:1, :1])) == count


def test_an_encoder_with_padding():
    plain, ours, report = pair("bert", transformers.AutoModel, intermediate_size=48)
    assert set(report.replaced.values()) == {"linear", "attention"}
    assert "embeddings.LayerNorm" in report.left
    for mask in (None, PADDED):
        assert_same(plain, ours, lambda model, mask=mask: model(TOKENS, attention_mask=mask).last_hidden_state)


def test_a_static_cache_and_a_mask_of_floats():
    plain, ours, _ = pair()
    assert_same(plain, ours, lambda model: generated(model, cache_implementation="static"))
    bias = torch.randn(2, 1, 7, 7)
    assert_same(plain, ours, lambda model: model(TOKENS, attention_mask=bias).logits)


def test_eager_attention_is_left_and_gives_its_weights():
    plain, ours, _ = pair()
    for model in (plain, ours):
        model.set_attn_implementation("eager")
    assert_same(plain, ours, lambda model: model(TOKENS, output_attentions=True).attentions)
    assert_same(plain, ours)
    assert '"eager"' in kw.accelerate(ours).replaced["model.layers.0.self_attn"]


def test_bfloat16_is_no_further_from_float32():
    plain, ours, _ = pair()
    tokens = torch.randint(3, 97, (2, 64))
    exact = plain.bfloat16().float()(tokens).logits
    theirs, own = ((model.bfloat16()(tokens).logits - exact).square().mean() for model in (plain, ours))
    assert 0 < own <= theirs


def test_training_autocast_and_compilation_are_left_to_pytorch():
    plain, ours, _ = pair(attention_dropout=0.5)

    def gradients(model):
        torch.manual_seed(1)
        with torch.enable_grad():
            return torch.autograd.grad(model.train()(TOKENS, labels=TOKENS).loss, list(model.parameters()))

    def with_dropout(model):
        torch.manual_seed(1)
        return generated(model.train())

    assert all(map(torch.equal, gradients(ours), gradients(plain)))
    assert_same(plain, ours, with_dropout)
    with torch.autocast("cpu"):
        assert torch.equal(ours.eval()(TOKENS).logits, plain.eval()(TOKENS).logits)
    compiled = torch.compile(ours, fullgraph=True, backend="eager")
    assert_same(plain, compiled, lambda model: model(TOKENS, use_cache=False).logits)


@pytest.mark.filterwarnings("ignore")
def test_what_must_see_pytorch_operators_still_does():
    from torch.utils.flop_counter import FlopCounterMode

    plain, ours, _ = pair()
    counts = []
    for model in (plain, ours):
        with FlopCounterMode(display=False) as counter:
            generated(model)
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0
    x, mlp = torch.randn(2, 1, 1, 32), ours.model.layers[0].mlp
    wanted = plain.model.layers[0].mlp(x)
    torch.testing.assert_close(torch.vmap(mlp)(x), wanted)
    torch.testing.assert_close(torch.jit.trace(mlp, x[0])(x[1]), wanted[1])
    with torch.inference_mode():
        assert_same(plain, ours)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def subclass(layer, name):
    layer.get_submodule(name).__class__ = Doubled


def prune(layer, name):
    from torch.nn.utils import prune

    prune.l1_unstructured(layer.get_submodule(name), "weight", 0.5)


def wrap(layer, name):
    module = layer.get_submodule(name)
    inner = module.forward
    module.forward = lambda *arguments, **named: inner(*arguments, **named) * 3


def reweigh(layer, name):
    module = layer.get_submodule(name)
    module.weight = nn.Parameter(module.weight.flip(0))


CHANGES = {
    "a hook": lambda layer, name: layer.get_submodule(name).register_forward_hook(lambda module, x, y: y * 2),
    "a hook before": lambda layer, name: layer.get_submodule(name).register_forward_pre_hook(
        lambda module, x: x[0] * 2
    ),
    "a wrapper": wrap,
    "another module": lambda layer, name: layer.set_submodule(
        name, nn.Sequential(layer.get_submodule(name), nn.Tanh())
    ),
    "new values": lambda layer, name: layer.get_submodule(name).weight.data.mul_(2),
    "a new parameter": reweigh,
    "pruning": prune,
    "a parametrization": lambda layer, name: nn.utils.parametrize.register_parametrization(
        layer.get_submodule(name), "weight", nn.Tanh()
    ),
    "a subclass": subclass,
}
LINEARS = ["self_attn.k_proj", "self_attn.o_proj", "mlp.up_proj", "mlp.down_proj"]
NORMS = ["input_layernorm", "post_attention_layernorm"]


@pytest.mark.parametrize("is_before", [True, False], ids=["before", "after"])
@pytest.mark.parametrize("change", CHANGES)
def test_changes_to_a_module_count(change, is_before):
    names = LINEARS + NORMS * (change != "a subclass") + ["mlp", "mlp.act_fn"] * (change in list(CHANGES)[:4])
    # One change to a layer, so that none hides another.
    plain, ours = (build(num_hidden_layers=len(names)) for _ in range(2))
    if not is_before:
        kw.accelerate(ours)
        generated(ours)
    for model in (plain, ours):
        for layer, name in zip(model.model.layers, names, strict=True):
            CHANGES[change](layer, name)
    if is_before:
        kw.accelerate(ours)
    assert_same(plain, ours)


def test_hooks_see_every_call():
    plain, ours, _ = pair()
    calls = []
    with nn.modules.module.register_module_forward_hook(lambda module, x, y: calls.append(type(module))):
        for model in (plain, ours):
            generated(model)
    calls = [each for each in calls if each.__name__ != "Func"]  # how the package `kernels` wraps a function
    assert calls[: len(calls) // 2] == calls[len(calls) // 2 :]
    assert_same(plain, ours, lambda model: model(TOKENS[:1, :1], output_hidden_states=True).hidden_states)


def test_later_changes_to_settings_and_code_count(monkeypatch):
    plain, ours, _ = pair()
    for model in (plain, ours):
        model.model.layers[0].input_layernorm.variance_epsilon = 0.5
        model.model.layers[1].self_attn.scaling = 0.05
    assert_same(plain, ours)
    source = transformers.models.llama.modeling_llama
    monkeypatch.setattr(source, "apply_rotary_pos_emb", lambda q, k, cos, sin: (q, -k))
    assert_same(plain, ours)
    monkeypatch.setattr(source.LlamaRMSNorm, "forward", lambda self, x: x.tanh())
    assert_same(plain, ours)
    assert kw.accelerate(build()).left["model.norm"] == "its code is not from transformers"


@pytest.mark.filterwarnings("ignore")
def test_quantized_layers_are_left():
    plain, ours, _ = pair()
    ours.lm_head.weight = nn.Parameter(ours.lm_head.weight.to(torch.int8), requires_grad=False)
    assert "quantized" in kw.accelerate(ours).left["lm_head"]
    subclass(plain, "lm_head")
    assert "subclass" in kw.accelerate(plain).left["lm_head"]


def test_saving_copying_and_converting(tmp_path):
    plain, ours, report = pair()
    assert kw.accelerate(ours) == report
    assert list(ours.state_dict()) == list(plain.state_dict())
    assert ours.lm_head.weight is ours.model.embed_tokens.weight
    ours.save_pretrained(tmp_path)
    assert torch.equal(generated(transformers.AutoModelForCausalLM.from_pretrained(tmp_path)), generated(plain))
    torch.save(ours.model.layers[0].mlp, file := io.BytesIO())
    x = torch.randn(3, 32)
    assert torch.equal(torch.load(io.BytesIO(file.getvalue()), weights_only=False)(x), plain.model.layers[0].mlp(x))

    twin = copy.deepcopy(ours)
    for weight in ours.parameters():
        weight.zero_()
    assert launches(lambda: twin(TOKENS)) > 0
    assert_same(plain, twin)
    assert_same(plain.double(), twin.double())


def test_a_model_with_the_same_configuration_is_untouched():
    model = build()
    other = type(model)(model.config).eval()
    before = generated(other)
    kw.accelerate(model)
    assert torch.equal(generated(other), before)
    assert launches(lambda: other(TOKENS)) == 0
    assert model.config._attn_implementation == "sdpa"


def test_the_report_and_mistakes():
    _, ours, report = pair()
    assert "  model.layers.*.mlp (2): swiglu\n" in str(report)
    assert str(report).endswith("left:\n  model.embed_tokens: no operator was found to compute the same")
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        ours.lm_head(torch.ones(2, 5))
    with pytest.raises(kw.Error, match=r"must be a torch\.nn\.Module"):
        kw.accelerate("llama")
