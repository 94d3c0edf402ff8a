"""What a crop shows past its picture's edge."""

from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from torch_align.images.picture import Picture, Region

type Border = Literal["black", "white", "edge", "reflect", "cut"]
BORDERS = get_args(Border.__value__)


def reflected(places: Any, side: Any) -> Any:
    """Tensors or arrays of places, folded onto a picture by mirrors at its edges."""
    return side - 0.5 - abs((places + 0.5) % (2 * side) - side)


def reflected_range(low: Tensor, high: Tensor, side: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the greatest of the `reflected` places from `low` to `high`."""

    def passes(mirror: Tensor | int) -> Tensor:
        before, after = (((end + 0.5 - mirror) / (2 * side)).floor() for end in (low, high))
        return before != after

    one, other = reflected(low, side), reflected(high, side)
    return one.minimum(other) * ~passes(0), torch.where(passes(side), side, one.maximum(other))


def cut_region(source: Picture | Tensor, region: Region, border: Border) -> Any:
    """The very pixels of a region, which may pass the edge. They may share the source's memory.

    A picture gives an (H, W, 3) uint8 RGB array, and a (C, H, W) tensor an (H, W, C) one.
    """
    height, width = (
        (source.height, source.width) if isinstance(source, Picture) else source.shape[1:]
    )
    wanted = np.arange(region[0], region[2]), np.arange(region[1], region[3])
    x, y = (
        reflected(places, side).astype(int) if border == "reflect" else places.clip(0, side - 1)
        for places, side in zip(wanted, (width, height), strict=True)
    )
    left, top, right, bottom = int(x.min()), int(y.min()), int(x.max()) + 1, int(y.max()) + 1
    pixels: Any
    if isinstance(source, Picture):
        pixels, white = source.rgb((left, top, right, bottom)), 255
    else:
        pixels, white = source[:, top:bottom, left:right].permute(1, 2, 0), 1
    if (left, top, right, bottom) == region:
        return pixels
    pixels = pixels[y - top][:, x - left]
    if border in ("black", "white"):
        pixels[y != wanted[1]] = pixels[:, x != wanted[0]] = white * (border == "white")
    return pixels
