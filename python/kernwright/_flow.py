"""Questions about the control flow of Python source, and one simplification of it."""

import ast
from collections.abc import Callable, Iterable, Iterator

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """All but what lies inside a nested function, and the variables of comprehensions."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):
            yield from own_nodes([node.iter, *node.ifs])
        elif not isinstance(node, _SCOPES):
            yield from own_nodes(ast.iter_child_nodes(node))


def assigned_in(nodes: Iterable[ast.AST]) -> set[str]:
    own = list(own_nodes(nodes))
    names = {node.id for node in own if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}
    return names | {node.name for node in own if isinstance(node, ast.FunctionDef | ast.ClassDef)}


def _read_in(node: ast.AST) -> set[str]:
    names = {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Load)}
    updates = [inner.target for inner in ast.walk(node) if isinstance(inner, ast.AugAssign)]
    return names | {target.id for target in updates if isinstance(target, ast.Name)}


def read_by_closures(function: ast.FunctionDef) -> set[str]:
    names: set[str] = set()
    for node in own_nodes(function.body):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            own = {argument.arg for argument in ast.walk(node.args) if isinstance(argument, ast.arg)}
            if isinstance(node, ast.FunctionDef) and not any(
                isinstance(inner, ast.Nonlocal) for inner in ast.walk(node)
            ):
                own |= assigned_in(node.body)
            names |= _read_in(node) - own
    return names


def read_first(block: list[ast.stmt], certain: set[str]) -> set[str]:
    """The variables that may be read before the block assigns to them. Those that it surely assigns join `certain`."""
    names: set[str] = set()
    for statement in block:
        if isinstance(statement, ast.If):
            first, second = set(certain), set(certain)
            names |= (
                (_read_in(statement.test) - certain)
                | read_first(statement.body, first)
                | read_first(statement.orelse, second)
            )
            certain |= first & second
        elif isinstance(statement, ast.For):
            names |= (_read_in(statement.iter) - certain) | read_first(statement.orelse, set(certain))
            names |= read_first(statement.body, certain | assigned_in([statement.target]))
        else:
            names |= _read_in(statement) - certain
            if isinstance(statement, ast.Assign | ast.FunctionDef) or (
                isinstance(statement, ast.AnnAssign) and statement.value
            ):
                certain |= assigned_in([statement])
    return names


def _always_ends_with(block: list[ast.stmt], jump: type[ast.stmt]) -> bool:
    last = block[-1] if block else None
    return isinstance(last, jump) or (
        isinstance(last, ast.If) and _always_ends_with(last.body, jump) and _always_ends_with(last.orelse, jump)
    )


def without_early_exits(
    block: list[ast.stmt], jump: type[ast.stmt], replace: Callable[[ast.stmt], ast.stmt]
) -> list[ast.stmt]:
    """Moves what follows `if ...: continue` or `if ...: return` into its `else`, so that the jump comes last anyway."""
    for place, statement in enumerate(block):
        rest = block[place + 1 :]
        if isinstance(statement, jump):
            return [*block[:place], ast.copy_location(replace(statement), statement)]
        if isinstance(statement, ast.If):
            arms = [statement.body, statement.orelse]
            ends = [_always_ends_with(arm, jump) for arm in arms]
            if any(ends) or not rest:
                statement.body, statement.orelse = (
                    without_early_exits(arm if ended else arm + rest, jump, replace)
                    for arm, ended in zip(arms, ends, strict=True)
                )
                return block[: place + 1]
    return block
