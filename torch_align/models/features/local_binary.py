"""Local binary features (LBF), as in Ren et al., "Face alignment at 3000 FPS", 2014."""

from typing import Any

import torch
from torch import Tensor

from torch_align.models.features.hog import Features
from torch_align.models.features.patches import check_patch
from torch_align.models.regressors.forest import walk
from torch_align.ops import Pyramid, sample_patches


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

    pairs: Tensor
    thresholds: Tensor

    def __init__(self, window: float, trees: int = 6, depth: int = 4, samples: int = 12) -> None:
        super().__init__()
        check_patch(window, samples)
        if trees < 1 or not 1 <= depth <= 8 or samples > 64:
            raise ValueError("need a tree, a depth from 1 to 8, and at most 64 samples")
        self.window, self.trees, self.depth, self.samples = float(window), trees, depth, samples

    def build(self, landmarks: int, reference_size: float) -> None:
        """Join a cascade."""
        size = (landmarks * self.trees, 2**self.depth - 1)
        self.landmarks, self.length = landmarks, size[0] * 2**self.depth
        self.register_buffer("pairs", torch.zeros(*size, 2, dtype=torch.int32))
        self.register_buffer("thresholds", torch.zeros(size))

    def pixels(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor) -> Tensor:
        """(B, L, samples²) whole numbers from 0 to 255."""
        step = self.frame(pyramid, shapes, reference).inverse().axis * self.step
        return (255 * sample_patches(pyramid, shapes, step, self.samples)).round().flatten(1, 2).mT

    def forward(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor) -> Tensor:
        """(B, L, 2) shapes and the (L, 2) reference face to (B, D) zeros and ones."""
        values = self.pixels(pyramid, shapes, reference).flatten(1)
        leaves = walk(values, self.pairs, self.thresholds)
        return values.new_zeros(values.shape[0], self.length).scatter(1, leaves, 1.0)

    def config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("window", "trees", "depth", "samples")}
