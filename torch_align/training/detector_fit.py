"""Training the face detector."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from lightning.pytorch.callbacks import Timer
from torch import Tensor

from torch_align.data.scenes import Scene
from torch_align.evaluation.detection import DetectionTally
from torch_align.images.picture import ImageLike, Picture
from torch_align.models.detectors.base import DEFAULT_MIN_FACE, Detections
from torch_align.models.detectors.face_detector import FaceDetector
from torch_align.models.part import channels_last, check_range
from torch_align.solvers.detector_loss import detector_losses
from torch_align.solvers.muon import MuonAdamW
from torch_align.solvers.resnet_start import start_from_resnet
from torch_align.training.averaging import averaging_callback
from torch_align.training.detector_thresholds import set_thresholds
from torch_align.training.fit import Fit

_WARM_UP, _DECAY = 0.01, 0.7


def detection_losses(
    detector: FaceDetector, batch: dict[int, tuple[Tensor, Tensor]]
) -> dict[str, Tensor]:
    """Each network's losses on its own pixels and targets, by their names in the log."""
    losses: dict[str, Tensor] = {}
    for index, (pixels, targets) in batch.items():
        maps = detector.networks[index](pixels).float()
        score, box = detector_losses(maps, targets, is_proposer=not index)
        losses |= {f"train/score_loss_{index}": score, f"train/box_loss_{index}": box}
    return losses


class DetectorFit(Fit):
    """Trains a `FaceDetector`, and sets its thresholds on the validation scenes.

    Args:
        detector: The model, trained in place.
        learning_rate: It falls to 0 over the last 70% of the Trainer's `max_epochs`, or of its
            `max_time` if that ends sooner.
        weight_decay: On the convolutions.
        false_per_scene: The false detections a validation scene that the threshold allows.
        networks: The indices of those to train, the proposer being 0. By default all at once.
        passed_on: The false candidates a scene that each network but the last may pass on. More
            take longer, and lose fewer faces.
        resnet: A safetensors file of a ResNet-18, which the last verifier starts anew from. It
            then learns at a sixth of the rate.
    """

    model_argument = "detector"

    def __init__(
        self,
        detector: FaceDetector,
        learning_rate: float = 4e-3,
        weight_decay: float = 0.05,
        false_per_scene: float = 0.05,
        networks: list[int] | None = None,
        passed_on: Sequence[float] = (11, 2),
        resnet: str | None = None,
    ) -> None:
        super().__init__()
        self.detector = channels_last(detector)
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self.false_per_scene = false_per_scene
        self.networks = list(range(len(detector.networks))) if networks is None else networks
        for index in self.networks:
            check_range("an index in networks", index, 0, len(detector.networks) - 1)
        for index, network in enumerate(detector.networks):
            network.requires_grad_(index in self.networks)
        self.passed_on, self.resnet = passed_on, resnet
        self._tally = DetectionTally()
        self._scenes: list[Scene] = []
        self._thresholds_step = -1

    def parts(self) -> dict[str, Any]:
        return {"detector": self.detector}

    def settings(self) -> dict[str, Any]:
        names = "learning_rate", "weight_decay", "false_per_scene", "networks"
        return {name: getattr(self, name) for name in names} | {"passed_on": [*self.passed_on]}

    def forward(self, images: Iterable[ImageLike]) -> list[Detections]:
        """Find the faces, without gradients.

        Args:
            images: (B, C, H, W) in [0, 1], or B pictures as `Aligner.predict` takes them.

        Returns:
            Each one's (N, 4) boxes and (N,) scores.
        """
        return [self.detector.find_faces(Picture.of(image)) for image in images]

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> list[Detections]:
        """`forward` of a batch of images, or of the data module's scene."""
        return self([batch.path] if isinstance(batch, Scene) else batch)

    def rehearse(self, batch: dict[int, tuple[Tensor, Tensor]], seed: int) -> None:
        detection_losses(
            self.detector.train(), self.transfer_batch_to_device(batch, self.device, 0)
        )

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.resnet and stage == "fit":
            start_from_resnet(self.detector.networks[-1], self.resnet)

    def configure_optimizers(self) -> Any:
        dtype = torch.bfloat16 if "bf16" in self.trainer.precision else None
        groups: list[dict[str, Any]] = []
        for index in self.networks:
            network = self.detector.networks[index]
            is_pretrained = self.resnet and network is self.detector.networks[-1]
            settings = {"lr": self.learning_rate / (6 if is_pretrained else 1), "dtype": dtype}
            own = MuonAdamW.groups(
                network.hidden_filters(), network.parameters(), self.weight_decay
            )
            groups += [group | settings for group in own]
        optimiser = MuonAdamW(groups, betas=(0.9, 0.99))
        steps = self.trainer.estimated_stepping_batches
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        timers: list[Any] = [c for c in callbacks if isinstance(c, Timer) and c.time_remaining()]

        def rate(step: int) -> float:
            spent = [t.time_elapsed() / (t.time_elapsed() + t.time_remaining()) for t in timers]
            progress = max([(step + 1) / (steps + 1), *spent])
            return max(min(progress / _WARM_UP, 1, (1 - progress) / _DECAY), 0)

        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, rate)
        return [optimiser], [{"scheduler": schedule, "interval": "step"}]

    def on_train_epoch_end(self) -> None:
        loader: Any = self.trainer.train_dataloader
        if not self.trainer.should_stop:
            loader.dataset.mine(self.global_step)

    def training_step(self, batch: dict[int, tuple[Tensor, Tensor]], batch_idx: int) -> Tensor:
        losses = detection_losses(self.detector, batch)
        self.log_dict(losses, on_step=False, on_epoch=True, prog_bar=True, batch_size=1)
        return torch.stack(list(losses.values())).sum()

    def transfer_batch_to_device(self, batch: Any, device: torch.device, index: int) -> Any:
        return (
            batch
            if isinstance(batch, Scene) or self.trainer.predicting
            else super().transfer_batch_to_device(batch, device, index)
        )

    def validation_step(self, scene: Scene, batch_idx: int) -> None:
        if self.trainer.state.fn != "fit":
            self.test_step(scene, batch_idx)
        elif not self.trainer.sanity_checking:
            self._scenes.append(scene)
            # By the epoch's end, averaged weights have been swapped out again.
            if [len(self._scenes)] == self.trainer.num_val_batches:
                self._set_thresholds()

    def _set_thresholds(self) -> None:
        scenes, self._scenes = self._scenes, []
        if scenes:
            self._thresholds_step = self.global_step
            self._tally = set_thresholds(
                self.detector, scenes, self.passed_on, self.false_per_scene
            )

    def on_train_end(self) -> None:
        super().on_train_end()
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        is_stale = self._thresholds_step != self.global_step or averaging_callback(self.trainer)
        if is_stale and (scenes := list(data.val_dataloader())):
            set_thresholds(self.detector, scenes, self.passed_on, self.false_per_scene)

    def test_step(self, scene: Scene, batch_idx: int) -> None:
        found = self.detector.find_faces(Picture(scene.path)).at_least(DEFAULT_MIN_FACE)
        self._tally.add(*found, torch.from_numpy(scene.boxes))

    def on_validation_epoch_end(self) -> None:
        self._set_thresholds()
        self._log_tally("validation")

    def on_test_epoch_end(self) -> None:
        self._log_tally("test")

    def _log_tally(self, split: str) -> None:
        tally, self._tally = self._tally, DetectionTally()
        if tally.scenes:
            threshold = self.detector.threshold.item()
            figures = {"threshold": threshold, **tally.at(threshold)._asdict()}
            self.log_dict(
                {f"{split}/{name}": value for name, value in figures.items()}, prog_bar=True
            )
