"""The registry as torch.ops.kernwright. Nothing here lists the operators."""

import contextlib
import functools
import itertools
import math
import subprocess
import sys

import pytest
from operator_cases import CASES

import kernwright as kw
from examples import OPERATORS, Example, as_tuple

torch = pytest.importorskip("torch")
pytest.importorskip("kernwright.torch")
from torch._subclasses.fake_tensor import FakeTensorMode  # noqa: E402
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext  # noqa: E402
from torch.utils._pytree import tree_leaves, tree_map_only  # noqa: E402

ops = torch.ops.kernwright


def fits_pytorch(case):
    return not any(word in case for word in ("NZ", "hifloat8", "=all"))


def arguments(case):
    example = Example(case)
    inputs = example.inputs(lambda tensor: torch.from_dlpack(tensor).clone())
    attributes = {}
    for each in example.op.attributes:
        if (value := example.attributes.get(each.name)) is not None:
            convert = {
                "dtype": lambda name: getattr(torch, name),
                "shape": lambda sizes: [] if sizes == "[]" else list(as_tuple(sizes)),
                "str": str,
                "bool": bool,
            }
            attributes[each.name] = convert.get(each.type, lambda same: same)(value)
    return tuple(inputs.get(each.name) for each in example.op.inputs), attributes


def copies(tensors):
    return tree_map_only(torch.Tensor, torch.clone, tensors)


def tensors_in(tree):
    return [each for each in tree_leaves(tree) if each is not None]


def bits(tensors):
    return [
        (each.dtype, each.shape, each.contiguous().flatten().view(torch.uint8).numpy().tobytes()) for each in tensors
    ]


@functools.cache
def smallest_cases(name):
    """Of its first few, with the empty ones last."""
    cases = [each for each in CASES if each.split()[0] == name and fits_pytorch(each)][:6]
    counts = {case: [math.prod(each.shape) for each in Example(case).tensors.values()] for case in cases}
    return sorted(cases, key=lambda case: (0 in counts[case], sum(counts[case])))


every_operator = pytest.mark.parametrize("name", OPERATORS)


@pytest.fixture(autouse=True)
def _without_compiling(contexts, _in_a_fresh_folder):
    kw.set_default_context(contexts["interp"])


@every_operator
def test_opcheck(name):
    inputs, attributes = arguments(smallest_cases(name)[0])
    checks = ["test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic"]
    # PyTorch compares the inputs before and after with allclose, which it lacks for 8-bit floats.
    if not any(each.is_floating_point() and each.itemsize == 1 for each in tensors_in(inputs)):
        checks.append("test_schema")
    torch.library.opcheck(getattr(ops, name), inputs, attributes, test_utils=checks)


@every_operator
def test_results_are_those_of_the_function_and_have_the_promised_shapes(name):
    written = {each.name for each in OPERATORS[name].outputs}
    for case in smallest_cases(name)[:3]:
        inputs, attributes = arguments(case)
        direct, registered = copies(inputs), copies(inputs)
        wanted = [
            torch.from_dlpack(each) if isinstance(each, kw.Tensor) else each
            for each in as_tuple(getattr(kw.ops, name)(*direct, **attributes))
        ]
        got = tensors_in(getattr(ops, name)(*registered, **attributes))
        new = [each for each in wanted if not any(each is given for given in tensors_in(direct)) and each.numel()]
        assert bits(each for each in got if each.numel()) == bits(new), case
        for slot, one, other in zip(OPERATORS[name].inputs, direct, registered, strict=True):
            assert slot.name not in written or bits(tensors_in(one)) == bits(tensors_in(other)), case
        with FakeTensorMode() as mode:
            fakes = tensors_in(getattr(ops, name)(*tree_map_only(torch.Tensor, mode.from_tensor, inputs), **attributes))
        assert [(each.dtype, each.shape) for each in fakes] == [(each.dtype, each.shape) for each in got], case


@every_operator
def test_symbolic_shapes_hold_wherever_their_guards_do(name):
    """Traces a case with every size symbolic, and evaluates the result at other sizes."""
    inputs, attributes = arguments(smallest_cases(name)[0])
    mode = FakeTensorMode(shape_env=(environment := ShapeEnv(duck_shape=False)))

    def symbolic(tensor):
        return mode.from_tensor(tensor, symbolic_context=StatelessSymbolicContext([DimDynamic.DYNAMIC] * tensor.ndim))

    fakes = tree_map_only(torch.Tensor, symbolic, inputs)
    sizes = [
        (size.node.expr, size.node.hint)
        for each in tensors_in(fakes)
        for size in each.shape
        if not isinstance(size, int)
    ]
    with mode:
        results = tensors_in(getattr(ops, name)(*fakes, **attributes))
    checked = 0
    for factor, chosen in [(1, 0), *((factor, hint) for factor in (4, 11) for hint in {hint for _, hint in sizes})]:
        values = {symbol: hint * factor if hint == chosen else hint for symbol, hint in sizes}

        def shape_of(tensor, values=values):
            return [size if isinstance(size, int) else int(size.node._expr.subs(values)) for size in tensor.shape]

        if not all(guard.expr.subs(values) for guard in environment.guards):
            continue
        others = tree_map_only(
            torch.Tensor, lambda each: torch.empty(shape_of(each), dtype=each.dtype, device="meta"), fakes
        )
        try:
            wanted = tensors_in(getattr(ops, name)(*others, **attributes))
        except kw.Error:
            continue
        assert list(map(shape_of, results)) == [list(each.shape) for each in wanted]
        checked += 1
    assert checked


@every_operator
def test_no_shape_depends_on_a_real_attribute(name):
    inputs, attributes = arguments(smallest_cases(name)[0])
    inputs = tree_map_only(torch.Tensor, lambda each: each.to("meta"), inputs)

    def shapes(**changed):
        return [each.shape for each in tensors_in(getattr(ops, name)(*inputs, **attributes | changed))]

    wanted = shapes()
    for each, value in itertools.product(OPERATORS[name].attributes, (0.5, 3)):
        with contextlib.suppress(kw.Error):
            assert each.type != "float" or shapes(**{each.name: value}) == wanted


def randn(*shape):
    return torch.randn(shape)


def attend(q, k):
    return ops.fused_attention(q, k, k, input_layout="BNSD_BSND", num_key_value_heads=2, scale=q.shape[-1] ** -0.5)[0]


def rotate(q, table):
    q, k = q * 2, q + 1
    ops.rope(q, k, table, torch.arange(q.shape[0]))
    return q - k


# A function, the same in PyTorch, and the shapes of its inputs for a size.
DYNAMIC = {
    "leading axes": (
        lambda x, w: ops.linear(ops.swiglu(x), w),
        lambda x, w: (torch.nn.functional.silu(x[..., :6]) * x[..., 6:]) @ w.T,
        lambda n: [(3, n, 12), (7, 6)],
    ),
    "a sum": (
        lambda a, b: ops.concat([a, b, a], concat_dim=0),
        lambda a, b: torch.cat([a, b, a]),
        lambda n: [(n, 4), (n + 7, 4)],
    ),
    "an attribute": (
        lambda a, b: ops.broadcast_to(a, target_shape=b.shape),
        lambda a, b: a.expand_as(b),
        lambda n: [(4,), (n, 4)],
    ),
    "padding": (lambda a: ops.pad(a, paddings=[1, 2]), lambda a: torch.nn.functional.pad(a, (1, 2)), lambda n: [(n,)]),
    "no input": (lambda a: a + ops.fill(dims=a.shape, value=2), lambda a: a + 2, lambda n: [(n, 3)]),
    "blocks": (
        lambda a: ops.block_quant(a, dst_type=torch.int8)[1].sum(0) * 0,
        lambda a: torch.zeros(-(-a.shape[1] // 128)),
        lambda n: [(3, 50 * n)],
    ),
    "attention": (
        attend,
        lambda q, k: torch.nn.functional.scaled_dot_product_attention(q, k, k).transpose(1, 2),
        lambda n: [(3, 2, n, 8), (3, 2, n + 9, 8)],
    ),
    "in place": (rotate, rotate, lambda n: [(n, 3, 8), (40, 8)]),
}


@pytest.mark.parametrize("name", DYNAMIC)
def test_one_graph_serves_every_size(name):
    function, plain, shapes = DYNAMIC[name]
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for size in (5, 11, 18):
            inputs = [randn(*shape) for shape in shapes(size)]
            torch.testing.assert_close(compiled(*inputs), plain(*inputs), atol=1e-4, rtol=1e-4)


def test_sizes_without_a_formula_compile_again():
    compiled = torch.compile(
        lambda a, b: ops.chunk_cat([a, b], num_chunks=4).flatten(), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for size in (5, 11):
        a, b = randn(size, 3), randn(size + 2, 2)
        assert torch.equal(compiled(a, b), torch._chunk_cat([a, b], 0, 4).flatten())


def test_attributes_may_change_between_calls():
    def function(x, value, axis):
        return ops.cumsum(ops.muls(x, value=value), axis=axis), ops.reduce_sum(x, axes=[axis]), ops.argmax(x, axis=axis)

    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    for value, axis in [(0.5, 0), (1.5, 2), (2.5, 1), (3.5, 3)]:
        x = randn(2, 3, 4, 5)
        torch.testing.assert_close(compiled(x, value, axis), ((x * value).cumsum(axis), x.sum(axis), x.argmax(axis)))


def test_a_size_may_depend_on_data():
    def function(x, weight):
        return ops.linear(x[x[:, 0] > 0], weight).sum(0)

    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    for x in (randn(9, 4), -torch.ones(9, 4)):
        torch.testing.assert_close(compiled(x, torch.eye(4)), x[x[:, 0] > 0].sum(0))


def test_export_keeps_the_operator():
    class Norm(torch.nn.Module):
        def forward(self, x):
            return ops.rms_norm(x, torch.ones(8))[0]

    program = torch.export.export(Norm(), (randn(3, 8),), dynamic_shapes=({0: torch.export.Dim("rows")},))
    assert ops.rms_norm.default in [node.target for node in program.graph.nodes]
    x = randn(7, 8)
    torch.testing.assert_close(program.module()(x), torch.nn.functional.rms_norm(x, (8,), eps=1e-6))


def test_optional_outputs_keep_their_places():
    x = randn(2, 8)
    y1, y2, total, scale1, scale2 = ops.add_rms_norm_dynamic_quant(x, x, x[0])
    assert (y1.shape, y2.shape, scale1.shape, scale2.shape) == ((2, 8), (0,), (2,), (0,))
    assert torch.equal(total, 2 * x)


def test_an_integer_attribute_keeps_its_bits():
    assert ops.fill(dims=[1], value=2**62 + 1, dtype=torch.int64).item() == 2**62 + 1


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_mistakes_are_refused_with_or_without_data(device):
    x = torch.zeros(16, 16, device=device)
    with pytest.raises(kw.Error, match="`gamma` must be"):
        ops.rms_norm(x, x[0, :3])
    with pytest.raises(kw.Error, match="would be NZ"):
        ops.matmul(x, x, out_layout="NZ")


@pytest.mark.parametrize(
    "imports",
    ["torch, kernwright", "kernwright, sys; assert 'torch' not in sys.modules; import kernwright.torch, torch"],
)
def test_ways_to_register(imports):
    subprocess.run([sys.executable, "-c", f"import {imports}; torch.ops.kernwright.linear"], check=True)
