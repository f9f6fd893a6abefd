"""A kernel as its author would first write it, beside the ways to write it in PyTorch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

import kernwright as kw

Formulation = Callable[..., Any]


@dataclass
class NaturalCase:
    """The kernel takes the inputs and then an output for each of the formula's results. Without any, it updates."""

    kernel: kw.Kernel
    make_inputs: Callable[[], Sequence[Tensor]]
    formula: Formulation
    # PyTorch's own operators for the job, and any formulation that suits eager mode better.
    others: Mapping[str, Formulation] = field(default_factory=dict)
    flops: float = 0
    # What torch.compile is given, if the formula has a loop that it would unroll for minutes.
    compiled: Callable[[Callable[[Formulation], Formulation]], Formulation] | None = None


def normal(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.randn(shape).to(dtype)
