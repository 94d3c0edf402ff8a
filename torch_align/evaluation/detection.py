"""Recall and false detections."""

from typing import NamedTuple

from torch import Tensor
from torchvision.ops import box_iou

from torch_align.data.boxes import MATCHING_IOU

FALSE_IOU = 0.1
_COUNTED_HEIGHT = 40.0


class DetectionSummary(NamedTuple):
    """The percentage of faces found, and the mean count of false boxes in a scene."""

    recall: float
    false_per_scene: float


class DetectionTally:
    """Scores detections scene by scene.

    A face at least 40 pixels high is found if a box overlaps it with an IoU of 0.3. A box is
    false if its IoU with every labelled face is under 0.1.
    """

    def __init__(self) -> None:
        self.scenes = 0
        self._face_scores: list[float] = []
        self._false_scores: list[float] = []

    def add(self, boxes: Tensor, scores: Tensor, faces: Tensor) -> None:
        """Count one scene's (N, 4) detections, their (N,) scores and its (M, 4) faces."""
        overlap = box_iou(faces, boxes)
        self.scenes += 1
        self._false_scores += scores[(overlap < FALSE_IOU).all(0)].tolist()
        for row in overlap[faces[:, 3] - faces[:, 1] >= _COUNTED_HEIGHT]:
            self._face_scores.append(max(scores[row >= MATCHING_IOU].tolist(), default=0.0))

    def at(self, threshold: float = 0.0) -> DetectionSummary:
        """The figures for the detections that score over `threshold`."""
        found = sum(score > threshold for score in self._face_scores)
        false = sum(score > threshold for score in self._false_scores)
        return DetectionSummary(100 * found / max(len(self._face_scores), 1), false / self.scenes)

    def threshold_for(self, false_per_scene: float) -> float:
        """The lowest threshold that gives at most this many false boxes a scene."""
        refused = sorted(self._false_scores, reverse=True)[int(false_per_scene * self.scenes) :]
        return refused[0] if refused else 0.0
