"""The pyramid in PyTorch, for a whole batch in a fixed number of operators.

A window around each face is halved again and again, and the face's levels are regions of those.
They are the kernel's, but for the last block of a picture whose side the blocks do not divide.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from torch_align.geometry.boxes import box_centre, box_size
from torch_align.images.picture import LUMA
from torch_align.images.windows import MAX_PIXELS, FlatImages, are_taken_whole, is_traced, sizes_of
from torch_align.ops.levels import Coverage, Pyramid

# A face's finest level is at most this many halvings down: 20,000 pixels across, for face68.
_MAX_POWER = 7


def to_grey(images: Tensor) -> Tensor:
    """(..., 1 or 3, H, W) to (..., 1, H, W), in 32 bits or more."""
    images = images.to(torch.promote_types(images.dtype, torch.float32))
    if images.shape[-3] == 1:
        return images
    red, green, blue = images.split(1, -3)
    return (red * LUMA[0]).add(green, alpha=LUMA[1]).add(blue, alpha=LUMA[2])


def batched_pyramid(images: Tensor | Sequence[Tensor], boxes: Tensor, cover: Coverage) -> Pyramid:
    """The pyramids of (B, 4) boxes in (B, C, H, W) images, or in B (C, H, W) ones."""
    if isinstance(images, Tensor) and are_taken_whole(images):
        faces = torch.arange(boxes.shape[0], device=boxes.device)
        start, stop, powers = _regions(boxes, sizes_of(images), cover)
        stop = stop.minimum(sizes_of(images))
        return _halved(images, faces, 0 * start, start, stop, powers, boxes)
    flat = FlatImages.of(images)
    start, stop, powers = _regions(boxes, flat.sizes, cover)
    if is_traced():
        width, height = (max(image.shape[axis] for image in images) for axis in (2, 1))
    else:
        width, height = (stop - start).amax(0).minimum(flat.sizes.amax(0)).tolist()
        if len(boxes) > 1 and len(boxes) * width * height > MAX_PIXELS:
            faces_apart = zip(images, boxes, strict=True)
            return _joined([batched_pyramid(i[None], b[None], cover) for i, b in faces_apart])
    faces = torch.arange(boxes.shape[0], device=boxes.device)
    windows = flat.windows(faces, start, width, height)
    return _halved(windows, faces, start, start, stop.minimum(flat.sizes), powers, boxes)


def portable_pyramid(images: Tensor, boxes: Tensor, cover: Coverage) -> Pyramid:
    """For an export: of (N, 4) boxes in (N or 1, C, H, W) images, with windows of free sizes."""
    flat, faces = FlatImages.of(images), torch.arange(boxes.shape[0], device=boxes.device)
    size, last_picture = flat.sizes[:1], faces.new_full([], images.shape[0] - 1)
    start, stop, powers = _regions(boxes, size, cover)
    sides, counts = (stop - start).amax(0).minimum(size[0]), faces[-1:] + 1
    # A crowd's windows may hold more than their picture does. Then that is the one window.
    is_crowd = (last_picture == 0) & (counts * sides[0] * sides[1] > size[:, 0] * size[:, 1])
    count, width, height = torch.cat(
        (counts.where(~is_crowd, 1), size[0].where(is_crowd, sides))
    ).tolist()
    for length in (count, width, height):
        torch._check(length >= 1)
    corners, cut = start * ~is_crowd, torch.arange(count, device=boxes.device)
    windows = flat.windows(cut.minimum(last_picture), corners.index_select(0, cut), width, height)
    return _halved(windows, faces * ~is_crowd, corners, start, stop.minimum(size), powers, boxes)


def _regions(boxes: Tensor, sizes: Tensor, cover: Coverage) -> tuple[Tensor, Tensor, Tensor]:
    """Each face's (N, 2) start and stop, on its coarsest level's grid, and (N, K) halvings."""
    size, centres = box_size(boxes).unsqueeze(1), box_centre(boxes)
    gain = cover.gain.to(boxes) if isinstance(cover.gain, Tensor) else cover.gain
    finest = (size * (cover.finest * gain)).log2().round().nan_to_num().clamp(0, _MAX_POWER)
    block = (finest + (cover.depth - 1)).exp2().round()
    reach = (boxes[:, 2:] - boxes[:, :2]).maximum(size) / 2 + cover.margin * size
    # Within the picture whatever the boxes are, since a graph cannot refuse them.
    last = ((sizes - 1) / block).floor()
    start = ((centres - reach) / block).floor().nan_to_num().clamp_min(0).minimum(last)
    stop = ((centres + reach) / block).ceil().nan_to_num().minimum(last + 1).maximum(start + 1)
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
) -> Pyramid:
    """Each face has one of the `rows` of (M, C, H, W) windows, cut from one of (N, 2) `corners`."""
    count, levels = _MAX_POWER + powers.shape[1], [to_grey(windows)]
    while len(levels) < count:
        levels.append(avg_pool2d(levels[-1], 2, ceil_mode=True, count_include_pad=False))
    # The sampling reads past the last level's edge, where its weights are zero.
    padding = levels[0].new_zeros(windows.shape[3] + 1)
    pixels = torch.cat([*(level.flatten() for level in levels), padding])

    factors = (torch.arange(count, device=rows.device) * 1.0).exp2().round().long()[:, None]
    sides = (sizes_of(windows)[:1] + factors - 1) // factors
    areas = sides[:, :1] * sides[:, 1:]
    firsts = (areas.cumsum(0) - areas) * windows.shape[0]
    table = torch.cat((firsts, areas, sides[:, :1], factors), 1)[powers]
    first, area, stride, factor = table.split(1, 2)
    x, y = ((start - corners)[:, None] // factor).split(1, 2)
    offset = first + rows[:, None, None] * area + y * stride + x
    lengths = ((stop - start)[:, None] + factor - 1) // factor
    columns = offset, lengths, start[:, None].expand_as(lengths), factor, stride
    return Pyramid(pixels, torch.cat(columns, 2), boxes.to(pixels))


def _joined(parts: Sequence[Pyramid]) -> Pyramid:
    first = 0
    for part in parts:
        part.levels[..., 0] += first
        first += len(part.pixels)
    return Pyramid(*map(torch.cat, zip(*parts, strict=True)))
