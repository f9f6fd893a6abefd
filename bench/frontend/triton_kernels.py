"""Kernels in Triton as they are written for a GPU, with a GPU's block sizes, and the functions that launch them."""

# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls, allow-untyped-decorators
# ruff: noqa: ANN001, ANN201

import torch
import triton
import triton.language as tl


@triton.jit
def add_kernel(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    tl.store(out + at, tl.load(x + at, mask=inside) + tl.load(y + at, mask=inside), mask=inside)


def add(x, y):
    out = torch.empty_like(x)
    add_kernel[(triton.cdiv(x.numel(), 1024),)](x, y, out, x.numel(), BLOCK=1024)
    return out


@triton.jit
def softmax_kernel(x, out, x_stride, out_stride, n, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * x_stride + columns, mask=columns < n, other=float("-inf")).to(tl.float32)
    powers = tl.exp(values - tl.max(values, 0))
    tl.store(out + row * out_stride + columns, powers / tl.sum(powers, 0), mask=columns < n)


def softmax(x):
    out, (rows, n) = torch.empty_like(x), x.shape
    softmax_kernel[(rows,)](x, out, x.stride(0), out.stride(0), n, BLOCK=triton.next_power_of_2(n), num_warps=8)
    return out


@triton.jit
def layer_norm_kernel(x, weight, bias, out, means, scales, stride, n, eps, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside = columns < n
    values = tl.load(x + row * stride + columns, mask=inside, other=0.0).to(tl.float32)
    mean = tl.sum(values, 0) / n
    centred = tl.where(inside, values - mean, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 0) / n + eps)
    tl.store(means + row, mean)
    tl.store(scales + row, scale)
    result = centred * scale * tl.load(weight + columns, mask=inside) + tl.load(bias + columns, mask=inside)
    tl.store(out + row * stride + columns, result, mask=inside)


def layer_norm(x, weight, bias, eps=1e-5):
    """Also gives each row's mean and scale, for the backward pass."""
    out, (rows, n) = torch.empty_like(x), x.shape
    means, scales = torch.empty(rows), torch.empty(rows)
    layer_norm_kernel[(rows,)](x, weight, bias, out, means, scales, x.stride(0), n, eps, triton.next_power_of_2(n))
    return out, means, scales


@triton.jit
def layer_norm_backward_kernel(
    dy, x, weight, means, scales, dx, dweight, dbias, stride, rows, n, ROWS: tl.constexpr, BLOCK: tl.constexpr
):
    first, columns = tl.program_id(0) * ROWS, tl.arange(0, BLOCK)
    inside = columns < n
    gain = tl.load(weight + columns, mask=inside, other=0.0).to(tl.float32)
    weight_sum, bias_sum = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for row in range(first, tl.minimum(first + ROWS, rows)):
        at, scale = row * stride + columns, tl.load(scales + row)
        upstream = tl.load(dy + at, mask=inside, other=0.0).to(tl.float32)
        normal = (tl.load(x + at, mask=inside, other=0.0).to(tl.float32) - tl.load(means + row)) * scale
        scaled = upstream * gain
        tl.store(dx + at, (scaled - (normal * tl.sum(normal * scaled, 0) + tl.sum(scaled, 0)) / n) * scale, mask=inside)
        weight_sum += upstream * normal
        bias_sum += upstream
    tl.atomic_add(dweight + columns, weight_sum, mask=inside)
    tl.atomic_add(dbias + columns, bias_sum, mask=inside)


def layer_norm_backward(dy, x, weight, means, scales):
    dx, (rows, n) = torch.empty_like(x), x.shape
    dweight, dbias = torch.zeros(n), torch.zeros(n)
    layer_norm_backward_kernel[(triton.cdiv(rows, 32),)](
        dy, x, weight, means, scales, dx, dweight, dbias, x.stride(0), rows, n, 32, triton.next_power_of_2(n)
    )
    return dx, dweight, dbias


@triton.jit
def matmul_kernel(
    a, b, c, M, N, K, a_m, a_k, b_k, b_n, c_m, c_n,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr,
):  # fmt: skip
    # Programs go down GROUP blocks of rows before they move right, so that neighbours share their operands.
    per_group = GROUP * tl.cdiv(N, BN)
    top = tl.program_id(0) // per_group * GROUP
    height = tl.minimum(tl.cdiv(M, BM) - top, GROUP)
    within = tl.program_id(0) % per_group
    rows = (top + within % height) * BM + tl.arange(0, BM)
    columns = within // height * BN + tl.arange(0, BN)
    depth = tl.arange(0, BK)
    left = a + (rows % M)[:, None] * a_m + depth[None, :] * a_k
    right = b + depth[:, None] * b_k + (columns % N)[None, :] * b_n
    total = tl.zeros((BM, BN), tl.float32)
    for step in range(tl.cdiv(K, BK)):
        inside = depth < K - step * BK
        x, y = tl.load(left, mask=inside[None, :], other=0.0), tl.load(right, mask=inside[:, None], other=0.0)
        total = tl.dot(x, y, total)
        left += BK * a_k
        right += BK * b_k
    inside = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(c + rows[:, None] * c_m + columns[None, :] * c_n, total.to(c.dtype.element_ty), mask=inside)


def matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty(m, n, dtype=a.dtype)
    grid = (triton.cdiv(m, 128) * triton.cdiv(n, 128),)
    matmul_kernel[grid](a, b, c, m, n, k, *a.stride(), *b.stride(), *c.stride(), BM=128, BN=128, BK=32, GROUP=8)
    return c


@triton.jit
def block_matmul_kernel(
    a, b, c, M, N, K, a_m, a_k, b_k, b_n, c_m, c_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    top, edge = tl.program_id(0) * BM, tl.program_id(1) * BN
    left = tl.make_block_ptr(a, (M, K), (a_m, a_k), (top, 0), (BM, BK), (1, 0))
    right = tl.make_block_ptr(b, (K, N), (b_k, b_n), (0, edge), (BK, BN), (1, 0))
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(0, K, BK):
        x = tl.load(left, boundary_check=(0, 1), padding_option="zero")
        total += tl.dot(x, tl.load(right, boundary_check=(0, 1), padding_option="zero"))
        left, right = tl.advance(left, (0, BK)), tl.advance(right, (BK, 0))
    result = tl.make_block_ptr(c, (M, N), (c_m, c_n), (top, edge), (BM, BN), (1, 0))
    tl.store(result, total.to(c.dtype.element_ty), boundary_check=(0, 1))


def block_matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty(m, n, dtype=a.dtype)
    grid = triton.cdiv(m, 128), triton.cdiv(n, 256)
    block_matmul_kernel[grid](a, b, c, m, n, k, *a.stride(), *b.stride(), *c.stride(), BM=128, BN=256, BK=64)
    return c


@triton.jit
def attention_kernel(q, k, v, out, length, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    head = tl.program_id(1).to(tl.int64) * length * D
    rows, features = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D)
    at = head + rows[:, None] * D + features[None, :]
    queries = tl.load(q + at, mask=rows[:, None] < length, other=0.0)
    peak, mass = tl.full((BM,), float("-inf"), tl.float32), tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, D), tl.float32)
    for start in range(0, tl.minimum((tl.program_id(0) + 1) * BM, length), BN):
        columns = start + tl.arange(0, BN)
        block, inside = head + columns[:, None] * D + features[None, :], columns[:, None] < length
        scores = tl.dot(queries, tl.trans(tl.load(k + block, mask=inside, other=0.0))) * (scale * 1.44269504)
        scores = tl.where(rows[:, None] >= columns[None, :], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        mass = mass * decay + tl.sum(weights, 1)
        values = tl.load(v + block, mask=inside, other=0.0)
        total = tl.dot(weights.to(values.dtype), values, total * decay[:, None])
        peak = new_peak
    tl.store(out + at, (total / mass[:, None]).to(out.dtype.element_ty), mask=rows[:, None] < length)


def attention(q, k, v):
    """Causal, on contiguous tensors of [heads, length, features]."""
    out, (heads, length, features) = torch.empty_like(q), q.shape
    attention_kernel[triton.cdiv(length, 128), heads](q, k, v, out, length, features**-0.5, features, BM=128, BN=64)
    return out
