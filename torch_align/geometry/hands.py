"""Shapes that may be the mirror image of their mean, as a left wing is of a right one."""

import torch
from torch import Tensor

from torch_align.geometry.similarity import fit_similarity


def mirror_image(shapes: Tensor) -> Tensor:
    """(..., 2) points with x negated, in the same order."""
    return torch.stack((-shapes[..., 0], shapes[..., 1]), -1)


def hands_of(shapes: Tensor, mean: Tensor) -> Tensor:
    """(N, 1, 2) factors for x and y that give an (L, 2) mean the hand of each of N shapes.

    Examples:
        >>> mean = torch.tensor([[0.0, 0], [2, 0], [0, 1]])
        >>> hands_of(torch.stack((-mean, mean.flip(1))), mean).tolist()
        [[[1.0, 1.0]], [[-1.0, 1.0]]]
    """
    plain, mirrored = (
        fit_similarity(each, shapes).axis.square().sum(1) for each in (mean, mirror_image(mean))
    )
    one = torch.ones_like(plain)
    return torch.stack((torch.where(mirrored > plain, -one, one), one), 1).unsqueeze(1)


def fitted(mean: Tensor, shapes: Tensor, either_hand: bool = False) -> Tensor:
    """An (L, 2) mean laid on each of (N, L, 2) shapes, which may have NaN."""
    own = mean * hands_of(shapes, mean) if either_hand else mean
    return fit_similarity(own, shapes)(own)
