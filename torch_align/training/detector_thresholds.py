"""Setting a detector's thresholds, and the weights of its logits, on validation scenes."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_iou

from torch_align.arrays import Array
from torch_align.data.boxes import MATCHING_IOU
from torch_align.evaluation.detection import FALSE_IOU, DetectionTally
from torch_align.models.detectors.base import DEFAULT_MIN_FACE
from torch_align.models.detectors.face_detector import LOWEST_BAR, FaceDetector, detections
from torch_align.ops.candidates import LOGIT

# Scenes with few false candidates must not let everything through.
_LOWEST_THRESHOLD = 0.35
_RIDGE, _NEWTON_STEPS = 10.0, 20


def set_thresholds(
    detector: FaceDetector,
    searches: Sequence[tuple[list[Array], Tensor]],
    passed_on: Sequence[float],
    false_per_scene: float,
) -> DetectionTally:
    """From each scene's `search` with the lowest bars, and its (M, 4) faces. Tallies the result."""
    labels = [faces for _, faces in searches]
    bars: list[float] = []

    def surviving(stage: int) -> list[Array]:
        found = (each[stage] for each, _ in searches)
        return [faces[(faces[:, :LOGIT:-1] > bars).all(1)] for faces in found]

    def tally(scenes: Iterable[Array], min_face: float) -> DetectionTally:
        result = DetectionTally()
        for found, faces in zip(scenes, labels, strict=True):
            result.add(*detections(found).at_least(min_face), faces)
        return result

    for stage in range(len(detector.bars)):
        allowed = passed_on[min(stage, len(passed_on) - 1)]
        least = torch.tensor(tally(surviving(stage), 0).threshold_for(allowed))
        bars.append(max(least.logit().item(), LOWEST_BAR))
    detector.bars.copy_(torch.tensor(bars))
    last = surviving(len(bars))
    detector.evidence.copy_(torch.from_numpy(_calibration(last, labels)))
    result = tally(map(detector.weigh, last), DEFAULT_MIN_FACE)
    detector.threshold.fill_(max(result.threshold_for(false_per_scene), _LOWEST_THRESHOLD))
    return result


def _calibration(scenes: Sequence[Array], labels: Sequence[Tensor]) -> Array:
    """Logistic regression on the logits, drawn towards the last network's alone."""
    rows, truths = [], []
    for found, faces in zip(scenes, labels, strict=True):
        overlaps = box_iou(detections(found).boxes, faces).numpy()
        is_face = (overlaps >= MATCHING_IOU).any(1)
        is_clear = is_face | (overlaps < FALSE_IOU).all(1)
        rows.append(np.column_stack((found[:, LOGIT:], np.ones(len(found))))[is_clear])
        truths.append(is_face[is_clear])
    logits, truth = np.concatenate(rows), np.concatenate(truths)
    identity = np.eye(logits.shape[1])
    weights = np.zeros(len(identity))
    for _ in range(_NEWTON_STEPS):
        chances = 0.5 + 0.5 * np.tanh(logits @ weights / 2)
        slope = (chances - truth) @ logits + _RIDGE * (weights - identity[0])
        curvature = (logits.T * chances * (1 - chances)) @ logits + _RIDGE * identity
        weights -= np.linalg.solve(curvature, slope)
    return weights
