"""Resampling pictures through similarities, without aliasing."""

import math

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate

from torch_align.geometry.similarity import Similarity
from torch_align.images.borders import Border, reflected, reflected_range
from torch_align.images.picture import Picture
from torch_align.images.windows import MAX_PIXELS, FlatImages, are_taken_whole, size_of
from torch_align.tracing import is_traced

# A shrunken part is at most this much longer than its crop's diagonal.
_SLACK = 10


def warp(
    source: Tensor | Picture, back: Similarity, width: int, height: int, border: Border = "black"
) -> Tensor:
    """(N, 3, height, width) crops, of one picture or of (N or 1, C, H, W) images.

    `back` takes each crop's pixels to the picture's. The part that a crop covers is shrunk to
    about the crop's scale by a triangle filter, and then sampled.
    """
    if not len(back.axis):
        return back.axis.new_zeros(0, 3, height, width)
    if isinstance(source, Picture):  # Its pixels stay on the host until they are crops.
        own, size = (
            Similarity(*(t.cpu() for t in back)),
            torch.tensor([source.width, source.height]),
        )
    else:
        own, size = back, size_of(source)
    x, y = (torch.arange(n, device=own.axis.device, dtype=own.axis.dtype) for n in (width, height))
    grid = torch.stack(torch.meshgrid(x, y, indexing="xy"), 2)
    with torch.no_grad():
        corners = own(grid[:: max(height - 1, 1), :: max(width - 1, 1)].flatten(0, 1))
        steps = own.axis.norm(dim=1, keepdim=True)
        low, high = corners.amin(1), corners.amax(1)
        if border == "reflect":
            low, high = reflected_range(low, high, size)
        start = (low - 2 * steps - 1).floor().clamp_min(0).minimum(size - 1)
        stop = (high + 2 * steps + 2).ceil().minimum(size).maximum(start + 1)
        shrunk = ((stop - start) / steps.clamp_min(1)).round().clamp_min(1)

    def sample(parts: Tensor, rows: slice) -> Tensor:
        places = Similarity(own.axis[rows], own.shift[rows] - start[rows])(grid.flatten(0, 1))
        if border == "reflect":
            places = reflected(places + start[rows, None], size) - start[rows, None]
        if border != "black":
            sides = (stop - start)[rows, None]
            pixel = sides / shrunk[rows, None]
            # Between the centres of the part's outermost pixels.
            inside = places.maximum(pixel / 2 - 0.5).minimum(sides - pixel / 2 - 0.5)
            covered = (1 - (places - inside).abs() / pixel).relu().prod(2)
            places = places if border == "white" else inside
        gains = 2 * shrunk[rows] / (stop - start)[rows] / size_of(parts)
        places = ((places + 0.5) * gains[:, None] - 1).unflatten(1, (height, width))
        crops = grid_sample(parts, places, align_corners=False)
        if border == "white":
            crops = crops + (1 - covered).view(-1, 1, height, width)
        return crops.expand(-1, 3, -1, -1)

    # On a CPU, a face at a time is quicker than a batch.
    if isinstance(source, Tensor) and (is_traced() or not source.is_cpu):
        longest = math.ceil(math.hypot(width, height)) + _SLACK
        if (parts := _shrunk_together(source, start, stop, shrunk, longest)) is not None:
            return sample(parts, slice(None)).contiguous()
    crops = []
    for row, (*region, across, down) in enumerate(
        torch.cat((start, stop, shrunk), 1).int().tolist()
    ):
        part = _part(source, row, *region).to(grid)
        if part.shape[2:] != (down, across):
            part = interpolate(part, (down, across), mode="bilinear", antialias=True)
        crops.append(sample(part, slice(row, row + 1)))
    return torch.cat(crops).to(back.axis.device)


def _part(
    source: Tensor | Picture, row: int, left: int, top: int, right: int, bottom: int
) -> Tensor:
    if isinstance(source, Tensor):
        return source[None, row % len(source), :, top:bottom, left:right]
    return torch.tensor(source.rgb((left, top, right, bottom))).permute(2, 0, 1)[None] / 255


def _shrunk_together(
    images: Tensor, start: Tensor, stop: Tensor, shrunk: Tensor, longest: int
) -> Tensor | None:
    """What `interpolate` makes of each region, padded to one size; None if that is too large."""
    count, corners = len(start), 0 * start
    if not are_taken_whole(images):
        width, height = (stop - start).amax(0).int().tolist()
        if count * width * height > MAX_PIXELS:
            return None
        pictures = torch.arange(count, device=images.device).clamp_max(len(images) - 1)
        images, corners = (
            FlatImages.of(images).windows(pictures, start.long(), width, height),
            start,
        )

    def filters(axis: int) -> Tensor:
        first, last, length, corner = (
            t[:, axis, None, None] for t in (start, stop, shrunk, corners)
        )
        side, scale = images.shape[3 - axis], (last - first) / length
        given = torch.arange(side, device=images.device) + (corner - first + 0.5)
        made = torch.arange(min(side, longest), device=images.device)[:, None] + 0.5
        weights = (1 - (given / scale - made).abs()).relu()
        weights = weights * ((given > 0) & (given < last - first) & (made < length))
        return (weights / weights.sum(2, keepdim=True).clamp_min(1e-6))[:, None]

    return filters(1) @ images.to(start) @ filters(0).mT
