"""How far landmarks are from their labels, and which detections count."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_align.schemes import Scheme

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


class ErrorSummary(NamedTuple):
    """Figures for a set of faces.

    Attributes:
        nme, std: The mean error of the faces found, and its standard deviation.
        auc: The area under the cumulative error curve up to the failure threshold, from 0 to 1.
        failure_rate: The percentage of faces missed or over the threshold.
    """

    faces: int
    missed: int
    nme: float
    std: float
    auc: float
    failure_rate: float


def summarise(errors: Tensor, failure: float = DEFAULT_FAILURE) -> ErrorSummary:
    """Sum up (N,) errors. An infinite one is a face that was missed.

    >>> summarise(torch.tensor([2.0, 6.0, 10.0, torch.inf]))
    ErrorSummary(faces=4, missed=1, nme=6.0, std=4.0, auc=0.25, failure_rate=50.0)
    """
    errors = errors.cpu().double()
    found = errors[~errors.isinf()]
    return ErrorSummary(
        faces=len(errors),
        missed=len(errors) - len(found),
        nme=found.mean().item(),
        std=found.std().item() if len(found) > 1 else 0.0,
        auc=(1 - errors / failure).clamp_min(0).mean().item(),
        failure_rate=100 * (errors > failure).double().mean().item(),
    )


def area_under_roc(scores: Tensor, truths: Tensor) -> float:
    """The chance that one of (N,) true cases scores over a false one. A tie counts a half.

    >>> area_under_roc(torch.tensor([1.0, 2, 3, 4]), torch.tensor([False, True, False, True]))
    0.75
    """
    true, false = scores[truths], scores[~truths].sort().values
    ranks = sum(torch.searchsorted(false, true, right=right).sum() for right in (False, True))
    return float(ranks / torch.tensor(2 * len(true) * len(false)))
