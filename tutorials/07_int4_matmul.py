"""A linear layer for decoding, whose weights have 4 bits and a scale for each group of 128.

There is no 4-bit type, so a byte holds two: the first half of a group in its low bits, and the second in its high ones.
They are unpacked as the products read them.
"""

import torch
from beside import check_and_time

import kernwright as kw

GROUP, COLUMNS = 128, 128


@kw.kernel
def int4_linear(x: kw.In, packed: kw.In, scales: kw.In, y: kw.Out) -> None:
    tokens = int(x.shape[0])  # so the kernel is compiled for each number of them
    halves = x[:tokens].astype(kw.float32).reshape(tokens, -1, 2, GROUP // 2)
    first, second = halves[:, :, 0].reshape(tokens, -1), halves[:, :, 1].reshape(tokens, -1)
    for columns in kw.tiles(y.shape[1], COLUMNS):
        pairs = packed[columns].astype(kw.int32)  # [columns, groups, 64]
        # One instruction leaves each code with its sign, times a power of two that is taken off the sums.
        low = (pairs << 28).astype(kw.float32) * scales[columns][:, :, None]
        high = (pairs & -16).astype(kw.float32) * scales[columns][:, :, None]
        low, high = low.reshape(len(pairs), -1), high.reshape(len(pairs), -1)
        y[:tokens, columns] = first @ low.T / 2**28 + second @ high.T / 16


def main() -> None:
    n, k = 8192, 4096
    codes, scales = torch.randint(-8, 8, (n, k), dtype=torch.int8), (torch.rand(n, k // GROUP) / 256).bfloat16()
    halves = codes.view(n, -1, 2, GROUP // 2)
    packed = halves[:, :, 0] & 15 | halves[:, :, 1] << 4
    x, y, wide_scales = torch.randn(1, k).bfloat16(), torch.empty(1, n, dtype=torch.bfloat16), scales.float()

    def ours() -> torch.Tensor:
        int4_linear(x, packed, wide_scales, y)
        return y

    theirs = torch._convert_weight_to_int4pack_for_cpu(codes.int() + 8, 1)
    scales_and_zeros = torch.stack([scales.T, torch.zeros_like(scales.T)], -1).contiguous()
    peers = {"its 4-bit kernel": lambda: torch._weight_int4pack_mm_for_cpu(x, theirs, GROUP, scales_and_zeros)}
    check_and_time(f"4-bit linear, 1 x {n} x {k}", ours, peers, 0.02)


if __name__ == "__main__":
    main()
