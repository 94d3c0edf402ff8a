"""The faces' boxes for labels that cover too little of a face to imply them, such as pupils."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torch_align.geometry.boxes import box_centre, box_size, extent
from torch_align.images.picture import Picture
from torch_align.models import Adapted, Detector, Landmarker
from torch_align.models.modes import evaluating

# Labels whose centre is further than this many box sizes from a face's are not on that face.
_REACH = 0.9
# Points imply a box if they are this many, with this share of the spread of the base's.
_MIN_POINTS, _MIN_SPREAD = 5, 0.75
# Given boxes are the faces' if their median size is within this logarithm of the detected ones'.
_MAX_LOG_SIZE = 0.35
_SMALLEST_FACE = 24.0


def covers_part_of_face(model: Landmarker | None) -> bool:
    """Whether it is an adapted model whose points say little of where the whole face is."""
    if not isinstance(model, Adapted):
        return False
    own, base = (each.reference.var(0, correction=0).sum() for each in (model, model.base))
    return len(model.scheme) < _MIN_POINTS or bool(own < _MIN_SPREAD**2 * base)


def min_face_under(labels: Tensor) -> float:
    """The smallest face that (L, 2) labels can be on."""
    return max(extent(labels).view(2, 2).diff(dim=0).max().item() / 2, _SMALLEST_FACE)


def face_under(labels: Tensor, boxes: Tensor) -> int | None:
    """The index of the nearest of (N, 4) faces that (L, 2) labels can be on, if any."""
    gaps = (box_centre(boxes) - box_centre(extent(labels))).abs().amax(1) / box_size(boxes)
    return int(gaps.argmin()) if (gaps < _REACH).any() else None


def face_boxes(
    model: Landmarker,
    detector: Detector,
    pictures: Sequence[Callable[[], Picture]],
    labels: Tensor,
    given: Tensor | None,
) -> Tensor:
    """(N, 4) the given boxes if they are around whole faces, and else the detected faces'.

    A face that is not detected gets the box that its (L, 2) labels imply, however roughly.
    """
    assert isinstance(model, Adapted)
    implied = model.boxes_for(labels)
    grown = (_SMALLEST_FACE - box_size(implied)).clamp_min(0)[:, None] / 2
    boxes = implied + grown * torch.tensor([-1, -1, 1, 1])
    with evaluating(detector):
        for index, (picture, own) in enumerate(zip(pictures, labels, strict=True)):
            found = detector.candidates(picture(), min_face_under(own), None, False).boxes
            if (nearest := face_under(own, found)) is not None:
                boxes[index] = found[nearest]
    if (
        given is not None
        and (box_size(given) / box_size(boxes)).log().median().abs() < _MAX_LOG_SIZE
    ):
        return given
    return boxes
