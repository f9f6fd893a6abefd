"""Llama and its kin, with a paged cache. Every computation is one of our operators, on the CPU or on a GPU."""

import functools
import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from checkpoint import Array, Checkpoint, Config

import kernwright as kw
from kernwright import ops

if TYPE_CHECKING:
    from gguf_file import GgufFile

PAGE = 128

# Puts an array where the model runs.
Place = Callable[[Array], kw.Tensor]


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


def open_model(path: Path) -> "Checkpoint | GgufFile":
    if path.is_dir():
        return Checkpoint(path)
    from gguf_file import GgufFile

    return GgufFile(path)


def view(x: kw.Tensor, select: Callable[[Array], Array]) -> kw.Tensor:
    """The part of a row-major tensor that `select` would show of an array."""
    whole = np.empty(x.shape, np.uint8)  # never touched
    part = select(whole)
    return x.as_strided(part.shape, part.strides, part.ctypes.data - whole.ctypes.data)


def columns(x: kw.Tensor, ends: list[int]) -> list[kw.Tensor]:
    """Cuts its second axis."""
    return [view(x, operator.itemgetter(np.s_[:, a:b])) for a, b in itertools.pairwise([0, *ends])]


class Arena:
    """Memory for weights. Only large arrays get huge pages, and those stream a third faster."""

    def __init__(self, place: Place) -> None:
        self.place, self.left = place, np.empty(0, np.uint8)

    def stacked(self, parts: list[Array]) -> kw.Tensor:
        size = sum(part.nbytes for part in parts)
        if size + 64 > len(self.left):
            self.left = np.empty(size + (256 << 20), np.uint8)
        _, own, self.left = np.split(self.left, np.cumsum([-self.left.ctypes.data % 64, size]))
        return self.place(np.concatenate(parts, out=own.view(parts[0].dtype).reshape(-1, parts[0].shape[1])))


class Linear:
    """Products of the same input, side by side. Neighbours of one format become one."""

    def __init__(
        self, weights: "Checkpoint | GgufFile", arena: Arena, names: list[str], has_bias: bool = False
    ) -> None:
        self.parts: list[tuple[kw.Tensor, str | None, kw.Tensor | None]] = []
        for (form, _), run in itertools.groupby(
            names, lambda name: (weights.format_of(f"{name}.weight"), weights[f"{name}.weight"].dtype)
        ):
            own = list(run)
            weight = arena.stacked([weights[f"{name}.weight"] for name in own])
            bias = arena.place(np.concatenate([weights[f"{name}.bias"] for name in own])) if has_bias else None
            self.parts.append((weight, form, bias))
        self.ends = list(itertools.accumulate(weight.shape[0] for weight, _, _ in self.parts))

    def __call__(self, x: kw.Tensor, out: kw.Tensor, activations: str) -> kw.Tensor:
        for (weight, form, bias), y in zip(self.parts, columns(out, self.ends), strict=True):
            if form:
                ops.dequant_matmul(x, weight, bias=bias, format=form, activations=activations, y=y)
            else:
                ops.matmul(x, weight, bias, trans_b=True, out=y)
        return out

    def rows(self, indices: kw.Tensor, dtype: str) -> kw.Tensor:
        weight, form, _ = self.parts[0]
        rows: kw.Tensor = ops.dequant_rows(weight, indices, format=form) if form else ops.gather(weight, indices)
        return rows if rows.dtype == dtype else kw.asarray(kw.cast(rows, dtype))


class Layer:
    def __init__(self, weights: "Checkpoint | GgufFile", arena: Arena, name: str, dtype: str, pages: int) -> None:
        config = weights.config
        self.qkv = Linear(weights, arena, [f"{name}.self_attn.{part}_proj" for part in "qkv"], config.family == "qwen2")
        self.out = Linear(weights, arena, [f"{name}.self_attn.o_proj"])
        self.gate_up = Linear(weights, arena, [f"{name}.mlp.gate_proj", f"{name}.mlp.up_proj"])
        self.down = Linear(weights, arena, [f"{name}.mlp.down_proj"])
        norms = ["input_layernorm", "post_attention_layernorm"]
        norms += ["self_attn.q_norm", "self_attn.k_norm"] if config.family == "qwen3" else []
        self.attention_norm, self.mlp_norm, *self.head_norms = (
            arena.place(weights[f"{name}.{norm}.weight"].copy()) for norm in norms
        )
        # Each head's keys lie together. Attention takes them so, and the cache write takes a view by token.
        caches = np.zeros((2, pages, config.kv_heads, PAGE, config.head_size), dtype)
        self.caches = [arena.place(cache) for cache in caches]
        self.caches_by_token = [view(cache, lambda x: x.swapaxes(1, 2)) for cache in self.caches]


class Activations:
    """Memory for some tokens, and the views of it that the operators take."""

    def __init__(self, config: Config, dtype: str, place: Place, tokens: int) -> None:
        def rows(*shape: int) -> kw.Tensor:
            return place(np.empty((tokens, *shape), dtype))

        ends = list(itertools.accumulate([config.heads, config.kv_heads, config.kv_heads]))
        qkv, self.attended = rows(ends[-1], config.head_size), rows(config.heads, config.head_size)
        self.q, self.k, self.v = columns(qkv, ends)
        self.qkv_rows, self.attended_rows = (view(x, lambda x: x.reshape(tokens, -1)) for x in (qkv, self.attended))
        self.x, self.gate_up, self.hidden = rows(config.width), rows(2 * config.mlp_width), rows(config.mlp_width)


class Llama:
    """A path is of a folder or a GGUF file. `activations` is for quantized weights, as in dequant_matmul."""

    def __init__(
        self,
        source: "Path | Checkpoint | GgufFile",
        cached_tokens: int = 4096,
        activations: str = "int8",
        device: str = "cpu",
    ) -> None:
        weights = open_model(source) if isinstance(source, Path) else source
        self.config = config = weights.config
        places: dict[str, Place] = {"cpu": kw.asarray, "cuda": kw.to_cuda}
        self.place = place = places[device]
        self.activations, self.norm = activations, place(weights["model.norm.weight"].copy())
        self.dtype = dtype = str(self.norm.dtype)
        arena = Arena(place)
        self.free_pages = list(range(-(-cached_tokens // PAGE)))
        self.layers = [
            Layer(weights, arena, f"model.layers.{i}", dtype, len(self.free_pages)) for i in range(config.layers)
        ]
        self.embedding = Linear(weights, arena, ["model.embed_tokens"])
        self.head = self.embedding if config.ties_head else Linear(weights, arena, ["lm_head"])
        self.table = place(config.rope_table(min(config.most_tokens, len(self.free_pages) * PAGE)).astype(dtype))
        self._memory = functools.lru_cache(maxsize=2)(functools.partial(Activations, config, dtype, place))
        self.recorded: tuple[list[kw.Tensor], kw.Recording] | None = None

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
        logits = self._forward(*map(self.place, inputs)) if len(places) > len(batch) else self._decode(inputs)
        for sequence, tokens in batch:
            sequence.length += len(tokens)
        return logits

    def _decode(self, inputs: Inputs) -> kw.Tensor:
        """One step is like the next, so its launches are recorded, and replayed on new values."""
        if self.recorded and self.recorded[0][-1].shape == inputs.block_table.shape:
            for recorded, new in zip(self.recorded[0], inputs, strict=True):
                ops.tensor_move(new, y=recorded)
            self.recorded[1].replay()
        else:
            placed = list(map(self.place, inputs))
            self.recorded = placed, kw.record(lambda: self._forward(*placed))
        return kw.asarray(self.recorded[1].result)

    def _forward(self, *inputs: kw.Tensor) -> kw.Tensor:
        tokens, positions, slots, ends, last_rows, lengths, block_table = inputs
        config, own, mode = self.config, self._memory(tokens.shape[0]), self.activations
        attention = {
            "actual_seq_lengths": ends,
            "actual_seq_lengths_kv": lengths,
            "block_table": block_table,
            "num_key_value_heads": config.kv_heads,
            "scale": config.head_size**-0.5,
            "input_layout": "TND",
            "sparse_mode": 3,
        }
        if config.window:
            attention |= {"sparse_mode": 4, "pre_tokens": config.window - 1, "next_tokens": 0}
        residual, x = self.embedding.rows(tokens, self.dtype), own.x
        ops.zeros_like(residual, y=x)
        for layer in self.layers:
            ops.inplace_add_rms_norm(x, residual, layer.attention_norm, epsilon=config.epsilon)
            layer.qkv(x, own.qkv_rows, mode)
            for heads, norm in zip((own.q, own.k), layer.head_norms, strict=False):
                ops.rms_norm(heads, norm, epsilon=config.epsilon, y=heads)
            ops.rope(own.q, own.k, self.table, positions, is_neox_style=not config.rotates_neighbours)
            ops.reshape_and_cache(own.k, own.v, *layer.caches_by_token, slots)
            ops.fused_attention(own.q, *layer.caches, attention_out=own.attended, **attention)
            layer.out(own.attended_rows, own.x, mode)
            ops.inplace_add_rms_norm(x, residual, layer.mlp_norm, epsilon=config.epsilon)
            layer.down(ops.swiglu(layer.gate_up(x, own.gate_up, mode), y=own.hidden), own.x, mode)
        last = ops.add_rms_norm(
            ops.gather(x, last_rows), ops.gather(residual, last_rows), self.norm, epsilon=config.epsilon
        )
        return self.head(last[0], self.place(np.empty((ends.shape[0], config.vocabulary), self.dtype)), mode)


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
    tokens: list[int] = kw.to_numpy(kw.to_host(ops.argmax(logits))).tolist()
    return tokens
