"""The backward passes of the library's operators. They compute in float32, and round once."""

import math

from kernwright._core import DType
from kernwright._functions import FLOAT_FUNCTIONS, full, maximum, minimum, where, zeros
from kernwright._kernel import kernel
from kernwright._ranges import tiles
from kernwright._refs import Const, In, Out, Ref, local
from kernwright._spans import Span
from kernwright._tile import Tile

exp, log, sigmoid = FLOAT_FUNCTIONS["exp"], FLOAT_FUNCTIONS["log"], FLOAT_FUNCTIONS["sigmoid"]
float32 = DType.float32


@kernel
def rms_norm_backward(
    x: In,
    gamma: In,
    rstd: In,
    grad_y: In,
    grad_rstd: In,
    grad_sum: In | None,
    grad_x: Out,
    grad_gamma: Out,
    grad_beta: Out,
) -> None:
    """`grad_sum` is what reaches x without passing through the norm."""
    count, width = x.shape
    for rows in tiles(count, 4):
        scale = rstd[rows, :1]
        along_x = grad_rstd[rows, :1] * scale
        for columns in tiles(width, 512):
            weighted = grad_y[rows, columns].astype(float32) * gamma[columns]
            along_x += (weighted * (x[rows, columns] * scale)).sum(axis=1, keepdims=True)
        for columns in tiles(width, 512):
            weighted = grad_y[rows, columns].astype(float32) * gamma[columns]
            gradient = scale * (weighted - x[rows, columns] * scale * (along_x / width))
            if grad_sum is not None:
                gradient += grad_sum[rows, columns]
            grad_x[rows, columns] = gradient
    for columns in tiles(width, 128):
        of_gamma, of_beta = zeros((columns,)), zeros((columns,))
        for rows in tiles(count, 32):
            incoming = grad_y[rows, columns].astype(float32)
            of_gamma += (incoming * (x[rows, columns] * rstd[rows, :1])).sum(axis=0)
            of_beta += incoming.sum(axis=0)
        grad_gamma[columns] = of_gamma
        grad_beta[columns] = of_beta


@kernel
def swiglu_backward(x: In, grad_y: In, grad_x: Out) -> None:
    """x is [rows, 2, n]."""
    for row in range(x.shape[0]):
        for span in tiles(x.shape[2], 1024):
            a, b, incoming = x[row, 0, span].astype(float32), x[row, 1, span], grad_y[row, span].astype(float32)
            gate = sigmoid(a)
            grad_x[row, 0, span] = incoming * b * gate * (1 + a * (1 - gate))
            grad_x[row, 1, span] = incoming * (a * gate)


@kernel
def rope_backward(grad_y: In, table: In, positions: In, grad_x: Out, is_neox_style: Const[bool]) -> None:
    half, width = int(table.shape[1]) // 2, int(grad_y.shape[2])
    first, second = slice(0, 2 * half, 2), slice(1, 2 * half, 2)
    if is_neox_style:
        first, second = slice(0, half), slice(half, 2 * half)
    for token in range(grad_y.shape[0]):
        for heads in tiles(grad_y.shape[1], 8):
            if half > 0:
                row = positions[token]
                cos, sin = table[row, :half].astype(float32), table[row, half : 2 * half].astype(float32)
                a, b = grad_y[token, heads, first], grad_y[token, heads, second]
                grad_x[token, heads, first] = a * cos + b * sin
                grad_x[token, heads, second] = b * cos - a * sin
            if width > 2 * half:
                grad_x[token, heads, 2 * half : width] = grad_y[token, heads, 2 * half : width]


def _is_visible(mask: Ref | None, b: int, h: int, queries: Span, keys: Span, first: int, last: int) -> Tile:
    distance = keys.indices - queries.indices[:, None]
    in_band: Tile = (distance >= first) & (distance <= last)
    return in_band if mask is None else in_band & (mask[b, h, queries, keys] == 0)


@kernel
def attention_backward(
    q: In, k: In, v: In, mask: In | None, out: In, grad_out: In, grad_lse: In | None,
    grad_q: Out, grad_k: Out, grad_v: Out, scale: float, first: int, last: int,
) -> None:  # fmt: skip
    """Tensors are [batch, heads, sequence, channels]. Query i may see the keys from i + first to i + last.

    The softmax weights are computed again, a tile at a time: once for the queries' gradient, and once for the rest.
    """
    batch, heads, query_count, _ = q.shape
    key_count, group = k.shape[2], heads // maximum(k.shape[1], 1)
    key_width, value_width = int(k.shape[3]), int(v.shape[3])
    # For each query, the log of the softmax's denominator, and the mean gradient of its weights.
    log_sums, means = local((batch, heads, query_count, 1)), local((batch, heads, query_count, 1))

    for b in range(batch):
        for h in range(heads):
            for queries in tiles(query_count, 64):
                query, incoming = q[b, h, queries].astype(float32), grad_out[b, h, queries].astype(float32)
                mean = (incoming * out[b, h, queries]).sum(axis=1, keepdims=True)
                if grad_lse is not None:
                    mean -= grad_lse[b, h, queries, :1]
                largest, total, weighted = (
                    full((queries, 1), -math.inf),
                    zeros((queries, 1)),
                    zeros((queries, key_width)),
                )
                for keys in tiles(maximum(queries.start + first, 0), minimum(queries.stop + last, key_count), 128):
                    key, value = k[b, h // group, keys].astype(float32), v[b, h // group, keys].astype(float32)
                    scores = where(
                        _is_visible(mask, b, h, queries, keys, first, last), query @ key.T * scale, -math.inf
                    )
                    before, largest = largest, maximum(largest, scores.max(axis=1, keepdims=True))
                    shift = where(largest == -math.inf, 0, largest)
                    weights, decay = exp(scores - shift), exp(before - shift)
                    total = total * decay + weights.sum(axis=1, keepdims=True)
                    weighted = weighted * decay + (weights * (incoming @ value.T - mean)) @ key
                grad_q[b, h, queries] = where(total == 0, 0, weighted * (scale / total))
                log_sums[b, h, queries, :1] = largest + log(total)
                means[b, h, queries, :1] = mean

    for b in range(batch):
        for kv_head in range(k.shape[1]):
            for keys in tiles(key_count, 128):
                key, value = k[b, kv_head, keys].astype(float32), v[b, kv_head, keys].astype(float32)
                of_key, of_value = zeros((keys, key_width)), zeros((keys, value_width))
                for h in range(kv_head * group, (kv_head + 1) * group):
                    for queries in tiles(maximum(keys.start - last, 0), minimum(keys.stop - first, query_count), 64):
                        query, incoming = q[b, h, queries].astype(float32), grad_out[b, h, queries].astype(float32)
                        weights = exp(query @ key.T * scale - log_sums[b, h, queries, :1])
                        weights = where(_is_visible(mask, b, h, queries, keys, first, last), weights, 0)
                        of_value += weights.T @ incoming
                        of_key += (weights * (incoming @ value.T - means[b, h, queries, :1])).T @ query
                grad_k[b, kv_head, keys] = of_key * scale
                grad_v[b, kv_head, keys] = of_value
