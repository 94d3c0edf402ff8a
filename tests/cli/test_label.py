import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.helpers import eye_span_error
from torch_align import FIVE, Aligner, Landmarker, Picture
from torch_align.cli import main
from torch_align.data import FaceSet
from torch_align.inference.labelling import consistent_faces


@pytest.fixture(autouse=True)
def photos(photo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    Image.fromarray(np.hstack((photo, photo[::-1, ::-1]))).save("photos/two.png")
    Image.fromarray(photo[400:]).save("photos/none.png")


def test_the_labels_are_marked_and_can_be_trained_on(capsys, photo_face):
    assert main(["label", "photos", "--out", "labels/a.jsonl", "--draw", "drawn"]) == 0
    assert "labelled 2 of the 2 faces" in capsys.readouterr().err
    records = [json.loads(line) for line in Path("labels/a.jsonl").read_text().splitlines()]
    assert [record["model_labelled"] for record in records] == ["face68_accurate"] * 2
    faces = FaceSet("labels/a.jsonl", validation=0).split("train")
    upright, hanging = sorted((torch.tensor(f.points) for f in faces), key=lambda p: p[0, 0])
    assert eye_span_error(upright, photo_face.points) < 4
    assert eye_span_error(torch.tensor([1023, 599]) - hanging, upright) < 3
    assert Path("drawn/two.png.landmarks.jpg").is_file()


def test_a_point_that_differs_is_null_and_a_face_that_does_is_left_out(capsys):
    command = ["label", "photos/two.png", "--model", "face68", "--out", "a.json", "--tolerance"]
    assert main([*command, "0.01"]) == 0
    assert "labelled 0 of the 2 faces" in capsys.readouterr().err
    assert json.loads(Path("a.json").read_text())[0]["faces"] == []

    class Lopsided(Landmarker):
        def forward(self, images, boxes):
            places = torch.tensor([[0.3, 0.3], [0.7, 0.3], [0.54, 0.5], [0.4, 0.8], [0.6, 0.8]])
            return boxes[:, None, :2] + places * (boxes[:, 2:] - boxes[:, :2])[:, None]

    def middle(rgb):
        return [np.array([0.25, 0.25, 0.75, 0.75]) * len(rgb) - 0.5]

    teacher, picture = Aligner(Lopsided(FIVE), middle), Picture(np.zeros((200, 200), np.uint8))
    faces, agrees, dropped = consistent_faces(teacher, picture, 40, 2)
    assert (agrees.tolist(), dropped) == ([[True, True, False, True, True]], 0)
    assert faces.points[0, 2].tolist() == pytest.approx([99.5, 99.5], abs=0.1)


def test_a_sure_face_gets_one_look_and_a_doubtful_one_goes_on(
    aligner, photo, photo_face, monkeypatch
):
    faces, agrees, dropped = consistent_faces(aligner, Picture(photo), 40, 0.01, sure=0.5)
    assert (faces.points.equal(photo_face.points), agrees.all(), dropped) == (True, True, 0)

    astray = replace(photo_face, points=photo_face.points + 5, scores=torch.tensor([0.6]))
    monkeypatch.setattr(aligner, "find", lambda *_: astray)
    faces = consistent_faces(aligner, Picture(photo), 40, 0.5, sure=0.5)[0]
    assert (faces.points - photo_face.points).norm(dim=2).mean() < 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["photos", "--out", "a.csv"], "must be a .json or .jsonl file"),
        (["clip.mp4", "--out", "a.json"], "only pictures can be labelled"),
        (["photos", "--out", "a.json", "--tolerance", "nan"], "--tolerance must be from"),
    ],
)
def test_what_cannot_be_labelled_is_refused(arguments, message, capsys):
    assert main(["label", *arguments]) == 1
    assert message in capsys.readouterr().err
