"""What the verifier and the passes refuse in a scheduled kernel. Each case spoils a good kernel in one place."""

from pathlib import Path

import pytest
from program import kernwright

GOOD = """scheduled kernel @good {
  scalar %n : int64
  output @y : int32[16]
  buffer #0 : int32 in launch at 0 bytes 64 strides [1]
  buffer #1 : int32 in launch at 64 bytes 64 strides [1]
  buffer #2 : int32 in launch at 128 bytes 64 strides [1]
  buffer #3 : int32 in launch at 192 bytes 64 strides [1]
  %step = iota 16 : int32<16> in #0
  %start = scan add %step axis 0 : int32<16> in #1
  %last = for %i in 0 to %n step 1 carry %now = %start : int32<16> in #1 {
    %next = add %now, %step : int32<16> in #1
    %sorted = sort %next axis 0 : int32<16> in #2 work #3
    store %sorted to @y[0]
    yield %next
  }
  store %last to @y[0]
}
"""


def opt(text, *options, status=2):
    Path("k.kw").write_text(text)
    return kernwright("opt", "k.kw", *options, status=status)


def spoilt(right, wrong):
    assert GOOD.count(right) == 1
    return GOOD.replace(right, wrong)


def test_buffers_may_overlap_in_different_memories():
    assert "in thread at 0" in opt(spoilt("launch at 64", "thread at 0"), status=0)


@pytest.mark.parametrize(
    ("right", "wrong", "error"),
    [
        ("at 64", "at 63", "k.kw:9: buffers #0 and #1 overlap in launch, but both are live"),
        # Only the next iteration reads the tile that this overwrites.
        ("at 128", "at 0", "k.kw:11: buffers #0 and #2 overlap in launch, but both are live"),
        ("at 192", "at 128", "k.kw:12: buffers #3 and #2 overlap in launch, but both are live"),
        ("at 192", "at 64", "k.kw:12: buffers #1 and #3 overlap in launch, but both are live"),
        ("in #2 work", "in #0 work", "k.kw:11: a tile is read from buffer #0 after another has taken its place"),
        ("%step : int32<16> in #1", "%step : int32<16> in #3", "k.kw:12: a tile is read from buffer #3 after"),
        ("axis 0 : int32<16> in #1", "axis 0 : int32<16> in #2", "k.kw:10: a tile that enters or leaves a block must"),
        ("%step : int32<16> in #1", "%step : int32<16>", "k.kw:10: a tile that enters or leaves a block must be st"),
        ("at 0 bytes 64", "at 0 bytes 60", "k.kw:8: int32<16> does not fit buffer #0"),
        ("#0 : int32", "#0 : float32", "k.kw:8: int32<16> does not fit buffer #0"),
        ("work #3", "work #4", "k.kw:12: buffer #4 is not declared"),
        ("in #2 work #3", "", "k.kw:12: this operation cannot be fused"),
        ("in #0", "stored", "k.kw:8: a stored tile needs a buffer"),
        ("in #0", "in #0 along 1", "k.kw:8: the tile has no such axis"),
        ("in #0", "in #0 pipeline(k 8 stages 2)", "k.kw:8: only a matmul has a blocking or a pipeline"),
        ("at 64", "at -64", "k.kw:5: expected a number from 0"),
    ],
)
def test_the_verifier_names_the_cause_and_the_line(right, wrong, error):
    assert error in opt(spoilt(right, wrong))


def test_a_buffer_that_cannot_spill_must_fit():
    text = spoilt("launch at 192 bytes 64 strides [1]", "shared bytes 200000 pinned")
    error = opt(text, "--isa", "sm_89", "--pass", "allocate")
    assert "needs 200000 bytes of shared memory, but sm_89 has 101376" in error


def test_a_pass_names_the_one_that_must_come_before_it():
    assert "k.kw:1: `fuse` must run first" in opt("lowered kernel @k {}", "--isa", "avx2", "--pass", "choose_layouts")
