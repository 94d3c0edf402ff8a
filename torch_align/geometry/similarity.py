"""Similarities and the reference face. Points are (x, y)."""

from typing import NamedTuple

import torch
from torch import Tensor

# Keeps the fit finite when all points coincide.
MIN_SPREAD = 1e-12


class Similarity(NamedTuple):
    """A batch of maps (x, y) -> (a x - b y, b x + a y) + shift.

    Attributes:
        axis: (..., 2) the pair (a, b), which is where the unit x vector goes.
        shift: (..., 2)

    Examples:
        >>> quarter_turn = Similarity(torch.tensor([0.0, 1]), torch.tensor([10.0, 0]))
        >>> quarter_turn(torch.tensor([[2.0, 0]]))
        tensor([[10.,  2.]])
    """

    axis: Tensor
    shift: Tensor

    def __call__(self, points: Tensor) -> Tensor:
        """Map (..., L, 2) points."""
        return self.turn(points) + self.shift.unsqueeze(-2)

    def turn(self, vectors: Tensor) -> Tensor:
        """Rotate and scale (..., L, 2) vectors, without the shift."""
        return turned(vectors, self.axis)

    def inverse(self) -> "Similarity":
        """The map back."""
        axis = inverse_axis(self.axis)
        return Similarity(axis, -turned(self.shift.unsqueeze(-2), axis).squeeze(-2))


def turned(vectors: Tensor, axis: Tensor) -> Tensor:
    """(..., L, 2) vectors, rotated and scaled as the unit x vector is to the (..., 2) axis."""
    axis = axis.unsqueeze(-2)
    return axis[..., :1] * vectors + axis[..., 1:] * quarter_turn(vectors)


def inverse_axis(axis: Tensor) -> Tensor:
    """That of the map back, for those who do not need its shift."""
    square = (axis * axis).sum(-1, keepdim=True).clamp_min(MIN_SPREAD)
    return torch.cat((axis[..., :1], -axis[..., 1:]), -1) / square


def quarter_turn(vectors: Tensor) -> Tensor:
    """(..., 2) vectors turned from x towards y."""
    return torch.cat((-vectors[..., 1:], vectors[..., :1]), -1)


def fit_similarity(source: Tensor, target: Tensor, has_gaps: bool = True) -> Similarity:
    """The least-squares similarity from one set of points to another.

    With the reference face as the target, this is the face projection transform (FPT).

    Args:
        source: (..., L, 2) points. One that is NaN on either side is left out.
        target: (..., L, 2) where they should go.
        has_gaps: False says that no point is NaN, which saves half of the work.

    Returns:
        The maps, which can be called on points, and have an `inverse`.

    Examples:
        >>> square = torch.tensor([[0.0, 0], [1, 0], [1, 1], [0, 1]])
        >>> fit_similarity(square, 3 * square + 1).axis
        tensor([3., 0.])
    """
    source, target = torch.as_tensor(source), torch.as_tensor(target)
    if source.element_size() < 4 or target.element_size() < 4:  # Their squares would overflow.
        source, target = source.float(), target.float()
    if has_gaps:
        known = (source.isfinite() & target.isfinite()).all(-1, keepdim=True)
        count = known.sum(-2, keepdim=True).clamp_min(1)
        source, target = source.where(known, 0), target.where(known, 0)
        source_centre, target_centre = (p.sum(-2, keepdim=True) / count for p in (source, target))
        source = (source - source_centre) * known
    else:
        source_centre, target_centre = (p.mean(-2, keepdim=True) for p in (source, target))
        source = source - source_centre
    target = target - target_centre
    along_and_across = source.unsqueeze(-3) * torch.stack((target, -quarter_turn(target)), -3)
    spread = (source * source).flatten(-2).sum(-1, keepdim=True)
    axis = along_and_across.sum((-2, -1)) / spread.clamp_min(MIN_SPREAD)
    shift = target_centre - turned(source_centre, axis)
    return Similarity(axis, shift.squeeze(-2))


def procrustes_mean(shapes: Tensor, size: float = 400.0, rounds: int = 5) -> Tensor:
    """The reference face of (N, L, 2) shapes, by generalised Procrustes analysis.

    It is centred on the origin, leans as the shapes do on average, and the longer side of its
    extent is `size`. NaN marks an unlabelled point.
    """
    aligned = shapes - shapes.nanmean(1, keepdim=True)
    aligned = aligned / aligned.square().nanmean((1, 2), keepdim=True).sqrt()
    for _ in range(rounds):
        aligned = fit_similarity(shapes, aligned.nanmean(0))(shapes)
    mean = aligned.nanmean(0)
    mean = mean - mean.mean(0)
    return mean * size / (mean.amax(0) - mean.amin(0)).max()
