"""`Aligner.predict` as one ONNX graph, from a photo to its faces."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch

from torch_align.geometry.boxes import MIN_BOX_SIDE, box_centre, box_size, place_in_boxes
from torch_align.inference import rolled
from torch_align.inference.onnx_graphs.detection import candidates
from torch_align.inference.onnx_graphs.graph import Graph, Shape
from torch_align.inference.onnx_graphs.landmarks import OneFace, Source
from torch_align.inference.onnx_graphs.values import BYTE, FLOAT, LONG, Value
from torch_align.models import Cascade, Detector, Landmarker


def whole_graph(
    landmarker: Landmarker,
    face: OneFace,
    detector: Detector,
    min_face: float,
    traced: Callable[[Detector], Any],
) -> onnx.ModelProto:
    """From an (H, W, 3) uint8 RGB `image` to `points`, `boxes`, `scores` and `confidence`.

    `traced` gives the program of the detector's `forward`, if that is how it searches.
    """
    graph, is_judged = Graph(), "score" in face.shapes
    planes = graph.input("image", BYTE, ["H", "W", 3]).permute(2, 0, 1)[None].to(FLOAT)
    size = planes.lengths(3, 2)
    boxes, confidence, rolls = candidates(detector, planes, min_face, is_judged, traced)
    count, doubtful = boxes.count(), None
    if is_judged and rolls is not None:  # Those that may be upright after all come again.
        distances = torch.cdist(box_centre(boxes), box_centre(boxes), 2)
        neighbours = (distances < rolled.APART * box_size(boxes)[:, None]).to(FLOAT).sum(1)
        doubtful = ((rolls.cos() < 0) & (neighbours < 2)).indices()
        boxes, rolls = torch.cat((boxes, boxes[doubtful])), torch.cat((rolls, 0 * rolls[doubtful]))

    def one(index: Value) -> list[Value]:
        box, source = boxes[index], Source(size, _cutter(planes), 255)
        if rolls is None:
            box = _from_detection(landmarker, box, size)
            return [box, *face(source, box)]
        is_turned = rolls[index].cos() < math.cos(rolled.MAX_LEAN)
        upright, own, back = graph.when(
            is_turned,
            lambda: _upright(planes, box, rolls[index]),
            lambda: [planes[:, :, :1, :1], box, graph.constant(np.eye(3, 2))],
        )

        def cut(*region: Value) -> Value:
            turned, plain = _cutter(upright), source.cut
            return graph.when(is_turned, lambda: [turned(*region)], lambda: [plain(*region)])[0]

        own_size = upright.lengths(3, 2).where(is_turned, size)
        own = _from_detection(landmarker, own, own_size)
        points, *others = face(Source(own_size, cut, 255), own)
        return [box.where(is_turned, own), points @ back[:2] + back[2], *others]

    used, points, *judged = graph.stack(boxes.count(), one, [[4], *face.shapes.values()])
    if doubtful is not None:
        again = graph.node("Range", (count, boxes.count(), 1), LONG)
        is_good = judged[0] > rolled.GOOD_SCORE
        chosen = again.where(is_good[again] & ~is_good[doubtful], doubtful)
        rows = graph.node("Range", (0, count, 1), LONG).apply("ScatterElements", doubtful, chosen)
        used, points, *judged = used[rows], points[rows], *(each[rows] for each in judged)
    results: dict[str, tuple[Value, Shape]] = {
        "points": (points, ["N", *face.shapes["points"]]),
        "boxes": (used, ["N", 4]),
        "scores": (judged[0] if judged else confidence, ["N"]),
        "confidence": (confidence, ["N"]),
    }
    if judged and (kept := detector.select(confidence, judged[1], judged[0])) is not None:
        kept = detector.distinct(kept, points)
        results = {name: (value[kept], shape) for name, (value, shape) in results.items()}
    return graph.model(**results)


def _cutter(planes: Value) -> Callable[[Value, Value], Value]:
    return lambda start, stop: planes.cut(start, stop, [3, 2])


def _from_detection(landmarker: Landmarker, box: Value, size: Value) -> Value:
    """`from_detections` for one (4,) box in a picture of this (2,) size."""
    if not (isinstance(landmarker, Cascade) and landmarker.moves_detections):
        return box
    corners = place_in_boxes(box.like(landmarker.usual_box.view(2, 2).tolist()), box[None])[0]
    start, end = corners[0], corners[1].maximum(corners[0] + MIN_BOX_SIDE)
    push = (1 - end).clamp_min(0) + (size.to(FLOAT) - 2 - start).clamp_max(0)
    return torch.cat((start + push, end + push))


def _upright(planes: Value, box: Value, roll: Value) -> list[Value]:
    """As in `rolled`: the face's surroundings upright, its box there, and the (3, 2) map back."""
    graph, size, centre = box.graph, box_size(box), box_centre(box)
    limits, step = planes.lengths(3, 2).to(FLOAT), (size / rolled.MAX_SIZE).ceil()
    low = (centre - 1.5 * rolled.REACH * size).clamp_min(0).minimum(limits - 1).floor()
    high = (centre + 1.5 * rolled.REACH * size).maximum(low + 1).minimum(limits).floor()
    sharp, reach = _cutter(planes)(low.to(LONG), high.to(LONG)), (rolled.REACH * size / step).ceil()
    [pixels] = graph.when(step > 2, lambda: [_blurred(sharp, step.to(LONG) / 2)], lambda: [sharp])
    axes = step * (roll.cos() * np.eye(2) + roll.sin() * [[0, 1], [-1, 0]])
    ticks = graph.node("Range", (-reach, reach + 1, 1.0), FLOAT)[:, None]
    places = ticks * axes[0] + (ticks * axes[1])[:, None] + (centre - low + 0.5)
    grid = places * (2 / (high - low)) - 1
    upright = pixels.apply("GridSample", grid[None], padding_mode="border").round()
    back = torch.cat((axes, (centre - reach * axes.sum(0))[None]))
    return [upright, reach + size / step * [-0.5, -0.5, 0.5, 0.5], back]


def _blurred(planes: Value, half: Value) -> Value:
    """Each pixel as the mean of those up to `half` across and down from it."""
    planes = planes.apply("Pad", half * [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect")
    for axis in ([0, 0, 0, 2], [0, 0, 2, 0]):
        mean = (1 / (2 * half + 1).to(FLOAT)).apply("Expand", half * axis + [3, 1, 1, 1])
        planes = planes.apply("Conv", mean, group=3)
    return planes.round()
