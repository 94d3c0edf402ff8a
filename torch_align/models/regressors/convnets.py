"""The regressors of DCNN: Sun et al., "Deep convolutional network cascade", 2013.

They have the paper's layers, with ReLUs and batch normalisation where it has rectified tanh units
and locally shared weights.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from torch_align.models.features.base import Features
from torch_align.models.features.patches import Crop, Patches
from torch_align.models.part import channels_last
from torch_align.models.registry import register
from torch_align.models.regressors.base import STEP_PER_WINDOW, Regressor

# Each convolution's channels and kernel. All but the last of the first level's are pooled.
_FACE_LAYERS, _POINT_LAYERS = ((20, 4), (40, 3), (60, 3), (80, 2)), ((20, 4), (40, 3))
_FACE_SIDE, _PART_HEIGHT = 39, 31


def _networks(
    layers: Sequence[tuple[int, int]], size: tuple[int, int], hidden: int, outputs: int, count: int
) -> nn.Sequential:
    """`count` networks side by side, from (B, count, H, W) to (B, count * outputs)."""
    modules: list[nn.Module] = []
    inputs = 1
    for index, (channels, kernel) in enumerate(layers):
        modules.append(
            nn.Conv2d(count * inputs, count * channels, kernel, groups=count, bias=False)
        )
        inputs, size = channels, (size[0] - kernel + 1, size[1] - kernel + 1)
        if index < 3:
            modules.append(nn.MaxPool2d(2))
            size = size[0] // 2, size[1] // 2
        modules += [nn.BatchNorm2d(count * channels), nn.ReLU(inplace=True)]
    dense = nn.Conv2d(count * inputs, count * hidden, size, groups=count)
    last = nn.Conv2d(count * hidden, count * outputs, 1, groups=count)
    nn.init.zeros_(last.weight)
    network = nn.Sequential(*modules, dense, nn.ReLU(inplace=True), last, nn.Flatten())
    return channels_last(network)


@register
class FaceNets(Regressor):
    """The first level: networks on the whole face, the eyes and nose, and the nose and mouth.

    It reads a `Crop` of 39 samples, and takes the mean of those that see each of the five points.
    """

    updatable = False

    def build(self, features: Features) -> None:
        sizes = features.samples, features.landmarks
        if not isinstance(features, Crop) or sizes != (_FACE_SIDE, 5):
            raise TypeError(f"FaceNets read a Crop of {_FACE_SIDE} samples, for five points")
        self.gain = STEP_PER_WINDOW * features.window
        self.whole = _networks(_FACE_LAYERS, (_FACE_SIDE, _FACE_SIDE), 120, 10, 1)
        self.upper = _networks(_FACE_LAYERS, (_PART_HEIGHT, _FACE_SIDE), 100, 6, 1)
        self.lower = _networks(_FACE_LAYERS, (_PART_HEIGHT, _FACE_SIDE), 100, 6, 1)

    def forward(self, features: Tensor) -> Tensor:
        """(B, D) to (B, 10)."""
        face = features[:, : _FACE_SIDE**2].unflatten(1, (1, _FACE_SIDE, _FACE_SIDE))
        whole = self.whole(face)
        upper, lower = self.upper(face[:, :, :_PART_HEIGHT]), self.lower(face[:, :, -_PART_HEIGHT:])
        eyes, mouth = (whole[:, :4] + upper[:, :4]) / 2, (whole[:, 6:] + lower[:, 2:]) / 2
        nose = (whole[:, 4:6] + upper[:, 4:] + lower[:, :2]) / 3
        return self.gain * torch.cat((eyes, nose, mouth), 1).to(features.dtype)


@register
class PointNets(Regressor):
    """A later level: a network for each of the `Patches`. A point takes the mean of its own."""

    updatable = False

    def build(self, features: Features) -> None:
        if not isinstance(features, Patches) or features.samples < 11:
            raise TypeError("PointNets read Patches of at least 11 samples")
        self.size, self.sizes_a_point = (features.samples, features.samples), len(features.windows)
        self.gain = STEP_PER_WINDOW * features.window
        count = self.sizes_a_point * features.landmarks
        self.networks = _networks(_POINT_LAYERS, self.size, 60, 2, count)

    def forward(self, features: Tensor) -> Tensor:
        """(B, D) to (B, 2 L)."""
        steps = self.networks(features.unflatten(1, (-1, *self.size))).to(features.dtype)
        return self.gain * steps.unflatten(1, (self.sizes_a_point, -1)).mean(1)
