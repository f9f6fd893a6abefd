"""`pytest --kernwright` runs a suite of Triton kernels on the CPU, and `--kernwright-interp` in the interpreter."""

import os
from typing import Any

ACCELERATORS = ("cuda", "npu", "xpu")


def pytest_addoption(parser: Any) -> None:
    group = parser.getgroup("kernwright")
    group.addoption("--kernwright", action="store_true", help="run Triton's kernels on the CPU")
    group.addoption("--kernwright-interp", action="store_true", help="the same, slowly, with every check")
    group.addoption("--kernwright-target", metavar="CHIP", help="run them on the CPU, and check them against that chip")


def pytest_load_initial_conftests(early_config: Any) -> None:
    """This is before a conftest.py can import a library that asks for the device."""
    options = early_config.known_args_namespace
    if not (options.kernwright or options.kernwright_interp or options.kernwright_target):
        return
    if options.kernwright_interp:
        os.environ["KERNWRIGHT_BACKEND"] = "interp"
    import pytest

    import kernwright.triton

    try:
        kernwright.triton.activate(options.kernwright_target)
    except kernwright.Error as error:
        raise pytest.UsageError(str(error)) from None
    os.environ["TRITON_DEFAULT_BACKEND"] = "kernwright"  # for the processes that tests start
    keep_tensors_on_cpu(early_config)


def keep_tensors_on_cpu(config: Any) -> None:
    """A tensor that a test asks to have on an accelerator stays on the CPU."""
    import torch

    def on_cpu(device: object) -> object:
        is_device = isinstance(device, str | torch.device)
        return "cpu" if is_device and str(device).partition(":")[0] in ACCELERATORS else device

    class OnCpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc, unused-ignore]
        def __torch_function__(self, function: Any, types: Any, positional: Any = (), named: Any = None) -> Any:
            if function in (torch.Tensor.to, torch.device, torch._C._nn._parse_to):
                positional = [on_cpu(argument) for argument in positional]
            if named and "device" in named:
                named = named | {"device": on_cpu(named["device"])}
            return function(*positional, **(named or {}))

    for name in ACCELERATORS:
        for owner in torch.Tensor, torch.nn.Module:
            setattr(owner, name, lambda self, *positional, **named: self)
    torch.cuda.synchronize = lambda device=None: None
    mode: Any = OnCpu()
    mode.__enter__()
    config.add_cleanup(lambda: mode.__exit__(None, None, None))
