"""Steadying a tracked face's points. Shapes are (L,) complex numbers, x + iy."""

from functools import cache

import numpy as np

from torch_align.arrays import Array
from torch_align.geometry.schemes import Scheme
from torch_align.ops.smoothing import squared_moves, steady

# The share of a change that is followed when it is no more than noise.
_MIN_GAIN = 0.08
# In units of the noise: the moves of the whole face, and of a point, that are half followed.
_FACE_MOVE, _POINT_MOVE = 2.5, 5.0
# In face sizes: the range of the noise, and how fast its estimate adapts.
_NOISE, _ADAPTATION = (0.0008, 0.008), 0.1
# For each opening: how the names of its corners and of the points along its two edges start, and
# how far smoothing may change a gap between the edges, in widths of the opening.
_OPENINGS = (
    ("left_eye_outer", "left_eye_inner", "left_eye_top", "left_eye_bottom", 0.015),
    ("right_eye_outer", "right_eye_inner", "right_eye_top", "right_eye_bottom", 0.015),
    ("mouth_left", "mouth_right", "upper_lip", "lower_lip", 0.01),
    ("inner_mouth_left", "inner_mouth_right", "inner_upper_lip", "inner_lower_lip", 0.01),
)
# Where the names tell of no opening, any points may be lids. Each then stays within this share of
# the face's size of its own place, if there are more than centres and corners.
_MAX_LAG, _MAX_SPARSE_POINTS = 0.002, 7


class Smoother:
    """Averages away changes that are as small as the noise, and follows larger ones at once.

    The noise is the points' usual change from frame to frame, apart from their common move. A
    blink can be smaller than that, so the gaps between lids and between lips are then held close
    to the frame's own.

    Args:
        scheme: What the points mean. Lids and lips are known by the built-in schemes' names.
    """

    def __init__(self, scheme: Scheme) -> None:
        self._last: Array | None = None
        self._noise, self._frames, self._gaps = 0.0, 0, _gaps(scheme)
        hides_lids = len(scheme) > _MAX_SPARSE_POINTS and not len(self._gaps[0])
        self._max_lag = _MAX_LAG if hides_lids else np.inf

    def __call__(self, shape: Array, size: float) -> Array:
        """The smoothed (L,) complex64 shape, from this frame's and the face's size in pixels."""
        last, self._last = self._last, shape.copy()
        if last is None:
            self._smooth = shape.copy()
            return shape
        # The median, which a blink or a word leaves as it is.
        squares = squared_moves(shape, last)
        squares.sort()
        scatter = squares.item(len(squares) // 2) ** 0.5 / size
        self._frames += 1
        self._noise += max(_ADAPTATION, 1 / self._frames) * (min(scatter, _NOISE[1]) - self._noise)
        noise, gain = size * max(self._noise, _NOISE[0]), max(_MIN_GAIN, 1 / (self._frames + 1))
        moves = _FACE_MOVE * noise, _POINT_MOVE * noise, self._max_lag * size
        steady(self._smooth, shape, gain, moves, self._gaps)
        return self._smooth.copy()


@cache
def _gaps(scheme: Scheme) -> tuple[Array, Array]:
    """(G, 4) the indices of each gap's ends and of its opening's corners, and (G,) tolerances."""
    index = {name: number for number, name in enumerate(scheme.names)}
    ends, tolerances = [], []
    for corner, other_corner, top, bottom, tolerance in _OPENINGS:
        for name in (name for name in index if name.startswith(top)):
            names = name, name.replace(top, bottom), corner, other_corner
            if all(each in index for each in names):
                ends.append([index[each] for each in names])
                tolerances.append(tolerance)
    return np.array(ends, np.intp).reshape(-1, 4), np.array(tolerances, np.float64)
