"""Records a run-time loop or branch, whose body Python runs while tracing.

This decides which of Python's objects become variables of the kernel. frontend::Variables puts those in SSA form.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from kernwright._core import Value
from kernwright._dtypes import INT
from kernwright._errors import Error
from kernwright._merge import IRRELEVANT, Conflict, Sample, Slot, Unchanged, Variable, filled, slot_for
from kernwright._places import UNBOUND, Place, Region
from kernwright._ranges import Range
from kernwright._tile import Index, State, Tile, Unusable, are_known, bounds_of, known_of, term
from kernwright._trace import current, fail, fix, tracer

_MOST_PASSES = 32


def described(error: Exception) -> str:
    """An exception of Python's, or of the kernel's own, as the message of an error."""
    text = str(error).replace("Array.", "Tile.")
    if "incompatible function arguments" in text:  # the bindings' words would be no help
        text = "an argument has the wrong type, or is too large"
    return text if isinstance(error, AssertionError) else f"{type(error).__name__}: {text}"


@contextmanager
def _entered(region: Region) -> Iterator[Region]:
    """Python's state is as before when it ends."""
    trace = current()
    trace.regions.append(region)
    try:
        yield region
    finally:
        trace.regions.pop()
        region.undo()


@contextmanager
def _discarded_on_error() -> Iterator[None]:
    trace = current()
    printed = len(trace.output)
    try:
        yield
    except Exception:
        trace.native.discard()
        del trace.output[printed:]
        raise


def _write(place: Place, slot: Slot, values: Iterator[Value]) -> None:
    value = slot.read(values)
    is_state = isinstance(place.owner, Tile) and isinstance(value, Tile)
    place.write(value._state if is_state else value)  # type: ignore[attr-defined]


def _yield(variables: list[Value], slots: Iterable[Slot], samples: Iterable[Sample]) -> None:
    """Assigns what one path leaves. The C++ tracker turns that into carried values, or the results of a branch."""
    values = [value for slot, sample in zip(slots, samples, strict=True) for value in slot.values(sample)]
    for variable, value in zip(variables, values, strict=True):
        if value is not None:
            tracer().assign(variable, value)


def _arm(title: str, body: Callable[[], object]) -> dict[Place, object] | None:
    """What it leaves in the places that it changes. An exception becomes an error of the launches that get there."""
    with _entered(Region(title)) as region:
        try:
            body()
        except (Error, RecursionError):
            raise
        except Exception as error:
            tracer().require(False, described(error), getattr(error, "shown", []))
            return None
        return {place: place.get() for place in region.before}


def _left_by(changes: dict[Place, object] | None, places: list[Place]) -> list[Sample]:
    """An arm that leaves a variable alone may still change its tile or list in place."""
    if changes is None:
        return [Sample(IRRELEVANT) for _ in places]
    with _entered(Region("")):
        for place, value in changes.items():
            place.write(value)
        return [Sample(place.get()) for place in places]


def _chosen(condition: object, first: object, second: object) -> object:
    return first if condition else second


def _note_choice(result: Tile, *operands: object) -> None:
    """A number that the arguments choose follows from them, so it can become a constant where Python needs one."""
    if all(not isinstance(each, Tile) or isinstance(each._state, State) for each in operands) and are_known(*operands):
        known = current().tape.step(_chosen, *map(known_of, operands))
        result._state = Tile.of(result._value, result._types, known=known)._state


def record_branch(condition: Tile, first: Callable[[], object], second: Callable[[], object]) -> None:
    trace = current()
    line, title = trace.line, f"the run-time `if` at line {trace.line.number}"
    known = condition._held.known
    origins = known.origins if known else frozenset()
    tracer().open_branch(condition._value)
    with _discarded_on_error():
        try:
            arms = [_arm(title, first)]
            trace.native.switch_arm()
            arms.append(_arm(title, second))
        except (Error, RecursionError):
            if origins:  # the arm that is refused may never be taken with these arguments
                fix(origins)
            raise
        trace.line = line
        places = list(dict.fromkeys(place for changes in arms for place in changes or ()))
        samples = [_left_by(changes, places) for changes in arms]
        slots = [slot_for(pair, place.name, title, origins) for place, *pair in zip(places, *samples, strict=True)]
        # A flag that only says which arm ran is the condition itself, of which more may be known.
        flags = {at for at, (a, b) in enumerate(zip(*samples, strict=True)) if a.value is True and b.value is False}
        slots = [Unchanged(condition) if at in flags else slot for at, slot in enumerate(slots)]
        variables = [tracer().declare_outside(*each) for slot in slots for each in slot.variables()]
        for left in samples:
            trace.native.switch_arm()
            _yield(variables, slots, left)
    tracer().close()
    results = iter(variables)
    for place, slot, *pair in zip(places, slots, *samples, strict=True):
        _write(place, slot, results)
        if isinstance(slot, Variable) and not slot.flags and len(slot.types) == 1:
            _note_choice(place.get(), condition, *(each.frozen for each in pair))
    if all(changes is None for changes in arms):
        raise AssertionError("this cannot be reached")


def choose(condition: Tile | bool, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    if not isinstance(condition, Tile):
        return first() if condition else second()
    place = Place({0: IRRELEVANT}, 0, current().now(), "the result")
    record_branch(condition, lambda: place.write(first()), lambda: place.write(second()))
    return place.get()


def _sharing(slots: dict[Place, Slot], opened: int) -> set[object]:
    """Which of the carried tiles may be views of each other, or of something older than the loop."""
    tiles = [((place, at), each) for place, slot in slots.items() for at, each in enumerate(slot.memories())]
    older: set[object] = {(key, memory) for key, each in tiles for memory in each if memory.made < opened}
    return older | {frozenset([a, b]) for (a, x), (b, y) in itertools.combinations(tiles, 2) if x & y}


def _index(loop: Range[Any], condition: Tile | bool | None) -> Tile:
    backwards = isinstance(loop.step, int) and loop.step < 0
    bounds = [term(-bound if backwards else bound) for bound in (loop.start, loop.stop, loop.step)]
    if condition is None:
        value = tracer().open_loop(loop.is_parallel, loop.is_independent, bounds)
    else:
        value = tracer().open_while(bounds, term(condition))
    start, stop = bounds_of(loop.start), bounds_of(loop.stop)
    low, high = (-start[1], -stop[0] - 1) if backwards else (start[0], stop[1] - 1)
    counter = Tile.of(value, frozenset([INT]), bounds=(low, max(high, low)))
    return -counter if backwards else counter


def _holds_nothing(sample: Sample) -> bool:
    return sample.value is UNBOUND or isinstance(sample.state, Unusable)


def _carrying(loop: Range[Any], place: Place, samples: list[Sample], title: str) -> Slot:
    slot = slot_for(samples, place.name, title, frozenset())
    if loop.is_parallel and not isinstance(slot, Unchanged):
        return Conflict(Unusable(f"a parallel loop cannot carry {place.name} from one iteration on; use range()"))
    return slot


def record_loop(
    loop: Range[Any],
    body: Callable[[Index], object],
    has_left: Place,
    goes_on: Callable[[], Tile | bool],
    starts: Tile | bool | None = None,
) -> None:
    """What the body changes is not known until it has run, so it is recorded anew until it changes nothing more.

    A `while` has the condition that it `starts` on. After each trip, it asks whether it `goes_on`. So does a `for`
    whose body turns out to set `has_left`.
    """
    trace = current()
    line = trace.line
    title, opened = f"the run-time `{'for' if starts is None else 'while'}` at line {line.number}", trace.now()
    samples: dict[Place, list[Sample]] = {}
    slots: dict[Place, Slot] = {}
    for _ in range(_MOST_PASSES):
        trace.line, printed = line, len(trace.output)
        variables = [
            filled(*type_, value)
            for place, slot in slots.items()
            for type_, value in zip(slot.variables(), slot.values(samples[place][0]), strict=True)
        ]
        condition = True if starts is None and isinstance(slots.get(has_left), Variable) else starts
        index = _index(loop, condition)
        with _discarded_on_error():
            with _entered(Region(title, is_loop=True, opened=opened)) as region:
                carried = iter([tracer().copy(variable) for variable in variables])
                for place, slot in slots.items():
                    if not (isinstance(slot, Conflict) and _holds_nothing(samples[place][0])):
                        _write(place, slot, carried)
                if condition is not None:
                    has_left.write(False)
                body(index)
                if condition is not None:
                    again = term(goes_on())
                    tracer().go_on_if(again)
                trace.line = line
                left = {place: Sample(place.get()) for place in region.before}
                for older in region.slices:
                    older.note_use()
            for place, sample in left.items():
                samples.setdefault(place, [Sample(place.get())]).append(sample)
            needed = {place: _carrying(loop, place, each, title) for place, each in samples.items()}
            if _is_settled(slots, needed, samples) and _sharing(needed, opened) <= _sharing(slots, opened):
                _yield(variables, slots.values(), [left.get(place) or samples[place][0] for place in slots])
                break
        trace.native.discard()
        del trace.output[printed:]
        slots = needed
    else:
        fail("the types that this loop carries do not settle; start each variable with the type that it ends with")
    tracer().close()
    results = iter(variables)
    for place, slot in needed.items():
        _write(place, slot, results)


def _is_settled(slots: dict[Place, Slot], needed: dict[Place, Slot], samples: dict[Place, list[Sample]]) -> bool:
    """Whether the body was recorded with all that it carries. A temporary needs no second pass."""
    return all(
        slot == slots.get(place)
        or isinstance(slot, Unchanged)
        or (isinstance(slot, Conflict) and _holds_nothing(samples[place][0]))
        for place, slot in needed.items()
    )
