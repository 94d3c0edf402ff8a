import numpy as np
import pytest
import torch

import torch_align
from tests.helpers import eye_span_error, quiet_trainer, tree_cascade
from torch_align import (
    IBUG68,
    ExpertsFit,
    Forest,
    ForestFit,
    LandmarkDataModule,
    Pixels,
    Stage,
    TrainedView,
    TreeCascade,
    View,
)
from torch_align.data import FaceSet, LabelError
from torch_align.geometry.head import HEAD68, Camera
from torch_align.geometry.schemes import PROFILE
from torch_align.images.augmentation import Example
from torch_align.images.picture import Picture
from torch_align.models.restarts import locate_with_restarts


@pytest.fixture(scope="module")
def multiview():
    return torch_align.load("face68_multiview")


@pytest.fixture(scope="module")
def ferns(cartoons):
    torch.manual_seed(0)
    stages = [Stage(Pixels(200, between=True), Forest(30, 3)) for _ in range(4)]
    cascade = TreeCascade("five", stages)
    quiet_trainer().fit(
        ForestFit(cascade, shrinkage=0.2, ferns=True), LandmarkDataModule(cartoons, copies=2)
    )
    return cascade


def test_the_portrait_is_frontal_and_every_view_has_a_fitness(multiview, photo, photo_face):
    faces = multiview.predict(photo)
    assert faces.views == (-90, -45, 0, 45, 90)
    assert faces.fitness.shape == (1, 5)
    assert faces.view.tolist() == [0]
    assert eye_span_error(faces.points, photo_face.points) < 3
    assert multiview.predict(photo, []).fitness.shape == (0, 5)


def test_a_mirrored_view_is_its_opposite_on_the_mirrored_picture(multiview, photo):
    model, last = multiview.landmarker, photo.shape[1] - 1
    with torch.no_grad():
        plain = model.every_view([Picture(photo)], [[180, 160, 350, 330]]).points[0]
        other = model.every_view([Picture(photo[:, ::-1])], [[last - 350, 160, last - 180, 330]])
    back = other.points[0].flip(0)[:, IBUG68.mirror] * torch.tensor([-1, 1]) + torch.tensor(
        [last, 0]
    )
    assert plain[4].isfinite().all(1).sum() == len(PROFILE)
    assert (plain - back)[[1, 3]].norm(dim=2).mean() < 2


def test_it_cannot_be_updated(multiview, photo, photo_face):
    with pytest.raises(ValueError, match="only a cascade"):
        multiview.update([photo], photo_face.points)


def test_a_view_turns_its_faces_one_way_and_keeps_its_template():
    cos, sin = np.cos(-1.3), np.sin(-1.3)
    rotation = np.array([[[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]]])
    points = HEAD68.project(Camera(rotation, np.ones((1, 1, 1)), np.full((1, 1, 2), 90.0)))[0]
    face = Example(
        np.arange(200, dtype=np.uint8)[None].repeat(200, 0), points, np.array([30, 30, 150, 150])
    )
    adopted = View(90, 40, "profile").adopt(face)
    assert adopted.points.shape == (len(PROFILE), 2)
    assert adopted.box.tolist() == [49, 30, 169, 150]
    tip = adopted.points[PROFILE.names.index("nose_tip")]
    assert adopted.pixels[0, round(tip[0])] == round(points[30, 0])


def test_a_view_without_faces_says_so(faces68):
    with pytest.raises(LabelError, match="no train face within 30 degrees of a yaw of 90"):
        View(90, 30).select(FaceSet(faces68), "train")


def test_ferns_share_a_test_on_each_level_and_learn(ferns, cartoons):
    pairs = ferns.stages[0].regressor.pairs
    assert (pairs[:, 1] == pairs[:, 2]).all()
    assert (pairs[:, 3:] == pairs[:, 3:4]).all()
    untrained = tree_cascade()
    untrained.load_state_dict({"reference": ferns.reference, "mean_shape": ferns.mean_shape}, False)
    errors = [
        torch_align.evaluate(torch_align.Aligner(c), cartoons)["nme"] for c in (ferns, untrained)
    ]
    assert errors[0] < 0.7 * errors[1]


def test_pixels_between_points_are_read_alike_by_kernel_and_definition(ferns, cartoons, tmp_path):
    face = FaceSet(cartoons).split("test")[0]
    pictures, pixels = ferns.pyramid([Picture(face.path)], face.box), ferns.stages[0].features
    shape = ferns.mean_shape[None] + 0.1 * torch.rand(1, 5, 2)
    fast, defined = (
        pixels(pictures, shape, ferns.reference),
        pixels(pictures, shape.double(), ferns.reference),
    )
    assert (fast == defined).float().mean() > 0.98
    with pytest.raises(ValueError, match="between two points"):
        torch_align.write_dlib(tmp_path / "a.dat", ferns)


def test_restarts_give_each_face_what_it_would_get_alone(ferns, cartoons):
    faces = FaceSet(cartoons).split("test")[:4]
    pictures, boxes = [Picture(f.path) for f in faces], np.stack([f.box for f in faces])
    together = locate_with_restarts(ferns, pictures, boxes, 5)
    assert together[2].equal(locate_with_restarts(ferns, pictures[2:3], boxes[2:3], 5)[0])
    assert np.abs(together.numpy() - np.stack([f.points for f in faces])).mean() < 1.5


def test_experts_learn_to_tell_a_point_in_place(faces68, photo, photo_face, tmp_path):
    fit = ExpertsFit([TrainedView(0, "face68", ["left_eye_outer", "nose_tip", "mouth_right"])])
    quiet_trainer().fit(fit, LandmarkDataModule(faces68, validation=0))
    torch_align.Aligner(fit.model).save(tmp_path / "views.safetensors")
    view = torch_align.load(tmp_path / "views.safetensors").landmarker.views[0]
    shapes = torch.cat((photo_face.points, photo_face.points + 15))
    chances = view.logits(
        [Picture(photo)] * 2, photo_face.boxes.repeat(2, 1).numpy(), shapes
    ).sigmoid()
    assert (chances[0] > 0.6).all()
    assert (chances[1] < 0.4).all()
