"""Functions, combiners and random numbers that NumPy lacks, each against a plain loop."""

import math

import numpy as np
import pytest

import kernwright as kw

pytestmark = pytest.mark.usefixtures("_on_both_backends")

X = np.random.default_rng(0).uniform(-4, 4, (5, 37)).astype(np.float32)


def test_functions_that_numpy_lacks():
    @kw.kernel
    def run(x, n, y, m):
        y[0], y[1], y[2] = kw.erf(x[:]), kw.sigmoid(x[:]), kw.fma(x[:], 2, x[0])
        y[3] = math.erf(x[0, 0]) + math.sin(x[0, 1]) + math.log2(abs(x[0, 2]))
        m[0], m[1], m[2] = kw.quot(n[:], 2), kw.rem(n[:], -4), kw.mulhi(n[:], 2**30)

    y, m = np.zeros((4, *X.shape), np.float32), np.zeros((3, 3), np.int32)
    run(X, np.int32([-7, 7, 100]), y, m)
    scalar = math.erf(X[0, 0]) + math.sin(X[0, 1]) + math.log2(abs(X[0, 2]))
    wanted = [np.vectorize(math.erf)(X), 1 / (1 + np.exp(-X)), X * 2 + X[0], np.full(X.shape, scalar)]
    np.testing.assert_allclose(y, wanted, rtol=1e-6, atol=1e-6)
    assert m.tolist() == [[-3, 3, 50], [-3, 3, 0], [-2, 1, 25]]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: math.log1p(x), "outside the domain"),
        (lambda x: math.sin(x * math.inf), "outside the domain"),
        (lambda x: x**0.3, "complex"),
        (lambda x: (x + 1) ** x, "zero cannot be raised"),
    ],
)
def test_pythons_floats_keep_pythons_errors(function, message):
    @kw.kernel
    def run(x):
        x[0] = function(float(x[0]))

    with pytest.raises(kw.Error, match=message):
        run(np.float32([-1]))


def compose(earlier, later):
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


@pytest.mark.parametrize("reverse", [False, True])
def test_scans(reverse):
    @kw.kernel
    def run(x, states, sums, reverse: kw.Const[bool]):
        rows = x[:, :64]
        _, states[:, :64] = kw.scan(compose, (kw.sigmoid(rows), rows), axis=1, reverse=reverse)
        sums[:, :64] = kw.cumsum(rows, 1, reverse=reverse)

    got, wanted = np.zeros((2, 2, *X.shape), np.float32)
    run(X, *got, reverse)
    state = total = 0
    for t in range(X.shape[1])[:: -1 if reverse else 1]:
        wanted[:, :, t] = state, total = state / (1 + np.exp(-X[:, t])) + X[:, t], total + X[:, t]
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)


def test_reductions():
    def welford(a, b):
        count, gap = a[0] + b[0], b[1] - a[1]
        return count, a[1] + gap * b[0] / count, a[2] + b[2] + gap * gap * a[0] * b[0] / count

    @kw.kernel
    def run(x, y):
        rows = x[:, :64]
        count, y[0], squares = kw.reduce(welford, (kw.full_like(rows, 1), rows, kw.zeros_like(rows)))
        y[1] = squares / count
        y[2] = kw.reduce(lambda a, b: a * b, rows.T / 2, axis=0)
        y[3] = kw.reduce(np.multiply, rows / 2, keepdims=True)[:, 0]

    y = np.zeros((4, 5), np.float32)
    run(X, y)
    np.testing.assert_allclose(y, [X.mean(1), X.var(1), (X / 2).prod(1), (X / 2).prod(1)], rtol=1e-5)


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda a, b: a[0], "a value for each of the 2 tiles"), (lambda a, b: (a[0], b[1] / 2), "but gives")],
)
def test_a_combiner_must_give_what_it_takes(function, message):
    @kw.kernel
    def run(x):
        kw.reduce(function, (x[0], x[0].astype(np.int32)))

    with pytest.raises(kw.Error, match=message):
        run(X)


def philox(seed, counter):
    key = [seed % 2**32, seed >> 32 & 2**32 - 1]
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(counter[0] * 0xD2511F53, 2**32), divmod(counter[2] * 0xCD9E8D57, 2**32)
        counter = [high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter


@pytest.mark.parametrize(("seed", "dtype", "first"), [(7, np.int32, -3), (-(2**40) - 1, np.int64, 2**32 - 20)])
def test_random_numbers(seed, dtype, first):
    @kw.kernel
    def run(seed, offsets, words, floats):
        words[0] = kw.randint(seed, offsets[:])
        words[1:] = kw.stack(kw.philox(seed, (offsets[:], 1, 2, 3)))
        floats[0], floats[1] = kw.rand(seed, offsets[:]), kw.randn(seed, offsets[:])

    offsets = range(first, first + 50)
    words, floats = np.zeros((5, 50), np.uint32), np.zeros((2, 50), np.float32)
    run(seed, np.array(offsets, dtype), words, floats)
    wanted = np.uint32([philox(seed, [at % 2**32, at >> 32 if dtype is np.int64 else 0, 0, 0]) for at in offsets]).T
    assert words.tolist() == [
        wanted[0].tolist(),
        *np.transpose([philox(seed, [at % 2**32, 1, 2, 3]) for at in offsets]).tolist(),
    ]
    uniform = np.minimum(wanted, ~wanted).astype(np.float32) * np.float32(2**-31 - 2**-55)
    np.testing.assert_array_equal(floats[0], uniform[0])
    normal = np.sqrt(-2 * np.log(uniform[0])) * np.cos(np.float32(2 * np.pi) * uniform[1])
    np.testing.assert_allclose(floats[1], normal, rtol=1e-6)
