"""Each pass has a file of cases here, PASS.kw, that are IR text before and after it.

A line `// -----` starts a case. In a case, `// opt: ...` gives the options for `kernwright opt`, if they are not
`--isa avx2 --pass PASS`. The input ends at `// =>`, and the output follows, without source locations; or it ends at
`// => unchanged`. With KERNWRIGHT_UPDATE_EXPECTED=1 the test writes the outputs, for you to read in `git diff`.
"""

import os
import re
from pathlib import Path

import pytest
from program import kernwright

FILES = sorted(Path(__file__).parent.glob("*.kw"))
CASE = "// -----\n"


def opt(text, *options, status=0):
    Path("case.kw").write_text(text)
    return kernwright("opt", "case.kw", *options, status=status)


def without_locations(text):
    return re.sub(r'  at ("[^"]*":)?\d+', "", text)


def with_actual_output(case, name):
    before = case[: case.index("// =>")]
    stated = re.search(r"^// opt: (.*)", before, re.MULTILINE)
    after = opt(before, *(stated[1].split() if stated else ["--isa", "avx2", "--pass", name]))
    return before + ("// => unchanged\n" if after == opt(before) else "// =>\n" + without_locations(after))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_the_pass_gives_the_expected_text(path):
    head, *cases = path.read_text().split(CASE)
    actual = head + "\n".join(CASE + with_actual_output(case, path.stem) for case in cases)
    if os.environ.get("KERNWRIGHT_UPDATE_EXPECTED") == "1":
        path.write_text(actual)
    assert actual == path.read_text()
    assert "// =>\n" in actual, "no case makes the pass fire"


def test_every_pass_of_every_back_end_has_a_file():
    listed = {line.split()[1] for line in kernwright("opt", "--list").splitlines()}
    assert listed == {path.stem for path in FILES}


def test_a_pass_refuses_a_kernel_of_the_wrong_stage():
    assert "case.kw:1: split takes a kernel that is lowered" in opt("kernel @k {}", "--pass", "split", status=2)
    assert "not lowered yet" in opt("lowered kernel @k {}", "--pass", "lower_extents", status=2)
    assert "has no pass `unroll`" in opt("kernel @k {}", "--pass", "unroll", status=2)


@pytest.mark.parametrize("isa", ["avx2", "avx512", "amx", "neon", "sm_90"])
def test_every_operator_parses_back_once_lowered(isa):
    operators = [line.split()[0] for line in kernwright("ops").splitlines()]
    assert "matmul" in operators
    text = "".join(kernwright("compile", name, "--isa", isa, "--emit", "lowered") for name in operators)
    assert opt(text) == text


def test_a_lowered_kernel_is_never_run():
    Path("k.kw").write_text(kernwright("compile", "softmax", "--emit", "lowered"))
    for command in (["run", "k.kw"], ["compile", "k.kw", "--emit", "object"]):
        assert "k.kw:1: this kernel is lowered" in kernwright(*command, status=2)
