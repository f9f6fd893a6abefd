"""Prints a sentence on this CPU and the peers' versions."""

import platform
from importlib.metadata import version

import torch

from bench import onednn
from bench.command import reply, roofs


def main() -> None:
    (run,) = reply("bench", "neg", "", "--seconds", 0.001)
    peaks = ", ".join(f"{roofs(dtype)[0] / 1e9:.0f} in {dtype}" for dtype in ("float32", "bfloat16", "int8"))
    print(
        f"{run['threads']} threads of {run['cpu']} ({platform.machine()}, `{run['isa']}`). Peaks in GFLOP/s: {peaks}. "
        f"It reads {roofs('float32')[1] / 1e9:.0f} GB/s.\nThe baselines are PyTorch {torch.__version__}, oneDNN "
        f"{onednn.version()}, ONNX Runtime {version('onnxruntime')} and Halide {version('halide')}."
    )


if __name__ == "__main__":
    main()
