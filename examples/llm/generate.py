"""Continues a text, or answers it, with Llama, Qwen2, Qwen3 or Mistral."""

import argparse
import sys
import time

import numpy as np
from checkpoint import Checkpoint, path_of
from llama import Llama, Sequence, open_model, sample
from text import Text
from tokenizers.decoders import DecodeStream

import kernwright as kw


def generate(arguments: argparse.Namespace) -> None:
    path = path_of(arguments.model)
    weights = open_model(path)
    text = Text.of_folder(path) if isinstance(weights, Checkpoint) else Text.of_gguf(weights.metadata)
    as_chat = text.template is not None if arguments.chat is None else arguments.chat
    tokens = text.encode(arguments.prompt, as_chat)
    model = Llama(weights, len(tokens) + arguments.tokens, arguments.activations, arguments.device)
    last_tokens = {*model.config.last_tokens, text.tokenizer.token_to_id(text.specials.get("eos_token", ""))}
    sequence, random, stream = Sequence(), np.random.default_rng(arguments.seed), DecodeStream(skip_special_tokens=True)
    seconds: list[float] = []
    print("" if as_chat else arguments.prompt, end="", flush=True)
    while len(seconds) < arguments.tokens:
        start = time.perf_counter()
        tokens = sample(
            model.step([(sequence, tokens)]), random, arguments.temperature, arguments.top_k, arguments.top_p
        )
        seconds.append(time.perf_counter() - start)
        if tokens[0] in last_tokens:
            break
        print(stream.step(text.tokenizer, tokens[0]) or "", end="", flush=True)
    print()
    if len(seconds) > 2:
        print(f"{1 / np.median(seconds[1:]):.1f} tokens a second", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder, a GGUF file, or a name on the hub"
    )
    parser.add_argument(
        "--chat", action=argparse.BooleanOptionalAction, help="apply the chat template; the default if there is one"
    )
    parser.add_argument(
        "--activations",
        choices=["int8", "exact"],
        default="int8",
        help="what quantized weights are multiplied with; llama.cpp uses int8 too",
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--tokens", type=int, default=64, help="the most to add")
    parser.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest token")
    parser.add_argument("--top-k", type=int, default=50, help="0 is no limit")
    parser.add_argument("--top-p", type=float, default=1, help="1 is no limit")
    parser.add_argument("--seed", type=int)
    try:
        generate(parser.parse_args())
    except (OSError, ValueError, kw.Error) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
