"""Mamba's causal convolution: each channel is filtered along time by itself, and then goes through SiLU.

kw.unroll() has Python run a loop while tracing, so the taps become one expression and one pass over the channels.
"""

import torch
from beside import check_and_time
from torch.nn import functional

import kernwright as kw


@kw.kernel
def causal_convolution(x: kw.In, weight: kw.In, bias: kw.In, y: kw.Out) -> None:
    batch, length, _ = x.shape
    taps = weight.shape[0]
    for b in range(batch):
        for t in range(length):
            total = bias[:].copy()
            for tap in kw.unroll(taps):
                earlier = t - (taps - 1) + tap
                total += kw.where(earlier >= 0, x[b, kw.maximum(earlier, 0)], 0) * weight[tap]
            y[b, t] = total / (1 + kw.exp(-total))


def main() -> None:
    x, weight, bias = torch.randn(2, 1000, 2048), torch.randn(4, 2048), torch.randn(2048)
    y, filters = torch.empty_like(x), weight.T[:, None].contiguous()

    def ours() -> torch.Tensor:
        causal_convolution(x, weight, bias, y)
        return y

    def channels_last() -> torch.Tensor:
        filtered = functional.conv2d(x.mT[:, :, None], filters[:, :, None], bias, padding=(0, 3), groups=2048)
        return functional.silu(filtered, inplace=True)[:, :, 0, :-3].mT

    peers = {
        "conv1d, silu": lambda: (
            functional.silu(functional.conv1d(x.mT, filters, bias, padding=3, groups=2048))[..., :-3].mT
        ),
        "conv2d with channels last, silu": channels_last,
    }
    check_and_time("causal convolution, 2 x 1000 x 2048, 4 taps", ours, peers, 1e-4)


if __name__ == "__main__":
    main()
