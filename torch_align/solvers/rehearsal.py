"""Adapting a network to new faces, while it rehearses features drawn from its memory."""

import copy
import math
import os

import torch
from torch import Tensor

from torch_align.models import Network
from torch_align.solvers.observation import Samples

E = lambda k, v: float(os.environ.get(k, v))


def rehearse(
    network: Network, new: Samples, window: float, inertia: float, lr: float, seed: int
) -> Samples:
    """Adapt the layers before R. Returns R's own samples: the new ones, and rehearsed ones."""
    generator, before = torch.Generator().manual_seed(seed), copy.deepcopy(network)
    memories = [
        (s, min(s.count.item(), most))
        for part, most in (("trained", inertia), ("updated", math.inf))
        if (s := network.memory[part]) is not None
    ]
    faces = new.weights.sum().item()
    total = faces + sum(count for _, count in memories)
    B = int(E("B", 96))

    @torch.no_grad()
    def recalled(size: int) -> list[Samples]:
        drawn = [(statistics.sample(size, generator), count) for statistics, count in memories]
        return [Samples(x, before(x), x.new_full((size,), count / size)) for x, count in drawn]

    early = [p for name, p in network.named_parameters() if not name.startswith("output")]
    groups = [{"params": early}, {"params": [*network.output.parameters()], "gain": 0.05 * window}]
    optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)
    steps = int(E("STEPS", 100))
    for step in range(steps):
        chosen = torch.multinomial(new.weights.cpu(), B, replacement=True, generator=generator)
        fresh = Samples(
            new.features[chosen], new.steps[chosen], new.weights.new_full((B,), faces / B)
        )
        batch = Samples.join([fresh, *recalled(B)])
        for group in optimiser.param_groups:
            group["lr"] = (
                lr * E("LR", 2e-3) * group.get("gain", 1) * min((step + 1) / 8, 1 - step / steps)
            )
        with torch.enable_grad():
            optimiser.zero_grad()
            (
                _distances(network(batch.features), batch.steps, E("SOFT", 0.02) * window)
                @ batch.weights
                / total
            ).backward()
        optimiser.step()
    optimiser.zero_grad()
    with torch.no_grad():
        parts = [new, *recalled(int(E("POOL", 1024)))]
        return Samples.join(
            [part._replace(features=network.embed(part.features)) for part in parts]
        )


def _distances(outputs: Tensor, targets: Tensor, softness: float) -> Tensor:
    squares = (outputs - targets).where(~targets.isnan(), 0).unflatten(1, (-1, 2)).square().sum(2)
    return (squares + softness**2).sqrt().mean(1)
