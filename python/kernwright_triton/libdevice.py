"""What `libdevice` is in a kernel: NVIDIA's functions, whose symbols the importer knows or refuses by their line."""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from triton.language import core
from triton.language.extra import libdevice as stubs
from triton.language.extra.cuda import libdevice as nvidia

REPLACES = ("libdevice", "cuda.libdevice", "hip.libdevice", "cann.libdevice", "ascend.libdevice")


def in_float32(function: Callable[..., Any], *operands: Any, _semantic: Any = None, **named: Any) -> Any:
    """Calls a function that takes no 16-bit floats as Ascend would: they are widened, and the result is rounded."""
    tiles = [_semantic.to_tensor(operand) for operand in (*operands, *named.values())]
    narrow = [tile.dtype for tile in tiles if tile.dtype in (core.float16, core.bfloat16)]
    wide = [_semantic.cast(tile, core.float32) if tile.dtype in narrow else tile for tile in tiles]
    result = function(
        *wide[: len(operands)], **dict(zip(named, wide[len(operands) :], strict=True)), _semantic=_semantic
    )
    return _semantic.cast(result, narrow[0]) if tiles[0].dtype in narrow and result.dtype.is_fp32() else result


def widening(name: str) -> Any:
    """NVIDIA's function, which also takes 16-bit floats."""
    function = getattr(nvidia, "tanh" if name == "fast_tanhf" else name)

    def call(*operands: Any, _semantic: Any = None) -> Any:
        return in_float32(function, *operands, _semantic=_semantic)

    call.__name__ = name
    return core.builtin(call)


# Its own name must not be among those that it replaces, or Triton would look it up for ever.
module = ModuleType(__name__)
vars(module).update({name: widening(name) for name, _ in inspect.getmembers(stubs, inspect.isfunction)})
