"""Each function is run as a kernel and by Python, on the same arrays."""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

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


def jumps_leave_loops(x, y):
    def position(limit):
        for i in range(len(x)):
            if x[i] > limit:
                return i
        return -1

    for i in range(len(x)):
        for j in range(i):
            if x[j] < 0:
                break
            y[i] += 1
        else:
            y[i] += 10
        if x[i] == 5:
            break
    y[5] = i * 100 + position(4) * 10 + position(9)


def none_is_a_value(x, y):
    best = None
    for value in x:
        if best is None or value > best:
            best = value
        y[0] += best
    bias = x[0] if x[0] > 5 else None
    y[1] = -1 if bias is None else bias
    y[2] = bias or 9


def an_iteration_reads_what_the_last_one_assigned(x, y):
    for i, value in enumerate(x):
        if i > 0:
            y[i] = value - previous  # noqa: F821
        previous = value  # noqa: F841


@dataclass
class Mean:
    total: float = 0
    counts: list = field(default_factory=lambda: [0])

    def add(self, value):
        self.total += value
        self.counts[0] += 1

    @property
    def value(self):
        return self.total / self.counts[0]


class Doubled(Mean):
    def add(self, value):
        super().add(2 * value)


class Pair(NamedTuple):
    low: int
    high: int


def objects_carry_state(x, y):
    mean, table, pair, calls = Doubled(), {"odd": 0}, Pair(9, -9), 0

    def count():
        nonlocal calls
        calls += 1

    for i in reversed(range(len(x))):
        mean.add(x[i])
        pair = Pair(min(pair.low, x[i]), max(pair.high, x[i]))
        if x[i] % 2:
            table["odd"] += 1
            count()
    y[:5] = [mean.value * 3, table["odd"], calls, *pair]


def tiles_change_in_place(x, y):
    def bump(tile):
        tile += 1

    total = alias = np.zeros(3, np.float32)
    parts = [y[:3] + 1, y[:3] + 2]
    for i in range(len(x)):
        if x[i] > 0:
            bump(total)
        else:
            total[1:] *= 2
        parts[0] += x[i]
        parts[1][parts[1] > 1] = 5
    y[:3], y[3:] = alias, parts[0] + parts[1]


def a_short_loop_unrolls_if_it_must(x, y):
    scales = []
    for i in range(3):
        scales.append((1, 2, 4)[i] * x[0])
    y[0] = sum(scales)


def slices_that_a_store_misses_stay_usable(x, y):
    head = y[:2]
    for i in range(2, 2 + min(len(x), 4)):
        y[i] = head.sum() + x[i - 2]


def arrays_without_axes_have_aliases(x, y):
    total = alias = np.zeros((), np.int64)
    for i in range(len(x)):
        total += x[i]
    y[0] = alias


def indices_may_come_one_by_one(x, y):
    square = y.reshape(2, 3)
    for i in range(2):
        assert i < 2, f"{x[i + 9]}"
        square[i][1:] = x[0]
        square[i][0] += square[i][2] * ((x[:1] / 2).dtype == np.float64)


def generators_and_patterns(x, y):
    def neighbours(count):
        for i in (0, 1, 2)[:count]:
            yield i, x[0] + i

    for place, value in neighbours(2):
        match value:
            case 3 | 7:
                y[place] = 1
            case other if other > 5:
                y[place] = 2
            case _:
                y[place] = 3
    for a, b in itertools.pairwise(x):
        y[5] += a * b * (a in (3, 6))


def exceptions_wait_for_their_branch(x, y):
    try:
        scale = {}["scale"]
    except KeyError:
        scale = 2
    if x[0] < 0:
        raise ValueError("negative")
    y[0] = scale if x[0] > 0 else 1 // 0


def lists_and_views_are_read_as_they_are_now(x, y):
    items, table = [1, 2, 3], {}
    for each in reversed(items):
        items[0] += each
    values = table.values()
    y[1] = len(values) + bool(values)
    table[0] = 1
    y[0], y[2] = items[0], len(values) + bool(values)


def sizes_choose_constants(x, y):
    width = 4 if len(x) > 2 else 2
    y[:width] = np.ones(width)
    y[5] = (1, 2, 4, 8)[len(x).bit_length()]


def membership_and_any(x, y):
    y[0], y[1] = x[0].astype(np.int8) in range(-201, 2**40, 4), x[0] in range(5, 0, -2)
    y[2] = any(x[0] > a + b for a, b in zip((9, 5), (0, 1), strict=True))


def constant_arrays_are_tables(x, y):
    squares = np.arange(8) ** 2
    y[0], y[1] = squares[x[0]], squares[abs(x)].sum()
    y[2:5] = np.outer(x, x + 1).swapaxes(0, 1)[0].sum(), np.count_nonzero(x), x.dot(x)


def what_may_be_none_can_be_compared(x, y):
    last = None
    for i in range(len(x)):
        if x[i] // 2 != last:
            y[0] += 1
        y[1] += last == 1
        last = x[i] // 2
    a, b = (None, None) if x[0] > 5 else (y[:2] + 1, y[:2] + 2)
    y[2], y[3] = a is b, dict([[1, 2], (3, 4)], other=5)[3]


@pytest.mark.parametrize(
    "function",
    [
        what_may_be_none_can_be_compared,
        lists_and_views_are_read_as_they_are_now,
        sizes_choose_constants,
        membership_and_any,
        constant_arrays_are_tables,
        loops_carry_numbers,
        loops_carry_tiles_and_tuples,
        branches_merge,
        conditions_short_circuit,
        early_exits_that_end_the_body,
        helpers_have_branches,
        python_loops_unroll,
        a_name_may_be_reused_with_another_shape,
        jumps_leave_loops,
        none_is_a_value,
        an_iteration_reads_what_the_last_one_assigned,
        objects_carry_state,
        tiles_change_in_place,
        a_short_loop_unrolls_if_it_must,
        slices_that_a_store_misses_stay_usable,
        generators_and_patterns,
        arrays_without_axes_have_aliases,
        indices_may_come_one_by_one,
        exceptions_wait_for_their_branch,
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


def test_a_python_float_is_a_double_wherever_it_goes():
    def decay(x, y, beta):
        factor, position = 1.0, 0.0
        for i in range(100):
            factor *= beta if x[0] > 0 else 0.5
            position += 0.1
            y[2] += int(i * 0.29)
        y[0], y[1] = 1 - factor, (position - 10) * 1e15
        y[3] = x[1] / 3 - 2**28

    x, got, wanted = np.int32([1, 3 * 2**28 + 1]), np.zeros(4, np.float32), np.zeros(4, np.float32)
    kw.kernel(decay)(x, got, 1 - 1e-10)
    decay(x, wanted, 1 - 1e-10)
    np.testing.assert_array_equal(got, wanted)
