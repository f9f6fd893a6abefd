"""A quick share of scripts/mutate: each operator's smallest case."""

import pytest

from examples import OPERATORS

pytest.importorskip("torch")

from mutation.cases import CASES
from mutation.families import EDITS
from mutation.survey import LEAST_SHARE_CAUGHT, Survey
from mutation.trial import SOURCE, Trial


def test_every_edit_finds_its_text():
    assert [mistake.name for _, mistake, _ in EDITS if mistake.edit[0] not in SOURCE] == []


def test_compare_passes_honest_kernels_and_fails_mistaken_ones(tmp_path):
    smallest = {case.split()[0]: case for case in reversed(CASES)}
    assert set(smallest) == set(OPERATORS)
    survey = Survey()
    for case in smallest.values():
        survey.add(Trial(case, tmp_path))
    assert survey.wronged == []
    assert survey.planted > 15 * len(OPERATORS)
    assert survey.share_caught >= LEAST_SHARE_CAUGHT, survey.survivors
