"""Selected attention at DeepSeek's sizes, and the ways to write it in PyTorch."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from bench import inductor
from bench.method import Case
from bench.ours import Kernwright, Launch, type_name

HEADS, LATENT, ROTARY = 128, 512, 64
LENGTH, BLOCK, PAGE = 8192, 64, 128
FRONT, NEAR, TOPK = 1, 2, 16
SCALE = (LATENT + ROTARY) ** -0.5
INPUT_SETS = 4
OUR_OPERATOR = "our own operator"

# q, q_rope, the two caches as [blocks, BLOCK, width], and each sequence's physical blocks.
Formulation = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]


def gather(cache: Tensor, blocks: Tensor, dtype: torch.dtype) -> Tensor:
    return cache.index_select(0, blocks.flatten()).view(*blocks.shape[:-1], TOPK * BLOCK, -1).to(dtype)


def with_matmul(dtype: torch.dtype, q: Tensor, q_rope: Tensor, kv: Tensor, rope: Tensor, blocks: Tensor) -> Tensor:
    values = gather(kv, blocks, dtype)
    scores = q_rope.to(dtype) @ gather(rope, blocks, dtype).mT
    scores.baddbmm_(q.to(dtype), values.mT, beta=SCALE, alpha=SCALE)
    return (scores.softmax(-1) @ values).float()


def with_sdpa(dtype: torch.dtype, q: Tensor, q_rope: Tensor, kv: Tensor, rope: Tensor, blocks: Tensor) -> Tensor:
    # The fused CPU kernel needs values as wide as keys. Heads take the place of query positions.
    keys = torch.cat([gather(kv, blocks, kv.dtype), gather(rope, blocks, kv.dtype)], -1).to(dtype)[:, None]
    query = torch.cat([q, q_rope], -1).to(dtype)[:, None]
    return functional.scaled_dot_product_attention(query, keys, keys, scale=SCALE)[..., :LATENT].float()


def with_onednn(dtype: torch.dtype, q: Tensor, q_rope: Tensor, kv: Tensor, rope: Tensor, blocks: Tensor) -> Tensor:
    """For one sequence. PyTorch sends float32 products to its BLAS, which oneDNN beats on some CPUs."""

    def linear(x: Tensor, weight: Tensor) -> Tensor:
        product: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")
        return product

    values = gather(kv, blocks[0], dtype)
    scores = linear(q[0].to(dtype).mul(SCALE), values)
    scores += linear(q_rope[0].to(dtype).mul(SCALE), gather(rope, blocks[0], dtype))
    return linear(scores.softmax(-1), values.T).float()[None]


def sequence_by_sequence(formulation: Formulation) -> Formulation:
    """Keeps each sequence's keys in the caches between the two products."""

    def run(q: Tensor, q_rope: Tensor, kv: Tensor, rope: Tensor, blocks: Tensor) -> Tensor:
        parts = zip(q.split(1), q_rope.split(1), blocks.split(1), strict=True)
        return torch.cat([formulation(query, rotary, kv, rope, chosen) for query, rotary, chosen in parts])

    return run


def formulations(dtype: torch.dtype) -> dict[str, Formulation]:
    found: dict[str, Formulation] = {}
    for compute in (torch.float32, dtype):
        for name, function in (("matmul", with_matmul), ("sdpa", with_sdpa)):
            found[f"{name}, {type_name(compute)}"] = partial(function, compute)
            found[f"{name} by sequence, {type_name(compute)}"] = sequence_by_sequence(partial(function, compute))
    if torch.backends.mkldnn.is_available():
        found["oneDNN by sequence, float32"] = sequence_by_sequence(partial(with_onednn, torch.float32))
    found["torch.compile, float32"] = inductor.compiled(partial(with_matmul, torch.float32))
    found["torch.compile by sequence, float32"] = sequence_by_sequence(found["torch.compile, float32"])
    if torch.cpu._is_avx512_bf16_supported():
        found[f"torch.compile, {type_name(dtype)}"] = inductor.compiled(partial(with_matmul, dtype))
    return found


def selected_attention(kernwright: Kernwright, batch: int, dtype: torch.dtype, traced: str = "") -> Case:
    """With the IR text of PyPTO's source, that takes our side, and our operator joins the peers."""

    def uniform(*shape: int) -> Tensor:
        return (torch.rand(shape) * 2 - 1).to(dtype)

    blocks = LENGTH // BLOCK
    q, q_rope = uniform(batch, 1, HEADS, LATENT), uniform(batch, 1, HEADS, ROTARY)
    kv, rope = uniform(batch * LENGTH, LATENT), uniform(batch * LENGTH, ROTARY)
    table = torch.randperm(batch * LENGTH // PAGE).view(batch, -1)
    fixed = torch.tensor([*range(FRONT), *range(blocks - NEAR, blocks)]).expand(batch, -1)

    ours, pypto, peer_inputs = [], [], []
    for _ in range(INPUT_SETS):
        indices = torch.rand(batch, blocks - FRONT - NEAR).argsort()[:, : TOPK - FRONT - NEAR] + FRONT
        inputs = {
            "q": q,
            "q_rope": q_rope,
            "kv_cache": kv,
            "rope_cache": rope,
            "indices": indices[:, None].int(),
            "seq_lens": torch.full((batch,), LENGTH, dtype=torch.int32),
            "block_table": table.int(),
        }
        ours.append(kernwright.operator("selected_attention", inputs))
        if traced:
            tensors = [inputs[name] for name in ("indices", "kv_cache", "rope_cache", "seq_lens", "block_table")]
            rows = [q.view(-1, LATENT), q_rope.view(-1, ROTARY), torch.empty(q.shape)]
            pypto.append(kernwright.kernel(traced, tensors + rows))
        # The peer is handed its physical blocks for free, and masks nothing.
        tokens = torch.cat([fixed, indices], 1) * BLOCK
        physical = (table.gather(1, tokens // PAGE) * PAGE + tokens % PAGE) // BLOCK
        peer_inputs.append((q[:, 0], q_rope[:, 0], kv.view(-1, BLOCK, LATENT), rope.view(-1, BLOCK, ROTARY), physical))

    keys = TOPK * BLOCK
    peers: dict[str, Sequence[Launch]] = {
        name: [partial(run, *args) for args in peer_inputs] for name, run in formulations(dtype).items()
    }
    return Case(
        name=f"selected attention, {batch} x {LENGTH}, {type_name(dtype)}",
        ours=pypto or ours,
        peers=(peers | {OUR_OPERATOR: ours}) if traced else peers,
        flops=2 * batch * HEADS * keys * (2 * LATENT + ROTARY),
        traffic=batch * ((keys + HEADS) * (LATENT + ROTARY) * dtype.itemsize + HEADS * LATENT * 4),
        dtype=dtype,
        tolerance=0.03,
    )


def pypto_source(kernwright: Kernwright) -> Iterator[Case]:
    program = Path(__file__).parents[2] / "build/bin/pypto_selected_attention"
    if not program.exists():
        print("Skipping PyPTO's source: KERNWRIGHT_PYPTO_SOURCE was not given to the build.", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernel"
        subprocess.run([program, "--save-kernel", path], check=True, stdout=subprocess.DEVNULL)
        traced = path.read_text(encoding="utf-8")
    for against_ours in (False, True):
        case = selected_attention(kernwright, 8, torch.bfloat16, traced)
        peers = {name: launches for name, launches in case.peers.items() if (name == OUR_OPERATOR) == against_ours}
        yield replace(case, name=f"PyPTO's {case.name}", peers=peers)
