"""A training step of a small Llama, with Liger's kernels or with PyTorch's operators."""

import importlib
from types import SimpleNamespace

import torch
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map

from .calls import Call, integers, normal

LAYERS, WIDTH, HEADS, INNER, VOCABULARY, BATCH, LENGTH = 2, 96, 3, 200, 500, 2, 37


def rope(q, k, cos, sin):
    return [it * cos + torch.cat([-it.chunk(2, -1)[1], it.chunk(2, -1)[0]], -1) * sin for it in (q, k)]


def rms_norm(x, weight, eps):
    return functional.rms_norm(x, weight.shape, weight, eps)


def swiglu(gate, up):
    return functional.silu(gate) * up


def linear_cross_entropy(x, head, labels):
    return functional.cross_entropy(x @ head.T, labels)


EAGER = SimpleNamespace(
    liger_rope=rope, liger_rms_norm=rms_norm, liger_swiglu=swiglu, liger_fused_linear_cross_entropy=linear_cross_entropy
)


def loss_of(ops, tokens, embedding, last_norm, layers):
    angles = torch.outer(torch.arange(LENGTH), 10_000 ** -torch.linspace(0, 1, WIDTH // HEADS // 2)).repeat(1, 1, 2)
    x = embedding[tokens[:, :-1]]
    for norm, projections, output, second_norm, gate, up, down in layers:
        normed = ops.liger_rms_norm(x, norm, 1e-6)
        q, k, v = ((normed @ weight).unflatten(-1, (HEADS, -1)).transpose(1, 2) for weight in projections)
        q, k = ops.liger_rope(q, k, angles.cos(), angles.sin())
        x = x + functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2) @ output
        normed = ops.liger_rms_norm(x, second_norm, 1e-6)
        x = x + ops.liger_swiglu(normed @ gate, normed @ up) @ down
    x = ops.liger_rms_norm(x, last_norm, 1e-6).flatten(0, 1)
    return ops.liger_fused_linear_cross_entropy(x, embedding, tokens[:, 1:].flatten())


def step(ops, tokens, *weights):
    """The loss, whose gradients the caller compares, and the loss after a step down them."""
    stepped = tree_map(lambda weight: weight.detach().clone().requires_grad_(), weights)
    before = loss_of(ops, tokens, *stepped)
    before.backward()
    torch.optim.SGD(tree_leaves(stepped), lr=0.1).step()
    after = loss_of(ops, tokens, *stepped).detach()
    assert after < before
    return loss_of(ops, tokens, *weights), after


gain, square, wide = normal(WIDTH), normal(WIDTH, WIDTH, scale=0.1), normal(WIDTH, INNER, scale=0.1)
TRAINING_STEP = Call(
    lambda *arguments: step(importlib.import_module("liger_kernel.transformers.functional"), *arguments),
    integers(VOCABULARY, BATCH, LENGTH + 1),
    normal(VOCABULARY, WIDTH, scale=0.1),
    gain,
    [[gain, [square] * 3, square, gain, wide, wide, normal(INNER, WIDTH, scale=0.1)]] * LAYERS,
    reference=lambda *arguments: step(EAGER, *arguments),
    tolerance=1e-4,
)
