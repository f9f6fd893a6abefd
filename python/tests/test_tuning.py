import gc
import weakref

import numpy as np
import pytest

import kernwright as kw


def accumulate_product(a, b, out):
    for i in kw.tiles(a.shape[0], 64):
        out[i] = out[i] + a[i] @ b[:]


def test_tuning_and_explaining_change_no_argument():
    random = np.random.default_rng(0)
    a, b, out = (random.integers(-3, 4, shape).astype(np.float32) for shape in [(200, 700), (700, 96), (200, 96)])
    kernel, before = kw.kernel(accumulate_product), out.copy()
    kernel.tune(a, b, out)
    text = kernel.explain(a, b, out)
    assert "out[i] = out[i] + a[i] @ b[:]" in text.split("Time")[1]
    assert "is parallel" in text
    np.testing.assert_array_equal(out, before)
    for each in (kernel, kernel.with_options(tuned=True)):
        each(a, b, out)
    np.testing.assert_array_equal(out, before + 2 * a @ b)


def test_tuning_chooses_a_kernels_own_constants():
    def add(x, amount, rounds=kw.tunable(4096, 64, 3), times=kw.tunable(1, 2, 3, 4)):
        assert rounds != 3
        for span in kw.tiles(x.shape[0], 1024):
            for _ in range(rounds):
                x[span] += amount * times / rounds  # a launch computes this quotient, so it differs for each rival

    # On a busy machine, a second thread would make both rivals wait for the same time slice.
    kernel, x = kw.kernel(add, threads=1), np.zeros(8192, np.float32)
    assert kernel.tune(x, 1.0).choices.startswith("rounds=64 times=1")
    kernel(x, 2.0)
    assert (x == 2).all()
    for each, arguments, rounds in [
        (kernel, (x, 1.0), 64),
        (kernel, (x[:100], 1.0), 4096),
        (kernel, (x, 1.0, 4096), 4096),
        (kw.kernel(add, threads=1), (x, 1.0), 4096),
        (kw.kernel(add, threads=1, tuned=True), (x, 1.0), 64),
    ]:
        assert f" to {rounds} step" in each.show("ir", *arguments)


@pytest.mark.parametrize("backend", ["cpu", "interp"])
def test_a_replay_reads_new_values_and_keeps_what_it_borrowed(backend):
    x, rows = np.ones((64, 1024), np.float32), np.array([3, 5])

    def launches():
        scaled = kw.ops.mul(x, np.full(1024, 2, np.float32), backend=backend)  # nothing else holds the twos
        return kw.ops.gather(kw.ops.concat([scaled, x], concat_dim=1, backend=backend), rows, backend=backend)

    recording = kw.record(launches)
    gc.collect()
    litter = [np.full(1024, 7, np.float32) for _ in range(100)]
    x[...], rows[...] = np.arange(64)[:, None], [9, 1]
    recording.replay()
    assert len(recording) >= 3
    np.testing.assert_array_equal(recording.result, np.concatenate([2 * x, x], axis=1)[[9, 1]])
    assert all((each == 7).all() for each in litter)
    rows[0] = 64
    with pytest.raises(kw.Error, match="64"):
        recording.replay()


@pytest.mark.parametrize("copy", [kw.to_nd, kw.to_nz, kw.prepack])
def test_a_recording_keeps_the_source_of_a_change_of_layout(copy):
    sources = [np.full((16, 16), 2, np.float32)]
    source = weakref.ref(sources[0])
    recording = kw.record(lambda: copy(sources.pop()))
    assert source() is not None
    source()[...] = 3
    recording.replay()
    assert (kw.to_numpy(kw.to_nd(recording.result)) == 3).all()


def test_a_replay_starts_from_zeros_where_the_call_did():
    x, weight, ends = np.ones((8, 4), np.float32), np.ones((1, 4, 4), np.float32), np.array([8])
    recording = kw.record(lambda: kw.ops.grouped_matmul(x, weight, ends))
    ends[0] = 2
    recording.replay()
    assert recording.result[:, 0].tolist() == [4, 4, 0, 0, 0, 0, 0, 0]


def test_a_failed_recording_leaves_none_under_way():
    with pytest.raises(kw.Error, match="inside another"):
        kw.record(lambda: kw.record(lambda: None))
    assert len(kw.record(lambda: None)) == 0
