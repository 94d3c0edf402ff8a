"""Labelling faces with a teacher: only the points that it gives twice over are kept."""

from dataclasses import replace

import cv2
import torch
from torch import Tensor

from torch_align.geometry.boxes import box_size
from torch_align.geometry.faces import Faces
from torch_align.images.picture import Picture
from torch_align.inference.aligner import Aligner
from torch_align.models import Cascade
from torch_align.models.modes import evaluating

# The second look is at a picture this much larger, so that it differs even without a mirror.
_ZOOM = 1.12
# A single point may differ by this many times the tolerance of the mean.
_SINGLE_POINT = 3.0
# Under this score, a fit may have started too far off for one pass of the last stage.
_DOUBTFUL_SCORE, _MAX_PASSES = 0.9, 3


def consistent_faces(
    teacher: Aligner, picture: Picture, min_face: float, tolerance: float, sure: float = 1.0
) -> tuple[Faces, Tensor, int]:
    """The faces whose points agree with those on an enlarged mirror image of the picture.

    Args:
        teacher: The model. One whose scheme has no mirror pairs gets no mirror image.
        picture: With any number of faces.
        min_face: As for `predict`.
        tolerance: The largest mean distance between the two, in percent of the face's size. The
            points that are not `visible` do not count.
        sure: A picture whose faces all score over this gets no second look.

    Returns:
        The faces with the mean of the two, (N, L) whether each point agrees, and the count of
        faces that were found but not kept.
    """
    first, scheme = _look(teacher, picture, min_face, tolerance), teacher.scheme
    if (first.scores > sure).all():
        return _usable(first, torch.ones_like(first.visible), first.scores > sure)
    pixels = cv2.resize(picture.rgb(), None, fx=_ZOOM, fy=_ZOOM, interpolation=cv2.INTER_CUBIC)
    pixels = cv2.flip(pixels, 1) if scheme.can_mirror else pixels
    second = _look(teacher, Picture(pixels), _ZOOM * min_face, tolerance).points
    if not len(second):
        return first[:0], first.visible[:0], len(first)
    if scheme.can_mirror:
        second = second[:, scheme.mirror]
        second[..., 0] = pixels.shape[1] - 1 - second[..., 0]
    second = (second + 0.5) / _ZOOM - 0.5
    second = second[torch.cdist(first.points.mean(1), second.mean(1)).argmin(1)]
    gaps = 100 * (first.points - second).norm(dim=2) / box_size(first.boxes)[:, None]
    agrees = gaps <= _SINGLE_POINT * tolerance
    kept = gaps.where(first.visible, torch.nan).nanmean(1) <= tolerance
    return _usable(replace(first, points=(first.points + second) / 2), agrees, kept)


def _usable(faces: Faces, agrees: Tensor, kept: Tensor) -> tuple[Faces, Tensor, int]:
    # Training refuses a face that is mostly off its picture.
    kept = kept & ((agrees & faces.visible).float().mean(1) > 1 / 3)
    return faces[kept], agrees[kept], int((~kept).sum())


def _look(teacher: Aligner, picture: Picture, min_face: float, tolerance: float) -> Faces:
    """The faces. A cascade's last stage goes on with a doubtful one until that settles."""
    faces, cascade = teacher.find(picture, min_face), teacher.landmarker
    if type(cascade) is not Cascade:
        return faces
    for row in (faces.scores < _DOUBTFUL_SCORE).nonzero():
        pyramid = cascade.pyramid([picture], faces.boxes[row])
        for _ in range(_MAX_PASSES):
            with torch.no_grad(), evaluating(cascade):
                moved = cascade.stages[-1](pyramid, faces.points[row], cascade.reference)
            step, faces.points[row] = (moved - faces.points[row]).norm(dim=2).mean(), moved
            if 100 * step <= tolerance / 2 * box_size(faces.boxes[row]):
                break
    return faces
