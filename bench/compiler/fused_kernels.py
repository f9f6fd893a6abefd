"""Two fused kernels as a user would write them, in Kernwright and in Halide, with Halide's scheduled by hand."""

from collections.abc import Callable
from typing import Any

import halide as hl
import numpy as np

import kernwright as kw

EPSILON = 1e-5


@kw.kernel
def gated_layer_norm(x: kw.In, residual: kw.In, gate: kw.In, gamma: kw.In, y: kw.Out) -> None:
    for i in range(0, x.shape[0], 4):
        rows = x[i : i + 4] + residual[i : i + 4]
        centred = rows - rows.mean(axis=1, keepdims=True)
        scale = kw.rsqrt((centred * centred).mean(axis=1, keepdims=True) + EPSILON)
        g = gate[i : i + 4]
        y[i : i + 4] = centred * scale * gamma[:] * g / (1 + kw.exp(-g))


@kw.kernel
def cross_entropy(logits: kw.In, targets: kw.In, loss: kw.Out) -> None:
    for i in range(0, logits.shape[0], 1):
        row = logits[i]
        largest = row.max()
        loss[i] = largest + kw.log(kw.exp(row - largest).sum()) - logits[i, targets[i]]


def along_row(combine: Callable[..., Any], start: float, term: Callable[..., Any], width: int, lanes: int) -> Any:  # noqa: ANN401
    """A reduction of each row, with a running result for each lane. Gives it, and the stage before it."""
    lane, row, steps, across = hl.Var(), hl.Var(), hl.RDom([(0, width // lanes)]), hl.RDom([(0, lanes)])
    partial, total = hl.Func(), hl.Func()
    partial[lane, row] = hl.f32(start)
    partial[lane, row] = combine(partial[lane, row], term(steps.x * lanes + lane, row))
    total[row] = hl.f32(start)
    total[row] = combine(total[row], partial[across.x, row])
    partial.vectorize(lane, lanes).update().reorder(lane, steps.x).vectorize(lane, lanes)
    return total, partial


def add(a: Any, b: Any) -> Any:  # noqa: ANN401
    return a + b


def launcher(result: Any, parameters: list[Any]) -> Callable[..., None]:  # noqa: ANN401
    compiled: Callable[..., None] = result.compile_to_callable(parameters, hl.get_jit_target_from_environment())
    return compiled


def halide_gated_layer_norm(width: int, lanes: int) -> Callable[..., None]:
    x, residual, gate = (hl.ImageParam(hl.Float(32), 2) for _ in range(3))
    gamma, column, row, rows, y = hl.ImageParam(hl.Float(32), 1), hl.Var(), hl.Var(), hl.Func(), hl.Func()
    rows[column, row] = x[column, row] + residual[column, row]
    total, sums = along_row(add, 0, lambda c, r: rows[c, r], width, lanes)

    def centred(c: Any, r: Any) -> Any:  # noqa: ANN401
        return rows[c, r] - total[r] / width

    squares, partial_squares = along_row(add, 0, lambda c, r: centred(c, r) * centred(c, r), width, lanes)
    scale, g = hl.Func(), gate[column, row]
    scale[row] = 1 / hl.sqrt(squares[row] / width + hl.f32(EPSILON))
    y[column, row] = centred(column, row) * scale[row] * gamma[column] * g / (1 + hl.exp(-g))
    y.bound(column, 0, width).vectorize(column, lanes).parallel(row)
    for stage in (rows.vectorize(column, lanes), sums, total, partial_squares, squares, scale):
        stage.compute_at(y, row)
    return launcher(y, [x, residual, gate, gamma])


def halide_cross_entropy(width: int, lanes: int) -> Callable[..., None]:
    logits, targets, row, loss = hl.ImageParam(hl.Float(32), 2), hl.ImageParam(hl.Int(32), 1), hl.Var(), hl.Func()
    largest, maxima = along_row(hl.max, float(np.finfo(np.float32).min), lambda c, r: logits[c, r], width, lanes)
    total, sums = along_row(add, 0, lambda c, r: hl.exp(logits[c, r] - largest[r]), width, lanes)
    loss[row] = largest[row] + hl.log(total[row]) - logits[hl.clamp(targets[row], 0, width - 1), row]
    loss.parallel(row)
    for stage in (maxima, largest, sums, total):
        stage.compute_at(loss, row)
    return launcher(loss, [logits, targets])
