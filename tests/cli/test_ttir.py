"""The kernwright command on what Triton itself has written, against NumPy."""

import numpy as np
import pytest
from program import ROOT, kernwright, settings
from safetensors.numpy import load_file, save_file

SAMPLES = ROOT / "tests/frontend/ttir"
ROWS, N, SCALE = 3, 13, 1.5
ARGUMENTS = settings(rows=ROWS, n=N, scale=SCALE, **{"grid.x": ROWS + 2})
both_syntaxes = pytest.mark.parametrize("sample", [SAMPLES / "tour_custom.ttir", SAMPLES / "tour_generic.ttir"])


def tour_in_numpy(x, keep):
    v = np.zeros((ROWS, 16))
    v[:, :N] = np.where(keep, np.tanh(x) * SCALE, 0) * 0.5 ** sum(step // 4 % 2 for step in range(N, 0, -4))
    for i in range(1, 16):
        v[:, i] += 0.5 * v[:, i - 1]
    return np.cumsum(v * np.arange(16, 0, -1), 1)[:, :N]


def line_of(text):
    return next(i for i, line in enumerate((SAMPLES / "tour.py").read_text().splitlines(), 1) if text in line)


@both_syntaxes
@pytest.mark.parametrize("backend", ["cpu", "interp"])
def test_a_kernel_runs_on_tensors_of_any_shape(tmp_path, sample, backend):
    rng = np.random.default_rng(0)
    x, keep = rng.normal(size=(ROWS, N)).astype(np.float32), rng.integers(0, 2, N, np.int8)
    given = {"x": x, "keep": keep, "y": 0 * x, "best": np.zeros(ROWS, np.int32), "total": np.full(2, 100, np.int32)}
    save_file(given, tmp_path / "in.safetensors")
    files = ["--inputs", tmp_path / "in.safetensors", "--outputs", tmp_path / "out.safetensors"]
    kernwright("run", sample, *files, *ARGUMENTS, "--set", "total.offset=1", "--backend", backend, "--check")
    got = load_file(tmp_path / "out.safetensors")
    assert sorted(got) == ["best", "total", "y"]
    np.testing.assert_allclose(got["y"], tour_in_numpy(x, keep), rtol=1e-5, atol=1e-5)
    assert got["best"].tolist() == x.argmax(1).tolist()
    assert got["total"].tolist() == [100, 100 + ROWS * N.bit_length()]


@both_syntaxes
def test_an_access_outside_the_storage_names_the_python_line(sample):
    assert "passed" in kernwright("run", sample, *ARGUMENTS, "--set", f"x.size={ROWS * N}", "--check")
    error = kernwright("run", sample, *ARGUMENTS, "--set", f"x.size={ROWS * N - 1}", status=2)
    assert f"tour.py:{line_of('tl.load(x')}: " in error
    assert "program (2, 0, 0)" in error


@both_syntaxes
def test_imported_ir_has_the_users_lines_and_can_be_run(tmp_path, sample):
    text = kernwright("compile", sample, "--emit", "ir")
    assert "standard.py" not in text
    assert next(line for line in text.splitlines() if "reduce fmax" in line).endswith(f"at {line_of('tl.argmax')}")
    (tmp_path / "tour.kw").write_text(text)
    assert "define" in kernwright("compile", tmp_path / "tour.kw", "--emit", "llvm")
