"""Training a cascade by gradient descent."""

from dataclasses import dataclass
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn

from torch_align.geometry.jitter import Jitter
from torch_align.geometry.openings import aspect_ratios, eyes_of
from torch_align.geometry.similarity import fit_similarity
from torch_align.inference.loader import load
from torch_align.models import AutoEncoder, Cascade
from torch_align.solvers import MuonAdamW
from torch_align.solvers.batch import Batch
from torch_align.solvers.observation import remember, starting_shapes
from torch_align.training.cascade_fit import CascadeFit
from torch_align.training.landmark_fit import held_rate, rise_and_fall

_MAX_SOURCES = 64
# In face sizes: the sources' offsets must settle before the network has learned them.
_CONVENTION_GAIN = 0.1
# In reference-face pixels: rounds off the distance at zero, where it has no gradient.
_SOFTNESS = 0.3
# The aspect ratios of a usual eye, and of one that is shut.
_OPEN_EYE, _SHUT_EYE = 0.3, 0.1


@dataclass(frozen=True)
class Phase:
    """A part of the training, over which the learning rate rises and then falls to zero.

    Attributes:
        epochs: Its length.
        stages: The indices of the stages that learn; all by default. Each learns from its own
            error, on the shapes that the stages before it give.
        learning_rate: At its peak.
        starts: Jittered starting shapes for each picture.
        shake: Each learning stage's input is moved by this much of another face's error. Earlier
            stages do better on training faces than they will on new ones; this makes up for it.
        end_to_end: Learn from the last of the stages' error alone, through the features.
        pretrain: In place of the landmarks, this layer of each `AutoEncoder` learns to
            reconstruct its input. The first is 1.
    """

    epochs: int
    stages: list[int] | None = None
    learning_rate: float = 2e-3
    starts: int = 2
    shake: float = 0.5
    end_to_end: bool = False
    pretrain: int = 0


class GradientFit(CascadeFit):
    """Trains a cascade's parts by gradient descent, and stops after the last phase.

    Each of the data's other sources gets a learned offset for every point, which takes up the
    difference in its conventions. The offsets are dropped with the training.

    Args:
        cascade: The model, trained in place.
        phases: What learns when. A number trains the stages one by one, for that many epochs each.
        loss: The mean "distance" of the labelled points, or its "squared" form.
        weight_decay: Decoupled, on all but biases.
        jitter: How the starting shapes are moved.
        pretrained: A file for the parts' `load_pretrained`, such as the safetensors file of
            a voting stage's backbone.
        normaliser: For the validation error; by default the scheme's first.
        after: A model's name or file. Its stages go before the cascade's, and count in `phases`.
        lids: The weight of the error in the distance between an eye's lids. A shut eye counts nine
            times as much as an open one; being rare, it would otherwise be read as half open.
        move_detections: False leaves the cascade's `usual_box` alone, so that `predict` starts from
            the detector's boxes as they are: for data that has many of those.

    Examples:
        >>> from torch_align import HOG, Network, Stage
        >>> cascade = Cascade("five", [Stage(HOG(window=w), Network()) for w in (300, 150)])
        >>> GradientFit(cascade, [Phase(4), Phase(1, learning_rate=1e-4, end_to_end=True)]).epochs
        5
    """

    setting_classes = Jitter, Phase

    def __init__(
        self,
        cascade: Cascade,
        phases: int | list[Phase] = 20,
        loss: Literal["distance", "squared"] = "distance",
        weight_decay: float = 0.05,
        jitter: Jitter = Jitter(),  # noqa: B008 (it is frozen)
        pretrained: str | None = None,
        normaliser: str | None = None,
        after: str | None = None,
        lids: float = 0.0,
        move_detections: bool = True,
    ) -> None:
        super().__init__(cascade, jitter, normaliser)
        if after:
            if type(first := load(after).landmarker) is not Cascade:
                raise TypeError(f"after must be a Cascade, but {after} is a {type(first).__name__}")
            cascade.follow(first)
        if isinstance(phases, int):
            phases = [Phase(phases, [index]) for index in range(len(cascade.stages))]
        if not phases:
            raise ValueError("phases is empty: give a Phase, or a number of epochs")
        if loss not in ("distance", "squared"):
            raise ValueError(f"loss must be 'distance' or 'squared', not {loss!r}")
        for phase in phases:
            self._check(phase)
        self._eyes = eyes_of(cascade.scheme)
        if lids and not self._eyes:
            raise ValueError(f"lids must be 0: scheme {cascade.scheme.name!r} has no eyelids")
        self.phases, self.loss, self.lids = phases, loss, lids
        self.move_detections = move_detections
        self.weight_decay, self.pretrained = weight_decay, pretrained
        self.conventions = nn.Parameter(torch.zeros(_MAX_SOURCES, len(cascade.scheme), 2))

    @property
    def epochs(self) -> int:
        return sum(phase.epochs for phase in self.phases)

    def settings(self) -> dict[str, Any]:
        names = "phases", "loss", "weight_decay", "lids", "move_detections"
        return super().settings() | {name: getattr(self, name) for name in names}

    def _check(self, phase: Phase) -> None:
        stages, learning = self.cascade.stages, self._learning(phase)
        last = len(stages) - 1
        if min(phase.epochs, phase.starts) < 1 or not 0 <= learning[0] <= learning[-1] <= last:
            raise ValueError(f"{phase} needs epochs, starts, and stages from 0 to {last}")
        for index in learning:
            features, regressor = stages[index].features, stages[index].regressor
            # Such features are grown by another trainer, and R may then be tuned over them.
            is_grown = self.cascade.reference.any() and not phase.end_to_end
            if not (regressor.differentiable and (features.differentiable or is_grown)):
                raise TypeError(
                    f"stage {index} ({type(features).__name__}, {type(regressor).__name__}) has no "
                    "gradients: ForestFit trains trees, and ClosedFormFit trains LocalBinary"
                )
            if not any(parameter.requires_grad for parameter in stages[index].parameters()):
                raise ValueError(f"stage {index} has no weights to learn: leave it out of {phase}")
            depth = len(regressor.layers) if isinstance(regressor, AutoEncoder) else 0
            if not 0 <= phase.pretrain <= depth:
                raise ValueError(f"{phase} needs AutoEncoder stages that have such a layer")

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and not self.cascade.training:  # Lightning would warn of a loaded one.
            self.cascade.train()
        if self.pretrained and stage == "fit":
            for each in self.cascade.stages:
                each.features.load_pretrained(self.pretrained)
                each.regressor.load_pretrained(self.pretrained)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        dtype = torch.bfloat16 if self.trainer.precision == "bf16-mixed" else None
        gain = _CONVENTION_GAIN * self.cascade.reference_size
        groups: list[dict[str, Any]] = [{"params": [self.conventions], "stage": None, "gain": gain}]
        for index, stage in enumerate(self.cascade.stages):
            for parameter, (gain, decays, orthogonal) in stage.tuning().items():
                group = {"params": [parameter], "stage": index, "gain": gain, "dtype": dtype}
                decay = decays * self.weight_decay / gain
                groups.append(group | {"weight_decay": decay, "orthogonal": orthogonal})
        names = {parameter: name for name, parameter in self.named_parameters()}
        for each in groups:  # For `LearningRateMonitor`.
            each["name"] = names[each["params"][0]].removeprefix("cascade.")
        # A fused optimiser is trusted to skip float16's overflows itself, and Muon's part does not.
        # And in mixed precision, Lightning will not clip its gradients.
        is_clipped = dtype is not None and self.trainer.gradient_clip_val
        fused = self.trainer.precision != "16-mixed" and not is_clipped
        return MuonAdamW(groups, betas=(0.9, 0.99), weight_decay=0, fused=fused)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        phase = self._phase_at(int(self.epochs_done))[0]
        learning = self._set_modes(phase)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.step_seed(batch_idx) + self.global_rank)
            losses = self._losses(self.checked(batch), phase, learning, self.step_seed(batch_idx))
        named = {f"train/loss_stage_{index}": loss.detach() for index, loss in losses.items()}
        self.log_dict(named, on_step=False, on_epoch=True, batch_size=len(batch[0]), sync_dist=True)
        total = losses[max(losses)] if phase.end_to_end else torch.stack([*losses.values()]).sum()
        if self.trainer.world_size > 1:  # DDP wants a gradient for every parameter.
            total = total + 0 * sum(parameter.sum() for parameter in self.parameters())
        if self.is_last_batch(batch_idx):
            self.finish_epoch()
        return total

    def _set_modes(self, phase: Phase) -> list[int]:
        """Only the stages that learn are in training mode. Returns their indices."""
        learning = self._learning(phase)
        for index, stage in enumerate(self.cascade.stages):
            if stage.training != (index in learning):
                stage.train(index in learning)
        return learning

    def rehearse(self, batch: Batch, seed: int) -> None:
        for phase in self.phases:
            self._losses(batch, phase, self._set_modes(phase), seed)

    def finalise(self) -> None:
        self.cascade.eval()
        learned = {index for phase in self.phases for index in self._learning(phase)}
        # Otherwise every stage with a memory keeps that of its own training.
        if any(self.cascade.stages[index].regressor.memory is not None for index in learned):
            remember(self.cascade, self.training_batches(), self.jitter)

    def rate(self, epochs: float, group: dict[str, Any]) -> float:
        phase, share = self._phase_at(epochs)
        learns = group["stage"] in (*self._learning(phase), None)
        return held_rate(phase.learning_rate * rise_and_fall(share), group) * group["gain"] * learns

    def _phase_at(self, epochs: float) -> tuple[Phase, float]:
        """The phase after this many epochs, and how much of it is done."""
        for phase in self.phases:
            if epochs < phase.epochs:
                return phase, epochs / phase.epochs
            epochs -= phase.epochs
        return self.phases[-1], 1

    def _learning(self, phase: Phase) -> list[int]:
        return sorted(phase.stages or range(len(self.cascade.stages)))

    def _losses(
        self, batch: Batch, phase: Phase, learning: list[int], seed: int
    ) -> dict[int, Tensor]:
        cascade = self.cascade
        pyramid, shapes, batch = starting_shapes(cascade, batch, phase.starts, self.jitter, seed)
        batch = batch.with_labels_on(shapes.device)
        with torch.no_grad():
            shapes = cascade.refine(pyramid, shapes, learning[0])[-1]
        offsets: Tensor | float = 0.0
        if batch.sources is not None:
            offsets = self.conventions[batch.sources] * (batch.sources > 0).view(-1, 1, 1)
        losses = {}
        for index in range(learning[0], learning[-1] + 1):
            stage = cascade.stages[index]
            if not phase.end_to_end:
                shapes = shapes.detach()
            project = fit_similarity(shapes.detach(), cascade.reference)
            if index and index in learning and phase.shake and not phase.end_to_end:
                errors = project.turn(batch.targets(shapes, cascade.scheme) - shapes).nan_to_num()
                amounts = phase.shake * torch.randn(len(shapes), 1, 1).to(shapes)
                shapes = shapes + project.inverse().turn(errors.roll(phase.starts, 0) * amounts)
            if phase.pretrain:
                if index in learning:
                    features = stage.features(pyramid, shapes, cascade.reference)
                    losses[index] = cast(AutoEncoder, stage.regressor).reconstruction_error(
                        features, phase.pretrain
                    )
                continue
            with torch.set_grad_enabled(index in learning or phase.end_to_end):
                shapes = stage(pyramid, shapes, cascade.reference)
            if index in learning:
                targets = batch.targets(shapes.detach(), cascade.scheme)
                known = targets.isfinite().all(2)
                errors = project.turn(shapes - targets.nan_to_num()) + offsets
                squares = errors.square().sum(2)
                each = squares if self.loss == "squared" else (squares + _SOFTNESS**2).sqrt()
                losses[index] = (each * known).sum() / known.sum().clamp_min(1)
                if self.lids:
                    losses[index] = losses[index] + self.lids * self._lid_loss(errors, targets)
        return losses

    def _lid_loss(self, errors: Tensor, targets: Tensor) -> Tensor:
        """From (B, L, 2) errors in the reference frame, where the lids are one above the other."""
        ratios, down = aspect_ratios(targets[:, self._eyes]), errors[:, self._eyes, 1]
        weights = (_OPEN_EYE / ratios.clamp_min(_SHUT_EYE)).square().nan_to_num()
        return (weights * (down[..., 1:3] - down[..., 4:]).mean(2).abs()).mean()
