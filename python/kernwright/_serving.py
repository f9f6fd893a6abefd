"""What `Predictor.plan_serving` takes and gives. The fields are those of `kernwright serving --json`."""

import json
import os
from dataclasses import dataclass
from typing import Any

from kernwright import _core
from kernwright._tools import Path


@dataclass(frozen=True, kw_only=True)
class Layout:
    """It takes `tp * pp * dp` chips. In a request, what is 0 is searched."""

    tp: int = 0
    ep: int = 0
    expert_tp: int = 0
    pp: int = 0
    dp: int = 0
    batch: int = 0


@dataclass(frozen=True)
class Simulation:
    """The two latencies have the keys "p50", "p90" and "p99"."""

    ttft_ms: dict[str, float]
    tpot_ms: dict[str, float]
    requests: int
    share_within_limits: float
    requests_per_s: float


@dataclass(frozen=True, kw_only=True)
class ServedLayout(Layout):
    prefill: Layout | None
    ttft_ms: float
    ttft_ms_interval: list[float]
    tpot_ms: float
    tpot_ms_interval: list[float]
    tokens_per_s_per_chip: float
    tokens_per_s_per_chip_interval: list[float]
    requests_per_s: float
    limited_by: str
    largest_part: str
    largest_share: float
    measured_share: float
    running: int
    weight_bytes: float
    cache_bytes: float
    activation_bytes: float
    simulation: Simulation | None


@dataclass(frozen=True)
class WantedRow:
    part: str
    kernel: str
    cells: dict[str, str]
    doubt: float


def _served(fields: dict[str, Any]) -> ServedLayout:
    prefill, simulation = fields.pop("prefill"), fields.pop("simulation")
    return ServedLayout(
        **fields, prefill=prefill and Layout(**prefill), simulation=simulation and Simulation(**simulation)
    )


class ServingPlan:
    """The layouts within the limits, best first. If there are none, `reason` says what is closest."""

    def __init__(self, native: _core.ServingPlan) -> None:
        self._native = native
        fields = json.loads(native.json())
        self.layouts = [_served(each) for each in fields["layouts"]]
        self.frontier = [_served(each) for each in fields["frontier"]]
        self.wanted = [WantedRow(**each) for each in fields["wanted"]]
        self.reason: str = fields.get("reason", "")
        self.notes: list[str] = fields["notes"]

    def html(self) -> str:
        """A page that draws throughput against latency."""
        return self._native.html()

    def write_wanted(self, folder: Path) -> None:
        """Adds `wanted` to a folder of msmodeling's tables, which `kernwright sweep --database-path` measures."""
        self._native.write_wanted(os.fspath(folder))
