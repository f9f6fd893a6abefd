"""What a kernel's `for` can run over."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Generic, TypeVar, overload

from kernwright._spans import Span
from kernwright._tile import Index, Tile, static
from kernwright._trace import fail

_Item = TypeVar("_Item", Tile, Span)


@dataclass(frozen=True)
class Range(Generic[_Item]):
    start: Index
    stop: Index
    step: Index = 1
    gives_spans: bool = False
    is_parallel: bool = False

    def __iter__(self) -> Iterator[_Item]:
        fail(
            "a run-time loop must be a `for` statement over just this, in a function whose source Python can find: "
            "one in a file or a notebook"
        )


def run_time_range(*bounds: Index) -> Range[Tile]:
    if not 1 <= len(bounds) <= 3:
        fail("a range takes its stop; or its start, its stop and perhaps a step")
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return Range(start, stop, step)


def tiles(*bounds: Index) -> Range[Span]:
    """tiles(stop, size) or tiles(start, stop, size): a loop over spans of `size`, of which the last may be shorter."""
    if len(bounds) not in (2, 3) or static(bounds[-1]) < 1:
        fail("write kw.tiles(stop, size) or kw.tiles(start, stop, size), with a positive size")
    start, stop, size = (0, *bounds)[-3:]
    return Range(start, stop, size, gives_spans=True)


@overload
def parallel(loop: Range[Span], /) -> Range[Span]: ...
@overload
def parallel(*bounds: Index) -> Range[Tile]: ...
def parallel(*bounds: Index | Range[Span]) -> Range[Span] | Range[Tile]:
    """As range(), or around kw.tiles(), with the promise that no iteration touches what another writes."""
    if len(bounds) == 1 and isinstance(bounds[0], Range):
        return replace(bounds[0], is_parallel=True)
    return replace(run_time_range(*(bound for bound in bounds if not isinstance(bound, Range))), is_parallel=True)


def unroll(*bounds: Index) -> range:
    """As range(), but Python runs the loop while tracing, so its index is a Python number."""
    return range(*map(static, bounds))
