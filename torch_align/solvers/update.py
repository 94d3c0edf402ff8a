"""Teaching a trained cascade new faces, stage by stage."""

from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from torch_align.geometry.faces import FIRST_POINT
from torch_align.geometry.jitter import Jitter
from torch_align.models import Cascade, Judge, Landmarker, Regressor
from torch_align.names import DEFAULT_INERTIA
from torch_align.solvers.batch import Batch
from torch_align.solvers.delta_r import DeltaR
from torch_align.solvers.distributed import gather, process_count
from torch_align.solvers.judge_targets import judge_samples
from torch_align.solvers.observation import Samples, observe
from torch_align.solvers.replay import adapt_with_replay
from torch_align.solvers.statistics import summarise_samples

# A network adapts to this many samples at a time, which bounds the memory.
_MAX_SAMPLES = 16_000
# How far a stage's input shapes are bent; see `observe`.
_LINEAR_BEND, _NETWORK_BEND = 0.11, 0.07
_FINISH_RIDGE = 20.0
# Samples that go through a network at a time, so that they stay in the cache.
_CHUNK = 128
# The rank of a network's memory of its updates. Replay needs less than ΔR does.
_RANK = 128
JUDGE = -1
# A stage with this window takes steps about as large as a judge's logits.
_JUDGES_WINDOW = 50.0


@dataclass(frozen=True)
class UpdateRule:
    """How new faces change a model.

    Attributes:
        lr: The share of ΔR that is applied. It also scales a network's gradient steps.
        passes: How often the stages are gone through. The faces count once in all.
        remember: False is the paper's rule, which changes R alone, to fit the new faces whatever
            it forgets.
        inertia: The training faces count as at most this many beside the new ones. Less learns
            more, and forgets more.
        ridge: The penalty on ΔR, in faces.
        starts: Jittered starting shapes for each picture.
        jitter: How those are moved.
        check_labels: Refuse labels that plainly belong to other pictures.
        teach_detector: Teach the model's detector the faces too, if it misses over 5% of them.
    """

    lr: float = 1.0
    passes: int = 1
    remember: bool = True
    inertia: float = DEFAULT_INERTIA
    ridge: float = 0.3
    starts: int = 2
    jitter: Jitter = Jitter(shift=0.06, scale=0.1, roll=8.0)  # noqa: RUF009 (it is frozen)
    check_labels: bool = True
    teach_detector: bool = True

    def __post_init__(self) -> None:
        # NumPy's numbers would not go into the model's card.
        for field in fields(self):
            if isinstance(value := getattr(self, field.name), np.generic | torch.Tensor):
                object.__setattr__(self, field.name, value.item())
        if self.passes < 1 or self.starts < 1:
            raise ValueError(f"passes ({self.passes}) and starts ({self.starts}) must be 1 or more")

    def optimiser(self, cascade: Cascade) -> DeltaR:
        """ΔR over the cascade's parameters, with these settings."""
        return DeltaR(cascade.parameters(), self.lr, self.ridge, self.remember, self.inertia)


def updatable_cascade(landmarker: Landmarker, rule: UpdateRule) -> Cascade:
    """The landmarker, once it is known to be a cascade that can take such an update."""
    if not isinstance(landmarker, Cascade):
        name = type(landmarker).__name__
        raise ValueError(f"only a cascade such as face68 can be updated, not a {name}")
    landmarker.check_ready()
    if not _learning_stages(landmarker):
        raise ValueError("this model has no stage that takes updates, as Linear and Network do")
    for index in _learning_stages(landmarker):
        regressor, reference = landmarker.stages[index].regressor, landmarker.reference
        if rule.remember and not _remembers_training(regressor):
            raise ValueError(
                f"stage {index} has no memory of its training faces, and would forget them: "
                "train it with ClosedFormFit or GradientFit, or pass remember=False"
            )
        nothing = reference.new_zeros(0, landmarker.stages[index].features.length)
        if not rule.remember and regressor.embed(nothing) is None:
            raise ValueError(f"remember=False solves R alone, and stage {index} has no `embed`")
    return landmarker


def _learning_stages(cascade: Cascade) -> list[int]:
    return [i for i, stage in enumerate(cascade.stages) if stage.regressor.memory is not None]


def _remembers_training(regressor: Regressor) -> bool:
    return regressor.memory is not None and regressor.memory["trained"] is not None


class Updater:
    """For each of `stages` in turn: `add` every batch, `adapt`, then step the optimiser.

    Attributes:
        stages: The indices of the stages to update, once for each pass. Those with a memory learn.
            A judge comes last, as `JUDGE`, or it would mistrust good points on faces of a new kind.
    """

    def __init__(self, cascade: Cascade, rule: UpdateRule, judge: Judge | None = None) -> None:
        learning = _learning_stages(updatable_cascade(cascade, rule))
        self.cascade, self.rule, self.stages = cascade, rule, learning * rule.passes
        self.judge = judge
        if judge is not None and cascade.origin is None and _remembers_training(judge.network):
            self.stages.append(JUDGE)
        self._waiting: list[Samples] = []
        self._keys: list[Tensor] = []

    @torch.no_grad()
    def add(self, index: int, batch: Batch, optimiser: DeltaR, seed: int) -> Samples:
        """Count a batch for one stage. Returns what that stage saw."""
        cascade, rule = self.cascade, self.rule
        if index == JUDGE and self.judge is not None:
            samples = judge_samples(cascade, self.judge, batch, seed)
            # Errors on faces that were just learned would make it too sure of each point.
            samples.steps[:, FIRST_POINT:] = torch.nan
            self._keep(index, samples, batch, optimiser)
            return samples
        regressor = cascade.stages[index].regressor
        bend = _LINEAR_BEND if regressor.is_linear else _NETWORK_BEND
        samples = observe(cascade, index, batch, rule.starts, rule.jitter, seed, bend)
        samples = samples._replace(weights=samples.weights / rule.passes)
        if regressor.is_linear:
            # Early stages must bring in the faces that are far off; late ones cannot.
            robustness = index / max(len(cascade.stages) - 1, 1)
            _add_to_r(
                optimiser, regressor, samples.weighted_down(robustness, cascade.reference_size)
            )
        elif rule.remember:
            self._keep(index, samples, batch, optimiser)
        else:
            _add_to_r(optimiser, regressor, samples)
        return samples

    def _keep(self, index: int, samples: Samples, batch: Batch, optimiser: DeltaR) -> None:
        # The faces' seeds order them alike, however the processes shared them and rounded.
        each = len(samples.weights) // max(len(batch.images), 1)
        keys = (
            samples.features[:, -1] if batch.seeds is None else batch.seeds.repeat_interleave(each)
        )
        for own_keys, *share in gather([column.cpu() for column in (keys, *samples)]):
            self._waiting.append(Samples(*(c.to(self.cascade.reference.device) for c in share)))
            self._keys.append(own_keys.double())
        if sum(len(part.weights) for part in self._waiting) >= _MAX_SAMPLES:
            self.adapt(index, optimiser)

    @torch.no_grad()
    def adapt(self, index: int, optimiser: DeltaR) -> None:
        """Teach a network the samples that wait for it: first its early layers, then R."""
        if not self._waiting:
            return
        order = torch.cat(self._keys).argsort(stable=True)
        new = Samples(*(column[order] for column in Samples.join(self._waiting)))
        self._waiting, self._keys = [], []
        if index == JUDGE and self.judge is not None:
            stage, window = self.judge.reader.stages[0], _JUDGES_WINDOW
        else:
            stage, window = self.cascade.stages[index], self.cascade.stages[index].features.window
        network, memory = stage.regressor, stage.regressor.memory
        assert memory is not None
        lr = optimiser.param_groups[0]["lr"]
        # Later stages put right what a coarse one forgets, but not what the finest does.
        rate = lr * min(stage.features.window / self.cascade.reference_size, 1) ** 0.5
        replayed = adapt_with_replay(network, new, window, self.rule.inertia, rate)
        if index != JUDGE:  # Least squares makes a judge's chances worse.
            _finish_r(network, [new, *replayed], window, lr)
        memory["updated"] = summarise_samples(new.features, new.weights, memory["updated"], _RANK)


def _finish_r(network: Regressor, parts: list[Samples], window: float, lr: float) -> None:
    """One step of ΔR on a network's last layer, if that can solve it."""
    layer = network.output_layer
    finish = DeltaR(network.parameters(), lr, _FINISH_RIDGE, remember=False)
    for part in parts:
        for features, steps, weights in zip(*(c.split(_CHUNK) for c in part), strict=True):
            if layer is None or (inputs := network.embed(features)) is None:
                return
            left = Samples(inputs, steps - layer(inputs), weights).weighted_down(1, window)
            # Every process has every sample, and a step sums over them.
            finish.add(layer, inputs, steps, left.weights / process_count())
    finish.step()


def _add_to_r(optimiser: DeltaR, regressor: Regressor, samples: Samples) -> None:
    """Count samples for the regressor's last layer, if ΔR can solve that."""
    layer, inputs = regressor.output_layer, regressor.embed(samples.features)
    if layer is not None and inputs is not None:
        optimiser.add(layer, inputs, samples.steps, samples.weights)
