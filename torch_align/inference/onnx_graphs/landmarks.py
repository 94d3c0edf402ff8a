"""Landmarkers in ONNX, as a loop over the traced graph of one face.

That graph has fixed sizes, which makes it several times as quick to export and to run. The
pixels that a cascade reads are cut from the picture here, so the picture's size costs nothing.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx
import torch

from torch_align.images.picture import LUMA
from torch_align.inference.onnx_graphs.graph import Graph, Shape
from torch_align.inference.onnx_graphs.pieces import Piece
from torch_align.inference.onnx_graphs.values import FLOAT, LONG, Value


class Source(NamedTuple):
    """A face's picture.

    Attributes:
        size: (2,) its width and height.
        cut: From the (2,) start and stop of a region to its (1, 3, h, w) floats.
        white: What 1 is in those.
    """

    size: Value
    cut: Callable[[Value, Value], Value]
    white: float = 1


class OneFace:
    """The traced graph: from a `box`, and `images` or a cascade's `pixels` and `size`.

    Attributes:
        shapes: Of its `points`, and with a judge its `score` and `face_logit`.
    """

    def __init__(self, piece: Piece) -> None:
        self._piece, self.shapes = piece, dict(piece.shapes)
        self._levels = self.shapes.pop("levels", None)

    def __call__(self, source: Source, box: Value) -> list[Value]:
        """The results that `shapes` names, for a (4,) box."""
        # With the shapes stated, a runtime can work out all that follows from them as it loads.
        box, size, names = box.reshape(1, 4), source.size.reshape(1, 2), [*self.shapes]
        if self._levels is None:
            images = source.cut(source.size * 0, source.size) / source.white
            return self._piece(names, images=images, box=box)
        [levels] = self._piece(["levels"], box=box, size=size)
        return self._piece(names, pixels=_pixels(source, levels[0], int(self._levels[0])))


def landmarker_graph(face: OneFace) -> onnx.ModelProto:
    """From (N or 1, 3, H, W) `images` and (N, 4) `boxes` to `points`, and any `scores`."""
    graph = Graph()
    images = graph.input("images", FLOAT, ["B", 3, "H", "W"])
    boxes = graph.input("boxes", FLOAT, ["N", 4])
    size, last = images.lengths(3, 2), images.count() - 1

    def one(index: Value) -> list[Value]:
        row = (index * last.minimum(1))[None]

        def cut(start: Value, stop: Value) -> Value:
            return images.cut(torch.cat((row, start)), torch.cat((row + 1, stop)), [0, 3, 2])

        return face(Source(size, cut), boxes[index])[:2]

    points, *scores = graph.stack(boxes.count(), one, [*face.shapes.values()][:2])
    outputs: dict[str, tuple[Value, Shape]] = {"points": (points, ["N", *face.shapes["points"]])}
    if scores:
        outputs["scores"] = scores[0], ["N"]
    return graph.model(**outputs)


def _pixels(source: Source, finest: Value, depth: int) -> Value:
    """What `GivenLevels` takes, from the first row of a `Pyramid`'s levels."""
    sides, start, factor = finest[1:3], finest[3:5], finest[5]
    planes = source.cut(start, start + sides * factor)
    grey = (np.array([LUMA]) / source.white) @ planes.reshape(3, -1)
    grey = grey.apply("Reshape", torch.cat((sides.like([1, 1]), planes.lengths(2, 3))))
    halvings = (factor.to(FLOAT).log() / np.log(2)).round().to(LONG)
    levels = grey.graph.fold(halvings, lambda _, level: [_halved(level)], grey)
    while len(levels) < depth:
        levels.append(_halved(levels[-1]))
    spare = (sides[:1] + 1).apply("ConstantOfShape", kind=FLOAT)
    return torch.cat([*(level.reshape(-1) for level in levels), spare])


def _halved(level: Value) -> Value:
    return level.apply("AveragePool", kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
