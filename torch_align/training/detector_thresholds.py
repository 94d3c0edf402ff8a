"""Setting a detector's thresholds, and the weights of its logits, on validation scenes."""

from collections.abc import Iterator, Sequence
from functools import partial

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
# For the proposer's logits, and for weighed ones.
_LOWEST_BARS = LOWEST_BAR, -6.0
_RIDGE, _NEWTON_STEPS = 10.0, 20


def set_thresholds(
    detector: FaceDetector,
    scenes: Sequence[Scene],
    passed_on: Sequence[float],
    false_per_scene: float,
) -> DetectionTally:
    """Set them network by network, as `DetectorFit` describes, and tally the result."""
    labels = [torch.from_numpy(scene.boxes) for scene in scenes]
    bars: list[float] = []
    for index in range(len(detector.networks)):
        pyramids = partial(_pyramids, detector, scenes)
        if index:
            looks = []
            for levels in pyramids():
                given = detector.search(levels, bars)
                seen = detector.verify(index, levels, given)
                looks.append(np.column_stack((seen, given[:, LOGIT])))
            detector.evidence[index - 1] = torch.from_numpy(_calibration(looks, labels))
        is_last, tally = index == len(detector.bars), DetectionTally()
        for levels, faces in zip(pyramids(), labels, strict=True):
            found = detections(detector.search(levels, [*bars, _LOWEST_BARS[min(index, 1)]]))
            tally.add(*found.at_least(DEFAULT_MIN_FACE if is_last else 0), faces)
        least = tally.threshold_for(passed_on[min(index, len(passed_on) - 1)])
        bars.append(max(torch.tensor(least).logit().item(), _LOWEST_BARS[min(index, 1)]))
    detector.bars.copy_(torch.tensor(bars[:-1]))
    detector.threshold.fill_(max(tally.threshold_for(false_per_scene), _LOWEST_THRESHOLD))
    return tally


def _pyramids(detector: FaceDetector, scenes: Sequence[Scene]) -> Iterator[list[Array]]:
    return (detector.pyramid(Picture(scene.path).rgb(), DEFAULT_MIN_FACE) for scene in scenes)


def _calibration(scenes: Sequence[Array], labels: Sequence[Tensor]) -> Array:
    """Logistic regression on the logits, drawn towards the latest alone."""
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
