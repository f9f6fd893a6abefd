"""What Ascend's Triton adds to the language: slices of tiles, hints, and blocks that are not powers of two."""

import functools
import math
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import triton.language as tl
from triton._C.libtriton import ir
from triton._utils import TRITON_MAX_TENSOR_NUMEL
from triton.language import core, extra
from triton.language.semantic import TritonSemantic
from triton.runtime import driver

from . import libdevice
from .compiler import Backend


def _along(index: Any, axis: int, shape: list[int], semantic: Any) -> Any:
    """A row of indices, laid along one axis of a tile."""
    for other in range(len(shape)):
        if other != axis:
            index = semantic.expand_dims(index, other)
    return semantic.broadcast_impl_shape(index, shape)


def _shape(tile: Any) -> list[int]:
    return [int(size) for size in tile.type.shape]


def _axes(tile: Any, offsets: Any, sizes: Any, strides: Any) -> list[tuple[Any, Any, Any]]:
    if not len(offsets) == len(sizes) == len(strides) == len(tile.shape):
        raise ValueError(f"a slice of a tile of shape {_shape(tile)} needs an offset, size and stride for each axis")
    return [tuple(map(core._unwrap_if_constexpr, axis)) for axis in zip(offsets, sizes, strides, strict=True)]


def _is_whole(offset: Any, size: int, extent: int) -> bool:
    return isinstance(offset, int) and offset == 0 and size == extent


@core.builtin
def extract_slice(ful: Any, offsets: Any, sizes: Any, strides: Any, _semantic: Any = None) -> Any:
    for axis, (offset, size, stride) in enumerate(_axes(ful, offsets, sizes, strides)):
        shape = _shape(ful)
        if _is_whole(offset, size, shape[axis]):
            continue
        shape[axis] = size
        index = _semantic.arange(0, size)
        if size > 1 and stride != 1:
            index = _semantic.mul(index, stride, False)
        ful = _semantic.gather(ful, _along(_semantic.add(index, offset, False), axis, shape, _semantic), axis)
    return ful


@core.builtin
def insert_slice(ful: Any, sub: Any, offsets: Any, sizes: Any, strides: Any, _semantic: Any = None) -> Any:
    shape, inside = _shape(ful), _semantic.to_tensor(True)
    for axis, (offset, size, stride) in enumerate(_axes(ful, offsets, sizes, strides)):
        if _is_whole(offset, size, shape[axis]):
            continue
        index = _semantic.sub(_semantic.arange(0, shape[axis]), offset, False)
        tests = [_semantic.greater_equal(index, _semantic.to_tensor(0))]
        if size > 1 and stride != 1:
            tests.append(_semantic.equal(_semantic.mod(index, stride), _semantic.to_tensor(0)))
            index = _semantic.floordiv(index, stride)
        tests.append(_semantic.less_than(index, _semantic.to_tensor(size)))
        inside = _semantic.and_(inside, _along(functools.reduce(_semantic.and_, tests), axis, shape, _semantic))
        if size > 1:  # a single row is broadcast
            spread = _shape(sub)
            spread[axis] = shape[axis]
            sub = _semantic.gather(sub, _along(index, axis, spread, _semantic), axis)
    return _semantic.where(inside, sub, ful)


@core.builtin
def get_element(src: Any, indice: Any, _semantic: Any = None) -> Any:
    ones = [1] * len(indice)
    return _semantic.unsplat(extract_slice(src, indice, ones, ones, _semantic=_semantic))


@core.builtin
def compile_hint(ptr: Any, hint_name: Any, hint_val: Any = None, _semantic: Any = None) -> None:
    """Hints steer Ascend's compiler, and change no result."""


@core.builtin
def multibuffer(src: Any, size: Any, _semantic: Any = None) -> None:
    """So does this."""


_kernel = threading.local()  # the one that this thread is lowering


def start_kernel() -> None:
    _kernel.has_odd_blocks = False


def has_odd_blocks() -> bool:
    return getattr(_kernel, "has_odd_blocks", False)


def _any_block(stock: Callable[..., Any], shape: list[int]) -> Any:
    is_valid = all(isinstance(size, int) and size > 0 for size in shape) and math.prod(shape) <= TRITON_MAX_TENSOR_NUMEL
    if not is_valid or all(size.bit_count() == 1 for size in shape):
        return stock(shape)
    _kernel.has_odd_blocks = True
    return math.prod(shape)


def _any_range(stock: Callable[..., Any], semantic: Any, start: Any, end: Any, **more: Any) -> Any:
    if more or not (isinstance(start, int) and isinstance(end, int) and 0 <= start < end < 2**31):
        return stock(semantic, start, end, **more)
    block = core.block_type(core.int32, [end - start])
    return semantic.tensor(semantic.builder.create_make_range(block.to_ir(semantic.builder), start, end), block)


def _verify(stock: Callable[..., Any], operation: Any) -> Any:
    return has_odd_blocks() or stock(operation)


def _cast(stock: Callable[..., Any], tile: Any, dtype: Any, *more: Any, **named: Any) -> Any:
    mode, semantic = core._unwrap_if_constexpr(named.pop("overflow_mode", None)), named["_semantic"]
    if mode not in (None, "trunc", "saturate"):
        raise ValueError(f'overflow_mode is "trunc" or "saturate", not {mode!r}')
    tile, dtype = semantic.to_tensor(tile), core._unwrap_if_constexpr(dtype)
    if mode == "saturate" and tile.dtype.is_int() and dtype.is_int():  # a float always saturates
        low = max(dtype.get_int_min_value(), tile.dtype.get_int_min_value())
        high = min(dtype.get_int_max_value(), tile.dtype.get_int_max_value())
        tile = semantic.maximum(tile, semantic.scalar_constant(low, tile.dtype), core.PropagateNan.NONE)
        tile = semantic.minimum(tile, semantic.scalar_constant(high, tile.dtype), core.PropagateNan.NONE)
    return stock(tile, dtype, *more, **named)


def _without(keyword: str) -> Callable[..., Any]:
    def call(stock: Callable[..., Any], *positional: Any, **named: Any) -> Any:
        named.pop(keyword, None)
        return stock(*positional, **named)

    return call


def extend(owner: object, name: str, extended: Callable[..., Any]) -> None:
    """Changes a function of Triton's for as long as Kernwright is its driver."""
    stock = getattr(owner, name)

    @functools.wraps(stock)
    def either(*positional: Any, **named: Any) -> Any:
        is_ours = Backend.supports_target(driver.active.get_current_target())
        return extended(stock, *positional, **named) if is_ours else stock(*positional, **named)

    setattr(owner, name, either)


@functools.cache
def install() -> None:
    extend(core, "validate_block_shape", _any_block)
    extend(TritonSemantic, "arange", _any_range)
    extend(ir.module, "verify", _verify)
    extend(ir.OpState, "verify", _verify)
    for owner, name in (tl, "cast"), (core.tensor, "cast"), (core.tensor, "to"):
        extend(owner, name, _cast)
    for name in "exp", "exp2", "log", "log2", "sin", "cos", "sqrt", "rsqrt", "erf", "floor", "ceil":
        for place in tl, tl.math, core.tensor:
            extend(place, name, libdevice.in_float32)
    extend(tl, "load", _without("care_padding"))
    extend(core.range, "__init__", _without("bind_sub_block"))

    additions = {it.__name__: it for it in (extract_slice, insert_slice, get_element, compile_hint, multibuffer)}
    additions["parallel"] = core.range
    vars(tl).update(additions)  # where older versions have them
    for vendor in "cann", "ascend":
        package = ModuleType(f"{extra.__name__}.{vendor}")
        extension = ModuleType(f"{package.__name__}.extension")
        vars(extension).update(additions)
        vars(package).update(__path__=[], extension=extension, libdevice=libdevice.module)
        sys.modules.update({package.__name__: package, extension.__name__: extension})
        sys.modules[f"{package.__name__}.libdevice"] = libdevice.module
        setattr(extra, vendor, package)
