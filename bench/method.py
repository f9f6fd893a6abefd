"""How a case is measured: check, alternate, and compare the best times."""

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from bridge import Launch

# A formulation this much slower than the best peer in the first round is not timed again.
HOPELESS = 2.0


@dataclass
class Case:
    """Each side has one launch for each set of inputs. Going through the sets keeps the data out of the caches."""

    name: str
    ours: Sequence[Launch]
    peers: Mapping[str, Sequence[Launch]]
    flops: float
    traffic: float
    dtype: torch.dtype
    tolerance: float


@dataclass
class Timing:
    best: float
    median: float

    @property
    def spread(self) -> float:
        return self.median / self.best - 1


def time_each(launches: Sequence[Launch]) -> list[float]:
    seconds = []
    for launch in launches:
        start = time.perf_counter()
        launch()
        seconds.append(time.perf_counter() - start)
    return seconds


def check_agreement(case: Case) -> None:
    for index, launch in enumerate(case.ours):
        ours = launch().double()
        for name, launches in case.peers.items():
            error = (launches[index]().double().reshape(ours.shape) - ours).abs().max() / ours.abs().max()
            if not error <= case.tolerance:
                raise AssertionError(f"{case.name}: {name} differs from Kernwright by {error:.3g} of the largest value")


def measure(case: Case, rounds: int) -> tuple[Timing, dict[str, Timing]]:
    """Gives our timing and each peer formulation's."""
    check_agreement(case)
    peers = {name: time_each(launches) for name, launches in case.peers.items()}
    fastest = min(min(times) for times in peers.values())
    contenders = [name for name, times in peers.items() if min(times) < HOPELESS * fastest]
    ours = []
    for _ in range(rounds):
        ours += time_each(case.ours)
        for name in contenders:
            peers[name] += time_each(case.peers[name])

    def summary(times: Sequence[float]) -> Timing:
        return Timing(min(times), statistics.median(times))

    return summary(ours), {name: summary(times) for name, times in peers.items()}
