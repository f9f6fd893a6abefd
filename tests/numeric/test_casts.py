"""Casts against ml_dtypes, and against the definition of each mode worked on a table of the destination's values."""

import csv
from pathlib import Path

import numpy as np
import pytest
from program import kernwright, load, numpy_type, shared_file
from safetensors.numpy import save_file

pytestmark = pytest.mark.filterwarnings("ignore:(invalid value|overflow) encountered")
MODES = ["rint", "floor", "ceil", "round", "trunc", "odd"]
NARROW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]


def cast(x, source, casts, backend="cpu"):
    """`casts` holds a type and the words after the operand, such as "rint saturate"."""
    text = [f"kernel @casts {{ size %n input @x : {source}[%n]"]
    text += [f"output @y{i} : {to}[%n]" for i, (to, _) in enumerate(casts)]
    text += [f"parallel %i in 0 to %n step 1000 {{ %x = load @x[%i] [1000] clipped : {source}<1000>"]
    text += [f"%y{i} = cast %x {how} : {to}<1000> store %y{i} to @y{i}[%i]" for i, (to, how) in enumerate(casts)]
    Path("casts.kw").write_text("\n".join(text) + "} }")
    save_file({"x": x}, "in.safetensors")
    kernwright("run", "casts.kw", "--inputs", "in.safetensors", "--outputs", "out.safetensors", "--backend", backend)
    results = load("out.safetensors")
    return [results[f"y{i}"] for i in range(len(casts))]


def every_code(name):
    size = np.dtype(numpy_type(name)).itemsize
    return np.arange(256**size).astype(f"u{size}").view(numpy_type(name))


def around(points):
    """Each point, each tie between neighbours, and the float32 on either side of those, with both signs."""
    centres = np.concatenate([points, (points[1:] + points[:-1]) / 2]).astype(np.float32).view(np.uint32)
    random = np.random.default_rng(0).integers(0, 2**31, 50_000, np.uint32)
    bits = np.concatenate([centres - 1, centres, centres + 1, random, np.uint32([0x7F800000, 0x7FC00000])])
    return np.concatenate([bits, bits ^ 0x80000000]).view(np.float32)


def magnitudes(name):
    """The finite ones in order, and then the next if the range had no end."""
    values = np.unique(np.abs(every_code(name).astype(float)))
    values = values[np.isfinite(values)]
    return np.append(values, 2 * values[-1] - values[-2])


def assert_same(got, wanted):
    got, wanted = got.astype(float), wanted.astype(float)
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[wanted == 0]))


def by_definition(x, table, mode, saturate, overflow=np.inf, hybrid=None):
    x = x.astype(float)
    size = np.abs(np.nan_to_num(x))
    low = np.minimum(np.searchsorted(table, size, "right"), len(table) - 1) - 1
    t, odd, negative = (size - table[low]) / (table[low + 1] - table[low]), low % 2 == 1, np.signbit(x)
    up = {
        "rint": (t > 0.5) | ((t == 0.5) & odd),
        "floor": (t > 0) & negative,
        "ceil": (t > 0) & ~negative,
        "round": t >= 0.5,
        "trunc": t < 0,
        "odd": (t > 0) & ~odd,
        "hybrid": hybrid and hybrid(t),
    }[mode]
    rounded = table[low + up]
    largest = table[-2]
    rounded[(rounded > largest) | np.isinf(x)] = largest if saturate else overflow
    return np.where(np.isnan(x), 0 if saturate else np.nan, np.copysign(rounded, x))


@pytest.mark.parametrize("backend", ["cpu", "interp"])
@pytest.mark.parametrize("source", ["float32", *NARROW])
def test_the_default_cast_agrees_with_ml_dtypes(source, backend):
    x = np.concatenate([around(magnitudes(name)) for name in NARROW]) if source == "float32" else every_code(source)
    targets = ["float32", *NARROW]
    for name, got in zip(targets, cast(x, source, [(name, "") for name in targets], backend), strict=True):
        assert_same(got, x.astype(np.float32).astype(numpy_type(name)))


@pytest.mark.parametrize("target", NARROW)
def test_every_mode_follows_its_definition(target):
    table = magnitudes(target)
    x = around(table)
    ways = [(mode, saturate) for mode in MODES for saturate in (False, True)]
    casts = [(target, f"{mode} {'saturate' if saturate else 'overflow'}") for mode, saturate in ways]
    for (mode, saturate), got in zip(ways, cast(x, "float32", casts), strict=True):
        overflow = np.nan if target == "float8_e4m3fn" else np.inf
        wanted = by_definition(x, table, mode, saturate, overflow)
        if mode == "odd" and not saturate:  # past the largest value it goes no further, whatever that value's last bit
            wanted = np.where(np.isfinite(x), by_definition(x, table, mode, True), wanted)
        assert_same(got, wanted)


def test_floats_round_to_integers_in_every_mode():
    x = around(np.arange(0, 300.0))
    table = np.arange(0, 2000.0)
    x = x[np.abs(x) < 1000]
    for mode in MODES:
        casts = [("int8", f"{mode} saturate"), ("int8", f"{mode} overflow"), ("float32", f"{mode} overflow")]
        held, wrapped, integral = cast(x, "float32", casts)
        wanted = by_definition(x, table, mode, False)
        assert_same(integral, wanted)
        np.testing.assert_array_equal(held, np.clip(wanted, -128, 127))
        np.testing.assert_array_equal(wrapped, wanted.astype(np.int64).astype(np.int8))


@pytest.fixture
def hifloat8():
    with shared_file("cases/hifloat8.csv").open() as file:
        return np.array([int(row["fp32_bits"], 16) for row in csv.DictReader(file)], np.uint32).view(np.float32)


@pytest.mark.parametrize("backend", ["cpu", "interp"])
def test_hifloat8_codes_have_the_published_values(hifloat8, backend):
    codes = every_code("hifloat8")
    for got in cast(codes, "hifloat8", [("float32", ""), ("float16", ""), ("bfloat16", "")], backend):
        assert_same(got, hifloat8)
    for got in cast(hifloat8, "float32", [("hifloat8", f"{mode} overflow") for mode in MODES], backend):
        np.testing.assert_array_equal(got, codes)


@pytest.mark.parametrize("source", ["float32", "float16"])
def test_hifloat8_rounds_by_its_rules(hifloat8, source):
    table = np.append(np.unique(np.abs(hifloat8[np.isfinite(hifloat8)])), 49152).astype(float)
    x = around(table) if source == "float32" else every_code(source)
    size, bits = np.abs(x.astype(float)), x.view(f"u{x.itemsize}")

    def hybrid(t):
        by_bits = np.floor(t * 2**14) >= bits % 2**14 if source == "float32" else np.floor(t * 4) >= bits % 2 * 2 + 1
        return np.where((size >= 2**-3) & (size < 2**4), t >= 0.5, by_bits & (size >= 2**-23))

    for mode in ["round", "hybrid", "floor", "ceil", "trunc"]:
        casts = [("hifloat8", f"{mode} overflow"), ("hifloat8", f"{mode} saturate")]
        for saturate, got in enumerate(cast(x, source, casts)):
            assert_same(hifloat8[got], by_definition(x, table, mode, saturate, hybrid=hybrid) + 0.0)


@pytest.mark.parametrize(
    ("source", "target", "mode"),
    [("float32", "float16", "hybrid"), ("bfloat16", "hifloat8", "hybrid"), ("float16", "float32", "floor")],
)
def test_a_mode_without_meaning_is_refused_by_name(source, target, mode):
    Path("bad.kw").write_text(f"kernel @bad {{\n%y = cast {source}(1) {mode} saturate : {target}\n}}")
    error = kernwright("run", "bad.kw", status=2)
    assert f"bad.kw:2: cast: the rounding mode `{mode}` has no meaning for {source} to {target}" in error
