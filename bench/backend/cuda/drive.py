"""Builds the Kernwright in this folder without LLVM, checks it on a GPU, and times it. Run it again to go on."""

import argparse
import os
import runpy
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).absolute().parent
SOURCE, BUILD, RESULTS = FOLDER / "source", FOLDER / "build", FOLDER / "results"
TESTS, STAND_IN = SOURCE / "python/tests", BUILD / "tests/cuda"
TIMING = SOURCE / "bench/backend/cuda/timing.py"
SANITIZERS = ("memcheck", "racecheck", "synccheck")
PARTS = ("build", "operators", "runtime", "timing", "kernels", *SANITIZERS)  # the most telling first
KERNELS_IN_A_PIECE = 20
TIMED_OUT = 124  # the status of `timeout`
FAILED, UNFINISHED = 1, 3


@dataclass
class Piece:
    """A command whose result is kept."""

    name: str
    command: list[str | Path]

    def log(self, outcome: str) -> Path:
        return RESULTS / f"{self.name}.{outcome}"

    def is_done(self) -> bool:
        return self.log("passed").exists() or self.log("failed").exists()


class Driver:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.deadline = time.monotonic() + arguments.seconds
        self.cases = runpy.run_path(str(TESTS / "operator_cases.py"))["CASES"]
        self.environment = os.environ | {
            "KERNWRIGHT": str(BUILD / "bin/kernwright"),
            "KERNWRIGHT_CACHE_DIR": str(FOLDER / "cache"),
            "PYTHONUNBUFFERED": "1",
        }
        self.prepend("PYTHONPATH", BUILD / "python", TESTS, FOLDER / "packages")
        # The libraries that were brought along are found through their headers and the build's RPATH.
        self.prepend("CMAKE_PREFIX_PATH", FOLDER / "usr")
        if arguments.stand_in:
            self.prepend("LD_LIBRARY_PATH", STAND_IN)
            self.environment["TRITON_INTERPRET"] = "1"
            self.environment.pop("KERNWRIGHT_TEST_GPU", None)
        else:
            self.environment["KERNWRIGHT_TEST_GPU"] = "1"

    def prepend(self, variable: str, *paths: Path) -> None:
        self.environment[variable] = os.pathsep.join(filter(None, [*map(str, paths), os.environ.get(variable)]))

    def run(self, command: list[str | Path], log: Path) -> int:
        seconds = self.deadline - time.monotonic()
        if seconds < 1:
            return TIMED_OUT
        limited: list[str | Path] = ["timeout", "--foreground", "--kill-after=10", f"{seconds:.0f}", *command]
        with log.open("w") as out:
            status = subprocess.run(limited, env=self.environment, stdout=out, stderr=out, check=False).returncode
        return TIMED_OUT if status != 0 and time.monotonic() > self.deadline else status

    def build(self) -> int:
        """Ninja knows what is done, so this also picks up edits to the source."""
        options = {"CPU": "OFF", "PYTHON": "ON", "GPU_CHECKS": "ON", "PYPTO": "OFF", "MPI": "OFF"}
        configure: list[str | Path] = ["cmake", "-S", SOURCE, "-B", BUILD, "-G", "Ninja"]
        configure += [f"-DKERNWRIGHT_{name}={value}" for name, value in options.items()]
        configure += [f"-DPython_EXECUTABLE={sys.executable}"]
        targets = ["kernwright_python", "kernwright_fuzz"]
        targets += [
            f"kernwright_stand_in_{each}" for each in ("driver", "nvrtc12", "nvrtc13") if self.arguments.stand_in
        ]
        log = RESULTS / "build.log"
        status = self.run(configure, log) or self.run(["ninja", "-C", BUILD, f"-j{self.arguments.jobs}", *targets], log)
        if status in (0, TIMED_OUT):
            print(f"build: {'done' if status == 0 else 'not finished'}")
            return status and UNFINISHED
        print(f"build: failed\n{tail(log)}")
        return FAILED

    def operators(self, cases: list[str]) -> list[str]:
        names = dict.fromkeys(case.split()[0] for case in cases)
        return [name for name in names if not self.arguments.only or name in self.arguments.only]

    def pieces(self, part: str) -> Iterator[Piece]:
        pytest: list[str | Path] = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
        if part == "operators":
            for name in self.operators(self.cases):
                cases = [case for case in self.cases if case.split()[0] == name]
                tests = [f"{TESTS}/test_cuda.py::test_against_the_reference[{case}]" for case in cases]
                yield Piece(f"operators-{name}", [*pytest, *tests])
        elif part == "runtime":
            for file in sorted(TESTS.glob("test_cuda*.py")):
                yield Piece(f"runtime-{file.stem}", [*pytest, file, "-k", "not test_against_the_reference"])
        elif part == "timing":
            for group, timed in runpy.run_path(str(TIMING.with_name("timed_cases.py")))["GROUPS"].items():
                cases = [case for case in timed(is_small=self.arguments.stand_in) if self.operators([case])]
                if cases:
                    yield Piece(f"timing-{group}", [sys.executable, TIMING, *cases])
        elif part == "kernels":
            for first in range(0, self.arguments.kernels, KERNELS_IN_A_PIECE):
                count = min(KERNELS_IN_A_PIECE, self.arguments.kernels - first)
                fuzz = BUILD / "bin/kernwright_fuzz"
                yield Piece(f"kernels-{first}", ["env", "KERNWRIGHT_BACKEND=cuda", fuzz, str(first), str(count)])
        else:
            # The runtime reads the result of each of its calls, and expects some to fail.
            sanitizer: list[str | Path] = ["compute-sanitizer", "--tool", part, "--error-exitcode", "1"]
            sanitizer += ["--report-api-errors", "no", "--target-processes", "all"]
            sanitizer += ["--require-cuda-init", "no" if self.arguments.stand_in else "yes"]
            for piece in (*self.pieces("operators"), *self.pieces("kernels")):
                yield Piece(f"{part}-{piece.name}", [*sanitizer, *piece.command])

    def attempt(self, piece: Piece) -> None:
        had_half_a_turn = self.deadline - time.monotonic() > self.arguments.seconds / 2
        log = piece.log("running")
        status = self.run(piece.command, log)
        if status == TIMED_OUT:
            if not had_half_a_turn:
                return log.unlink(missing_ok=True)
            with log.open("a") as out:
                out.write("It did not end in time.\n")
        log.rename(piece.log("passed" if status == 0 else "failed"))
        return None

    def check(self, part: str) -> int:
        if part in SANITIZERS and shutil.which("compute-sanitizer") is None:
            print(f"{part}: failed, because compute-sanitizer is not on the PATH")
            return FAILED
        pieces = list(self.pieces(part))
        with ThreadPoolExecutor(1 if part == "timing" else self.arguments.jobs) as pool:
            list(pool.map(self.attempt, [piece for piece in pieces if not piece.is_done()]))
        passed, failed = ([each for each in pieces if each.log(outcome).exists()] for outcome in ("passed", "failed"))
        left = len(pieces) - len(passed) - len(failed)
        print(f"{part}: {len(passed)} passed, {len(failed)} failed, {left} to do")
        for piece in passed if part == "timing" else []:
            print(piece.log("passed").read_text(), end="")
        for piece in failed:
            print(f"  {piece.log('failed').relative_to(FOLDER)}: {tail(piece.log('failed'), 1)}")
        return UNFINISHED if left else FAILED if failed else 0


def tail(log: Path, lines: int = 30) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-lines:])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all unless given")
    parser.add_argument("--seconds", type=float, default=540, help="stop after so long (default: %(default)s)")
    parser.add_argument("--again", action="store_true", help="first forget the results of the parts")
    parser.add_argument("--only", nargs="+", default=[], metavar="OP", help="leave out the other operators")
    parser.add_argument("--kernels", type=int, default=400, help="how many random kernels (default: %(default)s)")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes at a time")
    parser.add_argument("--stand-in", action="store_true", help="rehearse without a GPU, and time only tiny cases")
    arguments = parser.parse_args()
    driver = Driver(arguments)
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    if unknown := set(arguments.only) - set(driver.operators(driver.cases)):
        parser.error(f"there is no operator {unknown.pop()}")
    RESULTS.mkdir(exist_ok=True)
    parts = [part for part in PARTS if part in (arguments.parts or PARTS)]
    for part in parts if arguments.again else []:
        for piece in driver.pieces(part) if part != "build" else []:
            for outcome in ("passed", "failed"):
                piece.log(outcome).unlink(missing_ok=True)
    status = driver.build() if "build" in parts else 0
    if status == 0:
        status = max((driver.check(part) for part in parts if part != "build"), default=0)
    if status == UNFINISHED:
        print("Time is up. Run it again, without --again, to go on.")
    return status


if __name__ == "__main__":
    sys.exit(main())
