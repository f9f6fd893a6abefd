"""Runs Triton's kernels on the CPU, with PyTorch's tensors. It needs the extra `kernwright[triton]`."""

from typing import Any

from kernwright._errors import Error


def activate() -> None:
    """Makes Kernwright Triton's back end, as TRITON_DEFAULT_BACKEND=kernwright does.

    Call it before importing a library of kernels, since some ask for the device as they are imported.
    """
    try:
        from triton.backends import Backend, backends
        from triton.runtime import driver
    except ImportError as error:
        raise Error(f"Triton cannot be imported ({error}); run: pip install 'kernwright[triton]'") from error
    from kernwright_triton import compiler
    from kernwright_triton.driver import Driver

    backends["kernwright"] = Backend(compiler.Backend, Driver)
    driver.set_active(Driver())


def explain(launched: Any) -> str:  # noqa: ANN401
    """Which accesses of a kernel go element by element, and why. It takes what `kernel[grid](...)` returned."""
    return "\n".join(launched.function.gathers())
