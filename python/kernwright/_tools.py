"""Golden data, comparison and tiling plans."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from kernwright import _core
from kernwright._arrays import Array, to_host
from kernwright._core import Plan, Tensor
from kernwright._errors import Error
from kernwright._results import Comparison
from kernwright._settings import assignments

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Golden:
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


def read_golden(folder: Path) -> Golden:
    return Golden(*_core.read_golden(os.fspath(folder)))


def _named(inputs: Mapping[str, Array | Sequence[Array]]) -> dict[str, Tensor]:
    """The tensors of a list `x` are named x0, x1 and so on."""
    tensors: dict[str, Tensor] = {}
    for name, given in inputs.items():
        if isinstance(given, list | tuple):
            tensors |= {f"{name}{i}": to_host(array) for i, array in enumerate(given)}
        else:
            tensors[name] = to_host(given)
    return tensors


def golden(
    subject: str,
    folder: Path,
    *,
    inputs: Mapping[str, Array | Sequence[Array]] | Path | None = None,
    seed: int = 0,
    format: str = "bin",
    **settings: object,
) -> Golden:
    """Writes inputs for a named case or an operator, and the outputs that they should give.

    The inputs are seeded, unless `inputs` has them: as arrays by name, in a safetensors file or in golden data.
    `format` is that of the files: bin, npy or safetensors. Any other is for an operator that has such an attribute.
    """
    if format not in ("bin", "npy", "safetensors"):
        if not any(op.name == subject and each.name == "format" for op in _core.registry() for each in op.attributes):
            raise Error(f"the format must be bin, npy or safetensors, not `{format}`")
        settings["format"], format = format, "bin"
    if inputs is not None and seed != 0:
        raise Error("`seed` is for generated inputs, so it cannot go with `inputs`")
    if not isinstance(inputs, Mapping | str | os.PathLike | None):
        raise Error(f"`inputs` must be a dict of arrays or a path, not {type(inputs).__name__}")
    given = _named(inputs) if isinstance(inputs, Mapping) else None if inputs is None else os.fspath(inputs)
    _core.write_golden(subject, assignments(settings), seed, format, os.fspath(folder), given)
    return read_golden(folder)


def compare(
    got: Array | Mapping[str, Array] | Path, want: Array | Path, *, atol: float | None = None, rtol: float | None = None
) -> Comparison:
    """Two arrays, two paths as the command takes them, or results and their folder of golden data."""
    if not isinstance(want, str | os.PathLike):
        report = _core.compare_arrays(to_host(got), to_host(want), atol, rtol)
    elif isinstance(got, str | os.PathLike):
        report = _core.compare_files(os.fspath(got), os.fspath(want), atol, rtol)
    else:
        named = {name: to_host(array) for name, array in (got if isinstance(got, Mapping) else {"": got}).items()}
        report = _core.compare_with_folder(named, os.fspath(want), atol, rtol)
    return report  # type: ignore[no-any-return]


def plan(
    op: Literal["block_quant", "chunk_cat"],
    target: Path = "",
    *,
    rule: Literal["cann", "best"] = "cann",
    **settings: object,
) -> Plan:
    """A tiling plan for an Ascend chip. The settings are those of `kernwright plan`."""
    if rule not in ("cann", "best"):
        raise Error(f"the rule must be cann or best, not `{rule}`")
    return _core.plan(op, os.fspath(target), assignments(settings), rule == "best")
