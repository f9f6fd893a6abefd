"""Output shapes for dynamic shapes, from a dispatch that takes only numbers.

The dispatch is run at many sizes. An axis gets a formula only if that gives its size in every run. Otherwise the sizes
are fixed, so that torch.compile compiles again when they change.
"""

import functools
import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, TypeVar

import torch

from kernwright._errors import Error

Key = TypeVar("Key")
Point = tuple[int, ...]  # a value for each variable
Formula = Callable[[Sequence[Any]], Any]

_FACTORS = (2, 3, 5, 131, 4099, 2**18 + 3)
_SHIFTS = (-1, 1, 2, 7)
_SMALL = (0, 1, 2, 3, 4, 6, 7, 16, 63, 64, 65, 127, 128, 129)
_JOINT_STEPS = 32
_UNKNOWN_SIZE = 64  # stands in for one that depends on data


def at_symbolic_sizes(
    dispatch: Callable[[Mapping[str, list[int]]], dict[Key, list[int]]], shapes: Mapping[str, Sequence[Any]]
) -> dict[Key, list[Any]]:
    """What `dispatch` would give for shapes that may hold SymInts. It raises Error for sizes that it refuses."""
    # Sizes of 0 and 1 are special to broadcasting, and negative ones to attributes.
    shapes = {name: [size if _may_vary(size) else int(size) for size in shape] for name, shape in shapes.items()}
    variables = {str(size): size for shape in shapes.values() for size in shape if isinstance(size, torch.SymInt)}
    places = {text: place for place, text in enumerate(variables)}
    layout = {name: [(size, places.get(str(size))) for size in shape] for name, shape in shapes.items()}
    symbols = list(variables.values())

    def run(point: Point) -> dict[Key, list[int]]:
        return dispatch(
            {name: [size if at is None else point[at] for size, at in shape] for name, shape in layout.items()}
        )

    own = tuple(_UNKNOWN_SIZE if each.node.hint is None else int(each.node.hint) for each in symbols)
    wanted = run(own)
    if not symbols or not wanted:
        return wanted
    runs = _explore(run, own, least=[0 if each.node.hint is None else 2 for each in symbols])
    ranks = {key: len(shape) for key, shape in wanted.items()}
    if all({key: len(shape) for key, shape in each.items()} == ranks for each in runs.values()):
        formulas = {
            key: [_fit({point: each[key][axis] for point, each in runs.items()}) for axis in range(rank)]
            for key, rank in ranks.items()
        }
        if all(all(axes) for axes in formulas.values()):
            values = [each if _has_varied(runs, place) else int(each) for place, each in enumerate(symbols)]
            return {key: [formula(values) for formula in axes if formula] for key, axes in formulas.items()}
    return run(tuple(map(int, symbols)))


def _may_vary(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and (size.node.hint is None or bool(size >= 2))


def _has_varied(runs: Mapping[Point, object], variable: int) -> bool:
    seen = {point[variable] for point in runs}
    return len(seen) >= 4 and max(seen) >= 2 * min(seen)


def _explore(run: Callable[[Point], Key], own: Point, least: Sequence[int]) -> dict[Point, Key]:
    """The results at points that `run` accepts."""
    runs = {own: run(own)}

    @functools.cache
    def accepts(point: Point) -> bool:
        try:
            if all(low <= value < 2**48 for low, value in zip(least, point, strict=True)):
                runs[point] = run(point)
        except Error:
            pass
        return point in runs

    def moved(point: Point, group: Sequence[int], factor: int, shift: int = 0, divisor: int = 1) -> Point:
        return tuple(value * factor // divisor + shift if at in group else value for at, value in enumerate(point))

    def group_of(variable: int) -> tuple[int, ...]:
        """The fewest variables that must grow with this one, such as the rows of two operands."""
        others = [at for at in range(len(own)) if at != variable]
        equal = tuple(at for at in others if own[at] == own[variable])
        few = [each for count in range(4) for each in itertools.combinations(others, count)]
        for partners in (*few, equal):
            if accepts(moved(own, (variable, *partners), 3)):
                return tuple(sorted((variable, *partners)))
        return (variable,)

    groups = sorted({group_of(at) for at in range(len(own))})
    for group in {*groups, *((at,) for at in range(len(own)))}:
        unit = math.gcd(*(own[at] for at in group))
        for point in (
            *(moved(own, group, factor) for factor in _FACTORS),
            *(moved(own, group, 1, shift) for shift in _SHIFTS),
            *(moved(own, group, size, divisor=unit) for size in _SMALL),
        ):
            accepts(point)
    choose = random.Random(0).choice
    for _ in range(_JOINT_STEPS):
        point = own
        for group in groups:
            further = moved(point, group, choose((1, 2, 3, 5)), choose((0, 0, 1, 3)))
            point = further if accepts(further) else point
    return runs


def _fit(sizes: Mapping[Point, int]) -> Formula | None:
    return next((each for each in _candidates(sizes) if all(each(at) == size for at, size in sizes.items())), None)


def _candidates(sizes: Mapping[Point, int]) -> Iterator[Formula]:
    """The simplest first."""
    point, size = max(sizes.items(), key=lambda each: each[1])
    variables = range(len(point))
    yield lambda values: size
    for at in variables:
        yield functools.partial(_product, Fraction(1), [at])
    for factors in (each for count in (1, 2, 3) for each in itertools.combinations(variables, count)):
        if product := math.prod(point[at] for at in factors):
            yield functools.partial(_product, Fraction(size, product), factors)
    yield functools.partial(_sum, _linear_coefficients(sizes))
    for at in variables:
        block = max(round(point[at] / size), 1)
        for extra in (block - 1, 0):
            yield functools.partial(_blocks, at, extra, block)


def _product(coefficient: Fraction, factors: Sequence[int], values: Sequence[Any]) -> Any:
    return math.prod(values[at] for at in factors) * coefficient.numerator // coefficient.denominator


def _sum(coefficients: Sequence[Fraction], values: Sequence[Any]) -> Any:
    common = math.lcm(*(each.denominator for each in coefficients))
    return sum(int(each * common) * value for each, value in zip(coefficients, (1, *values), strict=True)) // common


def _blocks(variable: int, extra: int, block: int, values: Sequence[Any]) -> Any:
    return (values[variable] + extra) // block


def _linear_coefficients(sizes: Mapping[Point, int]) -> list[Fraction]:
    """A constant and a slope for each variable, by exact elimination. They fit every point if any do."""
    rows = [[Fraction(each) for each in (1, *point, size)] for point, size in sizes.items()]
    pivots: dict[int, list[Fraction]] = {}
    columns = range(len(rows[0]) - 1)
    for column in columns:
        if found := next((row for row in rows if row[column]), None):
            pivot = [each / found[column] for each in found]
            for row in (*rows, *pivots.values()):
                row[:] = [each - row[column] * other for each, other in zip(row, pivot, strict=True)]
            pivots[column] = pivot
    return [pivots[column][-1] if column in pivots else Fraction(0) for column in columns]
