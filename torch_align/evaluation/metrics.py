"""Figures for a set of faces."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_auroc

from torch_align.geometry.errors import DEFAULT_FAILURE


class ErrorSummary(NamedTuple):
    """Figures for a set of faces.

    Attributes:
        faces: How many there are.
        missed: How many of them were not found.
        nme: The mean error of those that were.
        std: Its standard deviation.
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
    """Sum up the errors of a set of faces.

    Args:
        errors: (N,) as `normalised_errors` gives them. An infinite one is a face that was missed.
            A NaN, of a face that cannot be scored, is left out.
        failure: The error above which a face fails.

    Returns:
        The figures.

    Examples:
        >>> summarise(torch.tensor([2.0, 6.0, 10.0, torch.inf]))
        ErrorSummary(faces=4, missed=1, nme=6.0, std=4.0, auc=0.25, failure_rate=50.0)
    """
    errors = errors[~errors.isnan()].cpu().double()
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
    """The chance that a true case scores over a false one. A tie counts a half.

    Args:
        scores: (N,) on any scale.
        truths: (N,) booleans.

    Returns:
        From 0 to 1, or NaN unless there are cases of both kinds.

    Examples:
        >>> area_under_roc(torch.tensor([1.0, 2, 3, 4]), torch.tensor([False, True, False, True]))
        0.75
    """
    if truths.all() or not truths.any():
        return math.nan
    # As ranks, or the sigmoid that torchmetrics applies would tie the large scores.
    ranks = scores.unique(return_inverse=True)[1]
    return binary_auroc(ranks / len(ranks), truths.to(torch.long)).item()
