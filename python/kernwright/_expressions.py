"""Evaluates the expressions of a kernel's Python."""

import ast
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kernwright import _functions
from kernwright._control import choose
from kernwright._core import Value
from kernwright._frames import Closure, Frame
from kernwright._natives import is_output
from kernwright._objects import attribute, call_pure, item, iterate, set_attribute, set_item
from kernwright._operators import Truth, binary, both, contains, either, is_identical, negation, truth, unary
from kernwright._places import adopt
from kernwright._refs import Ref
from kernwright._source import Definition, assigned_in
from kernwright._spans import Span
from kernwright._tile import Tile
from kernwright._trace import MOST_SHOWN, current, fail

_Comprehension = ast.GeneratorExp | ast.ListComp | ast.SetComp | ast.DictComp
_UNARY = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}


def _operands(node: ast.expr, frame: Frame, *parts: ast.expr | None) -> list[Any]:
    values = [evaluate(part, frame) for part in parts]
    frame.at(node)
    return values


def condition(node: ast.expr, frame: Frame) -> Truth:
    """Only its truth matters, so the operands of `and` and `or` may differ in type."""
    if isinstance(node, ast.BoolOp):
        join = both if isinstance(node.op, ast.And) else either
        result = condition(node.values[0], frame)
        for part in node.values[1:]:
            result = join(result, functools.partial(condition, part, frame))
        return result
    return truth(*_operands(node, frame, node))


def title_of(node: ast.expr) -> str:
    return f"`{ast.unparse(node)}`"


def _is_position(key: object) -> bool:
    return type(key) is int or (isinstance(key, Tile) and not key.ndim)


def subscripted(node: ast.Subscript, frame: Frame) -> tuple[Any, Any]:
    """What is indexed, and the key. On a tensor x[i][j] is x[i, j], so that it can be assigned to."""
    if not isinstance(node.value, ast.Subscript):
        owner, key = _operands(node, frame, node.value, node.slice)
        return owner, key
    outer, first = subscripted(node.value, frame)
    positions = first if isinstance(first, tuple) else (first,)
    if not isinstance(outer, Ref) or len(positions) >= outer.ndim or not all(map(_is_position, positions)):
        return item(outer, first), *_operands(node, frame, node.slice)
    [key] = _operands(node, frame, node.slice)
    keys = key if isinstance(key, tuple) else (key,)
    is_plain = all(_is_position(each) or isinstance(each, slice | Span) for each in keys)
    return (outer, (*positions, *keys)) if is_plain else (item(outer, first), key)


def assign(target: ast.expr, value: object, frame: Frame) -> None:
    if isinstance(target, ast.Name):
        frame.write(target.id, value)
    elif isinstance(target, ast.Attribute):
        set_attribute(_operands(target, frame, target.value)[0], target.attr, value)
    elif isinstance(target, ast.Subscript):
        owner, key = subscripted(target, frame)
        set_item(owner, key, value, title_of(target.value))
    elif isinstance(target, ast.Starred):
        assign(target.value, value, frame)
    elif isinstance(target, ast.Tuple | ast.List):
        values, count = list(iterate(value)), len(target.elts)
        for first in [
            at for at, each in enumerate(target.elts) if isinstance(each, ast.Starred) and len(values) >= count - 1
        ]:
            rest = slice(first, len(values) - (count - 1 - first))
            values[rest] = [adopt(values[rest])]
        if len(values) != count:
            raise ValueError(f"{len(values)} values cannot be unpacked into {count}")
        for each, part in zip(target.elts, values, strict=True):
            assign(each, part, frame)


@contextmanager
def message(shows_values: bool) -> Iterator[list[Value]]:
    """Here a run-time value is described, where elsewhere its text would have to be a constant."""
    trace, shown = current(), list[Value]()
    outer, trace.shown = trace.shown, (shown, MOST_SHOWN if shows_values else 0)
    try:
        yield shown
    finally:
        trace.shown = outer


def closure(definition: Definition, frame: Frame) -> Closure:
    given = definition.args
    named = {
        each.arg: evaluate(value, frame)
        for each, value in zip(given.kwonlyargs, given.kw_defaults, strict=True)
        if value
    }
    return Closure(definition, frame, tuple(evaluate(each, frame) for each in given.defaults), named)


def _items(parts: list[ast.expr], frame: Frame) -> list[Any]:
    items: list[Any] = []
    for part in parts:
        items += iterate(evaluate(part.value, frame)) if isinstance(part, ast.Starred) else [evaluate(part, frame)]
    return items


def _pairs(mapping: Any) -> list[tuple[Any, Any]]:
    return [(key, item(mapping, key)) for key in iterate(mapping)]


def _dict(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    result: dict[Any, Any] = adopt({})
    for key, value in pairs:
        set_item(result, key, value, "a dict")
    return result


def arguments_of(node: ast.Call, frame: Frame) -> tuple[list[Any], dict[str, Any]]:
    arguments, named = _items(node.args, frame), {}
    for keyword in node.keywords:
        value = evaluate(keyword.value, frame)
        for name, each in [(keyword.arg, value)] if keyword.arg else _pairs(value):
            if name in named:
                raise TypeError(f"the argument `{name}` is given twice")
            named[name] = each
    frame.at(node)
    return arguments, named


def call(function: Any, node: ast.Call, frame: Frame) -> Any:
    if function is super and not node.args:
        return super(frame.read("__class__"), frame.read(frame.function.__code__.co_varnames[0]))
    began = current().now()
    if is_output(function) or function is _functions.print or function is _functions.require:
        with message(shows_values=False):
            arguments, named = arguments_of(node, frame)
    else:
        arguments, named = arguments_of(node, frame)
    current().call_began = began
    return current().call(function, *arguments, **named)


def _comprehension(node: _Comprehension, frame: Frame, element: Callable[[Frame], Any]) -> Iterator[Any]:
    generators = node.generators
    inner = Frame(frozenset(assigned_in(each.target for each in generators)), frame, {})
    first = iterate(*_operands(node, frame, generators[0].iter))

    def run(depth: int) -> Iterator[Any]:
        generator = generators[depth]
        for value in iterate(evaluate(generator.iter, inner)) if depth else first:
            assign(generator.target, value, inner)
            if all(condition(test, inner) for test in generator.ifs):
                yield from run(depth + 1) if depth + 1 < len(generators) else [element(inner)]

    return run(0)


def _compare(kind: type, a: Any, b: Any) -> Any:
    if kind in (ast.Is, ast.IsNot, ast.In, ast.NotIn):
        result = is_identical(a, b) if kind in (ast.Is, ast.IsNot) else contains(b, a)
        return negation(result) if kind in (ast.IsNot, ast.NotIn) else result
    return binary(kind, a, b)


def _short_circuit(node: ast.BoolOp, frame: Frame, at: int = 0) -> Any:
    [value] = _operands(node, frame, node.values[at])
    if at + 1 == len(node.values):
        return value
    arms = [lambda: _short_circuit(node, frame, at + 1), lambda: value]
    return choose(truth(value), *(arms if isinstance(node.op, ast.And) else arms[::-1]))


def _comparisons(node: ast.Compare, frame: Frame, left: Any, at: int = 0) -> Any:
    [right] = _operands(node, frame, node.comparators[at])
    result = _compare(type(node.ops[at]), left, right)
    if at + 1 == len(node.ops):
        return result
    return choose(truth(result), lambda: _comparisons(node, frame, right, at + 1), lambda: result)


def evaluate(node: ast.expr | None, frame: Frame) -> Any:
    if node is None:
        return None
    frame.at(node)
    match node:
        case ast.Name(name):
            return frame.read(name)
        case ast.Constant(value):
            return value
        case ast.BinOp(left, op, right):
            return binary(type(op), *_operands(node, frame, left, right))
        case ast.Attribute(owner, name):
            return attribute(_operands(node, frame, owner)[0], name)
        case ast.Subscript():
            return item(*subscripted(node, frame))
        case ast.Slice(lower, upper, step):
            return slice(*_operands(node, frame, lower, upper, step))
        case ast.Call(function):
            return call(evaluate(function, frame), node, frame)
        case ast.UnaryOp(ast.Not(), operand):
            return negation(condition(operand, frame))
        case ast.UnaryOp(sign, operand):
            return unary(_UNARY[type(sign)], *_operands(node, frame, operand))
        case ast.BoolOp():
            return _short_circuit(node, frame)
        case ast.Compare(left):
            return _comparisons(node, frame, evaluate(left, frame))
        case ast.IfExp(test, first, second):
            return choose(condition(test, frame), lambda: evaluate(first, frame), lambda: evaluate(second, frame))
        case ast.NamedExpr(target, part):
            frame.write(target.id, result := evaluate(part, frame))
            return result
        case ast.Lambda():
            return closure(node, frame)
        case ast.Tuple(parts):
            return tuple(_items(parts, frame))
        case ast.List(parts):
            return adopt(_items(parts, frame))
        case ast.Set(parts):
            return call_pure(set, tuple(_items(parts, frame)))
        case ast.Dict(keys, values):
            pairs = []
            for key, part in zip(keys, values, strict=True):
                pairs += [(evaluate(key, frame), evaluate(part, frame))] if key else _pairs(evaluate(part, frame))
            return _dict(pairs)
        case ast.GeneratorExp(part):
            return adopt(_comprehension(node, frame, functools.partial(evaluate, part)))
        case ast.ListComp(part):
            return adopt(list(_comprehension(node, frame, functools.partial(evaluate, part))))
        case ast.SetComp(part):
            return call_pure(set, tuple(_comprehension(node, frame, functools.partial(evaluate, part))))
        case ast.DictComp(left, right):
            return _dict(list(_comprehension(node, frame, lambda own: (evaluate(left, own), evaluate(right, own)))))
        case ast.JoinedStr(parts):
            return "".join(evaluate(part, frame) for part in parts)
        case ast.FormattedValue(part, conversion, spelt):
            result, specification = evaluate(part, frame), evaluate(spelt, frame)
            if conversion >= 0:
                result = current().call({"s": str, "r": repr, "a": ascii}[chr(conversion)], result)
            return current().call(format, result, specification or "")
    fail(f"a kernel cannot hold `{ast.unparse(node)}`")
