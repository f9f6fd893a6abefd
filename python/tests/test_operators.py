"""Every operator against its reference, and against PyTorch where that is installed."""

import numpy as np
import pytest
from operator_cases import CASES

import kernwright as kw
from examples import OPERATORS, Example, as_tuple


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


def test_every_declared_operator_has_cases():
    assert {case.split()[0] for case in CASES} == {name for name, op in OPERATORS.items() if op.takes_outputs}


@pytest.mark.parametrize("case", CASES)
def test_against_the_reference(case):
    example = Example(case)
    expected = expectations(example)
    earlier = []
    for backend in ("interp", "cpu", "cpu"):  # the last replays the plan, on other memory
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
    assert flops >= 0
    assert 0 <= traffic <= 2 * held


@pytest.mark.parametrize(
    ("case", "flops", "traffic"),
    [
        ("linear t=2 n=3 k=5", 2 * 30, 2 * (10 + 15 + 6)),
        ("add_rms_norm t=2 d=8", 5 * 16, 4 * 2 * 16 + 2 * 8 + 4 * 2),
        ("gather shape=9x8 indices_shape=3", 0, 2 * 2 * 24 + 8 * 3),
        ("kv_rms_norm_rope_cache b=3", 2240 * 3, 2 * 3 * (3 * 576 + 128) + 2 * 512 + 8 * 3),
        ("grouped_matmul t=2 experts=5 k=8 n=4", 2 * 2 * 32, 2 * 8 + 2 * (32 + 16) + 4 * 2 + 2 * 2 * 4),
        ("fused_attention queries=3 keys=5 num_heads=2 num_key_value_heads=1", 2 * 12 * (2 * 256 + 5), 2 * 11 * 256),
    ],
)
def test_costs(case, flops, traffic):
    example = Example(case)
    assert example.op.cost(example.tensors, example.settings)[:2] == (flops, traffic)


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
    if example.op.name == "cast" and "float" in example.values["dtype"] and example.values["dst_type"] == "int8":
        pytest.skip("PyTorch does not saturate")
    theirs = as_tuple(FORMS[example.op.name](**example.inputs(exactly), **example.attributes_for_torch(torch)))
    inputs = example.inputs(lambda tensor: torch.from_dlpack(tensor).clone())
    ours = map(torch.from_dlpack, as_tuple(example.function(**inputs, **example.attributes)))
    for (name, (_, tolerances)), got, wanted in zip(expectations(example).items(), ours, theirs, strict=True):
        assert got.shape == wanted.shape
        wanted = wanted.double().where(torch.tensor(tolerances > 0).view(got.shape), wanted.to(got.dtype).double())
        wanted = wanted.where(wanted.to(got.dtype).isfinite(), wanted.to(got.dtype).double())
        assert_close(name, got.double(), wanted, tolerances)
