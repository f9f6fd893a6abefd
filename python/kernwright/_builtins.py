"""The functions of Python's own that a kernel may call with its tiles and run-time numbers."""

import ast
import dataclasses
import functools
import itertools
import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kernwright import _arithmetic
from kernwright._casts import as_bool, as_int, as_python_float
from kernwright._core import DType
from kernwright._dtypes import INT
from kernwright._functions import FLOAT_FUNCTIONS
from kernwright._objects import attribute, call_pure, expose, is_own_view, item, iterate, set_attribute, users_method
from kernwright._operators import BINARY, Truth, binary, both, either, truth, unary
from kernwright._places import UNBOUND, Region, adopt, is_own, own
from kernwright._refs import Refs
from kernwright._tile import Array, Tile, are_known, as_tile, check, computed_by_launch
from kernwright._trace import current, fail, fix

# By the function that each stands for.
STAND_INS: dict[object, Callable[..., Any]] = {}


def _stands_for(*functions: object) -> Callable[[Callable[..., Any]], None]:
    return lambda stand_in: STAND_INS.update(dict.fromkeys(functions, stand_in))


def _answer(value: Any, question: Callable[[type], Any]) -> Any:
    """About the class that it would have beside NumPy."""
    if isinstance(value, Tile) and not value.ndim:
        classes = [each.python_class for each in value._types]
    else:
        classes = [np.ndarray if isinstance(value, Array) and value.shape is not None else list]
    answers = set(map(question, classes))
    if len(answers) > 1:
        fail(f"the type of {value!r} depends on the path taken; convert it on each, with int() or float(), say")
    return answers.pop()


@_stands_for(isinstance)
def _isinstance(value: Any, classes: Any) -> Truth:
    if isinstance(value, DType):
        return isinstance(value, classes) or issubclass(np.dtype, classes)
    if not isinstance(value, Array | Refs):
        return isinstance(value, classes)
    is_ours = isinstance(value, classes) and not isinstance(object(), classes)
    return is_ours or bool(_answer(value, lambda cls: issubclass(cls, classes)))


@_stands_for(type)
def _type(value: Any) -> Any:
    return _answer(value, lambda cls: cls) if isinstance(value, Array | Refs) else type(value)


@_stands_for(hasattr)
def _hasattr(value: Any, name: str) -> bool:
    if isinstance(value, Array | Refs):
        return bool(_answer(value, lambda cls: hasattr(cls, name)))
    return _getattr(value, name, UNBOUND) is not UNBOUND


def _getattr(value: Any, name: str, *default: object) -> Any:
    if default and isinstance(value, Array | Refs) and not STAND_INS[hasattr](value, name):
        return default[0]
    try:
        return attribute(value, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


STAND_INS |= {getattr: _getattr, setattr: set_attribute, callable: callable, slice: slice, operator.getitem: item}
STAND_INS[object.__setattr__] = functools.partial(set_attribute, is_plain_store=True)
STAND_INS[object.__init__] = lambda _: None
STAND_INS[functools.partial] = lambda first, /, *more, **named: own(functools.partial(first, *more, **named))
for _kind, (_, _name) in BINARY.items():
    STAND_INS[getattr(operator, f"__{_name}__")] = functools.partial(binary, _kind)
STAND_INS |= {abs: functools.partial(unary, "abs"), operator.neg: functools.partial(unary, "neg")}


@_stands_for(len)
def _len(value: Any) -> Any:
    if isinstance(value, Refs):
        return value.count
    if isinstance(value, Array):
        return value.shape[0] if value.shape else len(value)
    if method := users_method(value, "__len__"):
        return method()
    is_settled = is_own(value) or isinstance(value, tuple | str | range) or is_own_view(value)
    return len(value) if is_settled else current().tape.read(len, value)


@_stands_for(bool)
def _bool(value: Any = False) -> Truth:
    return truth(value)


@_stands_for(int)
def _int(*arguments: Any) -> Any:
    if len(arguments) != 1 or not isinstance(arguments[0], Array):
        return call_pure(int, *arguments)
    tile = as_tile(arguments[0])
    if tile._types == {INT} and tile._held.known:
        fix(tile._held.known.origins)  # it is how a kernel asks for a size as a constant
    return as_int(tile)


@_stands_for(float)
def _float(value: Any = 0.0) -> Any:
    return as_python_float(value) if isinstance(value, Array) else call_pure(float, value)


@_stands_for(round)
def _round(value: Any, *digits: Any) -> Any:
    if are_known(value, *digits):
        return computed_by_launch(round, value, *digits)
    if isinstance(value, Array) and digits:
        fail("round() cannot take digits beside a run-time value; write kw.rint(x * 100) / 100, say")
    return as_int(FLOAT_FUNCTIONS["rint"](value)) if isinstance(value, Array) else call_pure(round, value, *digits)


@_stands_for(pow)
def _pow(base: Any, exponent: Any, *modulus: Any) -> Any:
    return call_pure(pow, base, exponent, *modulus) if modulus else binary(ast.Pow, base, exponent)


@_stands_for(divmod)
def _divmod(a: Any, b: Any) -> tuple[Any, Any]:
    return binary(ast.FloorDiv, a, b), binary(ast.Mod, a, b)


def _items(function: Callable[..., Any], iterable: Any) -> list[Any]:
    if isinstance(iterable, Array):
        fail(f"{function.__name__}() would take this tile apart; use its method, as in tile.{function.__name__}()")
    return list(iterate(iterable))


def _extreme(function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    items = list(arguments) if len(arguments) != 1 else _items(function, arguments[0])
    if named.get("key") is not None:
        named["key"] = functools.partial(current().call, named["key"])
        return function(items, **named)
    if not any(isinstance(each, Array) for each in items):
        return call_pure(function, adopt(items), **named)
    return functools.reduce(functools.partial(_arithmetic.extreme, function.__name__), items)


STAND_INS |= {function: functools.partial(_extreme, function) for function in (min, max)}


@_stands_for(sum)
def _sum(iterable: Any, start: Any = 0) -> Any:
    items = _items(sum, iterable)
    if all(type(each) in (int, float) for each in (*items, start)):
        return sum(items, start)
    return functools.reduce(functools.partial(binary, ast.Add), items, start)


@_stands_for(math.prod)
def _prod(iterable: Any, *, start: Any = 1) -> Any:
    return functools.reduce(functools.partial(binary, ast.Mult), iterate(iterable), start)


def _next_unasked(items: Iterator[Any], began: int) -> Any:
    """Python may have stopped before this item, so taking it must change nothing that is older than the call."""
    trace = current()
    region, stores = Region("an any() or all() that may have stopped", opened=began), dict(trace.stores)
    trace.regions.append(region)
    try:
        item = next(items, UNBOUND)
    finally:
        trace.regions.pop()
    if region.before or trace.stores != stores:
        fail("any() and all() stop at the item that decides, so their items cannot change anything; write a `for`")
    return item


def _any_or_all(is_all: bool, iterable: Any) -> Truth:
    if isinstance(iterable, Array) and len(iterable.shape) == 1:
        return as_bool(iterable.all() if is_all else iterable.any())
    began, items = current().call_began, iterate(iterable)
    result: Truth = is_all
    while result is not (not is_all):
        each = next(items, UNBOUND) if result is is_all else _next_unasked(items, began)
        if each is UNBOUND:
            break
        result = (both if is_all else either)(result, functools.partial(truth, each))
    return result


STAND_INS |= {all: functools.partial(_any_or_all, True), any: functools.partial(_any_or_all, False)}


@_stands_for(map)
def _map(function: Any, *iterables: Any) -> Iterator[Any]:
    return adopt(map(functools.partial(current().call, function), *map(iterate, iterables)))  # type: ignore[no-any-return]


@_stands_for(filter)
def _filter(function: Any, iterable: Any) -> Iterator[Any]:
    call = current().call
    return adopt(each for each in iterate(iterable) if truth(each if function is None else call(function, each)))  # type: ignore[no-any-return]


@_stands_for(functools.reduce)
def _reduce(function: Any, iterable: Any, *initial: Any) -> Any:
    return functools.reduce(functools.partial(current().call, function), iterate(iterable), *initial)


@_stands_for(sorted)
def _sorted(iterable: Any, *, key: Any = None, reverse: Any = False) -> Any:
    items = list(iterate(iterable))
    keys = items if key is None else [current().call(key, each) for each in items]
    if not expose(tuple(keys)):
        fail("a kernel can sort only numbers, strings and tuples of them")
    return adopt([items[at] for at in sorted(range(len(items)), key=keys.__getitem__, reverse=bool(truth(reverse)))])


@_stands_for(reversed)
def _reversed(sequence: Any) -> Any:
    if isinstance(sequence, Iterator):
        raise TypeError("an iterator cannot be reversed")
    is_live = isinstance(sequence, Array) or (is_own(sequence) and type(sequence) is list)  # the loop may change it
    return adopt(reversed(sequence if is_live else list(iterate(sequence))))


@_stands_for(next)
def _next(iterator: Any, *default: Any) -> Any:
    if not isinstance(iterator, Iterator):
        raise TypeError(f"a {type(iterator).__name__} is not an iterator")
    return next(iterate(iterator), *default)


@_stands_for(iter)
def _iter(iterable: Any) -> Any:
    return iterable if isinstance(iterable, Iterator) else adopt(iterate(iterable))


@_stands_for(dataclasses.replace)
def _replace(instance: Any, /, **changes: Any) -> Any:
    fields = {each.name: attribute(instance, each.name) for each in dataclasses.fields(instance) if each.init}
    return current().call(type(instance), **fields | changes)


def _collect(function: Callable[..., Any], count: int | None, *arguments: Any, **named: Any) -> Any:
    """The first `count` arguments are iterables, whose items it only passes on."""
    iterables = arguments[:count]
    return adopt(function(*map(iterate, iterables), *arguments[len(iterables) :], **named))


_COLLECTORS: dict[Callable[..., Any], int | None] = {
    **dict.fromkeys((zip, itertools.chain, itertools.product, itertools.zip_longest)),
    **dict.fromkeys((list, tuple, enumerate, itertools.islice, itertools.pairwise), 1),
    **dict.fromkeys((itertools.combinations, itertools.permutations), 1),
}
STAND_INS |= {function: functools.partial(_collect, function, count) for function, count in _COLLECTORS.items()}


_DOMAINS: dict[str, Callable[[Tile], Tile]] = {
    "sqrt": lambda x: x >= 0,
    "log": lambda x: x > 0,
    "log2": lambda x: x > 0,
    "log1p": lambda x: x > -1,
    "exp2": lambda x: (x < sys.float_info.max_exp) | (x == math.inf),
    **dict.fromkeys(("exp", "expm1"), lambda x: (x <= math.log(sys.float_info.max)) | (x == math.inf)),
    **dict.fromkeys(("sin", "cos"), lambda x: abs(x) < math.inf),
}


def _float_function(name: str, x: Tile) -> Tile:
    if name in _DOMAINS:
        check(_DOMAINS[name](x) | (x != x), "this is outside the domain of the function of `math`, or overflows")
    return as_python_float(FLOAT_FUNCTIONS[name](x))


_MATH: dict[object, Callable[[Tile], Tile]] = {
    **{
        getattr(math, name): functools.partial(_float_function, name) for name in FLOAT_FUNCTIONS if hasattr(math, name)
    },
    math.fabs: abs,
    math.isnan: lambda x: x != x,
    math.isinf: lambda x: abs(x) == math.inf,
    math.isfinite: lambda x: abs(x) < math.inf,
}
_ROUNDING: dict[object, Callable[[Tile], Tile]] = {
    math.floor: FLOAT_FUNCTIONS["floor"],
    math.ceil: FLOAT_FUNCTIONS["ceil"],
    math.trunc: lambda x: x,
}


def call_math(function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    if not any(isinstance(each, Array) for each in arguments):
        return call_pure(function, *arguments, **named)
    if are_known(*arguments) and not named:
        return computed_by_launch(function, *arguments)
    if len(arguments) == 1 and function in _ROUNDING:
        return as_int(_ROUNDING[function](as_tile(arguments[0])))
    if len(arguments) != 1 or function not in _MATH:
        fail(f"math.{function.__name__} takes constants, sizes and scalar arguments, but not this run-time value")
    return _MATH[function](as_python_float(arguments[0]))
