"""Whether a video file is whole, which OpenCV does not tell.

To OpenCV, a file that is cut off looks like one that a phone has trimmed or whose sound runs on,
and a hole looks like a variable frame rate. But a container is a chain of chunks that state their
own lengths, and damage breaks the chain.
"""

import os
import struct
from collections.abc import Callable
from pathlib import Path
from typing import IO, Literal

# From a chunk's first 16 bytes: its header's length, its body's, and whether the body is a chain
# too. None if no chunk starts there.
_Chunk = tuple[int, int, bool] | None
_MATROSKA, _SEGMENT, _CLUSTER = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_MP4_BOXES = b"ftyp moov mdat moof mfra sidx free skip wide uuid meta".split()
# A download that stops leaves zeros, and compressed frames never end in so many.
_ZEROS = bytes(1024)


def find_damage(path: Path) -> Literal["damaged", "cut off"] | None:
    """What is wrong with the chunks of an MP4, QuickTime, Matroska, WebM, AVI or MPEG-TS file."""
    with path.open("rb") as file:
        return damage_in(file)


def damage_in(file: IO[bytes]) -> Literal["damaged", "cut off"] | None:
    """The same for a seekable file. A HEIC picture has the chunks of MP4."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    read_chunk, place, end = _chunk_reader(file.read(512)), 0, size
    while read_chunk and place < end:
        file.seek(place)
        chunk = read_chunk(head := file.read(16))
        if chunk is None:  # Cameras append data of their own to MP4 files.
            return None if read_chunk is _mp4_box else "damaged"
        header, body, is_chain = chunk
        stop = place + header + body
        if stop > size:
            return "cut off"
        if head[4:8] == b"mdat" and body > len(_ZEROS):
            file.seek(stop - len(_ZEROS))
            if file.read(len(_ZEROS)) == _ZEROS:
                return "cut off"
        if body and head[:4] in (b"RIFF", _SEGMENT):  # What follows it is not the video's.
            end = stop
        place = place + header if is_chain else stop
    return None


def lost_avi_frames(path: Path) -> list[int]:
    """The frames that are not where an AVI file's index says. Other formats give each its time."""
    with path.open("rb") as file:
        is_avi, frames_start = file.read(12)[8:] == b"AVI ", 0
        while is_avi and (chunk := _avi_chunk(head := file.read(12))):
            place = file.seek(-len(head), 1)
            if head[8:] == b"movi":
                frames_start = place + 8
            elif head[:4] == b"idx1":
                index = file.read(8 + chunk[1])[8:]
                entries = list(struct.iter_unpack("<4s4xI4x", index[: len(index) // 16 * 16]))
                # Offsets count from the frames' start, or else from the file's.
                base = frames_start if entries and entries[0][1] < frames_start else 0
                frames = [entry for entry in entries if entry[0][2:] in (b"dc", b"db")]
                return [
                    number
                    for number, (name, offset) in enumerate(frames)
                    if file.seek(base + offset) and file.read(4) != name
                ]
            file.seek(place + chunk[0] + max(chunk[1], 0))
    return []


def _chunk_reader(start: bytes) -> Callable[[bytes], _Chunk] | None:
    for offset, length in ((0, 188), (4, 192)):  # MPEG-TS's packets, and camcorders' longer ones.
        if start[offset::length] == b"GGG":
            return lambda head: (0, length, False) if head[offset : offset + 1] == b"G" else None
    readers = {b"RIFF": _avi_chunk, _MATROSKA: _matroska_element}
    return _mp4_box if start[4:8] == b"ftyp" else readers.get(start[:4])


def _mp4_box(head: bytes) -> _Chunk:
    length = int.from_bytes(head[:4])
    length = int.from_bytes(head[8:]) if length == 1 else length
    if head[:8] == b"\0\0\0\0moov":  # Its writer never came back to fill in the length.
        length = 2**64
    return (8, length - 8, False) if head[4:8] in _MP4_BOXES and length >= 8 else None


def _avi_chunk(head: bytes) -> _Chunk:
    body = int.from_bytes(head[4:8], "little")
    if head[:4] in (b"RIFF", b"LIST"):
        return 12, body - 4, True
    return (8, body + body % 2, False) if head[:4].rstrip().isalnum() else None


def _matroska_element(head: bytes) -> _Chunk:
    """A name and a length, each of which tells its count of bytes by its leading zero bits."""
    name_bytes = 9 - head[0].bit_length()
    length_bytes = 9 - int.from_bytes(head[name_bytes : name_bytes + 1]).bit_length()
    if name_bytes > 4 or length_bytes > 8:
        return None
    header, unknown = name_bytes + length_bytes, 2 ** (7 * length_bytes) - 1
    body = int.from_bytes(head[name_bytes:header]) & unknown
    return header, 0 if body == unknown else body, head[:4] in (_SEGMENT, _CLUSTER)
