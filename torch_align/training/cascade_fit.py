"""What the ways of training a cascade share: its reference face, its start and its boxes."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from torch_align.arrays import Array
from torch_align.formats.model_card import ModelCard
from torch_align.geometry.jitter import Jitter
from torch_align.images.picture import Picture
from torch_align.models import Cascade
from torch_align.models.modes import evaluating
from torch_align.solvers.batch import Batch
from torch_align.solvers.distributed import gather
from torch_align.solvers.observation import Samples
from torch_align.training.box_plan import BoxPlan, detector_of_things
from torch_align.training.landmark_fit import LandmarkFit

# The mean shape of this many faces is within a fraction of a pixel of everyone's.
_FACES_FOR_REFERENCE = 4000


class CascadeFit(LandmarkFit):
    """The base of those that train a `Cascade`.

    It sets the reference face, if there is none, and the cascade's `usual_box`. A cascade of
    things that are no faces gets another `default_detector`.

    Args:
        cascade: The model, trained in place.
        jitter: How the starting shapes are moved.
        normaliser: For the validation error; by default the scheme's first.
    """

    model_argument = "cascade"
    setting_classes: ClassVar[tuple[type, ...]] = (Jitter,)

    move_detections = True

    def __init__(self, cascade: Cascade, jitter: Jitter, normaliser: str | None = None) -> None:
        super().__init__(cascade.scheme, normaliser)
        self.cascade, self.jitter, self._is_new = cascade, jitter, False

    @property
    def landmarker(self) -> Cascade:
        return self.cascade

    def settings(self) -> dict[str, Any]:
        return {"jitter": self.jitter, "normaliser": self.normaliser}

    @classmethod
    def model_arguments(cls, parts: dict[str, Any], card: ModelCard) -> dict[str, Any]:
        if "detector" in parts:
            parts["landmarker"].default_detector = type(parts["detector"])
        return super().model_arguments(parts, card)

    def parts(self) -> dict[str, nn.Module]:
        parts = super().parts()
        if self.cascade.default_detector:
            parts["detector"] = self.cascade.default_detector()
        return parts

    @property
    def trained_shape(self) -> Tensor | None:
        return None if self._is_new else self.cascade.mean_shape

    def shapes(self, batch: Batch) -> Tensor:
        return self.cascade(batch.images, batch.boxes, every_stage=True)

    def log_samples(self, samples: Samples) -> None:
        """Log the error of the shapes that a stage was given."""
        errors = 100 * samples.errors() / self.cascade.reference_size
        name, error = "train/error_before_stage", errors.mean().nan_to_num()
        self.log(name, error, on_step=False, on_epoch=True, sync_dist=True, batch_size=len(errors))

    def setup(self, stage: str) -> None:
        # Before a checkpoint is loaded, so that a resumed run plans the same boxes.
        self._is_new = not self.cascade.reference.any()
        super().setup(stage)

    def plan_boxes(self) -> BoxPlan | None:
        if self.data and self.data.view:  # The views of a model share their boxes.
            return super().plan_boxes()
        if not self._is_new and self.cascade.usual_box.abs().ne(0.5).any():
            return BoxPlan.of(self.cascade)
        scheme, points, boxes, detections = self.survey_boxes()
        if len(scheme) != len(self.scheme):
            return None  # `checked` refuses it.
        if not self._is_new:
            boxes = self.cascade.boxes_for(points)
        plan = BoxPlan.measure(scheme, points, boxes, detections)
        if plan is None:
            self.cascade.default_detector = detector_of_things(self._boxed_pictures())
        return None if plan and plan.replace_all and not self._is_new else plan

    def _boxed_pictures(self) -> Iterator[tuple[Picture, Array]]:
        if self.data:
            return (face.load() for face in self.data.faces.required("train"))
        pairs = (zip(batch.images, batch.boxes, strict=True) for batch in self.training_batches())
        return (
            (Picture(image), box.numpy(force=True)) for image, box in chain.from_iterable(pairs)
        )

    def on_train_start(self) -> None:
        super().on_train_start()
        cascade, parts = self.cascade, []
        if not cascade.reference.any():
            for batch in self.training_batches():
                own = slice(None) if batch.sources is None else batch.sources == 0
                parts += gather((batch.points[own].cpu(), batch.boxes[own].cpu()))
                if sum(len(points) for points, _ in parts) >= _FACES_FOR_REFERENCE:
                    break
            cascade.set_shapes(*map(torch.cat, zip(*parts, strict=True)))
        if self.box_plan and self.move_detections:
            cascade.usual_box.copy_(self.box_plan.kind.usual_box)
        self._try_every_stage()

    def _try_every_stage(self) -> None:
        """A part that cannot run fails now, and not when its turn comes."""
        with self.full_precision(), evaluating(*self.cascade.stages):
            self.cascade(torch.zeros(2, 1, 64, 64), [[8, 8, 56, 56]] * 2, every_stage=True)
