"""Each function is run as a kernel and by Python, on the same arrays."""

import numpy as np
import pytest

import kernwright as kw

pytestmark = pytest.mark.usefixtures("_on_both_backends")


def sign(n):
    if n < 0:
        return -1, 0.5
    if n == 0:
        return 0, 1.5
    return 1, n / 2


def loops_carry_numbers(x, y):
    a, b, total = 0, 1, 0.0
    for i in range(x.shape[0]):
        a, b = b, a + b
        for j in range(i, -1, -2):
            total += x[j]
    y[0], y[1] = a, total


def loops_carry_tiles_and_tuples(x, y):
    state = (y[:2] + 1, 0)
    for i in range(1, x.shape[0]):
        tile, count = state
        state = (tile * 2 + 1, count + x[i])
    y[:2] = state[0] + state[1]


def branches_merge(x, y):
    last = -1
    for i in range(x.shape[0]):
        if x[i] > 4:
            kind, last = 1, i
        elif x[i] < 0:
            kind = x[i]
        else:
            kind = 0
        y[i] = kind * 10 + last


def conditions_short_circuit(x, y):
    n = x.shape[0]
    for i in range(n):
        if (i + 1 < n and x[i + 1] > x[i]) or not x[i]:
            y[i] = 12 // x[i] if x[i] else 99
        y[i] += 1000 if 0 < x[i] <= 5 else x[i] or 7


def early_exits_that_end_the_body(x, y):
    if x.shape[0] < 2:
        return
    for i in range(x.shape[0]):
        if x[i] < 0:
            continue
        y[i] = max(x[i], 2, i) + min(i, 1)


def helpers_have_branches(x, y):
    def twice(n):
        total = 0
        for _ in range(2):
            total += n
        return total

    for i in range(x.shape[0]):
        direction, half = sign(x[i])
        y[i] = twice(direction) + half


def python_loops_unroll(x, y):
    parts = [x[0] * k for k in range(3)]
    for place, part in enumerate(parts):
        if place == 2:
            break
        y[place] = part + 1
    for k in kw.unroll(2):
        parts[k] = parts[k + 1]
    else:
        y[0] += parts[0]


def a_name_may_be_reused_with_another_shape(x, y):
    t = x[:1]
    for i in range(x.shape[0]):
        t = x[i] * 2
        y[i] = t


@pytest.mark.parametrize(
    "function",
    [
        loops_carry_numbers,
        loops_carry_tiles_and_tuples,
        branches_merge,
        conditions_short_circuit,
        early_exits_that_end_the_body,
        helpers_have_branches,
        python_loops_unroll,
        a_name_may_be_reused_with_another_shape,
    ],
)
def test_a_kernel_does_what_python_does(function):
    kernel = kw.kernel(function)
    for x in (np.array([3, -2, 0, 6, 5, 1]), np.array([7])):
        got, wanted = np.zeros((2, 6), np.float32)
        kernel(x, got)
        function(x, wanted)
        np.testing.assert_array_equal(got, wanted)


def test_an_assertion_is_checked_at_run_time():
    @kw.kernel
    def checked(x):
        assert x[0] > 0, "the first must be positive"

    checked(np.array([1]))
    with pytest.raises(kw.Error, match=r"test_control.py:\d+: the first must be positive\n    assert x"):
        checked(np.array([0]))
