"""One variable of the kernel for the values that a place holds after the different paths through a loop or branch."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernwright._aliases import Memory, Slice
from kernwright._casts import converted
from kernwright._core import DType, Value
from kernwright._dtypes import Types, holder, type_of_number
from kernwright._guards import is_plain, same
from kernwright._places import UNBOUND, about_to_vary, freeze, is_own
from kernwright._tile import Size, State, Tile, Unusable, types_of
from kernwright._trace import current, tracer

# What a place holds on a path where nothing will read it.
IRRELEVANT: Any = type("Irrelevant", (), {})()


class Sample:
    """A value as it is now, since a tile or a list may change in place later."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.frozen = Tile(value) if isinstance(value, State | Unusable) else value
        self.memories: tuple[Memory, ...] = ()
        self.items: list[Sample] | None = None
        if isinstance(value, Tile):
            self.memories = value._buffers() if isinstance(value._state, State) else ()
            self.frozen = copy.copy(value)
        elif isinstance(value, tuple) or (type(value) is list and is_own(value)):
            self.items = list(map(Sample, value))

    @property
    def state(self) -> State | Unusable | None:
        return self.frozen._state if isinstance(self.frozen, Tile) else None

    @property
    def is_unassigned(self) -> bool:
        return self.value is UNBOUND or (isinstance(self.state, Unusable) and self.state.variable is not None)


class Slot:
    """How a place is merged. Its variables are made, assigned and read in one order."""

    def variables(self) -> Iterator[tuple[DType, tuple[int, ...]]]:
        return iter(())

    def values(self, sample: Sample) -> Iterator[Value | None]:
        """None where any will do."""
        return iter(())

    def read(self, values: Iterator[Value]) -> object:
        raise NotImplementedError

    def memories(self) -> Iterator[frozenset[Memory]]:
        return iter(())


@dataclass(eq=False)
class Unchanged(Slot):
    value: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Unchanged) and self.value is other.value

    def read(self, values: Iterator[Value]) -> object:
        return self.value


@dataclass
class Conflict(Slot):
    why: Unusable = field(compare=False)

    def read(self, values: Iterator[Value]) -> object:
        return Tile(self.why)


@dataclass
class Several(Slot):
    kind: type
    items: list[Slot]

    def variables(self) -> Iterator[tuple[DType, tuple[int, ...]]]:
        for item in self.items:
            yield from item.variables()

    def values(self, sample: Sample) -> Iterator[Value | None]:
        if self.kind is list and sample.items is not None:
            freeze(sample.value)
        for item, part in zip(self.items, sample.items or [sample] * len(self.items), strict=True):
            yield from item.values(part)

    def read(self, values: Iterator[Value]) -> object:
        items = [item.read(values) for item in self.items]
        merged = items if self.kind is list else tuple.__new__(self.kind, items)
        freeze(merged)
        return merged

    def memories(self) -> Iterator[frozenset[Memory]]:
        for item in self.items:
            yield from item.memories()


@dataclass
class Variable(Slot):
    types: Types
    capacities: tuple[int, ...]
    sizes: tuple[Size, ...]
    # Those of State's is_present and is_assigned that are false on some path.
    flags: tuple[str, ...]
    buffers: frozenset[Memory] = field(compare=False)

    @property
    def dtype(self) -> DType:
        return holder(self.types, bool(self.capacities))

    def variables(self) -> Iterator[tuple[DType, tuple[int, ...]]]:
        yield self.dtype, self.capacities
        yield from [(DType.boolean, ())] * len(self.flags)

    def values(self, sample: Sample) -> Iterator[Value | None]:
        value = sample.frozen._assumed_present() if isinstance(sample.state, State) else sample.frozen
        has_value = isinstance(sample.state, State) or type_of_number(value) is not None
        yield converted(value, self.dtype) if has_value else None
        for name in self.flags:
            holds = value is not None if name == "is_present" else not sample.is_unassigned
            yield getattr(sample.state, name, None) or converted(holds, DType.boolean)

    def read(self, values: Iterator[Value]) -> object:
        value = next(values)
        flags = {name: next(values) for name in self.flags}
        buffers = sorted(self.buffers, key=lambda memory: memory.made)
        slices = [Slice(memory, current().line, None) for memory in buffers if memory.name and not memory.is_input]
        return Tile.of(value, self.types, self.sizes, **flags)._share(tuple(buffers), tuple(slices))

    def memories(self) -> Iterator[frozenset[Memory]]:
        yield self.buffers


def _is_same(a: object, b: object) -> bool:
    return a is b or (is_plain(a) and same(a, b))


def _variable(samples: Sequence[Sample], may_be_unassigned: bool) -> Variable | None:
    numbers, flags = [], set()
    for sample in samples:
        state = sample.state
        if isinstance(state, State):
            numbers.append((state.types, state.capacities, state.sizes))
            flags |= {name for name in ("is_present", "is_assigned") if getattr(state, name)}
        elif type_of_number(sample.value) and (not isinstance(sample.value, int) or abs(sample.value) < 2**63):
            numbers.append((types_of(sample.value), (), ()))
        elif sample.value is None:
            flags.add("is_present")
        elif may_be_unassigned and sample.is_unassigned:
            flags.add("is_assigned")
        else:
            return None
    if len({capacities for _, capacities, _ in numbers}) != 1:
        return None
    sizes = [each[0] if len(set(each)) == 1 else None for each in zip(*(sizes for *_, sizes in numbers), strict=True)]
    buffers = frozenset(memory for sample in samples for memory in sample.memories)
    types = frozenset(each for types, *_ in numbers for each in types)
    return Variable(types, numbers[0][1], tuple(sizes), tuple(sorted(flags)), buffers)


def slot_for(all_samples: Sequence[Sample], name: str, title: str, origins: frozenset[Any]) -> Slot:
    """`title` names the loop or branch, which would not be one if `origins` were constants."""
    samples = [each for each in all_samples if each.value is not IRRELEVANT] or all_samples
    first = samples[0]
    if all(_is_same(first.value, each.value) for each in samples) and (
        len(samples) == len(all_samples) or is_plain(first.value) or first.value is IRRELEVANT
    ):
        return Unchanged(first.value)
    if all(each.items is not None and type(each.value) is type(first.value) for each in samples) and (
        len({len(each.value) for each in samples}) == 1
    ):
        skipped = [each for each in all_samples if each.value is IRRELEVANT]
        parts = zip(*(each.items or () for each in samples), strict=True)
        return Several(type(first.value), [slot_for([*part, *skipped], name, title, origins) for part in parts])
    may_be_unassigned = name in current().lessons.partly_assigned
    # Where scalar arguments choose between None and a number, a kernel for each choice can use either freely.
    is_option = origins and all(axis is None for _, axis in origins) and any(each.value is None for each in samples)
    if not is_option and (variable := _variable(samples, may_be_unassigned)):
        return variable
    if all(_is_same(first.value, each.value) for each in samples):
        return Unchanged(first.value)
    for each in samples:
        if isinstance(each.state, Unusable):
            return Conflict(each.state)
    for each in samples if may_be_unassigned or not any(each.value is UNBOUND for each in samples) else ():
        about_to_vary(each.value)
    if any(each.value is UNBOUND for each in samples):
        return Conflict(Unusable(f"{name} is not assigned on every path through {title}", origins, name))
    values = " or ".join(dict.fromkeys(repr(each.frozen) for each in samples))
    reason = (
        f"{name} is {values}, depending on {title}, where only numbers and tiles of one shape can differ; "
        "start a running total with kw.zeros(), say"
    )
    return Conflict(Unusable(reason, origins))


def filled(dtype: DType, capacities: tuple[int, ...], value: Value | None) -> Value:
    """A new variable."""
    return tracer().copy(value or tracer().full(dtype, [(each, each) for each in capacities], 0))
