"""The pyramid as one graph of fixed operators, for exports in which boxes and sizes are free.

`build_pyramid` cuts each face out in Python. Here every face gets a grid of the same size, filled
from the picture's running sums, and its edge pixels repeat to the grid's end.
"""

import math

import torch
from torch import Tensor

from torch_align.geometry.boxes import box_size
from torch_align.ops.pyramid import Coverage, Pyramid, to_grey

# In box sizes: the most of a box's half length that is held. It leaves out only the ends of a box
# over twice as long as it is wide.
_HALF_LENGTH = 0.75


def portable_pyramid(images: Tensor, boxes: Tensor, cover: Coverage) -> Pyramid:
    """The pyramids of (N, 4) boxes in (N or 1, 3, H, W) images."""
    size, centres = box_size(boxes).unsqueeze(1), (boxes[:, :2] + boxes[:, 2:]) / 2
    factor = 2 ** (size * cover.finest).log2().round().clamp_min(0)
    factor, span = factor.round(), 2 ** (cover.depth - 1)
    half = ((boxes[:, 2:] - boxes[:, :2]) / 2).maximum(size / 2).minimum(_HALF_LENGTH * size)
    reach, block = half + cover.margin * size, factor * span
    limits = [torch.arange(images.shape[axis], device=boxes.device)[-1] + 1 for axis in (3, 2)]
    start = (((centres - reach) / block).floor() * block).clamp_min(0).long()
    stop = (((centres + reach) / block).ceil() * block).long().minimum(torch.stack(limits))
    start, factor = start.minimum(stop - 1).clamp_min(0), factor.long()
    stop = stop.maximum(start + 1)

    side = span * (math.ceil(2 * (_HALF_LENGTH + cover.margin) * 2**0.5 / cover.finest / span) + 2)
    level = _block_means(images, start, stop, factor, side)
    counts = (stop - start + factor - 1) // factor
    levels, tables, offset = [], [], 0
    faces = torch.arange(boxes.shape[0], device=boxes.device).unsqueeze(1)
    total = sum((side >> k) ** 2 for k in range(cover.depth))
    for depth in range(cover.depth):
        if depth:
            level, counts = _halved(level, counts), (counts + 1) // 2
        length = side >> depth
        sides = torch.full_like(start, length)
        tables.append(torch.cat((faces * total + offset, sides, start, factor * 2**depth), 1))
        levels.append(level.flatten(1))
        offset += length**2
    return Pyramid(torch.cat(levels, 1).flatten(), torch.stack(tables, 1), boxes)


def _block_means(images: Tensor, start: Tensor, stop: Tensor, factor: Tensor, side: int) -> Tensor:
    """(N, side, side)"""
    grey = to_grey(images)[:, 0]
    # In 64 bits, since a block's sum is a small difference of large ones.
    sums = torch.nn.functional.pad(grey, (1, 0, 1, 0)).double().cumsum(1).cumsum(2)
    ticks = torch.arange(side + 1, device=start.device)
    edges = (start[..., None] + factor[..., None] * ticks).minimum(stop[..., None])
    picture = torch.arange(start.shape[0], device=start.device).clamp_max(images.shape[0] - 1)
    rows = (picture[:, None] * sums.shape[1] + edges[:, 1]) * sums.shape[2]
    places = rows[:, :, None] + edges[:, 0, None]
    corners = sums.flatten().gather(0, places.flatten()).view_as(places)
    blocks = corners[:, 1:] - corners[:, :-1]
    blocks = (blocks[:, :, 1:] - blocks[:, :, :-1]).to(images)
    lengths = (edges[..., 1:] - edges[..., :-1]).clamp_min(1).to(images)
    last = (stop - start - 1) // factor
    means = blocks / (lengths[:, 1, :, None] * lengths[:, 0, None])
    return _picked(means, ticks[:-1].minimum(last[..., None]))


def _picked(level: Tensor, indices: Tensor) -> Tensor:
    """Each face's (N, 2, K) columns and rows of (N, S, S) pixels."""
    rows = level.gather(1, indices[:, 1, :, None].expand(-1, -1, level.shape[2]))
    return rows.gather(2, indices[:, 0, None].expand(-1, indices.shape[2], -1))


def _halved(level: Tensor, counts: Tensor) -> Tensor:
    means = torch.nn.functional.avg_pool2d(level.unsqueeze(1), 2).squeeze(1)
    ticks = torch.arange(means.shape[1], device=level.device)
    return _picked(means, ticks.minimum((counts[..., None] - 1) // 2))
