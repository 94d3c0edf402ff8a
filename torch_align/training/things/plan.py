"""Where a new model's boxes come from, and the starts that it needs in them."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import NamedTuple

import torch
from torch import Tensor

from torch_align.data.boxes import stacked_points
from torch_align.formats.labels.labels import LabelledFace
from torch_align.geometry.boxes import box_size
from torch_align.geometry.jitter import Jitter
from torch_align.images.decoding import upright_size
from torch_align.models.object_cascade import squares
from torch_align.training.things import starts
from torch_align.training.things.detector import object_sides
from torch_align.training.things.examples import example_size
from torch_align.training.things.shape import Shape

SOURCES = ("picture", "detector")
# An object dominates its picture from this size beside it, if it strays no further than this.
_DOMINANT, _MAX_SHIFT, _MAX_SCALE = 0.3, 0.2, 0.25
# Users' boxes stray at least as far as the first. Past the second, a cascade cannot follow.
_LEAST_JITTER, _MOST_JITTER = Jitter(0.08, 0.1, 10.0), Jitter(0.25, 0.25, 25.0)
_LEEWAY = 1.25
# A detector may box only part of a long object.
_DETECTED_SCALES = (1.0, 1.5)


class Plan(NamedTuple):
    """What is chosen before the training.

    Attributes:
        shape: The objects'.
        source: One of `SOURCES`.
        starts: (S, L, 2) as an `ObjectCascade` has them.
        jitter: How far a start may be from its object.
        size: The objects' size in pixels, as they are learned from.
    """

    shape: Shape
    source: str
    starts: Tensor
    jitter: Jitter
    size: float

    @property
    def margin(self) -> float:
        """How far past a box the model reads, in box sizes."""
        return 1.0 if self.source == "detector" else 0.5


def make_plan(
    shape: Shape, faces: Sequence[LabelledFace], boxes: Tensor | None, source: str | None
) -> Plan:
    """For these objects, their (N, 4) boxes if the labels have any, and perhaps a set source."""
    points = stacked_points(faces)
    own = shape.boxes(points)
    kinds = [starts.extent_starts(shape), starts.box_starts(shape, points, boxes)]
    strays = [starts.stray(shape, torch.cat(kinds), points, own if boxes is None else boxes)]

    if len({face.name for face in faces}) < len(faces):
        if source == "picture":
            raise ValueError("some pictures have several objects, so boxes cannot be 'picture'")
        source = "detector"
    if source != "detector":
        outlines = torch.stack([*map(_outline, faces)])
        in_picture = starts.picture_starts(shape, points, outlines)
        stray = starts.stray(shape, in_picture, points, outlines)
        is_large = (box_size(own) / box_size(squares(outlines))).median() >= _DOMINANT
        if source or (is_large and stray.shift <= _MAX_SHIFT and stray.scale <= _MAX_SCALE):
            reach = Jitter(*map(max, astuple(stray), astuple(_LEAST_JITTER)))
            is_steady = reach.shift == _LEAST_JITTER.shift and reach.scale == _LEAST_JITTER.scale
            if not (is_steady and shape.any_direction):  # Its starts are many already.
                in_picture = starts.spread_out(in_picture, reach)
                stray = starts.stray(shape, in_picture, points, outlines)
            source, kinds, strays = "picture", [*kinds, in_picture], [*strays, stray]
    if source != "picture":
        source, widening = "detector", object_sides(shape).norm() / 2**0.5
        kinds += [scale * starts.centred_starts(shape) / widening for scale in _DETECTED_SCALES]

    worst = _LEEWAY * torch.tensor([*map(astuple, strays)]).amax(0)
    limits = (torch.tensor(astuple(each)) for each in (_LEAST_JITTER, _MOST_JITTER))
    jitter = Jitter(*(round(value, 2) for value in worst.clamp(*limits).tolist()))
    return Plan(shape, source, torch.cat(kinds), jitter, example_size(box_size(own)))


def _outline(face: LabelledFace) -> Tensor:
    if face.path.is_file():  # Its header is enough.
        width, height = upright_size(face.path)
    else:
        width, height = (picture := face.picture()).width, picture.height
    return torch.tensor([0.0, 0, width - 1, height - 1])
