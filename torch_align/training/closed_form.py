"""Fitting a linear cascade in closed form, one stage an epoch."""

from collections.abc import Sequence
from typing import Any

from torch_align.geometry.jitter import Jitter
from torch_align.models import Cascade, Linear, LocalBinary
from torch_align.solvers import Locality, RidgeSolver
from torch_align.solvers.local_forests import grow_local_forests
from torch_align.solvers.observation import observe
from torch_align.training.landmark_fit import CascadeFit

# The patches that count as near a point.
_NEIGHBOURS = 7


class ClosedFormFit(CascadeFit):
    """Solves each stage's R by ridge regression on the shapes that the earlier stages give.

    An epoch sums one stage's normal equations and solves them; training stops after the last
    stage. Memory does not grow with the data. `ridge`, `robustness` and `locality` take one value,
    or one a stage. `LocalBinary` features grow their forests first, in a pass of their own.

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

    def training_step(self, batch: Any, batch_idx: int) -> None:
        cascade, index, solver = self.cascade, int(self.epochs_done), self.optimizers()
        with self.full_precision():
            seed = self.step_seed(batch_idx)
            if batch_idx == 0 and isinstance(cascade.stages[index].features, LocalBinary):
                grow_local_forests(cascade, index, self.training_batches(), self.jitter, seed)
            samples = observe(cascade, index, self.checked(batch), self.starts, self.jitter, seed)
            samples = samples.weighted_down(self.robustness[index], cascade.reference_size)
            solver.optimizer.add(cascade.stages[index].regressor, *samples)  # type: ignore[union-attr]
            self.log_samples(samples)
            if self.is_last_batch(batch_idx):
                solver.step(locality=self._locality(index))  # type: ignore[union-attr]
                self.finish_epoch()

    def _locality(self, index: int) -> Locality | None:
        if self.locality[index] == 1:
            return None
        near = self.cascade.stages[index].features.features_near(
            self.cascade.reference, _NEIGHBOURS
        )
        return Locality(near.repeat_interleave(2, 0), self.locality[index])


def _per_stage(value: float | Sequence[float], cascade: Cascade, name: str) -> list[float]:
    values = list(value) if isinstance(value, Sequence) else [value] * len(cascade.stages)
    if len(values) != len(cascade.stages):
        raise ValueError(f"{name} has {len(values)} values for {len(cascade.stages)} stages")
    return values
