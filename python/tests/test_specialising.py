"""When a kernel is traced again, and when not."""

import gc
import os
import subprocess
import sys
import types
import weakref
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import kernwright as kw

C = 1
TABLE = [1, {"key": 1}, np.ones(2)]
settings = types.ModuleType("settings")
settings.offset = 1


@dataclass
class Config:
    half: float = 0.5

    @property
    def whole(self):
        return self.half * 2


CONFIG = Config()


def helper():
    return C


def result(kernel, *arguments):
    y = np.zeros(1, np.float32)
    kernel(y, *arguments)
    return y[0]


def test_a_changed_global_is_seen_in_one_process(monkeypatch):
    @kw.kernel
    def add(y):
        y[:] = kw.zeros(1) + C

    assert result(add) == 1
    monkeypatch.setitem(globals(), "C", 2)
    assert result(add) == 2


def test_a_changed_global_is_seen_by_a_process_with_the_same_cache():
    Path("add.py").write_text(
        "import sys, numpy, kernwright as kw\nC = int(sys.argv[1])\n"
        "@kw.kernel\ndef add(y):\n    y[:] = kw.zeros(1) + C\n"
        "y = numpy.zeros(1, 'int32')\nadd(y)\nprint(y[0])\n"
    )
    assert [int(subprocess.check_output([sys.executable, "add.py", value])) for value in "121"] == [1, 2, 1]
    assert len(os.listdir("cache")) == 2


def test_every_way_of_capturing_is_watched(monkeypatch):
    cell = 1

    @kw.kernel
    def add(y, config):
        y[0] = (
            cell + helper() + TABLE[0] + TABLE[1]["key"] + TABLE[2][1] + settings.offset + CONFIG.whole + config.whole
        )

    config = Config()
    assert result(add, config) == 8
    cell = 2
    assert result(add, config) == 9
    changes = [
        lambda: monkeypatch.setitem(globals(), "C", 2),
        lambda: TABLE.__setitem__(0, 2),
        lambda: TABLE[1].update(key=2),
        lambda: TABLE[2].fill(2),
        lambda: setattr(settings, "offset", 2),
        lambda: setattr(CONFIG, "half", 1),
        lambda: setattr(config, "half", 1),
    ]
    for total, change in enumerate(changes, 10):
        change()
        assert result(add, config) == total


def test_an_attribute_that_was_missing_is_seen():
    config = types.SimpleNamespace()

    @kw.kernel
    def add(y):
        y[0] = getattr(config, "bias", 1)

    assert result(add) == 1
    config.bias = 2
    assert result(add) == 2


def test_sizes_and_numbers_are_free_until_python_needs_them(capsys):
    @kw.kernel
    def total(y, x, scale, block, mode="sum", double: kw.Const[bool] = False):
        print("traced")
        for i in range(0, x.shape[0], block):
            tile = x[i : i + block, :] * scale
            y[0] += (tile.sum() if mode == "sum" else tile.max()) * (2 if double else 1) + 0 * CONFIG.whole

    def traced_again(wanted, shape, *arguments):
        assert result(total, np.ones(shape, np.float32), *arguments) == wanted
        return bool(capsys.readouterr().out)

    assert traced_again(12, (4, 3), 1.0, 2)
    assert not traced_again(54, (9, 3), np.float32(2), np.int64(2))
    assert traced_again(8, (4, 2), 1.0, 2)
    assert traced_again(12, (4, 3), 1.0, 4)
    assert traced_again(2, (4, 3), 1.0, 2, "max")
    assert traced_again(4, (4, 3), 1.0, 2, "max", True)
    assert not traced_again(12, (4, 3), 1.0, 2)


def test_constants_that_are_equal_but_not_the_same_are_told_apart():
    @kw.kernel
    def reciprocal(y, numbers):
        y[0] = 1 / kw.full((), numbers[0])

    assert (result(reciprocal, (0.0,)), result(reciprocal, (-0.0,))) == (np.inf, -np.inf)


def test_a_kernel_that_captures_itself_is_collected():
    def make():
        @kw.kernel
        def f(y):
            y[0] = f is not None

        assert result(f) == 1
        return weakref.ref(f)

    made = make()
    gc.collect()
    assert made() is None


def test_the_oldest_of_very_many_traces_is_forgotten(capsys):
    @kw.kernel(backend="interp")
    def parse(y, text):
        sys.stdout.write(f"{text} ")
        y[0] = int(text)

    numbers = [*range(1025), 1024, 1, 0]
    assert [result(parse, str(number)) for number in numbers] == numbers
    assert capsys.readouterr().out.split()[-3:] == ["1023", "1024", "0"]
