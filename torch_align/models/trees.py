"""A stage of regression trees over pixel differences, as in Kazemi and Sullivan, 2014."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torch_align.geometry import fit_similarity
from torch_align.ops import tree_kernels
from torch_align.ops.backend import kernels_apply
from torch_align.ops.boxed import BoxedPictures

MOST_PIXELS, MOST_DEPTH = 32_767, 15


class Pixels(nn.Module):
    """Single grey pixels, each tied to a point and carried along by the shape's similarity.

    Attributes:
        anchors: (count,) each pixel's point.
        offsets: (count, 2) its place from that point in the mean shape, in box units.
    """

    anchors: Tensor
    offsets: Tensor

    def __init__(self, count: int = 400) -> None:
        super().__init__()
        if not 2 <= count <= MOST_PIXELS:
            raise ValueError(f"a stage reads from 2 to {MOST_PIXELS} pixels, not {count}")
        self.count = count
        self.register_buffer("anchors", torch.zeros(count, dtype=torch.int32))
        self.register_buffer("offsets", torch.zeros(count, 2))

    def build(self, landmarks: int, reference_size: float) -> None:
        """Join a cascade."""
        self.landmarks, self.length = landmarks, self.count

    def place(self, places: Tensor, reference: Tensor) -> None:
        """Tie each of (count, 2) places to the nearest point of the (L, 2) mean shape."""
        self.anchors.copy_(torch.cdist(places, reference).argmin(1))
        self.offsets.copy_(places - reference[self.anchors])

    def forward(self, pictures: BoxedPictures, shapes: Tensor, reference: Tensor) -> Tensor:
        """(B, L, 2) shapes and the (L, 2) mean shape to (B, count) values from 0 to 255."""
        pictures.check_shapes(shapes, len(reference))
        if kernels_apply(shapes, reference, self.offsets) and len(self.offsets) == len(
            self.anchors
        ):
            out = np.empty((len(pictures.pictures), pictures.repeats, len(self.anchors)), "f4")
            tensors = shapes.unflatten(0, out.shape[:2]), reference, self.anchors, self.offsets
            by_face, *tables = (tensor.contiguous().numpy(force=True) for tensor in tensors)
            for index, face in enumerate(pictures.faces()):
                tree_kernels.read_pixels(face, by_face[index], *tables, out[index])
            return torch.from_numpy(out).flatten(0, 1)
        offsets = self.offsets
        if len(reference) > 1:
            offsets = fit_similarity(reference.expand_as(shapes), shapes).turn(offsets)
        return pictures.read(shapes.detach()[:, self.anchors] + offsets.detach())

    def config(self) -> dict[str, Any]:
        return {"count": self.count}


class Forest(nn.Module):
    """Full binary trees that test the difference of two pixels. Their leaves sum to the step.

    Args:
        trees: How many.
        depth: The tests from a root to a leaf.
        narrow: Keep the leaves in 8 bits, which is faster and a quarter of the size. They are
            rounded as they are grown, so later trees make up for it.

    Attributes:
        pairs: (trees, splits, 2) the two pixels of each split, breadth first.
        thresholds: (trees, splits) a greater difference goes to the first child.
        leaves: (trees, splits + 1, 2 L) steps, in multiples of `unit`.
        unit: (1,) in box units.
    """

    pairs: Tensor
    thresholds: Tensor
    leaves: Tensor
    unit: Tensor

    def __init__(self, trees: int = 500, depth: int = 4, narrow: bool = True) -> None:
        super().__init__()
        if trees < 1 or not 1 <= depth <= MOST_DEPTH:
            raise ValueError(
                f"need a tree, and a depth from 1 to {MOST_DEPTH}: not {trees}, {depth}"
            )
        self.trees, self.depth, self.narrow = trees, depth, narrow

    def join(self, features: Pixels) -> None:
        """Take the sizes of a stage's features."""
        if not isinstance(features, Pixels):
            raise TypeError(f"a Forest reads Pixels, not {type(features).__name__}")
        splits, dtype = 2**self.depth - 1, torch.int8 if self.narrow else torch.float32
        leaves = torch.zeros(self.trees, splits + 1, 2 * features.landmarks, dtype=dtype)
        self.register_buffer("pairs", torch.zeros(self.trees, splits, 2, dtype=torch.int16))
        self.register_buffer("thresholds", torch.zeros(self.trees, splits))
        self.register_buffer("leaves", leaves)
        self.register_buffer("unit", torch.ones(1))

    def forward(self, values: Tensor) -> Tensor:
        """(B, pixels) to (B, 2 L)."""
        trees = torch.arange(self.trees, device=values.device)
        nodes = trees.new_zeros(len(values), self.trees)
        for _ in range(self.depth):
            one, other = (values.gather(1, p) for p in self.pairs[trees, nodes].long().unbind(2))
            nodes = 2 * nodes + 2 - (one - other > self.thresholds[trees, nodes]).long()
        chosen = nodes - (2**self.depth - 1) + trees * 2**self.depth
        leaves = self.leaves.flatten(0, 1).to(values)
        return nn.functional.embedding_bag(chosen, leaves, mode="sum") * self.unit

    def config(self) -> dict[str, Any]:
        return {"trees": self.trees, "depth": self.depth, "narrow": self.narrow}
