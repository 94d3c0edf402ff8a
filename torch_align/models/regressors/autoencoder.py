"""The regressor of CFAN: Zhang et al., "Coarse-to-fine auto-encoder networks", 2014."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, mse_loss

from torch_align.models.features.base import Features
from torch_align.models.features.hog import HOG
from torch_align.models.features.patches import Crop
from torch_align.models.part import check_range
from torch_align.models.registry import register
from torch_align.models.regressors.base import Regressor
from torch_align.models.regressors.linear import Linear
from torch_align.models.regressors.network import TEXTURE_MEAN, TEXTURE_SPREAD

# In pretraining, the share of a layer's inputs that it must do without.
_CORRUPTION = 0.2


class Encoder(nn.Linear):
    """A sigmoid layer, centred on zero, and what its decoder adds to the same weights."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.decoder_gain = nn.Parameter(torch.ones(()))
        self.decoder_bias = nn.Parameter(torch.zeros(inputs))

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).tanh()

    def decode(self, codes: Tensor) -> Tensor:
        return self.decoder_gain * (codes @ self.weight) + self.decoder_bias


@register
class AutoEncoder(Regressor):
    """Stacked encoders and then R: the global network over a `Crop`, or a local one over `HOG`.

    A `Phase` with `pretrain` teaches one layer to reconstruct its input.

    Args:
        hidden: The widths of the layers.
    """

    updatable = False

    def __init__(self, hidden: Sequence[int] = (400, 200, 100)) -> None:
        super().__init__()
        check_range("each of hidden", min(hidden, default=0), 1)
        self.widths, self.output = list(hidden), Linear()

    def build(self, features: Features) -> None:
        if not isinstance(features, Crop | HOG):
            raise TypeError(f"an AutoEncoder reads a Crop or HOG, not {type(features).__name__}")
        self.inputs, self.gain, self.shift = features.length - 2 * features.landmarks, 1.0, 0.0
        if isinstance(features, HOG):
            self.gain = features.cells * features.orientations**0.5 / TEXTURE_SPREAD
            self.shift = TEXTURE_MEAN / TEXTURE_SPREAD
        self.layers = nn.Sequential(*(Encoder(*io) for io in pairwise([self.inputs, *self.widths])))
        self.output.allocate(self.widths[-1], 2 * features.landmarks)

    @property
    def output_layer(self) -> Linear:
        return self.output

    def _texture(self, features: Tensor) -> Tensor:
        return features[:, : self.inputs] * self.gain - self.shift

    def forward(self, features: Tensor) -> Tensor:
        """(B, D) to (B, 2 L)."""
        return self.output(self.layers(self._texture(features)))

    def reconstruction_error(self, features: Tensor, depth: int) -> Tensor:
        """How badly the layer at `depth`, from 1, restores its input from a part of it."""
        with torch.no_grad():
            values = self.layers[: depth - 1](self._texture(features))
        layer = self.layers[depth - 1]
        assert isinstance(layer, Encoder)
        return mse_loss(layer.decode(layer(dropout(values, _CORRUPTION))).float(), values.float())
