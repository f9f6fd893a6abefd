"""Mistakes in sums, products, softmax and rounding, planted wherever a form calls PyTorch for one of those."""

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

PARTS = 8


class Replacing(TorchFunctionMode):
    """A replacement gives None where it has nothing to change. `struck` says whether one ever had."""

    def __init__(self, **replacements):
        super().__init__()
        self.replacements, self.struck = replacements, False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        replacement = self.replacements.get(function.__name__.strip("_"))
        result = replacement(*args, **kwargs or {}) if replacement else None
        self.struck |= result is not None
        return function(*args, **kwargs or {}) if result is None else result


def products(change):
    def multiply(a, b):
        return change(a, b) if a.shape[-1] > 1 else None

    return Replacing(
        matmul=multiply,
        bmm=multiply,
        linear=lambda x, weight: multiply(x, weight.mT),
        int_mm=lambda a, b: None if (y := multiply(a, b)) is None else y.int(),
        einsum=lambda _, rows, weights: multiply(rows[..., None, :], weights.mT[:, None, :, None]).squeeze((-1, -2)),
    )


def product(a, b):
    return a @ b if a.is_floating_point() else (a.double() @ b.double()).long()


def running(parts, narrow):
    """The sums so far, each rounded."""
    sums = [0]
    for part in parts:
        total = sums[-1] + part
        sums.append(total.to(narrow if total.is_floating_point() else torch.int16).to(total.dtype))
    return sums[1:]


def sums(change):
    """`change` sums the last axis."""

    def add_up(x, axes, keepdim=False, divides=False):
        axes = [axis % x.ndim for axis in (axes if isinstance(axes, tuple) else (axes,))]
        lines = x.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes))
        if lines.shape[-1] < 3:
            return None
        total = change(lines) / lines.shape[-1] if divides else change(lines)
        return total.reshape(x.sum(axes, keepdim=keepdim).shape)

    def softmax(x, axis):
        powers = (x - x.amax(axis, keepdim=True)).exp()
        return None if (total := add_up(powers, axis, True)) is None else powers / total

    return Replacing(sum=add_up, mean=lambda *args, **more: add_up(*args, **more, divides=True), softmax=softmax)


def mistakes_of_arithmetic(narrow):
    def narrow_product(a, b):
        parts = zip(a.chunk(PARTS, -1), b.chunk(PARTS, -2), strict=True)
        return running((product(*pair) for pair in parts), narrow)[-1]

    def narrow_scan(x, axis):
        parts = x.chunk(PARTS, axis)
        carries = [0, *running((part.sum(axis, keepdim=True) for part in parts), narrow)]
        return torch.cat([carry + part.cumsum(axis) for carry, part in zip(carries, parts, strict=False)], axis)

    def tf32(x):
        return (x.contiguous().view(torch.int32) & -(1 << 13)).view(torch.float32)

    def all_but_last(function):
        return lambda x, axis, **more: function(x.narrow(axis, 0, x.shape[axis] - 1), axis, **more)

    return {
        "a product loses its last k": products(lambda a, b: product(a[..., :-1], b[..., :-1, :])),
        "a product loses its first k": products(lambda a, b: product(a[..., 1:], b[..., 1:, :])),
        "a product accumulates in 16 bits": products(narrow_product),
        "a product's operands are cut to TF32": products(
            lambda a, b: tf32(a) @ tf32(b) if narrow is torch.bfloat16 and a.is_floating_point() else None
        ),
        "a sum loses its last term": sums(lambda lines: lines[..., :-1].sum(-1)),
        "a sum accumulates in 16 bits": sums(lambda x: running((y.sum(-1) for y in x.chunk(PARTS, -1)), narrow)[-1]),
        "a scan carries 16 bits": Replacing(cumsum=narrow_scan),
        "a scan forgets its carry": Replacing(
            cumsum=lambda x, axis: torch.cat([part.cumsum(axis) for part in x.chunk(2, axis)], axis)
        ),
        "argmax misses the last element": Replacing(argmax=all_but_last(torch.argmax)),
        "softmax does not subtract the maximum": Replacing(
            softmax=lambda x, axis: x.exp() / x.exp().sum(axis, keepdim=True)
        ),
        "softmax's maximum starts at 0": Replacing(
            softmax=lambda x, axis: (y := (x - x.amax(axis, True).relu()).exp()) / y.sum(axis, keepdim=True)
        ),
        "sigmoid is e^x / (1 + e^x)": Replacing(
            sigmoid=lambda x: x.exp() / (1 + x.exp()), silu=lambda x, **_: x * x.exp() / (1 + x.exp())
        ),
        "GELU for SiLU": Replacing(silu=lambda x, **_: functional.gelu(x)),
        "codes are rounded down": Replacing(round=torch.floor),
        "codes are truncated": Replacing(round=torch.trunc),
        "codes are rounded twice": Replacing(round=lambda x: x.bfloat16().float().round()),
    }
