"""Our operators in a model of transformers."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kernwright._errors import Error


@dataclass
class Acceleration:
    """What kw.accelerate did, by the names of the model's modules."""

    replaced: dict[str, str] = field(default_factory=dict)  # what each now runs
    left: dict[str, str] = field(default_factory=dict)  # why each does not

    def __str__(self) -> str:
        return "\n".join([*_summary("replaced", self.replaced), *_summary("left", self.left)])


def _summary(title: str, entries: Mapping[str, str]) -> list[str]:
    """The layers of a model differ only in the numbers in their names."""
    counts = Counter(
        (".".join("*" if part.isdigit() else part for part in name.split(".")) or "the model", text)
        for name, text in entries.items()
    )
    lines = [f"  {name}{f' ({count})' if count > 1 else ''}: {text}" for (name, text), count in counts.items()]
    return [f"{title}:", *lines] if lines else [f"{title}: nothing"]


def accelerate(model: Any) -> Acceleration:
    """Changes a PyTorch model in place, to run inference on the CPU with our operators.

    Only modules that are found to compute the same are changed. Their classes, weights and hooks stay as they are.
    """
    import torch

    from kernwright._replacements import replace_modules

    if not isinstance(model, torch.nn.Module):
        raise Error(f"accelerate: the model must be a torch.nn.Module, not a {type(model).__name__}")
    report = Acceleration()
    replace_modules(model, report)
    return report
