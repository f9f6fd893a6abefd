"""The state of a kernel's Python: variables, items and attributes.

Python runs the body of a run-time loop or branch once, so each change that the body makes to older state is logged. It
can then be undone, and merged with what the other paths leave there.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from kernwright._trace import Retrace, current, fail

if TYPE_CHECKING:
    from kernwright._aliases import Slice

UNBOUND: Any = type("Unbound", (), {"__repr__": lambda _: "unassigned"})()


@dataclass(eq=False)
class Place:
    """An item of a list or dict, or an attribute of anything else."""

    owner: Any
    key: Any
    made: int
    name: str

    def __hash__(self) -> int:
        return hash((id(self.owner), self.key))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self.owner is other.owner and self.key == other.key

    def get(self) -> Any:
        if isinstance(self.owner, dict):
            return self.owner.get(self.key, UNBOUND)
        return self.owner[self.key] if isinstance(self.owner, list) else getattr(self.owner, self.key)

    def put(self, value: object) -> None:
        if isinstance(self.owner, dict | list):
            self.owner[self.key] = value
        else:
            object.__setattr__(self.owner, self.key, value)

    def write(self, value: object) -> None:
        regions = current().regions
        if regions and self.made < regions[-1].opened and self not in regions[-1].before:
            regions[-1].before[self] = self.get()
        self.put(value)


@dataclass(eq=False)
class Region:
    """One pass through the body of a run-time loop, or through an arm of a run-time branch."""

    title: str
    is_loop: bool = False
    opened: int = field(default_factory=lambda: current().now())
    before: dict[Place, object] = field(default_factory=dict)
    # Older slices that the body uses. The next iteration uses them again, after all of this one's stores.
    slices: set["Slice"] = field(default_factory=set)

    def undo(self) -> None:
        for place, value in self.before.items():
            place.put(value)


def own(value: Any) -> Any:
    """Notes an object that the kernel has just made."""
    trace = current()
    trace.made[id(value)] = value, trace.now()
    return value


def adopt(value: Any) -> Any:
    """Notes the containers in a new value that the kernel has just made. Those from outside have been read before."""
    trace = current()
    if isinstance(value, list | dict | set | SimpleNamespace | Iterator | np.ndarray):
        if id(value) in trace.made or trace.tape.is_from_outside(value):
            return value
        own(value)
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            adopt(item)
    return value


def is_own(value: object) -> bool:
    return id(value) in current().made


def about_to_vary(array: object) -> None:
    """An array of NumPy's is a constant of the kernel. One that the kernel made can be a tile instead."""
    lessons = current().lessons
    if isinstance(array, np.ndarray) and is_own(array) and not lessons.has_no_constant_arrays:
        lessons.has_no_constant_arrays = True
        raise Retrace


def freeze(value: object) -> None:
    """For a list or tuple that has been merged with another, and so may or may not be the same object as that."""
    current().made[id(value)] = value, None


def is_frozen(value: object) -> bool:
    return is_own(value) and current().made[id(value)][1] is None


def made_at(owner: object, name: str) -> int:
    """When the kernel made something that it is about to change."""
    if not is_own(owner):
        fail(
            f"{name} comes from outside the kernel, whose Python does not run at each launch, so it cannot be changed; "
            "change a copy, or store to a tensor"
        )
    made = current().made[id(owner)][1]
    if made is None:
        fail(f"{name} may be one of two lists after a run-time loop or branch, so it cannot be changed; copy it first")
    return made


def about_to_resize(owner: object, name: str) -> None:
    """Only the values in a container can differ from one path to another."""
    regions = current().regions
    if made_at(owner, name) < (regions[-1].opened if regions else 0):
        if isinstance(owner, Iterator):
            fail(f"an iterator cannot be advanced inside {regions[-1].title}; make a list of its items first")
        fail(
            f"{name} changes inside {regions[-1].title}, where only its existing items can be assigned; "
            "store to a kw.local, or loop with kw.unroll()"
        )
