"""Each mistake is reported at the line that is marked, with what to write."""

import inspect
import random
import subprocess
import sys
import time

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


@mistake("the argument after `axis` is `keepdims`")
def a_type_in_place_of_keepdims(x, y):
    y[0] = x.sum(0, np.float32)  # here


@mistake("stop at the item that decides")
def a_store_that_any_may_skip(x, y):
    any(y.fill(i) or x[i] > 0 for i in (1, 2))  # here


@mistake("index it, or reduce it")
def a_tile_stored_to_one_element(x, y):
    y[0] = x[:4]  # here


@mistake("cannot tell which list")
def the_identity_of_a_chosen_list(x, y):
    first = [1]
    chosen = first if x[1] > 0 else [1]
    y[0] = chosen is first  # here


@mistake("write an f-string")
def an_attribute_that_format_reads(x, y):
    template = "{0.pi}"
    y[0] = len(template.format(np))  # here


@mistake("make a list of its items")
def breaking_out_of_a_generator(x, y):
    for i in (each + 1 for each in (0, 1)):  # here
        if x[i] > 0:
            break


class Clock:
    def __getattr__(self, name):
        return time.perf_counter_ns()


CLOCK = Clock()


@mistake("changes each time")
def a_value_that_is_never_the_same(x, y):
    y[0] = CLOCK.now  # here


@mistake("a mask must hold bools")
def a_mask_of_numbers(x, y):
    y.store(0, 1, mask=x[0])  # here


@mistake("cannot carry a `break`")
def leaving_a_parallel_loop(x, y):
    for i in kw.parallel(len(x)):  # here
        if x[i] > 0:
            break
        y[i] = 1


@mistake("this list changes inside the run-time `for`")
def appending_in_a_loop(x, y):
    parts = []
    for i in range(len(x)):
        parts.append(x[i])  # here
    y[0] = len(parts)


@mistake("`state` changes inside the run-time `if`")
def adding_a_key_in_a_branch(x, y):
    state = {}
    if x[0] > 0:
        state["scale"] = 2  # here
    y[0] = len(state)


@mistake("an iterator cannot be advanced inside")
def advancing_an_iterator_in_a_loop(x, y):
    scales = iter([1, 2, 3, 4])
    for i in range(len(x)):
        y[i] = next(scales)  # here


@mistake("an iterator cannot be advanced inside")
def leaving_a_named_iterator_half_used(x, y):
    scales = iter([1, 2, 3, 4])
    for scale in scales:  # here
        if x[1] >= scale:
            break
    y[0] = sum(scales)


CALLS = []


@mistake("comes from outside the kernel")
def changing_a_global_list(x, y):
    CALLS.append(1)  # here


@mistake("is a variable outside the kernel")
def assigning_to_a_global(x, y):
    global CALLS
    CALLS = [1]  # here


@mistake("comes from outside the kernel")
def counting_in_a_class(x, y):
    Tally.count += 1  # here


class Tally:
    count = 0


@mistake("cannot call `Random.random`")
def drawing_a_random_number(x, y):
    y[0] = random.random()  # here


@mistake("cannot call `open`")
def reading_a_file(x, y):
    y[0] = len(open(__file__).read())  # here  # noqa: SIM115


@mistake("`try` cannot hold tiles")
def catching_an_error_of_the_launch(x, y):
    try:  # here
        y[0] = x[9]
    except IndexError:
        y[0] = 0


@mistake("cannot call `time`")
def catching_a_refusal(x, y):
    try:
        scale = time.time()  # here
    except BaseException:
        scale = 1
    y[0] = scale


@mistake("cannot hold `class Inner`")
def defining_a_class(x, y):
    class Inner:  # here
        pass


@mistake("where only numbers and tiles of one shape can differ")
def swapping_tensors_in_a_loop(x, y):
    for i in range(len(x)):
        y[i] = x[i]  # here
        x, y = y, x


@mistake("start a running total with kw.zeros")
def changing_a_carried_shape(x, y):
    total = 0
    for i in range(len(x) - 1):
        total = total + x[i : i + 2]  # here
    y[:2] = total


@mistake("cannot carry `total`")
def carrying_in_parallel(x, y):
    total = 0.0
    for i in kw.parallel(4):
        total += x[i]  # here
        y[i] = total


@mistake("`t` has not been assigned on the path taken")
def assigning_in_an_arm_that_is_not_taken(x, y):
    if x[0] > 0:
        t = 1
    y[0] = t + 1  # here


@mistake("is None")
def computing_with_none(x, y):
    bias = x[1] if x[0] > 0 else None
    y[0] = bias + 1  # here


@mistake("`kind` is 'a' or 'b', depending on the run-time `if`")
def arms_that_disagree(x, y):
    kind = "b"
    if x[0] > 0:
        kind = "a"
    y[0] = kind == "a"  # here


@mistake("depends on the path taken")
def asking_the_type_of_a_merged_number(x, y):
    value = 1 if x[0] > 0 else 0.5
    y[0] = isinstance(value, int)  # here


@mistake("give its operand one type on each")
def wrapping_on_one_path_only(x, y):
    tile = x[:].astype(np.int8) if x[1] > 0 else x[:].astype(np.int32)
    y[:] = tile * 100  # here


@mistake("use ==")
def identity_of_numbers(x, y):
    y[0] = len(x) is len(y) + 0  # here


@mistake("write kw.unroll")
def indexing_a_list_at_run_time(x, y):
    for i in range(len(x)):
        y[i] = x[i] * (1, 2, 3, 4)[i]  # here


@mistake("NumPy would change the tensor")
def changing_a_slice_in_place(x, y):
    total = x[:]
    total += 1  # here


@mistake("NumPy would change the tensor")
def changing_a_view_without_axes_in_place(x, y):
    first = x[..., 0]
    first += 1  # here


@mistake("add .copy() there")
def swapping_slices(x, y):
    kept = x[:2]
    x[:2] = x[2:]  # here
    x[2:] = kept


@mistake("add .copy() there")
def using_a_slice_that_an_earlier_iteration_overwrote(x, y):
    first = x[:1]
    for i in range(len(x)):
        x[i : i + 1] = first + 1  # here


@mistake("may share memory with the tile")
def using_a_view_of_a_tile_that_changed(x, y):
    tile = x[:] * 2
    half = tile[:2]
    tile += 1
    y[:2] = half  # here


@mistake("cannot go in place into int32")
def adding_floats_into_integers(x, y):
    counts = kw.zeros(4, kw.int32)
    counts += x[:]  # here


@mistake("put the -1")
def reshaping_a_partial_tile_another_way(x, y):
    for i in range(0, len(x), 8):
        y[0] = x[i : i + 8].reshape(2, -1)[0].sum()  # here


@mistake("holds 4 of its 8")
def taking_the_size_at_an_edge_for_a_constant(x, y):
    for i in range(0, len(x), 8):
        y[0] = [1] * x[i : i + 8].shape[0] == [1] * 8  # here


@mistake("would count from the end")
def a_short_slice_that_stops_before_the_start(x, y):
    for i in range(len(x)):
        y[i] = x[i : i - 1].sum()  # here


@mistake("gives 300, which overflows int8")
def overflowing_a_narrow_scalar(x, y):
    y[0] = x[3].astype(np.int8) * 100  # here


@mistake("`*` overflows int8")
def overflowing_on_the_path_where_it_is_an_integer(x, y):
    value = x[3].astype(np.int8) if x[3] > 0 else x[1]
    y[0] = value * 100  # here


@mistake("-1 does not fit uint8")
def a_number_that_does_not_fit_on_the_path_taken(x, y):
    y[0] = x[3].astype(np.uint8) + (-1 if x[1] > 0 else x[2].astype(np.uint8))  # here


@mistake("needs more than 64 bits")
def outgrowing_64_bits(x, y):
    power = 1
    for _ in range(len(x)):
        power *= 10**6  # here
    y[0] = power


@mistake("400 does not fit int8")
def a_size_beside_a_narrow_tile(x, y):
    y[:] = x[:].astype(np.int8) + len(x) * 100  # here


@mistake("float32 does not hold every integer")
def needing_float64_on_a_tile(x, y):
    y[:] = ((x[:].astype(np.int32) + 2**30) / 3).astype(np.int32)  # here


@mistake("ValueError: x[3] is 3")
def raising_in_a_branch_that_is_taken(x, y):
    if x[3] > 0:
        raise ValueError(f"x[3] is {int(x[3])}")  # here


@mistake("ZeroDivisionError")
def dividing_by_a_size_of_zero(x, y):
    y[0] = 1 / (len(x) - 4)  # here


@mistake("RecursionError")
def recursing_forever(x, y):
    y[0] = (forever := lambda n: forever(n))(x[3])  # here


@mistake("loops and branches nest more than 64 deep")
def recursing_on_data(x, y):
    y[0] = (count := lambda n: count(n - 1) + count(n - 2) if n > 1 else 1)(x[3])  # here


@mistake("NameError: `missing` is not defined")
def a_name_that_does_not_exist(x, y):
    y[0] = missing  # here  # noqa: F821


@mistake("numpy.cross cannot take a tile")
def a_function_of_numpy_that_we_lack(x, y):
    y[:3] = np.cross(x[:3], x[1:])  # here


@mistake("use kw.where")
def a_mask_as_an_index(x, y):
    y[0] = x[x[:] > 0].sum()  # here


@mistake("does not broadcast")
def shapes_that_differ(x, y):
    y[:2] = x[:2] + x[:3]  # here


@mistake("index it just once")
def writing_through_a_slice(x, y):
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
        kw.kernel(function, backend="interp")(np.arange(4, dtype=np.float32), np.zeros(4, np.float32))
    assert str(caught.value).startswith(f"{__file__}:{line}: ")
    assert message in str(caught.value)
    assert str(caught.value).endswith(lines[line - first].strip())


def test_a_kernel_is_a_function():
    with pytest.raises(kw.Error, match="must be a function, not a ufunc"):
        kw.kernel(np.add)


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
    with pytest.raises(kw.Error, match="`x`: its type complex128 is not supported"):
        copy(x.astype(complex), x)
    with pytest.raises(kw.Error, match=r"`offset`: .* does not fit 64 bits"):
        copy(x, x, 2**70)
    with pytest.raises(kw.Error, match="a kernel has no type float128"):
        copy(x, x, np.longdouble(1))
    with pytest.raises(kw.Error, match=r"only inside a function that @kw\.kernel decorates"):
        kw.zeros(4)


def test_arguments_that_share_memory_are_refused_where_numpy_would_differ():
    @kw.kernel
    def double_and_keep(x, doubled, kept):
        tile = x[:4]
        doubled[:4] = tile * 2
        kept[:4] = tile

    buffer = np.ones((4, 3), np.float32)
    double_and_keep(*buffer.T)
    assert buffer.tolist() == [[1, 2, 1]] * 4
    with pytest.raises(kw.Error, match="`doubled` shares memory with `x`"):
        double_and_keep(buffer[:, 0], buffer[:, 0], buffer[:, 2])


def test_source_comes_from_the_command_line_but_not_from_exec():
    program = """
import kernwright as kw, numpy as np
@kw.kernel(backend="interp")
def f(x):
    if x[0] > 0:
        x[0] = 5
x = np.array([1])
f(x)
print(x)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[5]\n"
    with pytest.raises(kw.Error, match="<string>:3: `f` cannot be traced: Python has not kept its source"):
        exec(program, {})
