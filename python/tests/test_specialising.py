"""When a kernel is traced again, and when not."""

import copy
import functools
import gc
import importlib
import math
import os
import pickle
import subprocess
import sys
import types
import warnings
import weakref
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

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
    assert not traced_again(54, (9, 3), 2.0, 2)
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
    with pytest.warns(kw.RecompileWarning, match="keeps changing"):
        assert [result(parse, str(number)) for number in numbers] == numbers
    assert capsys.readouterr().out.split()[-3:] == ["1023", "1024", "0"]


class Layer:
    gain = 1

    def __init__(self):
        self.scale = C

    @staticmethod
    def offset():
        return 1

    def __getattr__(self, name):
        return TABLE[0]


@functools.cache
def cached():
    return C


def test_what_is_read_indirectly_is_watched(monkeypatch):
    names = {"first": 1}

    @kw.kernel(backend="interp")
    def add(y, function):
        layer = Layer()
        y[0] = layer.scale + layer.gain + layer.offset() + layer.missing + sum(names.values()) + function(0)
        y[0] += int(os.environ.get("BIAS", "0")) + cached() + getattr(settings, "off" + "set")

    shift = 1
    changes = [
        lambda: None,
        lambda: monkeypatch.setattr(Layer, "gain", 2),
        lambda: monkeypatch.setattr(Layer, "offset", staticmethod(lambda: 2)),
        lambda: monkeypatch.setitem(globals(), "TABLE", [TABLE[0] + 1]),
        lambda: names.update(second=1),
        lambda: monkeypatch.setenv("BIAS", "1"),
        lambda: monkeypatch.setitem(globals(), "C", 2),
        cached.cache_clear,
    ]
    for change in changes:
        change()
        shift += 1
        wanted = np.zeros(1, np.float32)
        add.__wrapped__(wanted, lambda value, shift=shift: value + shift)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", kw.RecompileWarning)
            assert result(add, lambda value, shift=shift: value + shift) == wanted[0]


def test_objects_that_read_alike_share_a_trace(capsys):
    special = Config()

    @kw.kernel(backend="interp")
    def add(y, config, options, function):
        print("traced")
        y[0] = config.whole + options["shifts"][1] + function(1) + (config is special)

    def launch(config):
        total = result(add, config, {"shifts": [0, 2]}, functools.partial(lambda a, b: a * b, 4))
        return total, bool(capsys.readouterr().out)

    assert [launch(each) for each in (Config(), Config(), Config(1), special)] == [
        (7, True),
        (7, False),
        (8, True),
        (8, True),
    ]


def test_arithmetic_on_arguments_is_pythons_and_compiles_once(capsys):
    @kw.kernel
    def correct(y, beta, step):
        print("traced")
        y[0] = math.sqrt(1 - beta**step) if step else 1 / (1 - beta)

    for step in range(12):
        wanted = math.sqrt(1 - 0.9999999**step) if step else 1 / (1 - 0.9999999)
        assert result(correct, 0.9999999, step) == np.float32(wanted)
    assert capsys.readouterr().out == "traced\n"
    assert result(correct, 1.0, 1) == 0
    with pytest.raises(kw.Error, match="ZeroDivisionError"):
        result(correct, 1.0, 0)


def test_an_arm_that_cannot_be_traced_is_left_out_by_an_argument():
    @kw.kernel(backend="interp")
    def scale(y, use_tanh):
        function = kw.tanh if use_tanh else kw.exp
        y[0] = kw.clip(function(y[0]), 0.5 if use_tanh else None, None)

    assert (result(scale, True), result(scale, False)) == (0.5, 1)


def test_a_size_that_keeps_a_kernel_compiling_is_named_once():
    @kw.kernel(backend="interp")
    def total(y, x):
        y[0] = x[:].sum()

    with pytest.warns(kw.RecompileWarning, match=r"needs `x.shape\[0\]` as a constant") as told:
        assert [result(total, np.ones(n, np.float32)) for n in range(20)] == list(range(20))
    assert [(each.filename, each.lineno) for each in told] == [
        (__file__, total.__wrapped__.__code__.co_firstlineno + 2)
    ]


def test_code_that_was_edited_but_not_imported_does_not_run(monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("steps.py").write_text("def step(v):\n    return v + 1\n")
    Path("edited.py").write_text(
        "import kernwright as kw\nfrom steps import step\n"
        "@kw.kernel\ndef own(y):\n    y[0] = 1\n@kw.kernel\ndef calling(y):\n    y[0] = step(y[0])\n"
    )
    kernels = importlib.import_module("edited")
    for path in map(Path, ("steps.py", "edited.py")):
        path.write_text(path.read_text().replace(" 1", " 100"))
    assert result(kernels.own) == 1
    with pytest.raises(kw.Error, match=r"edited\.py:8: `step` cannot be traced: its file has changed"):
        result(kernels.calling)


@kw.kernel
def seven(y):
    y[0] = 7


def eight(y):
    y[0] = 8


def test_kernels_are_pickled_and_copied():
    assert pickle.loads(pickle.dumps(seven)) is copy.deepcopy(seven) is seven
    copies = pickle.loads(pickle.dumps([seven.with_options(backend="interp"), kw.kernel(eight, threads=1)]))
    assert [(result(each), each._options) for each in copies] == [(7, {"backend": "interp"}), (8, {"threads": 1})]


def test_an_equal_slice_is_not_traced_again(capsys):
    @kw.kernel(backend="interp")
    def total(y, part):
        print("traced")
        y[part] = sum([1, 2, 4][part])

    for stop, wanted in [(1, [1, 0, 0]), (1, [1, 0, 0]), (2, [3, 3, 0])]:
        y = np.zeros(3, np.float32)
        total(y, slice(stop))
        assert y.tolist() == wanted
    assert capsys.readouterr().out.count("traced") == 2


def test_a_module_list_and_a_captured_tensor_are_read_afresh():
    torch = pytest.importorskip("torch")
    layers, scales = torch.nn.ModuleList(), torch.ones(2)

    @kw.kernel(backend="interp")
    def widths(y):
        y[3] = len(list(layers))
        y[0], y[1], y[2] = sum(layer.in_features for layer in layers[:2]), bool(layers), float(scales[1])

    y = np.zeros(4, np.float32)
    widths(y)
    layers.append(torch.nn.Linear(3, 1))
    widths(y)
    assert y.tolist() == [3, 1, 1, 1]
    layers.append(torch.nn.Linear(4, 1))
    widths(y)
    assert y.tolist() == [7, 1, 1, 2]
