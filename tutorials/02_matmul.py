"""A matmul with a bias and GELU.

kw.tiles() gives spans, which serve both as slices and as the sizes of new tiles, so the edges need no masks. A variable
that a loop assigns to is carried from one iteration to the next.
"""

import math

import torch
from beside import check_and_time

import kernwright as kw


def gelu(x: kw.Tile) -> kw.Tile:
    """A kernel can call plain functions."""
    return 0.5 * x * (1 + kw.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


@kw.kernel
def linear_gelu(x: kw.In, weight: kw.In, bias: kw.In, y: kw.Out) -> None:
    for rows in kw.tiles(y.shape[0], 256):
        for columns in kw.tiles(y.shape[1], 256):
            sums = kw.zeros((rows, columns))
            for depth in kw.tiles(x.shape[1], 256):
                sums += x[rows, depth] @ weight[columns, depth].T
            y[rows, columns] = gelu(sums + bias[columns])


def main() -> None:
    x, weight, bias = torch.randn(1000, 1024), torch.randn(2048, 1024) / 32, torch.randn(2048)
    y = torch.empty(1000, 2048)

    def ours() -> torch.Tensor:
        linear_gelu(x, weight, bias, y)
        return y

    def theirs() -> torch.Tensor:
        return torch.nn.functional.gelu(torch.nn.functional.linear(x, weight, bias), approximate="tanh")

    check_and_time("linear and GELU, 1000 x 2048 x 1024", ours, {"linear, gelu": theirs}, 1e-4)


if __name__ == "__main__":
    main()
