"""What a judge should say of a result, given the labels."""

import torch
from torch import Tensor

from torch_align.geometry.boxes import box_size
from torch_align.geometry.errors import failure_threshold, normalised_errors
from torch_align.geometry.faces import error_units
from torch_align.geometry.jitter import Jitter
from torch_align.geometry.schemes import BOX_NORMALISER, Scheme
from torch_align.models import Cascade, Judge
from torch_align.solvers.batch import Batch
from torch_align.solvers.observation import (
    WAVE_NOISE,
    Samples,
    random_waves,
    seeded_noise,
    starting_shapes,
)

# Where the labels give no eye span, as on a profile: the failure threshold in percent of the face.
_PROFILE_FAILURE = 6.0
# With the outer eye corners closer than this, in face sizes, people mostly leave the far one out.
_PROFILE_SPAN = 0.5
# Errors, in failure thresholds, up to which a result is on its face, and from which it is not.
_ON_FACE, _OFF_FACE = 2.0, 4.0
# The logit of a good result falls by this much as the error grows e times.
_SHARPNESS = 7.0
# A logit that is as good as certain.
SURE = 10.0
# Starts far worse than a detector's, so that some results are bad.
_JITTER, _STARTS = Jitter(shift=0.16, scale=0.22, roll=20), 3
# In face sizes: how far finished shapes are bent, as they are on faces that the model has not seen.
_BEND = 0.025
# In `error_units`, the range that counts: beyond it a point is as good as right, or lost.
_POINT_ERRORS = 0.1, 25.0


def excess_errors(points: Tensor, labels: Tensor, scheme: Scheme) -> Tensor:
    """(B,) errors in failure thresholds: a result is good up to 1."""
    boxes, usual = scheme.boxes(labels), scheme.normaliser_name(None)
    by_size = normalised_errors(points, labels, boxes, scheme, BOX_NORMALISER) / _PROFILE_FAILURE
    errors = normalised_errors(points, labels, boxes, scheme, usual) / failure_threshold(usual)
    if usual == "inter-ocular":  # A teacher labels hidden points too.
        span = scheme.normaliser(usual, labels, boxes) / box_size(boxes)
        errors = errors.where(span >= _PROFILE_SPAN, torch.nan)
    return errors.where(errors.isfinite(), by_size).where(box_size(boxes) > 0, torch.nan)


def _ideal_logits(errors: Tensor) -> Tensor:
    """A judge's (B, 2) logits for `excess_errors`; NaN where either answer will do."""
    good = (-_SHARPNESS * errors.log()).clamp_max(SURE).where(errors < _OFF_FACE, torch.nan)
    face = torch.full_like(errors, torch.nan)
    face[errors <= _ON_FACE], face[errors >= _OFF_FACE] = SURE, -SURE
    return torch.stack((good, face), 1)


def point_errors(points: Tensor, labels: Tensor, scheme: Scheme) -> Tensor:
    """(B, L) errors as a judge gives them: the logarithms, in `error_units`."""
    errors = (points - labels).norm(dim=2) / error_units(points, scheme)
    return errors.clamp(*_POINT_ERRORS).log()


def ideal_outputs(points: Tensor, batch: Batch, scheme: Scheme) -> Tensor:
    """All that a judge should say of (B, L, 2) results; NaN where the labels do not tell."""
    errors = excess_errors(points, batch.targets(points, scheme), scheme)
    misses = point_errors(points, batch.points.to(points), scheme)
    covered = misses * torch.nan if batch.covered is None else batch.covered.to(points)
    # Off its face, a point is not where its label is covered.
    covered = (SURE * (2 * covered - 1)).where(errors[:, None] <= _ON_FACE, torch.nan)
    return torch.cat((_ideal_logits(errors), misses, covered), 1)


def judge_samples(cascade: Cascade, judge: Judge, batch: Batch, seed: int) -> Samples:
    """Face by face, the judge's features of good and bad results, and their ideal logits."""
    seeds = torch.arange(len(batch.images)) if batch.seeds is None else batch.seeds
    noise = seeded_noise(seeds, seed, _STARTS, WAVE_NOISE)
    pyramid, start, batch = starting_shapes(cascade, batch, _STARTS, _JITTER, seed)
    found, parts = cascade.refine(pyramid, start)[-1], []
    bends = random_waves(cascade.mean_shape, noise.to(found)) * box_size(
        batch.boxes.to(found)
    ).view(-1, 1, 1)
    weights = found.new_ones(len(found)) if batch.weights is None else batch.weights.to(found)
    for shapes in (found, found + _BEND * bends):
        ideal = ideal_outputs(shapes, batch, cascade.scheme)[:, : judge.outputs]
        parts.append(Samples(judge.features(pyramid, shapes), ideal, weights / 2 / _STARTS))
    return Samples(*(torch.stack(pair, 1).flatten(0, 1) for pair in zip(*parts, strict=True)))
