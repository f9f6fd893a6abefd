"""Softmax, RMS norm and GEMM, written plainly as in examples/."""

import torch
from torch import Tensor
from torch.nn import functional

import kernwright as kw
from bench.inductor import eager_and_compiled
from bench.method import Case
from bench.ours import Kernwright, Launch, type_name

ROTATED_BYTES = 512 << 20
EPSILON = 1e-6
GPU_TILES = {"block_m": 128, "block_n": 256, "block_k": 64}


@kw.kernel
def softmax(x: kw.In, y: kw.Out) -> None:
    for i in kw.parallel(0, x.shape[0], 8):
        rows = x[i : i + 8].astype(kw.float32)
        weights = kw.exp(rows - rows.max(axis=1, keepdims=True))
        y[i : i + 8] = weights * (1 / weights.sum(axis=1, keepdims=True))


@kw.kernel
def rms_norm(x: kw.In, gamma: kw.In, y: kw.Out) -> None:
    for i in kw.parallel(0, x.shape[0], 8):
        rows = x[i : i + 8].astype(kw.float32)
        y[i : i + 8] = rows * kw.rsqrt((rows * rows).mean(axis=1, keepdims=True) + EPSILON) * gamma[:]


@kw.kernel
def gemm(a: kw.In, b: kw.In, c: kw.Out, block_m: int = 256, block_n: int = 256, block_k: int = 256) -> None:
    for rows in kw.tiles(c.shape[0], block_m):
        for columns in kw.tiles(c.shape[1], block_n):
            accumulator = kw.zeros((rows, columns))
            for inner in kw.tiles(a.shape[1], block_k):
                accumulator += a[rows, inner] @ b[inner, columns]
            c[rows, columns] = accumulator


def row_wise(kernwright: Kernwright, name: str, rows: int, width: int, dtype: torch.dtype) -> Case:
    traffic = 2 * rows * width * dtype.itemsize
    weights = [torch.rand(width).to(dtype)] if name == "rms_norm" else []
    inputs = [[torch.randn(rows, width).to(dtype), *weights] for _ in range(2 * ROTATED_BYTES // traffic)]
    # One output, as the peer's allocator hands it the same block each time.
    output = torch.empty(rows, width, dtype=dtype)

    def peer(x: Tensor, *gamma: Tensor) -> Tensor:
        return functional.rms_norm(x, (width,), gamma[0], EPSILON) if gamma else x.softmax(-1)

    return Case(
        name=f"{name} example, {rows} x {width}, {type_name(dtype)}",
        ours=[kernwright.kernel(rms_norm if weights else softmax, [*tensors, output]) for tensors in inputs],
        peers=eager_and_compiled(peer, inputs),
        flops=0,
        traffic=traffic,
        dtype=dtype,
        tolerance=0.02,
    )


def matmul(kernwright: Kernwright, size: int, dtype: torch.dtype, gpu_tiles: bool = False) -> Case:
    a, b = torch.randn(size, size).to(dtype), torch.randn(size, size).to(dtype)
    peers: dict[str, list[Launch]] = {"eager": [lambda: a @ b]}
    if dtype != torch.float32:
        peers["eager, by way of float32"] = [lambda: (a.float() @ b.float()).to(dtype)]
    if torch.backends.mkldnn.is_available():
        linear = torch.ops.mkldnn._linear_pointwise
        peers["oneDNN, float32"] = [lambda: linear(a.float(), b.float().T, None, "none", [], "").to(dtype)]
    return Case(
        name=f"{'matmul_gpu_tiles' if gpu_tiles else 'matmul'} example, {size}^3, {type_name(dtype)}",
        ours=[kernwright.kernel(gemm, [a, b, torch.empty_like(a)], **(GPU_TILES if gpu_tiles else {}))],
        peers=peers,
        flops=2 * size**3,
        traffic=3 * size**2 * dtype.itemsize,
        dtype=dtype,
        tolerance=0.02,
    )
