"""Past each stated limit, the refusal names it, and comes within a cap on memory and time."""

import resource
from pathlib import Path

import pytest
from program import needs_plain_build, settings, under_limits

pytestmark = needs_plain_build
CAPS = {resource.RLIMIT_AS: 2 << 30, resource.RLIMIT_CPU: 10}


def refusal(*arguments):
    run = under_limits(CAPS, *arguments)
    assert run.returncode == 2, run.stderr
    return run.stderr


def large_sorts(count):
    side = 1 << 28
    lines = [
        "input @x : int64[8]",
        "output @y : int64[8]",
        f"%t = load @x[0] [{side}] clipped : int64<{side}>",
    ]
    lines += [f"%a{i} = add %t, {i} : int64<{side}> %s{i} = sort %a{i} axis 0 : int64<{side}>" for i in range(count)]
    return "\n".join(lines + [f"store %s{i} to @y[0]" for i in range(count)])


BODIES = {
    "the most is 8": lambda: "input @x : float32[1, 1, 1, 1, 1, 1, 1, 1, 1]",
    "at most 2^28 elements": lambda: "%a = broadcast 1, 1, 1 : int64<16384x16385>",
    "of scratch, but the most is 8192": lambda: large_sorts(5),
    "nest more than 64": lambda: "if true {" * 1_000_000,
    "at most 1000000 values": lambda: "".join(f"%{i} = add {i}, 1 : int64\n" for i in range(1_100_000)),
    "at most 1000000 operations": lambda: 'check "" true\n' * 3_000_000,
    "at most 1000000 items": lambda: "%a = concat " + "1, " * 3_000_000,
}


@pytest.mark.parametrize("limit", BODIES)
def test_a_kernel(limit):
    Path("kernel").write_text(f"kernel @large {{\n{BODIES[limit]()}\n}}")
    message = refusal("compile", "kernel", "--emit", "asm")
    assert limit in message
    assert "kernel:" in message


def test_a_file_of_ir_text():
    with Path("kernel").open("wb") as file:
        file.truncate(1 << 36)
    assert "at most 256 MiB" in refusal("run", "kernel")


def test_a_tensor():
    assert "too large" in refusal("run", "neg", *settings(shape="4294967296x4294967296"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: " + "[" * 100_000, "deep"),
        ("a0: &a0 [1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60)), "config.yaml"),
        (
            f"patterns:\n  p: &p {{iterators: {{M: {list(range(1, 50_000))}}}, inputs: ['(M)'], outputs: ['(M)']}}\n"
            + "".join(f"  p{i}: *p\n" for i in range(50_000)),
            "with its aliases written out",
        ),
    ],
    ids=["nested", "doubling", "repeating"],
)
def test_a_grid_config(text, cause):
    Path("config.yaml").write_text(text)
    assert cause in refusal("grid", "config.yaml")
