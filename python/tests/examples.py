"""Generated inputs for the operators of the registry, as kw.ops takes them."""

import contextlib
import re

import kernwright as kw
from kernwright import _core

OPERATORS = {op.name: op for op in _core.registry()}


def parsed(text):
    if text in ("true", "false"):
        return text == "true"
    if re.fullmatch(r"-?\d+([x,]-?\d+)+", text):
        return tuple(map(int, re.split("[x,]", text)))
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return text


class Example:
    """`case` is an operator's name, and then settings as --set takes them."""

    def __init__(self, case, seed=0):
        name, *self.settings = case.split()
        self.op = OPERATORS[name]
        self.function = getattr(kw.ops, name)
        self.tensors = self.op.random_inputs(self.settings, seed)
        self.values = self.op.example_settings(self.settings)
        names = [each.name for each in self.op.attributes]
        self.attributes = {name: parsed(self.values[name]) for name in names if name in self.values}

    def inputs(self, convert):
        inputs = {}
        for slot in self.op.inputs:
            if slot.is_list:
                count = sum(re.fullmatch(rf"{slot.name}\d+", name) is not None for name in self.tensors)
                inputs[slot.name] = [convert(self.tensors[f"{slot.name}{i}"]) for i in range(count)]
            elif slot.name in self.tensors:
                inputs[slot.name] = convert(self.tensors[slot.name])
        return inputs

    def attributes_for_torch(self, torch):
        types = {name: getattr(torch, self.values[name]) for name in ("dtype", "dst_type") if name in self.values}
        if self.values.get("cache_dtype", "dtype") != "dtype":
            types["cache_dtype"] = getattr(torch, self.values["cache_dtype"])
        stored = types.get("dtype", torch.int8)
        return self.attributes | types | {"stored": stored if stored.is_floating_point else torch.bfloat16}


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)
