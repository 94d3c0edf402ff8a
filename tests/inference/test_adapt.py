import copy
import json

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import torch_align
from torch_align import Scheme
from torch_align.cli import main
from torch_align.data import FaceSet
from torch_align.data.boxes import stacked_boxes, stacked_points
from torch_align.images.augmentation import Example, resize_and_roll
from torch_align.inference.exporting import _PortableAligner

SCHEME = Scheme("lab", ["forehead", "left_cheek", "right_cheek", "spot"])
SPOT = 3


@pytest.fixture(scope="module")
def labelled(photo, photo_face):
    """Portraits with three points that the 68 imply, and a painted spot that they do not."""
    random, old = np.random.default_rng(0), photo_face.points[0].numpy()
    images, labels = [], []
    for _ in range(30):
        spot = old[[21, 22]].mean(0) + random.uniform(-7, 7, 2) - (0, 8)
        points = [2 * old[27] - old[30], old[[2, 31]].mean(0), old[[14, 35]].mean(0), spot.round()]
        painted = cv2.circle(photo.copy(), spot.round().astype(int).tolist(), 4, (20, 0, 0), -1)
        face = Example(painted, np.array(points, np.float32), photo_face.boxes[0].numpy())
        pixels, points, _ = resize_and_roll(face, random.uniform(0.5, 0.7), random.normal(0, 6))
        images.append(pixels)
        labels.append(points)
    return images, torch.tensor(np.array(labels), dtype=torch.float32)


@pytest.fixture(scope="module")
def mine(aligner, labelled):
    return aligner.adapt(labelled[0][:20], labelled[1][:20], scheme=SCHEME)


def errors(model, images, labels, boxes=None):
    return (torch.cat([f.points[:1] for f in model.predict(images, boxes)]) - labels).norm(dim=2)


def test_it_learns_from_the_pixels_what_the_old_points_do_not_imply(mine, labelled):
    unseen = labelled[0][20:], labelled[1][20:]
    assert errors(mine, *unseen).mean(0).max() < 1.5
    blind = copy.deepcopy(mine)
    for parameter in blind.landmarker.stages.parameters():
        parameter.data.zero_()
    assert errors(blind, *unseen)[:, SPOT].mean() > 2 * errors(mine, *unseen)[:, SPOT].mean()
    assert 0 < mine.card.figures["cross_validation/percent_of_face"] < 1.5


def test_the_base_is_left_as_it_was(aligner, mine, photo, photo_face):
    assert aligner.predict(photo).points.equal(photo_face.points)
    assert not {*map(id, aligner.parameters())} & {*map(id, mine.parameters())}
    assert mine.card.licence == aligner.card.licence


@pytest.mark.parametrize("turns", [0, 1])
def test_it_keeps_what_the_base_tells(aligner, mine, photo, turns, device):
    picture = np.rot90(photo, turns).copy()
    old, new = aligner.predict(picture), copy.deepcopy(mine).to(device).predict(picture)
    assert (new.base.points.cpu() - old.points).norm(dim=2).mean() < 2
    torch.testing.assert_close(new.pose.cpu(), old.pose, atol=3, rtol=0)
    torch.testing.assert_close(new.scores.cpu(), old.scores, atol=0.05, rtol=0)
    assert new.visible.tolist() == [[True] * 4]
    assert new.occlusion.shape == new.uncertainty.shape == (1, 4)
    crops = [torch_align.crop_faces(picture, faces).images.cpu() for faces in (old, new)]
    assert (crops[0] - crops[1]).abs().mean() < 0.03
    assert mine.predict(photo[400:]).occlusion.shape == (0, 4)


def test_kernels_gradients_the_file_and_the_export_agree(mine, photo, photo_face, tmp_path):
    faces = mine.predict(photo, photo_face.boxes)
    assert mine.landmarker.plan() is None
    with torch.no_grad():
        assert mine.landmarker.plan().is_one_call
    image = (torch.tensor(photo).permute(2, 0, 1)[None] / 255).requires_grad_()
    points = mine(image, photo_face.boxes)
    torch.testing.assert_close(points, faces.points, atol=0.05, rtol=0)
    assert torch.autograd.grad(points.sum(), image)[0].abs().sum() > 0
    mine.save(tmp_path / "mine.safetensors")
    again = torch_align.load(tmp_path / "mine.safetensors").predict(photo, photo_face.boxes)
    assert again.points.equal(faces.points)
    assert again.uncertainty.equal(faces.uncertainty)
    with torch.no_grad():
        portable = _PortableAligner(mine)(image, photo_face.boxes)
    torch.testing.assert_close(portable, (faces.points, faces.scores), atol=0.05, rtol=0)


def test_it_is_tracked(mine, labelled):
    image, labels = labelled[0][25], labelled[1][25]
    frames = [np.roll(image, 3 * step, 1) for step in range(8)]
    for step, faces in enumerate(mine.track(frames)):
        assert faces.ids.tolist() == [0]
        assert (faces.points[0] - labels - torch.tensor([3 * step, 0])).norm(dim=1).max() < 3
    torch.testing.assert_close(faces.pose, mine.predict(frames[-1]).pose, atol=3, rtol=0)


def test_an_update_on_a_new_kind_teaches_the_base_too(aligner, labelled, monkeypatch):
    monkeypatch.setattr("torch_align.solvers.adaptation._SAMPLES", 100)
    monkeypatch.setattr("torch_align.solvers.new_faces._MAX_COPIES", 8)
    monkeypatch.setattr("torch_align.solvers.replay._STEPS", 30)
    images = labelled[0]
    old = [faces[0] for faces in aligner.predict(images)]
    labels, boxes = torch.cat([f.points[:, ::3] for f in old]), [f.boxes for f in old]
    model, negatives = aligner.adapt(images[:4], labels[:4]), [255 - image for image in images]
    before = errors(model, negatives[20:], labels[20:], boxes[20:]).mean()
    base = copy.deepcopy(model.landmarker.base.state_dict())
    model.update(negatives[:4], labels[:4])
    assert errors(model, negatives[20:], labels[20:], boxes[20:]).mean() < before / 2
    assert not all(v.equal(model.landmarker.base.state_dict()[k]) for k, v in base.items())


def test_points_that_imply_no_box_are_learned_and_updated(aligner, labelled, monkeypatch):
    monkeypatch.setattr("torch_align.solvers.adaptation._SAMPLES", 50)
    monkeypatch.setattr("torch_align.solvers.new_faces._MAX_COPIES", 4)
    images = labelled[0][:6]
    lips = torch.cat([faces.points[:1, [62, 66]] for faces in aligner.predict(images)])
    lips[0, 1] = lips[0, 0]
    model = aligner.adapt(images, lips)
    model.update(images, lips)
    assert errors(model, images, lips).mean() < 2


def test_the_command_needs_only_the_labels(labelled, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("torch_align.solvers.adaptation._SAMPLES", 200)
    monkeypatch.chdir(tmp_path)
    notes, images = [], []
    for number, (image, points) in enumerate(zip(*labelled, strict=True)):
        Image.fromarray(image).save(f"{number}.jpg")
        images.append({"id": number, "file_name": f"{number}.jpg"})
        keypoints = [value for point in points.tolist() for value in (*point, 2)]
        notes.append({"id": number, "image_id": number, "category_id": 1, "keypoints": keypoints})
    kind = {"id": 1, "name": "lab", "keypoints": SCHEME.names, "skeleton": [[2, 3]]}
    content = {"images": images, "annotations": notes, "categories": [kind]}
    (tmp_path / "labels.json").write_text(json.dumps(content))
    assert main(["adapt", "face68", "labels.json", "--out", "mine.safetensors"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["learned_from"], report["set_aside"] > 0, report["error"] < 3) == (
        30,
        True,
        True,
    )
    assert torch_align.load("mine.safetensors").scheme.outlines == [[1, 2]]
    assert main(["predict", "0.jpg", "--model", "mine.safetensors", "--crops", "crops"]) == 0
    assert len(json.loads(capsys.readouterr().out)[0]["faces"][0]["points"]) == 4
    assert main(["update", "face68", "labels.json", "--out", "other.safetensors"]) == 1
    assert "`adapt`" in capsys.readouterr().err


def test_what_cannot_be_learned_is_refused(aligner, labelled):
    images, labels = labelled[0][:6], labelled[1][:6]
    noise = list(np.random.default_rng(0).integers(0, 256, (6, 400, 400), np.uint8))
    disordered = torch.stack([points.roll(n, 0) for n, points in enumerate(labels)])
    for given, message in [
        ((images[:2], labels[:2]), "3 to 5,000 faces"),
        ((noise, labels), "not faces, use `learn`"),
        ((images, disordered), "in one order"),
        ((images, labels + 1000), "face 0: its points are off the picture"),
        ((images, labels.index_fill(1, torch.tensor(1), torch.nan)), "'1' is labelled on no face"),
    ]:
        with pytest.raises(ValueError, match=message):
            aligner.adapt(*given)
    with pytest.raises(ValueError, match="not a MultiView"):
        torch_align.load("face68_multiview").adapt(images, labels)
    with pytest.raises(ValueError, match="`adapt`"):
        aligner.update(images, labels)


def test_twenty_of_wflws_faces_are_enough(aligner, real_data):
    data = FaceSet(real_data / "wflw", validation=0)
    faces, test = data.split("train")[::22][:20], data.split("test")
    model = aligner.adapt([face.path for face in faces], stacked_points(faces))
    labels = stacked_points(test)
    found = errors(model, [face.path for face in test], labels, stacked_boxes(test))
    assert (100 * found.mean(1) / (labels[:, 60] - labels[:, 72]).norm(dim=1)).mean() <= 6.7
