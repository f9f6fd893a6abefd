"""kernwright plan and targets, against Huawei's planners' own results and a C compiler."""

import json
import struct
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from program import kernwright, kernwright_json, load, settings, shared_file
from safetensors.numpy import save_file

QUANT = ["plan", "block_quant", "--target", "Ascend950PR_9579", *settings(shape="1280x1280", row_block_size=128)]
ROWS = ["plan", "block_quant", "--target", "910b3", *settings(shape="43x1000", dst_type="int8", min_scale=0.1)]
CAT = ["plan", "chunk_cat", "--target", "Ascend910B1", *settings(shapes="2*70x33;9", num_chunks=4, out_dtype="float32")]


@pytest.mark.parametrize("op", ["block_quant", "chunk_cat"])
def test_every_published_case(op):
    cases = json.loads(shared_file(f"cases/tiling-{op.replace('_', '-')}.json").read_text())["cases"]
    assert len(cases) > 40
    for case in cases:
        Path("request.json").write_text(json.dumps(case["input"]))
        command = ["plan", op, "--request", "request.json"]
        if "error" in case:
            assert f"`{case['error']}`" in kernwright(*command, status=2), case["id"]
            continue
        got = kernwright_json(*command)
        for name, wanted in case["expect"].items():
            if isinstance(wanted, list):
                assert got[name] + [0] * (50 - len(got[name])) == wanted + [0] * (50 - len(wanted)), case["id"]
            else:
                assert got[name] == (float(np.float32(wanted)) if isinstance(wanted, float) else wanted), case["id"]
        assert kernwright_json(*command, "--rule", "best")["summary"]["busiest"] <= got["summary"]["busiest"]


@pytest.mark.parametrize(
    ("command", "name", "layout"),
    [(ROWS, "DynamicBlockQuantTilingData", "4qf4qf22q150q"), (CAT, "ChunkCatTilingData", "3?15q")],
)
def test_the_packed_record_is_the_headers_struct(command, name, layout):
    kernwright(*command, "--emit", "bin", "--out", "record.bin")
    kernwright(*command, "--emit", "header", "--out", "record.h")
    Path("main.c").write_text(
        f'#include <stdio.h>\n#include "record.h"\nint main(void) {{ fwrite(&k{name}, sizeof k{name}, 1, stdout); }}'
    )
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", "main.c", "-o", "main"], check=True)
    packed = Path("record.bin").read_bytes()
    assert subprocess.run(["./main"], capture_output=True, check=True).stdout == packed
    fields = kernwright_json(*command)
    scalars = [value for value in fields.values() if not isinstance(value, list | dict)][:18]
    assert list(struct.unpack(layout, packed)[:18]) == scalars
    assert kernwright_json(*command, "--record", "record.bin") == fields


def test_the_drawing_has_each_cores_share():
    svg = ElementTree.fromstring(kernwright(*QUANT, "--rule", "best", "--emit", "svg"))
    titles = [title.text for title in svg.iter("{http://www.w3.org/2000/svg}title")]
    assert len(titles) == 50
    assert titles[6] == "core 6: 1 x 2 from row 1, column 2"


@pytest.mark.parametrize("command", [QUANT, ROWS, CAT])
def test_a_plan_can_be_executed(command):
    assert "executed, and it gives the operator's result" in kernwright(*command, "--execute")


def test_a_users_record_with_a_gap_fails():
    Path("mine.json").write_text(json.dumps(kernwright_json(*ROWS) | {"perCoreRowNum": 0}))
    assert "gap: no core takes block rows 0 to 39" in kernwright(*ROWS, "--record", "mine.json", "--execute", status=1)
    Path("short.bin").write_bytes(bytes(1448))
    assert "short.bin: the record has 1448 bytes" in kernwright(*ROWS, "--record", "short.bin", status=2)


def test_targets_as_data():
    targets = {target["name"]: target for target in kernwright_json("targets")}
    assert (targets["Ascend910B4"]["vector_cores"], targets["Ascend910B4"]["ub_bytes"]) == (40, 196352)
    assert targets["host"]["vector_cores"] >= 1
    Path("copy.json").write_text(json.dumps(targets["Ascend950DT_9591"]))
    assert kernwright_json("targets", "copy.json") == targets["Ascend950DT_9591"]
    Path("half.json").write_text('{"base": "Ascend950PR_9589", "vector_cores": 32}')
    plan = kernwright_json("plan", "block_quant", "--target", "half.json")
    assert (plan["totalCoreNum"], plan["ubSize"]) == (32, 253952)
    for text, cause in {
        '{"base": "910B1", "cores": 8}': "a target has no `cores`",
        '{"family": "a2", "vector_cores": 8}': "`ub_bytes` must be",
        '{"family": "a2", "vector_cores": 51, "ub_bytes": 196352}': "at most 50 for the family a2",
    }.items():
        Path("bad.json").write_text(text)
        assert cause in kernwright("plan", "block_quant", "--target", "bad.json", "--set", "dst_type=int8", status=2)


@pytest.mark.parametrize("shape", ["0x128", "4x-1", f"{2**40}x{2**40}", "128"])
def test_bad_shapes_are_refused(shape):
    for command in (["plan", "block_quant", "--target", "host"], ["run", "block_quant"]):
        assert "`shape` must be" in kernwright(*command, "--set", f"shape={shape}", status=2)


def test_chunk_cat_from_file_to_file():
    inputs = {f"x{i}": np.arange(2 * i + 2, dtype=np.float16).reshape(2, -1) for i in range(12)}
    save_file(inputs, "in.safetensors")
    run = ["run", "chunk_cat", "--inputs", "in.safetensors", "--outputs", "out.safetensors"]
    kernwright(*run, *settings(dim=1, num_chunks=3, out_dtype="float32"), "--check")
    padded = [np.pad(x, [(0, 0), (0, -x.shape[1] % 3)]).reshape(2, 3, -1) for x in inputs.values()]
    np.testing.assert_array_equal(load("out.safetensors")["y"], np.concatenate(padded, -1))
    del inputs["x3"]
    save_file(inputs, "in.safetensors")
    assert "needs a tensor `x3`" in kernwright(*run, status=2)


@pytest.mark.parametrize(
    ("op", "values"),
    [
        ("block_quant", {"shape": "2x70x300", "dst_type": "hifloat8", "row_block_size": 64}),
        ("block_dequant", {"shape": "5x300", "dtype": "int8"}),
        ("block_matmul", {"m": 5, "n": 200, "k": 300}),
        ("chunk_cat", {"shapes": "11*3x5;7"}),
    ],
)
def test_golden_data_for_these_operators(op, values):
    kernwright("golden", op, *settings(**values), "--out", "g")
    kernwright("run", op, "--inputs", "g", "--outputs", "got.safetensors")
    assert kernwright_json("compare", "got.safetensors", "g")["passed"]
