"""The named cases of `kernwright golden`. The peers have no NZ, so they are given ND for free."""

import contextlib
from collections.abc import Iterator, Mapping

import onednn
import products
import torch
from bridge import Kernwright, Launch
from method import Case
from torch import Tensor
from torch.nn import functional

SCALE_BITS = -1 << 13


def to_nz(matrix: Tensor) -> Tensor:
    c0 = 16 if matrix.dtype == torch.int32 else 32 // matrix.element_size()
    padded = functional.pad(matrix, (0, -matrix.shape[1] % c0, 0, -matrix.shape[0] % 16))
    return padded.view(len(padded) // 16, 16, -1, c0).permute(2, 0, 1, 3).contiguous()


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
    inputs, operands = {}, []
    for operand, shape in (("a", (m, k)), ("b", (k, n))):
        transposed = settings[f"trans_{operand}"] == "true"
        stored = products.random_matrix(*(shape[::-1] if transposed else shape), dtype=dtype, limit=4)
        inputs[operand] = to_nz(stored) if settings[f"{operand}_layout"] == "NZ" else stored
        operands.append(stored.T if transposed else stored)
    if "bias_dtype" in settings:
        inputs["bias"] = (torch.randn(n) * 4).to(getattr(torch, settings["bias_dtype"]))
    if settings["scale"] != "none":
        scale = torch.rand(n if settings["scale"] == "channel" else 1)
        inputs["scale"] = (scale.view(torch.int32) & SCALE_BITS).view(torch.float32)

    peers = {}
    for form, formulation in products.formulations(dtype, m, prepack=False).items():
        with contextlib.suppress(onednn.UnsupportedError):
            peers[form] = [with_epilogue(formulation(*operands), inputs, settings["relu"] == "true", out)]
    return Case(
        name=name,
        ours=[kernwright.operator("matmul", inputs, **settings)],
        peers=peers,
        flops=2 * m * n * k,
        traffic=0,
        dtype=dtype,
        tolerance=0.02,
        as_ours=to_nz if settings["out_layout"] == "NZ" else torch.clone,
    )


def all_cases(kernwright: Kernwright) -> Iterator[Case]:
    for name, settings in kernwright.named_cases().items():
        yield named_case(kernwright, name, settings)
