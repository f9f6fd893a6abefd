"""Gradients, against PyTorch's autograd in float64."""

import pytest

import kernwright as kw

torch = pytest.importorskip("torch")
pytest.importorskip("kernwright.torch")
ops = torch.ops.kernwright
F = torch.nn.functional


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def gradients(function, inputs):
    inputs = [each.detach().requires_grad_() for each in inputs]
    results = function(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    random = torch.Generator().manual_seed(1)
    incoming = [torch.randn(each.shape, generator=random).bfloat16().to(each.dtype) for each in results]
    return [*results, *torch.autograd.grad(results, inputs, incoming)]


def check(ours, theirs, *shapes, dtype=torch.float32):
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]
    wanted = gradients(theirs, [each.double() for each in inputs])
    tolerance = 2e-5 if dtype == torch.float32 else 2e-2
    for got, exact in zip(gradients(ours, inputs), wanted, strict=True):
        largest = exact.nan_to_num(0, 0, 0).abs().max().item() if exact.numel() else 0
        torch.testing.assert_close(got.double(), exact, atol=tolerance * largest + 1e-5, rtol=0)


def rms_norm(x, gamma):
    rstd = (x.square().mean(-1, keepdim=True) + 0.1).rsqrt()
    return x * rstd * gamma, rstd


@pytest.mark.parametrize("library", [ops, kw.ops], ids=["registered", "direct"])
@pytest.mark.parametrize("shape", [(3, 13, 700), (5,), (0, 8)], ids=str)
def test_norms(library, shape):
    check(lambda x, gamma: library.rms_norm(x, gamma, epsilon=0.1), rms_norm, shape, shape[-1:])
    check(
        lambda a, b, gamma, beta: library.add_rms_norm(a, b, gamma, beta=beta, epsilon=0.1),
        lambda a, b, gamma, beta: (rms_norm(a + b, gamma)[0] + beta, rms_norm(a + b, gamma)[1], a + b),
        *(shape, shape, shape[-1:], shape[-1:]),
    )


@pytest.mark.parametrize(("shape", "dim"), [((3, 2100), -1), ((2, 6, 5), 1), ((4, 3), 0), ((0, 4), -1)], ids=str)
def test_swiglu(shape, dim):
    check(lambda x: kw.ops.swiglu(x, dim=dim), lambda x: F.silu(x.chunk(2, dim)[0]) * x.chunk(2, dim)[1], shape)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("rows", [(2, 19), (), (0,)], ids=str)
def test_linear(rows, dtype):
    check(kw.ops.linear, F.linear, (*rows, 37), (21, 37), dtype=dtype)


@pytest.mark.parametrize(("is_neox_style", "half"), [(True, 5), (False, 3)])
def test_rope_on_views_of_one_tensor(is_neox_style, half):
    table, positions = torch.randn(9, 2 * half), torch.tensor([4, 0, 8, 4])

    def ours(x):
        x = x * 1
        kw.ops.rope(x[:, :9], x[:, 9:11], table, positions, is_neox_style=is_neox_style)
        return x

    def theirs(x):
        cos, sin = table[positions, None].double().chunk(2, -1)
        turned = x[:, :11, : 2 * half]
        a, b = turned.chunk(2, -1) if is_neox_style else (turned[..., ::2], turned[..., 1::2])
        turned = torch.stack([a * cos - b * sin, b * cos + a * sin], -2 if is_neox_style else -1).flatten(-2)
        return torch.cat([torch.cat([turned, x[:, :11, 2 * half :]], -1), x[:, 11:]], 1)

    check(ours, theirs, (4, 12, 10))


def attention(q, k, v, visible):
    """In BNSD. A query that sees nothing gives 0."""
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    is_blind = ~visible.any(-1, keepdim=True)
    scores = (q @ k.mT * 0.3).masked_fill(~visible & ~is_blind, -torch.inf)
    return (scores.softmax(-1) @ v) * ~is_blind, scores.logsumexp(-1, keepdim=True)


@pytest.mark.parametrize(("queries", "keys"), [(70, 150), (140, 33), (1, 5)])
@pytest.mark.parametrize(
    ("attributes", "sees"),
    [
        ({}, lambda ahead, extra: ahead == ahead),
        ({"sparse_mode": 2}, lambda ahead, extra: ahead <= 0),
        ({"sparse_mode": 3}, lambda ahead, extra: ahead <= extra),
        ({"sparse_mode": 3, "pre_tokens": 9}, lambda ahead, extra: (ahead <= extra) & (ahead >= extra - 9)),
        ({"sparse_mode": 4, "pre_tokens": 2, "next_tokens": 7}, lambda ahead, extra: (ahead - extra - 2.5).abs() < 5),
    ],
    ids=["all", "top left", "bottom right", "window", "band"],
)
def test_attention(attributes, sees, queries, keys):
    visible = sees(torch.arange(keys) - torch.arange(queries)[:, None], keys - queries)
    check(
        lambda *qkv: kw.ops.fused_attention(*qkv, input_layout="BNSD", num_key_value_heads=2, scale=0.3, **attributes),
        lambda *qkv: attention(*qkv, visible)[0],
        *((2, 6, queries, 24), (2, 2, keys, 24), (2, 2, keys, 20)),
    )


@pytest.mark.parametrize("shape", [(7, 9), (2, 7, 9), (2, 1, 1, 9), (1, 4, 7, 9)], ids=str)
@pytest.mark.parametrize("band", [{"sparse_mode": 1}, {"next_tokens": 1}], ids=["mask", "mask and band"])
def test_attention_with_a_mask(shape, band):
    hidden = torch.rand(shape) < 0.4
    visible = ~(hidden[:, None] if len(shape) == 3 else hidden)
    visible = visible & (torch.arange(9) - torch.arange(7)[:, None] <= band.get("next_tokens", 9))
    check(
        lambda *qkv: kw.ops.fused_attention(*qkv, hidden, input_layout="BNSD", scale=0.3, **band),
        lambda *qkv: attention(*qkv, visible)[0],
        *((2, 4, 7, 24), (2, 4, 9, 24), (2, 4, 9, 20)),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_attention_in_other_layouts_and_through_its_lse(dtype):
    def theirs(*qkv):
        out, lse = attention(*(each.unflatten(2, (-1, 8)).transpose(1, 2) for each in qkv), torch.ones(7, 7).tril() > 0)
        return out.transpose(1, 2).flatten(2), lse

    def in_bsnd(*qkv):
        out, lse = ops.fused_attention(*(each.unflatten(2, (-1, 8)) for each in qkv), input_layout="BSND_BNSD", **named)
        return out.transpose(1, 2).flatten(2), lse

    named = {"num_heads": 4, "num_key_value_heads": 2, "scale": 0.3, "sparse_mode": 3, "softmax_lse_flag": True}
    for ours in (lambda *qkv: kw.ops.fused_attention(*qkv, **named), in_bsnd):
        check(ours, theirs, (3, 7, 32), (3, 7, 16), (3, 7, 16), dtype=dtype)


def block(x, gamma, qkv, up, table):
    h = ops.linear(ops.rms_norm(x, gamma)[0], qkv).unflatten(-1, (4, 8))
    ops.rope(h[:, :2], h[:, 2:3], table, torch.arange(x.shape[0]))
    q, k, v = h[None, :, :2], h[None, :, 2:3], h[None, :, 3:]
    out = ops.fused_attention(q, k, v, input_layout="BSND", num_key_value_heads=1, sparse_mode=3, scale=0.01)[0]
    return ops.swiglu(ops.linear(ops.add_rms_norm(x, out[0].flatten(1), gamma)[0], up))


def test_a_compiled_block_trains_at_any_length():
    compiled, table = torch.compile(block, fullgraph=True, dynamic=True, backend="aot_eager"), torch.randn(20, 8)
    for length in (5, 9):
        inputs = [torch.randn(shape) for shape in [(length, 16), 16, (32, 16), (12, 16)]]
        wanted = gradients(lambda *each: block(*each, table), inputs)
        torch.testing.assert_close(gradients(lambda *each: compiled(*each, table), inputs), wanted)


def rope_by(table):
    q, k = torch.ones(2, 4, 1, 4)
    q, k = q.clone(), k.clone()
    ops.rope(q, k, table, torch.arange(4))
    return q


def norm_in_place(x):
    x, other = x * 1, torch.ones(4, 4)
    ops.inplace_add_rms_norm(x, other, torch.ones(4))
    return other


WITHOUT = {
    "an operator": ops.softmax,
    "in place": norm_in_place,
    "an input": rope_by,
    "lengths": lambda x: ops.fused_attention(*[x[None]] * 3, None, None, torch.tensor([2]), num_heads=1)[0],
    "a template": lambda x: ops.fused_attention(
        *[x[None]] * 3, torch.ones(4, 4).triu(1) > 0, num_heads=1, sparse_mode=2
    )[0],
    "a list": lambda x: ops.concat([torch.ones(1, 4), x], concat_dim=0),
    "a given output": lambda x: kw.ops.linear(x, x, y=torch.empty(4, 4)),
}


@pytest.mark.parametrize("name", WITHOUT)
def test_forms_without_a_gradient_raise_in_backward(name):
    function = WITHOUT[name]
    for form in (function, torch.compile(function, backend="aot_eager")):
        x = torch.randn(4, 4, requires_grad=True)
        loss = form(x).sum() + x.sum()
        with pytest.raises(RuntimeError, match="has no gradient"):
            loss.backward()


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_compiled_graph_passes_history_to_an_input_that_it_writes(backend):
    def write(x, other, cache):
        ops.inplace_add_rms_norm(x * 1, cache, other)

    def rotate(q, k):
        ops.rope(q, k, torch.tensor([[0.0, 1.0]]), torch.tensor([0]))

    x, cache = torch.randn(4, 4, requires_grad=True), torch.ones(4, 4)
    torch.compile(write, fullgraph=True, backend=backend)(x, torch.ones(4), cache)
    with pytest.raises(RuntimeError, match="has no gradient"):
        (cache + x).sum().backward()
    x = torch.ones(1, 1, 2, requires_grad=True)
    torch.compile(rotate, fullgraph=True, backend=backend)(q := x * 1, torch.ones(1, 1, 2))
    q.sum().backward()
    assert x.grad.tolist() == [[[1, -1]]]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_direct_calls_and_backward_inside_a_compiled_function():
    def step(function, x):
        function(x * 2).square().sum().backward()

    compiled = torch.compile(step, backend="aot_eager")
    x, same = torch.ones(2, 4, requires_grad=True), torch.ones(2, 4, requires_grad=True)
    compiled(kw.ops.swiglu, x)
    step(lambda x: F.silu(x[:, :2]) * x[:, 2:], same)
    torch.testing.assert_close(x.grad, same.grad)
    with pytest.raises(RuntimeError, match="has no gradient"):
        compiled(kw.ops.softmax, x)


def test_higher_derivatives_are_right_or_raise():
    def second(function):
        return lambda x, w: torch.autograd.grad(function(x, w).square().sum(), x, create_graph=True)[0]

    check(second(kw.ops.linear), second(F.linear), (3, 5), (4, 5))
    x = torch.randn(3, 4, requires_grad=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        second(lambda x, _: kw.ops.swiglu(x))(x, None).sum().backward()
    with pytest.raises(kw.Error, match="tangent"):
        torch.func.jvp(ops.swiglu, (x.detach(),), (x.detach(),))


def test_a_saved_input_that_changes_is_noticed():
    x, weight = torch.ones(2, 3), torch.ones(4, 3, requires_grad=True)
    y = kw.ops.linear(x, weight)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize(
    ("name", "shapes", "attributes"),
    [
        ("rms_norm", [(3, 8), 8], {}),
        ("add_rms_norm", [(3, 8), (3, 8), 8], {}),
        ("swiglu", [(3, 8)], {}),
        ("linear", [(2, 3, 8), (5, 8)], {}),
        ("fused_attention", [(2, 3, 16)] * 3, {"num_heads": 2, "sparse_mode": 3}),
    ],
)
def test_opcheck_with_gradients(name, shapes, attributes):
    torch.library.opcheck(
        getattr(ops, name), tuple(torch.randn(each, requires_grad=True) for each in shapes), attributes
    )


@kw.kernel
def scaled_exp(x: kw.In, weight: kw.In, shift: kw.In | None, y: kw.Out, rate: float = 2.0):
    for i in range(x.shape[0]):
        y[i] = kw.exp(rate * x[i]) * weight[:] + (0 if shift is None else shift[:])


@kw.kernel
def scaled_exp_backward(x: kw.In, weight: kw.In, grad_y: kw.In, grad_x: kw.Out, grad_weight: kw.InOut, rate: float):
    for i in range(x.shape[0]):
        grad_x[i] = grad_y[i] * kw.exp(rate * x[i]) * weight[:] * rate
        grad_weight[:] = grad_weight[:] + grad_y[i] * kw.exp(rate * x[i])


def like_first(x, *others):
    return torch.empty_like(x)


def test_a_kernel_with_a_backward_kernel():
    op = kw.torch_op("gradients::scaled_exp", scaled_exp, like_first, backward=scaled_exp_backward)
    for form in (op, torch.compile(op, fullgraph=True, backend="aot_eager")):
        check(lambda x, w, form=form: form(x, w, None), lambda x, w: (2 * x).exp() * w, (5, 7), 7)
    check(lambda x, w: op(x, w, torch.ones(7), 0.5), lambda x, w: (x / 2).exp() * w + 1, (5, 7), 7)
    inputs = torch.randn(5, 7, requires_grad=True), torch.randn(7, requires_grad=True)
    torch.library.opcheck(op, (*inputs, None))
    with pytest.raises(RuntimeError, match="`shift` of gradients::scaled_exp has no gradient"):
        op(*inputs, torch.ones(7, requires_grad=True)).sum().backward()


def test_a_backward_kernel_must_match_its_forward():
    @kw.kernel
    def misspelt(grad_z: kw.In, grad_x: kw.Out):
        grad_x[:] = grad_z[:]

    with pytest.raises(kw.Error, match="reads `grad_z`"):
        kw.torch_op("gradients::wrong", scaled_exp, like_first, backward=misspelt)
    with pytest.raises(kw.Error, match="writes `y`"):
        kw.torch_op("gradients::wrong", scaled_exp, like_first, backward=scaled_exp)
    with pytest.raises(kw.Error, match="needs `outputs`"):
        kw.torch_op("gradients::wrong", scaled_exp, backward=scaled_exp_backward)
