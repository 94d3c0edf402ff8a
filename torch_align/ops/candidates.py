"""Candidate faces: rows of centre, upright sides, roll in radians, and logits, the latest first."""

from collections.abc import Sequence

import cv2
import numpy as np

from torch_align.arrays import Array
from torch_align.ops._numba.candidates import (
    HEIGHT,
    LOGIT,
    ROLL,
    WIDTH,
    corrected,
    crop_maps,
    extents,
    proposals,
    unsuppressed,
)
from torch_align.ops.convolution import GREY

__all__ = ["LOGIT", "ROLL", "corrected", "extents"]

# The proposer's cells: their spacing, the first one's place, and the size that they expect.
STRIDE, FIRST_CELL, PROPOSAL_SIZE = 8, 1.5, 17.0
# A verifier's picture is this many faces across.
CONTEXT = 2.0
# Most faces are upright. One that lies on its side or hangs needs a logit this much higher.
ASTRAY = 1.0
# A picture whose brightest value is under this is brightened to it.
DARK = 160


def sizes(faces: Array) -> Array:
    return np.sqrt(faces[:, WIDTH] * faces[:, HEIGHT])


def proposed(cells: Array, bar: float, level: Array, picture: Array) -> Array:
    """The picture's (N, 6) candidates over `bar`, from the proposer's cells on a level of it."""
    zoom = picture.shape[1] / level.shape[1], picture.shape[0] / level.shape[0]
    return proposals(cells, float(bar), *zoom, (STRIDE, FIRST_CELL, PROPOSAL_SIZE))


def best_of(faces: Array, bar: float, overlap: float, inside: float = 2.0) -> Array:
    """Best first, the faces over `bar` that `unsuppressed` keeps."""
    logits = faces[:, LOGIT]
    order = (-logits).argsort(kind="stable")[: np.count_nonzero(logits > bar)]
    return faces[unsuppressed(faces, order, overlap, inside)]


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
