"""Parts of a transformer, in the forms that transformers has them. They compute in float32, and round once."""

from kernwright._core import DType
from kernwright._functions import FLOAT_FUNCTIONS
from kernwright._kernel import kernel
from kernwright._ranges import parallel, tiles
from kernwright._refs import In, Out, Ref
from kernwright._spans import Span, upto
from kernwright._tile import Index, Tile

rsqrt, sigmoid = FLOAT_FUNCTIONS["rsqrt"], FLOAT_FUNCTIONS["sigmoid"]
float32 = DType.float32


@kernel
def offset_rms_norm(x: In, weight: In, y: Out, epsilon: float) -> None:
    """Gemma's, which scales by 1 + weight."""
    width = int(x.shape[1])
    for row in range(x.shape[0]):
        values = x[row, :width].astype(float32)
        scale = rsqrt((values * values).mean() + epsilon)
        y[row, :width] = values * scale * (1 + weight[:width].astype(float32))


@kernel
def silu_mul(gate: In, up: In, y: Out) -> None:
    for b in range(y.shape[0]):
        for row in range(y.shape[1]):
            for span in tiles(y.shape[2], 512):
                a = gate[b, row, span].astype(float32)
                y[b, row, span] = a * sigmoid(a) * up[b, row, span]


def _project(x: Ref, weight: Ref, bias: Ref | None, rows: Span) -> Tile:
    """Some channels of a projection of one token, which is [1, 1, k]."""
    width = int(x.shape[2])
    sums: Tile = (weight[rows, :width] * x[0, 0, :width].astype(float32)).sum(axis=1)
    return sums if bias is None else sums + bias[rows]


@kernel
def gate_and_up(x: In, gate: In, gate_bias: In | None, up: In, up_bias: In | None, y: Out) -> None:
    """silu_mul of two projections of one token."""
    for rows in tiles(gate.shape[0], 8):
        a = _project(x, gate, gate_bias, rows)
        y[0, 0, rows] = a * sigmoid(a) * _project(x, up, up_bias, rows)


def _halves(x: Ref, weight: Ref, bias: Ref | None, start: Index, channels: Span, half: int) -> tuple[Tile, Tile]:
    return _project(x, weight, bias, channels + start), _project(x, weight, bias, channels + (start + half))


@kernel
def qkv_rotary(
    x: In, q: In, q_bias: In | None, k: In, k_bias: In | None, v: In, v_bias: In | None, cos: In, sin: In, heads: Out
) -> None:
    """The heads of one token's query, key and value, as [1, all of them, 1, d]. The first two are rotated."""
    half = int(heads.shape[3]) // 2
    blocks, first_key, first_value = -(-half // 8), q.shape[0], q.shape[0] + k.shape[0]
    for task in parallel(heads.shape[1] * blocks):
        head, offset = task // blocks, task % blocks * 8
        low, start = upto(8, half - offset) + offset, head * 2 * half
        high = low + half
        if start >= first_value:
            heads[0, head, 0, low], heads[0, head, 0, high] = _halves(x, v, v_bias, start - first_value, low, half)
        else:
            if start >= first_key:
                a, b = _halves(x, k, k_bias, start - first_key, low, half)
            else:
                a, b = _halves(x, q, q_bias, start, low, half)
            heads[0, head, 0, low] = a * cos[0, 0, low] - b * sin[0, 0, low]
            heads[0, head, 0, high] = b * cos[0, 0, high] + a * sin[0, 0, high]


@kernel
def rotary(q: In, k: In, cos: In, sin: In, new_q: Out, new_k: Out) -> None:
    """Heads are [batch, heads, sequence, d]. The angles are [batch or 1, sequence, d], by output channel."""
    half = int(q.shape[3]) // 2
    low, high = slice(0, half), slice(half, 2 * half)
    for b in range(q.shape[0]):
        for s in range(q.shape[2]):
            cosines = [cos[b % cos.shape[0], s, part].astype(float32) for part in (low, high)]
            sines = [sin[b % cos.shape[0], s, part].astype(float32) for part in (low, high)]
            for x, y in ((q, new_q), (k, new_k)):
                for head in range(x.shape[1]):
                    first, second = x[b, head, s, low], x[b, head, s, high]
                    y[b, head, s, low] = first * cosines[0] - second * sines[0]
                    y[b, head, s, high] = second * cosines[1] + first * sines[1]
