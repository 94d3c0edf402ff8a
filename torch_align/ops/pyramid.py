"""The grey pixels around each face, at the resolutions that sampling needs to avoid aliasing."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from torch_align.geometry.boxes import check_box
from torch_align.images.picture import LUMA, Picture, Region
from torch_align.ops._numba import as_arrays, cascade, kernels_apply

# (C, H, W) float tensors in [0, 1], or pictures, of any sizes.
ImageList: TypeAlias = Sequence[Tensor | Picture]


class Coverage(NamedTuple):
    """What a pyramid must hold, in box sizes.

    Attributes:
        margin: How far it reaches past the box. Beyond that, and beyond the picture, the edge
            pixels repeat.
        finest, coarsest: The range of the distances between samples.
    """

    margin: float
    finest: float
    coarsest: float

    @property
    def depth(self) -> int:
        """The count of levels."""
        return 1 + math.ceil(math.log2(self.coarsest / self.finest))


class Pyramid(NamedTuple):
    """Pyramids for a batch of faces, from pictures of any sizes, in one flat tensor.

    A level's pixel is the mean of a block of the original's, `factor` on a side. Blocks are
    counted from the picture's corner, so a level does not depend on where it was cut.

    Attributes:
        pixels: (P,) brightness in [0, 1].
        levels: (B, K, 6) int64: offset in `pixels`, width, height, left, top and factor.
        boxes: (B, 4)
    """

    pixels: Tensor
    levels: Tensor
    boxes: Tensor

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """What gradients may have to reach."""
        return (self.pixels,)

    def to(self, other: Tensor) -> "Pyramid":
        """On the device and in the float type of `other`."""
        return Pyramid(self.pixels.to(other), self.levels.to(other.device), self.boxes.to(other))

    def check_shapes(self, shapes: Tensor, landmarks: int) -> None:
        """Refuse anything but one shape a face. Kernels do not check their indices."""
        expected = (self.levels.shape[0], landmarks, 2)
        if shapes.shape != expected:
            raise ValueError(f"shapes must be {expected}, not {tuple(shapes.shape)}")

    def repeat_faces(self, times: int) -> "Pyramid":
        """Each face `times` times in a row, sharing its pixels."""
        return Pyramid(self.pixels, *(each.repeat_interleave(times, 0) for each in self[1:]))


def check_patch(window: float, samples: int) -> None:
    if not 1e-3 <= window <= 1e5:
        raise ValueError(f"window must be a number of pixels from 0.001 to 100,000, not {window}")
    if not 2 <= samples <= 1024:
        raise ValueError(f"samples must be from 2 to 1024, not {samples}")


def check_faces(images: ImageList, boxes: Sequence[Sequence[float]]) -> None:
    """Refuse what `build_pyramid` cannot take, naming the index."""
    if len(images) != len(boxes):
        raise ValueError(f"got {len(images)} images but {len(boxes)} boxes: pass one box an image")
    for index, (image, box) in enumerate(zip(images, boxes, strict=True)):
        if not isinstance(image, Picture):
            if not isinstance(image, Tensor) or not image.is_floating_point():
                kind = getattr(image, "dtype", type(image).__name__)
                raise TypeError(f"image {index} must be a float tensor in [0, 1], not {kind}")
            if image.ndim != 3 or image.shape[0] not in (1, 3):
                raise ValueError(f"image {index} must be (1 or 3, H, W), not {tuple(image.shape)}")
        check_box(box, *_size(image), f"box {index}")


def build_pyramid(
    images: ImageList | Tensor, boxes: Sequence[Sequence[float]], cover: Coverage
) -> Pyramid:
    """The pyramid of one box in each image. Its cost depends on the boxes, not on the pictures.

    Args:
        images: (C, H, W) float tensors in [0, 1], which gradients reach, or `Picture`s.
        boxes: x0, y0, x1, y1 for each image, as `check_faces` allows.
        cover: The margin and the resolutions to hold.
    """
    images, corners = list(images), np.array(boxes, np.float32).reshape(-1, 4)
    regions, levels, length = [], np.empty((len(images), cover.depth, 6), np.int64), 0
    for image, box, table in zip(images, corners, levels, strict=True):
        region, length = cascade.lay_out(box, *_size(image), cover[:2], length, table)
        regions.append(region)
    # Lets the sampling kernel read past the last level's edge, where its weights are zero.
    padding = int(levels[-1, -1, 1]) + 1 if images else 0

    tensors = [image for image in images if isinstance(image, Tensor)]
    if tensors and not kernels_apply(*tensors):
        parts = []
        for image, region, table in zip(tensors, regions, levels, strict=True):
            parts += _pooled_levels(image, region, int(table[0, 5]), len(table))
        pixels = torch.cat([*parts, parts[0].new_zeros(padding)])
        return Pyramid(pixels, torch.from_numpy(levels), torch.from_numpy(corners)).to(pixels)

    out = np.empty(length + padding, np.float32)
    out[length:] = 0
    for image, region, table in zip(images, regions, levels, strict=True):
        cascade.fill_pyramid(kernel_source(as_picture(image), region), table, out)
    return Pyramid(*map(torch.from_numpy, (out, levels, corners)))


def as_picture(image: Tensor | Picture) -> Picture:
    return image if isinstance(image, Picture) else Picture(image, check_range=False)


def kernel_source(picture: Picture, region: Region) -> tuple[Any, ...]:
    """What `cascade.fill_pyramid` reads."""
    pixels, within = picture.around(region)
    red, green, blue = (1.0, 0, 0) if pixels.shape[2] == 1 else LUMA[::-1] if picture.bgr else LUMA
    return pixels, (red / picture.white, green / picture.white, blue / picture.white), within


def _size(image: Tensor | Picture) -> tuple[int, int]:
    if isinstance(image, Picture):
        return image.width, image.height
    return image.shape[2], image.shape[1]


def to_grey(images: Tensor) -> Tensor:
    """(..., 1 or 3, H, W) to (..., 1, H, W)."""
    if images.shape[-3] == 1:
        return images
    return (images * images.new_tensor(LUMA).view(3, 1, 1)).sum(-3, keepdim=True)


def _pooled_levels(image: Tensor, region: Region, factor: int, depth: int) -> list[Tensor]:
    left, top, right, bottom = region
    level = image[:, top:bottom, left:right]
    level = to_grey(level.to(torch.promote_types(level.dtype, torch.float32)))
    parts = []
    for shrink in (factor, *[2] * (depth - 1)):
        level = avg_pool2d(level, shrink, ceil_mode=True)
        parts.append(level.flatten())
    return parts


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
    if kernels_apply(pyramid.pixels, centres, step):
        pyramid.check_shapes(centres, centres.shape[1])
        out = step.new_empty(len(centres), side, side * centres.shape[1])
        tensors = pyramid.pixels, pyramid.levels, centres, step.expand(len(centres), 2), out
        cascade.sample(*as_arrays(*(tensor.contiguous() for tensor in tensors)))
        return out.unflatten(2, (side, -1))
    too_fine = step.square().sum(-1, keepdim=True) >= 2 * pyramid.levels[:, :-1, 5].square()
    level = pyramid.levels.gather(1, too_fine.sum(1).view(-1, 1, 1).expand(-1, 1, 6))
    offset, width, height, left, top, factor = level.view(-1, 1, 1, 1, 6).unbind(-1)

    ticks = torch.arange(side, device=step.device, dtype=step.dtype) - (side - 1) / 2
    column, row = ticks.view(1, 1, -1, 1), ticks.view(1, -1, 1, 1)
    dx, dy = step.view(-1, 1, 1, 1, 2).unbind(-1)
    x, y = centres[:, None, None].unbind(-1)

    def neighbours(position: Tensor, count: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        position = ((position + 0.5) / factor - 0.5).nan_to_num()
        position = position.clamp_min(0).minimum((count - 1).to(position.dtype))
        before = position.detach().floor().long()
        return before, (before + 1).minimum(count - 1), position - before

    x0, x1, fx = neighbours(x - left + column * dx - row * dy, width)
    y0, y1, fy = neighbours(y - top + column * dy + row * dx, height)
    upper, lower = offset + y0 * width, offset + y1 * width
    index = torch.stack((upper + x0, upper + x1, lower + x0, lower + x1))
    a, b, c, d = pyramid.pixels.gather(0, index.flatten()).view_as(index)
    high, low = a + fx * (b - a), c + fx * (d - c)
    return high + fy * (low - high)
