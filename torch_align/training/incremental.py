"""Updating a trained cascade under Lightning, one stage an epoch."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from torch_align.data.boxes import stacked_points
from torch_align.formats.model_card import ModelCard
from torch_align.geometry.jitter import Jitter
from torch_align.geometry.schemes import SCHEMES
from torch_align.images.picture import Picture
from torch_align.inference.aligner import Aligner
from torch_align.inference.loader import aligner_of, load
from torch_align.models import Cascade, NoDetector
from torch_align.solvers import DeltaR
from torch_align.solvers.batch import Batch
from torch_align.solvers.detector_update import SoughtFaces, taught_detector
from torch_align.solvers.given_faces import check_labelled, labels_for
from torch_align.solvers.label_check import check_labels_match
from torch_align.solvers.starting_boxes import suited_boxes
from torch_align.solvers.update import JUDGE, Updater, UpdateRule, updatable_cascade
from torch_align.threads import own_threads
from torch_align.training.cascade_fit import CascadeFit


class _UndoOnError(Callback):
    _before: dict[str, Tensor] | None = None

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._before = copy.deepcopy(module.state_dict())

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._before = None

    def on_exception(self, trainer: Trainer, module: LightningModule, _: BaseException) -> None:
        if self._before is not None:
            module.load_state_dict(self._before)
            vars(module).pop("_taught", None)


class IncrementalFit(CascadeFit):
    """Teaches a trained model new faces, as `Aligner.update` does, from a loader.

    An epoch updates one stage, on the shapes that the updated stages before it give. Training
    stops after the last stage of the last pass. Memory does not grow with the data. An error or
    an interruption puts the model back as it was.

    Args:
        model: A cascade or an `Aligner`, which is updated in place, or the name or file of a
            model. With a `LandmarkDataModule`, a whole model's detector learns the faces too.
        rule: The learning rate, the passes, and what is remembered.
        normaliser: For the validation error; by default the scheme's first.

    Attributes:
        loaded: The whole model, unless only a cascade was given.

    Examples:
        >>> IncrementalFit("face5", UpdateRule(passes=2)).updater.rule.passes
        2
    """

    model_argument, setting_classes = "model", (Jitter, UpdateRule)

    def __init__(
        self,
        model: str | Cascade | Aligner,
        rule: UpdateRule = UpdateRule(),  # noqa: B008 (it is frozen)
        normaliser: str | None = None,
    ) -> None:
        model = model if isinstance(model, Cascade | Aligner) else load(model)
        loaded = model if isinstance(model, Aligner) else None
        cascade = updatable_cascade(loaded.landmarker if loaded else cast(Cascade, model), rule)
        updater = Updater(cascade, rule, loaded.judge if loaded else None)
        super().__init__(cascade, rule.jitter, normaliser)
        # Not as a submodule: its detector is no part of the training.
        self.__dict__["loaded"] = loaded
        self.loaded: Aligner | None
        self.updater, self.judge = updater, updater.judge
        self.automatic_optimization = False

    @property
    def epochs(self) -> int:
        return len(self.updater.stages)

    def settings(self) -> dict[str, Any]:
        return {"rule": self.updater.rule, "normaliser": self.normaliser}

    @classmethod
    def model_arguments(cls, parts: dict[str, Any], card: ModelCard) -> dict[str, Any]:
        # The card gets this update anew when the module is saved.
        return {"model": aligner_of(parts, replace(card, updates=card.updates[:-1]))}

    def parts(self) -> dict[str, nn.Module]:
        if not self.loaded:
            return super().parts()
        taught = self.__dict__.get("_taught", self.loaded.detector)
        return self.loaded.parts() | (
            {} if taught is self.loaded.detector else {"detector": taught}
        )

    def card(self, run: ModelCard) -> tuple[ModelCard, dict[str, Any]]:
        if not self.loaded:
            return super().card(run)
        card = self.loaded.card.describing(self.parts()).updated(run.recipe)
        card.description = run.description or card.description
        card.licence = run.licence or card.licence
        return card, card.updates[-1].setdefault("figures", {})

    @property
    def trained_cascade(self) -> Cascade:
        """The data module gives the faces boxes that suit it."""
        return self.cascade

    def plan_boxes(self) -> None:
        """An update leaves the model's kind of box as it is."""

    def setup(self, stage: str) -> None:
        super().setup(stage)
        # Only to spare users Lightning's warning about a loaded model's mode.
        self.train(stage == "fit")

    def configure_callbacks(self) -> Callback:
        return _UndoOnError()

    def checked(self, fields: Sequence[Any]) -> Batch:
        """Labels in another scheme, such as five points, count for the points that they share."""
        batch, scheme = Batch(*fields), self.cascade.scheme
        declared = getattr(getattr(self.trainer, "datamodule", None), "scheme", scheme)
        fitting = [s for s in (declared, *SCHEMES.values()) if len(s) == batch.points.shape[1]]
        if fitting and fitting[0] != scheme:
            points, groups = scheme.adopt(batch.points, fitting[0]).tensor_split([len(scheme)], 1)
            batch = batch._replace(points=points, groups=groups, covered=None)
        batch = super().checked(batch)
        if self.data:  # Its boxes suit the model already.
            return batch
        boxes = suited_boxes(self.cascade, batch.labels.cpu().float(), batch.boxes.cpu().float())
        return batch._replace(boxes=boxes.to(batch.points))

    def on_train_start(self) -> None:
        super().on_train_start()
        if self.updater.rule.check_labels:
            with own_threads():
                self._check_labels()
        if self.loaded and self.data and self.updater.rule.teach_detector:
            faces = self.data.faces.required("train")
            labels = labels_for(self.cascade, stacked_points(faces), self.data.faces.scheme)
            sought = SoughtFaces.of(self.cascade, [face.picture for face in faces], labels)
            with own_threads():
                # It waits for the end, so that an error leaves the model as it was.
                self.__dict__["_taught"] = taught_detector(self.loaded.detector, sought)

    def on_train_end(self) -> None:
        super().on_train_end()
        if self.loaded:
            self.loaded.detector = self.__dict__.pop("_taught", self.loaded.detector)

    def _check_labels(self) -> None:
        aligner = self.loaded
        detects = aligner and not isinstance(aligner.detector, NoDetector)
        find_faces = (lambda p: aligner.predict(p).points) if aligner and detects else None
        if data := self.data:
            faces = data.faces.required("train")
            labels = labels_for(self.cascade, stacked_points(faces), data.faces.scheme)
            pictures, names = [face.picture for face in faces], [face.name for face in faces]
            check_labels_match(self.cascade, pictures, labels, names, find_faces)
            return
        for number, batch in enumerate(self.training_batches()):
            check_labelled(batch.labels)
            names = [f"face {index} of batch {number}" for index in range(len(batch.images))]
            images = [partial(Picture, image) for image in batch.images]
            check_labels_match(self.cascade, images, batch.labels, names, find_faces)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        # Anew, which drops a failed run's samples.
        self.updater = Updater(self.cascade, self.updater.rule, self.judge)
        return self.updater.rule.optimiser(self.cascade)

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        index = self.updater.stages[int(self.epochs_done)]
        optimiser = cast(DeltaR, self.trainer.optimizers[0])
        self.cascade.eval()
        batch = self.checked(batch)
        labels = batch.targets(torch.zeros_like(batch.points), self.cascade.scheme)
        if labels.isinf().any() or (labels.isfinite().all(2).sum(1) < 2).any():
            raise ValueError("a face has an infinite point, or fewer than two that are not NaN")
        with self.full_precision(), own_threads():
            seed = self.step_seed(batch_idx)
            samples = self.updater.add(index, batch, optimiser, seed)
            if index != JUDGE:
                self.log_samples(samples)
            if self.is_last_batch(batch_idx):
                self.updater.adapt(index, optimiser)
                self.step_solver()
                for schedule in self.trainer.lr_scheduler_configs:
                    cast(LRScheduler, schedule.scheduler).step()
                self.finish_epoch()
