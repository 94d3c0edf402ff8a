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


def gamma_deviance(guesses: Tensor, truths: Tensor) -> Tensor:
    """A loss on logarithms that is least where each guess is that of the mean. NaN is unknown."""
    gaps = (truths - guesses)[~truths.isnan()]
    # A straight line takes over from the exponential before that can swamp a batch.
    bent = gaps.clamp_max(3)
    return (bent.exp() * (1 + gaps - bent) - gaps - 1).sum() / max(len(gaps), 1)


def error_calibration(guesses: Tensor, truths: Tensor) -> tuple[Tensor, Tensor]:
    """The gain and the (L,) shifts that make (N, L) logarithms those of the mean errors."""
    with torch.inference_mode(False):
        gain, shifts = guesses.new_ones(()), guesses.new_zeros(guesses.shape[1])
        parameters = [gain.requires_grad_(), shifts.requires_grad_()]
        minimise(parameters, lambda: gamma_deviance(guesses * gain + shifts, truths))
    return gain.detach(), shifts.detach()
