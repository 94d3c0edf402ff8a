"""Candidate faces: rows of centre, upright sides, roll in radians, and logit."""

from collections.abc import Sequence

import cv2
import numpy as np

from torch_align.arrays import Array
from torch_align.ops._numba.candidates import (
    ASTRAY,
    ENOUGH_PIXELS,
    HEIGHT,
    LOGIT,
    ROLL,
    WIDTH,
    best_of,
    corrected,
    crop_maps,
    extents,
    proposals,
    upright_logits,
)
from torch_align.ops.convolution import GREY

__all__ = [
    "ASTRAY",
    "ENOUGH_PIXELS",
    "LOGIT",
    "ROLL",
    "best_of",
    "corrected",
    "extents",
    "upright_logits",
]

# The proposer's cells: their spacing, the first one's place, and the size that they expect.
STRIDE, FIRST_CELL, PROPOSAL_SIZE = 10, 2.0, 21.0
# A verifier's picture is this many faces across.
CONTEXT = 1.75
# A face whose logit is over this needs no further look.
SURE = 5.0
# A picture whose brightest value is under this is brightened to it.
DARK = 160


def sizes(faces: Array) -> Array:
    return np.sqrt(faces[:, WIDTH] * faces[:, HEIGHT])


def proposed(cells: Array, bar: float, level: Array, picture: Array) -> Array:
    """The picture's (N, 6) candidates over `bar`, from the proposer's cells on a level of it."""
    zoom = picture.shape[1] / level.shape[1], picture.shape[0] / level.shape[0]
    return proposals(cells, float(bar), *zoom, (STRIDE, FIRST_CELL, PROPOSAL_SIZE))


def halve(pixels: Array) -> Array:
    size = [(length + 1) // 2 for length in pixels.shape[1::-1]]
    # At a half, bilinear interpolation is the mean of four pixels.
    return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)


def upright_crops(levels: Sequence[Array], faces: Array, side: int) -> Array:
    """(N, side, side, 3) pictures with a face upright in the middle of each, from a pyramid."""
    shapes = np.array([level.shape for level in levels])
    chosen, matrices = crop_maps(faces, shapes, side, side / CONTEXT)
    crops = np.empty((len(faces), side, side, 3), np.uint8)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    for crop, level, matrix in zip(crops, chosen.tolist(), matrices, strict=True):
        cv2.warpAffine(
            levels[level], matrix, (side, side), crop, flags, cv2.BORDER_CONSTANT, (GREY,) * 3
        )
    return crops
