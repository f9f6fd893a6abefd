"""Lets the interpreter tell memory that was never written, whether by a kernel or by PyTorch."""

import functools
from collections.abc import Callable
from typing import Any

from kernwright import _core

# The interpreter knows these bits. They are a NaN in every float of 16 bits or more.
MARK = 0x7FF5


def mark_if_interpreting() -> None:
    if _core.is_interpreting():
        replace_allocators()


@functools.cache
def replace_allocators() -> None:
    import torch.utils._device

    torch.utils._device._device_constructors()  # `with torch.device(...)` must learn of the true ones, and does so once
    empty = torch.empty

    def marking(allocate: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(allocate)
        def call(*positional: Any, **named: Any) -> Any:
            tensor = allocate(*positional, **named)
            is_plain = type(tensor) is torch.Tensor and tensor.is_cpu and tensor.layout == torch.strided
            if is_plain and tensor.element_size() > 1 and "out" not in named and _core.is_interpreting():
                empty(0, dtype=torch.int16, device="cpu").set_(tensor.untyped_storage()).fill_(MARK)
            return tensor

        return call

    for owner, prefix in (torch, ""), (torch.Tensor, "new_"):
        for name in f"{prefix}empty", f"{prefix}empty_like", f"{prefix}empty_strided":
            if hasattr(owner, name):
                setattr(owner, name, marking(getattr(owner, name)))
