"""Tensors as a kernel sees them."""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, NoReturn, TypeVar

from kernwright._aliases import Memory, Slice, note_store
from kernwright._casts import named_type
from kernwright._core import Combine, DType, TensorList, TensorRef, Value
from kernwright._dtypes import INT, holder
from kernwright._guards import Known
from kernwright._indexing import Selection, is_masked_fill, load, masked_fill, store
from kernwright._spans import as_index
from kernwright._tile import Array, Index, Operand, Tile, check, term, unpacked
from kernwright._trace import current, fail, tracer

# More than any memory holds. It spares most products of a size the check for overflow.
_LARGEST_SIZE = 2**48


def as_size(value: Value, known: Known | None = None) -> Tile:
    return Tile.of(value, frozenset([INT]), known=known, bounds=(0, _LARGEST_SIZE))


def as_combine(name: str) -> Combine:
    if name not in Combine.__members__:
        fail(f"`combine` must be one of {', '.join(Combine.__members__)}, not `{name}`")
    return Combine[name]


class Ref(Array):
    """Indexing it loads a tile, and assigning to an index stores one."""

    def __init__(self, tensor: TensorRef, shape: Sequence[Index], memory: Memory) -> None:
        self._tensor = tensor
        self._shape = tuple(shape)
        self._memory = memory

    @property
    def dtype(self) -> DType:
        return self._tensor.dtype

    @property
    def shape(self) -> tuple[Index, ...]:
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: object) -> Tile:
        selection = Selection.of(key, self.shape)
        tile = load(self._tensor, selection)
        has_ellipsis = any(each is ... for each in (key if isinstance(key, tuple) else [key]))
        if selection.has_tiles or not (tile.ndim or has_ellipsis):
            return tile
        if self._memory.is_input:
            return tile._share((Memory(self._memory.name, is_input=True),))
        return tile._share((self._memory,), (Slice(self._memory, current().line, (self, selection.bounds)),))

    def __setitem__(self, key: object, value: Operand) -> None:
        if is_masked_fill(key, self.ndim, value):
            key, value = ..., masked_fill(self[...], key, value)
        self._store(key, value, Combine.replace)

    def update(self, key: object, value: Operand, combine: str = "add") -> None:
        """Like numpy.add.at: a repeated index counts each time. `combine` may also be multiply, minimum or maximum."""
        self._store(key, value, as_combine(combine))

    def fill(self, value: Operand) -> None:
        self[...] = value

    def _store(self, key: object, value: Operand, combine: Combine) -> None:
        if self._memory.is_input:
            fail(f"`{self._memory.name}` is an input; to write it, annotate it kw.Out or kw.InOut, or not at all")
        selection = Selection.of(key, self.shape)
        store(self._tensor, selection, value, combine)
        note_store(self._memory, (self, selection.bounds), check)

    def reshape(self, *shape: Index | Sequence[Index]) -> "Ref":
        """The same memory, which must be row-major and without gaps."""
        sizes = list(map(as_index, unpacked(shape)))
        for unknown in [axis for axis, size in enumerate(sizes) if isinstance(size, int) and size == -1][:1]:
            sizes[unknown] = self.size // -math.prod(sizes)
        return Ref(tracer().view(self._tensor, list(map(term, sizes))), sizes, self._memory)

    def __bool__(self) -> NoReturn:
        fail("a tensor has no truth value; load an element, as in x[0], or test `x is None`")

    def __repr__(self) -> str:
        return f"<tensor `{self._memory.name}` of {self.dtype}>"


class Refs:
    """A list of input tensors, of one type and rank. Their number and sizes never cause a compilation."""

    def __init__(self, name: str, tensors: TensorList | None, rank: int) -> None:
        """An empty list has no type, and so is no parameter."""
        self._name = name
        self._tensors = tensors
        self._rank = rank

    @property
    def count(self) -> Index:
        return 0 if self._tensors is None else as_size(tracer().count(self._tensors))

    def __getitem__(self, index: Index) -> Ref:
        if self._tensors is None:
            raise IndexError(f"the list `{self._name}` is empty")
        position = self.count + index if isinstance(index, int) and index < 0 else as_index(index)
        tensor = tracer().pick(self._tensors, term(position))
        shape = [as_size(tracer().size_of(tensor, axis)) for axis in range(self._rank)]
        return Ref(tensor, shape, Memory(self._name, is_input=True))

    def __iter__(self) -> Iterator[Ref]:
        fail("the number of tensors is known only at run time; write `for i in range(len(tensors))`")


def local(shape: Index | Sequence[Index], dtype: object = DType.float32) -> Ref:
    """Uninitialised memory of any run-time shape, until the enclosing loop body, branch or kernel ends."""
    sizes = list(map(as_index, unpacked([shape])))
    tensor = tracer().tensor(
        "local", "local", holder(frozenset([named_type(dtype)]), is_tile=True), list(map(term, sizes))
    )
    return Ref(tensor, sizes, Memory("local"))


In = Annotated[Ref, "input"]
Out = Annotated[Ref, "output"]
InOut = Annotated[Ref, "inout"]

_T = TypeVar("_T")
Const = Annotated[_T, "constant"]
