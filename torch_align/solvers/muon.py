"""AdamW, with orthogonalised momentum (Muon) for the matrices of hidden layers."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
# Five rounds of this odd polynomial take every singular value in (0, 1] to about 1.
_POLYNOMIAL, _ROUNDS = (3.4445, -4.7750, 2.0315), 5
# The root mean square of a step at a learning rate of 1, about as in Adam.
_STEP = 0.3


def orthogonalise(matrices: Tensor) -> Tensor:
    """(..., M, N) matrices with their singular vectors kept and their singular values near 1."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalise(matrices.mT).mT
    a, b, c = _POLYNOMIAL
    x = matrices / (matrices.norm(dim=(-2, -1), keepdim=True) + 1e-12)
    for _ in range(_ROUNDS):
        square = x @ x.mT
        x = a * x + (b * square + c * square @ square) @ x
    return x


class MuonAdamW(torch.optim.AdamW):
    """A group with `orthogonal=True` holds matrices, (M, N, K) stacks of them, or 2-D filters.

    HOG features are strongly correlated, and Adam spends its steps on their few largest
    directions. An orthogonal step moves along all of them alike. A group's `dtype`, such as
    bfloat16, is the precision that the step is worked out in.

    Examples:
        >>> layer = torch.nn.Linear(4, 4)
        >>> optimiser = MuonAdamW.over([layer.weight], layer.parameters(), decay=0.05)
        >>> [len(group["params"]) for group in optimiser.param_groups]
        [1, 1]
    """

    @classmethod
    def over(
        cls, hidden: Iterable[Tensor], parameters: Iterable[Tensor], decay: float
    ) -> "MuonAdamW":
        """Orthogonal steps and weight decay for `hidden`, and plain Adam for the others."""
        return cls(cls.groups(hidden, parameters, decay), betas=(0.9, 0.99))

    @staticmethod
    def groups(
        hidden: Iterable[Tensor], parameters: Iterable[Tensor], decay: float
    ) -> list[dict[str, Any]]:
        """The two groups that `over` makes."""
        matrices = list(hidden)
        others = [p for p in parameters if not any(p is matrix for matrix in matrices)]
        return [
            {"params": matrices, "orthogonal": True, "weight_decay": decay},
            {"params": others, "weight_decay": 0},
        ]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Move the parameters along their gradients. Returns what `closure` does."""
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for parameter in group["params"] if group.get("orthogonal") else ():
                if parameter.grad is not None:
                    self._step_matrix(parameter, parameter.grad, group)
                    parameter.grad = None
        super().step()
        return loss

    @torch.no_grad()
    def _step_matrix(self, parameter: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state = self.state[parameter]
        if not state:
            state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(parameter))
        ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
        stack = torch.atleast_3d(ahead.flatten(1) if ahead.ndim == 4 else ahead).movedim(2, 0)
        change = orthogonalise(stack.contiguous().squeeze(0).to(group.get("dtype")))
        size = group["lr"] * _STEP * math.sqrt(max(stack.shape[1:]))
        parameter.mul_(1 - group["lr"] * group["weight_decay"])
        parameter.sub_(change.reshape_as(stack).movedim(0, 2).reshape_as(parameter), alpha=size)
