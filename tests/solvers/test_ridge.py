import pytest
import torch

from torch_align import Linear
from torch_align.solvers import Locality, NormalEquations, RidgeSolver


def problem(seed, inputs=600):
    torch.manual_seed(seed)
    x = torch.randn(800, inputs, dtype=torch.float64) + 1
    return x, x @ torch.randn(inputs, 6, dtype=torch.float64) + torch.randn(800, 6) + 3


def regressor(inputs, rank=None):
    linear = Linear(rank)
    linear.allocate(inputs, 6)
    return linear.double()


@pytest.mark.parametrize("seed", range(3))
def test_sums_over_batches_give_the_weighted_ridge_solution(seed):
    x, y = problem(seed)
    weights = torch.rand(800, dtype=torch.float64)
    equations = NormalEquations.zeros(600, 6, like=x)
    for batch in torch.arange(800).split(97 + seed):
        equations.add(x[batch], y[batch], weights[batch])
    weight, bias = (part.clone().requires_grad_() for part in equations.solve(ridge=0.1))
    error = (x @ weight.T + bias - y).square().sum(1) @ weights / weights.sum()
    (error + 0.1 * weight.square().sum()).backward()
    assert max(weight.grad.abs().max(), bias.grad.abs().max()) < 1e-8


def test_low_rank_keeps_the_directions_that_explain_most():
    x, y = problem(0, inputs=20)
    linear = regressor(20, rank=2)
    solver = RidgeSolver([linear], [1e-12])
    solver.add(linear, x, y)
    solver.step()
    centred = x - x.mean(0)
    u, s, v = torch.linalg.svd(centred @ torch.linalg.lstsq(centred, y).solution)
    torch.testing.assert_close(linear(x), u[:, :2] * s[:2] @ v[:2] + y.mean(0))
    assert not solver.state


def test_an_unlabelled_target_keeps_the_current_output_and_leaves_the_others():
    x, y = problem(0, inputs=20)
    full, partial = regressor(20), regressor(20)
    partial.bias.data += 5
    solver = RidgeSolver([full, partial], [1e-6, 1e-6])
    solver.add(full, x, y)
    solver.add(partial, x, y.index_fill(1, torch.tensor([0]), torch.nan))
    solver.step()
    torch.testing.assert_close(partial(x)[:, 1:], full(x)[:, 1:])
    torch.testing.assert_close(partial(x)[:, 0], torch.full_like(y[:, 0], 5))


def test_unsolvable_sums_are_refused():
    equations = NormalEquations.zeros(2, 1, like=torch.zeros(1))
    with pytest.raises(ValueError, match="no sample"):
        equations.solve(1.0)
    equations.add(torch.tensor([[1.0, torch.nan]]), torch.ones(1, 1))
    with pytest.raises(ValueError, match="NaN"):
        equations.solve(1.0)


def test_locality_equals_a_separate_ridge_for_each_output():
    x, y = problem(0, inputs=20)
    equations = NormalEquations.zeros(20, 6, like=x)
    equations.add(x, y)
    near = torch.tensor([[0, 1, 2], [0, 1, 2], [9, 4, 5], [7, 8, 19], [9, 4, 5], [3, 2, 1]])
    weight, bias = (
        part.clone().requires_grad_() for part in equations.solve(0.1, Locality(near, 20))
    )
    penalty = torch.full_like(weight, 2.0).scatter(1, near, 0.1)
    (
        (x @ weight.T + bias - y).square().sum(1).mean() + (penalty * weight.square()).sum()
    ).backward()
    assert max(weight.grad.abs().max(), bias.grad.abs().max()) < 1e-8
