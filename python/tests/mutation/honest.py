"""Other ways to write an honest kernel, each of which `compare` must pass."""

import torch
from torch.nn import functional

from mutation.arithmetic import Replacing, products, sums
from mutation.trial import Variant

LANES = 8
MATRIX_UNIT_DEPTH = 16
KEYS_IN_A_TILE = 64
IN_16_BITS = {"swiglu", "interleave_rope", "rope", "single_rope", "apply_rotary_pos_emb"}
NORMS = {"rms_norm", "add_rms_norm", "inplace_add_rms_norm", "split_qkv_rms_norm_rope", "kv_rms_norm_rope_cache"}


def sum_by_lanes(lines):
    lanes = functional.pad(lines, (0, -lines.shape[-1] % LANES)).unflatten(-1, (-1, LANES))
    return torch.from_numpy(lanes.numpy().cumsum(-2, lanes.numpy().dtype)[..., -1, :].sum(-1, keepdims=True))[..., 0]


def truncating_product(a, b):
    """As a matrix unit that cuts its float32 sum toward zero after each step."""
    if not a.is_floating_point():
        return None
    total = 0
    for left, right in zip(a.split(MATRIX_UNIT_DEPTH, -1), b.split(MATRIX_UNIT_DEPTH, -2), strict=True):
        total = ((total + left.double() @ right.double()).view(torch.int64) & -(1 << 29)).view(torch.float64)
    return total.float()


def by_reciprocal(a, b, **more):
    return None if more or not torch.is_tensor(a) or not a.is_floating_point() else a * (1 / torch.as_tensor(b).float())


def online_softmax(stored):
    """A tile of keys at a time, in base 2, with a divisor that sums the rounded weights."""

    def weighted(scores, values):
        logits = scores * 1.4426950408889634
        largest, total, out = torch.tensor(-torch.inf), 0, 0
        for tile, rows in zip(logits.split(KEYS_IN_A_TILE, -1), values.split(KEYS_IN_A_TILE, -2), strict=True):
            before, largest = largest, torch.maximum(largest, tile.amax(-1, True))
            powers, shrink = (tile - largest).exp2().nan_to_num(0).to(stored).float(), (before - largest).exp2()
            total = total * shrink.nan_to_num(0) + powers.sum(-1, True)
            out = out * shrink.nan_to_num(0) + powers @ rows
        return (out / total).nan_to_num(0), scores.softmax(-1), (total.log2() + largest) / 1.4426950408889634

    return weighted


def pytorchs_attention(stored):
    def attend(q, k, v, keep, scale, _wants_lse):
        # Its fused kernel wants values as wide as the keys.
        wide = functional.pad(v, (0, q.shape[-1] - v.shape[-1]))
        narrow = (x[None].to(stored) for x in (q, k, wide))
        out = functional.scaled_dot_product_attention(*narrow, keep, scale=scale, enable_gqa=True)
        return out[0, ..., : v.shape[-1]].float(), None

    return attend


def honest_variants(trial):
    yield Variant("PyTorch in float32")
    yield Variant("sums in eight lanes", arithmetic=sums(sum_by_lanes))
    yield Variant("a matrix unit that truncates", arithmetic=products(truncating_product))
    # The definition of block_quant's powers of two is exact.
    if not trial["power_of_two"]:
        yield Variant("reciprocals for division", arithmetic=Replacing(div=by_reciprocal, truediv=by_reciprocal))
    if trial.name in IN_16_BITS:
        yield Variant("PyTorch in the input type", {name: x.to(trial.types[name]) for name, x in trial.inputs.items()})
    if trial.name in NORMS:
        narrow = '((x * rstd).to(DEVICE["stored"]) * gamma).to(DEVICE["stored"]).float()'
        yield Variant("rounded before and after gamma", edit=("x * rstd * gamma", narrow))
    if trial.name.endswith("attention"):
        old = 'powers.to(DEVICE["stored"]).float() @ values / total'
        yield Variant("weights divided first", edit=(old, 'weights.to(DEVICE["stored"]).float() @ values'))
        yield Variant("an online softmax", functions={"weighted": online_softmax(trial.stored)})
    # It would round an 8-bit cache's codes times their scale, which the definition keeps exact.
    if trial.name == "fused_attention" and not trial["softmax_lse_flag"] and "key_antiquant_scale" not in trial.inputs:
        yield Variant("PyTorch's own attention", functions={"attend": pytorchs_attention(trial.stored)})
