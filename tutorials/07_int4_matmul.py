"""A linear layer for decoding, whose weights have 4 bits and a scale for each group of 128.

The kernel says what the weights are, and multiplies by them. The compiler unpacks them as the product reads them, and
applies each scale to a group's sum.
"""

import torch
from beside import check_and_time

import kernwright as kw

GROUP, COLUMNS = 128, 512


@kw.kernel
def int4_linear(x: kw.In, packed: kw.In, scales: kw.In, y: kw.Out) -> None:
    tokens = int(x.shape[0])  # so the kernel is compiled for each number of them
    for columns in kw.tiles(y.shape[1], COLUMNS):
        codes = packed[columns].view(kw.uint4)  # [columns, groups, 128], from 64 bytes
        weights = (codes.astype(kw.float32) - 8) * scales[columns][:, :, None]
        y[:tokens, columns] = x[:tokens] @ weights.reshape(len(codes), -1).T


def main() -> None:
    n, k = 8192, 4096
    codes, scales = torch.randint(0, 16, (n, k), dtype=torch.uint8), (torch.rand(n, k // GROUP) / 256).bfloat16()
    packed = (codes[:, ::2] | codes[:, 1::2] << 4).view(n, -1, GROUP // 2)
    x, y = torch.randn(1, k).bfloat16(), torch.empty(1, n, dtype=torch.bfloat16)

    def ours() -> torch.Tensor:
        int4_linear(x, packed, scales, y)
        return y

    theirs = torch._convert_weight_to_int4pack_for_cpu(codes.int(), 1)
    scales_and_zeros = torch.stack([scales.T, torch.zeros_like(scales.T)], -1).contiguous()
    peers = {"its 4-bit kernel": lambda: torch._weight_int4pack_mm_for_cpu(x, theirs, GROUP, scales_and_zeros)}
    check_and_time(f"4-bit linear, 1 x {n} x {k}", ours, peers, 0.02)


if __name__ == "__main__":
    main()
