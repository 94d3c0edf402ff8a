"""Videos and cameras, a frame at a time, through OpenCV."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

import cv2

from torch_align.arrays import Array
from torch_align.images.picture import Picture, UnreadableImageError

VIDEO_SUFFIXES = (
    ".mp4",
    ".m4v",
    ".mov",
    ".avi",
    ".mkv",
    ".webm",
    ".mpg",
    ".mpeg",
    ".wmv",
    ".mts",
    ".3gp",
)
_USUAL_RATE = 30.0

_log = logging.getLogger(__name__)


class Video:
    """A video file's frames, upright, or a camera's. It is read once, and then closed.

    Attributes:
        rate: Frames a second.
        length: The count of frames that the file declares, or None.
    """

    def __init__(self, source: str | os.PathLike[str] | int) -> None:
        self.name = f"camera {source}" if isinstance(source, int) else os.fspath(source)
        if not isinstance(source, int):
            # Absolute, so that OpenCV cannot take it for an address or a pipeline.
            source = Path(source).expanduser().absolute()
            if not source.is_file():
                cause = (
                    "is a folder; pass its pictures as a list"
                    if source.is_dir()
                    else "no such file"
                )
                raise FileNotFoundError(f"{self.name}: {cause}")
        self._capture = cv2.VideoCapture(source if isinstance(source, int) else os.fsencode(source))  # type: ignore[arg-type]
        if not self._capture.isOpened():
            cause = (
                "there is none, or it is busy"
                if isinstance(source, int)
                else "it is damaged or not a video"
            )
            raise UnreadableImageError(f"{self.name}: cannot be read: {cause}")
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if rate > 0 else _USUAL_RATE
        self.length = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0) or None

    def __iter__(self) -> Iterator[Picture]:
        try:
            is_read, pixels = self._capture.read()
            if not is_read:
                raise UnreadableImageError(f"{self.name}: cannot be read: it gives no frame")
            count = 0
            while is_read:
                yield Picture(pixels, "bgr")
                count, (is_read, pixels) = count + 1, self._capture.read()
            # No error: a clip that a phone has trimmed declares the frames that it hides too.
            if count < 0.9 * (self.length or 0):
                share = f"{count} of the {self.length} frames that it declares"
                _log.warning("%s: gave %s; it is trimmed, or else cut off", self.name, share)
        finally:
            self._capture.release()


class VideoWriter:
    """An MPEG-4 file of RGB frames, at the size of the first."""

    def __init__(self, path: Path, rate: float) -> None:
        self.path, self.rate = path, rate
        self._writer: cv2.VideoWriter | None = None

    def write(self, rgb: Array) -> None:
        if self._writer is None:
            codec, self._size = cv2.VideoWriter.fourcc(*"mp4v"), rgb.shape[1::-1]
            self._writer = cv2.VideoWriter(
                os.fsencode(self.path.absolute()), codec, self.rate, self._size
            )  # type: ignore[call-overload]
            if not self._writer.isOpened():
                raise OSError(f"{self.path}: cannot be written as a video")
        self._writer.write(cv2.cvtColor(cv2.resize(rgb, self._size), cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        if self._writer is not None:
            self._writer.release()
