"""Long reductions that the compiler splits: they are right, they are split, and threads change no bit."""

import math

import numpy as np
import pytest

import kernwright as kw

random = np.random.default_rng(0)


def floats(*shape):
    return random.standard_normal(shape, np.float32)


def result_on_any_threads(function, *arguments, is_split=True):
    results = [arguments[-1].copy() for _ in range(3)]
    for threads, result in zip((1, 2, 5), results, strict=True):
        kw.kernel(function, threads=threads)(*arguments[:-1], result)
        np.testing.assert_array_equal(result, results[0])
    assert ("partial.totals" in kw.kernel(function).show("lowered", *arguments)) == is_split
    return results[0]


@pytest.mark.parametrize("rows", [0, 3, 5001])
def test_totals_beside_stores(rows):
    def column_sums(x, doubled, y):
        total, largest = y[0].copy(), y[1].copy()
        for span in kw.tiles(x.shape[0], 4):
            doubled[span] = 2 * x[span]
            if span.start % 8 == 0:
                total += x[span].sum(axis=0)
            largest = kw.maximum(largest, x[span].max(axis=0))
        y[0], y[1] = total, largest

    x, doubled, start = floats(rows, 100), floats(rows, 100), floats(2, 100)
    y = result_on_any_threads(column_sums, x, doubled, start)
    np.testing.assert_allclose(y[0], start[0] + x[np.arange(rows) % 8 < 4].sum(axis=0, dtype=float), atol=1e-3)
    np.testing.assert_array_equal(y[1], np.vstack([x, start[1:]]).max(axis=0))
    np.testing.assert_array_equal(doubled, 2 * x)


def test_plain_additions_keep_their_order():
    def in_order(x, y):
        total = np.float32(0)
        for i in range(x.shape[0]):
            total += x[i]
        y[0] = total

    x = floats(300_000)
    assert result_on_any_threads(in_order, x, floats(1), is_split=False)[0] == x.cumsum()[-1]


@pytest.mark.parametrize(("m", "k"), [(40, 20_001), (40, 100), (40, 0), (5000, 300)])
def test_k_is_split_in_a_product_that_is_added_in_place(m, k):
    def accumulate(a, b, out):
        for rows in kw.tiles(a.shape[0], 32):
            total = out[rows].copy()
            for span in kw.tiles(a.shape[1], 256):
                total += a[rows, span] @ b[span]
            out[rows] = kw.maximum(total, 0)

    a, b, out = (random.integers(-3, 4, shape).astype(np.float32) for shape in [(m, k), (k, 24), (m, 24)])
    np.testing.assert_array_equal(result_on_any_threads(accumulate, a, b, out), np.maximum(out + a @ b, 0))


def test_the_error_is_that_of_the_first_iteration():
    @kw.kernel
    def checked(x, y):
        for row in kw.parallel(x.shape[0]):
            total = kw.zeros(())
            for span in kw.tiles(x.shape[1], 4096):
                kw.require(row == 0, "inside row {}", row)
                total += x[row, span].sum()
            kw.require(row > 0, "after row {}", row)
            y[row] = total

    with pytest.raises(kw.Error, match="after row 0"):
        checked(floats(2, 1 << 20), floats(2))


def attention(q, k, v, bias, lengths, guards: kw.Const[bool], rates: kw.Const[tuple], y):
    for sequence in range(q.shape[0]):
        largest, total = kw.full((8, 1), -np.inf), kw.zeros((8, 1))
        weighted = kw.zeros((8, 32))
        for keys in kw.tiles(lengths[sequence], 128):
            scores = q[sequence, :8] @ k[keys].T + bias[keys]
            new = kw.maximum(largest, scores.max(axis=1, keepdims=True))
            base = kw.where(new == -np.inf, 0, new) if guards else new
            if rates:
                weights, decay = kw.exp2((scores - base) * rates[0]), kw.exp2((largest - base) * rates[1])
            else:
                weights, decay = kw.exp(scores - base), kw.exp(largest - base)
            total = total * decay + weights.sum(axis=1, keepdims=True)
            weighted = weighted * decay + weights @ v[keys, :32]
            largest = new
        y[sequence] = kw.concatenate([weighted / total, largest + kw.log(total)], axis=1)


@pytest.mark.parametrize(("guards", "rates"), [(False, ()), (True, ()), (True, (1 / math.log(2),) * 2)])
def test_the_keys_of_an_online_softmax_are_split(guards, rates):
    q, k, v, bias = floats(3, 8, 64), floats(20_000, 64), floats(20_000, 32), floats(20_000)
    bias[5000:15_000] = -np.inf  # all that some parts see
    bias[17_000] = 100
    bias[:200] = -np.inf if guards else 0
    lengths = np.array([20_000, 301, 16_001])
    y = result_on_any_threads(attention, q, k, v, bias, lengths, guards, rates, floats(3, 8, 33))
    for sequence, length in enumerate(lengths):
        scores = q[sequence].astype(float) @ k[:length].T + bias[:length]
        lse = np.logaddexp.reduce(scores, axis=1, keepdims=True)
        np.testing.assert_allclose(y[sequence], np.hstack([np.exp(scores - lse) @ v[:length], lse]), atol=1e-4)


def test_what_decays_at_another_rate_than_its_weights_is_no_softmax():
    operands = floats(1, 8, 64), floats(20_000, 64), floats(20_000, 32), floats(20_000), np.array([20_000])
    result_on_any_threads(attention, *operands, True, (1.5, 0.5), floats(1, 8, 33), is_split=False)
