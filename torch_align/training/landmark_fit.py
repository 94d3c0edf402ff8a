"""What every way of training on landmarks shares: a plan of epochs, validation and reports."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor
from torch.utils.data import DataLoader

from torch_align.data.loading import current_seed
from torch_align.evaluation.metrics import summarise
from torch_align.geometry.errors import failure_threshold, normalised_errors
from torch_align.geometry.jitter import Jitter
from torch_align.geometry.schemes import Scheme
from torch_align.models import Cascade
from torch_align.solvers.batch import Batch
from torch_align.solvers.distributed import gather
from torch_align.solvers.observation import Samples
from torch_align.training.report import FitReport

# The mean shape of this many faces is within a fraction of a pixel of everyone's.
_FACES_FOR_REFERENCE = 4000
_WARM_UP = 0.03


def rise_and_fall(share: float) -> float:
    """The share of its peak that a learning rate has, this far through its training."""
    return min(share / _WARM_UP, (1 - share) / (1 - _WARM_UP))


class LandmarkFit(LightningModule):
    """The base of the LightningModules that train on `Batch`es.

    Each has a plan of some `epochs`, and stops the Trainer when they are done.
    """

    epochs_done: Tensor

    def __init__(self, scheme: Scheme, normaliser: str | None = None) -> None:
        super().__init__()
        self.scheme, self.normaliser = scheme, scheme.normaliser_name(normaliser)
        self._report = FitReport(scheme)
        self.register_buffer("epochs_done", torch.tensor(0))

    @property
    def epochs(self) -> int:
        raise NotImplementedError

    def parts(self) -> dict[str, Any]:
        """The modules that go into the model's file."""
        raise NotImplementedError

    def shapes(self, batch: Batch) -> Tensor:
        """The (stages, B, L, 2) shapes on the way to the model's result, which is the last."""
        raise NotImplementedError

    @property
    def finished(self) -> bool:
        return int(self.epochs_done) >= self.epochs

    def is_last_batch(self, batch_idx: int) -> bool:
        return self.trainer.is_last_batch or batch_idx + 1 == self.trainer.num_training_batches

    def finish_epoch(self) -> None:
        """Call on the last batch, and not later, so that checkpoints see it."""
        self.epochs_done += 1
        self.trainer.should_stop |= self.finished

    def checked(self, fields: Any) -> Batch:
        """A loader's batch, once it is known to have the model's points."""
        batch, scheme = Batch(*fields), self.scheme
        if batch.points.shape[1] != len(scheme):
            raise ValueError(
                f"the data has {batch.points.shape[1]} points a face, but the model's scheme, "
                f"{scheme.name!r}, has {len(scheme)}"
            )
        return batch

    def training_batches(self) -> Iterator[Batch]:
        """A pass over the training data that leaves the Trainer's own where it is."""
        loader = copy.copy(self.trainer.train_dataloader)
        if isinstance(loader, DataLoader):
            loader._iterator = None  # With persistent workers, there is one for all passes.
        return map(self.checked, loader or ())

    def progress(self, batch_idx: int) -> float:
        """The epochs done, in the middle of this step."""
        if self.trainer.num_training_batches == float("inf"):
            raise ValueError(
                f"{type(self).__name__} needs a loader with a length, or limit_train_batches"
            )
        return int(self.epochs_done) + (batch_idx + 0.5) / self.trainer.num_training_batches

    def step_seed(self, batch_idx: int) -> int:
        """Depends on the run's seed and this step alone, so that a resumed run draws the same."""
        return hash((current_seed(), int(self.epochs_done), batch_idx))

    @contextmanager
    def full_precision(self) -> Iterator[None]:
        """For sums and solves, which 16 bits would ruin. There are no gradients inside."""
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            yield

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> int | None:
        if self.finished:
            self.trainer.should_stop = True
        return -1 if self.finished else None

    def on_train_end(self) -> None:
        if not self.finished:
            done = f"{int(self.epochs_done)} of {self.epochs} epochs"
            rank_zero_warn(f"the model is not ready after only {done}: raise max_epochs")

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        batch, scheme = self.checked(batch), self.scheme
        if not self.trainer.sanity_checking:
            with self.full_precision():
                shapes = self.shapes(batch)
            labels = batch.targets(shapes[-1], scheme)
            errors = normalised_errors(shapes, labels, batch.boxes, scheme, self.normaliser)
            self._report.add(batch, shapes[-1], errors)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def on_validation_epoch_end(self) -> None:
        self._log_report("validation")

    def on_test_epoch_end(self) -> None:
        self._log_report("test")

    def _log_report(self, split: str) -> None:
        report, self._report = self._report, FitReport(self.scheme)
        if report.unscored:
            self.log(f"{split}/unscored", float(report.unscored), sync_dist=True)
            cause = f"their labels give no {self.normaliser} distance; use the normaliser 'box'"
            rank_zero_warn(f"{report.unscored} {split} faces are not scored: {cause}")
        if not len(report):
            return
        failure = failure_threshold(self.normaliser)
        summary = summarise(report.errors[-1], failure)
        for name in ("nme", "std", "auc", "failure_rate"):
            self.log(
                f"{split}/{name}", getattr(summary, name), prog_bar=name == "nme", sync_dist=True
            )
        for logger in self.loggers:
            if isinstance(logger, TensorBoardLogger):
                report.write(logger.experiment, split, self.global_step, self.normaliser, failure)


class CascadeFit(LandmarkFit):
    """The base of those that train a `Cascade`. It sets the reference face, if there is none."""

    def __init__(self, cascade: Cascade, jitter: Jitter, normaliser: str | None = None) -> None:
        super().__init__(cascade.scheme, normaliser)
        self.cascade, self.jitter = cascade, jitter

    def parts(self) -> dict[str, Any]:
        return {"landmarker": self.cascade}

    def shapes(self, batch: Batch) -> Tensor:
        return self.cascade(batch.images, batch.boxes, every_stage=True)

    def log_samples(self, samples: Samples) -> None:
        errors = 100 * samples.errors() / self.cascade.reference_size
        options: Any = {"on_step": False, "on_epoch": True, "sync_dist": True}
        self.log(
            "train/error_before_stage",
            errors.mean().nan_to_num(),
            batch_size=len(errors),
            **options,
        )

    def on_train_start(self) -> None:
        if self.cascade.reference.any():
            return
        parts = []
        for batch in self.training_batches():
            own = slice(None) if batch.sources is None else batch.sources == 0
            parts += gather((batch.points[own], batch.boxes[own]))
            if sum(len(points) for points, _ in parts) >= _FACES_FOR_REFERENCE:
                break
        self.cascade.set_shapes(*map(torch.cat, zip(*parts, strict=True)))
