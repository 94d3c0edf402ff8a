"""Adapting a regressor to new faces, with replay of features drawn from its memory."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from torch_align.models.regressors.base import Regressor
from torch_align.models.regressors.memory import Statistics
from torch_align.models.regressors.network import CellConvolution
from torch_align.solvers.observation import Samples

# It goes through the new samples about this often, in at least and at most so many steps.
_EPOCHS, _STEPS, _MAX_STEPS = 1.8, 56, 150
_WARM_UP, _LEARNING_RATE, _BETAS = 4, 3.1e-3, (0.75, 0.95)
# A new kind of face differs in its texture, which the convolutions read, more than in its shape.
_CONVOLUTION_GAIN = 5.0
# The count of faces that takes whole steps, and the powers in `_share_of_rate`.
_MANY_FACES, _FEW, _LATER = 100, 0.15, 0.25
# A step's new samples, and those that it replays from each memory.
_NEW, _REPLAYED = 56, 44
# Drawn from each memory for the solving of R.
_REPLAYED_FOR_R = 512
# Unlike one matrix, a network has room for the new faces beside the old, and needs less holding.
_SHARE_OF_INERTIA = 0.14
# The variance outside a memory's rank is not independent, as it is drawn. More of it holds better.
_CAUTION = 1.5
# In windows: rounds off the distance at zero, where it has no gradient.
_SOFTNESS = 0.02


def adapt_with_replay(
    network: Regressor, new: Samples, window: float, inertia: float, rate: float
) -> list[Samples]:
    """Adapt the layers by Adam, at `rate` times the usual. Returns replayed samples for R.

    A replayed sample's target is what the network gave for it before.
    """
    assert network.memory is not None
    before, faces = copy.deepcopy(network), new.weights.sum().item()
    memories = [
        (statistics._replace(variance=_CAUTION * statistics.variance), count)
        for statistics, count in network.memory.counted(_SHARE_OF_INERTIA * inertia)
    ]
    # Each update draws other features: the same ones, time after time, would be learned by heart.
    remembered = sum(count for _, count in memories)
    generator = torch.Generator().manual_seed(round(window + 1000 * remembered))

    @torch.no_grad()
    def replayed(size: int) -> list[Samples]:
        drawn = [(_in_pairs(statistics, size, generator), count) for statistics, count in memories]
        return [Samples(x, before(x), x.new_full((size,), count / size)) for x, count in drawn]

    steps = min(max(round(_EPOCHS * len(new.weights) / _NEW), _STEPS), _MAX_STEPS)
    earlier = 0 if (updated := network.memory["updated"]) is None else updated.count.item()
    rate *= _LEARNING_RATE * _share_of_rate(faces, earlier)
    groups = _groups(network.requires_grad_(), window, rate)
    optimiser = torch.optim.Adam(groups, betas=_BETAS, fused=True)
    schedule = LambdaLR(optimiser, lambda step: min((step + 1) / _WARM_UP, 1 - step / steps))
    shares = new.weights.new_full((_NEW,), faces / _NEW)
    for chosen in _evenly_drawn(new.weights, steps * _NEW, generator).split(_NEW):
        fresh = Samples(new.features.index_select(0, chosen), new.steps[chosen], shares)
        batch = Samples.join([fresh, *replayed(_REPLAYED)])
        with torch.enable_grad():
            distances = _distances(network(batch.features), batch.steps, _SOFTNESS * window)
            (distances @ batch.weights / (faces + remembered)).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return replayed(_REPLAYED_FOR_R)


def _share_of_rate(faces: float, earlier: float) -> float:
    """Few faces take smaller steps, and more so after other updates, or their noise adds up."""
    enough, so_far = min(faces, _MANY_FACES), min(faces + earlier, _MANY_FACES)
    return (enough / _MANY_FACES) ** _FEW * (enough / so_far) ** _LATER


def _groups(network: Regressor, window: float, rate: float) -> list[dict[str, Any]]:
    """The parameters by their learning rates."""
    layers = [module for module in network.modules() if isinstance(module, CellConvolution)]
    filters = {parameter for layer in layers for parameter in layer.parameters()}
    by_gain: dict[float, list[nn.Parameter]] = {}
    for parameter, tuning in network.tuning(window).items():
        gain = tuning.gain * (_CONVOLUTION_GAIN if parameter in filters else 1)
        by_gain.setdefault(gain, []).append(parameter)
    return [{"params": members, "lr": rate * gain} for gain, members in by_gain.items()]


def _in_pairs(statistics: Statistics, size: int, generator: torch.Generator) -> Tensor:
    """Features on opposite sides of the mean, which cost half as much to draw."""
    half = statistics.sample(size // 2, generator)
    return torch.cat((half, 2 * statistics.mean - half))


def _evenly_drawn(weights: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Indices in a random order, each as often as its weight asks, to within one."""
    ends = weights.cpu().double().cumsum(0)
    places = (torch.randperm(count, generator=generator) + 0.5).double() * (ends[-1] / count)
    return torch.searchsorted(ends, places).to(weights.device)


def _distances(outputs: Tensor, targets: Tensor, softness: float) -> Tensor:
    squares = (outputs - targets).where(~targets.isnan(), 0).unflatten(1, (-1, 2)).square().sum(2)
    return (squares + softness**2).sqrt().mean(1)
