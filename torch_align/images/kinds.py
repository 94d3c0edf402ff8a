"""Telling pictures and videos by their content, whatever their names say."""

from contextlib import suppress
from pathlib import Path
from typing import IO, Literal

from PIL import ExifTags, Image

from torch_align.images.containers import damage_in

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".mkv", ".webm", ".avi", ".divx"),
    *(".ts", ".mts", ".m2ts", ".m2t", ".mpg", ".mpeg", ".m2v", ".vob", ".wmv", ".asf", ".flv"),
    *(".ogv", ".mxf", ".dv", ".y4m", ".mjpg", ".mjpeg", ".h264", ".264", ".h265", ".hevc"),
)
# As Pillow names them. It takes some other formats on so little evidence that any file may pass.
_USUAL_FORMATS = ("JPEG", "MPO", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF", "PPM")
# Pillow knows these too, but hands the first two to other programs, and cannot decode the last.
_NO_PICTURES = ("EPS", "WMF", "MPEG")
_SIGNATURE_BYTES = 4096


def identify(file: IO[bytes]) -> Image.Image | None:
    """The picture in a seekable file, not yet decoded, or None if it holds none."""
    with suppress(Image.UnidentifiedImageError):
        image = Image.open(file)
        tags = image.getexif() if image.format == "TIFF" else {}
        if ExifTags.Base.DNGVersion in tags or tags.get(ExifTags.Base.NewSubfileType) == 1:
            raise OSError("it starts with a thumbnail, as raw files do; export it as a JPEG")
        return None if image.format in _NO_PICTURES else image
    import pi_heif  # Slow to import. Unregistered, it leaves the caller's Pillow as it was.

    file.seek(0)
    if not pi_heif.is_supported(file):
        return None
    if damage := damage_in(file):  # The decoder would paint the missing tiles green.
        raise OSError(f"it is {damage}")
    file.seek(0)
    return pi_heif.HeifImageFile(file)


def is_video(file: IO[bytes]) -> bool:
    """Whether a seekable file starts as the common kinds of video do."""
    import filetype

    file.seek(0)
    return filetype.is_video(file.read(_SIGNATURE_BYTES))


def kind_of(path: Path) -> Literal["picture", "video"] | None:
    """What a file holds; None if that is unclear, or it cannot be read. Animations are pictures."""
    with suppress(Exception):  # Decoders raise all kinds for damaged files.
        if path.is_file():  # A pipe can be read only once.
            with path.open("rb") as file:
                if (image := identify(file)) and image.format in _USUAL_FORMATS:
                    return "picture"
                return "video" if is_video(file) else None
    return None
