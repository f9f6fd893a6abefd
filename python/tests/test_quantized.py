"""Packed types, users' own formats, and dequant_matmul, against NumPy, ml_dtypes and the gguf package."""

import gguf
import ml_dtypes
import numpy as np
import pytest

import kernwright as kw
from kernwright import ops

random = np.random.default_rng(0)
ISAS = ["generic", "avx2", "avx_vnni", "avx512", "avx512_vnni", "neon", "neon_dot"]
EVERY_BYTE = np.arange(256, dtype=np.uint8)
NF4 = np.float32(np.sinh(np.linspace(-1, 1, 16)))
UNEVEN = np.int8([-127, -100, -80, -61, -47, -33, -20, -9, 1, 11, 23, 37, 52, 70, 90, 115])


def any_bytes(*shape):
    return random.integers(0, 256, shape, np.uint8)


def floats(*shape):
    return random.standard_normal(shape, np.float32)


def nibbles(packed):
    return np.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:-1], -1)


def applied(function, x, shape, dtype):
    @kw.kernel
    def apply(x, y):
        for i in kw.tiles(x.shape[0], 3):
            y[i] = function(x[i])

    y = np.empty(shape, dtype)
    apply(x, y)
    return y


def assert_same_bits(got, wanted):
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[got == 0]))


@pytest.mark.usefixtures("_on_both_backends")
@pytest.mark.parametrize(("name", "held"), [("int4", np.int8), ("uint4", np.uint8), ("float4_e2m1fn", np.float32)])
def test_four_bit_types_unpack_and_pack_again(name, held):
    packed, dtype = EVERY_BYTE.reshape(4, 64), getattr(kw, name)
    wanted = nibbles(packed).view(getattr(ml_dtypes, name)).astype(held)
    assert_same_bits(applied(lambda x: x.view(dtype), packed, (4, 128), held), wanted)
    assert_same_bits(applied(lambda x: x.view(dtype), packed.view(np.int32), (4, 128), held), wanted)
    np.testing.assert_array_equal(applied(lambda x: kw.pack(x, dtype), wanted, (4, 64), np.uint8), packed)


@pytest.mark.usefixtures("_on_both_backends")
def test_fp4_rounds_to_nearest_even_and_e8m0_has_every_power():
    x = np.float32(np.arange(-128, 128) / 16).reshape(4, 64)
    got = applied(lambda x: kw.pack(x, kw.float4_e2m1fn), x, (4, 32), np.uint8)
    np.testing.assert_array_equal(nibbles(got), x.astype(ml_dtypes.float4_e2m1fn).view(np.uint8))
    powers = EVERY_BYTE.view(ml_dtypes.float8_e8m0fnu).astype(np.float32).reshape(4, 64)
    assert_same_bits(
        applied(lambda x: x.view(kw.float8_e8m0fnu), EVERY_BYTE.reshape(4, 64), (4, 64), np.float32), powers
    )
    got = applied(lambda x: kw.pack(x * 1.5, kw.float8_e8m0fnu), powers, (4, 64), np.uint8)
    np.testing.assert_array_equal(got.ravel(), EVERY_BYTE)


@pytest.mark.usefixtures("_on_both_backends")
@pytest.mark.parametrize(("source", "to"), [("u1", "i2"), ("i1", "u8"), ("i8", "u2"), ("u2", "i4"), ("u4", "i1")])
def test_a_view_of_another_size_is_numpys(source, to):
    x = any_bytes(5, 48).view(source)
    np.testing.assert_array_equal(applied(lambda x: x.view(np.dtype(to)), x, x.view(to).shape, to), x.view(to))


@pytest.mark.usefixtures("_on_both_backends")
def test_what_cannot_be_unpacked_is_an_error():
    with pytest.raises(kw.Error, match="must be a multiple of 4 long, but is 6"):
        applied(lambda x: x.view(np.float32), any_bytes(2, 6), (2, 1), np.float32)
    with pytest.raises(kw.Error, match="an index is 16, but the table has 16 entries"):
        applied(lambda x: NF4[x], np.uint8([[3, 16]]), (1, 2), np.float32)
    with pytest.raises(kw.Error, match="an index is -1"):
        applied(lambda x: NF4[x], np.int32([[3, -1]]), (1, 2), np.float32)
    with pytest.raises(kw.Error, match="packed from integers, not float32"):
        applied(lambda x: kw.pack(x, kw.int4), floats(1, 2), (1, 1), np.uint8)


def rows_of(weights):
    return weights.reshape(len(weights), -1)


def halves(packed, xp):
    return xp.concatenate([packed & 15, packed >> 4], -1)


# Formats that no operator has. Each takes bytes [n, blocks, 48] and scales [n, blocks, 2], in a kernel or in NumPy.
def with_minimum(b, s, xp):
    return rows_of(halves(b[..., :16], xp).astype(np.float32) * s[..., :1] - s[..., 1:])


def two_bits(b, s, xp):
    codes = xp.stack([b[..., :8] >> shift & 3 for shift in (0, 2, 4, 6)], -1)
    return rows_of((codes.reshape(len(b), -1, 2, 16).astype(np.float32) - 1.5) * s[..., None])


def float_table(b, s, xp):
    return rows_of(NF4[halves(b[..., :16], xp)] * s[..., :1])


def integer_table(b, s, xp):
    return rows_of(s[..., 1:] * UNEVEN[halves(b[..., 3:19], xp)].astype(np.float32))


def unsigned_bytes(b, s, _):
    return rows_of(b[..., :32].astype(np.float32) * s[..., :1])


def blocks_of_48(b, s, _):
    return rows_of((b >> 1).astype(np.float32) * s[..., :1])


def rounded_to_int8(x):
    groups = x.reshape(len(x), -1, 32)
    scales = np.abs(groups).max(-1, keepdims=True) / 127
    return np.rint(groups / scales).astype(np.int8), scales


FORMATS = [with_minimum, two_bits, float_table, integer_table, unsigned_bytes, blocks_of_48]


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("case", range(3))
def test_a_users_own_format(isa, case):
    turn = 3 * ISAS.index(isa) + case
    decode, (m, is_int8) = FORMATS[(turn + turn // 6) % 6], [(2, False), (3, True), (11, True)][case]
    packed, scales = any_bytes(37, 6, 48), floats(37, 6, 2)
    weights = decode(packed, scales, np).astype(np.float64)
    codes, steps = rounded_to_int8(floats(m, weights.shape[1]))
    codes[0] = -128
    x = rows_of(codes * steps)

    @kw.kernel(isa=isa)
    def linear(x, codes, steps, packed, scales, y):
        rows = rows_of(codes[:m].astype(np.float32) * steps[:m]) if is_int8 else x[:m]
        for j in kw.tiles(y.shape[1], 32):
            y[:m, j] = rows @ decode(packed[j], scales[j], kw).T

    arguments = x, codes, steps, packed, scales, np.empty((m, 37), np.float32)
    linear(*arguments)
    np.testing.assert_allclose(arguments[-1], x @ weights.T, atol=2e-6 * (np.abs(x) @ np.abs(weights).T).max())
    assert "scaled_matmul" in linear.show("lowered", *arguments)


def assert_multiplies(weights, tensors, **attributes):
    """With few rows and with many, and with int8 activations that round to themselves."""
    for rows, activations in ((1, "exact"), (9, "exact"), (2, "int8"), (9, "int8")):
        x = random.integers(-127, 128, (rows, weights.shape[1])).astype(np.float32)
        x[:, ::32] = 127
        got = kw.to_numpy(ops.dequant_matmul(x, **tensors, activations=activations, **attributes))
        weights = weights.astype(np.float64)
        np.testing.assert_allclose(got, x @ weights.T, atol=1e-6 * (np.abs(x) @ np.abs(weights).T).max())


@pytest.mark.parametrize("name", ["q8_0", "q4_0", "q5_0", "q4_k", "q5_k", "q6_k", "mxfp4", "nvfp4"])
def test_gguf_blocks_are_what_the_gguf_package_decodes(name):
    kind = gguf.GGMLQuantizationType[name.upper()]
    block, size = gguf.GGML_QUANT_SIZES[kind]
    weight = any_bytes(600, 5 * size)
    with np.errstate(all="ignore"):
        wanted = gguf.dequantize(weight, kind)
    np.testing.assert_array_equal(kw.to_numpy(ops.dequant_rows(weight, format=name)), wanted)
    largest = np.abs(wanted.reshape(-1, block)).max(-1)
    tame = weight.reshape(-1, size)[(largest > 0.01) & (largest < 1000)][: 19 * 5].reshape(19, -1)
    assert_multiplies(gguf.dequantize(tame, kind), {"weight": tame}, format=name)


def test_microscaling_formats_as_safetensors_hold_them():
    packed, exponents = any_bytes(19, 6, 16), random.integers(120, 130, (19, 6), np.uint8)
    values = nibbles(packed).view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    powers = exponents.view(ml_dtypes.float8_e8m0fnu).astype(np.float32)[..., None]
    assert_multiplies(rows_of(values * powers), {"weight": packed, "scales": exponents}, format="mxfp4")
    codes = floats(19, 192).astype(ml_dtypes.float8_e4m3fn)
    assert_multiplies(
        rows_of(codes.reshape(19, 6, 32).astype(np.float32) * powers),
        {"weight": codes, "scales": exponents},
        format="mxfp8",
    )
    scales = floats(19, 12).astype(ml_dtypes.float8_e4m3fn)
    weights = rows_of(values.reshape(19, 12, 16) * scales.astype(np.float32)[..., None] * 0.3)
    assert_multiplies(
        weights, {"weight": rows_of(packed), "scales": scales, "global_scale": np.float32([0.3])}, format="nvfp4"
    )


def words_of(fields):
    """Eight to a word, along the last axis."""
    return (
        (fields.reshape(len(fields), -1, 8).astype(np.uint32) << np.arange(0, 32, 4, np.uint32))
        .sum(-1, np.uint32)
        .view(np.int32)
    )


@pytest.mark.parametrize(
    ("name", "group", "order"),
    [("gptq", 128, "plain"), ("gptq", 32, "shuffled"), ("gptq_v2", 384, None), ("awq", 64, None)],
)
def test_gptq_and_awq(name, group, order):
    k, n = 384, 152
    codes, zeros = random.integers(0, 16, (k, n)), random.integers(1, 16, (k // group, n))
    scales, groups = floats(k // group, n).astype(np.float16), np.arange(k, dtype=np.int32) // group
    groups = random.permutation(groups) if order == "shuffled" else groups
    tensors = {
        "weight": words_of(codes.T).T,
        "scales": scales,
        "zeros": words_of(zeros - (name == "gptq")),
        "g_idx": groups if order else None,
    }
    if name == "awq":
        columns = np.arange(n).reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].ravel()
        tensors |= {"weight": words_of(codes[:, columns]), "zeros": words_of(zeros[:, columns])}
    assert_multiplies(((codes - zeros[groups]) * scales[groups]).T, tensors, format=name)


def test_experts_take_their_own_rows():
    kind, ends = gguf.GGMLQuantizationType.Q4_0, np.array([3, 3, 4, 9])
    weight, x, bias = gguf.quantize(floats(4, 21, 96), kind), floats(9, 96), floats(4, 21)
    experts = np.searchsorted(ends, np.arange(9), "right")
    wanted = np.einsum("tk,tnk->tn", x, gguf.dequantize(weight, kind)[experts]) + bias[experts]
    np.testing.assert_allclose(
        kw.to_numpy(ops.dequant_matmul(x, weight, bias=bias, group_list=ends, format="q4_0")), wanted, atol=1e-4
    )


def test_a_scale_or_an_input_that_is_not_a_number_shows():
    weight, x = gguf.quantize(floats(4, 64), gguf.GGMLQuantizationType.Q4_0), floats(2, 64)
    weight[1, :2], x[1, 40] = np.float16([np.nan]).view(np.uint8), np.inf
    for activations in ("exact", "int8"):
        y = kw.to_numpy(ops.dequant_matmul(x, weight, format="q4_0", activations=activations))
        assert np.isfinite(y).tolist() == [[True, False, True, True], [False] * 4]


GPTQ = {
    "weight": np.zeros((8, 8), np.int32),
    "scales": np.ones((2, 8), np.float16),
    "zeros": np.zeros((2, 1), np.int32),
    "format": "gptq",
}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"weight": any_bytes(3, 34), "format": "q4_0"}, r"uint8\[n, 36\] for q4_0"),
        ({"weight": any_bytes(3, 144), "format": "q4_k"}, "k is 64, but q4_k has blocks of 256"),
        ({"weight": any_bytes(3, 36), "format": "q3_k"}, "q3_k"),
        ({"weight": any_bytes(3, 36), "scales": any_bytes(3, 2), "format": "q4_0"}, "q4_0 has no `scales`"),
        ({"weight": any_bytes(3, 36), "format": "q4_0", "bias": floats(4)}, "`bias`"),
        ({"weight": any_bytes(2, 3, 36), "format": "q4_0", "group_list": np.array([1, 2])}, r"`group_list`\[1\] is 2"),
        (GPTQ | {"zeros": None}, "gptq needs `zeros`"),
        (GPTQ | {"scales": np.ones((3, 8), np.float16)}, "`scales`"),
        (GPTQ | {"g_idx": np.full(64, 2, np.int32)}, "`g_idx` has 2, but there are 2 groups"),
    ],
)
def test_weights_that_do_not_fit_their_format_are_refused(arguments, cause):
    with pytest.raises(kw.Error, match=cause):
        ops.dequant_matmul(floats(1, 64), **arguments)


def check_a_random_format(seed):
    """Every number is a small integer, so the sums are exact in any order."""
    pick = np.random.default_rng(seed)
    m, capacity, n, blocks = (
        int(pick.choice(each)) for each in ([1, 2, 5, 13], [8, 24, 64], [1, 9, 70], [1, 3, 9, 70])
    )
    run, group, subgroups = (int(pick.choice(each)) for each in ([1, 4, 16], [16, 32, 64], [1, 2, 4]))
    bits, zero, step = int(pick.choice([2, 4, 8])), int(pick.choice([0, 3, 128])), int(pick.choice([2, 4, 64]))
    has_k_first, has_offsets, is_int8, is_swapped, is_joined = map(bool, pick.integers(0, 2, 5))
    shape = (n, blocks, subgroups * group * bits // 8)
    packed = pick.integers(0, 256, shape, np.uint8)
    if has_k_first:
        packed = np.ascontiguousarray(packed.transpose(1, 2, 0)).transpose(2, 0, 1)
    scales = pick.integers(-1, 2, (n, blocks, subgroups, 2)).astype(np.float16)
    x = pick.integers(-2, 3, (m, blocks, subgroups * group // 16, 16), np.int8)
    steps = pick.integers(-1, 2, (*x.shape[:3], 1)).astype(np.float32)

    def product(x, steps, b, s, xp):
        runs = b.reshape(len(b), -1, b.shape[2] // min(run, shape[2]), min(run, shape[2]))
        codes = xp.concatenate([runs >> shift & (2**bits - 1) for shift in range(0, 8, bits)], -1)
        s = s.astype(np.float32)
        weights = (codes.reshape(len(b), -1, subgroups, group).astype(np.float32) - zero) * s[..., :1]
        weights = rows_of(weights + s[..., 1:] if has_offsets else weights)
        rows = rows_of(x.astype(np.float32) * steps if is_int8 else x.astype(np.float32) + steps)
        return (weights @ rows.T).T if is_swapped else rows @ weights.T

    @kw.kernel(isa=str(pick.choice(ISAS)))
    def linear(x, steps, packed, scales, y):
        for j in kw.tiles(n, capacity):
            total = kw.zeros((m, j))
            for p in kw.tiles(blocks, step):
                own = kw.concatenate([packed[j, p, : shape[2] // 2], packed[j, p, shape[2] // 2 :]], -1)
                total += product(x[:m, p], steps[:m, p], own if is_joined else packed[j, p], scales[j, p], kw)
            y[:m, j] = total

    y = np.empty((m, n), np.float32)
    linear(x, steps, packed, scales, y)
    np.testing.assert_array_equal(y, product(x, steps, packed, scales, np))
    return "scaled_matmul" in linear.show("lowered", x, steps, packed, scales, y)


def test_random_formats():
    assert sum(map(check_a_random_format, range(12))) >= 6
