"""A Llama-style model with a paged cache. NumPy holds the memory, and every computation is one of our operators."""

import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from checkpoint import Array, Config, Weights

import kernwright as kw
from kernwright import ops

PAGE = 128


@dataclass
class Sequence:
    length: int = 0
    pages: list[int] = field(default_factory=list)


class Inputs(NamedTuple):
    tokens: Array
    positions: Array
    slots: Array
    # For each sequence.
    ends: Array
    last_rows: Array
    lengths: Array
    block_table: Array


class Layer:
    def __init__(self, weights: Weights, name: str, config: Config, pages: int) -> None:
        def stacked(*parts: str) -> kw.Tensor:
            """Products of the same input become one."""
            return kw.asarray(
                kw.prepack(kw.asarray(np.concatenate([weights[f"{name}.{part}"] for part in parts])), trans_b=True)
            )

        self.qkv = stacked("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
        self.out = stacked("self_attn.o_proj")
        self.gate_up = stacked("mlp.gate_proj", "mlp.up_proj")
        self.down = stacked("mlp.down_proj")
        self.attention_norm = kw.asarray(weights[f"{name}.input_layernorm"])
        self.mlp_norm = kw.asarray(weights[f"{name}.post_attention_layernorm"])
        # Each head's keys lie together. Attention takes them so, and the cache write takes a view by token.
        caches = np.zeros((2, pages, config.kv_heads, PAGE, config.head_size), str(self.qkv.dtype))
        self.caches = [kw.asarray(cache) for cache in caches]
        self.caches_by_token = [kw.asarray(cache.swapaxes(1, 2)) for cache in caches]


class Heads:
    """Memory for the queries, keys and values of some tokens, and the views of it that the operators take."""

    def __init__(self, config: Config, dtype: str, tokens: int) -> None:
        qkv = np.empty((tokens, config.heads + 2 * config.kv_heads, config.head_size), dtype)
        attended = np.empty((tokens, config.heads, config.head_size), dtype)
        self.q, self.k, self.v = map(kw.asarray, np.split(qkv, [config.heads, config.heads + config.kv_heads], axis=1))
        self.attended = kw.asarray(attended)
        self.qkv_rows, self.attended_rows = (kw.asarray(each.reshape(tokens, -1)) for each in (qkv, attended))


class Llama:
    def __init__(self, folder: Path, cached_tokens: int = 4096) -> None:
        self.config = config = Config.read(folder)
        weights = Weights(folder, config)
        self.free_pages = list(range(-(-cached_tokens // PAGE)))
        self.layers = [Layer(weights, f"model.layers.{i}", config, len(self.free_pages)) for i in range(config.layers)]
        self.embedding = kw.prepack(kw.asarray(weights["model.embed_tokens"]), trans_b=True)
        self.head = self.embedding if config.ties_head else kw.prepack(kw.asarray(weights["lm_head"]), trans_b=True)
        self.norm = kw.asarray(weights["model.norm"])
        dtype = str(self.norm.dtype)
        self.table = kw.asarray(config.rope_table(min(config.most_tokens, len(self.free_pages) * PAGE)).astype(dtype))
        self._heads = functools.lru_cache(maxsize=2)(functools.partial(Heads, config, dtype))
        self._recorded: tuple[Inputs, kw.Recording] | None = None

    def release(self, sequence: Sequence) -> None:
        self.free_pages += sequence.pages
        sequence.length, sequence.pages = 0, []

    def _reserve(self, batch: list[tuple[Sequence, list[int]]]) -> Array:
        """Gives the block table."""
        ends = [sequence.length + len(tokens) for sequence, tokens in batch]
        missing = [
            max(-(-end // PAGE) - len(sequence.pages), 0) for (sequence, _), end in zip(batch, ends, strict=True)
        ]
        if not batch or not all(tokens for _, tokens in batch):
            raise ValueError("each sequence needs at least one new token")
        if max(ends) > self.config.most_tokens:
            raise ValueError(f"a sequence has {max(ends)} tokens, but the model takes {self.config.most_tokens}")
        if sum(missing) > len(self.free_pages):
            raise ValueError(f"the cache has no room for a sequence of {max(ends)} tokens")
        for (sequence, _), count in zip(batch, missing, strict=True):
            sequence.pages += [self.free_pages.pop() for _ in range(count)]
        # A power of two, so that a recording lasts for many steps.
        width = 1 << (max(len(sequence.pages) for sequence, _ in batch) - 1).bit_length()
        return np.array([sequence.pages + [-1] * (width - len(sequence.pages)) for sequence, _ in batch], np.int32)

    def step(self, batch: list[tuple[Sequence, list[int]]]) -> kw.Tensor:
        """Adds tokens to sequences, and gives the logits that follow each, which the next step may overwrite.

        Prompts and single tokens may be mixed."""
        block_table = self._reserve(batch)
        places = [(each, each.length + i) for each, tokens in batch for i in range(len(tokens))]
        ends = np.cumsum([len(tokens) for _, tokens in batch])
        inputs = Inputs(
            tokens=np.array([token for _, tokens in batch for token in tokens]),
            positions=np.array([place for _, place in places]),
            slots=np.array([each.pages[place // PAGE] * PAGE + place % PAGE for each, place in places]),
            ends=ends,
            last_rows=ends - 1,
            lengths=np.array([each.length + len(tokens) for each, tokens in batch]),
            block_table=block_table,
        )
        logits = self._forward(inputs) if len(places) > len(batch) else self._decode(inputs)
        for sequence, tokens in batch:
            sequence.length += len(tokens)
        return logits

    def _decode(self, inputs: Inputs) -> kw.Tensor:
        """One step is like the next, so its launches are recorded, and replayed on new values."""
        if self._recorded and self._recorded[0].block_table.shape == inputs.block_table.shape:
            for recorded, new in zip(self._recorded[0], inputs, strict=True):
                recorded[...] = new
            self._recorded[1].replay()
        else:
            self._recorded = inputs, kw.record(lambda: self._forward(inputs))
        return kw.asarray(self._recorded[1].result)

    def _forward(self, arrays: Inputs) -> kw.Tensor:
        config, heads = self.config, self._heads(len(arrays.tokens))
        tokens, positions, slots, ends, last_rows, lengths, block_table = map(kw.asarray, arrays)
        attention = {
            "actual_seq_lengths": ends,
            "actual_seq_lengths_kv": lengths,
            "block_table": block_table,
            "num_key_value_heads": config.kv_heads,
            "scale": config.head_size**-0.5,
            "input_layout": "TND",
            "sparse_mode": 3,
        }
        residual = ops.gather(self.embedding, tokens)
        x = ops.zeros_like(residual)
        for layer in self.layers:
            ops.inplace_add_rms_norm(x, residual, layer.attention_norm, epsilon=config.epsilon)
            ops.linear(x, layer.qkv, y=heads.qkv_rows)
            ops.rope(heads.q, heads.k, self.table, positions)
            ops.reshape_and_cache(heads.k, heads.v, *layer.caches_by_token, slots)
            ops.fused_attention(heads.q, *layer.caches, attention_out=heads.attended, **attention)
            x = ops.linear(heads.attended_rows, layer.out)
            ops.inplace_add_rms_norm(x, residual, layer.mlp_norm, epsilon=config.epsilon)
            x = ops.linear(ops.swiglu(ops.linear(x, layer.gate_up)), layer.down)
        last = ops.add_rms_norm(
            ops.gather(x, last_rows), ops.gather(residual, last_rows), self.norm, epsilon=config.epsilon
        )
        logits: kw.Tensor = ops.linear(last[0], self.head)
        return logits


def sample(
    logits: kw.Tensor, random: np.random.Generator, temperature: float = 0, top_k: int = 50, top_p: float = 1
) -> list[int]:
    """A token for each row: the likeliest, if the temperature is 0. A `top_k` of 0 is no limit."""
    if not (temperature >= 0 and top_k >= 0 and 0 < top_p <= 1):
        raise ValueError("the temperature and top-k cannot be negative, and top-p must be above 0 and at most 1")
    if temperature > 0:
        rows = logits.shape[0]
        ascending = ops.sort(ops.muls(ops.cast(logits, dst_type=kw.float32), value=1 / temperature))
        kept = ops.apply_top_k_top_p(*ascending, np.full(rows, top_p, np.float32), np.full(rows, top_k, np.int32))
        # With Gumbel noise, the largest is a draw from the softmax.
        logits = ops.add(kept, random.gumbel(size=logits.shape).astype(np.float32))
    tokens: list[int] = kw.to_numpy(ops.argmax(logits)).tolist()
    return tokens
