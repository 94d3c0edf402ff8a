"""Training a tree cascade, one stage an epoch."""

import math
from typing import Any, cast

import torch
from torch import Tensor

from torch_align.geometry.jitter import Jitter
from torch_align.models import Pixels, TreeCascade
from torch_align.models.part import check_range
from torch_align.solvers.batch import Batch
from torch_align.solvers.boosting import MAX_TRAINED_PIXELS, ForestSolver
from torch_align.solvers.observation import Samples
from torch_align.solvers.starting_boxes import completed
from torch_align.threads import map_chunks
from torch_align.training.cascade_fit import CascadeFit

# Faces that one thread takes through the stages at a time.
_CHUNK = 16


class ForestFit(CascadeFit):
    """Grows each stage's trees on the shapes that the earlier stages give. The defaults are dlib's.

    Pictures stream from the loader; one stage's pixels and residuals are kept, about a kilobyte
    for each start. Each stage gets new starts, which the earlier ones have not learned by heart.

    Args:
        cascade: The model, trained in place.
        starts: For each picture: the mean shape, and blends of two other faces' shapes.
        shrinkage: The share of a leaf's mean residual that it holds: dlib's nu.
        candidates: Random splits that are tried at each node.
        closeness: In box units, the scale of the prior on a pair's distance: dlib's lambda.
        padding: How far past the mean shape's extent pixels are placed, in box units.
        jitter: How the starts are moved besides.
        normaliser: For the validation error; by default the scheme's first.
        ferns: Grow ferns, in which all nodes of a level make the same test.

    Examples:
        >>> from torch_align import Forest, Stage
        >>> ForestFit(TreeCascade("five", [Stage(Pixels(50), Forest(10))]), starts=5).epochs
        1
    """

    # The data module reads it: trees see colours as dlib does.
    mean_grey = True

    def __init__(
        self,
        cascade: TreeCascade,
        starts: int = 20,
        shrinkage: float = 0.1,
        candidates: int = 20,
        closeness: float = 0.1,
        padding: float = 0.0,
        jitter: Jitter = Jitter(0, 0, 0),  # noqa: B008 (it is frozen)
        normaliser: str | None = None,
        ferns: bool = False,
    ) -> None:
        super().__init__(cascade, jitter, normaliser)
        if not isinstance(cascade, TreeCascade):
            raise TypeError(
                f"ForestFit trains a TreeCascade, not a {type(cascade).__name__}: "
                "use ClosedFormFit or GradientFit"
            )
        self._forests = [forest for _, forest in cascade.tables]
        check_range("starts", starts, 1)
        if (count := max(stage.features.length for stage in cascade.stages)) > MAX_TRAINED_PIXELS:
            raise ValueError(
                f"Pixels' count must be at most {MAX_TRAINED_PIXELS} to train, not {count}"
            )
        self.starts, self.padding = starts, padding
        self.boosting: dict[str, Any] = {"shrinkage": shrinkage, "candidates": candidates}
        self.boosting |= {"closeness": closeness, "ferns": ferns}
        self.automatic_optimization = False

    @property
    def epochs(self) -> int:
        return len(self.cascade.stages)

    def settings(self) -> dict[str, Any]:
        return super().settings() | self.boosting | {"starts": self.starts, "padding": self.padding}

    def setup(self, stage: str) -> None:
        if self.trainer.world_size > 1:
            raise ValueError("trees train in one process, on all of its threads: set devices to 1")
        super().setup(stage)

    def configure_optimizers(self) -> ForestSolver:
        self._solver = ForestSolver(self._forests, **self.boosting)
        return self._solver

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        stage, reference = self.cascade.stages[int(self.epochs_done)], self.cascade.reference
        seed = self.step_seed(batch_idx)
        with self.full_precision():
            generator = torch.Generator().manual_seed(seed)
            if batch_idx == 0:
                self._places = cast(Pixels, stage.features).scatter(
                    reference, self.padding, generator
                )
            samples = self._observe(self.checked(batch), generator)
            self._solver.add(samples.features, samples.steps)
            self.log_samples(samples)
            if self.is_last_batch(batch_idx):
                self.step_solver(forest=stage.regressor, places=self._places, seed=seed)
                self.finish_epoch()

    def _observe(self, batch: Batch, generator: torch.Generator) -> Samples:
        cascade, index = self.cascade, int(self.epochs_done)
        pictures = cast(TreeCascade, cascade).pyramid(batch.images, batch.boxes)
        targets = pictures.to_units(batch.points.to(cascade.reference))
        starts = self._starts(targets, generator)

        def run(faces: slice) -> Samples:
            part = pictures.part(faces).repeat_faces(self.starts)
            shapes = cascade.refine(part, starts[faces].flatten(0, 1), index)[-1]
            values = cascade.stages[index].features(part, shapes, cascade.reference)
            steps = (targets[faces].repeat_interleave(self.starts, 0) - shapes).flatten(1)
            return Samples(values, steps, steps.new_ones(len(steps)))

        return Samples.join(map_chunks(run, len(targets), _CHUNK, targets.device))

    def _starts(self, targets: Tensor, generator: torch.Generator) -> Tensor:
        """(B, starts, L, 2), from the batch's own (B, L, 2) labels in box units."""
        mean, size = self.cascade.mean_shape, (len(targets), self.starts)
        whole = completed(targets, mean)
        others = torch.randint(len(targets), (2, *size), generator=generator)
        shares = (torch.rand(2, *size, 1, 1, generator=generator) + 0.1).to(mean)
        starts = (whole[others] * shares).sum(0) / shares.sum(0)
        noise = torch.randn(math.prod(size), 4, generator=generator)
        starts = self.jitter(starts.flatten(0, 1), noise).unflatten(0, size)
        starts[:, 0] = mean
        return starts
