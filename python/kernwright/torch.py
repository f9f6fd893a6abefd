"""Importing this registers each operator of kw.ops with PyTorch, as torch.ops.kernwright.NAME."""

from kernwright import _torch_ops as _torch_ops
