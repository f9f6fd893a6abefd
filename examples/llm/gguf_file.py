"""The same models as llama.cpp stores them: a config, quantized weights and a tokenizer in one file."""

from pathlib import Path
from typing import Any

import gguf
from checkpoint import Array, Config, Keys, check_shapes
from ml_dtypes import bfloat16

FORMATS = ["f32", "f16", "bf16", "q8_0", "q4_0", "q5_0", "q4_k", "q5_k", "q6_k", "mxfp4"]
FREQUENCY_FACTORS = "rope_freqs.weight"


class GgufFile:
    """It gives tensors by the names that they have on the Hugging Face hub."""

    def __init__(self, path: Path) -> None:
        try:
            reader = gguf.GGUFReader(path)
            if reader.byte_order != "I":
                raise ValueError("its bytes are in another order than this machine's")
            self.metadata: dict[str, Any] = {name: field.contents() for name, field in reader.fields.items()}
            stored = {tensor.name: tensor for tensor in reader.tensors}
            self.config = self._read_config(stored)
            names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, min(self.config.layers, len(stored)))
            self._stored, self._names = stored, names
            shapes = {name: tuple(reversed(tensor.shape.tolist())) for name, tensor in stored.items()}
            check_shapes(shapes, ((self._name(name), shape) for name, shape in self.config.shapes()))
            for name, tensor in stored.items():
                if tensor.tensor_type.name.lower() not in FORMATS[: None if len(tensor.shape) == 2 else 1]:
                    raise ValueError(f"`{name}` is {tensor.tensor_type.name}, which is not implemented")
        except (OSError, ValueError, IndexError, KeyError) as error:
            raise ValueError(f"{path}: {error}") from None

    def _read_config(self, stored: dict[str, Any]) -> Config:
        family = Keys(self.metadata).choice("general.architecture", [None, "llama", "qwen2", "qwen3"])
        if family is None or "token_embd.weight" not in stored or self.metadata.get("split.count", 1) > 1:
            raise ValueError("it does not hold a whole model")
        own = f"{family}."
        keys = Keys({name.removeprefix(own): value for name, value in self.metadata.items() if name.startswith(own)})
        width, heads = keys.size("embedding_length"), keys.size("attention.head_count")
        head_size = keys.size("attention.key_length", width // heads)
        for name in ("attention.value_length", "rope.dimension_count"):
            keys.choice(name, [head_size])
        keys.choice("rope.scaling.type", ["none"])
        factors = stored.pop(FREQUENCY_FACTORS).data if FREQUENCY_FACTORS in stored else 1
        ends = (self.metadata.get(f"tokenizer.ggml.{end}_token_id") for end in ("eos", "eot"))
        config = Config(
            family=family,
            vocabulary=keys.size("vocab_size", int(stored["token_embd.weight"].shape[-1])),
            width=width,
            mlp_width=keys.size("feed_forward_length"),
            layers=keys.size("block_count"),
            heads=heads,
            kv_heads=keys.size("attention.head_count_kv", heads),
            head_size=head_size,
            epsilon=keys.number("attention.layer_norm_rms_epsilon"),
            most_tokens=keys.size("context_length"),
            rope={"rope_type": "default", "rope_theta": keys.number("rope.freq_base", 1e4), "divisors": factors},
            ties_head="output.weight" not in stored,
            last_tokens=frozenset(end for end in ends if end is not None),
            rotates_neighbours=family == "llama",
        )
        keys.require_none_left()
        return config

    def _name(self, name: str) -> str:
        return self._names.get_name(name, [".weight", ".bias"]) or name

    def format_of(self, name: str) -> str | None:
        """For dequant_matmul. Plain floats have none."""
        kind = self._stored[self._name(name)].tensor_type.name.lower()
        return None if kind in FORMATS[:3] else kind

    def __getitem__(self, name: str) -> Array:
        tensor = self._stored[self._name(name)]
        data: Array = tensor.data.view(bfloat16) if tensor.tensor_type.name == "BF16" else tensor.data
        return data
