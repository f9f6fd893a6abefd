"""Writes a kernel, and what it calls, as a module that needs only Triton. Huawei's has no PyTorch beside it."""

import ast
import inspect
from types import ModuleType

import triton.language as tl
from triton.runtime import JITFunction

from .packages import unwrap

HEADER = "import triton\nimport triton.language as tl\nfrom triton.language.extra.ascend import libdevice as _libdevice"
TYPES = {str(value): name for name, value in vars(tl).items() if isinstance(value, tl.dtype)}


def literal(value):
    if isinstance(value, tl.constexpr):
        return f"tl.constexpr({literal(value.value)})"
    if isinstance(value, tl.dtype):
        return f"tl.{TYPES[str(value)]}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name!r}: {literal(entry)}" for name, entry in value.items()) + "}"
    return f"float('{value}')" if isinstance(value, float) else repr(value)


def definitions(name, value, written):
    """The statements that give `name` its value there, after those that they need."""
    if name in written:
        return
    written.add(name)
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    if isinstance(value, ModuleType):
        yield f"{name} = _libdevice" if home.endswith("libdevice") else f"import {home} as {name}"
    elif isinstance(value, tl.constexpr | tl.dtype | int | float | str | None):
        yield f"{name} = {literal(value)}"
    elif home.endswith("libdevice"):
        yield f"{name} = getattr(_libdevice, {value.__name__!r}, getattr(tl, {value.__name__!r}, None))"
    elif home.startswith(("triton.", "kernwright_triton.")):
        yield f"{name} = tl.{value.__name__}"
    elif isinstance(value, JITFunction):
        for node in ast.walk(value.parse()):
            if isinstance(node, ast.Name) and node.id in value.__globals__ and node.id not in value.arg_names:
                yield from definitions(node.id, unwrap(value.__globals__[node.id]), written)
        yield f"@triton.jit\n{value.src}\n{name} = {value.__name__}"
    elif inspect.isfunction(value):
        yield f"{name} = None"


def module_of(function, signature, choices):
    """Its KERNELS has an entry for each choice of constants."""
    parts = [HEADER, *definitions(function.__name__, function, {"tl", "triton"})]
    types = {name: kind for name, kind in signature.items() if kind != "constexpr"}
    entries = [f'{{"fn": {function.__name__}, "signature": {types}, "constants": {literal(it)}}}' for it in choices]
    return "\n\n".join([*parts, "KERNELS = [\n" + ",\n".join(entries) + "\n]\n"])
