"""Making tiles, and computing with them element by element, under NumPy's names."""

from collections.abc import Callable, Sequence

from kernwright import _arithmetic
from kernwright._aliases import Memory
from kernwright._arithmetic import binary, elementwise, in_one_type, promoted_types, unary
from kernwright._casts import as_float, assigned, converted, in_other_length, named_type
from kernwright._core import DType, Packed, float_opcodes
from kernwright._dtypes import DOUBLE, Type, holder
from kernwright._refs import as_combine
from kernwright._shapes import aligned, broadcast, common_sizes, with_axes, with_capacities, without_axes
from kernwright._spans import ShapeLike, Span, as_index, as_spans, span_of_length, spans_of
from kernwright._tile import Index, Operand, Tile, as_operand, as_tile, check, checked_axis, static
from kernwright._trace import fail, tracer


def full(shape: ShapeLike, fill: Operand, dtype: object = None) -> Tile:
    """Each size is a number, or a span that gives the axis its extent too."""
    fill = as_operand(fill)
    if dtype is not None:
        types, sizes = frozenset([named_type(dtype)]), fill._sizes if isinstance(fill, Tile) else ()
        fill = Tile.of(converted(fill, holder(types, bool(sizes)), "clip it, or choose a wider type"), types, sizes)
    return broadcast(as_tile(fill), as_spans(shape))._share((Memory(),))  # an array, even without axes


def zeros(shape: ShapeLike, dtype: object = DType.float32) -> Tile:
    return full(shape, 0, dtype)


def ones(shape: ShapeLike, dtype: object = DType.float32) -> Tile:
    return full(shape, 1, dtype)


def full_like(tile: Operand, fill: Operand, dtype: object = None) -> Tile:
    tile = as_tile(tile)
    return full(spans_of(tile), fill, Type(tile.dtype) if dtype is None else dtype)


def zeros_like(tile: Operand, dtype: object = None) -> Tile:
    return full_like(tile, 0, dtype)


def broadcast_to(x: Operand, shape: ShapeLike) -> Tile:
    tile = as_tile(x)
    return full(shape, tile)._as_view_of(tile)


def arange(start: Index, stop: Index | None = None, step: int = 1, dtype: object = DType.int64) -> Tile:
    start, stop = map(as_index, (0, start) if stop is None else (start, stop))
    stride = max(static(step), -static(step))
    if not stride:
        fail("the step of arange cannot be 0")
    whole = span_of_length(stop - start if step > 0 else start - stop)
    span = Span(0, (whole.length + stride - 1) // stride, -(-whole.capacity // stride))
    return (span.indices * static(step) + start).astype(dtype)


def _float_function(name: str) -> Callable[[Operand], Tile]:
    def function(x: Operand) -> Tile:
        tile = as_tile(x)
        if name in ("floor", "ceil", "rint") and not holder(tile._types).is_float:
            return broadcast(tile, spans_of(tile))
        return elementwise(name, as_float(tile))

    function.__name__ = function.__qualname__ = name
    return function


FLOAT_FUNCTIONS = {name: _float_function(name) for name in (*float_opcodes(), "rsqrt")}
where = _arithmetic.where


def abs(x: Operand) -> Tile:
    return unary("abs", x)


def isnan(x: Operand) -> Tile:
    return binary("!=", as_float(x), as_float(x))


def power(x: Operand, exponent: Operand) -> Tile:
    return binary("**", as_tile(x), exponent)


def minimum(a: Operand, b: Operand) -> Tile:
    return binary("minimum", a, b)


def maximum(a: Operand, b: Operand) -> Tile:
    return binary("maximum", a, b)


def fmin(a: Operand, b: Operand) -> Tile:
    return in_one_type("fmin", a, b)


def fmax(a: Operand, b: Operand) -> Tile:
    return in_one_type("fmax", a, b)


def fma(a: Operand, b: Operand, c: Operand) -> Tile:
    """a * b + c, rounded once."""
    return in_one_type("fma", a, b, c)


def mulhi(a: Operand, b: Operand) -> Tile:
    """The high half of the product of two integers."""
    return in_one_type("mulhi", a, b)


def quot(a: Operand, b: Operand) -> Tile:
    """The quotient of two integers, rounded toward zero. By 0 it is 0."""
    return in_one_type("quot", a, b)


def rem(a: Operand, b: Operand) -> Tile:
    """The remainder with the sign of `a`. Of an integer by 0 it is `a`."""
    return in_one_type("rem", a, b)


def pack(x: Operand, dtype: Packed) -> Tile:
    """The uint8 that .view(dtype) reads as `x`."""
    if not isinstance(dtype, Packed):
        fail(
            f"kw.pack takes one of {', '.join(each.name for each in Packed)}; for other types use .astype() and .view()"
        )
    tile = as_tile(x)
    return in_other_length(tracer().pack(tile._element, dtype), tile)


def philox(seed: Operand, counter: Sequence[Operand]) -> tuple[Tile, ...]:
    """Philox 4x32-10: four uint32 words for each element of a counter of four."""
    if len(counter) != 4:
        raise ValueError(f"the counter needs four words, not {len(counter)}")
    operands = aligned(*map(as_tile, (seed, *counter)))
    words = tracer().philox(*(each._value for each in operands))
    return tuple(Tile.of(word, sizes=common_sizes(word.shape, *operands)) for word in words)


def _random(name: str) -> Callable[[Operand, Operand], Tile]:
    def function(seed: Operand, offsets: Operand) -> Tile:
        """For each offset, the number that Triton's function of this name gives."""
        operands = aligned(as_tile(seed), as_tile(offsets))
        value = tracer().random(name, *(each._value for each in operands))
        return Tile.of(value, sizes=common_sizes(value.shape, *operands))

    function.__name__ = function.__qualname__ = name
    return function


rand, randint, randn = map(_random, ("rand", "randint", "randn"))


def clip(x: Operand, low: Operand | None, high: Operand | None) -> Tile:
    raised = as_tile(x).copy() if low is None else maximum(x, low)
    return raised if high is None else minimum(raised, high)


def matmul(a: Operand, b: Operand, addend: Operand | None = None) -> Tile:
    """Narrow floats give float32, and integers are exact. Summing onto `addend` is quicker than adding afterwards."""
    a, b = as_tile(a), as_tile(b)
    if not a.ndim or not b.ndim:
        raise ValueError("a matrix product does not take a scalar; use *")
    if holder(a._types) is holder(b._types) is DType.boolean:
        fail("a matrix product does not take two tiles of bools; convert one with .astype()")
    if b.ndim == 1 or a.ndim == 1:
        product = matmul(with_axes(a, [0] * (a.ndim == 1)), with_axes(b, [1] * (b.ndim == 1)))
        product = without_axes(product, [product.ndim - 2] * (a.ndim == 1) + [product.ndim - 1] * (b.ndim == 1))
        return product if addend is None else product + addend
    if a.capacity(-1) > b.capacity(-2):
        a = with_capacities(a, spans_of(b)[-2:-1])
    elif a.capacity(-1) < b.capacity(-2):
        b = with_capacities(b.mT, spans_of(a)[-1:]).mT
    types = promoted_types((a, b))
    x, y = (converted(each, holder(types, is_tile=True)) if DOUBLE in types else each._value for each in (a, b))
    if addend is None:
        value = tracer().matmul(x, y)
    elif (onto := as_tile(addend)._element).dtype is DType.float64 and DOUBLE not in types:
        return matmul(a, b) + addend
    else:
        value = tracer().matmul_onto(x, y, onto)
    type_ = DOUBLE if DOUBLE in types else Type(value.dtype)
    batches = a._sizes[:-2] if b.ndim == 2 else (None,) * (len(value.shape) - 2)
    return Tile.of(value, frozenset([type_]), (*batches, a._sizes[-2], b._sizes[-1]))


def dot(a: Operand, b: Operand) -> Tile:
    if as_tile(b).ndim > 2:
        fail("np.dot on more than two axes is not supported; use @")
    return matmul(a, b)


def concatenate(tiles: Sequence[Operand], axis: int = 0) -> Tile:
    parts = list(map(as_tile, tiles))
    if len({part.ndim for part in parts}) != 1:
        raise ValueError("concatenate needs one tile or more, all with the same number of axes")
    axis, types = checked_axis(axis, parts[0].ndim), promoted_types(parts)
    for other in range(parts[0].ndim):
        smallest = min(parts, key=lambda part: part.capacity(other))
        for position, part in enumerate(parts):
            if other != axis and part.capacity(other) > smallest.capacity(other):
                spans = spans_of(part)
                spans[other] = spans_of(smallest)[other]
                parts[position] = with_capacities(part, spans)
    value = tracer().concatenate([converted(part, holder(types, is_tile=True)) for part in parts], axis)
    sizes, lengths = list(parts[0]._sizes), [part._sizes[axis] for part in parts]
    constants = [length for length in lengths if isinstance(length, int)]
    sizes[axis] = sum(constants) if constants == lengths else None
    return Tile.of(value, types, sizes)


def expand_dims(tile: Operand, axis: int) -> Tile:
    tile = as_tile(tile)
    return with_axes(tile, [checked_axis(axis, tile.ndim + 1)])


def stack(tiles: Sequence[Operand], axis: int = 0) -> Tile:
    return concatenate([expand_dims(tile, axis) for tile in tiles], axis)


def take_along_axis(tile: Operand, indices: Operand, axis: int = -1) -> Tile:
    tile, indices = as_tile(tile), as_tile(indices)
    axis = checked_axis(axis, tile.ndim)
    if indices.ndim != tile.ndim:
        raise ValueError(f"the indices need as many axes as the tile, {tile.ndim}, but have {indices.ndim}")
    spans = spans_of(indices)
    for other in range(tile.ndim):
        if other != axis and indices.capacity(other) == 1:
            spans[other] = spans_of(tile)[other]
        elif other != axis:
            is_repeated = (indices.extent(other) == 1) & (tile.extent(other) > 1)
            check(is_repeated ^ True, "at an edge these indices hold one row, which NumPy would repeat; cut both alike")
    indices = broadcast(indices, spans)
    return Tile.of(tracer().take(tile._value, indices._value, axis), tile._types, indices._sizes)


def scatter(tile: Tile, indices: Tile, values: Operand, axis: int, combine: str = "replace") -> Tile:
    """As torch.scatter: a copy of `tile`, with `values` put where `indices` say."""
    tile = as_tile(tile)
    operands = tile._value, as_tile(indices)._value, assigned(values, tile._element.dtype)._value
    return Tile.of(tracer().put(*operands, checked_axis(axis, tile.ndim), as_combine(combine)), sizes=tile._sizes)


def require(condition: Operand, message: str, *values: Index) -> None:
    """Ends the launch with an error unless `condition` holds. Each {} in `message` shows one of the integers."""
    check(as_tile(condition).astype(DType.boolean), str(message), *map(as_index, values))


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
