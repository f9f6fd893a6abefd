"""The operator library. Each function is made from its entry in the registry; help() on one describes it."""

import copyreg as _copyreg
import inspect as _inspect
from collections.abc import Callable as _Callable
from importlib import import_module as _import_module
from typing import cast as _cast

from kernwright import _arrays, _core

_OPTIONS = ("backend", "threads", "isa", "cache", "stop_at_nan", "tuned", "context")


def _description(op: _core.Operator) -> str:
    sections = {
        "Inputs": [f"{slot.name}: {slot.description}" for slot in op.inputs],
        "Results": [f"{slot.name}: {slot.description}" for slot in op.outputs],
        "Attributes": [
            f"{each.name}{f' ({each.default})' if each.default else ''}: {each.meaning}" for each in op.attributes
        ],
    }
    return op.summary + "".join(
        f"\n\n{title}:\n    " + "\n    ".join(lines) for title, lines in sections.items() if lines
    )


def _function(op: _core.Operator) -> _Callable[..., _arrays.Array]:
    parameter = _inspect.Parameter
    inputs = [slot.name for slot in op.inputs]
    results = [slot.name for slot in op.outputs if op.takes_outputs and slot.name not in inputs]
    signature = _inspect.Signature(
        [
            parameter(slot.name, parameter.POSITIONAL_OR_KEYWORD, default=None if slot.optional else parameter.empty)
            for slot in op.inputs
        ]
        + [
            parameter(name, parameter.KEYWORD_ONLY, default=None)
            for name in (*(setting.name for setting in op.attributes), *results, *_OPTIONS)
        ]
    )
    return _cast("_Callable[..., _arrays.Array]", op.function(f"{op.name}{signature}\n--\n\n{_description(op)}"))


def _reduce(op: _core.Operator) -> tuple[object, ...]:
    """Pickle keeps a built-in function as an attribute of the object that it is bound to, which here is its entry."""
    return _import_module, (__name__,)


_copyreg.pickle(_core.Operator, _reduce)  # type: ignore[arg-type]
_FUNCTIONS = {
    name: function for op in _core.registry() for function in [_function(op)] for name in (op.name, *op.kernel_types)
}
__all__ = sorted(_FUNCTIONS)
globals().update(_FUNCTIONS)


def __getattr__(name: str) -> _Callable[..., _arrays.Array]:
    raise AttributeError(f"there is no operator `{name}`; there are {', '.join(__all__)}")
