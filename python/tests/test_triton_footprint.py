"""The footprint model and the hazards, against what Huawei's compiler 1.2.0 made of the same kernels."""

import importlib.util

import pytest

import kernwright.triton
from kernwright import _core

pytest.importorskip("torch")
triton = pytest.importorskip("triton")

from kernwright_triton import chip  # noqa: E402

HEADER = """
import triton
import triton.language as tl
from triton.language.extra import libdevice

@triton.jit
def weighted(a, b):
    return a * 0.5 + b

@triton.jit
def times(a, b):
    return a * b

@triton.jit
def kernel(x, y, z, n, s):
"""
FIRST_LINE = HEADER.count("\n") + 1


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Of a kernel in which `i` is a range of offsets, `a` and `b` load x and y there, and z takes `result`."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    kernwright.triton.activate()

    def check(body, shape=(65536,), types="fp32", target="Ascend910B1", **options):
        ranges = f"r = tl.arange(0, {shape[0]})[:, None]; c = tl.arange(0, {shape[-1]})[None, :]; i = r * s + c"
        lines = [ranges if len(shape) == 2 else f"i = tl.arange(0, {shape[0]})"]
        lines += ["a = tl.load(x + i); b = tl.load(y + i)"]
        lines += body.split("\n") if "tl.store" in body else [f"tl.store(z + i, {body})"]
        path = tmp_path / f"kernel{len(list(tmp_path.iterdir()))}.py"
        path.write_text(HEADER + "".join(f"    {line}\n" for line in lines))
        spec = importlib.util.spec_from_file_location(path.stem, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        pointers = [f"*{kind}" for kind in types.split()]
        signature = dict(zip("xyz", pointers + pointers[-1:] * 2, strict=False)) | {"n": "i32", "s": "i32"}
        kernel = triton.compile(triton.compiler.ASTSource(module.kernel, signature), options=options)
        return chip.report_on(kernel, _core.AscendChip(target))

    return check


RMS_NORM = """v = a.to(tl.float32)
v = v * tl.rsqrt(tl.sum(v * v, 1)[:, None] / n + 1e-6)
tl.store(z + i, v * tl.load(y + c).to(tl.float32))"""


@pytest.mark.parametrize(
    ("required", "body", "shape", "types"),
    [
        (262_144, "a", (65536,), "fp32"),
        (262_144, "tl.exp(2 * a + 1) * 3 + 5", (65536,), "fp32"),
        (524_288, "a + b", (65536,), "fp32"),
        (786_432, "a + b", (65536,), "bf16"),
        (786_432, "a * tl.sigmoid(a) * b", (65536,), "fp32"),
        (524_288, "a * tl.sigmoid(a) * tl.load(y + i + 1)", (65536,), "fp32"),
        (1_310_720, "tl.maximum(a, 0.0)", (65536,), "fp32"),
        (262_144, "tl.maximum(a, 0.0, propagate_nan=tl.PropagateNan.ALL)", (65536,), "fp32"),
        (1_048_608, "tl.where(a > 0, a, b)", (65536,), "fp32"),
        (786_496, "tl.where(i < n, a, 0.0) * 2", (65536,), "fp32"),
        (393_248, "a / tl.sum(a)", (65536,), "fp32"),
        (851_968, "a.to(tl.int8)", (65536,), "fp32 fp32 i8"),
        (2_097_152, "tl.load(x + i * s)", (65536,), "fp32"),
        (1_310_720, "tl.store(z + i, a, mask=(i < n) & (b > 0))", (65536,), "fp32"),
        (394_240, "tl.store(z + tl.arange(0, 256), tl.sum(a, 1))", (256, 256), "fp32"),
        (525_312, "tl.store(z + tl.arange(0, 256), tl.sum(a, 0))", (256, 256), "fp32"),
        (262_144, "a * 2", (8192, 3), "fp32"),
        (196_640, "e = tl.exp(a.to(tl.float32) - tl.max(a))\ntl.store(z + i, e / tl.sum(e))", (32768,), "fp16"),
        (688_128, RMS_NORM, (8, 7168), "bf16"),
    ],
)
def test_the_count_is_near_the_compilers(report, required, body, shape, types):
    assert required <= report(body, shape, types).buffers[0].bytes <= 1.05 * required


@pytest.mark.parametrize(
    ("block", "single", "doubled"), [(12288, True, True), (24576, True, False), (32768, False, False)]
)
def test_what_a_loop_transfers_is_doubled(report, block, single, doubled):
    found = report("for j in range(n):\n    tl.store(z + i + j, tl.load(x + i + j) + tl.load(y + i + j))", (block,))
    assert (not found.overflow, found.fits_doubled) == (single, doubled)


def matmul(depth):
    return f"""k = tl.arange(0, {depth})
tl.store(z + i, tl.dot(tl.load(x + r * s + k[None, :]), tl.load(y + k[:, None] * s + c)).to(tl.float16))"""


def test_a_matmul_takes_the_cube_cores_memories(report):
    ub, l1, l0c = report(matmul(256), (128, 256), "fp16").buffers
    assert (ub.bytes, l1.bytes, l0c.bytes, l0c.capacity) == (0, 196_608, 131_072, 131_072)
    assert report(matmul(1024), (128, 256), "fp16").overflow.bytes == 786_432


def test_an_accumulator_stays_in_the_cube_core(report):
    body = """total = tl.zeros((128, 128), tl.float32)
for j in range(n):
    total += tl.dot(tl.load(x + i + j), tl.load(y + i + j))
tl.store(z + i, total.to(tl.float16))"""
    ub, l1, l0c = report(body, (128, 128), "fp16").buffers
    assert (ub.bytes, l1.bytes, l1.doubled_bytes, l0c.doubled_bytes) == (0, 65_536, 131_072, 65_536)


def test_a_950_has_a_larger_buffer(report):
    assert report("a", target="Ascend950PR_9579").buffers[0].capacity == 253_952
    assert report("a").buffers[0].capacity == 196_608


OTHER, REFUSED, SLOW = "computed differently", "refused", "one element at a time"
NOT_RANGES = "b > 0", "(i < n) | (i == s)", "i % 2 == 0", "n > i", "i > n", "n - i > 0", "n <= i", "i - s < n"


@pytest.mark.parametrize(
    ("kind", "words", "body", "types"),
    [
        *((OTHER, "races", f"tl.store(z + i, a, mask={mask})", "fp32") for mask in NOT_RANGES),
        (OTHER, "in or out of bounds", "tl.load(x + i + 1, mask=n > i)", "fp32"),
        (OTHER, "negative length", "tl.store(z + i, a, mask=(i >= s) & (i < n))", "fp32"),
        (OTHER, "masked gather", "tl.load(x + b, mask=i < n)", "fp32 i32 fp32"),
        (OTHER, "scalar", "a + tl.load(x + n, mask=n < s, other=0.0)", "fp32"),
        (OTHER, "plain sum", "a + tl.reduce(a, 0, weighted)", "fp32"),
        (OTHER, "2^24", "a // 3", "i32"),
        (OTHER, "sign", "a >> 3", "u32"),
        (OTHER, "trunc", "a % b", "fp32"),
        (OTHER, "rtz", 'a.to(tl.float16, fp_downcast_rounding="rtz")', "fp32 fp32 fp16"),
        (OTHER, "rounds once", "a * b + a", "bf16"),
        (OTHER, "clamp", "a.to(tl.int8)", "fp32 fp32 i8"),
        (REFUSED, "float64", "a.to(tl.float64) * 0.1", "fp32"),
        (REFUSED, "8-bit", "a.to(tl.float8e4nv)", "fp32 fp32 fp8e4nv"),
        (REFUSED, "compared", "tl.where(a < b, a + 1, b)", "u32"),
        (REFUSED, "cast to floats", "a.to(tl.float32)", "u32 u32 fp32"),
        (REFUSED, "tl.sort", "tl.sort(a)", "i32"),
        (REFUSED, "rint", "libdevice.rint(a)", "fp32"),
        (REFUSED, "pointer", "tl.load(tl.where(n > 0, x, y) + i + 1)", "fp32"),
        (REFUSED, "`other`", "tl.load(x + i + 1, mask=i < n, other=b)", "fp32"),
        (SLOW, "int64", "a + b", "i64"),
        (SLOW, "int64", "tl.zeros_like(a) + tl.sum(a)", "i64"),
        (SLOW, "`%`", "a % b", "i32"),
        (SLOW, "shift", "a << b", "i32"),
        (SLOW, "umulhi", "tl.umulhi(a, b)", "i32"),
        (SLOW, "scan", "tl.cumsum(a, 0)", "fp32"),
        (SLOW, "gather", "tl.load(x + i % n)", "fp32"),
        (SLOW, "gather", "tl.load(x + n - i)", "fp32"),
        (SLOW, "scatter", "tl.store(z + b, a, mask=i < n)", "fp32 i32 fp32"),
    ],
)
def test_each_hazard_is_found_at_its_line(report, kind, words, body, types):
    found = [(it.kind, it.line) for it in report(body, (64,), types).hazards if words in it.message]
    assert found == [(kind, FIRST_LINE + 2)]


@pytest.mark.parametrize(
    ("body", "shape", "types"),
    [
        ("tl.store(z + i, a, mask=(i + s < n) & (s > 0))", (64,), "fp32"),
        ("tl.store(z + i, a, mask=(i.to(tl.int64) <= n))", (64,), "fp32"),
        ("tl.store(z + i, a, mask=(i >= s) & (i < tl.maximum(n, s)))", (64,), "fp32"),
        ("tl.store(z + i, a, mask=(r >= s) & (c < n))", (16, 64), "fp32"),
        ("for j in range(n):\n    tl.store(z + i, a, mask=i < n)\n    i += 64", (64,), "fp32"),
        ("tl.load(x + i.to(tl.int64) * s + n // s)", (64,), "fp32"),
        ("tl.load(x + (r // n) * s + c)", (16, 64), "fp32"),
        ("tl.cumsum(a, 0) + tl.reduce(a, 0, times)[None, :]", (16, 64), "fp32"),
        ("tl.sort(a) + tl.flip(b, 0) + tl.argmax(a, 0)", (64,), "fp32"),
        ("tl.gather(a, b, 0)", (64,), "fp32 i32 fp32"),
        ("tl.clamp(a, -128.0, 127.0).to(tl.int8)", (64,), "fp32 fp32 i8"),
        ("(a >> 3) & 7", (64,), "i32"),
        ("a.to(tl.float32) * b + a", (64,), "bf16"),
    ],
)
def test_the_ways_around_them_are_not_reported(report, body, shape, types):
    assert [hazard.message for hazard in report(body, shape, types).hazards] == []


def test_a_950_sorts_integers_but_has_no_argmax(report):
    [hazard] = report("tl.sort(a) + tl.argmax(a, 0)", (64,), "i32", "Ascend950PR_9579").hazards
    assert "argmax" in hazard.message


def test_an_assertion_does_nothing_there(report):
    [hazard] = report("tl.device_assert(a > 0, 'positive')\ntl.store(z + i, a)", (64,), debug=True).hazards
    assert "device_assert" in hazard.message
