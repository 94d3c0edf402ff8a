import io
import struct
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps

from tests.helpers import eye_span_error
from torch_align.images.decoding import Jpeg, upright_size
from torch_align.images.kinds import kind_of
from torch_align.images.picture import Picture

# The portrait at a quarter of its size, stored on its side as a phone stores it.
HEIC = Path(__file__).with_name("portrait.heic")


def encoded(pixels, format="JPEG", orientation=1, **options):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels).save(file, format, exif=exif, **options)
    return file.getvalue()


class Stream(io.BytesIO):
    def seekable(self):
        return False


@pytest.fixture
def factors(monkeypatch):
    """Of each decoding of a JPEG."""
    seen, decode = [], Jpeg.decode
    monkeypatch.setattr(Jpeg, "decode", lambda self, n=1: seen.append(n) or decode(self, n))
    return seen


def test_bytes_and_open_files_give_the_files_points(aligner, photo_path, photo_face):
    content = Path(photo_path).read_bytes()
    with tempfile.SpooledTemporaryFile() as upload:
        upload.write(content)
        forms = [content, bytearray(content), memoryview(content), Stream(content), upload, upload]
        for faces in (aligner.predict(upload), *aligner.predict(forms)):
            assert faces.points.equal(photo_face.points)
        assert upload.tell() == len(content)


def test_bad_data_is_refused_with_its_cause(photo_path):
    with pytest.raises(OSError, match=r"data: .*not a picture"):
        Picture(b"")
    with pytest.raises(OSError, match=r"data: .*truncated"):
        Picture(Path(photo_path).read_bytes()[:20_000])
    with pytest.raises(OSError, match=r"data: .*cut off"):
        Picture(HEIC.read_bytes()[:-100])
    Image.new("L", (8, 8)).save(raw := io.BytesIO(), "TIFF", tiffinfo={254: 1})
    with pytest.raises(OSError, match="thumbnail"):
        Picture(raw)
    with Path(photo_path).open() as text, pytest.raises(TypeError, match="'rb'"):
        Picture(text)
    with pytest.raises(OSError, match="not a picture"):  # Pillow would hand it to Ghostscript.
        Picture(encoded(np.zeros((8, 8), np.uint8), "EPS"))


def test_a_file_is_known_by_its_content(aligner, photo, tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "a.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 9, (32, 32))
    writer.write(photo[:32, :32].copy())
    writer.release()
    (tmp_path / "a.mp4").rename(tmp_path / "clip.jpg")
    (tmp_path / "photo.mp4").write_bytes(encoded(photo))
    (tmp_path / "phone").write_bytes(HEIC.read_bytes())
    (tmp_path / "notes.png").write_text("P1 is the first point")
    kinds = {path.name: kind_of(path) for path in tmp_path.iterdir()}
    assert kinds == {
        "clip.jpg": "video",
        "photo.mp4": "picture",
        "phone": "picture",
        "notes.png": None,
    }
    assert len(aligner.predict(tmp_path / "photo.mp4")) == 1
    with pytest.raises(OSError, match=r"clip\.jpg: .*video.*track"):
        aligner.predict(tmp_path / "clip.jpg")


def test_heic_is_read_upright(aligner, photo_face):
    faces = aligner.predict(HEIC)
    assert faces.size == upright_size(HEIC) == (128, 150)
    assert eye_span_error(4 * faces.points + 1.5, photo_face.points) < 3


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_every_exif_orientation_is_undone(tmp_path, orientation, suffix):
    image, exif = Image.fromarray(np.arange(12, dtype=np.uint8).reshape(3, 4)), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(tmp_path / f"a{suffix}", exif=exif)
    image.info["exif"] = exif.tobytes()
    expected = ImageOps.exif_transpose(image.copy())
    np.testing.assert_array_equal(Picture(tmp_path / f"a{suffix}").rgb()[..., 0], expected)


def test_a_mistyped_exif_tag_does_not_stop_the_turn(tmp_path):
    # The orientation, then the resolution as text.
    tags = struct.pack("<HHHIIHHI4sI", 2, 274, 3, 1, 6, 282, 2, 3, b"72", 0)
    Image.new("RGB", (40, 30)).save(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0" + tags)
    assert Picture(tmp_path / "a.jpg").rgb().shape == (40, 30, 3)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("form", ["plain", "grey", "progressive", "flawed"])
def test_a_jpeg_has_pillows_pixels_at_every_size(photo, orientation, form, monkeypatch):
    monkeypatch.setattr("torch_align.images.picture._MIN_REDUCED", 0)
    pixels = photo[150:230, 200:302, 1] if form == "grey" else photo[150:230, 200:302]
    content = encoded(pixels, orientation=orientation, progressive=form == "progressive")
    if form == "flawed":
        content = content.replace(b"\xff\xda", b"\0\0\xff\xda")
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB")
    np.testing.assert_allclose(Picture(content).rgb(), expected, atol=1)
    for limit in (2, 5, 100):
        smaller, factor = Picture(content, lazy=True).reduced(limit)
        assert 2 <= factor <= limit
        assert np.abs(smaller.rgb() - np.array(expected.reduce(factor), float)).mean() < 2


def test_a_jpeg_is_decoded_no_larger_than_its_faces_need(aligner, photo, photo_face, factors):
    content = encoded(cv2.resize(photo, None, fx=3, fy=3), quality=95)
    whole, box = Picture(content).rgb(), 3 * photo_face.boxes
    small = torch.cat((box, torch.tensor([[9, 9, 99, 99]])))
    cases = {4: {"boxes": box}, 2: {"min_face": 200}, 1: {"boxes": small}}
    for expected, options in cases.items():
        factors.clear()
        faces, exact = (aligner.predict(image, **options) for image in (content, whole))
        assert factors == [expected]
        assert faces.size == exact.size
        assert eye_span_error(faces.points[:1], exact.points[:1]) < 0.5
        assert (faces.boxes - exact.boxes).abs().max() < 12
