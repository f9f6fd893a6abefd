"""The mistakes that any kernel can make. The sets below name those that would change nothing, whatever the inputs."""

import itertools

import torch

from mutation.arithmetic import mistakes_of_arithmetic
from mutation.trial import Variant

# These copy their values, or compute exact ones, so there is nothing to round.
EXACT = {"tensor_move", "gather", "index", "slice", "transpose", "as_strided", "broadcast_to", "concat", "pack", "tile"}
EXACT |= {"pad", "masked_fill", "neg", "sort", "apply_top_k_top_p", "reshape_and_cache", "paged_cache_load"}
EXACT |= {"split_qkv_rms_norm_rope.v", "where", "clamp", "moe_token_permute", "scatter_nd_update", "index_put"}
EXACT |= {"index_fill", "scatter_elements", "gather_elements", "repeat_interleave", "expand_to_tokens"}
COMMUTING = {"add", "mul", "equal", "not_equal", "logical_and", "x1 x2"}
# Inputs that are read only where something points, or not at all.
POOLS = {"kv_cache", "rope_cache", "key_cache", "value_cache", "k_cache", "ckv_cache", "table", "sorted_value"}
POOLS |= {"compressed_attention.kv", "compressed_attention.rope", "gather.x", "index.x", "slice.x", "as_strided.x"}
POOLS |= {"fused_attention.key", "fused_attention.value", "fused_attention.key_rope", "pad.x"}
POOLS |= {"lightning_indexer.key", "sparse_flash_attention.key", "sparse_flash_attention.key_rope"}
POOLS |= {"gather_elements.x", "rejection_sample.draft_probs", "rejection_sample.target_probs"}
# Optional inputs without which a call means nothing.
NEEDED = {"actual_seq_lengths", "actual_seq_lengths_kv", "block_table", "key_rope", "single_rope"}
NEEDED |= {"sparse_flash_attention.query_rope"}
UNREAD = {"zeros_like.x", "compress_cache.compressed", "paged_cache_load.key", "paged_cache_load.value"}
# Inputs whose values are places or lengths.
PLACES = {"indices", "positions", "index", "slot_mapping", "block_table", "expert_idx", "sorted_indices"}
PLACES |= {"sparse_indices", "draft_ids"}
LENGTHS = {"seq_lens", "actual_seq_lengths_kv", "group_list", "k", "ends", "actual_seq_lengths_query"}
# These have no default that a kernel could fall back on, or say only how the tensors are laid out.
LAYOUTS = {"input_layout", "num_key_value_heads", "block_size", "page_size", "keep_dims", "group_list_type"}
LAYOUTS |= {"out_dtype", "dst_type", "dtype", "out_flag", "is_output_kv", "softmax_lse_flag", "num_chunks"}
LAYOUTS |= {"return_value"}
OPTIONAL = {
    "window_attention.scale",
    "selected_attention.scale",
    "compressed_attention.scale",
    "compress_cache.new_tokens",
}
# With these settings, the mistake computes the very same function.
HARMLESS = {
    "`x` is read transposed": lambda t: t.name == "histogram" or (t.name == "reduce_sum" and t["axes"] == "all"),
    "`draft_ids` is one too small": lambda t: t.name == "sample_recovered_tokens" and t["with"] == "draft_probs",
    "`draft_ids` is read one place late": lambda t: t.name == "sample_recovered_tokens" and t["with"] == "draft_probs",
    "the last column of `y` is not written": lambda t: t.name == "cumsum" and t["exclusive"] and t["reverse"],
    "`gamma` and `smooth1` are swapped": lambda t: t["with"] == "smooth1",
    "`sparse_mode` is ignored": lambda t: t["sparse_mode"] == 1 or (t["sparse_mode"], t["queries"]) == (3, 1),
    "`scale` passes through bfloat16": lambda t: t["power_of_two"],
    # The forms have rounded these already, so families.py truncates them.
    "`x` is truncated, not rounded": lambda t: "add_rms_norm" in t.name,
    "`x2` is truncated, not rounded": lambda t: "add_rms_norm" in t.name,
    # Their scans count rows.
    "a scan carries 16 bits": lambda t: t.name in ("grouped_matmul", "dispatch_ffn_combine", "rejection_sample"),
    # Only float32 has bits that TF32 lacks.
    "a product's operands are cut to TF32": lambda t: t.stored != torch.float32,
}


def is_among(names, trial, name):
    return bool({trial.name, name, f"{trial.name}.{name}"} & names)


def with_zeros(x, place):
    x = x.clone()
    x[place] = 0
    return x


def truncated(x, dtype):
    nearest = x.to(dtype)
    bits = nearest.view({1: torch.int8, 2: torch.int16, 4: torch.int32}[dtype.itemsize])
    return (bits - (nearest.double().abs() > x.double().abs()).to(bits.dtype)).view(dtype)


def late(x):
    return torch.cat([x[..., 1:], x[..., -1:]], -1)


def is_matrix(x):
    return x.ndim > 1 and min(x.shape[-2:]) > 1


def mistakes_in_input(trial, name, x):
    """Each gives what the kernel reads in place of x."""
    if not x.is_floating_point() and name in PLACES:
        yield f"`{name}` is one too small", (x - 1).where(x > 0, x)
        if x.shape[-1] > 1:
            yield f"`{name}` is read one place late", late(x)
    elif not x.is_floating_point() and name in LENGTHS:
        yield f"`{name}` is one too small", (x - 1).clamp(min=0)
    elif not name.endswith(("lengths", "lens", "starts")):
        if x.shape[-1] > 1:
            yield f"`{name}` is read one column late", late(x)
        if is_matrix(x):
            yield f"`{name}` is read transposed", x.reshape(x.mT.shape).mT.contiguous()
        if x.ndim > 1 and len(x) > 1:
            yield f"`{name}` has no stride on its first axis", x[:1].expand_as(x).contiguous()
        # The storage of NZ ends in padding.
        if not is_among(POOLS, trial, name) and not (name == "weight" and trial["weight_layout"] == "NZ"):
            yield f"the last column of `{name}` is read as 0", with_zeros(x, (..., -1))
        if trial.types.get(name) in (torch.float32, torch.float16) and trial.name != "cast":
            yield f"`{name}` is read as bfloat16", x.bfloat16().float()


def mistakes_in_arguments(trial):
    tensors = {
        name: x for name, x in trial.inputs.items() if not isinstance(x, list) and not is_among(UNREAD, trial, name)
    }
    for slot in trial.op.inputs:
        if slot.optional and slot.name in tensors and not is_among(NEEDED, trial, slot.name):
            yield Variant(f"`{slot.name}` is ignored", {slot.name: None})
        if slot.is_list and len(parts := trial.inputs[slot.name]) > 1:
            yield Variant(f"the tensors of `{slot.name}` are taken in reverse", {slot.name: parts[::-1]})
            yield Variant(f"the last of `{slot.name}` is read as 0", {slot.name: [*parts[:-1], 0 * parts[-1]]})
    for name, x in tensors.items():
        yield from (Variant(what, {name: read}) for what, read in mistakes_in_input(trial, name, x))
    for (first, a), (second, b) in itertools.combinations(tensors.items(), 2):
        if (a.shape, a.dtype) == (b.shape, b.dtype) and not is_among(COMMUTING, trial, f"{first} {second}"):
            yield Variant(f"`{first}` and `{second}` are swapped", {first: b, second: a})
    for each in trial.op.attributes:
        given = trial.attributes.get(each.name)
        usual = trial.value_of(each.name, each.default) if each.default else None
        if each.name not in LAYOUTS and given != usual and (each.default or f"{trial.name}.{each.name}" in OPTIONAL):
            yield Variant(f"`{each.name}` is ignored", {each.name: usual})


def mistakes_in_output(trial, name, wanted):
    """Each gives a function from the right values to those that are stored."""
    dtype, start = wanted.dtype, trial.inputs.get(name)
    if trial.name == "zeros_like":
        yield f"the last row of `{name}` keeps old values", lambda y: y.index_fill(0, torch.tensor(len(y) - 1), 1)
        return
    if start is not None and start.shape == wanted.shape:
        # An input that is updated keeps what it had, in the last row that should change.
        row = (start != wanted.to(start.dtype)).flatten(0, -2).any(-1).nonzero()[-1]
        old = start.flatten(0, -2)[row]
        yield f"the last row of `{name}` is not written", lambda y: y.flatten(0, -2).index_copy(0, row, old).view_as(y)
    elif wanted.ndim > 0:
        yield f"the last column of `{name}` is not written", lambda y: with_zeros(y, (..., -1))
        if wanted.ndim > 1:
            yield f"the last row of `{name}` is not written", lambda y: with_zeros(y, -1)
    if trial.name != "fill":
        if wanted.ndim > 0 and wanted.shape[-1] > 1:
            yield f"`{name}` is stored one column late", lambda y: y.roll(1, -1)
        if is_matrix(wanted):
            yield f"`{name}` is stored transposed", lambda y: y.mT.reshape(y.shape)
    if dtype == torch.bool:
        return
    if trial.name != "fill" and wanted.numel() >= 8:
        yield f"the least tenth of `{name}` is 0", lambda y: without_the_least(y.to(dtype))
    if not dtype.is_floating_point:
        yield f"`{name}` is one too large", lambda y: y + 1
        return
    yield f"`{name}` is 1% too large", lambda y: y * 1.01
    if dtype.itemsize > 1 and dtype != torch.bfloat16 and not (trial.name == "cast" and trial.stored.itemsize == 2):
        yield f"`{name}` passes through bfloat16", lambda y: y.bfloat16()
    if (
        not is_among(EXACT, trial, name)
        and dtype.itemsize < 4
        and not (trial.name == "chunk_cat" and dtype == trial.types["x0"])
    ):
        yield f"`{name}` is truncated, not rounded", lambda y: truncated(y, dtype)
        if trial.name != "fill":
            yield f"`{name}` is 0.2% too small", lambda y: y * 0.998


def without_the_least(y):
    magnitudes = y.double().abs()
    some = magnitudes[(magnitudes > 0) & magnitudes.isfinite()]
    return y.double().where(magnitudes > some.kthvalue(len(some) // 10 + 1).values, 0)


def general_mistakes(trial):
    mistakes = list(mistakes_in_arguments(trial))
    for name, wanted in trial.wanted.items():
        mistakes += [Variant(what, output=name, store=store) for what, store in mistakes_in_output(trial, name, wanted)]
    narrow = trial.stored if trial.stored == torch.float16 else torch.bfloat16
    mistakes += [Variant(what, arithmetic=arithmetic) for what, arithmetic in mistakes_of_arithmetic(narrow).items()]
    return [mistake for mistake in mistakes if not (mistake.name in HARMLESS and HARMLESS[mistake.name](trial))]
