"""Times Kernwright beside PyTorch, and prints a Markdown table. Start it through scripts/bench."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

import attention
import torch
from bridge import Kernwright
from method import Case, measure

import examples

CASES: dict[str, Callable[[Kernwright], Case]] = {
    "attention-8-bf16": lambda kw: attention.selected_attention(kw, 8, torch.bfloat16),
    "attention-8-fp16": lambda kw: attention.selected_attention(kw, 8, torch.float16),
    "attention-1-bf16": lambda kw: attention.selected_attention(kw, 1, torch.bfloat16),
    "softmax-fp32": lambda kw: examples.row_wise(kw, "softmax", 4096, 4096, torch.float32),
    "rms-norm-bf16": lambda kw: examples.row_wise(kw, "rms_norm", 4096, 7168, torch.bfloat16),
    "matmul-fp32": lambda kw: examples.matmul(kw, 1024, torch.float32),
    "matmul-bf16": lambda kw: examples.matmul(kw, 1024, torch.bfloat16),
}


def report(kernwright: Kernwright, case: Case, bandwidth: float, rounds: int) -> None:
    # The clock rate drifts, so the peak is taken on both sides of the measurement.
    peak = kernwright.peak_flops(case.dtype)
    ours, peers = measure(case, rounds)
    peak = max(peak, kernwright.peak_flops(case.dtype))
    ranking = sorted(peers.items(), key=lambda item: item[1].best)
    name, peer = ranking[0]
    roofline = max(case.flops / peak, case.traffic / bandwidth)
    print(
        f"| {case.name} | {kernwright.threads} | {ours.best * 1e3:.2f} (+{ours.spread:.0%}) "
        f"| {peer.best * 1e3:.2f} (+{peer.spread:.0%}) | {name} | {peer.best / ours.best:.2f} "
        f"| {roofline / ours.best:.0%} |",
        flush=True,
    )
    others = "; ".join(f"{name} {timing.best * 1e3:.1f}" for name, timing in ranking)
    print(f"  {kernwright.isa}, {peak / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.1f} GB/s. {others}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", type=Path, required=True)
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, len(os.sched_getaffinity(0))}))
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--only", default="", help="run the cases whose names contain this: " + ", ".join(CASES))
    arguments = parser.parse_args()

    print(f"PyTorch {torch.__version__}. Times are the best in ms, with how much longer the median is.\n")
    print("| case | threads | Kernwright | PyTorch | its fastest form | ratio | share of roofline |")
    print("|---|---|---|---|---|---|---|")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for threads in arguments.threads:
        torch.set_num_threads(threads)
        kernwright = Kernwright(arguments.library, threads)
        bandwidth = kernwright.bandwidth()
        for name, make in CASES.items():
            if arguments.only in name:
                torch.compiler.reset()  # compiled code is specialised for a thread count
                report(kernwright, make(kernwright), bandwidth, arguments.rounds)


if __name__ == "__main__":
    main()
