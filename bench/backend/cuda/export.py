"""Writes a folder that checks and times the operators on a machine that has only a GPU, CUDA's toolkit and PyTorch."""

import argparse
import ctypes
import hashlib
import importlib
import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import kernwright as kw
from kernwright import _core

HERE = Path(__file__).parent
TESTS = HERE.parents[2] / "python/tests"
sys.path.insert(0, str(TESTS))
examples = importlib.import_module("examples")
operator_cases = importlib.import_module("operator_cases")

# A timed case draws its larger inputs of these types from a seed.
DRAWN_TYPES = ("bfloat16", "float16", "float32", "int8")
MOST_STORED_BYTES = 1 << 16
MEMORY_BOUND = "add mul muls_add neg log cast tensor_move transpose concat softmax cumsum reduce_sum"
BY_ROWS = "rms_norm add_rms_norm add_rms_norm_dynamic_quant dynamic_quant"


def timed_cases(*, is_small: bool) -> Iterator[str]:
    tokens, width, side = (4, 256, 64) if is_small else (16384, 7168, 8192)
    yield from (f"{name} shape={tokens}x{width}" for name in [*MEMORY_BOUND.split(), "swiglu"])
    yield from (f"{name} t={tokens} d={width}" for name in BY_ROWS.split())
    yield f"linear t={side} n={side} k={side}"
    small = "batch=2 length=512 topk=4 heads=16 d=32 r=16 dtype=float16"
    yield f"selected_attention {small if is_small else 'batch=48'}"


def tensors_in(arguments: list[Any]) -> Iterator[kw.Tensor]:
    for argument in arguments:
        if not isinstance(argument, int):
            yield from tensors_in(argument) if isinstance(argument, list) else [argument]


def blocks_of(tensors: list[kw.Tensor]) -> list[tuple[int, int]]:
    """The ranges of addresses that they cover, merged where they overlap."""
    blocks: list[tuple[int, int]] = []
    for low, _, high in sorted(map(_core.addresses, tensors)):
        if blocks and low < blocks[-1][1]:
            blocks[-1] = (blocks[-1][0], max(blocks[-1][1], high))
        elif low < high:
            blocks.append((low, high))
    return blocks


class Folder:
    def __init__(self, path: Path, architecture: str) -> None:
        self.path, self.architecture = path, architecture
        for part in ("kernels", "data"):
            (path / part).mkdir(parents=True)

    def keep(self, pattern: str, content: bytes) -> str:
        name = pattern.format(hashlib.sha256(content).hexdigest()[:16])
        (self.path / name).write_bytes(content)
        return name

    def case(self, text: str, *, is_timed: bool) -> dict[str, Any]:
        example = examples.Example(text)
        launches, outputs = _core.gpu_launches(example.op, example.tensors, example.settings, self.architecture)
        used = [tensor for launch in launches for tensor in tensors_in(launch["arguments"])]
        blocks = blocks_of([*used, *example.tensors.values(), *outputs.values()])

        def place(tensor: kw.Tensor) -> dict[str, Any]:
            low, first, high = _core.addresses(tensor)
            block = next((i for i, (start, end) in enumerate(blocks) if start <= low < high <= end), None)
            offset = 0 if block is None else first - blocks[block][0]
            return {"block": block, "offset": offset, "dtype": str(tensor.dtype), "shape": tensor.shape}

        def relocated(argument: Any) -> Any:  # noqa: ANN401
            return (
                argument
                if isinstance(argument, int)
                else list(map(relocated, argument))
                if isinstance(argument, list)
                else place(argument)
            )

        def memory(low: int, high: int) -> dict[str, Any]:
            if not is_timed or high - low <= MOST_STORED_BYTES:
                return {"bytes": high - low, "file": self.keep("data/{}.bin", ctypes.string_at(low, high - low))}
            # What is large and no input is written before it is read.
            dtype = next((str(x.dtype) for x in example.tensors.values() if _core.addresses(x)[0] == low), "int8")
            if dtype not in DRAWN_TYPES:
                raise SystemExit(f"{text}: an input of {dtype} is too large to store, and cannot be drawn")
            return {"bytes": high - low, "drawn": dtype, "seed": blocks.index((low, high))}

        for launch in launches:
            launch["source"] = self.keep(f"kernels/{example.op.name}-{{}}.cu", launch["source"].encode())
            launch["arguments"] = relocated(launch["arguments"])
        case = {
            "name": text,
            "blocks": [memory(*block) for block in blocks],
            "launches": launches,
            "outputs": {slot.name: place(outputs[slot.name]) for slot in example.op.outputs if slot.name in outputs},
        }
        if is_timed:
            flops, traffic, _ = example.op.cost(example.tensors, example.settings)
            settings = example.attributes | {x: example.values[x] for x in ("dtype",) if x in example.values}
            return case | {"inputs": example.inputs(place), "settings": settings, "flops": flops, "bytes": traffic}
        expected = example.op.expected(example.tensors, example.settings)
        files = {name: self.keep("data/{}.bin", np.array(both, "<f8").tobytes()) for name, both in expected.items()}
        return case | {"expected": files}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--isa", default="sm_90", help="the GPU's architecture")
    parser.add_argument("--only", nargs="+", default=[], metavar="OP")
    parser.add_argument("--small", action="store_true", help="time tiny cases, to try the folder itself")
    arguments = parser.parse_args()
    if arguments.folder.exists():
        parser.error(f"{arguments.folder} exists")
    folder = Folder(arguments.folder, arguments.isa)

    def written(cases: list[str], *, is_timed: bool) -> list[dict[str, Any]]:
        chosen = [text for text in cases if not arguments.only or text.split()[0] in arguments.only]
        return [folder.case(text, is_timed=is_timed) for text in chosen]

    manifest = {
        "architecture": arguments.isa,
        "checked": written(operator_cases.CASES, is_timed=False),
        "timed": written(list(timed_cases(is_small=arguments.small)), is_timed=True),
    }
    (folder.path / "manifest.json").write_text(json.dumps(manifest), encoding="utf-8")
    for file in (HERE / "drive.py", HERE / "launching.py", HERE / "attention_peers.py", TESTS / "torch_forms.py"):
        shutil.copy(file, folder.path)
    print(
        f"{len(manifest['checked'])} cases to check and {len(manifest['timed'])} to time. Run {folder.path}/drive.py."
    )


if __name__ == "__main__":
    main()
