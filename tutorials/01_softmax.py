"""A fused softmax.

A kernel is a function over tiles. It runs once, to be recorded, and is then compiled. Indexing a tensor loads a tile,
and assigning to an index stores one. What lies between never goes back to main memory.
"""

import torch
from beside import check_and_time

import kernwright as kw


@kw.kernel
def softmax(x: kw.In, y: kw.Out) -> None:
    # The number of rows is known only at run time, so one compiled kernel serves them all. The compiler proves that
    # the iterations are independent, and shares them among threads.
    for i in range(0, x.shape[0], 8):
        rows = x[i : i + 8, :]  # as in NumPy, the last slice may be shorter
        weights = kw.exp(rows - rows.max(axis=1, keepdims=True))
        y[i : i + 8, :] = weights / weights.sum(axis=1, keepdims=True)


def main() -> None:
    x = torch.randn(4093, 2000)
    y, theirs = torch.empty_like(x), torch.empty_like(x)

    def ours() -> torch.Tensor:
        softmax(x, y)
        return y

    check_and_time("softmax, 4093 x 2000", ours, {"softmax": lambda: torch.softmax(x, 1, out=theirs)}, 1e-6)


if __name__ == "__main__":
    main()
