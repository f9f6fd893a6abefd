"""Runs Triton's kernels on the CPU, with PyTorch's tensors. It needs the extra `kernwright[triton]`."""

from typing import Any

from kernwright._errors import Error


class ChipWarning(UserWarning):
    """The chip would refuse a line of a kernel, run it slowly, or give it another meaning."""


def activate(target: str | None = None) -> None:
    """Makes Kernwright Triton's back end, as TRITON_DEFAULT_BACKEND=kernwright does.

    Call it before importing a library of kernels, since some ask for the device as they are imported.

    With a `target`, such as "Ascend910B1", kernels still run on the CPU, but see that chip's properties. A launch
    that would overflow its buffers raises Triton's `OutOfResources`, and other troubles give a `ChipWarning`.
    """
    try:
        from triton.backends import Backend, backends
        from triton.runtime import driver
    except ImportError as error:
        raise Error(f"Triton cannot be imported ({error}); run: pip install 'kernwright[triton]'") from error
    from kernwright_triton import chip, compiler
    from kernwright_triton.driver import Driver

    chip.choose(target)
    backends["kernwright"] = Backend(compiler.Backend, Driver)
    driver.set_active(Driver())


def explain(launched: Any) -> str:  # noqa: ANN401
    """Which accesses of a kernel go element by element, and why. It takes what `kernel[grid](...)` returned.

    With a target, it says instead how full that chip's buffers are, and what its compiler would make of the kernel.
    """
    from kernwright_triton import chip, launch

    return str(chip.report_on(launched, launch.chip)) if launch.chip else "\n".join(launched.function.gathers())
