"""Imports the three packages on a machine with no accelerator, and finds their kernels."""

import ast
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import re
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest import mock

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import JITFunction

PACKAGES = {"liger-kernel": "liger_kernel", "fla-core": "fla", "vllm-ascend": "vllm_ascend"}
VENDORS_VARIANT = re.compile(r"/backends/|triton_ascend")


def folder_of(module):
    return Path(importlib.util.find_spec(module).submodule_search_locations[0])


class Absent(ModuleType):
    """A module that only the code around the kernels uses."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return type(name, (mock.MagicMock,), {}) if re.match("[A-Z].*[a-z]", name) else mock.MagicMock(name=name)


class StandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """vllm-ascend's files that hold kernels are loaded. The rest of it, vLLM and Ascend's PyTorch are stood in for."""

    def __init__(self):
        self.root = folder_of("vllm_ascend").parent

    def find_spec(self, name, path, target=None):
        if name.split(".")[0] not in ("vllm", "vllm_ascend", "torch_npu"):
            return None
        file = self.root / f"{name.replace('.', '/')}.py"
        if file.exists() and (re.search(r"\.ops\.triton\.|\.device_op$", name) or "@triton.jit" in file.read_text()):
            return None
        spec = importlib.machinery.ModuleSpec(name, self, is_package=True)
        spec.submodule_search_locations = [str(file.with_suffix(""))]
        return spec

    def create_module(self, spec):
        return Absent(spec.name)

    def exec_module(self, module):
        vars(module).update(tl=tl, triton=triton, tldevice=libdevice, HAS_TRITON=True, PAD_SLOT_ID=-1, SUPPRESS_LEVEL=0)
        vars(module).update(cdiv=triton.cdiv, next_power_of_2=triton.next_power_of_2)
        module.AscendDeviceType = mock.MagicMock()
        module.get_ascend_config = lambda: SimpleNamespace(enable_reduce_sample=False)


def stand_in_for_vllm():
    if any(isinstance(finder, StandIns) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, StandIns())
    torch.npu = SimpleNamespace(current_device=lambda: 0, device=lambda index: mock.MagicMock())
    importlib.import_module("vllm_ascend.ops.triton.triton_utils").init_device_properties_triton()


def unwrap(kernel):
    while not isinstance(kernel, JITFunction) and isinstance(kernel, triton.KernelInterface):
        kernel = kernel.fn
    return kernel


def key_of(function):
    """A name that is unique in its package."""
    return f"{function.__module__.split('.', 1)[1].removeprefix('ops.').removeprefix('triton.')}.{function.__name__}"


def kernels_of(package):
    """Each function that is launched, with its tuner and heuristics around it, by key_of. Also the import errors."""
    root = folder_of(PACKAGES[package])
    if package == "vllm-ascend":
        stand_in_for_vllm()
    found, errors = {}, {}
    for file in sorted(root.rglob("*.py")):
        if VENDORS_VARIANT.search(str(file.relative_to(root.parent))) or "@triton.jit" not in file.read_text():
            continue
        name = ".".join(file.relative_to(root.parent).with_suffix("").parts)
        try:
            module = importlib.import_module(name)
        except Exception as error:
            errors[name] = repr(error)
            continue
        for value in vars(module).values():
            if isinstance(function := unwrap(value), JITFunction) and function.__module__ == name:
                found[key_of(function)] = value
    trees = {key: unwrap(kernel).parse() for key, kernel in found.items()}
    nodes = {key: list(ast.walk(tree)) for key, tree in trees.items()}
    called = {ast.unparse(node.func) for tree in nodes.values() for node in tree if isinstance(node, ast.Call)}

    def is_launched(key):
        returns = any(isinstance(node, ast.Return) and node.value for node in nodes[key])
        return not returns and (key.rsplit(".", 1)[1] not in called or "program_id" in ast.unparse(trees[key]))

    return {key: kernel for key, kernel in found.items() if is_launched(key)}, errors
