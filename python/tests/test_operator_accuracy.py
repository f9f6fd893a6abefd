"""Inputs that are hard on rounding and on range, against NumPy in float64."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kernwright as kw
from kernwright import ops

rng = np.random.default_rng(3)


def exact(array):
    return np.asarray(array).astype(np.float64)


def softmax(scores):
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def selected(q, cache):
    pages = np.arange(len(cache) // 128, dtype=np.int32)[None]
    blocks = np.arange(len(cache) // 64, dtype=np.int32)[None, None]
    return ops.selected_attention(q, q[..., :0], cache, cache[:, :0], blocks, np.int32([len(cache)]), pages, scale=1)


def windowed(q, cache):
    pages = np.arange(len(cache) // 128, dtype=np.int32)[None]
    lengths = np.int32([len(cache)])
    return ops.window_attention(q, q[..., :0], cache, cache[:, :0], lengths, pages, scale=1, window=len(cache))


def compressed(q, cache):
    lengths = np.int32([16 * len(cache) + 16])
    return ops.compressed_attention(q, q[..., :0], cache[None], cache[None, :, :0], lengths, scale=1)[0]


def fused(q, cache):
    return ops.fused_attention(q[0], cache[None], cache[None], num_heads=1)


@pytest.mark.parametrize(
    ("attention", "dtype", "step"),
    [
        (selected, np.float16, 2**-11),
        (selected, bfloat16, 2**-8),
        (windowed, np.float16, 2e-5),
        (compressed, np.float32, 5e-5),
        (fused, np.float32, 2e-5),
    ],
)
def test_attention_beside_a_dominant_key(attention, dtype, step):
    q = np.zeros((1, 1, 1, 16), dtype)
    q[..., 0] = 1
    for place in (0, 2000, 4095):
        for lead in (12, 17.25, 25, 40):
            cache = np.zeros((4096, 16), dtype)
            cache[:, 1:4] = 60_000, 1e-3, 1
            cache[place, :3] = lead, 0, 0
            wanted = softmax(exact(cache[:, 0])) @ exact(cache)
            np.testing.assert_allclose(attention(q, cache).ravel(), wanted, rtol=step, atol=1e-5)


@pytest.mark.usefixtures("_on_both_backends")
@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
@pytest.mark.parametrize("hiding", [{"sparse_mode": 3}, {"sparse_mode": 4, "pre_tokens": 3, "next_tokens": 1}, {}])
def test_a_key_reaches_only_the_queries_that_see_it(dtype, hiding):
    q, k, v = rng.standard_normal((3, 1, 140, 8)).astype(dtype)
    ahead = np.arange(140) - np.arange(140)[:, None]
    hidden = (ahead > hiding.get("next_tokens", 0)) | (-ahead > hiding.get("pre_tokens", 140))
    if not hiding:
        hidden = rng.random((140, 140)) < 0.5
        hiding = {"atten_mask": hidden}
    wanted = exact(ops.fused_attention(q, k, v, num_heads=1, **hiding))
    k[0, 137], v[0, 60, 2], v[0, 131, 5] = np.nan, np.nan, -np.inf
    wanted[0, ~hidden[:, 60], 2], wanted[0, ~hidden[:, 131], 5], wanted[0, ~hidden[:, 137]] = np.nan, -np.inf, np.nan
    np.testing.assert_array_equal(exact(ops.fused_attention(q, k, v, num_heads=1, **hiding)), wanted)


def test_padding_that_a_mask_hides_may_hold_anything_when_the_keys_are_split():
    q, k = rng.standard_normal((1, 1, 8), np.float32), rng.standard_normal((1, 3000, 8), np.float32)
    padding = np.arange(3000)[None] >= 1500
    wanted = softmax(exact(q[0]) @ exact(k[0, :1500]).T) @ k[0, :1500]
    k[0, 1500:] = np.nan
    np.testing.assert_allclose(ops.fused_attention(q, k, k, padding, num_heads=1)[0], wanted, atol=1e-5)


def test_a_new_token_does_not_reach_the_window_of_an_earlier_one():
    q, cache = rng.standard_normal((1, 2, 1, 8), np.float32), rng.standard_normal((128, 8), np.float32)
    wanted = softmax(exact(q[0, 0]) @ exact(cache[:49]).T) @ cache[:49]
    cache[49:] = np.inf
    out = ops.window_attention(q, q[..., :0], cache, cache[:, :0], np.int32([50]), np.int32([[0]]), scale=1)
    np.testing.assert_allclose(out[0, 0], wanted, atol=1e-5)


@pytest.mark.usefixtures("_on_both_backends")
@pytest.mark.parametrize("epsilon", [0, 1e-6])
def test_norms_of_rows_whose_squares_leave_the_range(epsilon):
    sizes = np.array([1, 1e-36, 1e-25, 1e-19, 1e-15, 1e17, 1e19, 1e30, 5e37])[:, None]
    x = (rng.uniform(-2, 2, (9, 48)) * sizes).astype(np.float32)
    ones = np.ones(48, np.float32)
    wanted = exact(x) / np.sqrt((exact(x) ** 2).mean(-1, keepdims=True) + epsilon)
    table, first = np.float32([[1, 0]]), np.zeros(9, np.int32)
    kv, angles = np.concatenate([x, x[:, :2]], 1)[:, None, None], np.ones((9, 1, 1, 2), np.float32)
    caches = np.zeros((1, 9, 1, 2), np.float32), np.zeros((1, 9, 1, 48), np.float32)
    for got in (
        ops.rms_norm(x, ones, epsilon=epsilon)[0],
        ops.add_rms_norm(x / 2, x / 2, ones, epsilon=epsilon)[0],
        ops.split_qkv_rms_norm_rope(np.tile(x, 3), ones, ones, table, first, num_heads=1, num_kv_heads=1, eps=epsilon)[
            1
        ],
        ops.kv_rms_norm_rope_cache(kv, ones, angles, angles, np.arange(9), *caches, epsilon=epsilon)[1][0, :, 0],
    ):
        np.testing.assert_allclose(got, wanted, rtol=2e-6)


@pytest.mark.parametrize("isa", ["amx", "amx_fp16"])
def test_every_float16_is_multiplied_exactly_on_amx(isa):
    every, factors = np.zeros((2**16, 16), np.float16), np.zeros((16, 24), np.float16)
    every[:, 3] = np.arange(2**16, dtype=np.uint16).view(np.float16)
    factors[3] = [0, 1, -2, 0.5, np.inf, -np.inf, np.nan, 65504, 2**-24, 1 + 2**-10, *rng.standard_normal(14)]
    with np.errstate(invalid="ignore"):
        wanted = np.outer(exact(every[:, 3]), exact(factors[3]))
    np.testing.assert_array_equal(ops.matmul(every, factors, out_dtype=np.float32, isa=isa), wanted)
    np.testing.assert_array_equal(ops.matmul(factors.T, every.T, out_dtype=np.float32, isa=isa), wanted.T)


@pytest.mark.parametrize("isa", [None, "amx"])
@pytest.mark.parametrize("rows", [1, 20])
def test_deep_integer_products_are_exact(isa, rows):
    depth = 270_001
    x, weight = rng.integers(-128, -120, (rows, depth), np.int8), rng.integers(120, 128, (depth, 17), np.int8)
    bias, ones = np.full(17, -(2**31), np.int32), np.ones(17, np.float32)
    wanted = (exact(x) @ exact(weight) + bias).astype(np.float32)
    options = {"out_dtype": np.float32, "isa": isa}
    np.testing.assert_array_equal(ops.matmul(x, weight, bias, **options), wanted)
    np.testing.assert_array_equal(ops.quant_matmul(x, weight, ones, bias, **options), wanted)
    np.testing.assert_array_equal(
        ops.grouped_matmul(x, weight[None], np.array([rows]), ones[None], bias=bias[None], **options), wanted
    )
    with pytest.raises(kw.Error, match=r"k = 270001 a result is -4\d{9}, which int32 cannot hold"):
        ops.matmul(x, weight, isa=isa)
    x[:, depth // 2 :] = 127
    np.testing.assert_array_equal(ops.matmul(x, weight, isa=isa), exact(x) @ exact(weight))


@pytest.mark.usefixtures("_on_both_backends")
def test_an_integer_bias_does_not_wrap():
    x, weight = np.int8([[100, 100]]), np.int8([[100, -100, 1], [100, -100, 2]])
    bias = np.int32([2**31 - 1, -(2**31), -301])
    wanted = (exact(x) @ weight + bias).astype(np.float32)
    np.testing.assert_array_equal(ops.matmul(x, weight, bias, out_dtype=np.float32), wanted)
    np.testing.assert_array_equal(
        ops.quant_matmul(x, weight, np.ones(3, np.float32), bias, out_dtype="float32"), wanted
    )
    with pytest.raises(kw.Error, match="2147503647, which int32 cannot hold"):
        ops.matmul(x, weight, bias)
    np.testing.assert_array_equal(ops.matmul(-x, weight, bias), exact(-x) @ weight + bias)


@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("depth", [30_000, 300_000])
def test_deep_products_of_equal_terms(rows, depth):
    x, weight = np.full((rows, depth), 0.1, np.float32), np.ones((depth, 8), np.float32)
    for got in (
        ops.matmul(x, weight),
        ops.linear(x, weight.T.copy()),
        ops.batch_matmul(x[None], weight[None]),
        ops.grouped_matmul(x, weight[None], np.array([rows])),
    ):
        np.testing.assert_allclose(got, exact(x[0, 0]) * depth, rtol=1e-5)


@pytest.mark.parametrize("shape", [(1 << 21, 1), (1 << 17, 16)], ids=["along", "across"])
def test_long_lines_with_a_large_mean(shape):
    x = np.full(shape, 1000.1, np.float32)
    x[::7] += 1
    np.testing.assert_allclose(ops.reduce_sum(x, axes=0), exact(x).sum(0), rtol=2e-6)
    np.testing.assert_allclose(ops.cumsum(x, axis=0), exact(x).cumsum(0), rtol=1e-5)
    np.testing.assert_allclose(ops.softmax(x, axes=0), softmax(exact(x).T).T, rtol=1e-5)
    rstd = ops.rms_norm(x.T, np.ones(len(x), np.float32))[1]
    np.testing.assert_allclose(rstd.ravel(), (exact(x) ** 2).mean(0) ** -0.5, rtol=1e-5)
