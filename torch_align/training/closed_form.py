"""Fitting a linear cascade in closed form, one stage an epoch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_align.augmentation import Jitter
from torch_align.data.batch import Batch
from torch_align.data.loading import current_seed
from torch_align.models import Cascade, Linear, Stage
from torch_align.solvers import Locality, RidgeSolver
from torch_align.threads import map_threads
from torch_align.training.landmark_fit import LandmarkFit

# Faces that one thread takes through the stages at a time.
_CHUNK = 16
# Errors under this share of the reference face's size all count alike.
_ORDINARY_ERROR = 0.02
# The patches that count as near a point.
_NEIGHBOURS = 7


class ClosedFormFit(LandmarkFit):
    """Solves each stage's R by ridge regression on the shapes that the earlier stages give.

    An epoch sums one stage's normal equations and solves them; training stops after the last
    stage. Memory does not grow with the data. `ridge`, `robustness` and `locality` take one value,
    or one a stage.

    Args:
        cascade: The model, trained in place.
        ridge: The penalty on R beside the mean squared error.
        starts: Jittered starting shapes for each training picture.
        jitter: How the starting shapes are moved.
        robustness: A sample's weight is its error to the power of minus this. At 0 the fit is
            plain least squares, which spends R on the few hopeless samples.
        locality: How many times the ridge is stronger on patches far from the point being moved.
            Late stages gain from about 20, which stops them learning the training faces by heart.
        normaliser: For the validation error; by default the scheme's first.
    """

    def __init__(
        self,
        cascade: Cascade,
        ridge: float | list[float] = 3e-3,
        starts: int = 2,
        jitter: Jitter = Jitter(),  # noqa: B008 (it is frozen)
        robustness: float | list[float] = 1.0,
        locality: float | list[float] = 1.0,
        normaliser: str | None = None,
    ) -> None:
        super().__init__(cascade, jitter, normaliser)
        if not all(isinstance(stage.regressor, Linear) for stage in cascade.stages):
            raise TypeError("ClosedFormFit solves Linear regressors; GradientFit trains networks")
        if starts < 1:
            raise ValueError(f"starts must be at least 1, not {starts}")
        self.ridge = _per_stage(ridge, cascade, "ridge")
        self.robustness = _per_stage(robustness, cascade, "robustness")
        self.locality = _per_stage(locality, cascade, "locality")
        self.starts = starts
        self.automatic_optimization = False

    @property
    def epochs(self) -> int:
        return len(self.cascade.stages)

    def configure_optimizers(self) -> RidgeSolver:
        return RidgeSolver([stage.regressor for stage in self.cascade.stages], self.ridge)

    def on_train_start(self) -> None:
        if self.trainer.world_size > 1 or self.trainer.precision not in ("32-true", "64-true"):
            raise ValueError("ClosedFormFit needs Trainer(devices=1) and full precision")
        super().on_train_start()

    @torch.no_grad()
    def training_step(self, batch: Batch, batch_idx: int) -> None:
        batch, index = Batch(*batch), int(self.epochs_done)
        stage = self.cascade.stages[index]
        seed = hash((current_seed(), index, batch_idx))

        def observe(first: int) -> tuple[Tensor, Tensor]:
            generator = torch.Generator().manual_seed(hash((seed, first)))
            return self._observe(index, batch.part(slice(first, first + _CHUNK)), generator)

        parts = map_threads(observe, range(0, len(batch.images), _CHUNK))
        features, steps = (torch.cat(part) for part in zip(*parts, strict=True))
        errors = steps.unflatten(1, (-1, 2)).norm(dim=2).nanmean(1) / self.cascade.reference_size
        weights = (errors.nan_to_num() / _ORDINARY_ERROR).clamp_min(1) ** -self.robustness[index]
        solver: Any = self.optimizers()
        solver.optimizer.add(stage.regressor, features, steps, weights)
        self.log(
            "train/error_before_stage",
            100 * errors.nanmean(),
            on_step=False,
            on_epoch=True,
            batch_size=len(errors),
        )

        if self.is_last_batch(batch_idx):
            solver.step(locality=self._locality(index))
            self.finish_epoch()

    def _locality(self, index: int) -> Locality | None:
        if self.locality[index] == 1:
            return None
        near = self.cascade.stages[index].features.features_near(
            self.cascade.reference, _NEIGHBOURS
        )
        return Locality(near.repeat_interleave(2, 0), self.locality[index])

    def _observe(
        self, index: int, batch: Batch, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """What stage `index` sees of these faces, and the steps that it should take."""
        cascade, stage = self.cascade, self.cascade.stages[index]
        pyramid, start, batch = self.starting_shapes(batch, self.starts, generator)
        shapes = cascade.refine(pyramid, start, index)[-1]
        targets = batch.targets(shapes, cascade.scheme)
        features = stage.features(pyramid, shapes, cascade.reference)
        return features, Stage.ideal_step(shapes, targets, cascade.reference)


def _per_stage(value: float | Sequence[float], cascade: Cascade, name: str) -> list[float]:
    values = list(value) if isinstance(value, Sequence) else [value] * len(cascade.stages)
    if len(values) != len(cascade.stages):
        raise ValueError(f"{name} has {len(values)} values for {len(cascade.stages)} stages")
    return values
