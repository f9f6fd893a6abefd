"""Sets the weights and the cache that `predict_model` counts in 16 bits beside what `transformers` builds."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import kernwright as kw

CONTEXT = 16384


def built(folder: Path) -> tuple[Any, torch.nn.ModuleList]:
    """The language model's config, and its decoder and logits without storage."""
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    has_towers = config.get_text_config() is not config
    kind = transformers.AutoModelForImageTextToText if has_towers else transformers.AutoModelForCausalLM
    with torch.device("meta"):
        model = kind.from_config(config)
    decoder = model.get_decoder()
    parts = torch.nn.ModuleList([getattr(decoder, "model", decoder), model.get_output_embeddings()])
    return config.get_text_config(), parts


def weight_bytes(parts: torch.nn.ModuleList) -> int:
    return 2 * sum(weight.numel() for weight in parts.parameters())


def state_bytes(mixer: Any, config: Any) -> int:  # noqa: ANN401
    """Of a recurrence: its convolution's past inputs, and its state."""
    convolutions = [each for each in mixer.modules() if isinstance(each, torch.nn.Conv1d)]
    past = sum(2 * each.in_channels * (each.kernel_size[0] - 1) for each in convolutions)
    width = (getattr(mixer, "out_proj", None) or mixer.o_proj).in_features
    depth = next(getattr(mixer, name) for name in ("ssm_state_size", "head_k_dim", "head_dim") if hasattr(mixer, name))
    in_16_bits = config.model_type == "jamba" or "16" in str(getattr(config, "mamba_ssm_cache_dtype", ""))
    return int(past + width * depth * (2 if in_16_bits else 4))


def cached_elements(attention: Any, config: Any, layer: int) -> int:  # noqa: ANN401
    """From the widths of the matrices that make what is cached."""
    indexer = getattr(attention, "indexer", None)
    if hasattr(attention, "kv_a_proj_with_mqa"):
        return int(CONTEXT * (attention.kv_a_proj_with_mqa.out_features + (indexer.wk.out_features if indexer else 0)))
    if hasattr(attention, "compressor"):
        compressors = [each for each in attention.modules() if hasattr(each, "compress_rate")]
        return int(
            attention.head_dim * config.sliding_window
            + sum(each.head_dim * CONTEXT // each.compress_rate for each in compressors)
        )
    if hasattr(attention, "k_proj"):
        width = attention.k_proj.out_features + (attention.v_proj or attention.k_proj).out_features
    elif hasattr(attention, "qkv_proj"):
        width = attention.qkv_proj.out_features - attention.o_proj.in_features
    else:
        width = attention.query_key_value.out_features - attention.dense.in_features
    kind = config.layer_types[layer] if getattr(config, "layer_types", None) else "sliding_attention"
    key = {"sliding_attention": "sliding_window", "chunked_attention": "attention_chunk_size"}.get(kind, "none")
    return int(
        width * (getattr(config, key, None) or CONTEXT) + (CONTEXT * indexer.k_proj.out_features if indexer else 0)
    )


def cache_bytes(config: Any, parts: torch.nn.ModuleList) -> int:  # noqa: ANN401
    total = 0
    for i, layer in enumerate(parts[0].get_submodule("layers").children()):
        for mixer in layer.children():
            if any(isinstance(each, torch.nn.Conv1d) for each in mixer.modules()):
                total += state_bytes(mixer, config)
            elif type(mixer).__name__.endswith("Attention"):
                total += 2 * cached_elements(mixer, config, i)
    return total


def theirs(config: Path, folder: Path) -> tuple[int, int]:
    given = json.loads(config.read_text())
    for part in (given, given.get("text_config", {})):
        for key in ("quantization_config", "auto_map"):
            part.pop(key, None)
    # Some checkpoints bring code of their own for what is a class of `transformers`.
    if given["model_type"] not in transformers.CONFIG_MAPPING:
        types = {name: family for family, name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.items()}
        given["model_type"] = types.get(given["architectures"][0], given["model_type"])
    (folder / "config.json").write_text(json.dumps(given))
    settings, parts = built(folder)
    return weight_bytes(parts), cache_bytes(settings, parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", type=Path, nargs="+")
    configs = [each for each in parser.parse_args().configs if not each.name.endswith("hf_quant_config.json")]
    transformers.logging.set_verbosity_error()
    close = 0
    print("| config | GB as stored | weights in 16 bits | cache in 16 bits |\n|" + "---|" * 4)
    with tempfile.TemporaryDirectory() as name:
        Path(name, "db").touch()
        predictor = kw.Predictor(Path(name, "db"), chip="H200")
        for config in configs:
            try:
                stored = predictor.predict_model(config, 1, CONTEXT).weight_bytes / 1e9
                ours = predictor.predict_model(config, 1, CONTEXT, dtype="bfloat16", cache_dtype="none")
            except kw.Error as error:
                print(f"| {config.stem} | refused: {str(error).replace(str(config), '')} | | |")
                continue
            try:
                weights, cache = theirs(config, Path(name))
            except Exception as error:
                print(f"| {config.stem} | {stored:.1f} | `transformers` cannot build it: {error!r:.70} | |")
                continue
            errors = ours.weight_bytes / weights - 1, ours.cache_bytes / cache - 1
            close += max(map(abs, errors)) <= 0.02
            print(f"| {config.stem} | {stored:.1f} | {errors[0]:+.2%} | {errors[1]:+.2%} |")
    print(f"{close} of {len(configs)} are within 2% in both.")


if __name__ == "__main__":
    main()
