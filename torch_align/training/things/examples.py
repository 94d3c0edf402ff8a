"""Varied copies of the labelled objects, held in memory, all of one hand."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_align.arrays import Array
from torch_align.formats.labels.labels import LabelledFace
from torch_align.images.augmentation import Example
from torch_align.images.picture import Picture
from torch_align.models import Cascade
from torch_align.models.object_cascade import object_augmentation
from torch_align.ops import Pyramid
from torch_align.threads import map_threads
from torch_align.training.things.shape import Shape

# Copies are made until there are about this many examples, or this many of each object.
_EXAMPLES, _MAX_COPIES = 400, 16
_SIZES, _MAX_BYTES = (48.0, 300.0), 6e8
_CHUNK = 16


def by_picture(faces: Sequence[LabelledFace]) -> list[list[LabelledFace]]:
    """The objects of each picture."""
    pictures: dict[str, list[LabelledFace]] = {}
    for face in faces:
        pictures.setdefault(face.name, []).append(face)
    return [*pictures.values()]


def example_size(sizes: Tensor) -> float:
    """The size in pixels to learn from, for objects of these (N,) sizes."""
    affordable = math.sqrt(_MAX_BYTES / len(sizes)) / 2
    return round(max(min(sizes.median().item(), affordable, _SIZES[1]), _SIZES[0]))


class Examples(NamedTuple):
    """E examples.

    Attributes:
        pictures: One for each.
        points: (E, L, 2)
        boxes: (E, 4)
        covered: (E, L) as a `Batch` has it.
        copies: How many there are of each object, in a row.
    """

    pictures: list[Picture]
    points: Tensor
    boxes: Tensor
    covered: Tensor
    copies: int

    @classmethod
    def of(cls, faces: Sequence[LabelledFace], shape: Shape, size: float) -> "Examples":
        """With boxes of about `size` pixels."""
        copies, vary = (
            min(math.ceil(_EXAMPLES / len(faces)), _MAX_COPIES),
            object_augmentation(size),
        )
        photos = by_picture(faces)

        def made(index: int) -> list[tuple[Example, Array]]:
            picture, random = photos[index][0].picture(), np.random.default_rng(index)
            cut = (shape.cut_out(face, picture, size) for face in photos[index])
            return [
                vary.with_occlusion(example, shape.scheme, random)
                for example in cut
                for _ in range(copies)
            ]

        rows = (row for part in map_threads(made, range(len(photos))) for row in part)
        examples, covered = zip(*rows, strict=True)
        pixels, points, boxes = zip(*examples, strict=True)
        columns = (torch.from_numpy(np.array(each)) for each in (points, boxes, covered))
        return cls._make(([*map(Picture, pixels)], *columns, copies))

    def part(self, rows: slice) -> "Examples":
        """Some of them."""
        columns = (each[rows] for each in (self.pictures, self.points, self.boxes, self.covered))
        return Examples._make((*columns, max(self.copies // (rows.step or 1), 1)))

    def read(
        self, cascade: Cascade, shapes: Tensor, function: Callable[[Pyramid, Tensor], Tensor]
    ) -> Tensor:
        """(E, K, ...) from a function of the cascade's pyramid and of (E, K, L, 2) shapes."""

        def run(first: int) -> Tensor:
            rows = slice(first, first + _CHUNK)
            pyramid = cascade.pyramid(self.pictures[rows], self.boxes[rows])
            return function(pyramid.repeat_faces(shapes.shape[1]), shapes[rows].flatten(0, 1))

        parts = map_threads(run, range(0, len(shapes), _CHUNK))
        return torch.cat(parts).unflatten(0, shapes.shape[:2])
