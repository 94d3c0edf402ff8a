"""Training the face detector."""

from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss

from torch_align.data.mosaics import FACE, IGNORED
from torch_align.data.scenes import Scene
from torch_align.evaluation.detection import DetectionTally
from torch_align.images.picture import Picture
from torch_align.models.detectors.face_detector import DEFAULT_MIN_FACE, FaceDetector

_LOWEST_THRESHOLD = 0.35


class DetectorFit(LightningModule):
    """Trains a `FaceDetector` with a focal loss, and sets its threshold on the validation scenes.

    Args:
        detector: The model, trained in place.
        learning_rate: The peak of a one-cycle schedule over the Trainer's `max_epochs`.
        weight_decay: AdamW's, on the convolutions.
        false_per_scene: The false detections a validation scene that the threshold allows.
    """

    def __init__(
        self,
        detector: FaceDetector,
        learning_rate: float = 5e-3,
        weight_decay: float = 0.05,
        false_per_scene: float = 0.05,
    ) -> None:
        super().__init__()
        self.detector = detector
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self.false_per_scene = false_per_scene
        self._tally = DetectionTally()

    def parts(self) -> dict[str, Any]:
        """The modules that go into the model's file."""
        return {"detector": self.detector.fused()}

    def configure_optimizers(self) -> Any:
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.parameters() if p.ndim > 1]},
            {"params": [p for p in self.parameters() if p.ndim <= 1], "weight_decay": 0},
        ]
        optimiser = torch.optim.AdamW(groups, weight_decay=self.weight_decay, fused=True)
        steps = int(self.trainer.estimated_stepping_batches)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimiser, self.learning_rate, steps, pct_start=0.05, anneal_strategy="linear"
        )
        return [optimiser], [{"scheduler": schedule, "interval": "step"}]

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        pixels, targets = batch
        maps = self.detector(pixels.permute(0, 3, 1, 2) / 255).permute(0, 2, 3, 1).float()
        logits, is_face = maps[..., 0], targets[..., 0] == FACE
        entropy = binary_cross_entropy_with_logits(logits, is_face.float(), reduction="none")
        focal = entropy * (logits.sigmoid() - is_face.float()).square()
        box = smooth_l1_loss(
            maps[is_face][:, 1:], targets[is_face][:, 1:], reduction="none", beta=0.05
        )
        faces = is_face.sum().clamp_min(len(pixels))
        losses = {
            "train/score_loss": (focal * (targets[..., 0] != IGNORED)).sum() / faces,
            "train/box_loss": (box * box.new_tensor([0.15, 0.15, 0.4, 0.4])).sum() / faces,
        }
        self.log_dict(losses, on_step=False, on_epoch=True, prog_bar=True)
        return torch.stack(list(losses.values())).sum()

    def transfer_batch_to_device(self, batch: Any, device: torch.device, index: int) -> Any:
        return (
            batch
            if isinstance(batch, Scene)
            else super().transfer_batch_to_device(batch, device, index)
        )

    def validation_step(self, scene: Scene, batch_idx: int) -> None:
        if not self.trainer.sanity_checking:
            found = self.detector.find_faces(Picture(scene.path), threshold=_LOWEST_THRESHOLD)
            self._tally.add(*found.at_least(DEFAULT_MIN_FACE), torch.from_numpy(scene.boxes))

    def test_step(self, scene: Scene, batch_idx: int) -> None:
        self.validation_step(scene, batch_idx)

    def on_validation_epoch_end(self) -> None:
        if self._tally.scenes and self.trainer.state.fn == "fit":
            threshold = self._tally.threshold_for(self.false_per_scene)
            self.detector.threshold.fill_(max(threshold, _LOWEST_THRESHOLD))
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
