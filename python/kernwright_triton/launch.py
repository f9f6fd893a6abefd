"""Loads, launches and times the kernels that Triton has compiled."""

import functools
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from triton.backends.driver import decompose_descriptor

from kernwright import _core

# Libraries choose their blocks by this. It is an A100's, whose blocks suit a CPU's second-level cache.
SHARED_MEMORY = 166_912
TUNING_SECONDS = 0.02

chip: _core.AscendChip | None = None  # the one that launches are checked against


def device_properties(device: object = None) -> dict[str, int]:
    cores = chip.vector_cores if chip else _core.thread_count()
    # Ascend's kernels make one program for each core, and some divide the number of vector cores by 8.
    cube_cores = chip.cube_cores if chip else cores * math.ceil(4 / cores)
    return {
        "max_shared_mem": chip.ub_bytes if chip else SHARED_MEMORY,
        "max_num_regs": 65_536,
        "warpSize": 32,
        "multiprocessor_count": cores,
        "num_aicore": cube_cores,
        "num_vectorcore": 2 * cube_cores,
    }


@functools.lru_cache(maxsize=256)
def imported(name: str, ttir: bytes) -> _core.TritonKernel:
    return _core.TritonKernel(ttir.decode(), name)


def load(name: str, ttir: bytes, shared: int, device: object) -> tuple[object, object, int, int, int]:
    """The module, the function, its registers and spills, and the most threads of a program."""
    kernel = imported(name, ttir)
    return kernel, kernel, 1, 0, 2**30


def flatten(types: Sequence[Any], arguments: Sequence[Any]) -> Iterator[Any]:
    """The arguments that TTIR has parameters for."""
    for kind, argument in zip(types, arguments, strict=True):
        if isinstance(kind, tuple):
            yield from flatten(kind, argument)
        elif kind.startswith("tensordesc"):
            yield from decompose_descriptor(argument)
        elif kind != "constexpr":
            yield argument


def launcher(source: Any, metadata: object) -> _core.TritonLauncher:
    types = list(source.signature.values())
    if any(isinstance(kind, tuple) or kind.startswith("tensordesc") for kind in types):
        return _core.TritonLauncher([], functools.partial(flatten, types))
    return _core.TritonLauncher([position for position, kind in enumerate(types) if kind != "constexpr"], None)


class Stream(threading.local):
    captured: list[object] | None = None  # while this is a list, a launch only adds its description to it


stream = Stream()


class Benchmarker:
    """Times the configurations of one autotuned kernel. Those that would make the same launches are timed once."""

    def __init__(self) -> None:
        self.known: dict[tuple[object, ...], list[float]] = {}

    def __call__(self, call: Callable[[], object], quantiles: Sequence[float], **options: object) -> list[float]:
        captured: list[object] = []
        stream.captured = captured
        try:
            call()
        finally:
            stream.captured = None
        launches = tuple(captured)
        if launches not in self.known:
            self.known[launches] = [0.0] if _core.is_interpreting() else self.milliseconds(call)
        times = self.known[launches]
        return [times[round(quantile * (len(times) - 1))] for quantile in quantiles]

    @staticmethod
    def milliseconds(call: Callable[[], object]) -> list[float]:
        call()  # which compiles
        times: list[float] = []
        while sum(times) < TUNING_SECONDS:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return sorted(seconds * 1e3 for seconds in times)
