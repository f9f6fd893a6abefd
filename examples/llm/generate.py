"""Continues a text with a Llama-style model."""

import argparse
import sys
import time

import numpy as np
from checkpoint import folder_of
from llama import Llama, Sequence, sample
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import kernwright as kw


def generate(arguments: argparse.Namespace) -> None:
    folder = folder_of(arguments.model)
    tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))
    tokens = tokenizer.encode(arguments.prompt).ids
    model = Llama(folder, len(tokens) + arguments.tokens)
    sequence, random, text = Sequence(), np.random.default_rng(arguments.seed), DecodeStream(skip_special_tokens=True)
    seconds: list[float] = []
    print(arguments.prompt, end="", flush=True)
    while len(seconds) < arguments.tokens:
        start = time.perf_counter()
        tokens = sample(
            model.step([(sequence, tokens)]), random, arguments.temperature, arguments.top_k, arguments.top_p
        )
        seconds.append(time.perf_counter() - start)
        if tokens[0] in model.config.last_tokens:
            break
        print(text.step(tokenizer, tokens[0]) or "", end="", flush=True)
    print()
    if len(seconds) > 2:
        print(f"{1 / np.median(seconds[1:]):.1f} tokens a second", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder, or a name on the hub")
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
