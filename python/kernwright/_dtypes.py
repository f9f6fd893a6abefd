from kernwright._core import DType
from kernwright._errors import Error

_BY_NAME = {str(dtype): dtype for dtype in DType} | {"int": DType.int64, "float": DType.float32}


def as_dtype(dtype: object) -> DType:
    """From one of ours, of NumPy's or of PyTorch's, or from a name."""
    name = (dtype.__name__ if isinstance(dtype, type) else str(dtype)).removeprefix("torch.")
    if name not in _BY_NAME:
        raise Error(f"`{name}` is not one of the types {', '.join(map(str, DType))}")
    return _BY_NAME[name]


def dtype_of_number(number: float) -> DType:
    return DType.boolean if isinstance(number, bool) else DType.int64 if isinstance(number, int) else DType.float32
