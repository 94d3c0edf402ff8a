"""Figures for a set of faces."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_align.geometry.errors import DEFAULT_FAILURE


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
