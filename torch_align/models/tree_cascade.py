"""The cascade as dlib's trees need it: in the frame of the box, over the picture's own pixels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_align.arrays import Array
from torch_align.geometry.boxes import MIN_BOX_SIDE, BoxesLike, box_array, box_size
from torch_align.geometry.schemes import SCHEMES, Scheme
from torch_align.images.picture import Picture
from torch_align.models.cascade import Cascade, Images
from torch_align.models.kernel_plan import Run, has_kernel, views
from torch_align.models.regressors.forest import Forest
from torch_align.models.stage import Stage
from torch_align.ops import check_faces
from torch_align.ops._numba import trees as tree_kernels
from torch_align.ops.boxed import BoxedPictures

# On this grid, sums of the start and narrow leaves are exact in any order.
FINEST_UNIT = 2.0**-21


class _TreePlan(NamedTuple):
    mean_shape: Array
    reference: Array
    run: Run
    margin: float

    def fit(self, images: list[Tensor | Picture], boxes: Array, *_: None) -> tuple[Array, Array]:
        """As `KernelPlan.fit`, from the mean shape and without a judge."""
        points = np.empty((len(images), *self.mean_shape.shape), np.float32)
        for index, face in enumerate(BoxedPictures.of(images, boxes, self.margin).faces()):
            out = points[index]
            tree_kernels.fit_face(face, self.mean_shape, self.reference, self.run.stages, out)
        return points, points[:0, 0]

    def refine(self, pictures: BoxedPictures, start: Array, stages: int) -> list[Array]:
        """As `Cascade.refine`."""
        count = min(stages, self.run.length)
        starts = start.reshape(-1, pictures.repeats, *self.reference.shape)
        parts = [
            tree_kernels.run_forests(face, shapes, self.reference, self.run.stages, count)
            for face, shapes in zip(pictures.faces(), starts, strict=True)
        ]
        return [start, *np.concatenate(parts, 1)] if parts else [start] * (count + 1)


class TreeCascade(Cascade):
    """A cascade of `Stage(Pixels(), Forest())`, which dlib's shape predictors are.

    Boxes are rounded to whole pixels, and the start stretches with them. Its reference face, its
    start and the shapes of `refine` are in box units. There are no gradients in the images.

    Args:
        scheme: What the points mean, or a built-in scheme's name.
        stages: Of `Pixels` and a `Forest` each.
        margin: How far past its box, in box sizes, a picture that is not uint8 is read.

    Attributes:
        usual_box: (4,) the kind of box that the trees were trained from, in sizes of our
            detector's box from its centre.
    """

    usual_box: Tensor
    of_trees = True

    def __init__(self, scheme: Scheme | str, stages: Sequence[Stage], margin: float = 1.0) -> None:
        super().__init__(scheme, stages, reference_size=1.0, margin=margin)
        self.register_buffer("usual_box", torch.tensor([-0.5, -0.5, 0.5, 0.5]))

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
        self, picture: Picture, detections: Array, guide: Cascade | None = None
    ) -> Array:
        """Boxes like those that the trees were trained from, for our detector's (N, 4).

        Trees depend on their box far more than HOG does, so a first fit places it: the guide's,
        whose points must include this scheme's, or else their own.
        """
        usual, mean = (t.float().numpy(force=True) for t in (self.usual_box, self.mean_shape))
        centres = np.tile((detections[:, :2] + detections[:, 2:]) / 2, 2)
        boxes, pictures = centres + usual * box_size(detections)[:, None], [picture] * len(centres)
        if len(mean) < 2 or not len(boxes):
            return np.rint(boxes)
        if guide is None:
            points = self(pictures, boxes).float().numpy(force=True)
        else:
            points = guide.scheme.convert(guide(pictures, detections), self.scheme).numpy()
        sides = usual[2:] - usual[:2]
        scales = np.sqrt(points.var(1).sum(1) / (mean * sides).var(0).sum())[:, None]
        corners = np.median(points - scales[:, None] * mean * sides, 1)
        placed = np.rint(np.hstack((corners, corners + scales * sides)))
        # A fit that has gone astray must not take the box with it.
        near = (np.abs(placed - boxes) < 0.45 * box_size(boxes)[:, None]).all(1, keepdims=True)
        on_picture = (placed[:, 2:] > 0) & (placed[:, :2] < (picture.width - 1, picture.height - 1))
        sound = (
            near & (on_picture & (placed[:, 2:] - placed[:, :2] >= MIN_BOX_SIDE)).all(1)[:, None]
        )
        return np.where(sound, placed, np.rint(boxes))

    def start(self, boxes: Tensor) -> Tensor:
        return boxes[:, None, :2] + self.mean_shape * (boxes[:, 2:] - boxes[:, :2])[:, None]

    def pyramid(self, images: Images, boxes: BoxesLike) -> Any:
        """The `BoxedPictures` that the stages read."""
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

    def make_plan(self) -> Any:
        if not all(type(s.regressor) is Forest and has_kernel(s) for s in self.stages):
            return None
        if len({stage.regressor.narrow for stage in self.stages}) > 1:
            return None
        stages = []
        for stage in self.stages:
            stage.check_sizes()
            pixels, forest = stage.features, stage.regressor
            tables = (
                pixels.anchors,
                pixels.offsets,
                pixels.second_points,
                forest.pairs,
                forest.thresholds,
            )
            stages.append(views(*tables, forest.leaves.flatten(0, 1), forest.unit))
        mean_shape, reference = views(self.mean_shape, self.reference)
        return _TreePlan(mean_shape, reference, Run.of(*stages), self.margin)

    def config(self) -> dict[str, Any]:
        return {"scheme": self.scheme, "stages": list(self.stages), "margin": self.margin}
