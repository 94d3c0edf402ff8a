"""The linear map R from features to a step."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from torch_align.models.features.base import Features
from torch_align.models.part import check_range
from torch_align.models.registry import register
from torch_align.models.regressors.base import Regressor
from torch_align.ops.plans import KernelArguments, regressor_arguments


@register
class Linear(Regressor):
    """The linear map R, sized by the cascade that it joins. It starts at zero.

    Args:
        rank: Keep R as `basis @ weight` with this many rows in `weight`. Reading the weights is
            a large part of a stage's time, and the steps that matter span few directions.

    Attributes:
        weight: (rank or 2 L, D)
        basis: (2 L, rank) orthonormal directions of the step; empty at full rank.
        bias: (2 L,)
        memory: Statistics of the features that it has learned from, for updates.

    Examples:
        >>> from torch_align import HOG, Cascade, Stage
        >>> cascade = Cascade("five", [Stage(HOG(window=100), Linear(rank=4))])
        >>> cascade.stages[0].regressor.basis.shape
        torch.Size([10, 4])
    """

    is_linear = True
    basis: Tensor

    def __init__(self, rank: int | None = None) -> None:
        super().__init__()
        check_range("rank", 1 if rank is None else rank, 1)
        self.rank = rank

    def build(self, features: Features) -> None:
        self.allocate(features.length, 2 * features.landmarks)

    def allocate(self, inputs: int, outputs: int) -> None:
        """Make the weights."""
        rows = min(self.rank or outputs, outputs)
        self.weight = nn.Parameter(torch.zeros(rows, inputs))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.register_buffer("basis", torch.eye(outputs, rows if rows < outputs else 0))

    def forward(self, features: Tensor) -> Tensor:
        """(B, D) to (B, 2 L)."""
        step = linear(features, self.weight)
        return (linear(step, self.basis) if self.basis.numel() else step) + self.bias

    @property
    def output_layer(self) -> "Linear":
        return self

    def embed(self, features: Tensor) -> Tensor:
        return features

    def kernel_arguments(self) -> KernelArguments:
        return regressor_arguments((self.weight, self.basis, self.bias))

    def extra_repr(self) -> str:
        return f"rank={self.rank}"
