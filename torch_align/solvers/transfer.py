"""The linear map from a trained model's points to new ones. Shapes are complex numbers, x + iy.

A complex matrix turns and scales with the face, so the map needs no frame when it is used.
"""

import torch
from torch import Tensor

from torch_align.geometry.boxes import extent
from torch_align.solvers.cross_validation import Examples, cross_validated_ridge, robust_weights

_NEIGHBOURS = 3
# In face sizes: points nearer than this count as in one place.
_TOUCHING = 0.0075
# Regressions at a time, which bounds the memory.
_GROUP = 128


def as_complex(points: Tensor) -> Tensor:
    return torch.view_as_complex(points.contiguous())


def as_real_matrix(matrix: Tensor) -> Tensor:
    """A (K, L) complex matrix as the (2 K, 2 L) one that does the same to x and y."""
    return torch.stack(
        [torch.view_as_real(matrix * unit).flatten(1) for unit in (1, 1j)], 1
    ).flatten(0, 1)


def nearness(old: Tensor, new: Tensor, size: float) -> Tensor:
    """(K, L) the share that each of (K, 2) points has in moving each of (L, 2) points."""
    shares = 1 / (torch.cdist(old, new).square() + (_TOUCHING * size) ** 2)
    shares = shares * (shares >= shares.topk(min(_NEIGHBOURS, len(old)), 0).values[-1])
    return shares / shares.sum(0)


class Transfer:
    """Labels beside a model's own points on the same faces, in the reference frame.

    Args:
        reference: (K, 2) the model's reference face.
        found: (N, K, 2) its points.
        labels: (N, L, 2), with NaN for none.

    Attributes:
        mean: (L, 2) where the new points lie on the reference face.
        prior: (K, L) the map in which each new point moves with its nearest old ones.
    """

    def __init__(self, reference: Tensor, found: Tensor, labels: Tensor) -> None:
        self._size = extent(reference).view(2, 2).diff(dim=0).max().item()
        self._reference = as_complex(reference - reference.mean(0))
        self._scaling = self._reference.conj() / self._reference.abs().square().sum()
        self._centres, self._scales, self._old, self._new = self._in_frame(found, labels)
        middle = torch.view_as_real(_median(self._old))
        shares = nearness(middle, torch.view_as_real(_median(self._new)), self._size)
        self.prior = self._with_offsets(shares + 0j, _median(self._new - self._old @ (shares + 0j)))
        self.mean = torch.view_as_real(self._reference @ self.prior) + reference.mean(0)

    def _in_frame(self, found: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
        centres = as_complex(found).mean(1, keepdim=True)
        scales = (as_complex(found) - centres) @ self._scaling[:, None]
        return centres, scales, *((as_complex(each) - centres) / scales for each in (found, labels))

    def _with_offsets(self, matrix: Tensor, offsets: Tensor) -> Tensor:
        """The map that also adds (L,) offsets in the reference frame, and keeps the centre."""
        matrix = matrix + self._scaling[:, None] * offsets
        return matrix + (1 - matrix.sum(0)) / len(matrix)

    @property
    def aligned(self) -> Tensor:
        """(N, L, 2) the labels in face sizes from the face's centre, upright."""
        return torch.view_as_real(self._new / self._size)

    def errors(self, found: Tensor | None = None, labels: Tensor | None = None) -> Tensor:
        """(N,) the prior's mean errors in face sizes: on its own faces, or on these."""
        old, new = self._old, self._new
        if found is not None and labels is not None:
            old, new = self._in_frame(found, labels)[2:]
        return (new - old @ self.prior).abs().nanmean(1) / self._size

    def solve(self, folds: Tensor) -> tuple[Tensor, Tensor]:
        """The prior with a ridge regression added, and the (N, L, 2) cross-validated points."""
        guesses, shapes = self._old @ self.prior, self._old - self._reference
        misses = (self._new - guesses).T
        weights = robust_weights(misses.abs()) * robust_weights(self.errors()[None])
        fits = [
            cross_validated_ridge(
                Examples(shapes.expand(len(own), -1, -1), own[..., None]), w, folds
            )
            for own, w in zip(misses.split(_GROUP), weights.split(_GROUP), strict=True)
        ]
        weight, bias, unseen = (torch.cat(part)[..., 0].T for part in zip(*fits, strict=True))
        matrix = self._with_offsets(self.prior + weight, bias[0] - self._reference @ weight)
        return matrix, torch.view_as_real((guesses + unseen) * self._scales + self._centres)


def _median(shapes: Tensor) -> Tensor:
    known = torch.view_as_real(shapes)
    return as_complex(known.nanmedian(0).values)
