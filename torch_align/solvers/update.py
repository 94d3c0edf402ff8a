"""Teaching a trained cascade new faces, stage by stage."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch

from torch_align.geometry.jitter import Jitter
from torch_align.models import Cascade, Judge, Linear, Network
from torch_align.models.regressors.memory import UPDATED_RANK
from torch_align.names import DEFAULT_INERTIA
from torch_align.solvers.batch import Batch
from torch_align.solvers.delta_r import DeltaR
from torch_align.solvers.distributed import gather, process_count
from torch_align.solvers.judge_targets import judges_lessons
from torch_align.solvers.observation import Samples, observe
from torch_align.solvers.replay import rehearse
from torch_align.solvers.ridge import NormalEquations
from torch_align.solvers.statistics import merged, summarise

# A network adapts to this many samples at a time, which bounds the memory.
_MOST_SAMPLES = 16_000
# How far a stage's input shapes are bent; see `observe`.
_LINEAR_RIPPLE, _NETWORK_RIPPLE = 0.11, 0.07
_FINISH_RIDGE = 1.0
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
    """

    lr: float = 1.0
    passes: int = 1
    remember: bool = True
    inertia: float = DEFAULT_INERTIA
    ridge: float = 0.3
    starts: int = 2
    jitter: Jitter = Jitter(shift=0.06, scale=0.1, roll=8.0)  # noqa: RUF009 (it is frozen)

    def __post_init__(self) -> None:
        # NumPy's numbers would not go into the model's card.
        for field in fields(self):
            if isinstance(value := getattr(self, field.name), np.generic | torch.Tensor):
                object.__setattr__(self, field.name, value.item())
        if self.passes < 1 or self.starts < 1:
            raise ValueError(f"passes ({self.passes}) and starts ({self.starts}) must be 1 or more")

    def optimiser(self, cascade: Cascade) -> DeltaR:
        return DeltaR(cascade.parameters(), self.lr, self.ridge, self.remember, self.inertia)


def learning_stages(cascade: Cascade, rule: UpdateRule) -> list[int]:
    """The indices of the stages that an update changes. Refuses a model that cannot take it."""
    if not isinstance(cascade, Cascade):
        raise ValueError(
            f"only a cascade such as face68 can be updated, not a {type(cascade).__name__}"
        )
    if not cascade.reference.any():
        raise ValueError("the cascade has no reference face: train it before updating it")
    regressors = dict(enumerate(stage.regressor for stage in cascade.stages))
    learning = [i for i, each in regressors.items() if isinstance(each, Linear | Network)]
    if not learning:
        raise ValueError("only Linear and Network stages can be updated, and this model has none")
    for index in learning if rule.remember else ():
        if regressors[index].memory["trained"] is None:
            raise ValueError(
                f"stage {index} has no memory of its training faces, and would forget them: "
                "train it with ClosedFormFit or GradientFit, or pass remember=False"
            )
    return learning


class Updater:
    """For each of `stages` in turn: `add` every batch, `adapt`, then step the optimiser.

    Attributes:
        stages: The indices of the stages to update, once for each pass. Only HOG stages learn.
            A judge comes last, as `JUDGE`, or it would mistrust good fits to faces of a new kind.
    """

    def __init__(self, cascade: Cascade, rule: UpdateRule, judge: Judge | None = None) -> None:
        learning = learning_stages(cascade, rule)
        self.cascade, self.rule, self.stages = cascade, rule, learning * rule.passes
        self.judge: Any = judge
        if judge is not None and judge.network.memory["trained"] is not None:
            self.stages.append(JUDGE)
        self._waiting: list[Samples] = []

    @torch.no_grad()
    def add(self, index: int, batch: Batch, optimiser: DeltaR, seed: int) -> Samples:
        """Count a batch for one stage. Returns what that stage saw."""
        cascade, rule = self.cascade, self.rule
        if index == JUDGE:
            samples = judges_lessons(cascade, self.judge, batch, seed)
            self._keep(index, samples, optimiser)
            return samples
        regressor = cascade.stages[index].regressor
        ripple = _LINEAR_RIPPLE if isinstance(regressor, Linear) else _NETWORK_RIPPLE
        samples = observe(cascade, index, batch, rule.starts, rule.jitter, seed, ripple)
        samples = samples._replace(weights=samples.weights / rule.passes)
        if isinstance(regressor, Linear):
            # Early stages must bring in the faces that are far off; late ones cannot.
            robustness = index / max(len(cascade.stages) - 1, 1)
            optimiser.add(regressor, *samples.weighted_down(robustness, cascade.reference_size))
        elif not rule.remember:
            optimiser.add(regressor.output, regressor.embed(samples.features), *samples[1:])
        else:
            self._keep(index, samples, optimiser)
        return samples

    def _keep(self, index: int, samples: Samples, optimiser: DeltaR) -> None:
        shares, device = gather([column.cpu() for column in samples]), self.cascade.reference.device
        self._waiting += [Samples(*(c.to(device) for c in share)) for share in shares]
        if sum(len(part.weights) for part in self._waiting) >= _MOST_SAMPLES:
            self.adapt(index, optimiser)

    @torch.no_grad()
    def adapt(self, index: int, optimiser: DeltaR) -> None:
        """Teach a network the samples that wait for it: first its early layers, then R."""
        if not self._waiting:
            return
        new, self._waiting = Samples.join(self._waiting), []
        if index == JUDGE:
            network, window = self.judge.network, _JUDGES_WINDOW
        else:
            stage = self.cascade.stages[index]
            network, window = stage.regressor, stage.features.window
        # In an order that does not depend on how the processes shared them.
        new = Samples(*(column[new.features[:, -1].argsort()] for column in new))
        lr = optimiser.param_groups[0]["lr"]
        rehearsed = rehearse(network, new, window, self.rule.inertia, lr, abs(index))

        left = rehearsed._replace(steps=rehearsed.steps - network.output(rehearsed.features))
        weights = left.weighted_down(1, window).weights
        finish = DeltaR(network.output.parameters(), lr, _FINISH_RIDGE, remember=False)
        # Every process has every sample, and a step sums over them.
        finish.add(network.output, *rehearsed[:2], weights / process_count())
        finish.step()

        equations = NormalEquations.zeros(new.features.shape[1], 0, like=new.features)
        equations.add(new.features, new.steps[:, :0], new.weights)
        gram = merged(equations.gram, network.memory["updated"])
        network.memory["updated"] = summarise(gram, UPDATED_RANK)
