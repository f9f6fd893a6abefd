"""A copy of a function that sees other values for some of its globals. The function and its module do not change."""

import types
from collections.abc import Mapping
from typing import Any


class _Scope(dict[str, Any]):
    """Other names are looked up when they are used, so that later changes to the module still count."""

    def __init__(self, outer: Mapping[str, Any], own: Mapping[str, Any]) -> None:
        super().__init__(own, __name__=outer["__name__"], __builtins__=outer["__builtins__"])
        self.outer = outer

    def __missing__(self, name: str) -> Any:
        return self.outer[name]


def with_globals(function: Any, values: Mapping[str, Any]) -> Any:
    """Its decorators are kept. None if one of them does not hold the function in its closure."""
    if not isinstance(function, types.FunctionType):
        return None
    scope, cells = function.__globals__, function.__closure__ or ()
    if (inner := vars(function).get("__wrapped__")) is None:
        scope = _Scope(scope, values)
    elif any(_holds(cell, inner) for cell in cells) and (changed := with_globals(inner, values)):
        cells = tuple(types.CellType(changed) if _holds(cell, inner) else cell for cell in cells)
    else:
        return None
    twin = types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def _holds(cell: types.CellType, value: object) -> bool:
    try:
        return cell.cell_contents is value
    except ValueError:  # it is empty
        return False
