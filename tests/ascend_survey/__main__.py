"""Emits Triton for every subject, and prints a line for each and then the totals. The status is 1 if a result is wrong.

judge   Has Huawei's compiler judge each at its default sizes: for an A2 chip, for a 950, and in its older version.
        Stock Triton compiles each for a GPU.
run     Runs each at odd sizes in Triton's interpreter and on our back end, as compiled for those and for other sizes.
linalg  Runs what the front half of Huawei's compiler makes of each, at odd sizes.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

from ..triton_corpus.isolation import isolated
from . import runners, subjects

A2, A5, GPU = "Ascend910B1", "Ascend950PR_9579", "sm_90"
JUDGES = ["a2", "950", "older", GPU]
ENVIRONMENT = subjects.PROGRAM.parent.parent / "ascend-compiler"
REFUSAL = "compile it again"


def show(subject, what, outcome):
    print(f"{subject.name} [{what}]: {' '.join(outcome.split())[:400]}", flush=True)


def folder_for(subject, options):
    folder = options.out / re.sub(r"[^\w=.-]+", "_", subject.name)[:200]
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def emit(subject, target, path):
    subject.emit(target, path)


def describe(verdicts):
    """A line, and the grades that a module earns."""
    faults = [f"{each['kernel']}: {each['cause']}" for each in verdicts if not each["accepted"]]
    dropped, loops, single = (
        sum(each[key] for each in verdicts) for key in ("dropped_masks", "scalar_loops", "lost_double_buffers")
    )
    counts = {"dropped masks": dropped, "scalar loops": loops, "without double buffers": single}
    line = ", ".join([f"REFUSED {faults[0]}" if faults else "accepted", *(f"{n} {x}" for x, n in counts.items() if n)])
    is_fast = not (faults or loops or single)
    return line, {"accepted": not faults, "with a dropped mask": dropped, "doubled, without scalar loops": is_fast}


def judge(chosen, options, totals):
    judges = {"a2": [A2], "950": [A5], "older": [A2, "--programs", options.older], GPU: [GPU]}
    for subject in chosen:
        folder = folder_for(subject, options)
        for label in options.judges:
            target, *flags = *judges[label], "--seconds", options.seconds
            python = sys.executable if target == GPU else options.python
            path = folder / f"{target}.py"
            error = None if path.exists() else isolated(emit, subject, target, path)[1]
            if error:
                line, grades = f"NOT EMITTED {error}", {}
            else:
                line, grades = describe(runners.verdicts(python, [path], target, *flags)[str(path)])
            show(subject, label, line)
            totals[label].update(["modules", *(grade for grade, earned in grades.items() if earned)])


def mistakes(subject, runner, path, folder):
    return subject.mistakes(runner(path), folder)


def outcome_of(subject, runner, path, folder):
    found, error = isolated(mistakes, subject, runner, path, folder)
    if error and REFUSAL in error:
        return "not taken", error
    if error and runners.DoesNotBuildError.__name__ in error:
        return "not built", error
    return ("FAILED", error) if error else ("WRONG", found[0]) if found else ("right", "")


def with_other_sizes(subject, runner, folder, target):
    """The first module that was compiled for other sizes, and takes these."""
    for number, other in enumerate(subject.others()):
        path = folder / f"other{number}.py"
        # Not every choice of sizes suits the operator.
        if path.exists() or not isolated(emit, other, target, path)[1]:
            grade, detail = outcome_of(subject, runner, path, folder)
            if grade != "not taken":
                return grade, f"as compiled for `{other.name}` {detail}"
    return "not taken", ""


def run(chosen, ways, options, totals, other_sizes):
    for subject in chosen:
        folder = folder_for(subject, options)
        error = isolated(subject.prepare, options.target, folder)[1]
        for way, runner in ways.items():
            outcomes = {way: ("FAILED", error) if error else outcome_of(subject, runner, folder / "kernels.py", folder)}
            if other_sizes and subject.others() and not error:
                outcomes[f"{way}, other sizes"] = with_other_sizes(subject, runner, folder, options.target)
            for what, (grade, detail) in outcomes.items():
                show(subject, what, f"{grade} {detail}")
                totals[what].update(["modules", grade])


def parse():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="judge, run or linalg; all unless given")
    parser.add_argument("--only", default="", metavar="REGEX", help="only the subjects whose name and settings match")
    parser.add_argument("--out", type=Path, default=Path(tempfile.gettempdir()) / "ascend-survey", help="for modules")
    parser.add_argument("--judges", nargs="+", default=JUDGES, choices=JUDGES)
    parser.add_argument("--ways", nargs="+", default=["interpreter", "backend"], choices=["interpreter", "backend"])
    parser.add_argument("--target", default=A2, help="of the modules that are run")
    parser.add_argument("--every-case", action="store_true", help="run all of operator_cases.py, not one of each")
    parser.add_argument("--own-sizes", action="store_true", help="leave out modules that are compiled for other sizes")
    parser.add_argument("--seconds", default="300", help="the time limit for judging one kernel")
    parser.add_argument("--python", default=os.environ.get("KERNWRIGHT_COMPILER_PYTHON") or ENVIRONMENT / "bin/python")
    parser.add_argument("--older", default=ENVIRONMENT / "older/ascendnpuir/bin", help="the older compiler's programs")
    options = parser.parse_args()
    if unknown := set(options.parts) - {"judge", "run", "linalg"}:
        parser.error(f"there is no part {unknown.pop()}")
    options.out = options.out.resolve()
    return options


def main():
    options = parse()
    parts, totals = options.parts or ["judge", "run", "linalg"], defaultdict(Counter)

    def chosen(every):
        return [subject for subject in every if re.search(options.only, subject.name)]

    if "judge" in parts:
        judge(chosen(subjects.at_default_sizes()), options, totals)
    odd = chosen(subjects.at_odd_sizes(options.every_case))
    if "run" in parts:
        ways = {"interpreter": runners.in_interpreter, "backend": runners.on_our_backend}
        run(odd, {way: ways[way] for way in options.ways}, options, totals, not options.own_sizes)
    if "linalg" in parts:
        linalg = partial(runners.as_huaweis_linalg, python=options.python, target=options.target)
        run(odd, {"linalg": linalg}, options, totals, other_sizes=False)
    for what, counts in totals.items():
        modules = counts.pop("modules")
        shares = (f"{count} {grade} ({count / modules:.1%})" for grade, count in counts.most_common())
        print(f"{what}: of {modules} modules, {', '.join(shares) or 'none is accepted'}")
    return int(any(counts["WRONG"] + counts["FAILED"] + counts["with a dropped mask"] for counts in totals.values()))


sys.exit(main())
