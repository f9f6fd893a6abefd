"""Tensors outside kernels: wrapping, casting and changing layout. Results are of the same library as what goes in."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy.typing as npt

from kernwright import _core
from kernwright._cast_kernel import cast_kernel
from kernwright._core import Tensor
from kernwright._dtypes import as_dtype
from kernwright._errors import Error

# A tensor of PyTorch, NumPy or ours, or anything with DLPack.
Array: TypeAlias = Any


def asarray(array: Array, dtype: object = None, nz_shape: Sequence[int] | None = None) -> Tensor:
    """The same memory. `dtype` reads its bits as another type. With `nz_shape` it is the NZ storage of that shape."""
    tensor = _core.borrow(array, None if dtype is None else as_dtype(dtype))
    if tensor is None:
        raise Error(f"a {type(array).__name__} is not a tensor: it has no __dlpack__")
    return tensor if nz_shape is None else _core.as_nz(tensor, nz_shape)


def to_numpy(array: Array) -> npt.NDArray[Any]:
    """The same memory. HiFloat8 comes as its codes, in uint8."""
    return _core.to_numpy(asarray(array))  # type: ignore[return-value]


def to_cuda(array: Array, device: int = 0) -> Tensor:
    """A copy in a GPU's memory, unless it is there already. PyTorch's CUDA tensors need no such step."""
    return _core.to_cuda(asarray(array), device)


def to_host(array: Array) -> Tensor:
    """A copy in the host's memory, unless it is there already."""
    return _core.to_host(asarray(array))


def cast(array: Array, dtype: object, mode: str | None = None, saturate: bool | None = None) -> Array:
    """A copy in another type, by the rules of Tile.astype."""
    source = asarray(array)
    result = _core.zeros_like("cast", array, source, as_dtype(dtype))
    cast_kernel(mode, saturate)(source, result)
    return result


def to_nz(array: Array, c0: int = 0) -> Tensor:
    """A copy in FRACTAL_NZ, which any kernel takes. A `c0` of 0 means the default for the type."""
    return _core.to_nz(asarray(array), c0)


def to_nd(array: Array) -> Array:
    """A row-major copy."""
    return _core.to_nd(array, asarray(array))


def prepack(weights: Array, trans_b: bool = False) -> Array:
    """A copy with the same shape and values, in the layout that ops.matmul reads fastest."""
    return _core.prepack(weights, asarray(weights), trans_b)
