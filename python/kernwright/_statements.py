"""Runs the statements of a kernel's Python. A loop or branch that depends on a run-time value is recorded instead.

Each runs as a generator, which yields what the kernel's own generators do.
"""

import ast
import functools
import importlib.util
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kernwright import _expressions
from kernwright._control import choose, record_branch, record_loop
from kernwright._errors import Error
from kernwright._expressions import assign, condition, evaluate, message, subscripted, title_of
from kernwright._frames import Exits, Frame
from kernwright._objects import attribute, item, iterate, set_attribute, set_item
from kernwright._operators import Truth, binary, both, either, in_place, is_identical, negation, new_items, truth
from kernwright._places import UNBOUND, Region, about_to_resize
from kernwright._ranges import Range, Walk, run_time_range
from kernwright._refs import Refs
from kernwright._tile import Array, Tile, check
from kernwright._trace import current, fail

Steps = Iterator[Any]
_MOST_UNROLLED = 64
_MOST_WHILE_TRIPS = 10_000
_FOR_EVER: Range[Tile] = Range(0, 2**63 - 1)


def run(steps: Steps) -> None:
    for _ in steps:
        fail("`yield` cannot stand in a run-time loop or branch")


def _branch(test: Truth, first: Callable[[], Steps], second: Callable[[], Steps]) -> Steps:
    if isinstance(test, Tile):
        record_branch(test, lambda: run(first()), lambda: run(second()))
    else:
        yield from first() if test else second()


def _nothing() -> Steps:
    return iter(())


def execute(block: list[ast.stmt], frame: Frame) -> Steps:
    """After a jump that only some paths take, the rest of the block goes under a branch."""
    for position, statement in enumerate(block, 1):
        frame.at(statement)
        yield from _execute(statement, frame)
        skipping = frame.skipping.get()
        if isinstance(skipping, Tile) and block[position:]:
            rest = functools.partial(_afresh, block[position:], frame)
            record_branch(skipping, lambda: frame.skipping.write(True), lambda: run(rest()))  # noqa: B023
        if skipping is not False:
            return


def _afresh(block: list[ast.stmt], frame: Frame) -> Steps:
    frame.skipping.write(False)
    return execute(block, frame)


def _execute(node: ast.stmt, frame: Frame) -> Steps:
    match node:
        case ast.Assign(targets, value):
            result = evaluate(value, frame)
            for target in targets:
                assign(target, result, frame)
        case ast.AnnAssign(target, value=ast.expr() as value):
            assign(target, evaluate(value, frame), frame)
        case ast.AugAssign():
            _update(node, frame)
        case ast.Expr(ast.Yield(yielded)):
            yield evaluate(yielded, frame)
        case ast.Expr(ast.YieldFrom(value)):
            yield from iterate(evaluate(value, frame))
        case ast.Expr(value):
            evaluate(value, frame)
        case ast.If(test, first, second):
            holds = condition(test, frame)
            frame.at(node)
            yield from _branch(holds, lambda: execute(first, frame), lambda: execute(second, frame))
        case ast.For():
            yield from _for(node, frame)
        case ast.While():
            yield from _while(node, frame)
        case ast.Match(subject, cases):
            yield from _cases(cases, evaluate(subject, frame), frame)
        case ast.Try():
            yield from _try(node, frame)
        case ast.With():
            yield from _with(node, frame)
        case ast.Return(returned):
            frame.result.write(evaluate(returned, frame))
            for exits in frame.loops:
                exits.left.write(True)
                exits.returned.write(True)
            frame.skipping.write(True)
        case ast.Break():
            frame.loops[-1].left.write(True)
            frame.skipping.write(True)
        case ast.Continue():
            frame.skipping.write(True)
        case ast.Assert():
            _assert(node, frame)
        case ast.Raise():
            _raise(node, frame)
        case ast.Delete():
            _delete(node, frame)
        case ast.FunctionDef():
            _define(node, frame)
        case ast.Import(names):
            for each in names:
                module, top = _imported(each.name), each.name.partition(".")[0]
                frame.write(each.asname or top, module if each.asname else _imported(top))
        case ast.ImportFrom():
            _import_from(node, frame)
        case ast.Global() if isinstance(frame.outer, Frame):
            fail("`global` cannot stand in a function that a kernel defines")
        case ast.Pass() | ast.AnnAssign() | ast.Nonlocal() | ast.Global():
            pass
        case _:
            fail(f"a kernel cannot hold `{ast.unparse(node).partition(':')[0]}`")


def _update(node: ast.AugAssign, frame: Frame) -> None:
    target, kind = node.target, type(node.op)

    def updated(old: Any, update: Callable[..., Any] = in_place) -> Any:
        value = evaluate(node.value, frame)
        frame.at(node)
        return new_items(kind, old, value) if update is new_items else in_place(kind, old, value, title_of(target))

    if isinstance(target, ast.Name):
        frame.write(target.id, updated(frame.read(target.id)))
    elif isinstance(target, ast.Attribute):
        owner = evaluate(target.value, frame)
        set_attribute(owner, target.attr, updated(attribute(owner, target.attr)))
    else:
        owner, key = subscripted(target, frame)
        new = updated(item(owner, key), new_items if isinstance(owner, Array) else in_place)
        set_item(owner, key, new, title_of(target.value))


def _delete(node: ast.Delete, frame: Frame) -> None:
    for target in node.targets:
        if isinstance(target, ast.Name):
            frame.write(target.id, UNBOUND)
        elif isinstance(target, ast.Subscript) and type(owner := evaluate(target.value, frame)) in (list, dict):
            about_to_resize(owner, title_of(target.value))
            del owner[evaluate(target.slice, frame)]
        else:
            fail("a kernel can delete only variables, and items of its own lists and dicts")


def _define(node: ast.FunctionDef, frame: Frame) -> None:
    decorators = [evaluate(each, frame) for each in node.decorator_list]
    function: object = _expressions.closure(node, frame)
    for decorator in reversed(decorators):
        function = current().call(decorator, function)
    frame.write(node.name, function)


def _imported(name: str) -> Any:
    importlib.import_module(name)
    return current().tape.read(sys.modules.get, name)


def _import_from(node: ast.ImportFrom, frame: Frame) -> None:
    name = importlib.util.resolve_name(
        "." * node.level + (node.module or ""), frame.function.__globals__.get("__package__")
    )
    __import__(name, fromlist=[each.name for each in node.names])
    for each in node.names:
        frame.write(each.asname or each.name, attribute(_imported(name), each.name))


def _matches(pattern: ast.pattern, subject: Any, frame: Frame) -> Truth:
    if isinstance(pattern, ast.MatchValue):
        return truth(binary(ast.Eq, subject, evaluate(pattern.value, frame)))
    if isinstance(pattern, ast.MatchSingleton):
        return is_identical(subject, pattern.value)
    if isinstance(pattern, ast.MatchAs) and pattern.pattern is None:
        if pattern.name:
            frame.write(pattern.name, subject)
        return True
    if isinstance(pattern, ast.MatchOr):
        tests = [functools.partial(_matches, each, subject, frame) for each in pattern.patterns]
        return functools.reduce(either, tests, False)  # type: ignore[arg-type]
    if isinstance(pattern, ast.MatchSequence) and isinstance(subject, tuple | list):
        pairs = list(zip(pattern.patterns, iterate(subject), strict=False))
        tests = [functools.partial(_matches, each, part, frame) for each, part in pairs]
        if not any(isinstance(each, ast.MatchStar) for each in pattern.patterns):
            return functools.reduce(both, tests, len(pattern.patterns) == len(subject))  # type: ignore[arg-type]
    frame.at(pattern)
    fail("a kernel's `case` can match only values, names and tuples of them; write an `if`")


def _cases(cases: list[ast.match_case], subject: Any, frame: Frame) -> Steps:
    if not cases:
        return _nothing()
    case, *rest = cases
    test = both(_matches(case.pattern, subject, frame), lambda: not case.guard or condition(case.guard, frame))
    return _branch(test, lambda: execute(case.body, frame), lambda: _cases(rest, subject, frame))


def _assert(node: ast.Assert, frame: Frame) -> None:
    test = condition(node.test, frame)

    def complain() -> None:
        with message(shows_values=True) as shown:
            text = str(evaluate(node.msg, frame)) if node.msg else f"assert {ast.unparse(node.test)}"
        frame.at(node)
        raise _showing(AssertionError(text), shown)

    frame.at(node)
    if isinstance(test, Tile) and not node.msg:
        check(test, f"assert {ast.unparse(node.test)}")
    else:
        choose(test, lambda: None, complain)


def _showing(error: Any, shown: list[Any]) -> BaseException:
    error.shown = shown
    return error  # type: ignore[no-any-return]


def _raise(node: ast.Raise, frame: Frame) -> None:
    with message(shows_values=True) as shown:
        error = evaluate(node.exc, frame)
    error = current().call(error) if isinstance(error, type) else error
    frame.at(node)
    if not isinstance(error, Exception):
        fail("a kernel can raise only an Exception, which it must name")
    # A kw.Error would pass for a refusal of the tracer's.
    raise _showing(AssertionError(*error.args) if isinstance(error, Error) else error, shown)


def _try(node: ast.Try, frame: Frame) -> Steps:
    trace, failure = current(), None
    before = trace.operations
    if node.finalbody:
        fail("a kernel cannot hold `finally`")
    try:
        yield from execute(node.body, frame)
    except Error:
        raise
    except Exception as error:
        failure = error
    if trace.operations > before:
        frame.at(node)
        fail("a running kernel cannot catch an error, so `try` cannot hold tiles or run-time values; test with an `if`")
    if failure is None:
        yield from execute(node.orelse if frame.skipping.get() is False else [], frame)
        return
    line = trace.line
    for handler in node.handlers:
        if handler.type is None or isinstance(failure, evaluate(handler.type, frame)):
            if handler.name:
                frame.write(handler.name, failure)
            yield from execute(handler.body, frame)
            return
    trace.line = line
    raise failure


def _with(node: ast.With, frame: Frame) -> Steps:
    for each in node.items:
        manager = evaluate(each.context_expr.func, frame) if isinstance(each.context_expr, ast.Call) else None
        if each.optional_vars or manager is not np.errstate or "'raise'" in ast.unparse(each.context_expr):
            fail("the only `with` that a kernel can hold is an np.errstate() that ignores errors, as kernels do")
    return execute(node.body, frame)


def _iteration(node: ast.For | ast.While, frame: Frame, exits: Exits, value: Callable[[], object]) -> Steps:
    def body() -> Steps:
        if isinstance(node, ast.For):
            assign(node.target, value(), frame)
        frame.loops.append(exits)
        try:
            yield from execute(node.body, frame)
        finally:
            frame.loops.pop()
        frame.skipping.write(False)

    frame.at(node)
    return _branch(truth(exits.left.get()), _nothing, body)


def _after_loop(node: ast.For | ast.While, frame: Frame, exits: Exits) -> Steps:
    frame.skipping.write(exits.returned.get())
    if node.orelse:
        yield from _branch(truth(exits.left.get()), _nothing, lambda: _afresh(node.orelse, frame))


def _stays(exits: Exits) -> Truth:
    return negation(truth(exits.left.get()))


def _while(node: ast.While, frame: Frame) -> Steps:
    """It is unrolled for as long as Python knows the condition. The rest of it is a run-time loop."""
    exits = Exits()

    def goes_on() -> Truth:
        frame.at(node)
        return both(_stays(exits), lambda: condition(node.test, frame))

    for _ in range(_MOST_WHILE_TRIPS):
        holds = goes_on()
        if isinstance(holds, Tile):
            frame.at(node)
            if known := holds._held.known:
                current().could_unroll.append((known.origins, current().line))
            record_loop(
                _FOR_EVER, lambda _: run(_iteration(node, frame, exits, lambda: None)), exits.left, goes_on, holds
            )
        if holds is not True:
            return (yield from _after_loop(node, frame, exits))
        yield from _iteration(node, frame, exits, lambda: None)
    fail(f"a `while` on constants is unrolled, and may run {_MOST_WHILE_TRIPS} times at most; write `for` over a range")


def _source(node: ast.expr, frame: Frame) -> Any:
    """What a `for` runs over: a Walk if that can be a run-time loop, and otherwise an iterable."""
    function = evaluate(node.func, frame) if isinstance(node, ast.Call) else None
    if not isinstance(node, ast.Call):
        value = evaluate(node, frame)
    elif function is range and not node.keywords:
        value = run_time_range(*_expressions.arguments_of(node, frame)[0])
    elif any(function is each for each in (reversed, enumerate, zip)) and not any(
        isinstance(each, ast.Starred) for each in node.args
    ):
        parts = [_source(each, frame) for each in node.args]
        named = {each.arg or "": evaluate(each.value, frame) for each in node.keywords}
        frame.at(node)
        if walk := Walk.through(function, parts, named):
            return walk
        return current().call(
            function, *(each.unrolled() if isinstance(each, Walk) else each for each in parts), **named
        )
    else:
        value = _expressions.call(function, node, frame)
    if isinstance(value, Array | Refs):
        return Walk(Range(0, current().call(len, value)), value.__getitem__)
    return Walk(value, value.item) if isinstance(value, Range) else value


def _record(walk: Walk, node: ast.For, frame: Frame, exits: Exits) -> bool:
    """A short loop with constant bounds is unrolled instead, if its body needs that."""
    trips = walk.loop.trips()
    if trips == 0:
        return True
    try:
        record_loop(
            walk.loop,
            lambda index: run(_iteration(node, frame, exits, lambda: walk.item(index))),
            exits.left,
            lambda: _stays(exits),
        )
    except Exception:
        if trips is None or trips > _MOST_UNROLLED or walk.loop.is_parallel:
            raise
        return False
    return True


def _for(node: ast.For, frame: Frame) -> Steps:
    source, exits, trace = _source(node.iter, frame), Exits(), current()
    frame.at(node)
    if not isinstance(source, Walk) or not _record(source, node, frame, exits):
        is_temporary = isinstance(source, enumerate | zip | reversed) and isinstance(node.iter, ast.Call)
        items = source.unrolled() if isinstance(source, Walk) else source if is_temporary else iterate(source)
        while (left := exits.left.get()) is not True:
            # Python would not take the next item after a run-time `break`, so taking it must change nothing.
            frame.at(node)
            depth = len(trace.regions)
            trace.regions += [Region("a loop that a run-time `break` leaves")] if left is not False else []
            try:
                value = next(items, UNBOUND)
            finally:
                del trace.regions[depth:]
            if value is UNBOUND:
                break
            yield from _iteration(node, frame, exits, lambda: value)  # noqa: B023
    yield from _after_loop(node, frame, exits)
