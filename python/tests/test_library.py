"""kw.ops, casts, NZ, golden data and plans."""

import inspect
import json
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import kernwright as kw

rng = np.random.default_rng(1)


def command(*arguments):
    return subprocess.check_output([sys.executable, "-m", "kernwright", *arguments], text=True)


def test_every_operator_of_the_registry_is_there_and_described():
    for op in json.loads(command("ops", "--json")):
        for name in (op["name"], *op["kernel_types"]):
            function = getattr(kw.ops, name)
            assert set(op["attributes"]) <= set(inspect.signature(function).parameters)
            assert re.search(rf"^  out\b.* {op['outputs'][0]} ", function.__doc__, re.MULTILINE)
    with pytest.raises(AttributeError, match=r"there are .*matmul"):
        kw.ops.conv  # noqa: B018


def test_matmul_with_prepacked_and_nz_weights():
    a, w = rng.integers(-128, 128, (2, 21, 40), np.int8)
    bias = rng.integers(-999, 999, 21, np.int32)
    wanted = np.maximum(a.astype(int) @ w.T + bias, 0)
    for weights in (w, kw.prepack(w, trans_b=True), kw.to_nz(w)):
        np.testing.assert_array_equal(kw.ops.matmul(a, weights, bias, trans_b=True, relu=True), wanted)
    assert kw.ops.matmul(a, w.T, out_dtype=np.float32, backend="interp").dtype == np.float32
    with pytest.raises(kw.Error, match="inner sizes differ"):
        kw.ops.matmul(a, w)
    with pytest.raises(TypeError, match="transposed"):
        kw.ops.matmul(a, w, transposed=True)


def test_several_results_and_lists():
    x = rng.uniform(-1, 1, (3, 256)).astype(ml_dtypes.bfloat16)
    y, scale = kw.ops.block_quant(x, dst_type=kw.float8_e4m3fn)
    assert y.dtype == ml_dtypes.float8_e4m3fn
    np.testing.assert_allclose(y.astype(float) * scale.repeat(128, 1), x.astype(float), rtol=2**-4, atol=1e-5)
    pieces = [np.float32([[1, 2, 3], [4, 5, 6]]).T, np.float32([7])]
    assert kw.ops.chunk_cat(pieces, num_chunks=2).tolist() == [[1, 4, 2, 5, 7], [3, 6, 0, 0, 0]]


@pytest.mark.parametrize("shape", [(), (0,), (2500,), (3, 2, 17, 5)])
def test_casts(shape):
    x = np.asarray(rng.uniform(-300, 300, shape), np.float32)
    assert kw.cast(x, "float8_e5m2").tobytes() == x.astype(ml_dtypes.float8_e5m2).tobytes()
    np.testing.assert_array_equal(kw.cast(x, np.int8, "floor", saturate=True), np.clip(np.floor(x), -128, 127))


def test_hifloat8_travels_as_its_codes():
    codes = kw.to_numpy(kw.cast(np.float32([0, np.inf, np.nan, 1]), kw.hifloat8))
    assert (codes.dtype, codes[:3].tolist()) == (np.uint8, [0, 0x6F, 0x80])
    assert kw.to_numpy(kw.cast(kw.asarray(codes, kw.hifloat8), kw.float32))[3] == 1


def test_nz():
    x = rng.uniform(-1, 1, (17, 20)).astype(np.float16)
    blocks = np.pad(x, ((0, 15), (0, 12))).reshape(2, 16, 2, 16).transpose(2, 0, 1, 3).copy()
    np.testing.assert_array_equal(kw.to_numpy(kw.to_nz(x).storage()), blocks)
    np.testing.assert_array_equal(kw.to_numpy(kw.to_nd(kw.asarray(blocks, nz_shape=x.shape))), x)
    with pytest.raises(kw.Error, match="not the NZ storage"):
        kw.asarray(blocks, nz_shape=(40, 20))
    with pytest.raises(kw.Error, match=r"kw\.to_nd"):
        kw.to_numpy(kw.to_nz(x))
    with pytest.raises(kw.Error, match=r"in ND, but is float16\[17, 20\] in NZ"):
        kw.ops.add(x, x, y=kw.to_nz(x))


def test_golden_data_and_comparison(tmp_path):
    assert "mm_A_B_NZ_fp32" in kw.golden_cases()
    data = kw.golden("selected_attention", tmp_path / "golden", seed=3, batch=1, length=300, heads=4, d=16, topk=4)
    out = kw.ops.selected_attention(**data.inputs)
    assert kw.compare(out, tmp_path / "golden")
    assert kw.compare("golden", "golden")

    wrong = kw.to_numpy(out).copy()
    wrong[0, 0, 2, 5] += 1
    result = kw.compare({"out": wrong}, "golden")
    assert not result
    assert result.outputs["out"]["worst"][0]["index"] == [0, 0, 2, 5]
    assert "1 of 64 elements" in str(result)
    assert not kw.compare(wrong, data.outputs["out"])
    assert kw.compare(wrong, data.outputs["out"], atol=1.1)
    with pytest.raises(kw.Error, match="should have"):
        kw.compare(wrong[0], "golden")


def test_plans_are_those_of_the_command():
    plan = kw.plan("chunk_cat", "Ascend910B1", rule="best", shapes=[(64, 100), (9,)], num_chunks=4, x_dtype=np.float16)
    flags = ["--set", "shapes=64x100;9", "--set", "num_chunks=4", "--set", "x_dtype=float16"]
    assert plan.header() == command(
        "plan", "chunk_cat", "--target", "Ascend910B1", "--rule", "best", "--emit", "header", *flags
    )
    assert plan.field("inputNum") == 2
    assert plan.summary().cores_used >= 1
    assert plan.with_record(plan.packed()).execute() == []
