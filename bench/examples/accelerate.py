"""`generate` of transformers before and after kw.accelerate: how fast it is, and how near its logits are."""

import argparse
import copy
import statistics
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, PreTrainedModel

import kernwright as kw

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "A compiler for tile kernels has to decide which loops run in parallel, and which tiles stay in the cache. It"
FURTHER_TOKENS = 64


def random_1b(dtype: torch.dtype) -> PreTrainedModel:
    """The sizes of Llama 3.2 1B. Repeating one block of random numbers takes far less time than drawing them all."""
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "vocab_size": 128256}
    config = LlamaConfig(**sizes, num_attention_heads=32, num_key_value_heads=8, tie_word_embeddings=True)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, dtype=dtype)
    model.to_empty(device="cpu").tie_weights()
    model.model.rotary_emb = type(model.model.rotary_emb)(config)
    block = (torch.randn(1_000_003) * 0.02).to(dtype)
    for weight in model.parameters():
        for part in weight.view(-1).split(len(block)):
            part.copy_(block[: len(part)] if weight.ndim == 2 else 1)
    return model.eval()


def accelerated(model: PreTrainedModel) -> PreTrainedModel:
    """A second model on the same memory."""
    twin = copy.deepcopy(model, {id(each): each for each in model.parameters()})
    kw.accelerate(twin)
    return twin


class Clock:
    """A streamer, which is given the prompt and then each new token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, tokens: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def time_generate(model: PreTrainedModel, prompt: torch.Tensor, count: int) -> tuple[float, float, float]:
    """Seconds in all, to the first token, and for each further one."""
    clock, start = Clock(), time.perf_counter()
    model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=count,
        eos_token_id=None,
        do_sample=False,
        streamer=clock,
        pad_token_id=0,
    )
    return time.perf_counter() - start, clock.times[1] - start, (clock.times[-1] - clock.times[1]) / (count - 1)


def print_times(models: dict[str, PreTrainedModel], prompt: torch.Tensor, count: int, rounds: int) -> None:
    for model in models.values():
        time_generate(model, prompt, 2)
    taken: dict[str, list[tuple[float, ...]]] = {name: [] for name in models}
    for _ in range(rounds):
        for name, model in models.items():
            taken[name].append(time_generate(model, prompt, count))
    medians = {name: [statistics.median(column) for column in zip(*rows, strict=True)] for name, rows in taken.items()}
    print(
        f"| {len(prompt)} x {prompt.shape[1]} tokens, and {count} new | generate, ms | first token | each further one |"
    )
    for name, row in medians.items():
        print(f"| {name} | " + " | ".join(f"{1e3 * each:.1f}" for each in row) + " |")
    print("| speed-up | " + " | ".join(f"{old / new:.2f}" for old, new in zip(*medians.values(), strict=True)) + " |")


def print_errors(models: dict[str, PreTrainedModel], name: str) -> None:
    """Against float32, with a cache, along the text that float32 itself writes."""
    exact = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt").input_ids
    text = exact.generate(prompt, min_new_tokens=FURTHER_TOKENS, max_new_tokens=FURTHER_TOKENS, do_sample=False)
    wanted = exact(text).logits
    print("| logits | largest error | RMS error |")
    for label, model in models.items():
        result = model(prompt, use_cache=True)
        logits = [result.logits]
        for token in text[:, prompt.shape[1] :].split(1, dim=1):
            result = model(token, cache=result.cache)
            logits.append(result.logits)
        errors = torch.cat(logits, dim=1).float() - wanted
        print(f"| {label} | {errors.abs().max():.3f} | {errors.square().mean().sqrt():.4f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOL, help="a folder, a name on the Hub, or random-1b")
    parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float16", "float32"])
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--prompt", type=int, default=32, help="tokens")
    parser.add_argument("--new", type=int, default=64, help="tokens, at least 2")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--errors", action="store_true", help="compare the logits with float32, and time nothing")
    options = parser.parse_args()
    if options.errors and options.model == "random-1b":
        parser.error("--errors needs a trained model")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    dtype = getattr(torch, options.dtype)
    model = (
        random_1b(dtype)
        if options.model == "random-1b"
        else AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype)
    )
    models = {"transformers": model, "kw.accelerate": accelerated(model)}
    if options.errors:
        print_errors(models, options.model)
    else:
        print_times(
            models,
            torch.randint(3, model.config.vocab_size, (options.batch, options.prompt)),
            options.new,
            options.rounds,
        )


if __name__ == "__main__":
    main()
