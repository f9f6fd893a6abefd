"""The operators and methods of tiles and tensors.

The functions that implement them are built on the classes of _tile, so that module cannot import them. They are
attached here, and a type checker takes these classes for bases.
"""

from collections.abc import Callable
from typing import Any

from kernwright import _arithmetic, _casts, _functions, _indexing, _reductions, _shapes
from kernwright._tile import Array, Operand, Tile


def _operator(name: str, is_reflected: bool = False) -> Callable[[Any, Operand], Tile]:
    return lambda self, other: _arithmetic.binary(name, *((other, self) if is_reflected else (self, other)))


def _unary(name: str) -> Callable[[Any], Tile]:
    return lambda self: _arithmetic.unary(name, self)


class ArrayMethods:
    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", True)
    __mod__, __rmod__ = _operator("%"), _operator("%", True)
    __pow__, __rpow__ = _operator("**"), _operator("**", True)
    __and__, __rand__ = _operator("&"), _operator("&", True)
    __or__, __ror__ = _operator("|"), _operator("|", True)
    __xor__, __rxor__ = _operator("^"), _operator("^", True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", True)
    __rshift__, __rrshift__ = _operator(">>"), _operator(">>", True)
    __lt__, __gt__ = _operator("<"), _operator("<", True)
    __le__, __ge__ = _operator("<="), _operator("<=", True)
    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]
    __neg__, __pos__, __abs__, __invert__ = _unary("-"), _unary("+"), _unary("abs"), _unary("~")
    __matmul__ = _functions.matmul

    astype = to = _casts.astype
    view = _casts.view
    item = _casts.item
    dot = _functions.dot
    sum = _reductions.sum
    mean = _reductions.mean
    var = _reductions.var
    std = _reductions.std
    max = _reductions.max
    min = _reductions.min
    any = _reductions.any
    all = _reductions.all
    argmax = _reductions.argmax
    argmin = _reductions.argmin
    cumsum = _reductions.cumsum

    def __rmatmul__(self: Any, other: Operand) -> Tile:
        return _functions.matmul(other, self)

    def clip(self: Any, min: Operand | None = None, max: Operand | None = None) -> Tile:
        return _functions.clip(self, min, max)


class TileMethods:
    __setitem__ = _indexing.assign_to_tile
    reshape = _shapes.reshape
    # For the modules that these are built on.
    _binary = staticmethod(_arithmetic.binary)
    _stack = staticmethod(_functions.stack)

    def __getitem__(self: Any, key: object) -> Tile:
        return _indexing.index_tile(self, key)


for _class, _methods in ((Array, ArrayMethods), (Tile, TileMethods)):
    for _name, _method in vars(_methods).items():
        if callable(_method) or _name == "__hash__":  # which __eq__ makes None
            setattr(_class, _name, _method)
