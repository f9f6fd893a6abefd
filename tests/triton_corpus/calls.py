"""How a call of a package is described, run and compared with its reference."""

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_leaves, tree_map


@dataclass
class Made:
    """A tensor that is made when the call is run, from its seed."""

    make: Callable
    differentiable: bool = True

    def then(self, change):
        return Made(lambda: change(self.make()), self.differentiable)

    @property
    def fixed(self):
        return Made(self.make, False)


def normal(*shape, scale=1.0):
    return Made(lambda: torch.randn(shape) * scale)


def unit(*shape):
    return normal(*shape).then(lambda x: torch.nn.functional.normalize(x, dim=-1))


def fraction(*shape):
    return normal(*shape).then(torch.sigmoid)


def decay(*shape):
    return normal(*shape).then(lambda x: torch.nn.functional.logsigmoid(x) / 8)


def integers(end, *shape, dtype=torch.int64):
    return Made(lambda: torch.randint(end, shape, dtype=dtype))


def given(values, dtype=torch.int32):
    return Made(lambda: torch.tensor(values, dtype=dtype), False)


def found(function):
    """A function may be given as "module:name", since importing all modules takes long."""
    if not isinstance(function, str):
        return function
    module, name = function.split(":")
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))


class Call:
    """`reference` takes the same arguments. Without one, the same call in Triton's interpreter is the reference."""

    def __init__(self, function, *positional, reference=None, backward=True, tolerance=2e-4, in_place=False, **named):
        self.function, self.reference, self.arguments = function, reference, (positional, named)
        self.backward, self.tolerance, self.in_place = backward, tolerance, in_place

    def results(self, function):
        """What it returns, then its arguments if it works in place, then the gradients."""
        torch.manual_seed(0)
        leaves = []

        def make(argument):
            if not isinstance(argument, Made):
                return argument
            tensor = argument.make()
            if not (self.backward and argument.differentiable and tensor.is_floating_point()):
                return tensor
            leaves.append(tensor.requires_grad_())
            return tensor.clone()  # some kernels overwrite their inputs

        positional, named = tree_map(make, self.arguments)
        returned = found(function)(*positional, **named)
        outputs = [it for it in tree_leaves([returned, positional if self.in_place else []]) if torch.is_tensor(it)]
        results = [output.detach().clone() for output in outputs]
        if ends := [output for output in outputs if output.requires_grad]:
            torch.manual_seed(1)
            torch.autograd.backward(ends, [torch.randn(end.shape).to(end.dtype) for end in ends])
            results += [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]
        return results

    def difference(self, results, expected):
        """None if they agree. Errors are measured against each tensor's largest finite value."""
        if not expected or [it.shape for it in results] != [it.shape for it in expected]:
            return f"the shapes are {[list(it.shape) for it in results]}, not {[list(it.shape) for it in expected]}"
        for position, (result, wanted) in enumerate(zip(results, expected, strict=True)):
            is_exact = not wanted.is_floating_point()
            result, wanted = result.double(), wanted.double()
            if wanted.isnan().any():
                return f"the reference has a NaN in result {position}"
            largest = float(wanted.nan_to_num(0, 0, 0).abs().max()) if wanted.numel() else 0
            if not torch.allclose(result, wanted, rtol=0, atol=0 if is_exact else self.tolerance * largest + 1e-6):
                error = float((result - wanted).abs()[result != wanted].max())
                return f"result {position} differs by {error:.3g}, and its largest value is {largest:.3g}"
        return None
