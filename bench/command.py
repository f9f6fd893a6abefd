"""The kernwright command of the installed package."""

import functools
import json
import subprocess
import sys
from typing import Any

PROGRAM = (sys.executable, "-m", "kernwright")


def command(*arguments: object) -> str:
    return subprocess.check_output([*PROGRAM, *map(str, arguments)], text=True)


def as_flags(settings: str) -> list[str]:
    return [word for setting in settings.split() for word in ("--set", setting)]


def reply(verb: str, op: str, settings: str, *flags: object) -> Any:  # noqa: ANN401
    return json.loads(command(verb, op, *as_flags(settings), *flags, "--json"))


@functools.cache
def roofs(dtype: str, threads: int | None = None) -> tuple[float, float]:
    """Operations and bytes a second: the best of a few measurements, since a busy machine only lowers them."""
    product = f"dtype={dtype if dtype in ('int8', 'bfloat16') else 'float32'} m=1 n=1 k=1"
    flags = ("--threads", threads) if threads else ()
    runs = [reply("bench", "matmul", product, "--seconds", 0.001, *flags)[0] for _ in range(3)]
    return 1e9 * max(run["peak_gflops"] for run in runs), 1e9 * max(run["peak_gbytes_per_second"] for run in runs)
