"""Unsigned bytes, the range of integer products, the accuracy of long sums, and the bits of narrow floats."""

import ml_dtypes
import numpy as np
import pytest

import kernwright as kw

ENGINES = [{"backend": "interp"}, {"isa": "generic"}, {}]
on_engines = pytest.mark.parametrize("engine", ENGINES, ids=str)


@on_engines
def test_uint8_computes_as_numpy_does(engine):
    def function(y, a, b):
        p, q = a[:4096], b[:4096]
        divisor = q | 1
        results = [p + q, p - q, p * q, p // divisor, p % divisor, p >> (q & 15), p << (q & 15), ~p, -p, abs(p)]
        results += [p < q, p >= 200, p.astype(np.float32), p.astype(np.int8), p + q.astype(np.int8)]
        for row, result in enumerate(results):
            y[row, :4096] = result.astype(np.int32)

    a, b = np.random.default_rng(0).integers(0, 256, (2, 4096), np.uint8)
    got, wanted = np.zeros((2, 15, 4096), np.int32)
    function(wanted, a, b)
    kw.kernel(**engine)(function)(got, a, b)
    np.testing.assert_array_equal(got, wanted)


@on_engines
def test_uint8_is_ordered_and_multiplied_without_a_sign(engine):
    @kw.kernel(**engine)
    def function(ordered, greatest, product, x):
        tile = x[:24, :24]
        ordered[:24, :24] = kw.sort(tile, axis=1)
        greatest[:24] = tile.max(axis=1)
        product[:24, :24] = (tile @ tile + tile @ tile.astype(kw.int8)).astype(kw.int64)

    x = np.random.default_rng(1).integers(0, 256, (24, 24), np.uint8)
    ordered, greatest, product = np.zeros_like(x), np.zeros(24, np.uint8), np.zeros(x.shape, np.int64)
    function(ordered, greatest, product, x)
    np.testing.assert_array_equal(ordered, np.sort(x, axis=1))
    np.testing.assert_array_equal(greatest, x.max(axis=1))
    np.testing.assert_array_equal(product, x.astype(np.int64) @ (x.astype(np.int64) + x.view(np.int8)))


def test_uint8_arrays_keep_their_type_and_saturate_at_their_own_ends():
    x = kw.cast(np.float32([-3, 0.9, 200, 300, np.nan]), kw.uint8)
    assert (x.dtype, x.tolist()) == (np.uint8, [0, 0, 200, 255, 0])
    assert kw.cast(np.int8([-1, 127]), kw.uint8, "none", True).tolist() == [0, 127]
    assert kw.cast(x, kw.int8, "none", True).tolist() == [0, 0, 127, 127, 0]
    assert kw.cast(np.float32([-1, 300]), kw.uint8, "rint", False).tolist() == [255, 44]
    assert np.from_dlpack(kw.asarray(x)).dtype == np.uint8
    torch = pytest.importorskip("torch")
    assert kw.cast(torch.tensor([255], dtype=torch.uint8), kw.int32).item() == 255
    assert kw.cast(torch.tensor([255.0]), torch.uint8).dtype == torch.uint8


@on_engines
@pytest.mark.parametrize(("dtype", "depth"), [(np.int8, 200_001), (np.uint8, 70_000), (np.int16, 2), (np.int32, 1)])
def test_an_integer_product_does_not_wrap(engine, dtype, depth):
    @kw.kernel(**engine)
    def function(y, a, b):
        y[:2, :3] = a[:2, :depth] @ b[:depth, :3]

    extreme = np.iinfo(dtype).min or 255
    a, b, y = np.full((2, depth), extreme, dtype), np.full((depth, 3), extreme, dtype), np.zeros((2, 3), np.int64)
    function(y, a, b)
    assert y.tolist() == [[depth * extreme**2] * 3] * 2


@on_engines
@pytest.mark.parametrize("source", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_have_the_bits_of_ml_dtypes(engine, source):
    @kw.kernel(**engine)
    def function(y, x):
        for span in kw.tiles(x.shape[0], 256):
            y[span] = x[span].astype(y.dtype)

    with np.errstate(all="ignore"):
        finite = np.arange(0, 1 << 16, 7, dtype=np.uint16).view(np.float16).astype(np.float32)
        finite = finite[np.isfinite(finite)]
        x = np.concatenate([finite, finite * 1.01, np.float32([np.inf, -np.inf, np.nan, -np.nan])]).astype(source)
        for dtype in (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16, np.float16):
            y = np.zeros(x.shape, dtype)
            function(y, x)
            assert y.tobytes() == x.astype(np.float32).astype(dtype).tobytes(), dtype
