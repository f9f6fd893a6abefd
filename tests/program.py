"""Runs the kernwright command, and moves arrays of any type to and from it."""

import json
import os
import resource
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = os.environ.get("KERNWRIGHT", ROOT / "build/bin/kernwright")
needs_plain_build = pytest.mark.skipif("KERNWRIGHT_SANITIZED" in os.environ, reason="sanitizers reserve terabytes")

# HiFloat8 has no NumPy type, so its codes stand for it.
TYPES = {
    "float32": ("F32", np.float32),
    "float16": ("F16", np.float16),
    "bfloat16": ("BF16", ml_dtypes.bfloat16),
    "float8_e4m3fn": ("F8_E4M3", ml_dtypes.float8_e4m3fn),
    "float8_e5m2": ("F8_E5M2", ml_dtypes.float8_e5m2),
    "hifloat8": ("U8", np.uint8),
    "int8": ("I8", np.int8),
    "int32": ("I32", np.int32),
    "int64": ("I64", np.int64),
}


def numpy_type(name):
    return TYPES[name][1]


def kernwright(*arguments, status=0):
    """Gives standard output, or standard error where the input is meant to be refused."""
    result = subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr + result.stdout
    return result.stderr if status == 2 or (status == 1 and arguments[0] == "run") else result.stdout


def under_limits(limits, *arguments, prepare=lambda: None):
    """`limits` are those of setrlimit, and `prepare` runs in the new process."""

    def start():
        for kind, most in {resource.RLIMIT_CORE: 0, **limits}.items():
            resource.setrlimit(kind, (most, most))
        prepare()

    return subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, check=False, preexec_fn=start)


def kernwright_json(*arguments, status=0):
    return json.loads(kernwright(*arguments, "--json", status=status))


def settings(**values):
    return [part for name, value in values.items() for part in ("--set", f"{name}={value}")]


def load(path):
    """The safetensors library's own loader knows no 8-bit floats."""
    types = dict(TYPES.values())
    return {
        name: np.frombuffer(tensor["data"], types[tensor["dtype"]]).reshape(tensor["shape"])
        for name, tensor in safetensors.deserialize(Path(path).read_bytes())
    }


def shared_file(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"{path} is absent")
    return path
