"""Each expression is run as a kernel and by NumPy, with `m` the one module or the other."""

import ml_dtypes
import numpy as np
import pytest

import kernwright as kw

pytestmark = pytest.mark.usefixtures("_on_both_backends")

rng = np.random.default_rng(0)
X = rng.uniform(-4, 4, (5, 12)).astype(np.float32)
N = rng.integers(-50, 50, (5, 12), np.int32)
CUBE = rng.uniform(-1, 1, (3, 4, 5, 6)).astype(np.float32)
ROWS = np.array([2, 0, 2, 1], np.int32)


def same_as_numpy(expression, *arrays, loads=True):
    wanted = np.asarray(expression(np, *arrays))
    got = np.zeros(wanted.shape, np.float32 if wanted.dtype.kind == "f" else wanted.dtype)

    @kw.kernel
    def run(a, b, out: kw.Out):
        operands = [a[...] if loads else a, b[...]][: len(arrays)]
        result = expression(kw, *operands)
        assert result.ndim == wanted.ndim
        assert result.dtype.is_float == (wanted.dtype.kind == "f")
        out[...] = result

    run(arrays[0], arrays[-1], got)
    np.testing.assert_allclose(got, wanted, rtol=2e-6, atol=2e-6)


@pytest.mark.parametrize(
    "expression",
    [
        lambda m, x, n: (x + n) * 2 - 1 / (m.abs(x) + 1) + n / 4 - (3 - x),
        lambda m, x, n: m.exp(x) + m.tanh(x) + m.log(abs(x)) + m.sqrt(n * n),
        lambda m, x, n: m.floor(x) + m.ceil(-x) * m.rint(x) + x // 0.75 + x % -1.5,
        lambda m, x, n: x**3 + abs(x) ** 0.5 + (x + 9) ** -2,
        lambda m, x, n: m.sin(x * 100) + m.cos(n) + m.exp2(x) + m.expm1(x) + m.log2(abs(x)) + m.log1p(abs(n)),
        lambda m, x, n: abs(x) ** 0.3 + 1.5**x + m.power(abs(x) + 1, x[0] / 4) + np.power(x, n % 3),
        lambda m, x, n: m.fmin(m.where(n > 0, x, np.nan), 1) + m.fmax(n, 3) + np.fmod(x, -1.5) + np.fmod(n, 7),
        lambda m, x, n: m.nanmax(m.where(n > 0, x, np.nan), axis=1) + np.nanmin(n, 1) + np.fmax.reduce(x, 1),
        lambda m, x, n: np.bitwise_xor.accumulate(n, 1) + np.bitwise_and.reduce(n) + np.add.accumulate(n),
        lambda m, x, n: n // 7 + n % -7 + (n << 2 ^ n >> 1) - (~n & 12 | 1),
        lambda m, x, n: m.where((x > 0) & (n != 3) | (x <= -3), m.minimum(x, 1), m.maximum(n, x)) + m.clip(x, -1, 1),
        lambda m, x, n: (x >= n) ^ (n < 0) | m.isnan(x) | (n == 4),
        lambda m, x, n: np.float32(2) * np.exp(x) + (np.float32(0) > x),
        lambda m, x, n: x.sum(axis=1) + x.max(1) + x.mean(axis=-1) + n.min(axis=1),
        lambda m, x, n: x - x.min(axis=0, keepdims=True) + m.mean(x, (0, 1)),
        lambda m, x, n: n.sum() + (n > 40).any() + (n > 40).all(),
        lambda m, x, n: m.cumsum(n, 1) + n.cumsum(axis=0),
        lambda m, x, n: m.sort(x) + m.argsort(x, axis=0),
        lambda m, x, n: x.argmax(axis=1) * 100 + x.argmin(1) + n.argmin(axis=1),
        lambda m, x, n: m.take_along_axis(x, n % 12, 1),
        lambda m, x, n: x.T @ x,
        lambda m, x, n: np.sign(x) * x.std(axis=0) + np.sign(n) * np.var(n / 64, 1, keepdims=True) + n.mean(),
        lambda m, x, n: x @ x[0] + x[:, 0] @ x[:, :5] + x[1] @ x[2],
        lambda m, x, n: m.concatenate([x, x * 2], axis=1).reshape(-1, 3, 4).transpose(1, 2, 0).mT,
        lambda m, x, n: m.stack([n, -n], axis=1) + m.expand_dims(n, -2),
        lambda m, x, n: m.arange(12) * m.arange(3, 17, 3)[:, None] + m.ones((5, 1), np.int32) + m.zeros_like(n),
        lambda m, x, n: m.broadcast_to(x[0], (2, 12)) + m.full((2, 1), 0.5),
        lambda m, x, n: x.astype(np.float16).astype(np.int8) + x.view(np.int32) // 2**24,
    ],
)
def test_expressions(expression):
    same_as_numpy(expression, X, N)


def test_floor_division_by_zero_and_by_infinity():
    a, b = np.float32([[1, -1, 0, -1, 1, 1, 7], [0, 0, 0, np.inf, np.inf, -np.inf, -2]])
    with np.errstate(all="ignore"):
        same_as_numpy(lambda m, x, y: x // y, a, b)


@pytest.mark.parametrize("from_a_tile", [False, True])
@pytest.mark.parametrize(
    "key",
    [
        np.s_[1],
        np.s_[-1, 2, 0, -2],
        np.s_[1:3, 2, :, 1:],
        np.s_[..., 4],
        np.s_[2:9, :-1, -3:, -9:2],
        np.s_[None, 0, :1, None, ..., 0, :],
        np.s_[0, ::-1, 1::2, :5:3],
        np.s_[0, 3:1],
    ],
    ids=str,
)
def test_slices(key, from_a_tile):
    same_as_numpy(lambda m, x: x[key], CUBE, loads=from_a_tile)


@pytest.mark.parametrize("from_a_tile", [False, True])
@pytest.mark.parametrize(
    "expression",
    [
        lambda m, x, rows: x[rows],
        lambda m, x, rows: x[1, rows, 2:],
        lambda m, x, rows: x[:, 1:, rows],
        lambda m, x, rows: x[rows[:, None], rows + 1, 0, rows[::-1]],
    ],
)
def test_tiles_of_indices(expression, from_a_tile):
    same_as_numpy(expression, CUBE, ROWS, loads=from_a_tile)


def test_stores_broadcast_convert_and_stop_at_the_edge():
    def fill(y, x, rows):
        y[0] = 7
        y[1:9, 2, :, 1] = x[0, 0, :, 0] * 10
        y[-1, rows[:2]] = x[1, 1]
        y[1, 1, 1, 1] += 100
        y[y < 0] = 9
        y[2, 0, ::2] = 3

    @kw.kernel
    def run(y, x, rows):
        fill(y, x, rows[:])
        y.update((0, rows[:]), 1)

    got, wanted = np.zeros((2, *CUBE.shape), np.int16)
    run(got, CUBE, ROWS)
    fill(wanted, CUBE, ROWS)
    np.add.at(wanted, (0, ROWS), 1)
    np.testing.assert_array_equal(got, wanted)


def test_the_length_of_a_slice_may_be_written_in_several_ways():
    @kw.kernel
    def run(x, y, width):
        n = x.shape[0]
        for i in range((n + 3) // 4):
            y[0, i * 4 : (i + 1) * 4] = x[4 * i : 4 * i + 4]
        for i in range(0, n, width):
            y[1, i : i + width] = x[i : min(i + width, n)]
        for i in range(0, n, 8):
            y[2, kw.upto(8, n - i) + i] = x[i : i + 8]
        for span in kw.parallel(kw.tiles(n, 5)):
            y[3, span] = span.indices
        for i in range(n):
            assert x[i * width % n : i * width % n + 2].capacity(0) == 2

    x, y = np.arange(13), np.zeros((4, 13), np.int64)
    run(x, y, 6)
    assert (y == x).all()


def test_top_k_scatter_locals_views_and_lists():
    @kw.kernel
    def run(xs: kw.Refs, y: kw.Out):
        joined = kw.local((xs.count, 4))
        for i in range(xs.count):
            joined[i] = xs[i][:4]
        values, places = kw.top_k(joined.reshape(-1)[:8], 2)
        y[:] = kw.scatter(kw.zeros(8), places, values, 0)

    y = np.zeros(8, np.float32)
    run([np.float32([1, 9, 2, 3, 99]), np.float32([4, 5, 8, 0])], y)
    assert y.tolist() == [0, 9, 0, 0, 0, 0, 8, 0]


def test_division_means_the_same_for_constants_and_loaded_values():
    @kw.kernel
    def run(reals, integers, out):
        out[0] = kw.full((), -5.0) % 3.0
        out[1] = reals[0] % reals[1]
        out[2] = kw.full((), -7) // 2
        out[3] = integers[0] // integers[1]
        out[4] = (reals[:1] % reals[1:]).item()
        out[5] = (integers[:1] // integers[1:]).item()

    out = np.zeros(6, np.float32)
    run(np.float32([-5, 3]), np.int32([-7, 2]), out)
    assert out.tolist() == [-5.0 % 3.0] * 2 + [-7 // 2] * 2 + [1, -4]


def test_narrow_floats_compute_as_floats():
    @kw.kernel
    def dot(a, b, out):
        out[()] = a[:] @ b[:]

    out = np.zeros((), np.float32)
    dot(np.array([1, -2], ml_dtypes.bfloat16), np.array([3, 4], ml_dtypes.bfloat16), out)
    assert out == -5


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_number_beside_a_narrow_float_keeps_its_range_as_a_literal_and_as_an_argument(dtype):
    @kw.kernel
    def scale(x, y, large, small):
        y[0], y[1], y[2], y[3] = x * 131072.0, x * large, x / 1e-8, x / small
        y[4] = x == 0.1

    x, y = np.array([0, 2**-14, 0.1, -0.25], dtype), np.zeros((5, 4), np.float32)
    scale(x, y, 131072.0, 1e-8)
    wide = x.astype(np.float32)
    with np.errstate(over="ignore"):
        wanted = [wide * 131072] * 2 + [wide / np.float32(1e-8)] * 2 + [[0, 0, 1, 0]]
        np.testing.assert_array_equal(y, np.array(wanted, np.float32).astype(dtype))


@pytest.mark.parametrize(
    "expression",
    [
        lambda m, big, small: big.sum() + big.cumsum() + small.sum(),
        lambda m, big, small: small * 2 + small * np.int32(2) + small * small[1] + small.shape[0],
        lambda m, big, small: (small < 1000) * 1 + (big > 2**30 + 0.5) * 2 + (big == big.astype(np.float32)) * 4,
        lambda m, big, small: ((small > 0) + (small < 0)) * 1 + (small > 0) * (big > 0),
        lambda m, big, small: small.argmax() * 2**40 + m.argsort(small) * 2**40,
        lambda m, big, small: small[: -small[3]].sum() + small[-small[3] :].sum() * 1000,
    ],
)
def test_integers_have_numpys_types(expression):
    big, small = np.int32([2**30, 2**30 + 1, 2**31 - 1, -5]), np.int8([100, -128, 127, 1])
    wanted = np.asarray(expression(np, big, small))

    @kw.kernel
    def run(big, small, out):
        out[...] = expression(kw, big[:], small[:])

    got = np.zeros(wanted.shape, np.int64)
    run(big, small, got)
    np.testing.assert_array_equal(got, wanted)


def test_shapes_are_what_a_tile_holds():
    def blocks(x, y):
        assert x.shape == y.shape, f"{x.shape[0]} is not {y.shape[0]}"
        for i in range(0, len(x), 4):
            block = x[i : i + 4]
            flat = (block + np.ones(block.shape)).reshape(block.shape[0], -1)
            y[i : i + 4] = flat.sum() / block.size + len(flat)

    got, wanted = np.zeros((2, *X.shape), np.float32)
    kw.kernel(blocks)(X, got)
    blocks(X, wanted)
    np.testing.assert_allclose(got, wanted, rtol=1e-6)
    with pytest.raises(kw.Error, match="5 is not 3"):
        kw.kernel(blocks)(X, got[:3])


def test_a_slice_of_an_input_is_a_copy():
    @kw.kernel
    def add_one(x: kw.In, y: kw.Out):
        total = x[:]
        total += 1
        y[:] = total + x[:]

    x, y = np.ones((2, 3), np.float32)
    add_one(x, y)
    assert (x.tolist(), y.tolist()) == ([1] * 3, [3] * 3)


def test_a_dtype_answers_as_numpys_does():
    assert kw.float32 == np.float32 == np.dtype("float32") == kw.float32 == "float32"
    assert kw.float32 not in (float, np.float16, None, "nothing", kw.hifloat8)
    assert (np.finfo(kw.float16).max, {np.dtype(np.int8): 1}[kw.int8]) == (65504, 1)
