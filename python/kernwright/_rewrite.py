"""Rewrites a function so that its `for`, `if`, `and`, `or` and `assert` ask kernwright._control how to go on.

Statements stay in their function and on their lines, so variables and tracebacks are the user's own.
"""

import __future__

import ast
import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, TypeVar

from kernwright._flow import assigned_in, own_nodes, read_by_closures, read_first, without_early_exits

PREFIX = "_kw_"
_CONTROL = PREFIX + "control"
_RESULT = PREFIX + "result"
_Node = TypeVar("_Node", bound=ast.AST)


def _at(place: ast.stmt | ast.expr, node: _Node) -> _Node:
    """Puts what has no line of its own on the first line of `place`."""
    for inner in ast.walk(node):
        if isinstance(inner, ast.stmt | ast.expr) and not hasattr(inner, "lineno"):
            inner.lineno = inner.end_lineno = place.lineno
            inner.col_offset = inner.end_col_offset = 0
    return node


def _statements(place: ast.stmt, source: str) -> list[ast.stmt]:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        vars(node).pop("lineno", None)
    return _at(place, tree).body


def _ask(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(_CONTROL, ast.Load()), name, ast.Load()), list(arguments), [])


def _later(value: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), value)


def _names(names: Iterable[str]) -> ast.expr:
    return ast.Tuple([ast.Constant(name) for name in sorted(names)], ast.Load())


def _can_wait(node: ast.expr) -> bool:
    """Whether it means the same inside a lambda."""
    return not any(
        isinstance(inner, ast.NamedExpr) or (isinstance(inner, ast.Name) and inner.id == "super")
        for inner in ast.walk(node)
    )


def _can_rewrite(function: ast.FunctionDef) -> bool:
    return not any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Global) for node in own_nodes(function.body))


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.count = 0
        self.captured: set[str] = set()
        # The variables that hold the open statements, each with whether that is a loop.
        self.open: list[tuple[str | None, bool]] = []

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        holder = ast.Module(statements, [])
        self.generic_visit(holder)
        return holder.body

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        if not _can_rewrite(node):
            return node

        def keep(statement: ast.stmt) -> ast.stmt:
            value = getattr(statement, "value", None) or ast.Constant(None)
            return _at(statement, ast.Assign([ast.Name(_RESULT, ast.Store())], value))

        outer = self.open, self.captured
        self.open, self.captured = [], read_by_closures(node)
        body = self.block(without_early_exits(node.body, ast.Return, keep))
        node.body = [*_statements(node, f"{_RESULT} = None"), *body, *_statements(node, f"return {_RESULT}")]
        self.open, self.captured = outer
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        return node

    def begin(self, place: ast.stmt, kind: str, *arguments: ast.expr) -> tuple[str, ast.stmt]:
        self.count += 1
        state = f"{PREFIX}{self.count}"
        return state, _at(place, ast.Assign([ast.Name(state, ast.Store())], _ask(kind, *arguments, _ask("variables"))))

    def take_updates(self, place: ast.stmt, state: str, names: Iterable[str]) -> list[ast.stmt]:
        return _statements(
            place,
            "".join(f"if {name!r} in {state}.updates: {name} = {state}.updates[{name!r}]\n" for name in sorted(names)),
        )

    def body(self, place: ast.stmt, state: str, statements: list[ast.stmt]) -> list[ast.stmt]:
        self.open.append((state, isinstance(place, ast.For)))
        rewritten = self.block(statements)
        self.open.pop()
        return [*rewritten, *_statements(place, f"{state}.leave({_CONTROL}.variables())")]

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        body = without_early_exits(node.body, ast.Continue, lambda _: ast.Pass())
        targets = assigned_in([node.target])
        assigned = assigned_in(body) | targets
        exposed = (read_first(body, set(targets)) | (self.captured - targets)) & assigned
        iterable = self.visit(node.iter)
        if isinstance(node.iter, ast.Call):
            iterable.func.func.attr = "loop_over"  # in place of `callee`
        state, begin = self.begin(node, "Loop", iterable, _names(assigned), _names(exposed))
        node.iter = _at(node, ast.Name(state, ast.Load()))
        node.body = [*self.take_updates(node, state, assigned - targets), *self.body(node, state, body)]
        node.orelse = [*self.take_updates(node, state, assigned), *self.block(node.orelse)]
        return [begin, node]

    def visit_While(self, node: ast.While) -> ast.stmt:
        self.open.append((None, True))
        node.body = self.block(node.body)
        self.open.pop()
        node.orelse = self.block(node.orelse)
        return node

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        assigned = assigned_in(node.body + node.orelse)
        state, begin = self.begin(node, "Branch", self.condition(node.test), _names(assigned))
        arms = [
            _at(
                node,
                ast.If(
                    ast.Attribute(ast.Name(state, ast.Load()), runs, ast.Load()),
                    self.body(node, state, arm) + self.take_updates(node, state, assigned),
                    [],
                ),
            )
            for runs, arm in (("runs_first", node.body), ("runs_second", node.orelse))
        ]
        return [begin, *arms]

    def jump(self, node: ast.Return | ast.Break | ast.Continue) -> list[ast.stmt]:
        checks = ""
        for state, is_loop in reversed(self.open):
            checks += f"{state}.refuse({type(node).__name__.lower()!r})\n" if state else ""
            if is_loop and not isinstance(node, ast.Return):
                break
        self.generic_visit(node)
        return [*_statements(node, checks), node]

    visit_Return = visit_Break = visit_Continue = jump

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        message = node.msg or ast.Constant(f"assert {ast.unparse(node.test)}")
        return _at(node, ast.Expr(_ask("check", self.condition(node.test), _later(message))))

    def condition(self, node: ast.expr) -> ast.expr:
        """Only its truth matters, so the operands of `and` and `or` may differ in type."""
        if isinstance(node, ast.BoolOp) and _can_wait(node):
            return self.chain(node, [_at(value, _ask("truth", self.condition(value))) for value in node.values])
        visited: ast.expr = self.visit(node)
        return visited

    def chain(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        name = "both" if isinstance(node.op, ast.And) else "either"
        return functools.reduce(lambda right, left: _at(node, _ask(name, left, _later(right))), reversed(values))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self.chain(node, list(map(self.visit, node.values))) if _can_wait(node) else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return (
            _at(node, _ask("negation", self.condition(node.operand)))
            if isinstance(node.op, ast.Not)
            else self.generic_visit(node)
        )

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        if not _can_wait(node):
            return node
        return _at(
            node,
            _ask("choose", self.condition(node.test), _later(self.visit(node.body)), _later(self.visit(node.orelse))),
        )

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        # a < b < c reads b twice here, so b must be free of calls.
        shared = [inner for middle in node.comparators[:-1] for inner in ast.walk(middle)]
        if not shared or not _can_wait(node) or any(isinstance(inner, ast.Call) for inner in shared):
            return self.generic_visit(node)
        operands = list(map(self.visit, [node.left, *node.comparators]))
        pairs: list[ast.expr] = [
            _at(node, ast.Compare(a, [op], [b])) for a, op, b in zip(operands, node.ops, operands[1:], strict=False)
        ]
        return self.chain(_at(node, ast.BoolOp(ast.And(), pairs)), pairs)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        node.func = _at(node, _ask("callee", node.func))
        return node


def _definition(code: CodeType) -> ast.FunctionDef | None:
    try:
        lines, first = inspect.getsourcelines(code)
        # Indented source is parsed as it is, so that its columns and strings stay.
        statement = ast.parse("if 1:\n" * lines[0][0].isspace() + "".join(lines)).body[0]
    except (OSError, SyntaxError):
        return None
    definition = statement.body[0] if isinstance(statement, ast.If) else statement
    if not isinstance(definition, ast.FunctionDef) or definition.name != code.co_name or not _can_rewrite(definition):
        return None
    # Outside its class, a private name would be another name.
    if any(
        isinstance(node, ast.Attribute) and node.attr.startswith("__") and not node.attr.endswith("__")
        for node in ast.walk(definition)
    ):
        return None
    return ast.increment_lineno(definition, first - 1 - isinstance(statement, ast.If))


def _nested_code(code: CodeType, name: str) -> CodeType:
    return next(inner for inner in code.co_consts if isinstance(inner, CodeType) and inner.co_name == name)


@functools.lru_cache(maxsize=4096)
def _rewritten_code(code: CodeType, file: str) -> CodeType | None:
    """Code objects from two files can be equal, so `file` is part of the key."""
    definition = None if _CONTROL in code.co_freevars else _definition(code)
    if definition is None:
        return None
    # Its own name must stay a global or a free variable, as it was.
    definition.name = PREFIX + "function"
    definition.decorator_list = []
    module = ast.parse(f"def {PREFIX}outer({', '.join((_CONTROL, *code.co_freevars))}): pass")
    vars(module.body[0])["body"] = [_Rewriter().visit(definition)]
    compiled = compile(
        ast.fix_missing_locations(module),
        file,
        "exec",
        flags=code.co_flags & __future__.annotations.compiler_flag,
        dont_inherit=True,
    )
    return _nested_code(_nested_code(compiled, PREFIX + "outer"), definition.name).replace(co_name=code.co_name)


def rewritten(function: Callable[..., Any]) -> Callable[..., Any]:
    """With the same globals and closure. Without source it stays as it is, and testing a run-time value is an error."""
    if isinstance(function, MethodType):
        return MethodType(rewritten(function.__func__), function.__self__)
    if not isinstance(function, FunctionType) or not (
        code := _rewritten_code(function.__code__, function.__code__.co_filename)
    ):
        return function
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    cells[_CONTROL] = CellType(sys.modules["kernwright._control"])
    result = FunctionType(
        code,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        tuple(cells[name] for name in code.co_freevars),
    )
    result.__kwdefaults__ = function.__kwdefaults__
    return result
