"""Pictures as callers have them, read a region at a time and without copying the rest."""

import copy
from collections.abc import Iterable
from typing import Any, Literal

import cv2
import numpy as np
import torch
from PIL import Image

from torch_align.arrays import Array
from torch_align.images.decoding import (
    Encoded,
    Jpeg,
    check_size,
    in_memory,
    is_encoded,
    read_image,
    upright,
)

type ImageLike = Encoded | Image.Image | Array | torch.Tensor | Picture
type Channels = Literal["rgb", "bgr"]
type Region = tuple[int, int, int, int]

LUMA = (0.299, 0.587, 0.114)

_WHITE = {"u1": 255.0, "u2": 65535.0, "f2": 1.0, "f4": 1.0, "f8": 1.0}
# Resampling overshoots a little; 0-255, [-1, 1] and standardised pictures go well past this.
FLOAT_RANGE = (-0.25, 1.5)
# A 16-bit picture that stays under this holds 8 or 12 bits, or is as good as black.
_MIN_16_BIT_PEAK = 4096
# A JPEG of fewer pixels is always decoded whole: anything less would save next to nothing.
_MIN_REDUCED = 2_000_000
_LAYOUTS = "arrays are (H, W) or (H, W, C), tensors are (H, W) or (C, H, W), with C of 1, 3 or 4"


def surroundings(box: Iterable[float], margin: float, width: int, height: int) -> Region:
    """A box and `margin` times its longer side all round, as far as that is on the picture."""
    x0, y0, x1, y1 = box
    reach = margin * max(x1 - x0, y1 - y0) + 1
    left, top = max(int(x0 - reach), 0), max(int(y0 - reach), 0)
    return left, top, min(int(x1 + reach), width), min(int(y1 + reach), height)


def shareable(image: Any) -> Any:
    """The image in a form that can be read again and again, by several threads at once."""
    if isinstance(image, Image.Image):
        image.load()
    return in_memory(image).getvalue() if hasattr(image, "read") else image


class Picture:
    """A file, PIL image, array or CHW tensor behind one interface. Alpha is ignored.

    Args:
        image: A path, a file's bytes, an open file, a PIL image, an (H, W) or (H, W, C) array, or
            an (H, W) or (C, H, W) tensor.
        channels: "bgr" for OpenCV's arrays.
        check_range: Refuse floats that are not in about [0, 1], as they are read.
        lazy: Decode a large JPEG, and find any damage in it, only when its pixels are asked for.

    Attributes:
        width, height: The upright size in pixels.
        white: The pixel value of full brightness.
        bgr: Whether `region` gives blue first.
        is_jpeg: Whether it is a JPEG file's.

    Examples:
        >>> Picture(torch.ones(3, 4, 6)).rgb().shape
        (4, 6, 3)
    """

    is_jpeg = False

    def __init__(
        self,
        image: ImageLike,
        channels: Channels = "rgb",
        check_range: bool = True,
        lazy: bool = False,
    ) -> None:
        if channels not in ("rgb", "bgr"):
            raise ValueError(f"channels must be 'rgb' or 'bgr', not {channels!r}")
        self._checks_range = check_range
        self._source: Array | Image.Image | Jpeg
        if isinstance(image, np.ndarray | torch.Tensor):
            self._source = _pixel_array(image)
            self.height, self.width = self._source.shape[:2]
            self.white, self.bgr = _WHITE[self._source.dtype.str[1:]], channels == "bgr"
        elif isinstance(image, Image.Image) or is_encoded(image):
            self._source = upright(image) if isinstance(image, Image.Image) else read_image(image)
            self.width, self.height = self._source.size
            self.white, self.bgr = {"I": 65535.0, "F": 1.0}.get(self._source.mode[0], 255.0), False
            self.is_jpeg = isinstance(self._source, Jpeg)
            if not lazy or self.width * self.height < _MIN_REDUCED:
                self._decoded()
        else:
            kinds = "a path, bytes, an open file, a PIL image, an array or a tensor"
            raise TypeError(f"an image is {kinds}, not {type(image).__name__}")
        if not self.width or not self.height:
            raise ValueError(f"the image is empty: {self.width} x {self.height} pixels")
        check_size(self.width, self.height)

    @classmethod
    def of(cls, image: ImageLike, channels: Channels = "rgb", lazy: bool = False) -> "Picture":
        """A `Picture` of the image, unless it is one already."""
        return image if isinstance(image, Picture) else cls(image, channels, True, lazy)

    @property
    def is_reducible(self) -> bool:
        """Whether it is a JPEG that has not been decoded whole."""
        return isinstance(self._source, Jpeg)

    def reduced(self, limit: float) -> tuple["Picture", int]:
        """The picture up to `limit` times smaller, if that spares decoding; and how many times."""
        if not isinstance(jpeg := self._source, Jpeg) or min(limit, jpeg.max_factor) < 2:
            self._decoded()
            return self, 1
        factor = 1 << int(min(limit, jpeg.max_factor)).bit_length() - 1
        return Picture(jpeg.decode(factor)), factor

    def _decoded(self) -> Array | Image.Image:
        if isinstance(source := self._source, Jpeg):
            self._source = source = source.decode()
        return source

    def region(self, left: int, top: int, right: int, bottom: int) -> Array:
        """Contiguous (H, W, 1 or 3) uint8 or float32 pixels, from 0 to `white`."""
        if isinstance(image := self._decoded(), Image.Image):
            if (right - left, bottom - top) != image.size:
                image = image.crop((left, top, right, bottom))
            plain = image.mode in ("RGB", "L", "F") or image.mode[0] == "I"
            pixels = np.atleast_3d(np.asarray(image if plain else image.convert("RGB")))
        else:
            pixels = image[top:bottom, left:right]
        if pixels.dtype != np.uint8:
            pixels = pixels.astype(np.float32, copy=False)
        if pixels.shape[2] == 3 and pixels.strides[2] != pixels.itemsize:
            # Ten times as fast as NumPy at interleaving planes.
            pixels = cv2.merge([pixels[..., channel] for channel in range(3)])
        pixels = np.ascontiguousarray(pixels)
        if pixels.dtype != np.uint8 and self._checks_range:
            self._check_range(pixels)
        return pixels

    def around(self, region: Region) -> tuple[Array, Region]:
        """Read-only pixels, as `region` gives them, that hold the region; and where it lies."""
        source = self._decoded()
        if (
            isinstance(source, np.ndarray)
            and source.dtype == np.uint8
            and source.flags.c_contiguous
        ):
            pixels = source.view()
        else:
            pixels = self.region(*region).view()
            region = 0, 0, pixels.shape[1], pixels.shape[0]
        pixels.setflags(write=False)  # One compilation of a kernel serves read-only arrays too.
        return pixels, region

    def rgb(self, region: Region | None = None) -> Array:
        """(H, W, 3) uint8 RGB pixels. They may share the caller's memory."""
        pixels = self.region(*(region or (0, 0, self.width, self.height)))
        if pixels.dtype != np.uint8:
            pixels = self.as_bytes(pixels)
        if pixels.shape[2] == 1:
            return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if self.bgr else pixels

    def mirrored(self, region: Region) -> "Picture":
        """A region, flipped from left to right."""
        picture, pixels = copy.copy(self), self.region(*region)
        picture._source = cv2.flip(pixels, 1).reshape(pixels.shape)
        picture.height, picture.width = pixels.shape[:2]
        picture._checks_range = False
        return picture

    def as_bytes(self, pixels: Array) -> Array:
        """The float pixels of a `region`, as uint8."""
        scaled = cv2.convertScaleAbs(np.maximum(pixels, 0), alpha=255 / self.white)
        return scaled.reshape(pixels.shape)

    def _check_range(self, pixels: Array) -> None:
        low, high = float(pixels.min()), float(pixels.max())
        is_in_range = FLOAT_RANGE[0] <= low / self.white and high / self.white <= FLOAT_RANGE[1]
        if self.white > 255 and high < _MIN_16_BIT_PEAK:
            high = float(np.max(np.asarray(self._source)))
            is_in_range = is_in_range and not 0 < high < _MIN_16_BIT_PEAK
        if not is_in_range:
            raise ValueError(
                f"the image's values must run from 0 to {self.white:g} for black to white, but "
                f"run from {low:g} to {high:g}; rescale it, or pass uint8"
            )


def _pixel_array(image: Array | torch.Tensor) -> Array:
    """An (H, W, 1 or 3) view."""
    shape = tuple(image.shape)
    if isinstance(image, torch.Tensor):
        image = (image.float() if image.dtype == torch.bfloat16 else image).numpy(force=True)
        image = image.transpose(1, 2, 0) if image.ndim == 3 else image
    if image.ndim == 2:
        image = image[..., None]
    if image.ndim != 3 or image.shape[2] not in (1, 3, 4):
        raise ValueError(f"an image of shape {shape} is not one picture: {_LAYOUTS}")
    if image.dtype.str[1:] not in _WHITE:
        raise TypeError(f"an image must be uint8, uint16 or float in [0, 1], not {image.dtype}")
    return image[..., :3] if image.shape[2] == 4 else image
