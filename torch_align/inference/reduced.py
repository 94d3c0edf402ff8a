"""Working on a JPEG that is decoded no larger than its faces need."""

from typing import NamedTuple

import numpy as np

from torch_align.arrays import Array
from torch_align.geometry.boxes import box_size
from torch_align.images.picture import Picture
from torch_align.models import Detector, FaceDetector, Landmarker
from torch_align.models.detectors.base import DEFAULT_MIN_FACE
from torch_align.models.landmarker import Located


class Reduced(NamedTuple):
    """A picture that is `factor` times smaller than the caller's, which is mostly 1."""

    picture: Picture
    factor: int = 1

    @classmethod
    def for_boxes(cls, picture: Picture, landmarker: Landmarker, boxes: Array) -> "Reduced":
        if not (picture.is_reducible and len(boxes)):
            return cls(picture)
        return cls(*picture.reduced(landmarker.reduction(box_size(boxes).min())))

    @classmethod
    def for_search(
        cls, picture: Picture, detector: Detector, landmarker: Landmarker, min_face: float
    ) -> "Reduced":
        """The smallest face that may be found decides.

        To try a half first would save a quarter of the decoding's time, and double it wherever a
        small face turned up. Another detector is always shown the whole picture.
        """
        if not (picture.is_reducible and type(detector) is FaceDetector):
            return cls(picture)
        limit = min(min_face / DEFAULT_MIN_FACE, landmarker.reduction(min_face))
        return cls(*picture.reduced(limit))

    def own_boxes(self, boxes: Array) -> Array:
        return boxes if self.factor == 1 else (boxes + 0.5) / self.factor - 0.5

    def callers_boxes(self, boxes: Array) -> Array:
        return boxes if self.factor == 1 else (boxes + 0.5) * self.factor - 0.5

    def callers_points(self, located: Located) -> Located:
        if self.factor == 1:
            return located
        return located.moved(np.c_[self.factor * np.eye(2), [(self.factor - 1) / 2] * 2])
