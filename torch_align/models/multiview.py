"""One cascade for each view of the face, and patch experts that choose among their results.

The method is Shi, Zhao and Chen's, "A multi-view facial landmark localization method based on CPR
and CLM", 2015.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from torch_align.arrays import Array
from torch_align.geometry.boxes import BoxesLike, box_array
from torch_align.geometry.head import HEAD68
from torch_align.geometry.schemes import IBUG68
from torch_align.images.picture import Picture, surroundings
from torch_align.models.cascade import Cascade
from torch_align.models.experts import PatchExperts
from torch_align.models.landmarker import Images, Landmarker, PortableLandmarker
from torch_align.models.part import check_range, module_list
from torch_align.models.registry import register
from torch_align.models.restarts import locate_with_restarts
from torch_align.ops import Coverage, Pyramid, build_pyramid, check_faces
from torch_align.ops.precision import without_autocast

# How far past its box a face is read, in box sizes.
_MARGIN = 0.6


@register
class ViewModel(nn.Module):
    """A cascade for the faces near one yaw, and the experts that say how well it fits.

    Args:
        yaw: In degrees. Unless it is 0, the view also serves the opposite yaw, mirrored.
        cascade: Over the view's template: any of the 68 points.
        experts: On some of the cascade's points.
        starts: Over 1, the cascade runs from this many starts, with restarts.
    """

    def __init__(self, yaw: int, cascade: Cascade, experts: PatchExperts, starts: int = 1) -> None:
        super().__init__()
        names = cascade.scheme.names
        if not {*experts.points} <= {*names} <= {*IBUG68.names}:
            raise ValueError("a view's points must be among the 68, and its experts' among those")
        check_range("yaw", yaw, 0, 180)
        check_range("starts", starts, 1, 100)
        self.yaw, self.cascade, self.experts, self.starts = yaw, cascade, experts, starts
        self.template = [IBUG68.names.index(name) for name in names]
        self.watched = [names.index(name) for name in experts.points]

    def pyramid(self, images: Images, boxes: Array) -> Pyramid:
        """What the experts read."""
        step = self.experts.window / self.experts.samples
        pyramid = build_pyramid(images, boxes.tolist(), Coverage(_MARGIN / 2, step, 2 * step))
        return pyramid.to(self.cascade.reference)

    def locate(self, images: Images, boxes: Array) -> Tensor:
        """The cascade's (B, L, 2) points, for B images and their (B, 4) boxes."""
        if self.starts > 1:
            return locate_with_restarts(self.cascade, images, boxes, self.starts)
        return self.cascade(images, boxes)

    def logits(self, images: Images, boxes: Array, shapes: Tensor) -> Tensor:
        """The experts' (B, P) logits for (B, L, 2) shapes."""
        pyramid, centres = self.pyramid(images, boxes), shapes[:, self.watched]
        return self.experts(self.experts.read(pyramid, shapes, self.cascade.reference, centres))


class ViewResults(NamedTuple):
    """Every view's (B, V, 68, 2) points, NaN outside its template, and its experts' logits."""

    points: Tensor
    logits: list[Tensor]


@register
class MultiView(Landmarker):
    """Runs every view, and gives the points of the one with the highest fitness.

    Points outside that view's template are the mean head's, in the pose of the others.

    Args:
        views: With yaws of 0 or more.

    Attributes:
        yaws: Those of all views, the mirrored ones among them, in rising order.
    """

    takes_any_input = True

    def __init__(self, views: Sequence[ViewModel]) -> None:
        super().__init__(IBUG68)
        if not views or len({view.yaw for view in views}) != len(views):
            raise ValueError("a multi-view model needs views, each with a yaw of its own")
        self.views = module_list(sorted(views, key=lambda view: view.yaw))
        self.yaws = tuple(sorted({sign * view.yaw for view in views for sign in (1, -1)}))

    def view_at(self, yaw: int) -> ViewModel:
        """The view that serves one of `yaws`."""
        return next(view for view in self.views if view.yaw == abs(yaw))

    def every_view(self, images: Images, boxes: BoxesLike) -> ViewResults:
        """What each of the V views makes of B images and their (B, 4) boxes."""
        images, boxes = list(images), box_array(boxes)
        check_faces(images, boxes.tolist())
        mirrors = [_mirrored(*face) for face in zip(images, boxes, strict=True)]
        origins = np.array([origin for _, origin in mirrors], np.float32).reshape(-1, 2)
        signs = np.array([-1, 1, -1, 1], np.float32)
        flipped = boxes[:, [2, 1, 0, 3]] * signs + np.tile(origins, 2)
        both = images + [mirror for mirror, _ in mirrors], np.vstack((boxes, flipped))
        count, found = len(images), {}
        for view in self.views:
            faces = both if view.yaw else (images, boxes)
            shapes = view.locate(*faces)
            logits = view.logits(*faces, shapes.detach())
            points = shapes.new_full((len(shapes), len(IBUG68), 2), torch.nan)
            points[:, view.template] = shapes
            found[view.yaw] = points[:count], logits[:count]
            if view.yaw:
                back = points[count:, IBUG68.mirror] - torch.from_numpy(origins).to(points)[:, None]
                found[-view.yaw] = back * back.new_tensor([-1, 1]), logits[count:]
        all_points, all_logits = zip(*(found[yaw] for yaw in self.yaws), strict=True)
        return ViewResults(torch.stack(all_points, 1), list(all_logits))

    def fitness(self, results: ViewResults) -> Tensor:
        """(B, V) in [0, 1]."""
        pairs = zip(self.yaws, results.logits, strict=True)
        return torch.stack([self.view_at(yaw).experts.fitness(logits) for yaw, logits in pairs], 1)

    def _points_and_fitness(self, images: Images, boxes: BoxesLike) -> tuple[Tensor, Tensor]:
        """The best view's (B, 68, 2) points, and every view's (B, V) fitness."""
        with without_autocast(self.views[0].cascade.reference.device):
            results = self.every_view(images, boxes)
            fitness = self.fitness(results)
        return completed(results.points[torch.arange(len(fitness)), fitness.argmax(1)]), fitness

    def forward(self, images: Images, boxes: BoxesLike) -> Tensor:
        """B images and (B, 4) boxes to (B, 68, 2) points."""
        return self._points_and_fitness(images, boxes)[0]

    def portable(self) -> PortableLandmarker:
        raise ValueError("a MultiView cannot be exported, since it is not one cascade: use face68")


def completed(points: Tensor) -> Tensor:
    """(B, 68, 2) points, with the mean head's in place of those that are NaN."""
    if not points.isnan().any():
        return points
    head = HEAD68.project(HEAD68.fit(points.numpy(force=True)))
    return points.where(~points.isnan(), torch.from_numpy(head).to(points))


def _mirrored(image: Tensor | Picture, box: Array) -> tuple[Tensor | Picture, tuple[int, int]]:
    """The face's surroundings, flipped: (x, y) is at (-x, y) from the origin that comes with it."""
    height, width = image.shape[1:] if isinstance(image, Tensor) else (image.height, image.width)
    left, top, right, bottom = surroundings(box, _MARGIN, width, height)
    if isinstance(image, Tensor):
        return image[:, top:bottom, left:right].flip(2), (right - 1, -top)
    return image.mirrored((left, top, right, bottom)), (right - 1, -top)
