"""Convolutions over pixels with ReLU6 between them, laid out for the kernel."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn.functional import pad

from torch_align.arrays import Array
from torch_align.ops._numba.convolution import CHANNELS, GREY, UNIT, convolve_pixels

__all__ = ["GREY", "SPREAD", "PixelConvolutions"]

# The network's input is (pixel - GREY) / SPREAD.
SPREAD = 64
_CEILING, _MAX_SHORT, _MAX_SUM = 6 * UNIT, 2**15 - 1, 2**31 - 2**26


class PixelConvolutions:
    """A copy of `nn.Conv2d`s with biases, in integers. It errs by under 1% of their outputs."""

    @torch.no_grad()
    def __init__(self, convolutions: Sequence[nn.Conv2d]) -> None:
        layers, weights, affines, depth, unit = [], [], [], 3, SPREAD
        for layer in convolutions:
            assert layer.bias is not None
            spare, size = -layer.out_channels % CHANNELS, layer.kernel_size[0]
            rows = pad(layer.weight.permute(0, 2, 3, 1), (0, depth - layer.in_channels)).flatten(2)
            rows = pad(rows, (0, size * depth % 2, 0, 0, 0, spare)).flatten(1)
            # The finest steps with which no weight, and no sum, can overflow.
            step = torch.maximum(
                rows.abs().amax(1) / _MAX_SHORT, rows.abs().sum(1) * _CEILING / _MAX_SUM
            ).clamp_min(1e-30)
            whole = (rows / step[:, None]).round().short()
            weights.append(
                whole.view(-1, CHANNELS, rows.shape[1] // 2, 2).transpose(1, 2).flatten()
            )
            is_last = layer is convolutions[-1]
            # The kernel rounds towards zero.
            bias = pad(layer.bias, (0, spare)) * UNIT + (0 if is_last else 0.5)
            limits = (-_MAX_SHORT, _MAX_SHORT) if is_last else (0, _CEILING)
            affine = torch.stack(
                (step * UNIT / unit, bias, *(torch.full_like(bias, n) for n in limits))
            )
            affines.append(affine.view(4, -1, CHANNELS).transpose(0, 1))
            depth, unit = len(rows), UNIT
            layers.append((depth, size, layer.stride[0], layer.padding[0]))
        self._arrays = (
            np.array(layers, np.intp),
            torch.cat(weights).numpy(),
            torch.cat(affines).numpy(),
        )
        self._outputs = convolutions[-1].out_channels

    def __call__(self, pixels: Array, margin: int = 0) -> Array:
        """(B, H, W, 3) uint8, with `margin` of grey right and below, to (B, h, w, C) floats."""
        pixels = np.ascontiguousarray(pixels)
        return convolve_pixels(pixels, margin, *self._arrays, self._outputs)
