"""Numba kernels for the CPU. Only `ops` calls them, and only where `kernels_apply` allows."""

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from torch_align.arrays import Array
from torch_align.tracing import is_traced


def kernels_apply(*tensors: Tensor) -> bool:
    """Whether all are float32 on the CPU, and nothing needs to see the computation."""
    if is_traced():
        return False
    differentiating = torch.is_grad_enabled()
    for tensor in tensors:
        if not tensor.is_cpu or tensor.dtype != torch.float32:
            return False
        if (differentiating and tensor.requires_grad) or unpack_dual(tensor).tangent is not None:
            return False
    return True


def as_arrays(*tensors: Tensor) -> tuple[Array, ...]:
    """Arrays that share the tensors' memory."""
    return tuple(tensor.numpy(force=True) for tensor in tensors)
