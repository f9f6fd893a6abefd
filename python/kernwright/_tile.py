"""Tiles and scalars, with NumPy's operators."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import kernwright
from kernwright._core import DType, Value
from kernwright._dtypes import as_dtype
from kernwright._linear import Linear, Unknown
from kernwright._trace import Origin, Retrace, fail, tracer

Axes = int | Sequence[int] | None
_UFUNCS = {
    "add": "+", "subtract": "-", "multiply": "*", "remainder": "%", "bitwise_and": "&", "bitwise_or": "|",
    "bitwise_xor": "^", "left_shift": "<<", "right_shift": ">>", "equal": "==", "not_equal": "!=",
    "less": "<", "less_equal": "<=",
}  # fmt: skip


class Tile:
    """A value of a kernel. Each axis has a static capacity and a run-time extent. A scalar has no axes."""

    def __init__(self, value: Value, origins: frozenset[Origin] | None = None, form: Linear | None = None) -> None:
        self._value = value
        self._origins = origins
        self._form = form or Linear(0, {Unknown(origins): 1})

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The capacities."""
        return tuple(self._value.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def extent(self, axis: int) -> "Tile":
        """How much of an axis holds data."""
        return Tile(tracer().extent(self._value, axis))

    def astype(self, dtype: object, mode: str | None = None, saturate: bool | None = None) -> "Tile":
        """`mode` is rint, round, floor, ceil, trunc, odd or hybrid."""
        return Tile(tracer().cast(self._value, as_dtype(dtype), mode, saturate))

    to = astype

    def view(self, dtype: object) -> "Tile":
        """The same bits as another type of the same size."""
        return Tile(tracer().bitcast(self._value, as_dtype(dtype)))

    def reshape(self, *shape: "Index | Sequence[Index]") -> "Tile":
        sizes = [static(size) for size in unpacked(shape)]
        if sizes.count(-1) == 1 and 0 not in sizes:
            sizes[sizes.index(-1)] = math.prod(self.shape) // -math.prod(sizes)
        return Tile(tracer().reshape(self._value, sizes))

    def item(self) -> "Tile":
        return self.reshape()

    def transpose(self, *axes: int | Sequence[int]) -> "Tile":
        return Tile(tracer().permute(self._value, unpacked(axes) or list(reversed(range(self.ndim)))))

    @property
    def T(self) -> "Tile":
        return self.transpose()

    @property
    def mT(self) -> "Tile":
        """With the last two axes swapped."""
        return self.transpose(*range(self.ndim - 2), -1, -2)

    def sum(self, axis: Axes = None, keepdims: bool = False) -> "Tile":
        return kernwright.sum(self, axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> "Tile":
        return kernwright.mean(self, axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> "Tile":
        return kernwright.max(self, axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> "Tile":
        return kernwright.min(self, axis, keepdims)

    def any(self, axis: Axes = None, keepdims: bool = False) -> "Tile":
        return kernwright.any(self, axis, keepdims)

    def all(self, axis: Axes = None, keepdims: bool = False) -> "Tile":
        return kernwright.all(self, axis, keepdims)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> "Tile":
        return kernwright.argmax(self, axis, keepdims)

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> "Tile":
        return kernwright.argmin(self, axis, keepdims)

    def cumsum(self, axis: int | None = None) -> "Tile":
        return kernwright.cumsum(self, axis)

    def __getitem__(self, key: object) -> "Tile":
        from kernwright._indexing import index_tile  # which needs this module

        return index_tile(self, key)

    def __setitem__(self, key: object, value: object) -> NoReturn:
        fail("a tile cannot be changed; make another with kw.where or kw.concatenate, or write to a kw.local")

    def __add__(self, other: "Operand") -> "Tile":
        return binary("+", self, other)

    def __radd__(self, other: "Operand") -> "Tile":
        return binary("+", other, self)

    def __sub__(self, other: "Operand") -> "Tile":
        return binary("-", self, other)

    def __rsub__(self, other: "Operand") -> "Tile":
        return binary("-", other, self)

    def __mul__(self, other: "Operand") -> "Tile":
        return binary("*", self, other)

    def __rmul__(self, other: "Operand") -> "Tile":
        return binary("*", other, self)

    def __mod__(self, other: "Operand") -> "Tile":
        return binary("%", self, other)

    def __rmod__(self, other: "Operand") -> "Tile":
        return binary("%", other, self)

    def __and__(self, other: "Operand") -> "Tile":
        return binary("&", self, other)

    def __rand__(self, other: "Operand") -> "Tile":
        return binary("&", other, self)

    def __or__(self, other: "Operand") -> "Tile":
        return binary("|", self, other)

    def __ror__(self, other: "Operand") -> "Tile":
        return binary("|", other, self)

    def __xor__(self, other: "Operand") -> "Tile":
        return binary("^", self, other)

    def __rxor__(self, other: "Operand") -> "Tile":
        return binary("^", other, self)

    def __lshift__(self, other: "Operand") -> "Tile":
        return binary("<<", self, other)

    def __rlshift__(self, other: "Operand") -> "Tile":
        return binary("<<", other, self)

    def __rshift__(self, other: "Operand") -> "Tile":
        return binary(">>", self, other)

    def __rrshift__(self, other: "Operand") -> "Tile":
        return binary(">>", other, self)

    def __truediv__(self, other: "Operand") -> "Tile":
        return divide(self, other)

    def __rtruediv__(self, other: "Operand") -> "Tile":
        return divide(other, self)

    def __floordiv__(self, other: "Operand") -> "Tile":
        return floor_divide(self, other)

    def __rfloordiv__(self, other: "Operand") -> "Tile":
        return floor_divide(other, self)

    def __matmul__(self, other: "Tile") -> "Tile":
        return kernwright.matmul(self, other)

    def __eq__(self, other: "Operand") -> "Tile":  # type: ignore[override]
        return binary("==", self, other)

    def __ne__(self, other: "Operand") -> "Tile":  # type: ignore[override]
        return binary("!=", self, other)

    def __lt__(self, other: "Operand") -> "Tile":
        return binary("<", self, other)

    def __le__(self, other: "Operand") -> "Tile":
        return binary("<=", self, other)

    def __gt__(self, other: "Operand") -> "Tile":
        return binary("<", other, self)

    def __ge__(self, other: "Operand") -> "Tile":
        return binary("<=", other, self)

    def __pow__(self, exponent: float) -> "Tile":
        return kernwright.power(self, exponent)

    def __neg__(self) -> "Tile":
        return binary("-", 0, self) if is_index(self) else unary("-", self)

    def __pos__(self) -> "Tile":
        return self

    def __abs__(self) -> "Tile":
        return unary("abs", self)

    def __invert__(self) -> "Tile":
        return unary("~", self)

    def __array_ufunc__(self, ufunc: Callable[..., object], method: str, *inputs: "Operand", **options: object) -> Any:  # noqa: ANN401
        name = ufunc.__name__
        if method == "__call__" and not options:
            if name in _UFUNCS:
                return binary(_UFUNCS[name], *inputs)
            if name in ("greater", "greater_equal"):
                return binary("<" if name == "greater" else "<=", *reversed(inputs))
            function = {"divide": divide, "floor_divide": floor_divide, "absolute": abs}.get(name)
            if callable(function := function or getattr(kernwright, name, None)):
                return function(*inputs)
        fail(f"numpy.{name} cannot take a tile; use the functions of kernwright")

    def __array__(self, *_: object, **__: object) -> NoReturn:
        fail("this function of NumPy cannot take a tile; use the one of kernwright")

    def __iter__(self) -> NoReturn:
        fail("Python cannot iterate over a tile; index it in a loop over range()")

    def __bool__(self) -> NoReturn:
        if self.shape:
            fail(f"{self!r} has many truth values; use kw.where, & and |, or .any() and .all()")
        fail(
            "Python cannot test a run-time value here; write an `if` or a conditional expression in a kernel or in a "
            "`def` whose source is in a file, or use kw.where. "
            "For `while`, write `for` over a range with an `if` inside"
        )

    def __index__(self) -> int:
        if self._origins is None:
            fail(
                "Python needs a number here, but this value is known only at run time; "
                "if it is a loop's index, write kw.unroll() in place of range()"
            )
        raise Retrace(self._origins)

    def __float__(self) -> float:
        return self.__index__()

    def __repr__(self) -> str:
        return f"<run-time {self.dtype}{list(self.shape) or ''}>"


class Undefined(Tile):
    """Stands for a variable that has no one value after a run-time loop or branch."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        fail(self.reason)

    def __repr__(self) -> str:
        return f"<undefined: {self.reason}>"


Operand: TypeAlias = Tile | float
Index: TypeAlias = Tile | int


def unpacked(items: Sequence[Any]) -> list[Any]:
    """f(1, 2) or f((1, 2))."""
    return list(items[0] if len(items) == 1 and isinstance(items[0], Sequence) else items)


def static(number: object) -> int:
    if not hasattr(number, "__index__"):
        fail(f"an integer is needed here, not {number!r}")
    return operator.index(number)


def term(operand: object) -> Value | float:
    if isinstance(operand, Tile):
        return operand._value
    if isinstance(operand, int | float):
        return operand
    if isinstance(operand, kernwright.Ref):
        fail("a tensor is not a tile; load from it, as in x[i : i + 8, :] or x[...]")
    if getattr(operand, "ndim", None) == 0 and hasattr(operand, "item"):
        return term(operand.item())
    fail(f"a kernel cannot compute with a {type(operand).__name__}; pass an array to it as an argument")


def as_tile(operand: Operand) -> Tile:
    return operand if isinstance(operand, Tile) else Tile(tracer().copy(term(operand)))


def is_index(operand: object) -> bool:
    return type(operand) is int or (isinstance(operand, Tile) and operand.dtype == DType.int64 and not operand.shape)


def form_of(index: Index) -> Linear:
    return index._form if isinstance(index, Tile) else Linear(static(index))


def _origins_of(*operands: Operand) -> frozenset[Origin] | None:
    found = [operand._origins for operand in operands if isinstance(operand, Tile)]
    return None if None in found or not found else frozenset(origin for each in found for origin in each or ())


def unary(name: str, a: Operand) -> Tile:
    a = as_tile(a)
    return Tile(tracer().unary(name, a._value), a._origins)


def binary(name: str, a: Operand, b: Operand) -> Tile:
    if not isinstance(a, Tile) and not isinstance(b, Tile):
        a = as_tile(a)
    value = tracer().binary(name, term(a), term(b))
    origins = _origins_of(a, b)
    form = None
    if is_index(a) and is_index(b):
        x, y = (each._form if isinstance(each, Tile) else Linear(int(each)) for each in (a, b))
        if name in ("+", "-"):
            form = x + y * (1 if name == "+" else -1)
        elif name == "*" and not (x.factors and y.factors):
            form = x * y.constant if x.factors else y * x.constant
        elif name == "minimum":
            form = Linear(0, {Unknown(origins, (x, y)): 1})
    return Tile(value, origins, form)


def as_float(operand: Operand) -> Tile:
    tile = as_tile(operand)
    return tile if tile.dtype.is_float else Tile(tile.astype(DType.float32)._value, tile._origins)


def divide(a: Operand, b: Operand) -> Tile:
    if isinstance(b, Tile) and b.dtype.is_float:
        return binary("/", a, b)
    return binary("/", as_float(a), b)


def floor_divide(a: Operand, b: Operand) -> Tile:
    quotient = binary("/", a, b)
    if not quotient.dtype.is_float:
        return quotient
    # As Python does it. The floor of a rounded quotient would be one too many for 1 // 0.1.
    rest = binary("%", a, b)
    whole = kernwright.where(abs(rest) == math.inf, -1, unary("rint", (a - rest) / b))
    return Tile(kernwright.where(binary("==", b, 0), quotient, whole)._value, quotient._origins)
