"""Teaching a detector the faces of an update, if it misses them."""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from torch_align.arrays import Array
from torch_align.geometry.boxes import FOREHEAD, extent
from torch_align.geometry.schemes import IBUG68
from torch_align.geometry.similarity import fit_similarity
from torch_align.images.picture import Picture
from torch_align.models import (
    Cascade,
    Detector,
    FaceDetector,
    NoDetector,
    ObjectCascade,
    TaughtDetector,
    WholePictureDetector,
)
from torch_align.models.detectors.base import DEFAULT_MIN_FACE
from torch_align.models.modes import evaluating
from torch_align.solvers.face_boxes import covers_part_of_face
from torch_align.solvers.specialist import face_exhibit, trained_specialist
from torch_align.solvers.starting_boxes import BoxKind, completed

# A detector that misses no more than this share is left alone.
_TOLERATED = 0.05
# A face is found by a box with this IoU, if the cosine of any error in its roll is over this.
_FOUND_IOU, _FOUND_ROLL = 0.35, 0.5
# So many faces are looked at, however many there are.
_MAX_FACES = 200
# Each specialist adds to the time of every search.
_MAX_SPECIALISTS = 4


class SoughtFaces(NamedTuple):
    """Faces that a detector should find. Their pictures may hold others too.

    Attributes:
        pictures: For each face, a function that reads its picture.
        boxes: (N, 4) of the detector's kind: the extent of the 68 points.
        rolls: (N,) in radians, clockwise.
    """

    pictures: Sequence[Callable[[], Picture]]
    boxes: Array
    rolls: Array

    @classmethod
    def of(
        cls, cascade: Cascade, pictures: Sequence[Callable[[], Picture]], labels: Tensor
    ) -> "SoughtFaces":
        """From a cascade's (N, L, 2) labels, which may go on to its scheme's groups.

        There are none for labels that do not tell where a whole face is.
        """
        if isinstance(cascade, ObjectCascade) or covers_part_of_face(cascade):
            return cls([], np.zeros((0, 4)), np.zeros(0))
        kind, labels = BoxKind.of(cascade), labels.cpu().float()
        assert kind is not None, "only trees have none, and they take no updates"
        kind = kind.with_groups(cascade.scheme, labels.shape[1])
        if cascade.scheme == IBUG68:
            boxes = extent(completed(labels, kind.shape))
        else:
            boxes = kind._replace(usual_box=torch.tensor([-0.5, -0.5, 0.5, 0.5])).boxes_for(labels)
        across, down = fit_similarity(kind.shape.expand_as(labels), labels).axis.unbind(1)
        return cls(pictures, boxes.numpy(), down.atan2(across).numpy())

    def only(self, indices: Array) -> "SoughtFaces":
        """Those with these indices."""
        pictures = [self.pictures[index] for index in indices]
        return SoughtFaces(pictures, self.boxes[indices], self.rolls[indices])

    def found_by(self, *detectors: Detector) -> Array:
        """(D, N) whether each detector finds each face, as it searches by default."""
        from torchvision.ops import box_iou  # At the top, it would slow every start.

        found = np.zeros((len(detectors), len(self.boxes)), bool)
        for index, (read, box, roll) in enumerate(zip(*self, strict=True)):
            picture = read()
            for row, detector in zip(found, detectors, strict=True):
                with evaluating(detector):
                    boxes, _, rolls = detector.candidates(picture, DEFAULT_MIN_FACE, None, False)
                is_on = box_iou(boxes, torch.tensor(box)[None])[:, 0].numpy() >= _FOUND_IOU
                is_turned_alike = rolls is None or np.cos(rolls - roll) > _FOUND_ROLL
                row[index] = (is_on & is_turned_alike).any()
        return found


def taught_detector(detector: Detector, faces: SoughtFaces) -> Detector:
    """A new detector that also finds faces like these; or this one, which is never changed.

    It is this one if it finds them already, or, with a warning, if it cannot learn them. Faces
    under the default `min_face` do not count.
    """
    if isinstance(detector, NoDetector | WholePictureDetector):
        return detector
    sides = (faces.boxes[:, 2:] - faces.boxes[:, :2]).max(1)
    large = np.flatnonzero(sides >= (1 - FOREHEAD) * DEFAULT_MIN_FACE)
    faces = faces.only(np.random.default_rng(0).permutation(large)[:_MAX_FACES])
    missed = np.flatnonzero(~faces.found_by(detector)[0])
    if len(missed) <= _TOLERATED * len(faces.boxes):
        return detector
    if type(detector) in (FaceDetector, TaughtDetector):
        taught = _with_specialist(cast(FaceDetector, detector), faces)
        if (~faces.found_by(taught)).sum() < len(missed):
            return taught
        cause = "training did not help it"
    else:
        cause = f"a {type(detector).__name__} cannot be taught"
    count = f"the detector misses {len(missed)} of {len(faces.boxes)} new faces"
    warnings.warn(f"{count}, and {cause}: give `predict` the boxes of such faces", stacklevel=2)
    return detector


def _with_specialist(detector: FaceDetector, faces: SoughtFaces) -> TaughtDetector:
    """A specialist that knows this kind learns on. Otherwise one is added, while there is room."""
    start, others = detector, list(getattr(detector, "specialists", ()))
    if others:
        plain, *special = faces.found_by(TaughtDetector.of(detector, []), *others)
        gains = (special & ~plain).sum(1)
        if 2 * gains.max() >= (~plain).sum() or len(others) >= _MAX_SPECIALISTS:
            start = others.pop(gains.argmax())
    exhibits = [face_exhibit(read(), box, roll) for read, box, roll in zip(*faces, strict=True)]
    return TaughtDetector.of(detector, [*others, trained_specialist(start, exhibits)])
