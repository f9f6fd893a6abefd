"""Tiles and scalars, and what the tracer knows of each. _methods gives them NumPy's operators and methods."""

import copy
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from kernwright._aliases import Memory, Slice
from kernwright._core import DType, Value
from kernwright._dtypes import INT, Type, Types, holder, limits, type_of_number
from kernwright._guards import Known, Origin
from kernwright._linear import Linear, Unknown
from kernwright._places import Place
from kernwright._trace import Retrace, current, fail, fix, is_tracing, tracer, use_float64

if TYPE_CHECKING:
    from kernwright._methods import ArrayMethods, TileMethods
else:
    ArrayMethods = TileMethods = object

Axes = int | Sequence[int] | None
# An extent: a constant, or one that follows from the arguments, or one that only the running kernel knows.
Size: TypeAlias = int | Known | None
_MOST_CONSTANTS = 1024


@dataclass(frozen=True, eq=False)
class State:
    """What a tile holds. An operation in place gives the tile another."""

    # None for a scalar that a launch computes, until the kernel needs it.
    value: Value | None
    types: Types
    capacities: tuple[int, ...] = ()
    sizes: tuple[Size, ...] = ()
    known: Known | None = None
    # For an integer scalar: the same as int64, the least and the greatest that it can be, and it as a sum.
    index: Value | None = None
    bounds: tuple[int, int] | None = None
    form: Linear | None = None
    # For the extent of an axis.
    capacity: int | None = None
    # After a run-time loop or branch, its variable may hold None instead, or nothing at all.
    is_present: Value | None = None
    is_assigned: Value | None = None


@dataclass(frozen=True, eq=False)
class Unusable:
    """The state of a variable that has no one value after a run-time loop or branch."""

    reason: str
    # It would have a value if these were constants, or if the paths that assign to this variable were noted.
    origins: frozenset[Origin] = frozenset()
    variable: str | None = None

    def refuse(self) -> NoReturn:
        partly_assigned = current().lessons.partly_assigned
        if self.variable and self.variable not in partly_assigned:
            partly_assigned.add(self.variable)
            raise Retrace
        if self.origins:
            fix(self.origins)
        fail(self.reason)


class Array(ArrayMethods):
    """What tiles and tensors have in common. A tensor is loaded whole for these."""

    __array_ufunc__ = None

    def __getitem__(self, key: object) -> "Tile":
        raise NotImplementedError

    @property
    def shape(self) -> tuple["Index", ...]:
        raise NotImplementedError

    @property
    def size(self) -> "Index":
        return math.prod(self.shape)

    def copy(self) -> "Tile":
        """It shares memory with nothing, so it can be changed in place, and outlasts a store."""
        tile = as_tile(self)
        return Tile.of(tile._value, tile._types, tile._sizes) if tile._buffers() else tile

    def ravel(self) -> "Tile":
        return as_tile(self).reshape(-1)

    def flatten(self) -> "Tile":
        return self.ravel().copy()

    def transpose(self, *axes: int | Sequence[int]) -> "Tile":
        tile = as_tile(self)
        order = [checked_axis(axis, tile.ndim) for axis in unpacked(axes)] or list(reversed(range(tile.ndim)))
        if not order:
            return tile
        return tile._rearranged(tracer().permute(tile._value, order), [tile._sizes[axis] for axis in order])

    @property
    def T(self) -> "Tile":
        return self.transpose()

    @property
    def mT(self) -> "Tile":
        """With the last two axes swapped."""
        return self.transpose(*range(as_tile(self).ndim - 2), -1, -2)

    def swapaxes(self, first: int, second: int) -> "Tile":
        order = list(range(as_tile(self).ndim))
        first, second = checked_axis(first, len(order)), checked_axis(second, len(order))
        order[first], order[second] = second, first
        return self.transpose(order)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        fail("this function of NumPy cannot take a tile or a tensor; use the one of kernwright")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        return static(self.shape[0])

    def __iter__(self) -> Iterator["Tile"]:
        return (self[position] for position in range(len(self)))


class Tile(Array, TileMethods):
    """A value of a kernel. Each axis has a static capacity and a run-time extent. A scalar has no axes."""

    def __init__(self, state: State | Unusable) -> None:
        self._state = state
        self._made = current().now()
        # The buffers that NumPy might hold it in, and the parts of tensors that it might be.
        self._memories: tuple[Memory, ...] = ()
        self._slices: tuple[Slice, ...] = ()

    @classmethod
    def of(cls, value: Value, types: Types | None = None, sizes: Sequence[Size] | None = None, **facts: Any) -> "Tile":
        capacities = tuple(value.shape)
        sizes = (None,) * len(capacities) if sizes is None else tuple(sizes)
        if not capacities and types and holder(types) is DType.float64:
            value = tracer().cast(value, DType.float64)
        if not capacities and not facts.get("form") and not value.dtype.is_float:
            facts["form"] = Linear(0, {Unknown(known.origins if (known := facts.get("known")) else None): 1})
        return cls(State(value, types or frozenset([Type(value.dtype)]), capacities, sizes, **facts))

    @property
    def _held(self) -> State:
        if isinstance(self._state, Unusable):
            self._state.refuse()
        return self._state

    @property
    def _types(self) -> Types:
        return self._used.types

    @property
    def _sizes(self) -> tuple[Size, ...]:
        return self._held.sizes

    @property
    def _capacities(self) -> tuple[int, ...]:
        return self._held.capacities

    @property
    def _used(self) -> State:
        state = self._held
        if state.is_present is not None:
            tracer().require(state.is_present, "a value that is used here is None", [])
        return state

    @property
    def _value(self) -> Value:
        state = self._used
        for each in self._slices:
            each.note_use()
        return passed_at_launch(state) if state.value is None else state.value

    @property
    def _element(self) -> Value:
        """In the type that a tile would hold it in."""
        value = self._value
        return tracer().cast(value, holder(self._types, is_tile=True)) if value.dtype is DType.float64 else value

    @property
    def _bounds(self) -> tuple[int, int]:
        return self._held.bounds or limits(holder(self._held.types))

    def _assumed_present(self) -> "Tile":
        """The same value, whatever it holds on the paths where it is None."""
        tile = copy.copy(self)
        tile._state = replace(self._held, is_present=None)
        return tile

    def _buffers(self) -> tuple[Memory, ...]:
        if not self._memories and self._capacities:
            self._share((Memory(made=self._made),))
        return self._memories

    def _share(self, memories: tuple[Memory, ...], slices: tuple[Slice, ...] = ()) -> "Tile":
        self._memories, self._slices = memories, slices
        for memory in memories:
            memory.tiles[id(self)] = self
        return self

    def _as_view_of(self, other: "Tile") -> "Tile":
        return self._share(other._buffers(), other._slices) if self._capacities else self

    def _rearranged(self, value: Value, sizes: Sequence[Size] | None) -> "Tile":
        """Its elements in another shape."""
        types = frozenset(each._replace(is_python=False) for each in self._types)
        return Tile.of(value, types, sizes)._as_view_of(self)

    def _overwrite(self, new: "Tile") -> None:
        """An operation in place. Every name for this tile sees it, and views of it can no longer be used."""
        for memory in self._buffers():
            if memory.name and not memory.is_input:
                fail(
                    f"this is a slice of `{memory.name}`, so NumPy would change the tensor; to do that, assign to "
                    f"{memory.name}[...], and otherwise add .copy() to the slice, or write `a = a + b`"
                )
            for other in list(memory.tiles.values()):
                if other is not self:
                    reason = (
                        f"in NumPy this may share memory with the tile that line {current().line.number} changes in "
                        "place; use .copy(), or write `a = a + b` there"
                    )
                    other._place().write(Unusable(reason))
        self._place().write(replace(new._held, value=new._value, sizes=self._sizes))

    def _place(self) -> Place:
        return Place(self, "_state", self._made, "a tile that is changed in place")

    @property
    def dtype(self) -> DType:
        dtypes = {each.dtype for each in self._types if not each.is_python} or {holder(self._types)}
        if len(dtypes) > 1:
            fail(f"its type depends on the path taken: {self!r}; convert it with .astype() on each")
        return dtypes.pop()

    @property
    def ndim(self) -> int:
        return len(self._capacities)

    @property
    def shape(self) -> tuple["Index", ...]:
        """As in NumPy, so at the edge of a tensor it is less than the capacities."""
        return tuple(map(self.extent, range(self.ndim)))

    def capacity(self, axis: int) -> int:
        """The most that an axis can hold."""
        return self._capacities[checked_axis(axis, self.ndim)]

    def extent(self, axis: int) -> "Index":
        """How much of an axis holds data."""
        size, capacity = self._sizes[checked_axis(axis, self.ndim)], self.capacity(axis)
        if isinstance(size, int):
            return size
        value = self._used.value
        assert value is not None
        form = Linear(0, {Unknown(size.origins if size else None, (Linear(capacity),)): 1})
        facts: dict[str, Any] = {"known": size, "bounds": (0, capacity), "form": form, "capacity": capacity}
        return Tile.of(tracer().extent(value, axis), frozenset([INT]), **facts)

    def bit_length(self) -> "Tile":
        if not are_known(self):
            fail("bit_length() takes constants, sizes and scalar arguments, but not this run-time value")
        return computed_by_launch(int.bit_length, self)

    def _as_constant(self, advice: str) -> int:
        state = self._used
        if state.known:
            fix(state.known.origins)
        if state.capacity is None:
            fail(advice)
        message = "Python needs a constant here, but at an edge the tile holds {} of its {}; use .capacity(axis)"
        tracer().require(term(self == state.capacity), message, [self._value, state.capacity])
        return state.capacity

    def __bool__(self) -> bool:
        if self.ndim:
            fail(f"{self!r} has many truth values; use kw.where, & and |, or .any() and .all()")
        return bool(
            self._as_constant(
                "Python cannot test a run-time value here; write an `if`, a conditional expression or kw.where"
            )
        )

    def __index__(self) -> int:
        return self._as_constant(
            "Python needs a number here, but this value is known only at run time; "
            "if it is a loop's index, write kw.unroll() in place of range()"
        )

    def __float__(self) -> float:
        return float(self.__index__())

    def __hash__(self) -> int:
        return hash(self.__index__())

    def __format__(self, specification: str) -> str:
        message = current().shown if is_tracing() else ([], 0)
        if message is None:
            return format(self.__index__(), specification)
        shown, most = message
        if len(shown) < most and isinstance(self._state, State) and self._state.form:
            shown.append(tracer().cast(self._value, DType.int64))
            return "{}"
        return repr(self)

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        state = self._state
        if isinstance(state, Unusable):
            return "<no one value>"
        return f"<run-time {' or '.join(sorted(map(str, state.types)))}{list(state.capacities) or ''}>"


Operand: TypeAlias = Array | float
Index: TypeAlias = Tile | int


def passed_at_launch(state: State, name: str = "") -> Value:
    trace = current()
    assert state.known is not None
    dtype = holder(state.types)
    # A launch passes integers as int64, and the cast below gives a uint64 its bits back.
    known = trace.tape.step(np.uint64.view, state.known, np.int64) if dtype is DType.uint64 else state.known
    if known not in trace.computed:
        passed = DType.float64 if dtype.is_float else dtype if dtype is DType.boolean else DType.int64
        trace.computed[known] = tracer().scalar(name or f"computed.{len(trace.computed)}", passed)
    return tracer().cast(trace.computed[known], dtype)


def computed_by_launch(function: Callable[..., object], *operands: object) -> "Tile":
    """For operands that are constants, or follow from the arguments. Python does it, so it is exactly Python's."""
    tape = current().tape
    known = tape.guarded_step(function, *map(known_of, operands))
    type_ = type_of_number(known.value)
    if type_ is None:
        fix(known.origins)
    tape.expect_type(known)
    form = None if type_.dtype.is_float else Linear(0, {Unknown(known.origins): 1})
    return Tile(State(None, frozenset([type_]), known=known, form=form))


def known_of(operand: object) -> object:
    """What a launch knows of it, or None."""
    return operand._held.known if isinstance(operand, Tile) else operand if type_of_number(operand) else None


def are_known(*operands: object) -> bool:
    return any(isinstance(each, Tile) for each in operands) and all(known_of(each) is not None for each in operands)


def unpacked(items: Sequence[Any]) -> list[Any]:
    """f(1, 2) or f((1, 2))."""
    return list(items[0] if len(items) == 1 and isinstance(items[0], Sequence) else items)


def static(number: object) -> int:
    if not hasattr(number, "__index__"):
        fail(f"an integer is needed here, not {number!r}")
    return operator.index(number)


def checked_axis(axis: object, rank: int) -> int:
    if not -rank <= static(axis) < rank:
        fail(f"there is no axis {axis} among {rank} axes")
    return static(axis) % rank


def as_operand(value: object) -> Any:
    """A tile, or a number of Python's or of NumPy's."""
    if isinstance(value, Tile) or type_of_number(value):
        return value
    if isinstance(value, Array):
        return value[...]
    if value is None or isinstance(value, str):
        raise TypeError(f"a number or a tile is needed here, not {value!r}")
    if isinstance(value, list | tuple) and value:
        return Tile._stack(value)
    if isinstance(value, np.ndarray) and 0 < value.size <= _MOST_CONSTANTS:
        if value.ndim and value.dtype == np.float64:
            use_float64()
        return as_operand(list(value) if value.ndim else value[()])
    if isinstance(value, np.generic):
        fail(f"a kernel has no type {value.dtype}; its types are {', '.join(map(str, DType))}")
    fail(f"a kernel cannot compute with this {type(value).__name__}; pass an array to it as an argument")


def types_of(operand: object) -> Types:
    """For what as_operand gives."""
    return operand._types if isinstance(operand, Tile) else frozenset([type_of_number(operand) or INT])


def constant(number: Any, dtype: DType, advice: str = "convert it to a float") -> Value:
    """A number must fit an integer type."""
    if dtype.is_float:
        return tracer().cast(tracer().full(DType.float64, [], float(number)), dtype)
    whole = bool(number) if dtype is DType.boolean else int(number)
    if not limits(dtype)[0] <= whole <= limits(dtype)[1]:
        raise OverflowError(f"{number} does not fit {dtype}; {advice}")
    if whole > limits(DType.int64)[1]:  # the tracer takes int64, whose bits the cast keeps
        return tracer().cast(tracer().full(DType.int64, [], whole - 2**64), dtype)
    return tracer().full(dtype, [], whole)


def as_tile(value: object) -> Tile:
    operand = as_operand(value)
    if isinstance(operand, Tile):
        return operand
    types = types_of(operand)
    bounds = None if holder(types).is_float else (int(operand), int(operand))
    return Tile.of(constant(operand, holder(types)), types, bounds=bounds)


def term(value: object) -> Value | float:
    """For an offset, a size or a condition."""
    operand = as_operand(value)
    if isinstance(operand, Tile):
        return operand._used.index or operand._value
    if isinstance(operand, int) and not -(2**63) <= operand < 2**63:
        fail(f"{operand} does not fit 64 bits")
    return operand.item() if isinstance(operand, np.generic) else operand  # type: ignore[no-any-return]


def form_of(index: object) -> Linear:
    if not isinstance(index, Tile):
        return Linear(static(index))
    form = index._held.form
    if form is None:
        fail(f"an integer is needed here, not {index!r}")
    return form


def bounds_of(index: object) -> tuple[int, int]:
    return index._bounds if isinstance(index, Tile) else (int(index), int(index))  # type: ignore[call-overload]


def check(condition: "Tile | bool", message: str, *values: object) -> None:
    """Stops the launch unless it holds."""
    if condition is not True:
        tracer().require(term(condition), message, list(map(term, values)))
