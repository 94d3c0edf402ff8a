"""Training and calibrating the judge that scores a model's results."""

import copy
from collections.abc import Callable
from itertools import islice
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss
from torchmetrics.aggregation import CatMetric
from torchvision.ops import box_iou

from torch_align.data import Source
from torch_align.evaluation.metrics import area_under_roc
from torch_align.formats.model_card import ModelCard
from torch_align.geometry.boxes import BoxesLike, box_array, box_size
from torch_align.geometry.faces import FACE, FIRST_POINT, GOOD, point_columns
from torch_align.geometry.jitter import Jitter
from torch_align.images.augmentation import Augmentation, Example, cut_out
from torch_align.inference.aligner import Aligner
from torch_align.inference.loader import aligner_of, load
from torch_align.models import Cascade, FaceDetector, Judge, Landmarker
from torch_align.models.detectors.base import DEFAULT_MIN_FACE
from torch_align.models.detectors.face_detector import LOWEST_BAR, detections
from torch_align.models.judge import scores_and_confidence
from torch_align.models.landmarker import Images
from torch_align.models.regressors.memory import TRAINED_RANK
from torch_align.solvers import MuonAdamW, NormalEquations
from torch_align.solvers.batch import Batch
from torch_align.solvers.convex import calibration, error_calibration, gamma_deviance
from torch_align.solvers.judge_targets import SURE, excess_errors, judge_samples, point_errors
from torch_align.solvers.observation import starting_shapes
from torch_align.solvers.statistics import summarise
from torch_align.training.box_plan import BoxPlan
from torch_align.training.landmark_fit import LandmarkFit

_SCENE_AUGMENTATION = Augmentation(roll=8, turn=0, sizes=(30, 110), occlusion=0.1, blur=0.008)
_CANDIDATES, _MIN_FACE, _RANDOM_BOXES = 12, 22, 2
# Errors far from the threshold say little by its side alone, so their size is learned too.
_SIZE_WEIGHT = 0.15
_ERROR_WEIGHT, _OCCLUSION_WEIGHT = 0.6, 2.0
# On a face without marks: the chance that a point is covered, and how much such a face counts.
_USUALLY_COVERED, _UNLABELLED_WEIGHT = 0.06, 0.15
_BATCHES_TO_REMEMBER = 40


class JudgeFit(LandmarkFit):
    """Teaches a `Judge` which of a trained model's results are good, and which are on no face.

    It also learns each point's error, and from marked labels and pasted things which are covered.
    It ends by calibrating the score and the uncertainty on the data's validation faces, augmented.
    The model must not have trained on those.

    Args:
        model: An `Aligner`, or the name or file of one. It gets the judge.
        judge: By default a new one.
        epochs: With 0, a judge that is already trained is only calibrated.
        scenes: Pictures with every face labelled. They give small and hard faces, and the things
            that the model's detector takes for faces.
        learning_rate: At its peak.
        detector: Replaces the model's detector, as in `load`.
        calibration_copies: Augmented copies of each validation face.

    Examples:
        >>> JudgeFit("face68", epochs=3).judge.scheme.name
        'ibug68'
    """

    model_argument = "model"

    def __init__(
        self,
        model: str | Aligner,
        judge: Judge | None = None,
        epochs: int = 12,
        scenes: Source | None = None,
        learning_rate: float = 4e-3,
        detector: str | None = None,
        calibration_copies: int = 24,
    ) -> None:
        loaded = model if isinstance(model, Aligner) else load(model, detector=detector)
        super().__init__(loaded.scheme)
        landmarker = loaded.landmarker
        if landmarker.origin is not None:
            raise TypeError("an adapted model keeps its base's judge: train that, and adapt again")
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
        self.calibration_copies = calibration_copies
        self._windows: list[list[Example]] = []
        # Rows of the judge's outputs, each point's error, and the face's.
        self._judged = CatMetric(nan_strategy="disable")

    @property
    def epochs(self) -> int:
        return max(self.learning_epochs, 1)

    @property
    def landmarker(self) -> Landmarker:
        return self.loaded.landmarker

    def settings(self) -> dict[str, Any]:
        names = "learning_rate", "calibration_copies"
        return {"epochs": self.learning_epochs} | {name: getattr(self, name) for name in names}

    @classmethod
    def model_arguments(cls, parts: dict[str, Any], card: ModelCard) -> dict[str, Any]:
        return {"model": aligner_of(parts, card), "judge": parts["judge"]}

    def _apply(self, function: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """The landmarker is no submodule, but has to be on the judge's device."""
        self.landmarker._apply(function)
        return super()._apply(function, recurse)

    def forward(self, images: Images, boxes: BoxesLike) -> tuple[Tensor, Tensor]:
        """Find one face's points in each image, and score them, without gradients.

        Args:
            images: (B, C, H, W) in [0, 1], or B (C, H, W) images of any sizes.
            boxes: (B, 4) x0, y0, x1, y1.

        Returns:
            (B, L, 2) points and their (B,) scores.
        """
        points, logits, *_ = self.landmarker.locate([*images], box_array(boxes), judge=self.judge)
        assert logits is not None
        return points, scores_and_confidence(logits)[0].to(points)

    def parts(self) -> dict[str, nn.Module]:
        return self.loaded.parts()

    def learning_part(self) -> tuple[str, nn.Module]:
        return "judge", self.judge

    def card(self, run: ModelCard) -> tuple[ModelCard, dict[str, Any]]:
        card = copy.deepcopy(self.loaded.card.describing(self.parts()))
        card.recipe["judge"] = run.recipe
        return card, card.figures.setdefault("judge", {})

    def plan_boxes(self) -> BoxPlan | None:
        landmarker = self.loaded.landmarker
        return BoxPlan.of(landmarker) if isinstance(landmarker, Cascade) else super().plan_boxes()

    def configure_optimizers(self) -> MuonAdamW:
        return judge_optimiser(self.judge)

    def on_train_start(self) -> None:
        if self.trainer.world_size > 1 or not (data := self.data):
            raise ValueError("a judge trains in one process, on a LandmarkDataModule")
        super().on_train_start()
        self._calibration_data = data.varied_validation(self.calibration_copies)
        self.loaded.eval()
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
        loss = judge_loss(self.judge.network(features).float(), targets)
        self.log("train/loss", loss, on_step=False, on_epoch=True, batch_size=len(targets))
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
            targets.append(seen.new_full((len(start), self.judge.outputs), torch.nan))
            targets[-1][:, FACE] = logit
        return torch.cat(features), torch.cat(targets)

    def finalise(self) -> None:
        """Calibrate the score and the uncertainty."""
        if self.learning_epochs:
            self._remember()
        for batch in self._calibration_data:
            self.shapes(self.checked(batch))
        logits, misses, errors = self._take_judged()
        on_face = logits[:, FACE] > 0
        self._rescale(GOOD, *calibration(logits[on_face, GOOD], errors[on_face] <= 1))
        if self.judge.outputs > FIRST_POINT:
            columns = slice(FIRST_POINT, FIRST_POINT + len(self.scheme))
            self._rescale(columns, *error_calibration(logits[on_face, columns], misses[on_face]))

    def _rescale(self, rows: int | slice, gain: Tensor, shift: Tensor) -> None:
        output = self.judge.network.output
        output.weight[rows] *= gain.item()
        output.bias[rows] = output.bias[rows] * gain.item() + shift.to(output.bias)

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
        misses = point_errors(located.points, batch.points.to(errors), self.scheme)
        self._judged.update(torch.cat((located.logits, misses, errors[:, None]), 1))
        return located.points[None]

    def _take_judged(self) -> tuple[Tensor, Tensor, Tensor]:
        width = self.judge.outputs
        rows = self._judged.compute().view(-1, width + len(self.scheme) + 1).cpu()
        self._judged.reset()
        return rows[:, :width], rows[:, width:-1], rows[:, -1]

    def _log_report(self, split: str) -> None:
        super()._log_report(split)
        if self._judged.update_called:
            logits, _, errors = self._take_judged()
            # Few plain faces fail, so the worst tenth stands in for failures.
            is_good = errors < errors.nanquantile(0.9)
            self.log(f"{split}/auroc", area_under_roc(logits[:, GOOD], is_good))


def judge_optimiser(judge: Judge) -> MuonAdamW:
    """Orthogonal steps for its hidden layers."""
    network = judge.network
    hidden = [each.get_parameter("weight") for each in (*network.convolutions, *network.hidden)]
    return MuonAdamW.over(hidden, judge.parameters(), decay=0.08)


def judge_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Of a judge's (B, K) logits, given their `ideal_outputs`."""
    loss = _score_loss(logits[:, :FIRST_POINT], targets[:, :FIRST_POINT])
    return loss + _point_loss(logits, targets) if logits.shape[1] > FIRST_POINT else loss


def _score_loss(logits: Tensor, targets: Tensor) -> Tensor:
    known = ~targets.isnan()
    entropy = binary_cross_entropy_with_logits(logits[known], targets[known].sigmoid())
    sizes = targets[known[:, GOOD], GOOD]
    misses = smooth_l1_loss(logits[known[:, GOOD], GOOD], sizes, reduction="sum")
    return entropy + _SIZE_WEIGHT * misses / known.sum()


def _point_loss(logits: Tensor, targets: Tensor) -> Tensor:
    (errors, covered), (misses, marks) = point_columns(logits), point_columns(targets)
    is_on_face = (targets[:, FACE, None] > 0) & ~misses.isnan()
    # Alike for all of a face's points, or those under pasted things would seem to be most of them.
    weights = is_on_face * torch.where((marks < 0).any(1, keepdim=True), 1, _UNLABELLED_WEIGHT)
    chances = marks.sigmoid().nan_to_num(_USUALLY_COVERED)
    entropy = binary_cross_entropy_with_logits(covered, chances, weights, reduction="sum")
    occlusion = entropy / weights.sum().clamp_min(1)
    return _ERROR_WEIGHT * gamma_deviance(errors, misses) + _OCCLUSION_WEIGHT * occlusion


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
                # The last network is slow, and would leave few.
                bars = [LOWEST_BAR / 2, 2 * LOWEST_BAR][: len(model.detector.bars)]
                levels = model.detector.pyramid(picture.rgb(), DEFAULT_MIN_FACE)
                found = model.detector.search(levels, bars)
                tried = torch.cat((tried, detections(found[:_CANDIDATES]).boxes))
            empty = tried[(box_iou(tried, torch.from_numpy(boxes)) < 0.05).all(1)].numpy()
            others += [cut_out(picture, unlabelled, box, largest) for box in empty]
            large = boxes[box_size(boxes) >= _MIN_FACE] if turn == 0 else boxes[:0]
            faces += [cut_out(picture, unlabelled, box, largest) for box in large]
    if not faces or not others:
        raise ValueError(f"{source.root}: needs both faces and places without one")
    return [faces, others]
