"""How the library's operators scale with cores and with size, how long they compile, and what tuning gains."""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from typing import Any

from bench.command import PROGRAM, as_flags, reply
from bench.ops.library_cases import cases

MANY_CORES = 64


def best_run(op: str, settings: str, *flags: object) -> dict[str, Any]:
    run: dict[str, Any] = reply("bench", op, settings, "--seconds", 0.3, *flags)[0]
    return run


def cores(chosen: list[str]) -> None:
    print("| operator | one core, µs | two | ratio | share of the roofline on two | bound by |\n" + "|---" * 6 + "|")
    for op, settings in cases(1024, chosen):
        one, two = (best_run(op, settings, "--threads", threads) for threads in (1, 2))
        print(
            f"| {op} | {one['best_us']:.0f} | {two['best_us']:.0f} | {one['best_us'] / two['best_us']:.2f} "
            f"| {two['roofline_us'] / two['best_us']:.0%} | {two['bound']} |",
            flush=True,
        )


def take_turns_on(core: int) -> None:
    """Takes about half of a core, in turns that are short beside a task."""
    os.sched_setaffinity(0, {core})
    while True:
        end = time.perf_counter() + 1e-4
        while time.perf_counter() < end:
            pass
        time.sleep(5e-5)


def uneven(chosen: list[str]) -> None:
    """Two cores, of which another process slows one. At best their rates add up."""
    cores = os.sched_getaffinity(0)
    quick, slow = sorted(cores)[:2]
    neighbour = multiprocessing.Process(target=take_turns_on, args=(slow,), daemon=True)
    neighbour.start()
    print("| operator | the quick core, µs | the slow one | both | share of their summed rates |\n" + "|---" * 5 + "|")
    for op, settings in cases(256, chosen):
        times = []
        for used in ({quick}, {slow}, {quick, slow}):
            os.sched_setaffinity(0, used)
            # `bench` would take off the time in which a thread waited for its core.
            times.append(1e3 * reply("run", op, settings, "--threads", len(used), "--repeat", 15)["median_ms"])
        share = 1 / times[2] / (1 / times[0] + 1 / times[1])
        print(f"| {op} | {times[0]:.0f} | {times[1]:.0f} | {times[2]:.0f} | {share:.0%} |", flush=True)
    os.sched_setaffinity(0, cores)
    neighbour.terminate()


def tasks(chosen: list[str]) -> None:
    """If tasks are alike, the cores are busy for all of each round of them but the last."""
    print(f"| operator | tasks in the longest launch | share of {MANY_CORES} cores kept busy |\n" + "|---" * 3 + "|")
    for op, settings in cases(1024, chosen):
        launches = reply("explain", op, settings, "--threads", MANY_CORES)["launches"]
        count = max((loop["tasks"] for loop in max(launches, key=lambda x: x["median_us"])["loops"]), default=1)
        print(f"| {op} | {count} | {count / (-(-count // MANY_CORES) * MANY_CORES):.0%} |", flush=True)


def cold_run(op: str, settings: str) -> tuple[dict[str, Any], int]:
    """With an empty cache. Also gives the most memory that the process held."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile() as out:
        arguments = [*PROGRAM, "run", op, *as_flags(settings), "--repeat", "1", "--json"]
        with subprocess.Popen(arguments, stdout=out, env=os.environ | {"KERNWRIGHT_CACHE_DIR": cache}) as process:
            usage = os.wait4(process.pid, 0)[2]
        out.seek(0)
        return json.load(out), usage.ru_maxrss * 1024


def growth(chosen: list[str]) -> None:
    print("| operator | work grows | time grows | traffic grows, MB | memory grows, MB |\n" + "|---" * 5 + "|")
    compile_times = []
    for (op, small), (_, large) in zip(cases(128, chosen), cases(1280, chosen), strict=True):
        (first, held), (second, held_then) = cold_run(op, small), cold_run(op, large)
        work = max(second[key] / first[key] for key in ("flops", "bytes") if first[key])
        longer = best_run(op, large)["best_us"] / best_run(op, small)["best_us"]
        traffic, memory = (second["bytes"] - first["bytes"]) / 1e6, (held_then - held) / 1e6
        print(f"| {op} | {work:.1f} | {longer:.1f} | {traffic:.0f} | {memory:.0f} |", flush=True)
        compile_times.append(second["compile_ms"])
    print(f"Compiling takes {statistics.median(compile_times):.0f} ms at the median, {max(compile_times):.0f} at most.")


def tuning(chosen: list[str]) -> None:
    print("| operator | usual, µs | tuned | ratio | choices |\n" + "|---" * 5 + "|")
    ratios = []
    for op, settings in cases(256, chosen):
        launches = reply("tune", op, settings)
        usual, tuned = (sum(launch[key] for launch in launches) for key in ("usual_us", "tuned_us"))
        ratios.append(usual / tuned)
        choices = "; ".join(launch["choices"] for launch in launches if launch["choices"])
        print(f"| {op} | {usual:.0f} | {tuned:.0f} | {usual / tuned:.2f} | {choices} |", flush=True)
    print(f"The usual code takes {statistics.geometric_mean(ratios):.3f} times as long, in geometric mean.")


def main() -> None:
    parts = {part.__name__: part for part in (cores, uneven, tasks, growth, tuning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("operators", nargs="*", help="all unless given")
    arguments = parser.parse_args()
    parts[arguments.part](arguments.operators)


if __name__ == "__main__":
    main()
