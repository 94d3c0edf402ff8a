"""When an operator's gradient comes from a kernel, and when from its definition."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_align.ops._numba import kernels_apply
from torch_align.tracing import is_traced


def gradient_kernels_apply(*tensors: Tensor) -> bool:
    """Whether kernels may do the work, if they also give the gradients."""
    if is_traced():  # Which the change of mode would be part of.
        return False
    with torch.no_grad():
        return kernels_apply(*tensors)


def defined_gradients(
    definition: Callable[..., Tensor], arguments: Sequence[Any], needs: Sequence[bool], pull: Tensor
) -> tuple[Tensor | None, ...]:
    """For a backward pass that is itself differentiated: the gradients of those that need one."""
    # Views, or an argument would also get the gradient of another that follows from it.
    own = [a.view_as(a) if need else a for a, need in zip(arguments, needs, strict=True)]
    wanted = [each for each, need in zip(own, needs, strict=True) if need]
    found = iter(torch.autograd.grad(definition(*own), wanted, pull, create_graph=True))
    return tuple(next(found) if need else None for need in needs)
