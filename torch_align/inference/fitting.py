"""Running any landmarker, and its judge, by the quickest way that there is."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from torch_align.arrays import Array
from torch_align.geometry.boxes import BoxesLike, place_in_boxes
from torch_align.geometry.schemes import Scheme
from torch_align.images.picture import Picture
from torch_align.models import Cascade, Judge, MultiView
from torch_align.models.cascade import Images, run_plan

# Faces in one pass of a landmarker, which bounds the memory.
_BATCH = 256


class Landmarker(Protocol):
    scheme: Scheme

    def __call__(self, images: Images, boxes: BoxesLike) -> Tensor:
        """B images and (B, 4) boxes to (B, L, 2) points."""


class Fits(NamedTuple):
    """(B, L, 2) points, a judge's (B, 2) logits, and a multi-view model's (B, V) fitness."""

    points: Tensor
    logits: Tensor | None = None
    fitness: Tensor | None = None


def fit_faces(
    landmarker: Landmarker,
    judge: Judge | None,
    images: Sequence[Tensor | Picture],
    boxes: Array,
    starts: Array | None = None,
) -> Fits:
    """Fit a face in each of (B, 4) boxes that have been checked. Call it without gradients.

    A HOG cascade begins at `starts`, which are in box sizes from the boxes' centres.
    """
    if len(boxes) > _BATCH:
        slices = [slice(first, first + _BATCH) for first in range(0, len(boxes), _BATCH)]
        parts = [
            fit_faces(landmarker, judge, images[s], boxes[s], None if starts is None else starts[s])
            for s in slices
        ]
        columns = zip(*parts, strict=True)
        return Fits(*(None if each[0] is None else torch.cat(each) for each in columns))  # type: ignore[arg-type]
    if isinstance(landmarker, Cascade) and not landmarker.of_trees:
        return _fit_cascade(landmarker, judge, images, boxes, starts)
    if isinstance(landmarker, MultiView):
        points, fitness = landmarker.choose(images, boxes)
    else:
        points, fitness = landmarker(images, boxes), None
    return Fits(
        points, judge(judge.reader.pyramid(images, boxes), points) if judge else None, fitness
    )


def _fit_cascade(
    cascade: Cascade,
    judge: Judge | None,
    images: Sequence[Tensor | Picture],
    boxes: Array,
    starts: Array | None,
) -> Fits:
    """The judge reads the cascade's own pyramid."""
    # Calling the module itself is for those who have hooked or subclassed it.
    is_plain = type(cascade) is Cascade and not (
        cascade._forward_hooks or cascade._forward_pre_hooks
    )
    arguments = judge.kernel_arguments() if judge else None
    if is_plain and (arguments or not judge) and (plan := cascade.plan(images)):
        points, logits = run_plan(plan, list(images), boxes, starts, arguments)
        return Fits(torch.from_numpy(points), torch.from_numpy(logits) if judge else None)
    start = None if starts is None else torch.from_numpy(place_in_boxes(starts, boxes))
    pyramid = cascade.pyramid(images, boxes)
    shapes = (
        cascade.every_stage(pyramid, boxes, start)[-1]
        if is_plain
        else cascade(images, boxes, start)
    )
    return Fits(shapes, judge(pyramid, shapes) if judge else None)
