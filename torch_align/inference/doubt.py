"""How far a model's points are to be doubted, without labels to tell."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import Tensor

from torch_align.arrays import Array
from torch_align.geometry.boxes import box_centre, box_size
from torch_align.geometry.faces import Faces
from torch_align.images.picture import Picture

_TURN = 8.0
# In percent of a face's size: a second look that is further off than this has lost the face,
_LOST = 25.0
# and a score of 0 counts as this much error.
_BAD_FIT = 5.0


def judged_doubt(faces: Faces) -> Tensor:
    """(N,) from a judge's scores and any `uncertainty`, in about percent of each face's size."""
    doubt = _BAD_FIT * (1 - faces.scores)
    if faces.uncertainty is None:
        return doubt
    pixels = faces.uncertainty.where(faces.visible, torch.nan).nanmean(1)
    whole = faces.judged
    return doubt + (100 * pixels / box_size(whole.scheme.boxes(whole.points))).nan_to_num()


def unsteadiness(
    faces: Faces,
    picture: Picture,
    predict: Callable[[Picture, Array | None], Faces],
    has_boxes: bool = False,
) -> Tensor:
    """(N,) how far the points stray, in percent of each face's size, in a turned picture.

    It needs no judge: a model that has lost its way ends somewhere else each time.

    Args:
        faces: One or more, found in `picture`.
        picture: Their picture.
        predict: Gives the faces of a picture, from boxes if there are any.
        has_boxes: Whether the faces' boxes were given, and not detected.
    """
    size, points, boxes = (picture.width, picture.height), faces.points.cpu(), faces.boxes.cpu()
    centres = box_centre(boxes)
    matrix = cv2.getRotationMatrix2D(centres.mean(0).tolist(), _TURN, 1).astype(np.float32)
    pixels = cv2.warpAffine(picture.rgb(), matrix, size, borderMode=cv2.BORDER_REPLICATE)
    turn, shift = torch.from_numpy(matrix[:, :2].T), torch.from_numpy(matrix[:, 2])
    moved = (centres @ turn + shift).clamp(torch.zeros(2), torch.tensor(size) - 1.0)
    given = (boxes + (moved - centres).tile(2)).numpy() if has_boxes else None
    second, points = predict(Picture(pixels), given).points.cpu(), points @ turn + shift
    if not len(second):
        return torch.full((len(faces),), _LOST)
    second = second[torch.cdist(points.mean(1), second.mean(1)).argmin(1)]
    distances = 100 * (second - points).norm(dim=2).mean(1) / box_size(boxes)
    return distances.nan_to_num(_LOST).clamp_max(_LOST)
