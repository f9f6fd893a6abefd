"""Gives Triton's interpreter what it lacks to be a reference: libdevice and Ascend's slices, written with NumPy."""

import ast
import sys

import numpy
import triton.language as tl
from triton.runtime.interpreter import ASTTransformer, TensorHandle


def tile_of(array, dtype):
    if array.ndim == 0:
        return tl.tensor(TensorHandle(array.reshape(1), dtype), dtype)
    return tl.tensor(TensorHandle(numpy.ascontiguousarray(array), dtype), tl.block_type(dtype, list(array.shape)))


def number(value):
    return int(value.handle.data.item() if isinstance(value, tl.tensor) else value)


def window(offsets, sizes, strides):
    numbers = (map(number, axis) for axis in zip(offsets, sizes, strides, strict=True))
    return tuple(slice(offset, offset + size * stride, stride) for offset, size, stride in numbers)


def extract_slice(ful, offsets, sizes, strides):
    return tile_of(ful.handle.data[window(offsets, sizes, strides)], ful.dtype)


def insert_slice(ful, sub, offsets, sizes, strides):
    array = ful.handle.data.copy()
    array[window(offsets, sizes, strides)] = sub.handle.data
    return tile_of(array, ful.dtype)


def get_element(src, indice):
    return tile_of(numpy.asarray(src.handle.data[tuple(map(number, indice))]), src.dtype)


def visit_loop(transformer, loop):
    """A loop's index is a tensor in a compiled kernel. The interpreter makes one of whatever is assigned."""
    if "static_range" not in ast.unparse(loop.iter):
        loop.body.insert(0, ast.copy_location(ast.Assign([loop.target], ast.Name(loop.target.id, ast.Load())), loop))
    return transformer.generic_visit(loop)


def install():
    ASTTransformer.visit_For = visit_loop
    tl.gather = lambda *positional, **named: tl.core.gather(*positional, **named)  # fla-core keeps it by another name
    vars(sys.modules["triton.language.extra.cann.extension"]).update(
        extract_slice=extract_slice, insert_slice=insert_slice, get_element=get_element
    )
    functions = {name: getattr(numpy, name) for name in ("tanh", "log1p", "expm1", "exp", "exp2", "log", "log2")}
    functions |= {"fast_sinf": numpy.sin, "fast_cosf": numpy.cos, "rsqrt": lambda x: 1 / numpy.sqrt(x)}
    functions["round"] = lambda x: numpy.trunc(x + numpy.copysign(0.5, x)).astype(x.dtype)
    for name, function in functions.items():
        for module in "triton.language.extra.libdevice", "triton.language.extra.cuda.libdevice":
            setattr(
                sys.modules[module],
                name,
                lambda x, f=function: tl.tensor(TensorHandle(f(x.handle.data), x.dtype), x.type),
            )
