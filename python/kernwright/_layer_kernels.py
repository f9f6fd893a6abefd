"""Parts of a transformer, in the forms that transformers has them. They compute in float32, and round once."""

from kernwright._core import DType
from kernwright._functions import FLOAT_FUNCTIONS
from kernwright._kernel import kernel
from kernwright._ranges import tiles
from kernwright._refs import In, Out

rsqrt, sigmoid = FLOAT_FUNCTIONS["rsqrt"], FLOAT_FUNCTIONS["sigmoid"]
float32 = DType.float32
# The tracer does not read the package's own functions, and these are to be traced as a user's are.
__name__ = "kernwright_layer_kernels"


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


@kernel
def gate_and_up(x: In, gate: In, up: In, y: Out) -> None:
    """silu_mul of two projections of one token, which is [1, 1, k]."""
    width = int(x.shape[2])
    for rows in tiles(gate.shape[0], 8):
        token = x[0, 0, :width].astype(float32)
        a, b = (gate[rows, :width] * token).sum(axis=1), (up[rows, :width] * token).sum(axis=1)
        y[0, 0, rows] = a * sigmoid(a) * b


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
