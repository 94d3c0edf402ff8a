"""A trained model works from the picture alone, whatever boxes its labels had."""

import lightning
import numpy as np
import pytest
import torch

from tests.helpers import (
    FIVE_POINTS,
    SMALL_FACES,
    cartoon,
    quiet_trainer,
    small_cascade,
    tree_cascade,
)
from torch_align import (
    FIVE,
    HOG,
    Aligner,
    Cascade,
    ClosedFormFit,
    ForestFit,
    GradientFit,
    JudgeFit,
    LandmarkDataModule,
    Linear,
    Phase,
    Scheme,
    Stage,
)
from torch_align.geometry.boxes import extent
from torch_align.solvers.starting_boxes import suited_boxes

NUMBERED, EYES = Scheme("numbered", list("01234")), Scheme("eyes", ["left_eye", "right_eye"])
UNIT_BOX = [-0.5, -0.5, 0.5, 0.5]


def find_disc(pixels):
    """A detector of cartoons."""
    rows, columns = np.nonzero(pixels[..., 0] > 200)
    return [[columns.min(), rows.min(), columns.max(), rows.max()]]


@pytest.fixture(scope="module")
def faces():
    random = np.random.default_rng(0)
    images, points = zip(*(cartoon(random) for _ in range(70)), strict=True)
    return images, torch.tensor(np.array(points))


def boxes_of(kind, points):
    face, noise = FIVE.boxes(points), torch.rand(len(points), 4, generator=torch.manual_seed(0))
    return {
        "none": None,
        "extent": extent(points),
        "head": face + torch.tensor([-12, -28, 12, 4]) + 2 * noise,
        "person": face + torch.tensor([-90, -20, 90, 500]) * noise,
    }[kind]


def train(module, faces, kind, copies=2):
    lightning.seed_everything(0, verbose=False)
    images, points = faces[0][:60], faces[1][:60]
    boxes, labels = boxes_of(kind, points), points[:, : len(module.scheme)]
    options = {"scheme": module.scheme, "detector": find_disc, "copies": copies, "batch_size": 30}
    data = LandmarkDataModule.from_faces(images, labels, boxes, augmentation=SMALL_FACES, **options)
    quiet_trainer(limit_val_batches=0).fit(module, data)
    return data


def error(cascade, faces, boxes=None):
    """In pixels, of which the eyes are 21 apart."""
    aligner, rows = Aligner(cascade, find_disc), range(60, 70)
    found = [aligner.predict(faces[0][i], None if boxes is None else boxes[i]).points for i in rows]
    return (torch.cat(found) - faces[1][60:, : len(cascade.scheme)]).norm(dim=2).mean()


def linear(scheme):
    return Cascade(scheme, [Stage(HOG(window), Linear()) for window in (400, 240, 140)])


@pytest.mark.parametrize(
    ("scheme", "kind"),
    [(FIVE, "extent"), (FIVE, "head"), (FIVE, "person"), (NUMBERED, "none"), (EYES, "none")],
    ids=lambda value: getattr(value, "name", value),
)
def test_the_closed_form_works_from_the_detector(faces, scheme, kind):
    cascade = linear(scheme)
    train(ClosedFormFit(cascade), faces, kind)
    assert error(cascade, faces) < 1
    if kind in ("extent", "head"):
        assert error(cascade, faces, boxes_of(kind, faces[1])) < 1


def test_gradient_descent_and_a_judge_work_from_the_detector(faces):
    cascade = small_cascade((400, 200))
    train(GradientFit(cascade, [Phase(8, None, 0.05)]), faces, "person")
    assert error(cascade, faces) < 1.5
    aligner = Aligner(cascade, find_disc)
    train(JudgeFit(aligner, epochs=3, learning_rate=0.03), faces, "person")
    assert aligner.predict(faces[0][-1]).scores > 0.5


def test_trees_work_from_the_detector_and_leave_the_data_as_it_was(faces):
    cascade = tree_cascade(NUMBERED)
    data = train(ForestFit(cascade, starts=5), faces, "extent")
    assert error(cascade, faces) < 1.8
    batch, fresh = (
        next(iter(each.val_dataloader()))
        for each in (
            data,
            LandmarkDataModule.from_faces(faces[0][:60], faces[1][:60], extent(faces[1][:60])),
        )
    )
    torch.testing.assert_close(batch[:3], fresh[:3])


def test_a_users_own_loader_gets_the_same_help(faces):
    images = [torch.tensor(image).permute(2, 0, 1) / 255 for image in faces[0][:60]]
    batch, cascade = (images, faces[1][:60], extent(faces[1][:60])), small_cascade()
    loader = torch.utils.data.DataLoader([batch] * 2, batch_size=None)
    quiet_trainer().fit(ClosedFormFit(cascade), loader)
    assert error(cascade, faces) < 1


def test_things_that_are_no_faces_keep_their_boxes(faces):
    cascade, points = linear(NUMBERED), faces[1][:60]
    data = LandmarkDataModule.from_faces(
        faces[0][:60], points, scheme=NUMBERED, detector=lambda _: None, copies=2
    )
    quiet_trainer().fit(ClosedFormFit(cascade), data)
    assert cascade.usual_box.tolist() == UNIT_BOX
    assert error(cascade, faces, extent(faces[1])) < 1


def test_a_scheme_of_ones_own_trains_without_the_shipped_detector(faces, monkeypatch, tmp_path):
    monkeypatch.setattr("torch_align.inference.detectors.SHIPPED_DETECTOR", tmp_path / "none")
    cascade = linear(NUMBERED)
    data = LandmarkDataModule.from_faces(faces[0][:60], faces[1][:60], scheme=NUMBERED, copies=2)
    with pytest.warns(UserWarning, match="set the data's detector"):
        quiet_trainer(limit_val_batches=0).fit(ClosedFormFit(cascade), data)
    assert error(cascade, faces, extent(faces[1])) < 1


def test_a_trained_cascade_keeps_only_boxes_of_its_kind(faces):
    cascade, points = small_cascade(), faces[1]
    shape = torch.tensor(FIVE_POINTS[None]).float()
    cascade.set_shapes(shape, FIVE.boxes(shape))
    own = FIVE.boxes(points) + 2
    assert suited_boxes(cascade, points, own).equal(own)
    torch.testing.assert_close(
        suited_boxes(cascade, points, extent(points)), own - 2, atol=3, rtol=0
    )
