"""`explain --target`: a chip's buffers by source line, its cores, and the roofline."""

from pathlib import Path
from xml.etree import ElementTree

import pytest
from program import kernwright, kernwright_json, settings

TILE, POINTERS = "tensor<65536xf32>", "tensor<65536x!tt.ptr<f32>>"
FILE = "a<b>&.py"
ADD = f"""tt.func public @add(%x: !tt.ptr<f32>, %y: !tt.ptr<f32>) {{
  %at = tt.make_range {{end = 65536 : i32, start = 0 : i32}} : tensor<65536xi32> loc("{FILE}":2:0)
  %0 = tt.splat %x : !tt.ptr<f32> -> {POINTERS} loc("{FILE}":3:0)
  %1 = tt.addptr %0, %at : {POINTERS}, tensor<65536xi32> loc("{FILE}":3:0)
  %left = tt.load %1 : {POINTERS} loc("{FILE}":3:0)
  %2 = tt.splat %y : !tt.ptr<f32> -> {POINTERS} loc("{FILE}":4:0)
  %3 = tt.addptr %2, %at : {POINTERS}, tensor<65536xi32> loc("{FILE}":4:0)
  %right = tt.load %3 : {POINTERS} loc("{FILE}":4:0)
  %total = arith.addf %left, %right : {TILE} loc("{FILE}":5:0)
  tt.store %3, %total : {POINTERS} loc("{FILE}":6:0)
  tt.return
}}
"""


def explain(op, target="Ascend910B2", **values):
    return kernwright_json("explain", op, "--target", target, *settings(**values))


def test_ttir_is_shown_as_written_and_as_fitted():
    Path("add.ttir").write_text(ADD)
    written, fitted = explain("add.ttir", **{"grid.x": 5})["kernels"]
    ub = written["buffers"][0]
    assert (written["fitted"], written["cores_used"], ub["bytes"], ub["capacity"]) == (False, 5, 2 * 4 * 65536, 196_608)
    by_line = [(it["line"], it["added_bytes"], it["live_bytes"]) for it in ub["lines"]]
    assert by_line == [(3, 262_144, 262_144), (4, 262_144, 524_288), (5, 0, 524_288)]
    assert fitted["fitted"]
    assert 196_608 / 4 < fitted["buffers"][0]["doubled_bytes"] <= 196_608
    assert explain("add.ttir")["kernels"][0]["cores_used"] is None


def test_the_table_and_the_picture_name_the_authors_lines():
    Path("add.ttir").write_text(ADD)
    text = kernwright("explain", "add.ttir", "--target", "910B1", "--svg", "add.svg")
    assert "UB: 524,288 of 196,608 bytes. It overflows." in text
    assert f"262,144  {FILE}:3: load of x in `left`" in text
    boxes = {
        it[0].text: it.attrib for it in ElementTree.parse("add.svg").getroot() if it.tag.endswith("rect") and len(it)
    }
    left, right = (
        boxes[f"{FILE}:{what}, float32<65536>, 262144 bytes"]
        for what in ("3: load of x in `left`", "4: load of y in `right`")
    )
    assert float(right["y"]) + float(right["height"]) == pytest.approx(float(left["y"]))
    assert float(left["x"]) < float(right["x"])


@pytest.mark.parametrize(("rows", "cores"), [(1, 1), (4096, 48)])
def test_an_operator_fits_and_is_bound_by_memory(rows, cores):
    report = explain("rms_norm", t=rows, d=7168, dtype="bfloat16")
    [kernel] = report["kernels"]
    assert (kernel["core_kind"], kernel["cores_used"], kernel["hazards"]) == ("vector", cores, [])
    assert all(it["doubled_bytes"] <= it["capacity"] for it in kernel["buffers"])
    assert report["roofline_us"] == pytest.approx(1e6 * (2 * rows + 1) * 7168 * 2 / (1.6 * 2**40), rel=0.01)


def test_a_matmul_is_bound_by_the_cube_cores():
    report = explain("matmul", m=4096, n=4096, k=4096, dtype="float16")
    [kernel] = report["kernels"]
    assert (kernel["core_kind"], kernel["cores_used"]) == ("cube", 24)
    assert all(it["bytes"] > 0 for it in kernel["buffers"] if it["memory"] != "ub")
    assert report["roofline_us"] == pytest.approx(1e6 * 2 * 4096**3 / 353.9e12, rel=0.01)


def test_a_bandwidth_that_is_not_published_is_not_guessed():
    assert explain("rms_norm", "Ascend910B1")["roofline_us"] is None
    assert "no time is known; the bandwidth for" in kernwright("explain", "rms_norm", "--target", "Ascend910B1")


def test_a_gpu_has_shared_memory_and_registers():
    [kernel] = explain("matmul", "sm_80", m=1024, n=1024, k=1024, dtype="float16")["kernels"]
    shared, registers = kernel["buffers"]
    assert (shared["memory"], shared["capacity"], registers["memory"]) == ("shared", 163 * 1024, "registers")
    assert 0 < 3 * shared["bytes"] == shared["doubled_bytes"] <= shared["capacity"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--target", "Ascend1"], "Ascend1"),
        (["--svg", "a.svg"], "--target"),
        (["--target=910B1", "--isa=avx2"], "--isa"),
    ],
)
def test_bad_flags_are_refused(flags, words):
    assert words in kernwright("explain", "rms_norm", *flags, status=2)
