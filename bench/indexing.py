"""Top-k, sorting, scans and gathers, each in a small kernel of bench/indexing.h."""

from collections.abc import Callable, Iterator

import torch
from bridge import Kernwright
from method import Case
from torch import Tensor


def cases(kernwright: Kernwright) -> Iterator[Case]:
    def case(title: str, kernel: str, inputs: list[Tensor], peer: Callable[[], Tensor]) -> Case:
        result = peer().clone()
        read = result.nbytes if kernel.endswith("_rows") else inputs[0].nbytes
        ours = kernwright.example(kernel, [*inputs, result])
        return Case(title, [ours], {"eager": [peer]}, 0, read + result.nbytes, torch.float32, 1e-5)

    scores, logits = torch.rand(8192, 256), torch.rand(32, 131072)
    yield case("top 8 of 256, 8192 rows", "top_k", [scores], lambda: scores.topk(8).values)
    yield case("top 50 of 131072, 32 rows", "top_k", [logits], lambda: logits.topk(50).values)
    yield case("sort of 131072, 32 rows", "top_k", [logits], lambda: logits.sort(descending=True).values)
    yield case("cumsum of 131072, 32 rows", "cumsum", [logits], lambda: logits.cumsum(1))
    places = torch.randint(256, (8192, 256))
    yield case("gather within 8192 rows of 256", "gather", [scores, places], lambda: scores.gather(1, places))
    table, rows = torch.rand(65536, 1024), torch.randperm(65536)[:8192]
    yield case("gather of 8192 rows of 1024", "gather_rows", [table, rows], lambda: table.index_select(0, rows))
