"""The kernels in examples/, as they stand."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import inductor
import torch
from bridge import Kernwright, Launch, type_name
from method import Case
from torch import Tensor
from torch.nn import functional

ROTATED_BYTES = 512 << 20


def eager_and_compiled(function: Callable[..., Any], inputs: Sequence[Sequence[Tensor]]) -> dict[str, list[Launch]]:
    forms = {"eager": function, "torch.compile": inductor.compiled(function)}
    return {name: [partial(form, *tensors) for tensors in inputs] for name, form in forms.items()}


def row_wise(kernwright: Kernwright, name: str, rows: int, width: int, dtype: torch.dtype) -> Case:
    traffic = 2 * rows * width * dtype.itemsize
    weights = [torch.rand(width).to(dtype)] if name == "rms_norm" else []
    inputs = [[torch.randn(rows, width).to(dtype), *weights] for _ in range(2 * ROTATED_BYTES // traffic)]
    # One output, as the peer's allocator hands it the same block each time.
    output = torch.empty(rows, width, dtype=dtype)

    def peer(x: Tensor, *gamma: Tensor) -> Tensor:
        return functional.rms_norm(x, (width,), gamma[0], 1e-6) if gamma else x.softmax(-1)

    return Case(
        name=f"{name} example, {rows} x {width}, {type_name(dtype)}",
        ours=[kernwright.example(name, [*tensors, output]) for tensors in inputs],
        peers=eager_and_compiled(peer, inputs),
        flops=0,
        traffic=traffic,
        dtype=dtype,
        tolerance=0.02,
    )


def matmul(kernwright: Kernwright, size: int, dtype: torch.dtype, example: str = "matmul") -> Case:
    a, b = torch.randn(size, size).to(dtype), torch.randn(size, size).to(dtype)
    peers: dict[str, list[Launch]] = {"eager": [lambda: a @ b]}
    if dtype != torch.float32:
        peers["eager, by way of float32"] = [lambda: (a.float() @ b.float()).to(dtype)]
    if torch.backends.mkldnn.is_available():
        linear = torch.ops.mkldnn._linear_pointwise
        peers["oneDNN, float32"] = [lambda: linear(a.float(), b.float().T, None, "none", [], "").to(dtype)]
    return Case(
        name=f"{example} example, {size}^3, {type_name(dtype)}",
        ours=[kernwright.example(example, [a, b, torch.empty_like(a)])],
        peers=peers,
        flops=2 * size**3,
        traffic=3 * size**2 * dtype.itemsize,
        dtype=dtype,
        tolerance=0.02,
    )
