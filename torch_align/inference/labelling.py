"""Labelling faces with a teacher: only the points that it gives twice over are kept."""

from dataclasses import replace

import cv2
import torch

from torch_align.geometry.boxes import box_size
from torch_align.geometry.faces import Faces
from torch_align.images.picture import Picture
from torch_align.inference.aligner import Aligner

# The second look is at a picture this much larger, so that it differs even without a mirror.
_ZOOM = 1.12
# A single point may differ by this many times the tolerance of the mean.
_SINGLE_POINT = 3.0


def consistent_faces(
    teacher: Aligner, picture: Picture, min_face: float, tolerance: float
) -> tuple[Faces, torch.Tensor, int]:
    """The faces whose points agree with those on an enlarged mirror image of the picture.

    Args:
        teacher: The model. One whose scheme has no mirror pairs gets no mirror image.
        picture: With any number of faces.
        min_face: As for `predict`.
        tolerance: The largest mean distance between the two, in percent of the face's size. The
            points that are not `visible` do not count.

    Returns:
        The faces with the mean of the two, (N, L) whether each point agrees, and the count of
        faces that were found but not kept.
    """
    first, scheme = teacher.find(picture, min_face), teacher.scheme
    nothing = first[:0], first.visible[:0], len(first)
    if not len(first):
        return nothing
    pixels = cv2.resize(picture.rgb(), None, fx=_ZOOM, fy=_ZOOM, interpolation=cv2.INTER_CUBIC)
    pixels = cv2.flip(pixels, 1) if scheme.can_mirror else pixels
    second = teacher.find(Picture(pixels), _ZOOM * min_face).points
    if not len(second):
        return nothing
    if scheme.can_mirror:
        second = second[:, scheme.mirror]
        second[..., 0] = pixels.shape[1] - 1 - second[..., 0]
    second = (second + 0.5) / _ZOOM - 0.5
    second = second[torch.cdist(first.points.mean(1), second.mean(1)).argmin(1)]
    gaps = 100 * (first.points - second).norm(dim=2) / box_size(first.boxes)[:, None]
    agrees = gaps <= _SINGLE_POINT * tolerance
    kept = gaps.where(first.visible, torch.nan).nanmean(1) <= tolerance
    # Training refuses a face that is mostly off its picture.
    kept &= (agrees & first.visible).float().mean(1) > 1 / 3
    faces = replace(first, points=(first.points + second) / 2)[kept]
    return faces, agrees[kept], len(first) - len(faces)
