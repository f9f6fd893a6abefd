"""Operators that must agree with one another, and what they promise beyond their formulas."""

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn
from operator_cases import DELTA

import kernwright as kw
from examples import Example
from kernwright import ops

rng = np.random.default_rng(3)
SEQUENCES = "b=2 queries=3,1 keys=150,40 page=16 heads=3 d=8 dtype=float32"


def inputs_of(case):
    return Example(case).inputs(lambda tensor: kw.to_numpy(tensor).copy())


def test_sparse_attention_to_all_that_the_indexer_sees_is_dense_attention():
    indexer, x = inputs_of(f"lightning_indexer {SEQUENCES}"), inputs_of(f"sparse_flash_attention {SEQUENCES} dv=5 r=2")
    x["sparse_indices"] = ops.lightning_indexer(**indexer, sparse_count=160)
    assert (x["sparse_indices"] >= 0).sum((1, 2)).tolist() == [148, 149, 150, 40]
    dense = ops.fused_attention(
        **{name: x[name] for name in ("query", "query_rope", "block_table", "actual_seq_lengths_kv")},
        **{name: x[name][:, :, 0] for name in ("key", "value", "key_rope")},
        actual_seq_lengths=x["actual_seq_lengths_query"],
        num_key_value_heads=1,
        input_layout="TND",
        sparse_mode=3,
        scale=0.3,
    )
    np.testing.assert_allclose(ops.sparse_flash_attention(**x, scale=0.3), dense, atol=1e-5)


def test_sparse_attention_reads_nothing_from_a_key_that_is_hidden_or_not_listed():
    x = inputs_of("sparse_flash_attention b=1 queries=3 keys=16 page=16 heads=3 d=8 dv=5 r=2 n=6 dtype=float32")
    x["sparse_indices"][:] = [[[15, 2, -1, 14, 7, -1]], [[15] * 6], [[3, 3, 9, -1, -1, -1]]]
    usual = ops.sparse_flash_attention(**x)
    assert usual[0].all()
    assert not usual[1].any()
    for name in ("key", "value", "key_rope"):
        x[name][:, [token for token in range(16) if token not in (2, 3, 7, 9)]] = np.nan
    np.testing.assert_array_equal(ops.sparse_flash_attention(**x), usual)


def test_the_indexer_gives_a_tie_to_the_lower_position():
    x = inputs_of("lightning_indexer b=1 queries=1 keys=3000 heads=2 d=4 dtype=float32")
    x["key"][:] = 1
    assert ops.lightning_indexer(**x, sparse_count=70).ravel().tolist() == list(range(70))


def test_decoding_in_place_goes_on_from_a_prefill_of_the_delta_rule():
    x = inputs_of(f"gated_delta_rule b=1 tokens=90 {DELTA} dtype=float32 with=none")
    x["g"][[20, 85], 1] = -np.inf  # forgets everything
    wanted, last_state = ops.gated_delta_rule(**x)

    def step(first, end, **states):
        part = {name: array[first:end] for name, array in x.items()} | {"ends": np.array([end - first])}
        return ops.gated_delta_rule(**part, **states)

    out, state = step(0, 80)
    outs = [out, *(step(t, t + 1, initial_state=state, final_state=state)[0] for t in range(80, 90))]
    np.testing.assert_allclose(np.concatenate(outs), wanted, atol=1e-5, equal_nan=False)
    np.testing.assert_allclose(state, last_state, atol=1e-5, equal_nan=False)


def test_unpermuting_undoes_permuting():
    x, experts = rng.standard_normal((50, 9), np.float32), rng.integers(0, 7, (50, 4))
    rows, places = ops.moe_token_permute(x, experts)
    counts = ops.histogram(experts, bins=7, min=0, max=7)
    np.testing.assert_array_equal(np.repeat(np.arange(7), counts)[places], experts.ravel())
    np.testing.assert_allclose(ops.moe_token_unpermute(rows, places, np.full((50, 4), 0.25, np.float32)), x, rtol=1e-6)


@pytest.mark.parametrize(("codes", "largest", "error"), [(np.int8, 127, 0.02), (float8_e4m3fn, 448, 0.08)])
def test_attention_reads_the_codes_that_the_cache_write_gives(codes, largest, error):
    query = rng.standard_normal((1, 4, 16), np.float32)
    key, value = rng.standard_normal((2, 40, 2, 16), np.float32) * np.float32([[1], [0.01]])
    key_scale, value_scale = (abs(x).max((0, 2)) / largest for x in (key, value))

    def attended(dtype, **scales):
        caches = np.zeros((2, 3, 16, 2, 16), dtype)
        ops.reshape_and_cache(key, value, *caches, np.arange(40), *scales.values())
        return ops.fused_attention(
            query,
            *caches.reshape(2, 3, 16, 32),
            actual_seq_lengths=np.array([1]),
            actual_seq_lengths_kv=np.array([40]),
            block_table=np.array([[0, 1, 2]]),
            num_key_value_heads=2,
            input_layout="TND",
            scale=0.25,
            **scales,
        )

    wanted, got = (
        attended(np.float32),
        attended(codes, key_antiquant_scale=key_scale, value_antiquant_scale=value_scale),
    )
    assert (np.linalg.norm(got - wanted, axis=2) < error * np.linalg.norm(wanted, axis=2)).all()
    with pytest.raises(kw.Error, match=r"`key_cache` must be float32, or .* with `key_scale`"):
        attended(codes)
    with pytest.raises(kw.Error, match="`key_scale` is given, but this call would not use it"):
        attended(np.float32, key_antiquant_scale=key_scale, value_antiquant_scale=value_scale)


def test_the_last_of_equal_indices_wins():
    indices, updates = np.zeros((3000, 1), np.int64), np.arange(3000, dtype=np.float32)
    assert ops.scatter_nd_update(np.zeros(2, np.float32), indices, updates).tolist() == [2999, 0]
    assert ops.scatter_elements(np.zeros(2, np.float32), indices[:, 0], updates).tolist() == [2999, 0]


def test_index_put_broadcasts_and_counts_from_the_end():
    x, values = rng.standard_normal((4, 5, 3), np.float32), rng.standard_normal((2, 1, 3), np.float32)
    indices = [np.array([[0], [-1]]), np.array([1, -5, 3])]
    wanted = x.copy()
    wanted[tuple(indices)] = values
    np.testing.assert_array_equal(ops.index_put(x, values, indices), wanted)
    with pytest.raises(kw.Error, match=r"`indices of axis 1`\[2\] is 5, but must be at least -5 and below 5"):
        ops.index_put(x, 2 * values, [indices[0], np.array([1, 2, 5])])
    np.testing.assert_array_equal(x, wanted)


def test_a_row_without_room_for_its_bonus_is_an_error():
    x = inputs_of("rejection_sample b=2 drafts=1,3 v=9")
    with pytest.raises(kw.Error, match="request 1 has 3 drafts and a bonus, but `output_ids` has 3 columns"):
        ops.rejection_sample(**x | {"output_ids": x["output_ids"][:, :3]})


@pytest.mark.parametrize(
    ("shape", "message"),
    [((4, 2, 2), "`indices` has 8 places, but `x` has only 6"), ((3, 5, 2), "no larger than `x`"), ((3, 4), "3 axes")],
)
def test_indices_of_elements_must_fit_the_other_axes(shape, message):
    x, indices = np.zeros((3, 4, 5), np.float32), np.zeros(shape, np.int64)
    with pytest.raises(kw.Error, match=message):
        ops.gather_elements(x, indices)
    with pytest.raises(kw.Error, match=message):
        ops.scatter_elements(x, indices, np.ones(shape, np.float32))
    assert not x.any()
