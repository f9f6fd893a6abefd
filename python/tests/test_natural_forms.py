"""Ways of writing that get code of their own, each against the same function run on NumPy's arrays."""

import ctypes
import mmap

import numpy as np
import pytest

import kernwright as kw

random = np.random.default_rng(0)
on_each_isa = pytest.mark.parametrize("isa", ["generic", "avx2", "avx512"])


def floats(*shape):
    return random.standard_normal(shape, np.float32)


def page_before_a_guard(dtype):
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), dtype).reshape(2, -1)
    pages[0] = np.arange(pages.shape[1]) % 101
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages[1].ctypes.data), mmap.PAGESIZE, 0) == 0
    return pages[0]


def assert_as_in_numpy(function, *arrays, isa=""):
    got, wanted = ([array.copy() for array in arrays] for _ in range(2))
    kw.kernel(function, isa=isa)(*got)
    function(*wanted)
    for ours, numpys in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(ours, numpys)


@on_each_isa
def test_a_loop_of_scalars_with_a_branch_and_a_loop_inside(isa):
    def filtered(x, taps, places, y):
        for i in range(y.shape[0]):
            total = x[2 * i]
            for tap in range(taps.shape[0]):
                total = total + x[i + tap] * taps[tap]
            if places[i] >= 0:
                total = total - x[places[i]]
            y[i] = total

    assert_as_in_numpy(filtered, floats(700), floats(5), random.integers(-9999, 700, 333), floats(333), isa=isa)


@on_each_isa
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (3, 2), (7, 100), (37, 130), (133, 16)])
def test_reductions_of_several_rows_at_once_find_each_nan(isa, rows, columns):
    def reduced(x, across, along):
        tile = x[:rows, :columns]
        along[0, :rows], along[1, :rows], along[2, :rows] = tile.max(1), tile.min(1), tile.sum(1)
        across[0, :columns], across[1, :columns] = tile.max(0), tile.min(0)

    for height in (rows, rows // 2 + 1):
        x = random.integers(-999, 999, (height, columns)).astype(np.float32)
        x[1::2].flat[:: columns + 1] = np.nan
        assert_as_in_numpy(reduced, x, floats(2, columns), floats(3, height), isa=isa)


def test_a_loop_of_scalars_stops_at_its_first_error():
    @kw.kernel
    def look_up(places, table, y):
        for i in range(places.shape[0]):
            y[i] = table[places[i]]

    places, y = np.zeros(100, np.int64), np.zeros(60, np.float32)
    places[70] = 9
    with pytest.raises(kw.Error, match=r"`y`.* is 60"):
        look_up(places, floats(5), y)
    places[50] = 8
    with pytest.raises(kw.Error, match=r"`table`.* is 8"):
        look_up(places, floats(5), y)


@pytest.mark.parametrize(("start", "step"), [(0, 2), (1, 2), (2, 3), (3, 3), (1, 5), (11, 12)])
def test_a_step_along_the_rows_of_a_tile_that_is_cut_short(start, step):
    def sampled(x, y):
        for first in range(0, x.shape[0], 4):
            y[first : first + 4] = (x[first : first + 4] * 2)[:, 1:, start::step]

    x = floats(1003, 3, 24)
    assert_as_in_numpy(sampled, x, x[:, 1:, start::step].copy())


@on_each_isa
def test_steps_and_interleaving(isa):
    def shuffled(x, y, z):
        for i in range(x.shape[0]):
            even, odd = x[i, :, 0::2], x[i, :, 1::2]
            y[i, :, 0::2] = even - odd
            y[i, :, 1::2] = even[:, ::-1] * odd
            z[i] = np.stack([x[i, 0, 0:69:3], x[i, 1, ::-1][:23], x[i, 2, :92:4], x[i, 2, :23]], axis=-1).reshape(-1)

    assert_as_in_numpy(shuffled, floats(2, 3, 94), floats(2, 3, 94), floats(2, 92), isa=isa)


@on_each_isa
@pytest.mark.filterwarnings("ignore::kernwright.RecompileWarning")
@pytest.mark.parametrize(("step", "dtype"), [(2, np.float32), (3, np.int8), (4, np.int16)])
def test_the_tail_of_a_stepped_load_stops_at_its_last_element(isa, step, dtype):
    @kw.kernel(isa=isa)
    def sampled(x: kw.In, y: kw.Out):
        y[:] = x[::step]

    page = page_before_a_guard(dtype)
    for count in (2, 9, 23, 31, 100):
        x, y = page[-(count - 1) * step - 1 :], np.zeros(count, dtype)
        sampled(x, y)
        np.testing.assert_array_equal(y, x[::step])


@on_each_isa
@pytest.mark.parametrize("width", [2, 3, 4, 11])
def test_short_rows(isa, width):
    def scaled(x, y, z):
        for i in range(0, x.shape[0], 64):
            y[i : i + 64] = x[i : i + 64] * 3
        for i in range(0, x.shape[0], 64):
            z[i : i + 64] = x[i : i + 64] / x[i : i + 64].max(axis=1, keepdims=True)

    x = floats(150, width)
    assert_as_in_numpy(scaled, x, x, x, isa=isa)
    spaced = floats(150, 16)
    wanted = np.hstack([x * 3, spaced[:, width:]])
    kw.kernel(scaled, isa=isa)(x, spaced[:, :width], x.copy())
    np.testing.assert_array_equal(spaced, wanted)


@on_each_isa
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_a_table_of_any_size(isa, dtype):
    def decoded(codes, table, y):
        y[:] = table[codes[:]]

    for size in (1, 9, 16, 17, 32, 33):
        table = random.integers(-99, 99, size).astype(dtype)
        assert_as_in_numpy(decoded, random.integers(0, size, 77), table, np.zeros(77, dtype), isa=isa)


@on_each_isa
def test_division_of_int64_on_both_sides_of_the_quick_path(isa):
    def divided(a, b, y):
        for i in range(a.shape[0]):
            y[i, 0], y[i, 1], y[i, 2] = a[i] // b[i], a[i] % b[i], a[i] % 49

    bits = np.arange(1, 63)[:, None]
    b = random.integers(1, 2 ** random.integers(1, bits + 1, (62, 64)))
    near_multiples = (2**bits - 2) // b * b + random.integers(0, 2, b.shape) * (b - 1) * (bits < 62)
    a = np.vstack([near_multiples, np.maximum(near_multiples - 1, 0), -near_multiples])
    assert_as_in_numpy(divided, a, np.vstack([b, b, b]), np.zeros((len(a), 3, 64), np.int64), isa=isa)


def test_several_results_in_place():
    def step(grad, mean, weight):
        for i in range(0, weight.shape[0], 256):
            old = mean[i : i + 256].copy()
            mean[i : i + 256] = old + grad[i : i + 256]
            weight[i : i + 256] = weight[i : i + 256] - old * grad[i : i + 256]

    assert_as_in_numpy(step, floats(1001), floats(1001), floats(1001))


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize("k", [1, 2, 4])
def test_the_first_few_are_those_of_a_stable_sort(k, largest):
    @kw.kernel
    def first(x, values, indices):
        values[:], indices[:] = kw.top_k(x[:], k, largest=largest)

    x = random.choice(np.float32([np.nan, -np.inf, np.inf, 0.0, -0.0, 1, -2]), (300, 6))
    x[0] = np.nan
    rank = np.where(np.isnan(x), 9, np.clip(x, -8, 8))
    wanted = np.argsort(-rank if largest else rank, axis=1, kind="stable")[:, :k]
    values, indices = floats(300, k), np.zeros((300, k), np.int32)
    first(x, values, indices)
    np.testing.assert_array_equal(indices, wanted)
    np.testing.assert_array_equal(values.astype(str), np.take_along_axis(x, wanted, 1).astype(str))


def test_an_exponential_does_not_depend_on_its_neighbours():
    @kw.kernel
    def exponentials(x, y):
        y[0], y[1] = kw.exp(x[:]), kw.exp2(x[:])

    x, alone, beside_extremes = random.uniform(-69, 69, 4096).astype(np.float32), floats(2, 4096), floats(2, 4096)
    exponentials(x, alone)
    x[::8] = -np.inf
    exponentials(x, beside_extremes)
    alone[:, ::8] = 0
    np.testing.assert_array_equal(alone, beside_extremes)


def test_looking_up_the_next_row_to_prefetch_stops_at_the_last_index():
    @kw.kernel
    def pooled(table: kw.In, chosen: kw.In, y: kw.Out):
        for i in range(len(chosen)):
            y[i] = kw.exp(table[chosen[i]])

    table, chosen, y = floats(101, 512), page_before_a_guard(np.int32)[-4:], floats(4, 512)
    pooled(table, chosen, y)
    np.testing.assert_allclose(y, np.exp(table[chosen]), rtol=1e-6)


@pytest.mark.parametrize("width", [8, 24, 56, 57])
def test_short_rows_of_a_large_output_are_written_whole(width):
    @kw.kernel
    def halved(x: kw.In, y: kw.Out):
        for plane in range(x.shape[0]):
            y[plane] = kw.maximum(x[plane, :, 0::2], x[plane, :, 1::2])

    x = floats((7 << 20) // (256 * width), 64, 2 * width)
    y = np.from_dlpack(kw.ops.zeros_like(x[..., :width]))  # aligned, as streaming needs
    halved(x, y)
    np.testing.assert_array_equal(y, np.maximum(x[..., 0::2], x[..., 1::2]))
