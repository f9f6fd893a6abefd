"""Chooses a `forward` for each module of a model. It is set on the module alone, whose class stays as it is."""

import functools
import inspect
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn

from kernwright import _layers, _recognise
from kernwright._accelerate import Acceleration
from kernwright._errors import Error
from kernwright._rebinding import with_globals
from kernwright._recognise import INTERFACE, ROTARY

Function = Callable[..., Any]
_UNKNOWN = "no operator was found to compute the same"
_OURS: weakref.WeakKeyDictionary[Function, Function] = weakref.WeakKeyDictionary()


class _Replacement(NamedTuple):
    forward: Function
    description: str


def replace_modules(model: nn.Module, report: Acceleration) -> None:
    for name, module in model.named_modules():
        found = _choose(module)
        if isinstance(found, _Replacement):
            _OURS[found.forward] = type(module).forward
            # A bound method follows its module into a deep copy, and a pickle keeps only its name.
            vars(module)["forward"] = types.MethodType(found.forward, module)
            report.replaced[name] = found.description
        elif found != _UNKNOWN or module._parameters:
            report.left[name] = found


def _accelerated(module: nn.Module) -> Function | None:
    """The code that the module's `forward` stands for, if that is ours. Anyone's wrapper of it is not."""
    forward = vars(module).get("forward")
    if (
        type(forward) is types.MethodType
        and forward.__self__ is module
        and type(forward.__func__) is types.FunctionType
    ):
        return _OURS.get(forward.__func__)
    return None


def _choose(module: nn.Module) -> _Replacement | str:
    """Or why there is none."""
    own = type(module).forward
    if "forward" in vars(module) and not _accelerated(module):
        return "something else has replaced its forward"
    if isinstance(module, nn.Linear) and (type(module) is not nn.Linear or _home(own) != nn.Linear.__module__):
        return "it is a subclass of Linear, or Linear has been changed"
    if INTERFACE in getattr(getattr(inspect.unwrap(own), "__code__", None), "co_names", ()):
        return _attention(module, own)
    # Other code may have effects that a trace does not show.
    if type(module) is not nn.Linear and not _is_from_transformers(own):
        is_usual = _home(inspect.unwrap(own)).startswith(("torch.", "transformers.")) or not module._parameters
        return _UNKNOWN if is_usual else "its code is not from transformers"
    found = _recognised(module, own)
    if isinstance(found, _Replacement):
        for weight in module.parameters(recurse=False):
            if type(weight) is not nn.Parameter or not weight.is_floating_point() or weight.itemsize == 1:
                return "its weights are quantized, or of a subclass of Parameter"
    return found


def _home(function: Function) -> str:
    """The module that its code is from. functools.wraps copies `__module__`, but not this."""
    return str(getattr(function, "__globals__", {}).get("__name__"))


def _is_from_transformers(function: Any) -> bool:
    """The package `kernels`, where it is installed, turns some functions into modules."""
    home = type(function).__module__ if isinstance(function, nn.Module) else _home(function)
    return home.startswith("transformers.")


def _recognised(module: nn.Module, own: Function) -> _Replacement | str:
    if type(module) is nn.Linear:
        return _Replacement(_layer(own, _layers.linear), "linear")
    if _recognise.is_transposed_linear(module):
        return _Replacement(_layer(own, _layers.transposed_linear), "linear")
    if norm := _recognise.as_rms_norm(module):
        epsilon, offset = norm
        ours = functools.partial(_layers.offset_rms_norm if offset else _layers.rms_norm, epsilon)
        return _Replacement(_layer(own, ours), "rms_norm with 1 + weight" if offset else "rms_norm")
    if _recognise.is_gated_mlp(module):
        if not _recognise.is_silu(module.get_submodule("act_fn")):
            return "its activation is not SiLU"
        return _Replacement(_layer(own, _swiglu(type(module.act_fn))), "swiglu")
    return _UNKNOWN


def _layer(own: Function, ours: Function) -> Function:
    """A `forward` of one tensor. PyTorch makes the calls that a launch refuses, or says what is wrong with them."""

    @functools.wraps(own)
    def forward(module: nn.Module, *arguments: Any, **named: Any) -> Any:
        current = type(module).forward
        if _layers.is_plain_inference() and current is own and len(arguments) == 1 and not named:
            try:
                if isinstance(x := arguments[0], torch.Tensor) and (y := ours(module, x)) is not None:
                    return y
            except Error:
                pass
        return current(module, *arguments, **named)

    return forward


def _attempt(ours: Function, *arguments: Any, **named: Any) -> Any:
    try:
        return ours(*arguments, **named)
    except Error:
        return None


def _may_skip(linear: Any) -> bool:
    """Whether calling it would only run our linear."""
    return type(linear) is nn.Linear and _accelerated(linear) is nn.Linear.forward and _layers.is_unobserved(linear)


def _swiglu(silu: type[nn.Module]) -> Function:
    recognised = silu.forward

    def mlp(module: Any, x: torch.Tensor) -> Any:
        parts = module._modules
        activation, gate_proj, up_proj = parts.get("act_fn"), parts.get("gate_proj"), parts.get("up_proj")
        if type(activation) is not silu or silu.forward is not recognised or "forward" in vars(activation):
            return None
        if gate_proj is None or up_proj is None or not _layers.is_unobserved(activation):
            return None
        hidden = _layers.gate_and_up(gate_proj, up_proj, x) if _may_skip(gate_proj) and _may_skip(up_proj) else None
        if hidden is None:
            gate, up = gate_proj(x), up_proj(x)
            if (hidden := _attempt(_layers.silu_mul, gate, up)) is None:
                hidden = activation(gate) * up
        return module.down_proj(hidden)

    return mlp


class _Interface:
    """One module's view of an AttentionInterface, in which ours stands for the library's "sdpa".

    A new name would be seen by every model with that configuration, and by code that asks whether it is "sdpa".
    """

    def __init__(self, scope: dict[str, Any]) -> None:
        from transformers.integrations.sdpa_attention import sdpa_attention_forward

        self.scope, self.sdpa = scope, sdpa_attention_forward

    def attend(self, *arguments: Any, **named: Any) -> Any:
        return _attempt(_layers.attention, *arguments, **named) or self.sdpa(*arguments, **named)

    def ours_for(self, function: Function) -> Function:
        return self.attend if function is self.sdpa and _is_from_transformers(function) else function

    def get_interface(self, *arguments: Any, **named: Any) -> Function:
        return self.ours_for(self.scope[INTERFACE].get_interface(*arguments, **named))

    def __getitem__(self, name: str) -> Function:
        return self.ours_for(self.scope[INTERFACE][name])

    def __contains__(self, name: str) -> bool:
        return name in self.scope[INTERFACE]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.scope[INTERFACE], name)


def _rotary(scope: dict[str, Any]) -> Function:
    recognised = scope[ROTARY]

    def rotate(*arguments: Any, **named: Any) -> Any:
        current = scope[ROTARY]
        is_usual = current is recognised and len(arguments) == 4 and not named
        return (is_usual and _attempt(_layers.rotary, *arguments)) or current(*arguments, **named)

    return rotate


_DECODING = {"hidden_states", "position_embeddings", "attention_mask", "cache", "position_ids", "use_cache"}


def _decoding(scope: dict[str, Any], interface: _Interface, otherwise: Function) -> Function:
    """For code that `decodes_as_llama`. One launch takes a token through its three projections and the rotation."""
    rotary = scope[ROTARY]

    def forward(module: Any, *arguments: Any, **named: Any) -> Any:
        heads, parts = None, module._modules
        projections = parts.get("q_proj"), parts.get("k_proj"), parts.get("v_proj")
        if (
            named.keys() == _DECODING
            and named["use_cache"] is True
            and not (arguments or module.training or named["cache"] is None or named["position_ids"] is None)
            and scope[ROTARY] is rotary
            and all(map(_may_skip, projections))
            and interface.get_interface(module.config._attn_implementation, None) == interface.attend
        ):
            heads = _attempt(
                _layers.qkv_rotary, *projections, module.head_dim, named["hidden_states"], *named["position_embeddings"]
            )
        if heads is None:
            return otherwise(module, *arguments, **named)
        others = {"position_ids": named["position_ids"], "use_cache": True}
        keys, values = named["cache"].update(heads[1], heads[2], module.layer_idx, kwargs=others)
        out, weights = interface.attend(module, heads[0], keys, values, named["attention_mask"], 0.0, module.scaling)
        return module.o_proj(out.reshape(1, 1, -1)), weights

    return forward


def _has_only_usual_decorators(function: Function) -> bool:
    inner = getattr(function, "__wrapped__", None)
    return _home(function).startswith(("transformers.", "kernels.")) and (
        inner is None or _has_only_usual_decorators(inner)
    )


def _attention(module: nn.Module, own: Function) -> _Replacement | str:
    """The module's own code still runs, with its projections, norms and cache. Two functions that it calls change."""
    code = inspect.unwrap(own)
    scope, values, parts = code.__globals__, dict[str, Any](), []
    rotary = scope.get(ROTARY)
    if ROTARY in code.__code__.co_names and _is_from_transformers(rotary) and _recognise.is_rotary(rotary):
        values[ROTARY] = _rotary(scope)
        parts.append("rope")
    values[INTERFACE] = _Interface(scope)
    implementation = getattr(getattr(module, "config", None), "_attn_implementation", None)
    objection = f'its attention implementation is "{implementation}", not "sdpa"'
    if implementation == "sdpa":
        parts.append("attention")
    elif not parts:
        return objection
    ours = with_globals(own, values)
    if ours is None:
        return "its forward has a decorator that is not understood"
    if ROTARY in values and _has_only_usual_decorators(own) and _recognise.decodes_as_llama(code):
        ours = _decoding(scope, values[INTERFACE], ours)

    @functools.wraps(own)
    def forward(module: nn.Module, *arguments: Any, **named: Any) -> Any:
        current = type(module).forward
        return (ours if _layers.is_plain_inference() and current is own else current)(module, *arguments, **named)

    return _Replacement(forward, " and ".join(parts) + ("" if implementation == "sdpa" else f" only: {objection}"))
