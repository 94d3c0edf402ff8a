"""The boxes of labelled faces: from a file, from a detector or from the points."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_iou

from torch_align.arrays import Array
from torch_align.files import find_path
from torch_align.formats.labels.labels import LabelledFace, picture_name
from torch_align.formats.labels.tables import LabelError, read_columns
from torch_align.geometry.boxes import box_size
from torch_align.geometry.schemes import Scheme
from torch_align.inference.detectors import Detector, DetectorLike, as_detector
from torch_align.models import Cascade, Landmarker
from torch_align.models.detectors.base import DEFAULT_MIN_FACE
from torch_align.solvers.face_boxes import covers_part_of_face, face_boxes
from torch_align.solvers.given_faces import labels_for
from torch_align.solvers.starting_boxes import detection_of, implies_face_boxes, suited_boxes

BOX_FILE = "boxes.csv"
# A detection that overlaps a labelled face by this much has found it.
MATCHING_IOU = 0.3
_MAX_LOG_SIZE = 0.35

_log = logging.getLogger(__name__)


def stacked_points(faces: Sequence[LabelledFace]) -> Tensor:
    """The (N, L, 2) labels of one or more faces."""
    return torch.from_numpy(np.stack([face.points for face in faces]))


def stacked_boxes(faces: Sequence[LabelledFace]) -> Tensor:
    """The (N, 4) boxes of faces that have them."""
    return torch.from_numpy(np.array([face.box for face in faces]))


def read_box_table(path: Path) -> dict[str, list[Array]]:
    """The boxes of each picture in a CSV file with the columns image, x0, y0, x1 and y1."""
    boxes: dict[str, list[Array]] = {}
    for row in read_columns(path, ["image", "x0", "y0", "x1", "y1"]):
        x0, y0, x1, y1 = box = row.numbers(1)
        if not (x0 < x1 and y0 < y1):
            raise row.error(f"the box ({x0:g}, {y0:g}, {x1:g}, {y1:g}) is empty or NaN")
        boxes.setdefault(picture_name(row.fields[0]), []).append(np.array(box, np.float32))
    return boxes


def find_box_file(root: Path) -> str | None:
    """The data's own box file, relative to `root`, which may be a part such as 300w/ibug."""
    if path := find_path(root, BOX_FILE):
        return path.name
    for folder in ("..", "../.."):
        with contextlib.suppress(OSError, LabelError):
            path = find_path(root / folder, BOX_FILE)
            if path and _names_under(root, path, read_box_table(path)):
                return f"{folder}/{path.name}"
    return None


def _names_under(root: Path, path: Path, table: dict[str, list[Array]]) -> dict[str, list[Array]]:
    """The rows of a file above `root` that are for pictures in it, named from there."""
    root, folder = root.resolve(), path.parent.resolve()
    if folder not in root.parents:
        return {}
    prefix = f"{root.relative_to(folder).as_posix()}/"
    return {
        name.removeprefix(prefix): rows for name, rows in table.items() if name.startswith(prefix)
    }


def boxes_from_file(faces: Sequence[LabelledFace], root: Path, path: Path) -> list[LabelledFace]:
    """The faces under `root`, each with its picture's one box in the CSV file at `path`."""
    table = read_box_table(path)
    table = _names_under(root, path, table) or table
    for face in faces:
        count = len({box.tobytes() for box in table.get(face.name, [])})
        if count != 1:
            raise LabelError(f"{path}: needs one box for {face.name}, but has {count}")
    return [replace(face, box=table[face.name][0]) for face in faces]


def with_boxes(faces: Sequence[LabelledFace], boxes: Tensor) -> list[LabelledFace]:
    """The faces, with these (N, 4) boxes in place of their own."""
    return [replace(face, box=box) for face, box in zip(faces, boxes.numpy(), strict=True)]


def boxes_from_points(faces: Sequence[LabelledFace], scheme: Scheme) -> list[LabelledFace]:
    """The faces with the boxes that their points imply."""
    return with_boxes(faces, scheme.boxes(stacked_points(faces))) if faces else []


def boxes_suited_to(
    model: Landmarker | None,
    faces: list[LabelledFace],
    scheme: Scheme,
    replace_all: bool = False,
    detector: DetectorLike | None = None,
) -> list[LabelledFace]:
    """The faces, with boxes of the model's own kind wherever theirs are plainly of another."""
    if model is None or not faces:
        return faces
    points, boxes = stacked_points(faces), stacked_boxes(faces)
    if isinstance(model, Cascade):
        labels = labels_for(model, points, scheme)
        if covers_part_of_face(model):
            pictures, given = [face.picture for face in faces], None if replace_all else boxes
            found = face_boxes(model, as_detector(detector), pictures, labels, given)
            return with_boxes(faces, found)
        suited = model.boxes_for(labels) if replace_all else suited_boxes(model, labels, boxes)
        return with_boxes(faces, suited.where(suited.isfinite(), boxes))
    # Other models have no start to measure a box by, and all take the detector's kind.
    implied = scheme.boxes(points)
    is_unlike = (box_size(boxes) / box_size(implied)).log().nanmedian().abs() > _MAX_LOG_SIZE
    return with_boxes(faces, implied) if implies_face_boxes(scheme) and is_unlike else faces


def best_match(detections: Tensor, box: Array) -> int | None:
    """The index of the first of (N, 4) detections that covers the face in `box`."""
    overlap = box_iou(detections.cpu(), torch.from_numpy(box).unsqueeze(0)).flatten()
    return next(iter((overlap >= MATCHING_IOU).nonzero().flatten().tolist()), None)


def match_face(detections: Tensor, face: LabelledFace, scheme: Scheme) -> int | None:
    """As `best_match`, for labels in any scheme, whose points may span little of the face."""
    points = torch.from_numpy(face.points)
    if implies_face_boxes(scheme):
        return best_match(detections, scheme.boxes(points).numpy())
    return detection_of(points, detections.cpu())


def boxes_from_detector(
    faces: Sequence[LabelledFace], scheme: Scheme, detector: Detector
) -> list[LabelledFace]:
    """The best detection that covers each face. A face that is missed gets its points' box."""
    boxed, missed = [], 0
    for face in boxes_from_points(faces, scheme):
        detections = detector.find_faces(face.picture(), DEFAULT_MIN_FACE).boxes
        index = match_face(detections, face, scheme)
        missed += index is None
        boxed.append(face if index is None else replace(face, box=detections[index].numpy()))
    if missed:
        _log.warning(
            "the detector missed %d of %d faces: their points give their boxes", missed, len(faces)
        )
    return boxed
