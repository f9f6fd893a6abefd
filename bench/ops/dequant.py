"""dequant_matmul in each format: how fast one row reads the weights, and the rate of many rows."""

import argparse
from typing import Any

from bench.command import reply, roofs

FORMATS = [
    *("q8_0", "q4_0", "q5_0", "q4_k", "q5_k", "q6_k", "mxfp4", "nvfp4"),
    *("mxfp4 with=scales", "nvfp4 with=scales", "mxfp8", "gptq", "awq"),
]
# 235 million weights, which leave the cache.
ONE_ROW, MANY_ROWS = "t=1 n=57344 k=4096", "t=512 n=2048 k=2048"


def timed(settings: str) -> list[Any]:
    return [
        reply("bench", "dequant_matmul", f"{settings} activations={each}", "--seconds", 0.15)[0]
        for each in ("exact", "int8")
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=FORMATS)
    formats = parser.parse_args().formats
    peak, bandwidth = (rate / 1e9 for rate in roofs("float32"))
    print(f"The machine reads {bandwidth:.0f} GB/s, and its peak in float32 is {peak:.0f} GFLOP/s.")
    print("| format | one row, GB/s: exact | int8 | 512 rows, GFLOP/s: exact | int8 |\n" + "|---" * 5 + "|")
    for name in formats:
        rates = [run["gbytes_per_second"] for run in timed(f"format={name} {ONE_ROW}")]
        cells = [f"{rate:.1f} ({rate / bandwidth:.0%})" for rate in rates]
        cells += [f"{run['gflops']:.0f}" for run in timed(f"format={name} {MANY_ROWS}")]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
