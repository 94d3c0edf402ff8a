"""Steadying one face's points, where NumPy's cost per call would be a fifth of a frame's time."""

import numpy as np

from torch_align.arrays import Array
from torch_align.ops._numba.compiler import kernel


@kernel
def squared_moves(shape: Array, last: Array) -> Array:
    """Each point's squared move between two (L,) complex shapes, apart from their common move."""
    common, moves = 0j, np.empty(len(shape))
    for i in range(len(shape)):
        common += (shape[i] - last[i]) / len(shape)
    for i in range(len(shape)):
        moves[i] = _square(shape[i] - last[i] - common)
    return moves


@kernel
def _square(vector: complex) -> float:
    return vector.real**2 + vector.imag**2


@kernel
def _excess(vector: complex, length: float) -> complex:
    """The part of a vector that lies past this length."""
    return vector * max(1 - length / (_square(vector) ** 0.5 + 1e-9), 0)


@kernel
def steady(smooth: Array, shape: Array, gain: float, moves: tuple, gaps: tuple) -> None:
    """Move an (L,) complex shape towards a frame's own, in place.

    Args:
        smooth: The result so far.
        shape: The frame's.
        gain: The share of a small change that is followed.
        moves: The move of the whole shape that is half followed, that of a point, and the most
            that a point may lag the others.
        gaps: The (G, 4) indices of each gap's ends and of its opening's corners, and the (G,)
            most that the gap may differ from the frame's, in widths of the opening.
    """
    (whole_move, point_move, max_lag), (ends, tolerances), common = moves, gaps, 0j
    for i in range(len(shape)):
        common += (shape[i] - smooth[i]) / len(shape)
    common_lag = common / (1 + (_square(common) / whole_move**2) ** 2)
    for i in range(len(shape)):
        own = shape[i] - smooth[i] - common
        lag = own / (1 + (_square(own) / point_move**2) ** 2)
        smooth[i] = shape[i] - (1 - gain) * (lag - _excess(lag, max_lag) + common_lag)
    for gap in range(len(ends)):
        top, bottom, left, right = ends[gap, 0], ends[gap, 1], ends[gap, 2], ends[gap, 3]
        width = _square(smooth[left] - smooth[right]) ** 0.5
        scale = width / (_square(shape[left] - shape[right]) ** 0.5 + 1e-9)
        error = smooth[top] - smooth[bottom] - scale * (shape[top] - shape[bottom])
        move = _excess(error, tolerances[gap] * width) / 2
        smooth[top] -= move
        smooth[bottom] += move
