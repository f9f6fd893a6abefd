"""Gated linear attention (arXiv 2312.06635): state = diag(exp(gate)) state + k^T v, and out = q state.

A chunk of tokens attends within itself by two products, and to the past through a state that the loop carries.
"""

import torch
from beside import check_and_time

import kernwright as kw

CHUNK = 32  # short enough that exp of a chunk's gates stays within float32


@kw.kernel
def linear_attention(q: kw.In, k: kw.In, v: kw.In, gate: kw.In, out: kw.Out) -> None:
    heads, length, key_width = q.shape
    for h in range(heads):
        state = kw.zeros((key_width, v.shape[2]))
        for chunk in kw.tiles(length, CHUNK):
            gates, values = gate[h, chunk], v[h, chunk]
            decay = kw.exp(gates.cumsum(axis=0))
            queries, keys = q[h, chunk] * decay, k[h, chunk] / decay
            scores = kw.where(chunk.indices[:, None] >= chunk.indices, queries @ keys.T, 0)
            out[h, chunk] = scores @ values + queries @ state
            state = (state + keys.T @ values) * kw.exp(gates.sum(axis=0))[:, None]


def token_by_token(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
    state, out = q.new_zeros(len(q), q.shape[2], v.shape[2]), torch.empty_like(v)
    for t in range(q.shape[1]):
        state = state * gate[:, t, :, None].exp() + k[:, t, :, None] * v[:, t, None]
        out[:, t] = (q[:, t, None] @ state)[:, 0]
    return out


def in_chunks(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
    state, parts = q.new_zeros(len(q), q.shape[2], v.shape[2]), []
    for queries, keys, values, gates in zip(*(x.split(CHUNK, 1) for x in (q, k, v, gate)), strict=True):
        decay = gates.cumsum(1).exp_()
        queries, keys = queries * decay, keys / decay
        parts.append(((queries @ keys.mT).tril_() @ values).baddbmm_(queries, state))
        state.baddbmm_(keys.mT, values).mul_(decay[:, -1, :, None])
    return torch.cat(parts, 1)


def main() -> None:
    q, k, v = torch.randn(3, 16, 1000, 128) / 4
    gate, out = torch.nn.functional.logsigmoid(torch.randn(16, 1000, 128)) / 16, torch.empty_like(v)

    def ours() -> torch.Tensor:
        linear_attention(q, k, v, gate, out)
        return out

    torch.testing.assert_close(ours(), token_by_token(q, k, v, gate), atol=1e-4, rtol=1e-4)
    check_and_time(
        "gated linear attention, 16 x 1000 x 128", ours, {"in chunks": lambda: in_chunks(q, k, v, gate)}, 1e-4
    )


if __name__ == "__main__":
    main()
