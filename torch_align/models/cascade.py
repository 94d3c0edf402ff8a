"""The cascade: fit the FPT, read features through it, regress a step, map it back, repeat."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from torch_align.boxes import BoxesLike, box_array
from torch_align.geometry import box_frame, fit_similarity, procrustes_mean
from torch_align.images import Picture
from torch_align.models.features import HOG
from torch_align.models.regressors import Linear
from torch_align.ops import Coverage, Pyramid, build_pyramid, kernels
from torch_align.ops.backend import kernels_apply
from torch_align.schemes import Scheme, get_scheme

Images = Tensor | Sequence[Tensor | Picture]


class Stage(nn.Module):
    """One step of a cascade: features, and the regressor that turns them into a move."""

    def __init__(self, features: HOG, regressor: Linear) -> None:
        super().__init__()
        self.features, self.regressor = features, regressor

    def build(self, landmarks: int, reference_size: float) -> None:
        """Join a cascade."""
        if hasattr(self.regressor, "weight"):
            raise ValueError("this regressor is already in a cascade: give each stage a new one")
        self.regressor.build(self.features.build(landmarks, reference_size), 2 * landmarks)

    def forward(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor) -> Tensor:
        """(B, L, 2) shapes to better ones, given the (L, 2) reference face."""
        features, regressor = self.features, self.regressor
        # A subclass may compute something else than the kernel does.
        if type(features) is HOG and type(regressor) is Linear:
            tensors = (pyramid.pixels, shapes, reference, regressor.weight, regressor.bias)
            if kernels_apply(*tensors):
                arguments = features.kernel_arguments(pyramid, shapes, reference)
                return torch.from_numpy(
                    kernels.linear_stage(*arguments, regressor.kernel_arguments())
                )
        step = regressor(features(pyramid, shapes, reference)).unflatten(1, (-1, 2))
        return shapes + fit_similarity(shapes, reference).inverse().turn(step)

    @staticmethod
    def ideal_step(shapes: Tensor, targets: Tensor, reference: Tensor) -> Tensor:
        """The (B, 2 L) output that would move `shapes` to `targets`; NaN where those are."""
        return fit_similarity(shapes, reference).turn(targets - shapes).flatten(1)

    def config(self) -> dict[str, Any]:
        return {"features": self.features, "regressor": self.regressor}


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

    >>> cascade = Cascade("five", [Stage(HOG(window=w), Linear()) for w in (180, 90)])
    >>> boxes = torch.tensor([[10.0, 10, 50, 50]])
    >>> cascade.set_shapes(10 + 40 * torch.rand(1, 5, 2), boxes)
    >>> cascade(torch.rand(1, 3, 64, 64), boxes).shape
    torch.Size([1, 5, 2])
    """

    reference: Tensor
    mean_shape: Tensor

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
        self.scheme = get_scheme(scheme)
        self.reference_size, self.margin = float(reference_size), float(margin)
        for stage in stages:
            stage.build(len(self.scheme), self.reference_size)
        self.stages = cast(Sequence[Stage], nn.ModuleList(stages))
        steps = [stage.features.step / self.reference_size for stage in stages]
        self.coverage = Coverage(self.margin, min(steps), max(steps))
        self.register_buffer("reference", torch.zeros(len(self.scheme), 2))
        self.register_buffer("mean_shape", torch.zeros(len(self.scheme), 2))

    def set_shapes(self, points: Tensor, boxes: Tensor) -> None:
        """Make the reference face and the start from (N, L, 2) points and their (N, 4) boxes."""
        points = points.to(self.reference)
        unseen = points.isnan().any(-1).all(0).nonzero().flatten().tolist()
        if unseen:
            raise ValueError(f"point {self.scheme.names[unseen[0]]!r} is labelled on no face")
        self.reference.copy_(procrustes_mean(points, self.reference_size))
        in_box = box_frame(boxes.to(points)).inverse()(points)
        placed = fit_similarity(self.reference.expand_as(in_box), in_box)
        self.mean_shape.copy_(
            self.reference * placed.axis.norm(dim=1).mean() + placed.shift.mean(0)
        )

    def start(self, boxes: Tensor) -> Tensor:
        """The mean shape in each of (B, 4) boxes, whatever their aspect."""
        return box_frame(boxes)(self.mean_shape)

    def pyramid(self, images: Images, boxes: BoxesLike) -> Pyramid:
        """The pixels that the stages read, on this module's device."""
        return build_pyramid(images, box_array(boxes).tolist(), self.coverage).to(self.reference)

    def refine(self, pyramid: Pyramid, start: Tensor, stages: int | None = None) -> list[Tensor]:
        """The start, and the shape after each of the first `stages` stages."""
        shapes, reference = [start], self.reference
        for stage in list(self.stages)[:stages]:
            shapes.append(stage(pyramid, shapes[-1], reference))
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
        pyramid = self.pyramid(images, boxes)
        if start is None:
            given = boxes if isinstance(boxes, Tensor) else torch.from_numpy(box_array(boxes))
            start = self.start(given.reshape(-1, 4).to(self.reference))
        shapes = self.refine(pyramid, start.to(self.reference))
        return torch.stack(shapes) if every_stage else shapes[-1]

    def config(self) -> dict[str, Any]:
        sizes = {"reference_size": self.reference_size, "margin": self.margin}
        return {"scheme": self.scheme, "stages": list(self.stages), **sizes}
