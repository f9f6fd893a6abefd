"""The operator library. Each function is made from its entry in the registry; help() on one describes it."""

import copyreg as _copyreg
from collections.abc import Callable as _Callable
from importlib import import_module as _import_module

from kernwright import _arrays, _core


def _reduce(op: _core.Operator) -> tuple[object, ...]:
    """Pickle keeps a built-in function as an attribute of the object that it is bound to, which here is its entry."""
    return _import_module, (__name__,)


_copyreg.pickle(_core.Operator, _reduce)  # type: ignore[arg-type]
_FUNCTIONS = {
    name: function for op in _core.registry() for function in [op.function()] for name in (op.name, *op.kernel_types)
}
__all__ = sorted(_FUNCTIONS)
globals().update(_FUNCTIONS)


def __getattr__(name: str) -> _Callable[..., _arrays.Array]:
    raise AttributeError(f"there is no operator `{name}`; there are {', '.join(__all__)}")
