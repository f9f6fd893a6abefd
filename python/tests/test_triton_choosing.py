"""How Kernwright comes to be Triton's back end, and that it does not unless it is chosen."""

import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")
if not importlib.metadata.entry_points(group="triton.backends", name="kernwright"):
    pytest.skip("only an installed package has entry points", allow_module_level=True)

SUITE = """
import torch
import triton
import triton.language as tl

@triton.jit
def fill(x, STEP: tl.constexpr):
    tl.store(x + tl.program_id(0) * STEP, tl.program_id(0))

def test_fill():
    x, y = torch.zeros(3, device="cuda:0"), torch.zeros(3).npu().to(torch.device("npu"))
    for tensor in x, y:
        fill[(3,)](tensor, 1)
    torch.cuda.synchronize()
    assert x.tolist() == y.tolist() == [0, 1, 2]

def test_race():
    fill[(3,)](torch.zeros(3).cuda(), 0)
"""


def python(source, *arguments, **variables):
    Path("test_suite.py").write_text(source)
    variables["TRITON_CACHE_DIR"] = str(Path("triton-cache").resolve())
    command = [sys.executable, *arguments, "test_suite.py"]
    run = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    return run.stdout + run.stderr


def test_installing_it_changes_nothing():
    source = """
import sys, triton
print(triton.backends.backends["kernwright"].driver.is_active(), "kernwright" in sys.modules, "torch" in sys.modules)
print(hasattr(triton.language, "extract_slice"))
"""
    assert python(source).split() == ["False"] * 4


def test_the_variable_chooses_it():
    source = f"""
import triton
from triton.language.extra.cann.extension import extract_slice
{SUITE}
fill[(2,)](x := torch.empty(3), 1)
print(x.tolist())
"""
    assert python(source, TRITON_DEFAULT_BACKEND="kernwright", KERNWRIGHT_BACKEND="interp") == "[0.0, 1.0, nan]\n"


def test_the_options_of_pytest():
    assert "2 failed" in python(SUITE, "-m", "pytest", CUDA_VISIBLE_DEVICES="")
    assert "2 passed" in python(SUITE, "-m", "pytest", "--kernwright")
    output = python(SUITE, "-m", "pytest", "--kernwright-interp")
    assert "FAILED test_suite.py::test_race" in output
    assert "1 failed, 1 passed" in output


def test_pytests_option_for_a_chip():
    suite = SUITE.replace("tl.program_id(0) * STEP,", "tl.arange(0, 65536),")
    assert "needs 262,144 bytes" in python(suite, "-m", "pytest", "--kernwright-target", "Ascend910B1", "--")
    assert "`Ascend1` is not an Ascend chip" in python(SUITE, "-m", "pytest", "--kernwright-target=Ascend1")
