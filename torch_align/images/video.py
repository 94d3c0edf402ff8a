"""Videos and cameras through OpenCV, and animated pictures through Pillow, a frame at a time."""

import bisect
import heapq
import itertools
import os
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageSequence

from torch_align.images.containers import find_damage, lost_avi_frames
from torch_align.images.decoding import UnreadableImageError, open_image
from torch_align.images.picture import Picture

_DEFAULT_RATE = 30.0
# OpenCV fails alike at a damaged frame and at the end. The end is where it has failed as often as
# frames are still due, within these limits.
_MIN_FAILED_READS, _MAX_FAILED_READS = 300, 100_000
# After damage, a decoder may give a frame this many places late.
_MAX_REORDERING = 16
# A clock that goes back by more seconds has been reset, as where two recordings were joined.
_CLOCK_RESET = 1.0


class Frame(NamedTuple):
    """A picture, its seconds from the video's start, and how long it shows if that is stated."""

    picture: Picture
    time: float
    duration: float | None = None


# Frames by their numbers, with times as the source gives them.
_Frames = Generator[tuple[int, Frame], None, None]


def is_animation(path: Path) -> bool:
    """Whether a file is a GIF, WebP, PNG or AVIF picture of several frames."""
    with suppress(OSError):
        if path.is_file():  # A pipe can be read only once.
            with open_image(path) as image:
                # The further pictures of a JPEG or TIFF file are previews and pages.
                may_move = image.format in ("GIF", "WEBP", "PNG", "AVIF")
                return may_move and getattr(image, "is_animated", False)
    return False


class Video:
    """The frames of a video file, an animated picture or a camera, upright. It is read once.

    A frame that is lost to damage comes as a black one, so that the others keep their numbers.
    After the last frame of a file that is damaged or cut off, an `UnreadableImageError` says so.

    Args:
        source: A file's path, or a camera's index.

    Attributes:
        rate: Frames a second, which may be only the mean or the usual.
        length: The count of frames that the file declares, which may be an estimate, or None.
        lost: The numbers of the frames so far that did not decode.
    """

    def __init__(self, source: str | os.PathLike[str] | int) -> None:
        self.name = f"camera {source}" if isinstance(source, int) else os.fspath(source)
        self.lost: set[int] = set()
        # Absolute, so that OpenCV cannot take it for an address or a pipeline.
        self._path = None if isinstance(source, int) else Path(source).expanduser().absolute()
        self._has_failed = False
        if self._path is None:
            rate, length = self._open(
                cv2.VideoCapture(int(str(source))), "there is none, or it is busy"
            )
        elif is_animation(self._path):
            with open_image(self._path) as image:
                rate, length = 1 / _duration(image), getattr(image, "n_frames", 0)
            self._frames = self._animation_frames(self._path)
        elif self._path.is_file():
            with _opencv_name(self._path) as name:
                rate, length = self._open(cv2.VideoCapture(name), "it is damaged or not a video")
        else:
            folder = "is a folder; pass its pictures as a list"
            cause = folder if self._path.is_dir() else "no such file"
            raise FileNotFoundError(f"{self.name}: {cause}")
        self.rate, self.length = rate if rate > 0 else _DEFAULT_RATE, max(int(length), 0) or None

    def __iter__(self) -> Iterator[Picture]:
        return (frame.picture for frame in self.frames())

    def frames(self) -> Iterator[Frame]:
        """The pictures with their times, which start at 0 and always rise.

        A frame whose source gives it no such time follows the last one at `rate`.
        """
        count, last, origin = 0, -1 / self.rate, 0.0
        with closing(self._frames):
            for number, (picture, stamp, duration) in self._frames:
                steps = max(number - count, 0) + 1
                expected = last + steps / self.rate
                if not count or (stamp > 0 and stamp - origin < last - _CLOCK_RESET):
                    origin = stamp - expected
                time = stamp - origin if stamp - origin > last else expected
                for step in range(1, steps):
                    self.lost.add(count)
                    count += 1
                    black = Picture(np.zeros((picture.height, picture.width), np.uint8))
                    yield Frame(black, last + (time - last) * step / steps)
                count, last = count + 1, time
                yield Frame(picture, time, duration)
        if not count:
            raise UnreadableImageError(f"{self.name}: cannot be read: it gives no frame")
        is_short = self.length is None or count < self.length
        if self.lost or (is_short and (self._damage or self._has_failed)):
            declared = f" of about {self.length}" if self.length else ""
            first = f"; the first that is lost is frame {min(self.lost)}" if self.lost else ""
            raise UnreadableImageError(
                f"{self.name}: is {self._damage or 'damaged'}: "
                f"{count - len(self.lost)}{declared} frames were read{first}"
            )

    @cached_property
    def _damage(self) -> str | None:
        return find_damage(self._path) if self._path else None

    def _open(self, capture: cv2.VideoCapture, cause: str) -> tuple[float, float]:
        if not capture.isOpened():
            raise UnreadableImageError(f"{self.name}: cannot be read: {cause}")
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        self._frames = self._decoded_frames(capture)
        return capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)

    def _animation_frames(self, path: Path) -> _Frames:
        with open_image(path) as image:
            time = 0.0
            for number, frame in enumerate(ImageSequence.Iterator(image)):
                duration = _duration(frame)
                yield number, Frame(Picture(frame.copy()), time, duration)
                time += duration

    def _decoded_frames(self, capture: cv2.VideoCapture) -> _Frames:
        """Each frame that decodes, with its number.

        Only in a damaged file is a gap in time taken for lost frames, and only if the frame rate
        was steady before. Otherwise each failed read is one lost frame.
        """
        number, last_place, is_steady, is_damaged = -1, -1.0, True, False
        waiting: list[tuple[int, int, Frame]] = []
        lost = lost_avi_frames(self._path) if self._path else []
        skipped_at = [frame - before for before, frame in enumerate(lost)]  # As OpenCV counts.
        try:
            for index in itertools.count():
                due = min(max((self.length or 0) - number, _MIN_FAILED_READS), _MAX_FAILED_READS)
                reads = ((n, capture.read()[1]) for n in range(due if self._path else 1))
                failures, pixels = next((r for r in reads if r[1] is not None), (0, None))
                if pixels is None:
                    break
                place = capture.get(cv2.CAP_PROP_POS_MSEC) * self.rate / 1000
                place += bisect.bisect(skipped_at, round(place))
                step, last_place = place - last_place, place
                self._has_failed |= failures > 0
                # The decoder's delay can make the first frame look a little late.
                is_uneven = abs(step - 1) > (0.25 if index else 2.25)
                if is_steady and not is_damaged:
                    is_damaged = failures > 0 or (is_uneven and self._damage == "damaged")
                    is_steady = is_damaged or not is_uneven or index == 0
                timed = number + round(step)
                is_timed = is_steady and is_damaged and place > 0 and timed < (self.length or 0)
                number = timed if is_timed else number + 1 + failures
                # Only some of OpenCV's camera drivers give a time.
                stamp = place / self.rate if self._path else perf_counter()
                heapq.heappush(waiting, (number, index, Frame(Picture(pixels, "bgr"), stamp)))
                if len(waiting) > _MAX_REORDERING * is_damaged:
                    yield heapq.heappop(waiting)[::2]
            yield from (frame[::2] for frame in sorted(waiting))
        finally:
            capture.release()


def _duration(frame: Image.Image) -> float:
    """The seconds of an animation's frame. Players show one that states next to none for 0.1."""
    frame.load()
    milliseconds = frame.info.get("duration") or 0
    return milliseconds / 1000 if milliseconds > 10 * (frame.format == "GIF") else 0.1


@contextmanager
def _opencv_name(path: Path) -> Iterator[str]:
    """A name to open the file by. OpenCV crashes on one that is not UTF-8, so that gets a link."""
    try:
        name = os.fsencode(path).decode()
    except UnicodeDecodeError:
        with tempfile.TemporaryDirectory() as folder:
            link = Path(folder, "video" + path.suffix * path.suffix.isascii())
            link.symlink_to(path)
            yield str(link)
    else:
        yield name
