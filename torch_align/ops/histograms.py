"""Histograms of oriented gradients, with soft cells and soft orientations."""

import math
from typing import Any

import torch
from torch import Tensor

from torch_align.ops._numba import as_arrays, cascade, gradients, kernels_apply
from torch_align.ops.differentiation import defined_gradients, gradient_kernels_apply
from torch_align.ops.precision import without_autocast

# Added to every bin: it keeps the square root's gradient finite on a flat patch, and stops
# gradients of about a grey level from being scaled up as if they were structure.
HISTOGRAM_FLOOR = 2e-4


def check_hog(cells: int, samples: int, orientations: int) -> None:
    if not 3 <= samples <= 64:
        raise ValueError(f"samples must be from 3 to 64, not {samples}")
    if not 1 <= cells <= samples - 2:
        raise ValueError(
            f"cells must be from 1 to samples - 2, which is {samples - 2}, not {cells}"
        )
    if not 4 <= orientations <= 36:
        raise ValueError(f"orientations must be from 4 to 36, not {orientations}")


def cell_pooling(cells: int, length: int) -> Tensor:
    """(cells, length) tent weights that share each gradient between the two nearest cells."""
    position = (torch.arange(length, dtype=torch.float64) + 0.5) * cells / length - 0.5
    tents = (1 - (position - torch.arange(cells).unsqueeze(1)).abs()).clamp_min(0)
    return (tents * cells / length).float()


def orientation_bins(orientations: int) -> Tensor:
    """(orientations, 4): two linear forms a bin, the smaller of which is a gradient's vote.

    This splits a gradient between the two directions on either side of it by the parallelogram
    rule, which needs neither an arc tangent nor a length.
    """
    gap = 2 * math.pi / orientations
    angle = torch.arange(orientations, dtype=torch.float64) * gap
    before, after = angle - gap, angle + gap
    forms = torch.stack((-before.sin(), before.cos(), after.sin(), -after.cos()), 1)
    return (forms / math.sin(gap)).float()


def histograms(patches: Tensor, pooling: Tensor, bins: Tensor) -> Tensor:
    """The square root of each patch's L1-normalised histogram.

    Args:
        patches: (B, S, S, P)
        pooling: (cells, S - 2) from `cell_pooling`.
        bins: (orientations, 4) from `orientation_bins`.

    Returns:
        (B, orientations, cells, cells, P)
    """
    if kernels_apply(patches, pooling):
        return _described(patches, pooling, bins)[0]
    if gradient_kernels_apply(patches, pooling) and kernels_apply(pooling, bins):
        return _Histograms.apply(patches, pooling, bins)
    return _defined(patches, pooling, bins)


def _defined(patches: Tensor, pooling: Tensor, bins: Tensor) -> Tensor:
    gx = patches[:, 1:-1, 2:] - patches[:, 1:-1, :-2]
    gy = patches[:, 2:, 1:-1] - patches[:, :-2, 1:-1]
    inner, slopes = pooling.shape[1], torch.stack((gx, gy), 1).flatten(2)
    with without_autocast(patches.device):
        one, other = bins[:, :2] @ slopes, bins[:, 2:] @ slopes
        votes = one.minimum(other).relu().unflatten(2, (inner, -1))
        pooled = pooling @ (pooling @ votes).unflatten(3, (inner, -1)) + HISTOGRAM_FLOOR
    return (pooled / pooled.sum((1, 2, 3), keepdim=True)).sqrt()


def _described(patches: Tensor, pooling: Tensor, bins: Tensor) -> tuple[Tensor, Tensor]:
    """The histograms, and the (B, P) scales that normalised them."""
    out = patches.new_empty(len(patches), len(bins), *[len(pooling)] * 2, patches.shape[3])
    scales = patches.new_empty(len(patches), patches.shape[3])
    given = as_arrays(patches.flatten(2).contiguous(), pooling, bins)
    cascade.describe_patches(*given, HISTOGRAM_FLOOR, *as_arrays(out.flatten(1), scales))
    return out, scales


class _Histograms(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *arguments: Tensor) -> Tensor:
        out, scales = _described(*arguments)
        context.save_for_backward(*arguments, out, scales)
        return out

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        (patches, *tables, out, scales), [pull] = context.saved_tensors, outer
        if torch.is_grad_enabled():
            return defined_gradients(_defined, (patches, *tables), context.needs_input_grad, pull)
        found = patches.new_zeros(patches.shape)
        tensors = patches.flatten(2), *tables, out.flatten(1, 3), scales, pull.flatten(1, 3)
        gradients.histograms(*as_arrays(*(t.contiguous() for t in tensors), found.flatten(2)))
        return found, None, None
