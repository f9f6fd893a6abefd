"""Values and arguments that generated inputs do not have."""

import mmap
import re
import resource
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from operator_cases import DELTA, MLA

import kernwright as kw
from examples import OPERATORS, Example
from kernwright import ops

rng = np.random.default_rng(2)
on_both_backends = pytest.mark.usefixtures("_on_both_backends")


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def test_every_kernel_type_of_the_shape_grid_is_an_operator():
    grid = Path(__file__).parents[3] / "shared/seeds/shape_grid_config.yaml"
    if not grid.exists():
        pytest.skip(f"{grid} is not there")
    names = set(re.findall(r"^  (\w+):", grid.read_text().split("\nassignments:")[1], re.MULTILINE))
    assert len(names) == 85
    assert names <= {name for op in OPERATORS.values() for name in op.kernel_types}


@on_both_backends
def test_a_query_with_nothing_to_attend_to():
    q, k, v = normal(1, 3, 4), normal(1, 1, 4), normal(1, 1, 4)
    out, lse = ops.fused_attention(q, k, v, num_heads=1, sparse_mode=3, softmax_lse_flag=True)
    assert out[0].tolist() == [[0] * 4, [0] * 4, v[0, 0].tolist()]
    np.testing.assert_allclose(lse.ravel(), [-np.inf, -np.inf, q[0, 2] @ k[0, 0]], rtol=1e-5)


@on_both_backends
def test_a_mask_of_one_row_serves_every_query():
    q, k = normal(2, 5, 4), normal(2, 7, 4)
    padding = np.arange(7) >= np.array([3, 6]).reshape(2, 1, 1, 1)
    out = ops.fused_attention(q, k, k, atten_mask=padding, num_heads=1, sparse_mode=1)
    weights = np.where(padding[:, 0], 0, np.exp(q @ k.transpose(0, 2, 1)))
    np.testing.assert_allclose(out, weights @ k / weights.sum(-1, keepdims=True), atol=1e-5)


@on_both_backends
@pytest.mark.parametrize("page", [16, 128])
def test_stale_rows_and_table_entries_change_nothing(page):
    q, pool = normal(1, 2, 1, 8), normal(3, 1, page, 8)
    stale = pool.copy()
    stale[0, :, 1:] = stale[1] = np.nan

    def attend(pool, table):
        lengths = np.array([page + 1])
        return ops.fused_attention(
            q,
            pool,
            pool,
            actual_seq_lengths_kv=lengths,
            block_table=np.int32([table]),
            num_key_value_heads=1,
            input_layout="BNSD",
        )

    np.testing.assert_array_equal(attend(stale, [2, 0, -77]), attend(pool, [2, 0, 1]))


@on_both_backends
def test_attention_over_two_halves_merges_into_the_whole():
    q, k, v = normal(1, 2, 5, 8), normal(1, 2, 70, 8), normal(1, 2, 70, 8)
    parts = [
        ops.fused_attention(q, k[:, :, keys], v[:, :, keys], input_layout="BNSD", softmax_lse_flag=True)
        for keys in (np.s_[:], np.s_[:30], np.s_[30:])
    ]
    outs, lses = [out.reshape(10, 8) for out, _ in parts], [lse.ravel() for _, lse in parts]
    empty = np.full(10, np.inf, np.float32)
    out, lse = ops.attention_update([*lses[1:], empty], [*outs[1:], outs[0] * np.nan], update_type=1)
    np.testing.assert_allclose(out, outs[0], atol=1e-5)
    np.testing.assert_allclose(lse, lses[0], atol=1e-5)
    out, lse = ops.attention_update([empty, -empty], outs[1:], update_type=1)
    assert not out.any()
    assert (lse == -np.inf).all()


def test_attention_keeps_no_matrix_of_queries_by_keys():
    x = normal(1, 1, 16384, 8)
    ops.fused_attention(x[:, :, :9000], x[:, :, :128], x[:, :, :128], input_layout="BNSD")  # compiles
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    ops.fused_attention(x, x, x, input_layout="BNSD")
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 32 << 10  # KiB; the scores would take 1 GiB


def test_threads_change_no_bit_of_split_keys():
    q, k = normal(1, 4, 1, 16), normal(1, 1, 9000, 16)
    one, three = (ops.fused_attention(q, k, k, input_layout="BNSD", num_key_value_heads=1, threads=n) for n in (1, 3))
    np.testing.assert_array_equal(one, three)


@on_both_backends
def test_only_the_rotary_channels_turn():
    q = np.float32([[[1, 0, 5, 7]]])
    table = np.float32([[1, 0], [np.cos(1), np.sin(1)]])
    turned, _ = ops.rope(q, q.copy(), table, np.array([1]))
    assert turned is q
    np.testing.assert_allclose(q.ravel(), [0.5403, 0.8415, 5, 7], atol=1e-4)
    x = np.float32([[[[1, 2, 3, 4]]]])
    assert ops.interleave_rope(x, np.ones_like(x), np.zeros_like(x)).ravel().tolist() == [1, 3, 2, 4]


@on_both_backends
@pytest.mark.parametrize("groups", [{}, {"group_count": 4, "k_group": 2, "group_select_mode": 1, "norm_type": 1}])
def test_a_row_of_nan_gets_distinct_experts(groups):
    x = normal(3, 8)
    padded = x.copy()
    padded[1] = np.nan
    (y, experts), (clean_y, clean_experts) = (ops.moe_gating_top_k(each, k=2, **groups) for each in (padded, x))
    assert len(set(experts[1]) & set(range(8))) == 2
    assert (experts[::2] == clean_experts[::2]).all()
    assert (y[::2] == clean_y[::2]).all()


@on_both_backends
def test_edge_values():
    a, b = np.int32([-7, 7, 5, -(2**31)] * 9), np.int32([2, -2, 0, -1] * 9)
    assert ops.floor_div(a, b).tolist() == [-4, -4, 0, -(2**31)] * 9
    assert ops.floor_mod(a, b).tolist() == [1, -1, 0, 0] * 9
    assert ops.floor_div(np.float32([1, -1, 1]), np.float32([0.1, np.inf, 0])).tolist() == [9, -1, np.inf]
    assert ops.cast(np.float32([np.nan, 1e20, -300.9, -1.9]), dst_type=np.int8).tolist() == [0, 127, -128, -1]
    assert ops.fill(dims=(), value=2**62 + 1, dtype=np.int64, y=np.zeros((), np.int64)) == 2**62 + 1
    x = np.array([0.0, np.nan, -0.0, np.inf, np.nan, -1], bfloat16)
    assert ops.not_equal(x, x).tolist() == [False, True, False, False, True, False]
    assert ops.sort(x)[1].tolist() == [5, 0, 2, 3, 1, 4]
    assert ops.sort(x, descending=True)[1].tolist() == [1, 4, 3, 0, 2, 5]
    assert ops.argmax(x) == 1
    codes, scales = ops.dynamic_quant(np.float32([[0, 0], [-4e-38, 1e-38], [1, np.nan]]))
    assert codes.tolist() == [[0, 0], [-127, 32], [0, 0]]
    np.testing.assert_array_equal(scales[::2], [0, np.nan])


@on_both_backends
def test_unsigned_bytes():
    a, b = rng.integers(1, 256, (2, 5, 70), np.uint8)
    for got, wanted in (
        (ops.sub(a, b), a - b),
        (ops.neg(a), -a),
        (ops.floor_div(a, b), a // b),
        (ops.floor_mod(a, b), a % b),
        (ops.less(a, b), a < b),
        (ops.sort(a)[0], np.sort(a)),
        (ops.argmax(a), a.argmax(1)),
        (ops.cumsum(a % 4), (a % 4).cumsum(1, np.uint8)),
        (ops.cast(a, dst_type=np.float32), a.astype(np.float32)),
    ):
        np.testing.assert_array_equal(got, wanted, strict=True)
    x = normal(1, 70, 4)
    by_bytes, by_bools = (ops.fused_attention(x[:, :5], x, x, mask, num_heads=1) for mask in (a & 128, a > 127))
    np.testing.assert_array_equal(by_bytes, by_bools)


@pytest.mark.parametrize(
    ("dtype", "value", "length"), [(np.int8, -100, 2), (np.int32, 2**30, 3), (np.int32, 2**16, 2**15)]
)
def test_an_integer_sum_that_does_not_fit_is_an_error(dtype, value, length):
    x = np.full((2, length), value, dtype)
    for operator in (ops.reduce_sum, ops.cumsum):
        with pytest.raises(kw.Error, match=f"a sum of `x` is {value * length}, which does not fit {dtype.__name__}"):
            operator(x)
        assert operator(x.astype(np.int64)).ravel()[-1] == value * length
    assert ops.reduce_sum(np.concatenate([x, -x], axis=1)).tolist() == [0, 0]


@on_both_backends
@pytest.mark.parametrize(("value", "total"), [(127, 1032256), (-128, 1048576)])
def test_int8_products_do_not_saturate(value, total):
    x, weight = np.full((5, 64), value, np.int8), np.full((1, 4, 16, 32), value, np.int8)
    assert (ops.quant_matmul(x, weight, np.ones(32, np.float32), out_dtype=np.float32) == total).all()


@on_both_backends
def test_skewed_groups_and_rows_past_the_last():
    x, weight = normal(150, 9), normal(4, 9, 32)
    y = np.full((150, 32), 7, np.float32)
    ops.grouped_matmul(x, weight.reshape(4, 9, 2, 16), np.array([0, 140, 140, 141]), y=y)
    np.testing.assert_allclose(
        y, np.concatenate([x[:140] @ weight[1], x[140:141] @ weight[3], np.full((9, 32), 7)]), atol=1e-5
    )


@on_both_backends
def test_linear_takes_a_vector():
    assert ops.linear(np.float32([1, 2]), np.float32([[3, 4], [5, 6], [7, 8]])).tolist() == [11, 17, 23]


@on_both_backends
def test_tile_repeats_five_axes():
    x, multiples = normal(2, 3, 2, 2, 3), (2, 2, 3, 2, 2)
    np.testing.assert_array_equal(ops.tile(x, multiples=multiples), np.tile(x, multiples))


@on_both_backends
def test_top_k_and_then_top_p():
    logits = np.log(np.float32([[0.3, 0.1, 0.4, 0.2]]))
    kept = ops.apply_top_k_top_p(*ops.sort(logits), np.float32([0.7]), np.int32([3]))
    assert kept.tolist() == [[logits[0, 0], -np.inf, logits[0, 2], -np.inf]]


@on_both_backends
def test_a_negative_slot_writes_nothing():
    rows, cache = normal(3, 1, 4), np.zeros((2, 1, 2, 1, 4), np.float32)
    ops.reshape_and_cache(rows, rows, *cache, np.int32([-1, 1, -1]))
    assert (cache[:, 0, 1] == rows[1]).all()
    assert not cache[:, 0, 0].any()


def test_offsets_beyond_two_to_the_31():
    # Only the pages that are touched take memory.
    memory = np.frombuffer(mmap.mmap(-1, 5 << 31, mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0x4000)), bfloat16)
    far = np.lib.stride_tricks.as_strided(memory, (3, 64), (1 << 32, 2))
    near = far[...] = normal(3, 64).astype(bfloat16)
    gamma, last = near[0], np.int32([2])
    for call in (
        lambda x: ops.add(x, x),
        lambda x: ops.rms_norm(x, gamma)[0],
        lambda x: ops.gather(x, last),
        lambda x: ops.reduce_sum(x, axes=0),
        lambda x: ops.linear(x, x),
        lambda x: ops.fused_attention(x[None], x[None], x[None], num_heads=2),
    ):
        np.testing.assert_array_equal(call(far), call(near))

    pool = memory.reshape(-1, 128, 1, 64)
    rows, slots = near[:, None], np.int32([(len(pool) - 1) * 128 + i for i in range(3)])
    ops.reshape_and_cache(rows, rows[..., :32], pool, pool[..., 32:][::-1], slots)
    table, lengths = np.int32([[len(pool) - 1]]), np.int32([3])
    np.testing.assert_array_equal(
        ops.paged_cache_load(pool, pool, table, lengths, *np.zeros((2, *rows.shape), bfloat16))[0], rows
    )
    np.testing.assert_array_equal(ops.gather(pool.reshape(-1, 64), slots), near)
    paged = pool.reshape(-1, 128, 64)
    np.testing.assert_array_equal(
        ops.fused_attention(near[None], paged, paged, actual_seq_lengths_kv=lengths, block_table=table, num_heads=2),
        ops.fused_attention(near[None], near[None], near[None], num_heads=2),
    )


def test_an_output_may_overlap_an_input():
    x = normal(300, 300)
    for call, wanted in (
        (lambda x: ops.add(x, x, y=x), x + x),
        (lambda x: ops.add(x, x[0], y=x), x + x[0]),
        (lambda x: ops.transpose(x, perm=(1, 0), y=x), x.T),
        (lambda x: ops.tensor_move(x[:-1], y=x[1:]), x[:-1]),
        (lambda x: ops.concat([x[:, 9:], x[:, :9]], concat_dim=1, y=x), np.roll(x, -9, 1)),
        (lambda x: ops.cumsum(x, exclusive=True, y=x), ops.cumsum(x, exclusive=True)),
        (lambda x: ops.linear(x, x, y=x), ops.linear(x, x)),
        (lambda x: ops.inplace_add_rms_norm(x, x.copy(), x[0])[0], ops.add_rms_norm(x, x, x[0])[0]),
    ):
        for fresh in (x.copy(), x.copy()):
            np.testing.assert_array_equal(call(fresh), wanted)


def test_a_kept_plan_serves_only_tensors_that_overlap_alike():
    for source, destination in ((0, 9000), (0, 1), (1, 0), (0, 0), (5, 7), (9000, 0)):
        x = np.arange(18000.0, dtype=np.float32)
        wanted = x[source : source + 9000] - x[:9000]
        np.testing.assert_array_equal(
            ops.sub(x[source : source + 9000], x[:9000], y=x[destination : destination + 9000]), wanted
        )


@pytest.mark.parametrize("dtype", [np.int8, bfloat16, np.float32])
@pytest.mark.parametrize("width", [64, 2048, 2051])
def test_large_outputs_which_are_written_past_the_caches(dtype, width):
    x = rng.integers(-99, 99, ((7 << 20) // width, width), np.int8).astype(dtype)
    np.testing.assert_array_equal(ops.sub(x, x[0]).view(np.int8), (x - x[0]).view(np.int8))


ATTENTION = "fused_attention b=2 queries=3 keys=200 num_heads=2 num_key_value_heads=1 dk=8 dv=8"
NSA = "b=2 tokens=300 d=8 pages=3 rows=768"


INDEXER = "lightning_indexer b=2 queries=2 keys=30 page=16 heads=2 d=4 sparse_count=5"
LISTED = "sparse_flash_attention b=2 queries=2 keys=30 page=16 heads=2 d=4 dv=4 r=2 n=5"


@on_both_backends
@pytest.mark.parametrize(
    ("case", "name", "value", "message"),
    [
        (
            "gather shape=9x3 indices_shape=4",
            "indices",
            -1,
            r"`indices`\[3\] is -1, but must be at least 0 and below 9",
        ),
        ("gather shape=9x0 indices_shape=4", "indices", 9, r"`indices`\[3\] is 9"),
        ("index shape=9x3 indices_shape=4", "indices", -10, "is -10, but must be at least -9"),
        ("linear_index shape=5 target_shape=7", "x", 2**32, "holds 4294967296, which is outside an axis of size 7"),
        ("rope t=3 rows=9", "positions", 9, r"`positions`\[2\] is 9"),
        ("split_qkv_rms_norm_rope t=3 rows=9", "positions", -1, r"`positions`\[2\] is -1"),
        ("kv_rms_norm_rope_cache b=3 blocks=2 page=4", "index", 8, r"`index`\[2\] is 8, but the cache has 8 rows"),
        ("reshape_and_cache t=8 blocks=2 page=4", "slot_mapping", None, "`slot_mapping` names row . more than once"),
        (
            "paged_cache_load t=32 page=2",
            "block_table",
            64,
            r"`block_table`\[3, 3\] is 64, but the cache has 64 blocks",
        ),
        ("paged_cache_load t=32 page=2", "context_lens", 9, r"`context_lens`\[3\] is 9"),
        ("paged_cache_load t=8 page=2 with=seq_starts", "seq_starts", 1, "is 1, but must be the start of a block of 2"),
        (ATTENTION, "actual_seq_lengths", 2, r"`actual_seq_lengths`\[1\] is 2, but must be from 3 to 6"),
        (ATTENTION, "actual_seq_lengths", 5, "ends at 5, but there are 6 queries"),
        (ATTENTION, "actual_seq_lengths_kv", 401, "is 401, but must be from 200 to 400"),
        (f"{ATTENTION} block_size=128", "block_table", -1, r"`block_table`\[1, 1\] is -1"),
        (f"{ATTENTION} block_size=16", "block_table", 99, r"`block_table`\[1, 12\] is 99"),
        (f"window_attention heads=2 {NSA}", "seq_lens", 385, r"`seq_lens`\[1\] is 385, but must be from 0 to 384"),
        (f"compress_cache c=17 {NSA}", "seq_lens", 304, "`compressed` has room for 17 blocks"),
        ("compressed_attention b=1 tokens=300 d=8 heads=2 c=17", "seq_lens", 304, "`kv` has 17 compressed blocks"),
        ("apply_top_k_top_p b=1 v=9", "sorted_indices", 9, r"`sorted_indices`\[0, 8\] is 9"),
        ("grouped_matmul t=9 experts=3 k=4 n=4", "group_list", 5, r"`group_list`\[2\] is 5, but must be from 6 to 9"),
        ("dispatch_ffn_combine t=3 h=4 half=2", "expert_idx", 8, r"`expert_idx`\[2, 1\] is 8, but there are 8 experts"),
        (INDEXER, "actual_seq_lengths_query", 1, r"`actual_seq_lengths_query`\[1\] is 1, but .* cannot fall from 2"),
        (INDEXER, "actual_seq_lengths_query", 5, "ends at 5, but there are 4 tokens"),
        (INDEXER, "actual_seq_lengths_kv", 33, r"`actual_seq_lengths_kv`\[1\] is 33, but must be from 0 to 32"),
        (INDEXER, "block_table", 5, r"`block_table`\[1, 1\] is 5, but the cache has 5 blocks"),
        (LISTED, "block_table", -1, r"`block_table`\[1, 1\] is -1"),
        (LISTED, "sparse_indices", 30, r"`sparse_indices`\[3\] holds 30, but must hold -1 or indices below 30"),
        (LISTED, "sparse_indices", -2, "holds -2"),
        (f"mla_preprocess t=3 {MLA}", "slot_mapping", 12, r"`slot_mapping`\[2\] is 12, but the cache has 12 rows"),
        (f"gated_delta_rule b=2 tokens=9 {DELTA}", "ends", 19, "`ends` ends at 19, but there are 18 tokens"),
        ("single_rope t=3 rows=9 with=table,positions", "positions", 9, r"`positions`\[2\] is 9"),
        ("moe_token_unpermute t=3 h=4 k=2", "sorted_indices", 6, r"`sorted_indices`\[5\] is 6, .* below 6"),
        ("scatter_nd_update shape=9x3 n=4", "indices", -1, r"`indices`\[3\] is -1, .* below 9"),
        ("scatter_nd_update shape=9x3x0 n=4 r=2", "indices", 3, r"`indices of axis 1`\[3\] is 3, .* below 3"),
        ("index_fill shape=9x3 n=4", "indices", -10, "is -10, but must be at least -9"),
        ("gather_elements shape=3x7", "indices", -(2**63), "holds -9223372036854775808, which is outside an axis"),
        ("gather_elements shape=3x7 dim=0 index_dtype=int32", "indices", 3, "holds 3, which is outside .* size 3"),
        ("scatter_elements shape=3x2000", "indices", 2**32, "holds 4294967296, which is outside .* size 2000"),
        (
            "repeat_interleave shape=3x2 n=3 output_size=6",
            "repeats",
            2**62,
            "slice 2 has 4611686018427387904 `repeats`",
        ),
        ("repeat_interleave shape=3x2 n=3 output_size=6", "repeats", 1, "sum to 5, but `output_size` is 6"),
        ("expand_to_tokens b=2 num_tokens=5", "ends", 6, "`ends` ends at 6, but there are 5 tokens"),
        ("prepare_padded_inputs b=2", "valid_counts", 6, r"`valid_counts`\[1\] is 6, but must be from 0 to 5"),
        ("sample_recovered_tokens b=2 v=9", "draft_ids", 9, r"`draft_ids`\[3\] is 9"),
        ("rejection_sample b=3 v=9", "draft_ids", -1, r"`draft_ids`\[5\] is -1"),
    ],
)
def test_a_bad_index_is_an_error_that_changes_no_input(case, name, value, message):
    example = Example(case)
    inputs = example.inputs(kw.to_numpy)
    inputs[name].flat[-1] = inputs[name].flat[0] if value is None else value
    before = {name: array.copy() for name, array in inputs.items()}
    with pytest.raises(kw.Error, match=message):
        example.function(**inputs, **example.attributes)
    assert all((inputs[name] == array).all() for name, array in before.items())


def test_shared_indices_are_not_misread_from_nz():
    inputs = Example("selected_attention batch=1 length=300 heads=4 d=16 topk=5").inputs(kw.to_numpy)
    with pytest.raises(kw.Error, match="`indices` must be ND"):
        ops.selected_attention(**inputs | {"indices": kw.to_nz(inputs["indices"])})


X = normal(2, 6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.add(X, X.T), r"add: `a` \[2, 6\] and `b` \[6, 2\] do not broadcast"),
        (lambda: ops.add(X, X.astype(bfloat16)), r"`b` must be N\[\*\] \(N is float32.*but is bfloat16"),
        (lambda: ops.add(X, 1), "add: `b`: it must be a tensor, not int"),
        (lambda: ops.add(X, kw.to_nz(X)), "`b` must be ND"),
        (lambda: ops.neg(X, y=X[0]), r"`y` must be float32\[2, 6\]"),
        (lambda: ops.neg(X, y=np.broadcast_to(X[0], X.shape)), "`y` is written, but is read-only"),
        (lambda: ops.rms_norm(X, X[0, :5]), r"`gamma` must be F\[d\] \(F is float32; d is 6\), but is float32\[5\]"),
        (lambda: ops.inplace_add_rms_norm(X, X, X[0]), "are both written, but are the same memory"),
        (lambda: ops.muls(X), "`value` needs a value"),
        (lambda: ops.fill(dims=3, value=300, dtype=kw.int8), "`value` is 300, which int8 cannot hold"),
        (lambda: ops.masked_fill(X.astype(np.float16), X > 0, value=-1e9), "which float16 cannot hold"),
        (lambda: ops.softmax(X, axes=2), "`axes` names axis 2, but there are 2 axes"),
        (lambda: ops.argmax(X[:, :0]), "is empty"),
        (lambda: ops.swiglu(X[:, :5]), "of an even size"),
        (lambda: ops.slice(X, offsets=(0, 4), size=(1, 3)), "3 elements from 4 do not fit axis 1"),
        (lambda: ops.as_strided(X, size=(3, 3), stride=(2**62, 1)), "reaches outside the 12 elements"),
        (lambda: ops.tile(X, multiples=2**62), "too large"),
        (lambda: ops.concat([X, X.T], concat_dim=0), "`x1` must be of a shape that joins"),
        (lambda: ops.moe_gating_top_k(X, k=4, group_count=2), "`k` is 4, but there are 3 experts to choose from"),
        (lambda: ops.fused_attention(X[None], X[None], X[None]), "`num_heads` needs a value"),
        (lambda: ops.fused_attention(X[None], X[None], X[None], num_heads=4), "`query` must be BSH with 4 heads"),
        (
            lambda: ops.fused_attention(X[None], X[None], X[None], num_heads=1, pse_shift=X),
            "`pse_shift` is not supported",
        ),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(kw.Error, match=message):
        call()


@pytest.mark.parametrize("axis", [0, 1])
def test_argmax_of_a_long_line_gives_the_first_of_equals_and_of_nans(axis):
    lines = np.full((5, 40_001), -np.inf, np.float32)
    lines[1, [16_384, 20_000, 40_000]] = 3
    lines[2, [7, 33_000, 39_000]] = np.inf, np.nan, np.nan
    lines[3, -1] = -1
    lines[4, [16_383, 16_384]] = -0.0, 0.0
    x = lines if axis == 1 else lines.T.copy()
    np.testing.assert_array_equal(ops.argmax(x, axis=axis), x.argmax(axis))


def test_sampling_fills_a_large_result_too():
    logits = np.tile(np.arange(70_001, dtype=np.float32), (31, 1))
    places = np.tile(np.arange(70_001, dtype=np.int32)[::-1], (31, 1))
    wanted = np.where(logits >= 69_998, logits, -np.inf)[:, ::-1]
    np.testing.assert_array_equal(ops.apply_top_k_top_p(logits, places, k=np.full(31, 3, np.int32)), wanted)


@pytest.mark.parametrize(
    ("option", "message"), [({"threads": "2"}, "`threads` must be a small int, not str"), ({"context": 1}, "a Context")]
)
def test_an_option_of_the_wrong_type_is_named(option, message):
    with pytest.raises(TypeError, match=message):
        kw.ops.neg(np.ones(3, np.float32), **option)
