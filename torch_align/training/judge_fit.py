"""Training and calibrating the judge that scores a model's results."""

from itertools import islice
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss
from torchmetrics.aggregation import CatMetric
from torchvision.ops import box_iou

from torch_align.data import Source
from torch_align.evaluation.metrics import area_under_roc
from torch_align.formats.model_card import ModelCard
from torch_align.geometry.boxes import box_size
from torch_align.geometry.jitter import Jitter
from torch_align.images.augmentation import Augmentation, Example, cut_out
from torch_align.inference.aligner import Aligner
from torch_align.inference.loader import load
from torch_align.models import Cascade, FaceDetector, Judge
from torch_align.models.detectors.base import DEFAULT_MIN_FACE
from torch_align.models.detectors.face_detector import LOWEST_BAR, detections
from torch_align.models.judge import FACE, GOOD
from torch_align.models.regressors.memory import TRAINED_RANK
from torch_align.solvers import MuonAdamW, NormalEquations
from torch_align.solvers.batch import Batch
from torch_align.solvers.convex import calibration
from torch_align.solvers.judge_targets import SURE, excess_errors, judge_samples
from torch_align.solvers.observation import starting_shapes
from torch_align.solvers.statistics import summarise
from torch_align.training.box_plan import BoxPlan
from torch_align.training.landmark_fit import LandmarkFit

_SCENE_AUGMENTATION = Augmentation(roll=8, turn=0, sizes=(30, 110), occlusion=0.1, blur=0.008)
_CANDIDATES, _MIN_FACE, _RANDOM_BOXES = 12, 22, 2
_CALIBRATION_COPIES = 24
# Errors far from the threshold say little by its side alone, so their size is learned too.
_SIZE_WEIGHT = 0.15
_BATCHES_TO_REMEMBER = 40


class JudgeFit(LandmarkFit):
    """Teaches a `Judge` which of a trained model's results are good, and which are on no face.

    It ends by calibrating the score on the data's validation faces, augmented. The model must not
    have trained on those.

    Args:
        model: An `Aligner`, or the name or file of one. It gets the judge.
        judge: By default a new one.
        epochs: With 0, a judge that is already trained is only calibrated.
        scenes: Pictures with every face labelled. They give small and hard faces, and the things
            that the model's detector takes for faces.
        learning_rate: At its peak.
        detector: Replaces the model's detector, as in `load`.

    Examples:
        >>> JudgeFit("face68", epochs=3).judge.scheme.name
        'ibug68'
    """

    def __init__(
        self,
        model: str | Aligner,
        judge: Judge | None = None,
        epochs: int = 12,
        scenes: Source | None = None,
        learning_rate: float = 4e-3,
        detector: str | None = None,
    ) -> None:
        loaded = model if isinstance(model, Aligner) else load(model, detector=detector)
        super().__init__(loaded.scheme)
        landmarker = loaded.landmarker
        if epochs and (not isinstance(landmarker, Cascade) or landmarker.start_shape is None):
            raise TypeError(
                f"a judge learns from a HOG cascade, not a {type(landmarker).__name__}: other "
                "models take a trained one, with epochs=0"
            )
        self.judge = judge or Judge(loaded.scheme)
        if self.judge.scheme != loaded.scheme:
            raise ValueError(f"the judge needs the model's scheme, {loaded.scheme.name!r}")
        # Not as a submodule: it does not learn.
        self.__dict__["loaded"] = loaded
        self.loaded: Aligner
        loaded.judge = self.judge
        self.learning_epochs, self.scenes, self.learning_rate = epochs, scenes, learning_rate
        self._windows: list[list[Example]] = []
        # Rows of the two logits and the error.
        self._judged = CatMetric(nan_strategy="disable")

    @property
    def epochs(self) -> int:
        return max(self.learning_epochs, 1)

    def parts(self) -> dict[str, nn.Module]:
        return self.loaded.parts()

    def learning_part(self) -> tuple[str, nn.Module]:
        return "judge", self.judge

    def card(self, run: ModelCard) -> tuple[ModelCard, dict[str, Any]]:
        card = self.loaded.card.describing(self.parts())
        card.recipe["judge"] = run.recipe
        return card, card.figures.setdefault("judge", {})

    def plan_boxes(self) -> BoxPlan | None:
        landmarker = self.loaded.landmarker
        return BoxPlan.of(landmarker) if isinstance(landmarker, Cascade) else super().plan_boxes()

    def configure_optimizers(self) -> MuonAdamW:
        network = self.judge.network
        hidden = [each.get_parameter("weight") for each in (*network.convolutions, *network.hidden)]
        return MuonAdamW.over(hidden, self.parameters(), decay=0.08)

    def on_train_start(self) -> None:
        if self.trainer.world_size > 1 or not (data := self.data):
            raise ValueError("a judge trains in one process, on a LandmarkDataModule")
        super().on_train_start()
        self._calibration_data = data.varied_validation(_CALIBRATION_COPIES)
        self.loaded.to(self.device).eval()
        reader, cascade = self.judge.reader, self.loaded.landmarker
        if not reader.reference.any():
            if not self.learning_epochs or not isinstance(cascade, Cascade):
                raise ValueError("with epochs=0 the judge must be a trained one: see --start")
            reader.reference.copy_(
                cascade.reference * reader.reference_size / cascade.reference_size
            )
            reader.mean_shape.copy_(cascade.mean_shape)
        if self.scenes and self.learning_epochs:
            self._windows = _scene_windows(self.scenes, data.faces.validation, self.loaded)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor | None:
        if self.is_last_batch(batch_idx) or not self.learning_epochs:
            self.finish_epoch()
        if not self.learning_epochs:
            return None
        with self.full_precision():
            features, targets = self._samples(self.checked(batch), self.step_seed(batch_idx))
        logits, known = self.judge.network(features).float(), ~targets.isnan()
        entropy = binary_cross_entropy_with_logits(logits[known], targets[known].sigmoid())
        sizes = targets[known[:, GOOD], GOOD]
        misses = smooth_l1_loss(logits[known[:, GOOD], GOOD], sizes, reduction="sum")
        loss = entropy + _SIZE_WEIGHT * misses / known.sum()
        self.log("train/loss", loss, on_step=False, on_epoch=True, batch_size=len(logits))
        return loss

    def _samples(self, batch: Batch, seed: int) -> tuple[Tensor, Tensor]:
        """The judge's features of some results, and their ideal logits."""
        cascade = cast(Cascade, self.loaded.landmarker)
        seen, ideal, _ = judge_samples(cascade, self.judge, batch, seed)
        features, targets = [seen], [ideal]
        random = np.random.default_rng(abs(seed))
        for windows, logit in zip(self._windows, (SURE, -SURE), strict=False):
            chosen = random.integers(len(windows), size=len(seen) // (24 if logit > 0 else 8) + 1)
            varied = [_SCENE_AUGMENTATION(windows[i], self.scheme, random) for i in chosen]
            pyramid, start, _ = starting_shapes(
                cascade, Batch.of(varied, self.scheme), 2, Jitter(), seed
            )
            features.append(self.judge.features(pyramid, cascade.refine(pyramid, start)[-1]))
            targets.append(seen.new_tensor([torch.nan, logit]).expand(len(start), 2))
        return torch.cat(features), torch.cat(targets)

    def finalise(self) -> None:
        """Calibrate the score."""
        if self.learning_epochs:
            self._remember()
        for batch in self._calibration_data:
            self.shapes(self.checked(batch))
        logits, errors = self._take_judged()
        on_face = logits[:, FACE] > 0
        gain, shift = calibration(logits[on_face, GOOD], errors[on_face] <= 1)
        output = self.judge.network.output
        output.weight[GOOD] *= gain.item()
        output.bias[GOOD] = output.bias[GOOD] * gain.item() + shift.item()

    def _remember(self) -> None:
        """Keep the statistics of the samples, which an update replays."""
        memory = self.judge.network.memory
        assert memory is not None
        sums = NormalEquations.zeros(memory.length, 0, like=self.judge.reader.reference)
        for seed, batch in enumerate(islice(self.training_batches(), _BATCHES_TO_REMEMBER)):
            features = self._samples(batch, seed)[0]
            sums.add(features, features[:, :0])
        memory["trained"], memory["updated"] = summarise(sums.gram, TRAINED_RANK), None

    def shapes(self, batch: Batch) -> Tensor:
        located = self.loaded.landmarker.locate(
            batch.images, batch.boxes.numpy(force=True), judge=self.judge
        )
        errors = excess_errors(
            located.points, batch.targets(located.points, self.scheme), self.scheme
        )
        assert located.logits is not None
        self._judged.update(torch.cat((located.logits, errors[:, None]), 1))
        return located.points[None]

    def _take_judged(self) -> tuple[Tensor, Tensor]:
        rows = self._judged.compute().view(-1, 3).cpu()
        self._judged.reset()
        return rows[:, :2], rows[:, 2]

    def _log_report(self, split: str) -> None:
        super()._log_report(split)
        if self._judged.update_called:
            logits, errors = self._take_judged()
            # Few plain faces fail, so the worst tenth stands in for failures.
            is_good = errors < errors.nanquantile(0.9)
            self.log(f"{split}/auroc", area_under_roc(logits[:, GOOD], is_good))


def _scene_windows(source: Source, validation: float, model: Aligner) -> list[list[Example]]:
    """The scenes' faces, and their boxes that hold none: the detector's, and random ones."""
    faces, others, random = [], [], np.random.default_rng(0)
    unlabelled = np.full((len(model.scheme), 2), np.nan, np.float32)
    largest = _SCENE_AUGMENTATION.sizes[1]
    for scene in source.scenes("train", validation):
        for turn in range(8):
            picture, boxes = scene.turned(turn)
            size = np.array([picture.width, picture.height])
            sides = random.uniform(0.08, 0.6, (_RANDOM_BOXES, 1)) * size.min()
            corners = random.random((_RANDOM_BOXES, 2)) * (size - sides)
            tried = torch.tensor(np.hstack((corners, corners + sides)), dtype=torch.float32)
            if isinstance(model.detector, FaceDetector):
                bars = [LOWEST_BAR] * len(model.detector.bars)
                *_, found = model.detector.search(picture.rgb(), DEFAULT_MIN_FACE, bars)
                tried = torch.cat((tried, detections(found[:_CANDIDATES]).boxes))
            empty = tried[(box_iou(tried, torch.from_numpy(boxes)) < 0.05).all(1)].numpy()
            others += [cut_out(picture, unlabelled, box, largest) for box in empty]
            large = boxes[box_size(boxes) >= _MIN_FACE] if turn == 0 else boxes[:0]
            faces += [cut_out(picture, unlabelled, box, largest) for box in large]
    if not faces or not others:
        raise ValueError(f"{source.root}: needs both faces and places without one")
    return [faces, others]
