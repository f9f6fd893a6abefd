"""Kernels as operators of PyTorch."""

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, get_args

from kernwright._errors import Error
from kernwright._kernel import ROLES, Kernel, annotations_of, mark_of
from kernwright._refs import Refs

if TYPE_CHECKING:
    from kernwright._autograd import Gradient


def register_operators_if_imported() -> None:
    """PyTorch takes seconds to import, so a program that has not done so is left to import kernwright.torch."""
    torch = sys.modules.get("torch")
    is_ready = torch is not None and not getattr(torch.__spec__, "_initializing", False)
    if is_ready and hasattr(getattr(torch, "library", None), "custom_op"):
        importlib.import_module("kernwright._torch_ops")


def torch_op(
    name: str, kernel: Kernel, outputs: Callable[..., Any] | None = None, backward: Kernel | None = None
) -> Callable[..., Any]:
    """Registers a kernel as the custom operator `name`, such as "mine::softmax", which torch.compile can trace.

    With `outputs`, the operator returns its kw.Out tensors instead of taking them: `outputs` is given the other
    arguments, and makes empty tensors. Each parameter of the kernel needs an annotation.

    `backward` reads the kernel's arguments and results by their names, and `grad_y` for a result `y`. It writes
    `grad_x` for an input `x`. If that is a kw.InOut, it starts as zeros.
    """
    import torch

    from kernwright._autograd import attach_autograd, detach_autograd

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
    gradient = None
    if backward is not None:
        if mutated or not returned:
            raise Error(f"{name}: with `backward`, the kernel needs `outputs`, and may not update a tensor in place")
        gradient = _gradient_from(f"{name}_backward", backward, marks)
    detach_autograd(name)  # an operator can be registered again under its name
    op = torch.library.custom_op(name, run, mutates_args=mutated, device_types=("cpu", "cuda"))
    op.register_fake(allocate)
    if mutated or gradient:
        attach_autograd(name, returned, gradient)
    registered: Callable[..., Any] = op
    return registered


def _gradient_from(name: str, backward: Kernel, forward: Mapping[str, object]) -> "Gradient":
    """`forward` has the mark of each parameter of the forward kernel."""
    import torch

    from kernwright._autograd import Gradient

    marks = {parameter: mark_of(annotation) for parameter, annotation in annotations_of(backward._function).items()}
    readable = {*forward, *(f"grad_{each}" for each, mark in forward.items() if mark == "output")}
    writable = {f"grad_{each}": each for each, mark in forward.items() if mark == "input"}
    written = [parameter for parameter, mark in marks.items() if mark in ("output", "inout")]
    for parameter, declared in backward._parameters.items():
        if parameter in written and parameter not in writable:
            raise Error(f"{name}: it writes `{parameter}`, which is not one of {', '.join(writable)}")
        if parameter not in written and parameter not in readable and declared.default is declared.empty:
            raise Error(f"{name}: it reads `{parameter}`, which is not one of {', '.join(sorted(readable))}")
    op = torch_op(name, backward)
    read = [parameter for parameter in marks if parameter in readable]

    def formula(**known: Any) -> dict[str, torch.Tensor]:
        gradients: dict[str, Any] = dict.fromkeys(written)
        for each in written:
            if (like := known.get(writable[each])) is not None:
                gradients[each] = (torch.zeros_like if marks[each] == "inout" else torch.empty_like)(like)
        op(**{each: known.get(each) for each in read}, **gradients)
        return {writable[each]: gradient for each, gradient in gradients.items()}

    takes = dict.fromkeys([*read, *(writable[each] for each in written)])
    vars(formula)["__signature__"] = inspect.Signature(
        [inspect.Parameter(each, inspect.Parameter.KEYWORD_ONLY) for each in takes]
    )
    return Gradient(formula, ignores=list(forward))
