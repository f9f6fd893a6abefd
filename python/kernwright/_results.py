"""What the native module reports, as plain data. It fills each class by position."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Tuning:
    """What Kernel.tune found."""

    usual_us: float
    tuned_us: float
    choices: str

    def __repr__(self) -> str:
        return f"{self.usual_us:.1f} us, and {self.tuned_us:.1f} us with {self.choices or 'nothing changed'}"


@dataclass(frozen=True)
class Comparison:
    """It is true if the comparison passed, and prints as the command's table."""

    passed: bool
    outputs: dict[str, dict[str, Any]]  # for each output, the fields of `kernwright compare --json`
    table: str

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self.table


@dataclass(frozen=True)
class PlanSummary:
    cores_used: int
    busiest: int
    balance: float
    most_loads: int
    buffer_fill: float


@dataclass(frozen=True)
class Prediction:
    """A latency, with a 90% interval. The figures of a missing one are None."""

    latency_us: float | None
    low_us: float | None
    high_us: float | None
    source: str
    method: str
    reason: str
    table: str

    def __repr__(self) -> str:
        if self.latency_us is None:
            return f"missing: {self.reason}"
        return f"{self.latency_us:.2f} us ({self.low_us:.2f} to {self.high_us:.2f}), {self.source}"


@dataclass(frozen=True)
class Part:
    name: str
    kernel: str
    shapes: str
    count: int
    each: Prediction
    share: float


@dataclass(frozen=True)
class Phase:
    latency_us: float
    low_us: float
    high_us: float
    is_complete: bool
    parts: list[Part]


@dataclass(frozen=True)
class ModelPrediction:
    first_token: Phase
    next_token: Phase
    weight_bytes: float
    cache_bytes: float
    memory_bytes: float
    fits: bool | None
    notes: list[str]
    activation_bytes: float

    Part = Part
    Phase = Phase
