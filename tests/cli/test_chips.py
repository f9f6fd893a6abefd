"""compile --target, and Huawei's compiler as the judge. python/tests/test_triton_modules.py runs the modules."""

import ast
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from program import PROGRAM, ROOT, kernwright

SET_UP = Path(PROGRAM).parent.parent / "ascend-compiler"
PYTHON = os.environ.get("KERNWRIGHT_COMPILER_PYTHON") or ((SET_UP / "installed").exists() and SET_UP / "bin/python")
needs_compiler = pytest.mark.skipif(not PYTHON, reason="scripts/ascend-compiler has not been run")
TRITON = ("--emit", "triton")


def module_for(op, target="Ascend910B1", *flags):
    return kernwright("compile", op, "--target", target, *TRITON, *flags)


def verify(*arguments, python=PYTHON):
    environment = os.environ | {"KERNWRIGHT_COMPILER_PYTHON": str(python)}
    command = [PROGRAM, "compile", *arguments, *TRITON, "--verify"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_a_module_imports_only_triton_until_it_is_launched():
    module = ast.parse(module_for("grouped_matmul_swiglu_quant"))
    imported = {name.name.split(".")[0] for node in module.body if isinstance(node, ast.Import) for name in node.names}
    assert imported - {"os", "struct"} == {"triton"}
    assert [node.name for node in module.body if isinstance(node, ast.FunctionDef)].count("launch") == 1


def test_a_chip_is_named_in_any_case_or_by_a_file():
    usual = module_for("add")
    assert module_for("add", "910b1") == usual
    Path("small.json").write_text('{"base": "Ascend910B1", "ub_bytes": 16384}')

    def longest_tile(module):
        return max(map(int, re.findall(r"tl\.arange\(0, (\d+)\)", module)))

    assert longest_tile(module_for("add", "small.json")) < longest_tile(usual)


def test_a_gpu_is_a_target_of_two_back_ends():
    assert "@triton.jit" in module_for("add", "sm_90")
    assert "__global__" in kernwright("compile", "add", "--target", "sm_90", "--emit", "cuda")


def test_the_names_of_ir_text_are_kept():
    Path("k.kw").write_text("""kernel @k {
      input @x : float32[64]
      output @y : float32[64]
      %prices = load @x[0] [64] exact : float32<64>
      %squares = mul %prices, %prices : float32<64>
      %both = add %squares, %squares : float32<64>
      store %both to @y[0]
    }""")
    assert "squares = prices * prices" in module_for("k.kw")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--emit", "triton"], "needs --target"),
        (["--target", "Ascend1", *TRITON], "`Ascend1` is neither a target nor a file"),
        (["--target", "host", *TRITON], "must be an Ascend chip or a GPU"),
        (["--target", "910B1", "--emit", "llvm"], "has no stage `llvm`"),
        (["--target", "910B1", "--isa", "avx2", *TRITON], "excludes"),
        (["--target", "910B1", "--emit", "lowered", "--verify"], "--verify needs --emit triton"),
        (["--target", "910B1", *TRITON, "--step", "1"], "--step does not apply"),
        (["--target", "910B1", *TRITON, "--set", "b_shape=3"], "do not broadcast"),
    ],
)
def test_mistakes(flags, message):
    assert message in kernwright("compile", "add", *flags, status=2)


@pytest.mark.parametrize(("status", "ours", "message"), [(3, 1, ""), (4, 2, "lacks it"), (1, 2, "failed while")])
def test_verify_passes_the_verdict_on(status, ours, message):
    python = Path("python").resolve()
    python.write_text(f"#!/bin/sh\necho a verdict\nexit {status}\n")
    python.chmod(0o755)
    result = verify("neg", "--target", "910B1", python=python)
    assert result.returncode == ours
    assert re.search(f"a verdict.*{message}", result.stderr, re.DOTALL)
    assert result.stdout == module_for("neg")


def test_verify_says_how_to_get_the_compiler():
    result = verify("neg", "--target", "910B1", python="absent/python")
    assert result.returncode == 2
    assert "scripts/ascend-compiler" in result.stderr


@needs_compiler
@pytest.mark.parametrize(
    ("op", "chip"),
    [("rms_norm", "910B1"), ("matmul", "910B1"), ("selected_attention", "910B1"), ("swiglu", "950PR_9579")],
)
def test_huaweis_compiler_accepts(op, chip):
    result = verify(op, "--target", chip)
    assert result.returncode == 0, result.stderr
    assert re.search(r": accepted, (UB|L0C) [\d,]+ bytes", result.stderr)


FAULTS = """
import triton
import triton.language as tl

@triton.jit
def add(a, b, n, BLOCK: tl.constexpr):
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        tl.store(b + i, tl.load(a + i, i < n) + tl.load(b + i, i < n), i < n)

@triton.jit
def mask_is_no_range(a, b, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(b + i, tl.load(a + i, n > i), i < n)

@triton.jit
def masked_gather(a, b, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(b + i, tl.load(a + tl.load(b + i).to(tl.int32), i < n))

@triton.jit
def masked_scalar(a, b, n, BLOCK: tl.constexpr):
    tl.store(b, tl.load(a + n, n < BLOCK, 0.0))

SIGNATURE = {"a": "*fp32", "b": "*fp32", "n": "i32"}
CASES = [(add, 8192), (add, 16384), (add, 65536), (mask_is_no_range, 64), (masked_gather, 64), (masked_scalar, 64)]
KERNELS = [{"fn": fn, "signature": SIGNATURE, "constants": {"BLOCK": block}} for fn, block in CASES]
"""


@needs_compiler
def test_the_judge_finds_each_fault():
    Path("faults.py").write_text(FAULTS)
    command = [PYTHON, ROOT / "python/kernwright_triton/judge.py", "faults.py", "--target", "Ascend910B1", "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 3, result.stderr
    verdicts = json.loads(result.stdout)["faults.py"]
    assert [each["accepted"] for each in verdicts] == [True, True, False, True, True, True]
    assert [each["lost_double_buffers"] for each in verdicts] == [False, True, False, False, False, False]
    assert verdicts[2]["overflow"] == {"buffer": "UB", "required": 2 * 4 * 65536, "limit": 196608}
    assert [each["dropped_masks"] for each in verdicts] == [0, 0, 0, 1, 1, 1]
    assert [each["scalar_loops"] for each in verdicts] == [0, 0, 0, 0, 1, 0]
