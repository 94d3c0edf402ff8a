"""What every way of training a cascade shares: its reference face, validation and reports."""

import torch
from lightning import LightningModule
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_warn

from torch_align.data.landmarks import Batch
from torch_align.metrics import failure_threshold, normalised_errors, summarise
from torch_align.models import Cascade
from torch_align.training.report import FitReport

# The mean shape of this many faces is within a fraction of a pixel of everyone's.
_FACES_FOR_REFERENCE = 4000


class LandmarkFit(LightningModule):
    """The base of the LightningModules that train a `Cascade` on `Batch`es."""

    def __init__(self, cascade: Cascade, normaliser: str | None = None) -> None:
        super().__init__()
        self.cascade = cascade
        self.normaliser = cascade.scheme.normaliser_name(normaliser)
        self._report = FitReport(cascade.scheme)

    def on_train_start(self) -> None:
        if self.cascade.reference.any():
            return
        points, boxes = [], []
        for _, batch_points, batch_boxes in self.trainer.train_dataloader or ():
            self._check_count(batch_points)
            points.append(batch_points)
            boxes.append(batch_boxes)
            if sum(map(len, points)) >= _FACES_FOR_REFERENCE:
                break
        self.cascade.set_shapes(torch.cat(points), torch.cat(boxes))

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        images, points, boxes = batch
        self._check_count(points)
        if not self.trainer.sanity_checking:
            shapes = self.cascade(images, boxes, every_stage=True)
            errors = normalised_errors(shapes, points, boxes, self.cascade.scheme, self.normaliser)
            self._report.add(Batch(*batch), shapes[-1], errors)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def on_validation_epoch_end(self) -> None:
        self._log_report("validation")

    def on_test_epoch_end(self) -> None:
        self._log_report("test")

    def _log_report(self, split: str) -> None:
        report, self._report = self._report, FitReport(self.cascade.scheme)
        if report.unscored:
            self.log(f"{split}/unscored", float(report.unscored))
            cause = f"their labels give no {self.normaliser} distance; use the normaliser 'box'"
            rank_zero_warn(f"{report.unscored} {split} faces are not scored: {cause}")
        if not len(report):
            return
        failure = failure_threshold(self.normaliser)
        summary = summarise(report.errors[-1], failure)
        for name in ("nme", "std", "auc", "failure_rate"):
            self.log(f"{split}/{name}", getattr(summary, name), prog_bar=name == "nme")
        for logger in self.loggers:
            if isinstance(logger, TensorBoardLogger):
                report.write(logger.experiment, split, self.global_step, self.normaliser, failure)

    def _check_count(self, points: torch.Tensor) -> None:
        if points.shape[1] != len(self.cascade.scheme):
            raise ValueError(
                f"the data has {points.shape[1]} points a face, but the cascade's scheme, "
                f"{self.cascade.scheme.name!r}, has {len(self.cascade.scheme)}"
            )
