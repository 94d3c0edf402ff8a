"""The cascade: a reference face, a start, and the stages that move it to the landmarks."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from torch_align.arrays import Array
from torch_align.geometry.boxes import BoxesLike, box_array, box_size, place_in_boxes
from torch_align.geometry.schemes import Scheme, get_scheme
from torch_align.geometry.similarity import fit_similarity, procrustes_mean
from torch_align.images.picture import Picture
from torch_align.models.kernel_plan import KernelPlan, PlanCache, make_plan
from torch_align.models.regressors.forest import Pixels
from torch_align.models.stage import Stage
from torch_align.ops import Coverage, Pyramid, build_pyramid, check_faces
from torch_align.threads import map_threads

Images = Tensor | Sequence[Tensor | Picture]

# Faces that a thread takes through the kernels at a time: their pyramids stay in the cache.
_CHUNK = 4


class Cascade(nn.Module):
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

    >>> from torch_align import HOG, Linear
    >>> cascade = Cascade("five", [Stage(HOG(window=w), Linear()) for w in (180, 90)])
    >>> boxes = torch.tensor([[10.0, 10, 50, 50]])
    >>> cascade.set_shapes(10 + 40 * torch.rand(1, 5, 2), boxes)
    >>> cascade(torch.rand(1, 3, 64, 64), boxes).shape
    torch.Size([1, 5, 2])
    """

    reference: Tensor
    mean_shape: Tensor
    of_trees = judges = False

    def __init__(
        self,
        scheme: Scheme | str,
        stages: Sequence[Stage],
        reference_size: float = 400.0,
        margin: float = 0.5,
    ) -> None:
        super().__init__()
        if not stages:
            raise ValueError("a cascade needs at least one stage")
        if not (1 <= reference_size <= 1e5 and 0 <= margin <= 100):
            raise ValueError(f"bad reference_size ({reference_size}) or margin ({margin})")
        if any(isinstance(stage.features, Pixels) != self.of_trees for stage in stages):
            raise TypeError("stages over Pixels, and no others, go in a TreeCascade")
        self.scheme = get_scheme(scheme)
        if len(self.scheme) < 2 and not self.of_trees:
            raise ValueError("a cascade needs two or more points to fit the FPT to")
        self.reference_size, self.margin = float(reference_size), float(margin)
        for stage in stages:
            stage.build(len(self.scheme), self.reference_size)
            if getattr(stage.regressor, "outputs", None) and not self.judges:
                raise ValueError("a stage's Network gives a step for each point: leave out outputs")
        self.stages = cast(Sequence[Stage], nn.ModuleList(stages))
        self._plans = PlanCache()
        self.register_buffer("reference", torch.zeros(len(self.scheme), 2))
        self.register_buffer("mean_shape", torch.zeros(len(self.scheme), 2))

    @property
    def coverage(self) -> Coverage:
        # Five points span under half of their box.
        span = (self.mean_shape.amax(0) - self.mean_shape.amin(0)).max().item() or 1.0
        steps = [span * stage.features.step / self.reference_size for stage in self.stages]
        return Coverage(self.margin, min(steps), max(steps))

    def set_shapes(self, points: Tensor, boxes: Tensor) -> None:
        """Make the reference face and the start from (N, L, 2) points and their (N, 4) boxes."""
        points = points.to(self.reference)
        self._check_all_labelled(points)
        self.reference.copy_(procrustes_mean(points, self.reference_size))
        boxes = boxes.to(points).unsqueeze(1)
        in_box = (points - (boxes[..., :2] + boxes[..., 2:]) / 2) / box_size(boxes).unsqueeze(2)
        placed = fit_similarity(self.reference.expand_as(in_box), in_box)
        self.mean_shape.copy_(
            self.reference * placed.axis.norm(dim=1).mean() + placed.shift.mean(0)
        )

    def _check_all_labelled(self, points: Tensor) -> None:
        if unseen := points.isnan().any(-1).all(0).nonzero().flatten().tolist():
            raise ValueError(f"point {self.scheme.names[unseen[0]]!r} is labelled on no face")

    def start(self, boxes: Tensor) -> Tensor:
        """The mean shape in each of (B, 4) boxes, whatever their aspect."""
        return place_in_boxes(self.mean_shape, boxes)

    def boxes_for(self, labels: Tensor) -> Tensor:
        """The boxes that put the start on (N, L, 2) labels, however many of those are NaN.

        The labels may go on to the scheme's groups.
        """
        start = self.mean_shape.to(labels)
        groups = [start[members].mean(0, keepdim=True) for members in self.scheme.groups.values()]
        place = fit_similarity(torch.cat((start, *groups))[: labels.shape[1]], labels)
        half = place.axis.norm(dim=1, keepdim=True) / 2
        return torch.cat((place.shift - half, place.shift + half), 1)

    def pyramid(self, images: Images, boxes: BoxesLike) -> Pyramid:
        """The pixels that the stages read, on this module's device."""
        if self.reference.element_size() < 4:
            raise TypeError("16 bits cannot hold pixel positions: keep the cascade in float32")
        images, corners = list(images), box_array(boxes).tolist()
        check_faces(images, corners)
        return build_pyramid(images, corners, self.coverage).to(self.reference)

    def refine(self, pyramid: Pyramid, start: Tensor, stages: int | None = None) -> list[Tensor]:
        """The start, and the shape after each of the first `stages` stages."""
        pyramid.check_shapes(start, len(self.scheme))
        stages = len(self.stages) if stages is None else stages
        tensors = (start,) if self.of_trees else (start, pyramid.pixels)
        if plan := self._plans.get(self, *tensors):
            arrays = plan.refine(pyramid, start.contiguous().numpy(force=True), stages)
            return [torch.from_numpy(array) for array in arrays]
        shapes = [start]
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
        images = list(images)
        moves_boxes = isinstance(boxes, Tensor) and boxes.requires_grad
        if start is None and not (every_stage or moves_boxes) and (plan := self.plan(images)):
            corners = box_array(boxes)
            check_faces(images, corners.tolist())
            return torch.from_numpy(run_plan(plan, images, corners)[0])
        shapes = self.every_stage(self.pyramid(images, boxes), boxes, start)
        return torch.stack(shapes) if every_stage else shapes[-1]

    def every_stage(
        self, pyramid: Pyramid, boxes: BoxesLike, start: Tensor | None, stages: int | None = None
    ) -> list[Tensor]:
        """As `refine`, but always in the pictures' pixels, and from the boxes by default."""
        if start is None:
            given = boxes if isinstance(boxes, Tensor) else torch.from_numpy(box_array(boxes))
            start = self.start(given.reshape(-1, 4).to(self.reference))
        return self.refine(pyramid, start.to(self.reference), stages)

    def plan(self, inputs: Sequence[Tensor | Picture] = ()) -> KernelPlan | None:
        """The weights as the kernels take them, if those may do the work on these inputs."""
        return self._plans.get(self, *[each for each in inputs if type(each) is not Picture])  # type: ignore[arg-type]

    def make_plan(self) -> KernelPlan | None:
        return make_plan(self)

    def config(self) -> dict[str, Any]:
        sizes = {"reference_size": self.reference_size, "margin": self.margin}
        return {"scheme": self.scheme, "stages": list(self.stages), **sizes}


def run_plan(
    plan: KernelPlan,
    images: list[Any],
    boxes: Array,
    starts: Array | None = None,
    judge: tuple[Array, Any] | None = None,
) -> tuple[Array, Array]:
    """`plan.fit`, shared among the threads."""
    if 0 < len(images) <= _CHUNK:
        return plan.fit(images, boxes, starts, judge)

    def run(first: int) -> tuple[Array, Array]:
        rows = slice(first, first + _CHUNK)
        return plan.fit(images[rows], boxes[rows], None if starts is None else starts[rows], judge)

    points, verdicts = zip(*map_threads(run, range(0, len(images) or 1, _CHUNK)), strict=True)
    return np.concatenate(points), np.concatenate(verdicts)
