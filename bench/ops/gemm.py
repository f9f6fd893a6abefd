"""The matmul operator at the shapes of a language model's layers."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import kernwright as kw
from bench import onednn
from bench.method import Case
from bench.ours import Kernwright, Launch, type_name

ROWS = (1, 4, 16, 64, 512, 2048)
WEIGHT_SHAPES = ((4096, 4096), (1536, 7168), (7168, 2048))
TYPES = (torch.float32, torch.bfloat16, torch.float16, torch.int8)
# How the weights are held: [n, k] as a linear layer has them, [k, n], or prepacked on both sides.
FORMS = ("nk", "kn", "prepacked")
ROTATED_BYTES = 192 << 20
MOST_ROWS_ROTATED = 64
# A formulation this much slower than the best, once the product is bound by arithmetic, would take minutes further on.
LEFT_BEHIND, BOUND_BY_ARITHMETIC = 4, 64

# From a [m, k] and b [k, n], a launch. Whatever it does at once is preparation, which is not timed.
Formulation = Callable[[Tensor, Tensor], Launch]


def result_for(a: Tensor, b: Tensor) -> Tensor:
    return torch.empty(a.shape[0], b.shape[1], dtype=torch.int32 if a.dtype == torch.int8 else a.dtype)


def pytorch(a: Tensor, b: Tensor) -> Launch:
    return partial(torch._int_mm if a.dtype == torch.int8 else torch.mm, a, b, out=result_for(a, b))


def pytorch_vector(a: Tensor, b: Tensor) -> Launch:
    return partial(torch.mv, b.T, a[0], out=result_for(a, b)[0])


def mkl_packed(a: Tensor, b: Tensor) -> Launch:
    weights = b.T.contiguous()
    packed = torch.ops.mkl._mkl_reorder_linear_weight(weights, len(a))
    return partial(torch.ops.mkl._mkl_linear, a, packed, weights, None, len(a))


def onednn_product(a: Tensor, b: Tensor, prepack: bool, inner_product: bool) -> Launch:
    out = result_for(a, b)
    run = onednn.product(a, b, out, prepack, inner_product)

    def launch(_keep_alive: object = (a, b)) -> Tensor:
        run()
        return out

    return launch


def by_way_of_float32(formulation: Formulation, prepack: bool, a: Tensor, b: Tensor) -> Launch:
    wide_a, wide_b, out = a.float(), b.float(), result_for(a, b)
    wide = formulation(wide_a, wide_b)

    def launch() -> Tensor:
        wide_a.copy_(a)
        if not prepack:
            wide_b.copy_(b)
        return out.copy_(wide())

    return launch


def formulations(dtype: torch.dtype, rows: int, prepack: bool) -> dict[str, Formulation]:
    forms: dict[str, Formulation] = {
        "PyTorch mm": pytorch,
        "oneDNN matmul": partial(onednn_product, prepack=False, inner_product=False),
        "oneDNN inner product": partial(onednn_product, prepack=False, inner_product=True),
    }
    if prepack:
        forms["oneDNN matmul, packed"] = partial(onednn_product, prepack=True, inner_product=False)
        forms["oneDNN inner product, packed"] = partial(onednn_product, prepack=True, inner_product=True)
    wide = forms | ({"PyTorch's packed MKL": mkl_packed} if prepack and torch.backends.mkl.is_available() else {})
    if rows == 1 and dtype != torch.int8:
        forms["PyTorch mv"] = pytorch_vector
    if dtype == torch.float32:
        return forms | wide
    return forms | {f"{name}, float32": partial(by_way_of_float32, form, prepack) for name, form in wide.items()}


def random_matrix(rows: int, columns: int, dtype: torch.dtype, limit: int) -> Tensor:
    if dtype == torch.int8:
        return torch.randint(-limit, limit + 1, (rows, columns), dtype=dtype)
    return torch.randn(rows, columns).to(dtype)


def layer(kernwright: Kernwright, form: str, a: Tensor, weights: list[Tensor], skipped: set[str]) -> Case:
    (m, k), n, prepack = a.shape, weights[0].shape[1], form == "prepacked"
    peers = {}
    for name, formulation in formulations(a.dtype, m, prepack).items():
        with contextlib.suppress(onednn.UnsupportedError):
            if name not in skipped:
                peers[name] = [formulation(a, b) for b in weights]
    return Case(
        name=f"{type_name(a.dtype)} {m} x {n} x {k}",
        ours=[kernwright.operator("matmul", {"a": a, "b": kw.prepack(b) if prepack else b}) for b in weights],
        peers=peers,
        flops=2 * m * n * k,
        traffic=a.nbytes + weights[0].nbytes + result_for(a, weights[0]).nbytes,
        dtype=a.dtype,
        tolerance=0.02 if a.dtype.itemsize == 2 else 1e-5,
    )


def layers(form: str, kernwright: Kernwright) -> Iterator[Case]:
    for dtype in TYPES:
        skipped: set[str] = set()
        for m, (n, k) in itertools.product(ROWS, WEIGHT_SHAPES):
            # Without VNNI the peers' int8 sums saturate unless the weights keep to 7 bits.
            b = random_matrix(k, n, dtype, 63) if form == "kn" else random_matrix(n, k, dtype, 63).T
            copies = ROTATED_BYTES // b.nbytes + 1 if m <= MOST_ROWS_ROTATED else 1
            case = layer(kernwright, form, random_matrix(m, k, dtype, 127), [b.clone() for _ in range(copies)], skipped)
            yield case
            case.ours, case.peers = [], {}  # two cases' copies of int8 weights, widened for each peer, exceed 20 GB
            if m >= BOUND_BY_ARITHMETIC:
                fastest = min(case.peer_times.values())
                skipped |= {name for name, time in case.peer_times.items() if time > LEFT_BEHIND * fastest}
