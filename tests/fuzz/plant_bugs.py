"""Plants bugs in the compiler, one at a time, and shows that random kernels find each. Run scripts/test first."""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
BATCH, MOST_KERNELS = 50, 5000

# What is wrong, the file, and the right and the wrong text.
BUGS = [
    (
        "a remainder's range is too narrow",
        "analysis/intervals.cpp",
        "Interval{0, b.high - 1}",
        "Interval{1, b.high - 1}",
    ),
    ("0 - x folds to x", "ir/evaluate.cpp", "(info_of(op.code).commutative ? 2 : 1)", "2"),
    ("a lossy cast is skipped", "passes/fold.cpp", "casts_exactly(from, middle) && !would_wrap", "!would_wrap"),
    ("a load moves past a store", "passes/fuse.cpp", "return !updates_in_place;", "return false;"),
    ("two uses share a carried tile", "passes/isolate_carries.cpp", "uses.at(operand) > 1", "uses.at(operand) > 9"),
    ("a vector is read past a tensor's end", "backend/cpu/view.cpp", "position, may_read_past_end)", "position, true)"),
]


def fuzzer_with(file, right, wrong, folder):
    """The checkout is not touched: the object of a changed copy of one file is linked ahead of the library."""
    source = ROOT / "src" / file
    text = source.read_text()
    assert text.count(right) == 1, f"{file} has changed, so this bug must be planted anew"
    (folder / "planted.cpp").write_text(text.replace(right, wrong))
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    (entry,) = (
        entry for entry in entries if "/Unity/" in entry["file"] and str(source) in Path(entry["file"]).read_text()
    )
    (folder / "batch.cpp").write_text(Path(entry["file"]).read_text().replace(str(source), "planted.cpp"))
    words = shlex.split(entry["command"].replace(entry["file"], "batch.cpp"))
    words[words.index("-o") + 1] = "planted.o"
    subprocess.run([*words, "-w"], cwd=folder, check=True)
    last = subprocess.check_output(["ninja", "-t", "commands", "-s", "bin/kernwright_fuzz"], cwd=BUILD, text=True)
    words = [word for word in shlex.split(last) if word not in (":", "&&")]
    place = words.index("-o")
    words[place : place + 2] = [folder / "planted.o", "-o", folder / "fuzz"]
    subprocess.run(words, cwd=BUILD, check=True)
    return folder / "fuzz"


def first_failure(fuzzer):
    for first in range(0, MOST_KERNELS, BATCH):
        run = subprocess.run([fuzzer, str(first), str(BATCH)], capture_output=True, text=True, check=False)
        if differing := re.findall(r"seed (\d+): ", run.stderr):
            return differing[0]
        if run.returncode < 0:
            return re.findall(r"seed (\d+)", run.stderr)[-1]
    return None


def main():
    missed = 0
    for description, *change in BUGS:
        with tempfile.TemporaryDirectory() as folder:
            fuzzer = fuzzer_with(*change, Path(folder))
            if (seed := first_failure(fuzzer)) is None:
                print(f"{description}: not found by {MOST_KERNELS} kernels", flush=True)
                missed += 1
                continue
            whole, least = (subprocess.check_output([fuzzer, verb, seed]).count(b"\n") for verb in ("show", "shrink"))
            print(f"{description}: found by kernel {seed}, which shrinks from {whole} lines to {least}", flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main())
