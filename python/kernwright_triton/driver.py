"""The device that Triton sees: this machine's CPU, with PyTorch's tensors."""

import os
import sys
import time
from collections.abc import Callable
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase

# Libraries look the name up in `torch`, so it must be "cpu".
TARGET = GPUTarget("cpu", "kernwright", 32)


class Event:
    """A launch has ended when it returns, so an event is a reading of the clock."""

    def __init__(self, enable_timing: bool = True) -> None:
        self.seconds = 0.0

    def record(self) -> None:
        self.seconds = time.perf_counter()

    def elapsed_time(self, end: "Event") -> float:
        return (end.seconds - self.seconds) * 1e3


class Driver(DriverBase):
    def __init__(self) -> None:
        from . import ascend, launch, unwritten

        ascend.install()
        unwritten.mark_if_interpreting()
        self.launcher_cls = launch.launcher
        self.utils = SimpleNamespace(
            get_device_properties=launch.device_properties, load_binary=launch.load, unload_module=lambda module: None
        )
        self.stream = launch.stream

    @classmethod
    def is_active(cls) -> bool:
        """Only if chosen, since Triton refuses to start if a GPU's driver is active too."""
        return os.environ.get("TRITON_DEFAULT_BACKEND") == "kernwright"

    def get_current_target(self) -> GPUTarget:
        return TARGET

    def get_current_device(self) -> str:
        """Triton keeps each function's kernels by this, and a GPU is 0."""
        return "cpu"

    def get_current_stream(self, device: object = None) -> object:
        return self.stream.captured

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def map_python_to_cpp_type(self, name: str) -> str:
        raise NotImplementedError("Kernwright writes no C launchers for Triton; use `kernwright compile KERNEL.ttir`")

    def get_benchmarker(self) -> Callable[..., list[float]]:
        from . import launch

        return launch.Benchmarker()

    def get_device_interface(self) -> object:
        return SimpleNamespace(Event=Event, synchronize=lambda device=None: None)

    def get_empty_cache_for_benchmark(self) -> None:
        """Timings are with warm caches, as PyTorch's on a CPU usually are."""

    def clear_cache(self, cache: None) -> None:
        pass


class AscendImporter(Loader):
    """A library may import Ascend's extensions before anything has made Triton start its driver."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        is_ascends = name in ("triton.language.extra.cann", "triton.language.extra.ascend")
        return ModuleSpec(name, self, is_package=True) if is_ascends else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        from . import ascend

        ascend.install()
        return sys.modules[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        pass


# Triton imports this file as it starts, but makes the driver only at the first launch.
if Driver.is_active():
    from . import unwritten

    sys.meta_path.append(AscendImporter())
    unwritten.mark_if_interpreting()
