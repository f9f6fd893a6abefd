"""What the tests of the CUDA back end share. They run on the stand-in unless KERNWRIGHT_TEST_GPU is set."""

import collections
import contextlib
import ctypes
import os
from ctypes import byref, c_void_p
from pathlib import Path

import numpy as np
import pytest

import kernwright as kw

STAND_IN = Path(os.environ.get("KERNWRIGHT", "/bin/none")).parents[1] / "tests/cuda"
ON_HARDWARE = "KERNWRIGHT_TEST_GPU" in os.environ
needs_gpu = pytest.mark.skipif(not ON_HARDWARE and not STAND_IN.exists(), reason="this build has no stand-in")
needs_stand_in = pytest.mark.skipif(ON_HARDWARE or not STAND_IN.exists(), reason="it looks inside the stand-in")
TABLE = np.arange(12, dtype=np.float32).reshape(3, 4)


@kw.kernel
def pick(table: kw.In, rows: kw.In, y: kw.Out):
    for i in kw.parallel(rows.shape[0]):
        y[i, :4] = table[rows[i], :4] + 1


def on_host(tensor):
    return kw.to_numpy(kw.to_host(tensor))


def address_of(tensor):
    """It is the first field of DLPack's DLManagedTensor."""
    contents = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    capsule = tensor.__dlpack__(stream=-1)
    return c_void_p.from_address(contents(capsule, b"dltensor")).value


def load_driver():
    if ON_HARDWARE:
        return ctypes.CDLL("libcuda.so.1")
    ctypes.CDLL(STAND_IN / "libnvrtc.so.13")
    return ctypes.CDLL(STAND_IN / "libcuda.so.1")


class Gpu:
    """Streams and graphs, through the driver, as a serving engine would make them."""

    def __init__(self, driver):
        self.driver = driver
        self.call("cuInit", 0)
        self.call("cuCtxPushCurrent_v2", self.make("cuDevicePrimaryCtxRetain", 0))

    def close(self):
        self.make("cuCtxPopCurrent_v2")

    def call(self, name, *arguments):
        assert getattr(self.driver, name)(*arguments) == 0, name

    def make(self, name, *arguments):
        made = c_void_p()
        self.call(name, byref(made), *arguments)
        return made

    @contextlib.contextmanager
    def stream(self, stream=None):
        """Calls inside go to it. It is a new one unless it is given."""
        stream = stream or self.make("cuStreamCreate", 1)
        kw.set_cuda_stream(stream.value)
        try:
            yield stream
        finally:
            kw.set_cuda_stream(0)

    def capture(self, function):
        """Gives an executable graph, and the function's result."""
        graph = c_void_p()
        kw.synchronize()
        with self.stream() as stream:
            self.call("cuStreamBeginCapture_v2", stream, 0)
            try:
                result = function()
            finally:
                self.call("cuStreamEndCapture", stream, byref(graph))
        executable = self.make("cuGraphInstantiateWithFlags", graph, ctypes.c_uint64(0))
        self.call("cuGraphDestroy", graph)
        return executable, result

    def replay(self, executable, stream=None):
        self.call("cuGraphLaunch", executable, stream)

    def calls(self):
        """How often the stand-in has had each kind of call, since this was last asked."""
        log = self.driver.stand_in_take_stream_log
        log.restype = ctypes.c_char_p
        return collections.Counter(line.split()[0] for line in log().decode().splitlines())
