"""Launches the Triton modules that through_triton.cpp sends, on the memory that it sends, and returns what is written.

With TRITON_INTERPRET=1 they run in Triton's interpreter, and with TRITON_DEFAULT_BACKEND=kernwright on our back end.
"""

import importlib.util
import json
import math
import os
import signal
import sys
import tempfile
import traceback
import warnings
from fractions import Fraction
from pathlib import Path

import numpy
import torch
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, InterpreterOptions, TensorHandle, interpreter_builder

# A few kernels would take the interpreter longer than all the rest.
LONGEST_SECONDS = 1.5 if os.environ.get("TRITON_INTERPRET") == "1" else 60


class TooSlow(BaseException):
    pass


def give_up(number, frame):
    raise TooSlow


def loaded(source, path):
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def argument(given, blocks):
    if isinstance(given, list):
        return [argument(item, blocks) for item in given]
    if not isinstance(given, dict):
        return given
    dtype = getattr(torch, given["dtype"].removeprefix("torch."))
    if "block" not in given:  # it is never read
        return torch.zeros(1, dtype=dtype).expand(given["shape"])
    return blocks[given["block"]].view(dtype).as_strided(given["shape"], given["strides"], given["offset"])


def described(error):
    while error.__cause__:
        error = error.__cause__
    lines = [frame.line for frame in traceback.extract_tb(error.__traceback__) if "random" in frame.filename]
    return f"{error!r} in {lines[-1:]}"


def fuse_multiply_add():
    """Triton's interpreter rounds the product, which no device that has the instruction does."""

    def exact(x, y, z, is_narrowed):
        if not (math.isfinite(x) and math.isfinite(y) and math.isfinite(z)) or x == 0 or y == 0:
            return z if math.isfinite(x) and math.isfinite(y) and not math.isfinite(z) else x * y + z
        total = Fraction(x) * Fraction(y) + Fraction(z)
        if abs(total) >= 2**1024 - 2**970:
            return math.inf if total > 0 else -math.inf
        nearest = float(total)
        if is_narrowed and nearest != total and nearest / math.ulp(nearest) % 2 == 0:  # to odd, which rounds well again
            return math.nextafter(nearest, math.inf if total > nearest else -math.inf)
        return nearest

    def fma(builder, x, y, z):
        wide = numpy.vectorize(exact, [float])(*(each.data.astype(float) for each in (x, y, z)), z.data.itemsize < 8)
        return TensorHandle(wide.astype(z.data.dtype), z.dtype.scalar)

    InterpreterBuilder.create_fma = fma


def patch_the_language_once():
    """The interpreter would do it again at each call of one of a module's functions from another."""
    usual = interpreter.InterpretedFunction.__call__

    def call(function, *given, **named):
        is_own = function.fn.__module__.startswith("random")
        return function.rewrite()(*given, **named) if is_own else usual(function, *given, **named)

    interpreter.InterpretedFunction.__call__ = call


def wrap_sums():
    """The interpreter adds integers in int64, and then fails if the total is beyond their own type."""

    def total(reduction, tile):
        data = tile.handle.data
        return reduction.to_tensor(data.sum(reduction.axis, data.dtype, keepdims=reduction.keep_dims), tile.dtype)

    interpreter.ReduceOps.sum = total


def serve(requests, replies, folder):
    for number, line in enumerate(requests):
        request = json.loads(line)
        blocks = [torch.frombuffer(bytearray(requests.read(size)), dtype=torch.uint8) for size in request["blocks"]]
        blocks = [block.clone() for block in blocks]
        error = ""
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, LONGEST_SECONDS)
            module = loaded(request["source"], folder / f"random{number}.py")
            getattr(module, request["function"])(*(argument(each, blocks) for each in request["arguments"]))
        except TooSlow:
            error = "too slow"
        except Exception as raised:
            error = str(raised) if type(raised) is RuntimeError else described(raised)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        if kept := os.environ.get("KEEP_MODULE"):
            Path(kept).write_text(request["source"])
        replies.write(json.dumps(error).encode() + b"\n")
        for written in request["written"]:
            replies.write(blocks[written].numpy().tobytes())
        replies.flush()


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # NumPy's, about the overflows that the kernels are made to have
    torch.set_num_threads(1)
    fuse_multiply_add()
    wrap_sums()
    signal.signal(signal.SIGVTALRM, give_up)
    patch_the_language_once()
    interpreter_builder.options = InterpreterOptions(sanitize_overflow=False)  # it computes, and never asserts
    with tempfile.TemporaryDirectory() as temporary:
        serve(sys.stdin.buffer, sys.stdout.buffer, Path(temporary))
