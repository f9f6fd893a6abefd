"""Triton's kernels on the CPU: those of real packages beside eager PyTorch, and a GPU's beside our own language."""

import argparse
import importlib
import math
import re
import statistics
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_leaves

import kernwright as kw
import kernwright.triton
from bench.compiler import simple_kernels
from bench.frontend import triton_kernels

Function = Callable[..., Any]
TOKENS, HIDDEN, INNER, VOCABULARY, EPSILON = 2048, 4096, 11008, 32000, 1e-6


@dataclass
class Pair:
    name: str
    ours: Function
    peer: Function
    inputs: Callable[[], Sequence[Tensor]]


def with_gradients(function: Function) -> Function:
    """The last input is the gradient of the result."""

    def both_ways(*tensors: Tensor) -> Sequence[Tensor]:
        inputs = [tensor.requires_grad_(tensor.is_floating_point()) for tensor in tensors[:-1]]
        result = tree_leaves(function(*inputs))[0]
        return list(torch.autograd.grad(result, [tensor for tensor in inputs if tensor.requires_grad], tensors[-1]))

    return both_ways


def speedup(pair: Pair, seconds: float) -> float:
    """Each side gets fresh copies of the inputs, since some kernels overwrite theirs."""
    inputs, best, results = pair.inputs(), [math.inf, math.inf], [torch.empty(0)] * 2
    deadline, rounds = math.inf, 0
    while rounds < 4 or time.perf_counter() < deadline:
        for side, function in enumerate([pair.ours, pair.peer]):
            copies = [tensor.clone() for tensor in inputs]
            start = time.perf_counter()
            results[side] = tree_leaves(function(*copies))[0]
            best[side] = min(best[side], time.perf_counter() - start)
        if (rounds := rounds + 1) == 1:
            ours, theirs = (result.detach().float() for result in results)
            if not (error := float((ours - theirs).norm() / theirs.norm())) < 0.02:
                raise AssertionError(f"{pair.name}: the results differ by {error:.3g}")
            deadline = time.perf_counter() + seconds
    print(f"| {pair.name} | {best[0] * 1e3:.2f} | {best[1] * 1e3:.2f} | {best[1] / best[0]:.2f} |", flush=True)
    return best[1] / best[0]


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, EPSILON)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias, EPSILON)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def causal_convolution(x: Tensor, weight: Tensor) -> Tensor:
    return functional.silu(functional.conv1d(x.mT, weight[:, None], padding=3, groups=len(weight))[..., :-3]).mT


def causal_attention(*qkv: Tensor) -> Tensor:
    q, k, v = (tensor.transpose(1, 2) for tensor in qkv)
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)


def real_kernels(dtype: torch.dtype) -> Iterator[Pair]:
    importlib.import_module("tests.triton_corpus.packages").stand_in_for_vllm()
    liger = importlib.import_module("liger_kernel.transformers.functional")

    def fla(name: str) -> Any:  # noqa: ANN401
        return importlib.import_module(f"fla.{name}")

    def vllm(name: str) -> Any:  # noqa: ANN401
        return importlib.import_module(f"vllm_ascend.ops.triton.{name}")

    def normal(*shapes: Sequence[int]) -> Callable[[], list[Tensor]]:
        return lambda: [torch.randn(shape, dtype=dtype) for shape in shapes]

    def trained(name: str, ours: Function, peer: Function, inputs: Callable[[], list[Tensor]]) -> Iterator[Pair]:
        def with_upstream() -> list[Tensor]:
            tensors = inputs()
            return [*tensors, torch.randn_like(tree_leaves(peer(*tensors))[0])]

        yield Pair(name, ours, peer, inputs)
        yield Pair(f"{name}, with backward", with_gradients(ours), with_gradients(peer), with_upstream)

    def delta_rule_inputs(*gate_shape: int) -> list[Tensor]:
        q, k, v = (functional.normalize(x, dim=-1) for x in normal(*[(1, 1024, 8, 128)] * 3)())
        return [q, k, v, -torch.rand(1, 1024, 8, *gate_shape) / 8, torch.rand(1, 1024, 8, dtype=dtype)]

    # Without oneDNN's bfloat16, PyTorch's own matmul is hundreds of times slower than one in float32.
    widens = not torch.ops.mkldnn._is_mkldnn_bf16_supported()
    rows, row, wide = (TOKENS, HIDDEN), (HIDDEN,), (TOKENS, INNER)
    yield from trained("Liger RMSNorm", lambda x, w: liger.liger_rms_norm(x, w, EPSILON), rms_norm, normal(rows, row))
    yield from trained(
        "Liger LayerNorm", lambda *x: liger.liger_layer_norm(*x, EPSILON), layer_norm, normal(rows, row, row)
    )
    yield from trained("Liger SwiGLU", liger.liger_swiglu, swiglu, normal(wide, wide))
    yield from trained(
        "Liger GeGLU", liger.liger_geglu, lambda a, b: functional.gelu(a, approximate="tanh") * b, normal(wide, wide)
    )
    yield from trained("Liger softmax", liger.liger_softmax, lambda x: x.softmax(-1), normal(rows))
    yield from trained(
        "Liger cross-entropy",
        liger.liger_cross_entropy,
        lambda logits, labels: functional.cross_entropy(logits, labels),
        lambda: [*normal((1024, VOCABULARY))(), torch.randint(VOCABULARY, (1024,))],
    )
    yield Pair(
        "Liger add and RMSNorm",
        lambda *x: liger.liger_fused_add_rms_norm(*x, EPSILON),
        lambda x, residual, weight: rms_norm(x + residual, weight),
        normal(rows, rows, row),
    )
    yield Pair(
        "Liger RoPE",
        lambda q, k, cos, sin: liger.liger_rope(q.transpose(1, 2), k.transpose(1, 2), cos, sin),
        lambda q, k, cos, sin: [rope(x.transpose(1, 2), cos[..., :64], sin[..., :64]) for x in (q, k)],
        normal((1, TOKENS, 32, 128), (1, TOKENS, 8, 128), (1, TOKENS, 128), (1, TOKENS, 128)),
    )
    yield from trained(
        "fla L2 norm",
        fla("modules.norm.l2norm").l2norm,
        lambda x: functional.normalize(x, dim=-1),
        normal((65536, 128)),
    )
    yield Pair(
        "fla gated RMSNorm",
        lambda x, gate, weight: fla("modules.norm.fused_norm_gate").rms_norm_gated(x, gate, weight, None),
        lambda x, gate, weight: swiglu(gate, rms_norm(x, weight)),
        normal((65536, 128), (65536, 128), (128,)),
    )
    yield Pair(
        "fla causal convolution",
        lambda x, weight: fla("modules.causal_conv1d").causal_conv1d(x, weight, activation="silu"),
        causal_convolution,
        normal((1, *rows), (HIDDEN, 4)),
    )
    yield Pair("fla attention", fla("ops.attn").parallel_attn, causal_attention, normal(*[(1, TOKENS, 8, 128)] * 3))
    rule, kda = fla("ops.gated_delta_rule"), fla("ops.kda")
    yield from trained(
        "fla gated delta rule", rule.chunk_gated_delta_rule, rule.naive_chunk_gated_delta_rule, delta_rule_inputs
    )
    yield Pair("fla KDA", kda.chunk_kda, kda.naive_chunk_kda, lambda: delta_rule_inputs(128))
    yield Pair("vllm-ascend RMSNorm", vllm("batch_invariant.rmsnorm").rms_norm, rms_norm, normal(rows, row))
    yield Pair("vllm-ascend L2 norm", vllm("fla.l2norm").l2norm_fwd, functional.normalize, normal((65536, 128)))
    yield Pair(
        "vllm-ascend SwiGLU",
        lambda x: vllm("activation.swiglu_quant").swiglu_quant(x, torch.tensor([TOKENS]), 1, need_quant=False),
        lambda x: swiglu(*x.chunk(2, -1)),
        normal((TOKENS, 3072)),
    )
    yield Pair(
        "vllm-ascend RoPE",
        vllm("rope").rope_forward_triton,
        lambda q, k, cos, sin: [rope(x, cos, sin) for x in (q, k)],
        normal((TOKENS, 32, 128), (TOKENS, 8, 128), (TOKENS, 1, 64), (TOKENS, 1, 64)),
    )
    yield Pair(
        "vllm-ascend matmul",
        vllm("batch_invariant.matmul").matmul_persistent,
        lambda a, b: (a.float() @ b.float()).to(dtype) if widens else a @ b,
        normal((512, HIDDEN), (HIDDEN, 2048)),
    )


@kw.kernel
def own_layer_norm(x: kw.In, weight: kw.In, bias: kw.In, y: kw.Out) -> None:
    for i in kw.parallel(0, x.shape[0], 8):
        rows = x[i : i + 8].astype(kw.float32)
        centred = rows - rows.mean(axis=1, keepdims=True)
        y[i : i + 8] = centred * kw.rsqrt((centred * centred).mean(axis=1, keepdims=True) + 1e-5) * weight[:] + bias[:]


@kw.kernel
def own_attention(q: kw.In, k: kw.In, v: kw.In, out: kw.Out) -> None:
    heads, length, d = q.shape
    for h in range(heads):
        for queries in kw.tiles(length, 128):
            query = q[h, queries]
            peak, mass, total = kw.full((queries, 1), -math.inf), kw.zeros((queries, 1)), kw.zeros((queries, d))
            for keys in kw.tiles(queries.stop, 128):
                scores = (query @ k[h, keys].T) * d**-0.5
                scores = kw.where(queries.indices[:, None] >= keys.indices, scores, -math.inf)
                before, peak = peak, kw.maximum(peak, scores.max(axis=1, keepdims=True))
                weights, decay = kw.exp(scores - peak), kw.exp(before - peak)
                mass = mass * decay + weights.sum(axis=1, keepdims=True)
                total = total * decay + weights.astype(v.dtype) @ v[h, keys]
            out[h, queries] = total / mass


def gpu_style_kernels(dtype: torch.dtype) -> Iterator[Pair]:
    def pair(name: str, theirs: Function, own: Function, *shapes: Sequence[int]) -> Pair:
        def launch(*inputs: Tensor) -> Tensor:
            own(*inputs, output := torch.empty_like(inputs[0]))
            return output

        return Pair(name, theirs, launch, lambda: [torch.randn(shape, dtype=dtype) for shape in shapes])

    square, rows, row = (2048, 2048), (TOKENS, HIDDEN), (HIDDEN,)
    yield pair("matmul", triton_kernels.matmul, simple_kernels.gemm, square, square)
    yield pair("matmul with block pointers", triton_kernels.block_matmul, simple_kernels.gemm, square, square)
    yield pair("softmax", triton_kernels.softmax, simple_kernels.softmax, rows)
    yield pair("layer norm", triton_kernels.layer_norm, own_layer_norm, rows, row, row)
    yield pair("flash attention", triton_kernels.attention, own_attention, *[(8, TOKENS, 128)] * 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="PATTERN")
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], default="bfloat16")
    parser.add_argument("--seconds", type=float, default=1, help="for each row")
    options = parser.parse_args()
    kernwright.triton.activate()
    for peer, pairs in ("eager PyTorch", real_kernels), ("our language", gpu_style_kernels):
        if chosen := [pair for pair in pairs(getattr(torch, options.dtype)) if re.search(options.only, pair.name)]:
            print(f"\n| {options.dtype} | Triton, ms | {peer}, ms | speedup |\n|---|---|---|---|")
            ratios = [speedup(pair, options.seconds) for pair in chosen]
            print(
                f"\nGeometric mean of {len(ratios)}: {statistics.geometric_mean(ratios):.2f}. Worst: {min(ratios):.2f}."
            )
    x, y, out = torch.ones(3, 16)
    times = timeit.repeat(lambda: triton_kernels.add_kernel[(1,)](x, y, out, 16, BLOCK=16), number=2000, repeat=20)
    print(f"\nA cached launch takes {min(times) / 2000 * 1e6:.1f} µs in all.")


if __name__ == "__main__":
    main()
