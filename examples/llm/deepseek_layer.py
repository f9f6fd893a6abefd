"""One layer shaped like DeepSeek-V3's, with random weights: latent attention, made sparse, and int8 experts."""

import argparse
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
from ml_dtypes import bfloat16

from kernwright import ops

Array = npt.NDArray[Any]
PAGE = 128
STRIDE = 16
COMPRESSED_SIZE = 32


@dataclass(frozen=True)
class Sizes:
    hidden: int = 7168
    heads: int = 128
    query_rank: int = 1536
    latent: int = 512
    plain: int = 128  # of a head's channels, those that are not rotated
    rotary: int = 64
    value: int = 128
    expert_width: int = 2048
    experts: int = 32  # the model has 256, which take 11 GB
    choices: int = 8
    groups: int = 8
    kept_groups: int = 4


class DeepSeekLayer:
    """For a batch of sequences of one length."""

    def __init__(self, sizes: Sizes, batch: int, most_tokens: int, seed: int = 0) -> None:
        self.sizes = n = sizes
        random = np.random.default_rng(seed)

        def weight(*shape: int, depth_axis: int = -1) -> Array:
            return (random.standard_normal(shape, np.float32) / np.float32(shape[depth_axis] ** 0.5)).astype(bfloat16)

        def quantised(depth: int, width: int) -> tuple[Array, Array]:
            """Stored along the depth, which is the quicker way for a few tokens."""
            codes = random.integers(-127, 128, (n.experts, width, depth), np.int8).swapaxes(1, 2)
            return codes, np.full((n.experts, width), 1 / (73 * depth**0.5), np.float32)

        self.norms = {
            size: random.uniform(0.5, 1.5, size).astype(bfloat16) for size in (n.hidden, n.query_rank, n.latent)
        }
        self.down = weight(n.query_rank + n.latent + n.rotary + 3 * n.heads, n.hidden)
        self.query_up = weight(n.heads * (n.plain + n.rotary), n.query_rank)
        self.key_up, self.value_up = (
            weight(n.heads, n.plain, n.latent),
            weight(n.heads, n.latent, n.value, depth_axis=1),
        )
        self.out = weight(n.hidden, n.heads * n.value)
        self.compression = weight(COMPRESSED_SIZE, 1, depth_axis=0)
        self.router, self.router_bias = (
            weight(n.experts, n.hidden),
            random.normal(0, 0.01, n.experts).astype(np.float32),
        )
        self.w1, self.scale1 = quantised(n.hidden, 2 * n.expert_width)
        self.w2, self.scale2 = quantised(n.expert_width, n.hidden)
        self.shared_up, self.shared_down = weight(2 * n.expert_width, n.hidden), weight(n.hidden, n.expert_width)
        angles = np.tile(np.outer(np.arange(most_tokens), 1e4 ** -(np.arange(0, n.rotary, 2) / n.rotary)), 2)
        self.cos, self.sin = np.cos(angles).astype(bfloat16), np.sin(angles).astype(bfloat16)

        pages = -(-most_tokens // PAGE)
        self.length = 0
        self.block_table = random.permutation(batch * pages).astype(np.int32).reshape(batch, pages)
        self.caches = [np.zeros((batch * pages * PAGE, width), bfloat16) for width in (n.latent, n.rotary)]
        self.compressed = [np.zeros((batch, most_tokens // STRIDE, width), bfloat16) for width in (n.latent, n.rotary)]

    def attend(self, x: Array) -> Array:
        n, (batch, new, _) = self.sizes, x.shape
        positions = np.tile(np.arange(self.length, self.length + new), (batch, 1, 1))
        slots = np.take_along_axis(self.block_table, positions[:, 0] // PAGE, 1) * PAGE + positions[:, 0] % PAGE
        lengths = np.full(batch, self.length + new, np.int32)
        cos, sin = ops.gather(self.cos, positions), ops.gather(self.sin, positions)

        query, kv, gates = np.split(ops.linear(x, self.down), np.cumsum([n.query_rank, n.latent + n.rotary]), -1)
        latent_pages, rotary_pages = (cache.reshape(-1, PAGE, 1, cache.shape[1]) for cache in self.caches)
        ops.kv_rms_norm_rope_cache(
            kv[:, None], self.norms[n.latent], cos, sin, slots.ravel(), rotary_pages, latent_pages
        )
        for cache, compressed in zip(self.caches, self.compressed, strict=True):
            ops.compress_cache(cache, self.compression, lengths, self.block_table, compressed, new_tokens=new)

        heads = ops.linear(ops.rms_norm(query, self.norms[n.query_rank])[0], self.query_up).reshape(
            batch, new, n.heads, -1
        )
        # The keys' projection is applied to the queries, so that keys stay latent.
        q = ops.transpose_batch_matmul(
            heads[..., : n.plain].reshape(batch * new, n.heads, -1), self.key_up, perm_x1=(1, 0, 2)
        )
        queries = (
            q.reshape(batch, new, n.heads, -1),
            ops.interleave_rope(heads[..., n.plain :].swapaxes(1, 2), cos, sin).swapaxes(1, 2),
        )

        scale = (n.plain + n.rotary) ** -0.5
        compressed, self.chosen_blocks = ops.compressed_attention(*queries, *self.compressed, lengths, scale=scale)
        selected = ops.selected_attention(
            *queries, *self.caches, self.chosen_blocks, lengths, self.block_table, scale=scale
        )
        window = ops.window_attention(*queries, *self.caches, lengths, self.block_table, scale=scale)
        mixed = ops.gate_branches(gates.reshape(batch, new, n.heads, 3), compressed, selected, window)
        values = ops.transpose_batch_matmul(mixed.reshape(batch * new, n.heads, -1), self.value_up, perm_x1=(1, 0, 2))
        self.length += new
        attended: Array = ops.linear(values.reshape(batch, new, -1), self.out)
        return attended

    def feed_forward(self, x: Array) -> Array:
        n = self.sizes
        weights, experts = ops.moe_gating_top_k(
            ops.cast(ops.linear(x, self.router), dst_type=np.float32),
            self.router_bias,
            k=n.choices,
            group_count=n.groups,
            k_group=n.kept_groups,
            group_select_mode=1 if n.kept_groups < n.groups else None,
            norm_type=1,
            routed_scaling_factor=2.5,
        )
        routed = ops.dispatch_ffn_combine(x, self.w1, self.w2, experts, self.scale1, self.scale2, weights)[0]
        total: Array = ops.add(routed, ops.linear(ops.swiglu(ops.linear(x, self.shared_up)), self.shared_down))
        return total

    def __call__(self, x: Array) -> Array:
        """`x` is [batch, new tokens, hidden]."""
        gamma = self.norms[self.sizes.hidden]
        normalised, _, residual = ops.add_rms_norm(x, self.attend(ops.rms_norm(x, gamma)[0]), gamma)
        y: Array = ops.add(residual, self.feed_forward(normalised.reshape(-1, x.shape[2])).reshape(x.shape))
        return y


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompt", type=int, default=256, help="tokens")
    parser.add_argument("--experts", type=int, default=Sizes.experts)
    arguments = parser.parse_args()
    sizes, steps = Sizes(experts=arguments.experts), [arguments.prompt, 1, 1, 1]
    layer = DeepSeekLayer(sizes, 1, sum(steps))
    for new in steps:
        x = np.random.default_rng(layer.length).standard_normal((1, new, sizes.hidden)).astype(bfloat16)
        start = time.perf_counter()
        layer(x)
        print(f"{new} more tokens: {(time.perf_counter() - start) * 1e3:.1f} ms, with any compiling")


if __name__ == "__main__":
    main()
