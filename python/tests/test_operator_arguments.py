"""An operator uses every argument that it is given, or refuses it."""

import contextlib

import numpy as np
import pytest
from operator_cases import CASES

import kernwright as kw
from examples import OPERATORS, Example, as_tuple
from kernwright import ops

HEADS = "fused_attention b=1 queries=5 keys=7 num_heads=2 num_key_value_heads=1 dk=4 dv=4 dtype=float32"
GATING = "moe_gating_top_k t=40 experts=12 k=5 dtype=float32"
# One call of each operator, and more where it has modes. Each has every optional input that its mode allows.
MODES = [
    *(f"{HEADS} input_layout=BSH sparse_mode={mode} with=atten_mask" for mode in range(5)),
    *(f"{HEADS} input_layout=BNSD sparse_mode={mode} with=none" for mode in (0, 2, 3, 4)),
    f"{HEADS} b=2 queries=5,2 keys=7,3 input_layout=BSND r=2 block_size=4",
    f"{HEADS} b=2",
    f"{HEADS} cache_dtype=int8",
    "reshape_and_cache t=3 heads=2 dk=4 dv=4 blocks=2 page=2 cache_dtype=int8",
    *(f"{GATING} with=bias {mode}" for mode in ("", "renorm=1", "norm_type=1", "group_count=4 k_group=2")),
    f"{GATING} group_count=3 k_group=3",
    "add_rms_norm t=2 d=9 with=beta",
    "add_rms_norm_dynamic_quant t=2 d=9 with=smooth1,smooth2,beta",
    "dynamic_quant t=2 d=9 with=smooth",
    "ascend_quant shape=6x6 d=6",
    "split_qkv_rms_norm_rope t=2 num_heads=2 num_kv_heads=1 d=8 half=2 rows=9 with=q_bias,k_bias",
    "kv_rms_norm_rope_cache b=2 c=8 half=2 blocks=2 page=2",
    "rope t=3 heads=2 d=8 half=2 rows=9",
    "single_rope t=3 heads=2 d=8 half=2",
    "single_rope t=3 heads=2 d=8 half=2 rows=99 with=table,positions",
    "add_rms_norm_quant t=2 d=9 with=offset,beta",
    "apply_top_k_top_p b=3 v=1500",
    "quant_matmul t=3 n=5 k=7 with=bias,pertoken_scale out_dtype=float32",
    "grouped_matmul t=6 experts=2 k=7 n=5 with=scale,per_token_scale,bias out_dtype=float32",
    "grouped_matmul t=6 experts=2 k=7 n=5 dtype=float32 other_dtype=float32 with=scale,per_token_scale,bias",
    "compress_cache b=1 d=4 tokens=70 block=6 stride=4 c=17 pages=4 rows=128 page_size=32",
    "compressed_attention b=1 heads=2 d=4 r=2 tokens=700 c=43 n=3",
    "window_attention b=1 heads=2 d=4 r=2 tokens=70 pages=4 rows=128 page_size=32",
    "selected_attention batch=2 length=300 heads=2 d=4 r=2 topk=5 block_size=16 page_size=32",
    "linear_index shape=5x7 target_shape=9x8",
    "pad shape=3x4 paddings=1,2,3,4",
    "matmul m=4 n=4 k=4 bias=true scale=channel",
    "block_quant shape=3x200",
    "block_quant shape=3x200 dst_type=hifloat8",
    "block_quant shape=3x200 dst_type=int8 family=a2",
    "block_dequant shape=3x200",
    "block_matmul m=2 n=3 k=9",
    "dequant_matmul t=3 experts=2 n=8 k=64 format=gptq group=32 with=scales,zeros,g_idx,bias,group_list",
    "dequant_matmul t=1 n=2 k=32 format=nvfp4 with=scales,global_scale",
    "dequant_rows t=3 n=4 k=32 format=nvfp4 with=indices,scales,global_scale",
]
FIRST_CASES = {case.split()[0]: case for case in reversed(CASES)}
MODES += [case for name, case in FIRST_CASES.items() if not any(each.split()[0] == name for each in MODES)]

TYPES = ["float32", "float16", "int8"]
LAYOUTS = ["NZ"]
OTHER_VALUES = {
    "dtype": TYPES,
    "dst_type": TYPES,
    "out_dtype": [*TYPES, "int32"],
    "axes": [0, "all"],
    "axis": [0, 1],
    "dim": [0, 1],
    "concat_dim": [0],
    "input_layout": ["BSND", "BNSD_BSND", "TND_NTD"],
    "pre_tokens": [1],
    "next_tokens": [1, -1],
    "round_mode": ["floor", "ceil", "trunc"],
    "family": ["a2"],
    "format": ["gptq_v2", "mxfp4"],
    "activations": ["int8"],
    "min_scale": [1e9],
    "dst_type_max": [15],
    "row_block_size": [64],
    "col_block_size": [64],
    "mode": ["reflect"],
    "cache_mode": ["Norm"],
    "split_item": [0],
    "a_layout": LAYOUTS,
    "b_layout": LAYOUTS,
    "out_layout": LAYOUTS,
    "rotary_mode": ["interleave"],
    "reduction": ["add", "mul"],
    "window": [9],
    "new_tokens": [1],
    "front": [5],
    "near": [7],
    "rope_dim": [2],
    "num_key_value_heads": [2],
    "sparse_mode": [],  # MODES has each, and the reference checks them
    "prepack": [],  # only the speed may change
}


def other_values(name, value):
    if name in OTHER_VALUES:
        return [other for other in OTHER_VALUES[name] if other != value]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, tuple):
        return [value[::-1] if value != value[::-1] else (*value, 1)]
    return [0.5] if value is None else [value + 1]


def outcome(example, attributes, change=lambda inputs: None):
    """None if the call is refused."""
    inputs = example.inputs(lambda tensor: kw.to_numpy(tensor).copy())
    change(inputs)
    try:
        results = as_tuple(example.function(**inputs, **attributes, backend="interp"))
    except kw.Error:
        return None
    arrays = [kw.to_numpy(each.storage() if isinstance(each, kw.Tensor) else each) for each in results]
    return [(array.dtype, array.shape, array.tobytes()) for array in arrays]


def asks_for_what_is_done_anyway(example, name, value):
    attributes = example.attributes
    if name in ("axis", "axes", "dim") and isinstance(value, int) and attributes[name] == -1:
        shape = attributes.get("target_shape") or example.tensors["x"].shape
        return value == len(shape) - 1
    if name in ("out_dtype", "dst_type") and name not in attributes:
        return kw.to_numpy(example.function(**example.inputs(kw.to_numpy), **attributes)).dtype == value
    return name == "renorm" and attributes["norm_type"] == 1


@pytest.mark.parametrize("case", MODES)
def test_each_attribute_changes_the_result_or_is_refused(case):
    example = Example(case)
    usual = outcome(example, example.attributes)
    assert usual is not None
    ignored = [
        (name, value)
        for name in (attribute.name for attribute in example.op.attributes)
        for value in other_values(name, example.attributes.get(name))
        if outcome(example, example.attributes | {name: value}) == usual
        and not asks_for_what_is_done_anyway(example, name, value)
    ]
    assert not ignored


@pytest.mark.parametrize("case", [case for case in MODES if any(s.optional for s in OPERATORS[case.split()[0]].inputs)])
def test_each_optional_input_changes_the_result_or_is_refused(case):
    example = Example(case)
    usual = outcome(example, example.attributes)
    for name in (slot.name for slot in example.op.inputs if slot.optional and slot.name in example.tensors):

        def change(inputs, name=name):
            array = inputs[name]
            array[...] = ~array if array.dtype == bool else array // 64 if array.dtype.kind == "i" else array * -0.5

        assert outcome(example, example.attributes, change) != usual, name


def test_the_walk_meets_every_optional_input():
    given = {(example.op.name, name) for example in map(Example, MODES) for name in example.tensors}
    assert {(op.name, slot.name) for op in OPERATORS.values() for slot in op.inputs if slot.optional} <= given


@pytest.mark.parametrize("case", {case.split()[0]: case for case in MODES}.values())
def test_no_bad_setting_is_an_internal_error(case):
    name, *settings = case.split()
    op = OPERATORS[name]
    optional = [slot.name for slot in op.inputs if slot.optional]
    for setting in {*op.example_settings(settings), *(attribute.name for attribute in op.attributes)}:
        for value in ("0", "-1", "[]", "x", "bool", str(2**63 - 1), *(optional if setting == "with" else ())):
            with contextlib.suppress(kw.Error):  # an internal error is of another class
                example = Example(f"{case} {setting}={value}")
                example.function(**example.inputs(kw.asarray), **example.attributes, backend="interp")


X = np.random.default_rng(0).standard_normal((1, 6, 8), np.float32)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pre_tokens": 2}, "`pre_tokens` is 2, but this call would not use it"),
        ({"block_size": 16}, "`block_size` is 16, but this call would not use it"),
        ({"inner_precise": 1}, "`inner_precise` must be"),
        ({"sparse_mode": 3, "next_tokens": 2}, "`next_tokens` is 2, but `sparse_mode` 3 is causal"),
        (
            {"atten_mask": np.zeros((6, 5), bool)},
            "`atten_mask` covers 6 queries and 5 keys, but a sequence has 6 and 6",
        ),
        ({"atten_mask": np.zeros((4, 6), bool)}, "`atten_mask` covers 4 queries"),
        ({"sparse_mode": 3, "atten_mask": np.eye(9, dtype=bool)}, "`atten_mask` must be the causal template"),
        ({"sparse_mode": 2, "atten_mask": np.zeros((2048, 2048), bool)}, "`atten_mask` must be the causal template"),
    ],
)
@pytest.mark.usefixtures("_on_both_backends")
def test_what_attention_refuses(arguments, message):
    with pytest.raises(kw.Error, match=message):
        ops.fused_attention(X, X, X, num_heads=1, **arguments)


def test_a_default_may_be_spelt_out_where_it_is_not_used():
    np.testing.assert_array_equal(
        ops.moe_gating_top_k(X[0], k=2, eps="10e-21", group_select_mode=False), ops.moe_gating_top_k(X[0], k=2)
    )


@pytest.mark.parametrize("side", [16, 2048])
def test_the_causal_template_changes_nothing(side):
    template = np.triu(np.ones((side, side), np.int8), 1)
    np.testing.assert_array_equal(
        ops.fused_attention(X[:, :2], X, X, template, num_heads=1, sparse_mode=3, next_tokens=0),
        ops.fused_attention(X[:, :2], X, X, num_heads=1, sparse_mode=3),
    )


@pytest.mark.usefixtures("_on_both_backends")
def test_no_limit_in_sampling():
    logits = np.float32([[0, -200, 3, 1]] * 4)
    ascending = ops.sort(logits)
    assert (ops.apply_top_k_top_p(*ascending, k=np.int32([0, -1, 4, 99])) == logits).all()
    assert (ops.apply_top_k_top_p(*ascending, p=np.ones(4, np.float32)) == logits).all()
    with pytest.raises(kw.Error, match="`sorted_value` must ascend"):
        ops.apply_top_k_top_p(*ops.sort(logits, descending=True), k=np.int32([1, 1, 1, 1]))


def test_a_block_table_needs_a_block_size_to_be_generated():
    with pytest.raises(kw.Error, match="set `block_size`"):
        Example(f"{HEADS} with=block_table")
