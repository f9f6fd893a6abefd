"""Masks, padding, strides, atomics and while loops, each against NumPy or a plain loop."""

import numpy as np
import pytest

import kernwright as kw

pytestmark = pytest.mark.usefixtures("_on_both_backends")

X = np.random.default_rng(0).integers(-9, 10, (21, 37)).astype(np.float32)


@pytest.mark.parametrize("n", [0, 1, 30, 37])
def test_masked_lanes_hold_other_and_take_part_in_reductions(n):
    @kw.kernel
    def run(x, y, n):
        at = kw.arange(64)
        for i in range(x.shape[0]):
            row = x.load((i, at), mask=at < n, other=2)
            y[i, 0], y[i, 1] = (row * 3 - x[i, 0]).sum(), row.max()

    y = np.zeros((21, 2), np.float32)
    run(X, y, n)
    padded = np.pad(X[:, :n], ((0, 0), (0, 64 - n)), constant_values=2)
    np.testing.assert_array_equal(y, np.stack([(padded * 3 - X[:, :1]).sum(1), padded.max(1)], 1))


def test_what_is_masked_off_is_not_checked_and_the_rest_is():
    @kw.kernel
    def run(x, y, n):
        at = kw.arange(8) * 10 - 10
        y.store(at, x.load((0, at), mask=(at >= 0) & (at < n)), mask=(at >= 0) & (at < n))

    y = np.zeros(37, np.float32)
    run(X, y, 37)
    np.testing.assert_array_equal(y, np.where(np.arange(37) % 10 == 0, X[0], 0))
    with pytest.raises(kw.Error, match="the index on axis 1 is 40, but its size is 37"):
        run(X, y, 41)


@pytest.mark.parametrize("corner", [(-3, -5), (15, 20), (-40, 2), (2, 3)])
def test_a_padded_load_reaches_past_both_ends(corner):
    @kw.kernel
    def run(x, y, top, left):
        y[:] = x.load_padded((top, left), (9, 33), other=7)

    y = np.zeros((9, 33), np.float32)
    run(X, y, *corner)
    top, left = (40 + each for each in corner)
    np.testing.assert_array_equal(y, np.pad(X, 40, constant_values=7)[top : top + 9, left : left + 33])


def test_a_store_takes_steps_on_several_axes():
    @kw.kernel
    def run(x, y):
        y[1:21:2, 0:36:3] = x[:10, :12]

    y, wanted = np.zeros((2, 21, 37), np.float32)
    run(X, y)
    wanted[1:21:2, 0:36:3] = X[:10, :12]
    np.testing.assert_array_equal(y, wanted)


@pytest.mark.parametrize(
    ("name", "combine"),
    [
        ("add", np.add),
        ("min", np.minimum),
        ("max", np.maximum),
        ("and", np.bitwise_and),
        ("or", np.bitwise_or),
        ("xor", np.bitwise_xor),
    ],
)
def test_atomics_lose_no_update(name, combine):
    @kw.kernel
    def run(places, values, totals):
        for span in kw.parallel(kw.tiles(places.shape[0], 64)):
            getattr(totals, f"atomic_{name}")(places[span], values[span], mask=values[span] != 5)

    places, values = np.random.default_rng(1).integers(0, [[7], [1000]], (2, 20000), np.int32)
    totals, wanted = np.full((2, 7), 500, np.int32)
    run(places, values, totals)
    combine.at(wanted, places[values != 5], values[values != 5])
    np.testing.assert_array_equal(totals, wanted)


def test_an_atomic_hands_out_each_ticket_once():
    @kw.kernel
    def run(counter, tickets):
        for i in kw.parallel(tickets.shape[0]):
            tickets[i] = counter.atomic_add(0, 1)

    tickets = np.zeros(5000, np.int32)
    run(np.zeros(1, np.int32), tickets)
    assert sorted(tickets) == list(range(5000))


def test_a_spin_lock_guards_plain_updates():
    @kw.kernel
    def run(x, lock, total):
        for i in kw.parallel(x.shape[0], independent=True):
            while lock.atomic_cas(0, 0, 1) != 0:
                pass
            total[:] = total[:] + x[i]
            lock.atomic_xchg(0, 0)

    rows, total = np.tile(X, (20, 1)), np.zeros(37, np.float32)
    run(rows, np.zeros(1, np.int32), total)
    np.testing.assert_array_equal(total, rows.sum(0))


def test_while_tests_data():
    def collatz(starts, lengths):
        for i in range(starts.shape[0]):
            n, steps = int(starts[i]), 0
            while n != 1:
                n = n // 2 if n % 2 == 0 else 3 * n + 1
                steps += 1
                if steps == 100:
                    break
            lengths[i] = steps

    starts, (lengths, wanted) = np.arange(1, 41), np.zeros((2, 40), np.int64)
    kw.kernel(collatz)(starts, lengths)
    collatz(starts, wanted)
    assert lengths.tolist() == wanted.tolist()
    assert {0, 100} < set(wanted)


def test_a_view_reads_and_writes_bytes_as_another_type():
    @kw.kernel
    def run(x):
        bits = x.reinterpret(kw.uint8)
        bits[:, 3::4] = bits[:, 3::4] ^ 128

    x = X.copy()
    run(x)
    np.testing.assert_array_equal(x, -X)


def test_an_error_in_an_independent_loop_names_its_program():
    @kw.kernel
    def run(x, y):
        for i in kw.parallel(22, independent=True):
            y[i] = x[i, 0]

    with pytest.raises(kw.Error, match=r"in program \(21\): load from `x`"):
        run(X, np.zeros(22, np.float32))


def test_explain_names_only_the_accesses_that_are_not_affine():
    @kw.kernel
    def run(x, order, y):
        at = kw.arange(32)
        y[at] = x[3, 2 + at] + x[3, order[at]]

    text = str(run.with_options(backend="cpu").explain(X, np.arange(32), np.zeros(32, np.float32)))
    assert text.count("goes element by element") == 1
    assert "this gather from `x` goes element by element: its offsets are not affine" in text


@pytest.mark.parametrize("start", [-40, -9, -8, -7, -1])
def test_a_mask_that_is_known_to_leave_few_lanes_or_none(start):
    @kw.kernel
    def run(x, y, z):
        rows, columns = kw.arange(64)[:, None], kw.arange(8) + start
        mask = (rows < x.shape[0]) & (columns >= 0)
        y[0:64, 0:8] = x.load((rows, columns), mask=mask, other=0)
        z.store((rows, columns), y[0:64, 0:8].copy(), mask=mask)

    y, z = np.ones((64, 8), np.float32), np.zeros_like(X)
    run(X, y, z)
    kept = max(start + 8, 0)
    np.testing.assert_array_equal(y, np.pad(X[:, :kept], ((0, 64 - 21), (8 - kept, 0))))
    np.testing.assert_array_equal(z, np.pad(X[:, :kept], ((0, 0), (0, 37 - kept))))
