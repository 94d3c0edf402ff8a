"""Running any landmarker, and its judge, by the quickest way that there is."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from torch_align.boxes import BoxesLike
from torch_align.geometry import place_in_boxes
from torch_align.images import Array, Picture
from torch_align.models import Cascade, Judge, MultiView
from torch_align.models.cascade import Images, run_plan
from torch_align.schemes import Scheme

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
    if not isinstance(landmarker, Cascade) or landmarker.of_trees:
        if isinstance(landmarker, MultiView):
            points, fitness = landmarker.choose(images, boxes)
        else:
            points, fitness = landmarker(images, boxes), None
        return Fits(points, judge and judge(judge.reader.pyramid(images, boxes), points), fitness)

    # Calling the module itself is for those who have hooked or subclassed it.
    plain = type(landmarker) is Cascade and not (
        landmarker._forward_hooks or landmarker._forward_pre_hooks
    )
    plan, arguments = plain and landmarker.plan(images), judge and judge.kernel_arguments()
    if plan and (arguments or not judge):
        points, logits = map(
            torch.from_numpy, run_plan(plan, list(images), boxes, starts, arguments)
        )  # type: ignore[arg-type]
        return Fits(points, judge and logits)
    start = None if starts is None else torch.from_numpy(place_in_boxes(starts, boxes))
    pyramid = landmarker.pyramid(images, boxes) if plain or judge else None
    if plain:
        points = landmarker.every_stage(pyramid, boxes, start)[-1]  # type: ignore[arg-type]
    else:
        points = landmarker(images, boxes) if start is None else landmarker(images, boxes, start)
    return Fits(points, judge and judge(pyramid, points))
