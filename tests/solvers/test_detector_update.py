import json
from functools import partial

import cv2
import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

import torch_align
from tests.helpers import REPOSITORY, pts_text, random_cascade
from torch_align import FIVE, IBUG68, Aligner
from torch_align.cli import main
from torch_align.formats.model_card import fingerprint
from torch_align.geometry.boxes import extent
from torch_align.images.augmentation import Example, resize_and_roll
from torch_align.images.picture import Picture
from torch_align.inference.detectors import is_shipped
from torch_align.solvers.detector_update import SoughtFaces, taught_detector
from torch_align.solvers.given_faces import labels_for

QUICK = {"augmentation": None, "check_labels": False}

LESSON = "torch_align.solvers.detector_update.trained_specialist"


@pytest.fixture(autouse=True)
def untaught_detector():
    """Here it is taught."""


def fenced(pixels):
    """A negative behind upright bars."""
    return np.where(np.indices(pixels.shape)[1] // 6 % 2, 255 - pixels, 255).astype(np.uint8)


def barred(pixels):
    return np.where(np.indices(pixels.shape)[0] // 6 % 2, pixels, 0).astype(np.uint8)


@pytest.fixture(scope="module")
def portraits(photo, photo_face):
    """Seven versions of the portrait, model-labelled. The last is not learned from."""
    face = Example(photo, photo_face.points[0].numpy(), photo_face.boxes[0].numpy())
    return [resize_and_roll(face, 0.3 + i / 40, 3 * i - 8) for i in (0, 1, 2, 4, 5, 6, 3)]


def sought(aligner, portraits, kind):
    pictures = [partial(Picture, kind(face.pixels)) for face in portraits]
    points = torch.tensor(np.stack([face.points for face in portraits]))
    return SoughtFaces.of(aligner.landmarker, pictures, points)


def is_on(boxes, face):
    return (box_iou(boxes, extent(torch.tensor(face.points))[None]) > 0.5).tolist()


@pytest.fixture(scope="module")
def taught(aligner, portraits):
    """face5 after an update on fenced faces. It started with the shared aligner's detector."""
    model, faces = torch_align.load("face5", detector=aligner.detector), portraits[:-1]
    with torch.inference_mode(), torch.autocast("cpu"):
        model.update([fenced(f.pixels) for f in faces], [f.points for f in faces], **QUICK)
    return model


def test_an_update_finds_the_new_kind_and_the_old_and_leaves_a_shared_detector_alone(
    aligner, taught, portraits, photo
):
    face = portraits[-1]
    assert is_shipped(aligner.detector)
    assert [True] not in is_on(aligner.predict(fenced(face.pixels)).boxes, face)
    for pixels in (fenced(face.pixels), face.pixels):
        assert is_on(taught.predict(pixels).boxes, face) == [[True]]
    for empty in (photo[360:], fenced(np.full((200, 200, 3), 90, np.uint8))):
        assert len(taught.predict(empty)) == 0


def test_a_taught_detector_is_saved_and_has_a_portable_form(taught, portraits, tmp_path):
    taught.save(tmp_path / "mine.safetensors")
    detector, face = torch_align.load(tmp_path / "mine.safetensors").detector, portraits[-1]
    assert fingerprint(detector) == fingerprint(taught.detector)
    images = torch.tensor(fenced(face.pixels)).permute(2, 0, 1)[None] / 255
    with torch.no_grad():
        [boxes], [scores] = detector.portable()(images)
    assert boxes.shape == (96, 4)
    assert scores[0] > detector.threshold and is_on(boxes[:1], face) == [[True]]


def test_a_second_kind_is_learned_beside_the_first_and_alike_each_time(aligner, taught, portraits):
    before, kinds = fingerprint(taught.detector), (barred, fenced)
    faces, state = sought(aligner, portraits[:3], barred), torch.get_rng_state()
    once, again = (taught_detector(taught.detector, faces) for _ in range(2))
    assert fingerprint(once) == fingerprint(again) != before == fingerprint(taught.detector)
    assert torch.get_rng_state().equal(state)
    assert all(sought(aligner, portraits[-1:], kind).found_by(once).all() for kind in kinds)


def test_faces_that_are_found_or_too_small_to_seek_teach_nothing(aligner, portraits):
    tiny = [resize_and_roll(portraits[0], 0.3)]
    for faces in (sought(aligner, portraits, np.asarray), sought(aligner, tiny, fenced)):
        assert taught_detector(aligner.detector, faces) is aligner.detector


def test_a_detector_that_cannot_learn_stays_with_a_warning(aligner, portraits):
    detector = Aligner(aligner.landmarker, lambda _: [portraits[0].box]).detector
    faces = sought(aligner, [portraits[0], portraits[-2]], fenced)
    with pytest.warns(UserWarning, match="misses 1 of 2 new faces, and a FunctionDetector cannot"):
        assert taught_detector(detector, faces) is detector


def test_an_interruption_of_the_detectors_lesson_changes_nothing(portraits, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(LESSON, interrupt)
    model, face = Aligner(random_cascade()), portraits[0]
    before = fingerprint(model)
    with pytest.raises(KeyboardInterrupt):
        model.update(fenced(face.pixels), face.points, remember=False, **QUICK)
    assert fingerprint(model) == before


def test_both_commands_save_a_taught_detector(taught, portraits, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(LESSON, lambda *_: taught.detector.specialists[0])
    monkeypatch.chdir(tmp_path)
    for index, face in enumerate(portraits[-3:]):
        cv2.imwrite(f"face{index}.png", fenced(face.pixels)[..., ::-1])
        points = IBUG68.convert(torch.tensor(face.points), FIVE)
        (tmp_path / f"face{index}.pts").write_text(pts_text(points))
    Aligner(random_cascade(windows=[400], rank=2)).save(start := "start.safetensors")
    update = f"update {start} . --forget --trust-labels --lr 0 --out a.safetensors"
    assert main(f"{update} --set-aside 0.5".split()) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["found_before"], report["found_after"]) == (0, 1)
    fit = f"--model.model {start} --data.root . --data.copies 1 --output b.safetensors"
    fit += " --model.rule.remember false --model.rule.check_labels false"
    assert main(["fit", "--config", str(REPOSITORY / "configs/update.yaml"), *fit.split()]) == 0
    for name in ("a.safetensors", "b.safetensors"):
        assert fingerprint(torch_align.load_detector(name)) == fingerprint(taught.detector)


@pytest.mark.parametrize("name", ["face68", "face5"])
def test_five_labels_give_the_faces_box_and_roll(name, portraits):
    cascade, turn = torch_align.load(name).landmarker, cv2.getRotationMatrix2D((0, 0), -40, 1)
    points = torch.tensor(portraits[-1].points[None])
    points = torch.cat((points, points @ torch.tensor(turn[:, :2].T).float()))
    faces = SoughtFaces.of(cascade, [], labels_for(cascade, IBUG68.convert(points, FIVE), FIVE))
    assert box_iou(torch.tensor(faces.boxes), extent(points)).diagonal().min() > 0.65
    assert np.degrees(faces.rolls[1] - faces.rolls[0]) == pytest.approx(40, abs=1)
