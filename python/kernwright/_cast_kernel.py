"""The kernel behind kw.cast. It is traced as a user's is."""

import functools

from kernwright._kernel import Kernel, kernel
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


@functools.cache
def cast_kernel(mode: str | None, saturate: bool | None) -> Kernel:
    """One kernel for all modes would warn that it keeps being compiled."""

    def cast_all(x: In, y: Out) -> None:
        _cast_from((), x, y, mode, saturate)

    return kernel(cast_all)
