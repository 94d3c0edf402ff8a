import pickle
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

import torch_align
from tests.helpers import REPOSITORY, eye_span_error
from torch_align.formats.model_file import WEIGHTS

FIELDS = ("points", "boxes", "scores", "visible", "pose", "view")
# Model-labelled from an enlargement of the portrait: eye centres, nose tip, mouth corners.
PORTRAIT_POINTS = torch.tensor([[223.0, 192], [303, 189], [266, 234], [232, 278], [298, 275]])


@pytest.mark.parametrize("name", torch_align.MODEL_NAMES)
def test_the_portrait_has_one_face_with_its_points_in_place(name, photo):
    aligner = torch_align.load(name)
    photo_face = aligner.predict(photo)
    assert len(photo_face) == 1
    assert photo_face.points.dtype == torch.float32
    assert not photo_face.points.requires_grad
    assert photo_face.visible.all()
    assert 0.5 < photo_face.scores[0] <= 1
    five = aligner.scheme.convert(photo_face.points[0], torch_align.FIVE)
    assert (five - PORTRAIT_POINTS).norm(dim=1).max() < 8


@pytest.mark.parametrize(
    "form",
    [
        Image.fromarray,
        lambda rgb: Image.fromarray(rgb).convert("RGBA"),
        lambda rgb: Image.fromarray(rgb).convert("CMYK"),
        lambda rgb: torch.tensor(rgb).permute(2, 0, 1).contiguous(),
        lambda rgb: (torch.tensor(rgb).permute(2, 0, 1) / 255).requires_grad_(),
        lambda rgb: rgb / 255,
        lambda rgb: rgb.astype(np.uint16) * 257,
        lambda rgb: rgb[..., ::-1].copy()[..., ::-1],
        np.asfortranarray,
        lambda rgb: cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA),
    ],
)
def test_every_form_of_a_picture_gives_its_points(aligner, photo, photo_face, form):
    for boxes in (None, photo_face.boxes):
        assert eye_span_error(aligner.predict(form(photo), boxes).points, photo_face.points) < 0.01


def test_grey_bgr_and_files(aligner, photo, photo_face, photo_path, tmp_path):
    grey, exif = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(photo)).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "深.PNG")
    turned = Image.open(tmp_path / "turned.png")
    for image in (grey, photo_path, tmp_path / "turned.png", turned, tmp_path / "深.PNG"):
        assert eye_span_error(aligner.predict(image).points, photo_face.points) < 1
    bgr = aligner.predict(photo[..., ::-1].copy(), channels="bgr")
    assert eye_span_error(bgr.points, photo_face.points) < 0.01


@pytest.mark.parametrize("name", torch_align.MODEL_NAMES)
def test_forward_gives_predicts_points_and_a_gradient(name, photo, photo_face, device, monkeypatch):
    aligner, on_cpu = torch_align.load(name, device=device), torch_align.load(name)
    rounded = on_cpu.predict(photo, photo_face.boxes).points
    monkeypatch.setattr("torch_align.models.regressors.transformer._has_bfloat16", lambda: False)
    expected = on_cpu.predict(photo, photo_face.boxes).points
    assert (rounded - expected).norm(dim=2).mean() < 0.05
    images = (torch.tensor(photo, device=device).permute(2, 0, 1)[None] / 255).requires_grad_()
    points = aligner(images, photo_face.boxes.to(device))
    assert (points.cpu() - expected).norm(dim=2).mean() < 0.02
    points.sum().backward()
    assert images.grad.isfinite().all()
    assert images.grad.any()
    faces = aligner.predict(photo)
    assert {getattr(faces, field).device.type for field in FIELDS} == {device}


def test_given_boxes_give_one_face_each_in_order(aligner, photo):
    boxes = np.array([[10 * i, 5 * i, 10 * i + 150, 5 * i + 160] for i in range(-3, 27)])
    faces = aligner.predict(photo, boxes)
    assert faces.boxes.tolist() == boxes.tolist()
    assert faces.points.isfinite().all()
    for index, box in enumerate((boxes[0].tolist(), boxes[1:2], torch.tensor(boxes[2]).half())):
        assert aligner.predict(photo, box).points[0].equal(faces.points[index])
    assert aligner.predict(photo, boxes[-1]).points[0].equal(faces.points[-1])


def test_points_off_the_picture_are_not_visible(aligner, photo, photo_face):
    faces = aligner.predict(photo[:310], photo_face.boxes)
    assert faces.visible.equal(faces.points[..., 1] <= 309.5)
    assert faces.visible[0, 30] and not faces.visible[0, 8]


@pytest.mark.parametrize("shape", [(1, 1), (3, 900, 3), (240, 320, 3)])
def test_no_face_gives_an_empty_result(aligner, shape):
    noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    for faces in (aligner.predict(noise), aligner.predict(noise * 0), aligner.predict(noise, [])):
        shapes = [tuple(getattr(faces, field).shape) for field in FIELDS]
        assert shapes == [(0, 68, 2), (0, 4), (0,), (0, 68), (0, 3), (0,)]


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ([50, 50, 50, 90], "empty"),
        ([200, 150, 80, 90], "not x, y, w, h"),
        ([np.nan, 0, 50, 50], "NaN"),
        ([0, 0, np.inf, 50], "infinite"),
        ([600, 0, 700, 100], "off the 512 x 600 picture"),
        ([-90, 0, -10, 100], "off the"),
        ([0.2, 0.2, 0.7, 0.8], "in pixels"),
        ([0, 0, 1e12, 1e12], "limit"),
    ],
)
def test_a_bad_box_is_named_with_its_cause(aligner, photo, box, cause):
    with pytest.raises(ValueError, match=f"box 11 .*{cause}"):
        aligner.predict(photo, [[10, 10, 90, 90]] * 11 + [box])


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.full((50, 50, 3), 200.0), {}, "from 0 to 1 for black to white"),
        (np.full((50, 50, 3), 200, np.uint16), {}, "from 0 to 65535"),
        (np.full((50, 50), np.nan), {"boxes": [0, 0, 40, 40]}, "nan"),
        (np.zeros((3, 50, 50), np.uint8), {}, "not one picture"),
        (np.zeros((50, 50), np.int64), {}, "not int64"),
        (np.zeros((0, 50), np.uint8), {}, "empty"),
        (None, {}, "not NoneType"),
        (np.zeros((50, 50)), {"boxes": [[1, 2, 3]]}, r"shape \(N, 4\)"),
        (np.zeros((50, 50)), {"channels": "gbr"}, "channels"),
        (np.zeros((50, 50)), {"min_face": 0}, "min_face"),
        (np.zeros((50, 50)), {"max_faces": -1}, "max_faces"),
        (np.zeros((50, 50)), {"min_score": 50}, "min_score"),
    ],
)
def test_bad_arguments_are_refused(aligner, image, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        aligner.predict(image, **options)


@pytest.mark.parametrize(("length", "cause"), [(0, "not a picture"), (20_000, "truncated")])
def test_an_unreadable_file_is_named(aligner, photo_path, tmp_path, length, cause):
    with open(photo_path, "rb") as file:  # noqa: PTH123
        (tmp_path / "bad.jpg").write_bytes(file.read(length))
    with pytest.raises(OSError, match=rf"bad\.jpg: .*{cause}"):
        aligner.predict(tmp_path / "bad.jpg")
    with pytest.raises(FileNotFoundError, match=r"none\.jpg"):
        aligner.predict(tmp_path / "none.jpg")


@pytest.mark.parametrize("name", torch_align.MODEL_NAMES)
def test_hub_and_pickle_give_the_same_model(name, photo):
    expected = torch_align.load(name).predict(photo).points
    model = torch.hub.load(str(REPOSITORY), name, source="local")
    assert model.predict(photo).points.equal(expected)
    assert pickle.loads(pickle.dumps(model)).predict(photo).points.equal(expected)


def test_the_shipped_files_are_small():
    sizes = {path.stem: path.stat().st_size / 1e6 for path in WEIGHTS.glob("*.safetensors")}
    assert sizes.keys() == {*torch_align.MODEL_NAMES, "detector"}
    assert sizes["face68"] < 10
    assert sizes["face68_accurate"] < 25
    assert sum(sizes.values()) < 70


def test_predicting_imports_neither_lightning_nor_a_plotting_library(photo_path):
    script = (
        "import sys; from torch_align.cli import main; main(['predict', sys.argv[1]]);"
        "assert not {'lightning', 'matplotlib', 'tensorboard', 'torchvision'} & set(sys.modules)"
    )
    assert b"points" in subprocess.check_output([sys.executable, "-c", script, photo_path])


def test_a_batch_gives_a_list(aligner, photo, photo_face):
    arrays = np.stack((photo, 0 * photo))
    for batch in (arrays, torch.tensor(arrays).permute(0, 3, 1, 2) / 255):
        found, none = aligner.predict(batch)
        assert eye_span_error(found.points, photo_face.points) < 0.01
        assert not len(none)
        assert [*map(len, aligner.predict(batch, photo_face.boxes.expand(2, 4)))] == [1, 1]
    assert aligner.predict(arrays[:0]) == []


def test_min_score_leaves_out_bad_fits_before_max_faces_counts(aligner, photo, photo_face):
    boxes = [[10, 400, 150, 550], photo_face.boxes[0].tolist()]
    assert aligner.predict(photo, boxes, min_score=0.5).boxes.equal(photo_face.boxes)
    other = torch_align.load(detector=lambda rgb: boxes)
    assert other.predict(photo, max_faces=1).scores < 0.5
    assert other.predict(photo, max_faces=1, min_score=0.5).scores > 0.5


def test_autocast_changes_nothing_and_a_half_model_is_refused(aligner, photo, photo_face):
    with torch.autocast("cpu", torch.bfloat16):
        assert aligner.predict(photo).points.equal(photo_face.points)
    with pytest.raises(TypeError, match="float32"):
        torch_align.load().half().predict(photo, photo_face.boxes)


@pytest.mark.parametrize("name", torch_align.MODEL_NAMES)
def test_autocast_moves_no_point(name, photo, photo_face):
    aligner, box = torch_align.load(name), photo_face.boxes
    images = (torch.tensor(photo).permute(2, 0, 1)[None] / 255).requires_grad_()
    plain = aligner.predict(photo), aligner(images, box)
    with torch.autocast("cpu"):
        faces, points = aligner.predict(photo), aligner(images, box)
    torch.testing.assert_close(faces.points, plain[0].points, atol=1e-3, rtol=0)
    torch.testing.assert_close(faces.scores, plain[0].scores, atol=1e-4, rtol=0)
    torch.testing.assert_close(points, plain[1], atol=1e-3, rtol=0)


@pytest.mark.parametrize("error", [UnicodeDecodeError("utf-8", b"", 0, 1, "no"), ValueError("no")])
def test_a_detectors_exception_comes_through_a_list_as_it_is(error, photo):
    def detector(rgb):
        raise error

    with pytest.raises(type(error), match="image 1") as raised:
        torch_align.load(detector=detector).predict([photo, photo], [[9, 9, 99, 99], None])
    assert raised.value is error


def test_a_file_keeps_the_detector_that_was_chosen(tmp_path, photo):
    for detector in (None, torch_align.load_detector()):
        aligner = torch_align.load("mtcnn", detector=detector)
        aligner.save(tmp_path / "mine.safetensors")
        again = torch_align.load(tmp_path / "mine.safetensors")
        assert type(again.detector) is type(aligner.detector)
        assert again.predict(photo).points.equal(aligner.predict(photo).points)


def test_detections_move_to_the_usual_box_and_stay_on_the_picture(photo):
    aligner = torch_align.load(
        "face5", detector=lambda rgb: [[100, 100, 200, 200], [-90, 0, 10, 100]]
    )
    aligner.landmarker.usual_box.copy_(torch.tensor([-0.25, -0.25, 0.25, 0.5]))
    assert aligner.predict(photo).boxes.tolist() == [[125, 125, 175, 200], [-49, 25, 1, 100]]


def test_a_detector_that_runs_out_does_not_shorten_the_results(photo):
    boxes = iter([[9, 9, 99, 99]])
    with pytest.raises(RuntimeError, match="StopIteration"):
        torch_align.load("face5", detector=lambda rgb: next(boxes)).predict([photo, photo])
