"""Adapting a regressor to new faces, with replay of features drawn from its memory."""

import copy

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from torch_align.models.regressors.base import Regressor
from torch_align.solvers.observation import Samples

_STEPS, _WARM_UP, _BATCH, _LEARNING_RATE = 100, 8, 96, 2e-3
# Unlike one matrix, a network has room for the new faces beside the old, and needs less holding.
_SHARE_OF_INERTIA = 0.1
# In windows: rounds off the distance at zero, where it has no gradient.
_SOFTNESS = 0.02
# Drawn from each memory for the solving of R.
_REPLAYED_FOR_R = 1024


def adapt_with_replay(
    network: Regressor, new: Samples, window: float, inertia: float, lr: float, seed: int
) -> Samples:
    """Adapt the layers by Adam. Returns samples for R: the new ones, and replayed ones.

    A replayed sample's target is what the network gave for it before.
    """
    generator, before = torch.Generator().manual_seed(seed), copy.deepcopy(network)
    assert network.memory is not None
    memories = network.memory.counted(_SHARE_OF_INERTIA * inertia)
    faces = new.weights.sum().item()
    total = faces + sum(count for _, count in memories)

    @torch.no_grad()
    def replayed(size: int) -> list[Samples]:
        drawn = [(statistics.sample(size, generator), count) for statistics, count in memories]
        return [Samples(x, before(x), x.new_full((size,), count / size)) for x, count in drawn]

    network.requires_grad_()
    rate, tunings = lr * _LEARNING_RATE, network.tuning(window)
    groups = [{"params": [p], "lr": rate * tuning.gain} for p, tuning in tunings.items()]
    optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)
    schedule = LambdaLR(optimiser, lambda step: min((step + 1) / _WARM_UP, 1 - step / _STEPS))
    shares = new.weights.new_full((_BATCH,), faces / _BATCH)
    for _ in range(_STEPS):
        chosen = torch.multinomial(new.weights.cpu(), _BATCH, replacement=True, generator=generator)
        fresh = Samples(new.features[chosen], new.steps[chosen], shares)
        batch = Samples.join([fresh, *replayed(_BATCH)])
        with torch.enable_grad():
            distances = _distances(network(batch.features), batch.steps, _SOFTNESS * window)
            (distances @ batch.weights / total).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return Samples.join([new, *replayed(_REPLAYED_FOR_R)])


def _distances(outputs: Tensor, targets: Tensor, softness: float) -> Tensor:
    squares = (outputs - targets).where(~targets.isnan(), 0).unflatten(1, (-1, 2)).square().sum(2)
    return (squares + softness**2).sqrt().mean(1)
