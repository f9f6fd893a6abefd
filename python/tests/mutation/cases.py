"""The golden data that mistakes are planted on. Each operator starts small, and goes on to a real width."""

from operator_cases import cases_in

BINARY = "shape=5x37 | shape=7x33 b_shape=33 dtype=float16 | shape=6x35 dtype=float32"
NUMBERS = f"{BINARY} | shape=5x37 dtype=int32 | shape=5x37 dtype=int64 | shape=8x7168"
UNARY = "shape=5x37 | shape=7x33 dtype=float16 | shape=6x35 dtype=float32 | shape=8x7168"
DIVISIONS = "shape=5x37 | shape=9x19 dtype=int64 | shape=9x19 dtype=float32 | shape=8x7168"
ROWS = "t=9 d=67 | t=3 d=130 dtype=float32 | t=1 d=4096 dtype=float16 | t=16 d=7168"
LINES = "shape=9x37 | shape=3x70x6 {0}=1 dtype=float32 | shape=2x4099 dtype=float16"
HEADS = "num_heads=6 num_key_value_heads=2 dk=24 dv=20 scale=0.2"
SPARSE = "b=3 s=2 heads=4 kv_heads=2 d=24 r=8 tokens=700"
PAGED = "pages=22 rows=2200 page_size=32"
LATENT = "b=2 heads=16 tokens=8192"

CASES = cases_in(f"""
add: {NUMBERS}
mul: {NUMBERS}
sub: {NUMBERS}
real_div: {BINARY} | shape=8x7168
floor_div: {DIVISIONS}
floor_mod: {DIVISIONS}
equal: {NUMBERS}
not_equal: {NUMBERS}
greater_equal: {NUMBERS}
less: {NUMBERS}
logical_and: shape=25x37 | shape=32x7168
masked_fill: shape=9x37 value=-inf | shape=9x37 dtype=int64 value=-7 | shape=16x7168 value=-1
muls_add: {BINARY} | shape=8x7168
cast: shape=5x37 dtype=float32 dst_type=bfloat16 | shape=5x37 dtype=float32 dst_type=float16 | shape=5x37 dst_type=int8
cast: shape=5x37 dtype=int32 dst_type=float32 | shape=5x37 dtype=int64 dst_type=int32 | shape=8x7168
zeros_like: shape=5x37 | shape=8x7168
fill: dims=5x37 value=0.1 | dims=3x5 dtype=int64 value=-5 | dims=8x7168 value=0.3
log: {UNARY}
logical_not: shape=25x37 | shape=32x7168
muls: {UNARY}
neg: shape=5x37 | shape=5x37 dtype=int64 | shape=8x7168

softmax: {LINES.format("axes")} | shape=1x129280 dtype=float32 | shape=16x7168
cumsum: {LINES.format("axis")} | shape=9x50 dtype=int32 | shape=5x37 exclusive=true reverse=true | shape=16x7168
reduce_sum: {LINES.format("axes")} | shape=9x50 dtype=int32 | shape=64x7168 axes=all dtype=float32 | shape=32x7168
sort: {LINES.format("axis")} | shape=5x300 descending=false dtype=int32 | shape=8x7168
argmax: shape=9x37 | shape=3x70x6 axis=1 dtype=float32 | shape=5x300 dtype=int32 out_dtype=int32 | shape=8x129280

rms_norm: {ROWS}
add_rms_norm: t=9 d=67 with=beta epsilon=1e-5 | {ROWS}
inplace_add_rms_norm: {ROWS}
add_rms_norm_dynamic_quant: t=9 d=67 with=smooth1,smooth2,beta | t=3 d=130 with=none dtype=float16 | t=16 d=7168
dynamic_quant: t=9 d=67 with=smooth | {ROWS}
ascend_quant: shape=9x37 d=37 | shape=9x37 d=1 with=none round_mode=floor second_dtype=float32
ascend_quant: shape=5x6x6 d=6 axis=1 round_mode=ceil | shape=9x37 d=37 sqrt_mode=true round_mode=trunc | shape=8x7168
swiglu: shape=5x74 | shape=6x37 dim=0 dtype=float32 | shape=3x512 dtype=float16 | shape=4x36864

interleave_rope: b=3 heads=5 s=3 angles=3 half=5 | b=1 heads=4 half=8 dtype=float32 | b=8
rope: t=5 heads=3 kv_heads=2 d=11 half=3 rows=9 is_neox_style=false | t=3 heads=4 rows=9 dtype=float16 | t=8
split_qkv_rms_norm_rope: t=5 num_heads=3 num_kv_heads=2 d=21 half=5 rows=9 with=q_bias,k_bias dtype=float32
split_qkv_rms_norm_rope: t=1 num_heads=4 num_kv_heads=2 dtype=float16 | t=8
kv_rms_norm_rope_cache: b=3 s=3 c=37 half=3 blocks=5 page=6 is_output_kv=false | b=32 blocks=2

fused_attention: {HEADS} b=3 queries=25,2,1 keys=150,9,300 softmax_lse_flag=true
fused_attention: {HEADS} b=2 queries=3,20 keys=7,50 input_layout=NTD_TND softmax_lse_flag=true dtype=float32
fused_attention: {HEADS} b=2 queries=37,20 keys=37,17 block_size=16 pool_layout=BSH input_layout=BSH sparse_mode=2
fused_attention: {HEADS} b=2 queries=30,9 keys=40,70 block_size=16 sparse_mode=4 pre_tokens=20 next_tokens=3
fused_attention: {HEADS} b=2 queries=9,3 keys=140,30 r=8 block_size=128 input_layout=BNSD dtype=float16
fused_attention: {HEADS} b=2 queries=9 keys=140 input_layout=BNSD_BSND sparse_mode=1 with=atten_mask
fused_attention: b=2 queries=1 keys=32001,400 block_size=128 num_heads=8 num_key_value_heads=1 dk=32 dv=32
fused_attention: queries=128 keys=160 num_heads=4 num_key_value_heads=2 dtype=float16
fused_attention: queries=16 keys=8192 num_heads=2 num_key_value_heads=1
attention_update: q=37 d=21 parts=3 dtype=bfloat16 update_type=0 | q=512
compress_cache: b=3 kv_heads=2 d=24 tokens=700 c=43 {PAGED}
compress_cache: b=3 d=5 tokens=70 shorter_by=1 block=6 stride=4 c=17 new_tokens=2 {PAGED}
compress_cache: b=2 tokens=2048 c=127 pages=16 rows=4096
compressed_attention: {SPARSE} c=43 n=3 | {SPARSE} c=90 stride=8 compressed_size=24 block_size=16 front=0 dtype=float16
compressed_attention: {LATENT}
window_attention: {SPARSE} {PAGED} window=200 scale=0.3 | b=2 heads=16 tokens=2048 pages=16 rows=4096
gate_branches: t=3x5 d=37 | t=128
selected_attention: batch=3 length=300 queries=2 heads=6 kv_heads=2 d=24 r=8 block_size=16 page_size=32 topk=6
selected_attention: batch=2 length=2000 heads=8 d=64 r=16 dtype=float16 scale=0.2 | batch=2 length=4096 heads=16

tensor_move: shape=5x37 | shape=5x37 dtype=int64 | shape=8x7168
gather: shape=9x37 indices_shape=20 | shape=3x9x30 indices_shape=2x3 axis=1 dtype=int64 | shape=64x7168 indices_shape=8
index: shape=9x37 indices_shape=20 | shape=64x7168 indices_shape=8
linear_index: shape=5x37 | shape=5x7 target_shape=9x8 combine=true axis=0 | shape=8x7168
slice: shape=9x37 offsets=2,5 size=-1,20 | shape=16x7168 offsets=3,0 size=8,-1
transpose: shape=70x31 | shape=3x4x5x6 perm=3,0,2,1 dtype=float32 | shape=16x7168
as_strided: shape=9x37 size=3,4,5 stride=50,7,3 storage_offset=7 | shape=131072 size=8,64,128
broadcast_to: shape=5x1x7 target_shape=2,5,3,7 | target_shape=8x7168
concat: shape=5x37 parts=3 | shape=5x37 concat_dim=0 dtype=int32 | shape=8x7168
pack: shape=5x7 parts=3 axis=1 | shape=8x7168 parts=2
tile: shape=5x7 multiples=2,3,2 | shape=8x7168
pad: shape=5x7 paddings=1,2,-3,4 value=2.5 | shape=5x7 paddings=1,2,3,1 paddings_contiguous=false value=1
pad: shape=12x7168 value=-1
chunk_cat: shapes=5x37;9x4;4 num_chunks=4 | shapes=2x5x3;2x6 dim=1 num_chunks=3 x_dtype=float32 out_dtype=bfloat16
chunk_cat: shapes=2*100x1024;1024

apply_top_k_top_p: b=9 v=150 | b=5 v=37 with=p dtype=bfloat16 | b=9 v=1100 with=k dtype=float16 | b=4 v=129280
reshape_and_cache: t=19 heads=3 dk=7 dv=7 blocks=5 page=6 | t=64 blocks=2
paged_cache_load: t=101 b=3 heads=2 dk=7 dv=5 page=40 blocks=12 with=seq_starts | t=256 b=2 width=2 blocks=4

linear: t=6 n=37 k=70 | t=1 n=130 k=33 dtype=float32 | t=4 n=32 k=65536 dtype=float32 | t=16 n=128 k=7168
batch_matmul: batch=3 m=5 n=37 k=19 | batch=2 m=3 n=40 k=40 transpose_b=true dtype=float16 | batch=2 m=32
transpose_batch_matmul: batch=3 m=5 n=37 k=19 | batch=3 m=5 n=9 k=9 perm_x1=1,0,2 perm_x2=0,2,1 | batch=2 m=32
quant_matmul: t=5 n=37 k=70 | t=3 n=70 k=33 weight_layout=ND with=bias,pertoken_scale other_dtype=float32
quant_matmul: t=9 n=7 k=33 second_dtype=bfloat16 out_dtype=float32 | t=16 n=128 k=7168 weight_layout=ND
grouped_matmul: t=37 experts=3 k=70 n=33 | t=9 experts=3 k=33 n=40 weight_layout=NZ group_list_type=1 with=scale,bias
grouped_matmul: t=9 experts=2 k=19 n=21 dtype=float16 with=none | t=32 experts=4 n=128
grouped_matmul_swiglu_quant: t=37 experts=3 k=70 half=19 | t=16 experts=2 half=64
dispatch_ffn_combine: t=19 h=37 half=21 experts=5 choices=3 | t=8 h=2048 half=128 experts=3
moe_gating_top_k: t=19 experts=37 k=5 renorm=1 eps=0.01 out_flag=true dtype=float32 | t=64
moe_gating_top_k: t=64 with=bias norm_type=1 group_count=8 k_group=4 group_select_mode=1 routed_scaling_factor=2.5
fused_attention: {HEADS} b=2 queries=45,1 keys=150,300 cache_dtype=int8 scales=2
greater: {NUMBERS}
where: shape=9x37 | shape=9x37 dtype=int64
clamp: shape=9x37 | shape=9x37 low_shape=37 high_shape=37 dtype=float32
layer_norm: t=9 d=67 | t=16 d=7168
rms_norm_quant: {ROWS}
add_rms_norm_quant: {ROWS}
single_rope: t=5 heads=3 d=12 half=4 | t=5 heads=3 d=12 half=4 rows=9 with=table,positions is_neox_style=false
apply_rotary_pos_emb: t=5 heads=3 kv_heads=2 half=6 | t=5 heads=3 kv_heads=2 half=6 rotary_mode=interleave
per_head_batch_matmul: batch=3 m=5 n=37 k=19
lightning_indexer: b=2 queries=5,2 keys=200,30 heads=5 d=24 sparse_count=20 page=16 return_value=true
sparse_flash_attention: b=2 queries=5,2 keys=400,130 heads=5 d=24 dv=20 r=8 n=300 page=16
mla_preprocess: t=9 h=70 rank=37 c=21 half=3 heads=3 plain=9 blocks=3 page=4 weight_layout=ND
gated_delta_rule: b=2 tokens=75,6 key_heads=2 heads=6 dk=24 dv=20
moe_token_permute: t=19 h=37 k=3 num_experts=5
moe_token_unpermute: t=19 h=37 k=3
scatter_nd_update: shape=19x37 n=7
index_put: shape=19x37 n=7 | shape=5x4x9 n=30 r=2 accumulate=true
index_fill: shape=19x37 n=4
scatter_elements: shape=9x37 | shape=9x37 reduction=add dtype=float32
gather_elements: shape=9x37
repeat_interleave: shape=5x37 n=5 output_size=13
histogram: shape=50x37 bins=19 max=19
expand_to_tokens: b=29 num_tokens=100
prepare_padded_inputs: b=9 drafts=3,2,0,4,1,3,5,2,3
sample_recovered_tokens: b=9 drafts=3 v=37 | b=9 drafts=3 v=37 with=none
rejection_sample: b=19 drafts=3 v=37
matmul: m=19 n=37 k=45 bias=true relu=true | m=9 n=40 k=40 dtype=float16 trans_b=true | m=20 n=9 k=50 dtype=float32
matmul: m=19 n=37 k=70 dtype=int8 bias=true | m=19 n=37 k=300 dtype=int8 scale=channel bias=true relu=true
matmul: m=19 n=37 k=70 dtype=int8 scale=channel out_dtype=int8 | m=9 n=17 k=200 dtype=float8_e4m3fn
matmul: m=16 n=128 k=7168 bias=true
block_quant: shape=9x300 | shape=130x200 row_block_size=64 dst_type=int8 min_scale=2
block_quant: shape=9x300 dst_type=float8_e4m3fn power_of_two=true x_dtype=float32 | shape=8x7168 dst_type=float8_e4m3fn
block_dequant: shape=9x300 out_dtype=bfloat16 | shape=130x200 row_block_size=64 dtype=int8 | shape=8x7168
dequant_matmul: t=5 n=37 k=160 | t=5 n=37 k=160 activations=int8 format=q8_0 dtype=float32
dequant_rows: t=5 n=9 k=160
block_matmul: m=5 n=140 k=300 | m=5 n=140 k=300 dtype=int8 out_dtype=float32 | m=8 n=256
""")

# Few rows, very long sums and lengths that fill their pages, where the inputs have less room to show a mistake.
CASES += cases_in("""
fused_attention: queries=1 keys=4096 num_heads=8 num_key_value_heads=2 block_size=128 b=2
fused_attention: queries=64 keys=512 num_heads=4 num_key_value_heads=1
fused_attention: queries=256 keys=256 num_heads=2 num_key_value_heads=1 dk=64 dv=64 scale=0.125
fused_attention: queries=1 keys=1000 num_heads=1 num_key_value_heads=1
fused_attention: queries=4 keys=2000 num_heads=4 num_key_value_heads=1 dk=512 dv=512 r=64 scale=0.04 dtype=float16
fused_attention: queries=8 keys=3 num_heads=2 num_key_value_heads=1 scale=1 sparse_mode=0
selected_attention: batch=1 length=8192 heads=8 | batch=2 length=1100 heads=4 dtype=float16
window_attention: b=1 heads=4 tokens=1000 pages=8 rows=1024 dtype=float32
compressed_attention: b=1 heads=32 tokens=4000 c=255
rms_norm: t=2 d=128 | t=64 d=512 dtype=float16 epsilon=1e-5 | t=4 d=16384 dtype=float32
add_rms_norm_dynamic_quant: t=4 d=4096 dtype=float16
softmax: shape=4x128 | shape=2x32000 | shape=8x4096 dtype=float16 | shape=512x16 axes=0
reduce_sum: shape=4x100000 | shape=1x7168 | shape=4096x16 axes=0 dtype=float16
cumsum: shape=2x65536 dtype=float32 | shape=4x4096 dtype=float16
linear: t=1 n=64 k=16384 | t=8 n=64 k=4096 dtype=float32
matmul: m=4 n=32 k=32768 dtype=float16 | m=16 n=64 k=4096 dtype=int8 scale=tensor bias=true
matmul: m=16 n=64 k=4096 dtype=float32 bias=true
quant_matmul: t=1 n=64 k=7168 with=bias,pertoken_scale | t=4 n=64 k=512 with=bias other_dtype=bfloat16 out_dtype=float16
dispatch_ffn_combine: t=4 h=512 half=512 experts=4 dtype=float16
grouped_matmul_swiglu_quant: t=8 experts=4 k=1024 half=256
moe_gating_top_k: t=16 experts=64 k=6 norm_type=1 dtype=float32 | t=16 renorm=1 dtype=float16
apply_top_k_top_p: b=8 v=32000 dtype=bfloat16 | b=2 v=32000 with=p | b=1 v=5000 with=k
block_quant: shape=4x512 dst_type=int8 x_dtype=float16 | shape=256x256 row_block_size=128 dst_type=float8_e4m3fn
dynamic_quant: t=2 d=128 dtype=float16
swiglu: shape=1x256
rope: t=1 heads=8
kv_rms_norm_rope_cache: b=2 blocks=1
attention_update: q=4 parts=8 dtype=float16
argmax: shape=2x50000 dtype=float32
sort: shape=1x1000 dtype=float32
""")
