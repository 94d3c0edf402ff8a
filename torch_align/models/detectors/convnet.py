"""The plain convolutional network that each step of the face detector is."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.utils import fuse_conv_bn_eval

from torch_align.arrays import Array
from torch_align.models.part import check_range
from torch_align.models.plan_cache import CopyCache
from torch_align.ops.convolution import GREY, SPREAD, PixelConvolutions
from torch_align.ops.precision import without_autocast

Layers: TypeAlias = Sequence[Sequence[int]]


class ConvNet(nn.Sequential):
    """Convolutions with batch normalisation and ReLU6, then a linear head.

    Each cell gives a logit, the offset of the face's centre and the logarithms of its sides, both
    against the size that the network expects, and the cosine and sine of its roll.

    Args:
        layers: The channels, kernel size and stride of each. A kernel is padded by half of what
            it exceeds its stride by, rounded up.
    """

    def __init__(self, layers: Layers) -> None:
        modules: list[nn.Module] = []
        channels = 3
        for width, size, stride in layers:
            check_range("a layer's channels", width, 1)
            check_range("a layer's stride", stride, 1, size)
            padding = (size - stride + 1) // 2
            modules.append(nn.Conv2d(channels, width, size, stride, padding, bias=False))
            modules += [nn.BatchNorm2d(width), nn.ReLU6(inplace=True)]
            channels = width
        head = nn.Conv2d(channels, 7, 1)
        nn.init.normal_(head.weight, std=0.01)
        head.bias = nn.Parameter(torch.tensor([-3.0, 0, 0, 0, 0, 0.5, 0]))
        super().__init__(*modules, head)
        self.stride = math.prod(stride for _, _, stride in layers)
        self._integers = CopyCache[PixelConvolutions]()

    def forward(self, pixels: Tensor) -> Tensor:
        """(B, H, W, 3) RGB from 0 to 255, to (B, rows, columns, 7)."""
        images = (pixels.to(self._convolutions[0].weight) - GREY) / SPREAD
        return super().forward(images.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)

    def on_arrays(self) -> Callable[[Array, int], Array]:
        """`forward` in evaluation mode, for uint8 pixels with a grey margin right and below."""
        return self._integers.get(self, self._in_integers) or self._in_pytorch

    @property
    def _convolutions(self) -> list[nn.Conv2d]:
        return cast(list[nn.Conv2d], list(self)[::3])

    def _in_integers(self) -> PixelConvolutions:
        *hidden, head = (copy.deepcopy(layer).eval() for layer in self._convolutions)
        norms: list[Any] = [copy.deepcopy(norm).eval() for norm in list(self)[1::3]]
        return PixelConvolutions([*map(fuse_conv_bn_eval, hidden, norms), head])

    @torch.no_grad()
    def _in_pytorch(self, pixels: Array, margin: int) -> Array:
        images = torch.tensor(pixels, device=self._convolutions[0].weight.device)
        network = copy.deepcopy(self).eval() if self.training else self
        with without_autocast(images.device):
            maps = network(pad(images, (0, 0, 0, margin, 0, margin), value=GREY))
        return maps.float().numpy(force=True)
