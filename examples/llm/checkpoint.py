"""A Llama-style model as the Hugging Face hub stores it."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (it lets NumPy hold bfloat16)
import numpy as np
import numpy.typing as npt
from safetensors import safe_open

Array = npt.NDArray[Any]


def folder_of(model: str) -> Path:
    """`model` is a folder, or a name on the hub."""
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(model, allow_patterns=["*.json", "*.jinja", "model*.safetensors"]))


@dataclass(frozen=True)
class Config:
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    epsilon: float
    most_tokens: int
    rope: dict[str, Any]
    last_tokens: frozenset[int]

    @classmethod
    def read(cls, folder: Path) -> "Config":
        path = folder / "config.json"
        try:
            given = json.loads(path.read_bytes())
            rope = {"rope_theta": given.get("rope_theta", 1e4)} | (
                given.get("rope_parameters") or given.get("rope_scaling") or {}
            )
            rope.setdefault("rope_type", rope.get("type", "default"))
            supported: dict[str, list[object]] = {
                "model_type": ["llama"],
                "hidden_act": ["silu"],
                "attention_bias": [False],
                "mlp_bias": [False],
                "rope_type": ["default", "llama3"],
            }
            for name, values in supported.items():
                if (value := (given | rope).get(name, values[0])) not in values:
                    raise ValueError(f"`{name}` is {value}, but must be {' or '.join(map(str, values))}")
            heads, last = given["num_attention_heads"], given.get("eos_token_id")
            return cls(
                given["num_hidden_layers"],
                heads,
                given.get("num_key_value_heads") or heads,
                given.get("head_dim") or given["hidden_size"] // heads,
                given["rms_norm_eps"],
                given["max_position_embeddings"],
                rope,
                frozenset(last if isinstance(last, list) else [last]),
            )
        except KeyError as error:
            raise ValueError(f"{path}: {error} is missing") from None
        except (ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"{path}: {error}") from None

    def rope_table(self, positions: int) -> Array:
        """Each row has the cosines and then the sines of a position."""
        speeds = self.rope["rope_theta"] ** -(np.arange(0, self.head_size, 2) / self.head_size)
        if self.rope["rope_type"] == "llama3":
            turns = self.rope["original_max_position_embeddings"] * speeds / (2 * math.pi)
            ends = [self.rope["low_freq_factor"], self.rope["high_freq_factor"]]
            speeds = speeds * np.interp(turns, ends, [1 / self.rope["factor"], 1])
        angles = np.outer(np.arange(positions), speeds)
        return np.concatenate([np.cos(angles), np.sin(angles)], axis=1)


class Weights:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        files: list[Any] = [safe_open(path, "numpy") for path in sorted(folder.glob("*.safetensors"))]
        self.files = {name: file for file in files for name in file.keys()}  # noqa: SIM118 (not a dict)

    def __contains__(self, name: str) -> bool:
        return f"{name}.weight" in self.files

    def __getitem__(self, name: str) -> Array:
        if name not in self:
            raise ValueError(f"{self.folder}: no safetensors file has `{name}.weight`")
        weight: Array = self.files[f"{name}.weight"].get_tensor(f"{name}.weight")
        return weight
