import numpy as np
import pytest

import kernwright as kw


@kw.kernel
def normalise(x: kw.In, y: kw.Out):
    for i in range(x.shape[0]):
        total = x[i].sum()
        y[i] = x[i] / total


X = np.float32([[1, 3], [0, 0]])


@pytest.mark.usefixtures("_on_both_backends")
def test_printing(capfd):
    @kw.kernel
    def show(x):
        for i in range(2):
            kw.print("row", i, "is", x[i : i + 8, :])
        kw.print(kw.arange(20) > 0, "done", 1.5)

    show(X)
    assert capfd.readouterr().out == (
        "row: 0\nis: float32[2, 2]\n[[1, 3],\n [0, 0]]\nrow: 1\nis: float32[1, 2]\n[[0, 0]]\n"
        f"bool[20]\n[false, {'true, ' * 7}..., {'true, ' * 7}true]\ndone: 1.5\n"
    )


def test_the_first_nan_is_named_with_its_line():
    with pytest.raises(kw.Error, match=r"div gives the first NaN\n    y\[i\] = x\[i\] / total"):
        normalise.with_options(stop_at_nan=True)(X, np.empty_like(X))


def test_the_interpreter_by_argument_or_by_environment(monkeypatch):
    too_long = np.zeros((3, 2), np.float32)
    normalise(X, too_long)
    with pytest.raises(kw.Error, match=r"`y`\[2, 0\] is never written"):
        normalise.with_options(backend="interp")(X, too_long)
    monkeypatch.setenv("KERNWRIGHT_BACKEND", "interp")
    normalise(X, too_long)  # the environment was read once
    kw.set_default_context(kw.Context())
    with pytest.raises(kw.Error, match="is never written"):
        normalise(X, too_long)
    normalise.with_options(backend="cpu")(X, too_long)
    normalise.with_options(context=kw.Context(backend="cpu"))(X, too_long)


def test_the_code_after_each_pass():
    y = np.zeros_like(X)
    before, after = normalise.show("passes", X, y=y).split("// After parallelise:")
    assert "// After lower_extents:" in before
    assert "  parallel %" not in before
    assert "  parallel %" in after
    assert "kw_entry" in normalise.show("asm", X, y)
    assert normalise.show("remarks", X, y) == ""
    assert not y.any()


def test_a_remark_says_why_a_loop_is_not_parallel():
    @kw.kernel
    def shift(x):
        for i in range(1, x.shape[0]):
            x[i] = x[i - 1]

    assert "this loop runs in order: what one iteration writes to `x`" in shift.show("remarks", X)
