"""Fitting a linear cascade in closed form, one stage an epoch."""

import copy
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import nn

from torch_align.geometry.jitter import Jitter
from torch_align.models import Cascade, Linear, LocalBinary, Stage
from torch_align.models.part import check_range
from torch_align.solvers import Locality, RidgeSolver
from torch_align.solvers.batch import Batch
from torch_align.solvers.local_forests import grow_local_forests
from torch_align.solvers.observation import observe, remember
from torch_align.training.cascade_fit import CascadeFit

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

    Examples:
        >>> from torch_align import HOG
        >>> cascade = Cascade("five", [Stage(HOG(window=w), Linear()) for w in (300, 150)])
        >>> ClosedFormFit(cascade, ridge=[1e-3, 1e-2]).epochs
        2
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
        for index, stage in enumerate(cascade.stages):
            if not _is_linear(stage):
                raise TypeError(
                    f"ClosedFormFit solves linear regressors, and stage {index}'s "
                    f"{type(stage.regressor).__name__} is not one: GradientFit trains networks, "
                    "and ForestFit trees"
                )
        check_range("starts", starts, 1)
        self.ridge = _per_stage(ridge, cascade, "ridge")
        self.robustness = _per_stage(robustness, cascade, "robustness")
        self.locality = _per_stage(locality, cascade, "locality")
        if min(self.ridge + self.locality) <= 0:
            raise ValueError(f"ridge ({ridge}) and locality ({locality}) must be over 0")
        for index in range(len(cascade.stages)):
            self._locality(index)  # Features without patches refuse it.
        self.starts = starts
        self.automatic_optimization = False

    @property
    def epochs(self) -> int:
        return len(self.cascade.stages)

    def settings(self) -> dict[str, Any]:
        names = "ridge", "starts", "robustness", "locality"
        return super().settings() | {name: getattr(self, name) for name in names}

    def configure_optimizers(self) -> RidgeSolver:
        self._solver = RidgeSolver([*map(_layer, self.cascade.stages)], self.ridge)
        return self._solver

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        cascade, index = self.cascade.eval(), int(self.epochs_done)
        with self.full_precision():
            seed = self.step_seed(batch_idx)
            if batch_idx == 0 and isinstance(cascade.stages[index].features, LocalBinary):
                grow_local_forests(cascade, index, self.training_batches(), self.jitter, seed)
            samples = observe(cascade, index, self.checked(batch), self.starts, self.jitter, seed)
            samples = samples.weighted_down(self.robustness[index], cascade.reference_size)
            self._solver.add(_layer(cascade.stages[index]), *samples)
            self.log_samples(samples)
            if self.is_last_batch(batch_idx):
                self.step_solver(locality=self._locality(index))
                self.finish_epoch()

    def finalise(self) -> None:
        """Stages that the solver gave no memory get one, so that the model can be updated."""
        regressors = [stage.regressor for stage in self.cascade.stages]
        solved = [r.memory for r in regressors[: int(self.epochs_done)] if r is r.output_layer]
        if len(solved) < len(regressors):
            kept = [(memory, memory["trained"]) for memory in solved if memory is not None]
            remember(self.cascade, self.training_batches(), self.jitter)
            for memory, statistics in kept:  # These hold the ridge too.
                memory["trained"] = statistics

    def _locality(self, index: int) -> Locality | None:
        if self.locality[index] == 1:
            return None
        near = self.cascade.stages[index].features.features_near(
            self.cascade.reference, _NEIGHBOURS
        )
        return Locality(near.repeat_interleave(2, 0), self.locality[index])


def _layer(stage: Stage) -> Linear | nn.Linear:
    return cast(Linear | nn.Linear, stage.regressor.output_layer)


@torch.no_grad()
def _is_linear(stage: Stage) -> bool:
    """Whether its regressor is no more than the map that the solver sets. A subclass may be."""
    layer = stage.regressor.output_layer
    if not isinstance(layer, Linear | nn.Linear) or layer.bias is None:
        return False
    if layer.weight.shape[1] != stage.features.length:
        return False
    regressor, layer = copy.deepcopy((stage.regressor, layer))
    generator = torch.Generator().manual_seed(0)
    for tensor in regressor.cpu().eval().parameters():
        tensor.normal_(generator=generator)
    inputs = torch.randn(2, stage.features.length, generator=generator).to(layer.weight)
    plain = (
        Linear.forward(layer, inputs)
        if isinstance(layer, Linear)
        else nn.Linear.forward(layer, inputs)
    )
    return regressor(inputs).allclose(plain, atol=1e-3)


def _per_stage(value: float | Sequence[float], cascade: Cascade, name: str) -> list[float]:
    values = list(value) if isinstance(value, Sequence) else [value] * len(cascade.stages)
    if len(values) != len(cascade.stages):
        raise ValueError(
            f"{name} has {len(values)} values for {len(cascade.stages)} stages: "
            "give one value, or one a stage"
        )
    return values
