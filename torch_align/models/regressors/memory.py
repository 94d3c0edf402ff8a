"""What a regressor keeps of the faces that it has learned from: statistics of their features."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

# The ranks at which the training faces, and all later ones, are kept.
TRAINED_RANK, UPDATED_RANK = 96, 384


class Statistics(NamedTuple):
    """A mean, and a covariance in the form `factor.T @ factor + diag(variance)`.

    Attributes:
        count: () the sum of the samples' weights, in faces.
        mean: (D,)
        factor: (rank, D)
        variance: (D,)
    """

    count: Tensor  # type: ignore[assignment]
    mean: Tensor
    factor: Tensor
    variance: Tensor

    def sample(self, samples: int, generator: torch.Generator) -> Tensor:
        """(samples, D) random features with these statistics."""
        rank, length = self.factor.shape
        shared = torch.randn(samples, rank, generator=generator).to(self.mean)
        own = torch.rand(samples, length, generator=generator).sub_(0.5).to(self.mean)
        return torch.addcmul(self.mean, own, (12 * self.variance).sqrt()).addmm_(
            shared, self.factor
        )


class Memory(nn.Module):
    """The `Statistics` of the faces that a regressor was "trained" on, and "updated" with.

    Either may be missing. They are buffers, so they are saved with the model, and loading a
    state replaces them whatever their rank.
    """

    anchor: Tensor

    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length
        self.register_load_state_dict_pre_hook(_take_ranks)
        # It follows the module to a device, where there may be no statistics yet to go by.
        self.register_buffer("anchor", torch.empty(0), persistent=False)
        for part in ("trained", "updated"):
            for field in Statistics._fields:
                self.register_buffer(f"{part}_{field}", None)

    def __getitem__(self, part: str) -> Statistics | None:
        fields = [getattr(self, f"{part}_{field}") for field in Statistics._fields]
        return None if fields[0] is None else Statistics(*fields)

    def __setitem__(self, part: str, statistics: Statistics | None) -> None:
        if statistics is not None:
            row, rank = (self.length,), statistics.factor.shape[:1]
            is_shaped = [field.shape for field in statistics] == [(), row, (*rank, *row), row]
            if not (is_shaped and statistics.count > 0 and (statistics.variance >= 0).all()):
                raise ValueError(f"these are not statistics of {self.length} features")
        for field in Statistics._fields:
            setattr(self, f"{part}_{field}", statistics and getattr(statistics, field))

    def counted(self, inertia: float) -> list[tuple[Statistics, float]]:
        """Each part with its count of faces, the training faces as at most `inertia`."""
        parts = ((self["trained"], inertia), (self["updated"], float("inf")))
        return [(part, min(part.count.item(), limit)) for part, limit in parts if part is not None]


def _take_ranks(memory: Memory, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    for part in ("trained", "updated"):
        names = [f"{prefix}{part}_{field}" for field in Statistics._fields]
        found = [state[name].to(memory.anchor.device, copy=True) for name in names if name in state]
        memory[part] = Statistics(*found) if found else None
