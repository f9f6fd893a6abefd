"""The kernel that this thread is tracing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

from kernwright._core import Tracer, Value
from kernwright._errors import Error
from kernwright._guards import Known, Line, Origin, Tape
from kernwright._linear import Unknown

if TYPE_CHECKING:
    from kernwright._aliases import Memory
    from kernwright._places import Region

MOST_SHOWN = 4


@dataclass
class Lessons:
    """What a trace learnt too late to act on. Tracing has no side effects, so it simply starts again."""

    # The sizes and scalars that must be Python numbers, each with the line that needs it.
    fixed: dict[Origin, Line] = field(default_factory=dict)
    # The variables that are read though only some paths assign to them.
    partly_assigned: set[str] = field(default_factory=set)
    # The lines of a slice and of a store, where the slice is used after the store.
    stale_slices: set[tuple[Line, Line]] = field(default_factory=set)
    # Whether np.arange and np.array must give tiles, since a result is changed or depends on the path taken.
    has_no_constant_arrays: bool = False
    # Whether the kernel has a float64 array of its own. If not, float32 holds what NumPy would make float64.
    has_float64: bool = False


class Retrace(BaseException):
    """There is a new lesson."""


class Trace:
    def __init__(self, native: Tracer, line: Line, lessons: Lessons, call: Callable[..., Any]) -> None:
        self.native = native
        self.line = line
        self.lessons = lessons
        # Calls any function as the kernel would.
        self.call = call
        self.tape = Tape(lambda: self.line)
        self.regions: list[Region] = []
        self.operations = 0
        self._clock = 0
        # When the latest call began to evaluate its arguments.
        self.call_began = 0
        # The objects that the kernel made, each with when. Without a time it can no longer change.
        self.made: dict[int, tuple[object, int | None]] = {}
        # The scalars that a launch computes, and passes after its arguments.
        self.computed: dict[Known, Value] = {}
        # The integers that are no sums of others, by how they were computed.
        self.unknowns: dict[object, Unknown] = {}
        # When each line last stored to each tensor.
        self.stores: dict[tuple[Memory, Line], int] = {}
        # The positions of arguments that must not share memory, with the error if they do.
        self.disjoint: dict[tuple[int, int], str] = {}
        # Printing waits for the end, since a part of the kernel may be traced several times.
        self.output: list[Callable[[], object]] = []
        # While a message is put together: the integers that its {} stand for, and how many there may be.
        self.shown: tuple[list[Value], int] | None = None
        # The run-time `while` loops that would be unrolled if these sizes and scalars were Python numbers.
        self.could_unroll: list[tuple[frozenset[Origin], Line]] = []

    def learns_to_unroll(self) -> bool:
        """After a failure, which may be for want of a constant that such a loop computes."""
        for origins, line in self.could_unroll:
            if not origins <= self.lessons.fixed.keys():
                self.lessons.fixed |= dict.fromkeys(origins, line)
                return True
        return False

    def now(self) -> int:
        self._clock += 1
        return self._clock


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


def is_tracing() -> bool:
    return _current.get() is not None


def current() -> Trace:
    trace = _current.get()
    if trace is None:
        raise Error("this works only inside a function that @kw.kernel decorates")
    return trace


def fail(message: str) -> NoReturn:
    """Refuses the kernel. What Python or NumPy would refuse too is raised as they would, since a branch may skip it."""
    raise Error(f"{current().line}: {message}")


def fix(origins: frozenset[Origin]) -> NoReturn:
    """Starts again, with these as Python numbers."""
    trace = current()
    trace.lessons.fixed |= dict.fromkeys(origins, trace.line)
    raise Retrace


def use_float64() -> None:
    """From the start of the kernel, every tile that NumPy would make float64 is that."""
    lessons = current().lessons
    if not lessons.has_float64:
        lessons.has_float64 = True
        raise Retrace


def tracer() -> Tracer:
    """Ready to record an operation at the line that asks for it."""
    trace = current()
    trace.operations += 1
    trace.native.at(*trace.line)
    return trace.native


@contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    token = _current.set(trace)
    try:
        yield
    finally:
        _current.reset(token)
