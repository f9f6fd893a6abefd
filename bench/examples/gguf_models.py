"""examples/llm beside llama.cpp, on the same GGUF files: the rates of prefill and of decoding, and the perplexity.

The peer is llama-cpp-python. Install it from source, which builds llama.cpp for the CPU at hand.
"""

import argparse
import ctypes
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np

import kernwright as kw
from bench.command import reply

sys.path.insert(0, str(Path(__file__).parents[2] / "examples/llm"))
from checkpoint import Array, Checkpoint, Config, path_of
from llama import Llama, Sequence
from text import Text

TYPES = ["F16", "Q8_0", "Q4_0", "Q4_K_M"]
PROMPT, DECODED = 512, 32
# The shape of TinyLlama, with 1.1 billion weights.
LARGE = Config("llama", 32000, 2048, 5632, 22, 32, 4, 64, 1e-5, 2048, {"rope_theta": 1e4}, False, frozenset())

# It adds tokens to one sequence, which starts again if asked, and gives the logits after them.
Engine = Callable[[list[int], bool], Array]


def write_gguf(config: Config, tensor: Callable[[str, tuple[int, ...]], Array], path: Path) -> None:
    """A Llama in float16, without a tokenizer."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.most_tokens)
    writer.add_embedding_length(config.width)
    writer.add_feed_forward_length(config.mlp_width)
    writer.add_block_count(config.layers)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.kv_heads)
    writer.add_layer_norm_rms_eps(config.epsilon)
    writer.add_rope_freq_base(config.rope["rope_theta"])
    writer.add_vocab_size(config.vocabulary)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.layers)
    for name, shape in config.shapes():
        weight = tensor(name, shape).astype(np.float16 if len(shape) == 2 else np.float32, copy=False)
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbouring channels
            weight = weight.reshape(-1, 2, config.head_size // 2, config.width).swapaxes(1, 2).reshape(shape)
        writer.add_tensor(names.get_name(name, [".weight"]) or name, weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def model_file(folder: Path, model: str, kind: str) -> Path:
    path = folder / f"{model.rpartition('/')[2]}-{kind}.gguf"
    if path.exists():
        return path
    unfinished = path.with_suffix(".part")
    if kind != "F16":
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        if llama_cpp.llama_model_quantize(
            bytes(model_file(folder, model, "F16")), bytes(unfinished), ctypes.byref(options)
        ):
            raise RuntimeError(f"llama.cpp could not make {path}")
    elif model == "1B":
        noise = (0.02 * np.random.default_rng(0).standard_normal(1_000_003)).astype(np.float16)
        write_gguf(LARGE, lambda _, shape: np.resize(noise, shape) + (len(shape) == 1), unfinished)
    else:
        source = Checkpoint(path_of(model))
        write_gguf(source.config, lambda name, _: source[name], unfinished)
    return unfinished.rename(path)


def ours(path: Path) -> Engine:
    model, sequence = Llama(path, PROMPT), Sequence()

    def step(tokens: list[int], starts: bool) -> Array:
        if starts:
            model.release(sequence)
        logits: Array = kw.to_numpy(model.step([(sequence, tokens)]))[0]
        return logits

    return step


def theirs(path: Path, threads: int, has_flash_attention: bool) -> Engine:
    """Through its C interface, as llama-bench drives it."""
    options = llama_cpp.llama_context_default_params()
    options.n_ctx, options.n_threads, options.n_threads_batch = PROMPT, threads, threads
    options.flash_attn_type = int(has_flash_attention)
    model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
    context = llama_cpp.llama_init_from_model(model, options)
    vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def step(tokens: list[int], starts: bool) -> Array:
        if starts:
            llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), False)
        given = (llama_cpp.llama_token * len(tokens))(*tokens)
        if llama_cpp.llama_decode(context, llama_cpp.llama_batch_get_one(given, len(tokens))):
            raise RuntimeError("llama.cpp failed")
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(context, -1), (vocabulary,))

    return step


def rates(step: Engine) -> tuple[float, float]:
    """As llama-bench measures them: a prompt, and single tokens from an empty cache."""
    start = time.perf_counter()
    step(list(range(1, PROMPT + 1)), True)
    middle = time.perf_counter()
    for token in range(DECODED):
        step([token], token == 0)
    return PROMPT / (middle - start), DECODED / (time.perf_counter() - middle)


def perplexity(step: Engine, tokens: list[int]) -> float:
    """Of the second half, after a prefill of the first."""
    half, surprise = len(tokens) // 2, 0.0
    for i in range(half, len(tokens)):
        logits = step(tokens[:i] if i == half else tokens[i - 1 : i], i == half).astype(np.float64)
        surprise += np.logaddexp.reduce(logits) - logits[tokens[i]]
    return math.exp(surprise / (len(tokens) - half))


def compare(path: Path, machine: dict[str, Any], tokens: list[int], rounds: int) -> str:
    engines = [ours(path), *(theirs(path, machine["threads"], flash) for flash in (False, True))]
    for step in engines:
        step([1], True)
    engines[0](list(range(PROMPT)), True)  # it compiles
    best = np.max([[rates(step) for step in engines] for _ in range(rounds)], axis=0)
    cells = [f"{own:.1f}, {peer:.1f}: **{own / peer:.2f}**" for own, peer in zip(best[0], best[1:].max(0), strict=True)]
    tensors = {tensor.name: tensor.n_bytes for tensor in gguf.GGUFReader(path).tensors}
    read = sum(tensors.values()) - (tensors["token_embd.weight"] if "output.weight" in tensors else 0)
    cells.append(f"{read * best[0][1] / 1e9 / machine['peak_gbytes_per_second']:.0%}")
    cells.append(", ".join(f"{perplexity(step, tokens):.3f}" for step in engines[:2] if tokens))
    return f"| {path.stem} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the GGUF files are kept; they are made if they are not there")
    parser.add_argument(
        "--models", nargs="+", default=["HuggingFaceTB/SmolLM2-135M-Instruct", "1B"], help="1B has random weights"
    )
    parser.add_argument("--types", nargs="+", default=TYPES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--text", type=Path, help="a file whose first 512 tokens give the perplexity")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    silence = llama_cpp.llama_log_callback(lambda *_: None)
    llama_cpp.llama_log_set(silence, None)
    llama_cpp.llama_backend_init()
    machine = max(
        (reply("bench", "neg", "", "--seconds", 0.001)[0] for _ in range(3)),
        key=lambda run: run["peak_gbytes_per_second"],
    )
    print(
        f"{machine['threads']} threads, {machine['peak_gbytes_per_second']:.0f} GB/s. Ours is first, then llama.cpp's."
    )
    print("| file | prefill, tokens/s | decoding, tokens/s | of the bandwidth | perplexity |\n" + "|---" * 5 + "|")
    for model in arguments.models:
        tokens = []
        if arguments.text and model != "1B":
            tokens = Text.of_folder(path_of(model)).encode(arguments.text.read_text(encoding="utf-8"), False)[:PROMPT]
        for kind in arguments.types:
            print(compare(model_file(arguments.folder, model, kind), machine, tokens, arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
