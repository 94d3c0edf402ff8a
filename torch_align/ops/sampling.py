"""Reading square patches from a pyramid."""

from typing import Any

import torch
from torch import Tensor

from torch_align.geometry.similarity import quarter_turn
from torch_align.ops._numba import as_arrays, cascade, gradients, kernels_apply
from torch_align.ops.differentiation import defined_gradients, gradient_kernels_apply
from torch_align.ops.levels import LEVEL_COLUMNS, Pyramid, finite


def check_patch(window: float, samples: int) -> None:
    if not 1e-3 <= window <= 1e5:
        raise ValueError(f"window must be a number of pixels from 0.001 to 100,000, not {window}")
    if not 2 <= samples <= 1024:
        raise ValueError(f"samples must be from 2 to 1024, not {samples}")


def sample_patches(pyramid: Pyramid, centres: Tensor, step: Tensor, side: int) -> Tensor:
    """Bilinear patches, from the level whose pixels are nearest in size to the step.

    Args:
        pyramid: B faces.
        centres: (B, P, 2) in the original pictures' pixels.
        step: (B, 2) the vector from one sample to the next along a patch's row.
        side: Samples along each side of a patch.

    Returns:
        (B, side, side, P)
    """
    step = step.expand(centres.shape[0], 2)
    if not gradient_kernels_apply(pyramid.pixels, centres, step):
        return _defined(pyramid.pixels, centres, step, pyramid.levels, side)
    pyramid.check_shapes(centres, centres.shape[1])
    run: Any = _sampled if kernels_apply(pyramid.pixels, centres, step) else _Sample.apply
    return run(*(t.contiguous() for t in (pyramid.pixels, centres, step, pyramid.levels)), side)


def _level_for(step: Tensor, levels: Tensor) -> Tensor:
    """(B, 1, 7)"""
    too_fine = (step * step).sum(1, keepdim=True) >= 2 * levels[:, :-1, 5].to(step) ** 2
    return levels.gather(1, too_fine.sum(1).view(-1, 1, 1).expand(-1, 1, LEVEL_COLUMNS))


def _defined(pixels: Tensor, centres: Tensor, step: Tensor, levels: Tensor, side: int) -> Tensor:
    # Each is (B, 1 or 2, rows, columns, P), with x and y along the second axis.
    level = _level_for(step, levels).view(-1, LEVEL_COLUMNS, 1, 1, 1)
    offset, stride, sizes = level[:, :1], level[:, 6:], level.to(step)
    last, corner, factor = sizes[:, 1:3] - 1, sizes[:, 3:5], sizes[:, 5:6]
    ticks = torch.arange(side, device=step.device, dtype=step.dtype) - (side - 1) / 2
    along, down = (each.view(-1, 2, 1, 1, 1) for each in (step, quarter_turn(step)))
    grid = finite(along * ticks.view(-1, 1) + down * ticks.view(-1, 1, 1)) / factor
    middles = (finite(centres).mT[:, :, None, None] - corner + 0.5) / factor - 0.5
    places = (middles + grid).relu().minimum(last)
    before = places.detach().floor()
    whole, shares = before.long(), places - before
    left = torch.cat((offset, offset + stride), 1)
    index = whole[:, 1:] * stride + whole[:, :1] + torch.cat((left, left + 1), 1)
    values = pixels.gather(0, index.flatten()).view_as(index)
    for axis, half in enumerate((2, 1)):
        near = values[:, :half]
        values = near + shares[:, axis : axis + 1] * (values[:, half:] - near)
    return values.squeeze(1)


def _sampled(pixels: Tensor, centres: Tensor, step: Tensor, levels: Tensor, side: int) -> Tensor:
    out = step.new_empty(len(centres), side, side, centres.shape[1])
    cascade.sample(*as_arrays(pixels, levels, centres, step, out.flatten(2)))
    return out


class _Sample(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *arguments: Any) -> Tensor:
        context.save_for_backward(*arguments[:4])
        return _sampled(*arguments)

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        (pixels, centres, step, levels), [pull] = context.saved_tensors, outer
        if torch.is_grad_enabled():
            arguments = pixels, centres, step, levels, pull.shape[1]
            return defined_gradients(_defined, arguments, context.needs_input_grad, pull)
        wanted = pixels if context.needs_input_grad[0] else pixels[:0], centres, step
        found = tuple(map(torch.zeros_like, wanted))
        level = _level_for(step, levels)[:, 0]
        gradients.sample(*as_arrays(pixels, level, centres, step, pull.contiguous(), *found))
        return found[0] if len(found[0]) else None, *found[1:], None, None
