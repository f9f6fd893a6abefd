"""Code for AMX releases the tile registers on every path out of a function, or Linux would save them at each switch."""

import re
from pathlib import Path

import pytest
from program import kernwright

RELEASE = "call void @llvm.x86.tilerelease()"

# The check and the loop's poll for interruption both return early, between matmuls.
EARLY_EXITS = """kernel @early_exits {
  size %n
  scalar %ok : bool
  input @x : bfloat16[%n, 64]
  output @y : float32[%n, 64]
  %b = load @x[0, 0] [64, 64] exact : bfloat16<64x64>
  %first = matmul %b, %b : float32<64x64>
  store %first to @y[0, 0]
  check "not ok" %ok
  parallel %i in 0 to %n step 64 {
    %a = load @x[%i, 0] [64, 64] clipped : bfloat16<64x64>
    %c = matmul %a, %b : float32<64x64>
    store %c to @y[%i, 0]
  }
}
"""


def returns_unreleased(llvm):
    """Whether any path through a function's blocks leads from ldtilecfg to a return without passing tilerelease."""
    for body in re.findall(r"^define .*?\{\n(.*?)^\}", llvm, re.MULTILINE | re.DOTALL):
        entry, *rest = re.split(r"^([\w.]+):.*\n", body, flags=re.MULTILINE)
        blocks = {"": entry, **dict(zip(rest[::2], rest[1::2], strict=True))}
        waiting = [(name, False) for name in blocks]
        seen = set(waiting)
        while waiting:
            name, is_configured = waiting.pop()
            for event in re.findall(r"ldtilecfg|tilerelease|^ +ret ", blocks[name], re.MULTILINE):
                if event.strip() == "ret" and is_configured:
                    return True
                is_configured = event == "ldtilecfg"
            following = {(label, is_configured) for label in re.findall(r"label %([\w.]+)", blocks[name])} - seen
            seen |= following
            waiting += following
    return False


@pytest.mark.parametrize("kernel", ["k.kw", "matmul", "selected_attention"])
def test_every_path_out_releases_the_tiles(kernel):
    Path("k.kw").write_text(EARLY_EXITS)
    settings = ["--set", "dtype=bfloat16"] if kernel == "matmul" else []
    llvm = kernwright("compile", kernel, *settings, "--isa", "amx", "--emit", "llvm")
    assert RELEASE in llvm
    assert not returns_unreleased(llvm)
    # The search does notice a missing release.
    assert returns_unreleased(llvm.replace(RELEASE, ""))


def test_one_missing_release_is_noticed_although_others_follow():
    Path("k.kw").write_text(EARLY_EXITS)
    llvm = kernwright("compile", "k.kw", "--isa", "amx", "--emit", "llvm")
    assert llvm.count(RELEASE) > 1
    assert returns_unreleased(llvm.replace(RELEASE, "", 1))
