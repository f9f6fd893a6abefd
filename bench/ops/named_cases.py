"""The named cases of `kernwright golden`. The peers have no NZ, so they are given ND for free."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

import kernwright as kw
from bench import onednn
from bench.command import command
from bench.method import Case
from bench.ops import gemm
from bench.ours import Kernwright, Launch

SCALE_BITS = -1 << 13
ATTRIBUTES = ("trans_a", "trans_b", "relu", "out_dtype", "out_layout")


def with_epilogue(product: Launch, inputs: Mapping[str, Tensor], relu: bool, out: torch.dtype) -> Launch:
    bias, scale = inputs.get("bias"), inputs.get("scale")

    def launch() -> Tensor:
        result = product()
        result = result if bias is None else result.add_(bias)
        result = result.relu_() if relu else result
        return (result if scale is None else result * scale).to(out)

    return launch


def named_case(kernwright: Kernwright, name: str, settings: Mapping[str, str]) -> Case:
    m, n, k = (int(settings[size]) for size in "mnk")
    dtype, out = getattr(torch, settings["dtype"]), getattr(torch, settings["out_dtype"])
    inputs: dict[str, Any] = {}
    operands = []
    for operand, shape in (("a", (m, k)), ("b", (k, n))):
        transposed = settings[f"trans_{operand}"] == "true"
        stored = gemm.random_matrix(*(shape[::-1] if transposed else shape), dtype=dtype, limit=4)
        inputs[operand] = kw.to_nz(stored) if settings[f"{operand}_layout"] == "NZ" else stored
        operands.append(stored.T if transposed else stored)
    if "bias_dtype" in settings:
        inputs["bias"] = (torch.randn(n) * 4).to(getattr(torch, settings["bias_dtype"]))
    if settings["scale"] != "none":
        scale = torch.rand(n if settings["scale"] == "channel" else 1)
        inputs["scale"] = (scale.view(torch.int32) & SCALE_BITS).view(torch.float32)

    peers = {}
    for form, formulation in gemm.formulations(dtype, m, prepack=False).items():
        with contextlib.suppress(onednn.UnsupportedError):
            peers[form] = [with_epilogue(formulation(*operands), inputs, settings["relu"] == "true", out)]
    return Case(
        name=name,
        ours=[kernwright.operator("matmul", inputs, **{name: settings[name] for name in ATTRIBUTES})],
        peers=peers,
        flops=2 * m * n * k,
        traffic=0,
        dtype=dtype,
        tolerance=0.02,
    )


def all_cases(kernwright: Kernwright) -> Iterator[Case]:
    for case in json.loads(command("golden", "--list", "--json")):
        yield named_case(kernwright, case["name"], case["settings"])
