"""Learning new points from labelled faces on which a trained cascade has found its own."""

import copy
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from torch_align.geometry.boxes import box_size
from torch_align.geometry.faces import FIRST_POINT, error_units, point_columns
from torch_align.geometry.jitter import Jitter
from torch_align.geometry.schemes import Scheme
from torch_align.geometry.similarity import fit_similarity
from torch_align.geometry.symmetry import with_pairs
from torch_align.images.augmentation import Augmentation, Example
from torch_align.images.picture import Picture
from torch_align.models import Adapted, Cascade, Judge, Network, Stage
from torch_align.models.part import module_list
from torch_align.models.regressors.memory import TRAINED_RANK
from torch_align.ops import Coverage, Pyramid, build_pyramid
from torch_align.ops.plans import transferred
from torch_align.solvers.local_stage import local_stage, solve_local_stage
from torch_align.solvers.ridge import NormalEquations
from torch_align.solvers.statistics import summarise
from torch_align.solvers.transfer import Transfer, as_real_matrix
from torch_align.threads import map_threads

AUGMENTATION = Augmentation(
    roll=8, turn=15, bend=0.02, sizes=(100, 180), occlusion=0, gamma=0.3, blur=0, noise=0
)
_JITTER = Jitter(shift=0.05, scale=0.08, roll=8.0)
_SAMPLES, _MAX_COPIES, _FOLDS, _CHUNK = 1600, 40, 5, 64
# In face sizes. A window is tried if it is under this many errors of the worst points, or is last.
_WINDOWS, _WINDOWS_PER_ERROR = (0.4, 0.25, 0.16, 0.1, 0.1), 12
# A stage is worth its time if it takes this share off the mean error, or this off one point's.
_MIN_GAIN, _MIN_POINT_GAIN = 0.005, 0.08
# Those gains must also be this many standard errors, since few faces show many by chance.
_SURE, _SURE_OF_POINT = 3.0, 4.0
# The base's last stages, up to this window, run twice if that takes this share off the error.
_REPEATED_WINDOW, _MIN_REPEAT_GAIN = 0.4, 0.015
_REMEMBERED = 800
# Of the length of a normal error in two dimensions.
_MEDIAN_PER_MEAN = 0.94


class _Samples:
    """Varied copies of each face. The first of each is the face as it is."""

    def __init__(self, base: Cascade, faces: Sequence[Example], scheme: Scheme) -> None:
        self.copies = min(max(_SAMPLES // len(faces), 1), _MAX_COPIES)

        def vary(index: int) -> list[Example]:
            random, face = np.random.default_rng(index), faces[index]
            return [face, *(AUGMENTATION(face, scheme, random) for _ in range(self.copies - 1))]

        examples = [each for varied in map_threads(vary, range(len(faces))) for each in varied]
        self.pictures = [Picture(example.pixels) for example in examples]
        points = torch.from_numpy(np.array([example.points for example in examples], np.float32))
        found, self.labels = points.tensor_split([len(base.scheme)], 1)
        self.boxes = base.boxes_for(found)
        self.starts = fit_similarity(base.mean_shape.expand_as(found), found)(base.mean_shape)
        noise = torch.randn(len(found), 4, generator=torch.Generator().manual_seed(0))
        self.starts = _JITTER(self.starts, noise)
        to_box = fit_similarity(base.reference, base.mean_shape)
        self.sizes = box_size(self.boxes)[:, None] * to_box.axis.norm()

    def read(
        self, cover: Coverage, function: Callable[[Pyramid, Tensor], Tensor], shapes: Tensor
    ) -> Tensor:
        """A function of each sample's pixels and shape. All pyramids at once would be large."""

        def run(first: int) -> Tensor:
            rows = slice(first, first + _CHUNK)
            pyramid = build_pyramid(self.pictures[rows], self.boxes[rows].tolist(), cover)
            with torch.no_grad():
                return function(pyramid, shapes[rows].contiguous())

        return torch.cat(map_threads(run, range(0, len(shapes), _CHUNK)))

    def errors(self, shapes: Tensor) -> Tensor:
        """(N, L) in reference-face pixels."""
        return (shapes - self.labels).norm(dim=2) / self.sizes

    def by_face(self, errors: Tensor) -> Tensor:
        """The mean over each face's copies."""
        return errors.unflatten(0, (-1, self.copies)).mean(1)


@torch.no_grad()
def adapt_cascade(
    base: Cascade,
    judge: Judge | None,
    faces: Sequence[Example],
    pictures: Tensor,
    scheme: Scheme,
    repeat: bool,
) -> tuple[Adapted, Tensor]:
    """The new model, and its (N, L) cross-validated errors in percent of the face's size.

    Args:
        base: On the CPU. It becomes part of the result.
        judge: The base's.
        faces: Their points are the base's, and then the labels.
        pictures: (N,) which picture each face is from, counted from 0.
        scheme: What the labels mean.
        repeat: Whether the base may gain a second round of its last stages.
    """
    points = torch.from_numpy(np.array([face.points for face in faces], np.float32))
    plain = Transfer(base.reference, *points.tensor_split([len(base.scheme)], 1))
    samples = _Samples(base, faces, _joined(base.scheme, with_pairs(scheme, plain.aligned)))
    folds = (pictures % _FOLDS).repeat_interleave(samples.copies)
    found = _base_points(base, samples, repeat)
    transfer = Transfer(base.reference, found, samples.labels)
    matrix, shapes = transfer.solve(folds)

    size, reference = base.reference_size, transfer.mean
    mean_shape = transferred(base.mean_shape[None], as_real_matrix(transfer.prior))[0]
    margin = max(base.margin, mean_shape.abs().max().item() - 0.5 + _WINDOWS[0] / 2)
    stages: list[Stage] = []
    states: list[dict[str, Tensor]] = []
    for number, window in enumerate(_WINDOWS, 1):
        errors = samples.errors(shapes)
        usual = errors.nanmedian(0).values.nan_to_num()
        if window > _WINDOWS[-1] and window * size > _WINDOWS_PER_ERROR * usual.quantile(0.9):
            continue
        stage = local_stage(window * size, reference, size, usual)
        trial = copy.deepcopy(stage)  # A cascade takes only stages that are not built yet.
        trial.build(len(scheme), size)
        describe = partial(trial.features, reference=reference)
        read = partial(samples.read, base.coverage_for([*base.stages, trial], margin), describe)
        moved, features = solve_local_stage(trial, read, shapes, samples.labels, reference, folds)
        is_last_chance = not stages and number == len(_WINDOWS)
        helps = _helps(samples.by_face(errors), samples.by_face(samples.errors(moved)))
        if is_last_chance and not helps:  # It moves nothing, but can learn from updates.
            assert isinstance(trial.regressor, Network)
            trial.regressor.output.weight.zero_(), trial.regressor.output.bias.zero_()
            moved = shapes
        if helps or is_last_chance:
            _remember(trial, features, len(faces))
            shapes, stages, states = moved, [*stages, stage], [*states, trial.state_dict()]

    model, errors = Adapted(scheme, base, stages, margin), samples.errors(shapes)
    for stage, state in zip(model.stages, states, strict=True):
        stage.load_state_dict(state)
    model.reference, model.mean_shape = reference, mean_shape
    model.transfer, model.usual_box = as_real_matrix(matrix), base.usual_box.clone()
    model.nearest = torch.cdist(reference, base.reference).argmin(1)
    model.usual_error = errors.nanmean(1).median()
    if judge is not None and judge.outputs > FIRST_POINT:
        logits = samples.read(base.coverage, judge, found)
        expected = point_columns(logits)[0].exp() * error_units(found, base.scheme) / samples.sizes
        # Medians, since a failed fit is no measure of a point.
        gains = (errors / expected[:, model.nearest]).nanmedian(0).values / _MEDIAN_PER_MEAN
        model.error_gains = gains.nan_to_num(1)
    return model.eval(), 100 * errors[:: samples.copies] / size


def _helps(before: Tensor, after: Tensor) -> bool:
    """Whether (N, L) errors of N faces have fallen enough, on the whole or at some point."""

    def has_fallen(old: Tensor, new: Tensor, share: float, deviations: float) -> bool:
        gains = old - new
        gain, count = gains.nanmean(0), gains.isfinite().sum(0)
        error = ((gains - gain).square().nansum(0) / (count * (count - 1))).sqrt()
        return bool(((gain > share * old.nanmean(0)) & (gain > deviations * error)).any())

    whole = has_fallen(before.nanmean(1), after.nanmean(1), _MIN_GAIN, _SURE)
    return whole or has_fallen(before, after, _MIN_POINT_GAIN, _SURE_OF_POINT)


def _base_points(base: Cascade, samples: _Samples, repeat: bool) -> Tensor:
    """Its (N, K, 2) points, once it has gained a second round of its last stages if that helps."""

    def refine(cascade: Cascade, shapes: Tensor) -> Tensor:
        return samples.read(base.coverage, lambda *given: cascade.refine(*given)[-1], shapes)

    def error(found: Tensor) -> Tensor:
        transfer = Transfer(base.reference, found, samples.labels)
        return samples.errors(transferred(found, as_real_matrix(transfer.prior))).nanmean()

    found, limit = refine(base, samples.starts), _REPEATED_WINDOW * base.reference_size
    again = copy.deepcopy(base)
    again.stages = module_list([s for s in again.stages if s.features.window <= limit])
    windows = [stage.features.window for stage in again.stages]
    is_quick = all(stage.kernel_arguments() for stage in base.stages)
    if not (repeat and windows and is_quick) or windows != sorted(windows, reverse=True):
        return found
    if error(twice := refine(again, found)) > (1 - _MIN_REPEAT_GAIN) * error(found):
        return found
    base.stages = module_list([*base.stages, *again.stages])
    return twice


def _remember(stage: Stage, features: Tensor, faces: int) -> None:
    features = features[:: len(features) // _REMEMBERED + 1]
    equations = NormalEquations.zeros(features.shape[1], 0, like=features)
    equations.add(features, features[:, :0], torch.full([len(features)], faces / len(features)))
    assert stage.regressor.memory is not None
    stage.regressor.memory["trained"] = summarise(equations.gram, TRAINED_RANK)


def _joined(*schemes: Scheme) -> Scheme:
    """The points of all, by number, which can be mirrored if each scheme's can."""
    names = [f"{part}:{i}" for part, scheme in enumerate(schemes) for i in range(len(scheme))]
    pairs = []
    if all(scheme.can_mirror for scheme in schemes):
        partners = [f"{part}:{i}" for part, scheme in enumerate(schemes) for i in scheme.mirror]
        pairs = [[a, b] for a, b in zip(names, partners, strict=True) if a <= b]
    return Scheme("joined", names, pairs=pairs)
