import shutil

import cv2
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from examples.blur_faces import hide_heads, main

# The portrait's head, from the top of the cap to the chin, and from ear to ear.
HEAD = np.array([[265, 30], [190, 70], [345, 70], [160, 215], [368, 215], [262, 338]])


def test_large_small_and_rolled_heads_are_hidden_whole(aligner, photo, tmp_path, capsys):
    crowd, heads = np.full((400, 760, 3), 120, np.uint8), []
    for scale, roll, x in ((0.6, 0, 150), (0.4, 100, 450), (0.3, 180, 660), (0.08, 0, 560)):
        turn = cv2.getRotationMatrix2D((260, 220), roll, scale)
        turn[:, 2] += (x - 260, -70 if scale > 0.1 else 130)
        sharp = cv2.GaussianBlur(photo, (0, 0), 0.4 / scale)
        cv2.warpAffine(sharp, turn, crowd.shape[1::-1], crowd, borderMode=cv2.BORDER_TRANSPARENT)
        heads.append(np.rint(HEAD @ turn[:, :2].T + turn[:, 2]).astype(np.int32))
    crowd[::2, ::2, 2] ^= 8  # A grain, which shows each pixel that is left.
    Image.fromarray(crowd).save(tmp_path / "crowd.png")
    main([str(tmp_path / "crowd.png"), str(tmp_path / "hidden.png")])
    assert "Faces hidden: 4." in capsys.readouterr().out
    hidden = np.asarray(Image.open(tmp_path / "hidden.png"))
    left = cv2.erode((hidden == crowd).all(2).astype(np.uint8), np.ones((2, 2)))
    for head in heads:
        assert not (cv2.fillConvexPoly(0 * left, cv2.convexHull(head), 1) & left).any()
    assert left[330:, :400].all()
    assert not len(aligner.predict(hidden, min_face=12))


def test_nothing_of_a_faces_detail_is_left_to_sharpen(photo, photo_face):
    mirrored = photo.copy()
    for column in range(200, 330, 4):
        mirrored[170:320, column : column + 4] = photo[170:320, column : column + 4][:, ::-1]
    assert np.abs(mirrored.astype(int) - photo).max() > 100
    faces = photo_face[[0, 0]]
    faces.boxes[1] = torch.tensor([220, 190, 232, 202])  # A false face within the true one.
    one, other = (hide_heads(each, faces).astype(int) for each in (photo, mirrored))
    assert (
        np.abs(one - other).max() <= 3
    )  # A stripe on the line between two cells moves their means.


def test_the_result_is_upright_and_has_no_metadata(photo, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSMapDatum: "Secret"}
    Image.fromarray(np.rot90(photo)).save(tmp_path / "a.jpg", exif=exif, comment="Secret")
    main([str(tmp_path / "a.jpg"), str(tmp_path / "b.jpg"), "--min-face", "80"])
    assert Image.open(tmp_path / "b.jpg").size == (512, 600)
    assert b"Secret" not in (tmp_path / "b.jpg").read_bytes()


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("a.jpg", "a.jpg", "exists"),
        ("a.jpg", "b.txt", "name it"),
        ("blank.png", "b.png", "no face was found"),
        ("none.png", "b.png", "no such file"),
    ],
)
def test_a_refusal_changes_no_file(photo_path, tmp_path, source, target, message):
    shutil.copy(photo_path, tmp_path / "a.jpg")
    Image.new("RGB", (99, 99)).save(tmp_path / "blank.png")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(SystemExit, match=message):
        main([str(tmp_path / source), str(tmp_path / target), "--min-face", "80"])
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
