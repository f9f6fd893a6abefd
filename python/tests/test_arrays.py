"""Tensors from NumPy and by DLPack."""

import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import kernwright as kw

TYPES = [
    np.bool_,
    np.int8,
    np.int16,
    np.int32,
    np.int64,
    np.float16,
    np.float32,
    ml_dtypes.bfloat16,
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e5m2,
]


@kw.kernel
def copy(x, y):
    y[...] = x[...]


class OnlyDlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize("dtype", TYPES)
def test_strided_views_are_used_where_they_are(dtype):
    x = (np.arange(48).reshape(6, 8) % 7).astype(dtype)
    got, wanted = np.zeros((2, 8, 9), dtype)
    copy(x[::-2, 1:5].T, got[1::2, ::3])
    wanted[1::2, ::3] = x[::-2, 1:5].T
    assert got.tobytes() == wanted.tobytes()
    back = kw.to_numpy(kw.asarray(got[::-1]))
    assert (back.dtype, back.ctypes.data, back.strides) == (got.dtype, got[::-1].ctypes.data, got[::-1].strides)


def test_anything_with_dlpack():
    x, y = np.arange(6, dtype=np.float32).reshape(2, 3), np.zeros((3, 2), np.float32)
    copy(OnlyDlpack(x), OnlyDlpack(y.T))
    assert (y == x.T).all()
    assert np.from_dlpack(kw.asarray(x).T).tolist() == x.T.tolist()


@pytest.mark.parametrize("wrap", [lambda array: array, OnlyDlpack, kw.asarray], ids=["numpy", "dlpack", "ours"])
def test_a_read_only_array_is_read_and_never_written(wrap):
    frozen, free = np.ones(3, np.float32), np.zeros(3, np.float32)
    frozen.flags.writeable = False
    with pytest.raises(kw.Error, match="`y` is written, but is read-only"):
        copy(free, wrap(frozen))
    copy(wrap(frozen), free)
    assert frozen.tolist() == free.tolist() == [1, 1, 1]
    assert not kw.to_numpy(wrap(frozen)).flags.writeable


def test_read_only_narrow_floats_and_broadcast_views_are_not_written():
    x = np.ones(3, ml_dtypes.bfloat16)
    with pytest.raises(kw.Error, match="read-only"):
        copy(x, np.frombuffer(bytes(6), x.dtype))
    with pytest.raises(kw.Error, match="overlap"):
        copy(x, np.lib.stride_tricks.as_strided(x.copy(), (3,), (0,)))


def test_memory_that_cannot_be_described_is_refused():
    y = np.zeros(2, np.float32)
    with pytest.raises(kw.Error, match=">f4 is not supported"):
        copy(np.zeros(2, ">f4"), y)
    with pytest.raises(kw.Error, match="masked array"):
        copy(np.ma.masked_equal(y, 0), y)
    with pytest.raises(kw.Error, match="a stride of 5 bytes"):
        copy(np.zeros(2, "f4,i1")["f0"], y)


def test_a_tensor_keeps_its_memory_alive():
    tensor = kw.asarray(OnlyDlpack(np.full(1 << 20, 3, np.int32))).storage()
    exported = kw.to_numpy(kw.cast(tensor, kw.int8))
    gc.collect()
    assert kw.to_numpy(tensor).sum() == exported.sum() == 3 << 20


def test_a_launch_releases_the_gil():
    @kw.kernel(threads=1)
    def wait(flag, seen, other):
        flag[0] = 1
        for i in range(1 << 28):
            other[0] = i  # the same memory as the flag's neighbour, so the flag is read again each time
            if flag[1] != 0:
                seen[0] = 1

    flags, seen = np.zeros(3, np.int64), np.zeros(1, np.int64)
    thread = threading.Thread(target=wait, args=(flags, seen, flags[2:]))
    thread.start()
    while not flags[0] and thread.is_alive():
        time.sleep(0.001)
    flags[1] = 1
    thread.join()
    assert seen[0] == 1


def test_threads_trace_and_launch_at_once():
    @kw.kernel
    def scale(x, y, factor):
        for span in kw.tiles(x.shape[0], 64):
            y[span] = x[span] * factor

    def work(number):
        x = np.full((300, 1 + number % 3 * 200), number, np.float32)
        y = np.empty_like(x)
        for factor in range(20):
            scale(x, y, factor)
            assert (y == number * factor).all()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(12)))
