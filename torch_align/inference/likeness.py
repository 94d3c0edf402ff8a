"""What a followed face has looked like lately, to notice that another has taken its place."""

from collections.abc import Sequence

import cv2
import numpy as np

from torch_align.arrays import Array
from torch_align.images.picture import Picture, surroundings
from torch_align.images.thumbnails import thumbnail

_SIDE = 12
# The correlation over which a face is the same, and how much of each such sight is remembered.
_SAME, _LEARNING = 0.75, 0.25


class Likeness:
    """A thumbnail of one face. It tells two people apart for a few seconds, and no longer."""

    def __init__(self, picture: Picture, box: Sequence[float]) -> None:
        self._pixels = _pixels(picture, box)

    def correlation(self, picture: Picture, box: Sequence[float]) -> float:
        """With the face in a box."""
        return self._correlation(_pixels(picture, box))

    def recognise(self, picture: Picture, box: Sequence[float]) -> bool:
        """Whether the face in a box is this one, which is then learned from."""
        if is_same := self._correlation(pixels := _pixels(picture, box)) > _SAME:
            self._pixels += _LEARNING * (pixels - self._pixels)
        return is_same

    def _correlation(self, pixels: Array) -> float:
        return float(pixels @ self._pixels) / (float(self._pixels @ self._pixels) ** 0.5 + 1e-9)


def _pixels(picture: Picture, box: Sequence[float]) -> Array:
    """Of mean 0 and length 1; or all 0, for a box that is off the picture."""
    left, top, right, bottom = region = surroundings(box, 0, picture.width, picture.height)
    if left >= right or top >= bottom:
        return np.zeros(3 * _SIDE**2, np.float32)
    samples = thumbnail(picture, region, (2 * _SIDE, 2 * _SIDE))
    pixels = cv2.resize(samples, (_SIDE, _SIDE)).astype(np.float32)
    pixels = (pixels - np.array(cv2.mean(pixels)[:3], np.float32)).ravel()
    return pixels / (float(pixels @ pixels) ** 0.5 + 1e-9)
