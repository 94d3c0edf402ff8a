"""From a picture's file or bytes to upright pixels."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, TypeGuard

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from torch_align.arrays import Array
from torch_align.images.kinds import VIDEO_SUFFIXES, identify, is_video

type Encoded = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]

MAX_PIXELS = 250_000_000
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".apng", ".webp", ".avif", ".gif"),
    *(".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".heic", ".heif", ".hif"),
)

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# The EXIF orientations that flip the stored columns, that flip its rows, and that then swap them.
_FLIPS, _SIDEWAYS = ((2, 3, 7, 8), (3, 4, 6, 7)), (5, 6, 7, 8)
_JPEG_BLOCK = 8


class UnreadableImageError(OSError):
    """A file cannot be decoded as a picture."""


def check_size(width: int, height: int, name: str = "the image") -> None:
    """Refuse a size in pixels that is past the limit."""
    if width * height > MAX_PIXELS:
        limit = f"the limit of {MAX_PIXELS // 10**6} megapixels"
        raise ValueError(f"{name}, of {width:,} x {height:,} pixels, is past {limit}")


def is_encoded(image: object) -> TypeGuard[Encoded]:
    """Whether it is a path, a file's bytes or an open file."""
    is_data = isinstance(image, str | os.PathLike | bytes | bytearray | memoryview)
    return is_data or hasattr(image, "read")


def in_memory(file: IO[bytes]) -> io.BytesIO:
    """All of an open file, under its name. The file stays open, and where it was if it can seek."""
    if isinstance(file, io.TextIOBase):
        raise TypeError("the image's file is open as text: open it with 'rb'")
    place = None
    with suppress(AttributeError, io.UnsupportedOperation):
        if file.seekable():
            place = file.tell()
            file.seek(0)
    if not isinstance(content := file.read(), bytes | bytearray):
        getattr(content, "close", int)()  # A coroutine that nobody awaits would be warned of.
        raise TypeError(f"{type(file).__name__}.read() gives no bytes: pass the file's content")
    if place is not None:
        file.seek(place)
    copy = io.BytesIO(content)
    copy.name = _name(file)
    return copy


def _name(source: Encoded) -> str:
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else "the image's data"


@contextmanager
def _naming(name: str) -> Iterator[None]:
    """Any failure in the block becomes an error that names the file."""
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(f"{name}: no such file") from None
    except Exception as error:  # Decoders raise all kinds for damaged files.
        cause = getattr(error, "strerror", None) or str(error).strip()
        raise UnreadableImageError(f"{name}: cannot be read: {cause}") from None


@contextmanager
def open_image(source: Encoded) -> Iterator[Image.Image]:
    """A picture, not yet decoded. Any failure in the block becomes an error that names the file."""
    if isinstance(source, bytes | bytearray | memoryview):
        source = io.BytesIO(source)
    elif not isinstance(source, str | os.PathLike):
        source = in_memory(source)
    # Given a path, Pillow maps some TIFFs into memory and then turns them wrongly.
    with (
        _naming(_name(source)),
        nullcontext(source) if isinstance(source, io.BytesIO) else Path(source).open("rb") as given,
    ):
        file = given if given.seekable() else in_memory(given)
        if (image := identify(file)) is None:
            if is_video(file) or _name(source).lower().endswith(VIDEO_SUFFIXES):
                raise OSError("it is no picture; for a video, use `track`")
            raise OSError("it is empty, damaged or not a picture")
        yield image


def read_image(source: Encoded) -> "Image.Image | Jpeg":
    """A decoded, upright picture; or a JPEG, which need not be decoded whole."""
    with open_image(source) as image:
        is_jpeg = image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L")
        return Jpeg(image, _name(source)) if is_jpeg else upright(image)


class Jpeg:
    """An RGB or grey JPEG file's content, from Pillow's reading of its header.

    Attributes:
        mode: "RGB" or "L".
        size: The upright width and height.
        max_factor: How many times smaller it can be decoded.
    """

    def __init__(self, image: Image.Image, name: str) -> None:
        check_size(*image.size)
        self._name, self.mode, self._orientation = name, image.mode, _orientation(image)
        self._stored_size = image.size
        self.size = image.size[::-1] if self._orientation in _SIDEWAYS else image.size
        # Flipped, a last block that is not whole would come first, and shift all the others.
        sides = zip(image.size, _FLIPS, strict=True)
        self.max_factor = math.gcd(_JPEG_BLOCK, *(n for n, f in sides if self._orientation in f))
        file: IO[bytes] = image.fp  # type: ignore[attr-defined]
        file.seek(0)
        self._content = file.read()

    def decode(self, factor: int = 1) -> Array:
        """Upright (H, W, 1 or 3) uint8 means of blocks, `factor` pixels on a side."""
        width, height = (math.ceil(side / factor) for side in self._stored_size)
        colours = "RGB" if self.mode == "RGB" else "GRAY"
        try:
            # Three times as fast as Pillow, with the same pixels, but it takes only flawless files.
            pixels = simplejpeg.decode_jpeg(
                self._content, colours, min_width=width, min_height=height, min_factor=factor
            )
        except ValueError:
            with _naming(self._name):
                pixels = np.asarray(Image.open(io.BytesIO(self._content)).reduce(factor))
        across, down = (self._orientation in flips for flips in _FLIPS)
        if across or down:
            pixels = cv2.flip(pixels, -1 if across and down else int(across))
        return np.atleast_3d(cv2.transpose(pixels) if self._orientation in _SIDEWAYS else pixels)


def upright(image: Image.Image) -> Image.Image:
    """Decoded, and turned as its EXIF tag says."""
    check_size(*image.size)
    image.load()
    # Not ImageOps.exif_transpose: it rewrites the other tags, and fails on any that is mistyped.
    turn = _TURNS.get(_orientation(image))
    return image if turn is None else image.transpose(turn)


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _header(path: Path) -> tuple[tuple[int, int], int]:
    """A file's size as stored, and its EXIF orientation."""
    with open_image(path) as image:
        orientation, size = _orientation(image), image.size
        is_turned = image.format == "TIFF" and orientation in _SIDEWAYS  # Pillow has turned it.
        return size[::-1] if is_turned else size, orientation


def upright_size(path: Path) -> tuple[int, int]:
    """A file's width and height once it is upright, from its header alone."""
    size, orientation = _header(path)
    return size[::-1] if orientation in _SIDEWAYS else size


def stored_to_upright(path: Path) -> Array:
    """The (2, 3) map from a file's pixels as stored to its upright frame, from its header alone."""
    try:
        size, orientation = _header(path)
    except OSError:  # Whoever reads the pixels will say what is wrong.
        return np.eye(2, 3)
    turn = np.eye(2, 3)
    for axis, flipped in enumerate(_FLIPS):
        if orientation in flipped:
            turn[axis, axis], turn[axis, 2] = -1, size[axis] - 1
    return turn[::-1] if orientation in _SIDEWAYS else turn
