"""kw.Context: defaults, and bounded caches."""

import gc
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import kernwright as kw

pytestmark = pytest.mark.filterwarnings("ignore::kernwright.RecompileWarning")


def add_constant(x: kw.InOut, constant: kw.Const):
    x[:4] += constant


class Counting(kw.Kernel):
    traces = ()

    def _trace(self, arguments, last):
        traced = super()._trace(arguments, last)
        self.traces += (weakref.ref(traced.guards),)
        return traced


def test_a_kernel_drops_the_trace_that_was_used_longest_ago():
    kernel, x = Counting(add_constant, context=kw.Context(backend="interp", max_programs=2)), np.zeros(4, np.float32)
    counts = []
    for constant in (1, 2, 1, 3, 1, 2):
        kernel(x, constant)
        counts.append(len(kernel.traces))
    assert counts == [1, 2, 2, 3, 3, 4]
    assert x.tolist() == [10] * 4
    gc.collect()
    assert [trace() is not None for trace in kernel.traces] == [True, False, False, True]


def test_a_recording_outlives_the_eviction_of_its_code():
    kernel, x = kw.kernel(add_constant, context=kw.Context(max_programs=1)), np.zeros(4, np.float32)
    recording = kw.record(lambda: kernel(x, 1))
    kernel(x, 10)
    recording.replay()
    assert x.tolist() == [12] * 4


def test_operators_keep_their_code_in_their_contexts_folder():
    x = np.ones(3, np.float32)
    for name, cache in (("kept", True), ("unused", False)):
        assert kw.ops.neg(x, cache=cache, context=kw.Context(cache_dir=Path(name))).tolist() == [-1] * 3
        assert Path(name).exists() == cache


def test_the_environment_is_read_by_the_first_call():
    script = """
import os, numpy as np, kernwright as kw
@kw.kernel
def nothing(y: kw.Out): pass
os.environ["KERNWRIGHT_BACKEND"] = "npu"
nothing(np.zeros(1, np.float32))
"""
    Path("late.py").write_text(script)
    result = subprocess.run([sys.executable, "late.py"], capture_output=True, text=True, check=False)
    assert "KERNWRIGHT_BACKEND" in result.stderr
    assert "`npu`" in result.stderr
