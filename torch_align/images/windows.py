"""Windows of one size, cut from a batch of pictures in a fixed number of operators."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from torch_align.tracing import is_traced

# Pictures of up to this many pixels cost less whole than their windows would.
_SMALL_PICTURE = 512 * 512
# Each window is as large as the largest. Past this many pixels in all, they are cut one by one.
MAX_PIXELS = 2**25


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
            # An expanded picture is kept once, unless each of its copies needs its own gradient.
            kept = images if images.stride(0) or images.requires_grad else images[:1]
            planes = torch.arange(len(kept) * channels, device=images.device) * (height * width)
            return cls(kept.flatten(), planes.view(-1, channels).expand(count, -1), sizes)
        # One picture may be in the list for each of its faces.
        distinct = [*dict.fromkeys(images)]
        starts = dict(zip(distinct, [0, *accumulate(i.numel() for i in distinct)], strict=False))
        channels = max(image.shape[0] for image in distinct)
        rows = [
            [width, height, *(starts[image] + c % own * height * width for c in range(channels))]
            for image, (own, height, width) in zip(images, (i.shape for i in images), strict=True)
        ]
        table = torch.tensor(rows, device=images[0].device)
        return cls(torch.cat([image.flatten() for image in distinct]), table[:, 2:], table[:, :2])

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
