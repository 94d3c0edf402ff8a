"""Writing videos that browsers play, with each frame at its own time.

OpenCV writes only at a constant rate, and its VP9 is forty times as slow as its MPEG-4, which no
browser plays. PyAV's wheels are under the GPL. But a lossy WebP picture is a VP8 key frame, so
Pillow encodes the frames, and only the container is made here.
"""

import io
import struct
from collections import deque
from concurrent.futures import Future
from pathlib import Path
from typing import Self

import cv2
from PIL import Image

from torch_align.arrays import Array
from torch_align.files import PartialFile, replace_tail
from torch_align.threads import thread_count, worker_pool

_QUALITY, _MAX_SIDE, _MAX_THREADS = 65, 16383, 4
# The bytes of a WebP file before its frame, and the milliseconds between the index's entries.
_WEBP_HEADER, _INDEX_STEP = 20, 1000
_IDS = {
    **{"EBML": 0x1A45DFA3, "DocType": 0x4282, "DocTypeVersion": 0x4287, "Segment": 0x18538067},
    **{"SeekHead": 0x114D9B74, "Seek": 0x4DBB, "SeekID": 0x53AB, "SeekPosition": 0x53AC},
    **{"Info": 0x1549A966, "TimestampScale": 0x2AD7B1, "Duration": 0x4489},
    **{"MuxingApp": 0x4D80, "WritingApp": 0x5741, "Tracks": 0x1654AE6B, "TrackEntry": 0xAE},
    **{"TrackNumber": 0xD7, "TrackUID": 0x73C5, "TrackType": 0x83, "DefaultDuration": 0x23E383},
    **{"CodecID": 0x86, "Video": 0xE0, "PixelWidth": 0xB0, "PixelHeight": 0xBA},
    **{"Cluster": 0x1F43B675, "Timestamp": 0xE7, "SimpleBlock": 0xA3},
    **{"Cues": 0x1C53BB6B, "CuePoint": 0xBB, "CueTime": 0xB3, "CueTrackPositions": 0xB7},
    **{"CueTrack": 0xF7, "CueClusterPosition": 0xF1},
}
# A block of track 1, at its cluster's own time, that is a key frame.
_KEY_FRAME = b"\x81\x00\x00\x80"


class VideoWriter:
    """Writes RGB frames, at the size of the first, to a WebM file, in a `with` block.

    The file takes its name only if it is whole: otherwise the block ends in an OSError, and an old
    file stays.

    Args:
        path: The file.
        rate: The usual frames a second.
    """

    def __init__(self, path: Path, rate: float) -> None:
        self.path, self.rate, self._file = path, rate, PartialFile(path)
        self._waiting = deque[tuple[int, float, Future[bytes]]]()
        self._index: list[tuple[int, int]] = []
        self._size: tuple[int, ...] = ()
        self._error: OSError | None = None
        self._last, self._next, self._duration, self._length = -1, 0.0, 0.0, 0

    def __enter__(self) -> Self:
        self._file.__enter__()
        self._threads = min(thread_count(), _MAX_THREADS)
        self._pool = worker_pool(self._threads)
        return self

    def write(self, rgb: Array, time: float | None = None, duration: float | None = None) -> None:
        """Add an (H, W, 3) uint8 frame.

        Args:
            rgb: Its pixels.
            time: Its seconds from the start. By default, the end of the frame before.
            duration: The seconds for which it shows if it is the last. By default, as `rate` says.
        """
        time = self._next if time is None else time
        if not self._size:
            self._size = tuple(min(side, _MAX_SIDE) for side in rgb.shape[1::-1])
            self._start = len(self._head())
        self._last = max(round(1000 * time), self._last + 1)
        self._next = time + (duration or 1 / self.rate)
        if self._error is None:
            # It is a copy even at the same size, so the caller may reuse its array.
            frame = self._pool.submit(_encoded, cv2.resize(rgb, self._size))
            self._waiting.append((self._last, 1000 * self._next, frame))
            self._append_all_but(self._threads)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._pool:
            self._append_all_but(0)
        try:
            if self._index and self._error is None:
                self._finish()
        except OSError as failure:
            self._error = failure
        self._file.__exit__(kind, error, traceback)
        if self._error is not None and error is None:
            raise OSError(f"{self.path}: cannot be written: {self._error.strerror or self._error}")

    def _append_all_but(self, count: int) -> None:
        """A failure waits for the block's end, so that the caller's other work goes on."""
        try:
            if not self._length and self._waiting:  # A file that is never finished plays too.
                self._file.partial.write_bytes(self._head())
            while len(self._waiting) > count and self._error is None:
                time, end, frame = self._waiting.popleft()
                block = _KEY_FRAME + frame.result()
                cluster = _elements(Cluster=_elements(Timestamp=time, SimpleBlock=block))
                replace_tail(self._file.partial, cluster, self._start + self._length)
                if not self._index or time >= self._index[-1][0] + _INDEX_STEP:
                    self._index.append((time, self._length))
                self._length, self._duration = self._length + len(cluster), end
        except OSError as failure:
            self._error = failure

    def _finish(self) -> None:
        first, points = len(self._description(0)), []
        for time, place in self._index:
            position = _elements(CueTrack=1, CueClusterPosition=first + place)
            points.append(_elements(CuePoint=_elements(CueTime=time, CueTrackPositions=position)))
        cues = _elements(Cues=b"".join(points))
        replace_tail(self._file.partial, cues, self._start + self._length)
        with self._file.partial.open("r+b") as file:
            file.write(self._head(len(cues), first + self._length))
        self._file.is_worth_keeping = True

    def _head(self, index_length: int = 0, index_place: int = 0) -> bytes:
        """All that precedes the frames. Its length never changes, so it can be written again."""
        description = self._description(index_place)
        length = len(description) + self._length + index_length if index_length else 2**56 - 1
        kind = _elements(EBML=_elements(DocType=b"webm", DocTypeVersion=2))
        return kind + _opening("Segment", length) + description

    def _description(self, index_place: int) -> bytes:
        track = _elements(
            TrackNumber=1,
            TrackUID=1,
            TrackType=1,
            CodecID=b"V_VP8",
            DefaultDuration=round(1e9 / self.rate),
            Video=_elements(PixelWidth=self._size[0], PixelHeight=self._size[1]),
        )
        seek = _elements(SeekID=_IDS["Cues"].to_bytes(4), SeekPosition=index_place)
        timing = _elements(TimestampScale=10**6, Duration=struct.pack(">d", self._duration))
        return _elements(
            SeekHead=_elements(Seek=seek),
            Info=timing + _elements(MuxingApp=b"torch_align", WritingApp=b"torch_align"),
            Tracks=_elements(TrackEntry=track),
        )


def _encoded(rgb: Array) -> bytes:
    Image.fromarray(rgb).save(file := io.BytesIO(), "WEBP", quality=_QUALITY, method=0)
    return file.getvalue()[_WEBP_HEADER:]


def _opening(name: str, length: int) -> bytes:
    # Programs that know a file by its first bytes expect short lengths in the short form.
    count = 1 if length < 127 else 8
    return _IDS[name].to_bytes(4).lstrip(b"\0") + (2 ** (7 * count) + length).to_bytes(count)


def _elements(**values: bytes | int) -> bytes:
    bodies = {k: v.to_bytes(8) if isinstance(v, int) else v for k, v in values.items()}
    return b"".join(_opening(name, len(body)) + body for name, body in bodies.items())
