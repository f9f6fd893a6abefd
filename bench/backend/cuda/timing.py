"""Times cases on a GPU by both of our routes, CUDA C++ and emitted Triton, beside PyTorch and a copy.

It runs with python/tests on the path, as drive.py arranges. Without KERNWRIGHT_TEST_GPU, ours runs on the stand-in, and
the rest on the CPU.
"""

import argparse
import contextlib
import importlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from attention_peers import attention_peers

import kernwright as kw

examples = importlib.import_module("examples")
torch_forms = importlib.import_module("torch_forms")

Call = Callable[[], Any]
ON_HARDWARE = "KERNWRIGHT_TEST_GPU" in os.environ
ROUNDS, SECONDS_IN_A_ROUND = (5, 0.005) if ON_HARDWARE else (1, 0)
DEVICE = "cuda" if ON_HARDWARE else "cpu"
TOLERANCE = 0.02
# PyTorch adds up bfloat16 in that type, ranks rounded scores, and leaves open which of two updates to one place wins.
UNLIKE_PEERS = ("cumsum", "lightning_indexer", "scatter_elements", "scatter_nd_update", "index_put")
OURS = ("CUDA C++", "emitted Triton")


def synchronize() -> None:
    if ON_HARDWARE:
        torch.cuda.synchronize()
    kw.synchronize()


def seconds_of(call: Call, times: int) -> float:
    """Of one among calls that follow each other, so it is the host's time or the GPU's, whichever is longer."""
    synchronize()
    start = time.perf_counter()
    for _ in range(times):
        call()
    synchronize()
    return (time.perf_counter() - start) / times


def best_microseconds(calls: dict[str, Call]) -> dict[str, float]:
    first = {name: seconds_of(call, 1) for name, call in calls.items()}
    counts = {name: 1 + int(SECONDS_IN_A_ROUND / seconds) for name, seconds in first.items()}
    quick = {name: call for name, call in calls.items() if first[name] < 4 * SECONDS_IN_A_ROUND}
    rounds = [{name: seconds_of(call, counts[name]) for name, call in quick.items()} for _ in range(ROUNDS)]
    return {name: 1e6 * min(each[name] for each in (first, *rounds) if name in each) for name in calls}


def emitted_triton(case: str, file: Path) -> Callable[..., dict[str, torch.Tensor]]:
    if not file.exists():
        name, *settings = case.split()
        target = "sm_{}{}".format(*(torch.cuda.get_device_capability() if ON_HARDWARE else (9, 0)))
        command = [sys.executable, "-m", "kernwright", "compile", name, *(f"--set={each}" for each in settings)]
        subprocess.run([*command, "--target", target, "--emit", "triton", "--out", file], check=True)
    sys.path.insert(0, str(file.parent))
    launch: Callable[..., dict[str, torch.Tensor]] = importlib.import_module(file.stem).launch
    return launch


def example_of(case: str) -> Any:  # noqa: ANN401
    if not case.startswith("selected_attention") or " d=" in case:
        return examples.Example(case)
    # Its own generator would take a quarter of a second for each sequence's cache.
    example = examples.Example(f"{case} d=1 r=1")
    example.settings = case.split()[1:]
    values = example.op.example_settings(example.settings)
    for name, width in {"q": "d", "q_rope": "r", "kv_cache": "d", "rope_cache": "r"}.items():
        narrow = torch.from_dlpack(example.tensors[name])
        shape = (*narrow.shape[:-1], narrow.shape[-1] * int(values[width]))
        example.tensors[name] = kw.asarray(torch.randn(shape, dtype=narrow.dtype, device=DEVICE).cpu())
    return example


def peers_of(example: Any, inputs: dict[str, Any]) -> dict[str, Call]:  # noqa: ANN401
    name = example.op.name
    if name == "selected_attention":
        return dict(attention_peers(inputs, example.attributes))
    for weight in {"quant_matmul": ["weight"], "mla_preprocess": ["w_down", "w_up"]}.get(name, []):  # out of NZ
        inputs[weight] = inputs[weight].permute(1, 2, 0, 3).flatten(0, 1).flatten(1)
    form = partial(torch_forms.FORMS[name], **inputs, **example.attributes_for_torch(torch))
    return {"cuBLAS" if name == "linear" else "PyTorch": form}


def first_result(call: Call) -> torch.Tensor:
    results = call()
    result = next(iter(results.values())) if isinstance(results, dict) else examples.as_tuple(results)[0]
    return (
        (torch.from_dlpack(kw.to_host(result)) if isinstance(result, kw.Tensor) else result)
        .to(DEVICE, torch.float32)
        .flatten()
    )


def checked_calls(example: Any, case: str, file: Path | None) -> tuple[dict[str, Call], list[str]]:  # noqa: ANN401
    """Those that work, and what is wrong with the others. Each has inputs of its own, since some update theirs."""

    def placed(tensor: kw.Tensor) -> torch.Tensor:
        return torch.from_dlpack(tensor).to(DEVICE, copy=True)

    # The peers' own tensors need it, but it adds microseconds to each of PyTorch's calls, which would show in this one.
    torch.set_default_device(None if case.startswith("add ") else DEVICE)
    own = example.inputs(placed if ON_HARDWARE else kw.to_cuda)
    calls = peers_of(example, example.inputs(placed))
    calls[OURS[0]] = partial(example.function, **own, **example.attributes)
    if file is not None:
        by_name = {name: placed(tensor) for name, tensor in example.tensors.items()}
        launch = cache(partial(emitted_triton, case, file))
        calls[OURS[1]] = lambda: launch()(**by_name)
    wanted, faults = None, []
    for name, call in list(calls.items()):
        # One route's failure should not cost the other's figure.
        try:
            got = first_result(call).nan_to_num(0, 0, 0)
            if wanted is None or (name == OURS[0] and example.op.name in UNLIKE_PEERS):
                wanted = got
            if (error := float((got - wanted).norm())) <= TOLERANCE * wanted.norm():
                continue
            faults.append(f"{name} is off by {error / wanted.norm():.3g} of the norm")
        except Exception as failure:
            faults.append(f"{name} raised {failure!r:.200}")
        del calls[name]
    return calls, faults


def start() -> None:
    kw.set_default_context(kw.Context(backend="cuda", defer_errors=True))


def compile_case(case: str, file: Path | None) -> list[str]:
    """Into the caches on disk. Gives the faults of the emitted Triton, which must not spoil the process that times."""
    start()
    with contextlib.suppress(Exception):  # it will come again
        return [fault for fault in checked_calls(example_of(case), case, file)[1] if fault.startswith(OURS[1])]
    return []


def compile_cases(jobs: list[tuple[str, Path | None]], seconds: float) -> list[list[str]]:
    """Compiling takes far longer than timing, so all cores do that first. A fork must come before CUDA starts."""
    deadline = time.monotonic() + seconds
    with multiprocessing.get_context("fork").Pool(min(len(jobs), os.cpu_count() or 1), maxtasksperchild=1) as pool:
        results = [pool.apply_async(compile_case, job) for job in jobs]
        for result in results:
            result.wait(max(deadline - time.monotonic(), 0))
        late = [f"{OURS[1]} was not compiled in time"]
        return [
            each.get() if each.ready() else late if file else [] for each, (_, file) in zip(results, jobs, strict=True)
        ]


def measure(case: str, file: Path | None, faults_of_triton: list[str]) -> bool:
    example = example_of(case)
    calls, faults = checked_calls(example, case, None if faults_of_triton else file)
    faults += faults_of_triton
    flops, traffic, _ = example.op.cost(example.tensors, example.settings)
    source = torch.zeros(int(traffic) // 2, dtype=torch.uint8, device=DEVICE)
    times = best_microseconds(calls | {"a copy of as many bytes": partial(torch.empty_like(source).copy_, source)})
    figures = [f"{name} {us:.1f} us" for name, us in times.items()]
    if ours := [us for name, us in times.items() if name in OURS]:
        figures.append(f"ours at best {traffic / min(ours) / 1e3:.0f} GB/s and {flops / min(ours) / 1e6:.1f} TFLOP/s")
    print(f"{case}: {', '.join(figures + faults)}")
    return not faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", metavar="CASE", help="an operator, and then settings as --set takes them")
    parser.add_argument("--without-triton", action="store_true", help="leave out the emitted Triton")
    parser.add_argument("--compile-seconds", type=float, default=240, help="for all cases (default: %(default)s)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        jobs = [
            (case, None if arguments.without_triton else Path(folder, f"emitted_{number}.py"))
            for number, case in enumerate(arguments.cases)
        ]
        faults = compile_cases(jobs, arguments.compile_seconds)
        start()
        return max(0 if measure(*job, known) else 1 for job, known in zip(jobs, faults, strict=True))


if __name__ == "__main__":
    sys.exit(main())
