"""Small smooth problems, solved to convergence: SVMs and logistic calibrations."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits


def minimise(parameters: Sequence[Tensor], loss: Callable[[], Tensor], steps: int = 100) -> None:
    """Change the parameters in place to lower a scalar `loss()`, by up to `steps` of L-BFGS."""
    solver = torch.optim.LBFGS(parameters, max_iter=steps, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        solver.zero_grad()
        value = loss()
        value.backward()
        return value

    solver.step(evaluate)
    solver.zero_grad()


def calibration(logits: Tensor, truths: Tensor) -> tuple[Tensor, Tensor]:
    """The gain and shift that make (N, ...) logits those of the chance of their boolean truths.

    This is Platt's method: the truths are softened by one sample, which bounds the gain.

    Examples:
        >>> gain, shift = calibration(torch.tensor([-1.0, 1]), torch.tensor([False, True]))
        >>> round((gain + shift).sigmoid().item(), 2)
        0.67
    """
    with torch.inference_mode(False):
        gain, shift = (logits.new_full(logits.shape[1:], v).requires_grad_() for v in (1.0, 0.0))
        hits, misses = truths.sum(0), (~truths).sum(0)
        targets = torch.where(truths, (hits + 1) / (hits + 2), 1 / (misses + 2)).to(logits)
        minimise(
            [gain, shift], lambda: binary_cross_entropy_with_logits(logits * gain + shift, targets)
        )
    return gain.detach(), shift.detach()
