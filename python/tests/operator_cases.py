"""Awkward sizes for every operator. Each line is an operator, and then alternative settings."""

BROADCASTS = "shape=3x1x131 b_shape=5x1 | shape=7x9 b_shape=9 dtype=float16 | shape=9001 b_shape=1 | shape=0x3"
INTEGERS = "shape=5x37 dtype=int32 | shape=5x37 dtype=int64"
PLAIN = "shape=5x37 | shape=2x0"
ROWS = "t=3x5 d=67 | t=2 d=2049 dtype=float16 | t=70 d=1 dtype=float32 | t=0 d=8"
LINES = "shape=5x37 {0}=-1 | shape=3x70x66 {0}=1 dtype=float32 | shape=4099 {0}=0 dtype=float16 | shape=0x3 {0}=1"
TYPES = ["bfloat16", "float16", "float32", "int8", "int32", "int64", "bool"]
HEADS = "num_heads=6 num_key_value_heads=2 dk=24 dv=20 scale=0.2"
BAND = "pre_tokens=20 next_tokens=3"
SPARSE = "b=3 s=2 heads=4 kv_heads=2 d=24 r=8 tokens=700 shorter_by=339"
PAGED = "pages=22 rows=2200 page_size=32"
PACKED = "b=3 queries=5,0,2 keys=700,9,130 heads=5 d=24"
MLA = "h=70 rank=37 c=21 half=3 heads=3 plain=9 blocks=3 page=4"
DELTA = "key_heads=2 heads=6 dk=24 dv=20"
DRAFTS = "b=9 drafts=3,2,0,4,1,3,5,2,3"

TABLE = f"""
add: {BROADCASTS} | {INTEGERS} | shape=2x3x2x3x2x3 b_shape=2x1x2x1x2x1 dtype=float32
mul: {BROADCASTS} | {INTEGERS} | shape=70 dtype=int8
sub: {BROADCASTS} | {INTEGERS}
real_div: {BROADCASTS}
floor_div: {PLAIN} | shape=9x9 dtype=int64 | shape=99 dtype=float32 | shape=99 dtype=float16
floor_mod: {PLAIN} | shape=9x9 dtype=int64 | shape=99 dtype=float32
equal: {BROADCASTS} | {INTEGERS}
not_equal: {PLAIN} | {INTEGERS}
greater_equal: {PLAIN} | {INTEGERS}
less: {PLAIN} | {INTEGERS}
greater: {PLAIN} | {INTEGERS}
where: {PLAIN} | shape=5x1 a_shape=37 b_shape=3x1x1 dtype=int64
clamp: {PLAIN} | shape=5x37 low_shape=37 high_shape=5x1 dtype=float32 | shape=5x37 dtype=int32
logical_and: {PLAIN} | shape=4x1 b_shape=77
masked_fill: {PLAIN} | shape=5x37 mask_shape=37 value=-inf | shape=37 dtype=int64 value=-7
muls_add: {BROADCASTS}
cast: shape=0 | {" | ".join(f"shape=37 dtype={a} dst_type={b}" for a in TYPES for b in TYPES)}
zeros_like: {PLAIN}
fill: dims=5x37 value=0.1 | dims=3 dtype=int64 value=-5 | dims=0
log: {PLAIN} | shape=99 dtype=float32
logical_not: {PLAIN}
muls: {PLAIN}
neg: {PLAIN} | {INTEGERS}

softmax: {LINES.format("axes")} | shape=3x4x5 axes=0,2
cumsum: {LINES.format("axis")} | shape=9x5 axis=0 dtype=int32 | shape=5x37 exclusive=true reverse=true
reduce_sum: {LINES.format("axes")} | shape=3x0 | shape=300x70 axes=all keep_dims=false | shape=300x7 axes=0
reduce_sum: shape=3x4x5 axes=2,0 dtype=int32 keep_dims=false
sort: {LINES.format("axis")} | shape=2x300 descending=false dtype=int32
argmax: {LINES.format("axis")} | shape=5x300 dtype=int8 out_dtype=int32

rms_norm: {ROWS}
add_rms_norm: {ROWS} | t=3 d=67 with=beta
inplace_add_rms_norm: {ROWS}
add_rms_norm_dynamic_quant: {ROWS} | t=3 d=67 with=none | t=3 d=67 with=smooth1,smooth2,beta
rms_norm_quant: {ROWS}
add_rms_norm_quant: {ROWS} | t=3 d=67 with=beta div_mode=false second_dtype=bfloat16
layer_norm: t=3x5 d=67 | t=2 d=2049 dtype=float16 with=none | t=7 d=3 dtype=float32 second_dtype=float32 | t=0 d=8
dynamic_quant: {ROWS} | t=3 d=67 with=smooth | t=3 d=0
ascend_quant: shape=5x37 d=37 | shape=0x3 d=3 | shape=5x37 d=1 with=none round_mode=floor second_dtype=float32
ascend_quant: shape=5x6x7 d=6 axis=1 round_mode=ceil | shape=5x37 d=37 sqrt_mode=true round_mode=trunc
swiglu: shape=5x74 | shape=6x37 dim=0 dtype=float32 | shape=0x4

interleave_rope: b=3 heads=19 | b=2 heads=2 s=3 angles=3 half=5 | b=2 heads=1 s=3 half=2 dtype=float32 | b=0
rope: t=5 heads=19 rows=9 | t=3 heads=2 kv_heads=2 d=11 half=3 rows=9 is_neox_style=false | t=0 rows=9
single_rope: t=5 heads=19 | t=3 heads=2 d=11 half=3 rows=9 with=table,positions is_neox_style=false | t=0
apply_rotary_pos_emb: t=2x3 heads=19 kv_heads=2 | t=3 heads=2 half=3 rotary_mode=interleave dtype=float32 | t=0
split_qkv_rms_norm_rope: t=3 num_heads=19 num_kv_heads=2 rows=9 | t=0 rows=9
split_qkv_rms_norm_rope: t=5 num_heads=3 num_kv_heads=1 d=21 half=5 rows=9 with=q_bias,k_bias dtype=float32
kv_rms_norm_rope_cache: b=5 blocks=2 page=4 | b=3 s=7 c=37 half=3 blocks=5 page=6 is_output_kv=false
kv_rms_norm_rope_cache: b=0 blocks=1 page=2

fused_attention: {HEADS} b=3 queries=45,0,1 keys=150,9,300 softmax_lse_flag=true
fused_attention: {HEADS} b=2 queries=3,70 keys=1,50 input_layout=NTD_TND softmax_lse_flag=true dtype=float32
fused_attention: {HEADS} b=2 queries=1 keys=130,0 block_size=128 input_layout=TND_NTD
fused_attention: {HEADS} b=2 queries=5,2 keys=130,17 block_size=16 pool_layout=BSH input_layout=BSH sparse_mode=2
fused_attention: {HEADS} b=2 queries=50,9 keys=200,70 block_size=64 input_layout=BSND {BAND} sparse_mode=4
fused_attention: {HEADS} b=2 queries=9,3 keys=140,30 r=8 block_size=128 input_layout=BNSD_NBSD dtype=float16
fused_attention: {HEADS} b=2 queries=9 keys=140 input_layout=BNSD_BSND sparse_mode=1 with=atten_mask mask_dtype=int8
fused_attention: {HEADS} b=2 queries=29 keys=34 input_layout=BSH_BNSD sparse_mode=0 with=atten_mask {BAND}
fused_attention: {HEADS} b=1 queries=9 keys=14 input_layout=BNSD sparse_mode=0 with=none num_key_value_heads=0 dv=24
fused_attention: {HEADS} b=2 queries=50,9 keys=200,70 pre_tokens=20
fused_attention: num_heads=4 num_key_value_heads=1 dk=64 dv=64 b=2 queries=70,33 keys=40,300
fused_attention: {HEADS} queries=9 keys=14 sparse_mode=2 pre_tokens=3
fused_attention: {HEADS} b=2 queries=9 keys=140 input_layout=BSND with=atten_mask
fused_attention: {HEADS} b=2 queries=1,2 keys=2500,40 block_size=128 softmax_lse_flag=true
fused_attention: {HEADS} b=1 queries=1 keys=40 num_heads=130 num_key_value_heads=1 | {HEADS} b=2 queries=0 keys=5
fused_attention: {HEADS} b=2 queries=45,1 keys=150,9 cache_dtype=int8 scales=2 softmax_lse_flag=true
fused_attention: {HEADS} b=2 queries=1 keys=2500,40 block_size=128 r=8 cache_dtype=float8_e4m3fn dtype=float16
fused_attention: {HEADS} b=2 queries=5,2 keys=130,17 block_size=16 pool_layout=BSH cache_dtype=float8_e5m2 scales=2
attention_update: q=37 d=21 | q=5 d=128 parts=16 dtype=bfloat16 update_type=0 | q=3 parts=1 | q=0

compress_cache: b=3 kv_heads=2 d=24 tokens=700 shorter_by=339 c=43 {PAGED} | b=0 c=1 {PAGED}
compress_cache: b=3 d=5 tokens=70 shorter_by=3 block=6 stride=4 c=17 new_tokens=2 {PAGED}
compressed_attention: {SPARSE} c=43 n=3 | {SPARSE} c=90 r=0 stride=8 compressed_size=24 block_size=16 front=0
compressed_attention: {SPARSE} b=0
window_attention: {SPARSE} {PAGED} window=200 | {SPARSE} {PAGED} r=0 window=1 | {SPARSE} {PAGED} b=0
gate_branches: t=3x5 d=37 | t=0

lightning_indexer: {PACKED} sparse_count=40 page=48 return_value=true | b=1 queries=0 keys=5
lightning_indexer: b=2 queries=3,1 keys=2,2100 heads=9 d=8 sparse_count=7 page=200 dtype=float32
lightning_indexer: {PACKED} sparse_count=200 sparse_mode=0 dtype=float16
lightning_indexer: b=2 queries=70,1 keys=60,1300 heads=9 d=8 sparse_count=7 page=48
sparse_flash_attention: {PACKED} dv=20 r=8 n=150 page=48 | b=1 queries=0 keys=5
sparse_flash_attention: {PACKED} dv=20 n=9 sparse_block_size=20 with=none sparse_mode=0 dtype=float16 scale=0.3
sparse_flash_attention: b=1 queries=3 keys=2 heads=130 d=8 dv=8 r=2 n=5 dtype=float32
mla_preprocess: t=5 {MLA} | t=1 {MLA} weight_layout=ND dtype=float16 | t=0 {MLA}
gated_delta_rule: b=3 tokens=75,0,6 {DELTA} | b=3 tokens=1 {DELTA} | b=2 tokens=0 {DELTA}
gated_delta_rule: b=2 tokens=33,64 {DELTA} with=none use_qk_l2norm=false scale=0.7 dtype=float32
gated_delta_rule: b=2 tokens=4,2 {DELTA} with=none use_qk_l2norm=false dtype=float16 index_dtype=int32
gated_delta_rule: b=1 tokens=40 key_heads=1 heads=2 dk=24 dv=128

moe_token_permute: t=19 h=37 k=3 num_experts=5 | t=2 h=8200 k=1 table_dtype=int64 | t=0 h=3
moe_token_unpermute: t=19 h=37 k=3 | t=2 h=2100 k=2 second_dtype=bfloat16 | t=5 h=7 k=1 with=none | t=0 h=3
scatter_nd_update: shape=19x37 n=7 | shape=5x4x2100 n=3 r=2 index_dtype=int32 | shape=9x8 n=20 r=2 | shape=3x4 n=0
index_put: shape=19x37 n=7 | shape=5x4x3 n=30 r=2 accumulate=true | shape=9 n=2000 accumulate=true dtype=int32
index_put: shape=3x4 n=0
index_fill: shape=19x37 n=4 | shape=3x9x5 n=2 dim=1 value=-inf | shape=5x37 n=9 dim=-1 dtype=int64 | shape=3x4 n=0
scatter_elements: shape=5x37 | shape=4x9x140 indices_shape=3x20x131 axis=1 reduction=add | shape=3x4 indices_shape=3x0
scatter_elements: shape=5x7 indices_shape=5x3 updates_shape=6x4 reduction=mul dtype=int32 index_dtype=int32
gather_elements: shape=5x37 | shape=4x9x140 indices_shape=3x20x131 dim=1 index_dtype=int32 | shape=3x4 indices_shape=3x0
repeat_interleave: shape=5x37 n=5 output_size=43 | shape=3x4x5 n=1 axis=1 output_size=12 | shape=3 n=3 output_size=0
histogram: shape=50x37 bins=19 max=19 | shape=40000 dtype=float32 bins=7 min=-1.5 max=2 | shape=0
expand_to_tokens: b=29 num_tokens=100 | b=2 num_tokens=41 dtype=int32 replace_from=3 | b=2 num_tokens=0
prepare_padded_inputs: {DRAFTS} | b=0
sample_recovered_tokens: {DRAFTS} v=37 | b=2 v=9001 with=none table_dtype=int64 | b=2 drafts=0 v=5
rejection_sample: {DRAFTS} v=37 | {DRAFTS} v=2 with=none table_dtype=int64 | b=2 drafts=0 v=5

tensor_move: {PLAIN} | shape=9 dtype=bool
gather: shape=9x37 indices_shape=20 | shape=3x9x300 indices_shape=2x3 axis=1 index_dtype=int32
gather: shape=5x9 indices_shape=4 axis=-1
gather: shape=9x3 indices_shape=0
index: shape=9x37 indices_shape=20 | shape=9 indices_shape=0
linear_index: shape=5x37 | shape=0 | shape=5x7 target_shape=9x8 combine=true axis=0
linear_index: shape=5x7 target_shape=9x8 combine=true axis=1
slice: shape=9x37 offsets=2,5 size=-1,20 | shape=9x37 offsets=9,0 size=0,3
transpose: shape=70x131 | shape=3x4x5x66 perm=3,0,-2,1 dtype=float32 | shape=0x3
as_strided: shape=9x37 size=3,4,5 stride=50,0,3 storage_offset=7 | shape=4 size=0,2 stride=9,9
broadcast_to: shape=1x37 target_shape=5,37 | shape=5x1 target_shape=2,5,37 | shape=1 target_shape=0,3
concat: shape=5x37 parts=3 | shape=5x37 concat_dim=-2 | shape=5x0
pack: shape=5x37 | shape=5x7 parts=3 axis=0 | shape=5x7 parts=3 axis=1 | shape=5x7 parts=3 axis=-1 | shape=0
tile: shape=5x37 | shape=5x7 multiples=2,3,1 | shape=5x7 multiples=0
pad: shape=5x37 | shape=5x7 paddings=1,2,-3,4 value=2.5 | shape=5x7 paddings=1,2,3,-4 paddings_contiguous=false
pad: shape=0x3

apply_top_k_top_p: b=5 v=1500 | b=3 v=37 with=p dtype=bfloat16 | b=9 v=1100 with=k dtype=bfloat16 | b=0 v=5
reshape_and_cache: t=19 heads=3 dk=7 dv=5 blocks=5 page=6 | t=0 blocks=1 page=2
reshape_and_cache: t=19 heads=3 dk=7 dv=5 blocks=5 page=6 cache_dtype=int8 scales=3
reshape_and_cache: t=19 heads=3 dk=7 dv=5 blocks=5 page=6 cache_dtype=float8_e4m3fn dtype=float32
paged_cache_load: t=101 b=3 heads=2 dk=7 dv=5 page=40 blocks=12 with=seq_starts | t=2 b=3 page=2 blocks=12 | t=0 page=2

linear: t=2x3 n=37 k=70 | t=1 n=130 k=33 dtype=float32 | t=0 n=3 k=4 | t=3 n=4 k=0
batch_matmul: batch=3 m=5 n=37 k=19 | batch=2 m=1 n=9 k=40 transpose_b=true | batch=0
transpose_batch_matmul: batch=3 m=5 n=37 k=19 | batch=3 m=5 n=7 k=9 perm_x1=1,0,2 perm_x2=0,2,1 | batch=2 m=0 n=3 k=3
per_head_batch_matmul: batch=3 m=5 n=37 k=19 | batch=2 m=0 n=3 k=3
quant_matmul: t=5 n=37 k=70 | t=0 n=32 k=16
quant_matmul: t=1 n=70 k=33 weight_layout=ND with=bias,pertoken_scale other_dtype=float32
quant_matmul: t=9 n=7 k=33 second_dtype=bfloat16 out_dtype=float32
grouped_matmul: t=37 experts=3 k=70 n=33 | t=2 experts=3 k=33 n=40 weight_layout=NZ group_list_type=1 with=scale,bias
grouped_matmul: t=9 experts=2 k=19 n=21 dtype=float16 with=none | t=0 experts=2 k=4 n=4
grouped_matmul_swiglu_quant: t=37 experts=3 k=70 half=19 | t=2 experts=3 k=33 half=20 weight_layout=NZ | t=0 k=4 half=2
dispatch_ffn_combine: t=19 h=37 half=21 experts=5 choices=3 | t=2 h=40 half=9 experts=2 choices=4 weight_layout=NZ
dispatch_ffn_combine: t=0 h=4 half=2
moe_gating_top_k: t=19 experts=37 k=5 renorm=1 out_flag=true dtype=float32
moe_gating_top_k: t=3 experts=12 k=3 group_count=3 k_group=2 | t=0
moe_gating_top_k: t=19 with=bias norm_type=1 group_count=8 k_group=4 group_select_mode=1 routed_scaling_factor=2.5

matmul: m=150 n=140 k=200 trans_b=true bias=true relu=true | m=33 n=270 k=130 dtype=float16 trans_a=true
matmul: m=40 n=70 k=300 dtype=int8 scale=channel batch=2 | m=20 n=9 k=50 dtype=int8 bias=true
matmul: m=20 n=9 k=50 dtype=float32
selected_attention: batch=2 length=1100 heads=128 | batch=2 length=2500 heads=64 d=64 topk=19 block_size=96 page_size=32
selected_attention: batch=1 length=300 heads=64 d=64 topk=6 block_size=16 dtype=float16
selected_attention: batch=3 length=70 queries=2 heads=6 kv_heads=2 d=24 r=8 dtype=float16
block_quant: shape=37x300 | shape=130x200 row_block_size=128 dst_type=int8
block_dequant: shape=37x300
block_matmul: m=20 n=140 k=300
dequant_matmul: t=1 n=37 k=160 | t=2x3 n=19 k=512 format=q4_k activations=int8 with=bias dtype=float32 | t=0 n=3 k=32
dequant_matmul: t=40 n=24 k=128 format=awq group=64 dtype=float16 | t=2 n=3 k=0 | t=2 n=0 k=32 activations=int8
dequant_matmul: t=70 n=130 k=160 format=q8_0 dtype=float32 | t=33 n=40 k=512 format=q6_k dtype=float16
dequant_matmul: t=66 n=24 k=128 format=gptq group=32 with=scales,zeros,g_idx
dequant_matmul: t=7 experts=3 n=5 k=48 format=nvfp4 with=group_list,scales,global_scale
dequant_rows: t=5 n=9 k=1280 format=q6_k | n=3 k=96 format=mxfp8 with=none out_dtype=bfloat16 | t=0 n=2 k=32
chunk_cat: shapes=5x37;9x4;3 num_chunks=4
"""


def cases_in(table):
    return [
        f"{name} {settings.strip()}"
        for name, _, alternatives in (line.partition(": ") for line in table.splitlines() if line)
        for settings in alternatives.split("|")
    ]


CASES = cases_in(TABLE)

# Operations counted by hand, with a multiply-add as two. An operator that is not here only moves data.
ELEMENTWISE = "add mul sub real_div floor_div floor_mod equal not_equal greater_equal less logical_and masked_fill log"
LATENT = "b=1 s=1 heads=2 d=4 r=2 tokens=64"
FLOPS = {
    **{
        f"{name} shape=3x5": 15
        for name in f"{ELEMENTWISE} greater where logical_not muls neg cumsum reduce_sum argmax".split()
    },
    "add shape=3x1 b_shape=7": 21,
    "muls_add shape=3x5": 2 * 15,
    "linear_index shape=3x5": 2 * 15,
    "softmax shape=3x5": 5 * 15,  # max, subtract, exp, sum and scale
    "sort shape=3x8": 24 * 3,
    "rms_norm t=2 d=8": 4 * 16,
    "add_rms_norm t=2 d=8": 5 * 16,
    "inplace_add_rms_norm t=2 d=8": 5 * 16,
    "add_rms_norm_dynamic_quant t=2 d=8": 10 * 16,
    "dynamic_quant t=2 d=8": 4 * 16,
    "ascend_quant shape=3x5 d=5": 3 * 15,
    "swiglu shape=3x10": 5 * 15,
    "interleave_rope b=2 heads=3 half=4": 6 * 24,  # four multiplies and two adds for each pair
    "rope t=2 heads=3 kv_heads=1 d=8 half=2 rows=9": 6 * 2 * 4 * 2,
    "split_qkv_rms_norm_rope t=2 num_heads=3 num_kv_heads=1 d=8 half=4 rows=9": 2 * 4 * (4 * 8 + 6 * 4),
    "kv_rms_norm_rope_cache b=3": 3 * (4 * 512 + 6 * 32),
    # The three queries see 3, 4 and 5 keys.
    "fused_attention queries=3 keys=5 num_heads=2 num_key_value_heads=1": 2 * 12 * (2 * 256 + 5),
    "attention_update q=3 d=4 parts=2": 2 * 3 * (2 * 4 + 5),
    "compress_cache b=1 d=4 tokens=14 block=6 stride=4 c=3 pages=1 rows=128": 3 * 6 * 4 * 2,
    f"compressed_attention {LATENT} c=3 n=1": 2 * 3 * (2 * 6 + 2 * 4 + 5),  # from tokens 0, 16 and 32
    f"window_attention {LATENT} window=10 pages=1 rows=128": 2 * 10 * (2 * 6 + 2 * 4 + 5),
    "selected_attention batch=2 length=320 heads=2 d=4 r=2 topk=4": 2 * 2 * 256 * (2 * 6 + 2 * 4),
    "gate_branches t=3 d=4": 5 * 12,
    "apply_top_k_top_p b=2 v=9": 7 * 18,
    "matmul m=2 n=3 k=5 batch=4": 2 * 4 * 30,
    "linear t=2 n=3 k=5": 2 * 30,
    "batch_matmul batch=4 m=2 n=3 k=5": 2 * 4 * 30,
    "transpose_batch_matmul batch=4 m=2 n=3 k=5": 2 * 4 * 30,
    "quant_matmul t=2 n=3 k=5": 2 * 30,
    "grouped_matmul t=2 experts=5 k=8 n=4": 2 * 2 * 32,
    "grouped_matmul_swiglu_quant t=2 experts=5 k=8 half=2": 2 * 2 * 32,
    "dispatch_ffn_combine t=3 h=5 half=4 experts=4 choices=2": 2 * 6 * (5 * 8 + 4 * 5),
    "moe_gating_top_k t=2 experts=9 k=3": 18 * (5 + 3),  # a softmax, and a pass for each choice
    "clamp shape=3x5": 2 * 15,
    "layer_norm t=2 d=8": 7 * 16,
    "rms_norm_quant t=2 d=8": 7 * 16,
    "add_rms_norm_quant t=2 d=8": 7 * 16,
    "single_rope t=2 heads=3 d=8 half=2": 6 * 2 * 3 * 2,
    "apply_rotary_pos_emb t=2 heads=3 kv_heads=1 half=4": 6 * 2 * 4 * 4,
    "per_head_batch_matmul batch=4 m=2 n=3 k=5": 2 * 4 * 30,
    "lightning_indexer b=1 queries=3 keys=5 heads=2 d=4": 2 * 12 * (2 * 4 + 3),
    "sparse_flash_attention b=1 queries=3 keys=5 n=4 heads=2 d=4 dv=3 r=2": 2 * (3 + 4 + 4) * (2 * 9 + 5),
    f"mla_preprocess t=2 {MLA}": 2 * 2 * (70 * 64 + 37 * 45 + 3 * 9 * 21),
    # A decay, and a multiply-add for each of the key, the update and the query.
    f"gated_delta_rule b=2 tokens=3 {DELTA}": 6 * 6 * 24 * 20 * 7,
    "moe_token_unpermute t=2 h=5 k=3": 2 * 30,
    "index_put shape=9x5 n=3 accumulate=true": 15,
    "scatter_elements shape=9x5 indices_shape=3x5 reduction=add": 15,
    "histogram shape=3x5": 4 * 15,
    "sample_recovered_tokens b=2 drafts=3 v=5": 4 * 30,
    "rejection_sample b=2 drafts=3 v=5": 2 * 6,
    "block_quant shape=3x200": 2 * 600,
    "block_dequant shape=3x200": 600,
    "block_matmul m=2 n=3 k=5": 2 * 30,
    "dequant_matmul t=2 n=3 k=32": 2 * 2 * 3 * 32,
    "dequant_rows t=2 n=3 k=32": 2 * 32,
}
