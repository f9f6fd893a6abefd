"""Which honest kernels `compare` fails, and which mistakes it passes."""

import argparse
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import torch

from mutation.cases import CASES
from mutation.families import own_mistakes
from mutation.general import general_mistakes
from mutation.honest import honest_variants
from mutation.trial import Trial

LEAST_SHARE_CAUGHT = 0.98


@dataclass
class Survey:
    honest: int = 0
    wronged: list = field(default_factory=list)
    planted: int = 0
    survivors: list = field(default_factory=list)

    def add(self, trial):
        for variant in honest_variants(trial):
            results = trial.results(variant)
            if not variant.arithmetic or variant.arithmetic.struck:
                self.honest += 1
                if not (verdict := trial.compare(results)):
                    self.wronged.append(f"{trial.case}: {variant.name}\n{verdict}")
        for mistake in [*general_mistakes(trial), *own_mistakes(trial)]:
            if (results := results_with(trial, mistake)) is not None:
                self.planted += 1
                if trial.compare(results):
                    self.survivors.append(f"{trial.case}: {mistake.name}")

    @property
    def share_caught(self):
        return 1 - len(self.survivors) / self.planted


def results_with(trial, mistake):
    """None if the mistake has no place in this kernel, or needs no comparing since the shapes give it away."""
    try:
        results = trial.results(mistake)
    except (RuntimeError, IndexError, KeyError, ValueError):
        if mistake.arguments is None:
            raise
        return None
    if mistake.arithmetic and not mistake.arithmetic.struck:
        return None
    fits = {name: x.shape for name, x in results.items()} == {name: x.shape for name, x in trial.wanted.items()}
    return results if fits else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", help="all unless given")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--case", action="append", help="an operator and its settings, in place of the usual cases")
    flags = parser.parse_args()
    cases = flags.case or [case for case in CASES if case.split()[0] in flags.operators or not flags.operators]
    if not cases:
        parser.error("no such operator")
    torch.set_num_threads(1)
    survey = Survey()
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            survey.add(Trial(case, Path(folder), flags.seed))
    print(*(f"failed, though honest: {line}" for line in survey.wronged), sep="\n")
    print(*(f"survived: {line}" for line in survey.survivors), sep="\n")
    print(f"{len({case.split()[0] for case in cases})} operators, {len(cases)} cases")
    print(f"passed {survey.honest - len(survey.wronged)} of {survey.honest} honest results")
    print(f"caught {survey.planted - len(survey.survivors)} of {survey.planted} mistakes: {survey.share_caught:.2%}")
    sys.exit(bool(survey.wronged) or survey.share_caught < LEAST_SHARE_CAUGHT)


if __name__ == "__main__":
    main()
