"""Tensors as a kernel sees them."""

from collections.abc import Sequence
from typing import Annotated, NoReturn, TypeVar

from kernwright._core import Combine, DType, TensorList, TensorRef
from kernwright._dtypes import as_dtype
from kernwright._indexing import load, store
from kernwright._tile import Index, Operand, Tile, term, unpacked
from kernwright._trace import fail, tracer


def as_combine(name: str) -> Combine:
    if name not in Combine.__members__:
        fail(f"`combine` must be one of {', '.join(Combine.__members__)}, not `{name}`")
    return Combine[name]


class Ref:
    """Indexing it loads a tile, and assigning to an index stores one."""

    def __init__(self, tensor: TensorRef, shape: Sequence[Index]) -> None:
        self._tensor = tensor
        self.shape = tuple(shape)

    @property
    def dtype(self) -> DType:
        return self._tensor.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: object) -> Tile:
        return load(self._tensor, self.shape, key)

    def __setitem__(self, key: object, value: Operand) -> None:
        store(self._tensor, self.shape, key, value, Combine.replace)

    def update(self, key: object, value: Operand, combine: str = "add") -> None:
        """Like numpy.add.at: a repeated index counts each time. `combine` may also be multiply, minimum or maximum."""
        store(self._tensor, self.shape, key, value, as_combine(combine))

    def reshape(self, *shape: Index | Sequence[Index]) -> "Ref":
        """The same memory, which must be row-major and without gaps."""
        sizes = unpacked(shape)
        for unknown in [axis for axis, size in enumerate(sizes) if isinstance(size, int) and size == -1][:1]:
            sizes[unknown] = _product(self.shape) // -_product(sizes)
        return Ref(tracer().view(self._tensor, list(map(term, sizes))), sizes)

    def __iter__(self) -> NoReturn:
        fail("Python cannot iterate over a tensor; index it in a loop over range()")

    def __bool__(self) -> NoReturn:
        fail("a tensor has no truth value; load an element, as in x[0], or test `x is None`")


def _product(sizes: Sequence[Index]) -> Index:
    return sizes[0] * _product(sizes[1:]) if sizes else 1


class Refs:
    """A list of input tensors, of one type and rank. Their number and sizes never cause a compilation."""

    def __init__(self, tensors: TensorList, rank: int) -> None:
        self._tensors = tensors
        self._rank = rank

    @property
    def count(self) -> Tile:
        return Tile(tracer().count(self._tensors))

    def __getitem__(self, index: Index) -> Ref:
        tensor = tracer().pick(self._tensors, term(index))
        return Ref(tensor, [Tile(tracer().size_of(tensor, axis)) for axis in range(self._rank)])

    def __iter__(self) -> NoReturn:
        fail("write `for i in range(tensors.count)`, since the number of tensors is known only at run time")


def local(shape: Index | Sequence[Index], dtype: object = DType.float32) -> Ref:
    """Uninitialised memory of any run-time shape, until the enclosing loop body, branch or kernel ends."""
    sizes = unpacked([shape])
    return Ref(tracer().tensor("local", "local", as_dtype(dtype), list(map(term, sizes))), sizes)


In = Annotated[Ref, "input"]
Out = Annotated[Ref, "output"]
InOut = Annotated[Ref, "inout"]

_T = TypeVar("_T")
Const = Annotated[_T, "constant"]
