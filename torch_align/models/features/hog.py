"""Fixed features that a stage reads around the current shape."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from torch_align.geometry.boxes import box_size
from torch_align.geometry.similarity import Similarity, fit_similarity
from torch_align.ops import Pyramid, cell_pooling, histograms, orientation_bins
from torch_align.ops._numba import cascade as kernels
from torch_align.ops.backend import kernels_apply
from torch_align.ops.hog import HISTOGRAM_FLOOR
from torch_align.ops.pyramid import sample_patches

# Brings the shape's offsets, in face sizes, to about the spread of the HOG values.
SHAPE_GAIN = 4.0
_SIFT_CLIP = 0.2


class Features(nn.Module):
    """What a stage reads from a pyramid: square patches of some samples along a window.

    Attributes:
        window: A patch's side, in reference-face pixels.
        length: The count of features, once it has joined a cascade.
    """

    window: float
    samples: int
    length: int

    @property
    def step(self) -> float:
        """The distance between samples, in reference-face pixels."""
        return self.window / self.samples

    def frame(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor) -> Similarity:
        """The map from the picture to the frame in which the stage reads and steps: the FPT."""
        return fit_similarity(shapes, reference)


class HOG(Features):
    """HOG around each point, read from the original picture through the FPT.

    The feature vector is the histograms, flattened from (orientation, cell row, cell column,
    point), followed by the shape's offset from the reference face. Nothing in it is learned.

    Args:
        window: The side of each point's patch, in reference-face pixels.
        cells: Cells along each side of a patch.
        samples: Samples along each side of a patch.
        orientations: Signed orientation bins.
        points: The indices of the points to read, or a count to spread evenly through the
            scheme; all by default. The stage moves all points.
        fpt: False reads upright and at the box's scale, as from a crop resized to the reference.
        sift: Normalise as SIFT does: to unit length, clipped, and to unit length again.
        beside: Further patches, each a point's index and how far right and down of it the patch
            lies, in reference-face pixels. Sixteen patches cost little more than five.
    """

    pooling: Tensor
    bins: Tensor
    anchors: Tensor
    offsets: Tensor

    def __init__(
        self,
        window: float,
        cells: int = 3,
        samples: int = 12,
        orientations: int = 8,
        points: list[int] | int | None = None,
        fpt: bool = True,
        sift: bool = False,
        beside: list[list[int]] | None = None,
    ) -> None:
        super().__init__()
        if not 1e-3 <= window <= 1e5:
            raise ValueError(f"window must be a positive number of pixels, not {window}")
        if not 1 <= cells <= samples - 2 <= 62:
            raise ValueError(f"need 1 <= cells <= samples - 2 <= 62, not {cells} and {samples}")
        if not 4 <= orientations <= 36:
            raise ValueError(f"orientations must be from 4 to 36, not {orientations}")
        self.window, self.cells, self.samples = float(window), cells, samples
        self.orientations, self.fpt, self.sift = orientations, fpt, sift
        self.points = points if points is None or isinstance(points, int) else list(points)
        self.beside = [list(patch) for patch in beside or ()]
        if any(len(patch) != 3 for patch in self.beside):
            raise ValueError(f"each of beside is a point's index, x and y, not {self.beside}")
        self.register_buffer("pooling", cell_pooling(cells, samples - 2), persistent=False)
        self.register_buffer("bins", orientation_bins(orientations), persistent=False)

    @property
    def is_plain(self) -> bool:
        """Whether one kernel does all of it."""
        return self.fpt and not self.sift

    def build(self, landmarks: int, reference_size: float) -> None:
        """Join a cascade."""
        points = landmarks if self.points is None else self.points
        if isinstance(points, int):
            count = min(points, landmarks)
            points = [round(i * (landmarks - 1) / max(count - 1, 1)) for i in range(count)]
        offsets = [[0, 0]] * len(points) + [patch[1:] for patch in self.beside]
        points = points + [patch[0] for patch in self.beside]
        if not points or not all(0 <= point < landmarks for point in points):
            raise ValueError(f"points must be indices below {landmarks}, not {points}")
        self.register_buffer("offsets", torch.tensor(offsets).float(), persistent=False)
        self.register_buffer("anchors", torch.tensor(points), persistent=False)
        self.landmarks, self.shape_gain = landmarks, SHAPE_GAIN / reference_size
        self.length = self.orientations * self.cells**2 * len(points) + 2 * landmarks

    def forward(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor) -> Tensor:
        """(B, L, 2) shapes and the (L, 2) reference face to (B, D) features."""
        pyramid.check_shapes(shapes, self.landmarks)
        if reference.shape != shapes.shape[1:]:
            raise ValueError(f"the reference face must be (L, 2), not {tuple(reference.shape)}")
        if self.is_plain and kernels_apply(pyramid.pixels, shapes, reference, self.pooling):
            out = shapes.new_empty(len(shapes), self.length)
            tensors = pyramid.pixels, pyramid.levels, shapes.contiguous(), reference
            arrays = (tensor.numpy(force=True) for tensor in tensors)
            kernels.describe(*arrays, self.kernel_arguments(), out.numpy())
            return out
        project = self.frame(pyramid, shapes, reference)
        back = project.inverse()
        centres = shapes[:, self.anchors] + back.turn(self.offsets)
        patches = sample_patches(pyramid, centres, back.axis * self.step, self.samples)
        texture = histograms(patches, self.pooling, self.bins)
        if self.sift:
            clipped = normalize(texture.square().flatten(1, 3)).clamp_max(_SIFT_CLIP)
            texture = normalize(clipped)
        offsets = (project(shapes) - reference) * self.shape_gain
        return torch.cat((texture.flatten(1), offsets.flatten(1)), 1)

    def frame(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor) -> Similarity:
        if self.fpt:
            return super().frame(pyramid, shapes, reference)
        scale = (SHAPE_GAIN / self.shape_gain / box_size(pyramid.boxes)).unsqueeze(1)
        centre = (pyramid.boxes[:, :2] + pyramid.boxes[:, 2:]) / 2
        return Similarity(torch.cat((scale, 0 * scale), 1), -scale * centre)

    def features_near(self, reference: Tensor, count: int) -> Tensor:
        """(L, K) for each point, the features of the `count` nearest patches and of the shape."""
        nearest = torch.cdist(reference, reference[self.anchors] + self.offsets).argsort(1)[
            :, :count
        ]
        indices = torch.arange(self.length, device=reference.device)
        texture, shape = indices.split([self.length - reference.numel(), reference.numel()])
        by_patch = texture.view(-1, len(self.anchors)).T
        return torch.cat((by_patch[nearest].flatten(1), shape.expand(len(reference), -1)), 1)

    def kernel_arguments(self) -> tuple[Any, ...]:
        tables = (t.numpy() for t in (self.anchors, self.pooling, self.bins, self.offsets))
        return (*tables, self.step, HISTOGRAM_FLOOR, self.shape_gain)

    def config(self) -> dict[str, Any]:
        names = ("window", "cells", "samples", "orientations", "points", "fpt", "sift", "beside")
        return {name: getattr(self, name) for name in names}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.config().items())
