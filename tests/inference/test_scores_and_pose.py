import cv2
import numpy as np
import pytest
import torch

import torch_align
from tests.helpers import quiet_trainer, random_cascade
from torch_align import FIVE, IBUG68, Aligner, Faces, Judge, JudgeFit, LandmarkDataModule, Scheme
from torch_align.geometry.head import HEAD68, Camera
from torch_align.images.augmentation import Example, resize_and_roll
from torch_align.images.picture import Picture
from torch_align.models.detectors.base import Candidates
from torch_align.solvers.judge_targets import excess_errors

JUDGED = [name for name in torch_align.MODEL_NAMES if name.startswith("face68")]
BACKGROUNDS = [[400, 20, 500, 130], [200, 450, 330, 590], [10, 10, 120, 130]]


def turned_head(yaw, pitch=0, roll=0):
    """By OpenCV's rotations: about the head's own axis, then the camera's x, then its z."""
    turns = ((0, 0, roll), (-pitch, 0, 0), (0, yaw, 0))
    rotation = np.linalg.multi_dot([cv2.Rodrigues(np.radians(turn))[0] for turn in turns])
    camera = Camera(rotation[None], np.full((1, 1, 1), 2.0), np.full((1, 1, 2), 200.0))
    points = torch.tensor(HEAD68.project(camera)).float()
    return Faces(points, IBUG68.boxes(points), torch.ones(1), IBUG68, (400, 400))


@pytest.mark.parametrize("angles", [(0, 0, 0), (30, 10, -20), (-88, -15, 40), (100, 5, 5)])
def test_the_pose_of_the_mean_head_is_recovered(angles):
    assert turned_head(*angles).pose[0].tolist() == pytest.approx(angles, abs=0.1)


def test_the_rotation_takes_the_heads_axes_to_the_cameras_and_gives_aflw2000s_angles():
    faces = turned_head(90)
    forwards = faces.rotation[0] @ torch.tensor([0.0, 0, -1])
    assert forwards.tolist() == pytest.approx([-1, 0, 0], abs=0.01)
    for angles in ((35, 0, 0), (0, -20, 0), (0, 0, 50)):
        found = torch_align.aflw2000_angles(turned_head(*angles).rotation)
        assert found[0].tolist() == pytest.approx(angles, abs=0.1)


def test_the_signs_are_those_of_the_docs():
    tip, root, chin = 30, 27, 8
    level = turned_head(0).points[0]
    assert turned_head(30).points[0, tip, 0] < level[tip, 0]
    assert turned_head(0, pitch=20).points[0, tip, 1] < level[tip, 1]
    rolled = turned_head(0, roll=20).points[0]
    assert rolled[root, 0] > rolled[chin, 0]


def test_a_profile_hides_its_far_side_and_that_is_not_drawn():
    faces = turned_head(80)
    assert faces.view.tolist() == [90]
    assert not faces.visible[0, 36:42].any()
    assert faces.visible[0, [8, 16, 30, 45, 54]].all()
    assert turned_head(-80).visible[0].equal(faces.visible[0, IBUG68.mirror])
    faces.points[0, 36] = torch.tensor([20.0, 20])
    drawn = torch_align.draw(np.zeros((400, 400), np.uint8), faces)
    assert drawn.any()
    assert not drawn[:40, :40].any()


def test_rolling_a_photo_changes_the_roll_alone(aligner, photo, photo_face):
    face = Example(photo, photo_face.points[0].numpy(), photo_face.boxes[0].numpy())
    change = aligner.predict(resize_and_roll(face, roll=-20).pixels).pose - photo_face.pose
    assert change[0].tolist() == pytest.approx([0, 0, 20], abs=3)


def test_points_that_are_no_faces_have_no_pose():
    scheme = Scheme("kite", ["a", "b", "c"])
    faces = Faces(torch.rand(2, 3, 2), torch.rand(2, 4), torch.ones(2), scheme, (5, 5))
    assert (faces.rotation, faces.pose, faces.view) == (None, None, None)
    assert faces.visible.all()
    assert faces[torch.tensor(1)].points.equal(faces.points[1:])
    assert faces[-1].points.equal(faces.points[1:])


@pytest.mark.parametrize("name", JUDGED)
def test_a_box_without_a_face_scores_low(name, photo, photo_face, device):
    aligner = torch_align.load(name, device=device)
    scores = aligner.predict(photo, [photo_face.boxes[0].tolist(), *BACKGROUNDS]).scores
    assert scores[0] > 0.9
    assert scores[1:].max() < 0.1
    assert aligner.predict(np.zeros((99, 99), np.uint8), [20, 20, 80, 80]).scores < 0.1


def test_the_judges_kernel_equals_its_definition(aligner, photo, photo_face):
    boxes = np.array([photo_face.boxes[0].tolist(), *BACKGROUNDS], np.float32)
    fits = aligner.locate(Picture(photo), boxes)
    pyramid = aligner.landmarker.pyramid([Picture(photo)] * len(boxes), boxes)
    defined = aligner.judge(pyramid, fits.points.clone().requires_grad_())
    torch.testing.assert_close(fits.logits, defined, atol=1e-2, rtol=1e-3)


def test_the_judge_orders_our_detectors_faces_and_drops_none(photo, photo_face):
    boxes, ours = torch.tensor([*BACKGROUNDS[:2], photo_face.boxes[0].tolist()]), torch_align.load()
    doubtful = ours.detector.threshold.item() + 0.01
    ours.detector.candidates = lambda *_: Candidates(
        boxes, torch.tensor([0.99, doubtful, doubtful])
    )
    faces = ours.predict(photo)
    assert (len(faces), faces.boxes[0].equal(boxes[2])) == (3, True)
    assert faces.scores.equal(faces.scores.sort(descending=True).values)


def test_confidence_is_the_detectors_or_else_the_judges(aligner, photo, photo_face):
    assert photo_face.confidence.equal(aligner.detect(photo).scores)
    boxes = torch.tensor([BACKGROUNDS[1], photo_face.boxes[0].tolist()])
    assert aligner.predict(photo, boxes).confidence.round().tolist() == [0, 1]
    faces = torch_align.load(detector=lambda _: (boxes, [0.75, 0.5])).predict(photo)
    assert faces.boxes.equal(boxes)
    assert faces.confidence.tolist() == [0.75, 0.5]
    assert faces.scores.round().tolist() == [0, 1]


@pytest.mark.parametrize("name", ["face68", "face68_multiview", "cfan"])
def test_faces_are_fitted_any_way_up(name, photo):
    aligner, head = torch_align.load(name), photo[20:420, 65:465]
    upright = aligner.predict(head).points[0].numpy()
    for roll in (0, 40, 90, 135, 180, -110):
        turn = cv2.getRotationMatrix2D((200, 200), -roll, 1)
        faces = aligner.predict(np.hstack((cv2.warpAffine(head, turn, (400, 400)), head)))
        turned, beside = faces.points[faces.boxes[:, 0].argsort()].numpy()
        assert np.abs(turned - upright @ turn[:, :2].T - turn[:, 2]).mean() < 3
        assert np.abs(beside - upright - (400, 0)).mean() < 3
        rolls = faces.pose[faces.boxes[:, 0].argsort(), 2]
        assert abs((rolls[0] - rolls[1] - roll + 180) % 360 - 180) < 5


def test_an_update_teaches_the_judge_the_new_kind(photo, photo_face):
    aligner, negative = torch_align.load(), 255 - photo
    assert aligner.predict(negative, photo_face.boxes).scores < 0.5
    aligner.update([negative] * 20, photo_face.points + 0.3 * torch.randn(20, 68, 2), inertia=100)
    assert aligner.predict(negative, photo_face.boxes).scores > 0.5
    assert aligner.predict(photo, BACKGROUNDS).scores.max() < 0.3
    assert aligner.predict(photo).scores > 0.9


def test_a_judge_must_suit_its_model(cartoons):
    with pytest.raises(ValueError, match="judge is for the scheme 'ibug68', not"):
        Aligner(random_cascade(), judge=Judge("ibug68"))
    with pytest.raises(ValueError, match="must be a trained one"):
        quiet_trainer().fit(
            JudgeFit(Aligner(random_cascade()), Judge(FIVE), 0), LandmarkDataModule(cartoons)
        )


def test_a_profile_is_judged_alike_whether_or_not_its_far_eye_is_labelled():
    labels = turned_head(70).points
    gapped = labels.clone()
    gapped[0, 36:42] = torch.nan
    whole, part = (excess_errors(labels + 3, each, IBUG68).item() for each in (labels, gapped))
    assert whole == pytest.approx(part, rel=0.05)
