"""What torch_forms lacks for an honest device: float32 sums, one last rounding, and probabilities in the input type.

The text of this file runs after that of torch_forms, in one namespace, so a function here replaces its namesake there.
"""

import math

import torch
from torch.nn import functional
from torch_forms import form, interleave_rope, normalised, slots_of

# The type of the operator's inputs.
DEVICE = {"stored": torch.float32}


def weighted(scores, values):
    largest = scores.amax(-1, keepdim=True) if scores.shape[-1] else 0
    powers = (scores - largest).exp().nan_to_num(0, math.inf)
    total = powers.sum(-1, keepdim=True)
    weights = (powers / total).where(total != 0, 0)
    out = (powers.to(DEVICE["stored"]).float() @ values / total).where(total != 0, 0)
    return out, weights, total.log() + largest


def attend(q, k, v, keep, scale, _wants_lse):
    k, v = (x.repeat_interleave(len(q) // len(x), 0) for x in (k, v))
    logits = q @ k.mT * scale
    out, _, lse = weighted(logits if keep is None else logits.masked_fill(~keep, -math.inf), v)
    return out, lse


def latent_attention(q, q_rope, latent, rotary, scale):
    d, r = q.shape[-1], q_rope.shape[-1]
    groups = latent.shape[-1] // d
    keys = torch.cat([latent.unflatten(1, (groups, d)), rotary.unflatten(1, (groups, r))], -1).transpose(0, 1)
    logits = torch.cat([q, q_rope], -1).unflatten(0, (groups, -1)) @ keys.mT * (scale or (d + r) ** -0.5)
    out, weights, _ = weighted(logits, keys[..., :d])
    return out.flatten(0, 1), weights


@form
def selected_attention(q, q_rope, kv_cache, rope_cache, indices, seq_lens, block_table, front, near, **more):
    out, size = torch.empty_like(q), more["block_size"]
    for b, length in enumerate(seq_lens.tolist()):
        for s in range(q.shape[1]):
            seen = length - q.shape[1] + 1 + s
            block, count = torch.arange(seen) // size, -(-seen // size)
            taken = (block < front) | (block >= count - near) | torch.isin(block, indices[b, s])
            rows = slots_of(block_table[b], more["page_size"], 0, seen)[taken]
            out[b, s] = latent_attention(q[b, s], q_rope[b, s], kv_cache[rows], rope_cache[rows], more.get("scale"))[0]
    return out


@form
def cast(x, dst_type, **_):
    if x.is_floating_point() and not dst_type.is_floating_point:
        return x.clamp(torch.iinfo(dst_type).min, torch.iinfo(dst_type).max).trunc()
    return x


@form
def fill(dims, value, **_):
    return torch.full(dims, value)


@form
def dynamic_quant(x, smooth=None, **_):
    x = x if smooth is None else x * smooth
    step = x.abs().amax(-1) / 127
    return (x / step[..., None]).nan_to_num(0).round().clamp(-128, 127).to(torch.int8), step


def write_rows(cache, slots, rows):
    is_real = slots >= 0
    cache.flatten(0, 1)[slots[is_real].long()] = rows[is_real]
    return cache


@form
def reshape_and_cache(key, value, key_cache, value_cache, slot_mapping, **_):
    return write_rows(key_cache, slot_mapping, key), write_rows(value_cache, slot_mapping, value)


@form
def kv_rms_norm_rope_cache(kv, gamma, cos, sin, index, k_cache, ckv_cache, epsilon, is_output_kv, **_):
    c_kv = normalised(kv[..., : len(gamma)], gamma, epsilon)[0]
    k_rope = interleave_rope(kv[..., len(gamma) :], cos, sin)
    write_rows(k_cache, index, k_rope.flatten(0, 2)[:, None])
    write_rows(ckv_cache, index, c_kv.flatten(0, 2)[:, None])
    return (k_cache, ckv_cache, k_rope, c_kv) if is_output_kv else (k_cache, ckv_cache)


@form
def matmul(a, b, trans_a, trans_b, relu, bias=None, scale=None, out_dtype=None, **_):
    a, b = a.mT if trans_a else a, b.mT if trans_b else b
    c = torch._int_mm(a.contiguous(), b.contiguous()) if a.dtype == torch.int8 else a @ b
    c = c if bias is None else c + bias
    c = c.relu() if relu else c
    c = c if scale is None else c * scale.int().view(torch.float32)
    return c.round().clamp(-128, 127) if out_dtype == torch.int8 else c


def over_blocks(scales, rows, columns, shape):
    return scales.repeat_interleave(rows, 0).repeat_interleave(columns, 1)[: shape[0], : shape[1]]


@form
def block_quant(x, row_block_size, col_block_size, dst_type, min_scale, power_of_two, **_):
    most = (torch.finfo if dst_type.is_floating_point else torch.iinfo)(dst_type).max
    whole = functional.pad(x, (0, -x.shape[1] % col_block_size, 0, -x.shape[0] % row_block_size))
    blocks = whole.unflatten(1, (-1, col_block_size)).unflatten(0, (-1, row_block_size)).transpose(1, 2).flatten(2)
    steps = blocks.abs().amax(-1) / most
    steps = steps.clamp(max=1 / min_scale) if min_scale else steps
    steps = steps.clamp(min=2**-126).double().log2().ceil().exp2().float() if power_of_two else steps
    codes = (x / over_blocks(steps, row_block_size, col_block_size, x.shape)).nan_to_num(0)
    return codes.clamp(-most, most) if dst_type.is_floating_point else codes.round().clamp(-128, 127), steps


@form
def block_dequant(y, scale, row_block_size, col_block_size, **_):
    return y * over_blocks(scale, row_block_size, col_block_size, y.shape)


@form
def block_matmul(a, a_scale, w, w_scale, **_):
    return block_dequant(a, a_scale, 1, 128) @ block_dequant(w, w_scale, 128, 128).mT


@form
def dequant_rows(weight, format, indices=slice(None), **_):
    blocks = weight[indices].unflatten(1, (-1, {"q8_0": 34, "q4_0": 18}[format]))
    scales, packed = blocks[..., :2].contiguous().view(torch.float16), blocks[..., 2:]
    codes = packed.view(torch.int8) if format == "q8_0" else torch.cat([packed & 15, packed >> 4], -1).float() - 8
    return (scales.float() * codes).flatten(1)


@form
def dequant_matmul(x, weight, format, activations, **_):
    if activations == "int8":
        groups = x.unflatten(-1, (-1, 32))
        steps = groups.abs().amax(-1, keepdim=True) / 127
        x = ((groups / steps).nan_to_num(0).round() * steps).flatten(-2)
    return x @ dequant_rows(weight, format).mT


@form
def chunk_cat(x, dim, num_chunks, **_):
    def chunked(part):
        padding = [0, 0] * (part.ndim - dim - 1) + [0, -part.shape[dim] % num_chunks]
        return functional.pad(part, padding).reshape(*part.shape[:dim], num_chunks, -1)

    return torch.cat([chunked(part) for part in x], -1)
