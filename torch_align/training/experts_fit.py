"""Joining trained views into a multi-view model: their patch experts, and the choice among them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from torch_align.geometry.boxes import box_size
from torch_align.geometry.errors import normalised_errors
from torch_align.geometry.head import HEAD68
from torch_align.geometry.schemes import BOX_NORMALISER, IBUG68
from torch_align.images.augmentation import Example
from torch_align.inference.loader import load
from torch_align.models import Cascade, MultiView, PatchExperts, ViewModel
from torch_align.models.multiview import completed
from torch_align.solvers.batch import Batch
from torch_align.solvers.convex import calibration, minimise
from torch_align.training.landmark_fit import LandmarkFit

# Faces this many degrees from a view teach its experts.
_REACH = 28.0
# In box sizes: how far from its label a patch is taken as in place, and as out of place.
_NEAR, _FAR = 0.008, (0.04, 0.25)
_NEGATIVES, _PENALTY = 2, 0.02
# In percent of the box: a view's fitness should be even at this error, and fall over this much.
_EVEN_ERROR, _SLOPE = 5.0, 1.0
# The choice is what matters; the fitness's own scale is held only lightly.
_SCALE_WEIGHT = 0.3


@dataclass(frozen=True)
class TrainedView:
    """A view for `ExpertsFit`.

    Attributes:
        yaw: In degrees, 0 or more.
        model: The file of a cascade that was trained on that `View`.
        points: The names of its distinctive points.
    """

    yaw: int
    model: str
    points: list[str]


class ExpertsFit(LandmarkFit):
    """Makes a `MultiView`, in two epochs over faces of all poses.

    The first solves each expert's SVM and its logistic calibration. The second weighs the experts'
    votes, so that the view with the highest fitness is the one with the lowest error.

    Args:
        views: The trained cascades, or a model whose experts are solved anew.
        starts: Over 1, each runs from this many starts, with restarts.
        window: As for `PatchExperts`.
        samples: Likewise.
    """

    model_argument = "views"

    def __init__(
        self,
        views: list[TrainedView] | MultiView,
        starts: int = 1,
        window: float = 0.3,
        samples: int = 15,
    ) -> None:
        super().__init__(IBUG68, BOX_NORMALISER)
        if not isinstance(views, MultiView):
            views = MultiView([_view_model(view, starts, window, samples) for view in views])
        self.model = views
        self.automatic_optimization = False
        self._seen: list[list[Tensor]] = []

    @property
    def epochs(self) -> int:
        return 2

    @property
    def landmarker(self) -> MultiView:
        return self.model

    def setup(self, stage: str) -> None:
        if self.trainer.world_size > 1:
            raise ValueError("patch experts train in one process: set devices to 1")
        super().setup(stage)

    def configure_optimizers(self) -> None:
        """Each epoch ends in a solve of its own."""

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        self.model.eval()
        batch = self.checked(batch).with_labels_on("cpu")
        generator = torch.Generator().manual_seed(self.step_seed(batch_idx))
        with self.full_precision():
            self._seen.append(
                self._results(batch) if self.epochs_done else self._patches(batch, generator)
            )
            if self.is_last_batch(batch_idx):
                columns, self._seen = [torch.cat(c) for c in zip(*self._seen, strict=True)], []
                if self.epochs_done:
                    self._weigh_votes(columns[0], columns[1:])
                else:
                    for view, patches in zip(self.model.views, columns, strict=True):
                        _solve_experts(view, patches)
                self.step_solver()  # Lightning writes no checkpoint until it has counted a step.
                self.finish_epoch()

    def _patches(self, batch: Batch, generator: torch.Generator) -> list[Tensor]:
        """For each view, (N, 1 + negatives, P, samples²): the first in place; NaN for no label."""
        yaws = HEAD68.fit(batch.points.numpy(force=True)).angles[:, 0]
        images, points, boxes = list(batch.images), batch.points.clone(), batch.boxes.clone()
        for index in np.flatnonzero(yaws < 0):
            face = images[index].permute(1, 2, 0), points[index], boxes[index]
            mirrored = Example(*(each.numpy(force=True) for each in face)).mirrored(IBUG68)
            pixels, points[index], boxes[index] = map(torch.from_numpy, mirrored)
            images[index] = torch.atleast_3d(pixels).permute(2, 0, 1)
        columns = []
        for view in self.model.views:
            own = np.flatnonzero(abs(abs(yaws) - view.yaw) <= _REACH + (view.yaw >= 90) * 10)
            shapes = points[own][:, view.template].to(self.device)
            sizes = box_size(boxes[own]).view(-1, 1, 1).to(self.device)
            pyramid = view.pyramid([images[i] for i in own], boxes[own].numpy(force=True))
            tried = []
            for low, high in ((0, _NEAR), *[_FAR] * _NEGATIVES):
                radius, turn = torch.rand(2, len(own), len(view.watched), 1, generator=generator)
                moves = torch.view_as_real(
                    torch.polar(low + (high - low) * radius**2, 6.2832 * turn)
                )
                centres = shapes[:, view.watched] + sizes * moves.flatten(2).to(shapes)
                patches = view.experts.read(pyramid, shapes, view.cascade.reference, centres)
                tried.append(patches + 0 * centres[..., :1])
            columns.append(torch.stack(tried, 1))
        return columns

    def _results(self, batch: Batch) -> list[Tensor]:
        """Every view's (B, V) error, and then each one's experts' logits."""
        results = self.model.every_view(batch.images, batch.boxes)
        points = completed(results.points.flatten(0, 1)).view_as(results.points).transpose(0, 1)
        labels, boxes = batch.points.to(points), batch.boxes.to(points)
        errors = normalised_errors(points, labels, boxes, IBUG68, BOX_NORMALISER)
        return [errors.T, *results.logits]

    def _weigh_votes(self, errors: Tensor, logits: list[Tensor]) -> None:
        experts = [self.model.view_at(yaw).experts for yaw in self.model.yaws]
        regrets = (errors - errors.amin(1, keepdim=True)).clamp_max(4 * _EVEN_ERROR)
        targets = ((_EVEN_ERROR - errors) / _SLOPE).sigmoid()

        def loss() -> Tensor:
            evidence = torch.stack([e.evidence(x) for e, x in zip(experts, logits, strict=True)], 1)
            scale = binary_cross_entropy_with_logits(evidence, targets)
            return (evidence.softmax(1) * regrets).sum(1).mean() + _SCALE_WEIGHT * scale

        minimise(
            [p for view in self.model.views for p in (view.experts.votes, view.experts.prior)], loss
        )


def _view_model(view: TrainedView, starts: int, window: float, samples: int) -> ViewModel:
    if not isinstance(cascade := load(view.model).landmarker, Cascade):
        raise TypeError(f"{view.model}: a view needs a Cascade, not a {type(cascade).__name__}")
    return ViewModel(view.yaw, cascade, PatchExperts(view.points, window, samples), starts)


def _solve_experts(view: ViewModel, patches: Tensor) -> None:
    experts, known = view.experts, patches[..., 0].isfinite()
    if not (known.sum(0) >= 4).all():
        raise ValueError(
            f"the view at {view.yaw} degrees has too few faces with its points labelled"
        )
    signs = patches.new_tensor([1] + [-1] * _NEGATIVES).view(-1, 1).expand_as(known)
    patches, known, signs = (each.flatten(0, 1) for each in (patches.nan_to_num(), known, signs))
    # The calibration needs margins on patches that the SVM has not seen.
    split = len(patches) * 3 // 4

    def hinge() -> Tensor:
        misses = (1 - signs[:split] * experts.margins(patches[:split])).relu().square()
        means = (misses * known[:split]).sum(0) / known[:split].sum(0)
        return means.sum() + _PENALTY * experts.weight.square().sum()

    minimise([experts.weight, experts.bias], hinge, 60)
    margins = experts.margins(patches[split:])
    for point, rows in enumerate(known[split:].T):
        gain, shift = calibration(margins[rows, point], signs[split:][rows, point] > 0)
        experts.gain[point], experts.shift[point] = gain, shift
