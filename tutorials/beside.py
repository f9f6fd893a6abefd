"""Checks a kernel against PyTorch, and times the two side by side."""

import time
from collections.abc import Callable, Mapping

import torch


def check_and_time(
    title: str, ours: Callable[[], torch.Tensor], peers: Mapping[str, Callable[[], torch.Tensor]], tolerance: float
) -> None:
    for peer in peers.values():
        torch.testing.assert_close(ours().float(), peer().float(), atol=tolerance, rtol=tolerance)
    # In turns, so that a busy machine slows both alike.
    runs = {"Kernwright": ours, **peers}
    best = dict.fromkeys(runs, float("inf"))
    for _ in range(20):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - start)
    fastest = min(peers, key=best.__getitem__)
    print(
        f"{title}: Kernwright {best['Kernwright'] * 1e3:.2f} ms, PyTorch {best[fastest] * 1e3:.2f} ms ({fastest}): "
        f"{best[fastest] / best['Kernwright']:.2f} times as fast"
    )
