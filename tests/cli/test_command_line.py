"""The kernwright command, against NumPy and files that the safetensors library writes and reads."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from program import kernwright
from safetensors.numpy import load_file, save_file

SMALL = ["--set", "batch=1", "--set", "heads=4", "--set", "d=16", "--set", "length=70"]


def attention_inputs(dtype, lengths, queries=2, heads=8, kv_heads=2, d=32, r=8):
    rng = np.random.default_rng(0)
    batch, pages = len(lengths), -(-max(lengths) // 128)

    def uniform(*shape):
        return rng.uniform(-1, 1, shape).astype(dtype)

    return {
        "q": uniform(batch, queries, heads, d),
        "q_rope": uniform(batch, queries, heads, r),
        "kv_cache": uniform(batch * pages * 128, kv_heads * d),
        "rope_cache": uniform(batch * pages * 128, kv_heads * r),
        "indices": rng.integers(-2, 2 * pages + 2, (batch, queries, 13), dtype=np.int32),
        "seq_lens": np.array(lengths, np.int32),
        "block_table": rng.permutation(batch * pages).reshape(batch, pages).astype(np.int32),
    }


def attention_in_numpy(t):
    """Gives the result and the sum of p |v|, from which its bound follows."""
    batch, queries, heads, d = t["q"].shape
    kv_heads = t["kv_cache"].shape[1] // d
    query = np.concatenate([t["q"], t["q_rope"]], -1).astype(float)
    caches = [t[name].reshape(len(t[name]), kv_heads, -1) for name in ("kv_cache", "rope_cache")]
    all_keys = np.concatenate(caches, -1).astype(float)
    out = np.zeros((2, batch, queries, heads, d))
    for b, s, h in np.ndindex(batch, queries, heads):
        tokens = np.arange(t["seq_lens"][b] - queries + 1 + s)
        blocks = tokens[-1] // 64 + 1
        if blocks > 16:
            tokens = tokens[np.isin(tokens // 64, [0, blocks - 2, blocks - 1, *t["indices"][b, s]])]
        keys = all_keys[t["block_table"][b, tokens // 128] * 128 + tokens % 128, h * kv_heads // heads]
        p = np.exp(keys @ query[b, s, h] / np.sqrt(keys.shape[1]))
        out[:, b, s, h] = p @ keys[:, :d] / p.sum(), p @ abs(keys[:, :d]) / p.sum()
    return out


@pytest.mark.parametrize(("dtype", "roundoff"), [(np.float16, 2**-11), (ml_dtypes.bfloat16, 2**-8)])
@pytest.mark.parametrize("backend", ["cpu", "interp"])
def test_attention_from_file_to_file(dtype, roundoff, backend):
    inputs = attention_inputs(dtype, [2, 65, 1025, 2079])
    save_file(inputs, "in.safetensors")
    files = ["--inputs", "in.safetensors", "--outputs", "out.safetensors"]
    kernwright("run", "selected_attention", *files, "--backend", backend, "--check")
    wanted, magnitude = attention_in_numpy(inputs)
    got = load_file("out.safetensors")["out"]
    assert got.dtype == np.float32
    assert np.all(abs(got - wanted) <= roundoff * magnitude + 1e-5)


def test_ops_lists_tensor_names():
    (entry,) = (op for op in json.loads(kernwright("ops", "--json")) if op["name"] == "selected_attention")
    assert entry["inputs"] == ["q", "q_rope", "kv_cache", "rope_cache", "indices", "seq_lens", "block_table"]
    assert (entry["outputs"], entry["kernel_types"]) == (["out"], [])
    assert "page_size" in kernwright("ops", "selected_attention")


def test_json_reports_times_and_the_cache():
    first, second = (
        json.loads(kernwright("run", "selected_attention", *SMALL, "--set", length, "--repeat", "3", "--json"))
        for length in ("length=70", "length=999")
    )
    assert (first["cached"], second["cached"]) == (False, True)
    assert 0 < first["best_ms"] <= first["median_ms"]
    assert first["compile_ms"] > 0
    assert first["isa"] in kernwright("run", "--help").replace(",", " ").split()


def test_emitted_ir_runs_like_the_operator():
    save_file(inputs := attention_inputs(np.float16, [300], kv_heads=1), "in.safetensors")
    kernwright("run", "selected_attention", "--inputs", "in.safetensors", "--outputs", "a", "--set", "scale=0.5")
    kernwright("compile", "selected_attention", "--inputs", "in.safetensors", "--emit", "ir", "--out", "op.kw")
    save_file({**inputs, "indices": inputs["indices"][:, :, None]}, "in.safetensors")
    scalars = ["--set", "scale=0.5", "--set", "front=1", "--set", "near=2"]
    kernwright("run", "op.kw", "--inputs", "in.safetensors", "--outputs", "b", *scalars)
    assert Path("a").read_bytes() == Path("b").read_bytes()
    assert kernwright("compile", "op.kw", "--emit", "ir") == Path("op.kw").read_text()


@pytest.mark.parametrize(
    ("emit", "mark"), [("lowered", "unchecked"), ("llvm", "define i32 @kw_entry"), ("asm", "kw_entry:")]
)
def test_compile_emits_code(emit, mark):
    assert mark in kernwright("compile", "selected_attention", "--emit", emit)


def write_kernel(body, declarations="input @x : float32[%n]  output @y : float32[%n]"):
    Path("k.kw").write_text(
        f"kernel @k {{ size %n  {declarations}\n%0 = load @x[0] [70000] clipped : float32<70000>\n{body} }}"
    )


@pytest.mark.parametrize(("name", "dtype"), [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)])
def test_casts_agree_with_numpy(name, dtype):
    patterns = np.arange(65536, dtype=np.uint32) << 16 | np.random.default_rng(0).choice(
        [0, 0x1000, 0x8000, 0x8001], 65536
    )
    x = patterns.astype(np.uint32).view(np.float32)
    save_file({"x": x}, "x")
    write_kernel(f"%1 = cast %0 : {name}<70000> %2 = cast %1 : float32<70000> store %2 to @y[0]")
    for backend in ("cpu", "interp"):
        kernwright("run", "k.kw", "--inputs", "x", "--outputs", "y", "--backend", backend)
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(load_file("y")["y"], x.astype(dtype).astype(np.float32))


def test_an_update_in_place_starts_afresh_at_each_repeat():
    save_file({"x": np.float32([1, 2])}, "x")
    write_kernel("%1 = add %0, %0 : float32<70000> store %1 to @x[0]", "inout @x : float32[%n]")
    kernwright("run", "k.kw", "--inputs", "x", "--outputs", "y", "--repeat", "3", "--check")
    assert load_file("y")["x"].tolist() == [2, 4]


def test_a_failed_check_exits_with_1():
    # In float32 the ones are lost beside 2^30, but not in the interpreter's double-precision sum.
    save_file({"x": np.float32([2**30] * 64 + [1] * 64 + [-(2**30)] * 64)}, "x")
    write_kernel(
        "%1 = reduce add %0 axis 0 : float32<1> store %1 to @y[0]", "input @x : float32[%n] output @y : float32[1]"
    )
    assert "should be 64" in kernwright("run", "k.kw", "--inputs", "x", "--check", status=1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "subcommand"),
        (["run", "nothing"], "`nothing` is neither an operator nor a file"),
        (["run", "selected_attention", "--set", "heds=4"], "no setting `heds`"),
        (["run", "selected_attention", "--set", "heads=4.5"], "`heads` must be a 64-bit integer"),
        (["run", "selected_attention", "--set", "heads"], "NAME=VALUE"),
        (["run", "selected_attention", "--set", "batch=2000000000"], "memory"),
        (["run", "selected_attention", *SMALL, "--isa", "sse9"], "no instruction set `sse9`"),
        (["run", "selected_attention", "--threads", "0"], "--threads"),
        (["run", "selected_attention", "--inputs", "absent"], "cannot read absent"),
        (["run", "selected_attention", "--inputs", "absent", "--set", "heads=4"], "generated inputs"),
        (["compile", "selected_attention"], "--emit"),
    ],
)
def test_bad_usage_exits_with_2(arguments, cause):
    assert cause in kernwright(*arguments, status=2)


def test_bad_data_leaves_the_old_output():
    inputs = attention_inputs(np.float16, [300])
    inputs["block_table"][0, 1] = 77
    save_file(inputs, "in.safetensors")
    Path("out").write_text("precious")
    run = ["run", "selected_attention", "--inputs", "in.safetensors", "--outputs", "out"]
    assert "is page 77" in kernwright(*run, status=2)
    del inputs["q_rope"]
    save_file(inputs, "in.safetensors")
    assert "needs a tensor `q_rope`" in kernwright(*run, status=2)
    assert Path("out").read_text() == "precious"
