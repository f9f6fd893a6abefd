"""The kernel that this thread is tracing."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import CodeType
from typing import NoReturn

from kernwright._core import Tracer
from kernwright._errors import Error

# A scalar parameter, with no axis, or one size of a tensor parameter.
Origin = tuple[str, int | None]

_current: ContextVar[Tracer | None] = ContextVar("tracer", default=None)
# The functions that the kernel has called.
called: ContextVar[set[CodeType]] = ContextVar("called")


class Retrace(BaseException):
    """Starts the trace again, with these as Python numbers. It is no Exception, so that a kernel cannot catch it."""

    def __init__(self, origins: frozenset[Origin]) -> None:
        self.origins = origins


def users_line() -> tuple[str, int]:
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def fail(message: str) -> NoReturn:
    file, line = users_line()
    raise Error(f"{file}:{line}: {message}")


def tracer() -> Tracer:
    """Ready to record an operation at the line that asks for it."""
    current = _current.get()
    if current is None:
        fail("this works only inside a function that @kw.kernel decorates")
    current.at(*users_line())
    return current


@contextmanager
def tracing(new: Tracer, calls: set[CodeType]) -> Iterator[None]:
    tracer_token, calls_token = _current.set(new), called.set(calls)
    try:
        yield
    finally:
        _current.reset(tracer_token)
        called.reset(calls_token)
