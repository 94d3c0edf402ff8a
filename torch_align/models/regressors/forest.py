"""Regression trees over pixel differences, as in Kazemi and Sullivan, 2014."""

import torch
from torch import Tensor, nn

from torch_align.models.features.base import Features
from torch_align.models.features.pixels import Pixels
from torch_align.models.part import check_range
from torch_align.models.registry import register
from torch_align.models.regressors.base import Regressor
from torch_align.ops import as_arrays
from torch_align.ops.plans import KernelArguments
from torch_align.ops.trees import walk

MAX_DEPTH = 15


@register
class Forest(Regressor):
    """Full binary trees that test the difference of two pixels. Their leaves sum to the step.

    Args:
        trees: How many.
        depth: The tests from a root to a leaf.
        quantised: Keep the leaves in 8 bits, which is faster and a quarter of the size. They are
            rounded as they are grown, so later trees make up for it.

    Attributes:
        pairs: (trees, splits, 2) the two pixels of each split, breadth first.
        thresholds: (trees, splits) a greater difference goes to the first child.
        leaves: (trees, splits + 1, 2 L) steps, in multiples of `unit`.
        unit: (1,) in box units.
    """

    updatable = differentiable = False
    pairs: Tensor
    thresholds: Tensor
    leaves: Tensor
    unit: Tensor

    def __init__(self, trees: int = 500, depth: int = 4, quantised: bool = True) -> None:
        super().__init__()
        check_range("trees", trees, 1)
        check_range("depth", depth, 1, MAX_DEPTH)
        self.trees, self.depth, self.quantised = trees, depth, quantised

    def build(self, features: Features) -> None:
        if not isinstance(features, Pixels):
            raise TypeError(f"a Forest reads Pixels, not {type(features).__name__}")
        splits, dtype = 2**self.depth - 1, torch.int8 if self.quantised else torch.float32
        leaves = torch.zeros(self.trees, splits + 1, 2 * features.landmarks, dtype=dtype)
        self.register_buffer("pairs", torch.zeros(self.trees, splits, 2, dtype=torch.int16))
        self.register_buffer("thresholds", torch.zeros(self.trees, splits))
        self.register_buffer("leaves", leaves)
        self.register_buffer("unit", torch.ones(1))

    def forward(self, values: Tensor) -> Tensor:
        """(B, pixels) to (B, 2 L)."""
        chosen = walk(values, self.pairs, self.thresholds)
        leaves = self.leaves.flatten(0, 1).to(values)
        return nn.functional.embedding_bag(chosen, leaves, mode="sum") * self.unit

    def kernel_arguments(self) -> KernelArguments:
        return as_arrays(self.pairs, self.thresholds, self.leaves.flatten(0, 1), self.unit)
