"""Re-tiles the real kernels that overflow an Ascend chip on long rows, and checks the results."""

import copy
import importlib.util
import os
import subprocess

import torch
from triton.runtime import JITFunction

from kernwright import _core
from kernwright_triton import chip

from . import ascend, packages, standalone
from .calls import fraction, integers, normal
from .isolation import isolated
from .liger_calls import liger

ENOUGH = 20
ROWS, WIDTH = 5, 20_011
x, weight, logits = normal(ROWS, WIDTH), normal(WIDTH), normal(ROWS, 2 * WIDTH)
probabilities, log_probabilities = x.then(lambda it: it.softmax(-1)), x.then(lambda it: it.log_softmax(-1))
heads, angles = normal(1, 130, 3, 200), normal(1, 3, 200).fixed
CALLS = {
    "rms_norm": liger("rms_norm", x, weight, 1e-6, 0.0, "llama", False),
    "layer_norm": liger("layer_norm", x, weight, weight, 1e-6),
    "group_norm": liger("group_norm", normal(2, 4, WIDTH), normal(4), normal(4), 4, 2, 1e-6),
    "fused_add_rms_norm": liger("fused_add_rms_norm", x, x, weight, 1e-6, 0.0, "llama", False),
    "modulated_rms_norm": liger("modulated_rms_norm", x, weight, x, x),
    "poly_norm": liger("poly_norm", x, normal(3), fraction(1).then(torch.squeeze)),
    "swiglu": liger("swiglu", x, x),
    "geglu": liger("geglu", x, x),
    "relu_squared": liger("relu_squared", logits),
    "softmax": liger("softmax", logits),
    "sparsemax": liger("sparsemax", x),
    "rope": liger("rope", heads, heads, angles, angles),
    "cross_entropy": liger("cross_entropy", logits, integers(WIDTH, ROWS)),
    "kl_div": liger("kl_div", log_probabilities, probabilities.fixed, reduction="batchmean"),
    "jsd": liger("jsd", log_probabilities, log_probabilities.fixed),
    "tvd": liger("tvd", probabilities, probabilities.fixed, reduction="sum"),
    "attn_res": liger("attn_res", normal(3, 1, 2, WIDTH), normal(WIDTH, scale=0.01), weight),
}


def differs(results, expected):
    """The name of the first tensor that does. A sum in another order may change the last bits."""
    for name, wanted in expected.items():
        if not torch.is_tensor(wanted):
            continue
        largest = float(wanted.double().nan_to_num(0, 0, 0).abs().max()) if wanted.is_floating_point() else 0
        if not torch.allclose(results[name].double(), wanted.double(), rtol=0, atol=1e-4 * largest, equal_nan=True):
            return name
    return None


def retiled(options, key, kernel, arguments, grid, expected):
    """Why it failed, or None."""
    original, file = options.out / "retiled" / f"{key}.ttir", options.out / "retiled" / f"{key}.py"
    original.write_text(kernel.asm["ttir"])
    command = [
        os.environ["KERNWRIGHT"],
        "compile",
        original,
        "--target",
        ascend.CHIP,
        "--emit",
        "triton",
        "--out",
        file,
    ]
    if (done := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
        return f"not re-tiled: {done.stderr.strip()}"
    for verdict in ascend.verdicts_on(options, file.read_text()):
        if not verdict["accepted"] or verdict["dropped_masks"]:
            return f"Huawei's compiler: {verdict['cause'] or 'a mask is dropped'}"
    spec = importlib.util.spec_from_file_location("retiled", file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    module.launch(**arguments, grid=grid)
    return (name := differs(arguments, expected)) and f"WRONG: `{name}` differs"


def launches_that_overflow(options, call):
    """Runs the call, and gives the outcome for each of its kernels that overflows in Huawei's compiler."""
    outcomes, run, target = {}, JITFunction.run, _core.AscendChip(ascend.CHIP)

    def watched(function, *positional, grid, **named):
        key, kernel = packages.key_of(function), run(function, *positional, grid=grid, **named | {"warmup": True})
        if key in outcomes or not chip.report_on(kernel, target).overflow:
            return run(function, *positional, grid=grid, **named)
        bound = dict(zip(function.arg_names, positional, strict=False)) | named
        passed = {name: bound[name] for name, kind in kernel.src.signature.items() if kind != "constexpr"}
        passed = {name: value.detach() if torch.is_tensor(value) else value for name, value in passed.items()}
        before = copy.deepcopy(passed)  # whole storages, and those that are shared stay so
        JITFunction.run = run
        run(function, *positional, grid=grid, **named)
        module = standalone.module_of(function, kernel.src.signature, [ascend.constants_of(kernel.src)])
        if ascend.verdicts_on(options, module)[0]["overflow"]:
            try:
                outcomes[key] = retiled(options, key, kernel, before, grid(bound) if callable(grid) else grid, passed)
            except Exception as error:
                outcomes[key] = f"{type(error).__name__}: {error}"
        JITFunction.run = watched
        return kernel

    JITFunction.run = watched
    call.results(call.function)
    return outcomes


def retile(options, calls):
    """Prints what became of each kernel, and says whether too few passed or any was wrong."""
    (options.out / "retiled").mkdir(exist_ok=True)
    outcomes = {}
    for name, call in calls.items():
        found, error = isolated(launches_that_overflow, options, call)
        for key, outcome in found.items() if found is not None else [(name, error)]:
            print(f"  {key}: {outcome or 'passes'}", flush=True)
            outcomes[key] = outcomes.get(key) or outcome
    passed = sum(outcome is None for outcome in outcomes.values())
    print(f"Of {len(outcomes)} kernels that overflow, {passed} are re-tiled, accepted, and give the same results.")
    return passed < ENOUGH or any(str(outcome).startswith("WRONG") for outcome in outcomes.values())
