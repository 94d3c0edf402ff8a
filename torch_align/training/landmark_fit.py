"""What every way of training on landmarks shares: a plan of epochs, validation and reports."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch.core.optimizer import LightningOptimizer
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset

from torch_align.data import LandmarkDataModule
from torch_align.data.boxes import stacked_boxes, stacked_points, with_boxes
from torch_align.data.loading import current_seed
from torch_align.evaluation.metrics import summarise
from torch_align.formats.labels.labels import LabelledFace, Split
from torch_align.geometry.boxes import BoxesLike
from torch_align.geometry.errors import failure_threshold, normalised_errors
from torch_align.geometry.schemes import Scheme
from torch_align.images.picture import Picture
from torch_align.models import Landmarker
from torch_align.models.landmarker import Images
from torch_align.ops.precision import without_autocast
from torch_align.solvers.batch import Batch
from torch_align.solvers.distributed import gather
from torch_align.training.averaging import averaging_callback, is_stochastic
from torch_align.training.box_plan import SAMPLE, BoxPlan, face_boxes
from torch_align.training.fit import Fit
from torch_align.training.report import FitReport

_WARM_UP = 0.03
_BOX_PLAN = "torch_align_boxes"


def rise_and_fall(share: float) -> float:
    """The share of its peak that a learning rate has, this far through its training."""
    return max(0, min(share / _WARM_UP, (1 - share) / (1 - _WARM_UP)))


def held_rate(rate: float, group: dict[str, Any]) -> float:
    """This rate, until `StochasticWeightAveraging` starts and gives the group its own."""
    return group.get("swa_lr", rate)


class LandmarkFit(Fit):
    """The base of the LightningModules that train on `Batch`es.

    Each has a plan of some `epochs`, and stops the Trainer when they are done.

    Args:
        scheme: What the model's points mean.
        normaliser: For the validation error; by default the scheme's first.
    """

    epochs_done: Tensor
    learning_rate: float

    def __init__(self, scheme: Scheme, normaliser: str | None = None) -> None:
        super().__init__()
        self.scheme, self.normaliser = scheme, scheme.normaliser_name(normaliser)
        self._report = FitReport(scheme)
        self.register_buffer("epochs_done", torch.tensor(0))
        self.box_plan: BoxPlan | None = None

    @property
    def epochs(self) -> int:
        """How many the training takes."""
        raise NotImplementedError

    @property
    def landmarker(self) -> Landmarker:
        """What finds the points."""
        raise NotImplementedError

    def parts(self) -> dict[str, nn.Module]:
        return {"landmarker": self.landmarker}

    def forward(self, images: Images, boxes: BoxesLike) -> Any:
        """Find one face's points in each image, as an `Aligner` does when it is called.

        Args:
            images: (B, C, H, W) in [0, 1], or B (C, H, W) images of any sizes.
            boxes: (B, 4) x0, y0, x1, y1.

        Returns:
            (B, L, 2)
        """
        return self.landmarker.run(images, boxes)

    def predict_step(self, batch: Sequence[Any], batch_idx: int, dataloader_idx: int = 0) -> Any:
        """`forward` of a training's kind of batch, or of just its images and boxes."""
        with self.full_precision():
            return self(batch[0], batch[1 if len(batch) == 2 else 2])

    def transfer_batch_to_device(self, batch: Any, device: torch.device, index: int) -> Any:
        """It stays where it is. A step cuts out the faces there, and copies them all at once."""
        return batch

    def finalise(self) -> None:
        """The work that follows the last step, however early that is."""

    def rate(self, epochs: float, group: dict[str, Any]) -> float:
        """The learning rate of one of the optimiser's groups, after this many epochs."""
        return held_rate(self.learning_rate * rise_and_fall(epochs / self.epochs), group)

    def shapes(self, batch: Batch) -> Tensor:
        """The (stages, B, L, 2) shapes on the way to the model's result, which is the last."""
        return self(batch.images, batch.boxes)[None]

    @property
    def data(self) -> LandmarkDataModule | None:
        """The Trainer's data module, unless it has other loaders."""
        data = getattr(self.trainer, "datamodule", None)
        return data if isinstance(data, LandmarkDataModule) else None

    @property
    def finished(self) -> bool:
        """Whether all of the `epochs` are done."""
        return int(self.epochs_done) >= self.epochs

    @property
    def trained_shape(self) -> Tensor | None:
        """The mean shape of a model that was trained before, whose left and right then count."""
        return None

    def is_last_batch(self, batch_idx: int) -> bool:
        """Whether this step ends its epoch."""
        return self.trainer.is_last_batch or batch_idx + 1 == self.trainer.num_training_batches

    def finish_epoch(self) -> None:
        """Call on the last batch, and not later, so that checkpoints see it."""
        self.epochs_done += 1
        self.trainer.should_stop |= self.finished

    def checked(self, fields: Sequence[Any]) -> Batch:
        """A loader's batch, once it is known to have the model's points."""
        batch, scheme = Batch(*fields), self.scheme
        if batch.points.shape[1] != len(scheme):
            raise ValueError(
                f"the data has {batch.points.shape[1]} points a face, but the model's scheme, "
                f"{scheme.name!r}, has {len(scheme)}"
            )
        if not self.data or self.trained_shape is not None:
            batch = batch.oriented(scheme, self.trained_shape)
        if self.box_plan and not self.data and len(batch.boxes):
            points, boxes = batch.points.cpu().float(), batch.boxes.cpu().float()
            boxes = self.box_plan(points, boxes, scheme, self.trainer.training)
            return batch._replace(boxes=boxes.to(batch.points))
        return batch

    def training_batches(self) -> Iterator[Batch]:
        """A pass over the training data that leaves the Trainer's own where it is."""
        loader = self.trainer.train_dataloader
        if isinstance(loader, DataLoader) and loader.persistent_workers:  # It has one iterator.
            is_stream = isinstance(loader.dataset, IterableDataset)
            batches = None if is_stream else loader.batch_sampler
            loader = DataLoader(
                loader.dataset,
                batch_size=1 if batches else loader.batch_size,
                sampler=None if batches or is_stream else loader.sampler,
                batch_sampler=batches,
                num_workers=loader.num_workers,
                multiprocessing_context=loader.multiprocessing_context,
                collate_fn=loader.collate_fn,
                worker_init_fn=loader.worker_init_fn,
            )
        return map(self.checked, loader or ())

    def plan_boxes(self) -> BoxPlan | None:
        """By default, the model starts from the detector's own kind of box."""
        scheme, points, _, detections = self.survey_boxes()
        return BoxPlan.measure(scheme, points, None, detections)

    def survey_boxes(self) -> tuple[Scheme, Tensor, Tensor, Tensor]:
        """The training faces' scheme, their (N, L, 2) points, and their own and `face_boxes`."""
        if data := self.data:
            faces, scheme = data.faces.required("train"), data.faces.scheme
            points, boxes = stacked_points(faces), stacked_boxes(faces)
            chosen = np.linspace(0, len(faces) - 1, min(len(faces), SAMPLE), dtype=int).tolist()
            pictures = ((index, faces[index].picture()) for index in chosen)
            return scheme, points, boxes, face_boxes(scheme, points, pictures, data.faces.detector)
        parts: list[tuple[Tensor, Tensor, Tensor]] = []
        for batch in self.training_batches():
            points, images = batch.points.cpu().float(), map(Picture, batch.images[:SAMPLE])
            detections = face_boxes(self.scheme, points, enumerate(images))
            parts += gather((points, batch.boxes.cpu().float(), detections))
            if sum(len(part[0]) for part in parts) >= SAMPLE:
                break
        points, boxes, detections = map(torch.cat, zip(*parts, strict=True))
        return self.scheme, points, boxes, detections

    def adjust_boxes(
        self, faces: list[LabelledFace], scheme: Scheme, split: Split
    ) -> list[LabelledFace]:
        """The data module passes each set's faces through this, before it cuts them out."""
        if not (self.box_plan and faces):
            return faces
        points, given = stacked_points(faces), stacked_boxes(faces)
        return with_boxes(faces, self.box_plan(points, given, scheme, split == "train"))

    def setup(self, stage: str) -> None:
        trainer, limit = self.trainer, self.trainer.max_epochs or 0
        # SWA starts at a share of the Trainer's epochs, and gives its result only after the last.
        if stage == "fit" and is_stochastic(trainer) and not 0 <= limit <= self.epochs:
            trainer.fit_loop.max_epochs = self.epochs
        super().setup(stage)
        if stage == "fit":
            self.box_plan = self.plan_boxes() if self.data else None

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[_BOX_PLAN] = self.box_plan and self.box_plan.as_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if not self.is_fitting and (plan := checkpoint.get(_BOX_PLAN)):  # A fit makes its own.
            self.box_plan = BoxPlan.from_dict(plan)

    def on_train_start(self) -> None:
        super().on_train_start()
        trainer = self.trainer
        if self.finished and not trainer.ckpt_path:
            rank_zero_warn("this module's epochs are done: give its model to a new one to go on")
        if not self.data:
            self.box_plan = self.plan_boxes()
        if not self.automatic_optimization:
            return
        if math.isinf(trainer.num_training_batches):
            raise ValueError(
                f"{type(self).__name__} needs a loader with a length, or limit_train_batches"
            )
        # Only now are the epoch's length and a checkpoint's progress known.
        steps = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        in_epoch = trainer.global_step % steps if trainer.ckpt_path else 0
        self._steps_an_epoch, self._steps_done = steps, int(self.epochs_done) * steps + in_epoch
        self._set_rates()

    def _set_rates(self) -> None:
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.rate((self._steps_done + 0.5) / self._steps_an_epoch, group)

    def on_train_epoch_start(self) -> None:
        if self.automatic_optimization:  # SWA may just have started.
            self._set_rates()

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        super().optimizer_step(*arguments, **options)
        self._steps_done += 1
        self._set_rates()

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        """SWA's scheduler takes no steps: it would give every group one rate, learning or not."""

    def step_solver(self, **options: object) -> None:
        """Solve through Lightning's wrapper, which counts the step."""
        # float16's scaler refuses a step without gradients.
        plugin: Any = self.trainer.precision_plugin
        scaler, plugin.scaler = getattr(plugin, "scaler", None), None
        try:
            cast(LightningOptimizer, self.optimizers()).step(None, **options)
        finally:
            plugin.scaler = scaler

    def step_seed(self, batch_idx: int) -> int:
        """Depends on the run's seed and this step alone, so that a resumed run draws the same."""
        return hash((current_seed(), int(self.epochs_done), batch_idx))

    @contextmanager
    def full_precision(self) -> Iterator[None]:
        """For sums and solves, which 16 bits would ruin. There are no gradients inside."""
        with torch.no_grad(), without_autocast(self.device):
            yield

    def on_train_batch_start(self, batch: object, batch_idx: int) -> int | None:
        if self.finished:
            self.trainer.should_stop = True
        return -1 if self.finished else None

    def on_train_batch_end(self, outputs: object, batch: object, batch_idx: int) -> None:
        if self.finished:  # Not later, so that the last checkpoint has it.
            with self.full_precision():
                self.finalise()

    def on_train_end(self) -> None:
        super().on_train_end()
        if not self.finished or averaging_callback(self.trainer):  # The average is new here.
            with self.full_precision():
                self.finalise()
        if not self.finished:
            done = f"{int(self.epochs_done)} of {self.epochs} epochs"
            rank_zero_warn(f"the training ended after only {done}: resume it to do the rest")

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        batch, scheme = self.checked(batch), self.scheme
        if not self.trainer.sanity_checking:
            with self.full_precision():
                shapes = self.shapes(batch)
            shapes, batch = shapes.cpu(), batch.with_labels_on("cpu")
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
