"""The bounds and statistical tests of golden data, and golden data from a user's own tensors."""

import json
from pathlib import Path

import numpy as np
import pytest
from program import kernwright, kernwright_json, load, numpy_type, settings
from safetensors.numpy import save_file


def golden(op, *more, **values):
    kernwright("golden", op, *settings(**values), "--format", "safetensors", "--out", "g", *more)
    return {name: x.astype(np.float32) for name, x in load("g/inputs.safetensors").items()}


def verdict(status, *flags, **outputs):
    save_file({name: np.ascontiguousarray(x) for name, x in outputs.items()}, "got.safetensors")
    return kernwright_json("compare", "got.safetensors", "g", *flags, status=status)["outputs"]


def test_a_code_may_differ_only_next_to_a_tie():
    save_file({"x": np.float32([[127, 2.5, 2.501, -3.499]])}, "in.safetensors")
    golden("dynamic_quant", "--inputs", "in.safetensors")
    bounds = load("g/bounds.safetensors")
    assert (bounds["y.low"].tolist(), bounds["y.high"].tolist()) == ([[127, 2, 3, -3]], [[127, 3, 3, -3]])
    verdict(0, y=np.int8([[127, 3, 3, -3]]), scale=np.float32([1 + 2**-23]))
    found = verdict(1, y=np.int8([[127, 2, 2, -3]]), scale=np.float32([1 + 2**-21]))
    assert [found[name]["worst"][0]["index"] for name in ("y", "scale")] == [[0, 2], [0]]


def test_a_small_result_has_small_bounds_and_a_given_tolerance_replaces_them():
    x = golden("softmax", shape="6x500")["x"]
    y = np.exp(x - x.max(1, keepdims=True))
    y /= y.sum(1, keepdims=True)
    verdict(0, y=y)
    y[1, y[1].argmin()] *= 1.02
    assert verdict(1, y=y)["y"]["mismatches"] == 1
    assert not verdict(0, "--rtol", "0.03", y=y)["y"]["per_element"]


def test_the_manifests_one_tolerance_covers_every_bound():
    golden("linear", t=5, n=9, k=300)
    (entry,) = json.loads(Path("g/manifest.json").read_text())["outputs"]
    want, bounds = load("g/outputs.safetensors")["y"].astype(float), load("g/" + entry["bounds"])
    for bound in bounds.values():
        assert (abs(bound.astype(float) - want) <= entry["atol"] + entry["rtol"] * abs(want)).all()


def test_errors_that_are_each_within_bounds_may_fail_together():
    rng = np.random.default_rng(0)
    shapes = {"q": (1, 1, 28, 128), "q_rope": (1, 1, 28, 0), "kv_cache": (512, 128), "rope_cache": (512, 0)}
    inputs = {name: rng.uniform(-1, 1, shape).astype(numpy_type("bfloat16")) for name, shape in shapes.items()}
    save_file(inputs | {"seq_lens": np.int32([512]), "block_table": np.int32([[0, 1, 2, 3]])}, "in.safetensors")
    golden("window_attention", "--inputs", "in.safetensors")
    right, deviation = load("g/outputs.safetensors")["out"], load("g/bounds.safetensors")["out.deviation"]
    room = load("g/bounds.safetensors")["out.high"] - right
    noise = rng.choice(np.float32([-1, 1]), right.shape)
    one_row = (np.arange(28) == 2)[:, None]
    verdict(0, out=right + noise * np.minimum(deviation, room))
    for errors, bad_rows in ((noise * 0.6 * room * one_row, 1), (np.sign(right) * 0.75 * deviation, None)):
        found = verdict(1, out=right + errors.astype(np.float32))["out"]
        assert (found["mismatches"], found["passed"]) == (0, False)
        if bad_rows:
            assert (found["statistics"]["bad_rows"], found["statistics"]["worst_row"]["index"]) == (1, [0, 0, 2])
        else:
            assert found["statistics"]["bias"] == pytest.approx(0.75, abs=0.01)
    assert "bias 0.75" in kernwright("compare", "got.safetensors", "g", status=1)


def test_outputs_that_do_not_belong_to_their_bounds_are_refused():
    golden("softmax", shape="2x9", dtype="float32")
    save_file({"y": np.ones((2, 9), np.float32)}, "g/outputs.safetensors")
    assert "one of the two has been changed" in kernwright("compare", "g", "g", status=2)


def test_golden_data_from_a_users_tensors():
    x, gamma = np.float32([[3, -4], [0, 0]]), np.float32([1, 2])
    save_file({"x": x, "gamma": gamma}, "in.safetensors")
    assert golden("rms_norm", "--inputs", "in.safetensors", epsilon=3.5)["x"].tolist() == x.tolist()
    assert load("g/outputs.safetensors")["y"].tolist() == [[0.75, -2], [0, 0]]
    manifest = json.loads(Path("g/manifest.json").read_text())
    assert (manifest["seed"], manifest["settings"]) == (None, {"epsilon": "3.5"})
    kernwright("run", "rms_norm", "--inputs", "g", "--outputs", "got.safetensors")
    kernwright("compare", "got.safetensors", "g")


@pytest.mark.parametrize(
    ("arguments", "tensors", "cause"),
    [
        (["rms_norm"], {"x": np.float32([[1]])}, "needs a tensor `gamma`"),
        (["neg", "--set", "shape=3"], {"x": np.float32([1])}, "`shape` describes generated inputs"),
        (["neg", "--seed", "3"], {"x": np.float32([1])}, "excludes"),
        (["gather"], {"x": np.float32([1, 2]), "indices": np.int32([2])}, "`indices`"),
        (["mul"], {"a": np.int64([2**30 + 1]), "b": np.int64([2**30 + 1])}, "only below 2^53"),
        (["mm_A_B_NZ_fp32"], {"a": np.float32([[1]])}, "inputs of its own"),
    ],
)
def test_bad_inputs_write_nothing(arguments, tensors, cause):
    save_file(tensors, "in.safetensors")
    assert cause in kernwright("golden", *arguments, "--inputs", "in.safetensors", "--out", "g", status=2)
    assert not Path("g").exists()


def test_the_users_file_is_not_overwritten():
    save_file({"x": np.float32([1]), "y": np.float32([5])}, "inputs.safetensors")
    flags = ["--inputs", "inputs.safetensors", "--format", "safetensors", "--out", "."]
    assert "would be replaced" in kernwright("golden", "neg", *flags, status=2)
    assert set(load("inputs.safetensors")) == {"x", "y"}
