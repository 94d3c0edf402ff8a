"""Setting a detector's thresholds, and the weights of its logits, on validation scenes."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_iou

from torch_align.arrays import Array
from torch_align.data.boxes import MATCHING_IOU
from torch_align.data.scenes import Scene
from torch_align.evaluation.detection import FALSE_IOU, DetectionTally
from torch_align.images.picture import Picture
from torch_align.models.detectors.base import DEFAULT_MIN_FACE
from torch_align.models.detectors.face_detector import LOWEST_BAR, FaceDetector, detections
from torch_align.ops.candidates import LOGIT

# Scenes with few false candidates must not let everything through.
_LOWEST_THRESHOLD = 0.35
_RIDGE, _NEWTON_STEPS = 10.0, 20


def set_thresholds(
    detector: FaceDetector,
    scenes: Sequence[Scene],
    passed_on: Sequence[float],
    false_per_scene: float,
) -> DetectionTally:
    """Set them network by network, as `DetectorFit` describes, and tally the result."""
    labels = [torch.from_numpy(scene.boxes) for scene in scenes]
    bars = [LOWEST_BAR] * len(detector.bars)

    def candidates(stage: int) -> list[Array]:
        searches = (detector.search(Picture(s.path).rgb(), DEFAULT_MIN_FACE, bars) for s in scenes)
        return [next(islice(search, stage, None)) for search in searches]

    def tally(found: Iterable[Array], min_face: float) -> DetectionTally:
        result = DetectionTally()
        for each, faces in zip(found, labels, strict=True):
            result.add(*detections(each).at_least(min_face), faces)
        return result

    for stage in range(len(bars)):
        least = tally(candidates(stage), 0).threshold_for(passed_on[min(stage, len(passed_on) - 1)])
        bars[stage] = max(torch.tensor(least).logit().item(), LOWEST_BAR)
    detector.bars.copy_(torch.tensor(bars))
    last = candidates(len(bars))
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
