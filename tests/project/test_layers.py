"""Each folder of src includes only those before it, and a public header is part of the first folder that needs it."""

import functools
import re
from pathlib import Path

from program import ROOT

SOURCE = ROOT / "src"
# src/CMakeLists.txt orders the top folders. These have an order inside too.
PARTS = {
    "backend": ["interp", "cpu", "cuda"],
    "ops": ["framework", "module", "library", "generate"],
    "perfdb": ["rows", "model", "grid", "store", "predict", "import", "sweep", "report", "serving"],
}
PUBLIC = {
    "error.h": "support",
    "dtype.h": "numeric",
    "kernel.h": "ir",
    "language.h": "frontend",
    "ttir.h": "frontend",
    "argument.h": "runtime",
    "tensor.h": "runtime",
    "cuda.h": "runtime",
    "recording.h": "runtime",
    "context.h": "backend",
    "program.h": "autotune",
    "ops.h": "ops",
    "operator_call.h": "ops",
    "safetensors.h": "io",
    "plan.h": "tiling",
    "triton.h": "chip",
    "predict.h": "perfdb",
    "serving.h": "perfdb",
    "kernwright.h": "cli",
}


@functools.cache
def top_folders():
    layers = re.findall(r"add_layer\(\w+ FOLDERS ([a-z ]+)", (SOURCE / "CMakeLists.txt").read_text())
    return [*dict.fromkeys(" ".join(layers).split()), "cli"]


def includes(folder):
    for path in folder.rglob("*"):
        if path.suffix in (".h", ".cpp"):
            for header in re.findall(r'^#include ["<](.*)[">]', path.read_text(), re.MULTILINE):
                yield path.relative_to(folder), Path(header)


def folder_of(path):
    return Path(PUBLIC[path.name]) if path.parts[0] == "kernwright" else path.parent


def is_later(used, user):
    """A file at the top of a folder with parts may use them all, and they may use it."""
    if used.parts[0] != user.parts[0]:
        return top_folders().index(used.parts[0]) > top_folders().index(user.parts[0])
    parts = PARTS.get(used.parts[0], [])
    inner = [parts.index(path.parts[1]) for path in (used, user) if set(path.parts[1:2]) & set(parts)]
    return len(inner) == 2 and inner[0] > inner[1]


def test_no_folder_uses_a_later_one():
    edges = [*includes(SOURCE), *includes(ROOT / "include")]
    ours = [(path, header) for path, header in edges if header.parts[0] == "kernwright" or (SOURCE / header).is_file()]
    assert len(ours) > 500
    assert [f"{path} includes {header}" for path, header in ours if is_later(folder_of(header), folder_of(path))] == []


def test_each_dependency_stays_in_its_layer():
    def users(*libraries):
        return {path.parent for path, header in includes(SOURCE) if header.parts[0].startswith(libraries)}

    assert users("llvm") == {Path("backend/cpu")}
    assert {path.parts[0] for path in users("sqlite3", "Eigen", "yaml-cpp", "csv.h")} == {"perfdb"}


def test_nothing_depends_on_the_pypto_dialect():
    dialect = ROOT / "compat/pypto/include"
    folders = [SOURCE, ROOT / "include", ROOT / "python/native"]
    assert [path for folder in folders for path, header in includes(folder) if (dialect / header).is_file()] == []
