"""Each mistake is reported at the line that is marked, with what to write."""

import inspect
import subprocess
import sys

import numpy as np
import pytest

import kernwright as kw

MISTAKES = []


def mistake(message):
    def register(function):
        MISTAKES.append(pytest.param(function, message, id=function.__name__))
        return function

    return register


@mistake("use kw.where")
def branching_on_a_tile(x, y):
    if x[:4] > 0:  # here
        y[0] = 1


@mistake("For `while`, write")
def a_while_loop(x, y):
    while x[0] > 0:  # here
        y[0] = 1


@mistake("Python cannot test")
def asking_for_membership(x, y):
    y[0] = x[0] in (1, 2)  # here


@mistake("`break` cannot leave the run-time `if`")
def breaking(x, y):
    for i in (0, 1):
        if x[i] > 0:
            break  # here
        y[i] = 1


@mistake("`return` cannot leave the run-time `for`")
def returning_from_a_loop(x, y):
    for i in range(4):
        y[i] = x[i]
        return  # here


@mistake("`parts` changes inside")
def appending_in_a_loop(x, y):
    parts = []
    for i in range(4):  # here
        parts.append(x[i])
    y[0] = len(parts)


@mistake("`state` changes inside")
def changing_an_item_in_a_branch(x, y):
    state = {"scale": 1}
    if x[0] > 0:  # here
        state["scale"] = 2
    y[0] = state["scale"]


@mistake("`count` changes inside")
def assigning_through_a_closure(x, y):
    count = 0

    def bump():
        nonlocal count
        count += 1

    for _ in range(x.shape[0]):  # here
        bump()
    y[0] = count


@mistake("a loop carries only tiles")
def swapping_tensors_in_a_loop(x, y):
    for i in range(4):  # here
        y[i] = x[i]
        x, y = y, x


@mistake("start it with kw.zeros")
def changing_a_carried_shape(x, y):
    total = 0
    for i in range(4):  # here
        total = total + x[i : i + 2]
    y[:2] = total


@mistake("cannot carry `total`")
def carrying_in_parallel(x, y):
    total = 0.0
    for i in kw.parallel(4):  # here
        total += x[i]
        y[i] = total


@mistake("`t` must be given a value")
def using_a_temporary_after_its_loop(x, y):
    for i in range(4):
        t = x[i]
    y[0] = t  # here


@mistake("`t` is not assigned on every path")
def assigning_in_one_arm(x, y):
    if x[0] > 0:
        t = 1
    y[0] = t + 1  # here


@mistake("`kind` is 'a' in one arm")
def arms_that_disagree(x, y):
    kind = "b"
    if x[0] > 0:
        kind = "a"
    y[0] = kind == "a"  # here


@mistake("write kw.unroll")
def indexing_a_list_at_run_time(x, y):
    for i in range(2):
        y[i] = x[i] * (1, 2)[i]  # here


@mistake("kw.upto")
def a_slice_without_a_limit(x, y):
    for i in range(4):
        y[i] = x[i : 2 * i].sum()  # here


@mistake("use kw.where")
def a_mask_as_an_index(x, y):
    y[0] = x[x[:] > 0].sum()  # here


@mistake("load from it")
def computing_with_a_tensor(x, y):
    y[:] = kw.exp(x)  # here


@mistake("do not broadcast")
def shapes_that_differ(x, y):
    y[:2] = x[:2] + x[:3]  # here


@mistake("a tile cannot be changed")
def writing_to_a_tile(x, y):
    tile = x[:]
    tile[0] = y[0]  # here


@mistake("the index on axis 0 is 4, but its size is 4")
def an_index_out_of_range(x, y):
    for i in range(5):
        y[0] += x[i]  # here


@mistake("from offset 3 with extent 2")
def a_slice_out_of_range_by_data(x, y):
    start = x[3].astype(int)
    y[:2] = x[start : start + 2]  # here


@kw.kernel
def store(value, y):
    y[0] = value


@mistake("a kernel cannot call another")
def calling_a_kernel(x, y):
    store(x[0], y)  # here


@pytest.mark.parametrize(("function", "message"), MISTAKES)
def test_mistakes(function, message):
    lines, first = inspect.getsourcelines(function)
    line = first + next(place for place, text in enumerate(lines) if "# here" in text)
    with pytest.raises(kw.Error) as caught:
        kw.kernel(function)(np.arange(4, dtype=np.float32), np.zeros(4, np.float32))
    assert str(caught.value).startswith(f"{__file__}:{line}: ")
    assert message in str(caught.value)
    assert str(caught.value).endswith(lines[line - first].strip())


def test_wrong_arguments():
    @kw.kernel
    def copy(x: kw.In, y: kw.Out, offset=0):
        y[:] = x[:] + offset

    x = np.zeros(4, np.float32)
    with pytest.raises(TypeError, match="needs the argument `y`"):
        copy(x)
    with pytest.raises(TypeError, match="unknown or repeated"):
        copy(x, x, x=x)
    with pytest.raises(kw.Error, match="`y` must be a tensor, not a list"):
        copy(x, [1, 2])
    with pytest.raises(kw.Error, match="`x`: its type float64 is not supported"):
        copy(x.astype(float), x)
    with pytest.raises(kw.Error, match=r"`offset`: .* does not fit 64 bits"):
        copy(x, x, 2**70)
    with pytest.raises(kw.Error, match=r"`offset`: its type .*longdouble is not supported"):
        copy(x, x, np.longdouble(1))
    with pytest.raises(kw.Error, match=r"only inside a function that @kw\.kernel decorates"):
        kw.zeros(4)


def test_without_source_a_branch_is_an_error_and_not_a_guess():
    program = """
import kernwright as kw, numpy as np
@kw.kernel
def f(x):
    if x[0] > 0:
        x[0] = 5
x = np.array([1])
f(x)
print(x)
"""
    result = subprocess.run([sys.executable, "-c", f"exec({program!r})"], capture_output=True, text=True, check=False)
    assert "a `def` whose source is in a file" in result.stderr
