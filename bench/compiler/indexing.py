"""Top-k, sorting, scans and gathers, each in a small kernel."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

import kernwright as kw
from bench.method import Case
from bench.ours import Kernwright

TILE_ELEMENTS = 4096


def rows_of(x: kw.Ref, y: kw.Ref) -> Iterable[kw.Span]:
    return kw.tiles(y.shape[0], max(1, TILE_ELEMENTS // int(x.shape[1])))


@kw.kernel
def top_k(x: kw.In, y: kw.Out) -> None:
    for rows in rows_of(x, y):
        y[rows] = kw.top_k(x[rows], int(y.shape[1]), axis=1)[0]


@kw.kernel
def cumsum(x: kw.In, y: kw.Out) -> None:
    for rows in rows_of(x, y):
        y[rows] = kw.cumsum(x[rows], axis=1)


@kw.kernel
def gather(x: kw.In, indices: kw.In, y: kw.Out) -> None:
    for rows in rows_of(x, y):
        y[rows] = kw.take_along_axis(x[rows], indices[rows], axis=1)


@kw.kernel
def gather_rows(x: kw.In, indices: kw.In, y: kw.Out) -> None:
    for rows in rows_of(x, y):
        y[rows] = x[indices[rows]]


def cases(kernwright: Kernwright) -> Iterator[Case]:
    def case(title: str, kernel: kw.Kernel, inputs: list[Tensor], peer: Callable[[], Tensor]) -> Case:
        result = peer().clone()
        read = result.nbytes if kernel is gather_rows else inputs[0].nbytes
        ours = kernwright.kernel(kernel, [*inputs, result])
        return Case(title, [ours], {"eager": [peer]}, 0, read + result.nbytes, torch.float32, 1e-5)

    scores, logits = torch.rand(8192, 256), torch.rand(32, 131072)
    yield case("top 8 of 256, 8192 rows", top_k, [scores], lambda: scores.topk(8).values)
    yield case("top 50 of 131072, 32 rows", top_k, [logits], lambda: logits.topk(50).values)
    yield case("sort of 131072, 32 rows", top_k, [logits], lambda: logits.sort(descending=True).values)
    yield case("cumsum of 131072, 32 rows", cumsum, [logits], lambda: logits.cumsum(1))
    places = torch.randint(256, (8192, 256))
    yield case("gather within 8192 rows of 256", gather, [scores, places], lambda: scores.gather(1, places))
    table, rows = torch.rand(65536, 1024), torch.randperm(65536)[:8192]
    yield case("gather of 8192 rows of 1024", gather_rows, [table, rows], lambda: table.index_select(0, rows))
