"""oneDNN 3 as a peer, through its C interface. The constants are those of dnnl_types.h."""

import ctypes
import sys
import weakref
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

Handle = ctypes.c_void_p

TYPES = {torch.float16: 1, torch.bfloat16: 2, torch.float32: 3, torch.int32: 4, torch.int8: 5}
CPU = IN_ORDER = ANY_FORMAT = 1
INFERENCE = 96
QUERY_IMPLEMENTATION, QUERY_WEIGHTS = 8, 131
SOURCE, DESTINATION, WEIGHTS = 1, 17, 33
ALLOCATE = Handle(-1)
UNIMPLEMENTED = 3


class UnsupportedError(Exception):
    """oneDNN is absent, or has nothing but its reference loops for these types on this CPU."""


class Argument(ctypes.Structure):
    _fields_ = (("role", ctypes.c_int), ("memory", Handle))


@cache
def library() -> ctypes.CDLL:
    """The one installed beside Python, as conda-forge's is, or else the system's."""
    beside = Path(sys.prefix, "lib", "libdnnl.so.3")
    try:
        loaded = ctypes.CDLL(str(beside) if beside.exists() else beside.name)
    except OSError as error:
        raise UnsupportedError(beside.name) from error
    loaded.dnnl_primitive_desc_query_md.restype = Handle
    loaded.dnnl_version.restype = ctypes.POINTER(ctypes.c_int * 3)
    return loaded


def version() -> str:
    try:
        return ".".join(map(str, library().dnnl_version().contents))
    except UnsupportedError:
        return "3 is not installed, and is left out"


def call(name: str, *arguments: object) -> None:
    status = getattr(library(), f"dnnl_{name}")(*arguments)
    if status == UNIMPLEMENTED:
        raise UnsupportedError(name)
    if status != 0:
        raise RuntimeError(f"dnnl_{name} failed with status {status}")


def create(name: str, *arguments: object) -> Handle:
    handle = Handle()
    call(name, ctypes.byref(handle), *arguments)
    return handle


@cache
def engine() -> Handle:
    return create("engine_create", CPU, ctypes.c_size_t(0))


@cache
def stream() -> Handle:
    return create("stream_create", engine(), IN_ORDER)


def describe(tensor: Tensor, any_format: bool = False) -> Handle:
    sizes = ctypes.c_int64 * 12
    start = (tensor.dim(), sizes(*tensor.shape), TYPES[tensor.dtype])
    if any_format:
        return create("memory_desc_create_with_tag", *start, ANY_FORMAT)
    return create("memory_desc_create_with_strides", *start, sizes(*tensor.stride()))


def memory_of(tensor: Tensor) -> Handle:
    return create("memory_create", describe(tensor), engine(), Handle(tensor.data_ptr()))


def runner(description: Handle, memories: dict[int, Handle]) -> Callable[[], None]:
    primitive = create("primitive_create", description)
    arguments = (Argument * len(memories))(*(Argument(*item) for item in memories.items()))
    execute, wait, queue = library().dnnl_primitive_execute, library().dnnl_stream_wait, stream()

    def run() -> None:
        execute(primitive, queue, len(arguments), arguments)
        wait(queue)

    weakref.finalize(run, library().dnnl_primitive_destroy, primitive)
    return run


def product(a: Tensor, b: Tensor, out: Tensor, prepack: bool, inner_product: bool) -> Callable[[], None]:
    """out = a b, for b [k, n] with any strides. The caller keeps the tensors alive."""
    weights = b.T if inner_product else b
    operands = (describe(a), describe(weights, prepack), None, describe(out), None)
    if inner_product:
        description = create("inner_product_forward_primitive_desc_create", engine(), INFERENCE, *operands)
    else:
        description = create("matmul_primitive_desc_create", engine(), *operands)
    implementation = ctypes.c_char_p()
    call("primitive_desc_query", description, QUERY_IMPLEMENTATION, 0, ctypes.byref(implementation))
    if (implementation.value or b"").startswith(b"ref"):
        raise UnsupportedError(implementation.value)

    memory = memory_of(weights)
    if prepack:
        layout = Handle(library().dnnl_primitive_desc_query_md(description, QUERY_WEIGHTS, 0))
        plain, memory = memory, create("memory_create", layout, engine(), ALLOCATE)
        reorder = create("reorder_primitive_desc_create", describe(weights), engine(), layout, engine(), None)
        runner(reorder, {SOURCE: plain, DESTINATION: memory})()
    run = runner(description, {SOURCE: memory_of(a), WEIGHTS: memory, DESTINATION: memory_of(out)})
    weakref.finalize(run, library().dnnl_memory_destroy, memory)
    return run
