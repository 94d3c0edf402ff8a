"""Finding the points of faces that may be any way up."""

import math
from collections.abc import Callable

import cv2
import numpy as np
import torch

from torch_align.arrays import Array
from torch_align.geometry.boxes import box_centre, box_size
from torch_align.images.picture import Picture
from torch_align.models.judge import scores_and_confidence
from torch_align.models.landmarker import Located

# A face that leans more is turned upright first, so that any landmarker can take it.
MAX_LEAN = math.radians(15)
# How far from a face's centre its picture then reaches, in box sizes.
REACH = 1.2
# A larger face is shrunk to about this many pixels.
MAX_SIZE = 400
# The detector takes about one upright face in a thousand for one that is upside down. So such a
# face is tried upright too, if it scores under this and no other is within so many of its sizes.
GOOD_SCORE, APART = 0.5, 0.8


def locate_rolled(
    locate: Callable[[Picture, Array], tuple[Array, Located]],
    picture: Picture,
    boxes: Array,
    rolls: Array | None,
) -> tuple[Array, Located]:
    """The boxes and points of faces in (N, 4) boxes at (N,) rolls in radians.

    `locate` does the same for faces that are nearly upright, and may move their boxes.
    """
    if rolls is None or not (is_turned := np.cos(rolls) < math.cos(MAX_LEAN)).any():
        return locate(picture, boxes)
    centres, boxes = box_centre(boxes), boxes.copy()
    boxes[~is_turned], located = locate(picture, boxes[~is_turned])
    parts = [located]
    for box, roll in zip(boxes[is_turned], rolls[is_turned].tolist(), strict=True):
        upright, own, back = _upright(picture, box, roll)
        located = locate(upright, own)[1].moved(back)
        if math.cos(roll) < 0 and not _is_good(located):
            is_near = np.linalg.norm(centres - box_centre(box), axis=1) < APART * box_size(box)
            if is_near.sum() == 1 and _is_good(again := locate(picture, box[None])[1]):
                located = again
        parts.append(located)
    order = torch.from_numpy(is_turned.argsort(kind="stable").argsort())
    return boxes, Located.join(parts, order)


def _is_good(located: Located) -> bool:
    return located.logits is None or bool(scores_and_confidence(located.logits)[0] > GOOD_SCORE)


def _upright(picture: Picture, box: Array, roll: float) -> tuple[Picture, Array, Array]:
    """The face's surroundings turned upright, its (1, 4) box there, and the (2, 3) map back."""
    size, limits = float(box_size(box)), np.array((picture.width, picture.height))
    centre, step = (box[:2] + box[2:]) / 2, math.ceil(size / MAX_SIZE)
    low = (centre - 1.5 * REACH * size).clip(0, limits - 1).astype(int)
    high = (centre + 1.5 * REACH * size).clip(low + 1, limits).astype(int)
    pixels, reach = picture.rgb((*low.tolist(), *high.tolist())), math.ceil(REACH * size / step)
    pixels = cv2.blur(pixels, (step | 1,) * 2) if step > 2 else pixels
    cos, sin = step * math.cos(roll), step * math.sin(roll)
    back = np.array([[cos, -sin, 0], [sin, cos, 0]])
    back[:, 2] = centre - reach * back.sum(1)
    matrix, flags = back - np.outer(low, (0, 0, 1)), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    pixels = cv2.warpAffine(pixels, matrix, (2 * reach + 1,) * 2, None, flags, cv2.BORDER_REPLICATE)
    return Picture(pixels), reach + size / step * np.array([[-1, -1, 1, 1]], np.float32) / 2, back
