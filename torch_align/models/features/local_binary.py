"""Local binary features (LBF), as in Ren et al., "Face alignment at 3000 FPS", 2014."""

import torch
from torch import Tensor

from torch_align.models.features.base import Features
from torch_align.models.part import check_range
from torch_align.models.registry import register
from torch_align.ops import Pyramid
from torch_align.ops.trees import walk


@register
class LocalBinary(Features):
    """Which leaves the pixels around each point reach in that point's own forest.

    `ClosedFormFit` grows the forests, and then solves one R over all of their leaves.

    Args:
        window: The side of each point's patch, in reference-face pixels.
        trees: In each point's forest.
        depth: The tests from a root to a leaf.
        samples: Along each side of a patch; a test compares two of them.

    Attributes:
        pairs, thresholds: As a `Forest`'s, a point after another, over all of `pixels`.
    """

    differentiable = False
    pairs: Tensor
    thresholds: Tensor

    def __init__(self, window: float, trees: int = 6, depth: int = 4, samples: int = 12) -> None:
        super().__init__(window, samples)
        check_range("trees", trees, 1)
        check_range("depth", depth, 1, 8)
        check_range("samples", samples, 2, 64)
        self.trees, self.depth = trees, depth

    def build(self, landmarks: int, reference_size: float) -> None:
        size = (landmarks * self.trees, 2**self.depth - 1)
        self.length = size[0] * 2**self.depth
        self.register_buffer("pairs", torch.zeros(*size, 2, dtype=torch.int32))
        self.register_buffer("thresholds", torch.zeros(size))

    def pixels(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor) -> Tensor:
        """(B, L, samples²) whole numbers from 0 to 255."""
        return (255 * self.patches(pyramid, shapes, reference)).round().flatten(2)

    def forward(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor) -> Tensor:
        values = self.pixels(pyramid, shapes, reference).flatten(1)
        leaves = walk(values, self.pairs, self.thresholds)
        return values.new_zeros(values.shape[0], self.length).scatter(1, leaves, 1.0)
