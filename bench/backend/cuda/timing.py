"""Times one case on a GPU by both of our routes, CUDA C++ and emitted Triton, beside PyTorch and a copy.

It runs with python/tests on the path, as drive.py arranges. Without KERNWRIGHT_TEST_GPU, ours runs on the stand-in, and
the rest on the CPU.
"""

import importlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from attention_peers import attention_peers

import kernwright as kw

examples = importlib.import_module("examples")
torch_forms = importlib.import_module("torch_forms")

Call = Callable[[], Any]
ON_HARDWARE = "KERNWRIGHT_TEST_GPU" in os.environ
ROUNDS, SECONDS_IN_A_ROUND = (7, 0.02) if ON_HARDWARE else (1, 0)
TOLERANCE = 0.02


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
    counts = {name: 1 + int(SECONDS_IN_A_ROUND / seconds_of(call, 1)) for name, call in calls.items()}
    rounds = [{name: seconds_of(call, counts[name]) for name, call in calls.items()} for _ in range(ROUNDS)]
    return {name: 1e6 * min(each[name] for each in rounds) for name in calls}


def emitted_triton(case: str, folder: Path) -> Callable[..., dict[str, torch.Tensor]]:
    name, *settings = case.split()
    target = "sm_{}{}".format(*(torch.cuda.get_device_capability() if ON_HARDWARE else (9, 0)))
    command = [sys.executable, "-m", "kernwright", "compile", name, *(f"--set={each}" for each in settings)]
    subprocess.run([*command, "--target", target, "--emit", "triton", "--out", folder / "emitted.py"], check=True)
    sys.path.insert(0, str(folder))
    launch: Callable[..., dict[str, torch.Tensor]] = importlib.import_module("emitted").launch
    return launch


def peers_of(example: Any, inputs: dict[str, Any]) -> dict[str, Call]:  # noqa: ANN401
    name = example.op.name
    if name == "selected_attention":
        return dict(attention_peers(inputs, example.attributes))
    form = partial(torch_forms.FORMS[name], **inputs, **example.attributes_for_torch(torch))
    return {"cuBLAS" if name == "linear" else "PyTorch": form}


def first_result(call: Call) -> torch.Tensor:
    results = call()
    result = next(iter(results.values())) if isinstance(results, dict) else examples.as_tuple(results)[0]
    return (torch.from_dlpack(kw.to_host(result)) if isinstance(result, kw.Tensor) else result).float().flatten()


def measure(case: str, folder: Path) -> bool:
    example = examples.Example(case)
    device = "cuda" if ON_HARDWARE else "cpu"
    by_name = {name: torch.from_dlpack(tensor).to(device) for name, tensor in example.tensors.items()}
    inputs = example.inputs(lambda tensor: torch.from_dlpack(tensor).to(device))
    torch.set_default_device(device)
    own = inputs if ON_HARDWARE else example.inputs(kw.to_cuda)
    calls: dict[str, Call] = {
        "CUDA C++": partial(example.function, **own, **example.attributes, context=kw.Context(defer_errors=True)),
        "emitted Triton": partial(emitted_triton(case, folder), **by_name),
    }
    peers = peers_of(example, inputs)
    calls |= peers
    wanted, faults = first_result(next(iter(peers.values()))), []
    for name, call in list(calls.items()):
        # One route's failure should not cost the other's figure.
        try:
            error = float((first_result(call) - wanted).norm() / wanted.norm())
            if error <= TOLERANCE:
                continue
            faults.append(f"{name} is off by {error:.3g} of the norm")
        except Exception as failure:
            faults.append(f"{name} raised {failure!r}")
        del calls[name]
    flops, traffic, _ = example.op.cost(example.tensors, example.settings)
    source = torch.zeros(int(traffic) // 2, dtype=torch.uint8)
    times = best_microseconds(calls | {"a copy of as many bytes": partial(torch.empty_like(source).copy_, source)})
    figures = [f"{name} {us:.1f} us" for name, us in times.items()]
    if ours := [us for name, us in times.items() if name in calls and name not in peers]:
        figures.append(f"ours at best {traffic / min(ours) / 1e3:.0f} GB/s and {flops / min(ours) / 1e6:.1f} TFLOP/s")
    print(f"{case}: {', '.join(figures + faults)}")
    return not faults


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if measure(sys.argv[1], Path(scratch)) else 1)
