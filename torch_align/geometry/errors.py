"""How far landmarks are from their labels."""

import torch
from torch import Tensor

from torch_align.geometry.schemes import Scheme

# The usual thresholds of failure: 300-W's, and MTFL's. Others get the first.
DEFAULT_FAILURE = 8.0
_FAILURE = {"inter-pupil": 10.0}


def failure_threshold(normaliser: str) -> float:
    return _FAILURE.get(normaliser, DEFAULT_FAILURE)


def normalised_errors(
    points: Tensor, labels: Tensor, boxes: Tensor, scheme: Scheme, normaliser: str | None = None
) -> Tensor:
    """Each face's mean distance from its labels, in percent of the normaliser.

    Args:
        points: (..., N, L, 2)
        labels: (N, L, 2), NaN where a point has no label.
        boxes: (N, 4), for the "box" normaliser.
        scheme: What the points mean.
        normaliser: One of the scheme's, or "box". By default the scheme's first.

    Returns:
        (..., N), NaN for a face whose labels lack the normaliser's points.
    """
    length = scheme.normaliser(scheme.normaliser_name(normaliser), labels, boxes)
    return 100 * (points - labels).norm(dim=-1).nanmean(-1) / length.where(length > 0, torch.nan)
