"""What a module computes, from a trace of its code. Names and classes are never taken as evidence."""

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn

from kernwright._layers import FLOATS, UNUSED_BY_SDPA
from kernwright._rebinding import with_globals

ROTARY, INTERFACE = "apply_rotary_pos_emb", "ALL_ATTENTION_FUNCTIONS"
_CASTS = ("to", "type_as", "float")
_PROBE_EPSILON = 0.0123


class _Tracer(fx.Tracer):  # type: ignore[misc, unused-ignore]
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return True


def _expression(value: Any) -> Any:
    """With the operands of sums and products in one order."""
    if isinstance(value, tuple | list):
        return tuple(map(_expression, value))
    if isinstance(value, dict):
        return _expression(sorted(value.items()))
    if isinstance(value, slice):
        return "slice", _expression((value.start, value.stop, value.step))
    if not isinstance(value, fx.Node):
        return float(value) if type(value) is int else value
    if value.op == "placeholder":
        return "argument", list(value.graph.nodes).index(value)
    arguments = list(_expression(value.args))
    if value.target in (operator.add, operator.mul) and not any(isinstance(each, tuple) for each in value.args):
        arguments.sort(key=repr)
    return value.op, value.target, tuple(arguments), _expression(value.kwargs)


def _is_cast(node: fx.Node) -> bool:
    """To float32, or to the type of another tensor."""
    if node.op != "call_method" or node.target not in _CASTS or node.kwargs:
        return False
    return all(isinstance(each, fx.Node) or each is torch.float32 for each in node.args[1:])


def _trace(root: Any, without_casts: bool = False) -> Any:
    """None for code that branches on its tensors, or that does anything besides computing its result."""
    try:
        *nodes, output = _Tracer().trace(root).nodes
    except Exception:  # it is someone else's code, run on stand-ins for tensors
        return None
    if not all(node.users or node.op == "placeholder" for node in nodes):
        return None
    for cast in filter(_is_cast, nodes if without_casts else []):
        cast.replace_all_uses_with(cast.all_input_nodes[0])
    return sum(node.op == "placeholder" for node in nodes), _expression(output.args)


def _changed(module: nn.Module, **attributes: object) -> nn.Module:
    twin = copy.copy(module)
    vars(twin).update(attributes)
    return twin


def _computes(module: nn.Module, forward: Callable[..., Any], without_casts: bool = False) -> bool:
    """Both in training and out of it."""
    model = nn.Module()
    vars(model).update(vars(module))
    model.__class__ = type("Model", (nn.Module,), {"forward": forward})
    wanted = _trace(model)
    return wanted is not None and all(
        _trace(_changed(module, training=each), without_casts) == wanted for each in (False, True)
    )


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
            if _computes(_changed(module, **{name: _PROBE_EPSILON}), forward, without_casts=True) and _keeps_type(
                module, len(weight)
            ):
                return name, offset
    return None


def _keeps_type(norm: nn.Module, width: int) -> bool:
    rows = [torch.ones(width, dtype=dtype, device="cpu") for dtype in FLOATS]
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


@functools.cache
def is_rotary(function: Any) -> bool:
    """Whether a call with q, k, cos and sin rotates channel i with channel half + i, for heads on axis 1."""
    function = function.forward if isinstance(function, nn.Module) else function
    traced = _trace(lambda q, k, cos, sin: function(q, k, cos, sin), without_casts=True)
    if traced is None or traced != _trace(lambda q, k, cos, sin: _rotary(q, k, cos, sin, 1)):
        return False
    heads = [torch.ones(1, 1, 1, 2, dtype=dtype, device="cpu") for dtype in FLOATS]
    return all(each.dtype == x.dtype for x in heads for each in function(x, x, x[0], x[0]))


class _Only:
    """Has just these attributes. Asking for another ends a trace, even through getattr with a default."""

    def __init__(self, **attributes: object) -> None:
        vars(self).update(attributes)

    def __getattr__(self, name: str) -> Any:
        raise LookupError(name)


class _Token(fx.Proxy):  # type: ignore[misc, unused-ignore]
    @property
    def shape(self) -> tuple[Any, ...]:
        return 1, 1, self.width


def _decode(rotate: Any, attend: Any, self: Any, **given: Any) -> Any:
    x, angles, mask, cache = map(given.pop, ("hidden_states", "position_embeddings", "attention_mask", "cache"))
    q, k, v = (
        each(x).view((1, 1, -1, self.head_dim)).transpose(1, 2) for each in (self.q_proj, self.k_proj, self.v_proj)
    )
    q, k = rotate(q, k, *angles)
    k, v = cache.update(k, v, self.layer_idx, kwargs=given)
    out, weights = attend(self, q, k, v, mask, dropout=0.0, scaling=self.scaling)
    return self.o_proj(out.reshape(1, 1, -1).contiguous()), weights


def _trace_decoding(forward: Callable[..., Any], is_masked: bool, has_window: bool) -> Any:
    """Every setting of the module is symbolic, so the trace holds for any values of them."""

    def run(parts: Any, x: Any, cos: Any, sin: Any, mask: Any, positions: Any) -> Any:
        def pair(result: Any) -> tuple[Any, Any]:
            return result[0], result[1]

        def attend(owner: Any, *arguments: Any, **named: Any) -> Any:
            used = {name: each for name, each in named.items() if name not in UNUSED_BY_SDPA}
            return pair(parts.attend(owner is module, *arguments, **used))

        settings = ("q_proj", "k_proj", "v_proj", "o_proj", "head_dim", "layer_idx", "scaling")
        window = parts.sliding_window if has_window else None
        config = _Only(_attn_implementation="sdpa", sliding_window=window)
        module = _Only(
            **{name: getattr(parts, name) for name in settings}, config=config, sliding_window=window, training=False
        )
        return forward(
            lambda *arguments: pair(parts.rotate(*arguments)),
            attend,
            module,
            hidden_states=_Token(x.node, x.tracer),
            position_embeddings=(cos, sin),
            attention_mask=mask if is_masked else None,
            cache=_Only(update=lambda *arguments, **named: pair(parts.update(*arguments, **named))),
            position_ids=positions,
            use_cache=True,
        )

    return _trace(run)


@functools.cache
def decodes_as_llama(code: Callable[..., Any]) -> bool:
    """Whether an attention module's `forward` does just what `_decode` does, for one token outside training."""

    def forward(rotate: Any, attend: Any, module: Any, **given: Any) -> Any:
        interface = _Only(get_interface=lambda name, otherwise: {"sdpa": attend}[name])
        return with_globals(code, {ROTARY: rotate, INTERFACE: interface})(module, **given)

    forms = [(is_masked, has_window) for is_masked in (False, True) for has_window in (False, True)]
    return all(
        (wanted := _trace_decoding(_decode, *each)) and _trace_decoding(forward, *each) == wanted for each in forms
    )
