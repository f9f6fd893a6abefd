"""Llama, Qwen2, Qwen3 or Mistral as the Hugging Face hub stores it. It is loaded whole, or refused."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (it lets NumPy hold bfloat16)
import numpy as np
import numpy.typing as npt
from safetensors import SafetensorError, safe_open

Array = npt.NDArray[Any]


def path_of(model: str) -> Path:
    """`model` is a folder, a GGUF file, or a name on the hub."""
    if Path(model).exists() or model.lower().endswith(".gguf"):
        return Path(model)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(model, allow_patterns=["*.json", "*.jinja", "model*.safetensors"]))


# The keys of config.json that may have only some values, of which the first is the default.
CHOICES: dict[str, list[object]] = {
    "model_type": ["llama", "qwen2", "qwen3", "mistral"],
    "architectures": [[f"{name}ForCausalLM"] for name in ("Llama", "LLaMA", "Qwen2", "Qwen3", "Mistral")],
    "hidden_act": ["silu", "swish"],
    "attention_bias": [False],
    "mlp_bias": [False],
    "rope_interleaved": [False],
    "partial_rotary_factor": [1],
    "use_mrope": [False],
    "use_sliding_window": [False],
    "tie_word_embeddings": [False, True],
}
# Those that change no logit. Any key that is neither read nor named here might.
IGNORED = frozenset(
    """_attn_implementation_autoset _name_or_path attention_dropout bos_token_id dtype initializer_range is_llama_config
    max_window_layers pad_token_id pretraining_tp torch_dtype transformers.js_config transformers_version unsloth_fixed
    unsloth_version use_cache""".split()  # noqa: SIM905
)
MISTRAL_WINDOW = 4096  # unless the config has another, or null
ROPE_KEYS = {
    "default": ["rope_theta"],
    "llama3": ["rope_theta", "factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"],
}


class Keys:
    """An object of JSON whose keys are taken one by one, so that those left over are known. Null means absent."""

    def __init__(self, given: object) -> None:
        if not isinstance(given, dict):
            raise ValueError(f"expected an object, but found {json.dumps(given)[:40]}")
        self.left: dict[str, Any] = {name: value for name, value in given.items() if value is not None}

    def choice(self, name: str, values: list[object]) -> Any:  # noqa: ANN401
        if (value := self.left.pop(name, values[0])) not in values:
            raise ValueError(
                f"`{name}` is {value}, but must be {' or '.join(str(each) for each in values if each is not None)}"
            )
        return value

    def number(self, name: str, default: float | None = None) -> float:
        value = self.left.pop(name, default)
        if value is None:
            raise ValueError(f"`{name}` is missing")
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise ValueError(f"`{name}` is {value!r}, but must be a positive number")
        return float(value)

    def size(self, name: str, default: int | None = None) -> int:
        if not (value := self.number(name, default)).is_integer():
            raise ValueError(f"`{name}` is {value}, but must be a whole number")
        return int(value)

    def require_none_left(self, ignored: frozenset[str] = frozenset()) -> None:
        if unknown := sorted(self.left.keys() - ignored):
            raise ValueError(f"`{unknown[0]}` is not implemented; if it changes no result, delete it")


def read_rope(keys: Keys) -> dict[str, Any]:
    new, old = keys.left.pop("rope_parameters", None), keys.left.pop("rope_scaling", None)
    if new and old and new != old:
        raise ValueError("`rope_parameters` and `rope_scaling` differ")
    rope = Keys(new or old or {})
    rope.left.setdefault("rope_theta", keys.number("rope_theta", 1e4))
    rope.left.setdefault("rope_type", rope.left.pop("type", "default"))
    kind = rope.choice("rope_type", list(ROPE_KEYS))
    rope.choice("partial_rotary_factor", CHOICES["partial_rotary_factor"])
    numbers = {name: rope.number(name) for name in ROPE_KEYS[kind]}
    rope.require_none_left()
    return {"rope_type": kind, **numbers}


@dataclass(frozen=True)
class Config:
    family: str
    vocabulary: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    epsilon: float
    most_tokens: int
    rope: dict[str, Any]
    ties_head: bool
    last_tokens: frozenset[int]
    window: int | None = None
    rotates_neighbours: bool = False

    @classmethod
    def read(cls, folder: Path) -> "Config":
        path = folder / "config.json"
        try:
            keys = Keys(given := json.loads(path.read_bytes()))
            chosen = {name: keys.choice(name, values) for name, values in CHOICES.items()}
            width, heads = keys.size("hidden_size"), keys.size("num_attention_heads")
            last = keys.left.pop("eos_token_id", [])
            family, layers, window = chosen["model_type"], keys.size("num_hidden_layers"), None
            if set(keys.left.pop("layer_types", [])) - {"full_attention"}:
                raise ValueError("`layer_types` may only be full_attention")
            if family == "mistral" and given.get("sliding_window", MISTRAL_WINDOW) is not None:
                window = keys.size("sliding_window", MISTRAL_WINDOW)
            elif family in ("qwen2", "qwen3"):
                keys.left.pop("sliding_window", None)  # `use_sliding_window` is false
            config = cls(
                family=family,
                vocabulary=keys.size("vocab_size"),
                width=width,
                mlp_width=keys.size("intermediate_size"),
                layers=layers,
                heads=heads,
                kv_heads=keys.size("num_key_value_heads", heads if family == "llama" else None),
                head_size=keys.size("head_dim", None if family == "qwen3" else width // heads),
                epsilon=keys.number("rms_norm_eps"),
                most_tokens=keys.size("max_position_embeddings"),
                rope=read_rope(keys),
                ties_head=chosen["tie_word_embeddings"],
                last_tokens=frozenset(last if isinstance(last, list) else [last]),
                window=window,
            )
            keys.require_none_left(IGNORED)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{path}: {error}") from None
        return config

    def shapes(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """Of every tensor. A head that is tied to the embedding is not among them."""
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        yield "model.embed_tokens.weight", (self.vocabulary, self.width)
        if not self.ties_head:
            yield "lm_head.weight", (self.vocabulary, self.width)
        yield "model.norm.weight", (self.width,)
        layer: dict[str, tuple[int, ...]] = {
            "self_attn.q_proj.weight": (queries, self.width),
            "self_attn.k_proj.weight": (keys, self.width),
            "self_attn.v_proj.weight": (keys, self.width),
            "self_attn.o_proj.weight": (self.width, queries),
            "mlp.gate_proj.weight": (self.mlp_width, self.width),
            "mlp.up_proj.weight": (self.mlp_width, self.width),
            "mlp.down_proj.weight": (self.width, self.mlp_width),
            "input_layernorm.weight": (self.width,),
            "post_attention_layernorm.weight": (self.width,),
        }
        if self.family == "qwen2":
            layer |= {f"self_attn.{part}_proj.bias": (queries if part == "q" else keys,) for part in "qkv"}
        if self.family == "qwen3":
            layer |= {f"self_attn.{part}_norm.weight": (self.head_size,) for part in "qk"}
        for i in range(self.layers):
            yield from ((f"model.layers.{i}.{part}", shape) for part, shape in layer.items())

    def rope_table(self, positions: int) -> Array:
        """Each row has the cosines and then the sines of a position."""
        speeds = self.rope["rope_theta"] ** -(np.arange(0, self.head_size, 2) / self.head_size) / self.rope.get(
            "divisors", 1
        )
        if self.rope["rope_type"] == "llama3":
            turns = self.rope["original_max_position_embeddings"] * speeds / (2 * math.pi)
            ends = [self.rope["low_freq_factor"], self.rope["high_freq_factor"]]
            speeds = speeds * np.interp(turns, ends, [1 / self.rope["factor"], 1])
        angles = np.outer(np.arange(positions), speeds)
        return np.concatenate([np.cos(angles), np.sin(angles)], axis=1)


def open_tensors(path: Path) -> dict[str, Any]:
    """The open file, by the name of each of its tensors."""
    try:
        file: Any = safe_open(path, "numpy")
    except (OSError, SafetensorError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    return dict.fromkeys(file.keys(), file)


def open_checkpoint(folder: Path) -> dict[str, Any]:
    """As transformers does, this takes the single file, or else the shards that the index names, and no others."""
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if single.exists() or not index.exists():
        return open_tensors(single)
    try:
        places = Keys(Keys(json.loads(index.read_bytes())).left.get("weight_map")).left
        shards = {shard: open_tensors(folder / shard) for shard in sorted(set(places.values()))}
        for shard, tensors in shards.items():
            if differing := sorted(tensors.keys() ^ {name for name, place in places.items() if place == shard}):
                raise ValueError(f"it disagrees with {shard} on whether that holds `{differing[0]}`")
    except (ValueError, TypeError) as error:
        raise ValueError(f"{index}: {error}") from None
    return {name: shards[shard][name] for name, shard in places.items()}


def check_shapes(stored: dict[str, tuple[int, ...]], wanted: Iterable[tuple[str, tuple[int, ...]]]) -> None:
    unused = set(stored)
    for name, shape in wanted:
        if name not in stored:
            raise ValueError(f"`{name}` is missing")
        if stored[name] != shape:
            raise ValueError(f"`{name}` has the shape {list(stored[name])}, but the config gives {list(shape)}")
        unused.remove(name)
    if unused:
        raise ValueError(f"`{min(unused)}` is no part of the model that the config describes")


class Checkpoint:
    """A config, and exactly the tensors that it describes."""

    def __init__(self, folder: Path) -> None:
        self.config, self.files = Config.read(folder), open_checkpoint(folder)
        try:
            self._check()
        except ValueError as error:
            raise ValueError(f"{folder}: {error}") from None

    def _check(self) -> None:
        if self.config.ties_head and {"lm_head.weight", "model.embed_tokens.weight"} <= self.files.keys():
            if not np.array_equal(self["lm_head.weight"], self["model.embed_tokens.weight"]):
                raise ValueError("`lm_head.weight` differs from the embedding, but `tie_word_embeddings` is true")
            del self.files["lm_head.weight"]
        # Older checkpoints hold a table that follows from the config.
        stored = {name: file.get_slice(name) for name, file in self.files.items() if not name.endswith(".inv_freq")}
        check_shapes({name: tuple(each.get_shape()) for name, each in stored.items()}, self.config.shapes())
        types = ["BF16", "F16", "F32"]
        for name, _ in self.config.shapes():
            if stored[name].get_dtype() not in types:
                raise ValueError(f"`{name}` is {stored[name].get_dtype()}, but must be {' or '.join(types)}")
            types = [stored[name].get_dtype()]

    def format_of(self, name: str) -> str | None:
        """None is quantized."""
        return None

    def __getitem__(self, name: str) -> Array:
        weight: Array = self.files[name].get_tensor(name)
        return weight
