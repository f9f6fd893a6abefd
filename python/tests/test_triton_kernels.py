"""Kernels as they are written for a GPU, at sizes that no block divides, against PyTorch in double precision."""

import pytest

import kernwright.triton

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

from bench.frontend import triton_kernels  # noqa: E402


@pytest.fixture(autouse=True)
def _activated(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    kernwright.triton.activate()
    torch.manual_seed(0)


def assert_close(result, expected):
    torch.testing.assert_close(result.double(), expected, rtol=1e-4, atol=1e-4 * float(expected.abs().max()))


@pytest.mark.parametrize("matmul", [triton_kernels.matmul, triton_kernels.block_matmul])
@pytest.mark.parametrize(("m", "n", "k"), [(3, 300, 70), (130, 129, 4200), (257, 5, 7)])
@pytest.mark.parametrize("transposed", [False, True])
def test_matmul(matmul, m, n, k, transposed):
    if matmul is triton_kernels.block_matmul and not triton.__version__.startswith("3.8."):
        pytest.skip("Triton 3.9 has no block pointers")
    a, b = torch.randn(m, k + 3)[:, :k], torch.randn(n, k).T if transposed else torch.randn(k, n)
    assert_close(matmul(a, b), a.double() @ b.double())


@pytest.mark.parametrize("n", [3, 64, 1000])
def test_softmax_and_layer_norm(n):
    x, weight, bias, upstream = (torch.randn(shape) for shape in [(70, n), n, n, (70, n)])
    assert_close(triton_kernels.softmax(x), x.double().softmax(1))
    leaves = [tensor.double().requires_grad_() for tensor in (x, weight, bias)]
    expected = torch.nn.functional.layer_norm(leaves[0], (n,), *leaves[1:])
    result, means, scales = triton_kernels.layer_norm(x, weight, bias)
    assert_close(result, expected.detach())
    gradients = triton_kernels.layer_norm_backward(upstream, x, weight, means, scales)
    for gradient, wanted in zip(gradients, torch.autograd.grad(expected, leaves, upstream.double()), strict=True):
        assert_close(gradient, wanted)


@pytest.mark.parametrize("length", [5, 200])
def test_attention(length):
    qkv = torch.randn(3, 2, length, 32)
    expected = torch.nn.functional.scaled_dot_product_attention(*qkv.double(), is_causal=True)
    assert_close(triton_kernels.attention(*qkv), expected)
