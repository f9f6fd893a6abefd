"""One folder of golden data, and a device's kernel for it that can be given a variant."""

import contextlib
import functools
import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import torch

import kernwright as kw
from examples import OPERATORS, as_tuple, parsed

HERE = Path(__file__).parent
SOURCE = (HERE.parent / "torch_forms.py").read_text() + "".join(
    line for line in (HERE / "device_forms.py").read_text().splitlines(True) if not line.startswith("from torch_forms")
)
# Among equal scores, torch.topk may choose any.
SOURCE = SOURCE.replace("if values.dtype != torch.float64:", "if False:")


@functools.cache
def forms_with(old="", new=""):
    assert old in SOURCE, f"the forms no longer have: {old}"
    namespace = {}
    exec(SOURCE.replace(old, new) if old else SOURCE, namespace)
    return namespace


@dataclass
class Variant:
    """A mistake or an honest change: other arguments, text, functions or arithmetic, or another way to store."""

    name: str
    arguments: dict | None = None
    edit: tuple[str, str] = ("", "")
    functions: dict | None = None
    arithmetic: contextlib.AbstractContextManager | None = None
    output: str | None = None
    store: Callable | None = None


def widened(tensor):
    return tensor.float() if tensor.is_floating_point() else tensor


class Trial:
    def __init__(self, case, folder, seed=0):
        self.name, *settings = case.split()
        self.case, self.folder, self.op = case, folder, OPERATORS[self.name]
        golden = kw.golden(self.name, folder, seed=seed, **dict(setting.split("=") for setting in settings))
        self.wanted = {
            slot.name: torch.from_dlpack(golden.outputs[slot.name])
            for slot in self.op.outputs
            if slot.name in golden.outputs
        }
        self.settings = json.loads((folder / "manifest.json").read_text())["settings"]
        tensors = {name: torch.from_dlpack(tensor) for name, tensor in golden.inputs.items()}
        self.types = {name: tensor.dtype for name, tensor in tensors.items()}
        self.inputs = {}
        for slot in self.op.inputs:
            if slot.is_list:
                self.inputs[slot.name] = [widened(tensors[name]) for name in sorted(tensors) if name[:-1] == slot.name]
            elif slot.name in tensors:
                self.inputs[slot.name] = widened(tensors[slot.name])
        self.attributes = {
            each.name: self.value_of(each.name, self.settings[each.name])
            for each in self.op.attributes
            if each.name in self.settings
        }
        self.stored = getattr(torch, self.settings.get("dtype", "bfloat16"))

    @staticmethod
    def value_of(name, text):
        return getattr(torch, text) if name.endswith("dtype") or name == "dst_type" else parsed(text)

    def __getitem__(self, setting):
        return parsed(self.settings.get(setting, ""))

    def unrounded(self, variant):
        def copied(x):
            return x.clone() if isinstance(x, torch.Tensor) else list(map(copied, x)) if isinstance(x, list) else x

        # Products leave their last rounding to `results`.
        stored = torch.float32 if self.name.endswith("matmul") else self.stored
        arguments = self.inputs | self.attributes | {"stored": stored} | (variant.arguments or {})
        forms = forms_with(*variant.edit)
        forms["DEVICE"].update(stored=self.stored)
        replaced = mock.patch.dict(forms, variant.functions or {})
        with replaced, variant.arithmetic or contextlib.nullcontext(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "An output with one or more elements was resized")
            results = forms["FORMS"][self.name](**{name: copied(x) for name, x in arguments.items() if x is not None})
        return dict(zip(self.wanted, as_tuple(results), strict=False))

    @functools.cached_property
    def honest(self):
        return self.unrounded(Variant("none"))

    def rounded(self, results):
        return {name: x.to(self.wanted[name].dtype).contiguous() for name, x in results.items()}

    def results(self, variant):
        if variant.store:
            return self.rounded(self.honest | {variant.output: variant.store(self.honest[variant.output].clone())})
        return self.rounded(self.unrounded(variant))

    def compare(self, results):
        return kw.compare(results, self.folder)
