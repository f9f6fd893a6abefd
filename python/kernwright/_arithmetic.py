"""Operators on tiles and scalars, with NumPy's types and Python's own rules for its numbers.

Literals and arguments follow one rule: both are Python numbers, which yield to the type of an array beside them.
"""

import contextlib
import itertools
import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from kernwright._casts import as_float, as_int, converted
from kernwright._core import DType
from kernwright._dtypes import BOOL, DOUBLE, FLOAT, INT, Type, Types, holder, is_unsigned, limits, promote
from kernwright._linear import Linear, Unknown
from kernwright._shapes import aligned, common_sizes
from kernwright._tile import (
    Operand,
    Tile,
    are_known,
    as_operand,
    as_tile,
    bounds_of,
    check,
    computed_by_launch,
    form_of,
    known_of,
    types_of,
)
from kernwright._trace import current, fail, fix, tracer

_PYTHON: dict[str, Callable[..., Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "//": operator.floordiv,
    "%": operator.mod, "**": operator.pow, "&": operator.and_, "|": operator.or_, "^": operator.xor,
    "<<": operator.lshift, ">>": operator.rshift, "==": operator.eq, "!=": operator.ne, "<": operator.lt,
    "<=": operator.le, "minimum": np.minimum, "maximum": np.maximum, "min": min, "max": max,
}  # fmt: skip
# The operators, by their names in the IR.
_OPCODES = {
    "+": "add", "-": "sub", "*": "mul", "/": "div", "//": "div", "%": "mod", "&": "and", "|": "or", "^": "xor",
    "<<": "shl", ">>": "shr", "==": "eq", "!=": "ne", "<": "lt", "<=": "le", "minimum": "min", "maximum": "max",
    "**": "pow",
}  # fmt: skip
_COMPARISONS = ("==", "!=", "<", "<=")
_BITWISE = ("&", "|", "^")
_CHOICES = ("minimum", "maximum", "min", "max")
_ROUNDED = ("+", "-", "*", "/", "//", "%", "**")
_WRAPPING = ("+", "-", "*", "<<", "**", "abs", "~")
_INT64 = limits(DType.int64)


def _result_type(name: str, a: Type, b: Type) -> Type:
    result = promote(a, b)
    if name in ("minimum", "maximum"):
        return result._replace(is_python=False)
    if name == "/" and result.rank < 2:
        return FLOAT if result.is_python else DOUBLE
    if result.rank == 2 and name in (*_BITWISE, "<<", ">>"):
        raise TypeError(f"`{name}` takes integers or bools, not {result}")
    if result.rank or name in (*_BITWISE, *_COMPARISONS, *_CHOICES):
        return result
    if not result.is_python and name == "-":
        raise TypeError("`-` does not take two bools; use ^, or convert one with .astype()")
    return INT if result.is_python else result if name in ("+", "*") else Type(DType.int8)


def _check_one_meaning(name: str, types: Types, is_tile: bool) -> None:
    """A value that has one of several types is held in the widest, where it would not wrap."""
    narrower = [each for each in types if each.rank < 2 and each.dtype is not holder(types)]
    is_unchecked = is_tile or holder(types) is DType.uint64
    if name in _WRAPPING and any(is_unchecked or each.rank == 0 or name in ("<<", "~") for each in narrower):
        fail(
            f"the result of `{name}` is {' or '.join(sorted(map(str, types)))}, depending on the path taken before; "
            "give its operand one type on each, with .astype()"
        )


def _has_axes(*operands: object) -> bool:
    return any(isinstance(each, Tile) and each.ndim for each in operands)


def _raw(name: str, a: Any, b: Any, dtype: DType, types: Types | None = None) -> Tile:
    value = tracer().arithmetic(_OPCODES.get(name, name), [converted(a, dtype), converted(b, dtype)])
    return Tile.of(value, types, common_sizes(value.shape, a, b))


def _in(types: Types, tile: Tile) -> Tile:
    return Tile.of(tracer().cast(tile._value, holder(types, tile.ndim > 0)), types, tile._sizes)


def _known(function: Callable[..., object], *operands: object) -> Any:
    # What fails here fails in the kernel too, if it gets there.
    with contextlib.suppress(ArithmeticError, ValueError), np.errstate(all="ignore"):
        return current().tape.step(function, *map(known_of, operands)) if are_known(*operands) else None


def binary(name: str, left: Operand, right: Operand) -> Tile:
    """`min` and `max` are Python's own, for integers and for what a launch knows."""
    a, b = as_operand(left), as_operand(right)
    pairs = list(itertools.product(types_of(a), types_of(b)))
    types = frozenset(_result_type(name, *pair) for pair in pairs)
    if are_known(a, b) and (any(each.rank == 2 for each in types) or name == "**"):
        return computed_by_launch(_PYTHON[name], a, b)
    a, b = aligned(a, b)
    if name in _COMPARISONS:
        return _compare(name, a, b, types)
    dtype, is_tile = holder(types), _has_axes(a, b)
    _check_one_meaning(name, types, is_tile)
    if name == "**":
        return _power(a, b, types)
    if dtype.is_float:
        return _checked_as_integer(name, _on_floats(name, a, b, types))
    if dtype is DType.boolean:
        result = _raw({"+": "|", "*": "&"}.get(name, name), a, b, dtype)
        return Tile.of(result._value, types, result._sizes, known=_known(_PYTHON[name], a, b))
    if is_tile or dtype is DType.uint64:
        return _raw(name, a, b, dtype, types)
    return _on_indices(name, a, b, types)


def extreme(name: str, left: Any, right: Any) -> Tile:
    """Python's min or max, which gives one of its operands as it is."""
    a, b = as_tile(left), as_tile(right)
    types = a._types | b._types
    if a.ndim or b.ndim:
        raise ValueError(f"{name}() cannot compare tiles; use kw.{name}imum")
    if are_known(left, right) and len(types) == 1:
        return binary(name, left, right)
    if all(each.rank == 1 and each.dtype is not DType.uint64 for each in types):
        index = binary(name, *(as_int(each) if isinstance(each, Tile) else int(each) for each in (left, right)))._held
        assert index.value is not None
        return Tile(replace(index, value=tracer().cast(index.value, holder(types)), types=types))
    takes_second = as_tile(binary("<", *((right, left) if name == "min" else (left, right))))
    return Tile.of(tracer().where(takes_second._value, *(converted(each, holder(types)) for each in (b, a))), types)


def _checked_as_integer(name: str, result: Tile) -> Tile:
    """On another path this float is an integer of NumPy's, which would overflow."""
    for dtype in sorted({each.dtype for each in result._types if each.rank == 1 and not each.is_python}, key=str):
        if name in _WRAPPING:
            real, (low, high) = Tile.of(converted(result, DType.float64)), limits(dtype)
            message = (
                f"depending on the path taken, `{name}` overflows {dtype}; convert its operand with float() on each"
            )
            check(~((real < low) | (real > high)), message)
    return result


def _on_floats(name: str, a: Any, b: Any, types: Types) -> Tile:
    # Beside a narrow float a Python number keeps float32's range and precision, and only the result is rounded.
    has_number = any(each.is_python for each in types_of(a) | types_of(b))
    dtype = holder(types, _has_axes(a, b))
    if dtype.itemsize < 4 and (name == "//" or (has_number and name in _ROUNDED)):
        dtype = DType.float32
    if FLOAT in types and name in ("/", "//", "%"):
        check(b != 0, "division by zero")
    if name != "//":
        return _in(types, _raw(name, a, b, dtype))
    # As Python does it. The floor of a rounded quotient would be one too many for 1 // 0.1.
    a, b = (Tile.of(converted(each, dtype), sizes=as_tile(each)._sizes) for each in (a, b))
    rest = a % b
    whole = where(abs(rest) == math.inf, -1, elementwise("rint", (a - rest) / b))
    return _in(types, where(b == 0, a / b, whole))


def _bounds(name: str, a: tuple[int, int], b: tuple[int, int]) -> tuple[int, int]:
    """Of the result, were it not to wrap."""
    if name == "%":
        return min(b[0] + 1, 0), max(b[1] - 1, 0)
    if name == "//" and b[0] < 1:
        return (-max(-a[0], a[1]), max(-a[0], a[1]))
    if name in _BITWISE:
        bits = max(each.bit_length() if each >= 0 else (~each).bit_length() for each in (*a, *b))
        has_no_sign = max(a[0], b[0]) >= 0 if name == "&" else min(a[0], b[0]) >= 0
        return 0 if has_no_sign else -(2**bits), 2**bits - 1
    if name in ("<<", ">>"):
        b = (min(max(b[0], 0), 64), 64 if b[0] < 0 else min(b[1], 64))
    corners = [_PYTHON[{"minimum": "min", "maximum": "max"}.get(name, name)](x, y) for x in a for y in b]
    return min(corners), max(corners)


def _check_int64(name: str, a: Tile, b: Tile, result: Tile) -> None:
    """Python's own integers never wrap."""
    if name in ("+", "-"):
        is_exact = ((a ^ result) & ((b if name == "+" else ~b) ^ result)) >= 0
    elif name == "<<":
        is_exact = (result >> b) == a
    else:
        size = as_float(a) * as_float(b) if name == "*" else as_float(a) / as_float(b)
        # A result that wrapped is 2^64 or more away from the true one.
        is_exact = abs(size - as_float(result)) < 2.0**62
    check(is_exact, "a Python integer here needs more than 64 bits; use np.int64, which wraps, or floats")


def _form(name: str, a: Any, b: Any, known: Any) -> Linear:
    x, y = (form_of(each if isinstance(each, Tile) else int(each)) for each in (a, b))
    if name in ("+", "-"):
        return x + y * (1 if name == "+" else -1)
    if name == "*" and not (x.factors and y.factors):
        return x * y.constant if x.factors else y * x.constant
    # The same expression gives the same unknown, so that x[i * n : i * n + 8] has a length of 8.
    unknown = Unknown(known.origins if known else None, (x, y) if name in ("minimum", "min") else ())
    return Linear(0, {current().unknowns.setdefault((name, x.key(), y.key()), unknown): 1})


def _on_indices(name: str, a: Any, b: Any, types: Types) -> Tile:
    """Integer scalars are on their way to offsets, so the kernel stops where NumPy would warn of an overflow."""
    narrowest = min((each.dtype for each in types), key=lambda dtype: limits(dtype)[1])
    for number, other in ((a, b), (b, a)):
        beside = [each.dtype for each in types_of(other) if each.rank == 1 and not each.is_python]
        if beside and INT in types_of(number):
            converted(number, min(beside, key=lambda dtype: limits(dtype)[1]))  # a Python integer must fit
    if INT in types and name in ("<<", ">>") and bounds_of(b)[0] < 0:
        check(b >= 0, "the count of a shift is {}", b)
    index = _raw(name, a, b, DType.int64)
    bounds = _bounds(name, bounds_of(a), bounds_of(b))
    low, high = limits(narrowest)
    if not _INT64[0] <= bounds[0] <= bounds[1] <= _INT64[1] and INT in types:
        _check_int64(name, Tile.of(converted(a, DType.int64)), Tile.of(converted(b, DType.int64)), index)
    wraps = False
    if not low <= bounds[0] <= bounds[1] <= high:
        wraps = name == "<<" or (narrowest is DType.int64 and INT not in types)
        if not wraps and narrowest is not DType.int64:
            message = f"`{name}` gives {{}}, which overflows {narrowest}; widen an operand, as in int(x[i])"
            check((index >= low) & (index <= high), message, index)
        bounds = (low, high) if wraps else (max(bounds[0], low), min(bounds[1], high))
    known = _known(_PYTHON[name], a, b)
    is_cut = wraps and narrowest is not DType.int64
    return Tile.of(
        tracer().cast(index._value, holder(types)),
        types,
        known=known,
        index=None if is_cut else index._value,
        bounds=bounds,
        form=None if is_cut else _form(name, a, b, known),
    )


def _compare_as_uint64(name: str, a: Any, b: Any) -> Tile:
    """No type holds both uint64 and what may be negative, which is less than any."""
    x, y = (each.astype(DType.uint64) if isinstance(each, Tile) else max(each, 0) for each in (a, b))
    result = _raw(name, x, y, DType.uint64)
    for side, holds_if_negative in ((a, name != "=="), (b, name == "!=")):
        if bounds_of(side)[0] < 0:
            result = result | (side < 0) if holds_if_negative else result & (side >= 0)
    return result


def _compare(name: str, a: Any, b: Any, types: Types) -> Tile:
    truths = frozenset(BOOL._replace(is_python=each.is_python) for each in types)
    integers = [each for each in (a, b) if not holder(types_of(each)).is_float]
    if len(integers) == 2 and any(holder(types_of(each)) is DType.uint64 for each in integers):
        result = _compare_as_uint64(name, a, b)
    else:
        dtype = holder(types, _has_axes(a, b))
        if len(integers) == 1:
            real = b if integers[0] is a else a
            if not _has_axes(real) or max(map(abs, bounds_of(integers[0]))) > 2**24:
                dtype = holder(types)  # float32 could not tell them apart
        elif integers:
            low, high = limits(dtype)
            if not _has_axes(a, b) or not all(low <= end <= high for each in (a, b) for end in bounds_of(each)):
                dtype = DType.int64
        result = _raw(name, a, b, dtype)
    return Tile.of(result._value, truths, result._sizes, known=_known(_PYTHON[name], a, b))


def _real_power(a: Any, exponent: Any, types: Types) -> Tile:
    if FLOAT in types:
        x, y = (Tile.of(converted(each, DType.float64)) for each in (a, exponent))
        check(~((x == 0) & (y < 0) & (y > -math.inf)), "zero cannot be raised to a negative power")
        check(
            ~((x < 0) & (x > -math.inf) & (elementwise("floor", y) < y)), "a negative number to this power is complex"
        )
    return _on_floats("**", a, exponent, types)


def _power(a: Any, exponent: Any, types: Types) -> Tile:
    """A constant exponent that is whole gives products, and one of 0.5 or -0.5 a root."""
    dtype = holder(types)
    if isinstance(exponent, Tile):
        if (known := exponent._held.known) and not holder(exponent._types).is_float:
            fix(known.origins)
        if dtype.is_float:
            return _real_power(a, exponent, types)
        if type(a) is int and a == 2:
            check(as_tile(exponent >= 0).all(), "an integer cannot be raised to a negative power; write 2.0**n")
            return binary("<<", 1, exponent)
        fail("an integer's exponent cannot depend on data or on a loop's index; convert the base to a float")
    if exponent not in (0.5, -0.5) and not float(exponent).is_integer():
        return _real_power(a, exponent, types)
    if exponent < 0 and not dtype.is_float:
        if INT not in types:
            raise ValueError("an integer cannot be raised to a negative power; convert it with .astype()")
        return binary("**", a, float(exponent))
    a = as_tile(a)
    if FLOAT in types:
        check(a != 0 if exponent < 0 else True, "zero cannot be raised to a negative power")
        check(~as_tile(a < 0) if exponent % 1 else True, "a negative number to this power is complex")
    if dtype.is_float:
        base = Tile.of(converted(a, holder(types | {Type(DType.float32)}, a.ndim > 0)), sizes=a._sizes)
    else:
        converted(exponent, dtype)  # it must fit
        base = Tile.of(converted(a, dtype), types, a._sizes, bounds=None if a.ndim else a._bounds)
    if exponent in (0.5, -0.5):
        return _in(types, elementwise("sqrt" if exponent > 0 else "rsqrt", base))
    result = base if exponent else where(base == base, 1, 1)
    for bit in bin(abs(int(exponent)))[3:]:
        result = result * result * base if bit == "1" else result * result
    return _in(types, 1 / result if exponent < 0 else result)


def unary(name: str, value: Operand) -> Tile:
    a = as_tile(value)
    function: Any = {"-": operator.neg, "+": operator.pos, "~": operator.invert, "abs": abs}[name]
    if are_known(a) and holder(a._types).is_float:
        return computed_by_launch(function, a)
    types = frozenset(INT if each == BOOL else each for each in a._types)
    dtype = holder(types, a.ndim > 0)
    if name == "~" and any(each.rank == 2 for each in types):
        raise TypeError(f"`~` takes integers or bools, not {a!r}")
    if name in ("-", "+") and any(each.rank == 0 for each in types):
        raise TypeError(f"`{name}` does not take a bool; use ~, or convert it with .astype()")
    _check_one_meaning(name, types, bool(a.ndim))
    if name == "+" or (name == "abs" and dtype is DType.boolean):
        return Tile.of(converted(a, dtype), types, a._sizes)
    if not a.ndim and dtype is not DType.boolean and not dtype.is_float and not is_unsigned(dtype):
        return 0 - a if name == "-" else a ^ -1 if name == "~" else binary("max", 0 - a, a)
    result = tracer().arithmetic({"-": "neg", "~": "not"}.get(name, name), [converted(a, dtype)])
    return Tile.of(result, types, a._sizes, known=_known(function, a))


def elementwise(name: str, tile: Tile) -> Tile:
    """A function from floats to floats."""
    result = tracer().arithmetic("sqrt" if name == "rsqrt" else name, [tile._value])
    return Tile.of(tracer().arithmetic("div", [1, result]) if name == "rsqrt" else result, tile._types, tile._sizes)


def without_nan(name: str, dtype: DType) -> str:
    """Only floats need fmin and fmax."""
    return name if dtype.is_float else {"fmin": "minimum", "fmax": "maximum"}.get(name, name)


def in_one_type(name: str, *operands: object) -> Tile:
    """An opcode on the type that NumPy would bring its operands to."""
    values = aligned(*map(as_operand, operands))
    types = promoted_types(values)
    dtype = holder(types, _has_axes(*values))
    name = without_nan(name, dtype)
    value = tracer().arithmetic(_OPCODES.get(name, name), [converted(each, dtype) for each in values])
    return Tile.of(value, types, common_sizes(value.shape, *values))


def promoted_types(operands: Iterable[object]) -> Types:
    """Of an array that is made from these."""
    types = frozenset([BOOL])
    for operand in operands:
        types = frozenset(itertools.starmap(promote, itertools.product(types, types_of(operand))))
    return frozenset(each._replace(is_python=False) for each in types)


def where(condition: Operand, a: Operand, b: Operand) -> Tile:
    mask, x, y = aligned(as_tile(condition), as_operand(a), as_operand(b))
    types = promoted_types((x, y))
    dtype = holder(types, _has_axes(mask, x, y))
    value = tracer().where(converted(mask, DType.boolean), *(converted(each, dtype) for each in (x, y)))
    return Tile.of(value, types, common_sizes(value.shape, mask, x, y))
