"""Kernels as operators of PyTorch."""

import inspect
from collections.abc import Callable
from typing import Any, get_args

from kernwright._errors import Error
from kernwright._kernel import ROLES, Kernel, annotations_of, mark_of
from kernwright._refs import Refs


def torch_op(name: str, kernel: Kernel, outputs: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Registers a kernel as the custom operator `name`, such as "mine::softmax", which torch.compile can trace.

    With `outputs`, the operator returns its kw.Out tensors instead of taking them: `outputs` is given the other
    arguments, and makes empty tensors. Each parameter of the kernel needs an annotation.
    """
    import torch

    annotations = annotations_of(kernel._function)
    marks = {parameter: mark_of(annotation) for parameter, annotation in annotations.items()}
    returned = [parameter for parameter, mark in marks.items() if mark == "output" and outputs is not None]

    def torch_type(parameter: str) -> object:
        annotation = annotations[parameter]
        if annotation in (inspect.Parameter.empty, None):
            raise Error(f"{name}: `{parameter}` needs an annotation: kw.In, kw.Out, kw.InOut, int, float or bool")
        if marks[parameter] in ROLES:
            return torch.Tensor | None if type(None) in get_args(annotation) else torch.Tensor
        if marks[parameter] == "constant":
            return get_args(annotation)[0]
        return list[torch.Tensor] if annotation is Refs else annotation

    taken = [
        each.replace(annotation=torch_type(each.name))
        for each in kernel._parameters.values()
        if each.name not in returned
    ]
    result = None if not returned else torch.Tensor if len(returned) == 1 else tuple[(torch.Tensor,) * len(returned)]  # type: ignore[misc]
    signature = inspect.Signature(taken, return_annotation=result)

    def allocate(*arguments: object, **named: object) -> Any:
        bound = signature.bind(*arguments, **named)
        bound.apply_defaults()
        return outputs(*bound.args, **bound.kwargs) if outputs is not None and returned else None

    def run(*arguments: object, **named: object) -> Any:
        made = allocate(*arguments, **named)
        results = [made] if len(returned) == 1 else made or []
        kernel(**signature.bind(*arguments, **named).arguments, **dict(zip(returned, results, strict=True)))
        return made

    vars(run)["__signature__"] = signature
    mutated = [each.name for each in taken if marks[each.name] in ("output", "inout")]
    op = torch.library.custom_op(name, run, mutates_args=mutated, device_types=("cpu", "cuda"))
    op.register_fake(allocate)
    if mutated:
        from kernwright._autograd import mark_writes

        mark_writes(name, signature, mutated)
    registered: Callable[..., Any] = op
    return registered
