"""Small copies of a picture, which cost what their own pixels do."""

import cv2
import numpy as np

from torch_align.arrays import Array
from torch_align.images.picture import Picture, Region


def thumbnail(
    picture: Picture, region: Region | None, size: tuple[int, int], blend: bool = False
) -> Array:
    """(H, W, 3) uint8 RGB samples of a region, or of the whole, at this width and height.

    Each is one pixel of the picture, or with `blend` the mean of four. At the region's own size,
    they may share the picture's memory.
    """
    whole = 0, 0, picture.width, picture.height
    pixels, (left, top, right, bottom) = picture.around(region or whole)
    method = cv2.INTER_LINEAR if blend else cv2.INTER_NEAREST
    pixels = pixels[top:bottom, left:right]
    if size != pixels.shape[1::-1]:
        pixels = cv2.resize(pixels, size, interpolation=method)
    pixels = pixels if pixels.dtype == np.uint8 else picture.as_bytes(pixels)
    if pixels.ndim == 2 or pixels.shape[2] == 1:
        return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if picture.bgr else pixels
