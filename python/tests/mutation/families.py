"""Each family's own mistakes, as edits to the text of the forms."""

import torch

from mutation.trial import Variant

NORMS = "rms_norm add_rms_norm inplace_add_rms_norm add_rms_norm_dynamic_quant"
NORMS += " split_qkv_rms_norm_rope kv_rms_norm_rope_cache"
QUANTISERS = "dynamic_quant add_rms_norm_dynamic_quant grouped_matmul_swiglu_quant dispatch_ffn_combine"
GATED = "swiglu grouped_matmul_swiglu_quant dispatch_ffn_combine"
LATENT = "compressed_attention window_attention selected_attention"
ATTENTION = f"fused_attention {LATENT}"
GROUPED = "grouped_matmul grouped_matmul_swiglu_quant dispatch_ffn_combine"
EDITS = []


def edit(operators, name, old, new, where=lambda _: True):
    """`where` tells the trials whose settings reach the edit."""
    EDITS.append((operators.split(), Variant(name, edit=(old, new)), where))


def own_mistakes(trial):
    return [mistake for operators, mistake, where in EDITS if trial.name in operators and where(trial)]


def floats(trial):
    return trial.stored.is_floating_point


def wide_integers(trial):
    return trial.stored in (torch.int32, torch.int64)


def has(name):
    return lambda trial: name in trial.inputs


def paged(trial):
    return "block_table" in trial.inputs


for operator, sign in {"add": "+", "sub": "-", "mul": "*", "equal": "==", "not_equal": "!=", "less": "<"}.items():
    edit(
        operator,
        "integers pass through float32",
        f": a {sign} b,",
        f": (a.float() {sign} b.float()).long(),",
        wide_integers,
    )
    edit(
        operator,
        "int64 is cut to 32 bits",
        f": a {sign} b,",
        f": a.int() {sign} b.int(),",
        lambda t: t.stored == torch.int64,
    )
edit("real_div", "the reciprocal is rounded to 16 bits", ": a / b,", ": a * b.reciprocal().bfloat16(),")
edit("floor_div", "the quotient is truncated", 'rounding_mode="floor"', 'rounding_mode="trunc"')
edit(
    "floor_div",
    "integers are divided in float32",
    'torch.div(a, b, rounding_mode="floor")',
    "(a / b).floor()",
    wide_integers,
)
edit(
    "floor_div",
    "every negative quotient loses 1",
    'torch.div(a, b, rounding_mode="floor")',
    'torch.div(a, b, rounding_mode="trunc") - 1 * ((a < 0) != (b < 0))',
)
edit("floor_mod", "the remainder has the sign of a", "torch.remainder(a, b)", "torch.fmod(a, b)")
edit("floor_mod", "a remainder of 0 is corrected too", "torch.remainder(a, b)", "a.fmod(b) + b * ((a < 0) != (b < 0))")
edit("greater_equal", "> for >=", ": a >= b,", ": a > b,")
edit("greater_equal", "not <, which is true for NaN", ": a >= b,", ": ~(a < b),", floats)
edit("less", "<= for <", ": a < b,", ": a <= b,")
edit("less", "not >=, which is true for NaN", ": a < b,", ": ~(a >= b),", floats)
edit("equal", "bits are compared", ": a == b,", ": a.view(torch.int32) == b.view(torch.int32),", floats)
edit("not_equal", "NaN equals everything", ": a != b,", ": (a < b) | (a > b),", floats)
edit("logical_and", "or for and", "torch.logical_and(a, b)", "a | b")
edit("logical_not", "a copy", "x.logical_not()", "x")
edit("masked_fill", "the mask is inverted", "x.masked_fill(mask, value)", "x.masked_fill(~mask, value)")
edit(
    "masked_fill",
    "the value is added",
    "x.masked_fill(mask, value)",
    "x + torch.zeros_like(x).masked_fill(mask, value)",
)
edit("muls_add", "the sum is scaled", "torch.add(b, a, alpha=scale)", "(a + b) * scale")
edit("muls_add", "the product is rounded to 16 bits", "torch.add(b, a, alpha=scale)", "(a * scale).bfloat16() + b")
edit("muls", "the value is added", "x * value,", "x + value,")
edit("log", "base 2", "x.log(),", "x.log2(),")
edit("log", "1e-6 is added first", "x.log(),", "(x + 1e-6).log(),")
edit("neg", "minus the magnitude", "**_: -x,", "**_: -x.abs(),")
edit("zeros_like", "a copy", "torch.zeros_like(x),", "x,")
edit("cast", "floats are rounded to integers", ".max).trunc()", ".max).round()", lambda t: t["dst_type"] == "int8")
edit(
    "cast",
    "no saturation",
    "x.clamp(torch.iinfo(dst_type).min, torch.iinfo(dst_type).max).trunc()",
    "x.int()",
    lambda t: t["dst_type"] == "int8",
)
edit(
    "cast",
    "ties go away from zero",
    ".trunc()\n    return x",
    ".trunc()\n    return (x.view(torch.int32) | 1).view(x.dtype)",
    lambda t: t.stored == torch.float32,
)
edit(
    "cast",
    "integers saturate",
    ".trunc()\n    return x",
    ".trunc()\n    return x.clamp(-(2**31), 2**31 - 1)",
    lambda t: t.stored == torch.int64,
)

edit(
    "softmax",
    "the maximum misses the last element",
    "x.softmax(axes[0]) if",
    "(y := (x - x.narrow(axes[0], 0, x.shape[axes[0]] - 1).amax(axes, True)).exp()) / y.sum(axes, True) if",
)
edit(
    "softmax",
    "a ragged tile is padded with 0",
    "x.softmax(axes[0]) if",
    "(y := (x - x.amax(axes, True)).exp()) / (y.sum(axes, True) + (-x.amax(axes, True)).exp()) if",
)
edit("softmax", "exp2 without log2(e)", "x.softmax(axes[0]) if", "(x * math.log(2)).softmax(axes[0]) if")
edit(
    "softmax",
    "the exponentials are rounded to bfloat16",
    "x.softmax(axes[0]) if",
    "(y := (x - x.amax(axes, True)).exp().bfloat16().float()) / y.sum(axes, True) if",
)
edit("cumsum", "exclusive is inverted", "sums - x if exclusive else sums", "sums if exclusive else sums - x")
edit(
    "cumsum",
    "integers pass through float32",
    "else x.cumsum(axis)",
    "else x.float().cumsum(axis).double()",
    wide_integers,
)
edit(
    "reduce_sum",
    "integers pass through float32",
    "x.sum(axes_of(x, axes)",
    "x.float().sum(axes_of(x, axes)",
    wide_integers,
)
edit(
    "sort",
    "ties are in reverse",
    "tuple(x.sort(dim=axis, descending=descending, stable=True))",
    "tuple(y.flip(axis) for y in x.sort(dim=axis, descending=not descending, stable=True))",
)
edit("argmax", "the last of a tie wins", "x.argmax(axis)", "x.shape[axis] - 1 - x.flip(axis).argmax(axis)")
edit("argmax", "the maximum starts at 0", "x.argmax(axis)", "x.relu().argmax(axis)")
edit("argmax", "magnitudes are compared", "x.argmax(axis)", "x.abs().argmax(axis)")

MEAN_SQUARE = "wide(x).square().mean(-1, keepdim=True)"
edit(NORMS, "no epsilon", " + epsilon).rsqrt()", ").rsqrt().nan_to_num(posinf=0)")
edit(NORMS, "epsilon is ten times too large", " + epsilon).rsqrt()", " + 10 * epsilon).rsqrt()")
edit(NORMS, "epsilon is outside the root", " + epsilon).rsqrt()", ").sqrt().add(epsilon).reciprocal()")
edit(NORMS, "the mean is over d - 1", MEAN_SQUARE, f"{MEAN_SQUARE} * x.shape[-1] / (x.shape[-1] - 1)")
edit(NORMS, "the variance for the mean square", MEAN_SQUARE, "x.var(-1, keepdim=True, correction=0)")
edit(NORMS, "the squares are float16", MEAN_SQUARE, "x.half().square().float().mean(-1, keepdim=True)")
edit(NORMS, "rstd is rounded to bfloat16", " + epsilon).rsqrt()", " + epsilon).rsqrt().bfloat16().float()")
edit(NORMS, "1 + gamma", "x * rstd * gamma", "x * rstd * (1 + gamma)")
edit(
    NORMS,
    "beta comes before gamma",
    "else y + beta, rstd",
    "else y + beta * gamma, rstd",
    lambda t: {"beta", "q_bias"} & set(t.inputs),
)
edit(
    "add_rms_norm add_rms_norm_dynamic_quant",
    "the sum is normalised unrounded",
    "x = rounded(x1 + x2, stored)",
    "x = x1 + x2",
    lambda t: t.stored.itemsize == 2,
)
edit(
    "add_rms_norm inplace_add_rms_norm add_rms_norm_dynamic_quant",
    "the sum is truncated",
    "rounded(x1 + x2, stored)",
    "((x1 + x2).view(torch.int32) & -65536).view(x1.dtype)",
    lambda t: t.stored == torch.bfloat16,
)
edit(QUANTISERS, "128 for 127", "step = x.abs().amax(-1) / 127", "step = x.abs().amax(-1) / 128")
edit(QUANTISERS, "the maximum ignores signs", "step = x.abs().amax(-1)", "step = x.amax(-1).abs()")
edit(QUANTISERS, "the maximum misses the last element", "step = x.abs().amax(-1)", "step = x[..., :-1].abs().amax(-1)")
edit(
    QUANTISERS,
    "the scale is rounded to bfloat16",
    "step = x.abs().amax(-1) / 127",
    "step = (x.abs().amax(-1) / 127).bfloat16().float()",
)
edit(
    QUANTISERS,
    "one scale for all rows",
    "step = x.abs().amax(-1) / 127",
    "step = (x.abs().max() / 127).expand(x.shape[:-1])",
    lambda t: t["t"] != 1,
)
edit(
    "dynamic_quant add_rms_norm_dynamic_quant",
    "smooth divides",
    "x if smooth is None else x * smooth",
    "x if smooth is None else x / smooth",
    lambda t: {"smooth", "smooth1"} & set(t.inputs),
)
edit("ascend_quant", "no saturation", "round_mode)().clamp(-128, 127)", "round_mode)().int()")
edit("ascend_quant", "-127 is the least code", "round_mode)().clamp(-128, 127)", "round_mode)().clamp(-127, 127)")
edit(
    "ascend_quant",
    "ties go away from zero",
    "getattr(y if offset is None else y + offset.view(along), round_mode)()",
    "((y := y + offset.view(along)) + y.sign() / 2).trunc()",
    lambda t: t["round_mode"] == "round",
)
edit(
    "ascend_quant",
    "the offset comes after rounding",
    "getattr(y if offset is None else y + offset.view(along), round_mode)()",
    "(getattr(y, round_mode)() + offset.view(along))",
    has("offset"),
)
edit(GATED, "the halves are swapped", "functional.silu(a) * b", "functional.silu(b) * a")
edit(GATED, "sigmoid for SiLU", "functional.silu(a) * b", "a.sigmoid() * b")
edit(
    GATED,
    "the gate is clamped at 7",
    "functional.silu(a) * b",
    "functional.silu(a.clamp(max=7)) * b",
    lambda t: t.name == "swiglu",
)

edit(
    "interleave_rope kv_rms_norm_rope_cache",
    "halves are paired",
    "a, b = x[..., ::2], x[..., 1::2]",
    "a, b = x.chunk(2, -1)",
)
edit(
    "interleave_rope kv_rms_norm_rope_cache",
    "it turns the other way",
    "torch.cat([-b, a], -1)",
    "torch.cat([b, -a], -1)",
)
edit(
    "rope split_qkv_rms_norm_rope",
    "it turns the other way",
    "a * cos - b * sin, b * cos + a * sin",
    "a * cos + b * sin, b * cos - a * sin",
)
edit(
    "rope split_qkv_rms_norm_rope",
    "the second half uses the new first",
    "b * cos + a * sin",
    "b * cos + (a * cos - b * sin) * sin",
)
edit(
    "rope split_qkv_rms_norm_rope", "the token's number for its position", "table[positions]", "table[: len(positions)]"
)
edit("rope split_qkv_rms_norm_rope", "cosines and sines are swapped", "cos, sin = table", "sin, cos = table")
edit(
    "reshape_and_cache kv_rms_norm_rope_cache",
    "a negative slot is written",
    "is_real = slots >= 0",
    "is_real = slots >= -1",
)
edit(
    "reshape_and_cache kv_rms_norm_rope_cache",
    "the last token is skipped",
    "is_real = slots >= 0",
    "is_real = (slots >= 0) & (slots != slots[-1])",
)
edit(
    "paged_cache_load compress_cache window_attention selected_attention",
    "the block table is ignored",
    "blocks[tokens // page] * page",
    "tokens // page * page",
)
edit(
    "paged_cache_load compress_cache window_attention selected_attention",
    "the last page is read from the one before",
    "blocks[tokens // page] * page",
    "blocks[(tokens // page).clamp(max=(end - 1) // page - 1)] * page",
)

edit(
    ATTENTION,
    "the maximum is not subtracted",
    "powers = (scores - largest).exp()",
    "largest = 0; powers = scores.exp()",
)
edit(
    ATTENTION,
    "the maximum starts at 0",
    "largest = scores.amax(-1, keepdim=True)",
    "largest = scores.amax(-1, keepdim=True).relu()",
)
edit(
    ATTENTION,
    "a padded key has the score 0",
    "total = powers.sum(-1, keepdim=True)",
    "total = powers.sum(-1, keepdim=True) + (-largest).exp()",
)
edit(
    ATTENTION,
    "the scale is 1% too large",
    "    largest = scores.amax",
    "    scores = scores * 1.01\n    largest = scores.amax",
)
edit(
    ATTENTION,
    "scores are rounded to 16 bits",
    "    largest = scores.amax",
    "    scores = scores.bfloat16().float()\n    largest = scores.amax",
)
edit(
    ATTENTION,
    "the first key is lost",
    "    largest = scores.amax",
    "    scores[..., 0] = -math.inf\n    largest = scores.amax",
)
edit(
    ATTENTION,
    "the last key is lost",
    "    largest = scores.amax",
    "    scores[..., -1] = -math.inf\n    largest = scores.amax",
)
edit(ATTENTION, "weights are rounded to 8 bits", 'powers.to(DEVICE["stored"])', "powers.to(torch.float8_e4m3fn)")
edit(
    ATTENTION,
    "weights are truncated",
    'powers.to(DEVICE["stored"])',
    "(powers.view(torch.int32) & -65536).view(torch.float32)",
)
edit(
    ATTENTION,
    "the first half is not rescaled",
    "powers = (scores - largest).exp()",
    "half = scores.chunk(2, -1)\n"
    "    powers = torch.cat([half[0] - half[0].amax(-1, True), half[-1] - largest], -1)[..., : scores.shape[-1]].exp()",
)
edit(
    "fused_attention",
    "heads take turns among the key heads",
    "x.repeat_interleave(len(q) // len(x), 0)",
    "x.repeat(len(q) // len(x), 1, 1)",
    lambda t: t["num_key_value_heads"] > 1,
)
edit(
    "fused_attention",
    "a query sees one key more",
    "band &= ahead <= 0",
    "band &= ahead <= 1",
    lambda t: t["sparse_mode"] in (2, 3) and t["queries"] != 1,
)
edit(
    "fused_attention",
    "a query does not see itself",
    "band &= ahead <= 0",
    "band &= ahead < 0",
    lambda t: t["sparse_mode"] in (2, 3),
)
edit(
    "fused_attention",
    "the mask starts at the top left",
    "(keys - queries if sparse_mode >= 3 else 0)",
    "0",
    lambda t: t["sparse_mode"] >= 3 and t["keys"] != t["queries"],
)
edit(
    "fused_attention",
    "the band starts one key late",
    "ahead >= -pre_tokens",
    "ahead > -pre_tokens",
    lambda t: t["sparse_mode"] == 4,
)
edit(
    "fused_attention",
    "the band ends one key early",
    "ahead <= next_tokens",
    "ahead < next_tokens",
    lambda t: t["sparse_mode"] == 4,
)
edit(
    "fused_attention",
    "the mask is inverted",
    "mask[:queries, :keys] == 0",
    "mask[:queries, :keys] != 0",
    has("atten_mask"),
)
edit(
    "fused_attention",
    "the ragged last page is lost",
    ".flatten(1, 2)[:, :end]",
    ".flatten(1, 2)[:, : end - end % x.shape[2] or end]",
    paged,
)
edit(
    "fused_attention",
    "the last page is read whole",
    ".flatten(1, 2)[:, :end]",
    ".flatten(1, 2)",
    lambda t: paged(t) and t["sparse_mode"] != 2,
)
edit(
    "fused_attention",
    "lse is in base 2",
    "total.log() + largest",
    "(total.log() + largest) / math.log(2)",
    lambda t: t["softmax_lse_flag"],
)
edit(LATENT, "the scale leaves out the rotary size", "(d + r) ** -0.5", "d**-0.5", lambda t: t["scale"] == "")
edit(
    "compressed_attention window_attention",
    "every query sees the whole sequence",
    "max(n - q.shape[1] + 1 + s, 0)",
    "n",
    lambda t: t["s"] > 1,
)
edit("window_attention", "the window is one too long", "max(visible - window, 0)", "max(visible - window - 1, 0)")
edit("window_attention", "the window is one too short", "max(visible - window, 0)", "max(visible - window + 1, 0)")
edit(
    "compressed_attention",
    "the last compressed block is lost",
    "(visible - compressed_size) // stride + 1",
    "(visible - compressed_size) // stride",
)
edit("compressed_attention", "only the first head chooses", "weights.sum(1) @", "weights[:, 0] @")
edit("compressed_attention", "overlaps count alike", "shared.to(q.dtype)", "shared.sign().to(q.dtype)")
edit(
    "selected_attention",
    "every query sees the whole sequence",
    "seen = length - q.shape[1] + 1 + s",
    "seen = length",
    lambda t: t["queries"] > 1,
)
edit(
    "selected_attention",
    "the last index is lost",
    "torch.isin(block, indices[b, s])",
    "torch.isin(block, indices[b, s, :-1])",
)
edit("selected_attention", "a ragged block is not counted", "-(-seen // size)", "seen // size")
edit("selected_attention", "the first block is lost", "(block < front) |", "(block < 0) |")
edit(
    "compress_cache",
    "a block that ends at the last token is lost",
    "if first * stride + block <= length:",
    "length -= 1\n        if first * stride + block <= length:",
    lambda t: t["tokens"] != 700,
)
edit(
    "attention_update",
    "the parts are averaged",
    "zip(lses.softmax(0), out",
    "zip(torch.ones_like(lses) / len(lses), out",
)
edit("attention_update", "lse is the greatest part's", "lses.logsumexp(0)", "lses.amax(0)", lambda t: t["update_type"])
edit("gate_branches", "softmax for sigmoid", "wide(gates).sigmoid()", "gates.softmax(-1)")

edit("index", "a negative index is 0", "x[indices],", "x[indices.relu()],")
edit("index", "-1 is not the last", "x[indices],", "x[indices - 1 * (indices == -1)],")
edit("linear_index", "0 wraps too", "torch.where(x < 0,", "torch.where(x <= 0,")
edit("linear_index", "negative indices stay", "x + target_shape[axis], x)", "x, x)")
edit("slice", "the offsets are ignored", "x.narrow(axis, start,", "x.narrow(axis, 0,")
edit("transpose", "a reshape", "x.permute(perm).contiguous()", "x.reshape(x.permute(perm).shape)")
edit(
    "as_strided",
    "the strides are those of the result",
    "as_strided(size, stride, storage_offset)",
    "narrow(0, storage_offset, math.prod(size)).view(size)",
)
edit(
    "tile",
    "each element is repeated",
    "x.tile(listed(multiples))",
    "x.flatten().repeat_interleave(math.prod(multiples)).view(x.tile(multiples).shape)",
)
edit("pad", "the sides are swapped", "for side in sides]", "for side in sides[::-1]]")
edit("chunk_cat", "the padding comes first", "[0, -part.shape[dim] % num_chunks]", "[-part.shape[dim] % num_chunks, 0]")
edit(
    "chunk_cat", "the padding is not cleared", "functional.pad(part, padding)", "functional.pad(part, padding, value=1)"
)

edit(
    "apply_top_k_top_p",
    "ties with the k-th are dropped",
    "v.masked_fill(v < v.gather(1, first[:, None]),",
    "v.masked_fill(torch.arange(v.shape[1]) < first[:, None],",
    has("k"),
)
edit(
    "apply_top_k_top_p",
    "top-p does not renormalise",
    "wide(v).softmax(1)",
    "sorted_value.softmax(1)",
    lambda t: {"k", "p"} <= set(t.inputs),
)
edit(
    "apply_top_k_top_p",
    "top-p drops the token that crosses p",
    "dropped[:, -1] = False",
    "dropped = dropped.roll(1, 1) | dropped; dropped[:, -1] = False",
    has("p"),
)
edit("apply_top_k_top_p", "p for 1 - p", "<= 1 - p[:, None]", "<= p[:, None]", has("p"))
edit(
    "apply_top_k_top_p",
    "the places are gathered",
    "torch.empty_like(v).scatter_(1, sorted_indices.long(), v)",
    "v.gather(1, sorted_indices.long())",
)

edit(
    "quant_matmul grouped_matmul",
    "the bias is on the wrong side of the scale",
    "and not bias.is_floating_point():",
    "and bias.is_floating_point():",
    has("bias"),
)
edit(GROUPED, "a group's last row is lost", "if first < end:", "if first < (end := end - 1):")
edit(
    "grouped_matmul grouped_matmul_swiglu_quant",
    "the groups are taken as equal",
    "    y = torch.zeros(len(x), n, dtype=dtype)",
    "    y, ends = torch.zeros(len(x), n, dtype=dtype), torch.arange(1, len(ends) + 1) * len(x) // len(ends)",
)
edit(
    "grouped_matmul grouped_matmul_swiglu_quant",
    "an empty group ends the work",
    "        if first < end:",
    "        if first == end:\n            break\n        else:",
    lambda t: t["experts"] > 2,
)
edit(
    "dispatch_ffn_combine",
    "the probabilities are renormalised",
    "z * probs[..., None]",
    "z * (probs / probs.sum(1, True))[..., None]",
)
edit(
    "matmul",
    "the bias comes after ReLU",
    "c = c if bias is None else c + bias\n    c = c.relu() if relu else c",
    "c = c.relu() + bias",
    lambda t: t["relu"],
)
edit(
    "matmul",
    "ReLU comes after the scale",
    "c.relu() if relu else c\n    c = c if scale is None else c * scale.int().view(torch.float32)",
    "(c * scale.int().view(torch.float32)).relu()",
    lambda t: t["relu"] and "scale" in t.inputs,
)
edit(
    "matmul",
    "no saturation",
    "c.round().clamp(-128, 127) if out",
    "c.round().int() if out",
    lambda t: t["out_dtype"] == "int8",
)
edit(
    "moe_gating_top_k",
    "the bias counts in y",
    "y = scores.gather(1, chosen)",
    "y = ranked.gather(1, chosen)",
    has("bias"),
)
edit(
    "moe_gating_top_k",
    "the higher index wins a tie",
    "values.sort(descending=True, stable=True)[1]",
    "values.sort(stable=True)[1].flip(1)",
)
edit("moe_gating_top_k", "no eps", ' + more["eps"])', ")", lambda t: t["norm_type"] or t["eps"] > 1e-7)
edit("moe_gating_top_k", "renorm is inverted", "if norm_type or renorm else y", "if not (norm_type or renorm) else y")
edit("block_quant", "the maximum ignores signs", "blocks.abs().amax(-1)", "blocks.amax(-1).abs()")
edit("block_quant", "the maximum misses the last element", "blocks.abs().amax(-1)", "blocks[..., :-1].abs().amax(-1)")
edit(
    "block_quant",
    "the scale is 1e-5 too large",
    ".amax(-1) / most",
    ".amax(-1) / most * 1.00001",
    lambda t: not t["power_of_two"],
)
edit(
    "block_quant",
    "a block of zeros gives NaN",
    "x.shape)).nan_to_num(0)",
    "x.shape))",
    lambda t: t["dst_type"] != "int8" and not t["power_of_two"],
)
edit(
    "block_quant",
    "subnormal codes are flushed",
    "codes.clamp(-most, most)",
    "codes.where(codes.abs() >= torch.finfo(dst_type).tiny, 0).clamp(-most, most)",
    lambda t: t["dst_type"] != "int8",
)
edit(
    "block_quant",
    "min_scale is a lower bound",
    "steps.clamp(max=1 / min_scale)",
    "steps.clamp(min=min_scale)",
    lambda t: t["min_scale"],
)
edit("block_quant", "the power of two is the nearest", ".log2().ceil()", ".log2().round()", lambda t: t["power_of_two"])
edit(
    "block_quant block_dequant block_matmul",
    "a block's first column has the scale before",
    "[: shape[0], : shape[1]]",
    ".roll(1, 1)[: shape[0], : shape[1]]",
)
