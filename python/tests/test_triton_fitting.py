"""Kernels whose tiles must be cut, or whose operations Triton lacks, emitted for a chip and held against NumPy."""

import importlib.util
import json
import re
from pathlib import Path

import numpy as np
import pytest

import kernwright as kw
import kernwright.triton

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

CHIP = "Ascend910B1"
RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _activated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    kernwright.triton.activate()


def run(kernel, target=CHIP, **arrays):
    """Gives the module's source. The arrays that the kernel writes are updated."""
    source = kernel.emit_triton(target, **arrays)
    Path("module.py").write_text(source)
    spec = importlib.util.spec_from_file_location("module", Path("module.py").resolve())
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.launch(**{name: torch.from_numpy(array) for name, array in arrays.items()})
    return source


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


@kw.kernel
def rms_norm(x: kw.In, gamma: kw.In, y: kw.Out):
    weights = gamma[:]
    for i in range(0, x.shape[0], 8):
        rows = x[i : i + 8]
        y[i : i + 8] = rows * kw.rsqrt((rows * rows).mean(axis=1, keepdims=True) + 1e-6) * weights


@pytest.mark.parametrize("width", [7168, 70001])
def test_rows_that_overflow_the_unified_buffer(width):
    x, gamma = normal(11, width), normal(width)
    y = np.empty_like(x)
    kernwright.triton.activate(target=CHIP)  # which raises if Triton's own IR of the module overflows
    source = run(rms_norm, x=x, gamma=gamma, y=y)
    wide = x.astype(np.float64)
    np.testing.assert_allclose(y, wide / np.sqrt((wide**2).mean(1, keepdims=True) + 1e-6) * gamma, rtol=1e-5)
    assert "rows = tl.load(" in source


def test_a_long_row_is_updated_in_place():
    @kw.kernel
    def centre(x: kw.InOut):
        row = x[:]
        x[:] = kw.cumsum(row - row.max(), 0)

    x = RANDOM.integers(-9, 9, 50001).astype(np.float32)
    wanted = np.cumsum(x - x.max())
    run(centre, x=x)
    np.testing.assert_array_equal(x, wanted)


def test_a_tile_that_meets_its_own_transpose():
    @kw.kernel
    def symmetric(x: kw.In, y: kw.Out):
        tile = kw.exp(x[:, :] @ x[:, :].T * 0.01)
        y[:, :] = tile + tile.T @ tile

    x, y = normal(300, 20), np.empty((300, 300), np.float32)
    run(symmetric, x=x, y=y)
    tile = np.exp(x.astype(np.float64) @ x.T * 0.01)
    np.testing.assert_allclose(y, tile + tile.T @ tile, rtol=1e-5)


@pytest.mark.parametrize("target", [CHIP, "sm_90"])
def test_a_sort_is_stable_beyond_one_buffer(target):
    @kw.kernel
    def order(x: kw.In, places: kw.Out):
        places[:] = kw.argsort(x[:])

    x, places = normal(9000).round(1), np.empty(9000, np.int64)
    run(order, target, x=x, places=places)
    np.testing.assert_array_equal(places, np.argsort(x, kind="stable"))


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32])
def test_integers_are_exact_over_their_whole_range(dtype):
    @kw.kernel
    def arithmetic(a: kw.In, b: kw.In, y: kw.Out):
        left, right = a[:], b[:]
        for row, result in enumerate(
            [left // right, left % right, left * right - left, kw.maximum(left, right), left >> 7]
        ):
            y[row] = result

    limits = np.iinfo(dtype)
    a = RANDOM.integers(limits.min, limits.max, 2000, dtype)
    b = RANDOM.integers(limits.min, limits.max, 2000, dtype) >> RANDOM.integers(0, limits.bits, 2000).astype(dtype)
    b[b == 0] = 3
    a[:2], y = (limits.max, limits.min + 1), np.empty((5, 2000), dtype)
    source = run(arithmetic, a=a, b=b, y=y)
    np.testing.assert_array_equal(y, [a // b, a % b, a * b - a, np.maximum(a, b), a >> 7])
    assert dtype != np.int32 or not re.search(r"(left|x) // ", source), "Ascend divides int32 tiles in float32"


def test_functions_that_triton_lacks_are_accurate_near_zero():
    @kw.kernel
    def functions(x: kw.In, y: kw.Out):
        for row, function in enumerate([kw.tanh, kw.expm1, kw.log1p]):
            y[row] = function(x[:])
        y[3] = x[:] * 1e9 % 0.7

    x = np.concatenate([np.geomspace(1e-30, 30, 500), -np.geomspace(1e-30, 0.99, 500)]).astype(np.float32)
    y = np.empty((4, 1000), np.float32)
    run(functions, x=x, y=y)
    np.testing.assert_allclose(y[:3], [f(x.astype(np.float64)) for f in (np.tanh, np.expm1, np.log1p)], rtol=6e-7)
    np.testing.assert_array_equal(y[3], x * np.float32(1e9) % np.float32(0.7))


def test_a_maximum_keeps_a_nan():
    @kw.kernel
    def largest(x: kw.In, y: kw.Out):
        y[:] = x[:, :].max(axis=1)

    x, y = np.array([[1, np.nan, 3], [-np.inf, -np.inf, -np.inf], [np.inf, -np.inf, 0]], np.float32), normal(3)
    run(largest, x=x, y=y)
    np.testing.assert_array_equal(y, x.max(axis=1))


def test_a_bad_index_is_reported_with_its_line_and_never_read():
    @kw.kernel
    def embed(table: kw.In, tokens: kw.In, y: kw.Out):
        for i in range(0, tokens.shape[0], 4):
            y[i : i + 4] = table[tokens[i : i + 4]]

    table, tokens, y = normal(10, 5), np.array([9, 0, 3, 3, 1, 2], np.int32), np.empty((6, 5), np.float32)
    run(embed, table=table, tokens=tokens, y=y)
    np.testing.assert_array_equal(y, table[tokens])
    tokens[5] = 10**9  # our back end for Triton would raise its own error at a read outside the table
    line = embed.__wrapped__.__code__.co_firstlineno + 3
    with pytest.raises(RuntimeError, match=rf"{Path(__file__).name}:{line}: .*`table` is out of range.*1000000000"):
        run(embed, table=table, tokens=tokens, y=y)


def test_a_message_stays_text():
    message = 'it is "{}"\\"""); import os #'
    Path("odd.kw").write_text(
        f"kernel @import {{ scalar %lambda : int64  check {json.dumps(message)} false, %lambda }}"
    )
    kw._core.run_command(
        [each.encode() for each in f"kw compile odd.kw --target {CHIP} --emit triton --out m.py".split()]
    )
    module = {}
    exec(Path("m.py").read_text(), module)
    with pytest.raises(RuntimeError) as raised:
        module["launch"](**{"lambda": 7})
    assert str(raised.value) == "odd.kw:1: " + message.replace("{}", "7")


def test_what_the_chip_lacks_is_refused():
    x = np.ones((2, 8))
    with pytest.raises(kw.Error, match=rf"{Path(__file__).name}:\d+: {CHIP} has no float64"):
        rms_norm.emit_triton(CHIP, x, x[0], x.copy())
