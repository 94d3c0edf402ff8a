"""The cascade: a reference face, a start, and the stages that move it to the landmarks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_align.arrays import Array
from torch_align.geometry.boxes import (
    MIN_BOX_SIDE,
    BoxesLike,
    box_array,
    box_tensor,
    in_box_units,
    place_in_boxes,
)
from torch_align.geometry.schemes import Scheme
from torch_align.geometry.similarity import fit_similarity, procrustes_mean
from torch_align.images.picture import Picture
from torch_align.models.landmarker import Images, Landmarker, Located, PortableLandmarker, Scorer
from torch_align.models.part import check_range, module_list
from torch_align.models.plan_cache import PlanCache, is_unmodified
from torch_align.models.registry import register
from torch_align.models.stage import Stage
from torch_align.ops import Coverage, Pyramid, build_pyramid, check_faces, kernels_apply
from torch_align.ops.batched_pyramid import batched_pyramid
from torch_align.ops.plans import HogPlan, Plan
from torch_align.ops.precision import without_autocast
from torch_align.ops.pyramid import ImageList, check_images
from torch_align.tracing import is_traced

_SAME_BOX = [-0.5, -0.5, 0.5, 0.5]


@register
class Cascade(Landmarker):
    """Stages that move a starting shape to the landmarks.

    It is differentiable in the images, the boxes or starting shapes, and the regressors.

    Args:
        scheme: What the points mean, or a built-in scheme's name.
        stages: From coarse to fine.
        reference_size: The reference face's size in pixels, the unit of the stages' windows.
        margin: How far past its box a face's pixels are read, in box sizes.

    Attributes:
        reference: (L, 2) the reference face.
        mean_shape: (L, 2) the start, in box sizes from the box's centre.
        usual_box: (4,) the kind of box that it was trained from, in sizes of a detector's box
            from that box's centre. `predict` moves detections there.

    Examples:
        >>> from torch_align import HOG, Linear
        >>> cascade = Cascade("five", [Stage(HOG(window=w), Linear()) for w in (180, 90)])
        >>> boxes = torch.tensor([[10.0, 10, 50, 50]])
        >>> cascade.set_shapes(10 + 40 * torch.rand(1, 5, 2), boxes)
        >>> cascade(torch.rand(1, 3, 64, 64), boxes).shape
        torch.Size([1, 5, 2])
    """

    reference: Tensor
    mean_shape: Tensor
    usual_box: Tensor
    # What it hands to its stages, and the fewest points that those can work with.
    source: type = Pyramid
    min_points = 2
    takes_any_input = True

    def __init__(
        self,
        scheme: Scheme | str,
        stages: Sequence[Stage],
        reference_size: float = 400.0,
        margin: float = 0.5,
    ) -> None:
        super().__init__(scheme)
        check_range("the count of stages", len(stages), 1)
        check_range("the scheme's count of points", len(self.scheme), self.min_points)
        check_range("reference_size", reference_size, 1, 1e5)
        check_range("margin", margin, 0, 100)
        if any(stage.features.source is not self.source for stage in stages):
            raise TypeError("stages over Pixels, and no others, go in a TreeCascade")
        self.reference_size, self.margin = float(reference_size), float(margin)
        for stage in stages:
            stage.build(len(self.scheme), self.reference_size)
        self.stages = module_list(stages)
        self._plans = PlanCache()
        self.register_buffer("reference", torch.zeros(len(self.scheme), 2))
        self.register_buffer("mean_shape", torch.zeros(len(self.scheme), 2))
        self.register_buffer("usual_box", torch.tensor(_SAME_BOX))
        self.register_load_state_dict_pre_hook(_add_usual_box)

    @property
    def start_shape(self) -> Tensor | None:
        return self.mean_shape

    def check_ready(self) -> None:
        if not self.reference.shape == self.mean_shape.shape == (len(self.scheme), 2):
            raise ValueError(f"the reference face and the start need {len(self.scheme)} points")
        if not self.reference.any():
            raise ValueError("the cascade has no reference face: train it, or call set_shapes")

    @property
    def coverage(self) -> Coverage:
        """The margin and the resolutions that its pyramids hold."""
        return self.coverage_for(self.stages, self.margin)

    def reduction(self, size: float) -> float:
        # The pyramid's finest level is the power of two that is nearest to the samples' distance.
        return size * self.coverage.for_kernel()[1] * 2**0.5 if self.source is Pyramid else 1

    def coverage_for(self, stages: Sequence[Stage], margin: float) -> Coverage:
        """The same for any stages whose windows are measured on this reference face."""
        # Five points span under half of their box.
        span = (self.mean_shape.amax(0) - self.mean_shape.amin(0)).amax()
        steps = [stage.features.step / self.reference_size for stage in stages]
        return Coverage(margin, min(steps), max(steps), span.where(span > 0, 1))

    def set_shapes(self, points: Tensor, boxes: Tensor) -> None:
        """Make the reference face and the start. Trainers call it, if nobody has.

        Args:
            points: (N, L, 2), with NaN for a point without a label.
            boxes: (N, 4) their faces' boxes.
        """
        points = points.to(self.reference)
        self._check_all_labelled(points)
        self.reference.copy_(procrustes_mean(points, self.reference_size))
        in_box = in_box_units(points, boxes.to(points))
        placed = fit_similarity(self.reference.expand_as(in_box), in_box)
        self.mean_shape.copy_(
            self.reference * placed.axis.norm(dim=1).mean() + placed.shift.mean(0)
        )

    def follow(self, first: "Cascade") -> None:
        """Put a trained cascade's stages before these, and take its reference face and boxes."""
        if (first.scheme, first.reference_size) != (self.scheme, self.reference_size):
            raise ValueError("a cascade can only follow one of the same scheme and reference_size")
        self.stages = module_list([*first.stages, *self.stages])
        self.margin = max(self.margin, first.margin)
        for name, buffer in first.named_buffers(recurse=False):
            self.get_buffer(name).copy_(buffer)

    def _check_all_labelled(self, points: Tensor) -> None:
        if unseen := points.isnan().any(-1).all(0).nonzero().flatten().tolist():
            raise ValueError(f"point {self.scheme.names[unseen[0]]!r} is labelled on no face")

    def start(self, boxes: Tensor) -> Tensor:
        """The mean shape in each of (B, 4) boxes, whatever their aspect."""
        return place_in_boxes(self.mean_shape, boxes)

    def training_start(self, boxes: Tensor, labels: Tensor) -> Tensor:
        """The start from which it learns (B, L, 2) labels, which may go on to its groups."""
        return self.start(boxes)

    def boxes_for(self, labels: Tensor) -> Tensor:
        """The boxes that put the start on (N, L, 2) labels, however many of those are NaN.

        The labels may go on to the scheme's groups.
        """
        place = fit_similarity(self._start_like(labels), labels)
        half = place.axis.norm(dim=1, keepdim=True) / 2
        return torch.cat((place.shift - half, place.shift + half), 1)

    def _start_like(self, labels: Tensor) -> Tensor:
        return self.scheme.append_groups(self.mean_shape.to(labels))[: labels.shape[1]]

    @property
    def moves_detections(self) -> bool:
        """Whether it was trained from another kind of box than a detector's."""
        return self.usual_box.tolist() != _SAME_BOX

    def from_detections(
        self, picture: Picture, boxes: Array, guide: Callable[[], Landmarker | None]
    ) -> Array:
        return self._usual_boxes(picture, boxes) if self.moves_detections else boxes

    def _usual_boxes(self, picture: Picture, detections: Array) -> Array:
        usual = self.usual_box.float().numpy(force=True).reshape(2, 2)
        starts, ends = place_in_boxes(usual, detections).transpose(1, 0, 2)
        # A box that is wholly off the picture is pushed back until it touches.
        ends = np.maximum(ends, starts + MIN_BOX_SIDE)
        last = np.array([picture.width - 2, picture.height - 2], np.float32)
        push = np.maximum(1 - ends, 0) + np.minimum(last - starts, 0)
        return np.hstack((starts + push, ends + push))

    def pyramid(self, images: Images, boxes: BoxesLike) -> Pyramid:
        """The pixels that the stages read, on this module's device."""
        if self.reference.element_size() < 4:
            raise TypeError("16 bits cannot hold pixel positions: keep the cascade in float32")
        if is_traced():  # Values cannot be checked.
            batch: Any = images
            given = box_tensor(boxes).detach().to(self.reference)
            check_images(images, given.shape[0])
            return batched_pyramid(batch, given, self.coverage).to(self.reference)
        self.check_ready()
        corners = box_array(boxes).tolist()
        check_faces(images, corners)
        return build_pyramid(images, corners, self.coverage).to(self.reference)

    def refine(self, pyramid: Pyramid, start: Tensor, stages: int | None = None) -> list[Tensor]:
        """The start, and the shape after each of the first `stages` stages."""
        pyramid.check_shapes(start, len(self.scheme))
        stages = len(self.stages) if stages is None else stages
        if plan := self.plan((start, *pyramid.tensors)):
            arrays = plan.refine(pyramid, start.contiguous().numpy(force=True), stages)
            return [torch.from_numpy(array) for array in arrays]
        shapes = [start]
        with without_autocast(start.device):
            for stage in list(self.stages)[:stages]:
                shapes.append(stage(pyramid, shapes[-1], self.reference))
        return shapes

    def forward(
        self,
        images: Images,
        boxes: BoxesLike | None = None,
        start: Tensor | None = None,
        every_stage: bool = False,
    ) -> Tensor:
        """Find one face's landmarks in each image.

        Args:
            images: (B, C, H, W) in [0, 1] with C of 1 or 3, or B (C, H, W) images of any sizes.
            boxes: (B, 4). By default, those that `start` implies.
            start: (B, L, 2) shapes to start from. By default, the mean shape in each box.
            every_stage: Return (stages + 1, B, L, 2), the start first.

        Returns:
            (B, L, 2) points.
        """
        if boxes is None:
            if start is None:
                raise ValueError("pass boxes, or shapes to start from")
            boxes = self.scheme.boxes(start)
        images = images if isinstance(images, Tensor) else list(images)
        moves_boxes = isinstance(boxes, Tensor) and boxes.requires_grad
        inputs = [images] if isinstance(images, Tensor) else images
        if start is None and not (every_stage or moves_boxes) and (plan := self.plan(inputs)):
            images, corners = list(images), box_array(boxes)
            check_faces(images, corners.tolist())
            return torch.from_numpy(plan.locate(images, corners)[0])
        shapes = self.every_stage(self.pyramid(images, boxes), boxes, start)
        return torch.stack(shapes) if every_stage else shapes[-1]

    def every_stage(
        self, pyramid: Pyramid, boxes: BoxesLike, start: Tensor | None, stages: int | None = None
    ) -> list[Tensor]:
        """As `refine`, but always in the pictures' pixels, and from the boxes by default."""
        start = self.start(box_tensor(boxes).to(self.reference)) if start is None else start
        return self.refine(pyramid, start.to(self.reference), stages)

    def _locate(
        self, images: ImageList, boxes: Array, starts: Array | None, judge: Scorer | None
    ) -> Located:
        """The judge reads the cascade's own pyramid."""
        # Calling the module itself is for those who have hooked or subclassed it.
        is_plain, judges_plan = is_unmodified(self), judge.plan() if judge else None
        if is_plain and (judges_plan or not judge) and (plan := self.plan(images)):
            points, logits = plan.locate(images, boxes, starts, judges_plan)
            return Located(torch.from_numpy(points), torch.from_numpy(logits) if judge else None)
        start = None if starts is None else torch.from_numpy(place_in_boxes(starts, boxes))
        pyramid = self.pyramid(images, boxes)
        shapes = (
            self.every_stage(pyramid, boxes, start)[-1] if is_plain else self(images, boxes, start)
        )
        return Located(shapes, judge(pyramid, shapes) if judge else None)

    def portable(self) -> PortableLandmarker:
        coverage = self.coverage

        def run(images: Tensor, boxes: Tensor) -> tuple[Tensor, Pyramid]:
            pyramid = batched_pyramid(images, boxes, coverage)
            return self.refine(pyramid, self.start(boxes))[-1], pyramid

        return run

    def plan(self, inputs: Sequence[Tensor | Picture] = ()) -> Plan | None:
        """The weights as the kernels take them, if those may do the work on these inputs."""
        if not kernels_apply(*[each for each in inputs if not isinstance(each, Picture)]):
            return None
        return self._plans.get(self, self._make_plan)

    def _make_plan(self) -> Plan | None:
        self.check_ready()
        stages = [stage.kernel_arguments() or stage for stage in self.stages]
        width = self.stages[-1].outputs or self.reference.numel()
        return HogPlan(self.coverage, width, self.reference, self.mean_shape, stages)


def _add_usual_box(cascade: Cascade, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """In format 1, only trees had one."""
    if f"{prefix}mean_shape" in state:
        state.setdefault(f"{prefix}usual_box", torch.tensor(_SAME_BOX))
