"""Python's operators, on anything that a kernel can hold."""

import ast
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kernwright._arithmetic import binary as on_tiles
from kernwright._casts import as_bool
from kernwright._control import choose
from kernwright._core import DType
from kernwright._dtypes import BOOL, type_of_number
from kernwright._functions import matmul
from kernwright._guards import is_plain
from kernwright._indexing import in_place_result
from kernwright._objects import TRACED, call_at_each_launch, call_pure, expose, is_own_view, iterate, users_method
from kernwright._places import about_to_resize, about_to_vary, is_frozen, is_own
from kernwright._refs import Ref, Refs
from kernwright._spans import Span
from kernwright._tile import Array, Tile, are_known, known_of, static
from kernwright._trace import current, fail

Truth = Tile | bool
# Each with its sign, and the name of its method.
BINARY: dict[type, tuple[str, str]] = {
    ast.Add: ("+", "add"), ast.Sub: ("-", "sub"), ast.Mult: ("*", "mul"), ast.Div: ("/", "truediv"),
    ast.FloorDiv: ("//", "floordiv"), ast.Mod: ("%", "mod"), ast.Pow: ("**", "pow"), ast.MatMult: ("@", "matmul"),
    ast.BitAnd: ("&", "and"), ast.BitOr: ("|", "or"), ast.BitXor: ("^", "xor"), ast.LShift: ("<<", "lshift"),
    ast.RShift: (">>", "rshift"), ast.Eq: ("==", "eq"), ast.NotEq: ("!=", "ne"), ast.Lt: ("<", "lt"),
    ast.LtE: ("<=", "le"), ast.Gt: (">", "gt"), ast.GtE: (">=", "ge"),
}  # fmt: skip
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def _special(name: str) -> Callable[..., Any]:
    return getattr(operator, f"__{name}__")  # type: ignore[no-any-return]


def _is_scalar(value: object) -> bool:
    return isinstance(value, Tile) and not value.ndim


def _may_be_none(value: object) -> bool:
    return isinstance(value, Tile) and value._held.is_present is not None


def _is_present(tile: Tile) -> Truth:
    """Whether it is not None."""
    state = tile._held
    return as_bool(Tile.of(state.is_present)) if state.is_present else True


def truth(value: Any) -> Truth:
    if isinstance(value, Tile):
        if value.ndim and set(value._capacities) != {1}:
            return bool(value)  # which refuses
        is_present = _is_present(value)
        tile = value._assumed_present() if isinstance(is_present, Tile) else value
        is_true = as_bool(tile.reshape() if tile.ndim else tile)
        return is_true if is_present is True else is_true & is_present
    if isinstance(value, Refs):
        return value.count > 0
    if method := users_method(value, "__bool__") or users_method(value, "__len__"):
        return truth(method())
    is_settled = is_plain(value) or is_own(value) or is_own_view(value) or isinstance(value, (*TRACED, tuple))
    return bool(value) if is_settled and not current().tape.is_from_outside(value) else current().tape.read(bool, value)


def negation(condition: Truth) -> Truth:
    return condition ^ True


def both(first: Truth, second: Callable[[], Truth]) -> Truth:
    """`second` runs only where `first` holds."""
    seen: list[Truth] = []

    def remembered() -> Truth:
        seen.append(second())
        return seen[-1]

    result: Truth = choose(first, remembered, lambda: False)
    if isinstance(result, Tile) and seen and are_known(first, seen[-1]):
        known = current().tape.step(operator.and_, known_of(first), known_of(seen[-1]))
        return Tile(replace(result._held, known=known))
    return result


def either(first: Truth, second: Callable[[], Truth]) -> Truth:
    return negation(both(negation(first), lambda: negation(second())))


def _is_identical(a: Any, b: Any) -> Truth:
    """`a` is a tile."""
    if b is None:
        return negation(_is_present(a))
    if a is b:
        return bool(a._held)
    if _may_be_none(a):
        return choose(_is_present(a), lambda: _is_identical(a._assumed_present(), b), lambda: is_identical(b, None))  # type: ignore[no-any-return]
    if a.ndim:
        if isinstance(b, Tile) and set(a._buffers()) & set(b._buffers()):
            fail("`is` cannot tell whether these are one array or two views of one; compare what chose them")
        return False
    if isinstance(b, bool) or (isinstance(b, Tile) and b._types == {BOOL}):
        if BOOL not in a._types:
            return False
        if a._types == {BOOL}:
            return truth(a == b)
    elif not _is_scalar(b) and not (is_plain(b) and type_of_number(b)):
        return not a._used
    fail("`is` on numbers depends on how Python stores them; use ==")


def is_identical(a: Any, b: Any) -> Truth:
    tape = current().tape
    if isinstance(a, Tile) or isinstance(b, Tile):
        return _is_identical(a, b) if isinstance(a, Tile) else _is_identical(b, a)
    if a is not b and type(a) is type(b) and (is_frozen(a) or is_frozen(b)):
        fail(
            f"after a run-time loop or branch, `is` cannot tell which {type(a).__name__} this is; compare what chose it"
        )
    if isinstance(a, Ref) and isinstance(b, Ref) and a._memory is not b._memory:
        positions = [each._memory.position for each in (a, b)]
        arguments = [tape.arguments[position] for position in positions if position is not None]
        return len(arguments) == 2 and bool(tape.read(operator.is_, *arguments))
    if {type(a), type(b)} != {DType} and all(isinstance(each, DType | np.dtype) for each in (a, b)):
        return bool(a == b if isinstance(a, DType) else b == a)
    return bool(tape.read(operator.is_, a, b)) if tape.is_from_outside(a) or tape.is_from_outside(b) else a is b


def _holds_tiles(value: object) -> bool:
    return isinstance(value, Array) or (isinstance(value, tuple | list) and any(map(_holds_tiles, value)))


def _fold(join: Callable[[Truth, Callable[[], Truth]], Truth], pairs: list[tuple[Any, Any]]) -> Truth:
    """Equality as Python's containers have it."""
    result: Truth = join is both
    for a, b in pairs:
        result = join(result, lambda: a is b or truth(binary(ast.Eq, a, b)))  # noqa: B023
    return result


def contains(container: Any, value: Any) -> Truth:
    if method := users_method(container, "__contains__"):
        return truth(method(value))
    if isinstance(container, Array):
        return truth((container == value).any())
    if isinstance(container, range) and _is_scalar(value):
        ends, value = sorted((container[0], container[-1])) if container else [1, 0], value.item()
        return truth((value >= ends[0]) & (value <= ends[1]) & ((value - ends[0]) % container.step == 0))
    is_dtype = isinstance(value, DType) and isinstance(container, tuple | list)
    if is_dtype or _holds_tiles(value) or _holds_tiles(container):
        return _fold(either, [(value, each) for each in iterate(container)])
    if is_plain(value) and current().tape.is_from_outside(container):
        return bool(call_at_each_launch(operator.contains, container, value))
    return bool(call_pure(operator.contains, container, value))


def _on_arrays(sign: str, name: str, a: Any, b: Any) -> Any:
    other = b if isinstance(a, Array) else a
    tile = a if other is b else b
    if _is_scalar(tile) and not isinstance(other, Array | np.ndarray) and not type_of_number(other):
        is_array = isinstance(other, list | tuple) and not any(each.is_python for each in tile._types)
        if name in ("eq", "ne") and not is_array:
            is_equal = is_identical(tile, other)
            return is_equal if name == "eq" else negation(is_equal)
        if isinstance(other, list | tuple | str) and (not is_array or name == "mul"):
            return call_pure(_special(name), *(static(each) if each is tile else each for each in (a, b)))
    if not expose(other):
        fail(f"a kernel cannot compute with this {type(other).__name__}; pass an array to it as an argument")
    if sign in (">", ">="):
        return on_tiles(sign.replace(">", "<"), b, a)
    return matmul(a, b) if sign == "@" else on_tiles(sign, a, b)


def binary(kind: type, a: Any, b: Any) -> Any:
    sign, name = BINARY[kind]
    if type(a) in (int, float) and type(b) in (int, float):
        return _special(name)(a, b)
    attempts = [(a, f"__{name}__", b), (b, f"__{_MIRRORED.get(name, 'r' + name)}__", a)]
    for owner, method_name, other in attempts:
        if (method := users_method(owner, method_name)) and (result := method(other)) is not NotImplemented:
            return result
    if name == "ne" and (users_method(a, "__eq__") or users_method(b, "__eq__")):
        return negation(truth(binary(ast.Eq, a, b)))
    if name in ("eq", "ne") and _may_be_none(a):
        return choose(_is_present(a), lambda: binary(kind, a._assumed_present(), b), lambda: binary(kind, None, b))
    if name in ("eq", "ne") and _may_be_none(b):
        return binary(kind, b, a)
    if isinstance(a, Span):
        return _special(name)(a, b)
    if isinstance(a, Array) or isinstance(b, Array):
        return _on_arrays(sign, name, a, b)
    is_sequence = any(isinstance(a, each) and isinstance(b, each) for each in (tuple, list))
    if name in ("eq", "ne") and is_sequence and expose(a, False) and expose(b, False):
        is_equal = len(a) == len(b) and _fold(both, list(zip(a, b, strict=True)))
        return is_equal if name == "eq" else negation(is_equal)
    if isinstance(b, DType) and name in ("eq", "ne"):
        a, b = b, a
    return call_pure(_special(name), a, b)


def unary(name: str, value: Any) -> Any:
    method = users_method(value, f"__{name}__")
    return method() if method else call_pure(_special(name), value)


def in_place(kind: type, old: Any, value: Any, title: str) -> Any:
    """What `old += value` assigns, having changed `old` itself if Python would."""
    name = BINARY[kind][1]
    if isinstance(old, Ref):
        old[...] = new_items(kind, old[...], value)
    elif isinstance(old, Tile) and old._buffers():
        old._overwrite(new_items(kind, old, value))
    elif isinstance(old, np.ndarray):
        about_to_vary(old)
        fail(
            f"{title} is a constant of the kernel, so it cannot be changed; write `a = a + b`, or start from kw.zeros()"
        )
    elif isinstance(old, list | dict | set):
        about_to_resize(old, title)
        is_extended = isinstance(old, list) and name == "add"
        call_pure(_special(f"i{name}"), old, list(iterate(value)) if is_extended else value)
    elif method := users_method(old, f"__i{name}__"):
        return method(value)
    elif hasattr(type(old), f"__i{name}__"):
        fail(f"a kernel cannot change this {type(old).__name__} in place")
    else:
        return binary(kind, old, value)
    return old


def new_items(kind: type, old: Tile, value: Any) -> Tile:
    """For `array[key] += value`, where `old` is `array[key]`."""
    new: Tile = binary(kind, old, value)
    return in_place_result(old, new) if old._buffers() else new
