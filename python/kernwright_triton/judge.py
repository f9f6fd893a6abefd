"""Compiles Triton kernels for a chip that is not here, and says what its compiler made of them.

    python judge.py MODULE.py... --target CHIP [--json] [--keep DIR]

For an Ascend chip, run it with the Python of the environment that scripts/ascend-compiler makes. For sm_80 and the
like, any Python with Triton will do. It imports nothing of Kernwright's, which those environments lack.
"""

import sys
from pathlib import Path

if __name__ == "__main__":  # The files beside this one would hide Triton's modules of the same names.
    sys.path = [entry for entry in sys.path if Path(entry) != Path(__file__).resolve().parent]

import argparse
import dataclasses
import functools
import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

BUFFERS = {"ub": "UB", "cbuf": "L1", "cc": "L0C", "ca": "L0A", "cb": "L0B"}
SAME_FIGURES = {"Ascend910_9363": "Ascend910_9362"}  # for the chips that the compiler does not know
SHARED_KIB = {70: 96, 75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227}  # for one block. The others have 99
SECONDS = 120
# Exit statuses, which differ from those of a Python that fails.
REFUSED, COMPILER_IS_ABSENT = 3, 4


@dataclasses.dataclass
class Verdict:
    kernel: str
    accepted: bool = False
    cause: str = ""  # of a refusal
    overflow: dict[str, Any] | None = None  # buffer, required and limit, in bytes
    lost_double_buffers: bool = False
    use: dict[str, int] = dataclasses.field(default_factory=dict)  # bytes of each buffer
    scalar_loops: int = 0
    dropped_masks: int = 0

    @property
    def passed(self) -> bool:
        return self.accepted and not self.dropped_masks

    def __str__(self) -> str:
        parts = ["accepted" if self.accepted else f"refused: {self.cause}"]
        if self.accepted:
            parts += [f"{buffer} {used:,} bytes" for buffer, used in self.use.items()]
        parts += ["without double buffers"] * self.lost_double_buffers
        counts = {"scalar loop": self.scalar_loops, "dropped mask": self.dropped_masks}
        parts += [f"{count} {what}{'s' * (count > 1)}" for what, count in counts.items() if count]
        return f"{self.kernel}: {', '.join(parts)}"

    def overflows(self, buffer: str, required: int, limit: int) -> None:
        self.overflow = {"buffer": buffer, "required": required, "limit": limit}
        self.cause = f"{buffer} overflows: it needs {required:,} bytes, and has {limit:,}"


def is_950(chip: str) -> bool:
    return chip.startswith("Ascend950")


def programs_folder() -> Path:
    package = importlib.util.find_spec("ascendnpuir")
    if package is None or package.origin is None:
        raise ImportError("No module named 'ascendnpuir'")
    return Path(package.origin).parent / "bin"


def run(command: list[Any], folder: Path) -> str:
    """What a program printed. Its status says little, since the last stage of the compiler is always missing."""
    environment = {**os.environ, "PATH": str(folder)}  # so that an installed CANN does not run that stage
    options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return str(subprocess.run(command, cwd=folder, env=environment, check=False, **options).stdout, errors="replace")


def first_error(log: str) -> str:
    found = re.search(r"(?:error|ERROR): (?!Failed to run)(.*)|(Assertion .*)", log)
    if found:
        return (found[1] or found[2])[:300]
    return "the compiler crashed" if "Stack dump" in log else log.strip()[-300:] or "the compiler gave no message"


def to_linalg(fn: Any, signature: dict[str, str], constants: dict[str, Any], chip: str, folder: Path) -> str:
    """Runs the front half of Huawei's compiler, and leaves kernel.ttir and kernel.mlir in `folder`."""
    from triton._C.libtriton import ir
    from triton.backends.ascend import compiler
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    backend = compiler.AscendBackend(GPUTarget("npu", chip, 0))
    options = backend.parse_options({})
    metadata = {**vars(options), "compile_on_910_95": is_950(chip), "enable_select_analysis": is_950(chip)}
    context = ir.context()
    ir.load_dialects(context)
    arguments = {name: signature[name] for name in fn.arg_names if name not in constants}
    module = ASTSource(fn, arguments, constants).make_ir(options, backend.get_codegen_implementation(), {}, context)
    module = compiler.make_ttir(module, metadata, options)
    (folder / "kernel.ttir").write_text(str(module))
    linalg: str = compiler.ttir_to_linalg(module, metadata, options, named_ops=True)
    (folder / "kernel.mlir").write_text(compiler._parse_linalg_metadata(linalg, metadata)[0])
    if is_950(chip):  # Its analysis of selections hides the marks of dropped masks, and drops them all the same.
        linalg = compiler.ttir_to_linalg(module, {**metadata, "enable_select_analysis": False}, options, named_ops=True)
    return linalg


def masked_accesses(ttir: str) -> int:
    return len(re.findall(r"tt\.load %[\w#]+, %|tt\.store %[\w#]+, %[\w#]+, %", ttir))


def count_dropped_masks(linalg: str, chip: str, folder: Path) -> int:
    from triton.backends.ascend.utils import _get_triton_adapter_opt_path

    step = f"--discrete-mask-access-conversion=compile-on-910-95={is_950(chip)} force-simt-template=False"
    converted = run([_get_triton_adapter_opt_path(), "kernel.ttir", step], folder)
    lost = masked_accesses((folder / "kernel.ttir").read_text()) - masked_accesses(converted)
    of_scalars = re.findall(r"tt\.load %[\w#]+, %[^:]*(?:\{.*\} )?: !tt\.ptr<(?!tensor)", converted)
    return lost + len(of_scalars) + len(re.findall(r"arith\.select .*DiscreteMemAccess", linalg))


def count_scalar_loops(hivm: str) -> int:
    """Innermost loops that load or store elements, and call nothing but the store of one element."""
    lines, count = hivm.splitlines(), 0
    for at, line in enumerate(lines):
        if "scf.for " not in line:
            continue
        closing = " " * (len(line) - len(line.lstrip())) + "}"
        end = next(later for later in range(at + 1, len(lines)) if lines[later].startswith(closing))
        body = "\n".join(lines[at + 1 : end])
        # Older versions stop before they make calls of their operations on tiles.
        calls = re.findall(r"(?:call @|hivm\.hir\.(?=.* outs\())(\w+)", body)
        if re.search(r"(memref\.cast |hivm\.hir\.store ins\()\S+ : memref<(1x)+[a-z]", body):
            calls = [call for call in calls if not call.startswith("store")]
        count += "scf.for " not in body and not calls and bool(re.search(r"memref\.(load|store) ", body))
    return count


def buffer_use(log: str, folder: Path) -> dict[str, int]:
    """How far into each buffer the compiler's plan reaches. It spreads out while it has room."""
    sizes = re.findall(r"Allocated (\w+) size = (\d+) bits", log)
    use = {BUFFERS.get(name.lower(), name): int(bits) // 8 for name, bits in sizes}
    for path in sorted(folder.glob("memory_info_*.json"), reverse=True):
        for record in json.loads(path.read_text())["Record"]:
            tiles = record["memory_info_array"]
            ends = [offset + tile["extent"] // 8 for tile in tiles for offset in tile["offset"]]
            use[BUFFERS.get(record["scope"], record["scope"])] = max(ends, default=0)
    return use


@functools.cache
def option_names(program: Path) -> set[str]:
    return set(re.findall(r"--[\w-]+", run([program, "--help"], program.parent)))


def catch_result(folder: Path) -> None:
    """Older versions cannot save their result, so this takes the place of the last stage, and keeps its input."""
    stage = folder / "hivmc"
    stage.write_text('#!/bin/sh\n[ "$1" = --version ] && exit 1\nexec /bin/cp "$1" module.hivm.opt.mlir\n')
    stage.chmod(0o755)


def judge_for_ascend(verdict: Verdict, linalg: str, chip: str, folder: Path, programs: Path) -> None:
    verdict.dropped_masks = count_dropped_masks(linalg, chip, folder)
    program = programs / ("bishengir-compile-a5" if is_950(chip) else "bishengir-compile")
    automatic = str(not is_950(chip)).lower()
    options = [
        f"--target={chip}",
        "--enable-hfusion-compile=true",
        "--enable-triton-kernel-compile=true",
        "--mlir-disable-threading",
        f"--enable-auto-multi-buffer={automatic}",
        f"--enable-auto-bind-sub-block={automatic}",
    ]
    reports = ("--enable-memory-display=true", "--enable-print-memory-allocated-size", "--save-temps=.")
    options += [option for option in reports if option.split("=")[0] in option_names(program)]
    if "--save-temps=." not in options:
        catch_result(folder)
    log = run([program, "kernel.mlir", *options, "-o", "kernel"], folder)
    (folder / "log.txt").write_text(log)
    result = folder / "module.hivm.opt.mlir"
    verdict.accepted = result.exists()
    verdict.use = buffer_use(log, folder)
    overflows = re.findall(r"(\w+) overflow, requires (\d+) bits while (\d+) bits available", log)
    if verdict.accepted:
        verdict.lost_double_buffers = bool(re.search(r"\[NOTE\].*enable-auto-multi-buffer", log))
        verdict.scalar_loops = count_scalar_loops(result.read_text())
    elif overflows:
        buffer, required, limit = overflows[-1]
        verdict.overflows(BUFFERS.get(buffer, buffer), int(required) // 8, int(limit) // 8)
    else:
        verdict.cause = first_error(log)


@contextmanager
def time_limit(seconds: int) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise TimeoutError(f"no answer in {seconds} s")

    before = signal.signal(signal.SIGALRM, expire)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)


def explain(error: BaseException) -> str:
    if isinstance(error, subprocess.CalledProcessError):
        return first_error((error.stderr or b"").decode(errors="replace"))
    if error.__cause__:
        return explain(error.__cause__)
    return (str(error).strip().splitlines() or [repr(error)])[-1][:300]


def judge_for_nvidia(
    verdict: Verdict, fn: Any, signature: dict[str, str], constants: dict[str, Any], chip: str
) -> None:
    import triton
    from triton.backends.compiler import GPUTarget

    capability = int(re.sub(r"\D", "", chip))
    types = {name: "constexpr" if name in constants else signature[name] for name in fn.arg_names}
    source = triton.compiler.ASTSource(fn, types, constants)
    shared = triton.compile(source, target=GPUTarget("cuda", capability, 32)).metadata.shared
    limit = SHARED_KIB.get(capability, 99) * 1024
    verdict.use = {"shared memory": shared}
    verdict.accepted = shared <= limit
    if not verdict.accepted:
        verdict.overflows("shared memory", shared, limit)


def judge(
    fn: Any,
    signature: dict[str, str],
    constants: dict[str, Any],
    chip: str,
    *,
    keep: Path | None = None,
    programs: Path | None = None,
    seconds: int = SECONDS,
) -> Verdict:
    """Compiles one @triton.jit function.

    `keep` is a folder for the compiler's files, and `programs` the bin folder of another version of ascendnpu-ir.
    """
    verdict = Verdict(fn.__name__)
    chip = SAME_FIGURES.get(chip, chip)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)  # It must be empty, since acceptance is told by a file that appears.
        try:
            with time_limit(seconds):
                if chip.startswith("sm_"):
                    judge_for_nvidia(verdict, fn, signature, constants, chip)
                else:
                    linalg = to_linalg(fn, signature, constants, chip, folder)
                    judge_for_ascend(verdict, linalg, chip, folder, programs or programs_folder())
        except (ImportError, FileNotFoundError):
            raise
        except Exception as error:
            verdict.accepted, verdict.cause = False, explain(error)
        if keep:
            shutil.copytree(folder, keep, dirs_exist_ok=True)
    return verdict


def judge_module(path: Path, chip: str, keep: Path | None = None, **options: Any) -> list[Verdict]:
    """A verdict for each entry of a module's KERNELS."""
    spec = importlib.util.spec_from_file_location("judged", path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python module")
    module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        kernels = module.KERNELS
    except Exception as error:
        return [Verdict(path.name, cause=f"it could not be imported: {explain(error)}")]
    return [
        judge(
            entry["fn"],
            entry["signature"],
            entry["constants"],
            chip,
            keep=keep and keep / f"{path.stem}.{index}.{entry['fn'].__name__}",
            **options,
        )
        for index, entry in enumerate(kernels)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description="Compiles the KERNELS of some modules for a chip.")
    parser.add_argument("modules", nargs="+", type=Path, metavar="MODULE.py")
    parser.add_argument("--target", required=True, metavar="CHIP")
    parser.add_argument("--json", action="store_true", help="print an object with a list of verdicts for each module")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the compiler's files there")
    parser.add_argument("--programs", type=Path, metavar="DIR", help="the bin folder of another ascendnpu-ir")
    parser.add_argument("--seconds", type=int, default=SECONDS, help="the time limit for each kernel")
    given = parser.parse_args()
    os.environ.pop("TRITON_INTERPRET", None)  # which would make each kernel a function that cannot be compiled
    try:
        importlib.import_module("triton.backends." + ("nvidia" if given.target.startswith("sm_") else "ascend"))
        programs = None if given.target.startswith("sm_") else (given.programs or programs_folder()).resolve()
    except ImportError as error:
        print(error, file=sys.stderr)
        return COMPILER_IS_ABSENT
    results = {}
    for path in given.modules:
        results[path] = judge_module(path, given.target, given.keep, programs=programs, seconds=given.seconds)
        for verdict in [] if given.json else results[path]:
            print(f"{path}: " * (len(given.modules) > 1) + str(verdict), flush=True)
    if given.json:
        print(json.dumps({str(path): list(map(dataclasses.asdict, found)) for path, found in results.items()}))
    return 0 if all(verdict.passed for found in results.values() for verdict in found) else REFUSED


if __name__ == "__main__":
    sys.exit(main())
