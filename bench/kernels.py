"""Times Kernwright beside PyTorch and oneDNN, and prints Markdown tables."""

import argparse
import os
import statistics
import sys
from collections.abc import Callable, Iterable
from functools import partial

import torch

from bench import onednn
from bench.command import roofs
from bench.compiler import indexing, simple_kernels
from bench.method import Case, measure
from bench.ops import attention, data_movement, gemm, named_cases
from bench.ours import Kernwright, type_name
from bench.records import Record, add_option

Suite = Callable[[Kernwright], Iterable[Case]]

SUITES: dict[str, Suite] = {
    "attention-8-bf16": lambda kw: [attention.selected_attention(kw, 8, torch.bfloat16)],
    "attention-8-fp16": lambda kw: [attention.selected_attention(kw, 8, torch.float16)],
    "attention-1-bf16": lambda kw: [attention.selected_attention(kw, 1, torch.bfloat16)],
    "pypto": attention.pypto_source,
    "softmax-fp32": lambda kw: [simple_kernels.row_wise(kw, "softmax", 4096, 4096, torch.float32)],
    "rms-norm-bf16": lambda kw: [simple_kernels.row_wise(kw, "rms_norm", 4096, 7168, torch.bfloat16)],
    "matmul-fp32": lambda kw: [simple_kernels.matmul(kw, 1024, torch.float32)],
    "matmul-bf16": lambda kw: [simple_kernels.matmul(kw, 1024, torch.bfloat16)],
    "matmul-gpu-tiles": lambda kw: [simple_kernels.matmul(kw, 1024, torch.float32, gpu_tiles=True)],
    "block-quant": lambda kw: (data_movement.block_quant(kw, rows) for rows in (1, 128)),
    "chunk-cat": lambda kw: [data_movement.chunk_cat(kw)],
    "indexing": indexing.cases,
    "named-cases": named_cases.all_cases,
    **{f"layers-{form}": partial(gemm.layers, form) for form in gemm.FORMS},
}
HEADINGS = {
    "layers-nk": "matmul, weights [n, k]",
    "layers-kn": "matmul, weights [k, n]",
    "layers-prepacked": "matmul, prepacked on both sides",
    "named-cases": "matmul, the named cases",
    "indexing": "sorting and indexing",
}


def report(kernwright: Kernwright, suite: str, case: Case, arguments: argparse.Namespace) -> float:
    """Prints the case's row, and gives its ratio."""
    ours, peers = measure(case, arguments.rounds, arguments.seconds)
    peak, bandwidth = roofs(type_name(case.dtype), kernwright.threads)
    name, peer = min(peers.items(), key=lambda item: item[1].best)
    print(
        f"| {case.name} | {kernwright.threads} | {ours.best * 1e3:.4g} (+{ours.spread:.0%}) "
        f"| {peer.best * 1e3:.4g} (+{peer.spread:.0%}) | {name} | {peer.best / ours.best:.2f} "
        f"| {case.flops / peak / ours.best:.0%} | {case.traffic / bandwidth / ours.best:.0%} |",
        flush=True,
    )
    others = "; ".join(f"{name} {time * 1e3:.3g}" for name, time in sorted(case.peer_times.items(), key=lambda x: x[1]))
    print(f"  {peak / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.1f} GB/s. {others}", file=sys.stderr)
    roofline = max(case.flops / peak, case.traffic / bandwidth)
    Record(suite, case.name, ours.best, case.peer_times, roofline).keep(arguments.records)
    return peer.best / ours.best


def run_suite(name: str, kernwright: Kernwright, arguments: argparse.Namespace) -> None:
    torch.compiler.reset()  # compiled code is specialised for a thread count
    heading = HEADINGS.get(name, "attention, quantisers and examples")
    ratios = [report(kernwright, heading, case, arguments) for case in SUITES[name](kernwright)]
    if len(ratios) > 2:
        summary = f"geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}"
        print(f"| **{name}** | {kernwright.threads} | | | | {summary} | | |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, len(os.sched_getaffinity(0))}))
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=5, help="start no more rounds of a case after this long")
    parser.add_argument("--isa", default="", help="for Kernwright; the peers have environment variables for it")
    parser.add_argument("--only", default="", help="run the suites whose names contain this: " + ", ".join(SUITES))
    add_option(parser)
    arguments = parser.parse_args()

    print(f"PyTorch {torch.__version__}, oneDNN {onednn.version()}.")
    print("Times are the best in ms, with how much longer the median is.\n")
    print("| case | threads | Kernwright | peer | its fastest form | ratio | share of peak | share of bandwidth |")
    print("|---|---|---|---|---|---|---|---|")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for threads in arguments.threads:
        torch.set_num_threads(threads)
        kernwright = Kernwright(threads, arguments.isa)
        for name in SUITES:
            if arguments.only in name:
                run_suite(name, kernwright, arguments)


if __name__ == "__main__":
    main()
