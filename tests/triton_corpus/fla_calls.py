"""Calls of fla-core. The length is no multiple of a chunk."""

import torch
from torch.nn import functional

from .calls import Call, decay, found, fraction, given, integers, normal, unit

T, H, D = 80, 2, 32
q, k, v = normal(1, T, H, D), unit(1, T, H, D), normal(1, T, H, D)
gate, gates, beta, betas = decay(1, T, H), decay(1, T, H, D), fraction(1, T, H), fraction(1, T, H, D)
state, small = normal(1, H, D, D), unit(1, T, H, D).then(lambda it: it / 4)
x, weight, tokens = normal(37, 200), normal(200), normal(2, 37, 72)
STATES = {"initial_state": state, "output_final_state": True}


def op(path, naive=None, **named):
    """Arguments go by name, because the naive forms take them in other orders."""
    package = path.split(":")[0]
    return Call(f"fla.ops.{path}", reference=naive and f"fla.ops.{package}:{naive}", **{"q": q, "k": k, "v": v} | named)


def recurrence(name, naive=None, recurrent_backward=False, package=None, **named):
    """The form in chunks, and the one that goes token by token."""
    package = package or name
    return {
        f"chunk_{name}": op(f"{package}:chunk_{name}", naive, **named),
        f"fused_recurrent_{name}": op(f"{package}:fused_recurrent_{name}", naive, backward=recurrent_backward, **named),
    }


def module(path, *positional, **named):
    return Call(f"fla.modules.{path}", *positional, **named)


def rwkv(name):
    return lambda q, **named: found(f"fla.ops.{name}")(r=q, **named)


def mesa_net(q, k, v, g, beta, lamb):
    """Triton's interpreter is no reference here: its results reach 1e10."""
    return found("fla.ops.mesa_net.naive:naive_mesa_net_exact")(q, k, v, g, lamb, beta)[0]


def convolution(x, weight, bias, activation):
    padded = functional.pad(x.mT, (weight.shape[1] - 1, 0))
    return functional.silu(functional.conv1d(padded, weight[:, None], bias, groups=len(weight))).mT


CALLS = {
    **recurrence("gated_delta_rule", "naive_recurrent_gated_delta_rule", g=gate, beta=beta, **STATES),
    **recurrence("kda", "naive_recurrent_kda", g=gates, beta=beta, **STATES),
    **recurrence("gdn2", "naive_recurrent_gdn2", g=gates, b=betas, w=betas, **STATES),
    **recurrence("comba", "naive_recurrent_comba", p=k, g=gate, beta=beta, **STATES),
    **recurrence("simple_gla", recurrent_backward=True, g=gate, **STATES),
    **recurrence("gsa", recurrent_backward=True, s=betas, g=gates),
    **recurrence("gated_oja_rule", v=k, gv=gates, beta=beta),
    **recurrence("gated_oja_rule2", "naive_recurrent_gated_oja_rule2", v=k, gv=gates, b=betas, c=betas),
    **recurrence("dplr_delta_rule", package="generalized_delta_rule", a=small, b=small, gk=gates),
    **recurrence("precond_gated_delta_rule", g=gate, beta=beta, g_atk=gate, beta_atk=beta),
    **recurrence("precond_kda", g=gates, beta=beta, g_atk=gate, beta_atk=beta),
    "gated_delta_rule, packed": op(
        "gated_delta_rule:chunk_gated_delta_rule",
        g=gate,
        beta=beta,
        cu_seqlens=given([0, 7, T], torch.int64),
        use_qk_l2norm_in_kernel=True,
    ),
    "fused_recurrent_delta_rule": op("delta_rule:fused_recurrent_delta_rule", beta=beta, **STATES),
    "chunk_gla": op("gla:chunk_gla", g=gates, **STATES),
    "fused_chunk_simple_gla": op("simple_gla:fused_chunk_simple_gla", g=gate),
    "parallel_simple_gla": op("simple_gla:parallel_simple_gla", g=gate),
    "chunk_abc": op("abc:chunk_abc", s=v),
    "fused_chunk_based": op("based:fused_chunk_based", q=normal(1, T, H, 16), k=unit(1, T, H, 16)),
    "parallel_based": op("based:parallel_based", q=normal(1, T, H, 16), k=unit(1, T, H, 16)),
    "parallel_rebased": op("rebased:parallel_rebased"),
    "chunk_iplr": op("generalized_delta_rule:chunk_iplr_delta_rule", a=small, b=small, backward=False),
    "fused_recurrent_iplr": op("generalized_delta_rule:fused_recurrent_iplr_delta_rule", a=small, b=small),
    "chunk_mesa_net": Call(
        "fla.ops.mesa_net:chunk_mesa_net", q, k, v, gate, beta, fraction(H, D), reference=mesa_net, tolerance=5e-3
    ),
    "chunk_ttt": op("ttt:chunk_ttt_linear", w=normal(H, D), b=normal(H, D), eta=normal(1, T, H, 1, scale=0.005)),
    "parallel_attn": op("attn:parallel_attn"),
    "forgetting_attn": op("forgetting_attn:parallel_forgetting_attn", "naive_forgetting_attn", g=gate),
    "stickbreaking_attn": op("stickbreaking_attn:parallel_stickbreaking_attn"),
    "wall_attn": op("wall_attn:parallel_wall_attn", g=gates),
    "path_attn": op("path_attn:parallel_path_attn", w=k, beta=beta, g=gate, tolerance=5e-3),
    "chunk_rwkv6": Call(rwkv("rwkv6:chunk_rwkv6"), q=q, k=k, v=v, w=gates, u=normal(H, D)),
    "fused_recurrent_rwkv6": Call(rwkv("rwkv6:fused_recurrent_rwkv6"), q=q, k=k, v=v, w=gates, u=normal(H, D)),
    "chunk_hgrn": Call("fla.ops.hgrn:chunk_hgrn", tokens, decay(2, 37, 72)),
    "fused_recurrent_hgrn": Call("fla.ops.hgrn:fused_recurrent_hgrn", tokens, decay(2, 37, 72)),
    "gdn_gate": Call(
        "fla.ops.gated_delta_rule:fused_gdn_gate", gate, normal(H), reference="fla.ops.gated_delta_rule:naive_gdn_gate"
    ),
    "kda_gate": Call("fla.ops.kda:fused_kda_gate", gates, normal(H), reference="fla.ops.kda:naive_kda_gate"),
    "cumsum": Call("fla.ops.utils:chunk_global_cumsum", q, backward=False, reference=lambda x: x.cumsum(1)),
    "mean_pooling": Call("fla.ops.utils:mean_pooling", q, 16, reference=lambda x, n: x.unflatten(1, (-1, n)).mean(2)),
    "logsumexp": Call("fla.ops.utils:logsumexp_fwd", x, backward=False, reference=lambda x: x.logsumexp(-1)),
    "matmul": Call("fla.ops.utils:matmul", x, normal(200, 72), backward=False, reference=torch.matmul),
    "l2norm": module("norm.l2norm:l2norm", x, reference=lambda x: functional.normalize(x, dim=-1)),
    "layer_norm": module(
        "norm.layernorm:layer_norm",
        x,
        weight,
        weight,
        reference=lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
    ),
    "rms_norm, wide": module(
        "norm.layernorm:rms_norm",
        normal(9, 700),
        normal(700),
        None,
        reference=lambda x, w, _: functional.rms_norm(x, w.shape, w, 1e-5),
    ),
    "rms_norm_gated": module("norm.fused_norm_gate:rms_norm_gated", x, x, weight, None),
    "swiglu": module("activations:swiglu", x, x, reference=lambda a, b: functional.silu(a) * b),
    "sigmoid": module("activations:sigmoid", x, reference=torch.sigmoid),
    "logsigmoid": module("activations:logsigmoid", x, reference=functional.logsigmoid),
    "swish": module("activations:swish", x, reference=functional.silu),
    "rotary": module("rotary:rotary_embedding", q, normal(T, D // 2).fixed, normal(T, D // 2).fixed),
    "token_shift": module("token_shift:token_shift", tokens, reference=lambda x: functional.pad(x, (0, 0, 1, -1)) - x),
    "causal_conv1d": module(
        "causal_conv1d:causal_conv1d", tokens, normal(72, 4), normal(72), activation="silu", reference=convolution
    ),
    "fused_linear_cross_entropy": module(
        "fused_linear_cross_entropy:fused_linear_cross_entropy_loss",
        x,
        integers(1000, 37),
        normal(1000, 200, scale=0.1),
        reference=lambda x, labels, head: functional.cross_entropy(x @ head.T, labels),
    ),
}
