"""Writes the source of a random kernel, in Python that also runs on NumPy's arrays.

Its floats are small multiples of a power of two, so float32 holds what float64 would, and both take the same branches.
"""

import random

HEADER = """
import math
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

GAIN = 2
TABLE = [3, 1, 2]
SETTINGS = SimpleNamespace(shift=0.5, mode="sum")


@dataclass
class Counter:
    count: int = 0

    def add(self, amount):
        self.count += amount
        return self.count

    @property
    def scaled(self):
        return self.count * GAIN


def bump(array, amount=1):
    array += amount


def sign(value):
    if value < 0:
        return -1
    if value == 0:
        return 0
    return 1


def first_above(values, limit):
    for at in range(len(values)):
        if values[at] > limit:
            return at
    return None


def pairs(count):
    for at in range(count):
        yield at, at * at
"""
PARAMETERS = "y, z, x, w, a, b, h, g, n, s, flag"
# y and z are written. x, w and g are float32, a is int32, b is int8 or uint8 and h is float16. g is 4 x 4.
FLOATS, INTEGERS = ("x", "w"), ("a", "b")


class Writer:
    """Variables are kept by kind: "int" and "float" are scalars, and "ints" and "floats" are arrays of four."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self.names = {kind: [] for kind in ("int", "float", "ints", "floats", "index", "optional")}
        self.count = 0
        self.loops = 0
        self.is_unsigned = self.rarely(0.25)

    def pick(self, *choices):
        """A choice that is a function is called, and one that is a list is chosen from, unless it is empty."""
        choice = self.random.choice([each for each in choices if each != []])
        return choice() if callable(choice) else self.pick(*choice) if isinstance(choice, list) else str(choice)

    def rarely(self, chance=0.1):
        return self.random.random() < chance

    def total(self, name="sum"):
        return f".{name}({'dtype=np.int64' * (self.is_unsigned and not self.rarely(0.3))})"

    def index(self):
        indices = [f"{name} % 4" for name in self.names["index"]]
        return self.pick(0, 1, 3, -1, -3, "n % 4", indices, indices)

    def bound(self):
        return self.pick("", "", 1, 3, -1, -2, 9, "n", "-n", "n - 2", "len(x) // 2", self.names["index"])

    def four(self, names):
        """A slice of four elements, which in NumPy is a view."""
        name, start = self.pick(*names), self.pick(0, 1, [f"{each} % 2" for each in self.names["index"]])
        return self.pick(f"{name}[:4]", f"{name}[-4:]", f"{name}[{start} : {start} + 4]", f"{name}[:4][::-1]")

    def ragged(self, names):
        name, step = self.pick(*names), self.pick("", "", "", ":2")
        whole = self.pick(name, name, f"{name}[:6]")
        return self.pick(
            f"{whole}[{self.bound()}:{self.bound()}{step}]", [f"{name}[{i} : {i} + 3]" for i in self.names["index"]]
        )

    def int(self, depth=2):
        leaves = [
            self.names["int"],
            self.names["int"],
            self.names["index"],
            "n",
            "x.shape[0]",
            "len(a)",
            "GAIN",
            "TABLE[1]",
        ]
        leaves += [
            lambda: str(self.random.randint(-3, 9)),
            lambda: f"{self.pick(*INTEGERS)}[{self.index()}]",
            "state.count",
        ]
        if not depth:
            return self.pick(*leaves)
        i, c = (lambda: self.int(depth - 1)), (lambda: self.test(depth - 1))
        return self.pick(
            *leaves[:4],
            lambda: f"({i()} {self.pick('+', '-', '*', '&', '|', '^')} {i()})",
            lambda: f"({i()} {self.pick('+', '-')} {i()})",
            lambda: f"({i()} {self.pick('//', '%')} {self.pick(2, 3, -2, '(n + 1)')})",
            lambda: f"({i()} {self.pick('<<', '>>', '**')} {self.pick(1, 2)})",
            lambda: f"{self.pick('-', '~', 'abs', 'int', 'sign', 'np.int32', 'np.int64')}({i()})",
            lambda: f"{self.pick('min', 'max', 'np.minimum')}({i()}, {i()})",
            lambda: f"({i()} if {c()} else {i()})",
            lambda: f"({i()} {self.pick('or', 'and')} {i()})",
            lambda: f"{self.pick('int', 'round', 'math.floor', 'math.ceil')}({self.float(depth - 1)})",
            lambda: f"({c()} + {self.pick(1, 'n')})",
            lambda: f"{self.ints(depth - 1)}{self.pick(self.total(), '.max()', '.argmax()', '.argmin()', '[-2]')}",
            lambda: f"{self.ragged(INTEGERS)}{self.pick(self.total(), '.shape[0]', '.size')}",
            lambda: f"len({self.ragged(FLOATS)})",
            lambda: f"{self.mask(depth - 1)}.sum()",
            lambda: f"sum({self.pick('k * q', 'k + q')} for k, q in pairs(3))",
            lambda: self.pick("counter.scaled", "items[0]", "table['total']"),
            [f"({name} if {name} is not None else -1)" for name in self.names["optional"]],
        )

    def float(self, depth=2):
        leaves = [
            self.names["float"],
            self.names["float"],
            "s",
            "SETTINGS.shift",
            lambda: str(self.random.randint(-8, 8) / 4),
        ]
        leaves += [lambda: f"{self.pick(*FLOATS)}[{self.index()}]", lambda: f"g[{self.index()}, {self.index()}]"]
        if not depth:
            return self.pick(*leaves)
        f, i = (lambda: self.float(depth - 1)), (lambda: self.int(depth - 1))
        return self.pick(
            *leaves,
            lambda: f"({f()} {self.pick('+', '-', '*')} {self.pick(f, i)})",
            lambda: f"({self.pick(f, i)} / {self.pick(2, -4, 0.5)})",
            lambda: f"({f()} {self.pick('//', '%')} {self.pick(2, -1.5, 0.75)})",
            lambda: f"{self.pick('-', 'abs', 'float', 'np.float32', 'np.floor')}({f()})",
            lambda: f"{self.pick('min', 'max', 'np.maximum')}({f()}, {self.pick(f, i)})",
            lambda: f"({f()} if {self.test(depth - 1)} else {self.pick(f, i)})",
            lambda: f"{self.floats(depth - 1)}{self.pick('.sum()', '.min()', '.mean()', f'[{self.index()}]')}",
            lambda: f"{self.ragged(FLOATS)}.sum()",
            lambda: f"({self.floats(0)} @ {self.floats(0)})",
            lambda: f"float(h[{self.index()}] * {self.pick(3, 0.25, 's')})",
            lambda: f"(s ** {self.pick(2, 'n')})",
        )

    def test(self, depth=1):
        i, f = (lambda: self.int(depth)), (lambda: self.float(depth))
        sign = self.pick("<", "<=", ">", ">=", "==", "!=")
        simple = [lambda: f"({self.pick(i, f)} {sign} {self.pick(i, f)})"] * 5
        simple += ["flag", "(flag is True)", "isinstance(n, int)", "isinstance(x[0], float)", "(x.dtype == np.float32)"]
        simple += ["(x.shape == w.shape)", "(b.dtype != 'int8')", "(SETTINGS.mode == 'sum')", "(x is w)"]
        simple += [[f"({name} is None)" for name in self.names["optional"]], lambda: f"({i()} in (0, 2, 3))"]
        if not depth:
            return self.pick(*simple)
        c = lambda: self.test(depth - 1)  # noqa: E731
        return self.pick(
            *simple,
            lambda: f"({c()} {self.pick('and', 'or', '&', '|')} {c()})",
            lambda: f"(not {self.pick(c, i)})",
            lambda: f"({self.int(0)} < {self.int(0)} <= {self.int(0)})",
            lambda: f"{self.mask(depth - 1)}.{self.pick('any', 'all')}()",
            lambda: f"isinstance({self.pick(i, f)}, {self.pick('int', 'float', 'np.integer')})",
        )

    def mask(self, depth):
        array = self.pick(lambda: self.ints(depth), lambda: self.floats(depth))
        other = self.pick(lambda: self.int(0), lambda: self.float(0), lambda: self.ints(0), 300)
        return f"({array} {self.pick('<', '>=', '==', '!=')} {other})"

    def ints(self, depth=2):
        leaves = [self.names["ints"], self.names["ints"], lambda: self.four(INTEGERS), "np.arange(4)"]
        if not depth:
            return self.pick(*leaves)
        t, i = (lambda: self.ints(depth - 1)), (lambda: self.int(depth - 1))
        return self.pick(
            *leaves,
            lambda: f"({t()} {self.pick('+', '-', '*', '&', '^')} {self.pick(t, i, 100)})",
            lambda: f"({i()} {self.pick('+', '-', '*')} {t()})",
            lambda: f"({t()} {self.pick('//', '%', '<<', '>>', '**')} {self.pick(2, 3)})",
            lambda: f"{self.pick('-', '~', 'abs', 'np.sort')}({t()})",
            lambda: f"{t()}{self.total('cumsum')}",
            lambda: f"np.where({self.mask(depth - 1)}, {t()}, {self.pick(t, 0)})",
            lambda: f"np.{self.pick('minimum', 'maximum', 'fmax', 'fmod')}({t()}, {self.pick(t, 2)})",
            lambda: f"np.{self.pick('bitwise_and', 'bitwise_or', 'bitwise_xor', 'fmin')}.accumulate({t()})",
            lambda: f"{t()}.astype(np.{self.pick('int8', 'int16', 'int32', 'int64')})",
            lambda: f"({self.mask(depth - 1)} {self.pick('*', '+')} {self.pick(t, 2)})",
            lambda: f"a[{t()} % 4]",
            lambda: f"np.full(4, {i()})",
        )

    def floats(self, depth=2):
        leaves = [self.names["floats"], self.names["floats"], lambda: self.four(FLOATS), lambda: f"g[{self.index()}]"]
        if not depth:
            return self.pick(*leaves)
        t, f = (lambda: self.floats(depth - 1)), (lambda: self.float(depth - 1))
        return self.pick(
            *leaves,
            lambda: f"({t()} {self.pick('+', '-', '*')} {self.pick(t, f, lambda: self.int(0), lambda: self.ints(0))})",
            lambda: f"({f()} {self.pick('+', '-', '*')} {self.pick(t, lambda: self.ints(0))})",
            lambda: f"({self.pick(t, lambda: self.ints(0))} / {self.pick(2, -0.5)})",
            lambda: f"({t()} {self.pick('//', '%')} {self.pick(2, -0.75)})",
            lambda: f"{self.pick('-', 'abs', 'np.floor', 'np.cumsum', 'np.square')}({t()})",
            lambda: f"np.where({self.mask(depth - 1)}, {t()}, {self.pick(t, f)})",
            lambda: f"np.{self.pick('fmin', 'fmax', 'fmod')}({t()}, {self.pick(2, -0.75)})",
            lambda: f"np.clip({t()}, -1, {self.pick(1.5, 'n')})",
            lambda: f"(h[:4] {self.pick('*', '+')} {self.pick(0.5, 's', 'n', 'h[-4:]', 'b[:4]')}).astype(np.float32)",
            lambda: f"(g[:, :] * {t()}[:, None]).{self.pick('sum', 'max')}(axis={self.pick(0, 1, -1)})",
            lambda: f"(g{self.pick('', '.T', '[:4, :4]')} @ {t()})",
            lambda: f"{t()}.reshape({self.pick('2, 2', '-1, 2', '2, -1')}).T.reshape(-1)",
            lambda: f"np.concatenate([{t()}[{self.pick(':1', '3:')}], {t()}[1:]])",
            lambda: f"g[:, {self.index()}]",
            f"np.zeros(4{self.pick('', ', np.float32')})",
        )

    def fresh(self, kind):
        self.count += 1
        return f"{kind[0]}{'s' * kind.endswith('s')}{self.count}"

    def define(self, say):
        kind = self.pick("int", "float", "ints", "floats")
        value = getattr(self, kind)()
        if kind.endswith("s") and not self.rarely(0.2):
            value = self.pick(f"{value}.copy()", f"{value} + 0")
        name = self.fresh(kind)
        say(f"{name} = {value}")
        self.names[kind].append(name)

    def change(self, say):
        kinds = [kind for kind in ("int", "float", "ints", "floats") if self.names[kind]]
        if not kinds:
            return self.define(say)
        kind = self.pick(kinds)
        name, other, value = self.pick(self.names[kind]), self.pick(self.names[kind]), getattr(self, kind)(1)
        forms = [f"{name} = {value}", f"{name} = {name} + {value}", f"{name}, {other} = {other}, {name}"]
        if kind == "floats":
            forms += [f"{name} {self.pick('+', '-')}= {value}"] * 2 + [f"{name}[{name} < 0] = 0"]
        if kind.endswith("s"):
            forms += [
                f"{name} {self.pick('+', '*')}= {self.pick(2, 'n')}",
                f"bump({name})",
                f"{name}[{self.index()}] = n",
            ]
            forms += [f"{name}[1:3] += 1"]
        else:
            forms += [f"{name} {self.pick('+', '-')}= {value}"] * 3
        return say(self.pick(*forms))

    def store(self, say):
        say(
            self.pick(
                lambda: f"y[{self.index()}] {self.pick('=', '+=')} {self.pick(self.float, self.int)}",
                lambda: f"z[{self.index()}] {self.pick('=', '+=')} {self.pick(self.int, self.test)}",
                lambda: f"y[{self.pick(':4', '4:', '::2', '2:6')}] {self.pick('=', '+=', '-=')} {self.floats()}",
                lambda: f"z[{self.pick(':4', '-4:')}] {self.pick('=', '+=')} {self.ints()}",
                lambda: f"y[{self.bound()}:{self.bound()}] {self.pick('=', '+=')} {self.float(1)}",
                lambda: f"w[{self.index()}] = {self.float(1)}",
                lambda: f"np.add.at(z, {self.ints(0)} % 8, {self.pick(1, 'n')})",
                lambda: f"y[{self.ints(0)} % 8] = {self.float(0)}",
            )
        )

    def state(self, say):
        holder = self.pick("state.count", "items[0]", "table['total']")
        say(self.pick(f"{holder} += {self.int(1)}", f"{holder} = {self.int(1)}", f"counter.add({self.int(0)})"))
        if self.rarely(0.05):
            say(self.pick("items.append(n)", "z[7] = len(items)"))

    def optional(self, say):
        if self.names["optional"] and not self.rarely(0.3):
            return say(f"{self.pick(self.names['optional'])} = {self.pick(lambda: self.int(1), 'None')}")
        name = self.fresh("optional")
        say(f"{name} = {self.pick('None', f'first_above(x, {self.float(0)})')}")
        return self.names["optional"].append(name)

    def block(self, indent, depth, length):
        def say(line):
            self.lines.append("    " * indent + line)

        def inner(*indices):
            outer = {kind: list(names) for kind, names in self.names.items()}
            self.names["index"] += indices
            self.block(indent + 1, depth - 1, self.random.randint(1, 3))
            if not self.rarely(0.05):  # or else what the body defined is used after it
                self.names = outer

        def branch():
            say(f"if {self.test()}:")
            inner()
            for head in self.random.choice([[], [], ["else:"], [f"elif {self.test(0)}:", "else:"]]):
                say(head)
                inner()

        def loop():
            name = self.fresh("k")
            count = self.pick("n", "len(x)", 3, "1, x.shape[0], 2", "n, 0, -1", "a[0] % 4", self.names["index"])
            head = self.pick(
                *[f"{name} in range({count})"] * 4, f"{name} in (0, 2)", f"{name} in reversed(range({count}))"
            )
            say(f"for {head if not self.rarely() else f'{name}, _ in enumerate(x)'}:")
            self.loops += 1
            inner(name)
            self.loops -= 1
            if self.rarely():
                say("else:")
                inner()

        def jump():
            say(f"if {self.test()}:")
            jumps = ["break", "continue"] * 3 if self.loops else []
            say(f"    {self.pick(*jumps, 'return')}")

        simple = [self.define, self.define, self.change, self.change, self.store, self.store, self.store, self.state]
        for _ in range(length):
            compound = [branch, loop, loop] if depth else []
            step = self.random.choice(simple + compound + ([jump, self.optional] if self.rarely(0.4) else []))
            step() if step in (branch, loop, jump) else step(say)

    def function(self, name):
        self.lines = [f"def {name}({PARAMETERS}):"]
        self.lines += ["    state, counter, items, table = SimpleNamespace(count=0), Counter(), [1], {'total': 0}"]
        self.block(1, 2, self.random.randint(3, 7))
        # Every variable has a part in the result.
        for kind, target in (("int", "z[5]"), ("float", "y[5]"), ("ints", "z[4:]"), ("floats", "y[4:]")):
            self.lines += [f"    {target} += {each}" for each in self.names[kind]]
        self.lines += ["    z[6] += state.count + counter.count + items[0] + table['total']"]
        return "\n".join(self.lines) + "\n"
