"""The arithmetic on a detector's candidates in PyTorch, for exports. The kernels do the same.

A candidate is the last axis of a tensor: centre, upright sides, roll in radians, and logit.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from torch_align.arrays import Array
from torch_align.ops.candidates import ASTRAY, CONTEXT, LOGIT, ROLL


def sizes(faces: Tensor) -> Tensor:
    """(..., 1)"""
    return (faces[..., 2:3] * faces[..., 3:ROLL]).sqrt()


def corrected(faces: Tensor, cells: Tensor, evidence: Sequence[float]) -> Tensor:
    """(..., 6) faces as their (..., 7) cells have them.

    `evidence` is the weights of a cell's logit and of the face's own, and a bias.
    """
    (along, down), (own, earlier, bias) = _axes(faces), evidence
    centres = faces[..., :2] + along * cells[..., 1:2] + down * cells[..., 2:3]
    sides = sizes(faces) * cells[..., 3:5].clamp(-1, 1).exp()
    rolls = faces[..., ROLL:LOGIT] + cells[..., 6:7].atan2(cells[..., 5:6])
    logits = own * cells[..., :1] + earlier * faces[..., LOGIT : LOGIT + 1] + bias
    return torch.cat((centres, sides, rolls, logits), -1)


def crop_maps(faces: Tensor) -> Tensor:
    """The (..., 3, 2) maps from `crop_places` to the picture, counted from its outer corner."""
    rows = *_axes(faces), faces[..., :2] + 0.5
    return torch.cat([row[..., None, :] for row in rows], -2)


def crop_places(side: int) -> Array:
    """(side, side, 3) for each pixel of a close-up: its x and y in the face's sizes, and 1."""
    ticks = (np.arange(side) - (side - 1) / 2) * CONTEXT / side
    return np.dstack((*np.meshgrid(ticks, ticks), np.ones((side, side)))).astype(np.float32)


def extents(faces: Tensor) -> Tensor:
    """The (..., 4) boxes round the faces, taken as ellipses."""
    sides, rolls = faces[..., 2:ROLL], faces[..., ROLL:LOGIT]
    others = torch.cat((sides[..., 1:], sides[..., :1]), -1)
    half = ((sides * rolls.cos()).square() + (others * rolls.sin()).square()).sqrt() / 2
    return torch.cat((faces[..., :2] - half, faces[..., :2] + half), -1)


def upright_logits(faces: Tensor) -> Tensor:
    """The (...) logits, less up to `ASTRAY` for a roll."""
    return faces[..., LOGIT] - ASTRAY * (1 - 1.5 * faces[..., ROLL].cos()).clamp(0, 1)


def with_logits(faces: Tensor, logits: Tensor) -> Tensor:
    return torch.cat((faces[..., :LOGIT], logits[..., None]), -1)


def _axes(faces: Tensor) -> tuple[Tensor, Tensor]:
    """(..., 2) a face's size to its right, and downwards."""
    size, rolls = sizes(faces), faces[..., ROLL:LOGIT]
    cos, sin = size * rolls.cos(), size * rolls.sin()
    return torch.cat((cos, sin), -1), torch.cat((-sin, cos), -1)
