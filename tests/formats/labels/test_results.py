"""What `torch-align predict` writes, and reading it back."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.helpers import pts_text
from torch_align import IBUG68, WFLW98
from torch_align.cli import main
from torch_align.data import FaceSet, LabelError

OUTPUTS = [
    ["out/a.json"],
    ["out/a.jsonl"],
    ["out/a.csv"],
    ["out/a.coco.json"],
    ["out/a.xml"],
    ["out", "--format", "pts"],
]


@pytest.fixture
def photos(photo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "=in" / "b").mkdir(parents=True)
    small, exif = photo[::2, ::2], Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(small)).save("=in/a.JPG", exif=exif)
    Image.fromarray(np.hstack((small, small[:, ::-1]))).save("=in/a.png")
    Image.fromarray(small).save("=in/a.2.webp")
    Image.fromarray(small).save('=in/b/顔, "a".png')
    Image.new("RGB", (99, 99)).save("=in/blank.png")
    return tmp_path / "=in"


def labelled(root):
    return FaceSet(root, validation=0).split("train")


@pytest.mark.parametrize("output", OUTPUTS, ids=lambda o: o[0])
def test_every_format_reads_back(aligner, photos, output, monkeypatch):
    assert main(["predict", "=in", "--output", *output]) == 0
    monkeypatch.chdir(photos / "b")
    for root in {output[0], "out"}:
        faces = labelled(photos.parent / root)
        assert FaceSet(photos.parent / root).scheme == IBUG68
        assert len(faces) == 5
        for face in faces:
            gaps = np.abs(aligner.predict(face.path).points.numpy() - face.points).max((1, 2))
            assert gaps.min() < (0.51 if root.endswith("xml") or "xml" in output[0] else 0.011)


def test_a_name_that_looks_like_a_formula_stays_text(photos):
    main(["predict", "=in", "--output", "a.csv"])
    with (photos.parent / "a.csv").open(encoding="utf-8-sig") as file:
        assert {row["image"][:5] for row in csv.DictReader(file)} == {"./=in"}


def test_a_csv_that_a_spreadsheet_has_saved_reads_the_same(photos):
    main(["predict", "=in/a.png", "--output", "a.csv"])
    header, *rows = (line.split(",") for line in (photos.parent / "a.csv").read_text().splitlines())
    rows = [
        [row[0].replace("/", "\\"), *(cell.replace(".", ",") for cell in row[1:])] for row in rows
    ]
    text = "\ufeff" + "\r\n\r\n".join(";".join(row) for row in (map(str.upper, header), *rows))
    (photos.parent / "b.csv").write_text(text, "utf-8", newline="")
    for one, other in zip(labelled("a.csv"), labelled("b.csv"), strict=True):
        assert (one.points == other.points).all()
        assert (one.box == other.box).all()


def test_a_corrected_file_is_kept_when_it_is_replaced(photos):
    path = photos.parent / "a.csv"
    path.write_text("corrected")
    for _ in range(2):
        assert main(["predict", "=in/a.png", "--output", "a.csv"]) == 0
    assert [backup.read_text() for backup in photos.parent.glob("*.bak")] == ["corrected"]


@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_a_namesake_elsewhere_is_not_taken_for_the_picture(photos, name, monkeypatch):
    shutil.copy(photos / "a.png", photos.parent / "a.png")
    monkeypatch.chdir(photos)
    main(["predict", "a.png", "--output", f"../{name}"])
    monkeypatch.chdir(photos.parent)
    assert labelled(name)[0].path.samefile(photos / "a.png")


def test_an_accent_may_be_spelt_either_way(photos):
    (photos / "a.png").rename("\u00e9.png")
    main(["predict", "\u00e9.png", "--output", "a.csv"])
    path = photos.parent / "a.csv"
    path.write_text(path.read_text("utf-8").replace("\u00e9", "e\u0301"), "utf-8")
    assert len(labelled(path)) == 2


def test_a_large_folder_comes_in_order(photos, capsys):
    for index in range(20):
        shutil.copy(
            photos / ("a.png" if index % 3 else "blank.png"), photos / "b" / f"{index:02}.png"
        )
    (photos / "b" / "07.png").write_text("damaged")
    assert main(["predict", "=in/b", "--format", "jsonl"]) == 1
    records = map(json.loads, capsys.readouterr().out.splitlines())
    counts = [len(record["faces"]) if "faces" in record else None for record in records]
    assert counts == [None if i == 7 else 2 * bool(i % 3) for i in range(20)] + [1]


def test_min_score_leaves_out_doubtful_faces(photo_path, capsys):
    main(["predict", photo_path, "--box", "200", "450", "330", "590", "--min-score", "0.5"])
    assert json.loads(capsys.readouterr().out)[0]["faces"] == []


def test_labels_are_never_replaced(photos, capsys):
    (photos / "b" / "mine.pts").write_text("corrected")
    assert main(["predict", "=in", "--format", "pts", "--output", "=in"]) == 1
    assert "may hold corrected labels" in capsys.readouterr().err
    shutil.copy(photos / "a.png", "a.json")
    assert main(["predict", "a.json", "--output", "a.json"]) == 1
    assert "is an input" in capsys.readouterr().err


def test_an_interrupted_run_keeps_the_old_file_and_what_was_done(photos, monkeypatch, capsys):
    (photos.parent / "a.json").write_text("earlier")

    def write_to(job, writer):
        writer.write(next(job._outcomes(job.inputs.pictures[:1], writer)).record)
        raise KeyboardInterrupt

    monkeypatch.setattr("torch_align.cli.prediction._Prediction.write_to", write_to)
    assert main(["predict", "=in", "--output", "a.json"]) == 130
    [partial] = photos.parent.glob("a.*.partial.json")
    assert partial.name in capsys.readouterr().err
    assert len(json.loads(partial.read_text())) == 1
    assert (photos.parent / "a.json").read_text() == "earlier"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"image": "a.png", "faces": []}\n{"image"', "line 2: is not JSON"),
        ('{"image": "a.png", "faces": [{}]}', "line 1: cannot be read: 'points' is missing"),
        ('{"video": "a.mp4", "faces": []}', "a video's frame"),
        ('{"image": "a.png", "faces": [{"points": [[9, 9], [1e999, 9]]}]}', "infinite"),
        (
            '{"image": "no.png", "faces": [{"points": [[9, 9], [20, 9]]}]}',
            "line 1: no.png: is labelled, but",
        ),
        ("[]", "has no face"),
    ],
)
def test_bad_records_are_named_with_their_line(photos, text, message):
    (photos / "a.jsonl").write_text(text)
    with pytest.raises(LabelError, match=rf"a\.jsonl.*{message}"):
        labelled(photos / "a.jsonl")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: 4 * p, r"line \d+: a\.png: the point .* does not fit the 512 x 600 picture"),
        (lambda p: p / 600, "not fractions"),
        (lambda p: p * np.where(np.arange(68) == 10, 10, 1)[:, None], "line 14: "),
    ],
)
def test_labels_that_do_not_fit_their_picture_are_reported(
    photo, photo_face, tmp_path, change, message
):
    Image.fromarray(photo).save(tmp_path / "a.png")
    (tmp_path / "a.pts").write_text(pts_text(change(photo_face.points[0].numpy())))
    with pytest.raises(LabelError, match=rf"a\.pts, .*{message}"):
        labelled(tmp_path)


def test_wflw_is_read_and_scores_a_68_point_model(aligner, photo, photo_face, tmp_path, capsys):
    assert [WFLW98.mirror[i] for i in (1, 33, 37, 38, 41, 55, 60, 62, 65, 76, 83, 88, 93, 96)] == [
        *(31, 46, 42, 50, 47, 59, 72, 70, 75, 82, 87, 92, 95, 97)
    ]
    points = WFLW98.adopt(photo_face.points[0], IBUG68)[:98].nan_to_num(250)
    lists = tmp_path / "WFLW_annotations" / "list_98pt_rect_attr_train_test"
    for folder in (lists, tmp_path / "WFLW_images" / "0--Parade"):
        folder.mkdir(parents=True)
    Image.fromarray(photo).save(folder / "a b.png")
    numbers = [*points.flatten().tolist(), *photo_face.boxes[0].tolist(), *[0] * 6]
    for split in ("train", "test"):
        (lists / f"list_98pt_rect_attr_{split}.txt").write_text(
            " ".join(map(str, numbers)) + " 0--Parade/a b.png\r\n"
        )
    assert FaceSet(tmp_path).scheme == WFLW98
    assert (labelled(tmp_path)[0].points == points.numpy()).all()
    assert main(["evaluate", "face68", str(tmp_path)]) == 0
    assert json.loads(capsys.readouterr().out)["nme"] < 0.01


def test_the_same_command_finishes_a_pts_folder(photos, capsys):
    assert main(["predict", "=in/a.png", "--format", "pts", "--output", "out"]) == 0
    corrected = photos.parent / "out" / "a.pts"
    corrected.write_text(text := corrected.read_text() + "\n\n")
    assert main(["predict", "=in", "--format", "pts", "--output", "out"]) == 0
    assert "which are kept" in capsys.readouterr().err
    assert (corrected.read_text(), len(labelled("out"))) == (text, 5)


def test_openness_is_in_the_outputs_after_the_other_columns(photo_path, photo_face, tmp_path):
    for name in ("a.json", "a.csv"):
        main(["predict", photo_path, "--output", str(tmp_path / name)])
    [face] = json.loads((tmp_path / "a.json").read_text())[0]["faces"]
    expected = [*photo_face.eye_openness[0].tolist(), photo_face.mouth_openness.item()]
    assert [*face["eye_openness"], face["mouth_openness"]] == pytest.approx(expected, abs=1e-3)
    header, row = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    assert header[-3:] == ["left_eye_openness", "right_eye_openness", "mouth_openness"]
    assert [*map(float, row[-3:])] == pytest.approx(expected, abs=1e-3)
    for deleted in (1, 2, 4):
        lines = header, row[:20] + row[20 + deleted :]
        (tmp_path / "a.csv").write_text("\n".join(map(",".join, lines)))
        with pytest.raises(LabelError, match="not under their columns"):
            labelled(tmp_path / "a.csv")
