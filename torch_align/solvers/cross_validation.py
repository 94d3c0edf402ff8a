"""Ridge regressions from few faces, with penalties chosen on the faces that each fit leaves out."""

from typing import NamedTuple

import torch
from torch import Tensor

# In sums of the inputs' variances. The first learns nothing.
_PENALTIES = torch.tensor([1e9, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001])


class Examples(NamedTuple):
    """For P regressions, real or complex: (P, N, D) inputs and (P, N, O) targets, or NaN."""

    inputs: Tensor
    targets: Tensor


class Ridge(NamedTuple):
    """P regressions.

    Attributes:
        weight: (P, D, O)
        bias: (P, 1, O)
        unseen: (P, N, O) each sample's result, from a fit that did not have its fold.
    """

    weight: Tensor
    bias: Tensor
    unseen: Tensor


def robust_weights(distances: Tensor, power: float = 1.0) -> Tensor:
    """(P, N) weights for these errors, so that failed fits count for little. NaN gets 0."""
    floor = distances.nanmedian(1, keepdim=True).values / 2 + 1e-3
    return distances.maximum(floor).pow(-power).nan_to_num()


def cross_validated_ridge(
    learned: Examples, weights: Tensor, folds: Tensor, scored: Examples | None = None
) -> Ridge:
    """Fit each regression with the penalty that does best on the folds left out.

    Args:
        learned: What the fits learn from.
        weights: (P, N) each sample's.
        folds: (N,) each sample's, from 0.
        scored: The same samples as they are met in use, if `learned` has noise added.
    """
    scored, parts = scored or learned, [folds == fold for fold in folds.unique()]
    sums = [_sums(learned.inputs[:, p], learned.targets[:, p], weights[:, p]) for p in parts]
    total = torch.stack(sums).sum(0)
    width, outputs = learned.inputs.shape[2], learned.targets.shape[2]
    unseen = scored.targets.new_empty(len(_PENALTIES), *scored.targets.shape)
    for part, own in zip(parts, sums, strict=True):
        weight, bias = _solve(total - own, width)
        results = scored.inputs[:, part] @ weight.permute(1, 2, 0, 3).flatten(2)
        unseen[:, :, part] = results.unflatten(2, (-1, outputs)).permute(2, 0, 1, 3) + bias
    errors = (unseen - scored.targets).norm(dim=3).nanmean(2)
    errors = errors / errors[0].clamp_min(1e-9)
    # Few faces tell little of one point, so the others have a say in its penalty.
    best = (errors + errors.nanmean(1, keepdim=True)).nan_to_num().argmin(0)
    each = torch.arange(len(best))
    return Ridge(*(tensor[best, each] for tensor in (*_solve(total, width), unseen)))


def _sums(inputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """(P, D + 1, D + 1 + O) the weighted products of the inputs and a 1 with those and targets."""
    rows = torch.cat((inputs, torch.ones_like(inputs[..., :1]), targets.nan_to_num()), 2)
    return (rows[..., : inputs.shape[2] + 1] * weights[..., None]).mH @ rows


def _solve(sums: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """The (penalties, P, D, O) weights and (penalties, P, 1, O) biases."""
    sums = sums.to(torch.promote_types(sums.dtype, torch.float64), copy=True)
    sums /= sums[:, -1:, width, None].real.clamp_min(1e-12)
    means = sums[:, -1:]
    covariance = sums[:, :-1] - means[..., :width].mH * means
    values, vectors = torch.linalg.eigh(covariance[..., :width])
    values = values.clamp_min(0)[..., None]
    penalties = _PENALTIES.view(-1, 1, 1, 1) * values.sum(1, keepdim=True) + 1e-12
    weight = vectors @ (vectors.mH @ covariance[..., width + 1 :] / (values + penalties))
    bias = means[..., width + 1 :] - means[..., :width] @ weight
    bias[0] = 0
    dtype = torch.complex64 if sums.is_complex() else torch.float32
    return weight.to(dtype), bias.to(dtype)
