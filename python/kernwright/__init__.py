"""Tile kernels for LLM operators, compiled for the CPU at hand. Start with `kernel`, or with `ops`."""

from kernwright import _core, ops
from kernwright._arrays import asarray, cast, prepack, to_cuda, to_host, to_nd, to_numpy, to_nz
from kernwright._core import (
    Context,
    DType,
    ModelPrediction,
    Plan,
    Prediction,
    Recording,
    Tensor,
    Tuning,
    default_context,
    record,
    set_default_context,
)
from kernwright._errors import Error, RecompileWarning
from kernwright._functions import (
    abs,
    arange,
    broadcast_to,
    ceil,
    clip,
    concatenate,
    exp,
    expand_dims,
    floor,
    full,
    full_like,
    isnan,
    log,
    matmul,
    maximum,
    minimum,
    ones,
    power,
    print,
    require,
    rint,
    rsqrt,
    scatter,
    sqrt,
    stack,
    take_along_axis,
    tanh,
    where,
    zeros,
    zeros_like,
)
from kernwright._kernel import Kernel, kernel
from kernwright._predictor import Predictor
from kernwright._ranges import parallel, tiles, unroll
from kernwright._reductions import (
    all,
    any,
    argmax,
    argmin,
    argsort,
    cummax,
    cummin,
    cumsum,
    max,
    mean,
    min,
    sort,
    sum,
    top_k,
)
from kernwright._refs import Const, In, InOut, Out, Ref, Refs, local
from kernwright._spans import Span, upto
from kernwright._tile import Tile
from kernwright._tools import Comparison, Golden, compare, golden, golden_cases, plan, read_golden
from kernwright._torch import torch_op

__version__: str = _core.version

boolean = DType.boolean
int8 = DType.int8
int16 = DType.int16
int32 = DType.int32
int64 = DType.int64
uint8 = DType.uint8
uint16 = DType.uint16
uint32 = DType.uint32
uint64 = DType.uint64
float16 = DType.float16
bfloat16 = DType.bfloat16
float32 = DType.float32
float64 = DType.float64
float8_e4m3fn = DType.float8_e4m3fn
float8_e5m2 = DType.float8_e5m2
hifloat8 = DType.hifloat8

__all__ = [
    "Comparison",
    "Const",
    "Context",
    "DType",
    "Error",
    "Golden",
    "In",
    "InOut",
    "Kernel",
    "ModelPrediction",
    "Out",
    "Plan",
    "Prediction",
    "Predictor",
    "RecompileWarning",
    "Recording",
    "Ref",
    "Refs",
    "Span",
    "Tensor",
    "Tile",
    "Tuning",
    "abs",
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "asarray",
    "bfloat16",
    "boolean",
    "broadcast_to",
    "cast",
    "ceil",
    "clip",
    "compare",
    "concatenate",
    "cummax",
    "cummin",
    "cumsum",
    "default_context",
    "exp",
    "expand_dims",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "float32",
    "float64",
    "floor",
    "full",
    "full_like",
    "golden",
    "golden_cases",
    "hifloat8",
    "int8",
    "int16",
    "int32",
    "int64",
    "isnan",
    "kernel",
    "local",
    "log",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "ones",
    "ops",
    "parallel",
    "plan",
    "power",
    "prepack",
    "print",
    "read_golden",
    "record",
    "require",
    "rint",
    "rsqrt",
    "scatter",
    "set_default_context",
    "sort",
    "sqrt",
    "stack",
    "sum",
    "take_along_axis",
    "tanh",
    "tiles",
    "to_cuda",
    "to_host",
    "to_nd",
    "to_numpy",
    "to_nz",
    "top_k",
    "torch_op",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unroll",
    "upto",
    "where",
    "zeros",
    "zeros_like",
]
