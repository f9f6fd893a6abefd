"""Reading and changing Python's objects. A read from outside the kernel is guarded, and a change there refused."""

import dataclasses
import functools
import operator
from collections.abc import Callable, ItemsView, Iterator, KeysView, ValuesView
from types import FunctionType, MemberDescriptorType, MethodDescriptorType, ModuleType
from typing import Any

import numpy as np

from kernwright._frames import Closure
from kernwright._guards import is_plain, is_unique
from kernwright._indexing import look_up
from kernwright._places import UNBOUND, Place, about_to_resize, about_to_vary, adopt, is_own, made_at
from kernwright._ranges import Range
from kernwright._refs import Refs
from kernwright._source import is_library
from kernwright._spans import Span
from kernwright._tile import Array, Tile, known_of, static
from kernwright._trace import current, fail

TRACED = (Array, Refs, Span, Range)
_CONTAINERS = (list, tuple, dict, set, frozenset)
_VIEWS = (KeysView, ValuesView, ItemsView)
_IMMUTABLE = ("dtype", "finfo", "iinfo", "Fraction")
# What C code might call on an object that it is given.
_PROTOCOL = (
    "__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__hash__", "__iter__", "__getitem__", "__len__",
    "__bool__", "__contains__", "__index__", "__int__", "__float__", "__str__", "__repr__", "__format__", "__missing__",
)  # fmt: skip


def in_class(cls: type, name: str) -> Any:
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return UNBOUND


def is_generated(cls: type, function: object) -> bool:
    """Whether the dataclass decorator wrote it."""
    function = getattr(function, "__wrapped__", function)
    is_function = isinstance(function, FunctionType)
    return dataclasses.is_dataclass(cls) and is_function and "__create_fn__" in _qualified_name(function)


def _qualified_name(function: Any) -> str:
    code = function.__code__
    return getattr(code, "co_qualname", "__create_fn__" if code.co_filename == "<string>" else "")


def users_method(value: object, name: str) -> Callable[..., Any] | None:
    """A special method that the user wrote, and that must therefore be traced."""
    cls = type(value)
    if is_library(cls):
        return None
    found = in_class(cls, name)
    if not isinstance(found, FunctionType) or is_library(found) or is_generated(cls, found):
        return None
    return functools.partial(current().call, current().tape.read(in_class, cls, name), value)


def is_immutable(cls: object) -> bool:
    """Whether it is one of the libraries' classes that describe a type or a number."""
    return isinstance(cls, type) and cls.__name__ in _IMMUTABLE and is_library(cls)


def _contents(value: Any) -> tuple[object, ...]:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return tuple(value.items() if isinstance(value, dict) else value)


def is_own_view(value: object) -> bool:
    """Whether it is the keys(), values() or items() of a dict, asked for by the kernel, and guarded then."""
    return isinstance(value, _VIEWS) and not current().tape.is_from_outside(value)


def expose(value: Any, is_deep: bool = True) -> bool:
    """Guards all that C code can see of it, if that is possible."""
    tape = current().tape
    if is_plain(value) or is_unique(value) or isinstance(value, (*TRACED, Closure, Iterator)):
        return True
    if any(users_method(value, name) for name in _PROTOCOL):
        return False
    parts: Any
    if isinstance(value, slice):
        parts = [attribute(value, name) for name in ("start", "stop", "step")]
    elif isinstance(value, np.ndarray):
        return not value.dtype.hasobject and (is_own(value) or bool(tape.read(_contents, value)))
    elif isinstance(value, _CONTAINERS + _VIEWS):
        is_constant = not tape.is_from_outside(value) and isinstance(value, (tuple, frozenset, *_VIEWS))
        parts = _contents(value) if is_own(value) or is_constant else tape.read(_contents, value)
    elif dataclasses.is_dataclass(value):
        parts = [attribute(value, each.name) for each in dataclasses.fields(value)]
    else:
        is_bare = in_class(type(value), "__eq__") is object.__eq__ and not is_library(type(value))
        is_opaque = is_immutable(type(value)) or isinstance(value, FunctionType | BaseException | functools.partial)
        if is_bare or is_opaque:
            tape.pin(value)
        return is_bare or is_opaque
    return not is_deep or all([expose(part) for part in parts])


def _is_outside(value: Any) -> bool:
    if isinstance(value, tuple) and not current().tape.is_from_outside(value):
        return all(map(_is_outside, value))
    return not is_own(value) and not isinstance(value, (*TRACED, Closure))


def _apply(function: Callable[..., Any], names: tuple[str, ...], *values: object) -> Any:
    count = len(values) - len(names)
    return function(*values[:count], **dict(zip(names, values[count:], strict=True)))


def call_at_each_launch(function: Callable[..., Any], /, *arguments: object, **named: object) -> Any:
    """For a function without side effects, whose result is then guarded."""
    values = (*arguments, *named.values())
    if not all(map(_is_outside, values)):
        kinds = ", ".join(dict.fromkeys(type(value).__name__ for value in values))
        fail(
            f"a kernel cannot give a {kinds} to `{getattr(function, '__name__', function)}`; do that before the launch"
        )
    return current().tape.read(_apply, function, tuple(named), *values)


def call_pure(function: Callable[..., Any], /, *arguments: object, **named: object) -> Any:
    """Runs a function of a library that has no side effects, and depends on nothing but its arguments."""
    if not all([expose(each) for each in (*arguments, *named.values())]):
        return call_at_each_launch(function, *arguments, **named)
    arguments = tuple(iterate(each) if isinstance(each, Iterator) else each for each in arguments)
    return adopt(function(*arguments, **named))


def _inherited(proxy: Any, name: str) -> Any:
    bases = type(proxy.__self__).__mro__
    base = next((base for base in bases[bases.index(proxy.__thisclass__) + 1 :] if name in vars(base)), object)
    found = current().tape.read(in_class, base, name)
    return current().call(found.fget, proxy.__self__) if isinstance(found, property) else getattr(proxy, name)


def attribute(owner: Any, name: str) -> Any:
    tape, cls = current().tape, type(owner)
    if isinstance(owner, (*TRACED, Closure)):
        if (
            name.startswith("_")
            or isinstance(owner, Closure)
            or (in_class(cls, name) is UNBOUND and not hasattr(owner, name))
        ):
            fail(
                f"`.{name}` is not supported on {owner!r}"
                if isinstance(owner, Array)
                else f"`.{name}` is not supported here"
            )
        return getattr(owner, name)
    if (isinstance(owner, ModuleType | type) and is_library(owner)) or is_plain(owner):
        return getattr(owner, name)
    if isinstance(owner, super):
        return _inherited(owner, name)
    found = in_class(cls, name)
    if isinstance(found, property) and isinstance(found.fget, FunctionType) and not is_library(found.fget):
        return current().call(tape.read(getattr, tape.read(in_class, cls, name), "fget"), owner)
    if isinstance(found, MethodDescriptorType) and name not in getattr(owner, "__dict__", ()):
        return getattr(owner, name)  # what a call of it reads is guarded then
    if not is_own(owner) and (tape.is_from_outside(owner) or not isinstance(owner, (tuple, slice))):
        return tape.read(getattr, owner, name)
    if (
        users_method(owner, "__getattribute__")
        or users_method(found, "__get__")
        or isinstance(found, functools.cached_property)
    ):
        fail(f"`.{name}` is a descriptor that a kernel cannot trace; make it a property")
    if name not in getattr(owner, "__dict__", ()) and not is_library(cls):
        tape.read(in_class, cls, name)
        if found is UNBOUND and (fallback := users_method(owner, "__getattr__")):
            return fallback(name)
    return adopt(getattr(owner, name)) if isinstance(owner, np.ndarray) else getattr(owner, name)


def set_attribute(owner: Any, name: str, value: object, is_plain_store: bool = False) -> None:
    cls, title = type(owner), f"the attribute `{name}`"
    made, found = made_at(owner, f"the object that has {title}"), in_class(cls, name)
    if not is_plain_store:
        if setter := users_method(owner, "__setattr__"):
            return setter(name, value)  # type: ignore[no-any-return]
        if is_generated(cls, in_class(cls, "__setattr__")):
            raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")
    if isinstance(found, property) and found.fset:
        current().call(current().tape.read(getattr, current().tape.read(in_class, cls, name), "fset"), owner, value)
    elif isinstance(found, MemberDescriptorType) and not isinstance(owner, np.ndarray):
        if not hasattr(owner, name):
            about_to_resize(owner, title)
            found.__set__(owner, value)
        Place(owner, name, made, title).write(value)
    elif hasattr(type(found), "__set__") or not hasattr(owner, "__dict__"):
        raise AttributeError(f"{title} of this {cls.__name__} cannot be assigned")
    else:
        if name not in vars(owner):
            about_to_resize(owner, title)
        Place(vars(owner), name, made, title).write(value)


def _as_key(key: Any) -> Any:
    """Python's containers need constants."""
    if isinstance(key, slice):
        return slice(*(_as_key(attribute(key, name)) for name in ("start", "stop", "step")))
    return static(key) if isinstance(key, Tile) else tuple(map(_as_key, key)) if type(key) is tuple else key


def _exposed_key(key: object) -> object:
    if not expose(key):
        fail(f"a {type(key).__name__} cannot be an index here")
    return key


def item(owner: Any, key: Any) -> Any:
    if isinstance(owner, TRACED):
        return owner[_exposed_key(key)]  # type: ignore[index]
    if method := users_method(owner, "__getitem__"):
        return method(key)
    is_lookup = isinstance(owner, np.ndarray) and isinstance(key, Array) and known_of(key) is None
    # A tile would round the doubles that an unrolled loop reads exactly.
    if is_lookup and (key.shape or owner.dtype != np.float64) and expose(owner):
        return look_up(owner, key)
    key = _as_key(key)
    if isinstance(key, slice) and is_unique(owner):  # a torch.nn.ModuleList, say
        return adopt(list(iterate(owner))[key])
    if is_own(owner) or is_plain(owner) or isinstance(owner, tuple) or isinstance(key, slice):
        if not expose(owner, is_deep=False):
            return call_at_each_launch(operator.getitem, owner, key)
        return adopt(owner[_exposed_key(key)])
    if owner is np.s_:
        return key
    return current().tape.read(operator.getitem, owner, key if is_plain(key) or _is_outside(key) else _exposed_key(key))


def set_item(owner: Any, key: Any, value: Any, name: str) -> None:
    if isinstance(owner, Array):
        if not expose(value):
            fail(f"a kernel cannot store this {type(value).__name__}; pass an array to it as an argument")
        owner[_exposed_key(key)] = value  # type: ignore[index]
    elif method := users_method(owner, "__setitem__"):
        method(key, value)
    elif isinstance(owner, np.ndarray):
        about_to_vary(owner)
        fail(f"{name} is a constant of the kernel, so it cannot be changed; start from kw.zeros(), or pass it in")
    elif type(owner) not in (list, dict):
        fail(f"the items of this {type(owner).__name__} cannot be assigned in a kernel")
    else:
        made, key = made_at(owner, name), _exposed_key(_as_key(key))
        if isinstance(owner, list) and not isinstance(key, slice):
            owner[key]  # raises as Python would
            key = operator.index(key) % len(owner)
        elif isinstance(owner, list) or key not in owner:
            about_to_resize(owner, name)
            owner[key] = list(iterate(value)) if isinstance(owner, list) else value
            return
        Place(owner, key, made, f"an item of {name}").write(value)


def _consumed(iterator: Iterator[Any]) -> Iterator[Any]:
    while True:
        about_to_resize(iterator, "an iterator")
        try:
            value = next(iterator)
        except StopIteration:
            return
        yield adopt(value)


def iterate(value: Any) -> Iterator[Any]:
    if method := users_method(value, "__iter__"):
        value = method()
        if users_method(value, "__next__"):
            fail("a kernel cannot trace an iterator that has its own __next__; write a generator")
    if isinstance(value, Iterator):
        return _consumed(value)
    if is_unique(value) or not expose(value, is_deep=False) or not hasattr(type(value), "__iter__"):
        value = call_at_each_launch(tuple, value)
    items: Iterator[Any] = iter(value)
    return map(adopt, items) if isinstance(value, np.ndarray) else items
