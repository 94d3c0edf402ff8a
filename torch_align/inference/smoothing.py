"""Steadying a tracked face's points. Shapes are (L,) complex numbers, x + iy."""

import numpy as np

from torch_align.arrays import Array

# The share of a change that is followed when it is no more than noise.
_LEAST_GAIN = 0.08
# In units of the noise: the moves of the whole face, and of a point, that are half followed.
_FACE_MOVE, _POINT_MOVE = 2.5, 5.0
# In face sizes: the range of the noise, and how fast its estimate adapts.
_NOISE, _ADAPTATION = (0.0008, 0.008), 0.1


class Smoother:
    """Averages away changes that are as small as the noise, and follows larger ones at once.

    The noise is the points' usual change from frame to frame, apart from their common move.
    """

    def __init__(self) -> None:
        self._last: Array | None = None
        self._noise, self._frames = 0.0, 0

    def __call__(self, shape: Array, size: float) -> Array:
        if self._last is None:
            self._last = self._smooth = shape
            return shape
        count, change = len(shape), shape - self._last
        # The median, which a blink or a word leaves as it is.
        scatter = np.sort(abs(change - change.sum() / count))[count // 2] / size
        self._frames += 1
        self._noise += max(_ADAPTATION, 1 / self._frames) * (min(scatter, _NOISE[1]) - self._noise)
        noise, behind = size * max(self._noise, _NOISE[0]), shape - self._smooth
        common = behind.sum() / count
        own, least = behind - common, max(_LEAST_GAIN, 1 / (self._frames + 1))
        lag = common / (1 + (abs(common) / (_FACE_MOVE * noise)) ** 4)
        lag = lag + own / (1 + (abs(own) / (_POINT_MOVE * noise)) ** 4)
        self._last, self._smooth = shape, (shape - (1 - least) * lag).astype(np.complex64)
        return self._smooth
