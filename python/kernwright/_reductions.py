"""Reducing, scanning and ordering along axes, under NumPy's names."""

import builtins
import math
from collections.abc import Sequence

from kernwright._core import DType
from kernwright._dtypes import holder, is_unsigned, type_of_number
from kernwright._functions import FLOAT_FUNCTIONS
from kernwright._shapes import with_axes, without_axes
from kernwright._tile import Axes, Operand, Tile, as_tile, checked_axis, static
from kernwright._trace import fail, tracer


def _along(name: str, tile: Tile, axis: int) -> Tile:
    value = tracer().along(name, tile._value, axis)
    sizes = [1 if each == axis and not name.startswith("cum") else size for each, size in enumerate(tile._sizes)]
    return Tile.of(value, tile._types if value.dtype is holder(tile._types, is_tile=True) else None, sizes)


def _axes(tile: Tile, axis: Axes) -> list[int]:
    given = range(tile.ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    return sorted({checked_axis(each, tile.ndim) for each in given})


def _as_keepdims(keepdims: object) -> bool:
    if not type_of_number(keepdims) and not (isinstance(keepdims, Tile) and not keepdims.ndim):
        fail("the argument after `axis` is `keepdims` in a kernel; give any other by its name")
    return bool(keepdims)


def _reduce(name: str, tile: Tile, axis: Axes, keepdims: bool) -> Tile:
    axes, keepdims = _axes(tile, axis), _as_keepdims(keepdims)
    if not axes:
        return tile._rearranged(tile._value, tile._sizes).copy()
    for each in reversed(axes):
        tile = _along(name, tile, each)
    return tile if keepdims else without_axes(tile, axes)


def _widened(tile: Operand, dtype: object) -> Tile:
    """NumPy sums integers in 64 bits."""
    tile = as_tile(tile) if dtype is None else as_tile(tile).astype(dtype)
    held = holder(tile._types)
    return tile if held.is_float else tile.astype(DType.uint64 if is_unsigned(held) else DType.int64)


def _one_axis(tile: Tile, axis: int | None) -> tuple[Tile, int]:
    return (tile.reshape(-1), 0) if axis is None else (tile, checked_axis(axis, tile.ndim))


def sum(tile: Operand, axis: Axes = None, keepdims: bool = False, *, dtype: object = None) -> Tile:
    """Integers give int64, or uint64 if unsigned, and narrow floats give float32."""
    total = _reduce("sum", _widened(tile, dtype), axis, keepdims)
    return total if dtype is None else total.astype(dtype)


def mean(tile: Operand, axis: Axes = None, keepdims: bool = False) -> Tile:
    tile = as_tile(tile)
    held = holder(tile._types)
    if held.is_float or held.itemsize == 8:  # a sum of 64-bit integers could wrap
        return _reduce("mean", tile if held.is_float else tile.astype(DType.float64), axis, keepdims)
    return sum(tile, axis, keepdims) / math.prod(map(tile.extent, _axes(tile, axis)))


def var(tile: Operand, axis: Axes = None, keepdims: bool = False) -> Tile:
    return mean((as_tile(tile) - mean(tile, axis, keepdims=True)) ** 2, axis, keepdims)


def std(tile: Operand, axis: Axes = None, keepdims: bool = False) -> Tile:
    return FLOAT_FUNCTIONS["sqrt"](var(tile, axis, keepdims))


def max(tile: Operand, axis: Axes = None, keepdims: bool = False) -> Tile:
    return _reduce("max", as_tile(tile), axis, keepdims)


def min(tile: Operand, axis: Axes = None, keepdims: bool = False) -> Tile:
    return _reduce("min", as_tile(tile), axis, keepdims)


def any(tile: Operand, axis: Axes = None, keepdims: bool = False) -> Tile:
    return _reduce("max", as_tile(tile).astype(DType.boolean), axis, keepdims)


def all(tile: Operand, axis: Axes = None, keepdims: bool = False) -> Tile:
    return _reduce("min", as_tile(tile).astype(DType.boolean), axis, keepdims)


def cumsum(tile: Operand, axis: int | None = None, *, dtype: object = None) -> Tile:
    totals = _along("cumsum", *_one_axis(_widened(tile, dtype), axis))
    return totals if dtype is None else totals.astype(dtype)


def cummax(tile: Operand, axis: int | None = None) -> Tile:
    return _along("cummax", *_one_axis(as_tile(tile), axis))


def cummin(tile: Operand, axis: int | None = None) -> Tile:
    return _along("cummin", *_one_axis(as_tile(tile), axis))


def _first(tile: Tile, k: int, axis: int, largest: bool) -> tuple[Tile, Tile]:
    values, indices = tracer().top_k(tile._value, k, axis, bool(largest))
    sizes, size = list(tile._sizes), tile._sizes[axis]
    if k < tile.capacity(axis):
        sizes[axis] = builtins.min(size, k) if isinstance(size, int) else None
    return Tile.of(values, tile._types, sizes), Tile.of(indices, sizes=sizes)


def top_k(tile: Operand, k: int, axis: int = -1, largest: bool = True) -> tuple[Tile, Tile]:
    """The values and their int32 indices, the best first. Equal values keep their order, and NaN is the greatest."""
    tile = as_tile(tile)
    return _first(tile, static(k), checked_axis(axis, tile.ndim), largest)


def _sorted(tile: Operand, axis: int | None, descending: bool) -> tuple[Tile, Tile]:
    tile, axis = _one_axis(as_tile(tile), axis)
    return _first(tile, tile.capacity(axis), axis, descending)


def sort(tile: Operand, axis: int | None = -1, descending: bool = False) -> Tile:
    return _sorted(tile, axis, descending)[0]


def argsort(tile: Operand, axis: int | None = -1, descending: bool = False) -> Tile:
    return _sorted(tile, axis, descending)[1].astype(DType.int64)


def argmax(tile: Operand, axis: int | None = None, keepdims: bool = False) -> Tile:
    whole = as_tile(tile)
    tile, along = _one_axis(whole, axis)
    position = without_axes(_first(tile, 1, along, True)[1], [along]).astype(DType.int64)
    return with_axes(position, range(whole.ndim) if axis is None else [along]) if _as_keepdims(keepdims) else position


def argmin(tile: Operand, axis: int | None = None, keepdims: bool = False) -> Tile:
    tile = Tile.of(as_tile(tile)._value, sizes=as_tile(tile)._sizes)
    return argmax(-tile if tile.dtype.is_float else ~tile, axis, keepdims)
