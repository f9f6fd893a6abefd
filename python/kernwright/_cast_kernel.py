"""The kernel behind kw.cast. It is traced as a user's is."""

from kernwright._kernel import kernel
from kernwright._ranges import tiles
from kernwright._refs import In, Out
from kernwright._spans import Span
from kernwright._tile import Index


def _cast_from(outer: tuple[Index | Span, ...], x: In, y: Out, mode: str | None, saturate: bool | None) -> None:
    axis = len(outer)
    if axis == x.ndim:
        y[outer] = x[outer].astype(y.dtype, mode, saturate)
    elif axis < x.ndim - 2:
        for i in range(x.shape[axis]):
            _cast_from((*outer, i), x, y, mode, saturate)
    else:
        for span in tiles(x.shape[axis], 1024 if axis == x.ndim - 1 else 16):
            _cast_from((*outer, span), x, y, mode, saturate)


@kernel
def cast_all(x: In, y: Out, choices: tuple[str | None, bool | None]) -> None:
    _cast_from((), x, y, *choices)
