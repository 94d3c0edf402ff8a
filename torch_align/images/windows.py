"""Windows of one size, cut from a batch of pictures in a fixed number of operators."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

# Pictures of up to this many pixels cost less whole than their windows would.
_SMALL_PICTURE = 512 * 512
# Each window is as large as the largest. Past this many pixels in all, they are cut one by one.
MAX_PIXELS = 2**25


def is_traced() -> bool:
    """Whether tensors' values are out of sight: in a compilation, an export or `torch.func`."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
    )


def are_taken_whole(images: Tensor) -> bool:
    """Whether (B, C, H, W) images are small, or the size of windows in them cannot be known."""
    return is_traced() or images.shape[2] * images.shape[3] <= _SMALL_PICTURE


class FlatImages(NamedTuple):
    """B pictures in one flat tensor.

    Attributes:
        pixels: (P,)
        planes: (B, C) where each channel starts. A grey picture among others repeats its own.
        sizes: (B, 2) widths and heights.
    """

    pixels: Tensor
    planes: Tensor
    sizes: Tensor

    @classmethod
    def of(cls, images: Tensor | Sequence[Tensor]) -> "FlatImages":
        """From (B, C, H, W) images, or B (C, H, W) ones on one device."""
        if isinstance(images, Tensor):
            count, channels, height, width = images.shape
            sizes = size_of(images).expand(count, 2)
            planes = torch.arange(count * channels, device=images.device).view(-1, channels)
            return cls(images.flatten(), planes * (height * width), sizes)
        # One picture may be in the list for each of its faces.
        first = [next(i for i, other in enumerate(images) if other is each) for each in images]
        kept = [image for index, image in enumerate(images) if first[index] == index]
        lengths = (image.numel() * (first[index] == index) for index, image in enumerate(images))
        starts, channels = [0, *accumulate(lengths)], max(image.shape[0] for image in images)
        rows = [
            [width, height, *(starts[index] + c % own * height * width for c in range(channels))]
            for index, (own, height, width) in zip(first, (i.shape for i in images), strict=True)
        ]
        table = torch.tensor(rows, device=images[0].device)
        return cls(torch.cat([image.flatten() for image in kept]), table[:, 2:], table[:, :2])

    def windows(self, pictures: Tensor, corners: Tensor, width: int, height: int) -> Tensor:
        """(N, C, height, width), from the (N,) pictures' (N, 2) corners on."""
        sizes = self.sizes.index_select(0, pictures)
        x, y = (
            _inside(corner + torch.arange(side, device=corner.device), size - 1)
            for corner, size, side in zip(
                corners.split(1, 1), sizes.split(1, 1), (width, height), strict=True
            )
        )
        rows = self.planes.index_select(0, pictures)[..., None] + (y * sizes[:, :1])[:, None]
        places = rows[..., None] + x[:, None, None]
        return self.pixels.gather(0, places.flatten()).view_as(places)


def size_of(images: Tensor) -> Tensor:
    """The (1, 2) width and height of (B, C, H, W) images, with no copy from the host."""
    return torch.cat(
        [images.new_full([1, 1], images.shape[a], dtype=torch.long) for a in (3, 2)], 1
    )


def _inside(places: Tensor, last: Tensor) -> Tensor:
    """Places past the last go back by whole blocks, of 1, 2, 4 and so on.

    Halving such a window, any number of times, repeats the edge just as halving its picture does.
    """
    # Below the highest bit in which a place is under the last, it is free.
    highest = (((~places & last) + 0.5).log2().floor().exp2() + 0.75).long()
    return places & (last | (highest - 1))
