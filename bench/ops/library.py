"""Every operator of the library at 4 tokens and at 1024, called from Python, beside eager PyTorch and torch.compile."""

import argparse
import importlib
import math
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from bench import inductor
from bench.command import roofs
from bench.ops.library_cases import cases
from bench.records import Record, add_option

sys.path.insert(0, str(Path(__file__).parents[2] / "python/tests"))
examples = importlib.import_module("examples")
torch_forms = importlib.import_module("torch_forms")
FORMS = torch_forms.FORMS

Call = Callable[[], Any]
# Their inputs say how long to loop, so torch.compile would only run them eagerly.
NOT_COMPILED = ("attention", "compress", "grouped", "dispatch", "paged_cache_load", "indexer", "delta_rule")
# Enough that a case which is larger than a core's own caches comes from main memory.
ROTATED_BYTES = 192 << 20
HOPELESS = 2.0
TRIAL_TOKENS = 32


def multiplies(name: str) -> bool:
    return (
        any(word in name for word in ("matmul", "_attention", "compress", "dispatch", "indexer", "mla_"))
        or name == "linear"
    )


def by_way_of_float32(form: Callable[..., Any], inputs: dict[str, Any], attributes: dict[str, Any]) -> Call:
    """Weights are widened beforehand, and out of NZ."""
    weights = {
        name: inputs[name].float() for name in ("weight", "w1", "w2", "b", "w_down", "w_up", "w_uk") if name in inputs
    }

    def widened(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.float() if tensor.is_floating_point() else tensor

    def call() -> list[torch.Tensor]:
        results = examples.as_tuple(
            form(**{name: weights[name] if name in weights else widened(x) for name, x in inputs.items()}, **attributes)
        )
        return [
            x.bfloat16() if x.dtype == torch.float32 and index == 0 and "q_rope" not in inputs else x
            for index, x in enumerate(results)
        ]

    return call


def formulations(example: Any, inputs: dict[str, Any], compiled: Callable[..., Any]) -> dict[str, Call]:  # noqa: ANN401
    name = example.op.name
    form, attributes = FORMS[name], example.attributes_for_torch(torch)
    theirs = dict(inputs)
    if name == "quant_matmul":
        theirs["weight"] = inputs["weight"].permute(1, 2, 0, 3).reshape(inputs["x"].shape[1], -1)
    if name == "mla_preprocess":
        theirs |= {each: inputs[each].permute(1, 2, 0, 3).flatten(0, 1).flatten(1) for each in ("w_down", "w_up")}
    calls: dict[str, Call] = {
        "ours": lambda: example.function(**inputs, **example.attributes),
        "eager": lambda: form(**theirs, **attributes),
        "torch.compile": lambda: compiled(**theirs, **attributes),
    }
    if multiplies(name):
        calls["by way of float32"] = by_way_of_float32(form, theirs, attributes)
    if name == "sparse_flash_attention":
        calls["a dense mask"] = by_way_of_float32(torch_forms.sparse_attention_by_a_mask, theirs, attributes)
    return calls


def check_agreement(name: str, results: dict[str, Any]) -> None:
    def first_of(result: Any) -> torch.Tensor:  # noqa: ANN401
        first = (
            torch.from_dlpack(result[0] if isinstance(result, tuple | list) else result).float().nan_to_num(neginf=0)
        )
        # Scores that are nearly tied may be ranked either way.
        return first.sort().values if name == "lightning_indexer" else first

    ours = first_of(results.pop("ours"))
    for peer, result in results.items():
        theirs = first_of(result)
        if not (theirs - ours).norm() <= 0.03 * ours.norm():
            raise AssertionError(f"{name}: {peer} differs from Kernwright")


def seconds_for(calls: list[Call], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        results = [call() for call in calls]  # held, so that each is written to other memory
        del results
    return (time.perf_counter() - start) / repeats / len(calls)


def measure(name: str, settings: str, seconds: float, left_out: set[str]) -> tuple[dict[str, float], float, float]:
    """Gives each formulation's best time, the compulsory traffic, and the roofline's time."""
    example = examples.Example(f"{name} {settings}")
    flops, traffic, dtype = example.op.cost(example.tensors, example.settings)
    held = sum(math.prod(x.shape) * x.dtype.itemsize for x in example.tensors.values())
    copies = 1 if traffic < 2 << 20 else math.ceil(ROTATED_BYTES / max(held, traffic))
    torch.compiler.reset()
    compiled = inductor.compiled(FORMS[name])
    if name != "attention_update" and any(word in name for word in NOT_COMPILED):
        left_out = left_out | {"torch.compile"}

    def fresh() -> dict[str, Call]:
        calls = formulations(example, example.inputs(lambda x: torch.from_dlpack(x).clone()), compiled)
        return {peer: call for peer, call in calls.items() if peer not in left_out}

    sets = [fresh() for _ in range(copies)]
    # Some update their inputs, so each is checked on its own.
    results = {peer: fresh()[peer]() for peer in sets[0]}
    if "ours" in results:
        check_agreement(name, results)
    best = {peer: seconds_for([sets[0][peer]], 1) for peer in sets[0]}
    deadline, rounds = time.perf_counter() + seconds, 0
    while (seconds > 0 and rounds < 3) or time.perf_counter() < deadline:
        fastest = min(time for peer, time in best.items() if peer != "ours")
        for peer, so_far in best.items():
            if peer == "ours" or so_far < max(HOPELESS * fastest, 1e-2):
                calls = [each[peer] for each in sets]
                best[peer] = min(so_far, seconds_for(calls, math.ceil(1e-3 / so_far / len(calls))))
        rounds += 1
    peak, bandwidth = roofs(dtype)
    return best, traffic, max(flops / peak, traffic / bandwidth)


def copy_bandwidth() -> float:
    source = torch.ones(ROTATED_BYTES // 4)
    destination = source.clone()
    return 2 * ROTATED_BYTES / min(seconds_for([lambda: destination.copy_(source)], 1) for _ in range(5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", help="all unless given")
    parser.add_argument("--tokens", type=int, nargs="+", default=[4, 1024])
    parser.add_argument("--seconds", type=float, default=0.7, help="for each case")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, for a quick look")
    add_option(parser)
    arguments = parser.parse_args()
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    print("| operator | tokens | Kernwright, µs | PyTorch, µs | its fastest form | ratio | GB/s |\n" + "|---" * 7 + "|")
    ratios: dict[int, list[float]] = {}
    bandwidth = copy_bandwidth()
    for tokens in arguments.tokens:
        for name, settings in cases(tokens, arguments.operators):
            left_out = {"torch.compile"} if arguments.no_compile else set()
            if multiplies(name) and tokens > TRIAL_TOKENS:
                # Without instructions for its type, a product of PyTorch's takes minutes.
                trial = measure(name, dict(cases(TRIAL_TOKENS))[name], 0, left_out | {"ours"})[0]
                left_out |= {peer for peer, seconds in trial.items() if seconds > HOPELESS * min(trial.values())}
            best, traffic, roofline = measure(name, settings, arguments.seconds, left_out)
            ours, peer = best.pop("ours"), min(best, key=best.__getitem__)
            Record(f"library, {tokens} tokens", name, ours, best, roofline).keep(arguments.records)
            ratios.setdefault(tokens, []).append(best[peer] / ours)
            print(
                f"| {name} | {tokens} | {ours * 1e6:.1f} | {best[peer] * 1e6:.1f} | {peer} | "
                f"{best[peer] / ours:.2f} | {traffic / ours / 1e9:.0f} |",
                flush=True,
            )
    for label, some in [*ratios.items(), ("all", [ratio for each in ratios.values() for ratio in each])]:
        print(f"{label} tokens: geometric mean {statistics.geometric_mean(some):.2f}, least {min(some):.2f}")
    print(f"A large copy reads and writes {bandwidth / 1e9:.0f} GB/s before, and {copy_bandwidth() / 1e9:.0f} after.")


if __name__ == "__main__":
    main()
