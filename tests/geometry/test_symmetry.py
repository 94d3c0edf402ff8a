import numpy as np
import pytest
import torch

from tests.helpers import FIVE_POINTS
from torch_align import FIVE, IBUG68, Scheme
from torch_align.geometry.boxes import extent, in_box_units
from torch_align.geometry.head import HEAD68
from torch_align.geometry.symmetry import with_pairs

OWN = Scheme("own", ["left_eye", "right_eye", "nose", "mouth_l", "mouth_r"])


def numbered(count):
    return Scheme("numbered", [str(index) for index in range(count)])


def varied(shape, spread=0.01):
    torch.manual_seed(0)
    return torch.tensor(shape).float() + spread * torch.randn(100, len(shape), 2)


def test_pairs_come_from_the_mean_shape_whatever_the_names():
    for scheme in (OWN, numbered(5)):
        assert with_pairs(scheme, varied(FIVE_POINTS)).mirror == FIVE.mirror
    assert with_pairs(numbered(68), varied(HEAD68.points[:, :2] / 100)).mirror == IBUG68.mirror


@pytest.mark.parametrize("points", [[36, 30, 48], [*range(9)], [*range(36, 42)], [37, 48]])
def test_one_side_of_a_face_is_not_mirrored(points):
    shapes = varied(HEAD68.points[points, :2] / 100)
    for scheme in (numbered(len(points)), Scheme("side", [IBUG68.names[p] for p in points])):
        assert not with_pairs(scheme, shapes).can_mirror


def test_a_flys_wing_is_not_mirrored(real_data):
    path = real_data / "wings" / "labels.csv"
    table = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 25))
    wings = torch.tensor(table[:40]).view(-1, 12, 2)
    assert not with_pairs(numbered(12), in_box_units(wings, extent(wings))).can_mirror


def test_explicit_pairs_win_and_reach_the_groups():
    scheme = Scheme("own", [*"abc"], {"ab": [0, 1], "cb": [1, 2]}, pairs=[["a", "c"]])
    assert with_pairs(scheme, torch.rand(9, 3, 2)).with_groups.mirror == [2, 1, 0, 4, 3]
    assert not with_pairs(Scheme("no", FIVE.names, pairs=[]), varied(FIVE_POINTS)).can_mirror


def test_labels_give_the_pairs_of_a_model_that_was_mirrored_wrongly():
    collapsed = torch.tensor(FIVE_POINTS).float()
    collapsed[3:, 0] = torch.tensor([0.01, 0.012])
    assert with_pairs(OWN, 300 * varied(FIVE_POINTS)[:1], collapsed).mirror == FIVE.mirror
