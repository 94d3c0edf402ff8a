"""The grey pixels around each face, at the resolutions that sampling needs to avoid aliasing."""

import math
from typing import NamedTuple

from torch import Tensor

# The columns of a pyramid's `levels`.
LEVEL_COLUMNS = 7
_FAR = 1e9


class Coverage(NamedTuple):
    """What a pyramid must hold, in box sizes.

    Attributes:
        margin: How far it reaches past the box. Beyond that, and beyond the picture, the edge
            pixels repeat.
        finest, coarsest: The range of the distances between samples.
        gain: Multiplies those. As a tensor, it spares a device the wait for its value.
    """

    margin: float
    finest: float
    coarsest: float
    gain: float | Tensor = 1.0

    @property
    def depth(self) -> int:
        """The count of levels."""
        return 1 + math.ceil(math.log2(self.coarsest / self.finest))

    def for_kernel(self) -> tuple[float, float]:
        """The margin and the finest distance."""
        return self.margin, self.finest * float(self.gain)


class Pyramid(NamedTuple):
    """Pyramids for a batch of faces, from pictures of any sizes, in one flat tensor.

    A level's pixel is the mean of a block of the original's, `factor` on a side. Blocks are
    counted from the picture's corner, so a level does not depend on where it was cut.

    Attributes:
        pixels: (P,) brightness in [0, 1].
        levels: (B, K, 7) int64: offset in `pixels`, width, height, left, top, factor, and the
            distance in `pixels` from a row to the next.
        boxes: (B, 4)
    """

    pixels: Tensor
    levels: Tensor
    boxes: Tensor

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """What gradients may have to reach."""
        return (self.pixels,)

    def to(self, other: Tensor) -> "Pyramid":
        """On the device and in the float type of `other`."""
        return Pyramid(self.pixels.to(other), self.levels.to(other.device), self.boxes.to(other))

    def check_shapes(self, shapes: Tensor, landmarks: int) -> None:
        """Refuse anything but one shape a face. Kernels do not check their indices."""
        expected = (self.levels.shape[0], landmarks, 2)
        if shapes.shape != expected:
            raise ValueError(f"shapes must be {expected}, not {tuple(shapes.shape)}")

    def repeat_faces(self, times: int) -> "Pyramid":
        """Each face `times` times in a row, sharing its pixels."""
        return Pyramid(self.pixels, *(each.repeat_interleave(times, 0) for each in self[1:]))


def finite(places: Tensor) -> Tensor:
    """With 0 for what is NaN or out of all range, so that indices can follow from them."""
    return places.where(places.abs() < _FAR, 0)
