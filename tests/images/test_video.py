import os
import struct

import cv2
import numpy as np
import pytest
from PIL import Image

from torch_align.images.video import Video, is_animation
from torch_align.images.webm import VideoWriter

COUNT = 40
CODECS = {"mov": "jpeg", "mp4": "mp4v", "avi": "MJPG", "mkv": "MJPG", "ts": "mp4v"}


def frames():
    """Each shows its number in binary, over noise that takes up room."""
    pixels = np.random.default_rng(0).integers(0, 255, (COUNT, 64, 64, 3), np.uint8)
    bits = np.unpackbits(np.arange(COUNT, dtype=np.uint8)[:, None], 1)
    pixels[:, :16] = 255 * bits.repeat(8, 1)[:, None, :, None]
    return pixels


def write(path):
    codec = cv2.VideoWriter.fourcc(*CODECS[path.suffix[1:]])
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, codec, 25, (64, 64))
    for frame in frames():
        writer.write(frame)
    writer.release()
    return bytearray(path.read_bytes())


def read(path):
    """The number that each decoded frame shows, by the one that it is given; and the error."""
    video, shown = Video(path), {}
    try:
        for number, picture in enumerate(video):
            if number not in video.lost:
                shown[number] = np.packbits(picture.rgb()[8, 4::8, 1] > 127).item()
    except OSError as error:
        return shown, str(error)
    return shown, None


WHOLE = {number: number for number in range(COUNT)}, None


@pytest.mark.parametrize("suffix", CODECS)
def test_frames_after_a_hole_keep_their_numbers(suffix, tmp_path):
    content = write(path := tmp_path / f"a.{suffix}")
    assert read(path) == WHOLE
    third = len(content) // 3
    content[third : third + third // 3] = bytes(third // 3)
    path.write_bytes(content)
    shown, error = read(path)
    assert f"a.{suffix}: is damaged: {len(shown)} of about {COUNT} frames" in error
    assert COUNT / 2 < len(shown) < COUNT
    # Frames that lean on lost ones look wrong until the next key frame.
    assert all(shown[number] == number for number in (*range(4), *range(26, COUNT)))


@pytest.mark.parametrize("suffix", ["avi", "mkv"])
def test_a_file_that_is_cut_off_gives_its_frames_and_an_error(suffix, tmp_path):
    content = write(path := tmp_path / f"a.{suffix}")
    path.write_bytes(content[: len(content) // 2])
    shown, error = read(path)
    assert "is cut off" in error
    assert list(shown.values())[:15] == list(range(15))


def index_first(content):
    """An MP4 file as it is made for the web, with its index before its frames."""
    frames_at, index_at = content.find(b"mdat") - 4, content.rfind(b"moov") - 4
    index = content[index_at:]
    first = index.find(b"stco") + 12
    for place in range(first, first + 4 * int.from_bytes(index[first - 4 : first]), 4):
        struct.pack_into(">I", index, place, int.from_bytes(index[place : place + 4]) + len(index))
    return content[:frames_at] + index + content[frames_at:index_at]


@pytest.mark.parametrize("rest", [b"", b"\0"])
def test_an_unfinished_download_is_cut_off(rest, tmp_path):
    content = index_first(write(path := tmp_path / "a.mov"))
    path.write_bytes(content)
    assert read(path) == WHOLE
    half = len(content) // 2
    path.write_bytes(content[:half] + rest * (len(content) - half))
    shown, error = read(path)
    assert "is cut off" in error
    assert list(shown.values())[:15] == list(range(15))


def test_a_trimmed_clip_is_whole_though_it_declares_more_frames(tmp_path):
    content = write(path := tmp_path / "a.mp4")
    struct.pack_into(">I", content, content.rfind(b"elst") + 12, 400)  # Shows 400 ms.
    path.write_bytes(content + b"a camera's own data")
    assert Video(path).length == COUNT
    assert read(path) == ({number: number for number in range(10)}, None)


def test_a_clip_is_whole_though_its_sound_runs_on(tmp_path):
    content = write(path := tmp_path / "a.mkv")
    struct.pack_into(">d", content, content.find(b"\x44\x89\x88") + 3, 4000)  # Lasts 4 s.
    path.write_bytes(content)
    assert Video(path).length == 100
    assert read(path) == WHOLE


@pytest.mark.parametrize("suffix", ["gif", "webp", "png"])
def test_an_animation_gives_every_frame(suffix, tmp_path):
    first, *rest = (Image.fromarray(frame[..., 0]) for frame in frames())
    first.save(path := tmp_path / f"a.{suffix}", lossless=True)
    assert not is_animation(path)
    first.save(path, save_all=True, append_images=rest, duration=50, lossless=True)
    assert (is_animation(path), Video(path).rate, read(path)) == (True, 20, WHOLE)


@pytest.mark.parametrize("name", ["видео", "a%03d", "rtsp:a?", os.fsdecode(b"caf\xe9")])
def test_any_name_is_written_and_read(name, tmp_path):
    try:
        (tmp_path / name).mkdir()
    except OSError:
        pytest.skip("this file system has no such names")
    with VideoWriter(path := tmp_path / name / f"{name}.webm", 25) as writer:
        for frame in frames():
            writer.write(frame)
    assert read(path) == WHOLE


TIMES = [0, 0.04, 0.05, 0.3, 1.5, 1.53]


def times(path):
    return pytest.approx([frame.time for frame in Video(path).frames()])


def test_frames_are_written_and_read_at_their_own_times(tmp_path):
    with VideoWriter(path := tmp_path / "a.webm", 25) as writer:
        for frame, time in zip(frames()[:, :63, :61], TIMES, strict=False):
            writer.write(frame, time)
        writer.write(frames()[6])
    assert times(path) == [*TIMES, 1.57]
    assert read(path) == ({number: number for number in range(7)}, None)
    capture = cv2.VideoCapture(str(path))
    assert struct.pack("<I", int(capture.get(cv2.CAP_PROP_FOURCC))) == b"VP80"
    assert capture.read()[1].shape == (63, 61, 3)


def test_times_are_right_under_a_variable_rate_in_mp4(tmp_path):
    content = write(path := tmp_path / "a.mov")
    table = content.rfind(b"stts") - 4
    step = int.from_bytes(content[table + 20 : table + 24])
    runs = struct.pack(">5I", 2, 20, step // 2, 20, 3 * step // 2)
    content[table + 12 : table + 24] = runs
    for name in (b"stts", b"stbl", b"minf", b"mdia", b"trak", b"moov"):
        place = content.rfind(name, 0, table + 8) - 4
        struct.pack_into(">I", content, place, int.from_bytes(content[place : place + 4]) + 8)
    path.write_bytes(content)
    assert times(path) == np.cumsum([0] + [0.02] * 20 + [0.06] * 19).tolist()


@pytest.mark.parametrize("suffix", ["gif", "webp", "png"])
def test_an_animations_frames_have_their_own_durations(suffix, tmp_path):
    first, *rest = (Image.fromarray(frame[..., 0]) for frame in frames()[:4])
    path = tmp_path / f"a.{suffix}"
    first.save(path, save_all=True, append_images=rest, duration=[40, 500, 20, 900], lossless=True)
    assert times(path) == [0, 0.04, 0.54, 0.56]
    assert [*Video(path).frames()][-1].duration == 0.9


@pytest.mark.parametrize("suffix", ["mov", "avi"])
def test_frames_in_and_after_a_hole_keep_their_times(suffix, tmp_path):
    content = write(path := tmp_path / f"a.{suffix}")
    third = len(content) // 3
    content[third : third + third // 3] = bytes(third // 3)
    path.write_bytes(content)
    found = []
    with pytest.raises(OSError, match="damaged"):
        found.extend(frame.time for frame in Video(path).frames())
    assert found == pytest.approx(np.arange(COUNT) / 25)


def test_time_runs_on_where_two_recordings_were_joined(tmp_path):
    (path := tmp_path / "twice.ts").write_bytes(2 * write(tmp_path / "a.ts"))
    assert times(path) == (np.arange(2 * COUNT) / 25).tolist()
