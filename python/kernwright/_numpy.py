"""NumPy's functions in a kernel. On tiles they become ours, and on constants the pure ones run as they are."""

import ast
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kernwright import _functions, _methods, _reductions  # noqa: F401 (the tables below call methods of tiles)
from kernwright._casts import as_float, assigned, named_type
from kernwright._core import Reducer
from kernwright._dtypes import DOUBLE, holder
from kernwright._objects import TRACED, call_pure, expose, iterate
from kernwright._operators import binary
from kernwright._refs import Ref
from kernwright._tile import Array, Tile, are_known, as_operand, as_tile, computed_by_launch, types_of
from kernwright._trace import current, fail


def _array(value: Any) -> Tile:
    """NumPy's functions give its own types, also for Python's numbers."""
    tile = as_tile(value)
    return tile if tile.ndim else tile._rearranged(tile._value, ())


def _operator(kind: type) -> Callable[..., Any]:
    def apply(a: Any, b: Any) -> Tile:
        a, b = as_operand(a), as_operand(b)
        are_numbers = all(each.is_python for each in types_of(a) | types_of(b))
        return binary(kind, _array(a) if are_numbers else a, b)  # type: ignore[no-any-return]

    return apply


def _logical(kind: type) -> Callable[..., Any]:
    return lambda a, b: binary(kind, as_tile(a).astype(bool), as_tile(b).astype(bool))


def _sign(a: Any) -> Tile:
    a = _array(a)
    return _functions.where(a == a, (a > 0).astype(a.dtype) - (a < 0).astype(a.dtype), a)


def _fmod(a: Any, b: Any) -> Tile:
    rest = _functions.rem(a, b)
    return rest if holder(rest._types).is_float else rest * (as_tile(b) != 0)


def _ufunc_methods(ufunc: Any) -> dict[object, Callable[..., Tile]]:
    def reduce(array: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
        return _reductions.reduce(ufunc, array, axis, keepdims)

    return {
        ufunc.reduce: reduce,
        ufunc.accumulate: lambda array, axis=0: _reductions.scan(ufunc, array, axis),
    }


def _copy(value: Any, dtype: object = None) -> Tile:
    return _array(value).copy() if dtype is None else _array(value).astype(dtype)


def _full(shape: Any, fill_value: Any, dtype: object = None) -> Tile:
    return _functions.full(shape, fill_value, dtype)


def _reduction(function: Callable[..., Tile]) -> Callable[..., Tile]:
    """NumPy's third argument is not keepdims."""
    return lambda a, axis=None, **named: function(a, axis, **named)


def _update(combine: str) -> Callable[..., None]:
    def at(tensor: Any, key: object, value: Any) -> None:
        if not isinstance(tensor, Ref):
            fail("`.at` needs a tensor; for a tile, use kw.scatter")
        tensor.update(key, value, combine)

    return at


_SAME = (
    "abs", "isnan", "minimum", "maximum", "where", "matmul", "broadcast_to", "expand_dims", "take_along_axis", "dot",
    "fmin", "fmax",
)  # fmt: skip
_REDUCTIONS = (
    "sum",
    "mean",
    "var",
    "std",
    "max",
    "min",
    "any",
    "all",
    "argmax",
    "argmin",
    "cumsum",
    "nanmax",
    "nanmin",
)
_OPERATORS = {
    "add": ast.Add, "subtract": ast.Sub, "multiply": ast.Mult, "divide": ast.Div, "floor_divide": ast.FloorDiv,
    "remainder": ast.Mod, "power": ast.Pow, "bitwise_and": ast.BitAnd, "bitwise_or": ast.BitOr,
    "bitwise_xor": ast.BitXor,
    "left_shift": ast.LShift, "right_shift": ast.RShift, "equal": ast.Eq, "not_equal": ast.NotEq, "less": ast.Lt,
    "less_equal": ast.LtE, "greater": ast.Gt, "greater_equal": ast.GtE,
}  # fmt: skip
# These give tiles whatever they are given, since their results are there to be added to.
_MAKERS: dict[object, Callable[..., Any]] = {
    np.zeros: lambda shape, dtype=DOUBLE: _full(shape, 0, dtype),
    np.empty: lambda shape, dtype=DOUBLE: _full(shape, 0, dtype),
    np.ones: lambda shape, dtype=DOUBLE: _full(shape, 1, dtype),
    np.full: _full,
    np.zeros_like: _functions.zeros_like,
    np.empty_like: _functions.zeros_like,
    np.ones_like: lambda a, dtype=None: _functions.full_like(a, 1, dtype),
    np.full_like: lambda a, fill_value, dtype=None: _functions.full_like(a, fill_value, dtype),
}
_ON_TILES: dict[object, Callable[..., Any]] = {
    **{getattr(np, name): getattr(_functions, name) for name in _SAME},
    **{getattr(np, name): function for name, function in _functions.FLOAT_FUNCTIONS.items() if hasattr(np, name)},
    **{getattr(np, name): _operator(kind) for name, kind in _OPERATORS.items()},
    **{getattr(np, name): _reduction(getattr(_reductions, name)) for name in _REDUCTIONS},
    **{method: ours for name in Reducer.__members__ for method, ours in _ufunc_methods(getattr(np, name)).items()},
    np.fmod: _fmod,
    np.amax: _reduction(_reductions.max),
    np.amin: _reduction(_reductions.min),
    np.sort: lambda a, axis=-1, kind=None: _reductions.sort(a, axis),
    np.argsort: lambda a, axis=-1, kind=None: _reductions.argsort(a, axis),
    np.concatenate: lambda arrays, axis=0: _functions.concatenate(list(iterate(arrays)), axis),
    np.stack: lambda arrays, axis=0: _functions.stack(list(iterate(arrays)), axis),
    np.clip: lambda a, a_min, a_max: _functions.clip(a, a_min, a_max),
    np.arange: _functions.arange,
    np.round: _functions.FLOAT_FUNCTIONS["rint"],
    np.negative: lambda a: -_array(a),
    np.invert: lambda a: ~_array(a),
    np.sign: _sign,
    np.square: lambda a: _array(a) * _array(a),
    np.isinf: lambda a: abs(as_float(a)) == math.inf,
    np.isfinite: lambda a: abs(as_float(a)) < math.inf,
    np.logical_and: _logical(ast.BitAnd),
    np.logical_or: _logical(ast.BitOr),
    np.logical_xor: _logical(ast.BitXor),
    np.logical_not: lambda a: ~as_tile(a).astype(bool),
    np.outer: lambda a, b: as_tile(a).ravel()[:, None] * as_tile(b).ravel(),
    np.swapaxes: lambda a, axis1, axis2: as_tile(a).swapaxes(axis1, axis2),
    np.count_nonzero: lambda a, axis=None: as_tile(a).astype(bool).sum(axis),
    np.reshape: lambda a, shape: (a if isinstance(a, Ref) else as_tile(a)).reshape(shape),
    np.transpose: lambda a, axes=(): as_tile(a).transpose(axes),
    np.array: _copy,
    np.copy: lambda a: _copy(a),
    np.shape: lambda a: (a if isinstance(a, Array) else as_tile(a)).shape,
    np.ndim: lambda a: len((a if isinstance(a, Array) else as_tile(a)).shape),
    np.add.at: _update("add"),
    np.multiply.at: _update("multiply"),
    np.minimum.at: _update("minimum"),
    np.maximum.at: _update("maximum"),
}
_ON_CONSTANTS = {
    np.asarray, np.linspace, np.eye, np.tri, np.tril, np.triu, np.outer, np.prod, np.cumprod, np.diff, np.repeat,
    np.tile, np.flip, np.roll, np.issubdtype, np.result_type, np.promote_types, np.can_cast, np.isscalar,
    np.array_equal, np.isclose, np.allclose, np.hanning, np.hamming, np.convolve,
}  # fmt: skip


def _holds_traced(value: object) -> bool:
    return isinstance(value, TRACED) or (isinstance(value, list | tuple) and any(map(_holds_traced, value)))


def _scalar(cls: type, value: Any) -> Tile:
    """np.float32(value), say."""
    if are_known(value):
        return computed_by_launch(cls, value)
    tile, type_ = as_tile(value), named_type(cls, is_scalar=True)
    return assigned(tile, type_.dtype) if any(each.is_python for each in tile._types) else tile.astype(cls)


def call_numpy(function: Any, /, *arguments: Any, **named: Any) -> Any:
    """NotImplemented for a function that a kernel may not call."""
    values = (*arguments, *named.values())
    is_scalar_type = isinstance(function, type) and issubclass(function, np.generic)
    is_ufunc = isinstance(function, np.ufunc)
    if "out" in named or (is_ufunc and len(arguments) > function.nin):
        fail("`out` is not supported in a kernel; assign the result")
    is_maker = function in _MAKERS or (function in (np.arange, np.array) and current().lessons.has_no_constant_arrays)
    if not is_maker and not _holds_traced(values):
        is_pure = is_ufunc or is_scalar_type or function in _ON_CONSTANTS or function in _ON_TILES
        return call_pure(function, *arguments, **named) if is_pure and function.__name__ != "at" else NotImplemented
    if is_ufunc and not named and are_known(*arguments):
        return computed_by_launch(function, *arguments)
    ours = functools.partial(_scalar, function) if is_scalar_type else _MAKERS.get(function) or _ON_TILES.get(function)
    if ours is None:
        fail(f"numpy.{function.__name__} cannot take a tile; the manual lists the functions that can")
    if not expose(values):
        fail(f"numpy.{function.__name__} is given something that a kernel cannot compute with")
    try:
        return ours(*arguments, **named)
    except TypeError as error:
        if error.__traceback__ and not error.__traceback__.tb_next:
            fail(f"numpy.{function.__name__} does not take these arguments in a kernel")
        raise
