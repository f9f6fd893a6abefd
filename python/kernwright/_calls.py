"""Calls in a kernel. The user's functions are traced from their source, and all others must be on the allow-list."""

import ast
import dataclasses
import enum
import functools
import inspect
from abc import ABCMeta
from types import FunctionType, MethodType, MethodWrapperType
from typing import Any

from kernwright._core import Launcher
from kernwright._expressions import evaluate
from kernwright._frames import Closure, Frame, frame_for
from kernwright._natives import call_native
from kernwright._objects import attribute, expose, in_class, is_generated, set_attribute, users_method
from kernwright._places import adopt, own
from kernwright._source import Definition, definition_of, is_library, own_nodes
from kernwright._statements import execute, run
from kernwright._trace import current, fail


@functools.lru_cache(maxsize=4096)
def _body(definition: ast.FunctionDef) -> tuple[list[ast.stmt], bool]:
    """With the `return` that Python adds; and whether it is a generator's."""
    last = ast.Return(None, lineno=definition.end_lineno or definition.lineno)
    is_generator = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in own_nodes(definition.body))
    return [*definition.body, last], is_generator


def _run(definition: Definition, frame: Frame) -> Any:
    trace = current()
    line = trace.line
    if isinstance(definition, ast.Lambda):
        result = evaluate(definition.body, frame)
    else:
        body, is_generator = _body(definition)
        if is_generator:
            return adopt(execute(body, frame))
        run(execute(body, frame))
        result = frame.result.get()
    trace.line = line
    return result


def _call_function(function: FunctionType, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    code = function.__code__
    definition = definition_of(code, code.co_filename)
    if isinstance(definition, str):
        fail(f"`{function.__qualname__}` cannot be traced: {definition}")
    defaults = attribute(function, "__defaults__") if definition.args.defaults else None
    named_defaults = attribute(function, "__kwdefaults__") if any(definition.args.kw_defaults) else None
    expose(named_defaults, is_deep=False)
    return _run(definition, frame_for(definition, function, (defaults, named_defaults), arguments, named))


def _fill_dataclass(instance: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
    """Its __init__ has no source."""
    given = inspect.signature(type(instance)).bind(*arguments, **named).arguments
    for each in dataclasses.fields(instance):
        if each.name in given:
            set_attribute(instance, each.name, given.pop(each.name), is_plain_store=True)
        elif each.default_factory is not dataclasses.MISSING:
            set_attribute(instance, each.name, call(each.default_factory), is_plain_store=True)
        elif each.default is not dataclasses.MISSING:
            set_attribute(instance, each.name, each.default, is_plain_store=True)
    if finish := users_method(instance, "__post_init__"):
        finish(*given.values())


def _construct(cls: type, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    initialiser = in_class(cls, "__init__")
    is_users = isinstance(initialiser, FunctionType)
    if issubclass(cls, BaseException) or (issubclass(cls, tuple) and "_fields" in vars(cls)):
        return cls(*arguments, **named)
    if type(cls) not in (type, ABCMeta) or cls.__new__ is not object.__new__:
        fail(
            f"a kernel can make only plain classes, dataclasses and named tuples, and `{cls.__name__}` is none of them"
        )
    instance = own(object.__new__(cls))
    if is_generated(cls, initialiser):
        _fill_dataclass(instance, arguments, named)
    elif is_users:
        call(current().tape.read(in_class, cls, "__init__"), instance, *arguments, **named)
    elif arguments or named:
        raise TypeError(f"{cls.__name__}() takes no arguments")
    return instance


def call(function: Any, /, *arguments: Any, **named: Any) -> Any:
    if isinstance(function, Closure):
        defaults = function.defaults, function.named_defaults
        return _run(function.definition, frame_for(function.definition, function.frame, defaults, arguments, named))
    if isinstance(function, FunctionType) and not is_library(function):
        return _call_function(function, arguments, named)
    if isinstance(function, MethodType) and not is_library(function):
        return call(function.__func__, function.__self__, *arguments, **named)
    if isinstance(function, MethodWrapperType) and function.__objclass__ is object:
        return call(getattr(object, function.__name__), function.__self__, *arguments, **named)
    if isinstance(function, functools.partial):
        given, keywords = attribute(function, "args"), attribute(function, "keywords")
        if current().tape.is_from_outside(keywords):
            expose(keywords, is_deep=False)
        return call(attribute(function, "func"), *given, *arguments, **keywords | named)
    if isinstance(function, Launcher):
        fail("a kernel cannot call another; call a function without @kw.kernel")
    if isinstance(function, type) and not isinstance(function, enum.EnumMeta):
        if not is_library(function) or issubclass(function, BaseException):
            return _construct(function, arguments, named)
    elif method := users_method(function, "__call__"):
        return method(*arguments, **named)
    elif forward := users_method(function, "forward"):
        hooks = [getattr(function, name, None) for name in ("_forward_hooks", "_forward_pre_hooks")]
        if all(each is not None and not current().tape.read(len, each) for each in hooks):
            return forward(*arguments, **named)  # which is all that calling a torch.nn.Module then does
    if not callable(function):
        raise TypeError(f"{function!r} cannot be called")
    return call_native(function, arguments, named)
