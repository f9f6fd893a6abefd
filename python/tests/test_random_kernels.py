"""Random source runs as a kernel and on NumPy's arrays. The kernel must agree, or be refused at one of its lines.

`python test_random_kernels.py FIRST_SEED COUNT` runs more of them, and `python test_random_kernels.py SEED` shows one.
"""

import collections
import copy
import importlib.util
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from random_source import HEADER, Writer

import kernwright as kw

FOREIGN = re.compile(r"internal error|Builder|C\+\+|std::|_core\b|when\(\)|narrow\(\)|AttributeError|KeyError")


def arguments(rng, is_unsigned):
    size = int(rng.integers(5, 12))
    quarters = lambda *shape: (rng.integers(-12, 13, shape) / 4).astype(np.float32)  # noqa: E731
    small = rng.integers(0, 99, size).astype(np.uint8) if is_unsigned else rng.integers(-9, 60, size).astype(np.int8)
    tensors = [quarters(8), rng.integers(-3, 4, 8), quarters(size), quarters(size + int(rng.integers(2)))]
    tensors += [rng.integers(-9, 10, size).astype(np.int32), small, quarters(size).astype(np.float16), quarters(4, 4)]
    return [*tensors, int(rng.integers(5)), float(rng.integers(-6, 7)) / 2, bool(rng.integers(2))]


def module_for(seed, folder):
    path = Path(folder) / f"kernel_{seed}.py"
    path.write_text(f"{Writer(seed).function('function')}\n{HEADER}")
    specification = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    del sys.modules[path.stem]
    return module, path


def verdict(seed, folder):
    """Each kernel is launched twice, with other sizes, scalars and globals. One in sixteen is compiled."""
    (module, path), rng = module_for(seed, folder), np.random.default_rng(seed)
    kernel = kw.kernel(module.function, backend="interp" if seed % 16 else "cpu", cache=False)
    for launch in range(2):
        if launch:
            module.GAIN, module.TABLE[1], module.SETTINGS.shift = rng.integers(1, 4, 3).tolist()
            module.SETTINGS.shift /= 2
        got = arguments(rng, Writer(seed).is_unsigned)
        wanted = copy.deepcopy(got)
        try:
            with np.errstate(all="ignore"):
                module.function(*wanted)
        except (ArithmeticError, TypeError, ValueError, IndexError, NameError) as error:
            wanted = error
        try:
            kernel(*got)
        except kw.Error as error:
            if not str(error).startswith(f"{path}:") or FOREIGN.search(str(error)):
                return "wrong", str(error)
            return "both raise" if isinstance(wanted, Exception) else "refused", error.args[0].partition(": ")[2]
        if isinstance(wanted, Exception):
            return "wrong", f"NumPy raises {wanted!r}"
        for position, (ours, theirs) in enumerate(zip(got[:8], wanted, strict=False)):
            rounding = 1e-6 * np.abs(theirs[np.isfinite(theirs)]).max(initial=0) if ours.dtype == np.float32 else 0
            if not (np.array_equal(ours, theirs) or (rounding and np.allclose(ours, theirs, 0, rounding, True))):
                return "wrong", f"launch {launch}, argument {position}: {ours}, but NumPy gives {theirs}"
    return "agrees", ""


def survey(seeds):
    counts, reasons, wrong = collections.Counter(), collections.Counter(), {}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        sys.dont_write_bytecode = True
        for seed in seeds:
            outcome, why = verdict(seed, folder)
            counts[outcome] += 1
            if outcome == "refused":
                reasons[re.sub(r"`\w+`|-?\d+", "_", why)[:100]] += 1
            elif outcome == "wrong":
                wrong[seed] = why
    return counts, reasons, wrong


def test_random_kernels_agree_with_numpy_or_are_refused():
    counts, _, wrong = survey(range(160))
    assert wrong == {}
    assert counts["refused"] + counts["both raise"] < 160 / 5


if __name__ == "__main__":
    first, *more = map(int, sys.argv[1:])
    if not more:
        print(Writer(first).function("function"))
    counts, reasons, wrong = survey(range(first, first + (more or [1])[0]))
    print(*(f"{count:6} {reason}" for reason, count in reasons.most_common(20)), sep="\n")
    print(*(f"seed {seed}: {why}" for seed, why in wrong.items()), dict(counts), sep="\n")
    sys.exit(bool(wrong))
