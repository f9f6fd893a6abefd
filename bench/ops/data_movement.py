"""Block quantisation and chunk-cat, which are bound by memory or near it."""

from functools import partial

import torch
from torch import Tensor

from bench.inductor import eager_and_compiled
from bench.method import Case
from bench.ours import Kernwright

COPIES = 8
LARGEST_CODE = 448


def block_quant(kernwright: Kernwright, block_rows: int) -> Case:
    rows, columns = 2048, 7168
    inputs = [[torch.randn(rows, columns).bfloat16()] for _ in range(COPIES)]

    def peer(x: Tensor) -> tuple[Tensor, Tensor]:
        blocks = x.view(rows // block_rows, block_rows, columns // 128, 128)
        scale = blocks.abs().amax((1, 3), keepdim=True).float() / LARGEST_CODE
        return (blocks / scale).to(torch.float8_e4m3fn), scale

    settings = {"dst_type": "float8_e4m3fn", "row_block_size": block_rows}
    return Case(
        name=f"block_quant, {rows} x {columns}, bfloat16 to E4M3FN, {block_rows} x 128",
        ours=[kernwright.operator("block_quant", {"x": x}, **settings) for (x,) in inputs],
        peers=eager_and_compiled(peer, inputs),
        flops=0,
        traffic=3 * rows * columns,
        dtype=torch.float32,
        # torch.compile may multiply by a reciprocal, which moves a few codes by one step.
        tolerance=32 / LARGEST_CODE,
    )


def chunk_cat(kernwright: Kernwright) -> Case:
    """The gradients of one layer of Llama 3.2 1B, which are far larger than any cache."""
    width, keys, hidden, chunks = 2048, 512, 8192, 8
    attention = [(width, width), (keys, width), (keys, width), (width, width)]
    shapes = [*attention, (hidden, width), (hidden, width), (width, hidden), (width,), (width,)]
    gradients = [torch.randn(shape).bfloat16() for shape in shapes]
    count = sum(gradient.numel() for gradient in gradients)
    out = torch.empty(chunks, count // chunks)

    def joined(*tensors: Tensor) -> Tensor:
        return torch.cat([tensor.view(chunks, -1).float() for tensor in tensors], 1)

    def copied() -> Tensor:
        for gradient, part in zip(gradients, parts, strict=True):
            part.copy_(gradient.view(chunks, -1))
        return out

    parts = out.split([gradient.numel() // chunks for gradient in gradients], 1)
    return Case(
        name=f"chunk_cat, {count / 1e6:.0f} million bfloat16 to float32",
        ours=[kernwright.operator("chunk_cat", {"x": gradients}, num_chunks=chunks, out_dtype="float32")],
        peers={
            "_chunk_cat": [partial(torch._chunk_cat, gradients, 0, chunks, out=out)],
            "a plain copy_ for each input": [copied],
            **{f"cat, {name}": launches for name, launches in eager_and_compiled(joined, [gradients]).items()},
        },
        flops=0,
        traffic=6 * count,
        dtype=torch.float32,
        tolerance=0,
    )
