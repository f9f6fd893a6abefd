"""Compiles and launches the folder's kernels through CUDA's driver, on memory that PyTorch holds."""

import ctypes
import re
import struct
from collections.abc import Callable
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch

FOLDER = Path(__file__).parent
THREADS = 256
MULTIPROCESSOR_COUNT, FUNCTION_SHARED_BYTES = 16, 8
# These two are laid out as in runtime/cuda/frame.h.
FRAME, CONTROL = struct.Struct("10q"), struct.Struct("2i9q2Q")
ARRIVALS = slice(80, 88)


def checked(file: Path | str) -> Callable[..., None]:
    library = ctypes.CDLL(str(file))

    def call(name: str, *arguments: object) -> None:
        if status := getattr(library, name)(*arguments):
            raise RuntimeError(f"{name} gave error {status}")

    return call


class Compiler:
    def __init__(self, architecture: str, stand_in: Path | None) -> None:
        # By its path, since a search by name would find the NVRTC that PyTorch has loaded.
        library = (
            stand_in / "libnvrtc.so.13" if stand_in else f"libnvrtc.so.{(torch.version.cuda or '13').split('.')[0]}"
        )
        self.call = checked(library)
        self.options = f"--gpu-architecture={architecture} --std=c++17 --generate-line-info --ptxas-options=-v"

    def image_and_log(self, source: bytes, name: str) -> list[bytes]:
        program, size, results = c_void_p(), c_size_t(), []
        self.call("nvrtcCreateProgram", byref(program), source, name.encode(), 0, None, None)
        options = self.options.encode().split()
        self.call("nvrtcCompileProgram", program, len(options), (c_char_p * len(options))(*options))
        for part in ("CUBIN", "ProgramLog"):
            self.call(f"nvrtcGet{part}Size", program, byref(size))
            content = ctypes.create_string_buffer(size.value)
            self.call(f"nvrtcGet{part}", program, content)
            results.append(content.raw)
        self.call("nvrtcDestroyProgram", byref(program))
        return results

    def compile(self, source: str) -> None:
        """Leaves the result beside the source."""
        path = FOLDER / source
        if path.with_suffix(".cubin").exists():
            return
        image, log = self.image_and_log(path.read_bytes(), path.name)
        if re.search(rb" [1-9]\d* bytes spill", log):  # as in runtime/cuda/nvrtc.cpp
            image, _ = self.image_and_log(b"#define KW_ONE_BLOCK_PER_SM\n#line 1\n" + path.read_bytes(), path.name)
        path.with_suffix(".cubin").write_bytes(image)


class Gpu:
    """Everything runs on the default stream."""

    def __init__(self, stand_in: Path | None) -> None:
        self.call = checked(stand_in / "libcuda.so.1" if stand_in else "libcuda.so.1")
        context, count, name = c_void_p(), c_int(), ctypes.create_string_buffer(256)
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), 0)
        self.call("cuCtxPushCurrent_v2", context)
        self.call("cuDeviceGetAttribute", byref(count), MULTIPROCESSOR_COUNT, 0)
        self.call("cuDeviceGetName", name, len(name), 0)
        self.multiprocessors, self.name = count.value, name.value.decode()

    def microseconds(self, run: Callable[[], object], count: int) -> float:
        start, end, elapsed = c_void_p(), c_void_p(), c_float()
        for event in (start, end):
            self.call("cuEventCreate", byref(event), 0)
        self.call("cuEventRecord", start, None)
        for _ in range(count):
            run()
        self.call("cuEventRecord", end, None)
        self.call("cuStreamSynchronize", None)
        self.call("cuEventElapsedTime", byref(elapsed), start, end)
        for event in (start, end):
            self.call("cuEventDestroy_v2", event)
        return 1000 * elapsed.value / count


def read(file: str, dtype: torch.dtype) -> torch.Tensor:
    content = bytearray((FOLDER / file).read_bytes())
    return torch.frombuffer(content, dtype=dtype).to(torch.get_default_device()) if content else torch.empty(0)


def filled(block: dict[str, Any]) -> torch.Tensor:
    if "file" in block:
        return read(block["file"], torch.uint8)
    torch.manual_seed(block["seed"])
    dtype = getattr(torch, block["drawn"])
    drawn = torch.empty(block["bytes"] // dtype.itemsize, dtype=dtype)
    return (drawn.uniform_(-1, 1) if dtype.is_floating_point else drawn.random_(-127, 128)).view(torch.uint8)


class Case:
    def __init__(self, gpu: Gpu, described: dict[str, Any]) -> None:
        self.gpu = gpu
        self.blocks = list(map(filled, described["blocks"]))
        self.kept: list[torch.Tensor] = []
        self.launches = [self.prepared(launch) for launch in described["launches"]]

    def tensor(self, place: dict[str, Any]) -> torch.Tensor:
        """For one that is row-major."""
        dtype, shape = getattr(torch, place["dtype"]), torch.Size(place["shape"])
        if place["block"] is None:
            return torch.empty(shape, dtype=dtype)
        return self.blocks[place["block"]][place["offset"] :][: shape.numel() * dtype.itemsize].view(dtype).view(shape)

    def address(self, tensor: torch.Tensor) -> int:
        self.kept.append(tensor)
        return int(tensor.data_ptr())

    def packed(self, argument: Any) -> int:  # noqa: ANN401
        if isinstance(argument, list):
            return self.address(torch.tensor([self.packed(each) for each in argument]))
        if isinstance(argument, dict):
            return (
                0 if argument["block"] is None else int(self.blocks[argument["block"]].data_ptr() + argument["offset"])
            )
        return int(argument)

    def prepared(self, launch: dict[str, Any]) -> tuple[Callable[[], None], torch.Tensor, list[str]]:
        call, shared = self.gpu.call, launch["shared_bytes"]
        module, function, resident = c_void_p(), c_void_p(), c_int()
        call("cuModuleLoadData", byref(module), (FOLDER / launch["source"]).with_suffix(".cubin").read_bytes())
        call("cuModuleGetFunction", byref(function), module, b"kw_kernel")
        call("cuFuncSetAttribute", function, FUNCTION_SHARED_BYTES, shared)
        call("cuOccupancyMaxActiveBlocksPerMultiprocessor", byref(resident), function, THREADS, c_size_t(shared))
        blocks = resident.value * self.gpu.multiprocessors
        control = torch.zeros(CONTROL.size, dtype=torch.uint8)
        pools = []
        for size, count in ((launch["grid_bytes"], 1), (launch["block_bytes"], blocks)):
            pools += [self.address(torch.empty(size * count, dtype=torch.uint8)), size]
        arguments = [self.packed(argument) for argument in launch["arguments"]] or [0]
        report = torch.zeros_like(control)
        frame = FRAME.pack(self.address(control), 0, *pools, 0, 0, self.address(report), 0)
        packed = [frame, struct.pack(f"{len(arguments)}q", *arguments)]
        common = (function, blocks, 1, 1, THREADS, 1, 1, shared, None, (c_char_p * 2)(*packed))

        def run() -> None:
            if launch["has_grid_barrier"]:
                control[ARRIVALS].zero_()
                call("cuLaunchCooperativeKernel", *common)
            else:
                call("cuLaunchKernel", *common, None)
            if not control.is_cuda:  # PyTorch does not wait for the stand-in
                call("cuStreamSynchronize", None)

        return run, report, launch["check_sites"]

    def run(self) -> None:
        for launch, _, _ in self.launches:
            launch()

    def faults(self) -> list[str]:
        found = [(CONTROL.unpack(bytes(control.tolist())), sites) for _, control, sites in self.launches]
        return [f"{sites[fields[1] - 1]}, with {fields[4:11]}" for fields, sites in found if fields[1] != 0]
