"""Telling when code is recorded or transformed, and not simply run."""

import torch


def is_traced() -> bool:
    """Whether tensors' values are out of sight: in a compilation, an export or `torch.func`."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
    )
