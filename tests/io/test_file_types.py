"""Every type that safetensors and .npy can hold, against what NumPy and ml_dtypes make of the same bytes."""

import json
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
from program import kernwright, kernwright_json, load, settings

SMALL_FLOATS = {
    "F8_E4M3": (8, ml_dtypes.float8_e4m3fn),
    "F8_E5M2": (8, ml_dtypes.float8_e5m2),
    "F8_E8M0": (8, ml_dtypes.float8_e8m0fnu),
    "F8_E4M3FNUZ": (8, ml_dtypes.float8_e4m3fnuz),
    "F8_E5M2FNUZ": (8, ml_dtypes.float8_e5m2fnuz),
    "F6_E2M3": (6, ml_dtypes.float6_e2m3fn),
    "F6_E3M2": (6, ml_dtypes.float6_e3m2fn),
    "F4": (4, ml_dtypes.float4_e2m1fn),
}
PLAIN = {"BOOL": "?", "C64": "c8"} | {f"F{8 * size}": f"f{size}" for size in (2, 4, 8)}
PLAIN |= {f"{kind.upper()}{8 * size}": f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)}


def save(path, metadata=None, **tensors):
    """Each tensor is its type's name, its shape and its bytes."""
    header, data = {"__metadata__": metadata} if metadata else {}, b""
    for name, (dtype, shape, content) in tensors.items():
        header[name] = {"dtype": dtype, "shape": list(shape), "data_offsets": [len(data), len(data) + len(content)]}
        data += content
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def stored(dtype, array):
    return dtype, array.shape, array.tobytes()


def extremes(dtype):
    """The last two are neighbours, or as near as a tolerance should tell apart."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([[limits.min, 1, 2], [3, limits.max - 1, limits.max]], dtype)
    values = np.array([[0, -1.5, np.inf], [np.nan, 7, 7.125]])
    return (values * 0 + [[1j, 2, 3], [4, 5j, 5.125j]] if dtype.kind == "c" else values).astype(dtype)


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_every_code_of_a_small_float(dtype):
    bits, numpy_type = SMALL_FLOATS[dtype]
    codes = np.arange(1 << bits, dtype=np.uint8)
    packed = np.packbits(np.unpackbits(codes[:, None], 1, bits, "little"), bitorder="little").tobytes()
    want = save("want.safetensors", y=(dtype, codes.shape, packed))
    values = codes.view(numpy_type).astype(float)
    np.save("got.npy", values)
    assert kernwright_json("compare", "got.npy", want)["outputs"]["y"]["max_error"] == 0
    values[5] = values[6]
    np.save("got.npy", values)
    assert kernwright_json("compare", "got.npy", want, status=1)["outputs"]["y"]["mismatches"] == 1


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", [*PLAIN.values(), "c16", "g", "G"])
def test_every_numpy_type_in_either_order(dtype):
    right = np.array([[0, 1, 1], [0, 0, 1]], bool) if dtype == "?" else extremes(dtype)
    names = [name for name, code in PLAIN.items() if code == dtype]
    np.save("want.npy", right)
    np.save("other.npy", np.asfortranarray(right.astype(right.dtype.newbyteorder())))
    for got in ["other.npy", *(save("got.safetensors", want=stored(name, right)) for name in names)]:
        assert kernwright_json("compare", got, "want.npy")["outputs"]["want"]["max_error"] == 0
    right[1, 2] = right[1, 1]
    np.save("wrong.npy", right)
    found = kernwright_json("compare", "wrong.npy", "other.npy", status=1)["outputs"]["other"]
    assert (found["mismatches"], found["worst"][0]["index"][:2]) == (1, [1, 2])


def test_signed_and_unsigned_are_compared_as_numbers():
    np.save("want.npy", np.uint64([2**64 - 1, 2**63 - 1]))
    np.save("got.npy", np.int64([-1, 2**63 - 1]))
    (worst,) = kernwright_json("compare", "got.npy", "want.npy", status=1)["outputs"]["want"]["worst"]
    assert (worst["got"], worst["want"]) == (-1, 2**64 - 1)


def test_what_is_not_a_number_is_refused():
    np.save("want.npy", np.zeros((2, 2)))
    for array, cause in [
        (np.array(["a", "b"]), "`<U1` is not a number"),
        (np.zeros(2, [("a", "f4")]), "records"),
        (np.zeros(2, ml_dtypes.bfloat16), "does not say what its bits mean"),
        (np.zeros(2, complex), "complex128, which cannot be compared with float64"),
    ]:
        np.save("got.npy", array)
        assert cause in kernwright("compare", "got.npy", "want.npy", status=2)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_one_huge_value_does_not_excuse_the_rest(dtype):
    right = np.linspace(0.01, 0.02, 100).astype(dtype)
    right[::2] = np.finfo(dtype).min
    np.save("want.npy", right)
    np.save("got.npy", np.minimum(right, 0))
    assert kernwright_json("compare", "got.npy", "want.npy", status=1)["outputs"]["want"]["mismatches"] == 50


def test_a_type_that_we_lack_spoils_only_its_own_tensor():
    x = stored("F32", np.float32([1, -2]))
    others = {"steps": stored("C64", np.zeros(2, np.complex64)), "later": ("F3", [8], b"abc")}
    path = save("in.safetensors", x=x, **others)
    kernwright("run", "neg", "--inputs", path, "--outputs", "out.safetensors")
    assert load("out.safetensors")["y"].tolist() == [-1, 2]
    kernwright("compare", path, save("want.safetensors", x=x))
    assert "`later` has the type F3" in kernwright("compare", path, path, status=2)
    save(path, x=x, smooth=others["steps"])
    assert "`smooth` is complex64" in kernwright("run", "dynamic_quant", "--inputs", path, status=2)


def metadata_of(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()


def test_bytes_are_hifloat8_only_where_something_says_so():
    codes = stored("U8", np.uint8([[0x08, 0x10, 0x88]]))  # 1, 2 and -1
    scale = stored("F32", np.float32([[1]]))

    def result(op, *more, metadata=None, **tensors):
        kernwright("run", op, "--inputs", save("in.safetensors", metadata, **tensors), "--outputs", "o", *more)
        return next(iter(load("o").values())).tolist()

    widen = settings(dst_type="float32")
    assert result("cast", *widen, x=codes) == [[8, 16, 136]]
    assert result("cast", *widen, x=codes, metadata={"kernwright.dtype.x": "hifloat8"}) == [[1, 2, -1]]
    assert result("block_dequant", y=codes, scale=scale) == [[1, 2, -1]]
    for dtype in ("uint8", "hifloat8"):
        result("cast", *settings(dst_type=dtype), x=scale)
        assert metadata_of("o") == {"kernwright.dtype.y": dtype}
    Path("o").rename("ours.safetensors")
    theirs = save("theirs.safetensors", y=("U8", [1, 1], b"\x08"))
    kernwright("compare", "ours.safetensors", theirs)
    kernwright("compare", theirs, "ours.safetensors")
    kernwright("compare", save(theirs, y=("U8", [1, 1], b"\0")), "ours.safetensors", status=1)


def test_a_hifloat8_folder_of_version_1_opens_whole():
    def entry(name, file, dtype, shape, **more):
        return {
            "name": name,
            "file": file,
            "dtype": dtype,
            "shape": shape,
            "layout": "ND",
            "stored_shape": shape,
        } | more

    Path("old").mkdir()
    save("old/inputs.safetensors", x=("U8", [3], b"\x08\x10\x88"))
    save("old/outputs.safetensors", y=("U8", [3], b"\x08\x10\x88"))
    manifest = {"format": "kernwright golden", "version": 1, "op": "tensor_move", "case": "", "seed": 0}
    manifest["settings"] = {"dtype": "hifloat8", "shape": "3"}
    manifest["inputs"] = [entry("x", "inputs.safetensors", "hifloat8", [3])]
    manifest["outputs"] = [entry("y", "outputs.safetensors", "hifloat8", [3], atol=0.25, rtol=0)]
    Path("old/manifest.json").write_text(json.dumps(manifest))
    kernwright("run", "tensor_move", "--inputs", "old", "--outputs", "got.safetensors")
    assert metadata_of("got.safetensors") == {"kernwright.dtype.y": "hifloat8"}
    kernwright("compare", "got.safetensors", "old")
    for first, status in ((1.125, 0), (1.5, 1)):
        np.save("got.npy", np.float32([first, 2, -1]))
        kernwright("compare", "got.npy", "old", status=status)
    kernwright("golden", "tensor_move", "--inputs", "old", "--out", "old")
    np.save("got.npy", np.float32([1.125, 2, -1]))
    kernwright("compare", "got.npy", "old", status=1)
