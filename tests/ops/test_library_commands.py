"""The library's operators on the command line."""

import re

import numpy as np
import pytest
from program import ROOT, kernwright, kernwright_json, settings
from safetensors.numpy import save_file


def test_the_reference_page_is_what_the_registry_gives():
    assert (ROOT / "docs/reference.md").read_text() == kernwright("ops", "--markdown")


def test_every_operator_has_an_example_that_it_accepts():
    for op in kernwright_json("ops"):
        assert "kernel @" in kernwright("compile", op["name"], "--emit", "ir")


def test_a_kernel_type_is_reported_under_its_own_name():
    result = kernwright_json("run", "AddAiCore", *settings(shape="3x5"), "--check")
    assert (result["op"], result["kernel_type"], result["check"]["passed"]) == ("add", "AddAiCore", True)
    assert (result["flops"], result["bytes"]) == (15, 90)


@pytest.mark.parametrize(
    ("op", "sizes"),
    [
        ("InplaceAddRmsNorm", {"t": 3, "d": 37}),
        ("ConcatD", {"shape": "3x5", "parts": 3}),
        ("DispatchFFNCombine", {"t": 5, "h": 20, "half": 9}),
        ("FusedInferAttentionScore", {"queries": 3, "keys": 40, "block_size": 16}),
    ],
)
def test_golden_data_runs_and_compares(tmp_path, op, sizes):
    golden, results = tmp_path / "golden", tmp_path / "results.safetensors"
    kernwright("golden", op, *settings(**sizes), "--out", golden)
    kernwright("run", op, "--inputs", golden, "--outputs", results, "--repeat", "2", "--check")
    kernwright("compare", results, golden)


def test_an_input_of_ascend_that_is_not_supported_is_refused(tmp_path):
    tensors = dict.fromkeys(["query", "key", "value", "pse_shift"], np.ones((1, 2, 8), np.float32))
    save_file(tensors, tmp_path / "in.safetensors")
    error = kernwright(
        "run", "fused_attention", "--inputs", tmp_path / "in.safetensors", *settings(num_heads=1), status=2
    )
    assert "cannot take `pse_shift` as a tensor: it is not supported" in error


def test_a_misnamed_input_is_refused_but_an_output_may_be_there(tmp_path):
    file, x = tmp_path / "in.safetensors", np.ones((2, 2), np.float32)
    save_file({"a": x, "b": x, "bais": x[0]}, file)
    assert "cannot take `bais` as a tensor" in kernwright("run", "matmul", "--inputs", file, status=2)
    save_file({"a": x, "b": x, "out": x}, file)
    kernwright("run", "matmul", "--inputs", file, "--check")


@pytest.mark.parametrize(
    ("isa", "tile"), [("sm_90", "1024x64"), ("neon", "512x128"), ("neon_bf16", "1024x128"), ("amx", "1024x512")]
)
def test_tiles_follow_the_target_and_not_the_host(isa, tile):
    text = kernwright("compile", "matmul", "--isa", isa, "--emit", "ir")
    assert re.findall(r"load @b.*bfloat16<(\w+)>", text) == [tile]


def test_no_definition_asks_what_the_host_is():
    files = list((ROOT / "src/ops/library").rglob("*.cpp"))
    assert files
    assert [file.name for file in files if re.search(r"host_(target|cpu)|target_for", file.read_text())] == []


def test_a_file_of_ir_may_take_a_list(tmp_path):
    file = tmp_path / "kernel.kw"
    file.write_text(kernwright("compile", "attention_update", "--emit", "ir"))
    assert "list @lse" in file.read_text()
    assert "define " in kernwright("compile", file, "--emit", "llvm")
