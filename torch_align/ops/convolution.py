"""A network over pixels, of convolutions, ReLU6, sums and pooling, laid out for the kernel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torch_align.arrays import Array
from torch_align.ops._numba.convolution import CHANNELS, GREY, convolve_pixels, weight_type

__all__ = ["GREY", "SPREAD", "PixelConvolutions", "Wiring", "codes_of", "rounded_filters"]

# The network's input is (pixel - GREY) / SPREAD.
SPREAD = 64
# A map's bytes: what 1 is in them, and what 0 is.
_PIXEL, _CLIPPED, _SIGNED = (SPREAD, GREY), (255 / 6, 0), (127 / 6, 128)


class Wiring(NamedTuple):
    """A layer's inputs, where 0 is the pixels and 1 is the first layer's result.

    Attributes:
        source: What it reads.
        skip: What is added to its result, unless this is 0.
        clips: Whether ReLU6 follows. If not, the result is within 6 of 0, and only a skip.
        window: Its size, stride and padding. The kernel does not check its indices, so it takes
            none from a layer's attributes, which a model file can set.
    """

    source: int
    skip: int = 0
    clips: bool = True
    window: tuple[int, int, int] = (1, 1, 0)


class PixelConvolutions:
    """A copy of a network in 8 bits. It errs by a few percent of the outputs' spread.

    Args:
        layers: Convolutions with biases, and max pools. The last is 1 by 1, to 8 channels or fewer.
        wiring: Of each layer but the last.
    """

    @torch.no_grad()
    def __init__(self, layers: Sequence[nn.Conv2d | nn.MaxPool2d], wiring: Sequence[Wiring]):
        dtype = weight_type()
        table, weights, affines, depths = [], [], [], [3]
        codes = codes_of(wiring)
        for index, (layer, wire) in enumerate(zip(layers, [*wiring, Wiring(-1)], strict=True)):
            depth, width = depths[wire.source], 0
            if isinstance(layer, nn.Conv2d):
                levels, step, bias = _quantised(layer, depth, 4 // np.dtype(dtype).itemsize)
                (unit, zero), width = codes[wire.source], len(levels)
                bias -= step / unit * zero * levels.sum((1, 2))
                skip = torch.full_like(step, bool(wire.skip) / codes[wire.skip][0])
                affine = torch.stack((step / unit, bias - skip * codes[wire.skip][1], skip))
                if index < len(wiring):
                    affine *= codes[index + 1][0]
                    affine[1] += codes[index + 1][1] + 0.5  # The kernel rounds down.
                weights.append(levels.unflatten(0, (-1, CHANNELS)).transpose(1, 2).flatten())
                affines.append(affine.view(3, -1, CHANNELS).transpose(0, 1))
            table.append((width, *wire.window, wire.source, wire.skip))
            depths.append(width or depth)
        whole: Array = torch.cat(weights).numpy().astype(dtype)
        self._arrays = np.array(table, np.intp), whole, torch.cat(affines).numpy()

    def __call__(self, pixels: Array, margin: int = 0) -> Array:
        """(B, H, W, 3) uint8, with `margin` of grey right and below, to (B, h, w, 8) floats."""
        return convolve_pixels(np.ascontiguousarray(pixels), margin, *self._arrays)


def codes_of(wiring: Sequence[Wiring]) -> list[tuple[float, int]]:
    """For the pixels and each layer's result: what 1 is in its bytes, and what 0 is."""
    return [_PIXEL, *(_CLIPPED if wire.clips else _SIGNED for wire in wiring)]


def rounded_filters(weight: Tensor) -> tuple[Tensor, Tensor]:
    """(C, ...) weights as whole numbers from -127 to 127, and each filter's (C, 1, ...) step."""
    steps = weight.abs().amax([*range(1, weight.ndim)], keepdim=True).clamp_min(1e-30) / 127
    return (weight / steps).round(), steps


def _quantised(layer: nn.Conv2d, depth: int, group: int) -> tuple[Tensor, Tensor, Tensor]:
    """(C, taps, group) whole weights over `depth` channels, with their (C,) steps and biases."""
    assert layer.bias is not None
    spare = -len(layer.weight) % CHANNELS
    rows = pad(layer.weight.permute(0, 2, 3, 1), (0, depth - layer.weight.shape[1])).flatten(2)
    rows = pad(rows, (0, -rows.shape[2] % group, 0, 0, 0, spare)).flatten(1)
    levels, steps = rounded_filters(rows)
    return levels.unflatten(1, (-1, group)), steps[:, 0], pad(layer.bias, (0, spare))
