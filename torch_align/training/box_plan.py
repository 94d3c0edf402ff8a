"""The boxes that a run trains from, so that its model works from a detector's too."""

import json
import zlib
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch.utilities import rank_zero_info, rank_zero_warn
from torch import Tensor

from torch_align.arrays import Array
from torch_align.geometry.boxes import box_size, extent
from torch_align.geometry.schemes import Scheme
from torch_align.images.picture import Picture
from torch_align.inference.detectors import DetectorLike, as_detector
from torch_align.models import Cascade, Detector, NoDetector, WholePictureDetector
from torch_align.models.registry import construct, describe
from torch_align.solvers.starting_boxes import BoxKind, detection_of, implies_face_boxes

# Pictures that the detector sees, and the share in which it must find the points' face.
SAMPLE, _MIN_FOUND = 100, 0.4
_MIN_FACE = 20.0
# In sizes of the detector's box: a kind of box with a corner further from it is another kind.
_SAME_KIND = 0.2
# So many boxes are looked at. One is its picture if no edge is further off than this share of it.
_OUTLINES, _SAME_EDGE = 20, 0.05


class BoxPlan(NamedTuple):
    """Keeps the boxes of one kind, and puts such a box in place of any other.

    Attributes:
        kind: What the model starts from.
        scheme: That of the kind's shape.
        replace_all: The labels' boxes are too loose to start from.
    """

    kind: BoxKind
    scheme: Scheme
    replace_all: bool = False

    @classmethod
    def of(cls, cascade: Cascade) -> "BoxPlan | None":
        """For a trained cascade, if its kind of box is known."""
        kind = BoxKind.of(cascade)
        return kind and cls(kind, cascade.scheme)

    @classmethod
    def measure(
        cls, scheme: Scheme, points: Tensor, boxes: Tensor | None, detections: Tensor
    ) -> "BoxPlan | None":
        """From (N, L, 2) labels, their (N, 4) boxes and `face_boxes`; None if these are no faces.

        Without `boxes`, the plan is for the detector's own kind.
        """
        if detections.isfinite().all(1).sum() < _MIN_FOUND * min(len(points), SAMPLE):
            return None
        detectors = BoxKind.of_detections(points, detections)
        if not detectors.shape.isfinite().all():  # A point is labelled on no face.
            return None
        kind = detectors if boxes is None else detectors.like(points, boxes, detections)
        if kind is None:
            rank_zero_info("The labels' boxes are a poor start: training from the detector's kind")
        return cls(kind or detectors, scheme, kind is None)

    def as_dict(self) -> dict[str, Any]:
        """Tensors and plain data, for a checkpoint."""
        return self._asdict() | {"kind": [*self.kind], "scheme": json.dumps(describe(self.scheme))}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "BoxPlan":
        """What `as_dict` was called on."""
        kind = BoxKind(*(tensor.cpu() for tensor in fields["kind"]))
        return cls(kind, construct(json.loads(fields["scheme"])), fields["replace_all"])

    def __call__(self, points: Tensor, boxes: Tensor, scheme: Scheme, training: bool) -> Tensor:
        """The (N, 4) boxes to use for a set's (N, L, 2) points in `scheme`, given its own."""
        if scheme != self.scheme:
            points = self.scheme.adopt(points, scheme)
        kind = self.kind.with_groups(self.scheme, points.shape[1])
        generator = torch.Generator().manual_seed(zlib.crc32(points.numpy().tobytes()))
        kept = kind.suits(points, boxes) & (not self.replace_all)
        is_detectors = (kind.usual_box.abs() - 0.5).abs().max() <= _SAME_KIND
        if training and not (is_detectors and implies_face_boxes(self.scheme)):
            # A box that was drawn round the points gives them away, as no detector's does.
            kept &= torch.rand(len(boxes), generator=generator) < 0.5
        noise = torch.randn(len(boxes), 3, generator=generator)
        planned = kind.boxes_for(points, noise)
        return boxes.where((kept | ~(box_size(planned) > 0))[:, None], planned)


def detector_of_things(boxed: Iterable[tuple[Picture, Array]]) -> type[Detector]:
    """What stands in for the face detector, given the training pictures and their boxes."""
    for picture, box in islice(boxed, _OUTLINES):
        sides = np.tile((picture.width, picture.height), 2)
        if abs(box / sides - (0, 0, 1, 1)).max() > _SAME_EDGE:
            rank_zero_info("These are not faces: the model will need boxes, or a detector")
            return NoDetector
    return WholePictureDetector


def face_boxes(
    scheme: Scheme,
    points: Tensor,
    pictures: Iterable[tuple[int, Picture]],
    detector: DetectorLike | None = None,
) -> Tensor:
    """The detector's (N, 4) boxes for (N, L, 2) labels, with NaN where they are not known.

    A built-in scheme's points imply them. Otherwise the detector runs on the indexed pictures.
    """
    if implies_face_boxes(scheme):
        is_whole = points.isfinite().flatten(1).all(1, keepdim=True)
        return scheme.boxes(points).where(is_whole | (is_whole.sum() < SAMPLE * _MIN_FOUND), np.nan)
    boxes = points.new_full((len(points), 4), np.nan)
    try:
        finder = as_detector(detector)
    except FileNotFoundError:
        if detector is not None:
            raise
        rank_zero_warn("the model will need boxes like its labels': set the data's detector")
        return boxes
    for index, picture in pictures:
        corners = extent(points[index])
        min_face = max(_MIN_FACE, (corners[2:] - corners[:2]).max().item() / 2)
        found = finder.find_faces(picture, min_face).boxes
        if (match := detection_of(points[index], found)) is not None:
            boxes[index] = found[match]
    return boxes
