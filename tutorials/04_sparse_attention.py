"""Sparse attention over a paged cache, as a PyTorch operator.

Each sequence attends to a few chosen blocks of its tokens. A tile of integers can index a tensor, and the matmuls then
read those rows from where they are. A bad page number is an error that names its line.
"""

import math
from functools import partial

import torch
from beside import check_and_time

import kernwright as kw

BLOCK, PAGE = 64, 128


@kw.kernel
def sparse_attention(q: kw.In, cache: kw.In, blocks: kw.In, page_table: kw.In, out: kw.Out) -> None:
    """All heads share `cache`, whose rows are both keys and values."""
    for b in range(q.shape[0]):
        tokens = (blocks[b, :, None] * BLOCK + kw.arange(BLOCK)).reshape(-1)
        latents = cache[page_table[b, tokens // PAGE] * PAGE + tokens % PAGE]
        scores = q[b] @ latents.T / math.sqrt(q.shape[2])
        weights = kw.exp(scores - scores.max(axis=1, keepdims=True))
        out[b] = weights.astype(q.dtype) @ latents / weights.sum(axis=1, keepdims=True)


# One call makes it an operator, which works inside torch.compile too.
attend = kw.torch_op("tutorial::sparse_attention", sparse_attention, outputs=lambda q, *_: torch.empty_like(q))


def main() -> None:
    batch, length = 8, 8192
    q = torch.randn(batch, 128, 512).bfloat16()
    cache = torch.randn(batch * length, 512).bfloat16()
    blocks = torch.rand(batch, length // BLOCK).argsort()[:, :16]
    page_table = torch.randperm(batch * length // PAGE).view(batch, -1)

    def theirs(dtype: torch.dtype, fused: bool) -> torch.Tensor:
        tokens = blocks * BLOCK
        places = (page_table.gather(1, tokens // PAGE) * PAGE + tokens % PAGE) // BLOCK
        latents = cache.view(-1, BLOCK, 512).index_select(0, places.flatten()).view(batch, 1, -1, 512).to(dtype)
        query = q[:, None].to(dtype)
        if fused:
            return torch.nn.functional.scaled_dot_product_attention(query, latents, latents)[:, 0]
        return ((query / math.sqrt(512) @ latents.mT).softmax(-1) @ latents)[:, 0]

    peers = {
        "scaled_dot_product_attention": partial(theirs, torch.bfloat16, fused=True),
        "the same in float32": partial(theirs, torch.float32, fused=True),
        "matmul in float32": partial(theirs, torch.float32, fused=False),
    }
    check_and_time("sparse attention, 8 x 16 blocks of 64", lambda: attend(q, cache, blocks, page_table), peers, 1e-2)


if __name__ == "__main__":
    main()
