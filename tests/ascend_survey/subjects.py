"""What the survey emits: operators, the tutorials' kernels, and PyPTO's selected attention.

A subject writes a folder with kernels.py, and then checks the launch of that module against what the folder holds.
"""

import importlib
import json
import os
import re
import runpy
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import torch

import kernwright as kw
from kernwright import _core

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("KERNWRIGHT", ROOT / "build/bin/kernwright"))
PYPTO = PROGRAM.with_name("pypto_selected_attention")
SCRIPT = runpy.run_path(str(ROOT / "src/chip/check_on_chip.py"))
OPERATORS = {op.name: op for op in _core.registry()}


def command(*words):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False, timeout=300)
    if result.returncode:
        raise RuntimeError(result.stderr or f"it ended with the status {result.returncode}")


def as_flags(settings):
    return [word for setting in settings for word in ("--set", setting)]


def compile_module(subject, settings, target, *flags):
    command(PROGRAM, "compile", subject, *as_flags(settings), "--target", target, "--emit", "triton", *flags)


@dataclass
class Operator:
    name: str  # and then its settings

    @property
    def words(self):
        return self.name.split()

    def emit(self, target, path):
        compile_module(self.words[0], self.words[1:], target, "--out", path)

    def prepare(self, target, folder):
        compile_module(self.words[0], self.words[1:], target, "--folder", folder)

    def others(self):
        """The same with other sizes, from the most different: the defaults, all doubled, and only the first."""
        name, *settings = self.words
        attributes = {each.name for each in OPERATORS[name].attributes}
        sizes = [x for x in settings if re.fullmatch(r"\w+=[\dx,;]+", x) and x.split("=")[0] not in attributes]
        rest = [each for each in settings if each not in sizes]

        def doubled(setting, count=0):
            return re.sub(r"(?<=[=x,;])(?!1\b)\d+", lambda size: str(2 * int(size[0])), setting, count=count)

        first = [doubled(each, 1) for each in sizes[:1]] + sizes[1:]
        choices = ([], list(map(doubled, sizes)), first)
        return [Operator(" ".join([name, *rest, *each])) for each in choices if each != sizes]

    def mistakes(self, launch, folder):
        inputs = SCRIPT["read_safetensors"](folder / "golden/inputs.safetensors")
        about = json.loads((folder / "about.json").read_text())
        return SCRIPT["mistakes_in"](launch(**inputs), folder / "golden", about)


class ComparedWithTheCpu:
    """Its reference is the same kernel on our CPU back end, which the ordinary tests check."""

    def others(self):
        return []

    def mistakes(self, launch, folder):
        inputs, name, wanted = torch.load(folder / "case.pt")
        tolerance = 2e-2 if any(getattr(x, "dtype", None) == torch.bfloat16 for x in inputs.values()) else 1e-4
        got = launch(**inputs)[name].reshape(wanted.shape)
        error = float((got.double() - wanted.double()).abs().max() / wanted.abs().max())
        return [] if error <= tolerance else [f"{name} is off by {error:.2g} of its largest value"]


def attention_arguments(small):
    q, k, v, out = torch.randn(4, *((1, 3, 157, 64) if small else (2, 8, 1500, 64)))
    return {"q": q, "k": k, "v": v, "out": out}


def sparse_arguments(small):
    batch, heads, width, length, chosen = (3, 6, 40, 512, 3) if small else (8, 128, 512, 8192, 16)
    q, out = torch.randn(2, batch, heads, width).bfloat16()
    blocks = torch.rand(batch, length // 64).argsort()[:, :chosen].contiguous()
    pages = torch.randperm(batch * length // 128).view(batch, -1)
    cache = torch.randn(batch * length, width).bfloat16()
    return {"q": q, "cache": cache, "blocks": blocks, "page_table": pages, "out": out}


def linear_attention_arguments(small):
    q, k, v, gate, out = torch.randn(5, *((3, 75, 24) if small else (16, 1000, 128))) / 4
    return {"q": q, "k": k, "v": v, "gate": torch.nn.functional.logsigmoid(gate) / 16, "out": out}


def int4_arguments(small):
    n, groups = (150, 3) if small else (8192, 32)
    x, y = torch.randn(1, groups * 128).bfloat16(), torch.empty(1, n).bfloat16()
    packed = torch.randint(-128, 128, (n, groups, 64), dtype=torch.int8)
    return {"x": x, "packed": packed, "scales": torch.rand(n, groups) / 256, "y": y}


def normal(**shapes):
    """Each has a small shape and the tutorial's own."""
    return lambda small: {name: torch.randn(pair[0 if small else 1]) for name, pair in shapes.items()}


ROWS, SIGNAL = ((37, 131), (4093, 2000)), ((2, 19, 67), (2, 1000, 2048))
# The last argument of each kernel is its output.
TUTORIALS = {
    "01_softmax": ("softmax", normal(x=ROWS, y=ROWS)),
    "02_matmul": (
        "linear_gelu",
        normal(
            x=((37, 70), (1000, 1024)), weight=((131, 70), (2048, 1024)), bias=(131, 2048), y=((37, 131), (1000, 2048))
        ),
    ),
    "03_flash_attention": ("attention", attention_arguments),
    "04_sparse_attention": ("sparse_attention", sparse_arguments),
    "05_causal_convolution": (
        "causal_convolution",
        normal(x=SIGNAL, weight=((4, 67), (4, 2048)), bias=(67, 2048), y=SIGNAL),
    ),
    "06_linear_attention": ("linear_attention", linear_attention_arguments),
    "07_int4_matmul": ("int4_linear", int4_arguments),
}


def tutorial_module(name):
    sys.path.insert(0, str(ROOT / "tutorials"))
    torch.manual_seed(0)
    return importlib.import_module(name)


@dataclass
class Tutorial(ComparedWithTheCpu):
    name: str

    def emit(self, target, path, small=False):
        function, make_arguments = TUTORIALS[self.name]
        kernel, arguments = getattr(tutorial_module(self.name), function), make_arguments(small)
        path.write_text(kernel.emit_triton(target, **arguments))
        return kernel, arguments

    def prepare(self, target, folder):
        kernel, arguments = self.emit(target, folder / "kernels.py", small=True)
        output = list(arguments)[-1]
        wanted = torch.empty_like(arguments[output])
        kernel(**arguments | {output: wanted})
        torch.save((arguments, output, wanted), folder / "case.pt")


@dataclass
class TritonTutorial(ComparedWithTheCpu):
    """Its kernel is Triton's already, and is fitted to the chip from its TTIR."""

    name: str = "08_triton"

    def emit(self, target, path, m=4093, n=3000):
        kernel, grid = tutorial_module(self.name).rms_norm.fn, -(-m // 4)
        arguments = {"x": torch.randn(m * n), "weight": torch.randn(n), "out": torch.empty(m * n), "m": m, "n": n}
        compiled = kernel[(grid,)](**arguments, ROWS=4, COLUMNS=1 << n.bit_length())
        path.with_suffix(".ttir").write_text(compiled.asm["ttir"])
        compile_module(path.with_suffix(".ttir"), [], target, "--out", path)
        return arguments | {"grid": (grid,)}

    def prepare(self, target, folder):
        arguments = self.emit(target, folder / "kernels.py", m=37, n=131)
        torch.save((arguments | {"out": torch.zeros(37 * 131)}, "out", arguments["out"]), folder / "case.pt")


@dataclass
class PyptoAttention(ComparedWithTheCpu):
    name: str = "pypto_selected_attention"

    def emit(self, target, path, *flags):
        command(PYPTO, "--save-kernel", path.with_suffix(".kw"), *flags)
        compile_module(path.with_suffix(".kw"), [], target, "--out", path)

    def prepare(self, target, folder):
        kw.golden("selected_attention", folder, format="safetensors", batch=2, length=1100, heads=6, d=24, r=8)
        given, results = folder / "inputs.safetensors", folder / "results.safetensors"
        self.emit(target, folder / "kernels.py", "--inputs", given, "--outputs", results)
        inputs, wanted = SCRIPT["read_safetensors"](given), SCRIPT["read_safetensors"](results)["out"]
        inputs |= {name: inputs[name].flatten(0, 2) for name in ("q", "q_rope")} | {"out": torch.zeros_like(wanted)}
        torch.save((inputs, "out", wanted), folder / "case.pt")


def kernels_of_authors():
    return [*map(Tutorial, TUTORIALS), TritonTutorial(), *[PyptoAttention()] * PYPTO.exists()]


def at_default_sizes():
    return [*map(Operator, OPERATORS), *kernels_of_authors()]


def at_odd_sizes(every_case):
    """Unless `every_case`, only the first of each operator that has elements."""
    cases = runpy.run_path(str(ROOT / "python/tests/operator_cases.py"))["CASES"]
    firsts = {
        case.split()[0]: case for case in reversed(cases) if not re.search(r"(shape|\bt|\bb)=0|dst_type=bf", case)
    }
    return [*(Operator(case) for case in cases if every_case or case in firsts.values()), *kernels_of_authors()]
