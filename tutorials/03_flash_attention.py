"""Causal flash attention.

The scores of a few queries and keys exist at a time, and an online softmax joins them up. A Python `if` on a run-time
value becomes a branch of the kernel.
"""

import math

import torch
from beside import check_and_time

import kernwright as kw


@kw.kernel
def attention(q: kw.In, k: kw.In, v: kw.In, out: kw.Out) -> None:
    batch, heads, length, d = q.shape
    for b in range(batch):
        for h in range(heads):
            for queries in kw.tiles(length, 128):
                query = q[b, h, queries] / math.sqrt(d)
                # The sums so far are relative to the largest score so far.
                largest = kw.full((queries, 1), -math.inf)
                total = kw.zeros((queries, 1))
                weighted = kw.zeros((queries, d))  # a tile's size is a constant, so the kernel is compiled for each d
                for keys in kw.tiles(queries.stop, 128):
                    scores = query @ k[b, h, keys].T
                    if keys.stop > queries.start:  # only the tile on the diagonal has keys from the future
                        scores = kw.where(queries.indices[:, None] >= keys.indices, scores, -math.inf)
                    before, largest = largest, kw.maximum(largest, scores.max(axis=1, keepdims=True))
                    weights = kw.exp(scores - largest)
                    decay = kw.exp(before - largest)
                    total = total * decay + weights.sum(axis=1, keepdims=True)
                    weighted = weighted * decay + weights @ v[b, h, keys]
                out[b, h, queries] = weighted / total


def main() -> None:
    q, k, v = torch.randn(3, 2, 8, 1500, 64)
    out = torch.empty_like(q)

    def ours() -> torch.Tensor:
        attention(q, k, v, out)
        return out

    def theirs() -> torch.Tensor:
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    check_and_time("causal attention, 2 x 8 x 1500 x 64", ours, {"scaled_dot_product_attention": theirs}, 1e-4)


if __name__ == "__main__":
    main()
