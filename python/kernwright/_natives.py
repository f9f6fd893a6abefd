"""The allow-list: those functions of Python and its libraries that a kernel may call, and how each is traced."""

import enum
import functools
import io
import logging
import operator
import os
import re
import typing
import warnings
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from kernwright._builtins import STAND_INS, call_math
from kernwright._guards import is_plain
from kernwright._numpy import call_numpy
from kernwright._objects import TRACED, call_at_each_launch, call_pure, expose, is_immutable, iterate, users_method
from kernwright._places import about_to_resize, adopt
from kernwright._source import module_of
from kernwright._tile import Tile, static
from kernwright._trace import current, fail

_MODULES = ("arithmetic", "casts", "functions", "methods", "ranges", "reductions", "refs", "shapes", "spans", "tile")
_LANGUAGE = {f"kernwright._{name}" for name in _MODULES}
_PURE = {range, set, frozenset, bytes, chr, ord, bin, hex, oct, issubclass, complex, operator.index, operator.not_}
_TEXT: dict[object, str] = {str: "__str__", repr: "__repr__", format: "__format__", ascii: "__repr__"}
_CACHED = type(functools.cache(abs))
# Methods, by name.
_RESIZING = {
    "append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "update", "setdefault", "popitem",
    "add", "discard", "difference_update", "intersection_update", "symmetric_difference_update",
}  # fmt: skip
_PASSING_ON = {
    "append", "extend", "insert", "pop", "clear", "reverse", "copy", "get", "items", "keys", "values", "setdefault",
    "popitem", "_replace", "_asdict",
}  # fmt: skip
_ON_ARRAYS = {
    "astype", "copy", "item", "tolist", "reshape", "ravel", "flatten", "transpose", "sum", "mean", "max", "min",
    "prod", "any", "all", "cumsum", "argmax", "argmin", "argsort", "clip", "round",
}  # fmt: skip
_QUERIES = {"get", "item", "tolist", "size", "dim", "numel", "keys", "values", "items"}


def _is_among(function: object, functions: Any) -> bool:
    return type(function).__hash__ is not None and not users_method(function, "__hash__") and function in functions


def is_output(function: object) -> bool:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if isinstance(owner, io.IOBase):
        return name in ("write", "flush")
    if isinstance(owner, logging.Logger) or module_of(function) == "logging":
        return name in ("debug", "info", "warning", "error", "critical", "log")
    return any(function is each for each in (print, os.write, warnings.warn))


def _constant(value: Any) -> Any:
    if isinstance(value, TRACED):
        return static(value)
    return type(value)(map(_constant, value)) if type(value) in (list, tuple) and expose(value) else value


def _text(function: Any, *arguments: Any) -> Any:
    """In a message it is enough to describe a run-time value. Elsewhere the text could decide something."""
    if arguments and (method := users_method(arguments[0], _TEXT[function])):
        return method(*arguments[1:])
    if current().shown is not None:
        return function(*arguments)
    return call_pure(function, *(adopt(_constant(each)) for each in arguments))


def _run(function: Callable[..., Any], arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    return adopt(function(*(iterate(each) if isinstance(each, Iterator) else each for each in arguments), **named))


def _call_on_container(method: Any, owner: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    name = method.__name__
    if name in _RESIZING:
        about_to_resize(owner, f"this {type(owner).__name__}")
    if name == "extend":
        arguments = tuple(list(iterate(each)) for each in arguments)
    keys = arguments[:1] if isinstance(owner, dict) else ()
    if name in _PASSING_ON and expose(owner, is_deep=False) and expose(keys):
        return adopt(method(*arguments, **named))
    key = {"key": functools.partial(current().call, named.pop("key"))} if name == "sort" and "key" in named else {}
    if name.startswith("__") or not expose((owner, *arguments, *named.values())):
        return NotImplemented
    return _run(method, arguments, named | key)


def _query(owner: object, name: str, *arguments: object) -> object:
    result = getattr(owner, name)(*arguments)
    return tuple(result) if name in ("keys", "values", "items") else result


def _call_method(method: Any, owner: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    name = method.__name__
    if isinstance(owner, list | dict | set | tuple):
        return _call_on_container(method, owner, arguments, named)
    if isinstance(owner, np.ndarray) and name in _ON_ARRAYS and "out" not in named and expose(owner):
        return call_pure(method, *arguments, **named)
    if isinstance(owner, str) and name in ("format", "format_map") and re.search(r"\{\w*[.\[]", owner):
        fail("a kernel cannot see the attributes and items that format() reads; write an f-string")
    if is_plain(owner) or any(owner is each for each in (int, float, str, bytes, dict)):
        return call_pure(method, *arguments, **named)
    if name in _QUERIES and (isinstance(owner, Mapping) or module_of(type(owner)).startswith("torch")):
        return call_at_each_launch(_query, owner, name, *arguments)
    return NotImplemented


def _call_allowed(function: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """NotImplemented if it is not allowed."""
    module, owner = module_of(function), getattr(function, "__self__", None)
    if _is_among(function, STAND_INS):
        return STAND_INS[function](*arguments, **named)
    if module in _LANGUAGE:
        for foreign in [each for each in (*arguments, *named.values()) if not expose(each)]:
            fail(f"a kernel cannot compute with this {type(foreign).__name__}; pass an array to it as an argument")
        return adopt(function(*arguments, **named))
    if is_output(function):
        return current().output.append(functools.partial(function, *arguments, **named))
    if _is_among(function, _TEXT):
        return _text(function, *arguments, **named)
    if function is dict and arguments and not hasattr(arguments[0], "keys"):
        arguments = ([tuple(iterate(pair)) for pair in iterate(arguments[0])], *arguments[1:])
        adopt(arguments[0])
    if (function is dict or function is SimpleNamespace) and all(expose(each, is_deep=False) for each in arguments):
        return _run(function, arguments, named)
    if function is typing.cast:
        return arguments[-1]
    if function is os.getenv or isinstance(function, _CACHED):
        constants = [static(each) if isinstance(each, Tile) else each for each in arguments]
        return call_at_each_launch(function, *constants, **named)
    if module == "math":
        return call_math(function, *arguments, **named)
    if _is_among(function, _PURE) or isinstance(function, enum.EnumMeta) or is_immutable(function):
        return call_pure(function, *arguments, **named)
    is_numpys = module.partition(".")[0] in ("numpy", "ml_dtypes") and not isinstance(owner, np.ndarray | np.generic)
    if is_numpys or isinstance(owner, np.ufunc):
        return call_numpy(function, *arguments, **named)
    return NotImplemented if owner is None else _call_method(function, owner, arguments, named)


def call_native(function: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    result = _call_allowed(function, arguments, named)
    if result is NotImplemented:
        name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
        fail(
            f"a kernel cannot call `{name}`, since its Python does not run at each launch; "
            "call it before the launch, and pass the result"
        )
    return result
