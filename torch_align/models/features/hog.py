"""Fixed features that a stage reads around the current shape."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torch_align.geometry.boxes import box_centre, box_size
from torch_align.geometry.similarity import Similarity, inverse_axis, turned
from torch_align.models.features.base import Features
from torch_align.models.registry import arguments_of, register
from torch_align.ops import (
    Pyramid,
    as_arrays,
    cell_pooling,
    histograms,
    kernels_apply,
    orientation_bins,
)
from torch_align.ops.histograms import HISTOGRAM_FLOOR, check_hog
from torch_align.ops.plans import KernelArguments, describe
from torch_align.ops.sampling import sample_patches

# Brings the shape's offsets, in face sizes, to about the spread of the HOG values.
SHAPE_GAIN = 4.0
_SIFT_CLIP = 0.2


@register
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

    Examples:
        >>> from torch_align import Cascade, Linear, Stage
        >>> stage = Stage(HOG(window=120, cells=2, points=[0, 1]), Linear())
        >>> Cascade("five", [stage]).stages[0].features.length  # 2 patches of 32, and the shape
        74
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
        check_hog(cells, samples, orientations)
        super().__init__(window, samples)
        self.cells = cells
        self.orientations, self.fpt, self.sift = orientations, fpt, sift
        self.points = points if points is None or isinstance(points, int) else list(points)
        self.beside = [list(patch) for patch in beside or ()]
        if any(len(patch) != 3 for patch in self.beside):
            raise ValueError(f"each of beside is a point's index, x and y, not {self.beside}")
        self.register_buffer("pooling", cell_pooling(cells, samples - 2), persistent=False)
        self.register_buffer("bins", orientation_bins(orientations), persistent=False)

    def build(self, landmarks: int, reference_size: float) -> None:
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
        self.shape_gain = SHAPE_GAIN / reference_size
        self.length = self.orientations * self.cells**2 * len(points) + 2 * landmarks

    def forward(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor) -> Tensor:
        return self.read(pyramid, shapes, reference)[0]

    def read(
        self, pyramid: Pyramid, shapes: Tensor, reference: Tensor
    ) -> tuple[Tensor, Similarity | None]:
        """`forward`'s features, and their `frame` unless the kernel fitted that."""
        pyramid.check_shapes(shapes, self.landmarks)
        if reference.shape != shapes.shape[1:]:
            raise ValueError(f"the reference face must be (L, 2), not {tuple(reference.shape)}")
        tensors = pyramid.pixels, shapes, reference, self.pooling
        if kernels_apply(*tensors) and (arguments := self.kernel_arguments()):
            return describe(pyramid, shapes, reference, *arguments, self.length), None
        project = self.frame(pyramid, shapes, reference)
        back, centres = inverse_axis(project.axis), shapes.index_select(1, self.anchors)
        if self.beside:
            centres = centres + turned(self.offsets, back)
        patches = sample_patches(pyramid, centres, back * self.step, self.samples)
        texture = histograms(patches, self.pooling, self.bins)
        if self.sift:
            clipped = normalize(texture.square().flatten(1, 3)).clamp_max(_SIFT_CLIP)
            texture = normalize(clipped)
        offsets = (project(shapes) - reference) * self.shape_gain
        return torch.cat((texture.flatten(1), offsets.flatten(1)), 1), project

    def frame(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor) -> Similarity:
        if self.fpt:
            return super().frame(pyramid, shapes, reference)
        scale = (SHAPE_GAIN / self.shape_gain / box_size(pyramid.boxes)).unsqueeze(1)
        return Similarity(torch.cat((scale, 0 * scale), 1), -scale * box_centre(pyramid.boxes))

    def features_near(self, reference: Tensor, count: int) -> Tensor:
        centres = reference[self.anchors] + self.offsets
        nearest = torch.cdist(reference, centres).argsort(1)[:, :count]
        indices = torch.arange(self.length, device=reference.device)
        texture, shape = indices.split([self.length - reference.numel(), reference.numel()])
        by_patch = texture.view(-1, len(self.anchors)).T
        return torch.cat((by_patch[nearest].flatten(1), shape.expand(len(reference), -1)), 1)

    def kernel_arguments(self) -> tuple[KernelArguments] | None:
        if (
            self.pooling.shape != (self.cells, self.samples - 2)
            or len(self.bins) != self.orientations
        ):
            raise ValueError("a HOG's cells, samples and orientations are fixed: make a new one")
        if self.sift or not self.fpt or type(self).frame is not HOG.frame:
            return None
        tables = as_arrays(self.anchors, self.pooling, self.bins, self.offsets)
        return ((*tables, self.step, HISTOGRAM_FLOOR, self.shape_gain),)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in arguments_of(self).items())
