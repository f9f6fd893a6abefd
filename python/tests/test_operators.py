"""Every operator against its reference, and against PyTorch where that is installed."""

import inspect
from pathlib import Path

import numpy as np
import pytest
from operator_cases import CASES, FLOPS

import kernwright as kw
from examples import OPERATORS, Example, as_tuple
from kernwright import _core


def strided(array):
    """The same values, with the axes stored in the opposite order, gaps between them, and one running backwards."""
    room = np.zeros([size + 1 for size in reversed(array.shape)], array.dtype).T
    view = room[(*(slice(size) for size in array.shape), ...)]
    view = view[::-1] if array.ndim > 1 else np.zeros(2 * array.size, array.dtype)[::2].reshape(array.shape)
    view[...] = array
    return view


def expectations(example):
    expected = example.op.expected(example.tensors, example.settings)
    return {
        slot.name: tuple(map(np.array, expected[slot.name])) for slot in example.op.outputs if slot.name in expected
    }


def assert_close(name, got, wanted, tolerances):
    got, wanted = np.asarray(got, np.float64).ravel(), np.asarray(wanted, np.float64).ravel()
    with np.errstate(invalid="ignore"):
        agrees = (got == wanted) | (np.isnan(got) & np.isnan(wanted)) | (abs(got - wanted) <= tolerances)
    wrong = np.flatnonzero(~(agrees | np.isinf(tolerances)))
    assert not len(wrong), f"{name}[{wrong[0]}] is {got[wrong[0]]}, not {wanted[wrong[0]]}; {len(wrong)} are wrong"


def test_every_operator_has_cases():
    assert {case.split()[0] for case in CASES} == set(OPERATORS)


@pytest.mark.parametrize("case", CASES)
def test_against_the_reference(case):
    example = Example(case)
    expected = expectations(example)
    earlier = []
    for backend in ("interp", "cpu", "cpu"):  # the last replays the cached launches, on other memory
        for array in earlier:
            array.fill(1)
        inputs = example.inputs(lambda tensor: kw.to_numpy(tensor).copy())
        results = list(map(kw.to_numpy, as_tuple(example.function(**inputs, **example.attributes, backend=backend))))
        for (name, wanted), got in zip(expected.items(), results, strict=True):
            assert_close(name, got, *wanted)
        earlier += [*results, *(x for each in inputs.values() for x in (each if isinstance(each, list) else [each]))]

    outputs = {name: strided(np.zeros_like(result)) for name, result in zip(expected, results, strict=True)}
    arguments = outputs | example.inputs(lambda tensor: strided(kw.to_numpy(tensor)))
    example.function(**arguments, **example.attributes)
    for name, wanted in expected.items():
        assert_close(f"strided {name}", arguments[name], *wanted)


@pytest.mark.parametrize("case", CASES)
def test_the_traffic_is_no_more_than_every_tensor_twice(case):
    example = Example(case)
    results = as_tuple(example.function(**example.inputs(kw.asarray), **example.attributes, backend="interp"))
    held = sum(kw.to_numpy(tensor).nbytes for tensor in (*example.tensors.values(), *results))
    flops, traffic, _ = example.op.cost(example.tensors, example.settings)
    assert flops == 0 or any(each.split()[0] == example.op.name for each in FLOPS)
    assert 0 <= traffic <= 2 * held


@pytest.mark.parametrize(("case", "flops"), FLOPS.items())
def test_flops(case, flops):
    example = Example(case)
    assert example.op.cost(example.tensors, example.settings)[0] == flops


@pytest.mark.parametrize(
    ("case", "traffic"),
    [
        ("linear t=2 n=3 k=5", 2 * (10 + 15 + 6)),
        ("matmul m=2 n=3 k=5 dtype=int8", 10 + 15 + 4 * 6),
        ("add_rms_norm t=2 d=8", 4 * 2 * 16 + 2 * 8 + 4 * 2),
        ("gather shape=9x8 indices_shape=3", 2 * 2 * 24 + 8 * 3),
        ("chunk_cat shapes=5x3;2 num_chunks=2", 2 * (15 + 2 + 2 * (9 + 1))),
        ("kv_rms_norm_rope_cache b=3", 2 * 3 * (3 * 576 + 128) + 2 * 512 + 8 * 3),
        ("grouped_matmul t=2 experts=5 k=8 n=4", 2 * 8 + 2 * (32 + 16) + 4 * 2 + 2 * 2 * 4 + 8 * 5),
        ("fused_attention queries=3 keys=5 num_heads=2 num_key_value_heads=1", 2 * 11 * 256 + 8 * 2),
    ],
)
def test_traffic(case, traffic):
    example = Example(case)
    assert example.op.cost(example.tensors, example.settings)[1] == traffic


def test_the_stubs_declare_every_function_as_it_is():
    text = Path(_core.__file__).with_name("ops.pyi").read_text()
    stubs = {}
    exec(text, stubs)
    for name in kw.ops.__all__:
        declared, real = (inspect.signature(each).parameters.values() for each in (stubs[name], getattr(kw.ops, name)))
        assert [each.replace(annotation=each.empty) for each in declared] == list(real)
    assert "def concat(x: Sequence[Any], *, concat_dim: int | None = None, y: Any | None = None," in text


@pytest.mark.parametrize("case", CASES)
def test_the_tolerances_would_catch_a_wrong_result(case):
    for values, tolerances in expectations(Example(case)).values():
        finite = abs(values[np.isfinite(values)])
        if finite.any():
            # Attention's weights in bfloat16 take the most, since the values that they average cancel.
            assert np.median(tolerances) <= 0.05 * finite.mean() or set(tolerances) == {1}


@pytest.mark.parametrize("case", CASES)
def test_against_pytorch(case):
    torch = pytest.importorskip("torch")
    from torch_forms import FORMS

    def exactly(tensor):
        tensor = torch.from_dlpack(tensor)
        return tensor.double() if tensor.is_floating_point() else tensor.clone()

    example = Example(case)
    if example.op.name not in FORMS:
        pytest.skip("PyTorch has no such operator")
    if example.op.name == "cast" and "float" in example.values["dtype"] and example.values["dst_type"] == "int8":
        pytest.skip("PyTorch does not saturate")
    theirs = as_tuple(FORMS[example.op.name](**example.inputs(exactly), **example.attributes_for_torch(torch)))
    inputs = example.inputs(lambda tensor: torch.from_dlpack(tensor).clone())
    ours = map(torch.from_dlpack, as_tuple(example.function(**inputs, **example.attributes)))
    for (name, (_, tolerances)), got, wanted in zip(expectations(example).items(), ours, theirs, strict=True):
        assert got.shape == wanted.shape
        wanted = wanted.double().where(torch.tensor(tolerances > 0).view(got.shape), wanted.to(got.dtype).double())
        wanted = wanted.where(wanted.to(got.dtype).double().isfinite(), wanted.to(got.dtype).double())
        assert_close(name, got.double(), wanted, tolerances)
