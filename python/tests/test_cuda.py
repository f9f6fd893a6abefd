"""The CUDA back end, on the stand-in for a GPU unless KERNWRIGHT_TEST_GPU is set."""

import ctypes
import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gpu import ON_HARDWARE, STAND_IN, TABLE, needs_gpu, needs_stand_in, on_host, pick
from operator_cases import CASES
from test_operators import assert_close, expectations

import kernwright as kw
from examples import OPERATORS, Example, as_tuple

pytestmark = [needs_gpu, pytest.mark.usefixtures("driver")]


def test_every_operator_has_cases():
    assert {case.split()[0] for case in CASES} == set(OPERATORS)


@pytest.mark.parametrize("case", CASES, ids=CASES)  # drive.py names them, and long ones would be numbered
def test_against_the_reference(gpu, case):
    """The first call is captured while it compiles. The cache of calls serves the others."""
    example = Example(case)
    for is_captured in (True, False, True) if example.tensors else (False,):
        call = functools.partial(example.function, **example.inputs(kw.to_cuda), **example.attributes, backend="cuda")
        if is_captured:
            graph, results = gpu.capture(call)
            gpu.replay(graph)
            gpu.call("cuGraphExecDestroy", graph)
        else:
            results = call()
        for (name, wanted), got in zip(expectations(example).items(), as_tuple(results), strict=True):
            assert got.__dlpack_device__() == ((2, 0) if example.tensors else (1, 0))
            assert_close(name, on_host(got), *wanted)


@pytest.mark.parametrize(("rows", "k"), [(1, 9001), (19, 4096)])
def test_a_gemm_whose_k_is_split(rows, k):
    random = np.random.default_rng(k)
    x, weight = (random.integers(-2, 3, (count, k)).astype(np.float16) for count in (rows, 70))
    got = kw.ops.linear(kw.to_cuda(x), kw.to_cuda(weight))
    np.testing.assert_array_equal(on_host(got), x.astype(np.float64) @ weight.T)


def small_integers(random, shape, dtype):
    """Every sum of their products is exact."""
    return random.integers(-2, 3, shape).astype(dtype)


@kw.kernel
def product(a: kw.In, b: kw.In, y: kw.Out, first: int, depth: int, tile: kw.Const[tuple]):
    for down in kw.tiles(y.shape[0], tile[0]):
        for across in kw.tiles(y.shape[1], tile[1]):
            total = kw.zeros((down, across), y.dtype)
            for part in kw.tiles(depth, tile[2]):
                total = kw.matmul(a[down, part + first], b[part + first, across], total)
            y[down, across] = total


@pytest.mark.filterwarnings("ignore::kernwright.RecompileWarning")
@pytest.mark.parametrize(
    ("dtype", "tile", "transposes"),
    [
        (np.float16, (128, 256, 1024), "b"),  # in chunks, by the copy engine where it can
        (np.float16, (128, 192, 1024), "a"),
        (np.float16, (64, 64, 1024), "ab"),
        (np.int8, (128, 128, 2048), "b"),
        (np.int8, (64, 256, 2048), "a"),  # transposed on the way
        (np.int8, (16, 48, 2048), ""),
        (np.float16, (128, 128, 48), ""),  # whole, and a trip ahead
        (np.float16, (64, 32, 80), "ab"),
        (np.float16, (16, 64, 64), "b"),
        (np.int8, (64, 64, 96), "b"),
    ],
)
def test_each_way_to_the_tensor_cores(dtype, tile, transposes):
    random = np.random.default_rng(5)
    # Aligned and to the end, with NaN after the part that is wanted, from an odd place, and with odd strides.
    for m, n, k, first, depth in [
        (144, 272, 400, 0, 400),
        (80, 48, 400, 16, 336),
        (80, 48, 144, 3, 141),
        (70, 37, 131, 0, 131),
    ]:
        a, b = small_integers(random, (m, k), dtype), small_integers(random, (k, n), dtype)
        wanted = a[:, first : first + depth].astype(np.float64) @ b[first : first + depth]
        a[:, first + depth :] = b[first + depth :] = 99 if dtype == np.int8 else np.nan
        placed = [kw.to_cuda(x.T.copy()).T if name in transposes else kw.to_cuda(x) for name, x in (("a", a), ("b", b))]
        y = kw.to_cuda(np.zeros((m, n), np.int32 if dtype == np.int8 else np.float32))
        product(*placed, y, first, depth, tile)
        np.testing.assert_array_equal(on_host(y), wanted)


@pytest.mark.parametrize("depth", [1, 40, 64])
def test_an_operand_of_one_computed_line_is_padded_by_its_own_threads(depth):
    @kw.kernel
    def doubled(a: kw.In, b: kw.In, y: kw.Out):
        for part in kw.tiles(a.shape[1], 64):
            y[:1, :8] = kw.matmul(a[:1, part] * 2, b[part, :8])
            y[1:9, :1] = kw.matmul(b[part, :8].T, (a[:1, part] * 2).T)

    random = np.random.default_rng(depth)
    a, b = small_integers(random, (1, depth), np.float16) + 3, small_integers(random, (depth, 8), np.float16) + 3
    for _ in range(8):  # the threads' order changes
        y = kw.to_cuda(np.zeros((9, 8), np.float32))
        doubled(kw.to_cuda(a), kw.to_cuda(b), y)
        np.testing.assert_array_equal([on_host(y)[0], on_host(y)[1:, 0]], [2 * a[0].astype(np.float64) @ b] * 2)


@kw.kernel
def two_products(q: kw.In, keys: kw.In, values: kw.In, y: kw.Out, length: int, tile: kw.Const[tuple]):
    for rows in kw.tiles(q.shape[0], tile[0]):
        total = kw.zeros((rows, tile[2]), kw.float32)
        for part in kw.tiles(length, tile[1]):
            scores = kw.matmul(q[rows, :64], keys[part, :64].T)
            # Past the extents this is 1 / 0, which must reach no sum.
            weights = scores / scores * (scores - scores.max(1, keepdims=True) + scores.sum(1, keepdims=True) % 4)
            total = kw.matmul(weights.to(kw.float16), values[part, : tile[2]], total)
        y[rows, : tile[2]] = total


@pytest.mark.filterwarnings("ignore::kernwright.RecompileWarning")
@pytest.mark.parametrize("tile", [(128, 128, 128), (128, 48, 192), (128, 64, 256), (64, 64, 128)])
def test_weights_go_from_one_product_to_the_next(tile):
    """They stay in registers, unless warpgroups share their rows."""
    random = np.random.default_rng(7)
    for rows, length, skipped in [(128, 384, 0), (150, 131, 0), (70, 259, 1)]:
        q, keys = (random.integers(1, 3, (count, 64 + skipped)).astype(np.float16) for count in (rows, length + 9))
        values = small_integers(random, (length + 9, tile[2]), np.float16)
        keys[length:] = values[length:] = np.nan
        y = kw.to_cuda(np.zeros((rows, tile[2]), np.float32))
        two_products(*map(kw.to_cuda, (q, keys, values)), y, length, tile)
        wanted = 0
        for first in range(0, length, tile[1]):
            part = slice(first, min(first + tile[1], length))
            scores = q[:, :64].astype(np.float64) @ keys[part, :64].T
            wanted += (scores - scores.max(1, keepdims=True) + scores.sum(1, keepdims=True) % 4) @ values[part]
        np.testing.assert_array_equal(on_host(y), wanted)


def test_a_loop_that_fetches_ahead_reports_a_bad_row_in_its_own_trip():
    @kw.kernel
    def weigh(x: kw.In, table: kw.In, rows: kw.In, limits: kw.In, y: kw.Out):
        for _ in kw.parallel(1):
            total = kw.zeros((64, 64), kw.float32)
            for trip in range(limits.shape[0]):
                picked = table[rows[trip, :64], :64]
                assert limits[trip] >= 0, "a limit is negative"
                total = kw.matmul(x[:64, :64], picked, total)
            y[:64, :64] = total

    random = np.random.default_rng(6)
    x, table = small_integers(random, (64, 64), np.float16), small_integers(random, (9, 64), np.float16)
    rows, limits, y = random.integers(0, 9, (5, 64)), np.zeros(5, np.int64), kw.to_cuda(np.zeros((64, 64), np.float32))
    weigh(*map(kw.to_cuda, (x, table, rows, limits)), y)
    np.testing.assert_array_equal(on_host(y), x.astype(np.float64) @ table[rows].sum(0))
    rows[3, 7] = 1 << 40
    with pytest.raises(kw.Error, match=f"gather from `table`.* is {1 << 40}"):
        weigh(*map(kw.to_cuda, (x, table, rows, limits)), y)
    limits[2] = -1
    with pytest.raises(kw.Error, match="a limit is negative"):
        weigh(*map(kw.to_cuda, (x, table, rows, limits)), y)


def test_a_long_sum_in_parts():
    @kw.kernel
    def add_up(x: kw.In, y: kw.Out):
        total = 0
        for span in kw.tiles(x.shape[0], 4096):
            total += x[span].sum()
        y[0] = total

    x, y = np.random.default_rng(0).integers(-99, 99, 1_000_003), kw.to_cuda(np.zeros(1, np.int64))
    add_up(kw.to_cuda(x), y)
    assert on_host(y)[0] == x.sum()


@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize("shape", [(300,), (40, 33)])
def test_updates_to_one_place_keep_their_order_among_blocks(shape, accumulate):
    random = np.random.default_rng(1)
    indices = random.integers(-shape[0], shape[0], 500)
    values, wanted = random.normal(size=(500, *shape[1:])).astype(np.float32), np.zeros(shape, np.float32)
    x = kw.to_cuda(wanted)
    kw.ops.index_put(x, kw.to_cuda(values), [kw.to_cuda(indices)], accumulate=accumulate)
    for index, value in zip(indices, values, strict=True):
        wanted[index] = wanted[index] + value if accumulate else value
    np.testing.assert_array_equal(on_host(x), wanted)


@pytest.mark.parametrize(
    ("shape", "places", "reduction"),
    [((3, 700), 9, "add"), ((2, 40, 37), 3, "none"), ((2, 9000), 5, "add"), ((8300, 2), 4000, "none")],
)
def test_updates_to_one_element_keep_their_order_among_lanes_and_blocks(shape, places, reduction):
    random, axis = np.random.default_rng(2), int(np.argmax(shape))
    indices, values = random.integers(0, places, shape), random.normal(size=shape).astype(np.float32)
    wanted = np.ones((*shape[:axis], places, *shape[axis + 1 :]), np.float32)
    x = kw.to_cuda(wanted)
    kw.ops.scatter_elements(x, kw.to_cuda(indices), kw.to_cuda(values), axis=axis, reduction=reduction)
    for at in np.ndindex(shape):
        to = (*at[:axis], indices[at], *at[axis + 1 :])
        wanted[to] = values[at] + (wanted[to] if reduction == "add" else 0)
    np.testing.assert_array_equal(on_host(x), wanted)

    indices[-1, -1] = places
    with pytest.raises(kw.Error, match=f"`indices` holds {places}, which is outside an axis of size {places}"):
        kw.ops.scatter_elements(x, kw.to_cuda(indices), kw.to_cuda(values), axis=axis, reduction=reduction)
    np.testing.assert_array_equal(on_host(x), wanted)


@pytest.mark.parametrize(
    ("shape", "dtype", "descending"),
    [((8193,), np.float32, True), ((8500, 2), np.float16, False), ((17_000,), np.int64, True)],
)
def test_a_long_sort_is_merged_and_stays_stable(shape, dtype, descending):
    random = np.random.default_rng(3)
    x = random.integers(-40, 40, shape).astype(dtype)
    if dtype != np.int64:
        x.flat[random.integers(0, x.size, 3000)] = np.resize([np.nan, -0.0, np.inf, -np.nan, -np.inf], 3000)
    ranks = np.nan_to_num(x.astype(np.float64), nan=99, posinf=98, neginf=-99)
    order = np.argsort(-ranks if descending else ranks, axis=0, kind="stable")
    y, indices = kw.ops.sort(kw.to_cuda(x), axis=0, descending=descending)
    np.testing.assert_array_equal(on_host(indices), order)
    np.testing.assert_array_equal(on_host(y), np.take_along_axis(x, order, 0))


def test_many_choices_are_ranked_by_merging():
    experts = np.random.default_rng(8).integers(-3, 9, (1100, 8), np.int32)
    x = np.arange(1100, dtype=np.float32)[:, None]
    y, rows = kw.ops.moe_token_permute(kw.to_cuda(x), kw.to_cuda(experts))
    order = np.argsort(experts.ravel(), kind="stable")
    np.testing.assert_array_equal(on_host(rows), np.argsort(order))
    np.testing.assert_array_equal(on_host(y), x[order // 8])


@pytest.mark.parametrize("tokens", [1024, 1025])
def test_few_slots_or_many_must_be_distinct_and_in_the_cache(tokens):
    key, slots = (
        np.arange(tokens, dtype=np.float16).reshape(-1, 1, 1),
        np.random.default_rng(9).permutation(1280)[:tokens],
    )
    slots[[3, 900]] = -1

    def write(changes):
        caches, changed = [kw.to_cuda(np.zeros((10, 128, 1, 1), np.float16)) for _ in range(2)], slots.astype(np.int32)
        changed[list(changes)] = list(changes.values())
        try:
            kw.ops.reshape_and_cache(kw.to_cuda(key), kw.to_cuda(key), *caches, kw.to_cuda(changed))
        except kw.Error:
            assert not on_host(caches[0]).any()
            raise
        return on_host(caches[0]).ravel()

    np.testing.assert_array_equal(write({})[slots[slots >= 0]], key.ravel()[slots >= 0])
    with pytest.raises(kw.Error, match=f"names row {slots[5]} more than once"):
        write({1000: slots[5]})
    with pytest.raises(kw.Error, match=r"`slot_mapping`\[700\] is 1280, but the cache has 1280 rows"):
        write({700: 1280})


@pytest.mark.parametrize("length", [1, 3, 32, 33, 100, 256, 1025])
def test_each_level_of_a_blocks_sort(length):
    x = np.random.default_rng(length).integers(-length, length, (5, length)).astype(np.int16)
    np.testing.assert_array_equal(on_host(kw.ops.sort(kw.to_cuda(x), descending=False)[0]), np.sort(x))


@pytest.mark.parametrize("backend", ["cuda"] if ON_HARDWARE else ["cpu", "cuda"])  # that build may have no CPU back end
def test_a_long_scan_in_parts(backend):
    x = np.random.default_rng(4).integers(-9, 10, (2, 20_001))
    for dtype in (np.float32, np.int16):
        np.testing.assert_array_equal(kw.ops.cumsum(x.astype(dtype), backend=backend), x.cumsum(1))
    backward = kw.ops.cumsum(x, reverse=True, exclusive=True, backend=backend)
    np.testing.assert_array_equal(backward, x[:, ::-1].cumsum(1)[:, ::-1] - x)
    with pytest.raises(kw.Error, match="which does not fit int16"):
        kw.ops.cumsum(np.full(20_000, 2, np.int16), backend=backend)


@needs_stand_in
def test_a_repeated_call_works_on_its_own_tensors_and_keeps_none(driver):
    driver.stand_in_allocated_bytes.restype = ctypes.c_size_t
    kw.synchronize()
    before = driver.stand_in_allocated_bytes()
    for step in range(3):
        parts = [np.full((50, width), step + width, np.float32) for width in (2000, 3000)]
        got = kw.ops.concat([kw.to_cuda(part) for part in parts], concat_dim=1)
        np.testing.assert_array_equal(on_host(kw.ops.add(got, got)), 2 * np.hstack(parts))
        np.testing.assert_array_equal(on_host(kw.ops.add(got, kw.ops.neg(got))), 0)
    del got
    kw.synchronize()
    assert driver.stand_in_allocated_bytes() < before + parts[0].nbytes


@needs_stand_in
def test_tensors_on_the_gpu_are_not_copied(driver):
    x = kw.to_cuda(np.ones(100_000, np.float32))
    before = driver.stand_in_copied_bytes()
    doubled = kw.ops.add(x, kw.asarray(x, kw.float32))  # the second by way of DLPack
    assert driver.stand_in_copied_bytes() - before < 1000
    np.testing.assert_array_equal(on_host(doubled), 2)


def test_tensors_on_the_host_go_there_and_back_and_keep_their_gaps():
    y = np.full((2, 8), -1, np.float32)
    pick.with_options(backend="cuda")(TABLE, np.array([2, 0]), y[:, ::2])
    np.testing.assert_array_equal(y[:, ::2], TABLE[[2, 0]] + 1)
    np.testing.assert_array_equal(y[:, 1::2], -1)


def test_the_first_bad_index_is_reported_and_the_next_launch_is_sound():
    table, y = kw.to_cuda(TABLE), kw.to_cuda(np.zeros((7, 4), np.float32))
    with pytest.raises(kw.Error, match=r"gpu.py:\d+: load from `table`.* is 40, but its size is 3"):
        pick(table, kw.to_cuda(np.array([0, 1, 40, 50, 60, 70, 80])), y)
    pick(table, kw.to_cuda(np.ones(7, np.int64)), y)
    np.testing.assert_array_equal(on_host(y), TABLE[[1] * 7] + 1)


def test_a_replay_reports_errors_at_its_end():
    rows, y = kw.to_cuda(np.array([1, 2])), kw.to_cuda(np.zeros((2, 4), np.float32))
    table, step = kw.to_cuda(TABLE), kw.to_cuda(np.array([-1, -1]))
    recording = kw.record(lambda: (pick(table, rows, y), kw.ops.add(rows, step, y=rows)))
    recording.replay()
    np.testing.assert_array_equal(on_host(y), TABLE[:2] + 1)
    with pytest.raises(kw.Error, match="is -1, but its size is 3"):
        recording.replay()


def uses_a_local(length, y):
    for i in kw.parallel(2):
        local = kw.local((length,), kw.int64)
        local[length - 1] = i + 5
        y[i] = local[length - 1 - y.shape[0] % 2]


def test_local_tensors_get_more_memory_unless_the_launch_cannot_start_again():
    def writing(length: int, y: kw.Out):
        uses_a_local(length, y)

    def updating(length: int, y: kw.InOut):
        uses_a_local(length, y)

    y = kw.to_cuda(np.zeros(2, np.int64))
    kw.kernel(writing)(1 << 20, y)
    assert on_host(y).tolist() == [5, 6]
    with pytest.raises(kw.Error, match="not enough memory for local tensor"):
        kw.kernel(writing)(1 << 50, y)
    kw.kernel(updating)(1 << 20, y)  # the host has worked out its size

    def writing_by_data(length: kw.In, y: kw.Out):
        uses_a_local(int(length[0]), y)

    def updating_by_data(length: kw.In, y: kw.InOut):
        uses_a_local(int(length[0]), y)

    y, length = kw.to_cuda(np.zeros(2, np.int64)), kw.to_cuda(np.array([1 << 20]))
    kw.kernel(writing_by_data)(length, y)
    assert on_host(y).tolist() == [5, 6]
    with pytest.raises(kw.Error, match="updates its arguments has 256 KiB in each task"):
        kw.kernel(updating_by_data)(length, y)


@needs_stand_in
def test_large_local_tensors_are_given_back(driver):
    @kw.kernel
    def writing(length: int, y: kw.Out):
        uses_a_local(length, y)

    y, driver.stand_in_allocated_bytes.restype = kw.to_cuda(np.zeros(2, np.int64)), ctypes.c_size_t
    writing(1, y)
    usual = driver.stand_in_allocated_bytes()
    writing(1 << 22, y)
    assert on_host(y).tolist() == [5, 6]
    assert driver.stand_in_allocated_bytes() <= usual


def test_what_needs_the_host_says_so():
    x = kw.to_cuda(TABLE)
    arguments = (x, np.array([0]), np.zeros((1, 4), np.float32))
    for attempt in (
        lambda: kw.to_numpy(x),
        lambda: pick.with_options(backend="interp")(*arguments),
        lambda: pick.explain(*arguments),
        lambda: kw.to_cuda(TABLE, 99),
    ):
        with pytest.raises(kw.Error, match=r"GPU|cuda cannot be profiled"):
            attempt()
    assert pick.tune(*arguments).tuned_us > 0
    assert [kw.compare(x, wanted).passed for wanted in (TABLE, TABLE + 1)] == [True, False]


def test_layouts_and_casts_stay_on_the_gpu():
    x = np.arange(17 * 20, dtype=np.float16).reshape(17, 20)
    blocked = kw.to_nz(kw.to_cuda(x))
    wanted = np.pad(x, ((0, 15), (0, 12))).reshape(2, 16, 2, 16).transpose(2, 0, 1, 3)
    np.testing.assert_array_equal(on_host(blocked.storage()), wanted)
    result = kw.cast(kw.to_nd(blocked), kw.int32)
    assert result.__dlpack_device__() == (2, 0)
    np.testing.assert_array_equal(on_host(result), x)


MOCK_TORCH = """
import ctypes, itertools, sys, types
from unittest import mock
import numpy as np

class Storage:
    def __init__(self, address): self.address = address
    def nbytes(self): return 12
    def data_ptr(self): return self.address

class Tensor:
    is_cpu, is_cuda, requires_grad, dtype, shape = False, True, False, "torch.float32", (3,)
    device = types.SimpleNamespace(index=0)
    def __init__(self, values):
        self.memory = kw.to_cuda(np.array(values, np.float32))
        self.address = address_of(self.memory)
    def is_neg(self): return False
    def stride(self): return (1,)
    def storage_offset(self): return 0
    def untyped_storage(self): return Storage(self.data_ptr())
    def data_ptr(self): return self.address

torch = sys.modules["torch"] = mock.Mock(Tensor=Tensor, is_grad_enabled=lambda: True, library=None)
torch.__spec__ = None
torch.cuda.is_initialized.return_value = True
spare = []
torch.empty.side_effect = lambda shape, dtype, device: spare.pop()
torch.cuda.current_stream.return_value.cuda_stream = 0
torch.autograd.forward_ad._current_level = -1
helpers = sys.modules["kernwright._autograd"] = mock.Mock()
helpers.objection_to_layout.return_value = helpers.objection_to_tracing.return_value = None
import kernwright as kw
from gpu import address_of
log = ctypes.CDLL("libcuda.so.1").stand_in_take_stream_log
log.restype = ctypes.c_char_p

calls = []

def streams_of(action):
    log()
    action()
    calls[:] = [line.split() for line in log().decode().splitlines()]
    return {int(stream) for call, stream in calls if call != "free"}

class Foreign:
    def __init__(self, values): self.memory, self.told = kw.to_cuda(np.array(values, np.float32)), []
    def __dlpack__(self, stream=None, **options):
        self.told.append(stream)
        return self.memory.__dlpack__(**options)

@kw.kernel
def add(a: kw.In, b: kw.In, y: kw.Out):
    y[:3] = a[:3] + b[:3]

foreign, y = Foreign([10, 20, 30]), Tensor([0, 0, 0])
kinds = [Tensor([10, 20, 30]), foreign, kw.asarray(foreign), foreign.memory]
kinds.append(kw.asarray(kinds[0]))
for number, (a, b) in enumerate(itertools.product(kinds, repeat=2), 100):
    torch.cuda.current_stream.return_value.cuda_stream = number
    for call in (lambda: kw.ops.add(a, b, y=y), lambda: add(a, b, y)):
        foreign.told.clear()
        assert streams_of(call) == {number}
        assert (number in foreign.told) == any(each in (a, b) for each in kinds[1:3])
        assert kw.to_numpy(kw.to_host(y)).tolist() == [20, 40, 60]

for call in (lambda: kw.ops.add(y, y), lambda: kw.cast(y, kw.float32), lambda: kw.to_nd(y)):
    spare.append(made := Tensor([0, 0, 0]))
    kw.synchronize()
    streams_of(lambda: spare.append(call()))
    assert spare.pop() is made and not spare
    assert {call for call, _ in calls} <= {"launch", "clear"}, calls
    torch.empty.assert_called_with([3], dtype=torch.float32, device="cuda:0")
    assert kw.to_numpy(kw.to_host(made)).tolist() in ([40, 80, 120], [20, 40, 60])

# With only PyTorch's tensors no event is needed, and the code still outlasts its launch.
context, x, events = kw.Context(), Tensor([1, 2, 3]), ctypes.CDLL("libcuda.so.1").stand_in_recorded_events
kw.ops.neg(x, y=y, context=context)
kw.synchronize()
before = events()
kw.ops.neg(y, y=y, context=context)
assert events() == before
del context
assert kw.to_numpy(kw.to_host(y)).tolist() == [1, 2, 3]

own = kw.to_cuda(np.zeros(3, np.float32))
recording = kw.record(lambda: add(foreign, foreign, own))
torch.cuda.current_stream.return_value.cuda_stream = 7
for call in (recording.replay, lambda: kw.to_host(own), lambda: kw.cast(own, kw.int32), lambda: kw.compare(own, own)):
    assert streams_of(call) == {7}
assert 7 in foreign.told
torch.cuda.is_initialized.return_value = False
assert streams_of(lambda: add(foreign, own, own)) == {0}
assert foreign.told[-1] == 1
"""


@needs_stand_in
def test_each_call_is_on_the_current_stream_of_a_mock_of_pytorch_whatever_its_arguments():
    Path("mock_torch.py").write_text(MOCK_TORCH)
    paths = {"LD_LIBRARY_PATH": str(STAND_IN), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "mock_torch.py"], env=os.environ | paths, check=True)
