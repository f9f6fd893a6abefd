"""What Python adds to a launch, and how long the first call takes. Needs the package and PyTorch."""

import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy
import torch

import kernwright as kw

FIRST_CALL = """
import importlib, time, torch
softmax = importlib.import_module("01_softmax").softmax
x = torch.randn(4093, 2000)
y = torch.zeros_like(x)
def formula(x):
    weights = (x - x.amax(1, keepdim=True)).exp()
    return weights / weights.sum(1, keepdim=True)
compiled = torch.compile(formula)
start = time.perf_counter()
{call}
print(time.perf_counter() - start)
"""


@kw.kernel
def add(a: kw.In, b: kw.In, out: kw.Out) -> None:
    out[:] = a[:] + b[:]


def first_call(call: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        output = subprocess.check_output(
            [sys.executable, "-c", FIRST_CALL.format(call=call)],
            cwd=Path(__file__).parents[2] / "tutorials",
            env=os.environ | {"KERNWRIGHT_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache},
        )
    return float(output)


def main() -> None:
    a, b, out = torch.ones(16), torch.ones(16), torch.ones(16)
    arrays = [numpy.ones(16, numpy.float32) for _ in range(3)]
    calls = {
        "a kernel, on tensors of PyTorch": lambda: add(a, b, out),
        "a kernel, on arrays of NumPy": lambda: add(*arrays),
        "torch.add(a, b, out=out)": lambda: torch.add(a, b, out=out),
    }
    for name, call in calls.items():
        print(f"{name}: {min(timeit.repeat(call, number=10_000, repeat=30)) * 100:.2f} µs")
    ours, theirs = first_call("softmax(x, y)"), first_call("compiled(x)")
    print(f"first softmax: {ours:.3f} s, and by torch.compile {theirs:.1f} s: {theirs / ours:.0f} times as quick")


if __name__ == "__main__":
    main()
