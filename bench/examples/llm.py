"""examples/llm beside transformers: how near its logits are, and how fast it prefills and decodes."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

sys.path.insert(0, str(Path(__file__).parents[2] / "examples/llm"))
from checkpoint import path_of
from llama import Llama, Sequence

PROMPT = "A compiler for tile kernels has to decide which loops run in parallel, and which tiles stay in the cache. It"
FURTHER_TOKENS = 64
TIMED_PROMPT = 512
ROUNDS = 3

# Starts a sequence. What it gives takes more tokens, and gives the logits after them.
Engine = Callable[[], Callable[[list[int]], torch.Tensor]]


def ours(folder: Path) -> Engine:
    model, sequence = Llama(folder), Sequence()

    def start() -> Callable[[list[int]], torch.Tensor]:
        model.release(sequence)
        return lambda tokens: torch.from_dlpack(model.step([(sequence, tokens)]))[0]

    return start


def of_transformers(folder: Path, dtype: torch.dtype) -> Engine:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)

    def start() -> Callable[[list[int]], torch.Tensor]:
        cache = None

        def step(tokens: list[int]) -> torch.Tensor:
            nonlocal cache
            result = model(torch.tensor([tokens]), past_key_values=cache, use_cache=True, logits_to_keep=1)
            cache = result.past_key_values
            return result.logits[0, -1]

        return step

    return start


def logit_errors(engines: dict[str, Engine], prompt: list[int]) -> dict[str, tuple[float, float]]:
    """The largest and the root mean square, against float32, along the text that float32 itself writes."""
    steps = {name: engine() for name, engine in engines.items()}
    errors: dict[str, list[torch.Tensor]] = {name: [] for name in steps}
    tokens = prompt
    for _ in range(1 + FURTHER_TOKENS):
        logits = {name: step(tokens).float() for name, step in steps.items()}
        for name in steps:
            errors[name].append(logits[name] - logits["transformers, float32"])
        tokens = [int(logits["transformers, float32"].argmax())]
    return {
        name: (float(torch.stack(each).abs().max()), float(torch.stack(each).square().mean().sqrt()))
        for name, each in errors.items()
    }


def rates(engine: Engine) -> tuple[float, float]:
    """As llama-bench measures them: a prompt, and single tokens from an empty cache."""
    step, start = engine(), time.perf_counter()
    step(list(range(1, TIMED_PROMPT + 1)))
    step, middle = engine(), time.perf_counter()
    for token in range(FURTHER_TOKENS):
        step([token])
    return TIMED_PROMPT / (middle - start), FURTHER_TOKENS / (time.perf_counter() - middle)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = parser.parse_args()
    folder = path_of(arguments.model)
    engines = {
        "Kernwright": ours(folder),
        "transformers, bfloat16": of_transformers(folder, torch.bfloat16),
        "transformers, float32": of_transformers(folder, torch.float32),
    }
    for name, (largest, typical) in logit_errors(engines, AutoTokenizer.from_pretrained(folder).encode(PROMPT)).items():
        print(f"{name}: logits differ from float32 by {largest:.3f} at most, and {typical:.4f} in root mean square")

    rates(engines["Kernwright"])  # compiles
    rounds = [{name: rates(engine) for name, engine in engines.items()} for _ in range(ROUNDS)]
    print(f"Tokens a second on {torch.get_num_threads()} threads: the best of {ROUNDS} rounds, and their median")
    for name in engines:
        prefill, decode = (
            f"{max(each):.1f} ({statistics.median(each):.1f})"
            for each in zip(*(one[name] for one in rounds), strict=True)
        )
        print(f"{name}: prefill {prefill}, decode {decode}")


if __name__ == "__main__":
    with torch.inference_mode():
        main()
