"""Every type that NumPy has too, against NumPy. The types come from the table, so a new one is tested at once."""

import math
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from operator_cases import CASES
from safetensors.numpy import load_file, save_file
from test_arrays import OnlyDlpack
from test_operators import assert_close, expectations

import kernwright as kw
from examples import Example, as_tuple
from kernwright import ops

NUMBERS = [np.dtype(str(each)) for each in kw.DType if str(each) in np.sctypeDict and each is not kw.boolean]
NUMBERS = [dtype for dtype in NUMBERS if dtype.isbuiltin == 1]  # without those of ml_dtypes
INTEGERS = [dtype for dtype in NUMBERS if dtype.kind != "f"]
on_engines = pytest.mark.parametrize("engine", [{"backend": "interp"}, {}], ids=str)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def edge_values(dtype):
    powers = [
        sign * 2**bits + step
        for bits in (7, 8, 15, 16, 24, 31, 32, 53, 63, 64)
        for sign in (1, -1)
        for step in (-1, 0, 1)
    ]
    whole = sorted({0, 1, 2, 3, 7, 31, 33, 63, 64, -1, -2, -7, *powers})
    if dtype.kind == "f":
        return np.array(
            [*map(float, whole[::2]), 0.1, -0.0, -2.5, 1e-310, 1e300, math.inf, -math.inf, math.nan]
        ).astype(dtype)
    return np.array([each for each in whole if np.iinfo(dtype).min <= each <= np.iinfo(dtype).max], dtype)


class Results:
    """Runs `compute` on NumPy's arrays and on tiles, and expects the same types and values of each result."""

    def __init__(self, compute, *arrays):
        self.wanted = [np.atleast_1d(each) for each in compute(*arrays)]
        self.compute, self.arrays = compute, arrays

    def expect_on(self, engine):
        compute, wanted = self.compute, self.wanted
        starts = np.cumsum([0] + [each.size for each in wanted]).tolist()
        names = [str(each.dtype) for each in wanted]

        # Its float64 tensor makes every type NumPy's own.
        @kw.kernel(**engine)
        def function(reals, integers, a, b):
            for place, result in enumerate(compute(a[...], b[...])):
                assert result.dtype == names[place]
                flat = result.reshape(-1)
                if flat.dtype.is_float:
                    reals[starts[place] : starts[place + 1]] = flat
                else:
                    integers[starts[place] : starts[place + 1]] = flat.astype(kw.int64)

        reals, integers = np.zeros(starts[-1]), np.zeros(starts[-1], np.int64)
        function(reals, integers, *self.arrays)
        for place, result in enumerate(wanted):
            got = (reals if result.dtype.kind == "f" else integers)[starts[place] : starts[place + 1]]
            np.testing.assert_array_equal(got, result.ravel().astype(got.dtype), f"result {place}")


@on_engines
@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_arithmetic_on_edge_values(engine, dtype):
    is_float = dtype.kind == "f"

    def compute(a, b):
        results = [a + b, a - b, a * b, a == b, a != b, a < b, a <= b, np.minimum(a, b), np.maximum(a, b), -a, abs(a)]
        if is_float:
            return [*results, a / b, a % b, np.sqrt(a), np.floor(a), np.rint(a)]
        divisor = np.where(b == 0, a | 1, b)
        return [*results, a / divisor, a // divisor, a % divisor, a << b, a >> b, a & b, a | b, a ^ b, ~a]

    values = edge_values(dtype)
    Results(compute, values[:, None], values[None, :]).expect_on(engine)


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_each_pair_of_types_promotes_compares_and_converts_as_in_numpy(dtype):
    def compute(a, b):
        results = []
        for other in NUMBERS:
            c = b.astype(other)
            results += [c, a + c, a < c, c <= a, a == c, a != c]
            if dtype.kind != "f" or other.kind == "f":  # NumPy leaves a float that is out of range undefined
                results.append(a.astype(other))
        return results

    Results(compute, edge_values(dtype)[:, None], edge_values(np.dtype(np.int64))[None, ::2]).expect_on({})


@on_engines
@pytest.mark.parametrize("dtype", [each for each in NUMBERS if each != np.float16], ids=str)
def test_reductions_scans_sorts_and_gathers(engine, dtype):
    is_float = dtype.kind == "f"

    def compute(a, places):
        terms = np.where(abs(a) < 1000, np.floor(a), 1) if is_float else a
        ordered = [np.sort(a, axis=1), a.argmax(1), a.max(0), a.min(1), np.take_along_axis(a, places, 1)]
        return [*ordered, terms.sum(0), terms.sum(1), terms.cumsum(1)]

    rng = np.random.default_rng(0)
    Results(compute, rng.choice(edge_values(dtype), (5, 37)), rng.integers(0, 37, (5, 9), np.uint64)).expect_on(engine)


@on_engines
@pytest.mark.parametrize("dtype", [*INTEGERS, np.dtype(np.float64)], ids=str)
@pytest.mark.parametrize("rows", [2, 19])
def test_a_matmul_is_exact(engine, dtype, rows):
    @kw.kernel(**engine)
    def function(y, a, b):
        y[...] = (a[...] @ b[...]).astype(y.dtype)

    rng = np.random.default_rng(0)
    values = rng.integers(-(2**22), 2**22, 99).astype(dtype) if dtype.kind == "f" else edge_values(dtype)
    a, b = rng.choice(values, (rows, 70)), rng.choice(values, (70, 21))
    y = np.zeros((rows, 21), dtype.kind + "8")
    function(y, a, b)
    np.testing.assert_array_equal(y, a.astype(y.dtype) @ b.astype(y.dtype))


def rounded(exact, below, above, below_is_odd, mode):
    """`exact` lies between two neighbours."""
    inward, outward = (below, above) if exact > 0 else (above, below)
    lean = 2 * exact - Fraction(below) - Fraction(above)
    odd, even = (below, above) if below_is_odd else (above, below)
    nearest = None if lean == 0 else above if lean > 0 else below
    ties = {"rint": even, "round": outward}
    if mode in ties:
        return ties[mode] if nearest is None else nearest
    return {"floor": below, "ceil": above, "trunc": inward, "odd": odd}[mode]


MODES = ["rint", "round", "floor", "ceil", "trunc", "odd"]


@pytest.mark.parametrize(("source", "to"), [("u4", "f4"), ("u8", "f4"), ("u8", "f8"), ("i8", "f8"), ("f8", "f4")])
def test_each_mode_rounds_to_a_float_as_exact_arithmetic_does(source, to):
    source, to = np.dtype(source), np.dtype(to)
    top, step = 8 * source.itemsize - 1 - (source.kind == "i"), np.finfo(to).nmant
    whole = [2**top + (quarters << top - step - 2) + nudge for quarters in range(9) for nudge in (-1, 0, 1)]
    x = np.array(whole + [-each for each in whole if source.kind != "u"], source)
    for mode in MODES:
        for value, got in zip(x.tolist(), kw.cast(x, to, mode), strict=True):
            nearest = to.type(value)
            below = nearest if Fraction(float(nearest)) <= value else np.nextafter(nearest, -np.inf, dtype=to)
            above = below if Fraction(float(below)) == value else np.nextafter(below, np.inf, dtype=to)
            is_odd = below.view(f"u{to.itemsize}") % 2
            assert got == rounded(Fraction(value), float(below), float(above), is_odd, mode), (value, mode)


@pytest.mark.usefixtures("_on_both_backends")
@pytest.mark.parametrize("to", INTEGERS, ids=str)
def test_float64_wraps_or_saturates_as_exact_arithmetic_does(to):
    x = np.array(
        [value for value in edge_values(np.dtype(float)) if math.isfinite(value)] + [2.5, 65535.5, 1.5e19, -3e19]
    )
    low, high = int(np.iinfo(to).min), int(np.iinfo(to).max)
    whole = [math.floor(value) for value in x]
    assert kw.cast(x, to, "floor", True).tolist() == [min(max(each, low), high) for each in whole]
    assert kw.cast(x, to, "floor", False).tolist() == [(each - low) % (high - low + 1) + low for each in whole]


@on_engines
def test_uint64_scalars_and_constants_reach_past_int64(engine):
    def function(y, x, seed):
        state = seed
        for i in range(len(x)):
            state = (state ^ x[i]) * 0x9E3779B97F4A7C15
            y[i] = max(state, x[i]) // 3 + (state >> 60) + (state > 2**63) + (state > -1) + y[state % 2]
        total = 0
        for i in range(len(x)):
            total += x[i]
        y[0] = total

    x = edge_values(np.dtype(np.uint64))
    got, wanted = np.zeros((2, len(x)), np.uint64)
    function(wanted, x, np.uint64(2**64 - 5))
    kw.kernel(**engine)(function)(got, x, np.uint64(2**64 - 5))
    np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_the_greatest_integer_fills_a_tile_and_is_its_mean(dtype):
    greatest = int(np.iinfo(dtype).max)

    def compute(a, b):
        return [np.full(4, greatest, dtype), a.mean(), b.mean(1), a.var()]

    Results(compute, np.full(4, greatest, dtype), np.full((3, 4), greatest, dtype)).expect_on({})


@on_engines
@pytest.mark.parametrize("place", [2**64 - 1, 2**63])
def test_a_uint64_index_beyond_int64_is_out_of_range(engine, place):
    @kw.kernel(**engine)
    def gather(y, x, places):
        y[:2] = x[places[:2]]

    @kw.kernel(**engine)
    def load(y, x, places):
        y[0] = x[places[1]]

    for function, message in ((gather, "but its size is 4"), (load, "this uint64 does not fit int64")):
        with pytest.raises(kw.Error, match=message):
            function(np.zeros(2), np.zeros(4), np.uint64([0, place]))


def test_a_variable_cannot_be_uint64_or_signed_by_turns():
    @kw.kernel
    def function(y, a, b):
        y[0] = a[0] if b[0] > 0 else b[0]

    with pytest.raises(kw.Error, match="uint64 on one path and signed on another"):
        function(np.uint64([0]), np.uint64([1]), np.int8([1]))


def test_a_kernel_is_float32_until_it_has_a_float64_array():
    @kw.kernel
    def function(y, x, scale, how):
        thirds = x[:4] / 3 * scale + np.zeros(4)
        y[:4] = thirds.astype(kw.float64) if how == "name" else thirds * np.ones(4).cumsum() if how == "sum" else thirds

    def is_float64(y, how=None):
        return "float64<" in function.show("ir", y, np.int32([1, 2, 4, 5]), np.float64(0.1), how)

    y = np.zeros(4, np.float32)
    assert [is_float64(y), is_float64(y, "sum"), is_float64(y, "name"), is_float64(np.zeros(4)), is_float64(y)] == [
        False,
        False,
        True,
        True,
        False,
    ]


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_arrays_keep_their_type(dtype):
    x = edge_values(dtype)
    for result in (kw.cast(x, dtype), np.from_dlpack(kw.asarray(x)), kw.to_numpy(OnlyDlpack(x))):
        np.testing.assert_array_equal(result, x, strict=True)


def test_every_type_has_a_public_name():
    assert {name: getattr(kw, name) for name in kw.DType.__members__} == dict(kw.DType.__members__)


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_files_keep_their_type(dtype):
    x = edge_values(dtype)
    Path("copy.kw").write_text(
        f"kernel @copy {{ size %n input @x : {dtype}[%n] output @y : {dtype}[%n]"
        f" %x = load @x[0] [99] clipped : {dtype}<99> store %x to @y[0] }}"
    )
    save_file({"x": x}, "in.safetensors")
    arguments = ["run", "copy.kw", "--inputs", "in.safetensors", "--outputs", "out.safetensors"]
    subprocess.run([sys.executable, "-m", "kernwright", *arguments], check=True)
    np.testing.assert_array_equal(load_file("out.safetensors")["y"], x, strict=True)
    x = x[~(abs(x.astype(float)) >= 2**53)]  # golden data refuses the integers that its references would round
    golden = kw.golden("tensor_move", "golden", inputs={"x": x}, format="npy")
    for result in (kw.to_numpy(golden.outputs["y"]), np.load("golden/y.npy")):
        np.testing.assert_array_equal(result, x, strict=True)


def test_golden_data_refuses_a_uint64_that_its_reference_would_round():
    with pytest.raises(kw.Error, match=r"uint64 values only below 2\^53"):
        kw.golden("tensor_move", "golden", inputs={"x": np.uint64([2**53 + 1])})


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_torch_tensors_keep_their_type(dtype):
    x = edge_values(dtype)
    torch = pytest.importorskip("torch")
    result = kw.cast(torch.from_numpy(x), dtype).numpy()
    np.testing.assert_array_equal(result, x, strict=True)


def test_print_shows_every_digit(capfd):
    @kw.kernel
    def function(a, b):
        kw.print(a[0])
        kw.print(b[0])

    function(np.uint64([2**64 - 1]), np.float64([0.1 + 0.2]))
    assert capfd.readouterr().out.split() == ["18446744073709551615", "0.30000000000000004"]


@pytest.mark.parametrize("dtype", [*INTEGERS, np.dtype(np.float64)], ids=str)
def test_operators_that_take_a_type_are_exact_on_its_edge_values(dtype):
    x = edge_values(dtype)
    a, b = x[:, None], x[None, :]
    mask, places = np.arange(len(x)) % 3 == 0, np.arange(len(x))[::-2]
    fill = 0.1 if dtype.kind == "f" else min(int(x.max()), 2**63 - 1)
    pairs = [
        (ops.equal(a, b), a == b),
        (ops.less(a, b), a < b),
        (ops.greater_equal(a, b), a >= b),
        (ops.masked_fill(x, mask, value=fill), np.where(mask, fill, x)),
        (ops.fill(dims=2, value=fill, dtype=dtype), np.full(2, fill, dtype)),
        (ops.gather(x, places, axis=0), x[places]),
        (ops.concat([x, x], concat_dim=0), np.concatenate([x, x])),
        (ops.cast(x, dst_type=np.float64), x.astype(np.float64)),
        (ops.cast(x, dst_type=np.float32), x.astype(np.float32)),
    ]
    if dtype.kind != "f":
        terms = np.pad(np.array([x.max() - 3, 1, 2], dtype), (0, 99_999))
        pairs += [(ops.add(a, b), a + b), (ops.sub(a, b), a - b), (ops.mul(a, b), a * b), (ops.neg(x), -x)]
        pairs += [(ops.floor_div(a, b), a // b), (ops.floor_mod(a, b), a % b)]
        pairs += [(ops.sort(x[::-1])[0], x), (ops.argmax(x), x.argmax())]
        pairs += [(ops.cumsum(terms), terms.cumsum(dtype=dtype)), (ops.reduce_sum(terms), terms.sum(dtype=dtype))]
    for place, (got, wanted) in enumerate(pairs):
        np.testing.assert_array_equal(kw.to_numpy(got), wanted, f"result {place}", strict=True)


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64", "float64"])
@pytest.mark.parametrize("name", sorted({case.split()[0] for case in CASES} - {"fill"}))
def test_an_operator_matches_its_reference_or_refuses_the_type_by_name(name, dtype):
    example = Example(next(case for case in CASES if case.split()[0] == name))
    first = example.op.inputs[0]
    replaced = example.tensors[first.name + "0" * first.is_list].dtype
    for key, tensor in example.tensors.items():
        if tensor.dtype == replaced:
            example.tensors[key] = kw.asarray(abs(kw.to_numpy(tensor).astype(float)).clip(0, 9).astype(dtype))
    try:
        inputs = example.inputs(lambda tensor: kw.to_numpy(tensor).copy())
        results = as_tuple(example.function(**inputs, **example.attributes, backend="interp"))
    except kw.Error as error:
        message = str(error)
    else:
        for (output, wanted), got in zip(expectations(example).items(), results, strict=True):
            assert_close(output, kw.to_numpy(got), *wanted)
        return
    assert message.startswith(f"{name}: ")
    assert dtype in message
