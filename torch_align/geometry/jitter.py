"""Random changes to the shapes that a cascade starts from."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torch_align.geometry.similarity import Similarity


@dataclass(frozen=True)
class Jitter:
    """A random similarity of a shape about its centre. Each value is a standard deviation.

    Attributes:
        shift: Along each axis, in sizes of the shape.
        scale: Of the logarithm of the change in size.
        roll: In degrees.

    Examples:
        >>> Jitter(shift=0.1)(torch.rand(8, 5, 2)).shape
        torch.Size([8, 5, 2])
    """

    shift: float = 0.05
    scale: float = 0.08
    roll: float = 4.0

    def __call__(self, shapes: Tensor, noise: Tensor | None = None) -> Tensor:
        """Move each shape.

        Args:
            shapes: (B, L, 2)
            noise: (B, 4) standard normal values. By default, new ones.

        Returns:
            (B, L, 2)
        """
        noise = (torch.randn(len(shapes), 4) if noise is None else noise).to(shapes)
        centre = shapes.mean(1)
        size = (shapes.amax(1) - shapes.amin(1)).mean(1, keepdim=True)
        angle = noise[:, 0] * math.radians(self.roll)
        axis = torch.stack((angle.cos(), angle.sin()), 1) * (noise[:, 1:2] * self.scale).exp()
        move = Similarity(axis, centre + noise[:, 2:] * self.shift * size)
        return move(shapes - centre.unsqueeze(1))
