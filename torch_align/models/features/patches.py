"""Features that are the pixels themselves: the whole face, or a patch at each point."""

from typing import Any

import torch
from torch import Tensor

from torch_align.models.features.hog import Features
from torch_align.ops import Pyramid, sample_patches

# Stops the noise of a flat patch from being scaled up.
_LEAST_CONTRAST = 0.02


def standardised(pixels: Tensor) -> Tensor:
    """(B, K, ...) values with a mean of 0 and a spread of about 1 along their second axis."""
    pixels = pixels - pixels.mean(1, keepdim=True)
    return pixels * (pixels.square().mean(1, keepdim=True) + _LEAST_CONTRAST**2).rsqrt()


def check_patch(window: float, samples: int) -> None:
    if not (1e-3 <= window <= 1e5 and 2 <= samples <= 1024):
        sizes = "a positive window, and from 2 to 1024 samples"
        raise ValueError(f"a patch needs {sizes}, not {window} and {samples}")


class Crop(Features):
    """The whole face, upright, read from the original picture through the FPT.

    The feature vector is the standardised pixels, followed by the shape in the crop's pixels.

    Args:
        window: The crop's side, in reference-face pixels.
        samples: Its side in pixels.
    """

    def __init__(self, window: float = 490.0, samples: int = 112) -> None:
        super().__init__()
        check_patch(window, samples)
        self.window, self.samples = float(window), samples

    def build(self, landmarks: int, reference_size: float) -> None:
        """Join a cascade."""
        self.landmarks, self.length = landmarks, self.samples**2 + 2 * landmarks

    def forward(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor) -> Tensor:
        """(B, L, 2) shapes and the (L, 2) reference face to (B, D) features."""
        project = self.frame(pyramid, shapes, reference)
        back, middle = project.inverse(), (reference.amin(0) + reference.amax(0))[None] / 2
        pixels = sample_patches(pyramid, back(middle), back.axis * self.step, self.samples)
        places = (project(shapes) - middle) / self.step + (self.samples - 1) / 2
        return torch.cat((standardised(pixels.flatten(1)), places.flatten(1)), 1)

    def config(self) -> dict[str, Any]:
        return {"window": self.window, "samples": self.samples}


class Patches(Features):
    """Standardised patches around each point, flattened from (size, point, row, column).

    Args:
        windows: The sides of the patches at each point, in reference-face pixels.
        samples: Their side in pixels.
    """

    def __init__(self, windows: list[float], samples: int = 15) -> None:
        super().__init__()
        for window in windows or [0]:
            check_patch(window, samples)
        self.windows, self.samples, self.window = list(windows), samples, min(windows)

    def build(self, landmarks: int, reference_size: float) -> None:
        """Join a cascade."""
        self.landmarks, self.length = landmarks, len(self.windows) * landmarks * self.samples**2

    def forward(self, pyramid: Pyramid, shapes: Tensor, reference: Tensor) -> Tensor:
        """(B, L, 2) shapes and the (L, 2) reference face to (B, D) features."""
        axis = self.frame(pyramid, shapes, reference).inverse().axis / self.samples
        patches = [sample_patches(pyramid, shapes, axis * w, self.samples) for w in self.windows]
        return standardised(torch.cat(patches, 3).flatten(1, 2)).mT.flatten(1)

    def config(self) -> dict[str, Any]:
        return {"windows": self.windows, "samples": self.samples}
