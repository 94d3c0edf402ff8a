import numpy as np
import pytest
import torch

from tests.helpers import FIVE_POINTS
from torch_align import FIVE, IBUG68, WFLW98, Scheme
from torch_align.formats.labels.layouts import read_faces
from torch_align.geometry.head import HEAD68
from torch_align.geometry.sides import orient, recognise_scheme
from torch_align.geometry.similarity import Similarity

OWN = Scheme("own", ["left_eye", "right_eye", "nose", "mouth_l", "mouth_r"])


def heads(scheme, yaw=60, count=40):
    """The mean head at random yaws and at every roll."""
    torch.manual_seed(0)
    x, y, z = torch.tensor(HEAD68.points).float().T
    yaws = torch.empty(count, 1).uniform_(-yaw, yaw).deg2rad()
    points = torch.stack((x * yaws.cos() + z * yaws.sin(), y.expand(count, -1)), 2)
    points = Similarity(torch.randn(count, 2), torch.randn(count, 2))(points)
    if scheme is WFLW98:
        return WFLW98.adopt(points, IBUG68)[:, :98]
    return IBUG68.convert(points, FIVE if scheme is OWN else scheme)


def assert_same(one, other):
    torch.testing.assert_close(one, other, equal_nan=True, atol=0, rtol=0)


@pytest.mark.parametrize("scheme", [FIVE, IBUG68, WFLW98, OWN], ids=lambda scheme: scheme.name)
@pytest.mark.parametrize("reversed_faces", [0, 3, 20, 40])
def test_sides_are_told_at_any_roll_and_in_any_mixture(scheme, reversed_faces):
    right = heads(scheme, yaw=30 if scheme is OWN else 60)
    given = right.clone()
    given[:reversed_faces] = right[:reversed_faces, (FIVE if scheme is OWN else scheme).mirror]
    assert_same(orient(given, scheme), right)


def test_half_a_faces_labels_move_to_the_other_half():
    right = heads(IBUG68, yaw=20)
    right[:, ["right" in name for name in IBUG68.names]] = torch.nan
    assert_same(orient(right, IBUG68), right)
    assert_same(orient(right[:, IBUG68.mirror], IBUG68), right)


def test_a_face_without_a_handedness_follows_the_others():
    profile = [[1, -25], [-1, -25], [-25, 0], [1, 20], [-1, 20]]  # Its eyes are seen crossed.
    upside_down_eyes = [[20, 0], [-20, 0], *[[torch.nan] * 2] * 3]
    right = torch.cat((torch.tensor([profile, upside_down_eyes]), heads(FIVE)))
    assert_same(orient(right, FIVE), right)
    assert_same(orient(right[:1], FIVE), right[:1])
    assert_same(orient(right[:, FIVE.mirror], FIVE), right)
    eyes = -right[1:2]
    assert_same(orient(eyes[:, FIVE.mirror], FIVE), eyes)


def test_a_trained_models_sides_count_whatever_the_names():
    numbered, labels = Scheme("numbered", [*"01234"]), heads(FIVE, count=1)
    mean = torch.tensor(FIVE_POINTS).float()
    assert_same(orient(labels[:, FIVE.mirror], numbered), labels[:, FIVE.mirror])
    assert_same(orient(labels[:, FIVE.mirror], numbered, mean), labels)
    assert_same(orient(labels, FIVE, mean[FIVE.mirror]), labels[:, FIVE.mirror])


def test_numbered_points_are_recognised_either_way_round():
    for scheme, face in ((FIVE, FIVE_POINTS), (IBUG68, HEAD68.points[:, :2])):
        assert recognise_scheme(np.stack((face, face[scheme.mirror]))) == scheme
    dlibs = HEAD68.points[None, [45, 42, 36, 39, 33], :2]
    assert recognise_scheme(dlibs).name == "numbered5"


@pytest.mark.parametrize("name", ["300w", "aflw", "cfp", "mtfl", "wflw"])
def test_no_real_face_changes_and_every_reversed_one_is_put_right(real_data, name):
    scheme, faces = read_faces(real_data / name)
    right = torch.tensor(np.array([face.points for face in faces]))
    mixed = right.clone()
    mixed[::2] = right[::2, scheme.mirror]
    for given in (right, mixed, right[:, scheme.mirror]):
        assert_same(orient(given, scheme), right)
