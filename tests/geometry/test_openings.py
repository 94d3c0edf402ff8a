import pytest
import torch

from torch_align import FIVE, IBUG68, WFLW98, Faces, Scheme
from torch_align.geometry.faces import Origin


def faces_of(points, scheme, **more):
    count = len(points)
    return Faces(points, torch.zeros(count, 4), torch.ones(count), scheme, (99, 99), **more)


@pytest.fixture
def points():
    """Eyes 10 wide that are 3 and 1 high, and lips 20 wide and 5 apart."""
    points = torch.zeros(1, 68, 2)
    for first, half in ((36, 1.5), (42, 0.5)):
        eye = [[0, 0], [3, -half], [7, -half], [10, 0], [7, half], [3, half]]
        points[0, first : first + 6] = torch.tensor(eye)
    lips = [[0, 0], [5, -2], [10, -3], [15, -2], [20, 0], [15, 2], [10, 4], [5, 2]]
    points[0, 60:] = torch.tensor(lips)
    return points @ torch.tensor([[3.0, 4], [-4, 3]])


def test_openness_is_the_gap_over_the_width_in_any_scheme_that_has_it(points):
    origin = Origin(IBUG68, torch.zeros(2, dtype=torch.int64), torch.ones(2))
    for faces in (
        faces_of(points, IBUG68),
        faces_of(WFLW98.adopt(points, IBUG68)[:, :98], WFLW98),
        faces_of(points[:, :2], Scheme("two", ["a", "b"]), base_points=points, origin=origin),
    ):
        torch.testing.assert_close(faces.eye_openness, torch.tensor([[0.3, 0.1]]))
        torch.testing.assert_close(faces.mouth_openness, torch.tensor([0.25]))
        assert (faces[:0].eye_openness.shape, faces[:0].mouth_openness.shape) == ((0, 2), (0,))


def test_it_is_none_without_lids_and_lips_and_never_nan(points):
    five = faces_of(IBUG68.convert(points, FIVE), FIVE)
    assert (five.eye_openness, five.mouth_openness) == (None, None)
    assert faces_of(0 * points, IBUG68).eye_openness.tolist() == [[0, 0]]
