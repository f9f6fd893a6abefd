"""torch.compile as a fair peer."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._inductor.cpu_vec_isa import pick_vec_isa

from bench.ours import Launch


@functools.cache
def _require_vectors() -> None:
    # conda-forge's PyTorch keeps SLEEF apart. Without it, the test for vector instructions fails and says nothing.
    sleef = Path(sys.base_prefix, "lib/libsleef.so")
    if sleef.exists():
        ctypes.CDLL(str(sleef), ctypes.RTLD_GLOBAL)
    with mock.patch.dict(os.environ, {"LD_PRELOAD": str(sleef)} if sleef.exists() else {}):
        if not pick_vec_isa():
            raise RuntimeError("torch.compile would give scalar code here, so it is no fair peer")


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    _require_vectors()
    result: Callable[..., Any] = torch.compile(function, dynamic=False)
    return result


def eager_and_compiled(
    function: Callable[..., Any], inputs: Sequence[Sequence[torch.Tensor]]
) -> dict[str, list[Launch]]:
    forms = {"eager": function, "torch.compile": compiled(function)}
    return {name: [functools.partial(form, *tensors) for tensors in inputs] for name, form in forms.items()}
