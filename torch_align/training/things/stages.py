"""Growing linear HOG stages, with each one's window and ridge chosen by cross-validation.

From a few dozen objects, a stage does far better on those than on others. So the shapes that go on
to the next stage are moved by solutions that never saw their objects, and err as new ones will.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from torch_align.geometry.jitter import Jitter
from torch_align.geometry.similarity import fit_similarity
from torch_align.models import HOG, Cascade, Linear, Stage
from torch_align.solvers import Locality, NormalEquations, RidgeSolver
from torch_align.solvers.observation import Samples
from torch_align.solvers.starting_boxes import completed
from torch_align.training.things.examples import Examples
from torch_align.training.things.shape import Shape

FOLDS = 4
# The shapes that go from stage to stage, and what the errors that are borrowed are multiplied by.
_SHAPES, _GAINS = 1200, (1.0, -1.0, 1.5)
_FIRST_WINDOW, _SHRINK = 400.0, 0.6
_MIN_STAGES, _MAX_STAGES = 3, 12
# A stage that leaves more than this share of the error is the last.
_USEFUL = 0.985
# Each is a ridge, and how many times it is stronger on all patches but a point's own.
_PENALTIES = ((3e-4, 1), (3e-3, 1), (3e-3, 10), (1e-2, 30), (5e-2, 30))
# The cells along a patch, for up to so many points; and the most patches that a stage reads.
_CELLS, _MAX_PATCHES = ((4, 5), (8, 4), (20, 3), (math.inf, 2)), 48
# In reference pixels: an error past this is lost however large it is.
_LOST = 60.0


class _Trial(NamedTuple):
    """A stage that may come next, with its samples, and the shapes that it gives unseen objects."""

    error: float
    cascade: Cascade
    penalty: int
    samples: Samples
    shapes: Tensor
    step_gains: Tensor


def grow_stages(
    shape: Shape, examples: Examples, jitter: Jitter, size: float
) -> tuple[Cascade, Tensor]:
    """A trained cascade, and (E, K, L, 2) results like those that it would give new objects."""
    count = max(_SHAPES // len(examples.points), 1)
    starts = jitter(shape.mean.repeat(len(examples.points) * count, 1, 1))
    places = fit_similarity(shape.mean, examples.points)
    shapes = places(starts.view(len(examples.points), -1, 2)).unflatten(1, (count, -1))
    length = size * (shape.mean.amax(0) - shape.mean.amin(0)).max().item()

    trained: list[Stage] = []
    windows, penalty, error = [_FIRST_WINDOW], 1, math.inf
    while len(trained) < _MAX_STAGES:
        tried = _with_borrowed_errors(shape, examples.points, shapes)
        trials = (
            _try(shape.cascade([_stage(shape, w, len(trained))]), examples, tried, count, penalty)
            for w in windows
        )
        best = min(trials, key=lambda trial: trial.error)
        is_last = len(trained) >= _MIN_STAGES and best.error > _USEFUL * error
        if best.error < error or not is_last:
            trained.append(stage := _solved(best))
            shapes, penalty, error = best.shapes, best.penalty, best.error
        if is_last:
            break
        # Samples that are closer together than the pixels show nothing more.
        window = stage.features.window
        finest = stage.features.samples * best.cascade.reference_size / length
        smaller = round(max(_SHRINK * window, finest))
        windows = [smaller, window] if smaller < 0.9 * window else [window]
    cascade = shape.cascade([_stage(shape, s.features.window, i) for i, s in enumerate(trained)])
    for stage, solved in zip(cascade.stages, trained, strict=True):
        stage.load_state_dict(solved.state_dict())
    return cascade, shapes


def _stage(shape: Shape, window: float, index: int) -> Stage:
    count = len(shape.scheme)
    cells = next(cells for most, cells in _CELLS if count <= most)
    # Of very many points, each stage reads others.
    points = [*range(index % (step := math.ceil(count / _MAX_PATCHES)), count, step)]
    return Stage(HOG(window, cells, max(4 * cells, 12), points=points), Linear())


def _with_borrowed_errors(shape: Shape, labels: Tensor, shapes: Tensor) -> Tensor:
    """Each example's (K, L, 2) shapes, and then 3 K that err as other examples' do.

    An example's own shapes soon coincide, and would be too few to learn from.
    """
    targets = completed(labels[:, None].expand_as(shapes), shapes)
    places = fit_similarity(shape.mean, targets)
    errors = places.inverse().turn(shapes - targets).flatten(0, 1)
    parts = [shapes]
    for gain in _GAINS:
        parts.append(
            targets + places.turn(gain * errors[torch.randperm(len(errors))].view_as(shapes))
        )
    return torch.cat(parts, 1)


def _try(cascade: Cascade, examples: Examples, shapes: Tensor, count: int, penalty: int) -> _Trial:
    """A cascade's one stage, at the best penalty near this one, on the first `count` shapes."""
    hog, reference = cascade.stages[0].features, cascade.reference
    features = examples.read(cascade, shapes, lambda *faces: hog(*faces, reference))
    labels, frames = examples.points[:, None].expand_as(shapes), fit_similarity(shapes, reference)
    steps = frames.turn(completed(labels, shapes) - shapes).flatten(2)
    weights = torch.full(shapes.shape[:2], 1 / examples.copies / shapes.shape[1])
    samples = Samples(*(each.flatten(0, 1) for each in (features, steps, weights)))
    samples = samples.weighted_down(0.5, cascade.reference_size)

    # In runs, because neighbours are often near copies: a video's frames, or an export's variants.
    objects = torch.arange(len(shapes)) // examples.copies
    folds = [objects * FOLDS // (objects[-1] + 1) == fold for fold in range(FOLDS)]
    sums = [NormalEquations.zeros(hog.length, steps.shape[2], steps) for _ in folds]
    for rows, equations in zip(folds, sums, strict=True):
        equations.add(*(each[rows.repeat_interleave(shapes.shape[1])] for each in samples))
    gram, moment = (torch.stack(column).sum(0) for column in zip(*sums, strict=True))
    others = [NormalEquations(gram - own.gram, moment - own.moment) for own in sums]

    def trial(index: int) -> _Trial:
        moves = torch.empty_like(steps[:, :count])
        for rows, equations in zip(folds, others, strict=True):
            weight, bias = equations.solve(_PENALTIES[index][0], _locality(cascade, index))
            moves[rows] = linear(features[rows, :count], weight.float(), bias.float())
        gains = _step_gains(moves, steps[:, :count], labels[:, :count].isfinite().flatten(2))
        moves *= gains
        misses = (moves - steps[:, :count]).unflatten(2, (-1, 2)).norm(dim=3).clamp_max(_LOST)
        error = misses[labels[:, :count, :, 0].isfinite()].mean().item()
        back = fit_similarity(shapes[:, :count], reference).inverse()
        moved = shapes[:, :count] + back.turn(moves.unflatten(2, (-1, 2)))
        return _Trial(error, cascade, index, samples, moved, gains)

    indices = range(max(penalty - 1, 0), min(penalty + 2, len(_PENALTIES)))
    return min(map(trial, indices), key=lambda each: each.error)


def _step_gains(moves: Tensor, steps: Tensor, known: Tensor) -> Tensor:
    """(2 L,) factors that bring (E, K, 2 L) moves nearest to the steps that are known.

    A point is taught to stay where it has no label, so one that often has none moves too little.
    """
    along, own, share = (
        (each * known).unflatten(2, (-1, 2)).mean((0, 1, 3))
        for each in (moves * steps, moves.square(), torch.ones_like(moves))
    )
    return (along / own).nan_to_num(1).clamp_min(1).minimum(1 / share).repeat_interleave(2)


def _locality(cascade: Cascade, penalty: int) -> Locality | None:
    near = cascade.stages[0].features.features_near(cascade.reference, 1)
    strength = _PENALTIES[penalty][1]
    return Locality(near.repeat_interleave(2, 0), strength) if strength > 1 else None


def _solved(trial: _Trial) -> Stage:
    """The trial's stage, solved on all of the samples."""
    stage = trial.cascade.stages[0]
    assert isinstance(stage.regressor, Linear)
    solver = RidgeSolver([stage.regressor], [_PENALTIES[trial.penalty][0]])
    solver.add(stage.regressor, *trial.samples)
    solver.step(locality=_locality(trial.cascade, trial.penalty))
    stage.regressor.weight.mul_(trial.step_gains[:, None])
    stage.regressor.bias.mul_(trial.step_gains)
    return stage
