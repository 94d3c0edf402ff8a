import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from torch_align import IBUG68, Aligner, Faces
from torch_align.cli import main, prediction
from torch_align.data import FaceSet
from torch_align.formats.labels.layouts import read_faces
from torch_align.formats.labels.results import face_records
from torch_align.formats.labels.review import LABELS, PICTURES, SKELETON, write_labels
from torch_align.geometry.head import HEAD68
from torch_align.images.webm import VideoWriter


@pytest.fixture(scope="module")
def head(photo):
    return cv2.resize(photo[40:440, 90:430], (160, 188), interpolation=cv2.INTER_AREA)


@pytest.fixture(autouse=True)
def photos(head, aligner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("torch_align.cli.job.load_aligner", lambda _: aligner)
    for folder in ("in/one", "in/two"):
        Path(folder).mkdir(parents=True)
    Image.fromarray(head).save("in/one/a.jpg")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(cv2.GaussianBlur(head, (0, 0), 2.5))).save("in/two/a.jpg", exif=exif)
    Image.new("RGB", (64, 64)).save("in/none.bmp")


def review(*arguments):
    assert main(["predict", *arguments, "--review", "out"]) == 0
    return json.loads(Path("out", LABELS).read_text())


def test_the_worst_come_first_upright_and_are_read_back(aligner):
    content = review("in", "--min-score", "1")
    names = [image["file_name"] for image in content["images"]]
    assert names == ["01-two-a.jpg", "02-one-a.jpg", "03-none.png"]
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "annotations",
        SKELETON.name,
        "images",
    ]
    turned = Image.open(Path("out", PICTURES, names[0]))
    assert (turned.size, dict(turned.getexif())) == ((160, 188), {})
    assert Path("out", PICTURES, names[1]).read_bytes() == Path("in/one/a.jpg").read_bytes()
    assert [note["segmentation"] for note in content["annotations"]] == [[], []]

    data = FaceSet("out", validation=0)
    assert data.scheme == IBUG68
    for face, source in zip(data.split("train"), ("in/two/a.jpg", "in/one/a.jpg"), strict=True):
        np.testing.assert_allclose(face.points, aligner.predict(source).points[0], atol=0.01)
        assert face.labelled_by == "face68"


def test_pictures_without_a_face_get_only_a_share():
    for number in range(4):
        shutil.copy("in/none.bmp", f"in/none{number}.bmp")
        shutil.copy("in/one/a.jpg", f"in/a{number}.jpg")
    content = review("in", "--review-count", "4")
    assert (len(content["images"]), len(content["annotations"])) == (4, 3)
    assert content["images"][0]["source"] == str(Path("in/two/a.jpg"))


def test_a_still_clip_gives_one_frame_and_the_one_where_the_face_was_lost(head):
    with VideoWriter(Path("clip.mp4"), 4) as clip:
        for frame in [0 * head] * 2 + [head] * 6 + [0 * head] * 4:
            clip.write(frame)
    face, lost = review("clip.mp4")["images"]
    assert (2 <= face["frame"] < 8, lost["frame"]) == (True, 8)
    assert lost["file_name"] == "02-clip-mp4-000008.jpg"


@pytest.mark.parametrize("box", [[], ["--box", "35", "50", "125", "145"]])
def test_without_a_judge_unsteady_points_are_the_doubtful_ones(aligner, monkeypatch, box):
    bare = Aligner(aligner.landmarker, lambda _: [[35, 50, 125, 145]])
    monkeypatch.setattr("torch_align.cli.job.load_aligner", lambda _: bare)
    noise = np.random.default_rng(0).integers(0, 255, (188, 160), np.uint8)
    Image.fromarray(noise).save("noise.png")
    worse, better = review("in/one/a.jpg", "noise.png", *box)["images"]
    assert better["source"] == str(Path("in/one/a.jpg"))
    assert worse["doubt"] > 3 * better["doubt"] > 0
    assert better["doubt"] < 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--review", "in/one"], "may hold corrected labels"),
        (["--review", "a.jpg"], "takes a folder"),
        (["--review", "out", "--output", "out/a.csv"], "must be outside"),
        (["--review", "out", "--review-count", "0"], "from 1 to 1,000"),
        (["--review-count", "5"], "needs --review"),
    ],
)
def test_what_is_refused_changes_nothing(arguments, message, capsys):
    before = sorted(Path().rglob("*"))
    assert main(["predict", "in", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert sorted(Path().rglob("*")) == before


def test_labels_that_arrive_during_the_run_are_kept(monkeypatch):
    write_to = prediction._Prediction.write_to

    def and_correct(job, writer):
        write_to(job, writer)
        Path("out/annotations").mkdir()
        Path("out", LABELS).write_text("corrected")

    monkeypatch.setattr(prediction._Prediction, "write_to", and_correct)
    assert main(["predict", "in", "--review", "out"]) == 1
    assert [path.name for path in Path("out").iterdir()] == ["annotations"]
    assert Path("out", LABELS).read_text() == "corrected"


def test_hidden_points_come_back_unlabelled_also_from_cvat():
    turn = np.radians(70)
    points = HEAD68.points @ np.array([[np.cos(turn), 0], [0, 1], [np.sin(turn), 0]])
    points = torch.tensor(80 + 50 * points / np.abs(points).max()).float()[None]
    faces = Faces(points, IBUG68.boxes(points), torch.ones(1), IBUG68, (160, 188))
    record = {"image": "a.jpg", "width": 160, "height": 188, "faces": face_records(faces)}
    write_labels(Path("out"), IBUG68, [record], points[0].numpy())
    shutil.copytree("in/one", Path("out", PICTURES))
    expected = points[0].where(faces.visible[0, :, None], torch.nan)
    assert 10 < expected[:, 0].isnan().sum() < 40
    np.testing.assert_allclose(read_faces(Path("out"))[1][0].points, expected, atol=0.01)

    # A task may have its points in another order, and its subset another name.
    content = json.loads(Path("out", LABELS).read_text())
    content["categories"][0]["keypoints"].reverse()
    note = content["annotations"][0]
    note["keypoints"] = np.reshape(note["keypoints"], (-1, 3))[::-1].ravel().tolist()
    Path("out", LABELS).with_name("person_keypoints_Train.json").write_text(json.dumps(content))
    with pytest.raises(ValueError, match="keep one"):
        read_faces(Path("out"))
    Path("out", LABELS).unlink()
    [face] = read_faces(Path("out"))[1]
    np.testing.assert_allclose(face.points, expected, atol=0.01)
    assert face.path.is_file()

    [label] = json.loads(Path("out", SKELETON).read_text())
    svg = ElementTree.fromstring(f"<svg>{label['svg']}</svg>")
    nodes = {int(c.get("data-node-id")): c.get("data-label-name") for c in svg.iter("circle")}
    assert label["name"] == content["categories"][0]["name"]
    assert [part["name"] for part in label["sublabels"]] == [*nodes.values()] == IBUG68.names
    edges = [[int(e.get(f"data-node-{end}")) for end in ("from", "to")] for e in svg.iter("line")]
    assert (edges, min(nodes)) == (content["categories"][0]["skeleton"], 1)


def test_update_does_not_hold_a_models_own_labels_against_it(monkeypatch, capsys):
    review("in")
    errors = iter(torch.tensor([0.0, 1, 0, 1]))
    monkeypatch.setattr("torch_align.evaluation.set_aside.face_errors", lambda *_: next(errors))
    monkeypatch.setattr("torch_align.data.faceset.held_out", lambda names, _: {names[0]})
    monkeypatch.setattr(Aligner, "update", lambda *_, **__: None)
    command = ["update", "face68", "out", "--out", "a.safetensors"]
    assert main(command) == 0
    assert "this model's own" in capsys.readouterr().err
    Path("out", LABELS).write_text(Path("out", LABELS).read_text().replace("face68", "teacher"))
    assert main(command) == 1
    assert "nothing was saved" in capsys.readouterr().err
