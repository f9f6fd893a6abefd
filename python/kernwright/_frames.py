"""The variables of a call, and the functions that a kernel defines."""

import ast
import builtins
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import CellType, FunctionType
from typing import Any

from kernwright._guards import Line
from kernwright._merge import IRRELEVANT
from kernwright._places import UNBOUND, Place, adopt
from kernwright._source import Definition, assigned_in, own_nodes
from kernwright._spans import Span
from kernwright._tile import State, Tile
from kernwright._trace import Retrace, current, fail, tracer


def flag(name: str, value: object = False) -> Place:
    """State of the tracer's own, which is merged as a variable is."""
    return Place({0: value}, 0, current().now(), name)


@dataclass
class Exits:
    """Of one loop. Each holds a bool, which may be known only at run time."""

    left: Place = field(default_factory=lambda: flag("a `break` or `return`"))
    returned: Place = field(default_factory=lambda: flag("a `return`"))


class Frame:
    def __init__(self, names: frozenset[str], outer: "Frame | FunctionType", variables: dict[str, object]) -> None:
        self.names = names
        self.outer = outer
        self.function: FunctionType = outer if isinstance(outer, FunctionType) else outer.function
        self.variables = variables
        self.made = current().now()
        # Whether a `return`, `break` or `continue` is under way.
        self.skipping = flag("a jump")
        self.result = flag("the result", IRRELEVANT)
        self.loops: list[Exits] = []

    def at(self, node: ast.expr | ast.stmt | ast.pattern) -> None:
        current().line = Line(self.function.__code__.co_filename, node.lineno)

    def _owner(self, name: str) -> "Frame | None":
        frame: Frame | FunctionType = self
        while isinstance(frame, Frame) and name not in frame.names:
            frame = frame.outer
        return frame if isinstance(frame, Frame) else None

    def read(self, name: str) -> Any:
        owner, trace = self._owner(name), current()
        if owner:
            value = owner.variables.get(name, UNBOUND)
        elif name in (free := self.function.__code__.co_freevars):
            value = trace.tape.read(_cell, self.function, free.index(name))
        else:
            value = trace.tape.read(self.function.__globals__.get, name, UNBOUND)
            value = getattr(builtins, name, UNBOUND) if value is UNBOUND else value
        if isinstance(value, Tile) and value._held.is_assigned:
            tracer().require(value._held.is_assigned, f"`{name}` has not been assigned on the path taken", [])
        if value is not UNBOUND:
            return value
        if owner and trace.regions and f"`{name}`" not in trace.lessons.partly_assigned:
            trace.lessons.partly_assigned.add(f"`{name}`")  # an earlier iteration may assign to it
            raise Retrace
        raise NameError(f"`{name}` is not defined" if owner is None else f"`{name}` has not been assigned yet")

    def write(self, name: str, value: object) -> None:
        owner = self._owner(name)
        if owner is None:
            fail(f"`{name}` is a variable outside the kernel, whose Python runs just once; store to a tensor")
        named = value.start if isinstance(value, Span) else value
        if isinstance(named, Tile) and isinstance(state := named._state, State) and state.value is not None:
            tracer().label(state.value, name)
        Place(owner.variables, name, owner.made, f"`{name}`").write(value)


def _cell(function: FunctionType, position: int) -> object:
    cell: CellType = (function.__closure__ or ())[position]
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


@dataclass(frozen=True, eq=False)
class Closure:
    """A `def` or a lambda inside a kernel."""

    definition: Definition
    frame: Frame
    defaults: tuple[object, ...]
    named_defaults: dict[str, object]

    def __repr__(self) -> str:
        return f"<the function of line {self.definition.lineno}>"

    def __call__(self, *arguments: object, **named: object) -> Any:
        return current().call(self, *arguments, **named)


@functools.lru_cache(maxsize=4096)
def _scope(definition: Definition) -> tuple[frozenset[str], FunctionType]:
    """Its variables, and a function with its parameters that gives them as a dict."""
    given = definition.args

    def bare(parameters: list[ast.arg]) -> list[ast.arg]:
        return [ast.arg(each.arg) for each in parameters]

    starred = [each and ast.arg(each.arg) for each in (given.vararg, given.kwarg)]
    parameters = ast.arguments(
        bare(given.posonlyargs), bare(given.args), starred[0], bare(given.kwonlyargs),
        [None] * len(given.kwonlyargs), starred[1], [],
    )  # fmt: skip
    names = [node.arg for node in ast.walk(parameters) if isinstance(node, ast.arg)]
    bound = ast.Dict(list(map(ast.Constant, names)), [ast.Name(name, ast.Load()) for name in names])
    binder = eval(compile(ast.fix_missing_locations(ast.Expression(ast.Lambda(parameters, bound))), "", "eval"))
    body = definition.body if isinstance(definition.body, list) else [definition.body]
    outer = {name for node in own_nodes(body) if isinstance(node, ast.Nonlocal | ast.Global) for name in node.names}
    return frozenset(assigned_in(body).union(names) - outer), binder


def frame_for(
    definition: Definition,
    outer: Frame | FunctionType,
    defaults: tuple[tuple[object, ...] | None, dict[str, object] | None],
    arguments: tuple[object, ...],
    named: Mapping[str, object],
) -> Frame:
    names, template = _scope(definition)
    binder = FunctionType(template.__code__, {}, argdefs=defaults[0])
    binder.__kwdefaults__, binder.__qualname__ = defaults[1], getattr(definition, "name", "<lambda>")
    variables = binder(*arguments, **named)
    if definition.args.kwarg:
        adopt(variables[definition.args.kwarg.arg])
    return Frame(names, outer, variables)
