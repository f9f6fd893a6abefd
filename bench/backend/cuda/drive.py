"""Checks this folder's kernels on a GPU, runs them under compute-sanitizer, and times them beside their peers."""

import argparse
import importlib
import json
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from launching import FOLDER, Case, Compiler, Gpu, read

STEPS = ("check", "sanitize", "bench")


def mistakes(case: Case, described: dict[str, Any]) -> list[str]:
    case.run()
    found = case.faults()
    for name, file in described["expected"].items():
        got = case.tensor(described["outputs"][name]).flatten().double()
        wanted, tolerances = read(file, torch.float64).view(2, len(got))
        agrees = (got == wanted) | (got.isnan() & wanted.isnan()) | ((got - wanted).abs() <= tolerances)
        if wrong := (~(agrees | tolerances.isinf())).nonzero().flatten().tolist():
            found.append(f"{name}[{wrong[0]}] is {got[wrong[0]]}, not {wanted[wrong[0]]}; {len(wrong)} are wrong")
    return found


def check(gpu: Gpu, cases: list[dict[str, Any]]) -> bool:
    failed = 0
    for described in cases:
        if found := mistakes(Case(gpu, described), described):
            failed += 1
            print(f"{described['name']}: {'; '.join(found)}")
    print(f"{len(cases) - failed} of {len(cases)} cases match their references.")
    return failed == 0


def sanitize() -> bool:
    # With PyTorch's own pool, a stray access would land in another tensor.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    command = ["--error-exitcode", "1", "--kernel-name", "kns=kw_kernel", sys.executable, __file__, "check"]
    runs = [
        subprocess.run(["compute-sanitizer", "--tool", tool, *command], env=environment, check=False)
        for tool in ("memcheck", "racecheck", "synccheck")
    ]
    return all(run.returncode == 0 for run in runs)


def peers_of(case: Case, described: dict[str, Any]) -> dict[str, Callable[[], Any]]:
    name, settings = described["name"].split()[0], described["settings"]
    inputs = {
        slot: list(map(case.tensor, place)) if isinstance(place, list) else case.tensor(place)
        for slot, place in described["inputs"].items()
    }
    if name == "selected_attention":
        return dict(importlib.import_module("attention_peers").attention_peers(inputs, settings))
    settings = {key: tuple(value) if isinstance(value, list) else value for key, value in settings.items()}
    settings |= {key: getattr(torch, settings[key]) for key in ("dtype", "dst_type") if key in settings}
    form = importlib.import_module("torch_forms").FORMS[name]
    return {"cuBLAS" if name == "linear" else "PyTorch": partial(form, **inputs, **settings, stored=torch.bfloat16)}


def best_times(gpu: Gpu, runs: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """In turns, after a round that warms them."""
    times = [{name: gpu.microseconds(run, rounds) for name, run in runs.items()} for _ in range(rounds + 1)]
    return {name: min(each[name] for each in times[1:]) for name in runs}


def bench(gpu: Gpu, cases: list[dict[str, Any]], rounds: int) -> bool:
    source = torch.zeros(int(max(described["bytes"] for described in cases)), dtype=torch.uint8)
    copy_us = best_times(gpu, {"": partial(torch.empty_like(source).copy_, source)}, rounds)[""]
    bandwidth = 2 * len(source) / copy_us
    print(
        f"A copy moves {bandwidth / 1e3:.0f} GB/s.\n| case | us | of that | TFLOP/s | times as fast as |\n{'|---' * 5}|"
    )
    all_agree = True
    for described in cases:
        case = Case(gpu, described)
        case.run()
        ours = case.tensor(next(iter(described["outputs"].values()))).float().flatten()
        peers = peers_of(case, described)
        for name, peer in peers.items():
            theirs = result[0] if isinstance(result := peer(), tuple) else result
            if case.faults() or not (ours - theirs.float().flatten()).norm() <= 0.02 * ours.norm():
                all_agree = False
                print(f"{described['name']} differs from {name}. {' '.join(case.faults())}")
        times = best_times(gpu, {"ours": case.run, **peers}, rounds)
        us = times.pop("ours")
        ratios = ", ".join(f"{name} {time / us:.2f}" for name, time in times.items())
        share, rate = described["bytes"] / us / bandwidth, described["flops"] / us / 1e6
        print(f"| {described['name']} | {us:.1f} | {share:.0%} | {rate:.1f} | {ratios} |")
    return all_agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"of {', '.join(STEPS)}; all unless given")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--stand-in", type=Path, help="the folder of the tests' stand-in for a GPU, to run on that")
    arguments = parser.parse_args()
    if unknown := set(arguments.steps) - set(STEPS):
        parser.error(f"there is no step {unknown.pop()}")
    manifest = json.loads((FOLDER / "manifest.json").read_text(encoding="utf-8"))
    torch.set_default_device("cpu" if arguments.stand_in else "cuda")
    gpu = Gpu(arguments.stand_in)
    print(f"{gpu.name}, {manifest['architecture']}, PyTorch {torch.__version__}")
    sources = {launch["source"] for case in manifest["checked"] + manifest["timed"] for launch in case["launches"]}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(Compiler(manifest["architecture"], arguments.stand_in).compile, sources))
    steps: dict[str, Callable[[], bool]] = {
        "check": lambda: check(gpu, manifest["checked"]),
        "sanitize": sanitize,
        "bench": lambda: not manifest["timed"] or bench(gpu, manifest["timed"], arguments.rounds),
    }
    results = [steps[step]() for step in arguments.steps or STEPS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
