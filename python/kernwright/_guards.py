"""What a launch checks and computes in Python before it reuses a trace.

Every read from outside the kernel is a step on a tape, with what it must give. So is arithmetic on float arguments,
which Python does in double precision. The steps that matter become one straight-line function.
"""

import enum
import functools
import itertools
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import CodeType, EllipsisType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any, NamedTuple

import numpy as np

from kernwright._source import is_library

# A scalar parameter, with no axis, or one size of a tensor parameter.
Origin = tuple[str, int | None]
# Gives the computed scalars, or else the number of the guard that failed.
Check = Callable[..., tuple[object, ...] | int]

_PLAIN = (NoneType, EllipsisType, bool, int, float, complex, str, bytes, range)


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


@dataclass(frozen=True, eq=False)
class Known:
    """A value that a launch can work out before the kernel starts. `value` is for the launch being traced."""

    value: Any
    function: Callable[..., object] | None
    operands: tuple[object, ...]
    origins: frozenset[Origin]
    number: int


def is_plain(value: object) -> bool:
    """Whether it is immutable all through, and equal values serve alike."""
    return (
        type(value) in _PLAIN
        or isinstance(value, np.generic | np.dtype)
        or (type(value) in (tuple, frozenset) and all(map(is_plain, value)))  # type: ignore[call-overload]
    )


def is_unique(value: object) -> bool:
    """Whether it stands for itself, so that no other object can take its place."""
    if isinstance(value, functools.partial | staticmethod):
        return False
    return isinstance(value, type | ModuleType | enum.Enum | CodeType) or (callable(value) and is_library(value))


def same(a: Any, b: Any) -> bool:
    """Stricter than ==: 1 is not 1.0, and 0.0 is not -0.0."""
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, np.generic):
        return bool(a.tobytes() == b.tobytes())
    return struct.pack("d", a) == struct.pack("d", b) if isinstance(a, float) else bool(a == b)


def _error_of(function: Callable[..., object], *operands: object) -> type | None:
    try:
        function(*operands)
    except Exception as error:
        return type(error)
    return None


class Tape:
    def __init__(self, line: Callable[[], Line]) -> None:
        self._line = line
        self._numbers = itertools.count(1)
        self.arguments: list[Known] = []
        self._steps: dict[tuple[object, ...], Known] = {}
        self._guards: dict[tuple[Known, str, int], tuple[object, Line]] = {}
        self._observed: set[Known] = set()
        # How a launch reaches each object from outside, which may then be another object that reads alike.
        self._paths: dict[int, Known] = {}

    def argument(self, value: object, name: str) -> Known:
        self.arguments.append(Known(value, None, (), frozenset([(name, None)]), next(self._numbers)))
        return self.arguments[-1]

    def step(self, function: Callable[..., object], *operands: object, origin: Origin | None = None) -> Known:
        operands = tuple(self._paths.get(id(each), each) for each in operands)
        key = (function, *(each if type(each) is str else id(each) for each in operands))
        if key not in self._steps:
            value = function(*(each.value if isinstance(each, Known) else each for each in operands))
            origins = [{origin}] if origin else [each.origins for each in operands if isinstance(each, Known)]
            self._steps[key] = Known(value, function, operands, frozenset().union(*origins), next(self._numbers))
        return self._steps[key]

    def guarded_step(self, function: Callable[..., object], *operands: object) -> Known:
        """If it raises, the trace holds only for launches in which it raises too."""
        try:
            return self.step(function, *operands)
        except Exception:
            self.observe(self.step(_error_of, function, *operands))
            raise

    def read(self, function: Callable[..., object], *operands: object) -> Any:
        return self.observe(self.guarded_step(function, *operands))

    def expect(self, known: Known, relation: str, other: object) -> None:
        self._guards.setdefault((known, relation, id(other)), (other, self._line()))

    def expect_type(self, known: Known) -> None:
        self.expect(known, "type({0}) is {1}", type(known.value))

    def is_from_outside(self, value: object) -> bool:
        return id(value) in self._paths

    def pin(self, value: object) -> None:
        """Only this very object will do."""
        if id(value) in self._paths:
            self.expect(self._paths[id(value)], "{0} is {1}", value)

    def observe(self, known: Known) -> Any:
        """Gives the value, and guards as much of it as can be seen without a further read."""
        value = known.value
        if known in self._observed:
            return value
        self._observed.add(known)
        if is_plain(value):
            self.expect(known, "{0} is {1} or same({0}, {1})", value)
        elif id(value) in self._paths:
            self.expect(known, "{0} is {1}", self._paths[id(value)])
        elif is_unique(value) and not isinstance(value, MethodType):
            self.expect(known, "{0} is {1}", value)
        else:
            self.expect_type(known)
            self._paths[id(value)] = known
            self._observe_parts(value)
        return value

    def _observe_parts(self, value: object) -> None:
        if isinstance(value, tuple):
            self.read(len, value)
            for position in range(len(value)):
                self.read(tuple.__getitem__, value, position)
        elif isinstance(value, MethodType):
            self.read(getattr, value, "__func__")
            self.read(getattr, value, "__self__")
        elif isinstance(value, staticmethod | classmethod):
            self.read(getattr, value, "__func__")
        elif isinstance(value, FunctionType):
            self.read(getattr, value, "__code__")
            self.expect(self.step(getattr, value, "__globals__"), "{0} is {1}", value.__globals__)

    def origins_of(self, results: Iterable[Known]) -> set[Origin]:
        """The sizes and arguments that a launch must compute with, for the guards and for these."""
        tested = [known for known, relation, _ in self._guards if not relation.startswith("type(")]
        return {origin for known in (*tested, *results) if known.function for origin in known.origins}

    def finish(self, results: Sequence[Known]) -> tuple[Check, list[Line]]:
        """Also gives the line of each guard."""
        constants: dict[str, object] = {"same": same}
        names = {known: f"v{known.number}" for known in self.arguments}
        body = ["guard = -1"]

        def name(operand: object) -> str:
            if isinstance(operand, Known):
                return names[operand]
            constants[f"c{id(operand)}"] = operand
            return f"c{id(operand)}"

        def compute(*wanted: object) -> None:
            needed: set[Known] = set()
            pending = list(wanted)
            while pending:
                if isinstance(known := pending.pop(), Known) and known not in names and known not in needed:
                    needed.add(known)
                    pending += known.operands
            for known in sorted(needed, key=lambda each: each.number):
                names[known] = f"v{known.number}"
                body.append(f"{names[known]} = {name(known.function)}({', '.join(map(name, known.operands))})")

        for number, ((known, relation, _), (other, _)) in enumerate(self._guards.items()):
            body.append(f"guard = {number}")
            compute(known, other)
            body.append(f"if not ({relation.format(name(known), name(other))}): return guard")
        compute(*results)
        body.append(f"return ({''.join(f'{name(known)}, ' for known in results)})")
        parameters = ", ".join(map(name, self.arguments))
        # The source holds only names of our making. The user's values are its globals.
        exec(
            f"def check({parameters}):\n try:\n  " + "\n  ".join(body) + "\n except Exception: return guard", constants
        )
        return constants["check"], [line for _, line in self._guards.values()]  # type: ignore[return-value]
