"""Each folder includes only those that docs/architecture.md lists before it."""

import re
from pathlib import Path

from program import ROOT

SOURCE = ROOT / "src"


def names_in(text):
    return re.findall(r"`([a-z/]+)`", text)


def layers():
    table = (ROOT / "docs/architecture.md").read_text().split("| folder | job |")[1].split("\n\n")[0]
    folders = []
    for names, job in re.findall(r"^\| (`.*?) \| (.*) \|$", table, re.MULTILINE):
        for name in names_in(names):
            folders += [f"{name}/{part}" for part in names_in(job)] if name == "perfdb" else [name]
    return folders


def includes(folder):
    for path in folder.rglob("*"):
        if path.suffix in (".h", ".cpp"):
            for header in re.findall(r'^#include ["<](.*)[">]', path.read_text(), re.MULTILINE):
                yield path.relative_to(folder), Path(header)


def test_no_folder_uses_a_later_one():
    order = layers()

    def place(path):
        (found,) = (i for i, folder in enumerate(order) if path.is_relative_to(folder))
        return found

    ours = [(path, header) for path, header in includes(SOURCE) if (SOURCE / header).is_file()]
    assert len(ours) > 500
    assert [f"{path} includes {header}" for path, header in ours if place(header) > place(path)] == []


def test_only_the_cpu_back_end_sees_llvm():
    assert {path.parent for path, header in includes(SOURCE) if header.parts[0].startswith("llvm")} == {
        Path("backend/cpu")
    }


def test_nothing_depends_on_the_pypto_dialect():
    dialect = ROOT / "compat/pypto/include"
    folders = [SOURCE, ROOT / "include", ROOT / "python/native"]
    assert [path for folder in folders for path, header in includes(folder) if (dialect / header).is_file()] == []
