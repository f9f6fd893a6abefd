"""Element types, and NumPy's rules for the type of a result."""

import functools
from typing import NamedTuple

import numpy as np

from kernwright._core import DType, casts_exactly, promoted
from kernwright._errors import Error
from kernwright._trace import current, fail

_BY_NAME = {str(dtype): dtype for dtype in DType} | {"int": DType.int64, "float": DType.float32}


def as_dtype(dtype: object) -> DType:
    """From one of ours, of NumPy's or of PyTorch's, or from a name."""
    name = (dtype.__name__ if isinstance(dtype, type) else str(dtype)).removeprefix("torch.")
    if name not in _BY_NAME:
        raise Error(f"`{name}` is not one of the types {', '.join(map(str, DType))}")
    return _BY_NAME[name]


class Type(NamedTuple):
    """The type that a value would have in Python."""

    dtype: DType
    # A bool, int or float of Python's own, which yields to the type of an array beside it.
    is_python: bool = False

    @property
    def rank(self) -> int:
        """Bools come before integers, and those before floats."""
        return 2 if self.dtype.is_float else int(self.dtype is not DType.boolean)

    @property
    def python_class(self) -> type:
        if self.is_python:
            return (bool, int, float)[self.rank]
        return np.generic if self.dtype is DType.hifloat8 else np.dtype(str(self.dtype)).type

    def __str__(self) -> str:
        return self.python_class.__name__ if self.is_python else str(self.dtype)


BOOL, INT, FLOAT = Type(DType.boolean, True), Type(DType.int64, True), Type(DType.float64, True)
DOUBLE = Type(DType.float64)
# After a run-time branch or loop, a value may have one of several types.
Types = frozenset[Type]


def type_of_number(number: object) -> Type | None:
    cls: type = type(number)
    return _type_of_class(cls)


@functools.lru_cache(maxsize=1024)
def _type_of_class(cls: type) -> Type | None:
    if issubclass(cls, np.generic):
        name = str(np.dtype(cls))
        return Type(_BY_NAME[name]) if name in _BY_NAME else None
    return next((type_ for type_ in (BOOL, INT, FLOAT) if issubclass(cls, type_.python_class)), None)


def promote(a: Type, b: Type) -> Type:
    """NumPy 2's rule."""
    if a.is_python and b.is_python:
        return a if a.rank >= b.rank else b
    if a.is_python or b.is_python:
        number, array = (a, b) if a.is_python else (b, a)
        return array if number.rank <= array.rank else number._replace(is_python=False)
    dtype = promoted(a.dtype, b.dtype)
    is_inexact = not (casts_exactly(a.dtype, dtype) and casts_exactly(b.dtype, dtype))
    return DOUBLE if is_inexact else Type(dtype)


def holder(types: Types, is_tile: bool = False) -> DType:
    """The type that holds a value of any of these.

    NumPy makes float64 of `integers * 0.5`. A tile holds that in float32, unless the kernel has a float64 array.
    """
    dtype = _widest(types)
    return DType.float32 if is_tile and dtype is DType.float64 and not current().lessons.has_float64 else dtype


@functools.cache
def _widest(types: Types) -> DType:
    if Type(DType.uint64) in types:
        types -= {INT}  # it is checked to fit
    arrays = sorted((each._replace(is_python=False) for each in types), key=lambda each: each.dtype.value)
    dtype = functools.reduce(promote, arrays).dtype
    if dtype.is_float and all(each.rank < 2 for each in types):
        fail("a value is uint64 on one path and signed on another, and no type holds both; convert it with .astype()")
    return dtype


def is_unsigned(dtype: DType) -> bool:
    return not dtype.is_float and dtype.kind == "u"


@functools.cache
def limits(dtype: DType) -> tuple[int, int]:
    """Of an integer type, or of bool."""
    return (0, 1) if dtype is DType.boolean else (int(np.iinfo(str(dtype)).min), int(np.iinfo(str(dtype)).max))
