"""What a rewritten function calls. Each `for` and `if` runs as Python would, or is recorded to run with the kernel."""

import builtins
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, cast

from kernwright import _functions
from kernwright._captures import is_library
from kernwright._core import DType, Value, casts_exactly
from kernwright._dtypes import dtype_of_number
from kernwright._ranges import Range, run_time_range
from kernwright._refs import Ref, Refs
from kernwright._rewrite import PREFIX, rewritten
from kernwright._spans import Span
from kernwright._tile import Tile, Undefined, term
from kernwright._trace import called, fail, tracer, users_line

Variables = Mapping[str, object]
_CONTAINER_DEPTH = 3


def _is_tile(value: object) -> bool:
    return isinstance(value, Tile) and not isinstance(value, Undefined)


def _converted(value: object, dtype: DType, shape: Iterable[int]) -> Value | None:
    """`value` in that type, if it loses nothing there."""
    if isinstance(value, int | float):
        fits = not list(shape) and (
            dtype.is_float or (dtype_of_number(value) == DType.boolean) == (dtype == DType.boolean)
        )
        return tracer().full(dtype, [], value) if fits and (dtype.is_float or isinstance(value, int)) else None
    if (
        isinstance(value, Tile)
        and _is_tile(value)
        and value.shape == tuple(shape)
        and casts_exactly(value.dtype, dtype)
    ):
        return value.astype(dtype)._value
    return None


def _contents(value: object, depth: int = _CONTAINER_DEPTH) -> list[object]:
    """An object with those that it holds, to notice a change in any."""
    held: Iterable[object] = ()
    if isinstance(value, dict):
        held = [*value, *value.values()]
    elif isinstance(value, list | tuple | set):
        held = value
    elif not is_library(value) and not is_library(type(value)):
        held = getattr(value, "__dict__", {}).values()
    return [value, *(inner for item in (held if depth else ()) for inner in _contents(item, depth - 1))]


class _Statement:
    """`assigned` are the variables that its bodies assign to. After each step, the function takes over `updates`."""

    kind: str

    def __init__(self, is_recorded: bool, assigned: tuple[str, ...], variables: Variables) -> None:
        self.is_recorded = is_recorded
        self.updates: dict[str, object] = {}
        if is_recorded:
            self.where = f"the run-time `{self.kind}` at line {users_line()[1]}"
            self.before = {
                name: variables.get(name, self.undefined(name, "is not assigned on every path through"))
                for name in assigned
            }
            self.others = {name: _contents(value) for name, value in variables.items() if not name.startswith(PREFIX)}

    def undefined(self, name: str, cause: str) -> Undefined:
        return Undefined(f"{'the result' if name.startswith(PREFIX) else f'`{name}`'} {cause} {self.where}")

    def refuse(self, jump: str) -> None:
        if self.is_recorded:
            fail(f"`{jump}` cannot leave {self.where}; put the rest of the body under an `if`")

    def check_others(self, variables: Variables) -> None:
        for name, before in self.others.items():
            now = _contents(before[0] if name in self.before else variables.get(name))
            if list(map(id, now)) != list(map(id, before)):
                fail(
                    f"`{name}` changes inside {self.where}, which Python runs just once; "
                    "assign to a plain variable there, or loop with kw.unroll()"
                )


class Loop(_Statement):
    kind = "for"

    def __init__(
        self, iterable: Iterable[object], assigned: tuple[str, ...], read_first: tuple[str, ...], variables: Variables
    ) -> None:
        """`read_first` may be read in an iteration before it assigns to them."""
        super().__init__(isinstance(iterable, Range), assigned, variables)
        self.iterable = iterable
        self.read_first = read_first

    def __iter__(self) -> Iterator[object]:
        loop = self.iterable
        if not isinstance(loop, Range):
            return iter(loop)
        # Each of these is a variable of the kernel, which the loop carries.
        self.carriers = (
            self.before if loop.is_parallel else {name: self._copy(value) for name, value in self.before.items()}
        )
        backwards = isinstance(loop.step, int) and loop.step < 0
        bounds = [term(-bound if backwards else bound) for bound in (loop.start, loop.stop, loop.step)]
        counter = Tile(tracer().open_loop(loop.is_parallel, bounds))
        self.is_parallel = loop.is_parallel
        self.updates = (
            dict(self.before)
            if loop.is_parallel
            else {name: self._copy(value) for name, value in self.carriers.items()}
        )
        index = -counter if backwards else counter
        return iter([Span(index, loop.stop - index, int(loop.step)) if loop.gives_spans else index])

    def _copy(self, value: object) -> object:
        if type(value) is tuple:
            return tuple(map(self._copy, value))
        return Tile(tracer().copy(term(value))) if isinstance(value, int | float) or _is_tile(value) else value

    def _carry(self, carrier: object, value: object) -> bool:
        if type(carrier) is tuple and type(value) is tuple and len(carrier) == len(value):
            return all(map(self._carry, carrier, value))
        if not isinstance(carrier, Tile) or not _is_tile(carrier):
            return carrier is value
        converted = _converted(value, carrier.dtype, carrier.shape)
        if converted is not None:
            tracer().assign(carrier._value, converted)
        return converted is not None

    def leave(self, variables: Variables) -> None:
        if not self.is_recorded:
            return
        self.check_others(variables)
        after = {}
        for name, before in self.before.items():
            value = variables.get(name)
            if value is self.updates[name]:
                after[name] = before
            elif not self.is_parallel and self._carry(self.carriers[name], value):
                after[name] = self.carriers[name]
            elif name not in self.read_first or isinstance(before, Undefined):
                after[name] = self.undefined(
                    name, "must be given a value of the same type and shape before, to outlast"
                )
            elif self.is_parallel:
                fail(f"a parallel loop cannot carry `{name}` to its next iteration; use range()")
            else:
                fail(
                    f"`{name}` is {before!r} before the loop, but {value!r} after an iteration; "
                    "a loop carries only tiles "
                    "and numbers that keep their type and shape, so start it with kw.zeros() or 0.0, say"
                )
        tracer().close()
        self.updates = after


class Branch(_Statement):
    kind = "if"

    def __init__(self, test: object, assigned: tuple[str, ...], variables: Variables) -> None:
        super().__init__(isinstance(test, Tile), assigned, variables)
        condition = truth(test)
        self.runs_first = isinstance(condition, Tile) or condition
        self.runs_second = isinstance(condition, Tile) or not condition
        self.first: dict[str, tuple[object, object]] | None = None
        if isinstance(condition, Tile):
            tracer().open_branch(condition._value)

    def _set_aside(self, value: object) -> object:
        """A variable outside the branch, which holds a tile of the first arm."""
        if type(value) is tuple:
            return tuple(map(self._set_aside, value))
        if not isinstance(value, Tile) or not _is_tile(value):
            return None
        carrier = tracer().declare_outside(value.dtype, value.shape, False)
        tracer().assign(carrier, value._value)
        return carrier

    def _merge(self, name: str, first: object, carrier: object, second: object) -> object:
        if first is second or (isinstance(first, int | float | str) and repr(first) == repr(second)):
            return first
        if type(first) is tuple and type(second) is tuple and isinstance(carrier, tuple) and len(first) == len(second):
            return tuple(map(functools.partial(self._merge, name), first, carrier, second))
        if isinstance(first, int | float) and (_is_tile(second) or isinstance(second, int | float)):
            dtype = second.dtype if isinstance(second, Tile) else dtype_of_number(cast(float, second))
            if _converted(first, dtype, ()) is None:
                dtype = dtype_of_number(first)
            carrier = tracer().declare_outside(dtype, [], first)
        if isinstance(carrier, Value) and (converted := _converted(second, carrier.dtype, carrier.shape)) is not None:
            tracer().assign(carrier, converted)
            return Tile(carrier)
        unassigned = [value for value in (first, second) if isinstance(value, Undefined)]
        return (
            unassigned[0]
            if unassigned
            else self.undefined(name, f"is {first!r} in one arm and {second!r} in the other of")
        )

    def leave(self, variables: Variables) -> None:
        if not self.is_recorded:
            return
        self.check_others(variables)
        values = {name: variables.get(name, before) for name, before in self.before.items()}
        if self.first is None:
            self.first = {name: (value, self._set_aside(value)) for name, value in values.items()}
            tracer().begin_else()
            self.updates = dict(self.before)
        else:
            self.updates = {name: self._merge(name, *self.first[name], value) for name, value in values.items()}
            tracer().close()


def truth(test: object) -> Tile | bool:
    return test.astype(DType.boolean) if isinstance(test, Tile) and not test.shape else bool(test)


def negation(test: object) -> Tile | bool:
    condition = truth(test)
    return ~condition if isinstance(condition, Tile) else not condition


def choose(test: object, first: Callable[[], object], second: Callable[[], object]) -> object:
    branch = Branch(test, (PREFIX,), {})
    if not branch.is_recorded:
        return first() if branch.runs_first else second()
    branch.leave({PREFIX: first()})
    branch.leave({PREFIX: second()})
    return branch.updates[PREFIX]


def both(left: object, right: Callable[[], object]) -> object:
    return choose(left, right, lambda: left)


def either(left: object, right: Callable[[], object]) -> object:
    return choose(left, lambda: left, right)


def check(test: object, message: Callable[[], object]) -> None:
    if isinstance(test, Tile):
        _functions.require(truth(test), str(message()))
    elif not test:
        fail(str(message()))


def loop_over(function: Callable[..., object]) -> Callable[..., object]:
    return run_time_range if function is range else callee(function)


def _is_traced(value: object) -> bool:
    return isinstance(value, Tile | Ref | Refs | Span) or (
        isinstance(value, tuple | list) and any(map(_is_traced, value))
    )


def callee(function: Callable[..., Any]) -> Callable[..., object]:
    """What a call goes to. A function of the user's that is passed a value of the kernel is rewritten too."""
    original = function
    if function is not min and function is not max and (is_library(function) or isinstance(function, type)):
        return function
    if code := getattr(function, "__code__", None):
        called.get(set()).add(code)

    def call(*arguments: Any, **named: object) -> object:  # noqa: ANN401
        if not _is_traced([*arguments, *named.values()]):
            return original(*arguments, **named)
        if function is not min and function is not max:
            return rewritten(function)(*arguments, **named)
        if named or (len(arguments) == 1 and not isinstance(arguments[0], tuple | list)):
            fail(f"{function.__name__}() takes run-time values one by one; for a tile, use its method")
        combine = _functions.minimum if function is min else _functions.maximum
        return functools.reduce(combine, arguments if len(arguments) > 1 else arguments[0])

    return call


variables = builtins.locals
