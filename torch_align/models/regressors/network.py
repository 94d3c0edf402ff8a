"""A small network over HOG features, whose last linear layer is R."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from torch_align.models.features.base import Features
from torch_align.models.features.hog import HOG
from torch_align.models.part import check_range, module_list
from torch_align.models.registry import register
from torch_align.models.regressors.base import Regressor
from torch_align.models.regressors.linear import Linear
from torch_align.ops import as_arrays
from torch_align.ops.plans import KernelArguments, regressor_arguments

# Bring the histograms and the shape's offsets to about zero mean and unit spread. The first two
# are in units of a flat patch's value.
TEXTURE_MEAN, TEXTURE_SPREAD, OFFSET_SPREAD = 0.85, 0.5, 0.2


@register
class CellConvolution(nn.Module):
    """A convolution over each point's cells, without padding, and a ReLU.

    Args:
        channels: The channels that it gives.
        kernel: Its side in cells; by default all that are left.
        shared: Use the same filters at every point. Each point has its own bias either way.

    Attributes:
        weight: (channels, input channels * kernel * kernel, points or 1)
        bias: (channels, points)
    """

    def __init__(self, channels: int, kernel: int | None = None, shared: bool = False) -> None:
        super().__init__()
        check_range("channels", channels, 1)
        check_range("kernel", 1 if kernel is None else kernel, 1)
        self.channels, self.kernel, self.shared = channels, kernel, shared

    def build(self, inputs: int, cells: int, points: int) -> int:
        """Join a network. Returns the side of the output in cells."""
        if hasattr(self, "weight"):
            raise ValueError("this convolution is already in a network: give it a new one")
        self.cells, self.side = cells, self.kernel or cells
        if self.side > cells:
            raise ValueError(f"a kernel of {self.side} does not fit in {cells} cells")
        taps = inputs * self.side**2
        weight = torch.randn(self.channels, taps, 1 if self.shared else points)
        self.weight = nn.Parameter(weight / math.sqrt(taps))
        self.bias = nn.Parameter(torch.zeros(self.channels, points))
        return cells - self.side + 1

    def forward(self, cells: Tensor) -> Tensor:
        """(P, B, C, H, W) to (P, B, channels, H - kernel + 1, W - kernel + 1)."""
        if self.side == self.cells:
            windows = cells.flatten(2)[:, :, None, None]
        else:
            windows = cells.unfold(3, self.side, 1).unfold(4, self.side, 1).movedim(2, 4).flatten(4)
        weight, rows = self.weight.permute(2, 1, 0), windows.flatten(1, 3)
        out = rows @ (weight[0] if self.shared else weight.contiguous())
        out = (out + self.bias.T.unsqueeze(1).to(out.dtype)).relu()
        return out.unflatten(1, windows.shape[1:4]).movedim(4, 2)


class Hidden(nn.Module):
    """A dense layer and a ReLU.

    Attributes:
        weight: (inputs, outputs), so that the kernel need not read the row of an input that is 0.
        bias: (outputs,)
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(inputs, outputs) / math.sqrt(2 * inputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, values: Tensor) -> Tensor:
        return torch.addmm(self.bias, values, self.weight).relu()


@register
class Network(Regressor):
    """Convolutions over each point's HOG cells, hidden layers over all points, then R.

    The shape's offsets join at the first hidden layer. With no layers, it is a linear regressor.

    Args:
        convolutions: Each a `CellConvolution`, or the channels of one with default settings.
        hidden: The widths of the hidden layers.
        dropout: In training, the share of points whose convolutions are dropped.
        outputs: How many values it gives; by default a step for each point.

    Attributes:
        output: R.
        memory: Statistics of the features that it has learned from, for updates.

    Examples:
        >>> from torch_align import Cascade, Stage
        >>> network = Network([CellConvolution(24, kernel=2, shared=True), 12], hidden=[128])
        >>> cascade = Cascade("five", [Stage(HOG(window=150), network)])
        >>> network.output.weight.shape
        torch.Size([10, 128])
    """

    def __init__(
        self,
        convolutions: Sequence[int | CellConvolution] = (16,),
        hidden: Sequence[int] = (256,),
        dropout: float = 0.0,
        outputs: int | None = None,
    ) -> None:
        super().__init__()
        check_range("each of hidden", min(hidden, default=1), 1)
        check_range("dropout", dropout, 0, 0.99)
        self.widths, self.dropout, self.outputs = list(hidden), dropout, outputs
        layers = [CellConvolution(c) if isinstance(c, int) else c for c in convolutions]
        self.convolutions = module_list(layers)
        self.hidden = module_list(list[Hidden]())
        self.output = Linear()

    def build(self, features: Features) -> None:
        if not isinstance(features, HOG):
            raise TypeError(f"a Network reads HOG features, not {type(features).__name__}")
        channels, cells, points = features.orientations, features.cells, len(features.anchors)
        self.grid = (channels, cells, cells, points)
        self.texture_gain = math.sqrt(channels * cells**2) / TEXTURE_SPREAD
        for layer in self.convolutions:
            channels, cells = layer.channels, layer.build(channels, cells, points)
        inputs = channels * cells**2 * points + 2 * features.landmarks
        sides = [inputs, *self.widths]
        self.hidden = module_list([Hidden(*pair) for pair in pairwise(sides)])
        self.output.allocate(sides[-1], self.outputs or 2 * features.landmarks)

    def embed(self, features: Tensor) -> Tensor:
        """(B, D) features to the inputs of R."""
        length = math.prod(self.grid)
        cells = features[:, :length].unflatten(1, self.grid).movedim(4, 0)
        cells = cells.clone(memory_format=torch.contiguous_format)
        cells = cells.mul_(self.texture_gain).sub_(TEXTURE_MEAN / TEXTURE_SPREAD)
        for layer in self.convolutions:
            cells = layer(cells)
        if self.training and self.dropout:
            kept = nn.functional.dropout(cells.new_ones(*cells.shape[:2], 1, 1, 1), self.dropout)
            cells = cells * kept
        offsets = (features[:, length:] / OFFSET_SPREAD).to(cells.dtype)
        values = torch.cat((cells.movedim(0, 4).flatten(1), offsets), 1)
        for dense in self.hidden:
            values = dense(values)
        return values

    def forward(self, features: Tensor) -> Tensor:
        """(B, D) to (B, 2 L)."""
        return self.output(self.embed(features))

    @property
    def output_layer(self) -> Linear:
        return self.output

    def kernel_arguments(self) -> KernelArguments | None:
        if self.training and self.dropout:
            return None
        return regressor_arguments(
            (self.output.weight, self.output.basis, self.output.bias),
            (self.texture_gain, -TEXTURE_MEAN / TEXTURE_SPREAD, 1 / OFFSET_SPREAD),
            [(*as_arrays(c.weight, c.bias), c.cells, c.side) for c in self.convolutions],
            [as_arrays(layer.weight, layer.bias) for layer in self.hidden],
        )
