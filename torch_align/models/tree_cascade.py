"""The cascade as dlib's trees need it: in the frame of the box, over the picture's own pixels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_align.arrays import Array
from torch_align.geometry.boxes import MIN_BOX_SIDE, BoxesLike, box_array, box_size
from torch_align.geometry.schemes import SCHEMES, Scheme
from torch_align.images.picture import Picture
from torch_align.models.cascade import Cascade
from torch_align.models.features.pixels import Pixels
from torch_align.models.landmarker import Images, Landmarker, PortableLandmarker
from torch_align.models.registry import register
from torch_align.models.regressors.forest import Forest
from torch_align.models.stage import Stage
from torch_align.ops import check_faces
from torch_align.ops.boxed import BoxedPictures
from torch_align.ops.plans import TreePlan

# On this grid, sums of the start and quantised leaves are exact in any order.
FINEST_UNIT = 2.0**-21


@register
class TreeCascade(Cascade):
    """A cascade of `Stage(Pixels(), Forest())`, which dlib's shape predictors are.

    Boxes are rounded to whole pixels, and the start stretches with them. Its reference face, its
    start and the shapes of `refine` are in box units. There are no gradients in the images.

    Args:
        scheme: What the points mean, or a built-in scheme's name.
        stages: Of `Pixels` and a `Forest` each.
        margin: How far past its box, in box sizes, a picture that is not uint8 is read.

    Examples:
        >>> stages = [Stage(Pixels(400), Forest(100, depth=4)) for _ in range(4)]
        >>> TreeCascade("five", stages).tables[0][1].leaves.shape
        torch.Size([100, 16, 10])
    """

    source, min_points = BoxedPictures, 1

    def __init__(self, scheme: Scheme | str, stages: Sequence[Stage], margin: float = 1.0) -> None:
        super().__init__(scheme, stages, reference_size=1.0, margin=margin)
        self.tables  # noqa: B018 (it checks the stages)

    @property
    def tables(self) -> list[tuple[Pixels, Forest]]:
        """Each stage's parts."""
        found = []
        for pixels, forest in ((stage.features, stage.regressor) for stage in self.stages):
            if not (isinstance(pixels, Pixels) and isinstance(forest, Forest)):
                raise TypeError(f"Pixels are read by a Forest, not a {type(forest).__name__}")
            found.append((pixels, forest))
        return found

    @property
    def start_shape(self) -> None:
        return None

    def set_shapes(self, points: Tensor, boxes: Tensor) -> None:
        points, boxes = points.to(self.reference), boxes.to(self.reference)
        self._check_all_labelled(points)
        mean = ((points - boxes[:, None, :2]) / (boxes[:, 2:] - boxes[:, :2])[:, None]).nanmean(0)
        self.mean_shape.copy_((mean / FINEST_UNIT).round() * FINEST_UNIT)
        self.reference.copy_(self.mean_shape)
        # Only for our own schemes do the points tell where the detector's box would be.
        if self.scheme in SCHEMES.values():
            sides = boxes[:, 2:] - boxes[:, :2]
            sides = (sides / box_size(boxes)[:, None]).median(0).values
            ours = self.scheme.boxes(self.mean_shape * sides)
            corners = torch.cat((0 * sides, sides)) - ((ours[:2] + ours[2:]) / 2).tile(2)
            self.usual_box.copy_(corners / box_size(ours))

    @torch.no_grad()
    def from_detections(
        self, picture: Picture, boxes: Array, guide: Callable[[], Landmarker | None]
    ) -> Array:
        """Trees depend on their box far more than HOG does, so a first estimate places it.

        That is the guide's, whose points include this scheme's, or else their own.
        """
        usual, mean = (t.float().numpy(force=True) for t in (self.usual_box, self.mean_shape))
        detections, boxes = boxes, self._usual_boxes(picture, boxes)
        if len(mean) < 2 or not len(boxes):
            return np.rint(boxes)
        pictures = [picture] * len(boxes)
        if (helper := guide()) is None:
            points = self(pictures, boxes).float().numpy(force=True)
        else:
            points = helper.scheme.convert(helper(pictures, detections), self.scheme).numpy()
        sides = usual[2:] - usual[:2]
        scales = np.sqrt(points.var(1).sum(1) / (mean * sides).var(0).sum())[:, None]
        corners = np.median(points - scales[:, None] * mean * sides, 1)
        placed = np.rint(np.hstack((corners, corners + scales * sides)))
        # An estimate that has gone astray must not take the box with it.
        near = (np.abs(placed - boxes) < 0.45 * box_size(boxes)[:, None]).all(1, keepdims=True)
        on_picture = (placed[:, 2:] > 0) & (placed[:, :2] < (picture.width - 1, picture.height - 1))
        is_usable = on_picture & (placed[:, 2:] - placed[:, :2] >= MIN_BOX_SIDE)
        return np.where(near & is_usable.all(1, keepdims=True), placed, np.rint(boxes))

    def start(self, boxes: Tensor) -> Tensor:
        return boxes[:, None, :2] + self.mean_shape * (boxes[:, 2:] - boxes[:, :2])[:, None]

    def boxes_for(self, labels: Tensor) -> Tensor:
        start = self._start_like(labels).where(labels.isfinite(), torch.nan)
        centres = [each.nanmean(1, keepdim=True) for each in (start, labels)]
        ours, theirs = (
            (a - b).square().nanmean(1) for a, b in zip((start, labels), centres, strict=True)
        )
        # The start stretches with its box, unless the labels lie along a line that cannot tell.
        even = theirs.sum(1, keepdim=True) / ours.sum(1, keepdim=True)
        tells = (ours > 0.05 * ours.sum(1, keepdim=True)).all(1, keepdim=True)
        sides = (theirs / ours).where(tells, even).sqrt()
        corner = centres[1][:, 0] - centres[0][:, 0] * sides
        return torch.cat((corner, corner + sides), 1)

    def pyramid(self, images: Images, boxes: BoxesLike) -> Any:
        """The `BoxedPictures` that the stages read."""
        self.check_ready()
        images, corners = list(images), box_array(boxes)
        check_faces(images, corners.tolist())
        return BoxedPictures.of(images, corners, self.margin)

    def every_stage(
        self, pyramid: Any, boxes: BoxesLike, start: Tensor | None, stages: int | None = None
    ) -> list[Tensor]:
        mean = self.mean_shape.expand(len(pyramid.pictures) * pyramid.repeats, -1, -1)
        if start is not None:
            pyramid.check_shapes(start, len(self.scheme))
        start = mean if start is None else pyramid.to_units(start.to(mean))
        return [pyramid.to_pixels(each) for each in self.refine(pyramid, start, stages)]

    _locate = Landmarker._locate  # Its judge cannot read what the trees do.

    def portable(self) -> PortableLandmarker:
        raise ValueError("a TreeCascade cannot be exported as a graph: trees go to dlib")

    def _make_plan(self) -> TreePlan | None:
        self.check_ready()
        stages = [stage.kernel_arguments() for stage in self.stages]
        if None in stages or len({forest.quantised for _, forest in self.tables}) > 1:
            return None
        return TreePlan(self.margin, self.reference, self.mean_shape, stages)
