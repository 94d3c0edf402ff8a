"""A user's function as a detector."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from torch_align.arrays import Array
from torch_align.geometry.boxes import box_array
from torch_align.images.picture import Picture
from torch_align.models.detectors.base import DEFAULT_MIN_FACE, Detections, Detector
from torch_align.threads import users_threads


class FunctionDetector(Detector):
    """Adapts a function of an (H, W, 3) RGB uint8 array.

    It returns (N, 4) boxes, or a tuple of those and (N,) scores. None is no boxes.
    """

    is_saved = False

    def __init__(self, function: Callable[[Array], Any]) -> None:
        super().__init__()
        self.function = partial(function)  # If it is a module, it does not become one of ours.

    def find_faces(self, picture: Picture, min_face: float = DEFAULT_MIN_FACE) -> Detections:
        pixels = picture.rgb().copy()
        with users_threads():
            found, scores = self.function(pixels), None
        if isinstance(found, tuple) and len(found) == 2 and np.shape(found[0]) != (4,):
            found, scores = found
        boxes = torch.from_numpy(box_array([] if found is None else found))
        if scores is None or not len(boxes):
            scores = torch.ones(len(boxes))
        scores = torch.as_tensor(scores if torch.is_tensor(scores) else np.float32(scores))
        return Detections.checked(boxes, scores, picture)
