"""Times kernels from training and from recent models, written the natural way, beside eager and compiled PyTorch."""

import argparse
import statistics
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from bench import inductor
from bench.command import roofs
from bench.compiler import model_kernels, training_kernels
from bench.compiler.natural_case import Formulation, NaturalCase
from bench.method import Case, measure
from bench.records import Record, add_option

COMPILED = "torch.compile"
ROTATED_BYTES, MOST_SETS = 192 << 20, 8


def results_of(formulation: Formulation, inputs: Sequence[Tensor]) -> list[Tensor]:
    results = formulation(*inputs)
    return [] if results is None else [results] if isinstance(results, Tensor) else list(results)


def check(name: str, ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> None:
    for number, (got, wanted) in enumerate(zip(ours, theirs, strict=True)):
        error = (got.double() - wanted.double()).abs().max() / wanted.double().abs().max()
        if not error <= (2e-2 if got.dtype == torch.bfloat16 else 1e-3 if got.is_floating_point() else 0):
            raise AssertionError(f"{name}: tensor {number} differs by {error:.3g} of its largest value")


def prepared(natural: NaturalCase, compiles: bool) -> Case:
    """Every tensor is checked here, on copies, since some are updated."""
    name, first = natural.kernel.__name__, natural.make_inputs()
    forms = {"eager": natural.formula} | {f"eager, {key}": form for key, form in natural.others.items()}
    if compiles:
        forms[COMPILED] = (natural.compiled or (lambda compile_it: compile_it(natural.formula)))(inductor.compiled)

    def copies() -> list[Tensor]:
        return [tensor.clone() for tensor in first]

    like = results_of(natural.formula, copies())
    # Every set has the same outputs, as PyTorch's allocator gives every call the same memory.
    outputs = [torch.empty(each.shape, dtype=each.dtype) for each in like]
    ours = copies() + outputs
    natural.kernel(*ours)
    for key, form in forms.items():
        inputs = copies()
        check(f"{name}, {key}", ours, inputs + results_of(form, inputs))

    traffic = sum(tensor.nbytes for tensor in ours)
    sets = [copies() for _ in range(min(-(-ROTATED_BYTES // traffic), MOST_SETS))]
    peers = {key: [partial(form, *inputs) for inputs in sets] for key, form in forms.items()}
    launches = [partial(natural.kernel, *inputs, *outputs) for inputs in sets]
    return Case(name, launches, peers, natural.flops, traffic, torch.float32, tolerance=None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the kernels whose names contain one of these")
    parser.add_argument("--seconds", type=float, default=3, help="start no more rounds of a case after this long")
    parser.add_argument("--eager-only", action="store_true", help="leave torch.compile out")
    add_option(parser)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    peak, bandwidth = roofs("float32")

    print("| kernel | Kernwright, ms | fastest eager form | speedup over it | over torch.compile | roofline |")
    print("|---|---|---|---|---|---|")
    speedups: dict[str, list[float]] = {"eager PyTorch": [], COMPILED: []}
    for natural in training_kernels.CASES + model_kernels.CASES:
        if arguments.names and not any(part in natural.kernel.__name__ for part in arguments.names):
            continue
        case = prepared(natural, not arguments.eager_only)
        ours = measure(case, 15, arguments.seconds)[0].best
        roofline = max(case.flops / peak, case.traffic / bandwidth)
        Record("kernels written the natural way", case.name, ours, case.peer_times, roofline).keep(arguments.records)
        eager = min(case.peer_times.keys() - {COMPILED}, key=case.peer_times.__getitem__)
        cells = ["", ""]
        for column, (peer, ratios) in enumerate(zip((eager, COMPILED), speedups.values(), strict=True)):
            if peer in case.peer_times:
                ratios.append(case.peer_times[peer] / ours)
                cells[column] = f"{ratios[-1]:.2f}"
        print(f"| {case.name} | {ours * 1e3:.3g} | {eager} | {' | '.join(cells)} | {roofline / ours:.0%} |", flush=True)
    for peer, ratios in speedups.items():
        if ratios:
            print(f"\nOver {peer}, the geometric mean is {statistics.geometric_mean(ratios):.2f}", end="")
            print(f" and the least {min(ratios):.2f}.")


if __name__ == "__main__":
    main()
