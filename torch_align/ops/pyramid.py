"""Building pyramids: by the kernels where they apply, and otherwise as one batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_align.arrays import Array
from torch_align.geometry.boxes import check_box
from torch_align.images.picture import LUMA, Picture, Region
from torch_align.ops._numba import cascade, gradients, kernels_apply
from torch_align.ops.batched_pyramid import batched_pyramid
from torch_align.ops.differentiation import gradient_kernels_apply
from torch_align.ops.levels import LEVEL_COLUMNS, Coverage, Pyramid

# (C, H, W) float tensors in [0, 1], or pictures, of any sizes.
type ImageList = Sequence[Tensor | Picture]


def check_faces(images: ImageList | Tensor, boxes: Sequence[Sequence[float]]) -> None:
    """Refuse what `build_pyramid` cannot take, naming the index."""
    check_images(images, len(boxes))
    for index, (image, box) in enumerate(zip(images, boxes, strict=True)):
        check_box(box, *_size(image), f"box {index}")


def check_images(images: ImageList | Tensor, boxes: int) -> None:
    """The part of `check_faces` that needs no values, given the count of boxes."""
    count = images.shape[0] if isinstance(images, Tensor) else len(images)
    if count != boxes:
        raise ValueError(f"got {count} images but {boxes} boxes: pass one box an image")
    for index, image in enumerate(images[:1] if isinstance(images, Tensor) else images):
        if not isinstance(image, Picture):
            if not isinstance(image, Tensor) or not image.is_floating_point():
                kind = getattr(image, "dtype", type(image).__name__)
                raise TypeError(f"image {index} must be a float tensor in [0, 1], not {kind}")
            if image.ndim != 3 or image.shape[0] not in (1, 3):
                raise ValueError(f"image {index} must be (1 or 3, H, W), not {tuple(image.shape)}")


def build_pyramid(
    images: ImageList | Tensor, boxes: Sequence[Sequence[float]], cover: Coverage
) -> Pyramid:
    """The pyramid of one box in each image. The kernels' cost depends on the boxes alone.

    Args:
        images: (C, H, W) float tensors in [0, 1], which gradients reach, or `Picture`s.
        boxes: x0, y0, x1, y1 for each image, as `check_faces` allows.
        cover: The margin and the resolutions to hold.
    """
    corners = np.array(boxes, np.float32).reshape(-1, 4)
    batches = [images] if isinstance(images, Tensor) else images
    tensors = [each for each in batches if isinstance(each, Tensor)]
    if not len(corners) or kernels_apply(*tensors):
        return _filled(images, corners, cover)
    if isinstance(images, Tensor) and gradient_kernels_apply(images):
        return Pyramid(*_Fill.apply(images, corners, cover))
    if len(tensors) < len(batches):
        raise TypeError(
            "with gradients, on a device or in other types, pass only tensors as images"
        )
    given = torch.from_numpy(corners).to(tensors[0].device)
    return batched_pyramid(images if isinstance(images, Tensor) else tensors, given, cover)


def _filled(images: ImageList | Tensor, corners: Array, cover: Coverage) -> Pyramid:
    images, reach = list(images), cover.for_kernel()
    regions, levels, length = [], np.empty((len(images), cover.depth, LEVEL_COLUMNS), np.int64), 0
    for image, box, table in zip(images, corners, levels, strict=True):
        region, length = cascade.lay_out(box, *_size(image), reach, length, table)
        regions.append(region)
    # Lets the sampling read past the last level's edge, where its weights are zero.
    padding = int(levels[:, -1, 1].max()) + 1 if images else 0
    out = np.empty(length + padding, np.float32)
    out[length:] = 0
    for image, region, table in zip(images, regions, levels, strict=True):
        cascade.fill_pyramid(kernel_source(as_picture(image), region), table, out)
    return Pyramid(*map(torch.from_numpy, (out, levels, corners)))


class _Fill(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
        pyramid = _filled(images, *arguments)
        context.mark_non_differentiable(*pyramid[1:])
        context.arguments = pyramid.levels.numpy(), images.shape, *arguments
        return tuple(pyramid)

    @staticmethod
    def backward(context: Any, *pulls: Tensor) -> tuple[Tensor | None, ...]:
        return _Spread.apply(pulls[0], *context.arguments), None, None


class _Spread(torch.autograd.Function):
    """`_Fill`'s backward pass. Both are linear, so each is the other's."""

    @staticmethod
    def forward(context: Any, pull: Tensor, levels: Array, shape: torch.Size, *rest: Any) -> Tensor:
        context.arguments, found = rest, np.zeros(shape, np.float32)
        luma = np.array(LUMA if shape[1] == 3 else [1], np.float32)
        gradients.pyramid(levels, luma, np.array(pull.numpy(force=True)), found)
        return torch.from_numpy(found)

    @staticmethod
    def backward(context: Any, *pulls: Tensor) -> tuple[Tensor | None, ...]:
        return _Fill.apply(pulls[0], *context.arguments)[0], None, None, None, None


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
