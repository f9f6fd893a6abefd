"""Each operator of the library at a number of tokens, as --set takes it."""

from collections.abc import Collection, Iterator

ELEMENTWISE = (
    "add mul sub real_div floor_div floor_mod equal not_equal greater_equal less logical_and masked_fill muls_add "
    "cast zeros_like log logical_not muls neg softmax cumsum reduce_sum sort tensor_move transpose concat pack tile "
    "ascend_quant greater where clamp gather_elements scatter_elements "
)
BY_ROWS = (
    "linear quant_matmul grouped_matmul grouped_matmul_swiglu_quant dispatch_ffn_combine moe_gating_top_k rms_norm "
    "add_rms_norm inplace_add_rms_norm add_rms_norm_dynamic_quant dynamic_quant rope split_qkv_rms_norm_rope "
    "reshape_and_cache paged_cache_load layer_norm rms_norm_quant add_rms_norm_quant single_rope apply_rotary_pos_emb "
    "moe_token_permute moe_token_unpermute mla_preprocess "
)


def all_cases(t: int) -> Iterator[tuple[str, str]]:
    """With the widths of DeepSeek-V3 or Qwen3-32B, which are the registry's examples."""
    for name in ELEMENTWISE.split():
        yield name, f"shape={t}x7168"
    for name in BY_ROWS.split():
        yield name, f"t={t}"
    yield "swiglu", f"shape={t}x36864"
    yield "fill", f"dims={t}x7168"
    yield "linear_index", f"shape={t}x7168 target_shape={t}x7168"
    yield "gather", f"indices_shape={t}"
    yield "index", f"indices_shape={t}"
    yield "slice", f"shape={t}x7168 size={t // 2},-1"
    yield "as_strided", f"shape={t * 16384} size={t},64,128"
    yield "broadcast_to", f"target_shape={t}x7168"
    yield "pad", f"shape={t}x7168"
    yield "argmax", f"shape={t}x129280"
    yield "apply_top_k_top_p", f"b={t}"
    yield "batch_matmul", f"m={t}"
    yield "transpose_batch_matmul", f"m={t}"
    yield "interleave_rope", f"b={t}"
    yield "kv_rms_norm_rope_cache", f"b={t}"
    yield "attention_update", f"q={t * 64}"
    yield "gate_branches", f"t={t}x128"
    yield "per_head_batch_matmul", f"m={t}"
    yield "scatter_nd_update", f"n={t}"
    yield "index_put", f"n={t}"
    yield "index_fill", f"shape={t}x7168 n={max(t // 16, 1)}"
    yield "repeat_interleave", f"shape={t}x7168 n={t} output_size={2 * t}"
    yield "histogram", f"shape={t}x8"
    requests = max(t // 4, 1)
    yield "expand_to_tokens", f"b={requests} num_tokens={t}"
    yield "prepare_padded_inputs", f"b={requests}"
    for name in ("sample_recovered_tokens", "rejection_sample"):
        yield name, f"b={requests} drafts=4 v=32000"
    decodes = t < 16
    yield "gated_delta_rule", f"b={t} tokens=1" if decodes else f"tokens={t}"
    yield "lightning_indexer", f"b={t}" if decodes else f"b=1 queries={t} keys=4096"
    # A prefill has the heads of one device in eight.
    yield "sparse_flash_attention", f"b={t}" if decodes else f"b=1 queries={t} keys=4096 heads=16"
    yield "fused_attention", f"b={t} queries=1 block_size=128" if decodes else f"queries={t}"
    sequences = f"b={t} tokens=2048" if decodes else f"b=1 s={t} tokens=2048"
    yield "window_attention", f"{sequences} pages=16 rows=8192"
    yield "compressed_attention", f"{sequences} c=127"
    new_tokens = f"b={t} new_tokens=1" if decodes else f"b=1 new_tokens={t}"
    yield "compress_cache", f"{new_tokens} tokens=2048 c=127 pages=16 rows=8192"


def cases(tokens: int, chosen: Collection[str] = ()) -> list[tuple[str, str]]:
    """All of them, if none is chosen."""
    return [(name, settings) for name, settings in all_cases(tokens) if not chosen or name in chosen]
