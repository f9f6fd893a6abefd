"""Runs calls of the packages against references, lowers the kernels that no call reached, and compiles them all."""

import argparse
import collections
import contextlib
import os
import re
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

import torch
from triton.runtime import Autotuner, JITFunction

import kernwright.triton
from kernwright import _core

from . import ascend, fla_calls, guess, liger_calls, packages, retiling, triton_interpreter, vllm_calls
from .calls import found
from .isolation import isolated

CALLS = {"liger-kernel": liger_calls.CALLS, "fla-core": fla_calls.CALLS, "vllm-ascend": vllm_calls.CALLS}
FOR_ASCEND = "liger-kernel", "vllm-ascend"
TILE_ACCESS = re.compile(r"tt\.(load|store)\b.*tensor<[0-9x]+x!tt\.ptr")


def chosen_calls(options, calls):
    calls = {name: call for name, call in calls.items() if re.search(options.only, name)}
    for call in calls.values():
        with contextlib.suppress(Exception):  # once for all calls; each reports its own error
            found(call.function)
    return calls


def interpret(options, package):
    def save(call, file):
        torch.save(call.results(call.function), file)

    for name, call in chosen_calls(options, CALLS[package]).items():
        file = options.out / package / f"{name}.pt"
        if not call.reference and not file.exists() and (error := isolated(save, call, file)[1]):
            print(f"  {name}: in Triton's interpreter: {error}", flush=True)


def check(options, package):
    """Also keeps the TTIR of each launch, which is truer than a guess."""
    folder = options.out / package

    def compare(name, call):
        launched, run = set(), JITFunction.run

        def watched(function, *positional, **named):
            key = packages.key_of(function)
            if key not in launched:
                kernel = run(function, *positional, **named | {"warmup": True})
                (folder / f"{key}.ttir").write_text(kernel.asm["ttir"])
            launched.add(key)
            return run(function, *positional, **named)

        JITFunction.run = watched
        results = call.results(call.function)
        JITFunction.run = run
        expected = call.results(call.reference) if call.reference else torch.load(folder / f"{name}.pt")
        return launched, call.difference(results, expected)

    command = [sys.executable, "-m", __package__, "interpret", "--out", options.out, "--only", options.only]
    subprocess.run([*command, "--package", package], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)
    right, failures, calls = set(), 0, chosen_calls(options, CALLS[package])
    for name, call in calls.items():
        outcome, error = isolated(compare, name, call)
        if error or outcome[1]:
            failures += 1
            print(f"  {name}: {error or 'WRONG: ' + outcome[1]}", flush=True)
        else:
            right |= outcome[0]
    backward = sum(bool(re.search("bwd|backward", key)) for key in right)
    print(f"{package}: {len(calls) - failures} of {len(calls)} calls are right.", end=" ")
    print(f"They ran {len(right)} kernels, {backward} of them backward.")
    return failures > 0


def lower(options, package):
    kernels, errors = packages.kernels_of(package)
    for key, kernel in kernels.items():
        file = options.out / package / f"{key}.ttir"
        if re.search(options.only, key) and not file.exists():
            text, errors[key] = isolated(lambda it: guess.lower(it).asm["ttir"], kernel)
            if text:
                file.write_text(text)
    for name, error in errors.items():
        if error:
            print(f"  {name}: not lowered: {error.splitlines()[-1]}")
    print(f"{package}: {len(list((options.out / package).glob('*.ttir')))} of {len(kernels)} kernels are lowered.")


def compile_all(options, package):
    def measure(file):
        text, start = file.read_text(), time.perf_counter()
        kernel = _core.TritonKernel(text, file.name)
        kernel.compile()
        seconds = time.perf_counter() - start
        return seconds, len(TILE_ACCESS.findall(text)), kernel.gathers()

    files = [file for file in sorted((options.out / package).glob("*.ttir")) if re.search(options.only, file.stem)]
    times, accesses, refused, gathers = {}, 0, collections.defaultdict(list), collections.defaultdict(list)
    for file in files:
        outcome, error = isolated(measure, file)
        if error:
            refused[cause_of(error)].append(file.stem)
            continue
        times[file.stem], accesses = outcome[0], accesses + outcome[1]
        for remark in outcome[2]:
            gathers[cause_of(remark)].append(file.stem)
    for title, causes in ("not compiled", refused), ("not raised", gathers):
        for cause, names in sorted(causes.items(), key=lambda item: -len(item[1])):
            print(f"  {len(names)} {title}: {cause}\n      in {', '.join(list(dict.fromkeys(names))[:6])}")
    print(f"{package}: {len(times)} of {len(files)} kernels compile.", end=" " if times else "\n")
    if times:
        slowest, raised = max(times, key=times.get), accesses - sum(map(len, gathers.values()))
        print(f"{raised} of their {accesses} tile accesses are raised ({raised / max(accesses, 1):.1%}).")
        print(f"The median takes {statistics.median(times.values()):.2f} s, and {slowest} {times[slowest]:.1f} s.")
    return len(times) < 0.95 * len(files)


def model(options):
    chosen = options.package or FOR_ASCEND
    return ascend.score(row for it in chosen for row in ascend.compare(options, it, chosen_calls(options, CALLS[it])))


def cause_of(message):
    """Without the place and the names, so that like causes are counted together."""
    return re.sub(r"`[^`]*`|%[\w.]+", "_", re.sub(r"\S+:\d+(:\d+)?: ", "", message.splitlines()[0]))


def main():
    steps = {"check": check, "lower": lower, "compile": compile_all, "interpret": interpret}
    ascend_steps = {"model": model, "retile": lambda it: retiling.retile(it, chosen_calls(it, retiling.CALLS))}
    parser = argparse.ArgumentParser(prog="scripts/triton-corpus", description=__doc__)
    parser.add_argument(
        "steps", nargs="*", metavar="check|lower|compile|model|retile", help="by default, the first three"
    )
    parser.add_argument("--package", action="append", choices=CALLS)
    parser.add_argument("--only", default="", metavar="PATTERN", help="of the names of calls and kernels")
    parser.add_argument("--out", type=Path, required=True, help="where TTIR and the interpreter's results are kept")
    parser.add_argument("--ascend-python", metavar="PYTHON", help="one with Huawei's compiler, for model and retile")
    options = parser.parse_args()
    if unknown := set(options.steps) - set(steps) - set(ascend_steps):
        parser.error(f"there is no step {unknown.pop()}")
    if set(options.steps) & set(ascend_steps) and not options.ascend_python:
        parser.error("model and retile need --ascend-python")

    warnings.simplefilter("ignore")
    kernwright.triton.activate()
    if options.steps == ["interpret"]:
        triton_interpreter.install()
    packages.stand_in_for_vllm()
    prune = Autotuner.prune_configs
    Autotuner.prune_configs = lambda tuner, named: prune(tuner, named)[:1]  # so that both sides have the same blocks
    failed = False
    for package in CALLS:
        (options.out / package).mkdir(parents=True, exist_ok=True)
    for step in options.steps or ["check", "lower", "compile"]:
        if step in ascend_steps:
            failed |= ascend_steps[step](options)
            continue
        for package in options.package or CALLS:
            failed |= bool(steps[step](options, package))
    return failed


if __name__ == "__main__":
    sys.exit(main())
