"""The pyramid in PyTorch, for a whole batch in a fixed number of operators.

A window around each face is halved again and again, and the face's levels are regions of those.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from torch_align.geometry.boxes import box_centre, box_size
from torch_align.images.picture import LUMA
from torch_align.images.windows import MAX_PIXELS, FlatImages, are_taken_whole, size_of
from torch_align.ops._numba.cascade import MAX_POWER
from torch_align.ops.levels import Coverage, Pyramid, finite
from torch_align.tracing import is_traced


class GivenLevels(NamedTuple):
    """In place of the picture of one face, where the caller fills the levels that it is asked for.

    Attributes:
        pixels: (P,) the rows of each level in turn, and then a row and a pixel to spare.
        size: (1, 2) the picture's width and height.
    """

    pixels: Tensor
    size: Tensor

    def pyramid(self, box: Tensor, cover: Coverage) -> Pyramid:
        start, stop, powers = regions(box, self.size, cover)
        factors = (powers * 1.0).exp2().round().long().view(-1, 1)
        sides = ((stop.minimum(self.size) - start) / factors).ceil().long()
        areas = sides[:, :1] * sides[:, 1:]
        columns = areas.cumsum(0) - areas, sides, start.expand_as(sides), factors, sides[:, :1]
        return Pyramid(self.pixels, torch.cat(columns, 1)[None], box)


def to_grey(images: Tensor) -> Tensor:
    """(..., 1 or 3, H, W) to (..., 1, H, W), in 32 bits or more."""
    images = images if images.dtype == torch.float64 else images.float()
    if images.shape[-3] == 1:
        return images
    red, green, blue = (weight * images.narrow(-3, c, 1) for c, weight in enumerate(LUMA))
    return red + green + blue


def batched_pyramid(
    images: Tensor | Sequence[Tensor] | GivenLevels, boxes: Tensor, cover: Coverage
) -> Pyramid:
    """The pyramids of (N, 4) boxes in N (C, H, W) images. A trace may give one for all."""
    if isinstance(images, GivenLevels):
        return images.pyramid(boxes, cover)
    faces, count = torch.arange(boxes.shape[0], device=boxes.device), MAX_POWER + cover.depth
    if isinstance(images, Tensor) and are_taken_whole(images):
        size, rows = size_of(images), faces.clamp_max(images.shape[0] - 1)
        start, stop, powers = regions(boxes, size, cover)
        return _halved(images, rows, 0 * start, start, stop.minimum(size), powers, boxes, count)
    flat = FlatImages.of(images)
    start, stop, powers = regions(boxes, flat.sizes, cover)
    if is_traced():
        width, height = (max(image.shape[axis] for image in images) for axis in (2, 1))
    else:
        width, height = (stop - start).amax(0).minimum(flat.sizes.amax(0)).tolist()
        if len(boxes) > 1 and len(boxes) * width * height > MAX_PIXELS:
            faces_apart = zip(images, boxes, strict=True)
            return _joined([batched_pyramid(i[None], b[None], cover) for i, b in faces_apart])
    windows = flat.windows(faces, start, width, height)
    return _halved(windows, faces, start, start, stop.minimum(flat.sizes), powers, boxes, count)


def whole_pyramid(images: Tensor, finest: int, coarsest: int) -> Pyramid:
    """Of all of (B, C, H, W) images, at the factors from 2 ** finest to 2 ** coarsest."""
    rows = torch.arange(images.shape[0], device=images.device)
    stop = size_of(images).expand(images.shape[0], 2)
    powers = torch.arange(finest, coarsest + 1, device=images.device).expand(images.shape[0], -1)
    start, boxes = 0 * stop, pad(stop - 1, (2, 0))
    return _halved(images, rows, start, start, stop, powers, boxes, coarsest + 1)


def regions(boxes: Tensor, sizes: Tensor, cover: Coverage) -> tuple[Tensor, Tensor, Tensor]:
    """Each face's (N, 2) start and stop, on its coarsest level's grid, and (N, K) halvings."""
    # Within the picture whatever the boxes are, since a graph cannot refuse them.
    boxes = finite(boxes)
    size, centres = finite(box_size(boxes)).unsqueeze(1), box_centre(boxes)
    gain = cover.gain.to(boxes) if isinstance(cover.gain, Tensor) else cover.gain
    finest = (size * (cover.finest * gain)).log2().round().clamp(0, MAX_POWER)
    block = (finest + (cover.depth - 1)).exp2().round()
    reach = (boxes[:, 2:] - boxes[:, :2]).maximum(size) / 2 + cover.margin * size
    last = ((sizes - 1) / block).floor()
    start = ((centres - reach) / block).floor().clamp_min(0).minimum(last)
    stop = ((centres + reach) / block).ceil().minimum(last + 1).maximum(start + 1)
    powers = finest.long() + torch.arange(cover.depth, device=boxes.device)
    return (start * block).long(), (stop * block).long(), powers


def _halved(
    windows: Tensor,
    rows: Tensor,
    corners: Tensor,
    start: Tensor,
    stop: Tensor,
    powers: Tensor,
    boxes: Tensor,
    count: int,
) -> Pyramid:
    """Each face has one of the `rows` of (M, C, H, W) windows, cut from one of (N, 2) `corners`.

    All `powers` are under `count`.
    """
    levels = [to_grey(windows)]
    while len(levels) < count:
        levels.append(avg_pool2d(pad(levels[-1], (0, 1, 0, 1), "replicate"), 2))
    # The sampling reads past the last level's edge, where its weights are zero.
    padding = levels[0].new_zeros(windows.shape[3] + 1)
    pixels = torch.cat([*(level.flatten() for level in levels), padding])

    factors = (torch.arange(count, device=rows.device) * 1.0).exp2().round().long()[:, None]
    sides = (size_of(windows) / factors).ceil().long()
    areas = sides[:, :1] * sides[:, 1:]
    firsts = (areas.cumsum(0) - areas) * windows.shape[0]
    table = torch.cat((firsts, areas, sides[:, :1], factors), 1)[powers]
    first, area, stride, factor = (table.narrow(2, column, 1) for column in range(4))
    within = ((start - corners)[:, None] / factor).long()
    offset = first + rows[:, None, None] * area + within[..., 1:] * stride + within[..., :1]
    lengths = ((stop - start)[:, None] / factor).ceil().long()
    columns = offset, lengths, start[:, None].expand_as(lengths), factor, stride
    return Pyramid(pixels, torch.cat(columns, 2), boxes.to(pixels))


def _joined(parts: Sequence[Pyramid]) -> Pyramid:
    first = 0
    for part in parts:
        part.levels[..., 0] += first
        first += len(part.pixels)
    return Pyramid(*map(torch.cat, zip(*parts, strict=True)))
