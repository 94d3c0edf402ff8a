"""The shipped weights on the published test faces."""

from functools import cache

import numpy as np
import pytest
import torch

import torch_align
from torch_align import IBUG68, Source
from torch_align.data import FaceSet
from torch_align.data.boxes import stacked_boxes, stacked_points
from torch_align.evaluation.detection import DetectionTally
from torch_align.evaluation.evaluate import face_errors
from torch_align.evaluation.metrics import area_under_roc
from torch_align.formats.labels.tables import read_columns
from torch_align.geometry.errors import normalised_errors
from torch_align.geometry.openings import aspect_ratios, eyes_of
from torch_align.images.augmentation import Example, resize_and_roll
from torch_align.images.picture import Picture


def missed(*values, figure):
    """A target that the shipped weights do not reach yet."""
    return pytest.param(*values, marks=pytest.mark.xfail(reason=f"it is {figure}", strict=True))


@cache
def face_set(root):
    return FaceSet(root)


@cache
def detected(aligner, root, call="predict"):
    tally = DetectionTally()
    for scene in Source(str(root)).scenes("test"):
        found = getattr(aligner, call)(scene.path)
        tally.add(found.boxes, torch.ones(len(found.boxes)), torch.tensor(scene.boxes))
    return tally.at()


@cache
def scored(name, root):
    """Each test face's error and score. Once, since face68_accurate takes most of a minute."""
    faces, aligner = face_set(root).split("test"), torch_align.load(name)
    found = aligner.predict([face.path for face in faces], [face.box for face in faces])
    points, scores = (torch.cat([getattr(f, key) for f in found]) for key in ("points", "scores"))
    return normalised_errors(points, stacked_points(faces), stacked_boxes(faces), IBUG68), scores


@pytest.mark.parametrize(
    ("name", "folders", "most"),
    [
        ("face68", ("lfpw", "helen", "ibug"), 3.45),
        missed("face68", ("lfpw", "helen", "ibug"), 3.30, figure="3.40"),
        ("face68", ("ibug",), 5.9),
        ("face68_linear", ("lfpw", "helen", "ibug"), 4.35),
        ("face68_linear", ("lfpw", "helen"), 3.40),
        ("face68_accurate", ("lfpw", "helen", "ibug"), 3.20),
        missed("face68_accurate", ("lfpw", "helen", "ibug"), 3.10, figure=3.15),
    ],
)
def test_300w_error(real_data, name, folders, most):
    chosen = [face.name.startswith(folders) for face in face_set(real_data / "300w").split("test")]
    assert scored(name, real_data / "300w")[0][chosen].mean() <= most


@pytest.mark.parametrize("name", ["face68", "face68_accurate", "face68_linear"])
def test_the_cards_figure_is_true(real_data, name):
    errors, figures = scored(name, real_data / "300w")[0], torch_align.load(name).card.figures
    assert len(errors) == 689
    assert errors.mean().item() == pytest.approx(figures["test/nme"], abs=0.02)


@pytest.mark.parametrize("most", [5.8, missed(5.7, figure=5.71)])
def test_face98_on_wflw(real_data, most):
    assert torch_align.evaluate(torch_align.load("face98"), real_data / "wflw")["nme"] <= most


@pytest.mark.parametrize(("name", "most"), [("mtcnn", 11.7), ("cfan", 11), ("dcnn", 10)])
def test_the_baselines_are_trained_in_earnest(real_data, name, most, tmp_path):
    # On every fourth face, since all would take a minute.
    (tmp_path / "AFLW").symlink_to(real_data / "mtfl/AFLW")
    lines = (real_data / "mtfl/testing.txt").read_text().splitlines(keepends=True)
    (tmp_path / "testing.txt").write_text("".join(lines[::4]))
    report = torch_align.evaluate(torch_align.load(name), tmp_path, boxes="detector")
    assert report["nme"] <= most
    assert report["missed"] <= 0.05 * report["faces"]


def test_five_points_from_the_photo_alone(real_data):
    report = torch_align.evaluate(torch_align.load("face5"), real_data / "mtfl", boxes="detector")
    assert report["nme"] <= 6.5
    assert report["failure_rate"] <= 12


@pytest.mark.parametrize(
    ("scale", "roll", "allowed"), [(0.5, 0, 0.05), (8, 0, 0.05), (1, 30, 0.1), (1, -30, 0.1)]
)
def test_resized_and_rolled_faces_score_alike(real_data, scale, roll, allowed):
    models = {name: (torch_align.load(name), []) for name in ("face68", "face68_linear")}
    for face in face_set(real_data / "300w").split("test"):
        original = Example(Picture(face.path).rgb(), face.points, face.box)
        image, labels, box = resize_and_roll(original, scale, roll)
        for aligner, errors in models.values():
            found = aligner.predict(image, box)
            errors.append(
                normalised_errors(found.points, torch.tensor(labels), found.boxes, IBUG68)
            )
    for name, (_, errors) in models.items():
        plain = scored(name, real_data / "300w")[0].mean().item()
        assert torch.cat(errors).mean().item() == pytest.approx(plain, rel=allowed), name


@pytest.mark.parametrize(("folder", "recall"), [("wider", 90), ("300w", 99), ("cfp", 95)])
def test_detection(aligner, real_data, folder, recall):
    assert detected(aligner, real_data / folder).recall >= recall


def test_few_boxes_are_false(aligner, real_data):
    assert detected(aligner, real_data / "wider", "detect").false_per_scene <= 0.15


@pytest.mark.parametrize(
    ("folder", "training", "test"), [("300w", 2014, 689), ("mtfl", 9999, 2995), ("cfp", 1600, 200)]
)
def test_the_published_layouts_are_read_whole(real_data, folder, training, test):
    faces = face_set(real_data / folder)
    assert len(faces.split("train")) + len(faces.split("validation")) == training
    assert 0.07 < len(faces.split("validation")) / training < 0.13
    assert len(faces.split("test")) == test


@pytest.mark.parametrize("name", ["face68", "face68_multiview"])
def test_faces_from_profile_to_profile(real_data, name):
    aligner, faces = torch_align.load(name), face_set(real_data / "aflw").split("test")
    rows = read_columns(real_data / "aflw" / "boxes.csv", ["image", "yaw"])
    table = {row.fields[0]: row.numbers(1)[0] for row in rows}
    yaws = torch.tensor([table[face.name] for face in faces])
    errors = face_errors(aligner, faces, IBUG68, "box")
    for low, high, most in ((0, 30, 2.8), (30, 60, 3.8), (60, 180, 4.8)):
        assert errors[(yaws.abs() >= low) & (yaws.abs() < high)].mean() <= most
    assert torch_align.evaluate(aligner, real_data / "cfp", normaliser="box")["nme"] <= 4.0
    found = aligner.predict([face.path for face in faces], [face.box for face in faces])
    assert (torch.cat([f.pose[:, 0] for f in found]) - yaws).abs().mean() <= 6
    near = (torch.cat([f.view for f in found]) / 45 - (yaws / 45).round()).abs() <= 1
    assert near.float().mean() >= 0.98


@pytest.mark.parametrize(
    "name",
    [
        missed("face68", figure=0.899),
        "face68_linear",
        "face68_multiview",
        missed("face68_accurate", figure=0.81),
    ],
)
def test_the_score_tells_failures(real_data, name):
    errors, scores = scored(name, real_data / "300w")
    assert area_under_roc(scores, errors <= 8) >= 0.9


def test_hard_faces_and_shut_eyes(aligner, real_data):
    data = face_set(real_data / "wflw")
    assert face_errors(aligner, data.split("test"), data.scheme, "box").mean() <= 3.6
    faces = face_set(real_data / "300w").split("test")
    found = aligner.predict([face.path for face in faces], [face.box for face in faces])
    shapes = torch.cat([f.points for f in found]), stacked_points(faces)
    read, true = (aspect_ratios(points[:, eyes_of(IBUG68)]) for points in shapes)
    assert (read[true < 0.12] < 0.15).float().mean() >= 0.7
    assert (read[true > 0.22] < 0.15).float().mean() <= 0.01


@pytest.mark.parametrize("name", [n for n in torch_align.MODEL_NAMES if n.startswith("face68")])
def test_the_mean_score_is_the_share_of_good_fits(real_data, name):
    errors, scores = scored(name, real_data / "300w")
    assert abs(scores.mean() - (errors <= 8).float().mean()) <= 0.03


def test_occlusion_uncertainty_and_pose_agree_with_aflws_labels(aligner, real_data):
    faces = face_set(real_data / "aflw").split("test")
    found = aligner.predict([face.path for face in faces], [face.box for face in faces])
    fields = ("points", "occlusion", "uncertainty", "rotation")
    points, chances, said, rotations = (torch.cat([getattr(f, n) for f in found]) for n in fields)
    marks = torch.tensor(np.stack([face.occlusion for face in faces]))
    known = ~marks.isnan()
    assert area_under_roc(chances[known], marks[known] > 0) >= 0.85

    said, errors = said[known], (points - stacked_points(faces)).norm(dim=2)[known]
    for quarter in said.argsort().chunk(4):
        assert said[quarter].mean() == pytest.approx(errors[quarter].mean().item(), rel=0.25)

    rows = read_columns(real_data / "aflw" / "pose.csv", ["image", "yaw", "pitch", "roll"])
    table = {row.fields[0]: row.numbers(1) for row in rows}
    angles = np.array([table[face.name] for face in faces])
    misses = abs(torch_align.aflw2000_angles(rotations) - angles)[abs(angles[:, 0]) < 30]
    assert (misses.mean(0) <= (2.5, 4, 2.5)).all()


@pytest.mark.parametrize("clip", ["expressions", "head_turn"])
def test_the_face_is_held_through_a_clip(aligner, real_data, clip):
    results = aligner.track(real_data / "video" / f"{clip}.mp4")
    assert {tuple(faces.ids.tolist()) for faces in results} == {(0,)}


def test_a_brow_upside_down_is_no_second_face(aligner, real_data):
    assert len(aligner.predict(real_data / "300w/lfpw/trainset/image_0002.jpg")) == 1
