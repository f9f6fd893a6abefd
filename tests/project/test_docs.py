"""The manual's examples run as they are written, and its links lead somewhere."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from program import PROGRAM, ROOT, kernwright, needs_plain_build
from tables import matmul_rows, write_table

pytestmark = needs_plain_build
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# What the examples leave to the reader.
SHELL = 'set -e; my_device_test() { cp "$1/mat_c.bin" "$2"; }\n'
PYTHON = """
import json, os, ml_dtypes, numpy as np, kernwright as kw
if os.path.exists("mine"):
    os.chdir("mine")
    entry = json.load(open("manifest.json"))["inputs"][1]
"""
CPP = """
#include <kernwright/kernwright.h>
#include <kernwright/library.h>
namespace tensors { extern kw::Tensor x, x1, x2, gamma, y, sum, w, out, bias; extern void* data; }
namespace tiles {
extern kw::Builder k;
extern kw::TensorRef table, x, cache, counts;
extern kw::Value tokens, i, j, slots, experts, ones, n, skipped;
constexpr int width = 8;
}
"""


def blocks(page, language):
    return re.findall(f"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """Those that build the project, or fetch a model, have checks of their own."""
    return [block for block in blocks(page, "sh") if block.startswith("kernwright")]


@pytest.mark.parametrize("page", [x for x in PAGES if commands(x) or blocks(x, "python")], ids=lambda x: x.stem)
def test_commands_and_python(page):
    for folder in ("tables", "ascend_910b"):
        write_table(f"{folder}/MatMulV2.csv", matmul_rows())
    Path("main.c").write_text("".join(blocks(page, "c")))
    script = re.sub(r"--budget \d+", "--budget 2", "".join(commands(page)))
    path = f"{Path(PROGRAM).parent}:{os.environ['PATH']}"
    subprocess.run(["bash", "-c", SHELL + script], check=True, env=os.environ | {"PATH": path})
    Path("example.py").write_text(PYTHON + "".join(blocks(page, "python")))
    subprocess.run([sys.executable, "example.py"], check=True)


def test_fragments_of_cpp_compile():
    """CMake builds and runs those that are whole programs."""
    source = CPP
    for number, block in enumerate(x for page in PAGES for x in blocks(page, "cpp") if "int main" not in x):
        names = "tiles" if re.search(r"k\.range|\.gather", block) else "tensors"
        source += f"void example{number}() {{ using namespace {names};\n{block}}}\n"
    Path("examples.cpp").write_text(source)
    subprocess.run(["c++", "-std=c++20", "-fsyntax-only", "-I", ROOT / "include", "examples.cpp"], check=True)


def test_the_ir_text_runs():
    Path("kernel").write_text(next(x for x in blocks(ROOT / "docs/ir.md", "") if x.startswith("kernel @")))
    run = json.loads(kernwright("run", "kernel", "--set", "rows=5", "--set", "bias=1", "--check", "--json"))
    assert run["check"]["passed"]


def anchors(page):
    headings = re.findall("^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https:)([^)# ]*)#?([^) ]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken
