"""A launch's place in PyTorch's autograd. Each objection is a cause for refusing a launch, or None."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from kernwright._errors import Error

_USE_TORCH_OP = "register a kernel with kw.torch_op, or wrap the call in torch.library.custom_op"


def objection_to_subclass(tensor: torch.Tensor) -> str | None:
    if type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
        return None
    return (
        objection_to_tracing()
        or f"it is a {type(tensor).__name__}, whose memory need not hold its values; pass a plain tensor"
    )


def objection_to_layout(tensor: torch.Tensor) -> str | None:
    if tensor.is_nested or tensor.layout != torch.strided:
        return f"it is {'nested' if tensor.is_nested else tensor.layout}; pass a dense tensor"
    if tensor.is_conj():
        return "its memory holds its conjugate; call resolve_conj() first"
    try:
        tensor.untyped_storage().data_ptr()
    except RuntimeError:
        return f"it has no memory of its own, as under a transform of torch.func; {_USE_TORCH_OP}"
    return None


def objection_to_tracing() -> str | None:
    # A mode that traces before dispatch is on a stack of its own.
    before_dispatch = torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)
    if torch._C._is_tracing() or torch._C._len_torch_dispatch_stack() or before_dispatch:
        return f"PyTorch is tracing, or is in a dispatch mode, and would not see this launch; {_USE_TORCH_OP}"
    return None


def objection_to_tangent(tensor: torch.Tensor) -> str | None:
    # torch.func.jvp takes the tangents off before it calls a custom operator, and then gives zeros for its results'.
    is_hidden = torch._functorch.eager_transforms.JVP_NESTING > 0 and torch._C._is_fwd_grad_enabled()
    forward_ad: Any = torch.autograd.forward_ad
    if not is_hidden and forward_ad.unpack_dual(tensor).tangent is None:
        return None
    return "forward-mode AD is on, but a launch computes no tangent; call it from an autograd.Function that has a jvp"


def objection_to_write(tensor: torch.Tensor) -> str | None:
    """For one that requires a gradient. PyTorch's own in-place operators refuse the same."""
    if tensor.is_leaf or (tensor._base is not None and tensor._base.is_leaf):
        return "it is written, but requires a gradient; detach it, or use torch.no_grad()"
    return None


def forbid_resizing(storage: torch.UntypedStorage) -> None:
    """Tensor.numpy() does so, and nothing else in Python can."""
    if storage.resizable():
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()


class NoGradientError(Error, RuntimeError):
    """PyTorch raises a RuntimeError where one of its own operators has no gradient."""


def _refuse_gradient(name: str, gradient: torch.Tensor, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    raise NoGradientError(
        f"{name} has no gradient, but backward has reached what it computed; detach its inputs, "
        "or call it from a torch.autograd.Function that has a backward"
    )


# As an operator it raises when the backward pass runs, and not when torch.compile traces one that may never run.
_no_gradient = torch.library.custom_op("kernwright::_no_gradient", _refuse_gradient, mutates_args=())
_no_gradient.register_fake(lambda name, gradient, shape, dtype: gradient.new_empty(shape, dtype=dtype))


def _type_of(tensor: torch.Tensor) -> tuple[torch.Size, torch.dtype]:
    return tensor.shape, tensor.dtype


class NoGradient(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """Says that `target` now depends on `sources`, in a way that cannot be differentiated."""

    @staticmethod
    def forward(context: Any, target: torch.Tensor, name: str, *sources: torch.Tensor) -> torch.Tensor:
        context.launch, context.types = name, [_type_of(each) for each in (target, *sources)]
        context.mark_dirty(target)
        return target

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        of_target, *of_sources = (_no_gradient(context.launch, gradient, *each) for each in context.types)
        return of_target, None, *of_sources


def _without_gradient(name: str, target: torch.Tensor | None, sources: Sequence[torch.Tensor]) -> torch.Tensor:
    target = torch.empty(0, device="cpu") if target is None else target
    marked: torch.Tensor = NoGradient.apply(target, name, *(each for each in sources if each is not target))  # type: ignore[no-untyped-call, unused-ignore]
    return marked


def _call_with_gradient(*call: Any) -> Any:
    from kernwright._torch_ops import call_with_gradient

    return call_with_gradient(*call)


# torch.compile breaks its graph at a launch, but would go on to trace what that calls, and lose the target's history.
without_gradient = torch._disable_dynamo(_without_gradient)
call_with_gradient = torch._disable_dynamo(_call_with_gradient)


def gradient_edges(sources: Sequence[torch.Tensor]) -> list[object]:
    return [each if each.grad_fn is None else each.grad_fn for each in sources]


def same_edges(first: Sequence[object], second: Sequence[object]) -> bool:
    return list(map(id, first)) == list(map(id, second))


@dataclass(frozen=True)
class Gradient:
    """How to differentiate an operator.

    The formula's parameters say what it is given: arguments and results by name, `grad_NAME` for the gradient of a
    result, and `needed` for the names of the inputs that want one. It returns gradients by input, and backward raises
    for any that it leaves out. A call has no gradient if it has an argument that neither it nor `ignores` names.
    """

    formula: Callable[..., Mapping[str, torch.Tensor]]
    ignores: Sequence[str] = ()

    @functools.cached_property
    def takes(self) -> frozenset[str]:
        return frozenset(inspect.signature(self.formula).parameters)

    def covers(self, given: Mapping[str, Any]) -> bool:
        return all(value is None or name in self.takes or name in self.ignores for name, value in given.items())


@dataclass
class _Call:
    name: str
    operator: Any
    gradient: Gradient
    given: dict[str, Any]
    written: Sequence[str]
    returned: Sequence[str]


def _launch(operator: Any, given: Mapping[str, Any]) -> Any:
    # Not under no_grad, or torch.compile would take a write for one that autograd is not to see.
    with torch._C._AutoDispatchBelowAutograd():
        return operator(**given)


class _WithGradient(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """Gives a call's results, and then new values for what it would write."""

    @staticmethod
    def forward(context: Any, call: _Call, names: Sequence[str], *sources: torch.Tensor) -> tuple[torch.Tensor, ...]:
        copies = {name: call.given[name].clone() for name in call.written}
        results = tree_leaves(_launch(call.operator, call.given | copies))
        outputs = dict(zip(call.returned, results, strict=False)) | copies
        kept = {name: each for name, each in (call.given | outputs).items() if name in call.gradient.takes}
        tensors = {name: each for name, each in kept.items() if isinstance(each, torch.Tensor)}
        context.save_for_backward(*tensors.values())
        context.launch, context.gradient = call.name, call.gradient
        context.saved_names, context.output_names = list(tensors), list(outputs)
        context.others = {name: each for name, each in kept.items() if name not in tensors and each is not None}
        context.types = dict(zip(names, map(_type_of, sources), strict=True))
        return tuple(outputs.values())

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        known = context.others | dict(zip(context.saved_names, context.saved_tensors, strict=True))
        known |= {f"grad_{name}": each for name, each in zip(context.output_names, gradients, strict=True)}
        known["needed"] = context.types.keys()
        found = context.gradient.formula(**{name: known[name] for name in context.gradient.takes & known.keys()})
        return (
            None,
            None,
            *(
                found[name] if name in found else _no_gradient(f"`{name}` of {context.launch}", gradients[0], *types)
                for name, types in context.types.items()
            ),
        )


def arguments_by_name(operator: Any, positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    """With the defaults, which PyTorch leaves out."""
    return {
        each.name: positional[place] if place < len(positional) else named.get(each.name, each.default_value)
        for place, each in enumerate(operator._schema.arguments)
    }


def _may_need_derivatives(positional: Sequence[object]) -> bool:
    """PyTorch lets no tensor of a custom operator be keyword-only."""
    if torch.autograd.forward_ad._current_level >= 0 or torch._functorch.eager_transforms.JVP_NESTING > 0:
        return True
    return bool(torch.is_grad_enabled() and torch._C._any_requires_grad(*positional))


_libraries: dict[str, Any] = {}


def attach_autograd(name: str, returned: Sequence[str], gradient: Gradient | None) -> None:
    """In place of PyTorch's own, which does not tell autograd what a written argument has come to depend on."""
    namespace, short_name = name.split("::")
    operator = getattr(getattr(torch.ops, namespace), short_name).default
    mutable = [each.name for each in operator._schema.arguments if each.alias_info and each.alias_info.is_write]

    def with_autograd(*positional: object, **named: object) -> object:
        if not _may_need_derivatives(positional):
            with torch._C._AutoDispatchBelowAutograd():
                return operator(*positional, **named)
        given = arguments_by_name(operator, positional, named)
        items = [(key, each) for key, value in given.items() for each in (value if type(value) is list else [value])]
        tensors = [(key, each) for key, each in items if isinstance(each, torch.Tensor)]
        sources = [(key, each) for key, each in tensors if each.requires_grad and torch.is_grad_enabled()]
        causes = [objection_to_write(each) for key, each in sources if key in mutable]
        if cause := next(filter(None, [*causes, *(objection_to_tangent(each) for _, each in tensors)]), None):
            raise Error(f"{name}: an argument: {cause}")

        if sources and gradient and gradient.covers(given) and all(given[key] is each for key, each in sources):
            written = [key for key in mutable if given[key] is not None]
            call = _Call(name, operator, gradient, given, written, returned)
            outputs = _WithGradient.apply(call, list(dict(sources)), *dict(sources).values())  # type: ignore[no-untyped-call, unused-ignore]
            for key, value in zip(written, outputs[len(returned) :], strict=True):
                given[key].copy_(value)
            return outputs[0] if len(returned) == 1 else outputs[: len(returned)] or None

        results = _launch(operator, given)
        label = f"this form of {name}" if gradient else name
        for target in [*(each for key, each in tensors if key in mutable), *tree_leaves(results)] if sources else []:
            if target is not None and target.is_floating_point():
                _without_gradient(label, target, [each for _, each in sources])
        return results

    _libraries[name] = torch.library.Library(namespace, "FRAGMENT")  # type: ignore[no-untyped-call, unused-ignore]
    for key in ("AutogradCPU", "AutogradCUDA"):
        _libraries[name].impl(short_name, torch._disable_dynamo(with_autograd), key)


def detach_autograd(name: str) -> None:
    if name in _libraries:
        _libraries.pop(name)._destroy()
