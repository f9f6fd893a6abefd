from collections.abc import Callable, Mapping, Sequence, Set
import enum
import os
from typing import Any, overload


version: str = '0.1.0'

class DType(enum.Enum):
    """The type of one element."""

    def __str__(self) -> str: ...

    boolean = 0

    int8 = 1

    int32 = 2

    int64 = 3

    float16 = 4

    bfloat16 = 5

    float32 = 6

    float8_e4m3fn = 7

    float8_e5m2 = 8

    hifloat8 = 9

    int16 = 10

    uint8 = 11

    float64 = 12

    uint16 = 13

    uint32 = 14

    uint64 = 15

    @property
    def itemsize(self) -> int: ...

    @property
    def is_float(self) -> bool: ...

    @property
    def dtype(self) -> object:
        """NumPy's, which takes any object that has this."""

    @property
    def kind(self) -> object: ...

    @property
    def type(self) -> object: ...

    def __eq__(self, other: object | None) -> bool: ...

    def __hash__(self) -> int: ...

def casts_exactly(arg0: DType, arg1: DType, /) -> bool: ...

def promoted(arg0: DType, arg1: DType, /) -> DType: ...

class Context:
    """Defaults and caches. What is not given comes from the environment."""

    def __init__(self, *, backend: str | None = None, tuned: bool | None = None, cache_dir: str | os.PathLike | None = None, cache_mib: int | None = None, perf: bool | None = None, verify: bool | None = None, max_programs: int | None = None, max_binaries: int | None = None, max_calls: int | None = None, defer_errors: bool | None = None) -> None: ...

    def __eq__(self, other: object | None) -> bool: ...

def default_context() -> Context:
    """The context of calls that name none."""

def set_default_context(context: Context) -> None:
    """For every thread and every kernel."""

class Options:
    pass

def options(**kwargs) -> Options: ...

class _Loan:
    pass

class Tensor:
    """Memory with a type and a shape, in ND or NZ. kw.asarray makes one."""

    @property
    def dtype(self) -> DType: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def c0(self) -> int:
        """The width of an NZ block, or 0 for ND."""

    @property
    def T(self) -> Tensor:
        """With the last two axes swapped."""

    def storage(self) -> Tensor:
        """The memory as an ND tensor: for NZ, [..., N1, M1, 16, C0]."""

    def as_strided(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Tensor:
        """
        A view of a row-major tensor's memory. The strides and the offset count elements.
        """

    def __repr__(self) -> str: ...

    def __dlpack_device__(self) -> tuple: ...

    def __dlpack__(self, **kwargs) -> object: ...

def borrow(array: object | None, dtype: DType | None = None) -> Tensor | None: ...

def as_nz(arg0: Tensor, arg1: Sequence[int], /) -> Tensor: ...

def to_numpy(arg: Tensor, /) -> object: ...

def to_nz(arg0: Tensor, arg1: int, /) -> Tensor: ...

def to_nd(arg0: object, arg1: Tensor, /) -> object: ...

def prepack(arg0: object, arg1: Tensor, arg2: bool, /) -> object: ...

def to_cuda(arg0: Tensor, arg1: int, /) -> Tensor: ...

def to_host(arg: Tensor, /) -> Tensor: ...

def zeros_like(arg0: str, arg1: object, arg2: Tensor, arg3: DType, /) -> object: ...

def set_cuda_stream(stream: int) -> None:
    """
    The cudaStream_t for this thread's calls, unless PyTorch has used a GPU. 0 is the default stream.
    """

def synchronize() -> None:
    """
    Waits for the GPUs, and raises the first error that a CUDA graph or a launch has left.
    """

def float_opcodes() -> list[str]: ...

class Combine(enum.Enum):
    replace = 0

    add = 1

    multiply = 2

    minimum = 3

    maximum = 4

class Packed(enum.Enum):
    """A type that exists only in memory."""

    int4 = 0

    uint4 = 1

    float4_e2m1fn = 2

    float8_e8m0fnu = 3

class Reducer(enum.Enum):
    add = 0

    minimum = 1

    maximum = 2

    fmin = 3

    fmax = 4

    bitwise_and = 5

    bitwise_or = 6

    bitwise_xor = 7

class Direction(enum.Enum):
    forward = 0

    reverse = 1

class Atomic(enum.Enum):
    add = 0

    minimum = 1

    maximum = 2

    bit_and = 3

    bit_or = 4

    bit_xor = 5

    exchange = 6

class Value:
    @property
    def dtype(self) -> DType: ...

    @property
    def shape(self) -> list[int]: ...

class TensorRef:
    @property
    def dtype(self) -> DType: ...

class TensorList:
    pass

class Kernel:
    def text(self) -> str: ...

class Tracer:
    def __init__(self, arg0: str, arg1: str, arg2: int, /) -> None: ...

    def at(self, arg0: str, arg1: int, /) -> None: ...

    def finish(self, arg: Set[str], /) -> Kernel: ...

    def size(self, arg: str, /) -> Value: ...

    def scalar(self, arg0: str, arg1: DType, /) -> Value: ...

    def tensor(self, arg0: str, arg1: str, arg2: DType, arg3: Sequence[Value | bool | int | float], /) -> TensorRef: ...

    def tensor_list(self, arg0: str, arg1: DType, arg2: int, /) -> TensorList: ...

    def count(self, arg: TensorList, /) -> Value: ...

    def pick(self, arg0: TensorList, arg1: Value | bool | int | float, /) -> TensorRef: ...

    def size_of(self, arg0: TensorRef, arg1: int, /) -> Value: ...

    @overload
    def view(self, arg0: TensorRef, arg1: DType, arg2: Sequence[Value | bool | int | float], /) -> TensorRef: ...

    @overload
    def view(self, arg0: Value, arg1: DType, /) -> Value: ...

    def load(self, arg0: TensorRef, arg1: Sequence[Value | bool | int | float], arg2: Sequence[tuple[int, Value | bool | int | float]], /) -> Value: ...

    def store(self, arg0: TensorRef, arg1: Sequence[Value | bool | int | float], arg2: Value, /) -> None: ...

    def gather(self, arg0: TensorRef, arg1: Sequence[Value | bool | int | float], arg2: Sequence[tuple[int, Value | bool | int | float]], /) -> Value: ...

    def masked_gather(self, arg0: TensorRef, arg1: Sequence[Value | bool | int | float], arg2: Sequence[tuple[int, Value | bool | int | float]], arg3: Value | bool | int | float, arg4: Value | bool | int | float, /) -> Value: ...

    def load_padded(self, arg0: TensorRef, arg1: Sequence[Value | bool | int | float], arg2: Sequence[tuple[int, Value | bool | int | float]], arg3: Value | bool | int | float, /) -> Value: ...

    def scatter(self, arg0: TensorRef, arg1: Sequence[Value | bool | int | float], arg2: Value, arg3: Value | bool | int | float, arg4: Combine, /) -> None: ...

    def atomic(self, arg0: TensorRef, arg1: Sequence[Value | bool | int | float], arg2: Value, arg3: Value | bool | int | float, arg4: Atomic, /) -> Value: ...

    def atomic_cas(self, arg0: TensorRef, arg1: Sequence[Value | bool | int | float], arg2: Value, arg3: Value | bool | int | float, arg4: Value | bool | int | float, /) -> Value: ...

    def arithmetic(self, arg0: str, arg1: Sequence[Value | bool | int | float], /) -> Value: ...

    def along(self, tile: Value | bool | int | float, axis: int, reducer: Reducer, direction: Direction | None = None) -> Value: ...

    def combine(self, tiles: Sequence[Value | bool | int | float], axis: int, function: Callable, direction: Direction | None = None) -> list[Value]: ...

    def mean(self, arg0: Value | bool | int | float, arg1: int, /) -> Value: ...

    def random(self, arg0: str, arg1: Value | bool | int | float, arg2: Value | bool | int | float, /) -> Value: ...

    def philox(self, arg0: Value | bool | int | float, arg1: Value | bool | int | float, arg2: Value | bool | int | float, arg3: Value | bool | int | float, arg4: Value | bool | int | float, /) -> list[Value]: ...

    def cast(self, value: Value, dtype: DType, mode: str | None = None, saturate: bool | None = None) -> Value: ...

    def copy(self, arg: Value | bool | int | float, /) -> Value: ...

    def full(self, arg0: DType, arg1: Sequence[tuple[int, Value | bool | int | float]], arg2: Value | bool | int | float, /) -> Value: ...

    def iota(self, arg0: Sequence[tuple[int, Value | bool | int | float]], arg1: DType, /) -> Value: ...

    def where(self, arg0: Value | bool | int | float, arg1: Value | bool | int | float, arg2: Value | bool | int | float, /) -> Value: ...

    def matmul(self, arg0: Value | bool | int | float, arg1: Value | bool | int | float, /) -> Value: ...

    def matmul_onto(self, arg0: Value | bool | int | float, arg1: Value | bool | int | float, arg2: Value | bool | int | float, /) -> Value: ...

    def concatenate(self, arg0: Sequence[Value | bool | int | float], arg1: int, /) -> Value: ...

    def take(self, arg0: Value | bool | int | float, arg1: Value | bool | int | float, arg2: int, /) -> Value: ...

    def put(self, arg0: Value | bool | int | float, arg1: Value | bool | int | float, arg2: Value | bool | int | float, arg3: int, arg4: Combine, /) -> Value: ...

    def top_k(self, arg0: Value | bool | int | float, arg1: int, arg2: int, arg3: bool, /) -> tuple[Value, Value]: ...

    def extent(self, arg0: Value, arg1: int, /) -> Value: ...

    def unpack(self, arg0: Value, arg1: Packed, /) -> Value: ...

    def pack(self, arg0: Value, arg1: Packed, /) -> Value: ...

    def lookup(self, arg0: DType, arg1: Sequence[Value | bool | int | float], arg2: Value, /) -> Value: ...

    def reshape(self, arg0: Value, arg1: Sequence[int], /) -> Value: ...

    def permute(self, arg0: Value, arg1: Sequence[int], /) -> Value: ...

    def slice(self, arg0: Value, arg1: Sequence[Value | bool | int | float], arg2: Sequence[tuple[int, Value | bool | int | float]], /) -> Value: ...

    def open_loop(self, arg0: bool, arg1: bool, arg2: Sequence[Value | bool | int | float], /) -> Value: ...

    def open_while(self, arg0: Sequence[Value | bool | int | float], arg1: Value | bool | int | float, /) -> Value: ...

    def go_on_if(self, arg: Value | bool | int | float, /) -> None: ...

    def open_branch(self, arg: Value, /) -> None: ...

    def switch_arm(self) -> None: ...

    def discard(self) -> None: ...

    def close(self) -> None: ...

    def declare_outside(self, arg0: DType, arg1: Sequence[int], /) -> Value: ...

    def assign(self, arg0: Value, arg1: Value, /) -> None: ...

    @staticmethod
    def label(arg0: Value, arg1: str, /) -> None: ...

    def require(self, arg0: Value | bool | int | float, arg1: str, arg2: Sequence[Value | bool | int | float], /) -> None: ...

    def print(self, arg0: str, arg1: Value | bool | int | float, /) -> None: ...

class Launcher:
    def __init__(self, arg0: str, arg1: tuple, arg2: dict, arg3: Mapping[str, Sequence[int]], arg4: Options, /) -> None: ...

    def __call__(self, *args, **kwargs) -> None: ...

    def _show(self, arg0: str, arg1: tuple, arg2: dict, /) -> str: ...

    def _emit_triton(self, arg0: str, arg1: tuple, arg2: dict, /) -> str: ...

    def _tune(self, arg0: tuple, arg1: dict, /) -> Any: ...

    def _explain(self, arg0: tuple, arg1: dict, /) -> str: ...

class TritonKernel:
    def __init__(self, arg0: str, arg1: str, /) -> None: ...

    def gathers(self) -> list[str]: ...

    def compile(self) -> None: ...

class TritonLauncher:
    def __init__(self, positions: Sequence[int], flatten: object | None) -> None: ...

    def __call__(self, *args) -> None: ...

def thread_count() -> int: ...

def is_interpreting() -> bool: ...

class LiveTile:
    @property
    def file(self) -> str: ...

    @property
    def line(self) -> int: ...

    @property
    def bytes(self) -> int: ...

    @property
    def what(self) -> str: ...

class Hazard:
    @property
    def file(self) -> str: ...

    @property
    def line(self) -> int: ...

    @property
    def kind(self) -> str: ...

    @property
    def message(self) -> str: ...

class BufferUse:
    @property
    def memory(self) -> str: ...

    @property
    def capacity(self) -> int: ...

    @property
    def bytes(self) -> int: ...

    @property
    def doubled_bytes(self) -> int: ...

    @property
    def at_single_peak(self) -> list[LiveTile]: ...

class AscendChip:
    def __init__(self, arg: str, /) -> None: ...

    @property
    def ub_bytes(self) -> int: ...

    @property
    def name(self) -> str: ...

    @property
    def vector_cores(self) -> int: ...

    @property
    def cube_cores(self) -> int: ...

    def check(self, arg0: str, arg1: str, /) -> tuple[list[BufferUse], list[Hazard]]: ...

class Declaration:
    @property
    def name(self) -> str: ...

    @property
    def optional(self) -> bool: ...

    @property
    def is_list(self) -> bool: ...

class Attribute:
    @property
    def name(self) -> str: ...

    @property
    def default(self) -> str: ...

    @property
    def type(self) -> str: ...

class Operator:
    @property
    def name(self) -> str: ...

    @property
    def kernel_types(self) -> list[str]: ...

    @property
    def inputs(self) -> list[Declaration]: ...

    @property
    def outputs(self) -> list[Declaration]: ...

    @property
    def attributes(self) -> list[Attribute]: ...

    def function(self) -> object: ...

    def output_types(self, arg0: Mapping[str, tuple[DType, Sequence[int]]], arg1: dict, /) -> dict[str, tuple[DType, list[int]]]: ...

    def example_settings(self, arg: Sequence[str], /) -> dict[str, str]: ...

    def random_inputs(self, arg0: Sequence[str], arg1: int, /) -> dict[str, Tensor]: ...

    def expected(self, arg0: Mapping[str, Tensor], arg1: Sequence[str], /) -> dict[str, tuple[list[float], list[float]]]: ...

    def cost(self, arg0: Mapping[str, Tensor], arg1: Sequence[str], /) -> tuple[float, float, str]: ...

def registry() -> list[Operator]: ...

class Recording:
    """Launches that can be repeated on the same memory. kw.record makes one."""

    @property
    def result(self) -> object:
        """What the function returned. A replay writes the same tensors again."""

    @property
    def replay(self) -> Callable[[], None]:
        """
        replay() reads the tensors as they are now. The function is not called again.
        """

    def __len__(self) -> int: ...

def record(function: Callable) -> Recording:
    """
    Calls the function, and keeps the launches that it makes. Nothing else that it does is kept.
    """

class ServingPlan:
    def json(self) -> str: ...

    def html(self) -> str: ...

    def write_wanted(self, arg: str, /) -> None: ...

class Predictor:
    def __init__(self, arg0: str, arg1: str, arg2: str, arg3: str, /) -> None: ...

    def predict(self, arg0: str, arg1: Sequence[Sequence[int]], arg2: DType | None, arg3: Mapping[str, str], /) -> Any: ...

    def predict_model(self, arg0: str, arg1: int, arg2: int, arg3: int, arg4: int, arg5: DType | None, arg6: float, arg7: Mapping[str, str], arg8: int, arg9: Sequence[str], /) -> Any: ...

    def plan_serving(self, arg0: str, arg1: int, arg2: int, arg3: int, arg4: float, arg5: float, arg6: bool | None, arg7: Sequence[int], arg8: Sequence[int], arg9: int, arg10: float, arg11: int, arg12: float, arg13: float, arg14: str, arg15: int, arg16: DType | None, arg17: float, arg18: Mapping[str, str], arg19: Sequence[str], /) -> ServingPlan: ...

def golden_cases() -> list[str]: ...

def write_golden(arg0: str, arg1: Sequence[str], arg2: int, arg3: str, arg4: str, arg5: str | Mapping[str, Tensor] | None, /) -> None: ...

def read_golden(arg: str, /) -> tuple[dict[str, Tensor], dict[str, Tensor]]: ...

def compare_files(arg0: str, arg1: str, arg2: float | None, arg3: float | None, /) -> Any: ...

def compare_with_folder(arg0: Mapping[str, Tensor], arg1: str, arg2: float | None, arg3: float | None, /) -> Any: ...

def compare_arrays(arg0: Tensor, arg1: Tensor, arg2: float | None, arg3: float | None, /) -> Any: ...

class Plan:
    """A tiling record, and the job that it is for."""

    def field(self, arg: str, /) -> int:
        """An integer or bool field, by its name in Huawei's record."""

    def packed(self) -> bytes:
        """The bytes that a device kernel reads."""

    def with_record(self, arg: bytes, /) -> Plan:
        """The same job with another record, packed or as JSON."""

    def json(self) -> str: ...

    def header(self) -> str: ...

    def svg(self) -> str: ...

    def summary(self) -> Any: ...

    def problems(self) -> list[str]:
        """Gaps, overlaps and overflows."""

    def execute(self, seed: int = 0) -> list[str]:
        """The same, after also running the plan on random data."""

def plan(arg0: str, arg1: str, arg2: Sequence[str], arg3: bool, /) -> Plan: ...

def compile_text(text: str, options: Options, /) -> Any: ...

def run_command(arg: Sequence[bytes], /) -> int: ...
