"""Sweeps a model's shapes, and sets the predicted times of examples/llm beside the measured ones at other sizes."""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import kernwright as kw
from bench.command import command

sys.path.insert(0, str(Path(__file__).parents[2] / "examples/llm"))
from checkpoint import path_of
from llama import Llama, Sequence, sample

SWEPT_BATCHES, SWEPT_CONTEXTS = "1,2,4,8,16,32", "64,256"
BATCHES, CONTEXT = (3, 6, 12, 24), 160
STEPS, ROUNDS = 15, 3


def measure(model: Llama, batch: int) -> tuple[float, float]:
    """Microseconds for the prompts, and for a step at about that length."""
    random = np.random.default_rng(0)
    sequences = [Sequence() for _ in range(batch)]
    tokens, times = random.integers(100, 1000, (batch, CONTEXT)).tolist(), []
    for _ in range(1 + STEPS):
        start = time.perf_counter()
        tokens = [[token] for token in sample(model.step(list(zip(sequences, tokens, strict=True))), random)]
        times.append(1e6 * (time.perf_counter() - start))
    for sequence in sequences:
        model.release(sequence)
    return times[0], statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    folder = path_of(parser.parse_args().model)
    with tempfile.TemporaryDirectory() as name:
        database = Path(name, "db")
        print(
            command("sweep", "--db", database, "--model", folder, "--batch", SWEPT_BATCHES, "--context", SWEPT_CONTEXTS)
        )
        predictor, model = kw.Predictor(database), Llama(folder, max(BATCHES) * 2 * CONTEXT)
        print("| batch | step, ms | predicted | error | prompts, ms | predicted | error |\n|" + "---|" * 7)
        for batch in BATCHES:
            first, step = np.median([measure(model, batch) for _ in range(ROUNDS)], axis=0)
            pairs = [
                (step, predictor.predict_model(folder, batch, CONTEXT + STEPS // 2).next_token.latency_us),
                (first, predictor.predict_model(folder, batch, CONTEXT).first_token.latency_us),
            ]
            print(
                f"| {batch} |", *(f"{a / 1000:.1f} | {b / 1000:.1f} | {b / a - 1:+.0%} |" for a, b in pairs), flush=True
            )


if __name__ == "__main__":
    main()
