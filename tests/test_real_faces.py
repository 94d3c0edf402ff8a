"""The shipped weights on the published test faces."""

import pytest
import torch

import torch_align
from torch_align import IBUG68, Source
from torch_align.augmentation import Example, resize_and_roll
from torch_align.data import FaceSet
from torch_align.detection_metrics import DetectionTally
from torch_align.images import Picture
from torch_align.metrics import normalised_errors


@pytest.fixture(scope="module")
def report(aligner, real_data):
    return torch_align.evaluate(aligner, real_data / "300w")


def test_300w_error(aligner, real_data, report):
    common = torch_align.evaluate(aligner, real_data / "300w", subset=["lfpw", "helen"])
    assert (report["faces"], common["faces"]) == (689, 554)
    assert report["nme"] <= 4.35
    assert common["nme"] <= 3.40
    assert report["nme"] == pytest.approx(aligner.card.figures["test/nme"], abs=0.02)


@pytest.mark.parametrize(
    ("scale", "roll", "allowed"), [(0.5, 0, 0.05), (8, 0, 0.05), (1, 30, 0.1), (1, -30, 0.1)]
)
def test_resized_and_rolled_faces_score_alike(aligner, real_data, report, scale, roll, allowed):
    errors = []
    for face in FaceSet(real_data / "300w").split("test"):
        original = Example(Picture(face.path).rgb(), face.points, face.box)
        image, labels, box = resize_and_roll(original, scale, roll)
        found = aligner.predict(image, box)
        errors.append(normalised_errors(found.points, torch.tensor(labels), found.boxes, IBUG68))
    assert torch.cat(errors).mean().item() == pytest.approx(report["nme"], rel=allowed)


@pytest.mark.parametrize(("folder", "recall"), [("wider", 90), ("300w", 99), ("cfp", 95)])
def test_detection(aligner, real_data, folder, recall):
    tally, source = DetectionTally(), Source(str(real_data / folder))
    for scene in source.scenes("test"):
        tally.add(*aligner.detect(scene.path), torch.tensor(scene.boxes))
    assert tally.at().recall >= recall
    assert tally.at().false_per_scene <= 0.3 or not source.labels_every_face


@pytest.mark.parametrize(
    ("folder", "training", "test"), [("300w", 2014, 689), ("mtfl", 9999, 2995), ("cfp", 1600, 200)]
)
def test_the_published_layouts_are_read_whole(real_data, folder, training, test):
    faces = FaceSet(real_data / folder)
    assert len(faces.split("train")) + len(faces.split("validation")) == training
    assert 0.07 < len(faces.split("validation")) / training < 0.13
    assert len(faces.split("test")) == test
