"""Telling a rise in error from chance."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

# An error that grows this many times is worse, however few faces show it.
_GROSS = 2.0
# A smaller rise needs this many pictures, and to be this many of its standard errors.
_MIN_PICTURES, _STANDARD_ERRORS = 5, 2.0


def is_plainly_worse(before: Tensor, after: Tensor, pictures: Sequence[str]) -> bool:
    """Whether (N,) errors of the same faces rose by more than chance would explain.

    `pictures` names each face's. Those of one picture rise and fall together, and count once.

    Examples:
        >>> import torch
        >>> is_plainly_worse(torch.tensor([3.0, 4]), torch.tensor([3.2, 4.2]), ["a.jpg", "b.jpg"])
        False
    """
    if not after.mean() <= _GROSS * before.mean():
        return True
    _, picture_of, faces = np.unique(pictures, return_inverse=True, return_counts=True)
    if len(faces) < _MIN_PICTURES:
        return False
    rises = np.bincount(picture_of, (after - before).tolist()) / faces
    return bool(rises.mean() > _STANDARD_ERRORS * rises.std(ddof=1) / len(rises) ** 0.5)
