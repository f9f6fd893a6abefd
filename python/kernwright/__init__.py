"""Tile kernels for LLM operators, compiled for the CPU at hand. Start with `kernel`, or with `ops`."""

from kernwright import _core, _functions, _methods as _methods, _torch, ops as ops
from kernwright._accelerate import Acceleration as Acceleration, accelerate as accelerate
from kernwright._arrays import (
    asarray as asarray,
    cast as cast,
    prepack as prepack,
    to_cuda as to_cuda,
    to_host as to_host,
    to_nd as to_nd,
    to_numpy as to_numpy,
    to_nz as to_nz,
)
from kernwright._core import (
    Context as Context,
    DType as DType,
    Packed as Packed,
    Plan as Plan,
    Recording as Recording,
    Tensor as Tensor,
    default_context as default_context,
    golden_cases as golden_cases,
    record as record,
    set_cuda_stream as set_cuda_stream,
    set_default_context as set_default_context,
    synchronize as synchronize,
)
from kernwright._errors import Error as Error, RecompileWarning as RecompileWarning
from kernwright._functions import (
    abs as abs,
    arange as arange,
    broadcast_to as broadcast_to,
    clip as clip,
    concatenate as concatenate,
    expand_dims as expand_dims,
    fma as fma,
    fmax as fmax,
    fmin as fmin,
    full as full,
    full_like as full_like,
    isnan as isnan,
    matmul as matmul,
    maximum as maximum,
    minimum as minimum,
    mulhi as mulhi,
    ones as ones,
    pack as pack,
    philox as philox,
    power as power,
    print as print,
    quot as quot,
    rand as rand,
    randint as randint,
    randn as randn,
    rem as rem,
    require as require,
    scatter as scatter,
    stack as stack,
    take_along_axis as take_along_axis,
    where as where,
    zeros as zeros,
    zeros_like as zeros_like,
)
from kernwright._kernel import Kernel as Kernel, kernel as kernel, tunable as tunable
from kernwright._predictor import Predictor as Predictor
from kernwright._ranges import parallel as parallel, tiles as tiles, unroll as unroll
from kernwright._reductions import (
    all as all,
    any as any,
    argmax as argmax,
    argmin as argmin,
    argsort as argsort,
    cummax as cummax,
    cummin as cummin,
    cumsum as cumsum,
    max as max,
    mean as mean,
    min as min,
    nanmax as nanmax,
    nanmin as nanmin,
    reduce as reduce,
    scan as scan,
    sort as sort,
    sum as sum,
    top_k as top_k,
)
from kernwright._refs import (
    Const as Const,
    In as In,
    InOut as InOut,
    Out as Out,
    Ref as Ref,
    Refs as Refs,
    local as local,
)
from kernwright._results import (
    Comparison as Comparison,
    ModelPrediction as ModelPrediction,
    Prediction as Prediction,
    Tuning as Tuning,
)
from kernwright._serving import Layout as Layout, ServedLayout as ServedLayout, ServingPlan as ServingPlan
from kernwright._spans import Span as Span, upto as upto
from kernwright._tile import Tile as Tile
from kernwright._tools import (
    Golden as Golden,
    compare as compare,
    golden as golden,
    plan as plan,
    read_golden as read_golden,
)
from kernwright._torch import torch_op as torch_op

__version__: str = _core.version

ceil = _functions.FLOAT_FUNCTIONS["ceil"]
cos = _functions.FLOAT_FUNCTIONS["cos"]
erf = _functions.FLOAT_FUNCTIONS["erf"]
exp = _functions.FLOAT_FUNCTIONS["exp"]
exp2 = _functions.FLOAT_FUNCTIONS["exp2"]
expm1 = _functions.FLOAT_FUNCTIONS["expm1"]
floor = _functions.FLOAT_FUNCTIONS["floor"]
log = _functions.FLOAT_FUNCTIONS["log"]
log1p = _functions.FLOAT_FUNCTIONS["log1p"]
log2 = _functions.FLOAT_FUNCTIONS["log2"]
rint = _functions.FLOAT_FUNCTIONS["rint"]
rsqrt = _functions.FLOAT_FUNCTIONS["rsqrt"]
sigmoid = _functions.FLOAT_FUNCTIONS["sigmoid"]
sin = _functions.FLOAT_FUNCTIONS["sin"]
sqrt = _functions.FLOAT_FUNCTIONS["sqrt"]
tanh = _functions.FLOAT_FUNCTIONS["tanh"]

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

int4 = Packed.int4
uint4 = Packed.uint4
float4_e2m1fn = Packed.float4_e2m1fn
float8_e8m0fnu = Packed.float8_e8m0fnu

_torch.register_operators_if_imported()
