"""Which points change places in a mirror, found from where they lie."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from torch_align.arrays import Array
from torch_align.geometry.schemes import Scheme
from torch_align.geometry.similarity import fit_similarity, procrustes_mean

# The leans of the axis that are tried. Past these, a flipped picture is unlike the others.
_LEANS = np.radians(np.arange(-20, 21, 2))
# How far the mirrored mean may put a point from its partner: some RMS radii of the shape, plus
# some of that point's standard deviations and of its mean's standard errors, up to a limit.
_TOLERANCE, _DEVIATIONS, _STANDARD_ERRORS, _MAX_TOLERANCE = 0.04, 0.7, 4.0, 0.35
# In box sizes. Points further to one side than this, such as one eye's, are half of something.
_MAX_OFFSET = 0.12
_NEIGHBOURHOOD, _ROUNDS = 0.5, 6
_MAX_SHAPES, _MAX_POINTS = 4000, 1000


def with_pairs(scheme: Scheme, shapes: Tensor, mean_shape: Tensor | None = None) -> Scheme:
    """The scheme with the mirror pairs that some shapes show, or with none if they are lopsided.

    Args:
        scheme: It comes back as it is if its `pairs` or its built-in names settle the matter.
        shapes: (N, L, 2) in box sizes from their boxes' centres, NaN where there is no label.
        mean_shape: (L, 2) a trained model's, in those units; `shapes` may then be in any. It
            counts as much as they do, since they may be few, and it may have been mirrored wrongly.

    Examples:
        >>> kite = torch.tensor([[[0.0, -0.5], [0.3, -0.2], [0, 0.5], [-0.3, -0.2]]])
        >>> with_pairs(Scheme("kite", ["a", "b", "c", "d"]), kite).mirror
        [0, 3, 2, 1]
    """
    is_one_sided = not set(scheme.partners.values()) <= set(scheme.names)
    if scheme.pairs is not None or scheme.can_mirror or is_one_sided:
        return scheme
    shapes = shapes[:: len(shapes) // _MAX_SHAPES + 1].cpu().double()
    if mean_shape is not None:
        mean = mean_shape.to(shapes)
        shapes = torch.stack((fit_similarity(shapes, mean)(shapes).nanmean(0), mean))
    partners = _find_partners(shapes)
    pairs = [[scheme.names[a], scheme.names[b]] for a, b in enumerate(partners) if a <= b]
    return replace(scheme, pairs=pairs)


def _find_partners(shapes: Tensor) -> list[int]:
    mean = procrustes_mean(shapes)
    is_centred = shapes[..., 0].nanmean(0).mean().abs() <= _MAX_OFFSET
    if not (is_centred and mean.isfinite().all() and len(mean) <= _MAX_POINTS):
        return []
    mean = mean / mean.square().sum(1).mean().sqrt()
    deviations = (fit_similarity(shapes, mean)(shapes) - mean).square().sum(2).nanmean(0).sqrt()
    leeway = deviations * (_DEVIATIONS + _STANDARD_ERRORS / len(shapes) ** 0.5)
    tolerances = (_TOLERANCE + leeway).clamp_max(_MAX_TOLERANCE).numpy()

    points = torch.view_as_complex(mean.contiguous()).numpy()
    reflections = -points.conj() * np.exp(2j * _LEANS)[:, None]
    reflected = min(reflections, key=lambda each: abs(each[:, None] - points).min(1).sum())
    # What lopsidedness there is moves neighbours alike. Taking it out tells close points apart.
    nearness = np.exp(-np.square(abs(points[:, None] - points) / _NEIGHBOURHOOD))
    moved = reflected
    for _ in range(_ROUNDS):
        distances = abs(moved[:, None] - points)
        partners = _match(distances + distances.T)
        moved = reflected + nearness @ (points[partners] - reflected) / nearness.sum(1)
    is_near = abs(reflected - points[partners]) <= tolerances
    is_nearest = (distances + distances.T).argmin(1) == partners
    return partners.tolist() if (is_near & is_nearest).all() else []


def _match(distances: Array) -> Array:
    """Pair off points by their symmetric (L, L) distances, nearest first. One may pair itself."""
    partners = np.full(len(distances), -1)
    for a, b in zip(*np.unravel_index(distances.argsort(None), distances.shape), strict=True):
        if partners[a] < 0 and partners[b] < 0:
            partners[a], partners[b] = b, a
            if partners.min() >= 0:
                break
    return partners
