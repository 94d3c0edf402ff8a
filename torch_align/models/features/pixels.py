"""What regression trees read: single pixels, as in Kazemi and Sullivan, 2014."""

import torch
from torch import Tensor

from torch_align.geometry.similarity import Similarity
from torch_align.models.features.base import Features
from torch_align.models.part import check_range
from torch_align.models.registry import register
from torch_align.ops import as_arrays
from torch_align.ops.boxed import BoxedPictures
from torch_align.ops.plans import KernelArguments
from torch_align.ops.trees import read_pixels

MAX_PIXELS = 32_767


@register
class Pixels(Features):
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

    source, differentiable = BoxedPictures, False
    anchors: Tensor
    offsets: Tensor
    partners: Tensor | None

    def __init__(self, count: int = 400, between: bool = False) -> None:
        super().__init__()
        check_range("count", count, 2, MAX_PIXELS)
        self.count, self.length = count, count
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

    def forward(self, pyramid: object, shapes: Tensor, reference: Tensor) -> Tensor:
        """(B, L, 2) shapes and the (L, 2) mean shape to (B, count) values from 0 to 255."""
        assert isinstance(pyramid, BoxedPictures)
        tables = self.anchors, self.offsets, self.second_points
        return read_pixels(pyramid, shapes, reference, *tables)

    def frame(self, pyramid: object, shapes: Tensor, reference: Tensor) -> Similarity:
        """dlib's trees step in the frame of the box, which the shapes are already in."""
        return Similarity(shapes.new_tensor([1, 0]), shapes.new_zeros(2))

    def kernel_arguments(self) -> KernelArguments:
        return as_arrays(self.anchors, self.offsets, self.second_points)
