"""A cascade as NumPy views for the kernels.

For one face, PyTorch's cost per call would be half of the time, so the views are kept between
calls. They share the weights' memory and see every change in place; a tensor or module that is
replaced is noticed by its address.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from torch_align.images import Array
from torch_align.models.features import HOG
from torch_align.models.regressors import Linear
from torch_align.models.stage import Stage
from torch_align.ops import Coverage, Pyramid, kernels
from torch_align.ops.backend import kernels_apply

if TYPE_CHECKING:
    from torch_align.models.cascade import Cascade


class KernelPlan(NamedTuple):
    tensors: list[Tensor]
    coverage: Coverage
    reference: Array
    mean_shape: Array
    stages: list[tuple[Any, Any]]

    def refine(self, pyramid: Pyramid, start: Array, stages: int | None = None) -> list[Array]:
        """As `Cascade.refine`."""
        pixels, levels, shapes = pyramid.pixels.numpy(force=True), pyramid.levels.numpy(), [start]
        for hog, linear in self.stages[:stages]:
            shapes.append(
                kernels.linear_stage(pixels, levels, shapes[-1], self.reference, hog, linear)
            )
        return shapes


class PlanCache:
    """Holds one cascade's plan. A copy of it starts empty."""

    def __init__(self) -> None:
        self._entry: tuple[list[Any], KernelPlan | None] = ([], None)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def get(self, cascade: "Cascade", *inputs: Tensor) -> KernelPlan | None:
        """The plan, or None if PyTorch has to do the work."""
        if not kernels_apply(*inputs):
            return None
        key, (known_key, plan) = _identity(cascade), self._entry
        if key is None:
            return None
        if key != known_key:
            plan = _make_plan(cascade)
            self._entry = key, plan
        if plan and torch.is_grad_enabled() and any(t.requires_grad for t in plan.tensors):
            return None
        return plan


def _identity(cascade: Any) -> list[Any] | None:
    """What the plan was made from; None if a subclass, hook or transform may change the result."""
    # nn.Module's own dictionaries: its attribute look-up is twenty times slower.
    tensors = [*cascade._buffers.values()]
    key: list[Any] = [cascade.margin]
    for stage in cascade._modules["stages"]._modules.values():
        modules = (stage, *stage._modules.values())
        if tuple(map(type, modules)) != (Stage, HOG, Linear):
            return None
        for module in modules:
            if module._forward_hooks or module._forward_pre_hooks:
                return None
        _, features, regressor = modules
        key += (features, features.window)
        tensors += (*regressor._parameters.values(), regressor._buffers["basis"])
    try:
        return [*key, *map(id, tensors), *map(Tensor.data_ptr, tensors)]
    except RuntimeError:  # torch.func's tensors have no memory.
        return None


def _make_plan(cascade: "Cascade") -> KernelPlan | None:
    tensors = [*cascade.parameters(), *cascade.buffers()]
    with torch.no_grad():
        if not kernels_apply(*(tensor for tensor in tensors if tensor.is_floating_point())):
            return None
    if not cascade.reference.shape == cascade.mean_shape.shape == (len(cascade.scheme), 2):
        raise ValueError(f"the reference face and the start must have {len(cascade.scheme)} points")
    outputs = cascade.reference.numel()
    for stage in cascade.stages:
        stage.regressor.check_sizes(stage.features.length, outputs)
    stages = [
        (s.features.kernel_arguments(), s.regressor.kernel_arguments()) for s in cascade.stages
    ]
    reference, mean_shape = (
        cascade.reference.numpy(force=True),
        cascade.mean_shape.numpy(force=True),
    )
    return KernelPlan(tensors, cascade.coverage, reference, mean_shape, stages)
