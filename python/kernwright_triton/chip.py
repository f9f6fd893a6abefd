"""Checks each launch against an Ascend chip: whether its buffers fit, and what its compiler would make of it."""

import contextlib
import dataclasses
import functools
import math
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import triton
from triton.compiler import ASTSource, CompiledKernel
from triton.runtime import Autotuner, OutOfResources

from kernwright import Error, _core
from kernwright.triton import ChipWarning

from . import ascend, launch

MOST_PROGRAMS = 65_535
TILES_SHOWN = 12
BLOCK_NAME = re.compile(r"(?i:block|tile|chunk)|^B_?[A-Z]{1,2}$")
# Triton inlines these as arithmetic on a hypercube, but the chip has instructions for them.
WHOLE_CALLS = re.compile(r"triton\.language\.standard\.(sort|topk|flip)__")


@dataclasses.dataclass(frozen=True)
class Report:
    chip: str
    buffers: Sequence[_core.BufferUse]
    hazards: Sequence[_core.Hazard]

    @property
    def overflow(self) -> _core.BufferUse | None:
        return next((use for use in self.buffers if use.bytes > use.capacity), None)

    @property
    def fits_doubled(self) -> bool:
        return all(use.doubled_bytes <= use.capacity for use in self.buffers)

    @property
    def pressure(self) -> float:
        return sum(max(use.doubled_bytes / use.capacity, 1) for use in self.buffers)

    def __str__(self) -> str:
        lines = [
            f"{use.memory.upper()} of {self.chip}: {use.bytes:,} of {use.capacity:,} bytes"
            + f", or {use.doubled_bytes:,} with double buffers" * (use.doubled_bytes > use.bytes)
            for use in self.buffers
            if use.bytes
        ]
        lines += live_tiles(self.overflow) if self.overflow else []
        return "\n".join(lines + [f"{it.file}:{it.line}: {it.kind}: {it.message}" for it in self.hazards])


@functools.lru_cache(maxsize=1024)
def report_on_text(chip: _core.AscendChip, ttir: str, name: str) -> Report:
    return Report(chip.name, *chip.check(ttir, name))


def text_of(kernel: Any) -> str:
    if "kernwright_text" not in vars(kernel):
        source = kernel.asm.get("source", "")
        is_better = WHOLE_CALLS.search(source) and "tensordesc" not in source
        kernel.kernwright_text = source if is_better else kernel.asm["ttir"]
    return str(kernel.kernwright_text)


def report_on(kernel: Any, chip: _core.AscendChip) -> Report:
    return report_on_text(chip, text_of(kernel), kernel.name)


def live_tiles(use: _core.BufferUse) -> list[str]:
    tiles = use.at_single_peak
    shown = [tile for tile in tiles[:TILES_SHOWN] if tile.bytes * 1000 >= use.bytes]
    rows = [(tile.bytes, f"{tile.file}:{tile.line}: {tile.what}") for tile in shown]
    rows.append((sum(tile.bytes for tile in tiles[len(shown) :]), f"in {len(tiles) - len(shown)} more"))
    rows.append((use.bytes - sum(tile.bytes for tile in tiles), "in gaps between them"))
    return ["These tiles are live at the peak:", *(f"{size:>11,} bytes  {what}" for size, what in rows if size)]


def blocks_of(source: Any) -> dict[str, int]:
    """The constants that are named like block sizes, or else all that could be one."""
    named = {source.fn.arg_names[path[0]]: value for path, value in source.constants.items() if len(path) == 1}
    sizes = {name: value for name, value in named.items() if type(value) is int and value > 1}
    return {name: value for name, value in sizes.items() if BLOCK_NAME.search(name)} or sizes


def blocks_that_fit(kernel: Any, chip: _core.AscendChip) -> list[dict[str, int]]:
    """Ways to fit with double buffers: each block that does it alone, or else several together."""
    source = kernel.src
    if not isinstance(source, ASTSource):
        return []

    def shrunk(blocks: dict[str, int], report: Report, name: str) -> tuple[dict[str, int], Report] | None:
        """With that block at the power of two below, if that compiles and helps."""
        blocks = blocks | {name: 1 << max((blocks[name] - 1).bit_length() - 1, 0)}
        constants = source.constants | {(source.fn.arg_names.index(it),): size for it, size in blocks.items()}
        with contextlib.suppress(triton.TritonError, RuntimeError, Error):  # such as a static assertion
            smaller = report_on(triton.compile(ASTSource(source.fn, source.signature, constants, source.attrs)), chip)
            return (blocks, smaller) if smaller.pressure < report.pressure else None
        return None

    def search(names: Sequence[str]) -> dict[str, int]:
        blocks, report = given, report_on(kernel, chip)
        while not report.fits_doubled:
            largest_first = sorted(names, key=lambda name: -blocks[name])
            step = next(filter(None, (shrunk(blocks, report, name) for name in largest_first)), None)
            if step is None:
                return {}
            blocks, report = step
        return {name: size for name, size in blocks.items() if size != given[name]}

    given = blocks_of(source)
    return [found for name in given if (found := search([name]))] or list(filter(None, [search(list(given))]))


def advice(kernel: Any, chip: _core.AscendChip) -> str:
    ways = [" with ".join(f"{name}={size}" for name, size in way.items()) for way in blocks_that_fit(kernel, chip)]
    if not ways:
        return "No smaller block sizes were found that fit."
    return f"The largest block sizes that fit are {', or '.join(ways)}."


class Overflow(OutOfResources):  # type: ignore[misc, unused-ignore]
    """Its message takes several compilations, so it is made only if read. An autotuner does not read it."""

    def __init__(self, required: int, limit: int, name: str, message: Callable[[], str] | str = "") -> None:
        super().__init__(required, limit, name)
        self._message = message

    def __str__(self) -> str:
        if callable(self._message):
            self._message = self._message()
        return self._message

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.required, self.limit, self.name, str(self))


_shown: dict[Any, Any] = {}  # the warnings that Python has given, so that it repeats none


def _warn(file: str, line: int, message: str) -> None:
    warnings.warn_explicit(message, ChipWarning, file, line, registry=_shown.setdefault(file, {}))


def _check_launch(stock: Callable[..., Any], kernel: Any, grid: Sequence[int], *more: Any) -> Any:
    chip = launch.chip
    if chip is None:
        return stock(kernel, grid, *more)
    report = report_on(kernel, chip)
    if use := report.overflow:
        memory, tiles = use.memory.upper(), live_tiles(use)
        first = (
            f"out of resource: {memory}. {kernel.name} needs {use.bytes:,} bytes, and {chip.name} has {use.capacity:,}."
        )
        raise Overflow(use.bytes, use.capacity, memory, lambda: "\n".join([first, *tiles, advice(kernel, chip)]))
    for hazard in report.hazards:
        _warn(hazard.file, hazard.line, f"on {chip.name}, {hazard.kind}: {hazard.message}")
    for use in report.buffers:
        if use.doubled_bytes > use.capacity:
            _warn(
                use.at_single_peak[0].file,
                use.at_single_peak[0].line,
                f"on {chip.name}, {kernel.name} may fit only without double buffers, which is slower, and which older"
                f" compilers refuse: {use.memory.upper()} would need {use.doubled_bytes:,} bytes of {use.capacity:,}",
            )
    if math.prod(grid) > MOST_PROGRAMS and isinstance(kernel.src, ASTSource):
        code = kernel.src.fn.fn.__code__
        message = f"a grid of more than {MOST_PROGRAMS:,} programs; launch one for each core, and loop over the tiles"
        _warn(code.co_filename, code.co_firstlineno, f"on {chip.name}, refused: {message}")
    return stock(kernel, grid, *more)


def _tune(stock: Callable[..., Any], tuner: Any, *positional: Any, **named: Any) -> Any:
    """An autotuner's choices hold for one chip."""
    choices = vars(tuner).setdefault("kernwright_choices", {None: tuner.cache})
    tuner.cache = choices.setdefault(launch.chip and launch.chip.name, {})
    return stock(tuner, *positional, **named)


@functools.cache
def _install() -> None:
    """Not until a chip is first chosen, so that other launches cost no more."""
    ascend.extend(CompiledKernel, "launch_metadata", _check_launch)  # which Triton calls before every launch
    ascend.extend(Autotuner, "run", _tune)


def choose(target: str | None) -> None:
    if target is not None and not isinstance(target, str):
        raise Error(f"a target is the name of a chip, such as Ascend910B1, not {target!r}")
    launch.chip = None if target in (None, "host") else _core.AscendChip(target)
    if launch.chip:
        _install()
