"""Lists of pictures, limits, and one aligner in many threads and forked processes."""

import os
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

import torch_align
from tests.helpers import eye_span_error


def test_a_list_gives_each_pictures_faces(aligner, photo, photo_path, photo_face):
    images = [photo_path, np.zeros((50, 70), np.uint8), Image.fromarray(photo[::2, ::2])]
    results = aligner.predict(images)
    assert [len(faces) for faces in results] == [1, 0, 1]
    assert results[0].points.equal(photo_face.points)
    assert [len(f) for f in aligner.predict(images, [None, [[5, 5, 40, 40]] * 2, []])] == [1, 2, 0]
    assert aligner.predict([]) == []
    with pytest.raises(ValueError, match="image 1: box 0"):
        aligner.predict(images, [None, [90, 90, 99, 99], None])
    with pytest.raises(ValueError, match="3 images but boxes for 1"):
        aligner.predict(images, photo_face.boxes)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.WEBP", "RGB"),
        ("a.gif", "P"),
        ("a.png", "P"),
        ("a.jpg", "CMYK"),
        ("a.png", "LA"),
        ("ж.tif", "RGBA"),
    ],
)
def test_files_as_people_have_them_give_the_clean_points(
    aligner, photo, photo_face, tmp_path, name, mode
):
    image = Image.fromarray(photo)
    (image.quantize() if mode == "P" else image.convert(mode)).save(tmp_path / name, quality=92)
    assert eye_span_error(aligner.predict(tmp_path / name).points, photo_face.points) < 1


def test_input_past_a_limit_is_refused(aligner, photo, tmp_path):
    with pytest.raises(ValueError, match="limit of 250 megapixels"):
        aligner.predict(np.broadcast_to(np.uint8(0), (20_000, 20_000, 3)))
    with pytest.raises(ValueError, match="limit of 100,000"):
        aligner.predict(photo, np.tile([0, 0, 50, 50], (100_001, 1)))
    with pytest.raises(ValueError, match="limit of 10,000 points"):
        torch_align.Scheme("many", [str(n) for n in range(10_001)])
    Image.new("L", (8, 8)).save(tmp_path / "a.png")
    data, header = (
        (tmp_path / "a.png").read_bytes(),
        b"IHDR" + struct.pack(">IIB4x", 90_000, 90_000, 8),
    )
    (tmp_path / "a.png").write_bytes(
        data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    )
    with pytest.raises(OSError, match=r"a\.png: .*limit"):
        aligner.predict(tmp_path / "a.png")


@pytest.mark.parametrize("name", ["face68", "face68_multiview"])
def test_threads_share_one_aligner(name, photo):
    images, aligner = [photo[i:, 2 * i :] for i in range(16)], torch_align.load(name)
    with ThreadPoolExecutor(4) as pool:
        shared = list(pool.map(aligner.predict, images))
    for one, other in zip(shared, aligner.predict(images), strict=True):
        torch.testing.assert_close(one.points, other.points)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_can_predict_after_its_parent_has(photo_path):
    script = """
import os, signal, sys, cv2, torch, torch_align
torch.set_num_threads(2)
aligner, image = torch_align.load(), cv2.resize(cv2.imread(sys.argv[1]), None, fx=3, fy=3)
faces = aligner.predict(image)
for call in (
    lambda: aligner.predict([image, sys.argv[1]]),
    lambda: torch_align.load().predict(image),
    lambda: torch_align.crop_faces(image, faces, "ffhq"),
):
    if not os.fork():
        signal.alarm(60)
        os._exit(not call())
    assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", script, photo_path], check=True)
