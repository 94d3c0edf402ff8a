"""What `predict` returns."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Faces:
    """The N faces of one picture. `len` gives N.

    Attributes:
        points: (N, L, 2) float32 (x, y), with the origin at the centre of the top-left pixel.
        boxes: (N, 4) x0, y0, x1, y1.
        scores: (N,) in [0, 1]: the detector's confidence, or 1 for a box that was given.
        visible: (N, L) bool: whether the point is inside the picture.
    """

    points: Tensor
    boxes: Tensor
    scores: Tensor
    visible: Tensor

    def __len__(self) -> int:
        return self.points.shape[0]
