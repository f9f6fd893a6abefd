"""The operators that have gradients. Each formula only makes views, and leaves the arithmetic to a kernel."""

import math
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor

from kernwright import _gradient_kernels as kernels
from kernwright._autograd import Gradient
from kernwright._kernel import Kernel
from kernwright._torch import torch_op


def _operator(name: str, kernel: Kernel, *like: int) -> Callable[..., Any]:
    """Its results are like the arguments at those places."""

    def outputs(*arguments: Any) -> Any:
        made = tuple(torch.empty_like(arguments[place]) for place in like)
        return made[0] if len(made) == 1 else made

    return torch_op(f"kernwright::_{name}_backward", kernel, outputs)


_rms_norm_backward = _operator("rms_norm", kernels.rms_norm_backward, 0, 1, 1)
_swiglu_backward = _operator("swiglu", kernels.swiglu_backward, 0)
_rope_backward = _operator("rope", kernels.rope_backward, 0)
_attention_backward = _operator("attention", kernels.attention_backward, 0, 1, 2)


def _rows(tensor: Tensor) -> Tensor:
    return tensor.unsqueeze(0).flatten(0, -2)


def _add_rms_norm(
    x: Tensor, gamma: Tensor, rstd: Tensor, grad_y: Tensor, grad_rstd: Tensor, grad_x: Tensor | None
) -> dict[str, Tensor]:
    of_x, of_gamma, of_beta = _rms_norm_backward(
        _rows(x), gamma, _rows(rstd), _rows(grad_y), _rows(grad_rstd), None if grad_x is None else _rows(grad_x)
    )
    of_x = of_x.reshape(x.shape)
    return {"x1": of_x, "x2": of_x, "gamma": of_gamma, "beta": of_beta}


def _rms_norm(x: Tensor, gamma: Tensor, rstd: Tensor, grad_y: Tensor, grad_rstd: Tensor) -> dict[str, Tensor]:
    found = _add_rms_norm(x, gamma, rstd, grad_y, grad_rstd, None)
    return {"x": found["x1"], "gamma": found["gamma"]}


def _swiglu(x: Tensor, grad_y: Tensor, dim: int = -1) -> dict[str, Tensor]:
    rows, width = math.prod(grad_y.shape[:dim]), math.prod(grad_y.shape[dim:])
    return {"x": _swiglu_backward(x.reshape(rows, 2, width), grad_y.reshape(rows, width)).reshape(x.shape)}


def _rope(
    table: Tensor, positions: Tensor, grad_q: Tensor, grad_k: Tensor, is_neox_style: bool = True
) -> dict[str, Tensor]:
    return {
        name: _rope_backward(each, table, positions, is_neox_style) for name, each in (("q", grad_q), ("k", grad_k))
    }


def _linear(x: Tensor, weight: Tensor, grad_y: Tensor, needed: Collection[str]) -> dict[str, Tensor]:
    found = {}
    if "x" in needed:
        found["x"] = torch.ops.kernwright.linear(grad_y, weight.T)
    if "weight" in needed:
        found["weight"] = torch.ops.kernwright.linear(_rows(grad_y).T, _rows(x).T)
    return found


def _as_bnsd(tensor: Tensor, layout: str, heads: int) -> Tensor:
    if layout == "BSH":
        return tensor.unflatten(2, (heads, tensor.shape[2] // heads)).transpose(1, 2)
    return tensor.permute([layout.index(axis) for axis in "BNSD"])


def _from_bnsd(tensor: Tensor, layout: str) -> Tensor:
    if layout == "BSH":
        return tensor.transpose(1, 2).flatten(2)
    return tensor.permute(["BNSD".index(axis) for axis in layout])


_UNLIMITED = 2**31 - 1


def _fused_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_out: Tensor,
    grad_attention_out: Tensor,
    grad_softmax_lse: Tensor,
    atten_mask: Tensor | None = None,
    num_heads: int = 0,
    num_key_value_heads: int = 0,
    scale: float = 1.0,
    input_layout: str = "BSH",
    sparse_mode: int = 0,
    pre_tokens: int = _UNLIMITED,
    next_tokens: int = _UNLIMITED,
    softmax_lse_flag: bool = False,
) -> dict[str, Tensor]:
    layout, _, out_layout = input_layout.upper().partition("_")
    # In modes 2 to 4, a mask may be Ascend's template.
    if layout not in ("BSH", "BSND", "BNSD") or sparse_mode not in (range(5) if atten_mask is None else (0, 1)):
        return {}
    q = _as_bnsd(query, layout, num_heads)
    k, v = (_as_bnsd(each, layout, num_key_value_heads or num_heads) for each in (key, value))
    out, grad_out = (_as_bnsd(each, out_layout or layout, q.shape[1]) for each in (attention_out, grad_attention_out))

    if sparse_mode == 1 or (sparse_mode == 0 and atten_mask is None):
        pre_tokens = next_tokens = _UNLIMITED
    before = max(min(pre_tokens, _UNLIMITED), -_UNLIMITED)
    after = max(min(next_tokens, 0 if sparse_mode in (2, 3) else _UNLIMITED), -_UNLIMITED)
    diagonal = k.shape[2] - q.shape[2] if sparse_mode in (3, 4) else 0
    if atten_mask is not None:
        atten_mask = atten_mask.unsqueeze(1) if atten_mask.ndim == 3 else atten_mask
        atten_mask = atten_mask.expand(*q.shape[:3], k.shape[2])
    grad_lse = grad_softmax_lse if softmax_lse_flag else None
    found = _attention_backward(
        q, k, v, atten_mask, out, grad_out, grad_lse, scale, diagonal - before, diagonal + after
    )
    return {name: _from_bnsd(each, layout) for name, each in zip(("query", "key", "value"), found, strict=True)}


GRADIENTS = {
    "rms_norm": Gradient(_rms_norm, ignores=["epsilon"]),
    "add_rms_norm": Gradient(_add_rms_norm, ignores=["x1", "x2", "beta", "epsilon"]),
    "swiglu": Gradient(_swiglu),
    "rope": Gradient(_rope, ignores=["q", "k", "rope_dim"]),
    "linear": Gradient(_linear),
    "fused_attention": Gradient(_fused_attention, ignores=["block_size", "inner_precise"]),
}
