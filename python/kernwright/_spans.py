"""Runs of positions on one axis, which serve as slices and as the sizes of new tiles."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from kernwright._casts import as_int
from kernwright._core import DType, Value
from kernwright._tile import Index, Size, Tile, bounds_of, check, form_of, known_of, static, term
from kernwright._trace import current, fail, fix, tracer


@dataclass(frozen=True, eq=False)
class Span:
    """`length` positions from `start`, but no more than `capacity`."""

    start: Index
    length: Index
    capacity: int

    @property
    def stop(self) -> Index:
        return self.start + least(self.length, self.capacity)

    @property
    def indices(self) -> Tile:
        return Tile.of(tracer().iota(axes_of([self]), DType.int64), sizes=[size_of(self)]) + self.start

    def __add__(self, offset: Index) -> "Span":
        return Span(self.start + as_index(offset), self.length, self.capacity)


ShapeLike: TypeAlias = Index | Span | Sequence[Index | Span]


def as_index(value: object) -> Index:
    """As Python's own integer, whatever type it was loaded in."""
    if not isinstance(value, Tile):
        return static(value)
    form_of(value)
    return as_int(value)


def upto(capacity: Index, length: Index) -> Span:
    """`length` positions from 0, held between 0 and `capacity`. Add an offset to move them."""
    return Span(0, as_index(length), static(capacity))


def _extreme(name: str, a: Index, b: Index) -> Index:
    if isinstance(a, Tile) or isinstance(b, Tile):
        return Tile._binary(name, a, b)
    return min(a, b) if name == "min" else max(a, b)


least = functools.partial(_extreme, "min")
greatest = functools.partial(_extreme, "max")


def as_spans(shape: ShapeLike) -> list[Span]:
    def as_span(size: Index | Span) -> Span:
        if isinstance(size, Tile) and size._held.capacity:
            return Span(0, size, size._held.capacity)
        if not isinstance(size, Span) and static(size) < 0:
            raise ValueError(f"a size cannot be {size}")
        return size if isinstance(size, Span) else Span(0, static(size), max(static(size), 1))

    return list(map(as_span, shape if isinstance(shape, Sequence) else [shape]))


def axes_of(spans: Sequence[Span]) -> list[tuple[int, Value | float]]:
    return [(span.capacity, term(span.length)) for span in spans]


def spans_of(tile: Tile) -> list[Span]:
    return [Span(0, tile.extent(axis), capacity) for axis, capacity in enumerate(tile._capacities)]


def _extent(capacity: int, length: int, start: int = 0, size: int | None = None) -> int:
    return max(min(length, capacity, length if size is None else size - start), 0)


def size_of(span: Span, within: Index | None = None) -> Size:
    """What is known of its extent, once it has been clipped to an axis of that size."""
    operands = [known_of(each) for each in ((span.length,) if within is None else (span.length, span.start, within))]
    if any(each is None for each in operands):
        return None
    extent = current().tape.step(_extent, span.capacity, *operands)
    return extent if extent.origins else int(extent.value)


def from_the_end(position: Index, size: Index) -> Index:
    """A negative run-time index stays as it is, and is an error: it is more often a bad page number than meant."""
    return size + position if not isinstance(position, Tile) and position < 0 else position


def _may_be_negative(bound: object) -> bool:
    return isinstance(bound, Tile) and bounds_of(bound)[0] < 0


def span_of_slice(key: slice, size: Index, most: Callable[[], int], most_is_free: bool) -> Span:
    """`most` gives a static limit on `size`. Unless it is free, asking makes the kernel specific to that size."""
    first = 0 if key.start is None else as_index(key.start)
    last = size if key.stop is None else as_index(key.stop)
    start, stop = from_the_end(first, size), from_the_end(last, size)
    lengths = (form_of(stop) + form_of(start) * -1).candidates()
    capacities = [length.constant for length in lengths if not length.factors]
    if capacities and _may_be_negative(last):
        # Counted from the end, the slice would be longer than it looks.
        check(last >= 0, "this slice stops at {}, and so would count from the end; write max(stop, 0)", last)
    if not capacities:
        if not most_is_free and (origins := next((found for each in lengths if (found := each.origins())), None)):
            fix(origins)
        if _may_be_negative(last):
            stop = last + size * (last < 0)
        if _may_be_negative(first):
            start = first + size * (first < 0)
    if start is not first:
        start = greatest(start, 0)
    if not capacities or most_is_free:
        capacities.append(most() - (0 if isinstance(start, Tile) else start))
    length = form_of(stop) + form_of(start) * -1
    return Span(start, stop - start if length.factors else length.constant, max(min(capacities), 1))


def span_of_length(length: Index) -> Span:
    def unlimited() -> int:
        fail("this needs a limit on its length that is known when compiling; write kw.upto(64, n).indices")

    return span_of_slice(slice(0, None), greatest(length, 0) if isinstance(length, int) else length, unlimited, False)
