"""Kernwright's side of a case: launches through the package, onto outputs that exist already."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

import kernwright as kw
from kernwright import _core

Launch = Callable[[], Any]


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@dataclass
class Kernwright:
    threads: int
    isa: str

    def operator(self, name: str, inputs: Mapping[str, object], **attributes: object) -> Launch:
        call = partial(getattr(kw.ops, name), **inputs, **attributes, threads=self.threads, isa=self.isa)
        (entry,) = (op for op in _core.registry() if op.name == name)
        results = call()
        outputs = zip(entry.outputs, results if isinstance(results, tuple) else [results], strict=True)
        return partial(call, **{slot.name: result for slot, result in outputs})

    def kernel(self, kernel: kw.Kernel | str, tensors: Sequence[torch.Tensor], **constants: int) -> Launch:
        """A string is IR text. The last tensor is the output."""
        if isinstance(kernel, str):
            compiled = _core.compile_text(kernel, _core.options(threads=self.threads, isa=self.isa))
            run = partial(compiled, [kw.asarray(tensor) for tensor in tensors])
        else:
            run = partial(kernel.with_options(threads=self.threads, isa=self.isa), *tensors, **constants)

        def launch() -> torch.Tensor:
            run()
            return tensors[-1]

        return launch
