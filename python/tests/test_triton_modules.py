"""Modules that are emitted for a chip, run on our back end for Triton. scripts/ascend-survey runs all of them."""

import importlib.util
import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest

import kernwright as kw
import kernwright.triton

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

CHIP = "Ascend910B1"


@pytest.fixture(autouse=True)
def _activated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    kernwright.triton.activate()


def command(*words):
    return subprocess.run(
        [sys.executable, "-m", "kernwright", *words], capture_output=True, text=True, check=True
    ).stdout


def compile_for_chip(case, *flags):
    op, *settings = case.split()
    return command("compile", op, *(f"--set={each}" for each in settings), "--target", CHIP, "--emit", "triton", *flags)


def launch_of(source):
    Path("module.py").write_text(source)
    spec = importlib.util.spec_from_file_location("module", Path("module.py").resolve())
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.launch


@pytest.mark.parametrize(
    ("case", "sizes"),
    [
        ("matmul", ["m=150 n=37 k=70", "m=1 n=300 k=1"]),
        ("rms_norm", ["t=3x5 d=67", "t=0 d=8"]),
        ("add", ["shape=1x1", "shape=5x9001"]),
        ("swiglu", ["shape=5x74"]),
        ("quant_matmul", ["t=5 n=37 k=70"]),
        ("block_dequant dtype=int8", ["shape=37x300"]),
        ("cumsum dtype=float32 shape=4x100 exclusive=true reverse=true", ["shape=5x37"]),
        ("concat", ["shape=5x37"]),
        ("selected_attention heads=6 d=24 r=8", ["batch=3 length=300 queries=2"]),
    ],
)
def test_a_module_takes_other_sizes(case, sizes):
    launch = launch_of(compile_for_chip(case))
    op, *settings = case.split()
    for other in sizes:
        golden = kw.golden(op, "golden", **dict(each.split("=") for each in (*settings, *other.split())))
        results = launch(**{name: torch.from_dlpack(tensor) for name, tensor in golden.inputs.items()})
        assert kw.compare(results, "golden").passed, other


def test_launch_refuses_what_its_kernels_cannot_compute():
    launch = launch_of(compile_for_chip("rms_norm d=100 dtype=float32"))
    x, gamma = torch.ones(2, 100), torch.ones(100)
    for inputs, message in [
        ({"x": torch.ones(2, 129), "gamma": torch.ones(129)}, "from 0 to 128.*--set d=129"),
        ({"x": x, "gamma": gamma[1:]}, r"`x` has the shape \[2, 100\], but this module needs \[2, 99\]"),
        ({"x": x.half(), "gamma": gamma}, "`x` is torch.float16.*dtype=float32"),
        ({"x": x, "gamma": x}, "of rank 1"),
        ({"x": x}, "takes the inputs"),
        ({"x": x, "gamma": gamma, "beta": gamma}, "takes the inputs"),
        ({"x": x, "gamma": gamma.to("meta")}, "one device"),
    ]:
        with pytest.raises(ValueError, match=message):
            launch(**inputs)


@pytest.mark.parametrize(
    ("case", "shapes"),
    [
        ("add shape=4x8 dtype=float32", {"a": (4, 8), "b": (1, 8)}),  # which needs a kernel that broadcasts
        ("swiglu dtype=float32", {"x": (3, 7)}),
        ("slice shape=9x37 offsets=2,5 size=4,20 dtype=float32", {"x": (9, 24)}),
        ("matmul dtype=float32", {"a": (1, 40_000), "b": (40_000, 1)}),  # whose sums must be split
    ],
)
def test_sizes_that_the_operator_treats_apart_are_refused(case, shapes):
    with pytest.raises(ValueError, match="compile it again"):
        launch_of(compile_for_chip(case))(**{name: torch.ones(shape) for name, shape in shapes.items()})


def test_an_input_is_updated_in_place_whatever_its_strides():
    launch = launch_of(compile_for_chip("inplace_add_rms_norm d=64 dtype=float32"))
    x1, x2, gamma = torch.randn(37, 5).T, torch.randn(5, 37), torch.randn(37)
    total = x1 + x2
    results = launch(x1=x1, x2=x2, gamma=gamma)
    assert results["x1"] is x1
    torch.testing.assert_close((x1, x2), (torch.nn.functional.rms_norm(total, [37], gamma, 1e-6), total))
    with pytest.raises(ValueError, match="shares memory"):
        launch(x1=x2, x2=x2, gamma=gamma)


def test_a_python_kernel_keeps_its_names_and_fixes_what_python_computes():
    @kw.kernel
    def scaled(x: kw.In, y: kw.Out, shift: float):
        for block in kw.tiles(x.shape[0], 64):
            shifted = x[block] + shift
            y[block] = shifted * shifted / math.sqrt(x.shape[0])

    x = torch.randn(100)
    source = scaled.emit_triton(CHIP, x, x.clone(), 1.0)
    assert "shifted * shifted" in source
    launch = launch_of(source)
    torch.testing.assert_close(launch(x=x, y=torch.empty(100), shift=2.0)["y"], (x + 2) ** 2 / 10)
    with pytest.raises(ValueError, match="100"):
        launch(x=x[:81], y=torch.empty(81), shift=2.0)


def test_an_int32_index_wraps_before_it_joins_a_pointer():
    @kw.kernel
    def rows_by_hash(hashes: kw.In, table: kw.In, y: kw.Out):
        for i in range(hashes.shape[0]):
            y[i] = table[hashes[i] % 10 + kw.arange(8, dtype=kw.int32)]

    hashes, table = torch.tensor([-(2**31), 13, -1], dtype=torch.int32), torch.arange(17.0)
    launch = launch_of(rows_by_hash.emit_triton(CHIP, hashes, table, torch.empty(3, 8)))
    y = launch(hashes=hashes, table=table, y=torch.empty(3, 8))["y"]
    assert y.tolist() == [list(range(first, first + 8)) for first in (2, 3, 9)]


def run_script(*flags):
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    return subprocess.run([sys.executable, "chip/check.py", *flags], env=environment, capture_output=True, text=True)


def test_the_folder_for_a_chip():
    compile_for_chip("linear t=5 n=20 k=33", "--folder", "chip")
    if importlib.util.find_spec("torch_npu") is None:
        assert "torch_npu is not installed" in run_script().stderr
    result = run_script("--device", "cpu", "--repeat", "1")
    assert result.returncode == 0, result.stdout + result.stderr
    assert os.listdir("chip/rows") == ["cpu"]
    assert "a CPU, which says nothing" in Path("chip/rows/cpu/MatMulV2.csv").read_text()
    command("db", "import", "chip/rows/cpu", "--db", "times.db", "--device", "here")
    answer = command("predict", "--db", "times.db", "--kernel", "MatMulV2", "--shapes", "5,33;20,33", "--json")
    assert json.loads(answer)[0]["source"] == "measured"

    module = Path("chip/kernels.py")
    module.write_text(module.read_text().replace("return dict(y=", "return dict(y=1.01 * "))
    result = run_script("--device", "cpu")
    assert result.returncode == 1
    assert "elements are wrong" in result.stdout
