"""The convolutional network that each step of the face detector is."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, relu6
from torch.nn.utils import fuse_conv_bn_eval

from torch_align.arrays import Array
from torch_align.models.part import check_range
from torch_align.models.plan_cache import CopyCache
from torch_align.ops.convolution import GREY, SPREAD, PixelConvolutions, Wiring
from torch_align.ops.precision import without_autocast

type Layers = Sequence[Sequence[int]]

_MAX_SIZE, _MAX_STRIDE = 16, 256


class ConvNet(nn.ModuleList):
    """Convolutions with batch normalisation and ReLU6, then a linear head.

    Each cell gives a logit, the offset of the face's centre and the logarithms of its sides, both
    against the size that the network expects, and the cosine and sine of its roll.

    Args:
        layers: A convolution's channels, kernel size and stride. With a fourth number, a residual
            block with that many channels inside; with 0 channels, a max pool. A kernel is padded
            by half of what it exceeds its stride by, rounded up.
    """

    def __init__(self, layers: Layers) -> None:
        super().__init__()
        self.wiring: list[Wiring] = []
        channels = 3
        for width, size, stride, *inner in layers:
            last = len(self.wiring)
            check_range("a layer's channels", min((width, *inner)), 0 if last and not inner else 1)
            check_range("a layer's size", size, 1, _MAX_SIZE)
            check_range("a layer's stride", stride, 1, size)
            if inner:
                if size != 3 or stride > 2 or not last:
                    raise ValueError("a residual block has size 3, stride 1 or 2, and is not first")
                skip = last
                if stride > 1 or width != channels:
                    skip = self._add(channels, width, 1, stride, Wiring(last, clips=False))
                middle = self._add(channels, inner[0], size, stride, Wiring(last))
                self._add(inner[0], width, size, 1, Wiring(middle, skip))
            else:
                self._add(channels, width, size, stride, Wiring(last))
            channels = width or channels
        head = nn.Conv2d(channels, 7, 1)
        nn.init.normal_(head.weight, std=0.01)
        head.bias = nn.Parameter(torch.tensor([-3.0, 0, 0, 0, 0, 0.5, 0]))
        self.append(head)
        self.stride = math.prod(layer[2] for layer in layers)
        check_range("the product of a network's strides", self.stride, 1, _MAX_STRIDE)
        self._integers = CopyCache[PixelConvolutions]()

    def _add(self, channels: int, width: int, size: int, stride: int, wiring: Wiring) -> int:
        padding = max(size - stride + 1, 0) // 2
        if width:
            self.append(nn.Conv2d(channels, width, size, stride, padding, bias=False))
            self.append(nn.BatchNorm2d(width))
        else:
            self.extend((nn.MaxPool2d(size, stride, padding), nn.Identity()))
        self.wiring.append(wiring._replace(window=(size, stride, padding)))
        return len(self.wiring)

    def steps(self) -> Iterator[tuple[Any, Any, Wiring]]:
        """Each layer but the head, with its normalisation and its inputs."""
        modules = list(self)
        return zip(modules[:-1:2], modules[1::2], self.wiring, strict=True)

    def hidden_filters(self) -> list[Tensor]:
        """The weights of each convolution but the head."""
        return [layer.weight for layer, _, _ in self.steps() if isinstance(layer, nn.Conv2d)]

    def forward(self, pixels: Tensor) -> Tensor:
        """(B, H, W, 3) RGB from 0 to 255, to (B, rows, columns, 7)."""
        maps = [((pixels.to(next(self.parameters())) - GREY) / SPREAD).permute(0, 3, 1, 2)]
        for layer, norm, (source, skip, clips, _) in self.steps():
            result = norm(layer(maps[source]))
            if skip:
                result += maps[skip]
            if isinstance(layer, nn.Conv2d):
                result = relu6(result, inplace=True) if clips else result.clamp(-6, 6)
            maps.append(result)
        return self[-1](maps[-1]).permute(0, 2, 3, 1)

    def on_arrays(self) -> Callable[[Array, int], Array]:
        """`forward` in evaluation mode, for uint8 pixels with a grey margin right and below."""
        return self._integers.get(self, self._in_integers) or self._in_pytorch

    def _in_integers(self) -> PixelConvolutions:
        network: Any = copy.deepcopy(self).eval()
        layers = [
            fuse_conv_bn_eval(layer, norm) if isinstance(layer, nn.Conv2d) else layer
            for layer, norm, _ in network.steps()
        ]
        return PixelConvolutions([*layers, network[-1]], self.wiring)

    @torch.no_grad()
    def _in_pytorch(self, pixels: Array, margin: int) -> Array:
        images = torch.tensor(pixels, device=next(self.parameters()).device)
        network = copy.deepcopy(self).eval() if self.training else self
        with without_autocast(images.device):
            maps = network(pad(images, (0, 0, 0, margin, 0, margin), value=GREY))
        return maps.float().numpy(force=True)
