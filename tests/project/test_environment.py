"""One file reads the environment, and what a command is told beats what it says."""

import json
import os
import re
import subprocess

import pytest
from program import PROGRAM, ROOT

UNWRITTEN = """kernel @unwritten {
  input @x : float32[4]
  output @y : float32[4]
}
"""


def test_one_file_reads_the_environment():
    reads = re.compile(r"(?<!fe)getenv\s*\(|\bos\.environ|\b_*environb?\b|envname\(")
    folders = ("src", "include", "python/kernwright", "python/native", "compat/pypto/src", "compat/pypto/include")
    files = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cpp", ".py")]
    assert [path for path in files if reads.search(path.read_text())] == [ROOT / "src/compiler/environment.cpp"]


def run(environment, *arguments):
    command = [PROGRAM, "run", *arguments, "--json"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("variable", "flags", "wanted"),
    [
        ("interp", [], "interp"),
        ("interp", ["--backend", "cpu"], "cpu"),
        ("cuda", ["--backend", "interp"], "interp"),
    ],
)
def test_the_flag_beats_the_variable(variable, flags, wanted):
    result = run({"KERNWRIGHT_BACKEND": variable}, "neg", "--set", "shape=4", *flags)
    assert json.loads(result.stdout)["backend"] == wanted, result.stderr


def test_the_reference_of_a_file_is_the_interpreter_whatever_the_variable():
    """Only the interpreter sees that the output is never written."""
    with open("unwritten.kw", "w") as file:
        file.write(UNWRITTEN)
    stand_in = {
        "KERNWRIGHT_BACKEND": "cuda",
        "LD_LIBRARY_PATH": str(PROGRAM).removesuffix("bin/kernwright") + "tests/cuda",
    }
    assert json.loads(run(stand_in, "unwritten.kw").stdout)["backend"] == "cuda"
    assert "is never written" in run(stand_in, "unwritten.kw", "--check").stderr


def test_a_bad_value_names_its_variable():
    assert "KERNWRIGHT_TUNED is `yes`, but must be 0 or 1" in run({"KERNWRIGHT_TUNED": "yes"}, "neg").stderr
