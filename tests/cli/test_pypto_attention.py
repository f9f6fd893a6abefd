"""PyPTO's own selected attention, compiled against our headers, beside the seven steps of its definition in NumPy."""

import json
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from program import PROGRAM, kernwright, load, settings
from safetensors.numpy import save_file

PYPTO = Path(PROGRAM).with_name("pypto_selected_attention")
pytestmark = pytest.mark.skipif(not PYPTO.exists(), reason="KERNWRIGHT_PYPTO_SOURCE was not given to the build")

BLOCK, PAGE, COMPRESSED, TOPK = 64, 128, 32, 16
TOLERANCE = 5e-4


def run(*arguments, status=0):
    result = subprocess.run([PYPTO, *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr + result.stdout
    return result.stderr if status else result.stdout


def make_inputs(lengths, queries=1, dtype=ml_dtypes.bfloat16, front=1, heads=128, kv_heads=1, d=512):
    rng = np.random.default_rng(5)
    levels = np.linspace(-1, 1, 256, endpoint=False).astype(dtype)

    def uniform(*shape):
        return levels[rng.integers(0, 256, shape, np.uint8)]

    pages = [-(-length // PAGE) for length in lengths]
    table = np.full((len(lengths), max(pages)), -1, np.int32)
    for row, dealt in zip(table, np.split(rng.permutation(sum(pages)), np.cumsum(pages)[:-1]), strict=True):
        row[: len(dealt)] = dealt
    blocks = [(length - queries + 1 - COMPRESSED + BLOCK) // BLOCK for length in lengths]
    return {
        "q": uniform(len(lengths), queries, heads, d),
        "q_rope": uniform(len(lengths), queries, heads, 64),
        "kv_cache": uniform(sum(pages) * PAGE, kv_heads * d),
        "rope_cache": uniform(sum(pages) * PAGE, kv_heads * 64),
        "indices": np.stack([rng.integers(0, count, (queries, TOPK - front - 2), np.int32) for count in blocks]),
        "seq_lens": np.array(lengths, np.int32),
        "block_table": table,
    }


def seven_steps(x, front=1, near=2):
    batch, queries, heads, d = x["q"].shape
    kv_heads = x["kv_cache"].shape[1] // d
    out = np.zeros((batch, queries, kv_heads, heads // kv_heads, d))
    for i, j, g in np.ndindex(batch, queries, kv_heads):
        length = int(x["seq_lens"][i])
        count = (length - queries + 1 + j - COMPRESSED + BLOCK) // BLOCK
        slots = [
            t
            if t < front
            else count + t + front - TOPK - 1
            if t > TOPK - near - front
            else x["indices"][i, j, t - front]
            for t in range(TOPK)
        ]
        tokens = np.array(slots) * BLOCK
        rows = ((x["block_table"][i, tokens // PAGE] * PAGE + tokens % PAGE)[:, None] + np.arange(BLOCK)).ravel()
        rows = rows[: max(np.minimum(BLOCK, length - tokens).sum() - (queries - 1 - j), 0)]
        keys = np.hstack([np.split(x[name][rows], kv_heads, 1)[g] for name in ("kv_cache", "rope_cache")]).astype(float)
        query = np.split(np.hstack([x["q"][i, j], x["q_rope"][i, j]]), kv_heads)[g].astype(float)
        scores = query @ keys.T / np.sqrt(keys.shape[1])
        weights = np.exp(scores - scores.max(1, keepdims=True))
        weights = (weights / weights.sum(1, keepdims=True)).astype(x["q"].dtype).astype(float)
        out[i, j, g] = weights @ keys[:, :d]
    return out.reshape(x["q"].shape)


def computed(inputs, *flags, front=1):
    save_file(inputs, "in.safetensors")
    run("--inputs", "in.safetensors", "--outputs", "out.safetensors", *settings(front=front), *flags)
    return load("out.safetensors")["out"]


@pytest.mark.parametrize(
    ("lengths", "queries", "dtype"),
    [([8192] * 48, 1, np.float16), ([32768] * 32, 2, ml_dtypes.bfloat16), ([131072, 65571], 1, np.float16)],
    ids=["48x8192", "32x32768", "131072+65571"],
)
def test_the_sizes_of_its_own_tests(lengths, queries, dtype):
    inputs = make_inputs(lengths, queries, dtype)
    got = computed(inputs)
    Path("in.safetensors").unlink()  # up to a gigabyte, and pytest keeps its folders
    assert np.abs(got - seven_steps(inputs)).max() < TOLERANCE


@pytest.mark.parametrize(
    ("length", "queries", "front", "repeats"),
    [(8223, 1, 1, False), (8223, 1, 2, False), (8200, 2, 1, False), (8192, 1, 1, True)],
)
def test_its_quirks(length, queries, front, repeats):
    inputs = make_inputs([length], queries, front=front)
    inputs["indices"][:] = 10 + np.arange(TOPK - front - 2)
    if repeats:
        inputs["indices"][..., 1] = 10
    got = computed(inputs, "--check", front=front)
    assert np.abs(got - seven_steps(inputs, front)).max() < TOLERANCE
    # Each quirk shows: the corrected operator gives something else.
    kernwright("run", "selected_attention", "--inputs", "in.safetensors", "--outputs", "ours", *settings(front=front))
    assert np.abs(got - load("ours")["out"]).max() > 4 * TOLERANCE


@pytest.mark.parametrize("backend", ["cpu", "interp"])
def test_groups_of_heads(backend):
    inputs = make_inputs([1000, 1330], 2, np.float16, heads=8, kv_heads=2, d=24)
    assert np.abs(computed(inputs, "--backend", backend, "--check") - seven_steps(inputs)).max() < TOLERANCE


@pytest.mark.parametrize("backend", ["cpu", "interp"])
def test_a_short_sequence_is_an_error_at_the_line_of_the_view(backend):
    save_file(make_inputs([40]), "in.safetensors")
    error = run("--inputs", "in.safetensors", "--backend", backend, status=2)
    place, cause = error.split("error: ")[1].split(": ", 1)
    assert cause.startswith("load from `kv_cache` is out of range: the offset on axis 0 is -64")
    source, line = place.rsplit(":", 1)
    assert "View(kvNopeCache" in Path(source).read_text(encoding="utf-8").splitlines()[int(line) - 1]


def test_its_loops_are_parallel_and_no_page_is_copied():
    report = json.loads(run(*settings(batch=2, length=2048), "--json", "--save-kernel", "kernel.kw"))
    assert report["remarks"] == []
    lowered = kernwright("compile", "kernel.kw", "--emit", "lowered")
    assert "gather @kv_cache" in lowered
    assert "alloc" not in lowered
    assert " for %" not in lowered
