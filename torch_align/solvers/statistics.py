"""Between a Gram matrix, as `NormalEquations` sums it, and the `Statistics` that a model keeps."""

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
    # A few faces vary in few directions.
    varying = values > torch.finfo(values.dtype).eps * 100 * values[-1].abs()
    factor = (vectors * values.clamp_min(0).sqrt()).T[varying][-rank:].contiguous()
    if rank < len(mean):  # It is an approximation anyway, and 16 bits halve the model's file.
        factor = factor.half().to(mean)
    variance = (covariance.diagonal() - factor.square().sum(0)).clamp_min(0)
    return Statistics(count, mean, factor, variance)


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
