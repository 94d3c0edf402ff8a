"""The ΔR optimiser: least squares on a linear layer's residual."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT

from torch_align.models import Linear
from torch_align.models.regressors.memory import UPDATED_RANK, Memory
from torch_align.solvers.distributed import sum_in_place
from torch_align.solvers.ridge import NormalEquations
from torch_align.solvers.statistics import add_to_gram, merged, summarise

# A memory keeps the variance outside its rank as if it were independent. It is not, and a ΔR that
# took it at its word would forget four times as much as with the whole Gram matrix.
_CAUTION = 4.0


class DeltaR(torch.optim.Optimizer):
    """Updates linear layers in closed form: `add` batches, then `step`.

    For inputs Φ and targets Y, a step solves ΔR = (H + ΦᵀΦ)⁻¹ Φᵀ(Y - ΦR) and applies
    R += lr ΔR. H is `ridge` times the identity, plus ΦᵀΦ of all earlier data if it is remembered.
    So from R = 0 and at lr 1, steps on the parts of a data set equal one ridge regression on all.

    A cascade's `Linear` keeps H in its `memory`, at a low rank, and so in the model's file. For
    other layers it is in this optimiser's state, whole. Under `torch.distributed`, a step sums
    the data of all processes, and each must `add` to the same layers.

    Args:
        params: The layers' parameters, or groups of them. Others are left alone.
        lr: The share of ΔR that is applied.
        ridge: The penalty on the squared weights, beside the summed squared error.
        remember: False is the paper's rule, which fits the new data whatever it forgets.
        inertia: The faces in a layer's `memory` of its training count as at most this many.

    Examples:
        >>> layer, x = nn.Linear(3, 1), torch.randn(90, 3)
        >>> optimiser = DeltaR(layer.parameters(), ridge=1e-6)
        >>> for part in x.split(30):
        ...     optimiser.add(layer, part, 2 * part[:, :1] + 5)
        ...     optimiser.step()
        >>> round(layer.weight[0, 0].item(), 3), round(layer.bias.item(), 3)
        (2.0, 5.0)
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1.0,
        ridge: float = 1.0,
        remember: bool = True,
        inertia: float = float("inf"),
    ) -> None:
        if not 0 <= lr < 2:
            raise ValueError(f"lr must be from 0 to under 2, not {lr}")
        if not (0 <= ridge < float("inf") and inertia > 0):
            raise ValueError(f"ridge ({ridge}) must be 0 or more, and inertia ({inertia}) over 0")
        defaults = {"lr": lr, "ridge": ridge, "remember": remember, "inertia": inertia}
        super().__init__(params, defaults)
        self._pending: dict[Linear | nn.Linear, NormalEquations] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._pending = {}

    @torch.no_grad()
    def add(
        self,
        layer: nn.Module,
        inputs: Tensor,
        targets: Tensor,
        weights: Tensor | None = None,
    ) -> None:
        """Count (B, D) inputs of an `nn.Linear` or a `Linear`, with (B, outputs) targets.

        A NaN target is unlabelled: its residual counts as zero. `weights` is (B,).
        """
        layer = cast(Linear | nn.Linear, layer)
        self._group(layer.weight)
        outputs = layer(inputs)
        if inputs.ndim != 2 or targets.shape != outputs.shape:
            raise ValueError(
                f"need (B, D) inputs and {tuple(outputs.shape)} targets, not {tuple(targets.shape)}"
            )
        residuals = (targets - outputs).where(~targets.isnan(), 0)
        if not (residuals.isfinite().all() and (weights is None or (weights >= 0).all())):
            raise ValueError("inputs must be finite, targets finite or NaN, and weights 0 or more")
        if layer not in self._pending:
            self._pending[layer] = NormalEquations.zeros(inputs.shape[1], targets.shape[1], inputs)
        self._pending[layer].add(inputs, residuals, weights)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the data that was added since the last step."""
        self._pending.clear()

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each layer that has been given data since the last step."""
        result = closure() if closure else None
        pending, self._pending = self._pending, {}
        for layer, equations in pending.items():
            sum_in_place(*equations)
            if equations.gram[-1, -1] > 0:
                self._update(layer, equations)
        return result

    def _group(self, parameter: Tensor) -> dict[str, Any]:
        for group in self.param_groups:
            if any(parameter is member for member in group["params"]):
                return group
        raise ValueError("this layer's weight is not among the optimiser's parameters")

    def _update(self, layer: Linear | nn.Linear, equations: NormalEquations) -> None:
        group, (gram, moment) = self._group(layer.weight), equations
        memory: Memory | None = getattr(layer, "memory", None) if group["remember"] else None
        system, state = gram.clone(), self.state[layer.weight]
        if memory is not None:
            for statistics, count in memory.counted(group["inertia"]):
                held = statistics._replace(variance=_CAUTION * statistics.variance)
                add_to_gram(system, held, count)
        elif group["remember"] and "gram" in state:
            system += state["gram"]

        has_bias = layer.bias is not None and any(
            layer.bias is member for each in self.param_groups for member in each["params"]
        )
        basis = getattr(layer, "basis", moment[:0])
        size = len(gram) - (not has_bias)
        # On the CPU, since not every device has float64 or Cholesky's factorisation.
        sums = system[:size, :size].cpu(), moment[:size].cpu()
        change = _solve(*sums, group["ridge"], len(gram) - 1).to(moment)
        weight = change[: len(gram) - 1].T
        if basis.numel():
            # A low-rank R moves only along its basis; the bias takes the mean of the rest.
            kept = basis.T @ weight
            change[-1] += has_bias * (weight - basis @ kept) @ system[-1, :-1] / system[-1, -1]
            weight = kept

        if memory is not None:
            memory["updated"] = summarise(merged(gram, memory["updated"]), UPDATED_RANK)
        elif group["remember"]:
            state["gram"] = system
        layer.weight.add_(weight, alpha=group["lr"])
        if has_bias:
            layer.bias.add_(change[-1], alpha=self._group(layer.bias)["lr"])


def _solve(lower: Tensor, moment: Tensor, ridge: float, penalised: int) -> Tensor:
    """Where the system is singular, the smallest of the least-squares solutions."""
    for dtype in (lower.dtype, torch.float64):
        system = lower.to(dtype, copy=True)
        system.diagonal()[:penalised] += ridge
        factor, failed = torch.linalg.cholesky_ex(system)
        if ridge and not failed:
            return torch.cholesky_solve(moment.to(dtype), factor).to(moment)
    cut = torch.finfo(lower.dtype).eps * len(lower)
    return (torch.linalg.pinv(system, rtol=cut, hermitian=True) @ moment.double()).to(moment)
