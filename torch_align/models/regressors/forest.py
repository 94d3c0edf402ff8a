"""A stage of regression trees over pixel differences, as in Kazemi and Sullivan, 2014."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torch_align.geometry.similarity import fit_similarity
from torch_align.ops._numba import trees as tree_kernels
from torch_align.ops.backend import kernels_apply
from torch_align.ops.boxed import BoxedPictures

MOST_PIXELS, MOST_DEPTH = 32_767, 15


def walk(values: Tensor, pairs: Tensor, thresholds: Tensor) -> Tensor:
    """The (B, trees) leaves, counted through a `Forest`'s tables, that (B, pixels) values reach."""
    trees, splits = torch.arange(len(pairs), device=values.device), pairs.shape[1]
    nodes = trees.new_zeros(values.shape[0], len(pairs))
    for _ in range(splits.bit_length()):
        one, other = (values.gather(1, p) for p in pairs[trees, nodes].long().unbind(2))
        nodes = 2 * nodes + 2 - (one - other > thresholds[trees, nodes]).long()
    return nodes - splits + trees * (splits + 1)


class Pixels(nn.Module):
    """Single grey pixels, each tied to a point and carried along by the shape's similarity.

    Args:
        count: How many.
        between: Put each pixel on the line between two points (Burgos-Artizzu et al., 2013).

    Attributes:
        anchors: (count,) each pixel's point.
        offsets: (count, 2) its place from that point in the mean shape, in box units. Between
            points, the first column is its share of the way to its partner.
        partners: (count,) each pixel's second point, if they are between points.
    """

    anchors: Tensor
    offsets: Tensor
    partners: Tensor | None

    def __init__(self, count: int = 400, between: bool = False) -> None:
        super().__init__()
        if not 2 <= count <= MOST_PIXELS:
            raise ValueError(f"a stage reads from 2 to {MOST_PIXELS} pixels, not {count}")
        self.count = count
        self.register_buffer("anchors", torch.zeros(count, dtype=torch.int32))
        self.register_buffer("offsets", torch.zeros(count, 2))
        if between:
            self.register_buffer("partners", torch.zeros(count, dtype=torch.int32))
        else:
            self.partners = None

    @property
    def second_points(self) -> Tensor:
        """`partners` for the kernels, which take an empty list for none."""
        if self.partners is None:
            return self.anchors[:0]
        if self.partners.shape != self.anchors.shape:
            raise ValueError("each pixel needs one partner")
        return self.partners

    def build(self, landmarks: int, reference_size: float) -> None:
        """Join a cascade."""
        self.landmarks, self.length = landmarks, self.count

    def place(self, places: Tensor, reference: Tensor) -> None:
        """Tie each of (count, 2) places to the nearest point of the (L, 2) mean shape."""
        self.anchors.copy_(torch.cdist(places, reference).argmin(1))
        self.offsets.copy_(places - reference[self.anchors])

    def scatter(self, reference: Tensor, padding: float, generator: torch.Generator) -> Tensor:
        """Take new random places on the (L, 2) mean shape. Returns them, (count, 2)."""
        shares = torch.rand(self.count, 2, generator=generator).to(reference)
        if self.partners is None:
            low, high = reference.amin(0) - padding, reference.amax(0) + padding
            self.place(low + shares * (high - low), reference)
            return reference[self.anchors] + self.offsets
        for ends in (self.anchors, self.partners):
            ends.copy_(torch.randint(len(reference), (self.count,), generator=generator))
        self.offsets.copy_(shares)
        return reference[self.anchors].lerp(reference[self.partners], shares[:, :1])

    def forward(self, pictures: BoxedPictures, shapes: Tensor, reference: Tensor) -> Tensor:
        """(B, L, 2) shapes and the (L, 2) mean shape to (B, count) values from 0 to 255."""
        pictures.check_shapes(shapes, len(reference))
        if kernels_apply(shapes, reference, self.offsets) and len(self.offsets) == len(
            self.anchors
        ):
            out = np.empty((len(pictures.pictures), pictures.repeats, len(self.anchors)), "f4")
            places = self.anchors, self.offsets, self.second_points
            tensors = shapes.unflatten(0, out.shape[:2]), reference, *places
            by_face, *tables = (tensor.contiguous().numpy(force=True) for tensor in tensors)
            for index, face in enumerate(pictures.faces()):
                tree_kernels.read_pixels(face, by_face[index], *tables, out[index])
            return torch.from_numpy(out).flatten(0, 1)
        offsets = self.offsets
        if self.partners is not None:
            offsets = offsets[:, :1] * (shapes[:, self.partners] - shapes[:, self.anchors])
        elif len(reference) > 1:
            offsets = fit_similarity(reference.expand_as(shapes), shapes).turn(offsets)
        return pictures.read(shapes.detach()[:, self.anchors] + offsets.detach())

    def config(self) -> dict[str, Any]:
        return {"count": self.count, "between": self.partners is not None}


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
        chosen = walk(values, self.pairs, self.thresholds)
        leaves = self.leaves.flatten(0, 1).to(values)
        return nn.functional.embedding_bag(chosen, leaves, mode="sum") * self.unit

    def config(self) -> dict[str, Any]:
        return {"trees": self.trees, "depth": self.depth, "narrow": self.narrow}
