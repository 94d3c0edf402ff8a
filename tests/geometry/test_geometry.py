import numpy as np
import pytest
import torch

from tests.helpers import FIVE_POINTS
from torch_align import FIVE, IBUG68, Scheme
from torch_align.geometry.boxes import extent
from torch_align.geometry.similarity import Similarity, fit_similarity, procrustes_mean


@pytest.mark.parametrize("seed", range(5))
def test_fit_is_the_least_squares_solution(seed):
    source, target = np.random.default_rng(seed).normal(0, 50, (2, 9, 2))
    system = [row for u, v in source for row in ([u, -v, 1, 0], [v, u, 0, 1])]
    expected = np.linalg.lstsq(np.array(system), target.ravel(), rcond=None)[0]
    fit = fit_similarity(torch.tensor(source), torch.tensor(target))
    np.testing.assert_allclose(torch.cat(fit), expected, atol=1e-9)
    np.testing.assert_allclose(fit.inverse()(fit(torch.tensor(source))), source, atol=1e-9)


def test_fit_leaves_out_unlabelled_points_and_survives_coincident_ones():
    source = torch.tensor(FIVE_POINTS)
    target = 3 * source + 7
    target[1] = torch.nan
    torch.testing.assert_close(fit_similarity(source, target)(source), 3 * source + 7)
    assert fit_similarity(torch.ones(5, 2), source).inverse().axis.isfinite().all()


def test_procrustes_mean_undoes_position_size_and_roll():
    torch.manual_seed(0)
    face = torch.tensor(FIVE_POINTS).float()
    angle = torch.linspace(-0.6, 0.6, 21)
    axis = torch.stack((angle.cos(), angle.sin()), 1) * (50 + 200 * torch.rand(21, 1))
    mean = procrustes_mean(Similarity(axis, 500 * torch.rand(21, 2))(face))
    torch.testing.assert_close(mean, (face - face.mean(0)) * 400 / 0.45, atol=0.01, rtol=0)


def test_extent_ignores_unlabelled_points():
    assert extent(torch.tensor([[1, 5], [torch.nan] * 2, [3, 2]])).tolist() == [1, 2, 3, 5]


def test_mirror_partners_are_the_published_ones():
    assert FIVE.mirror == [1, 0, 2, 4, 3]
    pairs = {0: 16, 8: 8, 17: 26, 30: 30, 31: 35, 36: 45, 37: 44, 40: 47, 41: 46, 48: 54, 55: 59}
    pairs |= {49: 53, 60: 64, 61: 63, 65: 67}
    assert {point: IBUG68.mirror[point] for point in pairs} == pairs
    assert [IBUG68.mirror[partner] for partner in IBUG68.mirror] == list(range(68))


def test_68_points_give_the_usual_five():
    points = torch.arange(68.0).unsqueeze(1).expand(68, 2)
    assert IBUG68.convert(points, FIVE)[:, 0].tolist() == [38.5, 44.5, 30, 48, 54]


def test_bad_schemes_are_refused():
    with pytest.raises(ValueError, match="each named once"):
        Scheme("twice", ["a", "a"])
    for pairs in ([["a", "c"]], [["a"]], [["a", "b"], ["b", "a"]]):
        with pytest.raises(ValueError, match="in its pairs"):
            Scheme("odd", ["a", "b"], pairs=pairs)
