"""A cascade for new points, on top of a trained one that finds the face."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_align.arrays import Array
from torch_align.geometry.boxes import place_in_boxes
from torch_align.geometry.faces import Origin
from torch_align.geometry.schemes import Scheme
from torch_align.geometry.similarity import fit_similarity
from torch_align.models.cascade import Cascade
from torch_align.models.landmarker import Located, PortableLandmarker, Scorer
from torch_align.models.plan_cache import is_unmodified
from torch_align.models.registry import register
from torch_align.models.stage import Stage
from torch_align.ops import Coverage, Pyramid
from torch_align.ops.batched_pyramid import batched_pyramid
from torch_align.ops.plans import AdaptedPlan, HogPlan, Plan, transferred
from torch_align.ops.precision import without_autocast
from torch_align.ops.pyramid import ImageList


def check_base(base: object) -> Cascade:
    """The model, once it is known to be one that new points can follow."""
    if type(base) is not Cascade:
        name = type(base).__name__
        raise ValueError(f"only a cascade such as face68 can be adapted, not a {name}")
    return base


@register
class Adapted(Cascade):
    """A trained cascade, a linear map from its points to new ones, and stages that move those.

    `Aligner.adapt` makes one. Its boxes, starts, pose and judge are those of the base.

    Args:
        scheme: What the new points mean.
        base: The trained cascade, of K points.
        stages: For the new points. Their windows are in pixels of the base's reference face.
        margin: As for `Cascade`.

    Attributes:
        transfer: (2 K, 2 L) from the base's points to the first guess at the new ones.
        nearest: (L,) the base's point whose visibility and occlusion each new one shares.
        error_gains: (L,) each new point's error, over what a judge expects of its nearest.
        usual_error: () the median error in training, in reference-face pixels.

    Examples:
        >>> import torch_align
        >>> stage = Stage(torch_align.HOG(window=40), torch_align.Linear())
        >>> base = torch_align.load("face68").landmarker
        >>> Adapted(Scheme("pupils", ["left", "right"]), base, [stage]).transfer.shape
        torch.Size([136, 4])
    """

    transfer: Tensor
    nearest: Tensor
    error_gains: Tensor
    usual_error: Tensor

    def __init__(
        self, scheme: Scheme | str, base: Cascade, stages: Sequence[Stage], margin: float = 0.5
    ) -> None:
        super().__init__(scheme, stages, check_base(base).reference_size, margin)
        self.base, count = base, len(self.scheme)
        self.register_buffer("transfer", torch.zeros(2 * len(base.scheme), 2 * count))
        self.register_buffer("nearest", torch.zeros(count, dtype=torch.int64))
        self.register_buffer("error_gains", torch.ones(count))
        self.register_buffer("usual_error", torch.zeros(()))

    @property
    def origin(self) -> Origin:
        return Origin(self.base.scheme, self.nearest, self.error_gains)

    @property
    def start_shape(self) -> Tensor:
        return self.base.mean_shape

    @property
    def coverage(self) -> Coverage:
        return self.base.coverage_for([*self.base.stages, *self.stages], self.margin)

    def check_ready(self) -> None:
        super().check_ready()
        self.base.check_ready()

    def refine(self, pyramid: Pyramid, start: Tensor, stages: int | None = None) -> list[Tensor]:
        """The first guess, and the shape after each stage. `start` only places the base's start."""
        pyramid.check_shapes(start, len(self.scheme))
        place = fit_similarity(self.mean_shape.expand_as(start), start)
        return self._run(pyramid, place(self.base.mean_shape), stages)[1:]

    def _run(self, pyramid: Pyramid, start: Tensor, stages: int | None = None) -> list[Tensor]:
        """From the base's start: its points, the first guess, and each stage's shape."""
        points = self.base.refine(pyramid, start)[-1]
        with without_autocast(start.device):
            guess = transferred(points, self.transfer)
        return [points, *super().refine(pyramid, guess, stages)]

    def _locate(
        self, images: ImageList, boxes: Array, starts: Array | None, judge: Scorer | None
    ) -> Located:
        is_plain, judges_plan = is_unmodified(self), judge.plan() if judge else None
        if is_plain and (judges_plan or not judge) and (plan := self.plan(images)):
            own, logits, base = map(
                torch.from_numpy, plan.locate(images, boxes, starts, judges_plan)
            )
            return Located(own, logits if judge else None, base_points=base)
        pyramid = self.pyramid(images, boxes)
        shape = self.start_shape if starts is None else torch.from_numpy(starts).to(self.reference)
        start = place_in_boxes(shape, pyramid.boxes)
        base, *_, own = self._run(pyramid, start)
        if not is_plain:
            place = fit_similarity(self.start_shape.expand_as(start), start)
            own = self(images, boxes, place(self.mean_shape))
        return Located(own, judge(pyramid, base) if judge else None, base_points=base)

    def portable(self) -> PortableLandmarker:
        coverage = self.coverage

        def run(images: Tensor, boxes: Tensor) -> tuple[Tensor, Pyramid, Tensor]:
            pyramid = batched_pyramid(images, boxes, coverage)
            base, *_, own = self._run(pyramid, self.base.start(boxes))
            return own, pyramid, base

        return run

    def _make_plan(self) -> Plan | None:
        own, base = super()._make_plan(), self.base.plan()
        if not (isinstance(own, HogPlan) and own.is_one_call and isinstance(base, HogPlan)):
            return None
        return AdaptedPlan(base, self.transfer, own)
