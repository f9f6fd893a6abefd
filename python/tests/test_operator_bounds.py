"""Each kernel keeps to its reference's bounds on inputs that are hard on float32, one input at a time."""

import numpy as np
import pytest
from test_operators import assert_close

import kernwright as kw
from examples import Example, as_tuple

HEADS = "num_heads=2 num_key_value_heads=1 dk=16 dv=8 scale=0.25"
SPARSE = "b=1 s=2 heads=2 d=16 r=4 tokens=300"
PAGED = "pages=10 rows=320 page_size=32"
ELEMENTWISE = "add mul sub real_div floor_div floor_mod muls muls_add log softmax cumsum reduce_sum sort argmax swiglu"
FLOATS = [
    *(f"{name} shape=3x700" for name in ELEMENTWISE.split()),
    "rms_norm t=3 d=700",
    "add_rms_norm t=3 d=700 with=beta",
    "add_rms_norm_dynamic_quant t=3 d=700",
    "dynamic_quant t=3 d=700 with=smooth",
    "ascend_quant shape=3x70 d=70",
    "interleave_rope b=2 heads=2",
    "rope t=2 heads=2 rows=9",
    "split_qkv_rms_norm_rope t=2 num_heads=2 num_kv_heads=1 rows=9 with=q_bias",
    "kv_rms_norm_rope_cache b=2 blocks=1 page=2",
    f"fused_attention {HEADS} queries=3 keys=300 softmax_lse_flag=true",
    f"fused_attention {HEADS} queries=1 keys=1300 r=4 block_size=128",
    "attention_update q=9 d=8 parts=3",
    f"compress_cache b=1 tokens=300 d=8 c=17 {PAGED}",
    f"compressed_attention {SPARSE} c=17 n=2 block_size=32",
    f"window_attention {SPARSE} {PAGED} window=200",
    "gate_branches t=3 d=9",
    "layer_norm t=3 d=700",
    "rms_norm_quant t=3 d=700",
    "add_rms_norm_quant t=3 d=700 with=offset,beta",
    "apply_rotary_pos_emb t=2 heads=2 kv_heads=1",
    "moe_token_unpermute t=3 h=9 k=5",
    "histogram shape=700 bins=9 min=-2 max=301",
    "lightning_indexer b=1 queries=2 keys=300 heads=3 d=16 sparse_count=20 return_value=true",
    "sparse_flash_attention b=1 queries=2 keys=300 heads=2 d=16 dv=8 r=4 n=200",
    f"fused_attention {HEADS} queries=3 keys=300 r=4 cache_dtype=int8",
    "apply_top_k_top_p b=3 v=700",
    "linear t=3 n=9 k=700",
    "batch_matmul batch=2 m=20 n=9 k=300",
    "matmul m=20 n=9 k=700 bias=true",
    "grouped_matmul t=5 experts=2 k=300 n=9 with=none",
    "dispatch_ffn_combine t=3 h=40 half=9 experts=2",
    "moe_gating_top_k t=9 experts=16 k=3 out_flag=true",
    "moe_gating_top_k t=9 experts=16 k=3 norm_type=1 with=bias group_count=4 k_group=2",
]
GATED = ("dispatch_ffn_combine", "grouped_matmul_swiglu_quant")
SELECTED = "selected_attention batch=1 length=700 heads=2 d=16 r=4 topk=6"
CASES = [
    *(f"{case} dtype={dtype}" for case in FLOATS for dtype in ("float32", "bfloat16")),
    *(f"{case} dtype=float16" for case in FLOATS if "attention" in case or "norm" in case),
    f"{SELECTED} dtype=bfloat16",
    f"{SELECTED} dtype=float16",
    "quant_matmul t=3 n=9 k=70 with=bias,pertoken_scale other_dtype=float32",
    "grouped_matmul_swiglu_quant t=3 experts=2 k=70 half=9",
    "block_quant shape=3x200",
    "block_dequant shape=3x200",
    "block_matmul m=3 n=9 k=300",
]


def hard_forms(array, is_squared):
    x = array.astype(np.float64)
    far = 1e3 if array.dtype == np.float16 else 1e15 if is_squared else 1e25  # the exact results must stay in range
    first = np.arange(x.size).reshape(x.shape) < x.shape[-1]
    yield "tiny", x / far
    yield "huge", x * far
    yield "a large mean", x + 300
    yield "equal", np.full_like(x, 0.1)
    yield "zeros", np.zeros_like(x)
    yield "one dominant column", np.where(np.arange(x.shape[-1]) == 0, 1000, x)
    yield "one dominant row", np.where(first, 30 * x, x)


@pytest.mark.parametrize("case", CASES)
def test_the_bounds_hold(case):
    example = Example(case)
    usual = {name: kw.to_numpy(tensor) for name, tensor in example.tensors.items()}
    for name, array in usual.items():
        if "float" not in array.dtype.name or array.itemsize == 1:
            continue
        for form, values in hard_forms(array, is_squared=example.op.name in GATED):
            hard = (np.sort(values) if name == "sorted_value" else values).astype(array.dtype)
            example.tensors = {key: kw.asarray(each) for key, each in (usual | {name: hard}).items()}
            expected = example.op.expected(example.tensors, example.settings)
            inputs = example.inputs(lambda tensor: kw.to_numpy(tensor).copy())
            results = as_tuple(example.function(**inputs, **example.attributes))
            outputs = [slot.name for slot in example.op.outputs if slot.name in expected]
            for output, got in zip(outputs, results, strict=True):
                assert_close(f"with `{name}` {form}, {output}", got, *map(np.array, expected[output]))
