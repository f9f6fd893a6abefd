"""NumPy's indexing, on tensors and on tiles."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt

from kernwright._arithmetic import where
from kernwright._casts import assigned
from kernwright._core import Atomic, Combine, DType, TensorRef, Value
from kernwright._dtypes import holder, is_unsigned
from kernwright._shapes import aligned, broadcast, common_sizes, regrouped, with_axes, with_capacities, without_axes
from kernwright._spans import Span, as_index, axes_of, from_the_end, least, size_of, span_of_slice, spans_of
from kernwright._tile import Array, Index, Operand, Size, Tile, as_tile, check, static, term
from kernwright._trace import fail, tracer

_MOST_IN_REGISTERS = 16


def _is_mask(item: object) -> bool:
    return isinstance(item, bool | np.bool_) or (isinstance(item, Tile) and any(each.rank == 0 for each in item._types))


def _as_item(item: object) -> object:
    is_constant = isinstance(item, list | tuple) or (isinstance(item, np.ndarray) and item.ndim)
    return as_tile(item) if is_constant or isinstance(item, Array) else item


@dataclass
class Selection:
    """A key, with one entry for each axis of what it indexes."""

    sizes: Sequence[Index]
    entries: list[Index | Span] = field(default_factory=list)
    # By their places in the result.
    new_axes: list[int] = field(default_factory=list)
    steps: dict[int, int] = field(default_factory=dict)

    @classmethod
    def of(cls, key: object, sizes: Sequence[Index], capacities: Sequence[int] | None = None) -> "Selection":
        items = list(map(_as_item, key if isinstance(key, tuple) else [key]))
        missing = len(sizes) - sum(item is not None and item is not ... for item in items)
        gaps = [place for place, item in enumerate(items) if item is ...] or [len(items)]
        if missing < 0 or len(gaps) > 1:
            raise IndexError(f"there are too many indices for {len(sizes)} axes")
        if not missing and 0 < gaps[0] < len(items) - 1 and any(isinstance(item, Tile) and item.ndim for item in items):
            fail("beside a tile of indices, leave out a ... that stands for no axis")
        items[gaps[0] : gaps[0] + 1] = [slice(None)] * missing
        selection = cls(sizes)
        for item in items:
            axis = len(selection.entries)
            place = len(selection.spans) + len(selection.new_axes)
            if item is None:
                selection.new_axes.append(place)
            elif isinstance(item, slice):
                step = 1 if item.step is None else static(item.step)
                if step < 1 and (step == 0 or item.start is not None or item.stop is not None):
                    fail("a slice with a negative step cannot have bounds; slice first, as in x[2:6][::-1]")
                if step != 1:
                    selection.steps[place] = step
                most = partial(static, (capacities or sizes)[axis])
                is_free = capacities is not None or isinstance(sizes[axis], int)
                selection.entries.append(span_of_slice(item, sizes[axis], most, is_free))
            elif _is_mask(item):
                fail("a mask cannot index, since the result would have no fixed size; use kw.where")
            elif isinstance(item, Span) or (isinstance(item, Tile) and item.ndim):
                selection.entries.append(item)
            else:
                selection.entries.append(from_the_end(as_index(item), sizes[axis]))
        return selection

    @property
    def spans(self) -> list[Span]:
        return [entry for entry in self.entries if isinstance(entry, Span)]

    @property
    def has_tiles(self) -> bool:
        return any(isinstance(entry, Tile) and entry.ndim for entry in self.entries)

    @property
    def indices_adjoin(self) -> bool:
        axes = [axis for axis, entry in enumerate(self.entries) if not isinstance(entry, Span)]
        return len(axes) == axes[-1] - axes[0] + 1

    def clipped(self) -> "Selection":
        def clip(entry: Index | Span, size: Index) -> Index | Span:
            return replace(entry, length=least(entry.length, size - entry.start)) if isinstance(entry, Span) else entry

        return replace(self, entries=list(map(clip, self.entries, self.sizes)))

    def bounds(self) -> list[tuple[Index, Index]]:
        """The start and the stop on each axis."""

        def of(entry: Index | Span, size: Index) -> tuple[Index, Index]:
            if isinstance(entry, Span):
                return entry.start, least(entry.stop, size)
            return (0, size) if isinstance(entry, Tile) and entry.ndim else (entry, entry + 1)

        return list(map(of, self.entries, self.sizes))

    def window(self, first: int) -> tuple[list[Index], list[Span], list[int]]:
        """The offsets; the window from axis `first` on; and those axes of that which are single positions."""
        offsets = [entry.start if isinstance(entry, Span) else entry for entry in self.entries]
        singles = [axis for axis in range(first, len(offsets)) if not isinstance(self.entries[axis], Span)]
        for axis in singles:
            offset, size = offsets[axis], self.sizes[axis]
            check(
                (offset >= 0) & (offset < size), f"the index on axis {axis} is {{}}, but its size is {{}}", offset, size
            )
        spans = [entry if isinstance(entry, Span) else Span(0, 1, 1) for entry in self.entries[first:]]
        return offsets, spans, [axis - first for axis in singles]

    def first_span(self) -> int:
        return next((axis for axis, entry in enumerate(self.entries) if isinstance(entry, Span)), len(self.entries))

    def window_sizes(self, first: int) -> list[Size]:
        pairs = list(zip(self.entries, self.sizes, strict=True))[first:]
        return [size_of(entry, size) if isinstance(entry, Span) else 1 for entry, size in pairs]

    def indexed(self) -> tuple[list[Index], list[Span]]:
        """The offsets and the window of a gather. The spans before its tiles become tiles too."""
        axes = [axis for axis, entry in enumerate(self.entries) if not isinstance(entry, Span)]
        if self.new_axes or self.steps or not self.indices_adjoin:
            fail("beside a tile of indices, the other indices must adjoin it, and there can be no None and no step")
        rank = axes[0] + max(entry.ndim for entry in self.entries if isinstance(entry, Tile))
        offsets = [entry.start if isinstance(entry, Span) else entry for entry in self.entries]
        for axis, span in enumerate(self.spans[: axes[0]]):
            offsets[axis] = with_axes(span.indices, range(1, rank - axis))
        return aligned(*offsets), self.spans[axes[0] :]

    def elements(self) -> tuple[list[Index], list[Span]]:
        """Like `indexed`, for any key. Without a tile among the indices, every span becomes one."""
        if self.has_tiles:
            return self.indexed()
        if self.new_axes:
            fail("a key with None can only load, and without a mask; reshape the tile instead")
        offsets = [entry.start if isinstance(entry, Span) else entry for entry in self.entries]
        spans = [(axis, entry) for axis, entry in enumerate(self.entries) if isinstance(entry, Span)]
        for place, (axis, span) in enumerate(spans):
            indices = _stepped(span, self.steps[place])[1] if place in self.steps else span.indices
            offsets[axis] = with_axes(indices, range(1, len(spans) - place))
        return offsets, []

    def finish(self, tile: Tile) -> Tile:
        tile = with_axes(tile, self.new_axes)
        for axis, step in self.steps.items():
            spans = spans_of(tile)
            spans[axis], places = _stepped(spans[axis], step)
            indices = broadcast(with_axes(places, range(1, tile.ndim - axis)).astype(DType.int32), spans)
            tile = tile._rearranged(tracer().take(tile._value, indices._value, axis), indices._sizes)
        return tile


def _stepped(whole: Span, step: int) -> tuple[Span, Tile]:
    span = Span(0, (least(whole.length, whole.capacity) + abs(step) - 1) // abs(step), -(-whole.capacity // abs(step)))
    return span, span.indices * step + (whole.stop - 1 if step < 0 else whole.start)


def _gather(tensor: TensorRef, selection: Selection) -> Tile:
    offsets, spans = selection.clipped().indexed()
    value = tracer().gather(tensor, list(map(term, offsets)), axes_of(spans))
    leading = common_sizes(value.shape[: len(value.shape) - len(spans)], *offsets)
    return Tile.of(value, sizes=leading + list(map(size_of, spans)))


def load(tensor: TensorRef, selection: Selection) -> Tile:
    if selection.has_tiles:
        return _gather(tensor, selection)
    first = selection.first_span()
    offsets, spans, singles = selection.window(first)
    if selection.steps and not selection.new_axes:
        return Places(tensor, selection).load(None, 0)
    value = tracer().load(tensor, list(map(term, offsets)), axes_of(spans))
    return selection.finish(without_axes(Tile.of(value, sizes=selection.window_sizes(first)), singles))


class Places:
    """The elements that a key names, for an access that may have a mask."""

    def __init__(self, tensor: TensorRef, selection: Selection) -> None:
        offsets, self._window = selection.clipped().elements()
        outline = sum((offset.astype(DType.int64) for offset in offsets if isinstance(offset, Tile)), as_tile(0))
        self._tensor = tensor
        self._offsets = list(map(term, offsets))
        self._spans = spans_of(outline) + self._window

    def _lanewise(self, value: Operand, dtype: DType) -> Value:
        return with_capacities(assigned(value, dtype), self._spans)._value

    def _mask(self, mask: Operand | None) -> Value | bool:
        if mask is not None and not _is_mask(as_tile(mask)):
            fail("a mask must hold bools; compare it")
        return True if mask is None else self._lanewise(mask, DType.boolean)

    def _whole(self, value: Operand) -> Value:
        return broadcast(assigned(value, self._tensor.dtype), self._spans)._value

    def _result(self, value: Value) -> Tile:
        return Tile.of(value, sizes=list(map(size_of, self._spans)))

    def load(self, mask: Operand | None, other: Operand) -> Tile:
        lanewise = self._mask(mask), self._lanewise(other, self._tensor.dtype)
        return self._result(tracer().masked_gather(self._tensor, self._offsets, axes_of(self._window), *lanewise))

    def store(self, value: Operand, mask: Operand | None, combine: Combine) -> None:
        tracer().scatter(self._tensor, self._offsets, self._whole(value), self._mask(mask), combine)

    def atomic(self, value: Operand, mask: Operand | None, kind: Atomic) -> Tile:
        return self._result(tracer().atomic(self._tensor, self._offsets, self._whole(value), self._mask(mask), kind))

    def compare_and_swap(self, expected: Operand, value: Operand, mask: Operand | None) -> Tile:
        lanewise = self._mask(mask), self._lanewise(expected, self._tensor.dtype)
        return self._result(tracer().atomic_cas(self._tensor, self._offsets, self._whole(value), *lanewise))


def store(tensor: TensorRef, selection: Selection, value: Operand, combine: Combine) -> None:
    if len(selection.steps) == 1 and not selection.new_axes and not selection.has_tiles:
        # The axes after the step stay a window, which is stored a run at a time.
        clipped = selection.clipped()
        [(place, step)] = clipped.steps.items()
        span = clipped.spans[place]
        entries = [_stepped(span, step)[1] if entry is span else entry for entry in clipped.entries]
        if (by_rows := replace(clipped, entries=entries, steps={})).indices_adjoin:
            selection = by_rows
    if selection.steps or selection.new_axes or selection.has_tiles:
        return Places(tensor, selection).store(value, None, combine)
    selection, tile = selection.clipped(), assigned(value, tensor.dtype)
    offsets, _, singles = selection.window(selection.first_span())
    tile = with_axes(broadcast(tile, selection.spans), singles)
    if combine != Combine.replace:
        return tracer().scatter(tensor, list(map(term, offsets)), tile._value, True, combine)
    return tracer().store(tensor, list(map(term, offsets)), tile._value)


def _in_memory(tile: Tile) -> TensorRef:
    memory = tracer().tensor("local", "tile", tile._value.dtype, list(map(term, tile.shape)))
    tracer().store(memory, [0] * tile.ndim, tile._value)
    return memory


def _without_last_step(tile: Tile, selection: Selection) -> tuple[Tile, Selection]:
    """x[..., 1::2] is x.reshape(..., -1, 2)[..., 1], which shares its one copy of x with x[..., 0::2]."""
    if list(selection.steps) != [len(selection.spans) - 1] or selection.new_axes or selection.has_tiles:
        return tile, selection
    [step], last, size = selection.steps.values(), selection.entries[-1], tile.shape[-1]
    if not (isinstance(last, Span) and all(isinstance(each, int) for each in (size, last.start, last.length))):
        return tile, selection
    if not (0 <= last.start < step < size == last.stop == tile._capacities[-1] and size % step == 0 and tile.ndim < 8):
        return tile, selection
    groups = [tile._capacities[-1] // step, step]
    value = regrouped(tile, [*tile._capacities[:-1], *groups], None)._value
    tile = tile._rearranged(value, [*tile._sizes[:-1], *groups])
    return tile, Selection(tile.shape, [*selection.entries[:-1], Span(0, groups[0], groups[0]), last.start])


def index_tile(tile: Tile, key: object) -> Tile:
    tile, selection = _without_last_step(tile, Selection.of(key, tile.shape, tile._capacities))
    if selection.has_tiles:
        gathered = _gather(_in_memory(tile), selection)
        return Tile.of(gathered._value, tile._types, gathered._sizes)
    offsets, spans, singles = selection.window(0)
    value = tracer().slice(tile._element, list(map(term, offsets)), axes_of(spans))
    return selection.finish(without_axes(tile._rearranged(value, selection.window_sizes(0)), singles))


def look_up(table: npt.NDArray[Any], key: Array) -> Tile:
    """A short table of constants stays in registers."""
    whole, indices = as_tile(table), as_tile(key)
    held = holder(indices._types)
    if (
        table.ndim > 1
        or len(table) > _MOST_IN_REGISTERS
        or not indices.ndim
        or held.kind not in ("i", "u")
        or held is DType.uint64
    ):
        return whole[key]
    entries = [as_tile(entry)._element for entry in table]
    return Tile.of(tracer().lookup(whole._element.dtype, entries, indices._value), whole._types, indices._sizes)


def is_masked_fill(key: object, rank: int, value: Operand) -> bool:
    return isinstance(key, Tile) and _is_mask(key) and key.ndim == rank > 0 and not as_tile(value).ndim


def masked_fill(tile: Tile, mask: object, value: Operand) -> Tile:
    return where(broadcast(as_tile(mask), spans_of(tile)), assigned(value, tile._element.dtype), tile)


def assign_to_tile(tile: Tile, key: object, value: Operand) -> None:
    if not tile.ndim:
        raise TypeError("a scalar has no items to assign to")
    for name in [memory.name for memory in tile._buffers() if memory.name]:
        fail(f"this is a slice of `{name}`; to store there, index it just once, and otherwise add .copy() to the slice")
    if is_masked_fill(key, tile.ndim, value):
        new = masked_fill(tile, key, value)
    else:
        memory = _in_memory(tile)
        store(
            memory,
            Selection.of(key, tile.shape, tile._capacities),
            assigned(value, tile._element.dtype),
            Combine.replace,
        )
        new = Tile.of(tracer().load(memory, [0] * tile.ndim, axes_of(spans_of(tile))), tile._types)
    tile._overwrite(new)


def in_place_result(old: Tile, new: Tile) -> Tile:
    """What `old += ...` leaves in an array, if `new` is `old + ...`."""
    if len({each.dtype for each in old._types}) > 1:
        fail(f"{old!r} has a type that depends on the path taken, so it cannot be changed in place; write `a = a + b`")
    dtype, wider = holder(old._types, old.ndim > 0), holder(new._types)
    rank, new_rank = (max(each.rank for each in tile._types) for tile in (old, new))
    if new_rank > rank or (is_unsigned(dtype) and not is_unsigned(wider)):
        raise TypeError(f"the result is {wider}, which cannot go in place into {dtype}; write `a = a + b`")
    if new.ndim > old.ndim:
        raise ValueError(f"the result is {new!r}, which does not fit in place into {old!r}")
    result = Tile.of(tracer().cast(new._value, dtype), old._types, new._sizes)
    may_be_emptier = any(old._capacities[axis] == 1 != size for axis, size in enumerate(new._sizes, -new.ndim))
    return result if new._capacities == old._capacities and not may_be_emptier else broadcast(result, spans_of(old))
