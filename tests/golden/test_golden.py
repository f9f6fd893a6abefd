"""Golden data, read back and recomputed with NumPy alone."""

import ast
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from program import kernwright, kernwright_json, load, numpy_type, settings, shared_file
from safetensors.numpy import save_file

DIGESTS = ["c2d803ffaace2b9d", "951bbcd3369faf92", "2c54fd218a279cd5"]
C0 = {"int8": 32, "float8_e4m3fn": 32, "float16": 16, "bfloat16": 16, "float32": 8, "int32": 16}


def to_nz(x):
    c0 = C0[x.dtype.name]
    x = np.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, -x.shape[-2] % 16), (0, -x.shape[-1] % c0)])
    return np.ascontiguousarray(
        np.moveaxis(x.reshape(*x.shape[:-2], x.shape[-2] // 16, 16, x.shape[-1] // c0, c0), -2, -4)
    )


def read(folder, entry):
    stored = np.fromfile(Path(folder, entry["file"]), numpy_type(entry["dtype"])).reshape(entry["stored_shape"])
    if entry["layout"] == "ND":
        return stored
    *batch, n1, m1, _, c0 = stored.shape
    rows, columns = entry["shape"][-2:]
    matrix = np.moveaxis(stored, -4, -2).reshape(*batch, m1 * 16, n1 * c0)[..., :rows, :columns]
    assert to_nz(matrix).tobytes() == stored.tobytes()  # so the padding is zero
    return matrix


def check_against_numpy(folder):
    manifest = json.loads(Path(folder, "manifest.json").read_text())
    t = {entry["name"]: read(folder, entry) for entry in manifest["inputs"] + manifest["outputs"]}
    is_set = {name for name, value in manifest["settings"].items() if value.lower() == "true"}
    a, b = (t[name].swapaxes(-1, -2) if f"trans_{name}" in is_set else t[name] for name in "ab")
    exact = a.dtype == np.int8
    c = a.astype(float) @ b.astype(float) + t.get("bias", np.zeros(1)).astype(float)
    c = np.maximum(c, 0) if "relu" in is_set else c
    if "scale" in t:
        c = c.astype(np.float32) * (t["scale"].astype(np.uint32) & 0xFFFFE000).view(np.float32)
    c = np.clip(np.rint(c), -128, 127) if t["out"].dtype == np.int8 else c
    wanted = c.astype(t["out"].dtype)
    if exact:
        assert wanted.tobytes() == t["out"].tobytes()
    else:
        step = {"float32": 2**-23, "float16": 2**-10, "bfloat16": 2**-7}[wanted.dtype.name]
        np.testing.assert_allclose(t["out"].astype(float), wanted.astype(float), rtol=step, atol=1e-12)
    return t


def check_kernel(folder, op="matmul"):
    kernwright("run", op, "--inputs", folder, "--outputs", "got.safetensors")
    assert kernwright_json("compare", "got.safetensors", folder)["passed"]


@pytest.mark.parametrize("number", range(19))
def test_a_named_case_matches_numpy_and_the_kernel(number):
    name = kernwright_json("golden", "--list")[number]["name"]
    kernwright("golden", f"DynamicMatmulTest.{name}", "--out", "case")
    tensors = check_against_numpy("case")
    files = {f"mat_{'c' if name == 'out' else name}.bin" for name in tensors}
    assert {path.name for path in Path("case").iterdir()} - {"bounds.safetensors"} == files | {"manifest.json"}
    assert np.abs(tensors["a"].astype(float)).max() == pytest.approx(4 if "int8" in name else 1, rel=0.02)
    check_kernel("case")


def test_the_cases_have_the_flags_of_the_original_script():
    types = {"FP32": "float32", "FP16": "float16", "BF16": "bfloat16", "INT8": "int8", "INT32": "int32"}
    wanted = {}
    for node in ast.walk(ast.parse(shared_file("seeds/matmul_golden.py").read_text())):
        if isinstance(node, ast.If) and ast.unparse(node.test).startswith("case_name =="):
            flags = [ast.unparse(argument) for argument in node.body[0].value.args]
            m, k, n, dtype, out, trans_a, trans_b, *nz, bias, bias_dtype, scale, relu, value = flags
            wanted[node.test.comparators[0].value.split(".")[1]] = {
                **{"m": m, "k": k, "n": n, "dtype": types[dtype], "out_dtype": types[out]},
                **{"trans_a": trans_a.lower(), "trans_b": trans_b.lower(), "relu": str(relu == "RELU").lower()},
                **{f"{x}_layout": "NZ" if on == "True" else "ND" for x, on in zip(("a", "b", "out"), nz, strict=True)},
                "bias_dtype": types[bias_dtype] if bias == "True" else None,
                "scale": {"NO_QUANT": "none", "PER_TENSOR": "tensor"}.get(scale, "channel"),
                "scale_value": value.removesuffix(".0") if scale == "PER_TENSOR" else None,
            }
    listed = {case["name"]: case["settings"] for case in kernwright_json("golden", "--list")}
    assert len(wanted) == 19
    assert {name: {key: listed[name].get(key) for key in wanted[name]} for name in listed} == wanted


def golden(folder="g", *more, **values):
    kernwright("golden", "matmul", *settings(**{"m": 19, "n": 37, "k": 45} | values), "--out", folder, *more)
    return folder


@pytest.mark.parametrize(
    "values",
    [
        {"dtype": "int8", "bias": True, "relu": True, "scale": "channel"},
        {"dtype": "int8", "relu": True},
        {"dtype": "int8", "scale": "channel", "out_dtype": "int8", "out_layout": "NZ"},
        {"dtype": "float16", "scale": "tensor", "bias_dtype": "bfloat16", "out_dtype": "float32"},
        {"dtype": "float8_e4m3fn", "a_layout": "nz", "b_layout": "NZ", "trans_a": True, "out_dtype": "bfloat16"},
        {"batch": "2x1", "b_batch": "3", "a_layout": "NZ", "out_layout": "NZ"},
        {"k": 0, "bias": True, "b_layout": "NZ"},
        {"m": 0, "out_layout": "NZ"},
    ],
)
def test_other_configurations(values):
    check_against_numpy(golden(**values))
    check_kernel("g")


def test_an_int8_bias_is_never_zero():
    assert check_against_numpy(golden(dtype="int8", bias=True, n=3000))["bias"].all()


def test_a_per_tensor_scale_is_one_word_of_19_bits():
    golden(dtype="int8", scale="tensor", scale_value=0.1)
    assert np.fromfile("g/mat_scale.bin", np.uint64).tolist() == [0x3DCCC000]


def digest(folder):
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(folder).glob("*.bin")))).hexdigest()[:16]


def test_a_seed_gives_the_same_bytes_on_every_machine():
    attention = settings(batch=2, heads=4, d=16, r=8, length=1500)
    kernwright("golden", "selected_attention", *attention, "--out", "attention", "--seed", "7")
    kernwright("golden", "mm_A_Bt_ND_fp16_BIAS", "--out", "half", "--seed", "7")
    kernwright("golden", "mm_A_Bt_ND_int8_channel", "--out", "scaled", "--seed", "7")
    kernwright("golden", "mm_A_Bt_ND_int8_channel", "--out", "other", "--seed", "8")
    assert [digest(name) for name in ("attention", "half", "scaled")] == DIGESTS
    assert digest("other") != digest("scaled")
    check_kernel("attention", "selected_attention")


def test_every_format_holds_the_same_bytes():
    values = {"bias": True, "b_layout": "NZ", "out_dtype": "float16"}
    manifest = json.loads(Path(golden("raw", **values), "manifest.json").read_text())
    golden("npy", "--format", "npy", **values)
    golden("safe", "--format", "safetensors", **values)
    tensors = load("safe/inputs.safetensors") | load("safe/outputs.safetensors")
    for entry in manifest["inputs"] + manifest["outputs"]:
        for array in (np.load(Path("npy", entry["file"]).with_suffix(".npy")), tensors[entry["name"]]):
            assert list(array.shape) == entry["stored_shape"]
            assert array.tobytes() == Path("raw", entry["file"]).read_bytes()
    check_kernel("npy")
    check_kernel("safe")


def test_writing_again_replaces_only_golden_files():
    golden(bias=True)
    Path("g/notes.txt").write_text("mine")
    before = digest("g")
    assert "cannot give int32" in kernwright("golden", "matmul", "--set", "out_dtype=int32", "--out", "g", status=2)
    assert digest("g") == before
    golden()
    assert not Path("g/mat_bias.bin").exists()
    assert Path("g/notes.txt").read_text() == "mine"


def test_another_programs_manifest_is_left_alone():
    Path("manifest.json").write_text('{"name": "a web app"}')
    assert "`format` must be" in kernwright("golden", "mm_A_B_NZ_fp32", "--out", ".", status=2)
    assert [path.name for path in Path().iterdir()] == ["manifest.json"]


def test_nz_storage_and_scale_words_from_a_safetensors_file():
    rng = np.random.default_rng(0)
    a, b = rng.integers(-128, 128, (5, 70), np.int8), rng.integers(-128, 128, (70, 33), np.int8)
    scale = rng.uniform(-1, 1, 33).astype(np.float32)
    wanted = (a.astype(int) @ b).astype(np.float32) * (scale.view(np.uint32) & 0xFFFFE000).view(np.float32)
    run = ["run", "matmul", "--inputs", "in.safetensors", "--outputs", "out.safetensors", "--check"]
    for given in (scale, scale.view(np.uint32).astype(np.uint64) | np.uint64(1 << 46)):
        save_file({"a": a, "b": to_nz(b), "scale": given}, "in.safetensors")
        kernwright(*run, *settings(b_layout="NZ", out_dtype="float32"))
        np.testing.assert_array_equal(load("out.safetensors")["out"], wanted)
    save_file({"a": a, "b": to_nz(b)}, "in.safetensors")
    kernwright(*run, *settings(b_layout="NZ", n=33, out_layout="NZ"))
    np.testing.assert_array_equal(load("out.safetensors")["out"], to_nz((a.astype(int) @ b).astype(np.int32)))
    assert "not the NZ form of [k, n] = [70, 20]" in kernwright(*run, *settings(b_layout="NZ", n=20), status=2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["mm_A_B"], "`mm_A_B` is neither a case nor an operator"),
        (["matmul", *settings(dtype="int32")], "int8 or a float of up to 32 bits"),
        (["matmul", *settings(dtype="int8", bias_dtype="float32")], "`bias` must be int32 for int8 inputs"),
        (["matmul", *settings(a_layout="ZN")], "`a_layout` must be one of ND, NZ"),
        (["matmul", *settings(batch="2", b_batch="3")], "do not broadcast"),
        (["matmul", *settings(m=-1)], "`m` must be at least 0"),
        (["matmul", *settings(m=2**62, a_layout="NZ")], "too large"),
    ],
)
def test_a_bad_request_writes_nothing(arguments, cause):
    assert cause in kernwright("golden", *arguments, "--out", "g", status=2)
    assert not Path("g").exists()
