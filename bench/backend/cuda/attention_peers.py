"""Selected attention in PyTorch and in Triton, for one query a sequence whose blocks are all whole and distinct."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional


@triton.jit  # type: ignore[untyped-decorator]
def attend(  # type: ignore[no-untyped-def]
    q, q_rope, kv, rope, blocks, out, scale, heads, count,  # noqa: ANN001
    d: tl.constexpr, r: tl.constexpr, block: tl.constexpr, at_once: tl.constexpr,
) -> None:  # fmt: skip
    sequence = tl.program_id(1)
    rows = (sequence * heads + tl.program_id(0) * at_once + tl.arange(0, at_once))[:, None]
    latent, rotary = tl.arange(0, d)[None, :], tl.arange(0, r)[None, :]
    query, query_rope = tl.load(q + rows * d + latent), tl.load(q_rope + rows * r + rotary)
    largest = tl.full((at_once,), float("-inf"), tl.float32)
    total = tl.zeros((at_once,), tl.float32)
    weighted = tl.zeros((at_once, d), tl.float32)
    for slot in range(count):
        tokens = (tl.load(blocks + sequence * count + slot) * block + tl.arange(0, block))[:, None]
        values = tl.load(kv + tokens * d + latent)
        scores = tl.dot(query_rope, tl.trans(tl.load(rope + tokens * r + rotary)), tl.dot(query, tl.trans(values)))
        new_largest = tl.maximum(largest, tl.max(scores, 1) * scale)
        weights, decay = tl.exp(scores * scale - new_largest[:, None]), tl.exp(largest - new_largest)
        total = total * decay + tl.sum(weights, 1)
        weighted = tl.dot(weights.to(values.dtype), values, weighted * decay[:, None])
        largest = new_largest
    tl.store(out + rows * d + latent, weighted / total[:, None])


def attention_peers(x: dict[str, Tensor], settings: dict[str, Any]) -> dict[str, Callable[[], Tensor]]:
    """They are handed the physical blocks for free."""
    block, page, front, near = (settings[name] for name in ("block_size", "page_size", "front", "near"))
    q, q_rope, kv, rope = x["q"][:, 0], x["q_rope"][:, 0], x["kv_cache"], x["rope_cache"]
    (batch, heads, d), r = q.shape, rope.shape[1]
    scale, last = (d + r) ** -0.5, int(x["seq_lens"][0]) // block
    fixed = torch.tensor([*range(front), *range(last - near, last)]).expand(batch, -1)
    tokens = torch.cat([fixed, x["indices"][:, 0]], 1) * block
    blocks = (x["block_table"].gather(1, tokens // page) * page + tokens % page) // block

    def gathered(cache: Tensor) -> Tensor:
        return cache.view(-1, block, cache.shape[1]).index_select(0, blocks.flatten()).view(batch, -1, cache.shape[1])

    def with_matmul() -> Tensor:
        values = gathered(kv)
        scores = (q_rope @ gathered(rope).mT).baddbmm_(q, values.mT, beta=scale, alpha=scale)
        return (scores.softmax(-1) @ values).float()

    def with_sdpa() -> Tensor:
        values = gathered(kv)[:, None]
        keys, query = torch.cat([values, gathered(rope)[:, None]], -1), torch.cat([q, q_rope], -1)[:, None]
        return functional.scaled_dot_product_attention(query, keys, values, scale=scale).float()

    def with_triton(at_once: int, warps: int) -> Tensor:
        out = torch.empty(q.shape)
        arguments = (q, q_rope, kv, rope, blocks, out, scale, heads, blocks.shape[1], d, r, block, at_once)
        attend[heads // at_once, batch](*arguments, num_warps=warps, num_stages=2)
        return out

    peers: dict[str, Callable[[], Tensor]] = {"PyTorch matmul": with_matmul, "PyTorch sdpa": with_sdpa}
    shapes = [(at_once, warps) for at_once, warps in ((16, 4), (32, 4), (32, 8), (64, 8)) if heads % at_once == 0]
    return peers | {f"Triton {at_once}x{warps}": partial(with_triton, at_once, warps) for at_once, warps in shapes}
