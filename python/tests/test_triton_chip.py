"""Launches that are checked against an Ascend chip. The model itself has tests of its own."""

import inspect
import pickle
import re
import warnings

import pytest

import kernwright as kw
import kernwright.triton

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402

CHIP = "Ascend910B1"


@pytest.fixture(autouse=True)
def _activated(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    kernwright.triton.activate(target=CHIP)
    yield
    kernwright.triton.activate()


def line_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.fn)
    return first + next(i for i, line in enumerate(lines) if text in line)


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    left = tl.load(x + at, mask=at < n)
    right = tl.load(y + at, mask=at < n)
    tl.store(out + at, left + right, mask=at < n)


def launch(kernel, grid=(1,), **constants):
    x, out = torch.arange(100.0), torch.zeros(100)
    launched = kernel[grid](x, x, out, 100, **constants)
    assert out.tolist() == (2 * x).tolist()
    return launched


def test_an_overflow_names_the_tiles_and_a_block_that_fits():
    with pytest.raises(triton.OutOfResources) as raised:
        launch(add, BLOCK=65536)
    assert (raised.value.required, raised.value.limit, raised.value.name) == (2 * 4 * 65536, 196_608, "UB")
    message = str(raised.value)
    assert re.search(rf"262,144 bytes .*chip.py:{line_of(add, 'left =')}: load of x in `left`", message)
    assert re.search(rf"262,144 bytes .*chip.py:{line_of(add, 'right =')}: load of y in `right`", message)
    assert message.endswith("BLOCK=16384.")
    assert str(pickle.loads(pickle.dumps(raised.value))) == message
    launch(add, BLOCK=16384)


@triton.jit
def double(x, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, WIDTH: tl.constexpr):
    tl.static_assert(BLOCK_M >= 64 and BLOCK_N >= 64)
    at = x + tl.arange(0, BLOCK_M)[:, None] * WIDTH + tl.arange(0, BLOCK_N)[None, :]
    tl.store(at, tl.load(at) * 2)


@pytest.mark.parametrize(
    ("size", "advice"), [(256, "are BLOCK_M=128, or BLOCK_N=128."), (1024, "are BLOCK_M=128 with BLOCK_N=256.")]
)
def test_blocks_shrink_alone_if_that_is_enough(size, advice):
    with pytest.raises(triton.OutOfResources, match=advice):
        double[(1,)](torch.zeros(size, size), size, size, size)


def test_it_says_if_no_block_helps():
    @triton.jit
    def fixed(x):
        tl.store(x + tl.arange(0, 65536), 1.0)

    with pytest.raises(triton.OutOfResources, match="No smaller block"):
        fixed[(1,)](torch.zeros(65536))


def test_the_verdict_follows_the_target_through_tritons_caches():
    kernwright.triton.activate()
    compiled = launch(add, BLOCK=30000)
    kernwright.triton.activate(target=CHIP)
    with pytest.raises(triton.OutOfResources):
        launch(add, BLOCK=30000)
    with pytest.raises(triton.OutOfResources):
        compiled[(1, 1, 1)](*torch.zeros(3, 100), 100, 30000)
    kernwright.triton.activate(target="Ascend950PR_9579")
    launch(add, BLOCK=30000)


@pytest.mark.parametrize("on_disk", [False, True])
def test_an_autotuner_prunes_what_overflows_and_chooses_again_for_each_chip(on_disk):
    configs = [triton.Config({"BLOCK": block}) for block in (65536, 128)]
    tuned = triton.autotune(configs, key=["n"], cache_results=on_disk)(add)
    kernwright.triton.activate()
    launch(tuned)
    assert tuned.configs_timings[configs[0]][0] < float("inf")
    kernwright.triton.activate(target=CHIP)
    launch(tuned)
    assert tuned.configs_timings[configs[0]][0] == float("inf")
    assert tuned.best_config.kwargs == {"BLOCK": 128}


def test_kernels_see_the_chips_cores():
    def cores():
        properties = triton.runtime.driver.active.utils.get_device_properties(0)
        return properties["num_aicore"], properties["num_vectorcore"]

    assert cores() == (24, 48)
    kernwright.triton.activate(target="910b4")
    assert cores() == (20, 40)


@pytest.mark.parametrize("name", ["Ascend910Z", "sm_90", "", 910])
def test_an_unknown_chip_is_refused_and_changes_nothing(name):
    with pytest.raises(kw.Error, match="chip"):
        kernwright.triton.activate(target=name)
    with pytest.raises(triton.OutOfResources):
        launch(add, BLOCK=65536)


@triton.jit
def add_in_steps(x, y, out, n, BLOCK: tl.constexpr):
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total = tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n)
        tl.store(out + at, total, mask=at < n)


def test_losing_the_double_buffers_is_a_warning():
    with pytest.warns(kernwright.triton.ChipWarning, match="only without double buffers"):
        launched = launch(add_in_steps, BLOCK=16384)
    assert "131,072 of 196,608 bytes, or 262,144 with double buffers" in kernwright.triton.explain(launched)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        launch(add_in_steps, BLOCK=8192)


def test_a_hazard_is_a_warning_at_its_line():
    @triton.jit
    def mirrored(x, y, out, n):
        at = tl.arange(0, 128)
        tl.store(out + at, 2 * tl.load(x + at, mask=at < n), mask=n > at)

    with pytest.warns(kernwright.triton.ChipWarning, match="computed differently: this mask is not a range") as caught:
        launched = launch(mirrored)
    assert [(it.filename, it.lineno) for it in caught] == [(__file__, line_of(mirrored, "tl.store"))]
    assert f"chip.py:{line_of(mirrored, 'tl.store')}: computed differently" in kernwright.triton.explain(launched)


def test_a_grid_that_is_too_large_is_a_warning():
    with pytest.warns(kernwright.triton.ChipWarning, match="65,535 programs"):
        launch(add, grid=(65536,), BLOCK=16)
