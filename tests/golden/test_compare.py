"""kernwright compare, on results with the faults that device kernels have."""

import json
from pathlib import Path

import numpy as np
import pytest
from program import kernwright, kernwright_json, numpy_type
from safetensors.numpy import save_file
from test_golden import golden, read, to_nz


@pytest.fixture
def right():
    """The result, as ND, of golden data whose own is a ragged NZ."""
    golden(m=70, n=100, k=300, dtype="float32", out_layout="NZ")
    return read("g", json.loads(Path("g/manifest.json").read_text())["outputs"][0]).copy()


def compare(matrix, status):
    to_nz(matrix).tofile("got.bin")
    return kernwright_json("compare", "got.bin", "g", status=status)["outputs"]["out"]


def test_the_worst_elements_come_by_logical_index(right):
    wrong = right.copy()
    wrong[33, 91] += 2
    wrong[5, 9] += 1
    found = compare(wrong, 1)
    assert [element["index"] for element in found["worst"]] == [[33, 91], [5, 9]]
    assert found["worst"][0]["stored_position"] == (91 // 8 * 80 + 33) * 8 + 91 % 8
    assert (found["worst"][0]["got"], found["worst"][0]["want"]) == (wrong[33, 91], right[33, 91])
    assert found["share"] == 2 / 7000


def test_a_bad_edge_is_named(right):
    right[64:] = 0
    assert compare(right, 1)["axes"][0]["ranges"] == [[64, 69]]
    report = kernwright("compare", "got.bin", "g", status=1)
    assert "64 to 69 of 70, all in the ragged edge of tiles of 64" in report
    assert "columns       all 100" in report
    assert f"56 {'.' * 50}\n        64 {'#' * 50}" in report


def test_a_fault_in_every_tile_is_named(right):
    right[:, 31::32] += 1
    compare(right, 1)
    assert "columns       31 of every 32" in kernwright("compare", "got.bin", "g", status=1)


def test_an_unexpected_nan_fails_at_any_tolerance(right):
    right[3, 4] = np.nan
    assert compare(right, 1)["unexpected_nans"] == 1
    assert "unexpected NaN: 1" in kernwright("compare", "got.bin", "g", "--atol", "1e30", "--rtol", "1e30", status=1)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("k", [8, 4096])
def test_the_tolerance_admits_any_order_but_not_a_lost_term(dtype, k):
    manifest = json.loads(Path(golden(dtype=dtype, k=k), "manifest.json").read_text())
    a, b = (read("g", entry).astype(np.float32) for entry in manifest["inputs"])
    sums = np.cumsum((a[:, None, :] * b.T)[..., ::-1], -1, np.float32)
    for terms, status in ((k, 0), (k - 1, 1)):
        sums[..., terms - 1].astype(numpy_type(dtype)).tofile("got.bin")
        assert (kernwright_json("compare", "got.bin", "g", status=status)["outputs"]["out"]["share"] > 0.4) == status


def test_integers_must_be_equal():
    result = np.fromfile(Path(golden(dtype="int8"), "mat_c.bin"), np.int32)
    result[40] += 1
    result.tofile("got.bin")
    assert kernwright_json("compare", "got.bin", "g", status=1)["outputs"]["out"]["worst"][0]["index"] == [1, 3]


def test_integers_too_large_for_a_double_must_be_equal():
    np.save("got.npy", np.int64([2**60 + 3, -(2**63)]))
    np.save("want.npy", np.int64([2**60, -(2**63)]))
    found = kernwright_json("compare", "got.npy", "want.npy", status=1)["outputs"]["want"]
    assert (found["mismatches"], found["max_error"]) == (1, 3)


def test_results_as_people_save_them(right):
    Path("device").mkdir()
    padded = to_nz(right)
    padded[-1, -1, -1] = np.nan  # devices leave anything in the padding
    padded.tofile("device/mat_c.bin")
    np.save("stored.npy", padded)
    np.save("flat.npy", padded.ravel())
    np.save("nd.npy", right)
    np.save("columns.npy", np.asfortranarray(right))
    save_file({"out": right}, "nd.safetensors")
    save_file({"mat_c": padded}, "stored.safetensors")
    for got in ["device", "device/mat_c.bin", *Path().glob("*.npy"), *Path().glob("*.safetensors")]:
        for wanted in ("g", "g/manifest.json", "g/mat_c.bin"):
            assert "passed; 0 of 7000" in kernwright("compare", got, wanted)


def test_bfloat16_in_npy_files():
    result = np.fromfile(Path(golden(), "mat_c.bin"), numpy_type("bfloat16")).reshape(19, 37)
    for array in (result, result.view(np.uint16), result.astype(np.float32)):
        np.save("got.npy", array)
        assert kernwright_json("compare", "got.npy", "g")["outputs"]["out"]["max_error"] == 0


def test_two_files_without_a_manifest():
    x = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)
    x[0, 0] = np.nan
    save_file({"x": x, "n": np.arange(3)}, "want.safetensors")
    save_file({"x": x * np.float32(1 + 1e-6), "n": np.arange(3)}, "near.safetensors")
    save_file({"x": x * np.float32(1.01), "n": np.arange(3)}, "far.safetensors")
    save_file({"x": x}, "short.safetensors")
    kernwright("compare", "near.safetensors", "want.safetensors")
    kernwright("compare", "far.safetensors", "want.safetensors", status=1)
    kernwright("compare", "far.safetensors", "want.safetensors", "--rtol", "0.02")
    assert "needs a tensor `n`" in kernwright("compare", "short.safetensors", "want.safetensors", status=2)


def test_files_of_many_tensors_are_read_once():
    save_file({f"t{i}": np.int32([i]) for i in range(10_000)}, "many.safetensors")
    assert kernwright("compare", "many.safetensors", "many.safetensors").count("passed") == 10_000


def test_a_file_that_does_not_fit_is_refused(right):
    right.tofile("nd.bin")
    np.save("turned.npy", right.T)
    Path("short.npy").write_bytes(Path("turned.npy").read_bytes()[:-4])
    Path("text.npy").write_text("1, 2, 3, 4, 5")
    for got, cause in {
        "nd.bin": "28000 bytes of data, but float32[13, 5, 16, 8] takes 33280",
        "turned.npy": "is [100, 70], but must be [70, 100], or in NZ [13, 5, 16, 8]",
        "short.npy": "27996 bytes",
        "text.npy": "not a .npy file",
        "absent.bin": "cannot read absent.bin",
    }.items():
        assert cause in kernwright("compare", got, "g", status=2)
    assert "no manifest.json beside it" in kernwright("compare", "nd.bin", "nd.bin", status=2)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 2', '"version": 3', "needs a newer Kernwright"),
        ('"mat_c.bin"', '"../mat_c.bin"', "outputs[0]: `file` must be the name of a file beside"),
        ('"bounds.safetensors"', '"/bounds.safetensors"', "outputs[0]: `bounds` must be the name of a file beside"),
        ('"NZ",\n      "stored', '"ND",\n      "stored', "outputs[0]: `stored_shape` must be [70, 100]"),
        ('"atol"', '"atol": 1, "atol"', "the key `atol` twice"),
        ('"seed"', "seed", "line 6"),
        ('"seed": 0', '"seed": ' + "[" * 100, "nests too deeply"),
    ],
)
@pytest.mark.usefixtures("right")
def test_a_damaged_manifest_is_refused(old, new, cause):
    manifest = Path("g/manifest.json")
    manifest.write_text(manifest.read_text().replace(old, new))
    assert cause in kernwright("compare", "g", "g", status=2)


def test_a_long_json_file_is_read_in_linear_time():
    Path("manifest.json").write_text(json.dumps({str(i): {} for i in range(500_000)}))
    assert "`format` must be a string" in kernwright("compare", ".", ".", status=2)


def test_version_1_of_the_manifest_opens():
    entry = {"name": "out", "file": "c.bin", "dtype": "int32", "shape": [1, 2], "layout": "NZ", "atol": 0, "rtol": 0}
    start = {"format": "kernwright golden", "version": 1, "op": "matmul", "case": "", "seed": 0, "settings": {}}
    outputs = [entry | {"stored_shape": [1, 1, 16, 16]}]
    Path("manifest.json").write_text(json.dumps(start | {"inputs": [], "outputs": outputs}))
    to_nz(np.int32([[4, 5]])).tofile("c.bin")
    np.save("got.npy", np.int32([[4, 5]]))
    assert kernwright_json("compare", "got.npy", ".")["passed"]
