"""What a stage's features and its regressor have in common."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, cast

import torch
from torch import nn

from torch_align.ops.plans import KernelArguments


class Tuning(NamedTuple):
    """How gradient descent treats a parameter.

    Attributes:
        gain: Its learning rate, in multiples of the trainer's.
        decays: Whether weight decay applies.
        orthogonal: Whether it takes orthogonalised steps (Muon), which suit hidden layers.
    """

    gain: float = 1.0
    decays: bool = False
    orthogonal: bool = False


class Part(nn.Module):
    """The base of `Features` and `Regressor`. Trainers ask a part, and never test its class.

    Attributes:
        differentiable: Whether gradient descent can train it, or pass through it.
    """

    differentiable = True
    is_built = False
    # Counts changes to any part's settings, so that a plan for the kernels need compare no others.
    edits: ClassVar[list[int]] = [0]

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name != "training" and not isinstance(value, torch.Tensor):
            Part.edits[0] += 1

    def tuning(self, window: float) -> dict[nn.Parameter, Tuning]:
        """How to train each parameter. By default weights decay, and hidden layers take Muon.

        Args:
            window: The stage's window, in reference-face pixels.
        """
        found = {}
        for module in self.modules():
            for name, parameter in module.named_parameters(recurse=False):
                is_weight = name == "weight" and parameter.ndim > 1
                is_filter = parameter.shape[2:] == (3, 3) and getattr(module, "groups", 1) == 1
                is_hidden = is_weight and (parameter.ndim < 4 or is_filter)
                found[parameter] = Tuning(1.0, is_weight, is_hidden)
        return found

    def load_pretrained(self, path: str) -> None:
        """Start from the weights in `GradientFit`'s `pretrained` file, if it has use for it."""

    def kernel_arguments(self) -> KernelArguments | None:
        """The part as a CPU kernel takes it, or None if `forward` has to run."""
        return None


def module_list[Module: nn.Module](modules: Iterable[Module]) -> Sequence[Module]:
    """An `nn.ModuleList` whose items keep their type for type checkers."""
    return cast(Sequence[Module], nn.ModuleList(modules))


def channels_last[Module: nn.Module](module: Module) -> Module:
    """The module, with its filters in the layout that the CPU convolves fastest."""
    return module.to(memory_format=torch.channels_last)


def check_range(name: str, value: float, low: float, high: float = float("inf")) -> None:
    """Refuse an argument that is not from `low` to `high`."""
    if not low <= value <= high:
        allowed = f"at least {low:g}" if high == float("inf") else f"from {low:g} to {high:,.10g}"
        raise ValueError(f"{name} must be {allowed}, not {value}")
