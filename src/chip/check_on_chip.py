"""Checks kernels.py against the golden data beside it, times it, and writes a row for `kernwright db import`.

It needs PyTorch and Triton, and for an Ascend chip torch_npu. The exit status is 1 if a result is wrong.
"""

import argparse
import csv
import importlib
import json
import re
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch

FOLDER = Path(__file__).resolve().parent
TYPES = {"BOOL": "bool", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "BF16": "bfloat16"}
KINDS = {"F": "float", "I": "int", "U": "uint"}
WARM_UPS = 3

Tensors = dict[str, torch.Tensor]


def read_safetensors(path: Path) -> Tensors:
    if not path.exists():  # An operator may have no inputs, and an exact one has no bounds.
        return {}
    data = bytearray(path.read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    tensors = {}
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            code, (first, end) = entry["dtype"], entry["data_offsets"]
            dtype = getattr(torch, TYPES.get(code) or KINDS[code[0]] + code[1:])
            flat = torch.frombuffer(data[start + first : start + end], dtype=dtype) if end > first else torch.empty(0)
            tensors[name] = flat.to(dtype).reshape(entry["shape"])
    return tensors


def values_of(stored: torch.Tensor, entry: dict[str, Any], about: dict[str, Any]) -> torch.Tensor:
    """In the logical shape, and in a type that PyTorch can compare."""
    if entry["dtype"] == "hifloat8":
        stored = torch.tensor([float(value) for value in about["hifloat8"]])[stored.long()]
    values = stored.double() if stored.is_floating_point() else stored.long()
    if entry["layout"] == "NZ":
        rows, columns = entry["shape"][-2:]
        values = values.flatten(-3, -2).transpose(-3, -2).flatten(-2)[..., :rows, :columns]
    return values


def mistakes_in(results: Tensors, golden: Path, about: dict[str, Any]) -> list[str]:
    """A line for each output that has an element outside its bounds."""
    outputs, bounds = read_safetensors(golden / "outputs.safetensors"), read_safetensors(golden / "bounds.safetensors")
    lines = []
    for entry in json.loads((golden / "manifest.json").read_text())["outputs"]:
        name = entry["name"]
        result, stored = results[name].cpu(), outputs[name]
        if (result.dtype, result.shape) != (stored.dtype, stored.shape):
            lines.append(f"{name} is {result.dtype}{list(result.shape)}, not {stored.dtype}{list(stored.shape)}")
            continue
        got, wanted = values_of(result, entry, about), values_of(stored, entry, about)
        low, high = (bounds.get(f"{name}.{end}", wanted).to(wanted.dtype) for end in ("low", "high"))
        may_be_nan = wanted.isnan() | (low.isneginf() & high.isposinf())
        wrong = ~torch.where(got.isnan(), may_be_nan, (low <= got) & (got <= high))
        if wrong.any():
            at = tuple(wrong.nonzero()[0].tolist())
            lines.append(
                f"{name}: {int(wrong.sum())} of {wrong.numel()} elements are wrong. {name}{list(at)} is "
                f"{got[at].item()}, but must be from {low[at].item()} to {high[at].item()}"
            )
    return lines


def open_device(name: str) -> tuple[torch.device, str]:
    """The device, and its name for the database."""
    if name.startswith("npu"):
        try:
            importlib.import_module("torch_npu")
        except ImportError:
            sys.exit("torch_npu is not installed. To try this script without a chip, pass --device cpu.")
    device = torch.device(name)
    if device.type == "cpu":
        return device, "cpu"
    runtime = getattr(torch, device.type)
    if not runtime.is_available():
        sys.exit(f"PyTorch finds no {device.type} device. To try this script without one, pass --device cpu.")
    runtime.set_device(device.index or 0)
    return device, re.sub(r"[^\w.-]+", "_", runtime.get_device_name(device))


def microseconds(launch: Any, inputs: Tensors, device: torch.device) -> float:
    """Of one whole launch, from the host: with its allocations, and the gaps between its kernels."""
    wait = getattr(torch, device.type).synchronize
    wait()
    start = time.perf_counter()
    launch(**inputs)
    wait()
    return (time.perf_counter() - start) * 1e6


def write_row(about: dict[str, Any], device_name: str, times: list[float]) -> Path:
    where = "a CPU, which says nothing of the chip's speed" if device_name == "cpu" else device_name
    row = about["row"] | {
        "Average Duration(us)": f"{statistics.median(times):.2f}",
        "Kernwright Min Duration(us)": f"{min(times):.2f}",
        "Kernwright Samples": len(times),
        "Kernwright Note": f"Triton kernels for {about['target']}, timed from the host on {where}",
    }
    path = FOLDER / "rows" / device_name / f"{about['kernel_type']}.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([row.keys(), row.values()])
    return path


def main() -> int:
    about = json.loads((FOLDER / "about.json").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if about["target"].startswith("sm_") else "npu", help="PyTorch's")
    parser.add_argument("--repeat", type=int, default=50, help="the launches to time; 0 only checks")
    given = parser.parse_args()
    device, device_name = open_device(given.device)
    launch = importlib.import_module("kernels").launch
    inputs = {name: each.to(device) for name, each in read_safetensors(FOLDER / "golden/inputs.safetensors").items()}
    with device:  # for an operator without inputs
        results = launch(**inputs)
    mistakes = mistakes_in(results, FOLDER / "golden", about)
    print("\n".join(mistakes) or f"Every output is within its bounds, on {device_name}.")
    if mistakes or given.repeat < 1:
        return int(bool(mistakes))
    with device:
        times = [microseconds(launch, inputs, device) for _ in range(WARM_UPS + given.repeat)][WARM_UPS:]
    path = write_row(about, device_name, times)
    print(f"A launch takes {statistics.median(times):.1f} us, and {min(times):.1f} us at best. To keep that:")
    print(f"  kernwright db import {path.parent} --db FILE --device {device_name}-triton")
    return 0


if __name__ == "__main__":
    sys.exit(main())
