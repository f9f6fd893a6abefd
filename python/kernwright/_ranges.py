"""What a kernel's `for` can run over."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar, overload

from kernwright._places import own
from kernwright._spans import Span, as_index, greatest, least
from kernwright._tile import Index, Tile, check, static
from kernwright._trace import fail

_Item = TypeVar("_Item", Tile, Span)


@dataclass(frozen=True, eq=False)
class Range(Generic[_Item]):
    start: Index
    stop: Index
    step: Index = 1
    gives_spans: bool = False
    is_parallel: bool = False
    is_independent: bool = False

    def __iter__(self) -> Iterator[_Item]:
        fail("a run-time loop must be a `for` statement over just this")

    def trips(self) -> int | None:
        """If its bounds are constants."""
        start, stop, step = self.start, self.stop, self.step
        is_constant = isinstance(start, int) and isinstance(stop, int) and isinstance(step, int)
        return len(range(start, stop, step)) if is_constant else None

    def item(self, index: Index) -> Index | Span:
        return Span(index, self.stop - index, static(self.step)) if self.gives_spans else index


@dataclass(frozen=True, eq=False)
class Walk:
    """A loop, with the item that it gives for each index."""

    loop: Range[Any]
    item: Callable[[Index], object]

    def unrolled(self) -> Iterator[object]:
        return own(map(self.item, range(*map(static, (self.loop.start, self.loop.stop, self.loop.step)))))  # type: ignore[no-any-return]

    def _count(self) -> Index:
        step = static(self.loop.step)
        return greatest((self.loop.stop - self.loop.start + step - (1 if step > 0 else -1)) // step, 0)

    def _at(self, position: Index) -> object:
        return self.item(self.loop.start + position * static(self.loop.step))

    @classmethod
    def through(cls, function: object, parts: Sequence[Any], named: Mapping[str, Any]) -> "Walk | None":
        """reversed, enumerate or zip of walks."""
        walks = [part for part in parts if isinstance(part, Walk)]
        if not walks or walks[0] is not parts[0]:
            return None
        first, count = walks[0], walks[0]._count()
        is_parallel = any(walk.loop.is_parallel for walk in walks)
        loop: Range[Tile] = Range(0, count, 1, False, is_parallel, any(walk.loop.is_independent for walk in walks))
        if function is reversed and len(parts) == 1 and not named:
            return cls(loop, lambda at: first._at(count - 1 - at))
        if function is enumerate and len(walks) == 1 and len(parts) + len(named) <= 2 and set(named) <= {"start"}:
            start = as_index([*parts[1:], *named.values(), 0][0])
            return cls(loop, lambda at: (at + start, first._at(at)))
        if function is not zip or len(walks) < len(parts) or not set(named) <= {"strict"}:
            return None
        for other in [walk._count() for walk in walks[1:]]:
            check(other == count if named.get("strict") else True, "zip() is given {} items and {}", count, other)
            count = least(count, other)
        return cls(replace(loop, stop=count), lambda at: tuple(walk._at(at) for walk in walks))


def run_time_range(*bounds: Index) -> Range[Tile]:
    if not 1 <= len(bounds) <= 3:
        fail("a range takes its stop; or its start, its stop and perhaps a step")
    start, stop, step = map(as_index, (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3])
    return Range(start, stop, step)


def tiles(*bounds: Index) -> Range[Span]:
    """tiles(stop, size) or tiles(start, stop, size): a loop over spans of `size`, of which the last may be shorter."""
    if len(bounds) not in (2, 3) or static(bounds[-1]) < 1:
        fail("write kw.tiles(stop, size) or kw.tiles(start, stop, size), with a positive size")
    start, stop = map(as_index, (0, *bounds)[-3:-1])
    return Range(start, stop, static(bounds[-1]), gives_spans=True)


@overload
def parallel(loop: Range[Span], /, *, independent: bool = False) -> Range[Span]: ...
@overload
def parallel(*bounds: Index, independent: bool = False) -> Range[Tile]: ...
def parallel(*bounds: Index | Range[Span], independent: bool = False) -> Range[Span] | Range[Tile]:
    """As range(), or around kw.tiles(), with the promise that no iteration touches what another writes.

    A loop that is `independent` is taken on trust, and never made serial. An error within it names the iteration.
    """
    loop: Range[Any]
    if len(bounds) == 1 and isinstance(bounds[0], Range):
        loop = bounds[0]
    else:
        loop = run_time_range(*(bound for bound in bounds if not isinstance(bound, Range)))
    return replace(loop, is_parallel=True, is_independent=bool(independent))


def unroll(*bounds: Index) -> range:
    """As range(), but Python runs the loop while tracing, so its index is a Python number."""
    return range(*map(static, bounds))
