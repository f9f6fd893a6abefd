"""What a module computes, from a trace of its code. Names and classes are never taken as evidence."""

import copy
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn

_CASTS = ("to", "type_as", "float")
_PROBE_EPSILON = 0.0123


class _Tracer(fx.Tracer):  # type: ignore[misc, unused-ignore]
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return True


def _expression(value: Any) -> Any:
    """Without casts between floats, and with the operands of sums and products in one order."""
    if isinstance(value, tuple | list):
        return tuple(map(_expression, value))
    if isinstance(value, slice):
        return "slice", _expression((value.start, value.stop, value.step))
    if not isinstance(value, fx.Node):
        return float(value) if type(value) is int else value
    if value.op == "placeholder":
        return "argument", list(value.graph.nodes).index(value)
    if value.op == "call_method" and value.target in _CASTS and not value.kwargs:
        source, *to = value.args
        if all(isinstance(each, fx.Node) or each is torch.float32 for each in to):
            return _expression(source)
    arguments = list(_expression(value.args))
    if value.target in (operator.add, operator.mul) and not any(isinstance(each, tuple) for each in value.args):
        arguments.sort(key=repr)
    return value.op, value.target, tuple(arguments), _expression(sorted(value.kwargs.items()))


def _trace(root: Any) -> Any:
    """None for code that branches on its tensors, or that does anything besides computing its result."""
    try:
        *nodes, output = _Tracer().trace(root).nodes
    except Exception:  # it is someone else's code, run on stand-ins for tensors
        return None
    if not all(node.users or node.op == "placeholder" for node in nodes):
        return None
    return sum(node.op == "placeholder" for node in nodes), _expression(output.args)


def _changed(module: nn.Module, **attributes: object) -> nn.Module:
    twin = copy.copy(module)
    vars(twin).update(attributes)
    return twin


def _computes(module: nn.Module, forward: Callable[..., Any]) -> bool:
    """Both in training and out of it."""
    model = nn.Module()
    vars(model).update(vars(module))
    model.__class__ = type("Model", (nn.Module,), {"forward": forward})
    wanted = _trace(model)
    return wanted is not None and all(_trace(_changed(module, training=each)) == wanted for each in (False, True))


def _normalised(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + _PROBE_EPSILON)


_RMS_NORMS: dict[int, Callable[..., Tensor]] = {
    0: lambda self, x: _normalised(x) * self.weight,
    1: lambda self, x: _normalised(x) * (1 + self.weight),
}


def as_rms_norm(module: nn.Module) -> tuple[str, int] | None:
    """The attribute that is its epsilon, and what it adds to its weight."""
    weight = module._parameters.get("weight")
    if weight is None or weight.ndim != 1:
        return None
    for name in [name for name, value in vars(module).items() if type(value) is float]:
        for offset, forward in _RMS_NORMS.items():
            if _computes(_changed(module, **{name: _PROBE_EPSILON}), forward) and _keeps_type(module, len(weight)):
                return name, offset
    return None


def _keeps_type(norm: nn.Module, width: int) -> bool:
    """A trace leaves the casts out."""
    rows = [torch.ones(width, dtype=dtype, device="cpu") for dtype in (torch.float16, torch.bfloat16, torch.float32)]
    return all(type(norm).forward(_changed(norm, _parameters={"weight": x}), x).dtype == x.dtype for x in rows)


def _conv1d(self: Any, x: Tensor) -> Tensor:
    return torch.addmm(self.bias, x.view(-1, x.size(-1)), self.weight).view(x.size()[:-1] + (self.nf,))  # noqa: RUF005


def is_transposed_linear(module: nn.Module) -> bool:
    """GPT-2's Conv1D."""
    return hasattr(module, "nf") and _computes(module, _conv1d)


def is_gated_mlp(module: nn.Module) -> bool:
    return {"gate_proj", "up_proj", "down_proj", "act_fn"} <= module._modules.keys() and _computes(
        module, lambda self, x: self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))
    )


def is_silu(module: nn.Module) -> bool:
    return _computes(module, lambda self, x: nn.functional.silu(x))


def _rotary(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, axis: int) -> tuple[Tensor, ...]:
    def rotated(x: Tensor) -> Tensor:
        half = x.shape[-1] // 2
        return x * cos.unsqueeze(axis) + torch.cat((-x[..., half:], x[..., :half]), dim=-1) * sin.unsqueeze(axis)

    return rotated(q), rotated(k)


def is_rotary(function: Any) -> bool:
    """Whether a call with q, k, cos and sin rotates channel i with channel half + i, for heads on axis 1."""
    function = function.forward if isinstance(function, nn.Module) else function
    traced = _trace(lambda q, k, cos, sin: function(q, k, cos, sin))
    return traced is not None and bool(traced == _trace(lambda q, k, cos, sin: _rotary(q, k, cos, sin, 1)))
