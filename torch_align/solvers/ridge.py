"""Ridge regression from normal equations that are summed batch by batch."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from torch_align.models import Linear
from torch_align.models.regressors.memory import TRAINED_RANK
from torch_align.solvers.distributed import sum_in_place
from torch_align.solvers.statistics import summarise

# The Gram matrix is symmetric: only the blocks of this many rows up to the diagonal are summed.
_BLOCK = 512


class Locality(NamedTuple):
    """A prior that each output depends mostly on a few inputs.

    Attributes:
        near: (outputs, K) the indices of those inputs.
        strength: How many times the ridge is stronger on all other inputs; over 1.
    """

    near: Tensor
    strength: float


class NormalEquations(NamedTuple):
    """The sums that a least-squares fit needs. Their size does not depend on the data's.

    Attributes:
        gram: (D + 1, D + 1) the lower triangle of XᵀWX, where X ends in a column of ones.
        moment: (D + 1, outputs) XᵀWY.

    Examples:
        >>> x = torch.randn(100, 3, dtype=torch.float64)
        >>> equations = NormalEquations.zeros(3, 1, like=x)
        >>> for batch in x.split(30):
        ...     equations.add(batch, 2 * batch[:, :1] + 5)
        >>> weight, bias = equations.solve(ridge=1e-9)
        >>> round(weight[0, 0].item(), 4), round(bias.item(), 4)
        (2.0, 5.0)
    """

    gram: Tensor
    moment: Tensor

    @classmethod
    def zeros(cls, inputs: int, outputs: int, like: Tensor) -> "NormalEquations":
        """Empty sums for these counts of columns, on the device and in the dtype of `like`."""
        return cls(like.new_zeros(inputs + 1, inputs + 1), like.new_zeros(inputs + 1, outputs))

    def add(self, inputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> None:
        """Count (B, D) inputs with (B, outputs) targets, and optionally (B,) weights."""
        x = torch.cat((inputs, inputs.new_ones(len(inputs), 1)), 1)
        if weights is not None:
            root = weights.sqrt().unsqueeze(1)
            x, targets = x.mul_(root), targets * root
        for first in range(0, x.shape[1], _BLOCK):
            stop = first + _BLOCK
            self.gram[first:stop, :stop].addmm_(x[:, first:stop].T, x[:, :stop])
        self.moment.addmm_(x.T, targets)

    def solve(self, ridge: float, locality: Locality | None = None) -> tuple[Tensor, Tensor]:
        """The (outputs, D) weight and (outputs,) bias, in float64 on the CPU.

        They minimise the weighted mean squared error plus `ridge` times the squared weight.
        """
        gram, moment = (part.cpu().to(torch.float64, copy=True) for part in self)
        total = gram[-1, -1].item()
        if total == 0:
            raise ValueError("there is nothing to solve: no sample was added")
        penalty = ridge * total * (locality.strength if locality else 1)
        gram.diagonal()[:-1] += penalty
        factor, failed = torch.linalg.cholesky_ex(gram)
        if failed or not moment.isfinite().all():
            raise ValueError(f"no solution: the data has NaN, or a ridge of {ridge} is too small")
        solution = torch.cholesky_solve(moment, factor)
        if locality:
            # Woodbury's identity lifts the extra penalty from each output's own inputs.
            inverse, lifted = torch.cholesky_inverse(factor), penalty - ridge * total
            patterns, pattern_of = locality.near.cpu().unique(dim=0, return_inverse=True)
            for index, near in enumerate(patterns):
                outputs, rows = pattern_of == index, inverse[near]
                system = torch.eye(len(near), dtype=torch.float64) / lifted - rows[:, near]
                solution[:, outputs] += rows.T @ torch.linalg.solve(
                    system, solution[near][:, outputs]
                )
        return solution[:-1].T, solution[-1]

    def solve_low_rank(
        self, ridge: float, rank: int, locality: Locality | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The solution kept to the directions in which it explains most: weight, basis and bias."""
        weight, _ = self.solve(ridge, locality)
        sums, moment = self.gram[-1].cpu().double(), self.moment.cpu().double()
        mean_input, mean_target = sums[:-1] / sums[-1], moment[-1] / sums[-1]
        explained = weight @ (moment[:-1] - torch.outer(sums[:-1], mean_target))
        basis = torch.linalg.eigh(explained + explained.T).eigenvectors.flip(1)[:, :rank]
        weight = basis.T @ weight
        return weight, basis, mean_target - basis @ (weight @ mean_input)


class RidgeSolver(torch.optim.Optimizer):
    """Sets `Linear` or `nn.Linear` regressors in closed form: `add` batches, then `step` to solve.

    The sums are the optimiser's state, so a checkpoint taken between the two keeps them.

    Args:
        regressors: One parameter group each.
        ridge: One penalty for each regressor; see `NormalEquations.solve`.
    """

    def __init__(self, regressors: Sequence[Linear | nn.Linear], ridge: Sequence[float]) -> None:
        if len(ridge) != len(regressors) or not all(value > 0 for value in ridge):
            raise ValueError(f"ridge must be {len(regressors)} values over 0, not {list(ridge)}")
        self.regressors = list(regressors)
        pairs = zip(regressors, ridge, strict=True)
        groups = [{"params": [*r.parameters()], "ridge": value} for r, value in pairs]
        super().__init__(groups, {"lr": 1.0})  # For monitors: a step goes all the way.

    @torch.no_grad()
    def add(
        self,
        regressor: Linear | nn.Linear,
        inputs: Tensor,
        targets: Tensor,
        weights: Tensor | None = None,
    ) -> None:
        """Count (B, D) inputs with (B, outputs) targets, and optionally (B,) weights.

        A NaN target is unlabelled: its residual counts as zero.
        """
        state = self.state[regressor.weight]
        if not state:
            sums = NormalEquations.zeros(inputs.shape[1], targets.shape[1], regressor.weight)
            state.update(sums._asdict())
        if targets.isnan().any():
            targets = targets.where(~targets.isnan(), regressor(inputs))
        NormalEquations(**state).add(inputs, targets, weights)

    @torch.no_grad()
    def step(
        self, closure: Callable[[], Any] | None = None, locality: Locality | None = None
    ) -> Any:
        """Solve each regressor that has been given data, and keep a summary of its sums."""
        result = closure() if closure else None
        for regressor, group in zip(self.regressors, self.param_groups, strict=True):
            if state := self.state.pop(regressor.weight, None):
                equations = NormalEquations(**state)
                sum_in_place(*equations)
                if isinstance(regressor, Linear) and (rank := regressor.basis.shape[1]):
                    weight, basis, bias = equations.solve_low_rank(group["ridge"], rank, locality)
                    regressor.basis.copy_(basis)
                else:
                    weight, bias = equations.solve(group["ridge"], locality)
                regressor.weight.copy_(weight)
                regressor.bias.copy_(bias)
                if (memory := getattr(regressor, "memory", None)) is not None:
                    # The ridge is part of what held R in place, so updates must feel it too. They
                    # know nothing of near and far, and get the geometric mean of the two.
                    ridge = group["ridge"] * (locality.strength if locality else 1) ** 0.5
                    equations.gram.diagonal()[:-1] += ridge * equations.gram[-1, -1]
                    memory["trained"] = summarise(equations.gram, TRAINED_RANK)
                    memory["updated"] = None
        return result
