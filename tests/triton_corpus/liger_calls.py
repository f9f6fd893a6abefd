"""Calls of liger-kernel. No size is a power of two, so that masks matter."""

import torch
from torch.nn import functional

from .calls import Call, decay, fraction, integers, normal
from .transformer import TRAINING_STEP, linear_cross_entropy, rms_norm, rope, swiglu

ROWS, WIDTH, CLASSES = 37, 200, 1000
x, weight, labels = normal(ROWS, WIDTH), normal(WIDTH), integers(CLASSES, ROWS)
logits, head = normal(ROWS, CLASSES), normal(CLASSES, WIDTH, scale=0.1)
probabilities, log_probabilities = logits.then(lambda it: it.softmax(-1)), logits.then(lambda it: it.log_softmax(-1))
heads, angles = normal(2, 3, 19, 48), normal(1, 19, 24).then(lambda it: it.repeat(1, 1, 2)).fixed


def liger(name, *positional, **named):
    return Call(f"liger_kernel.transformers.functional:liger_{name}", *positional, **named)


def op(name, *positional, **named):
    return Call(f"liger_kernel.ops.{name}.apply", *positional, **named)


def group_norm(x, weight, bias, channels, groups, eps):
    return functional.group_norm(x, groups, weight, bias, eps)


def linear_kl_div(x, head, target):
    return functional.kl_div((x @ head.T).log_softmax(-1), target, reduction="batchmean")


def linear_jsd(x, head, teacher, teacher_head):
    both = (x @ head.T).softmax(-1), (teacher @ teacher_head.T).softmax(-1)
    return sum((it * (it / (sum(both) / 2)).log()).sum() for it in both) / 2 / len(x)


def llama4_rope(q, k, angles):
    from liger_kernel.ops.llama4_rope import LigerLlama4RopeFunction

    return LigerLlama4RopeFunction.apply(q, k, torch.polar(torch.ones_like(angles), angles))


def grpo_loss(logits, tokens, advantages, **options):
    from liger_kernel.transformers.grpo_loss import triton_grpo_loss

    old = -torch.rand(tokens.shape) - 6
    return triton_grpo_loss(logits, old, old + 0.1, tokens, advantages, torch.ones_like(tokens), **options)[0]


def experts(x, gate_up, down, scores):
    from liger_kernel.ops.fused_moe import LigerFusedMoEFunction

    weights, chosen = scores.softmax(-1).topk(2)
    return LigerFusedMoEFunction.apply(x, gate_up, down, chosen.int(), weights)


def experts_by_torch(x, gate_up, down, scores):
    weights, chosen = scores.softmax(-1).topk(2)
    gate, up = torch.einsum("th,tkih->tki", x, gate_up[chosen]).chunk(2, -1)
    return torch.einsum("tki,tkhi,tk->th", functional.silu(gate) * up, down[chosen], weights)


streams, mixing = normal(2, 9, 4, 40), fraction(2, 9, 4)
scalar = fraction(1).then(torch.squeeze)
CALLS = {
    "a transformer's training step": TRAINING_STEP,
    "rms_norm": liger("rms_norm", x, weight, 1e-6, reference=rms_norm),
    "rms_norm, many short rows": liger("rms_norm", normal(33_000, 24), normal(24), 1e-6, reference=rms_norm),
    "layer_norm": liger(
        "layer_norm",
        x,
        weight,
        weight,
        1e-6,
        reference=lambda x, w, b, eps: functional.layer_norm(x, w.shape, w, b, eps),
    ),
    "group_norm": liger("group_norm", normal(3, 6, 50), normal(6), normal(6), 6, 3, 1e-6, reference=group_norm),
    "fused_add_rms_norm": liger(
        "fused_add_rms_norm", x, x, weight, 1e-6, reference=lambda x, r, w, eps: (rms_norm(x + r, w, eps), x + r)
    ),
    "modulated_rms_norm": liger("modulated_rms_norm", x, weight, x, x),
    "poly_norm": liger("poly_norm", x, normal(3), scalar),
    "dyt": liger(
        "dyt", x, normal(1), weight, weight, backward=False, reference=lambda x, a, g, b: g * (a * x).tanh() + b
    ),
    "swiglu": liger("swiglu", x, x, reference=swiglu),
    "geglu": liger("geglu", x, x, reference=lambda a, b: functional.gelu(a, approximate="tanh") * b),
    "relu_squared": liger("relu_squared", x, reference=lambda x: x.relu().square()),
    "softmax": liger("softmax", x, reference=lambda x: x.softmax(-1)),
    "sparsemax": liger("sparsemax", x),
    "rope": liger("rope", heads, heads, angles.then(torch.cos), angles.then(torch.sin), reference=rope),
    "qwen2vl_mrope": liger("qwen2vl_mrope", heads, heads, *[normal(3, 2, 19, 48).fixed] * 2, [8, 10, 6]),
    "llama4_rope": Call(llama4_rope, normal(2, 19, 3, 48), normal(2, 19, 3, 48), normal(19, 24).fixed),
    "cross_entropy": liger("cross_entropy", logits, labels, reference=functional.cross_entropy),
    "cross_entropy, smoothed": liger(
        "cross_entropy",
        logits,
        labels,
        fraction(CLASSES).fixed,
        label_smoothing=0.1,
        reference=functional.cross_entropy,
    ),
    "fused_linear_cross_entropy": liger("fused_linear_cross_entropy", x, head, labels, reference=linear_cross_entropy),
    "kl_div": liger(
        "kl_div", log_probabilities, probabilities.fixed, reduction="batchmean", reference=functional.kl_div
    ),
    "jsd": liger("jsd", log_probabilities, log_probabilities.fixed),
    "tvd": liger(
        "tvd", probabilities, probabilities.fixed, reduction="sum", reference=lambda p, q, **_: (p - q).abs().sum() / 2
    ),
    "fused_linear_jsd": liger("fused_linear_jsd", x, head, x.fixed, head.fixed, reference=linear_jsd),
    "fused_linear_kl_div": liger("fused_linear_kl_div", x, head, probabilities.fixed, reference=linear_kl_div),
    "grpo_loss": Call(grpo_loss, normal(2, 8, CLASSES), integers(CLASSES, 2, 7), normal(2).fixed),
    "grpo_loss, by sequence": Call(
        grpo_loss, normal(2, 8, CLASSES), integers(CLASSES, 2, 7), normal(2).fixed, importance_sampling_level="sequence"
    ),
    "embedding": op(
        "experimental.embedding:LigerEmbeddingFunction", head, integers(50, ROWS), reference=lambda table, at: table[at]
    ),
    "multi_token_attention": liger("multi_token_attention", normal(2, 3, 21, 21), normal(3, 3, 3, 3), padding=1),
    "neighborhood_attention": liger("fused_neighborhood_attention", *[normal(1, 2, 50, 24)] * 3),
    "attn_res": liger("attn_res", normal(3, 2, 9, WIDTH), normal(WIDTH, scale=0.1), weight),
    "mhc_coeffs": liger(
        "mhc_coeffs", streams, normal(160, 24, scale=0.1), decay(24), scalar, scalar, scalar, allow_fp32=True
    ),
    "mhc_pre": liger("mhc_pre", streams, mixing, reference=lambda x, mixing: (x * mixing[..., None]).sum(-2)),
    "mhc_post_res": liger("mhc_post_res", streams, normal(2, 9, 40), mixing, fraction(2, 9, 4, 4)),
    "fused_moe": Call(
        experts,
        normal(ROWS, 96),
        normal(4, 160, 96, scale=0.1),
        normal(4, 96, 80, scale=0.1),
        normal(ROWS, 4),
        reference=experts_by_torch,
    ),
}
