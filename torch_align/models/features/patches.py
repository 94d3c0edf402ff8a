"""Features that are the pixels themselves: the whole face, or a patch at each point."""

import torch
from torch import Tensor

from torch_align.geometry.similarity import inverse_axis
from torch_align.models.features.base import Features
from torch_align.models.registry import register
from torch_align.ops import Pyramid, sample_patches
from torch_align.ops.sampling import check_patch

# Stops the noise of a flat patch from being scaled up.
_MIN_CONTRAST = 0.02


def standardised(pixels: Tensor) -> Tensor:
    """(B, K, ...) values with a mean of 0 and a spread of about 1 along their second axis."""
    pixels = pixels - pixels.mean(1, keepdim=True)
    return pixels * (pixels.square().mean(1, keepdim=True) + _MIN_CONTRAST**2).rsqrt()


@register
class Crop(Features):
    """The whole face, upright, read from the original picture through the FPT.

    The feature vector is the standardised pixels, followed by the shape in the crop's pixels.

    Args:
        window: The crop's side, in reference-face pixels.
        samples: Its side in pixels.
    """

    def __init__(self, window: float = 490.0, samples: int = 112) -> None:
        super().__init__(window, samples)

    def build(self, landmarks: int, reference_size: float) -> None:
        self.length = self.samples**2 + 2 * landmarks

    def forward(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor) -> Tensor:
        project = self.frame(pyramid, shapes, reference)
        back, middle = project.inverse(), (reference.amin(0) + reference.amax(0))[None] / 2
        pixels = sample_patches(pyramid, back(middle), back.axis * self.step, self.samples)
        places = (project(shapes) - middle) / self.step + (self.samples - 1) / 2
        return torch.cat((standardised(pixels.flatten(1)), places.flatten(1)), 1)


@register
class Patches(Features):
    """Standardised patches around each point, flattened from (size, point, row, column).

    Args:
        windows: The sides of the patches at each point, in reference-face pixels.
        samples: Their side in pixels.
    """

    def __init__(self, windows: list[float], samples: int = 15) -> None:
        super().__init__(min(windows, default=0), samples)
        check_patch(max(windows), samples)
        self.windows = list(windows)

    def build(self, landmarks: int, reference_size: float) -> None:
        self.length = len(self.windows) * landmarks * self.samples**2

    def forward(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor) -> Tensor:
        axis = inverse_axis(self.frame(pyramid, shapes, reference).axis) / self.samples
        patches = [sample_patches(pyramid, shapes, axis * w, self.samples) for w in self.windows]
        return standardised(torch.cat(patches, 3).flatten(1, 2)).mT.flatten(1)
