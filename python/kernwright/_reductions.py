"""Reducing, scanning and ordering along axes, under NumPy's names."""

from collections.abc import Sequence

from kernwright._core import DType
from kernwright._functions import checked_axis
from kernwright._indexing import without_axes
from kernwright._tile import Axes, Tile, as_tile, static
from kernwright._trace import fail, tracer


def _reduce(name: str, tile: Tile, axis: Axes, keepdims: bool) -> Tile:
    tile = as_tile(tile)
    given = range(tile.ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    axes = sorted({checked_axis(each, tile.ndim) for each in given})
    for each in reversed(axes):
        tile = Tile(tracer().along(name, tile._value, each))
    return tile if keepdims else without_axes(tile, axes)


def _one_axis(tile: Tile, axis: int | None) -> int:
    if axis is None and tile.ndim != 1:
        fail(f"{tile!r} has several axes, so name one")
    return checked_axis(axis or 0, tile.ndim)


def sum(tile: Tile, axis: Axes = None, keepdims: bool = False) -> Tile:
    return _reduce("sum", tile, axis, keepdims)


def mean(tile: Tile, axis: Axes = None, keepdims: bool = False) -> Tile:
    return _reduce("mean", tile, axis, keepdims)


def max(tile: Tile, axis: Axes = None, keepdims: bool = False) -> Tile:
    return _reduce("max", tile, axis, keepdims)


def min(tile: Tile, axis: Axes = None, keepdims: bool = False) -> Tile:
    return _reduce("min", tile, axis, keepdims)


def any(tile: Tile, axis: Axes = None, keepdims: bool = False) -> Tile:
    return _reduce("max", tile.astype(DType.boolean), axis, keepdims)


def all(tile: Tile, axis: Axes = None, keepdims: bool = False) -> Tile:
    return _reduce("min", tile.astype(DType.boolean), axis, keepdims)


def cumsum(tile: Tile, axis: int | None = None) -> Tile:
    return Tile(tracer().along("cumsum", as_tile(tile)._value, _one_axis(tile, axis)))


def cummax(tile: Tile, axis: int | None = None) -> Tile:
    return Tile(tracer().along("cummax", as_tile(tile)._value, _one_axis(tile, axis)))


def cummin(tile: Tile, axis: int | None = None) -> Tile:
    return Tile(tracer().along("cummin", as_tile(tile)._value, _one_axis(tile, axis)))


def top_k(tile: Tile, k: int, axis: int = -1, largest: bool = True) -> tuple[Tile, Tile]:
    """The values and their int32 indices, the best first. Equal values keep their order, and NaN is the greatest."""
    values, indices = tracer().top_k(as_tile(tile)._value, static(k), axis, largest)
    return Tile(values), Tile(indices)


def sort(tile: Tile, axis: int = -1, descending: bool = False) -> Tile:
    return top_k(tile, tile.shape[_one_axis(tile, axis)], axis, descending)[0]


def argsort(tile: Tile, axis: int = -1, descending: bool = False) -> Tile:
    return top_k(tile, tile.shape[_one_axis(tile, axis)], axis, descending)[1]


def argmax(tile: Tile, axis: int | None = None, keepdims: bool = False) -> Tile:
    axis = _one_axis(tile, axis)
    return without_axes(top_k(tile, 1, axis)[1], [] if keepdims else [axis])


def argmin(tile: Tile, axis: int | None = None, keepdims: bool = False) -> Tile:
    return argmax(-tile if tile.dtype.is_float else ~tile, axis, keepdims)
