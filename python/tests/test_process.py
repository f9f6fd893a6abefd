"""Signals, forks, memory and the collector."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import weakref
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import kernwright as kw

FOR_EVER = 1 << 60


@contextmanager
def every_few_milliseconds(handler):
    before = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def interrupt(number, frame):
    signal.setitimer(signal.ITIMER_REAL, 0)
    raise KeyboardInterrupt


def in_order(y, rounds):
    for _ in range(rounds[0]):
        y[0] = y[0] * 3 + 1


def short_loops_within_each_other(y, rounds):
    length = kw.minimum(rounds[0], 1000)
    for _ in range(length):
        for _ in range(length):
            for _ in range(length):
                for _ in range(length):
                    y[0] = y[0] * 3 + 1


def only_the_last_task(y, rounds):
    for row in kw.parallel(y.shape[0]):
        for _ in range(kw.where(row == y.shape[0] - 1, rounds[0], 1)):
            y[row] = y[row] * 3 + 1


def short_parallel_loops(y, rounds):
    for _ in range(rounds[0]):
        for span in kw.parallel(kw.tiles(y.shape[0], 1024)):
            y[span] = y[span] * 3 + 1


@pytest.mark.parametrize("how", ["cpu", "interp", "replay", "tune"])
@pytest.mark.parametrize(
    "function", [in_order, short_loops_within_each_other, only_the_last_task, short_parallel_loops]
)
def test_a_signal_ends_a_launch_and_the_next_is_sound(function, how):
    kernel = kw.kernel(function, threads=2, backend="interp" if how == "interp" else "cpu")
    y, rounds = np.zeros(8 if how == "interp" else 1 << 18, np.int64), np.array([1])
    step = kw.record(lambda: kernel(y, rounds))
    rounds[0] = FOR_EVER
    start = {"replay": step.replay, "tune": lambda: kernel.tune(y, rounds)}.get(how, lambda: kernel(y, rounds))
    with every_few_milliseconds(interrupt), pytest.raises(KeyboardInterrupt):
        start()
    y[:], rounds[0] = 2, 1
    kernel(y, rounds)
    assert y[0] == 7


def test_a_handler_that_returns_lets_the_launch_go_on_but_cannot_launch():
    kernel, y, refusals = kw.kernel(in_order), np.zeros(1, np.int64), []
    kernel(y, np.array([1]))

    def handler(number, frame):
        if y[0] == 1:
            return  # the launch has not begun
        with pytest.raises(kw.Error, match="signal handler") as refusal:
            kernel(y.copy(), np.array([1]))
        refusals.append(refusal)
        if len(refusals) == 2:
            interrupt(number, frame)

    with every_few_milliseconds(handler), pytest.raises(KeyboardInterrupt):
        kernel(y, np.array([FOR_EVER]))


PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import kernwright as kw

@kw.kernel(cache=False)
def unrolled(x, steps: kw.Const[int]):
    for i in kw.unroll(steps):
        x[16 * i : 16 * i + 16] = x[16 * i : 16 * i + 16] + 1

def check(steps):
    x = np.zeros(16 * steps, np.float32)
    unrolled(x, steps)
    assert (x == 1).all()
"""


def run_script(text):
    Path("script.py").write_text(PRELUDE + text)
    return subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=120, check=False)


def test_a_process_can_end_while_an_interrupted_compilation_goes_on():
    done = run_script("""
def threads():
    return len(os.listdir("/proc/self/task"))

def interrupt_the_compiler(*details):
    if threads() > before:
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise KeyboardInterrupt

before = threads()
signal.signal(signal.SIGALRM, interrupt_the_compiler)
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
try:
    check(300)
except KeyboardInterrupt:
    print("still compiling:", threads() > before)
    sys.exit(7)
""")
    assert (done.returncode, done.stdout) == (7, "still compiling: True\n"), done.stderr


def test_children_forked_while_other_threads_compile_and_launch_can_do_both():
    done = run_script("""
def launch():
    assert (kw.ops.neg(np.ones(1 << 20, np.float32), threads=2) == -1).all()

def repeat(action):
    while not is_over:
        action()

launch()
check(1)
is_over, sizes = False, iter(range(2, 1000))
others = [threading.Thread(target=repeat, args=[each]) for each in (launch, lambda: check(next(sizes)))]
for other in others:
    other.start()
for _ in range(3):
    time.sleep(0.02)
    if os.fork() == 0:
        signal.alarm(60)
        launch()
        check(2)
        check(next(sizes))
        os._exit(0)
    print(os.wait()[1])
is_over = True
""")
    assert done.stdout.split() == ["0"] * 3, done.stderr


def resident_mebibytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20


def fill_a_local(length, y, place):
    local = kw.local((length,), kw.int64)
    for span in kw.tiles(length, 4096):
        local[span] = kw.zeros((span,), kw.int64) + 5
    y[place] = local[length - 1 - y[place]]


def outside_a_loop(length, y):
    fill_a_local(length, y, 0)


def in_each_task(length, y):
    for i in kw.parallel(y.shape[0]):
        fill_a_local(length, y, i)


@pytest.mark.parametrize("function", [outside_a_loop, in_each_task])
def test_large_local_tensors_are_given_back(function):
    kernel, y = kw.kernel(function, threads=2), np.zeros(4, np.int64)
    kernel(100, y)
    before = resident_mebibytes()
    kernel(12 << 20, y)
    assert y[0] == 5
    assert resident_mebibytes() - before < 48


class Holder(np.ndarray):
    pass


@pytest.mark.parametrize(
    "refer", [kw.asarray, lambda x: kw.record(lambda: x), lambda x: kw.record(lambda: kw.ops.neg(kw.asarray(x).T))]
)
def test_cycles_are_collected(refer):
    x = np.ones((2, 2), np.float32).view(Holder)
    x.other = refer(x)
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("lend", [lambda x: kw.asarray(x[1:]), lambda x: kw.record(lambda: kw.ops.neg(x))])
def test_numpy_cannot_move_memory_that_it_has_lent(lend):
    x = np.ones(4, np.float32)
    borrower = lend(x)
    with pytest.raises(ValueError, match="cannot resize"):
        x.resize(1 << 20, refcheck=False)
    del borrower
    x.resize(8, refcheck=False)


def test_operators_are_pickled_by_name():
    for name in kw.ops.__all__:
        assert pickle.loads(pickle.dumps(getattr(kw.ops, name))) is getattr(kw.ops, name)
