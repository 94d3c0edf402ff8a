import copy

import numpy as np
import pytest
import torch
from torch import nn

from torch_align import HOG, Cascade, DeltaR, Linear, Stage
from torch_align.solvers import NormalEquations, RidgeSolver
from torch_align.solvers.statistics import add_to_gram, summarise, summarise_samples


def problem(seed, inputs=None, outputs=None):
    torch.manual_seed(seed)
    sizes = np.random.default_rng(seed).integers((20, 2, 1), (200, 40, 6)).tolist()
    count, inputs, outputs = sizes[0], inputs or sizes[1], outputs or sizes[2]
    x = torch.randn(count, inputs, dtype=torch.float64) + 1
    y = x @ torch.randn(inputs, outputs).double() + torch.randn(count, outputs) + 3
    cuts = torch.randint(1, count, (seed % 9,)).sort().values
    return x, y, list(zip(x.tensor_split(cuts), y.tensor_split(cuts), strict=True))


def zero_layer(x, y, bias=True):
    layer = nn.Linear(x.shape[1], y.shape[1], bias).double()
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def one_fit(x, y, ridge):
    equations = NormalEquations.zeros(x.shape[1], y.shape[1], like=x)
    equations.add(x, y)
    return equations.solve(ridge / len(x))


def step(optimiser, layer, x, y):
    optimiser.add(layer, x, y)
    optimiser.step()


@pytest.mark.parametrize("seed", range(25))
def test_updates_in_any_parts_equal_one_fit(seed):
    x, y, parts = problem(seed)
    layer = zero_layer(x, y)
    optimiser = DeltaR(layer.parameters(), ridge=0.7)
    for part in parts:
        step(optimiser, layer, *part)
    torch.testing.assert_close((layer.weight, layer.bias), one_fit(x, y, 0.7))


@pytest.mark.parametrize("seed", range(1, 9))
def test_a_regressors_own_memory_carries_a_fit_from_one_optimiser_to_the_next(seed):
    hog = HOG(100, cells=1, orientations=4)
    layer = Cascade("five", [Stage(hog, Linear())]).double().stages[0].regressor
    x, y, parts = problem(seed, hog.length, 10)
    solver = RidgeSolver([layer], [0.01])
    step(solver, layer, *parts[0])
    for part in parts[1:]:
        step(DeltaR(layer.parameters(), ridge=0), layer, *part)
    ridge = 0.01 * len(parts[0][0])
    torch.testing.assert_close((layer.weight, layer.bias), one_fit(x, y, ridge))


@pytest.mark.parametrize("count", [5, 60])
def test_the_papers_rule_is_least_squares_on_the_residual(count):
    x, y, _ = problem(0, inputs=12)
    layer = nn.Linear(12, y.shape[1], bias=False).double()
    optimiser = DeltaR(layer.parameters(), lr=0.3, ridge=0, remember=False)
    for rows in (slice(count), slice(count, 2 * count)):
        change = torch.linalg.pinv(x[rows]) @ (y[rows] - layer(x[rows]))
        expected = layer.weight + 0.3 * change.T
        step(optimiser, layer, x[rows], y[rows])
        torch.testing.assert_close(layer.weight, expected)


def test_a_saved_state_carries_on():
    x, y, parts = problem(1)
    layer = zero_layer(x, y)
    first = DeltaR(layer.parameters(), ridge=2)
    step(first, layer, *parts[0])
    second = DeltaR(layer.parameters())
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    step(second, layer, *parts[1])
    torch.testing.assert_close((layer.weight, layer.bias), one_fit(x, y, 2))


def test_groups_and_schedulers_set_the_learning_rate():
    x, y, _ = problem(0)
    slow, fast = zero_layer(x, y), zero_layer(x, y)
    optimiser = DeltaR([{"params": slow.parameters(), "lr": 0.5}, {"params": fast.parameters()}])
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.2)
    optimiser.step()
    schedule.step()
    optimiser.add(slow, x, y)
    step(optimiser, fast, x, y)
    weight, _ = one_fit(x, y, 1)
    torch.testing.assert_close((slow.weight, fast.weight), (0.1 * weight, 0.2 * weight))


def test_an_unlabelled_output_is_left_alone():
    x, y, _ = problem(0, outputs=2)
    layer = nn.Linear(x.shape[1], 2).double()
    before, y[:, 1] = layer.weight.clone(), torch.nan
    step(DeltaR(layer.parameters()), layer, x, y)
    assert (layer.weight == before).all(1).tolist() == [False, True]


def test_bad_data_is_refused():
    x, y, _ = problem(0)
    layer = zero_layer(x, y)
    optimiser = DeltaR(layer.parameters())
    for arguments, message in (
        ((layer, x * torch.nan, y), "finite"),
        ((layer, x, y[1:]), "targets"),
        ((zero_layer(x, y), x, y), "not among"),
    ):
        with pytest.raises(ValueError, match=message):
            optimiser.add(*arguments)
    optimiser.step()
    assert not layer.weight.any()


def test_low_rank_statistics_keep_the_mean_the_variances_and_the_largest_directions():
    torch.manual_seed(0)
    x = torch.randn(4000, 3) @ torch.randn(3, 60) + 0.1 * torch.randn(4000, 60) + torch.rand(60)
    equations = NormalEquations.zeros(60, 0, like=x)
    equations.add(x, x[:, :0])
    statistics, rebuilt = summarise(equations.gram, rank=3), torch.zeros(61, 61)
    add_to_gram(rebuilt, statistics, count=1)
    torch.testing.assert_close(rebuilt.tril(), equations.gram.tril() / 4000, atol=0.01, rtol=0)
    drawn = statistics.sample(50_000, torch.Generator().manual_seed(0))
    torch.testing.assert_close(drawn.T.cov(), x.T.cov(), atol=0.1, rtol=0.03)


@pytest.mark.parametrize(("cuts", "rank"), [([], 3), ([1, 5, 300], 3), ([200], 60)])
def test_samples_in_any_parts_give_the_statistics_of_their_gram_matrix(cuts, rank):
    torch.manual_seed(0)
    x = torch.randn(600, 3) @ torch.randn(3, 60) + 0.05 * torch.randn(600, 60) + torch.rand(60)
    x[300:] += x[0].clone()
    weights, statistics = torch.rand(600), None
    for part in zip(x.tensor_split(cuts), weights.tensor_split(cuts), strict=True):
        statistics = summarise_samples(*part, statistics, rank + 1)
    equations, rebuilt = NormalEquations.zeros(60, 0, like=x), torch.zeros(61, 61)
    equations.add(x, x[:, :0], weights)
    add_to_gram(rebuilt, statistics, statistics.count.item())
    assert len(statistics.factor) <= rank + 1
    torch.testing.assert_close(rebuilt.tril() / 300, equations.gram.tril() / 300, atol=0.02, rtol=0)
