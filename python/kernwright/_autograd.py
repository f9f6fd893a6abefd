"""What the native module asks of PyTorch off the usual path. Each objection is a cause for refusing, or None."""

import inspect
from collections.abc import Sequence
from typing import Any, NoReturn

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


class NoGradient(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """Says that `target` now depends on `sources`, in a way that cannot be differentiated."""

    @staticmethod
    def forward(context: Any, target: torch.Tensor, name: str, *sources: torch.Tensor) -> torch.Tensor:
        context.launch = name
        context.mark_dirty(target)
        return target

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> NoReturn:
        raise NoGradientError(
            f"{context.launch} has no gradient, but backward has reached what it computed; detach its inputs, "
            "or call it from a torch.autograd.Function that has a backward"
        )


class NoGradientError(Error, RuntimeError):
    """PyTorch raises a RuntimeError where one of its own operators has no gradient."""


def without_gradient(name: str, target: torch.Tensor | None, sources: Sequence[torch.Tensor]) -> torch.Tensor:
    target = torch.empty(0, device="cpu") if target is None else target
    marked: torch.Tensor = NoGradient.apply(target, name, *(each for each in sources if each is not target))  # type: ignore[no-untyped-call, unused-ignore]
    return marked


def gradient_edges(sources: Sequence[torch.Tensor]) -> list[object]:
    return [each if each.grad_fn is None else each.grad_fn for each in sources]


def same_edges(first: Sequence[object], second: Sequence[object]) -> bool:
    return list(map(id, first)) == list(map(id, second))


_libraries: dict[str, Any] = {}


def mark_writes(name: str, signature: inspect.Signature, written: Sequence[str]) -> None:
    """PyTorch does not tell autograd what the arguments that a custom operator writes have come to depend on."""
    namespace, short_name = name.split("::")
    operator = getattr(getattr(torch.ops, namespace), short_name).default

    def with_autograd(*arguments: object, **named: object) -> object:
        given = signature.bind(*arguments, **named).arguments
        tensors = [each for each in tree_leaves(dict(given)) if isinstance(each, torch.Tensor)]
        sources = [each for each in tensors if each.requires_grad and torch.is_grad_enabled()]
        targets = [given[each] for each in written if given.get(each) is not None]
        causes = [objection_to_write(each) for each in targets if sources and each.requires_grad]
        if cause := next(filter(None, [*causes, *map(objection_to_tangent, tensors)]), None):
            raise Error(f"{name}: an argument: {cause}")
        with torch._C._AutoDispatchBelowAutograd():
            results = operator(*arguments, **named)
        for target in [*targets, *tree_leaves(results)] if sources else []:
            if target is not None and target.is_floating_point():
                without_gradient(name, target, sources)
        return results

    # An operator can be registered again under its name.
    if name in _libraries:
        _libraries[name]._destroy()
    _libraries[name] = torch.library.Library(namespace, "FRAGMENT")  # type: ignore[no-untyped-call, unused-ignore]
    for key in ("AutogradCPU", "AutogradCUDA"):
        _libraries[name].impl(short_name, with_autograd, key)
