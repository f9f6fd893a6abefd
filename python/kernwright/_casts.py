"""Conversions between element types: those that a kernel asks for, and those of a store."""

import functools
import math
from typing import Any

from kernwright._core import DType, Packed, Value, casts_exactly
from kernwright._dtypes import BOOL, DOUBLE, FLOAT, INT, Type, as_dtype, holder, limits
from kernwright._errors import Error
from kernwright._tile import Operand, Tile, are_known, as_operand, as_tile, check, computed_by_launch, constant
from kernwright._trace import current, fail, tracer, use_float64

_EXACT_IN_FLOAT32 = 2**24


def named_type(dtype: object, is_scalar: bool = False) -> Type:
    """A kernel that asks for an array of float64 gets it. A Type is one that the kernel did not ask for."""
    if isinstance(dtype, Type):
        return dtype
    try:
        type_ = DOUBLE if dtype is float else Type(as_dtype(dtype))
    except Error as error:
        fail(error.args[0])
    if type_ == DOUBLE and not is_scalar:
        use_float64()
    return type_


def _check_fit(tile: Tile, dtype: DType, advice: str) -> None:
    low, high = limits(dtype)
    if holder(tile._types).is_float:
        real = Tile.of(converted(tile, DType.float64))
        fits = ((real > low - 1) | (real == low)) & (real < high + 1)
        check(fits, f"this float does not fit {dtype}; {advice}")
    elif not low <= tile._bounds[0] <= tile._bounds[1] <= high:
        whole = Tile.of(tile._held.index or tile._value, bounds=tile._bounds)
        # A message shows only what int64 holds.
        subject, shown = ("this uint64", []) if holder(tile._types) is DType.uint64 else ("{}", [whole])
        check((whole >= low) & (whole <= high), f"{subject} does not fit {dtype}; {advice}", *shown)


def _check_precision(tile: Tile, dtype: DType) -> None:
    if tile.ndim and dtype.itemsize >= 4 and holder(tile._types) is not holder(tile._types, is_tile=True):
        is_coarse = (abs(tile) >= _EXACT_IN_FLOAT32) & (abs(tile) < math.inf)
        message = (
            "NumPy would compute this in float64, and float32 does not hold every integer from 2^24; "
            "convert an operand with .astype(kw.float64), or accept the rounding with .astype(kw.float32)"
        )
        check(~is_coarse.any(), message)


def converted(operand: Any, dtype: DType, advice: str = "widen the other operand with .astype()") -> Value:
    """A Python number must fit an integer type. Anything else is cast."""
    if not isinstance(operand, Tile):
        return constant(operand, dtype, advice)
    is_integer = Type(dtype).rank == 1
    source = holder(operand._types, operand.ndim > 0)
    if is_integer and source.is_float:
        if are_known(operand):
            return converted(computed_by_launch(int, operand), dtype, advice)
        _check_precision(operand, dtype)
    if is_integer and not casts_exactly(source, dtype) and any(each.is_python for each in operand._types):
        _check_fit(operand, dtype, advice)
    elif dtype is DType.boolean and source.is_float and are_known(operand):
        return computed_by_launch(bool, operand)._value
    if dtype is DType.int64 and (index := operand._held.index):
        return index
    return operand._value if source is dtype else tracer().cast(operand._value, dtype)


def assigned(value: Operand, dtype: DType) -> Tile:
    """As NumPy converts what is assigned to an array: a scalar must fit an integer type, and a tile wraps."""
    operand, advice = as_operand(value), "clip it, or convert it with .astype()"
    if not isinstance(operand, Tile):
        return Tile.of(converted(operand, dtype, advice))
    if Type(dtype).rank == 1 and not operand.ndim and not any(each.is_python for each in operand._types):
        _check_fit(operand, dtype, advice)
    return Tile.of(converted(operand, dtype, advice), sizes=operand._sizes)


def astype(value: Operand, dtype: object, mode: str | None = None, saturate: bool | None = None) -> Tile:
    """`mode` is rint, round, floor, ceil, trunc, odd or hybrid."""
    tile = as_tile(value)
    type_ = named_type(dtype, not tile.ndim)
    if not isinstance(mode, str | None) or not isinstance(saturate, bool | None):
        fail("`mode` must be the name of a rounding mode, and `saturate` True or False")
    source, held = holder(tile._types), holder(frozenset([type_]), tile.ndim > 0)
    if mode is None and saturate is None and source.is_float and type_.rank == 1:
        _check_precision(tile, type_.dtype)
    result = tracer().cast(tile._element if mode == "hybrid" else tile._value, held, mode, saturate)
    if not tile.ndim and not source.is_float and type_.rank == 1:
        low, high = limits(type_.dtype)
        if low <= tile._bounds[0] <= tile._bounds[1] <= min(high, limits(DType.int64)[1]):
            index = converted(tile, DType.int64)
            return Tile.of(result, index=index, bounds=tile._bounds, form=tile._held.form, known=tile._held.known)
    return Tile.of(result, frozenset([type_]), tile._sizes)


def view(value: Operand, dtype: object) -> Tile:
    """The same bytes as another type. If its size differs, so does the length of the last axis."""
    tile = as_tile(value)
    if tile.ndim and holder(tile._types) is DType.float64:
        use_float64()
    if isinstance(dtype, Packed):
        return in_other_length(tracer().unpack(tile._value, dtype), tile)
    bits = tracer().view(tile._value, named_type(dtype, not tile.ndim).dtype)
    return in_other_length(bits, tile)._as_view_of(tile)


def in_other_length(value: Value, tile: Tile) -> Tile:
    """`value` is `tile` with its last axis packed or unpacked."""
    if tuple(value.shape) == tile._capacities:
        return Tile.of(value, sizes=tile._sizes)
    is_full = tile._sizes[-1] == tile._capacities[-1]
    return Tile.of(value, sizes=(*tile._sizes[:-1], value.shape[-1] if is_full else None))


def _as(type_: Type, value: Operand) -> Tile:
    tile = as_tile(value)
    if tile.ndim:
        raise TypeError(f"{tile!r} is not one number; index it, or use .astype()")
    if tile._types == {type_}:
        return tile
    if are_known(tile) and (type_ is FLOAT or holder(tile._types).is_float):
        return computed_by_launch(type_.python_class, tile)
    known = current().tape.step(type_.python_class, tile._held.known) if are_known(tile) else None
    if type_ is not INT:
        return Tile.of(converted(tile, type_.dtype), frozenset([type_]), known=known)
    whole = assigned(tile, DType.int64)._value
    facts: dict[str, Any] = {} if holder(tile._types).is_float else {"bounds": tile._bounds, "form": tile._held.form}
    return Tile.of(whole, frozenset([INT]), known=known, **facts)


as_int = functools.partial(_as, INT)
as_python_float = functools.partial(_as, FLOAT)
as_bool = functools.partial(_as, BOOL)


def item(value: Operand) -> Tile:
    """Its one element, as a Python number."""
    tile = as_tile(value).reshape()
    ranks = {each.rank for each in tile._types}
    return _as((BOOL, INT, FLOAT)[max(ranks)], tile) if len(ranks) == 1 else tile


def as_float(value: Operand) -> Tile:
    tile = as_tile(value)
    types = tile._types
    if all(each.dtype.is_float and not each.is_python for each in types):
        return tile
    # NumPy takes 8-bit integers to float16. float32 is only more exact.
    singles = {each for each in types if each.rank < 2 and each.dtype.itemsize < 4 and not each.is_python}
    floats = frozenset(
        Type(DType.float32) if each in singles else Type(each.dtype) if each.rank == 2 else DOUBLE for each in types
    )
    return Tile.of(converted(tile, holder(floats, tile.ndim > 0)), floats, tile._sizes)
