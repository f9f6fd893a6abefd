"""Each operator as an expression of PyTorch. The tests give them float64 inputs, and the benchmark the stored ones.

Each takes its inputs and attributes by name, and `stored`, the type that floats are kept in.
"""

import itertools
import math

import torch
from torch.nn import functional

FORMS = {
    "add": lambda a, b, **_: a + b,
    "mul": lambda a, b, **_: a * b,
    "sub": lambda a, b, **_: a - b,
    "real_div": lambda a, b, **_: a / b,
    "floor_div": lambda a, b, **_: torch.div(a, b, rounding_mode="floor"),
    "floor_mod": lambda a, b, **_: torch.remainder(a, b),
    "equal": lambda a, b, **_: a == b,
    "not_equal": lambda a, b, **_: a != b,
    "greater_equal": lambda a, b, **_: a >= b,
    "less": lambda a, b, **_: a < b,
    "logical_and": lambda a, b, **_: torch.logical_and(a, b),
    "masked_fill": lambda x, mask, value, **_: x.masked_fill(mask, value),
    "muls_add": lambda a, b, scale, **_: torch.add(b, a, alpha=scale),
    "cast": lambda x, dst_type, **_: x.to(dst_type),
    "zeros_like": lambda x, **_: torch.zeros_like(x),
    "fill": lambda dims, value, dtype, **_: torch.full(listed(dims), value, dtype=dtype),
    "log": lambda x, **_: x.log(),
    "logical_not": lambda x, **_: x.logical_not(),
    "muls": lambda x, value, **_: x * value,
    "neg": lambda x, **_: -x,
    "reduce_sum": lambda x, axes, keep_dims, **_: x.sum(axes_of(x, axes), keepdim=keep_dims),
    "sort": lambda x, axis, descending, **_: tuple(x.sort(dim=axis, descending=descending, stable=True)),
    "argmax": lambda x, axis, **_: x.argmax(axis),
    "tensor_move": lambda x, **_: x.clone(),
    "index": lambda x, indices, **_: x[indices],
    "transpose": lambda x, perm, **_: x.permute(perm).contiguous(),
    "broadcast_to": lambda x, target_shape, **_: x.expand(target_shape).contiguous(),
    "concat": lambda x, concat_dim, **_: torch.cat(x, concat_dim),
    "pack": lambda x, axis, **_: torch.stack(x, axis),
    "tile": lambda x, multiples, **_: x.tile(listed(multiples)),
    "greater": lambda a, b, **_: a > b,
    "where": lambda condition, a, b, **_: torch.where(condition, a, b),
    "clamp": lambda x, low, high, **_: torch.clamp(x, low, high),
    "gather_elements": lambda x, indices, dim, **_: x.gather(dim, indices.long()),
    "scatter_nd_update": lambda x, indices, updates, **_: x.index_put_(indices.unbind(1), updates),
    "index_put": lambda x, values, indices, accumulate, **_: x.index_put_(indices, values, accumulate),
    "index_fill": lambda x, indices, value, dim, **_: x.index_fill(dim, indices.long(), value),
    "repeat_interleave": lambda x, repeats, axis, output_size, **_: x.repeat_interleave(
        repeats, axis, output_size=output_size
    ),
    "per_head_batch_matmul": lambda a, b, **_: torch.bmm(a.transpose(0, 1), b).transpose(0, 1).contiguous(),
    "linear": lambda x, weight, **_: functional.linear(x, weight),
    "batch_matmul": lambda a, b, transpose_b, **_: torch.bmm(a, b.mT if transpose_b else b),
}


def form(function):
    FORMS[function.__name__.rstrip("_")] = function
    return function


def listed(value):
    return value if isinstance(value, tuple) else (value,)


def axes_of(x, axes):
    return tuple(range(x.ndim)) if axes == "all" else tuple(axis % x.ndim for axis in listed(axes))


def wide(x):
    return x if x.dtype == torch.float64 else x.float()


def rounded(x, stored):
    return x.to(stored).to(x.dtype)


@form
def softmax(x, axes, **_):
    axes = axes_of(x, axes)
    return x.softmax(axes[0]) if len(axes) == 1 else (x - x.logsumexp(axes, keepdim=True)).exp()


@form
def cumsum(x, axis, exclusive, reverse, **_):
    sums = x.flip(axis).cumsum(axis).flip(axis) if reverse else x.cumsum(axis)
    return (sums - x if exclusive else sums).to(x.dtype)


@form
def gather(x, indices, axis, **_):
    axis %= x.ndim
    return x.index_select(axis, indices.flatten()).view(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


@form
def linear_index(x, target_shape, axis, combine, **_):
    places = torch.where(x < 0, x + target_shape[axis], x).int()
    if not combine:
        return places
    if axis == 0:
        return places * target_shape[1] + torch.arange(x.shape[1])
    return places + torch.arange(x.shape[0])[:, None] * target_shape[1]


@form
def slice_(x, offsets, size, **_):
    for axis, (start, length) in enumerate(zip(offsets, size, strict=True)):
        x = x.narrow(axis, start, x.shape[axis] - start if length < 0 else length)
    return x.clone(memory_format=torch.contiguous_format)


@form
def as_strided(x, size, stride, storage_offset, **_):
    return x.flatten().as_strided(size, stride, storage_offset).contiguous()


@form
def pad(x, paddings, value, paddings_contiguous, **_):
    sides = (paddings[::2], paddings[1::2]) if paddings_contiguous else (paddings[: x.ndim], paddings[x.ndim :])
    return functional.pad(x, [side[axis] for axis in reversed(range(x.ndim)) for side in sides], value=value)


def normalised(x, gamma, epsilon, beta=None):
    rstd = (wide(x).square().mean(-1, keepdim=True) + epsilon).rsqrt()
    y = x * rstd * gamma
    return y if beta is None else y + beta, rstd


@form
def dynamic_quant(x, smooth=None, **_):
    x = wide(x) if smooth is None else wide(x) * smooth
    scale = (x.abs().amax(-1) if x.shape[-1] else x.sum(-1)) / 127
    return (x / scale[..., None]).round().to(torch.int8), scale


@form
def rms_norm(x, gamma, epsilon, **_):
    y, rstd = normalised(x, gamma, epsilon)
    return y.to(x.dtype), rstd


@form
def add_rms_norm(x1, x2, gamma, epsilon, stored, beta=None, **_):
    x = rounded(x1 + x2, stored)
    y, rstd = normalised(x, gamma, epsilon, beta)
    return y.to(x.dtype), rstd, x


@form
def inplace_add_rms_norm(x1, x2, gamma, epsilon, stored, **_):
    y, rstd = normalised(x2.copy_(rounded(x1 + x2, stored)), gamma, epsilon)
    return x1.copy_(y), rstd, x2


@form
def add_rms_norm_dynamic_quant(x1, x2, gamma, epsilon, stored, smooth1=None, smooth2=None, beta=None, **_):
    x = rounded(x1 + x2, stored)
    h = normalised(x, gamma, epsilon, beta)[0]
    y1, scale1 = dynamic_quant(h, smooth1)
    if smooth2 is None:
        return y1, x, scale1
    y2, scale2 = dynamic_quant(h, smooth2)
    return y1, y2, x, scale1, scale2


@form
def ascend_quant(x, scale, sqrt_mode, round_mode, axis, offset=None, **_):
    along = [-1] + [1] * (x.ndim - 1 - axis % x.ndim)
    y = wide(x) * (wide(scale).square() if sqrt_mode else scale).view(along)
    return getattr(y if offset is None else y + offset.view(along), round_mode)().clamp(-128, 127).to(torch.int8)


@form
def swiglu(x, dim=-1, **_):
    a, b = x.tensor_split(2, dim)
    return functional.silu(a) * b


@form
def interleave_rope(x, cos, sin, **_):
    a, b = x[..., ::2], x[..., 1::2]
    return torch.cat([a, b], -1) * cos + torch.cat([-b, a], -1) * sin


def rotated(x, table, positions, is_neox_style=True):
    cos, sin = table[positions][:, None].chunk(2, -1)
    turning = x[..., : table.shape[1]]
    a, b = turning.chunk(2, -1) if is_neox_style else (turning[..., ::2], turning[..., 1::2])
    pair = [a * cos - b * sin, b * cos + a * sin]
    return torch.cat([*(pair if is_neox_style else [torch.stack(pair, -1).flatten(-2)]), x[..., table.shape[1] :]], -1)


@form
def rope(q, k, table, positions, is_neox_style, **_):
    return tuple(rotated(x, table, positions, is_neox_style) for x in (q, k))


@form
def split_qkv_rms_norm_rope(qkv, table, positions, num_heads, num_kv_heads, eps, stored, **more):
    heads = qkv.unflatten(1, (-1, len(more["q_weight"])))
    q, k, v = heads.split([num_heads, num_kv_heads, num_kv_heads], 1)

    def turned(x, name):
        h = normalised(x, more[f"{name}_weight"], eps, more.get(f"{name}_bias"))[0].to(stored).to(x.dtype)
        return rotated(h, table, positions).flatten(1)

    return turned(q, "q"), turned(k, "k"), v.flatten(1).clone()


@form
def kv_rms_norm_rope_cache(kv, gamma, cos, sin, index, k_cache, ckv_cache, epsilon, is_output_kv, **_):
    c_kv = normalised(kv[..., : len(gamma)], gamma, epsilon)[0].to(kv.dtype)
    k_rope = interleave_rope(kv[..., len(gamma) :], cos, sin)
    k_cache.view(-1, k_cache.shape[-1])[index] = k_rope.flatten(0, 2)
    ckv_cache.view(-1, len(gamma))[index] = c_kv.flatten(0, 2)
    return (k_cache, ckv_cache, k_rope, c_kv) if is_output_kv else (k_cache, ckv_cache)


def as_cached(x, cache, scales, cache_dtype):
    if scales is None:
        return x
    x = wide(x) / scales[:, None]
    if cache_dtype == torch.int8:
        return int8_codes(x)
    return x.clamp(torch.finfo(cache_dtype).min, torch.finfo(cache_dtype).max).to(cache_dtype).to(cache.dtype)


@form
def reshape_and_cache(key, value, key_cache, value_cache, slot_mapping, cache_dtype=None, **more):
    key_cache.flatten(0, 1).index_copy_(
        0, slot_mapping.long(), as_cached(key, key_cache, more.get("key_scale"), cache_dtype)
    )
    value_cache.flatten(0, 1).index_copy_(
        0, slot_mapping.long(), as_cached(value, value_cache, more.get("value_scale"), cache_dtype)
    )
    return key_cache, value_cache


def slots_of(blocks, page, first, end):
    tokens = torch.arange(first, end)
    return blocks[tokens // page] * page + tokens % page


@form
def paged_cache_load(key_cache, value_cache, block_table, context_lens, key, value, seq_starts=None, **_):
    starts = [0] * len(block_table) if seq_starts is None else seq_starts.tolist()
    spans = zip(block_table, starts, context_lens.tolist(), strict=True)
    slots = torch.cat([slots_of(blocks, key_cache.shape[1], start, start + n) for blocks, start, n in spans])
    torch.index_select(key_cache.flatten(0, 1), 0, slots, out=key)
    torch.index_select(value_cache.flatten(0, 1), 0, slots, out=value)
    return key, value


@form
def apply_top_k_top_p(sorted_value, sorted_indices, p=None, k=None, **_):
    v = sorted_value
    if k is not None:
        first = (v.shape[1] - k.long()).clamp(min=0).where(k > 0, 0)
        v = v.masked_fill(v < v.gather(1, first[:, None]), -math.inf)
    if p is not None:
        dropped = (wide(v).softmax(1).cumsum(1) <= 1 - p[:, None]) & (p[:, None] < 1)
        dropped[:, -1] = False
        v = v.masked_fill(dropped, -math.inf)
    return torch.empty_like(v).scatter_(1, sorted_indices.long(), v)


def as_bnsd(x, layout, heads):
    if layout == "BSH":
        x, layout = x.unflatten(2, (heads, -1)), "BSND"
    if "T" in layout:
        x, layout = x[None], "B" + layout.replace("T", "S")
    return x.permute([layout.index(letter) for letter in "BNSD"])


def visibility(queries, keys, mask, sparse_mode, pre_tokens, next_tokens, **_):
    ahead = torch.arange(keys) - torch.arange(queries)[:, None] - (keys - queries if sparse_mode >= 3 else 0)
    band = (ahead >= -pre_tokens) & (ahead <= next_tokens)
    if sparse_mode in (2, 3):
        band &= ahead <= 0
    if mask is not None:
        return (mask[:queries, :keys] == 0) & (band | (sparse_mode == 1))
    return None if sparse_mode == 0 or band.all() else band


def attend(q, k, v, keep, scale, wants_lse=False):
    """On [heads, positions, channels]. The heads of a group go in as more queries, so that keys are not repeated."""
    group = len(q) // len(k)
    rows = q.unflatten(0, (len(k), group)).flatten(1, 2)
    keep = None if keep is None else keep.repeat(group, 1)
    if q.shape[-1] == v.shape[-1] and not wants_lse:
        out, lse = functional.scaled_dot_product_attention(rows[None], k[None], v[None], keep, scale=scale)[0], None
    else:
        scores = rows @ k.mT * scale
        scores = scores if keep is None else scores.masked_fill_(~keep, -math.inf)
        weights = scores.softmax(-1)
        out = (weights if keep is None else weights.nan_to_num_(0)) @ v
        lse = scores.logsumexp(-1).view(*q.shape[:2], 1) if wants_lse else None
    return out.reshape(*q.shape[:2], v.shape[-1]), lse


@form
def fused_attention(query, input_layout, num_heads, num_key_value_heads, scale, softmax_lse_flag, **more):
    layout, out_layout = input_layout.split("_")[0], input_layout.split("_")[-1]
    table, packed, kv_heads = more.get("block_table"), "T" in layout, num_key_value_heads or num_heads

    def spans(name, room, totals):
        ends = more[name].tolist() if name in more else [room] * len(queries[0])
        return list(itertools.pairwise([0, *ends])) if totals else [(0, end) for end in ends]

    def keys_of(name, b, first, end):
        x = more[name]
        x = as_bnsd(x, layout if table is None else "BSH" if x.ndim == 3 else "BNSD", kv_heads)
        if table is None:
            x = x[0 if packed else b, :, first:end]
        else:
            x = x[table[b, : -(-end // x.shape[2])]].transpose(0, 1).flatten(1, 2)[:, :end]
        scales = more.get(f"{name}_antiquant_scale")
        return x if scales is None else (x.to(scales.dtype) * scales[:, None, None]).to(query.dtype)

    queries = [as_bnsd(x, layout, num_heads) for x in (query, more.get("query_rope")) if x is not None]
    batch, _, positions, _ = queries[0].shape
    width = more["value"].shape[-1] // (
        kv_heads if more["value"].ndim == 3 and (table is not None or not packed) else 1
    )
    sizes = {"B": batch, "N": num_heads, "S": positions, "T": positions, "D": width, "H": num_heads * width}
    out = query.new_zeros([sizes[letter] for letter in out_layout])
    lse = query.new_full((positions, num_heads, 1) if packed else (batch, num_heads, positions, 1), -math.inf)
    key_room = 0 if packed or table is not None else more["key"].shape[layout.index("S")]
    query_spans = spans("actual_seq_lengths", positions, packed)
    key_spans = spans("actual_seq_lengths_kv", key_room, packed and table is None)
    for b, ((first, end), keys) in enumerate(zip(query_spans, key_spans, strict=True)):
        if end == first or keys[0] == keys[1]:
            continue
        place = (0 if packed else b, ..., slice(first, end), slice(None))
        q, k = queries[0][place], keys_of("key", b, *keys)
        if len(queries) > 1:
            q, k = torch.cat([q, queries[1][place]], -1), torch.cat([k, keys_of("key_rope", b, *keys)], -1)
        keep = visibility(q.shape[1], k.shape[1], more["atten_mask"][b, 0] if "atten_mask" in more else None, **more)
        result, sums = attend(q, k, keys_of("value", b, *keys), keep, scale, softmax_lse_flag)
        as_bnsd(out, out_layout, num_heads)[place] = result
        if softmax_lse_flag:
            as_bnsd(lse, "TND" if packed else "BNSD", num_heads)[place] = sums
    return (out, lse) if softmax_lse_flag else out


@form
def attention_update(lse, out, update_type, **_):
    lses = torch.stack(lse)
    merged = sum(weight[:, None] * part for weight, part in zip(lses.softmax(0), out, strict=True))
    return (merged, lses.logsumexp(0)) if update_type else merged


@form
def compress_cache(kv_cache, weights, seq_lens, block_table, compressed, stride, page_size, new_tokens=math.inf, **_):
    block = len(weights)
    for b, length in enumerate(seq_lens.tolist()):
        first = 0 if length - new_tokens < block else (length - new_tokens - block) // stride + 1
        if first * stride + block <= length:
            rows = kv_cache[slots_of(block_table[b], page_size, first * stride, length)].unflatten(
                1, (weights.shape[1], -1)
            )
            sums = torch.einsum("cgdi,ig->cgd", rows.unfold(0, block, stride), weights).flatten(1)
            compressed[b, first : first + len(sums)] = sums
    return compressed


def latent_attention(q, q_rope, latent, rotary, scale):
    """Of one token. Gives the result, and the weights by key head."""
    d = q.shape[-1]
    kv_heads = latent.shape[-1] // d
    values = latent.unflatten(1, (kv_heads, d)).transpose(0, 1)
    ropes = rotary.unflatten(1, (kv_heads, q_rope.shape[-1])).transpose(0, 1)
    scores = q.unflatten(0, (kv_heads, -1)) @ values.mT + q_rope.unflatten(0, (kv_heads, -1)) @ ropes.mT
    weights = (scores * (scale or (d + q_rope.shape[-1]) ** -0.5)).softmax(-1)
    return (weights @ values).flatten(0, 1), weights


def tokens_seen(q, seq_lens):
    return [(b, s, max(n - q.shape[1] + 1 + s, 0)) for b, n in enumerate(seq_lens.tolist()) for s in range(q.shape[1])]


@form
def compressed_attention(q, q_rope, kv, rope, seq_lens, stride, compressed_size, block_size, n, front, near, **more):
    out = torch.empty_like(wide(q))
    indices = torch.full((*q.shape[:2], kv.shape[-1] // q.shape[-1], n), -1)
    for b, s, visible in tokens_seen(q, seq_lens):
        starts = torch.arange(max((visible - compressed_size) // stride + 1, 0))[:, None] * stride
        count = len(starts)
        out[b, s], weights = latent_attention(q[b, s], q_rope[b, s], kv[b, :count], rope[b, :count], more.get("scale"))
        blocks = torch.arange(front, max(-(-visible // block_size) - near, front)) * block_size
        shared = (torch.minimum(starts + compressed_size, blocks + block_size) - torch.maximum(starts, blocks)).clamp(0)
        order = (weights.sum(1) @ shared.to(q.dtype)).sort(descending=True, stable=True).indices[:, :n]
        indices[b, s, :, : order.shape[1]] = order + front
    return out, indices


@form
def window_attention(q, q_rope, kv_cache, rope_cache, seq_lens, block_table, page_size, window, scale=None, **_):
    out = torch.empty_like(wide(q))
    for b, s, visible in tokens_seen(q, seq_lens):
        rows = slots_of(block_table[b], page_size, max(visible - window, 0), visible)
        out[b, s] = latent_attention(q[b, s], q_rope[b, s], kv_cache[rows], rope_cache[rows], scale)[0]
    return out


@form
def gate_branches(gates, compressed, selected, window, **_):
    a, b, c = wide(gates).sigmoid().split(1, -1)
    return (a * compressed + b * selected + c * window).to(gates.dtype)


@form
def transpose_batch_matmul(a, b, perm_x1, perm_x2, perm_y, **_):
    return torch.bmm(a.permute(perm_x1), b.permute(perm_x2)).permute(perm_y).contiguous()


def plain_weights(weight, k, n):
    """From NZ's storage, if it is that."""
    return weight if weight.ndim <= 3 else weight.movedim(-4, -2).flatten(-4, -3).flatten(-2)[..., :k, :n]


def product(x, weight, scale=None, token_scale=None, bias=None):
    """Float weights with int8 `x` have been widened beforehand."""
    y = torch._int_mm(x, weight) if weight.dtype == torch.int8 and x.numel() else x.to(weight.dtype) @ weight
    if bias is not None and not bias.is_floating_point():
        y, bias = y + bias, None
    y = y if scale is None else y * wide(scale)
    y = y if token_scale is None else y * token_scale[:, None]
    return y if bias is None else y + bias


@form
def quant_matmul(x, weight, scale, stored, bias=None, pertoken_scale=None, **_):
    y = product(x, plain_weights(weight, x.shape[1], len(scale)), scale, pertoken_scale, bias)
    return y if y.dtype == torch.float64 else y.to(stored)


def by_group(x, weight, ends, n, dtype, scale=None, token_scale=None, bias=None):
    y = torch.zeros(len(x), n, dtype=dtype)
    weight = plain_weights(weight, x.shape[1], n)
    for group, (first, end) in enumerate(itertools.pairwise([0, *ends.tolist()])):
        if first < end:
            factors = (None if scale is None else scale[group], None if token_scale is None else token_scale[first:end])
            y[first:end] = product(x[first:end], weight[group], *factors, None if bias is None else bias[group])
    return y


@form
def grouped_matmul(x, weight, group_list, group_list_type, stored, scale=None, per_token_scale=None, bias=None, **_):
    ends = group_list.cumsum(0) if group_list_type else group_list
    floats = x if scale is None else scale
    dtype = torch.float64 if floats.dtype == torch.float64 else stored
    return by_group(
        x, weight, ends, (weight if scale is None else scale).shape[-1], dtype, scale, per_token_scale, bias
    )


@form
def grouped_matmul_swiglu_quant(x, weight, weight_scale, x_scale, group_list, **_):
    return dynamic_quant(
        swiglu(by_group(x, weight, group_list, weight_scale.shape[1], x_scale.dtype, weight_scale, x_scale))
    )


@form
def dispatch_ffn_combine(x, w1, w2, expert_idx, scale1, scale2, probs, stored, **_):
    counts = expert_idx.flatten().bincount(minlength=len(w1))
    order = expert_idx.flatten().argsort(stable=True)
    tokens, ends = order // expert_idx.shape[1], counts.cumsum(0)
    codes, scales = dynamic_quant(x)
    hidden, hidden_scales = grouped_matmul_swiglu_quant(
        codes[tokens], w1, scale1.view(len(w1), -1), scales[tokens], ends
    )
    z = by_group(hidden, w2, ends, x.shape[1], x.dtype, scale2.view(len(w1), -1), hidden_scales)
    z = rounded(z, stored)[order.argsort()].view(*expert_idx.shape, x.shape[1])
    return (z * probs[..., None]).sum(1).to(x.dtype), counts


def best_of(values, count):
    # The benchmark may have any order among ties.
    if values.dtype != torch.float64:
        return values.topk(count)
    places = values.sort(descending=True, stable=True)[1][:, :count]
    return values.gather(1, places), places


@form
def moe_gating_top_k(x, k, group_count, k_group, group_select_mode, norm_type, renorm, bias=None, **more):
    scores = wide(x).sigmoid() if norm_type else wide(x).softmax(1)
    ranked = scores if bias is None else scores + bias
    if group_count > 1:
        groups = ranked.unflatten(1, (group_count, -1))
        kept = best_of(groups.topk(1 + group_select_mode).values.sum(2), k_group)[1]
        dropped = torch.ones(groups.shape[:2], dtype=torch.bool).scatter(1, kept, False)
        ranked = groups.masked_fill(dropped[..., None], -math.inf).flatten(1)
    chosen = best_of(ranked, k)[1]
    y = scores.gather(1, chosen)
    y = (y / (y.sum(1, keepdim=True) + more["eps"]) if norm_type or renorm else y) * more["routed_scaling_factor"]
    return (y.to(x.dtype), chosen, scores) if more["out_flag"] else (y.to(x.dtype), chosen)


def paged_sequences(step, key, block_table, actual_seq_lengths_query, actual_seq_lengths_kv, sparse_mode, **_):
    """For each `step` queries of a sequence: their slice, the cache rows of its keys, and how many each sees."""
    spans = itertools.pairwise([0, *actual_seq_lengths_query.tolist()])
    for blocks, (first, end), keys in zip(block_table, spans, actual_seq_lengths_kv.tolist(), strict=True):
        rows = slots_of(blocks.long(), key.shape[1], 0, keys)
        for start in range(first, end if keys else first, step):
            tokens = torch.arange(start, min(start + step, end))
            visible = (keys - (end - 1 - tokens) * (sparse_mode == 3)).clamp(min=0)
            yield slice(start, start + len(tokens)), rows[: visible[-1]], visible[:, None]


@form
def lightning_indexer(query, key, weights, sparse_count, return_value, **more):
    indices = torch.full((len(query), 1, sparse_count), -1)
    values = wide(query).new_full(indices.shape, -math.inf)
    # Few queries at a time, so that their products stay in the cache.
    for tokens, rows, visible in paged_sequences(max(512 // query.shape[1], 1), key, **more):
        products = (query[tokens] @ key.flatten(0, 2)[rows].T).relu_()
        scores = (weights[tokens, None] @ products)[:, 0].masked_fill(torch.arange(len(rows)) >= visible, -math.inf)
        top, places = best_of(scores, min(sparse_count, len(rows)))
        indices[tokens, 0, : top.shape[1]] = places.where(places < visible, -1)
        values[tokens, 0, : top.shape[1]] = top
    return (indices, values) if return_value else indices


@form
def sparse_flash_attention(
    query, key, value, sparse_indices, sparse_block_size, query_rope=None, key_rope=None, **more
):
    out = query.new_zeros(*query.shape[:2], value.shape[-1])
    scale = more.get("scale") or (query.shape[-1] + (0 if key_rope is None else key_rope.shape[-1])) ** -0.5
    for tokens, rows, visible in paged_sequences(1, key, **more):
        listed = (sparse_indices[tokens, 0, :, None] * sparse_block_size + torch.arange(sparse_block_size)).flatten(1)
        listed = listed[:, : int(((listed >= 0) * torch.arange(1, listed.shape[1] + 1)).max()) if listed.numel() else 0]
        is_seen = (listed >= 0) & (listed < visible)
        if len(rows) and listed.numel():
            chosen = rows[listed.where(is_seen, 0)]
            scores = query[tokens] @ functional.embedding(chosen, key.flatten(0, 2)).mT
            if key_rope is not None:
                scores += query_rope[tokens] @ functional.embedding(chosen, key_rope.flatten(0, 2)).mT
            scores = (scores * scale).masked_fill_(~is_seen[:, None], -math.inf)
            out[tokens] = weighted(scores, functional.embedding(chosen, value.flatten(0, 2)))[0]
    return out


def sparse_attention_by_a_mask(query, key, value, sparse_indices, query_rope, key_rope, **more):
    """Another form for the benchmark, where blocks are single keys. It computes every score, and gathers nothing."""
    out = query.new_zeros(*query.shape[:2], value.shape[-1])
    query, key = torch.cat([query, query_rope], -1), torch.cat([key, key_rope], -1).flatten(0, 2)
    for tokens, rows, visible in paged_sequences(32, value, **more):
        listed = sparse_indices[tokens, 0].long()
        listed = listed.where((listed >= 0) & (listed < visible), len(rows))
        is_hidden = torch.ones(len(listed), len(rows) + 1, dtype=torch.bool).scatter_(1, listed, False)[:, None, :-1]
        scores = (query[tokens] @ key[rows].T).mul_(more.get("scale") or query.shape[-1] ** -0.5)
        out[tokens] = weighted(scores.masked_fill_(is_hidden, -math.inf), value.flatten(0, 2)[rows])[0]
    return out


def weighted(scores, values):
    return (scores.softmax(-1).nan_to_num_(0) @ values,)


def int8_codes(x):
    return x.round().clamp(-128, 127).to(torch.int8)


def turned_by_halves(x, cos, sin):
    a, b = x.chunk(2, -1)
    return x * cos + torch.cat([-b, a], -1) * sin


@form
def mla_preprocess(x, gamma1, beta1, gamma2, cos, sin, w_uk, kv_cache, rope_cache, slot_mapping, epsilon, **more):
    def projected(x, name, way):
        codes = int8_codes(wide(x) / more[f"{name}_scale"] + more[f"{name}_offset"])
        scale = more[f"{way}_scale"]
        return (
            product(codes, plain_weights(more[f"w_{way}"], x.shape[1], len(scale)), scale, None, more[f"{way}_bias"])
            if len(x)
            else scale.new_zeros(0, len(scale))
        )

    latent, k_rope, c = projected(x, "x", "down").split([len(gamma2), cos.shape[1], len(gamma1)], 1)
    cq = normalised(c, gamma1, epsilon, beta1)[0]
    up = projected(cq, "cq", "up").to(more["stored"]).to(x.dtype).unflatten(1, (len(w_uk), -1))
    plain, q_rope = up.split([w_uk.shape[1], cos.shape[1]], 2)
    is_kept = slot_mapping >= 0
    kv_cache.flatten(0, 2)[slot_mapping[is_kept]] = normalised(latent, gamma2, epsilon)[0][is_kept].to(x.dtype)
    rope_cache.flatten(0, 2)[slot_mapping[is_kept]] = turned_by_halves(k_rope, cos, sin)[is_kept].to(x.dtype)
    q_nope = torch.bmm(plain.transpose(0, 1), w_uk).transpose(0, 1).contiguous()
    return q_nope, kv_cache, turned_by_halves(q_rope, cos[:, None], sin[:, None]), rope_cache, cq.to(x.dtype)


def delta_step(q, k, v, g, beta, state):
    """One token of each of some sequences, on [sequences, heads, channels]."""
    state = state * g.exp()[..., None, None]
    delta = beta[..., None, None] * (v[..., None, :] - k[..., None, :] @ state)
    state = state.addcmul_(k[..., None], delta)
    return (q[..., None, :] @ state)[..., 0, :], state


def delta_chunk(q, k, v, g, beta, state):
    """Some tokens of one sequence, on [heads, tokens, channels]."""
    since_start = g.double().cumsum(1)[..., None]
    between = (since_start - since_start.mT).tril().exp().tril().to(q.dtype)
    decay = since_start.exp().to(q.dtype)
    system = beta[..., None] * between * (k @ k.mT)
    wanted = beta[..., None] * (v - decay * (k @ state))
    deltas = torch.linalg.solve_triangular(system, wanted, upper=False, unitriangular=True)
    out = decay * (q @ state) + (between * (q @ k.mT)) @ deltas
    return out, decay[:, -1:] * state + (k * between[:, -1, :, None]).mT @ deltas


@form
def gated_delta_rule(query, key, value, g, beta, ends, use_qk_l2norm, initial_state=None, scale=None, **_):
    def for_each_head(x):
        x = wide(x) * (wide(x).square().sum(-1, keepdim=True) + 1e-6).rsqrt() if use_qk_l2norm else wide(x)
        return x.repeat_interleave(value.shape[1] // x.shape[1], 1)

    tensors = for_each_head(query) * (scale or key.shape[2] ** -0.5), for_each_head(key), wide(value), g, wide(beta)
    states = (
        g.new_zeros(len(ends), value.shape[1], key.shape[2], value.shape[2]) if initial_state is None else initial_state
    )
    if ends.tolist() == list(range(1, len(ends) + 1)):
        out, states = delta_step(*tensors, states)
        return out.to(value.dtype), states
    out, states = torch.empty_like(value), states.clone()
    for b, (first, end) in enumerate(itertools.pairwise([0, *ends.tolist()])):
        for start in range(first, end, 64):
            tokens = slice(start, min(start + 64, end))
            result, states[b] = delta_chunk(*(x[tokens].transpose(0, 1) for x in tensors), states[b])
            out[tokens] = result.transpose(0, 1)
    return out, states


@form
def single_rope(x, is_neox_style, cos=None, sin=None, table=None, positions=None, **_):
    if table is None:
        table, positions = torch.cat([cos, sin], 1), slice(None)
    return rotated(x, table, positions, is_neox_style)


@form
def apply_rotary_pos_emb(q, k, cos, sin, rotary_mode, **_):
    if rotary_mode == "half":
        return tuple(turned_by_halves(x, cos, sin) for x in (q, k))
    return tuple(x * cos + torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) * sin for x in (q, k))


@form
def layer_norm(x, gamma, epsilon, beta=None, **_):
    y, mean, rstd = torch.native_layer_norm(x, gamma.shape, gamma, beta, epsilon)
    return y, wide(mean), wide(rstd)


@form
def rms_norm_quant(x, gamma, beta, scale, offset, epsilon, **_):
    return int8_codes(normalised(x, gamma, epsilon, beta)[0] * scale + offset)


@form
def add_rms_norm_quant(x1, x2, gamma, scale, epsilon, div_mode, stored, offset=0, beta=None, **_):
    x = rounded(x1 + x2, stored)
    y = normalised(x, gamma, epsilon, beta)[0]
    return int8_codes((y / scale if div_mode else y * scale) + offset), x


@form
def moe_token_permute(x, experts, **_):
    order = experts.flatten().argsort(stable=True)
    rows = torch.empty_like(order).scatter_(0, order, torch.arange(len(order)))
    return x.index_select(0, order // max(experts.shape[1], 1)), rows


@form
def moe_token_unpermute(x, sorted_indices, probs=None, **_):
    rows = x.index_select(0, sorted_indices)
    return rows if probs is None else (rows.view(*probs.shape, x.shape[1]) * probs[..., None]).sum(1).to(x.dtype)


@form
def scatter_elements(x, indices, updates, axis, reduction, **_):
    if reduction == "none":
        return x.scatter_(axis, indices.long(), updates)
    return x.scatter_reduce_(axis, indices.long(), updates, {"add": "sum", "mul": "prod"}[reduction])


@form
def histogram(x, bins, **more):
    return torch.histc(wide(x), bins, more["min"], more["max"]).int()


def drafts_of(ends):
    return ends.diff(prepend=ends.new_zeros(1))


@form
def expand_to_tokens(x, ends, num_tokens, replace_from, replace_to, **_):
    return x.masked_fill(x == replace_from, replace_to).repeat_interleave(drafts_of(ends), output_size=num_tokens)


@form
def prepare_padded_inputs(ends, valid_counts, query_starts, **_):
    drafts = drafts_of(ends)
    rejected = (drafts + 1 - valid_counts).where(drafts > 0, 0)
    return query_starts[1:] - 1 - rejected, rejected


@form
def sample_recovered_tokens(ends, draft_ids, target_probs, noise, draft_probs=None, **_):
    if draft_probs is None:
        left = target_probs.scatter(1, draft_ids.long()[:, None], 0)
    else:
        left = (target_probs - draft_probs).clamp_(min=0)
    return left.div_(noise.repeat_interleave(drafts_of(ends), 0, output_size=len(left))).argmax(1)


@form
def rejection_sample(output_ids, ends, draft_ids, target_probs, bonus_ids, recovered_ids, uniform, is_greedy, **more):
    drafted = torch.arange(len(draft_ids)), draft_ids
    draft = more["draft_probs"][drafted] if "draft_probs" in more else torch.ones_like(uniform)
    is_accepted = (draft > 0) & (target_probs[drafted] / draft >= uniform)
    drafts, columns = drafts_of(ends)[:, None], torch.arange(output_ids.shape[1])
    places = (ends[:, None] - drafts + columns).clamp(max=len(draft_ids))
    is_refused = functional.pad(~is_accepted, (0, 1))[places] & (columns < drafts)
    tokens = functional.pad(draft_ids.where(is_accepted, recovered_ids), (0, 1))[places]
    is_written = (is_refused.cumsum(1) == is_refused) & (columns <= drafts) & ~is_greedy[:, None]
    return output_ids.copy_(tokens.where(columns < drafts, bonus_ids[:, None]).where(is_written, output_ids))
