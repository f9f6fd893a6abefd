"""NumPy's indexing, on tensors and on tiles."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import kernwright
from kernwright._core import Combine, DType, TensorRef
from kernwright._spans import Span, axes_of, from_the_end, least, span_of_slice, spans_of
from kernwright._tile import Index, Operand, Tile, as_tile, binary, static, term
from kernwright._trace import fail, tracer


def without_axes(tile: Tile, axes: Sequence[int]) -> Tile:
    kept = [axis for axis in range(tile.ndim) if axis not in axes]
    shape = [tile.shape[axis] for axis in kept]
    # A reshape pairs axes of capacity 1 in order, so where some stay, those that go are put last.
    return (tile.transpose(*kept, *axes) if 1 in shape else tile).reshape(shape) if axes else tile


def with_axes(tile: Tile, axes: Sequence[int]) -> Tile:
    """`axes` are places in the result."""
    order = [*(axis for axis in range(tile.ndim + len(axes)) if axis not in axes), *axes]
    return (
        tile.reshape(*tile.shape, *[1] * len(axes)).transpose([order.index(axis) for axis in sorted(order)])
        if axes
        else tile
    )


def _with_capacities(tile: Tile, spans: Sequence[Span]) -> Tile:
    """Slices of one length may differ in capacity, which is only a limit on it."""
    own = spans_of(tile)
    for axis in range(-min(tile.ndim, len(spans)), 0):
        if own[axis].capacity not in (1, spans[axis].capacity):
            lengths = [as_tile(own[axis].length), as_tile(least(spans[axis].length, spans[axis].capacity))]
            fits = lengths[0] == binary("maximum", lengths[1], 0)
            tracer().require(term(fits), "a length of {} does not broadcast to one of {}", list(map(term, lengths)))
            own[axis] = replace(own[axis], capacity=spans[axis].capacity)
    is_same = tuple(span.capacity for span in own) == tile.shape
    return tile if is_same else Tile(tracer().slice(tile._value, [0] * tile.ndim, axes_of(own)))


def broadcast(operand: Operand, spans: Sequence[Span], dtype: DType) -> Tile:
    if isinstance(operand, Tile):
        extra = range(operand.ndim - len(spans))
        operand = without_axes(operand, extra) if all(operand.shape[axis] == 1 for axis in extra) else operand
        operand = _with_capacities(operand, spans)
    return Tile(
        tracer().full(
            dtype, axes_of(spans), term(operand if isinstance(operand, Tile) or dtype.is_float else as_tile(operand))
        )
    )


@dataclass
class Selection:
    """A key, with one entry for each axis of what it indexes."""

    entries: list[Index | Span] = field(default_factory=list)
    # By their places in the result.
    new_axes: list[int] = field(default_factory=list)
    steps: dict[int, int] = field(default_factory=dict)

    @classmethod
    def of(cls, key: object, sizes: Sequence[Index], capacities: Sequence[int] | None = None) -> "Selection":
        items = list(key) if isinstance(key, tuple) else [key]
        missing = len(sizes) - sum(item is not None and item is not ... for item in items)
        gaps = [place for place, item in enumerate(items) if item is ...] or [len(items)]
        if missing < 0 or len(gaps) > 1:
            fail(f"there are too many indices for {len(sizes)} axes")
        items[gaps[0] : gaps[0] + 1] = [slice(None)] * missing
        selection = cls()
        for item in items:
            axis = len(selection.entries)
            place = len(selection.spans) + len(selection.new_axes)
            if item is None:
                selection.new_axes.append(place)
            elif isinstance(item, slice):
                step = 1 if item.step is None else static(item.step)
                if step < 1 and (step, item.start, item.stop) != (-1, None, None):
                    fail("a slice's step must be positive, except in [::-1]")
                if step != 1:
                    selection.steps[place] = step
                most = partial(static, (capacities or sizes)[axis])
                selection.entries.append(span_of_slice(item, sizes[axis], most, capacities is not None))
            elif isinstance(item, bool) or (isinstance(item, Tile) and item.dtype == DType.boolean):
                fail("a mask cannot index, since the result would have no fixed size; use kw.where")
            elif isinstance(item, Tile | Span):
                selection.entries.append(item)
            else:
                selection.entries.append(from_the_end(static(item), sizes[axis]))
        return selection

    @property
    def spans(self) -> list[Span]:
        return [entry for entry in self.entries if isinstance(entry, Span)]

    @property
    def has_tiles(self) -> bool:
        return any(isinstance(entry, Tile) and entry.shape for entry in self.entries)

    def clipped(self, sizes: Sequence[Index]) -> "Selection":
        def clip(entry: Index | Span, size: Index) -> Index | Span:
            return replace(entry, length=least(entry.length, size - entry.start)) if isinstance(entry, Span) else entry

        return replace(self, entries=list(map(clip, self.entries, sizes)))

    def window(self, sizes: Sequence[Index], first: int) -> tuple[list[Index], list[Span], list[int]]:
        """The offsets; the window from axis `first` on; and those axes of that which are single positions."""
        offsets = [entry.start if isinstance(entry, Span) else entry for entry in self.entries]
        singles = [axis for axis in range(first, len(sizes)) if not isinstance(self.entries[axis], Span)]
        for axis in singles:
            inside = (as_tile(offsets[axis]) >= 0) & (as_tile(offsets[axis]) < sizes[axis])
            message = f"the index on axis {axis} is {{}}, but its size is {{}}"
            tracer().require(term(inside), message, [term(offsets[axis]), term(sizes[axis])])
        spans = [entry if isinstance(entry, Span) else Span(0, 1, 1) for entry in self.entries[first:]]
        return offsets, spans, [axis - first for axis in singles]

    def first_span(self) -> int:
        return next((axis for axis, entry in enumerate(self.entries) if isinstance(entry, Span)), len(self.entries))

    def indexed(self) -> tuple[list[Index], list[Span]]:
        """The offsets and the window of a gather. The spans before its tiles become tiles too."""
        axes = [axis for axis, entry in enumerate(self.entries) if not isinstance(entry, Span)]
        if self.new_axes or self.steps or len(axes) != axes[-1] - axes[0] + 1:
            fail("beside a tile of indices, the other indices must adjoin it, and there can be no None and no step")
        rank = axes[0] + max(entry.ndim for entry in self.entries if isinstance(entry, Tile))
        offsets = [entry.start if isinstance(entry, Span) else entry for entry in self.entries]
        for axis, span in enumerate(self.spans[: axes[0]]):
            offsets[axis] = with_axes(span.indices, range(1, rank - axis))
        return offsets, self.spans[axes[0] :]

    def finish(self, tile: Tile) -> Tile:
        tile = with_axes(tile, self.new_axes)
        for axis, step in self.steps.items():
            spans = spans_of(tile)
            whole = spans[axis]
            spans[axis] = Span(0, (whole.length + abs(step) - 1) // abs(step), -(-whole.capacity // abs(step)))
            places = spans[axis].indices * step + (whole.length - 1 if step < 0 else 0)
            indices = broadcast(with_axes(places, range(1, tile.ndim - axis)), spans, DType.int32)
            tile = kernwright.take_along_axis(tile, indices, axis)
        return tile


def load(tensor: TensorRef, sizes: Sequence[Index], key: object) -> Tile:
    selection = Selection.of(key, sizes)
    if selection.has_tiles:
        offsets, spans = selection.clipped(sizes).indexed()
        return Tile(tracer().gather(tensor, list(map(term, offsets)), axes_of(spans)))
    offsets, spans, singles = selection.window(sizes, selection.first_span())
    tile = selection.finish(
        without_axes(Tile(tracer().load(tensor, list(map(term, offsets)), axes_of(spans))), singles)
    )
    # One integer is usually on its way to an offset, which must not wrap.
    return tile if tile.shape or tile.dtype.is_float or tile.dtype == DType.boolean else tile.astype(DType.int64)


def store(tensor: TensorRef, sizes: Sequence[Index], key: object, value: Operand, combine: Combine) -> None:
    selection = Selection.of(key, sizes).clipped(sizes)
    if selection.steps or selection.new_axes:
        fail("a store takes no None and no step; index with a tile, such as kw.arange(0, 64, 2)")
    if selection.has_tiles:
        offsets, spans = selection.indexed()
        outline = sum((offset for offset in offsets if isinstance(offset, Tile)), as_tile(0))
        tile = broadcast(value, spans_of(outline) + spans, tensor.dtype)
    else:
        offsets, _, singles = selection.window(sizes, selection.first_span())
        tile = with_axes(broadcast(value, selection.spans, tensor.dtype), singles)
    if selection.has_tiles or combine != Combine.replace:
        tracer().scatter(tensor, list(map(term, offsets)), tile._value, combine)
    else:
        tracer().store(tensor, list(map(term, offsets)), tile._value)


def index_tile(tile: Tile, key: object) -> Tile:
    sizes = [tile.extent(axis) for axis in range(tile.ndim)]
    selection = Selection.of(key, sizes, tile.shape)
    if selection.has_tiles:
        memory = tracer().tensor("local", "tile", tile.dtype, list(map(term, sizes)))
        tracer().store(memory, [0] * tile.ndim, tile._value)
        offsets, spans = selection.clipped(sizes).indexed()
        return Tile(tracer().gather(memory, list(map(term, offsets)), axes_of(spans)))
    offsets, spans, singles = selection.window(sizes, 0)
    return selection.finish(
        without_axes(Tile(tracer().slice(tile._value, list(map(term, offsets)), axes_of(spans))), singles)
    )
