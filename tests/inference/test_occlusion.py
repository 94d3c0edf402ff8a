import csv
import json

import cv2
import numpy as np
import pytest
import torch

import torch_align
from tests.helpers import pts_text, write
from torch_align import FIVE, IBUG68, Augmentation, LandmarkDataModule
from torch_align.cli import main
from torch_align.images.augmentation import Example
from torch_align.solvers.convex import error_calibration

EYES, MOUTH, NOSE = slice(36, 48), slice(48, 68), 30


@pytest.fixture(scope="module")
def masked(photo):
    return cv2.ellipse(photo.copy(), ((265, 285), (160, 105), 0), (150, 190, 220), -1)


WRONG_VIEW = pytest.mark.xfail(reason="it takes the masked face for a profile", strict=True)
NAMES = "face68", "face68_accurate", "face68_linear"


@pytest.mark.parametrize("name", [*NAMES, pytest.param("face68_multiview", marks=WRONG_VIEW)])
def test_what_a_mask_or_dark_glasses_cover_is_told(name, photo, masked, photo_face, device):
    aligner, shaded = torch_align.load(name, device=device), photo.copy()
    for eye in IBUG68.convert(photo_face.points[0], FIVE)[:2].tolist():
        cv2.ellipse(shaded, (eye, (62, 46), 0), (15, 15, 15), -1)
    plain, mask, glasses = aligner.predict([photo, masked, shaded], [photo_face.boxes] * 3)
    assert plain.occlusion.shape == plain.uncertainty.shape == (1, 68)
    assert plain.occlusion[0, MOUTH].max() < 0.2
    assert mask.occlusion[0, MOUTH].mean() > 0.5 > mask.occlusion[0, EYES].mean()
    assert glasses.occlusion[0, EYES].mean() > 0.5 > glasses.occlusion[0, MOUTH].mean()
    assert mask.uncertainty[0, MOUTH].mean() > 1.3 * plain.uncertainty[0, MOUTH].mean()


def test_uncertainty_is_in_pixels(aligner, photo, photo_face):
    large = aligner.predict(cv2.resize(photo, None, fx=3, fy=3), 3 * photo_face.boxes + 1)
    assert 1 < photo_face.uncertainty.mean() < 6
    assert large.uncertainty.mean() / photo_face.uncertainty.mean() == pytest.approx(3, rel=0.1)


def test_they_follow_their_faces_and_are_none_without_such_a_judge(aligner, photo, masked):
    both = np.hstack((photo, masked))
    *_, tracked = aligner.track([np.hstack((photo, 0 * photo)), both], detect_every=1)
    assert (tracked.occlusion[:, MOUTH].mean(1) > 0.5).tolist() == [False, True]
    assert tracked[1].occlusion.equal(tracked.occlusion[1:])
    assert aligner.predict(photo[400:]).uncertainty.shape == (0, 68)
    faces = torch_align.load("face5").predict(photo)
    assert (faces.occlusion, faces.uncertainty) == (None, None)


def test_the_outputs_and_the_overlay_show_them(aligner, photo_face, photo, masked, tmp_path):
    cv2.imwrite(path := str(tmp_path / "a.png"), masked[..., ::-1])
    faces = aligner.predict(path)
    for name in ("a.json", "a.csv", "a.coco.json"):
        assert main(["predict", path, "--out", str(tmp_path / name)]) == 0
    [record] = json.loads((tmp_path / "a.json").read_text())[0]["faces"]
    [row] = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    for field in ("occlusion", "uncertainty"):
        np.testing.assert_allclose(record[field], getattr(faces, field)[0], atol=0.006)
        assert float(row[f"nose_tip_{field}"]) == record[field][NOSE]
    flags = json.loads((tmp_path / "a.coco.json").read_text())["annotations"][0]["keypoints"][2::3]
    assert (flags[39], flags[57]) == (2, 1)

    def orange(picture, faces):
        return (torch_align.draw(picture, faces)[260:310, 225:305] == (255, 160, 0)).all(2).any()

    assert (orange(masked, faces), orange(photo, photo_face)) == (True, False)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("cover", ["clutter", "worn"])
def test_augmentation_marks_the_points_that_it_covers(cover, seed, photo_face):
    steady = {"roll": 0, "turn": 0, "bend": 0, "gamma": 0, "blur": 0, "noise": 0, "occlusion": 0}
    vary, shades = Augmentation(**steady | {cover: 1}).with_occlusion, []
    for shade in (0, 255):  # What is covered looks the same on both.
        pixels = np.full((600, 512), shade, np.uint8)
        face = Example(pixels, photo_face.points[0].numpy(), photo_face.boxes[0].numpy())
        (pixels, points, _), covered = vary(face, IBUG68, np.random.default_rng(seed), 0 * pixels)
        x, y = points.round().astype(int).T
        shades.append(pixels[y, x])
    np.testing.assert_array_equal(covered, np.where(shades[0] == shades[1], 1, np.nan))
    assert cover == "clutter" or np.nansum(covered) >= 12


def test_marked_labels_reach_the_batch_through_a_mirror(tmp_path):
    points = np.array([[30.0, 30], [66, 30], [48, 48], [35, 66], [61, 66]])
    marked = np.vstack((-points[:1] - 2, points[1:4], [[-2, -2]]))
    files = {"a.png": None, "a.pts": pts_text(marked), "b.png": None, "b.pts": pts_text(points)}
    vary = Augmentation(occlusion=0)
    data = LandmarkDataModule(write(tmp_path, files), validation=0, augmentation=vary, copies=16)
    batch = next(iter(data.train_dataloader()))
    rows = {tuple(row) for row in batch.covered.nan_to_num(-1).tolist()}
    assert rows == {(1, 0, 0, 0, -1), (0, 1, 0, -1, 0), (0, 0, 0, 0, 0)}
    assert batch.covered.isnan().equal(batch.points[..., 0].isnan())

    write(tmp_path, {"a.pts": pts_text(points)})
    data = LandmarkDataModule(tmp_path, validation=0, augmentation=vary)
    assert next(iter(data.train_dataloader())).covered.isnan().all()


def test_calibration_gives_the_mean_error_and_not_the_usual_one():
    torch.manual_seed(0)
    guesses = torch.randn(4000, 2)
    errors = (0.5 * guesses + torch.tensor([1, -1])).exp() * torch.empty(4000, 2).exponential_()
    errors[::7] = torch.nan
    gain, shifts = error_calibration(guesses, errors.log())
    assert [gain.item(), *shifts.tolist()] == pytest.approx([0.5, 1, -1], abs=0.06)
