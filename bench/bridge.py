"""Kernwright's side of a benchmark, through the library built from bridge.cpp."""

import ctypes
import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

Launch = Callable[[], torch.Tensor]


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def describe(tensor: torch.Tensor) -> dict[str, Any]:
    return {
        "address": tensor.data_ptr(),
        "dtype": type_name(tensor.dtype),
        "shape": tensor.shape,
        "strides": tensor.stride(),
    }


def wrap(fields: Mapping[str, Any]) -> torch.Tensor:
    dtype = getattr(torch, fields["dtype"])
    memory = (ctypes.c_char * (math.prod(fields["shape"]) * dtype.itemsize)).from_address(fields["address"])
    return torch.frombuffer(memory, dtype=dtype).view(fields["shape"])


class Kernwright:
    def __init__(self, library: Path, threads: int, isa: str = "") -> None:
        self.programs = library.parent.parent / "bin"
        self.threads = threads
        self.isa = isa
        self._library = ctypes.CDLL(str(library))
        self._library.kernwright_request.restype = ctypes.c_char_p
        self._library.kernwright_launch.argtypes = [ctypes.c_size_t]

    def _request(self, **request: object) -> dict[str, Any]:
        encoded = json.dumps({"threads": self.threads, "isa": self.isa, **request}).encode()
        reply: dict[str, Any] = json.loads(self._library.kernwright_request(encoded))
        if "error" in reply:
            raise RuntimeError(reply["error"])
        self.isa = reply.get("isa", self.isa)
        return reply

    def _launcher(self, handle: int, result: torch.Tensor, inputs: object) -> Launch:
        def launch(_keep_alive: object = inputs) -> torch.Tensor:
            self._library.kernwright_launch(handle)
            return result

        return launch

    def release(self) -> None:
        """Frees every launch made so far, with its outputs."""
        self._request(release=True)

    def named_cases(self) -> dict[str, dict[str, str]]:
        return dict(self._request(cases=True)["cases"])

    def peak_flops(self, dtype: torch.dtype) -> float:
        return float(self._request(peak=type_name(dtype))["rate"])

    def bandwidth(self) -> float:
        return float(self._request(bandwidth=True)["rate"])

    def operator(self, name: str, inputs: Mapping[str, torch.Tensor], **settings: object) -> Launch:
        reply = self._request(
            operator=name,
            inputs={key: describe(tensor) for key, tensor in inputs.items()},
            settings=[f"{key}={value}" for key, value in settings.items()],
        )
        return self._launcher(reply["handle"], wrap(reply["outputs"].get("out") or reply["outputs"]["y"]), inputs)

    def example(self, name: str, tensors: Sequence[torch.Tensor]) -> Launch:
        """`name` may also be IR text. The last tensor is the output."""
        reply = self._request(example=name, tensors=[describe(tensor) for tensor in tensors])
        return self._launcher(reply["handle"], tensors[-1], tensors)
