"""A judge for a new model, taught by results from good starts, from wrong ones, and on nothing."""

import math

import cv2
import numpy as np
import torch
from torch import Tensor

from torch_align.geometry.boxes import box_size
from torch_align.geometry.faces import FACE, GOOD
from torch_align.geometry.hands import mirror_image
from torch_align.geometry.jitter import Jitter
from torch_align.geometry.similarity import fit_similarity
from torch_align.images.picture import Picture
from torch_align.models import Judge, ObjectCascade
from torch_align.models.regressors.memory import TRAINED_RANK
from torch_align.solvers import NormalEquations
from torch_align.solvers.batch import Batch
from torch_align.solvers.judge_targets import SURE, excess_errors, ideal_outputs
from torch_align.solvers.observation import WAVE_NOISE, random_waves
from torch_align.solvers.statistics import summarise
from torch_align.training.judge_fit import judge_loss, judge_optimiser
from torch_align.training.landmark_fit import rise_and_fall
from torch_align.training.things.examples import Examples
from torch_align.training.things.shape import turned

_STEPS, _BATCH, _LEARNING_RATE = 500, 128, 4e-3
_MAX_EXAMPLES, _BLANKS = 1000, 24
# Starts that are far off, and those that are off the object.
_JITTERS = (Jitter(0.2, 0.25, 20), Jitter(0.2, 0.4, 20), Jitter(0.7, 0.3, 20))
# Wrong starts of each example, in any direction and of either hand.
_TURNED = 6
# In box sizes: how far results are bent, to show errors of every size.
_BENDS = (0.0, 0.005, 0.01, 0.02, 0.04)
# A result is good up to this many times the median error. Its logit falls by the second number as
# the error grows e times: gently, so that scores also rank the good results.
_TOLERANCE, _SHARPNESS = 3.0, 4.0


def train_judge(judge: Judge, cascade: ObjectCascade, examples: Examples, unseen: Tensor) -> None:
    """In place, given the (E, L, 2) results that the examples got when they were left out."""
    judge.reader.reference.copy_(cascade.reference)
    judge.reader.mean_shape.copy_(cascade.mean_shape)
    rows = slice(None, None, math.ceil(len(unseen) / _MAX_EXAMPLES))
    examples, unseen = examples.part(rows), unseen[rows]
    features, targets = _samples(judge, cascade, examples, unseen)

    optimiser = judge_optimiser(judge.train())
    for step in range(_STEPS):
        for group in optimiser.param_groups:
            group["lr"] = _LEARNING_RATE * rise_and_fall((step + 0.5) / _STEPS)
        chosen = torch.randint(len(features), (_BATCH,))
        with torch.enable_grad():
            judge_loss(judge.network(features[chosen]), targets[chosen]).backward()
        optimiser.step()
        optimiser.zero_grad()

    sums, memory = NormalEquations.zeros(features.shape[1], 0, features), judge.network.memory
    weight = len(unseen) / examples.copies / len(features)
    sums.add(features, features[:, :0], features.new_full((len(features),), weight))
    assert memory is not None
    memory["trained"] = summarise(sums.gram, TRAINED_RANK)
    judge.eval()


def _samples(
    judge: Judge, cascade: ObjectCascade, examples: Examples, unseen: Tensor
) -> tuple[Tensor, Tensor]:
    """The judge's (N, D) features, and their (N, K) ideal logits."""
    count, mean, scheme = len(unseen), cascade.mean_shape, cascade.scheme
    starts = [jitter(mean.repeat(count, 1, 1)) for jitter in _JITTERS]
    for index in range(_TURNED):
        own = mirror_image(mean) if cascade.either_hand and index % 2 else mean
        starts.append(Jitter(0.1, 0.2, 0)(turned(own, math.tau * torch.rand(count))))
    place, sizes = fit_similarity(mean, examples.points), box_size(examples.boxes).view(-1, 1, 1)
    placed = torch.stack([place(start) for start in starts], 1)
    found = examples.read(cascade, placed, lambda *faces: cascade.refine(*faces)[-1])
    bent = [unseen + b * sizes * random_waves(mean, torch.randn(count, WAVE_NOISE)) for b in _BENDS]
    shapes = torch.cat((torch.stack(bent, 1), found), 1)
    features = examples.read(cascade, shapes, judge.features).flatten(0, 1)

    batch = Batch([], examples.points, examples.boxes, covered=examples.covered)
    batch, shapes = batch.repeat_faces(shapes.shape[1]), shapes.flatten(0, 1)
    targets = ideal_outputs(shapes, batch, scheme)
    usual = excess_errors(unseen, examples.points, scheme).nanmedian()
    errors = excess_errors(shapes, batch.points, scheme) / (_TOLERANCE * usual).clamp_max(1)
    targets[:, GOOD] = (-_SHARPNESS * errors.log()).clamp(-SURE, SURE)

    blanks = examples.part(slice(_BLANKS))
    blanks = blanks._replace(pictures=[*map(_blank, blanks.pictures, range(_BLANKS))])
    empty = blanks.read(
        cascade,
        placed[:_BLANKS],
        lambda pyramid, start: judge.features(pyramid, cascade.refine(pyramid, start)[-1]),
    ).flatten(0, 1)
    nothing = targets.new_full((len(empty), judge.outputs), torch.nan)
    nothing[:, [GOOD, FACE]] = -SURE
    return torch.cat((features, empty)), torch.cat((targets, nothing))


def _blank(like: Picture, seed: int) -> Picture:
    """A picture of nothing: flat, cloudy or grainy."""
    grain = np.random.default_rng(seed).integers(0, 256, (2 ** (seed % 8),) * 2, np.uint8)
    return Picture(cv2.resize(grain, (like.width, like.height)))
