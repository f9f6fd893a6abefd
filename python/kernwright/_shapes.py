"""The axes of tiles: reshaping, broadcasting, and what is known of extents."""

import math
from collections.abc import Sequence
from typing import Any

from kernwright._spans import Span, axes_of, least, size_of, spans_of
from kernwright._tile import Index, Size, Tile, check, static, unpacked
from kernwright._trace import current, fail, tracer


def regrouped(tile: Tile, capacities: Sequence[int], sizes: Sequence[Size] | None) -> Tile:
    return tile._rearranged(tracer().reshape(tile._element, list(capacities)), sizes)


def without_axes(tile: Tile, axes: Sequence[int]) -> Tile:
    kept = [axis for axis in range(tile.ndim) if axis not in axes]
    capacities, sizes = [tile._capacities[axis] for axis in kept], [tile._sizes[axis] for axis in kept]
    # A reshape pairs axes of capacity 1 in order, so where some stay, those that go are put last.
    return regrouped(tile.transpose(*kept, *axes) if 1 in capacities else tile, capacities, sizes) if axes else tile


def with_axes(tile: Tile, axes: Sequence[int]) -> Tile:
    """`axes` are places in the result."""
    if not axes:
        return tile
    order = [*(axis for axis in range(tile.ndim + len(axes)) if axis not in axes), *axes]
    ones = (1,) * len(axes)
    longer = regrouped(tile, tile._capacities + ones, tile._sizes + ones)
    return longer.transpose([order.index(axis) for axis in sorted(order)])


def _quotient(divisor: int, *sizes: int) -> int:
    return math.prod(sizes) // divisor


def reshape(tile: Tile, *shape: Index | Sequence[Index]) -> Tile:
    wanted = unpacked(shape)
    capacities = [(isinstance(size, Tile) and size._held.capacity) or static(size) for size in wanted]
    if capacities.count(-1) > 1 or any(capacity < 1 and capacity != -1 for capacity in capacities):
        fail(f"a shape has positive sizes and perhaps one -1, not {capacities}")
    sizes: list[Size] = [None] * len(wanted)
    if -1 in capacities:
        free, rest = capacities.index(-1), -math.prod(capacities)
        capacities[free] = max(math.prod(tile._capacities) // rest, 1)
    if tile._sizes == tile._capacities:
        sizes = list(capacities)
    elif not any(isinstance(size, Tile) for size in wanted) and -1 in wanted:
        sizes = list(capacities)
        sizes[free] = None
        if None not in tile._sizes:
            count = current().tape.step(_quotient, rest, *tile._sizes)
            sizes[free] = count if count.origins else count.value
    result = regrouped(tile, capacities, None)
    # At an edge the outermost axis is what gets shorter. NumPy's answer is another, unless that is the -1.
    if any(isinstance(size, Tile) or size == -1 for size in wanted):
        message = (
            "at an edge, this reshape would have {} on an axis where it asks for {}; "
            "put the -1, or the tile's own .shape, on the axis that gets shorter"
        )
        for axis, size in enumerate(wanted):
            if isinstance(size, Tile) or size != -1:
                check(result.extent(axis) == size, message, result.extent(axis), size)
    return result._rearranged(result._value, sizes)


def with_capacities(tile: Tile, spans: Sequence[Span]) -> Tile:
    """Slices of one length may differ in capacity, which is only a limit on it. `spans` are for the last axes."""
    axes = range(-min(tile.ndim, len(spans)), 0)
    differing = [axis for axis in axes if tile._capacities[axis] not in (1, spans[axis].capacity)]
    if not differing:
        return tile
    own = spans_of(tile)
    for axis in differing:
        length, wanted = own[axis].length, least(spans[axis].length, spans[axis].capacity)
        fits = (length == wanted) | ((length == 0) & (wanted < 0))
        if fits is False:
            raise ValueError(f"a length of {length} does not broadcast to one of {wanted}")
        check(fits, "a length of {} does not broadcast to one of {}", length, wanted)
        own[axis] = Span(0, length, spans[axis].capacity)
    return tile._rearranged(tracer().slice(tile._value, [0] * tile.ndim, axes_of(own)), tile._sizes)


def aligned(*operands: Any) -> list[Any]:
    """With equal capacities on each axis that does not broadcast."""
    tiles = [each for each in operands if isinstance(each, Tile) and each.ndim]
    rank = max((tile.ndim for tile in tiles), default=0)
    by_axis = [
        [tile for tile in tiles if tile.ndim >= -axis and tile._capacities[axis] > 1] for axis in range(-rank, 0)
    ]
    if all(len({tile._capacities[axis - rank] for tile in each}) < 2 for axis, each in enumerate(by_axis)):
        return list(operands)
    spans = []
    for axis, candidates in enumerate(by_axis, -rank):
        smallest = min(candidates, key=lambda tile: tile._capacities[axis], default=None)
        spans.append(Span(0, 1, 1) if smallest is None else spans_of(smallest)[axis])
    return [with_capacities(each, spans) if isinstance(each, Tile) else each for each in operands]


def common_sizes(capacities: Sequence[int], *operands: object) -> list[Size]:
    """Of the result of an operation that broadcasts."""
    sizes: list[Size] = []
    tiles = [each for each in operands if isinstance(each, Tile)]
    for axis, capacity in enumerate(capacities, -len(capacities)):
        found = [tile._sizes[axis] for tile in tiles if tile.ndim >= -axis and tile._capacities[axis] == capacity]
        if capacity == 1:
            uncertain = {size for size in found if size != 1}
            sizes.append(None if len(uncertain) > 1 else next(iter(uncertain), 1))
        else:
            sizes.append(min(found, key=lambda size: (not isinstance(size, int), size is None)))
    return sizes


def broadcast(tile: Tile, spans: Sequence[Span]) -> Tile:
    extra = range(tile.ndim - len(spans))
    tile = without_axes(tile, extra) if all(tile._capacities[axis] == 1 for axis in extra) else tile
    if tile.ndim > len(spans):
        raise ValueError(f"{tile!r} has more axes than the {len(spans)} that it must fit; index it, or reduce it")
    value = with_capacities(tile, spans)._element if spans else tile._value
    types = frozenset(each._replace(is_python=False) for each in tile._types)
    return Tile.of(tracer().full(value.dtype, axes_of(spans), value), types, list(map(size_of, spans)))
