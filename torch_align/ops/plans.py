"""Whole cascades in one call of a kernel, from NumPy views of their weights.

For one face, PyTorch's cost per call would be half of the time.
"""

import copy
import sys
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from torch_align.arrays import Array
from torch_align.geometry.boxes import place_in_boxes
from torch_align.ops._numba import as_arrays, cascade, trees
from torch_align.ops.boxed import BoxedPictures
from torch_align.ops.levels import LEVEL_COLUMNS, Coverage, Pyramid
from torch_align.ops.precision import without_autocast
from torch_align.ops.pyramid import (
    ImageList,
    as_picture,
    build_pyramid,
    kernel_source,
)
from torch_align.threads import map_threads

# Nested tuples of arrays and numbers, as a kernel takes a stage or one of its parts.
type KernelArguments = tuple[Any, ...]
type StageFunction = Callable[[Pyramid, Tensor, Tensor], Tensor]

# Faces that a thread takes through the kernels at a time: their pyramids stay in the cache.
_CHUNK = 4
# Lists of layers are padded to this length, so that one compilation serves most networks.
_LAYERS = 2


def regressor_arguments(
    output: Sequence[Tensor],
    scaling: tuple[float, float, float] = (1.0, 0.0, 1.0),
    convolutions: Sequence[KernelArguments] = (),
    hidden: Sequence[KernelArguments] = (),
) -> KernelArguments:
    """R's weight, basis and bias, and any layers under it, as the HOG kernel takes them."""
    none = [np.zeros((0,) * axes, np.float32) for axes in (1, 2, 3)]
    convolutions = (*convolutions, *[(none[2], none[1], 0, 0)] * (_LAYERS - len(convolutions)))
    hidden = (*hidden, *[(none[1], none[0])] * (_LAYERS - len(hidden)))
    return (*scaling, convolutions, hidden), as_arrays(*output)


def describe(
    pyramid: Pyramid, shapes: Tensor, reference: Tensor, hog: KernelArguments, length: int
) -> Tensor:
    """A HOG stage's (B, length) features, in one call."""
    out = shapes.new_empty(len(shapes), length)
    cascade.describe(*as_arrays(*pyramid[:2], shapes.contiguous(), reference), hog, out.numpy())
    return out


class _Run(NamedTuple):
    """Stages in a row that one call of a kernel goes through."""

    stages: numba.typed.List
    length: int

    @classmethod
    def of(cls, stages: Sequence[object]) -> "_Run":
        typed = cascade.stage_list(stages[0])
        for stage in stages[1:]:
            cascade.append_stage(typed, stage)
        return cls(typed, len(stages))


class Plan:
    """A cascade's (L, 2) reference face and start, and its stages as runs of kernel calls.

    A stage that has no kernel is given as a function, and runs between those.
    """

    def __init__(
        self,
        reference: Tensor,
        mean_shape: Tensor,
        stages: Sequence[KernelArguments | StageFunction],
    ) -> None:
        self.reference, self.mean_shape = as_arrays(reference, mean_shape)
        self.parts: list[Any] = []
        for kind, alike in groupby(stages, lambda s: None if callable(s) else numba.typeof(s)):
            group = list(alike)
            self.parts += group if kind is None else [_Run.of(group)]
        self.is_one_call = len(self.parts) == 1 and isinstance(self.parts[0], _Run)

    def locate(
        self,
        images: ImageList,
        boxes: Array,
        starts: Array | None = None,
        judge: "HogPlan | None" = None,
    ) -> tuple[Array, ...]:
        """(B, L, 2) points from (B, 4) boxes, and the (B, K) outputs of a judge, or (0, K).

        `starts` are in box sizes from the boxes' centres. The judge is one call.
        """
        if 0 < len(images) <= _CHUNK:
            return self._locate(images, boxes, starts, judge)

        def run(first: int) -> tuple[Array, ...]:
            rows = slice(first, first + _CHUNK)
            own = None if starts is None else starts[rows]
            return self._locate(images[rows], boxes[rows], own, judge)

        parts = map_threads(run, range(0, len(images) or 1, _CHUNK))
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    def _locate(
        self, images: ImageList, boxes: Array, starts: Array | None, judge: "HogPlan | None"
    ) -> tuple[Array, ...]:
        raise NotImplementedError

    def refine(self, pyramid: Any, start: Array, stages: int = sys.maxsize) -> list[Array]:
        """The (B, L, 2) start, and the shapes after each of the first `stages` stages."""
        raise NotImplementedError


class HogPlan(Plan):
    """For stages that read a pyramid, whose `coverage` it takes, and of `width` outputs."""

    def __init__(self, coverage: Coverage, width: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.width = width
        self.cover(coverage)

    def cover(self, coverage: Coverage) -> None:
        """Build pyramids of this kind."""
        self.coverage = coverage._replace(gain=float(coverage.gain))
        self._levels, self._reach = (coverage.depth, LEVEL_COLUMNS), coverage.for_kernel()

    def _locate(
        self,
        images: ImageList,
        boxes: Array,
        starts: Array | None,
        judge: "HogPlan | None",
        go_on: Callable[[Array, Array, Array], None] | None = None,
    ) -> tuple[Array, ...]:
        """`go_on` gets the pixels, levels and points of the faces, in one or more parts."""
        logits = np.empty((len(images), judge.width) if judge else (0, 1), np.float32)
        if not self.is_one_call:
            pyramid = build_pyramid(images, boxes.tolist(), self.coverage)
            start = place_in_boxes(self.mean_shape if starts is None else starts, boxes)
            points = self.refine(pyramid, start)[-1]
            if go_on:
                go_on(pyramid.pixels.numpy(), pyramid.levels.numpy(), points)
            return points, judge.outputs(pyramid, points) if judge else logits
        points = np.empty((len(images), *self.mean_shape.shape), np.float32)
        levels, second = np.empty(self._levels, np.int64), judge or self
        stages = self.parts[0].stages, second.parts[0].stages
        for index, picture in enumerate(map(as_picture, images)):
            box, rows = boxes[index], slice(index, index + 1)
            size = picture.width, picture.height
            region, length = cascade.lay_out(box, *size, self._reach, 0, levels)
            start = self.mean_shape if starts is None else starts[index]
            arrays = box, start, self.reference, second.reference, points[rows], logits[rows]
            source = kernel_source(picture, region)
            pixels = cascade.locate_face(source, levels, length, arrays, *stages)
            if go_on:
                go_on(pixels, levels[None], points[rows])
        return points, logits

    def refine(self, pyramid: Pyramid, start: Array, stages: int = sys.maxsize) -> list[Array]:
        (pixels, levels), shapes = as_arrays(*pyramid[:2]), [start]
        for part in self.parts:
            if len(shapes) > stages:
                break
            if isinstance(part, _Run):
                run = part.stages, min(part.length, stages + 1 - len(shapes))
                shapes.extend(cascade.run_stages(pixels, levels, shapes[-1], self.reference, *run))
            else:
                with without_autocast(pyramid.pixels.device):
                    moved = part(pyramid, *map(torch.from_numpy, (shapes[-1], self.reference)))
                shapes.append(moved.contiguous().numpy())
        return shapes

    def outputs(self, pyramid: Pyramid, shapes: Array) -> Array:
        """The (B, K) outputs of a judge's one stage at (B, L, 2) shapes."""
        if shapes.shape[1:] != self.reference.shape:  # Kernels do not check their indices.
            raise ValueError(f"the judge reads {len(self.reference)} points, not {shapes.shape[1]}")
        out = np.empty((len(shapes), self.width), np.float32)
        judge = self.reference, self.parts[0].stages
        cascade.judge_shapes(*as_arrays(*pyramid[:2]), shapes, *judge, out)
        return out


def transferred[Values: (Tensor, Array)](points: Values, matrix: Values) -> Values:
    """(B, K, 2) points through a (2 K, 2 L) matrix that commutes with moving them all."""
    # From a point of the face, so that large coordinates cost no precision.
    origin, (inputs, outputs) = points[:, :1], matrix.shape
    return ((points - origin).reshape(-1, inputs) @ matrix).reshape(-1, outputs // 2, 2) + origin


class AdaptedPlan(HogPlan):
    """A base's plan, a matrix from its points to new ones, and a plan of one call for those.

    `locate` also gives the base's points, last. `refine` has the new points' stages alone.
    """

    def __init__(self, base: HogPlan, transfer: Tensor, own: HogPlan) -> None:
        vars(self).update(vars(own))
        self.base, (self.transfer,) = copy.copy(base), as_arrays(transfer)
        self.base.cover(own.coverage)

    def _locate(
        self, images: ImageList, boxes: Array, starts: Array | None, judge: HogPlan | None, *_: Any
    ) -> tuple[Array, ...]:
        [run], parts = self.parts, [np.empty((0, *self.mean_shape.shape), np.float32)]

        def go_on(pixels: Array, levels: Array, found: Array) -> None:
            guess = transferred(found, self.transfer)
            parts.append(cascade.run_stages(pixels, levels, guess, self.reference, *run)[-1])

        found, logits = self.base._locate(images, boxes, starts, judge, go_on)
        return np.concatenate(parts), logits, found


class TreePlan(Plan):
    """For forests that are one call. They start from the mean shape, and have no judge."""

    def __init__(self, margin: float, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.margin = margin

    def _locate(self, images: ImageList, boxes: Array, *_: object) -> tuple[Array, ...]:
        points = np.empty((len(images), *self.mean_shape.shape), np.float32)
        model = self.mean_shape, self.reference, self.parts[0].stages
        for index, face in enumerate(BoxedPictures.of(images, boxes, self.margin).faces()):
            trees.locate_face(face, *model, points[index])
        return points, points[:0, 0]

    def refine(
        self, pyramid: BoxedPictures, start: Array, stages: int = sys.maxsize
    ) -> list[Array]:
        forests, count = self.parts[0].stages, min(stages, self.parts[0].length)
        starts = start.reshape(-1, pyramid.repeats, *self.reference.shape)
        parts = [
            trees.run_forests(face, shapes, self.reference, forests, count)
            for face, shapes in zip(pyramid.faces(), starts, strict=True)
        ]
        return [start, *np.concatenate(parts, 1)] if parts else [start] * (count + 1)
