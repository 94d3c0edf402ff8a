"""Detectors in ONNX: the graph of one alone, and the faces that it hands to a landmarker."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch

from torch_align.inference.onnx_graphs.graph import Graph
from torch_align.inference.onnx_graphs.pieces import Piece
from torch_align.inference.onnx_graphs.search import find_faces, unsuppressed
from torch_align.inference.onnx_graphs.values import FLOAT, Value
from torch_align.models.detectors.base import DEFAULT_MIN_FACE, SAME_FACE_IOU, Detector, is_large
from torch_align.models.detectors.face_detector import FaceDetector
from torch_align.models.detectors.object_detector import UNJUDGED, ObjectDetector
from torch_align.models.detectors.portable import RESULTS
from torch_align.models.detectors.whole_picture import WholePictureDetector
from torch_align.ops.candidate_rows import extents
from torch_align.ops.candidates import LOGIT, ROLL


class Found(NamedTuple):
    """`Candidates` in a graph."""

    boxes: Value
    scores: Value
    rolls: Value | None = None


def detector_graph(detector: FaceDetector) -> onnx.ModelProto:
    """From (B, 3, H, W) `images` to (B, K, 4) `boxes` and (B, K) `scores`, filled up with 0."""
    graph = Graph()
    images = graph.input("images", FLOAT, ["B", 3, "H", "W"])

    def add_image(index: Value, done: Value) -> list[Value]:
        found = _searched(detector, (images[index[None]] * 255).round(), DEFAULT_MIN_FACE, True)
        both: Any = done, torch.cat((found.boxes, found.scores[:, None]), 1)[None]
        most = both[0].lengths(1).maximum(both[1].lengths(1))
        spare = [(most - each.lengths(1)) * [0, 0, 0, 0, 1, 0] for each in both]
        return [torch.cat([a.apply("Pad", b) for a, b in zip(both, spare, strict=True)])]

    [rows] = graph.fold(images.count(), add_image, graph.constant(np.zeros((0, RESULTS, 5))))
    return graph.model(boxes=(rows[..., :4], ["B", "K", 4]), scores=(rows[..., 4], ["B", "K"]))


def forward_graph(program: Any) -> onnx.ModelProto:
    """The same for any other detector, from the program of its `forward`."""
    graph = Graph()
    boxes, scores = _forward(program, graph.input("images", FLOAT, ["B", 3, "H", "W"]))
    return graph.model(boxes=(boxes, ["B", "K", 4]), scores=(scores, ["B", "K"]))


def candidates(
    detector: Detector,
    planes: Value,
    min_face: float,
    is_judged: bool,
    traced: Callable[[Detector], Any],
) -> Found:
    """`Detector.candidates` for (1, 3, H, W) floats from 0 to 255. `traced` gives a program."""
    if isinstance(detector, FaceDetector):
        return _searched(detector, planes, min_face, is_judged)
    boxes, scores = (each[0] for each in _forward(traced(detector), planes / 255))
    if isinstance(detector, WholePictureDetector):
        return Found(boxes, scores)
    last = planes.lengths(3, 2).to(FLOAT) - 0.5
    is_off = (~((boxes[:, 2:] > 0) & (boxes[:, :2] < last))).any(1)
    threshold: Any = getattr(detector, "threshold", 0.5)
    passed = ((scores > float(threshold)) & ~is_off).indices()
    kept = passed[unsuppressed(boxes[passed], scores[passed], SAME_FACE_IOU)]
    sides = (boxes[:, 2:] - boxes[:, :2])[kept]
    kept = kept[is_large(sides[:, 0].maximum(sides[:, 1]), min_face)]
    return Found(boxes[kept], scores[kept].clamp(0, 1))


def _forward(program: Any, images: Value) -> list[Value]:
    return Piece(program, "detector", ["boxes", "scores"])(["boxes", "scores"], images=images)


def _searched(detector: FaceDetector, planes: Value, min_face: float, is_judged: bool) -> Found:
    if not isinstance(detector, ObjectDetector):
        faces = find_faces(detector, planes, min_face)
        return Found(extents(faces), faces[:, LOGIT].sigmoid(), faces[:, ROLL])
    min_face = detector.smallest if min_face == DEFAULT_MIN_FACE else min_face
    faces = find_faces(detector, planes, min_face)
    faces = faces[faces[:, LOGIT].sigmoid() > (0 if is_judged else UNJUDGED)]
    return Found(extents(faces), faces[:, LOGIT].sigmoid())
