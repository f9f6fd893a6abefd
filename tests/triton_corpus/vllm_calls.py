"""Calls of vllm-ascend, which has no backward kernels."""

import importlib

import torch
from torch.nn import functional

from .calls import Call, Made, decay, fraction, given, integers, normal, unit
from .transformer import rms_norm, rope

T, H, D, VOCABULARY = 100, 2, 128, 3000
x, weight = normal(150, 200), normal(200)
q, k, v, beta = unit(1, T, H, D), unit(1, T, H, D), normal(1, T, H, D), fraction(1, T, H)
bounds, sums = given([0, 30, T], torch.int64), decay(1, T, H).then(lambda it: it.cumsum(1) / 8)
logits, requests = normal(5, VOCABULARY), given([4, 0, 2, 1, 3])
# How many tokens the requests have, summed. Two kernels read the element before the first, and discard it. That is an
# error here unless the storage has one.
drafts = given([0, 2, 5, 5, 8, 9]).then(lambda it: it[1:])


def op(path, *positional, **named):
    module = path if path.startswith("worker") else f"ops.triton.{path}"
    return Call(f"vllm_ascend.{module}", *positional, backward=False, **named)


def narrow(*shape):
    return normal(*shape).then(torch.Tensor.bfloat16)


def split_norm_rope(qkv, table, positions, q_weight, k_weight, q_size, kv_size, size, eps):
    q, k, v = qkv.float().split([q_size, kv_size, kv_size], -1)
    cos, sin = (half.repeat(1, 2)[:, None] for half in table[positions].chunk(2, -1))
    q, k = (rms_norm(it.unflatten(-1, (-1, size)), w.float(), eps) for it, w in [(q, q_weight), (k, k_weight)])
    return [it.flatten(1) for it in [*rope(q, k, cos, sin), v]]


def lower_triangles(size):
    below = torch.arange(T)[:, None, None] % size > torch.arange(size)
    return normal(1, T, H, size, scale=0.1).then(lambda it: it * below)


def swiglu(x, groups, kind, need_quant):
    from vllm_ascend.ops.triton.activation.swiglu_quant import swiglu_quant

    result, scale = swiglu_quant(x, groups, kind, need_quant)
    return result * scale[:, None] if need_quant else result


def swiglu_by_torch(x, *_):
    return functional.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1]


def log_probabilities(logits, sampled):
    logprob = importlib.import_module("vllm_ascend.worker.v2.sample.logprob")
    logprob.LogprobsTensors = dict
    return logprob.compute_topk_logprobs(logits, 3, sampled)


def chunk_state(*positional, **named):
    from vllm_ascend.ops.triton.fla.chunk_delta_h import chunk_gated_delta_rule_fwd_h

    return chunk_gated_delta_rule_fwd_h(*positional, output_final_state=True, **named)


def kda(q, k, v, gates, beta, scale, state, *_):
    from fla.ops.kda import naive_recurrent_kda

    output, state = naive_recurrent_kda(q, k, v, gates, beta, scale, state.mT, True)
    return output, state.mT


def greedy(counts, ends):
    output, tokens = given([[-1] * (max(counts) + 1)] * 5), integers(2, sum(counts), dtype=torch.int32)
    arguments = output, counts, ends, tokens, tokens, integers(99, 5, dtype=torch.int32), None, max(counts), 3, 2
    return op("reject_sample:rejection_greedy_sample_with_triton", *arguments, in_place=True)


CALLS = {
    "layer_norm": op("layernorm_gated:layer_norm_fwd_npu", x, weight, weight, 1e-5, x),
    "layer_norm_guard": op("fla.layernorm_guard:_layer_norm_fwd", x, weight, weight, 1e-5, x),
    "rms_norm": op(
        "batch_invariant.rmsnorm:rms_norm", x, weight, reference=lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6)
    ),
    "q_rms": op(
        "rms_norm:triton_q_rms",
        normal(9, 5, 192),
        1e-6,
        reference=lambda x, eps: functional.rms_norm(x, [192], eps=eps),
    ),
    "rms_norm_gated": op("kda.kda:rms_norm_gated", x, x, weight, None),
    "rms_norm_gated, wide": op("kda.kda:rms_norm_gated", normal(9, 700), normal(9, 700), normal(700), None),
    "l2norm": op("fla.l2norm:l2norm_fwd", x, reference=functional.normalize),
    "l2norm of kda": op("kda.l2norm:l2norm_fwd", x, reference=functional.normalize),
    "mean": op("batch_invariant.mean:mean_dim", x, 1, dtype=torch.float32, reference=torch.mean),
    "muls_add": op("muls_add:muls_add_triton", x, x, 0.3, reference=lambda x, y, scale: x * scale + y),
    "mul_add": op("mul_add:muls_add_triton", logits, logits, 0.3, reference=lambda x, y, scale: x * scale + y),
    "matmul": op(
        "batch_invariant.matmul:matmul_persistent",
        x,
        normal(200, 140),
        normal(140),
        reference=lambda x, y, b: x @ y + b,
    ),
    "linear": op("batch_invariant.matmul:linear_persistent", x, normal(140, 200), reference=functional.linear),
    "swiglu": Call(swiglu, normal(9, 3072), given([4, 5]), 1, False, backward=False, reference=swiglu_by_torch),
    "swiglu_quant": Call(
        swiglu, normal(9, 3072), given([4, 5]), 1, True, backward=False, reference=swiglu_by_torch, tolerance=1e-2
    ),
    "rope": op("rope:rope_forward_triton", normal(9, 6, 64), normal(9, 2, 64), normal(9, 24), normal(9, 24)),
    "rope, one tensor": op(
        "rope:rope_forward_triton_siso", normal(9, 6, 64), None, None, normal(50, 64), integers(50, 9), 64, False
    ),
    "split_qkv_rmsnorm_rope": op(
        "linearnorm.split_qkv_rmsnorm_rope:split_qkv_rmsnorm_rope_impl",
        *(narrow(40, 8 * D), narrow(50, D), integers(50, 40), narrow(D), narrow(D), 4 * D, 2 * D, D, 1e-6),
        reference=split_norm_rope,
        tolerance=1e-2,
    ),
    "split_qkv_rmsnorm_mrope": op(
        "linearnorm.split_qkv_rmsnorm_mrope:triton_split_qkv_rmsnorm_mrope",
        *(normal(9, 8 * D), normal(D), normal(D), normal(3, 9, D), 4, 2, D, 1e-6, [24, 20, 20], True),
    ),
    "split_qkvzba": op(
        "fla.fused_qkvzba_split_reshape:fused_qkvzba_split_reshape_cat", normal(19, 384), normal(19, 8), 2, 4, 32, 32
    ),
    "gdn_gating": op("fused_gdn_gating:fused_gdn_gating_patch", normal(12), normal(70, 12), normal(70, 12), normal(12)),
    "kda_gate": op("kda.kda:fused_kda_gate", normal(T, H * D), normal(H), D, normal(H * D)),
    "cumsum": op("fla.cumsum:chunk_local_cumsum", normal(1, T, 8), 64, cu_seqlens=bounds),
    "cumsum of kda": op("kda.cumsum:chunk_local_cumsum", normal(1, T, 8), 64),
    "chunk_kda": op(
        "kda.kda:chunk_kda", q, k, v, decay(1, T, H, D), beta, None, normal(1, H, D, D), True, True, reference=kda
    ),
    "solve_tril of kda, 16": op("kda.solve_tril:solve_tril_kda", lower_triangles(16)),
    "solve_tril of kda, 32": op("kda.solve_tril:solve_tril_kda", lower_triangles(32)),
    "scaled_dot_kkt": op("fla.chunk_scaled_dot_kkt:chunk_scaled_dot_kkt_fwd", k, beta, sums, bounds),
    "solve_tril, 16": op("fla.solve_tril:solve_tril", lower_triangles(16)),
    "recompute_w_u": op("fla.wy_fast:recompute_w_u_fwd", k, v, beta, sums, lower_triangles(64), bounds),
    "chunk_state": Call(chunk_state, k, k, v, sums, normal(2, H, D, D), cu_seqlens=bounds, backward=False),
    "chunk_output": op("fla.chunk_o:chunk_fwd_o", q, k, v, normal(1, 3, H, D, D), sums, None, bounds),
    "gated_update": op(
        "fla.sigmoid_gating:fused_sigmoid_gating_delta_rule_update",
        *(normal(H), normal(T, H), normal(H), 1.0, 20.0, q, k, v, normal(T, H), normal(3, H, D, D), given([2, 0])),
        cu_seqlens=bounds,
        in_place=True,
    ),
    "clear_states": op("fla.utils:clear_ssm_states", normal(3, 50, 100), given([1, 0, 1], torch.bool), in_place=True),
    "penalties": op(
        "penalty:apply_penalties_triton", logits, *[integers(VOCABULARY + 1, 5, 300)] * 2, *[fraction(5)] * 3
    ),
    "min_p": op("worker.v2.sample.min_p:apply_min_p", logits, requests, fraction(5), in_place=True),
    "temperature": op("worker.v2.sample.gumbel:apply_temperature", logits, requests, fraction(5), in_place=True),
    "gumbel": op(
        "worker.v2.sample.gumbel:gumbel_sample", logits, requests, fraction(5), integers(99, 5), integers(99, 5), True
    ),
    "log_probabilities": Call(log_probabilities, logits, integers(VOCABULARY, 5), backward=False),
    "greedy, one draft": greedy([1] * 5, given([1, 2, 3, 4, 5])),
    "greedy": greedy([2, 3, 0, 3, 1], drafts),
    "expand": op(
        "reject_sample:expand_triton", 5, Made(lambda: torch.zeros(9)), normal(5), drafts, 0, 2, 4, in_place=True
    ),
}
