"""How far the eyes and the mouth are open."""

import torch
from torch import Tensor

from torch_align.geometry.schemes import Scheme

_EYE_POINTS = ("outer", "top_outer", "top_inner", "inner", "bottom_outer", "bottom_inner")
_EYES = [[f"{side}_eye_{part}" for part in _EYE_POINTS] for side in ("left", "right")]
_LIP_POINTS = ("left_0", "middle", "right_0")
_MOUTH = [
    *("inner_mouth_left", *(f"inner_upper_lip_{part}" for part in _LIP_POINTS)),
    *("inner_mouth_right", *(f"inner_lower_lip_{part}" for part in _LIP_POINTS)),
]


def eyes_of(scheme: Scheme) -> list[list[int]]:
    """The indices of each eye whose lids the scheme has, the left first.

    They go from the outer corner over the upper lid to the inner, and then along the lower lid.
    """
    return _indices(scheme, _EYES)


def mouths_of(scheme: Scheme) -> list[list[int]]:
    """The same for the inner edges of the lips, from the left corner: one list, or none."""
    return _indices(scheme, [_MOUTH])


def _indices(scheme: Scheme, openings: list[list[str]]) -> list[list[int]]:
    known = (names for names in openings if set(names) <= set(scheme.names))
    return [[scheme.names.index(name) for name in names] for names in known]


def aspect_ratios(openings: Tensor) -> Tensor:
    """Of (..., P, 2) points in `eyes_of`'s order, the mean of the edges' gaps over the width."""
    upper, lower = openings.chunk(2, -2)
    lengths = (upper - lower).norm(dim=-1)
    return lengths[..., 1:].mean(-1) / lengths[..., 0].clamp_min(torch.finfo(lengths.dtype).eps)
