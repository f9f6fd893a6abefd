"""Kernels that unroll into thousands of operations, which the compiler cuts into many short functions."""

import re

import numpy as np
import pytest

import kernwright as kw


def chain(y, x, steps):
    total = x[:8]
    for i in steps:
        total = total + x[i : i + 8]
    y[0, :8] = total


def stores_in_a_loop(y, x, steps):
    weights = [x[i] for i in steps]
    for row in range(y.shape[0]):
        for i in steps:
            y[row, i : i + 3] = x[row + i : row + i + 3] * weights[i]


def carried_scalars_and_branches(y, x, steps):
    count = 0
    for row in range(y.shape[0]):
        for i in steps:
            if x[row + i] > count % 5:
                count += 1
            y[row, i] = count
    y[0, 0] = count


def many_loops(y, x, steps):
    for i in steps:
        for row in range(y.shape[0]):
            y[row, i] = x[row + i]


KINDS = [chain, stores_in_a_loop, carried_scalars_and_branches, many_loops]


def unrolled(kind):
    @kw.kernel
    def function(y, x, steps: kw.Const[int]):
        kind(y, x, tuple(kw.unroll(steps)))

    return function


def arrays(steps):
    return np.zeros((3, steps + 8), np.float32), np.random.default_rng(0).integers(0, 9, steps + 8).astype(np.float32)


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_kernel_agrees_with_numpy(kind):
    (got, x), (wanted, _) = arrays(250), arrays(250)
    unrolled(kind)(got, x, 250)
    kind(wanted, x, range(250))
    np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("kind", KINDS)
def test_no_function_grows_with_the_kernel(kind):
    functions = re.findall(r"^define .*?^}", unrolled(kind).show("llvm", *arrays(800), 800), re.DOTALL | re.MULTILINE)
    assert max(map(len, functions)) < sum(map(len, functions)) / 10


def test_a_check_far_into_a_long_kernel_names_its_line():
    y, x = arrays(300)
    with pytest.raises(kw.Error, match=r"test_unrolling.py:14: .*8 and 7"):
        unrolled(chain)(y, x[:290], 300)
