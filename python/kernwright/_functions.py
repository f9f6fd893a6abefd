"""Making tiles, and computing with them element by element, under NumPy's names."""

from collections.abc import Sequence

from kernwright._core import DType
from kernwright._dtypes import as_dtype
from kernwright._indexing import with_axes, without_axes
from kernwright._refs import as_combine
from kernwright._spans import ShapeLike, Span, axes_of, span_of_slice, spans_of
from kernwright._tile import Index, Operand, Tile, as_float, as_tile, binary, static, term, unary
from kernwright._trace import fail, tracer


def full(shape: ShapeLike, fill: Operand, dtype: object = None) -> Tile:
    """Each size is a number, or a span that gives the axis its extent too."""
    return Tile(tracer().full(as_tile(fill).dtype if dtype is None else as_dtype(dtype), axes_of(shape), term(fill)))


def zeros(shape: ShapeLike, dtype: object = DType.float32) -> Tile:
    return full(shape, 0, dtype)


def ones(shape: ShapeLike, dtype: object = DType.float32) -> Tile:
    return full(shape, 1, dtype)


def full_like(tile: Tile, fill: Operand, dtype: object = None) -> Tile:
    return full(spans_of(tile), fill, tile.dtype if dtype is None else dtype)


def zeros_like(tile: Tile, dtype: object = None) -> Tile:
    return full_like(tile, 0, dtype)


def broadcast_to(x: Operand, shape: ShapeLike) -> Tile:
    return full(shape, x)


def arange(start: Index, stop: Index | None = None, step: int = 1, dtype: object = DType.int64) -> Tile:
    def unlimited() -> int:
        fail("arange needs a length that is known when compiling; write kw.upto(64, n).indices")

    if stop is None:
        start, stop = 0, start
    if static(step) < 1:
        fail("arange needs a positive step")
    whole = span_of_slice(slice(0, None), stop - start, unlimited, False)
    span = Span(0, (whole.length + step - 1) // step, -(-whole.capacity // step))
    return (span.indices * step + start).astype(dtype)


def sqrt(x: Operand) -> Tile:
    return unary("sqrt", as_float(x))


def rsqrt(x: Operand) -> Tile:
    return unary("rsqrt", as_float(x))


def exp(x: Operand) -> Tile:
    return unary("exp", as_float(x))


def log(x: Operand) -> Tile:
    return unary("log", as_float(x))


def tanh(x: Operand) -> Tile:
    return unary("tanh", as_float(x))


def floor(x: Operand) -> Tile:
    tile = as_tile(x)
    return unary("floor", tile) if tile.dtype.is_float else tile


def ceil(x: Operand) -> Tile:
    tile = as_tile(x)
    return unary("ceil", tile) if tile.dtype.is_float else tile


def rint(x: Operand) -> Tile:
    tile = as_tile(x)
    return unary("rint", tile) if tile.dtype.is_float else tile


def abs(x: Operand) -> Tile:
    return unary("abs", x)


def isnan(x: Operand) -> Tile:
    return binary("!=", x, x)


def power(x: Operand, exponent: float) -> Tile:
    """For a whole exponent, or 0.5 or -0.5."""
    exponent = float(exponent)
    if exponent in (0.5, -0.5):
        return sqrt(x) if exponent > 0 else rsqrt(x)
    if not exponent.is_integer():
        fail(f"the exponent must be whole, or 0.5 or -0.5, not {exponent}; write kw.exp(kw.log(x) * {exponent})")
    if exponent < 0:
        return 1 / power(as_float(x), -exponent)
    if exponent < 2:
        return as_tile(x) if exponent else full_like(as_tile(x), 1)
    root = power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def minimum(a: Operand, b: Operand) -> Tile:
    return binary("minimum", a, b)


def maximum(a: Operand, b: Operand) -> Tile:
    return binary("maximum", a, b)


def clip(x: Operand, low: Operand | None, high: Operand | None) -> Tile:
    raised = as_tile(x) if low is None else maximum(x, low)
    return raised if high is None else minimum(raised, high)


def where(condition: Operand, a: Operand, b: Operand) -> Tile:
    return Tile(tracer().where(as_tile(condition).astype(DType.boolean)._value, term(a), term(b)))


def matmul(a: Tile, b: Tile, addend: Tile | None = None) -> Tile:
    """Floats give float32, and int8 gives int32. Summing onto `addend` is quicker than adding afterwards."""
    a, b = as_tile(a), as_tile(b)
    if b.ndim == 1 or a.ndim == 1:
        product = matmul(with_axes(a, [0] * (a.ndim == 1)), with_axes(b, [1] * (b.ndim == 1)))
        product = without_axes(product, [product.ndim - 2] * (a.ndim == 1) + [product.ndim - 1] * (b.ndim == 1))
        return product if addend is None else product + addend
    if addend is None:
        return Tile(tracer().binary("@", a._value, b._value))
    return Tile(tracer().matmul_onto(a._value, b._value, term(addend)))


def concatenate(tiles: Sequence[Tile], axis: int = 0) -> Tile:
    return Tile(tracer().concatenate(list(map(term, tiles)), axis))


def expand_dims(tile: Tile, axis: int) -> Tile:
    return with_axes(tile, [checked_axis(axis, tile.ndim + 1)])


def stack(tiles: Sequence[Operand], axis: int = 0) -> Tile:
    return concatenate([expand_dims(as_tile(tile), axis) for tile in tiles], axis)


def take_along_axis(tile: Tile, indices: Tile, axis: int) -> Tile:
    return Tile(tracer().take(term(tile), term(indices), axis))


def scatter(tile: Tile, indices: Tile, values: Operand, axis: int, combine: str = "replace") -> Tile:
    """As torch.scatter: a copy of `tile`, with `values` put where `indices` say."""
    return Tile(tracer().put(term(tile), term(indices), term(values), axis, as_combine(combine)))


def checked_axis(axis: int, rank: int) -> int:
    if not -rank <= static(axis) < rank:
        fail(f"there is no axis {axis} among {rank} axes")
    return axis % rank


def require(condition: Operand, message: str, *values: Index) -> None:
    """Ends the launch with an error unless `condition` holds. Each {} in `message` shows one of the integers."""
    tracer().require(as_tile(condition).astype(DType.boolean)._value, message, list(map(term, values)))


def print(*items: object) -> None:
    """Shows tiles and scalars each time that the kernel gets here, each after the words before it."""
    words: list[str] = []
    for item in items:
        if isinstance(item, Tile):
            tracer().print(" ".join(words), item._value)
            words = []
        else:
            words.append(str(item))
    if words:
        last = items[-1]
        if not isinstance(last, int | float):
            fail("kw.print must end with a tile or a number")
        tracer().print(" ".join(words[:-1]), last)
