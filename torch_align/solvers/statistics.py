"""The `Statistics` that a model keeps: from samples, and to and from a Gram matrix."""

import torch
from torch import Tensor

from torch_align.models.regressors.memory import Statistics

# Extra directions and rounds of the randomised search for the largest eigenvectors.
_SPARE, _ROUNDS = 16, 2


def summarise(gram: Tensor, rank: int) -> Statistics:
    """Keep the `rank` directions in which the features vary most, and the variance of the rest."""
    count, mean = gram[-1, -1].clone(), gram[-1, :-1] / gram[-1, -1]
    covariance = gram[:-1, :-1].tril().div_(count)
    covariance = (covariance + covariance.T).addr_(mean, mean, alpha=-1)
    covariance.diagonal().copy_(gram.diagonal()[:-1] / count - mean.square())
    # Not every device has the factorisations, and their matrices are small.
    if rank + _SPARE < len(mean):
        generator = torch.Generator().manual_seed(0)
        space = torch.randn(len(mean), rank + _SPARE, generator=generator).to(mean)
        for _ in range(_ROUNDS):
            space = torch.linalg.qr((covariance @ space).cpu()).Q.to(mean)
        values, vectors = _eigh(space.T @ (covariance @ space))
        vectors = space @ vectors
    else:
        values, vectors = _eigh(covariance)
    factor = _largest((vectors * values.clamp_min(0).sqrt()).T, values, rank)
    return Statistics(count, mean, factor, _left_over(covariance.diagonal(), factor))


def summarise_samples(
    features: Tensor, weights: Tensor, earlier: Statistics | None, rank: int
) -> Statistics:
    """`summarise` for (N, D) features with (N,) weights, and earlier ones, with no Gram matrix."""
    # The covariance will be rows.T @ rows, and a share of the earlier variance.
    parts = [features] if earlier is None else [earlier.factor, earlier.mean[None], features]
    weights = weights if earlier is None else torch.cat((earlier.count[None], weights))
    rows, count = torch.cat(parts), weights.sum()
    samples, shares = rows[-len(weights) :], weights / count
    mean, variance = shares @ samples, torch.zeros_like(rows[0])
    samples.sub_(mean).mul_(shares.sqrt()[:, None])
    if earlier is not None:
        rows[: len(earlier.factor)] *= shares[0].sqrt()
        variance += earlier.variance * shares[0]
    variance += sum(part.square().sum(0) for part in rows.split(rank))
    if len(rows) > (width := rank + _SPARE):
        # Sums of rows lean to the largest directions already, so one round of the search will do.
        start = rows[:width].clone()
        for part in rows[width:].split(width):
            start[: len(part)] += part
        rows = torch.linalg.qr((rows @ start.T).cpu()).Q.to(mean).T @ rows
    values, vectors = _eigh(rows @ rows.T)
    factor = _largest(vectors.T @ rows, values, rank)
    return Statistics(count, mean, factor, _left_over(variance, factor))


def _largest(directions: Tensor, values: Tensor, rank: int) -> Tensor:
    """The last `rank` rows, whose squared lengths are the rising `values`."""
    # A few faces vary in few directions.
    varying = values > torch.finfo(values.dtype).eps * 100 * values[-1].abs()
    factor = directions[varying][-rank:].contiguous()
    # It is an approximation anyway, and 16 bits halve the model's file.
    return factor.half().to(factor) if rank < factor.shape[1] else factor


def _left_over(variance: Tensor, factor: Tensor) -> Tensor:
    return (variance - factor.square().sum(0)).clamp_min(0)


def _eigh(matrix: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(matrix.cpu())
    return values.to(matrix), vectors.to(matrix)


def add_to_gram(gram: Tensor, statistics: Statistics, count: float) -> None:
    """Add, in place, `count` faces with these statistics."""
    rows = torch.cat((statistics.factor, statistics.mean[None])).to(gram)
    rows = torch.nn.functional.pad(rows, (0, 1))
    rows[-1, -1] = 1
    gram.addmm_(rows.T, rows, alpha=count)
    gram.diagonal()[:-1] += count * statistics.variance.to(gram)


def merged(gram: Tensor, earlier: Statistics | None) -> Tensor:
    """`gram`, once the earlier faces are added to it in place."""
    if earlier is not None:
        add_to_gram(gram, earlier, earlier.count.item())
    return gram
