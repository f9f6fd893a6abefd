"""The registry as operators of PyTorch. Each is made from its definition."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from kernwright import _core
from kernwright._autograd import arguments_by_name, attach_autograd
from kernwright._dtypes import as_dtype
from kernwright._errors import Error
from kernwright._gradients import GRADIENTS
from kernwright._symbolic_sizes import at_symbolic_sizes

# Each in a schema, and what PyTorch takes for that. A Scalar keeps all the bits of an integer, which `value` may be.
_ATTRIBUTE_TYPES: dict[str, tuple[str, tuple[type, ...]]] = {
    "bool": ("bool", (int,)),
    "int": ("int", (int,)),
    "size": ("int", (int,)),
    "float": ("Scalar", (int, float)),
    "str": ("str", (str,)),
    "shape": ("SymInt[]", (list, tuple)),
    "dtype": ("ScalarType", (torch.dtype,)),
}


class _TorchOperator:
    """PyTorch's operators return a fixed number of tensors, and none that they were given."""

    def __init__(self, op: _core.Operator) -> None:
        self.op = op
        self.function: Any = op.function()
        self.outputs = [each.name for each in op.outputs]
        self.always_made = [each.name for each in op.outputs if not each.optional]
        self.updated = [each.name for each in op.inputs if each.name in self.outputs]
        self.returned = [name for name in self.outputs if name not in self.updated]

        name = f"kernwright::{op.name}"
        self.definition = torch.library.custom_op(name, self.run, mutates_args=self.updated, schema=self.schema())
        self.definition.register_fake(self.allocate)
        self.overload = getattr(torch.ops.kernwright, op.name).default
        attach_autograd(name, self.returned, GRADIENTS.get(op.name))

    def schema(self) -> str:
        parameters, inputs = [], self.op.inputs
        for place, each in enumerate(inputs):
            written = f"(a{place}!)" if each.name in self.updated else ""
            kind = ("[]" if each.is_list else "") + ("?" if each.optional else "")
            default = "=None" if all(later.optional for later in inputs[place:]) else ""
            parameters.append(f"Tensor{written}{kind} {each.name}{default}")
        if attributes := [f"{_ATTRIBUTE_TYPES[each.type][0]}? {each.name}=None" for each in self.op.attributes]:
            parameters += ["*", *attributes]
        results = ", ".join(["Tensor"] * len(self.returned))
        return f"({', '.join(parameters)}) -> " + (results if len(self.returned) == 1 else f"({results})")

    def run(self, *inputs: Any, **attributes: Any) -> Any:
        with torch.no_grad():  # autograd has seen this call already
            results = self.function(*inputs, **attributes)
        results = results if isinstance(results, tuple) else (results,)
        made = dict(zip(self.names_of_results(len(results), inputs, attributes), results, strict=True))
        for name, result in made.items():
            if not isinstance(result, torch.Tensor):
                self.output_types(inputs, attributes)  # refuses what PyTorch cannot hold
                made[name] = torch.from_dlpack(result)
        return self.as_returned(made, inputs)

    def allocate(self, *inputs: Any, **attributes: Any) -> Any:
        device, types = self.device(inputs), self.output_types(inputs, attributes)
        made = {name: torch.empty(shape, dtype=dtype, device=device) for name, (dtype, shape) in types.items()}
        return self.as_returned(made, inputs)

    def names_of_results(self, count: int, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[str]:
        for names in (self.outputs, self.always_made):
            if count == len(names):
                return names
        types = self.output_types(inputs, attributes)
        given = self.tensors(inputs)
        return [name for name in self.outputs if name in types or name in given]

    def as_returned(self, made: Mapping[str, torch.Tensor], inputs: Sequence[Any]) -> Any:
        """An optional output that the call does not make is empty."""
        results = tuple(
            made[name] if name in made else torch.empty(0, dtype=torch.float32, device=self.device(inputs))
            for name in self.returned
        )
        return results[0] if len(results) == 1 else results or None

    def tensors(self, inputs: Sequence[Any]) -> dict[str, torch.Tensor]:
        named: dict[str, torch.Tensor] = {}
        for declared, given in zip(self.op.inputs, inputs, strict=False):
            if given is not None and declared.is_list:
                named |= {f"{declared.name}{place}": item for place, item in enumerate(given)}
            elif given is not None:
                named[declared.name] = given
        return named

    def device(self, inputs: Sequence[Any]) -> torch.device:
        devices = [each.device for each in self.tensors(inputs).values()]
        return next((each for each in devices if each.type != "cpu"), torch.device("cpu"))

    def output_types(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> dict[str, tuple[Any, list[Any]]]:
        """Of the new outputs, from dry runs of the operator's own dispatch."""
        tensors = self.tensors(inputs)
        dtypes = {name: as_dtype(each.dtype) for name, each in tensors.items()}
        shapes = {name: list(each.shape) for name, each in tensors.items()}
        shapes |= {name: list(value) for name, value in attributes.items() if isinstance(value, list | tuple)}
        fixed = {name: _plain(value) for name, value in attributes.items() if value is not None and name not in shapes}

        def dry_run(sizes: Mapping[str, list[int]]) -> dict[tuple[str, _core.DType], list[int]]:
            listed = {name: tuple(value) for name, value in sizes.items() if name not in tensors}
            types = self.op.output_types({name: (dtypes[name], sizes[name]) for name in tensors}, fixed | listed)
            return {(name, dtype): shape for name, (dtype, shape) in types.items() if name in self.returned}

        types = {}
        for (name, dtype), shape in at_symbolic_sizes(dry_run, shapes).items():
            if not hasattr(torch, str(dtype)):
                raise Error(f"{self.op.name}: `{name}` would be {dtype}, which only a kw.Tensor can be")
            types[name] = getattr(torch, str(dtype)), shape
        return types


def _plain(value: object) -> object:
    """Only a real number can be symbolic here. No shape depends on one, so the graph needs no guard on its value."""
    return value.node.hint if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool) else value


_OPERATORS = {op.name: _TorchOperator(op) for op in _core.registry()}


def call_with_gradient(op: _core.Operator, positional: Sequence[Any], named: Mapping[str, Any]) -> Any:
    """For a function of kw.ops while autograd records. Gives what that would, or None if it must make the call."""
    if op.name not in GRADIENTS:
        return None
    operator = _OPERATORS[op.name]
    given = arguments_by_name(operator.overload, positional, named)
    inputs = [given[each.name] for each in op.inputs]
    attributes = {}
    for each in op.attributes:
        if (value := given[each.name]) is not None:
            attributes[each.name] = value = value.item() if hasattr(value, "item") else value
            if not isinstance(value, _ATTRIBUTE_TYPES[each.type][1]):
                return None
    results = operator.overload(*inputs, **attributes)
    results = results if isinstance(results, tuple) else (results,) * len(operator.returned)
    made = given | dict(zip(operator.returned, results, strict=True))
    names = operator.outputs
    if names != operator.always_made:
        present = operator.output_types(inputs, attributes).keys() | operator.tensors(inputs).keys()
        names = [name for name in names if name in present]
    return made[names[0]] if len(names) == 1 else tuple(made[name] for name in names)
