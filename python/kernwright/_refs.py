"""Tensors as a kernel sees them."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, NoReturn, TypeVar

from kernwright._aliases import Memory, Slice, note_store
from kernwright._casts import assigned, named_type
from kernwright._core import Atomic, Combine, DType, TensorList, TensorRef, Value
from kernwright._dtypes import INT, holder
from kernwright._guards import Known
from kernwright._indexing import Places, Selection, is_masked_fill, load, masked_fill, store
from kernwright._spans import ShapeLike, as_index, as_spans, axes_of, size_of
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


_T = TypeVar("_T")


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

    def load(self, key: object, mask: Operand | None = None, other: Operand = 0) -> Tile:
        """Like `np.where(mask, self[key], other)`, but an index that is masked off is neither used nor checked."""
        return Places(self._tensor, Selection.of(key, self.shape)).load(mask, other)

    def load_padded(self, offsets: Index | Sequence[Index], shape: ShapeLike, other: Operand = 0) -> Tile:
        """A tile that may reach past either end of its axes, and has `other` there. It covers the last axes."""
        spans = as_spans(shape)
        starts, fill = [term(as_index(each)) for each in unpacked([offsets])], assigned(other, self.dtype)._value
        return Tile.of(
            tracer().load_padded(self._tensor, starts, axes_of(spans), fill), sizes=list(map(size_of, spans))
        )

    def store(self, key: object, value: Operand, mask: Operand | None = None) -> None:
        """Like `self[key] = value`, but only where `mask` is true."""
        self._write(key, lambda selection: Places(self._tensor, selection).store(value, mask, Combine.replace))

    # Each of these changes an element in one step that no other thread can come between, and gives the old values.

    def atomic_add(self, key: object, value: Operand, mask: Operand | None = None) -> Tile:
        return self._atomic(key, value, mask, Atomic.add)

    def atomic_min(self, key: object, value: Operand, mask: Operand | None = None) -> Tile:
        return self._atomic(key, value, mask, Atomic.minimum)

    def atomic_max(self, key: object, value: Operand, mask: Operand | None = None) -> Tile:
        return self._atomic(key, value, mask, Atomic.maximum)

    def atomic_and(self, key: object, value: Operand, mask: Operand | None = None) -> Tile:
        return self._atomic(key, value, mask, Atomic.bit_and)

    def atomic_or(self, key: object, value: Operand, mask: Operand | None = None) -> Tile:
        return self._atomic(key, value, mask, Atomic.bit_or)

    def atomic_xor(self, key: object, value: Operand, mask: Operand | None = None) -> Tile:
        return self._atomic(key, value, mask, Atomic.bit_xor)

    def atomic_xchg(self, key: object, value: Operand, mask: Operand | None = None) -> Tile:
        return self._atomic(key, value, mask, Atomic.exchange)

    def atomic_cas(self, key: object, expected: Operand, value: Operand, mask: Operand | None = None) -> Tile:
        """Stores `value` only where it finds `expected`."""
        return self._write(key, lambda chosen: Places(self._tensor, chosen).compare_and_swap(expected, value, mask))

    def _atomic(self, key: object, value: Operand, mask: Operand | None, kind: Atomic) -> Tile:
        return self._write(key, lambda selection: Places(self._tensor, selection).atomic(value, mask, kind))

    def _store(self, key: object, value: Operand, combine: Combine) -> None:
        self._write(key, lambda selection: store(self._tensor, selection, value, combine))

    def _write(self, key: object, access: Callable[[Selection], _T]) -> _T:
        if self._memory.is_input:
            fail(f"`{self._memory.name}` is an input; to write it, annotate it kw.Out or kw.InOut, or not at all")
        selection = Selection.of(key, self.shape)
        result = access(selection)
        note_store(self._memory, (self, selection.bounds), check)
        return result

    def reshape(self, *shape: Index | Sequence[Index]) -> "Ref":
        """The same memory, which must be row-major and without gaps."""
        sizes = list(map(as_index, unpacked(shape)))
        for unknown in [axis for axis, size in enumerate(sizes) if isinstance(size, int) and size == -1][:1]:
            sizes[unknown] = self.size // -math.prod(sizes)
        return Ref(tracer().view(self._tensor, self.dtype, list(map(term, sizes))), sizes, self._memory)

    def reinterpret(self, dtype: object) -> "Ref":
        """The same bytes as another type, as NumPy's `view` gives: the last axis grows or shrinks to hold them."""
        new, sizes = named_type(dtype).dtype, list(self.shape)
        if new.itemsize != self.dtype.itemsize:
            if not sizes:
                raise ValueError("a tensor without axes can only be reinterpreted as a type of the same size")
            length = sizes[-1] * self.dtype.itemsize
            check(
                length % new.itemsize == 0, f"the last axis has {{}} bytes, which is no whole number of {new}", length
            )
            sizes[-1] = length // new.itemsize
        return Ref(tracer().view(self._tensor, new, list(map(term, sizes))), sizes, self._memory)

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

Const = Annotated[_T, "constant"]
