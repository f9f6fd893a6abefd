"""How a case is measured: check, alternate, and compare the best times."""

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch

import kernwright as kw
from bench.ours import Launch

# A formulation this much slower than the best peer on the first inputs is not timed again.
HOPELESS = 2.0
FEWEST_ROUNDS = 3


@dataclass
class Case:
    """Each side has one launch for each set of inputs. Going through the sets keeps the data out of the caches."""

    name: str
    ours: Sequence[Launch]
    peers: Mapping[str, Sequence[Launch]]
    flops: float
    traffic: float
    dtype: torch.dtype
    # None if the results have been compared already.
    tolerance: float | None
    # Each formulation's best time, once the case is measured.
    peer_times: dict[str, float] = field(default_factory=dict)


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


def first_result(launch: Launch) -> torch.Tensor:
    result = launch()
    result = result[0] if isinstance(result, tuple) else result
    return (torch.from_dlpack(kw.to_nd(result)) if isinstance(result, kw.Tensor) else result).double()


def check_agreement(case: Case, names: Sequence[str], index: int) -> None:
    if case.tolerance is None:
        return
    ours = first_result(case.ours[index])
    for name in names:
        theirs = first_result(case.peers[name][index]).reshape(ours.shape)
        error = (theirs - ours).abs().max() / ours.abs().max()
        if not error <= case.tolerance:
            raise AssertionError(f"{case.name}: {name} differs from Kernwright by {error:.3g} of the largest value")


def measure(case: Case, rounds: int, seconds: float) -> tuple[Timing, dict[str, Timing]]:
    """Gives our timing and that of each peer formulation in contention. Rounds stop early after `seconds`."""
    check_agreement(case, list(case.peers), 0)
    case.peer_times = {name: min(time_each(launches[::-1][:3])) for name, launches in case.peers.items()}
    contenders = [name for name, best in case.peer_times.items() if best < HOPELESS * min(case.peer_times.values())]
    for index in range(1, len(case.ours)):
        check_agreement(case, contenders, index)

    ours: list[float] = []
    peers: dict[str, list[float]] = {name: [] for name in contenders}
    deadline = time.perf_counter() + seconds
    for done in range(rounds):
        if done >= FEWEST_ROUNDS and time.perf_counter() > deadline:
            break
        ours += time_each(case.ours)
        for name in contenders:
            peers[name] += time_each(case.peers[name])
    case.peer_times |= {name: min(times) for name, times in peers.items()}

    def summary(times: Sequence[float]) -> Timing:
        return Timing(min(times), statistics.median(times))

    return summary(ours), {name: summary(times) for name, times in peers.items()}
