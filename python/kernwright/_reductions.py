"""Reducing, scanning and ordering along axes, under NumPy's names."""

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernwright._arithmetic import promoted_types, without_nan
from kernwright._casts import converted
from kernwright._core import Direction, DType, Reducer, Value
from kernwright._dtypes import holder, is_unsigned, type_of_number
from kernwright._functions import FLOAT_FUNCTIONS
from kernwright._shapes import aligned, with_axes, without_axes
from kernwright._tile import Axes, Operand, Size, Tile, as_operand, as_tile, checked_axis, static
from kernwright._trace import current, fail, tracer


def _along(name: str, tile: Tile, axis: int, direction: Direction | None = None) -> Tile:
    """`name` is "mean" or that of a ufunc. A scan has a direction."""
    if name == "mean":
        value = tracer().mean(tile._value, axis)
    else:
        value = tracer().along(tile._value, axis, Reducer[without_nan(name, holder(tile._types))], direction)
    sizes = [1 if each == axis and direction is None else size for each, size in enumerate(tile._sizes)]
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
    total = _reduce("add", _widened(tile, dtype), axis, keepdims)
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
    return _reduce("maximum", as_tile(tile), axis, keepdims)


def min(tile: Operand, axis: Axes = None, keepdims: bool = False) -> Tile:
    return _reduce("minimum", as_tile(tile), axis, keepdims)


def any(tile: Operand, axis: Axes = None, keepdims: bool = False) -> Tile:
    return _reduce("maximum", as_tile(tile).astype(DType.boolean), axis, keepdims)


def all(tile: Operand, axis: Axes = None, keepdims: bool = False) -> Tile:
    return _reduce("minimum", as_tile(tile).astype(DType.boolean), axis, keepdims)


def nanmax(tile: Operand, axis: Axes = None, keepdims: bool = False) -> Tile:
    return _reduce("fmax", as_tile(tile), axis, keepdims)


def nanmin(tile: Operand, axis: Axes = None, keepdims: bool = False) -> Tile:
    return _reduce("fmin", as_tile(tile), axis, keepdims)


def _direction(reverse: bool) -> Direction:
    return Direction.reverse if reverse else Direction.forward


def cumsum(tile: Operand, axis: int | None = None, *, dtype: object = None, reverse: bool = False) -> Tile:
    totals = _along("add", *_one_axis(_widened(tile, dtype), axis), _direction(reverse))
    return totals if dtype is None else totals.astype(dtype)


def cummax(tile: Operand, axis: int | None = None, *, reverse: bool = False) -> Tile:
    return _along("maximum", *_one_axis(as_tile(tile), axis), _direction(reverse))


def cummin(tile: Operand, axis: int | None = None, *, reverse: bool = False) -> Tile:
    return _along("minimum", *_one_axis(as_tile(tile), axis), _direction(reverse))


def _combine(function: Callable[[Any, Any], Any], operands: Any, axis: int, direction: Direction | None) -> list[Tile]:
    are_several = isinstance(operands, tuple)
    given = aligned(*map(as_tile, operands if are_several else [operands]))
    if len({tile._capacities for tile in given}) != 1:
        raise ValueError(f"the tiles must have one shape, but are {', '.join(map(repr, given)) or 'none'}")
    axis = checked_axis(axis, given[0].ndim)

    def tiles(values: list[Value], length: Size = None) -> list[Tile]:
        sizes = [length if each == axis else size for each, size in enumerate(given[0]._sizes)]
        return [Tile.of(value, tile._types, sizes) for value, tile in zip(values, given, strict=True)]

    def combiner(first: list[Value], second: list[Value]) -> list[Value]:
        result = current().call(
            function, *(tuple(tiles(each)) if are_several else tiles(each)[0] for each in (first, second))
        )
        results = result if are_several else (result,)
        if not isinstance(results, tuple) or len(results) != len(given):
            raise ValueError(f"the function must give a tuple with a value for each of the {len(given)} tiles")
        for each, tile in zip(results, given, strict=True):
            if promoted_types((as_operand(each), tile)) != tile._types:
                fail(f"the function is given {tile!r}, but gives {each!r}; convert one with .astype()")
        return [converted(as_operand(each), value.dtype) for each, value in zip(results, first, strict=True)]

    values = tracer().combine([tile._value for tile in given], axis, combiner, direction)
    return tiles(values, None if direction is None else given[0]._sizes[axis])


def _builtin(function: object, tiles: object) -> str | None:
    """The name of a ufunc that needs no combiner."""
    is_known = isinstance(function, np.ufunc) and function.__name__ in Reducer.__members__
    return function.__name__ if is_known and not isinstance(tiles, tuple) else None  # type: ignore[attr-defined]


def reduce(function: Callable[[Any, Any], Any], tiles: Any, axis: int = -1, keepdims: bool = False) -> Any:
    """`function` is associative and commutes. If `tiles` is a tuple it takes two such tuples, and gives one."""
    if name := _builtin(function, tiles):
        return _reduce(name, _widened(tiles, None) if name == "add" else as_tile(tiles), axis, keepdims)
    results = _combine(function, tiles, axis, None)
    if not _as_keepdims(keepdims):
        results = [without_axes(each, [checked_axis(axis, each.ndim)]) for each in results]
    return tuple(results) if isinstance(tiles, tuple) else results[0]


def scan(function: Callable[[Any, Any], Any], tiles: Any, axis: int = -1, reverse: bool = False) -> Any:
    """Like `reduce`, but `function` need not commute. Its first argument is the total so far."""
    if name := _builtin(function, tiles):
        tile = _widened(tiles, None) if name == "add" else as_tile(tiles)
        return _along(name, *_one_axis(tile, axis), _direction(reverse))
    results = _combine(function, tiles, axis, _direction(reverse))
    return tuple(results) if isinstance(tiles, tuple) else results[0]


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
