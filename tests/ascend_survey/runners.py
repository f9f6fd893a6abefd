"""Three ways to run a module on the CPU. Each gives its launch, and needs a process that has not imported Triton."""

import ctypes
import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy

JUDGE = Path(__file__).resolve().parents[2] / "python/kernwright_triton/judge.py"
MLIR_LIBRARIES = "/usr/lib/llvm-19/lib"
TO_LLVM = """--allow-unregistered-dialect --convert-elementwise-to-linalg --empty-tensor-to-alloc-tensor
    --one-shot-bufferize=allow-return-allocs-from-loops --convert-linalg-to-loops --expand-strided-metadata
    --lower-affine --convert-scf-to-cf --arith-expand=include-bf16 --convert-math-to-llvm --convert-math-to-libm
    --finalize-memref-to-llvm --convert-to-llvm --reconcile-unrealized-casts"""
SCALARS = {"fp32": ctypes.c_float, "fp64": ctypes.c_double, "i64": ctypes.c_int64, "u64": ctypes.c_uint64}


class DoesNotBuildError(Exception):
    """Scans, sorts and some functions call Huawei's own routines, which exist only for the chip."""


def imported(path):
    spec = importlib.util.spec_from_file_location("kernels", path)
    sys.modules["kernels"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def verdicts(python, paths, target, *flags):
    result = subprocess.run([python, JUDGE, *paths, "--target", target, "--json", *flags], stdout=subprocess.PIPE)
    return json.loads(result.stdout.splitlines()[-1])


def in_interpreter(path):
    os.environ["TRITON_INTERPRET"] = "1"
    numpy.seterr(all="ignore")
    return imported(path).launch


def on_our_backend(path):
    import kernwright.triton

    kernwright.triton.activate()
    return imported(path).launch


class BuiltFromLinalg:
    """Stands in for a @triton.jit function, with what the front half of Huawei's compiler made of it."""

    def __init__(self, entry, folder):
        self.entry = entry
        linalg = folder / "kernel.mlir"
        # These only advise the back half, and here a block is one thread.
        linalg.write_text(re.sub(r"(?m)^ *(annotation\.mark .*|gpu\.barrier)$", "", linalg.read_text()))
        for step in (
            ["mlir-opt-19", "kernel.mlir", *TO_LLVM.split(), "-o", "llvm.mlir"],
            ["mlir-translate-19", "--mlir-to-llvmir", "llvm.mlir", "-o", "kernel.ll"],
            ["llc-19", "-O1", "--filetype=obj", "--relocation-model=pic", "kernel.ll", "-o", "kernel.o"],
            ["cc", "-shared", "kernel.o", *Path(MLIR_LIBRARIES).glob("libmlir_c_runner_utils.so.*"), "-o", "kernel.so",
             "-lm", "-Wl,--no-undefined", f"-Wl,-rpath,{MLIR_LIBRARIES}"],
        ):  # fmt: skip
            result = subprocess.run(step, cwd=folder, capture_output=True, text=True, check=False)
            if result.returncode:
                raise DoesNotBuildError(f"{step[0]}: {result.stderr.strip()}")
        self.function = ctypes.CDLL(str(folder / "kernel.so"))[entry["fn"].__name__]

    def __getitem__(self, grid):
        return lambda *arguments, **named: self.launch((*grid, 1, 1)[:3], arguments, named)

    def launch(self, grid, arguments, named):
        names, constants = self.entry["fn"].arg_names, self.entry["constants"]
        given = constants | dict(zip(names, arguments, strict=False)) | named
        assert all(given[name] == value for name, value in constants.items()), "KERNELS has other constants"

        def memref(address, length):
            return list(map(ctypes.c_int64, (address, address, 0, length, 1)))

        words = memref(0, 0) + memref(0, 0)
        for name in (name for name in names if name not in constants):
            kind, value = self.entry["signature"][name], given[name]
            is_pointer = kind.startswith("*")
            words += (
                memref(value.data_ptr(), value.numel()) if is_pointer else [SCALARS.get(kind, ctypes.c_int32)(value)]
            )
        for block in numpy.ndindex(*grid):
            self.function(*words, *map(ctypes.c_int32, (*grid, *block)))


def as_huaweis_linalg(path, python, target):
    kept = path.parent / "judged"
    found = verdicts(python, [path], target, "--keep", kept, "--seconds", "15")[str(path)]  # enough for the front half
    module = imported(path)
    for index, entry in enumerate(module.KERNELS):
        name = entry["fn"].__name__
        folder = kept / f"{path.stem}.{index}.{name}"
        if not (folder / "kernel.mlir").exists():
            raise RuntimeError(found[index]["cause"])
        setattr(module, name, BuiltFromLinalg(entry, folder))
    return module.launch
