"""In NumPy, arrays share memory. Tiles are values, so wherever sharing could be seen, the kernel is refused."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from weakref import WeakSet, WeakValueDictionary

from kernwright._guards import Line
from kernwright._trace import Retrace, current

if TYPE_CHECKING:
    from kernwright._places import Region
    from kernwright._tile import Tile

# The tensor that was indexed, and a function that gives the start and the stop on each of its axes.
Window = tuple[object, Callable[[], list[tuple["Tile | int", "Tile | int"]]]]


@dataclass(eq=False)
class Memory:
    """What NumPy would hold in one buffer: a tensor, or a tile with the tiles that are views of it."""

    # These three are for a tensor.
    name: str | None = None
    position: int | None = None
    is_input: bool = False
    made: int = field(default_factory=lambda: current().now())
    tiles: "WeakValueDictionary[int, Tile]" = field(default_factory=WeakValueDictionary)
    slices: "WeakSet[Slice]" = field(default_factory=WeakSet)


@dataclass(eq=False)
class Slice:
    """A tile that was loaded from a tensor, of which NumPy would have made a view."""

    memory: Memory
    line: Line
    window: Window | None
    made: int = field(default_factory=lambda: current().now())
    regions: list["Region"] = field(default_factory=lambda: current().regions[-1:])

    def __post_init__(self) -> None:
        self.memory.slices.add(self)

    def note_use(self) -> None:
        trace = current()
        for (memory, line), time in trace.stores.items():
            if time < self.made:
                continue
            if memory is self.memory and (self.line, line) not in trace.lessons.stale_slices:
                trace.lessons.stale_slices.add((self.line, line))
                raise Retrace
            if memory is not self.memory and memory.position is not None and self.memory.position is not None:
                message = f"{line}: `{memory.name}` shares memory with `{self.memory.name}`, and {self.advice()}"
                trace.disjoint.setdefault((self.memory.position, memory.position), message)
        for loop in [region for region in trace.regions if region.is_loop and region.opened > self.made][:1]:
            loop.slices.add(self)

    def advice(self) -> str:
        return (
            f"this store would change the slice from line {self.line.number}, which is used later and in NumPy is a "
            "view; add .copy() there to keep the old values, or take the slice after the store"
        )


def note_store(memory: Memory, window: Window | None, require: Callable[["Tile | bool", str], None]) -> None:
    trace = current()
    trace.stores[memory, trace.line] = trace.now()
    if not trace.lessons.stale_slices:
        return
    for older in sorted(memory.slices, key=lambda each: each.made):
        if (older.line, trace.line) in trace.lessons.stale_slices and set(older.regions) <= set(trace.regions):
            is_apart: Tile | bool = False
            if window and older.window and window[0] is older.window[0]:
                for (start, stop), (low, high) in zip(window[1](), older.window[1](), strict=True):
                    is_apart = (stop <= low) | (high <= start) | (stop <= start) | (high <= low) | is_apart
            require(is_apart, older.advice())
