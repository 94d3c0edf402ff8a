"""A stage for accuracy before speed: a ResNet looks at the whole face, and its cells vote."""

from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from torch_align.models.features.base import Features
from torch_align.models.features.patches import Crop
from torch_align.models.part import channels_last, check_range
from torch_align.models.registry import register
from torch_align.models.regressors.base import Regressor
from torch_align.ops import kernels_apply

_STRIDE = 8
# In cells: how far from a point's current place its voters are.
_REACH = 1.5


def count_votes(maps: Tensor, places: Tensor, reach: float, training: bool) -> Tensor:
    """The (B, L, 2) moves that the cells within about `reach` of (B, L, 2) places vote for.

    (B, 3 L, S, S) maps hold each cell's say, and its way across and down to each point. All
    lengths are in cells.
    """
    logits, across, down = maps.contiguous().chunk(3, 1)
    x, y = places[..., None, None].unbind(2)
    ticks = torch.arange(maps.shape[2], device=maps.device, dtype=maps.dtype)
    to_x, to_y = ticks - x, ticks.unsqueeze(1) - y
    logits = logits - to_x.square() / (2 * reach**2) - to_y.square() / (2 * reach**2)
    if training:  # Gumbel noise picks voters at random, so that each must be right.
        logits = logits - (-torch.rand_like(logits).clamp_min(1e-9).log() + 1e-9).log()
    shares = logits.flatten(2).softmax(2).view_as(logits)
    votes = [(shares * (to + vote)).sum((2, 3)) for to, vote in ((to_x, across), (to_y, down))]
    return torch.stack(votes, 2)


class _Convolution(nn.Conv2d):
    """For one small picture, PyTorch would pick its own convolution, at half of oneDNN's speed."""

    def forward(self, input: Tensor) -> Tensor:
        if (
            kernels_apply(input, self.weight)
            and torch.backends.mkldnn.is_available()
            and not torch.is_autocast_enabled("cpu")
        ):
            layout: Any = (self.padding, self.stride, self.dilation, self.groups)
            return torch.mkldnn_convolution(input, self.weight, self.bias, *layout)
        return super().forward(input)


@register
class VotingResNet(Regressor):
    """ResNet-18's first three blocks over a `Crop`. The cells near each point vote on its place.

    Args:
        width: The channels of the layer that votes.
        trust: Outside training, the share of the step that is taken. Under 1, the result is a
            mean of this network's and the earlier stages', whose errors partly cancel.
    """

    updatable = False

    def __init__(self, width: int = 96, trust: float = 1.0) -> None:
        from torchvision.models import resnet18  # Slow to import, and few models need it.

        super().__init__()
        check_range("width", width, 1)
        check_range("trust", trust, 1e-3, 1)
        self.width, self.trust = width, trust
        self.trunk = resnet18()
        self.trunk.conv1 = nn.Conv2d(1, 64, 7, 2, 3, bias=False)
        del self.trunk.layer4, self.trunk.fc
        self.coarse, self.fine = nn.Conv2d(256, width, 1), nn.Conv2d(128, width, 1)
        mix = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.mix = nn.Sequential(nn.ReLU(), mix, nn.BatchNorm2d(width), nn.ReLU(inplace=True))

    def build(self, features: Features) -> None:
        if not isinstance(features, Crop):
            raise TypeError(f"a VotingResNet reads a Crop, not {type(features).__name__}")
        if features.samples % 16 or features.samples < 32:
            raise ValueError(
                f"a VotingResNet needs a multiple of 16 samples from 32, not {features.samples}"
            )
        self.samples, self.step = features.samples, features.step
        self.votes = nn.Conv2d(self.width, 3 * features.landmarks, 1)
        nn.init.normal_(self.votes.weight, std=0.01)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                module.__class__ = _Convolution
        channels_last(self)

    def load_pretrained(self, path: str) -> None:
        """Start from an RGB ResNet-18's weights, named as torchvision and timm name them."""
        wanted, weights = self.trunk.state_dict(), safetensors.torch.load_file(path)
        for name, tensor in wanted.items():
            if tensor.ndim and name not in weights:
                raise ValueError(f"pretrained: {path} is not a ResNet-18: it has no {name}")
        grey = {"conv1.weight": weights["conv1.weight"].sum(1, keepdim=True)}
        self.trunk.load_state_dict({k: weights.get(k, v) for k, v in wanted.items()} | grey)
        # Edge filters need no training, and theirs would take a tenth of the time.
        self.trunk.conv1.requires_grad_(False)
        self.trunk.bn1.requires_grad_(False)

    def forward(self, features: Tensor) -> Tensor:
        """(B, D) to (B, 2 L)."""
        trunk, area = self.trunk, self.samples**2
        pixels = features[:, :area].unflatten(1, (self.samples, self.samples, 1)).movedim(3, 1)
        fine = trunk.layer2(trunk.layer1(trunk.maxpool(trunk.bn1(trunk.conv1(pixels))).relu()))
        coarse = interpolate(self.coarse(trunk.layer3(fine)), scale_factor=2, mode="bilinear")
        maps = self.votes(self.mix(coarse + self.fine(fine))).to(features.dtype)
        places = features[:, area:].unflatten(1, (-1, 2)) / _STRIDE
        gain = _STRIDE * self.step * (1 if self.training else self.trust)
        return gain * count_votes(maps, places, _REACH, self.training).flatten(1)
