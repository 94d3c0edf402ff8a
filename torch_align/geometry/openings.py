"""How far the eyes are open."""

from torch import Tensor

from torch_align.geometry.schemes import Scheme

_EYE_POINTS = ("outer", "top_outer", "top_inner", "inner", "bottom_outer", "bottom_inner")


def eyes_of(scheme: Scheme) -> list[list[int]]:
    """The indices of each eye whose lids the scheme has, the left first.

    They go from the outer corner over the upper lid to the inner, and then along the lower lid.
    """
    eyes = ([f"{side}_eye_{part}" for part in _EYE_POINTS] for side in ("left", "right"))
    known = (names for names in eyes if set(names) <= set(scheme.names))
    return [[scheme.names.index(name) for name in names] for names in known]


def aspect_ratios(eyes: Tensor) -> Tensor:
    """Of (..., 6, 2) points in `eyes_of`'s order, the mean of the lid distances over the width."""
    gaps = (eyes[..., 1:3, :] - eyes[..., 4:, :]).norm(dim=-1).mean(-1)
    return gaps / (eyes[..., 0, :] - eyes[..., 3, :]).norm(dim=-1)
