import json

import numpy as np
import pytest
import torch
from PIL import Image

from torch_align import Aligner, Landmarker, Scheme, evaluate
from torch_align.cli import main
from torch_align.data import LabelError
from torch_align.evaluation.sheet import worst_faces

NAMES = ["snout", "fin", "tail", "belly", "eye", "gill", "spot"]
PLACES = torch.tensor([[10.0, 30], [30, 10], [55, 30], [30, 50], [18, 25], [22, 35], [40, 30]])
BOX = ["box_x0", "box_y0", "box_x1", "box_y1"]


class Fixed(Landmarker):
    def forward(self, images, boxes):
        return PLACES.expand(len(boxes), -1, -1)


@pytest.fixture
def model():
    return Aligner(Fixed(Scheme("fish", NAMES)), lambda rgb: [[7, 5, 57, 55]] * int(rgb.any()))


def labels(folder, names=NAMES, order=range(7)):
    """The snout is off by 1 and 3 pixels; the fin by 4, in one picture; no spot is labelled."""
    points = PLACES.repeat(2, 1, 1)
    points[:, 0, 0] += torch.tensor([1, 3])
    points[0, 1], points[1, 1, 1], points[:, 6] = torch.nan, 14, torch.nan
    rows = [["image", *BOX, *(f"{names[i]}_{axis}" for i in order for axis in "xy")]]
    for name, grey, own in zip(("a.png", "é.png"), (0, 90), points, strict=True):
        Image.new("L", (64, 64), grey).save(folder / name)
        rows.append([name, 7, 5, 57, 55, *own[list(order)].flatten().tolist()])
    text = "\n".join(",".join(map(str, row)) for row in rows)
    (folder / "labels.csv").write_text(text, "utf-8")
    return folder


@pytest.mark.parametrize(
    "form", [{}, {"order": [2, 0, 1, 6, 5, 4, 3]}, {"names": [f"p{i}" for i in range(1, 8)]}]
)
def test_each_point_has_its_error_by_the_models_name(model, tmp_path, form):
    report = evaluate(model, labels(tmp_path, **form))
    assert report["points"] == pytest.approx(dict.fromkeys(NAMES[:6], 0) | {"snout": 4, "fin": 8})
    assert report["pixels"] == pytest.approx((1 / 5 + 7 / 6) / 2)
    assert report["nme"] == pytest.approx(2 * report["pixels"])


def test_names_that_are_out_of_order_and_not_all_the_models_are_refused(model, tmp_path):
    with pytest.raises(LabelError, match="none named 'snout'"):
        evaluate(model, labels(tmp_path, ["nose", *NAMES[1:]], [1, 0, 2, 3, 4, 5, 6]))


def test_a_missed_face_is_on_the_sheet_but_in_no_points_error(model, tmp_path):
    sheet = tmp_path / "worst.png"
    sheet.write_text("mine")
    report = evaluate(model, labels(tmp_path), boxes="detector", sheet=sheet)
    assert (report["missed"], report["pixels"]) == (1, pytest.approx(7 / 6))
    assert report["points"]["snout"] / report["points"]["fin"] == pytest.approx(3 / 4)
    assert [face["image"] for face in report["worst_faces"]] == ["a.png", "é.png"]
    tiles = np.hsplit(np.asarray(Image.open(sheet)), 2)

    def has(colour):
        return [bool((tile[:256] == colour).all(2).any()) for tile in tiles]

    assert (has((255, 60, 60)), has((40, 220, 90))) == ([True, True], [False, True])
    assert all(tile[256:].any() for tile in tiles)
    assert (tmp_path / "worst.png.bak").read_text() == "mine"
    for name, message in (("a.png", "is a labelled picture"), ("labels.csv", "must be a .jpg")):
        with pytest.raises(ValueError, match=message):
            evaluate(model, tmp_path, sheet=tmp_path / name)


def test_missed_faces_leave_room_for_the_worst_of_the_others():
    errors = torch.cat((torch.arange(30.0), torch.full((30,), torch.inf)))
    assert worst_faces(errors) == [*range(30, 42), *range(29, 17, -1)]


def test_the_command_prints_the_worst_points_unless_all_are_asked_for(
    model, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("torch_align.cli.evaluate.load_aligner", lambda _: model)
    command = ["evaluate", "fish", str(labels(tmp_path))]
    assert main([*command, "--sheet", str(tmp_path / "worst.jpg")]) == 0
    assert list(json.loads(capsys.readouterr().out)["worst_points"]) == [
        "fin",
        "snout",
        *NAMES[2:5],
    ]
    assert Image.open(tmp_path / "worst.jpg").format == "JPEG"
    assert main([*command, "--points"]) == 0
    assert list(json.loads(capsys.readouterr().out)["points"]) == NAMES[:6]
