"""Finds what a kernel's Python can read besides its arguments, so that a change there traces it again."""

import dis
import functools
import inspect
import sys
import sysconfig
from collections.abc import Callable, Collection, Iterable, Mapping
from enum import Enum
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType

# A function that reads something, and what it gave.
Guard = tuple[Callable[[], object], object]

_MISSING = object()
_LIBRARIES = ("kernwright", "numpy", "torch", "ml_dtypes")


@functools.cache
def _is_library_module(name: str) -> bool:
    top = name.partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None) or sysconfig.get_path("stdlib")
    # A user's file may have the name of a standard module.
    return top in _LIBRARIES or (top in sys.stdlib_module_names and file.startswith(sysconfig.get_path("stdlib")))


def is_library(value: object) -> bool:
    """Whether it is a module, class or function whose insides are not the user's to change."""
    if isinstance(value, ModuleType):
        return _is_library_module(value.__name__)
    if isinstance(value, FunctionType | MethodType):
        return _is_library_module(getattr(value, "__globals__", {}).get("__name__") or "")
    return isinstance(value, BuiltinFunctionType) or (isinstance(value, type) and _is_library_module(value.__module__))


def _all_code(code: CodeType) -> Iterable[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _all_code(constant)


def _cell(cell: object) -> object:
    try:
        return cell.cell_contents  # type: ignore[attr-defined]
    except ValueError:
        return _MISSING


def _is_installed(code: CodeType) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(PurePath(code.co_filename).parts)


class _Search:
    def __init__(self, called: Collection[CodeType]) -> None:
        self.called = called
        self.guards: list[Guard] = []
        self.seen: dict[int, object] = {}
        self.pending: list[object] = []
        # Of the objects that have attributes, only those attributes count that some code names.
        self.holders: list[object] = []
        self.names = {"__call__", "__getitem__", "__getattr__"}
        self.examined: set[tuple[int, str]] = set()

    def guard(self, read: Callable[[], object]) -> None:
        self.guards.append((read, read()))
        self.pending.append(self.guards[-1][1])

    def first_time(self, holder: object, name: str) -> bool:
        is_new = (id(holder), name) not in self.examined
        self.examined.add((id(holder), name))
        return is_new

    def run(self, roots: Iterable[object]) -> list[Guard]:
        self.pending += roots
        while self.pending:
            while self.pending:
                value = self.pending.pop()
                if id(value) not in self.seen and not is_library(value):
                    self.seen[id(value)] = value
                    self.visit(value)
            for holder in self.holders:
                for name in sorted(self.names):
                    if self.first_time(holder, name):
                        self.attribute(holder, name)
        return self.guards

    def visit(self, value: object) -> None:
        if isinstance(value, str):
            self.names.add(value)  # it may go to getattr
        elif isinstance(value, FunctionType):
            self.function(value)
        elif isinstance(value, MethodType):
            self.pending += [value.__func__, value.__self__]
        elif isinstance(value, functools.partial):
            self.pending += [value.func, value.args, value.keywords]
        elif isinstance(value, tuple | frozenset):
            self.pending += value
        elif hasattr(type(value), "tolist"):
            self.guard(lambda: repr(value.tolist()).encode())  # type: ignore[attr-defined]
        elif not isinstance(value, int | float | bytes | range | Enum | None) and value is not _MISSING:
            if isinstance(value, Mapping):
                self.guard(lambda: tuple(value.items()))
            elif isinstance(value, Collection):
                self.guard(functools.partial(tuple, value))
            self.holders.append(value)
            self.pending.append(type(value))

    def function(self, function: FunctionType) -> None:
        if _is_installed(function.__code__) and function.__code__ not in self.called:
            # Through its globals the search would reach every module loaded. A method still tells what it reads.
            if "." in function.__qualname__:
                self.names.update(function.__code__.co_names)
            return
        for code in _all_code(function.__code__):
            self.names.update(code.co_names, (constant for constant in code.co_consts if isinstance(constant, str)))
            for instruction in dis.get_instructions(code):
                name = instruction.argval
                if instruction.opname == "LOAD_GLOBAL" and self.first_time(function.__globals__, name):
                    self.guard(functools.partial(function.__globals__.get, name, _MISSING))
        for cell in function.__closure__ or ():
            self.guard(functools.partial(_cell, cell))
        self.pending += [function.__defaults__, tuple((function.__kwdefaults__ or {}).values())]
        self.holders.append(function)

    def attribute(self, holder: object, name: str) -> None:
        found = inspect.getattr_static(holder, name, _MISSING)
        if name == "__getattr__" and found is not _MISSING and not isinstance(holder, type | ModuleType):
            self.pending.append(getattr(holder, "__dict__", None))
        if name in ("getattr", "hasattr") and hasattr(holder, "__dict__"):
            self.guard(lambda: len(vars(holder)))  # the code can tell that an attribute is missing
        if isinstance(found, property):
            self.pending.append(found.fget)
        elif isinstance(found, staticmethod | classmethod):
            self.pending.append(found.__func__)
        elif (
            isinstance(found, FunctionType)
            and not isinstance(holder, type)
            and name not in getattr(holder, "__dict__", ())
        ):
            self.pending.append(found)  # each read would give a new bound method, and its class is watched
        elif found is not _MISSING and (
            isinstance(found, FunctionType | MemberDescriptorType) or not hasattr(type(found), "__get__")
        ):
            self.guard(functools.partial(getattr, holder, name, _MISSING))


def guards_for(roots: Iterable[object], called: Collection[CodeType]) -> list[Guard]:
    """Of the functions in installed packages, only those that were `called` are searched."""
    return _Search(called).run(roots)
