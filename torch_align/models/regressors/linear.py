"""Regressors: from a stage's features to a step in the reference frame."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from torch_align.models.regressors.memory import Memory


class Linear(nn.Module):
    """The linear map R, sized by the cascade that it joins. It starts at zero.

    Args:
        rank: Keep R as `basis @ weight` with this many rows in `weight`. Reading the weights is
            a large part of a stage's time, and the steps that matter span few directions.

    Attributes:
        weight: (rank or 2 L, D)
        basis: (2 L, rank) orthonormal directions of the step; empty at full rank.
        bias: (2 L,)
        memory: Statistics of the features that it has learned from, for updates.
    """

    basis: Tensor

    def __init__(self, rank: int | None = None) -> None:
        super().__init__()
        if rank is not None and rank < 1:
            raise ValueError(f"rank must be at least 1, not {rank}")
        self.rank = rank

    def join(self, features: Any) -> None:
        """Take the sizes of a stage's features."""
        self.build(features.length, 2 * features.landmarks)
        self.memory = Memory(features.length)

    def build(self, inputs: int, outputs: int) -> None:
        """Make the weights."""
        rows = min(self.rank or outputs, outputs)
        self.weight = nn.Parameter(torch.zeros(rows, inputs))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.register_buffer("basis", torch.eye(outputs, rows if rows < outputs else 0))

    def forward(self, features: Tensor) -> Tensor:
        """(B, D) to (B, 2 L)."""
        step = linear(features, self.weight)
        return (linear(step, self.basis) if self.basis.numel() else step) + self.bias

    def config(self) -> dict[str, Any]:
        return {"rank": self.rank}

    def extra_repr(self) -> str:
        return f"rank={self.rank}"
