"""Runs of positions on one axis, which serve as slices and as the sizes of new tiles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from kernwright._core import DType, Value
from kernwright._linear import Linear
from kernwright._tile import Index, Tile, binary, form_of, static, term
from kernwright._trace import Retrace, fail, tracer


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
        return Tile(tracer().iota(axes_of(self), DType.int64)) + self.start

    def __add__(self, offset: Index) -> "Span":
        return Span(self.start + offset, self.length, self.capacity)


ShapeLike: TypeAlias = Index | Span | Sequence[Index | Span]


def upto(capacity: Index, length: Index) -> Span:
    """`length` positions from 0, held between 0 and `capacity`. Add an offset to move them."""
    return Span(0, length, static(capacity))


def least(a: Index, b: Index) -> Index:
    return binary("minimum", a, b) if isinstance(a, Tile) or isinstance(b, Tile) else min(a, b)


def axes_of(shape: ShapeLike) -> list[tuple[int, Value | float]]:
    sizes = shape if isinstance(shape, Sequence) else [shape]
    return [
        (size.capacity, term(size.length)) if isinstance(size, Span) else (static(size), static(size)) for size in sizes
    ]


def spans_of(tile: Tile) -> list[Span]:
    return [Span(0, tile.extent(axis), capacity) for axis, capacity in enumerate(tile.shape)]


def from_the_end(position: Index, size: Index) -> Index:
    """Only a Python number counts from the end. A negative run-time position is an error."""
    return size + position if not isinstance(position, Tile) and static(position) < 0 else position


def span_of_slice(key: slice, size: Index, most: Callable[[], int], most_is_free: bool) -> Span:
    """`most` gives a static limit on `size`. Unless it is free, asking makes the kernel specific to that size."""
    start = from_the_end(0 if key.start is None else key.start, size)
    stop = size if key.stop is None else from_the_end(key.stop, size)
    lengths = (form_of(stop) + form_of(start) * -1).candidates()
    capacities = [length.constant for length in lengths if not length.factors]
    fixed_start = not isinstance(start, Tile)
    if not capacities and not most_is_free:
        if origins := next((origins for length in lengths if (origins := length.origins())), None):
            raise Retrace(origins)
        if not fixed_start and key.stop is not None:
            fail("a slice needs a limit on its length that is known when compiling; write x[kw.upto(64, n) + start]")
    if not capacities or most_is_free:
        capacities.append(most() - (max(static(start), 0) if fixed_start else 0))
    if start is not key.start and key.start is not None:
        start = binary("maximum", start, 0) if isinstance(start, Tile) else max(start, 0)
    length: Linear = form_of(stop) + form_of(start) * -1
    return Span(start, stop - start if length.factors else length.constant, max(min(capacities), 1))
