"""The layers that kw.accelerate puts in. Each gives None for a call that it leaves to the model's own code.

They read a module's weights and settings at every call, and keep nothing.
"""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.nn.modules import module as every_module
from torch.overrides import has_torch_function

from kernwright import _layer_kernels as kernels, ops

FLOATS = (torch.bfloat16, torch.float16, torch.float32)
# What models pass to every kind of attention, and PyTorch's does not use.
UNUSED_BY_SDPA = frozenset(
    ["position_ids", "use_cache", "cache_position", "sliding_window", "output_hidden_states", "output_router_logits"]
)


def is_plain_inference() -> bool:
    return not (is_compiling() or torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))


def _are_plain(*tensors: Tensor) -> bool:
    """Of one type. A launch itself refuses tensors whose memory is not their values."""
    if has_torch_function(tensors):
        return False
    dtype = tensors[0].dtype
    for each in tensors:
        if each.dtype is not dtype or not each.is_cpu:
            return False
    return dtype in FLOATS


def _weights(linear: Any) -> tuple[Tensor, Tensor | None]:
    """Module.__getattr__ is slow, and is needed only where pruning or the like has taken a parameter away."""
    try:
        return linear._parameters["weight"], linear._parameters["bias"]
    except KeyError:
        return linear.weight, linear.bias


def _with_bias(x: Tensor, weight: Tensor, bias: Tensor, trans_b: bool) -> Any:
    if not _are_plain(x, weight, bias) or x.ndim < 2 or weight.ndim != 2 or bias.ndim != 1:
        return None
    y = ops.matmul(x.flatten(0, -2), weight, bias, trans_b=trans_b)
    return y.view(*x.shape[:-1], y.shape[1])


def linear(module: Any, x: Tensor) -> Any:
    weight, bias = _weights(module)
    if bias is not None:
        return _with_bias(x, weight, bias, True)
    return ops.linear(x, weight) if _are_plain(x, weight) else None


def transposed_linear(module: Any, x: Tensor) -> Any:
    return _with_bias(x, module.weight, module.bias, False)


def rms_norm(epsilon: str, module: Any, x: Tensor) -> Any:
    weight = module.weight
    return ops.rms_norm(x, weight, epsilon=getattr(module, epsilon))[0] if _are_plain(x, weight) else None


def offset_rms_norm(epsilon: str, module: Any, x: Tensor) -> Any:
    weight = module.weight
    if not _are_plain(x, weight) or x.ndim < 2 or x.shape[-1:] != weight.shape or x.numel() == 0:
        return None
    y = x.new_empty(x.shape)
    kernels.offset_rms_norm(x.flatten(0, -2), weight, y.flatten(0, -2), getattr(module, epsilon))
    return y


def is_unobserved(module: Any) -> bool:
    """Whether nothing would miss a call of it."""
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or every_module._global_forward_hooks
        or every_module._global_forward_pre_hooks
    )


def silu_mul(gate: Tensor, up: Tensor) -> Any:
    if not _are_plain(gate, up) or gate.shape != up.shape or gate.ndim not in (2, 3):
        return None
    y = torch.empty_like(gate)
    kernels.silu_mul(*((gate, up, y) if gate.ndim == 3 else (gate[None], up[None], y[None])))
    return y


def _for_one_token(x: Tensor, *linears: Any) -> list[Any] | None:
    """The weight and the bias of each, for one fused launch. In decoding, separate ones take too long to start."""
    shape, found, biases = x.shape, list[Any](), []
    if len(shape) != 3 or shape[0] != 1 or shape[1] != 1:
        return None
    for each in linears:
        weight, bias = _weights(each)
        sizes = weight.shape
        if len(sizes) != 2 or sizes[1] != shape[2] or (bias is not None and bias.shape != sizes[:1]):
            return None
        found += (weight, bias)
        if bias is not None:
            biases.append(bias)
    return found if _are_plain(x, *found[::2], *biases) else None


def gate_and_up(gate: Any, up: Any, x: Tensor) -> Any:
    weights = _for_one_token(x, gate, up)
    if weights is None or weights[2].shape[0] != (width := weights[0].shape[0]):
        return None
    y = x.new_empty((1, 1, width))
    kernels.gate_and_up(x, *weights, y)
    return y


def qkv_rotary(q: Any, k: Any, v: Any, width: int, x: Tensor, cos: Tensor, sin: Tensor) -> Any:
    weights = _for_one_token(x, q, k, v)
    if weights is None or width % 2 or not cos.shape == sin.shape == (1, 1, width) or not _are_plain(x, cos, sin):
        return None
    rows = [weight.shape[0] for weight in weights[::2]]
    counts = [each // width for each in rows]
    if sum(counts) * width != sum(rows):
        return None
    heads = x.new_empty((1, sum(counts), 1, width))
    kernels.qkv_rotary(x, *weights, cos, sin, heads)
    return heads.split_with_sizes(counts, 1)


def rotary(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> Any:
    if not _are_plain(q, k, cos, sin) or q.ndim != 4 or k.ndim != 4:
        return None
    (batch, _, length, width), (key_batch, _, key_length, key_width), angles = q.shape, k.shape, cos.shape
    if (key_batch, key_length, key_width) != (batch, length, width) or width % 2 or sin.shape != angles:
        return None
    if angles != (1, length, width) and angles != (batch, length, width):
        return None
    rotated = torch.empty_like(q), torch.empty_like(k)
    kernels.rotary(q, k, cos, sin, *rotated)
    return rotated


def attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **others: Any,
) -> Any:
    """With the arguments and the meaning of the "sdpa" entry of AttentionInterface."""
    if dropout or not _are_plain(query, key, value) or query.ndim != 4 or key.ndim != 4 or query.numel() == 0:
        return None
    for name in others.keys() - UNUSED_BY_SDPA:
        if others[name] is not None and others[name] is not False:
            return None
    if attention_mask is None:
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        hidden, mode = None, 2 if is_causal and query.shape[2] > 1 else 0
    elif attention_mask.dtype is torch.bool and attention_mask.ndim == 4:
        hidden, mode = ~attention_mask, 1
    else:
        return None
    out = ops.fused_attention(
        query,
        key,
        value,
        hidden,
        num_key_value_heads=key.shape[1],
        scale=query.shape[3] ** -0.5 if scaling is None else scaling,
        input_layout="BNSD_BSND",
        sparse_mode=mode,
    )
    return out, None
