"""What a stage sees of labelled faces, and the steps that it should take."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_align.geometry.jitter import Jitter
from torch_align.geometry.similarity import fit_similarity
from torch_align.models import Cascade
from torch_align.models.regressors.memory import TRAINED_RANK
from torch_align.ops import Pyramid
from torch_align.solvers.batch import Batch
from torch_align.solvers.distributed import gather, sum_in_place
from torch_align.solvers.ridge import NormalEquations
from torch_align.solvers.statistics import summarise
from torch_align.threads import map_chunks

# Faces that one thread takes through the stages at a time.
_CHUNK = 32
_WAVES, _RADIANS_PER_FACE = 4, 3.0
# The normal values that `random_waves` takes for a shape.
WAVE_NOISE = 5 * _WAVES + 1
# Errors under this share of the reference face's size all count alike.
_ORDINARY_ERROR = 0.02
_SAMPLES_TO_REMEMBER = 6000


class Samples(NamedTuple):
    """(N, D) features, their (N, 2 L) ideal steps with NaN for no label, and (N,) weights."""

    features: Tensor
    steps: Tensor
    weights: Tensor

    @classmethod
    def join(cls, parts: "list[Samples]") -> "Samples":
        return cls(*(torch.cat(column) for column in zip(*parts, strict=True)))

    def errors(self) -> Tensor:
        """(N,) the mean length of the labelled points' steps."""
        return self.steps.unflatten(1, (-1, 2)).norm(dim=2).nanmean(1).nan_to_num()

    def weighted_down(self, robustness: float, reference_size: float) -> "Samples":
        """Each weight times its error to the power of minus `robustness`."""
        excess = (self.errors() / (_ORDINARY_ERROR * reference_size)).clamp_min(1)
        return self._replace(weights=self.weights * excess**-robustness)


def starting_shapes(
    cascade: Cascade, batch: Batch, starts: int, jitter: Jitter, seed: int
) -> tuple[Pyramid, Tensor, Batch]:
    """The pyramid, a jittered start and the batch, with each face `starts` times."""
    pyramid = cascade.pyramid(batch.images, batch.boxes).repeat_faces(starts)
    seeds = torch.arange(len(batch.images)) if batch.seeds is None else batch.seeds
    batch = batch.repeat_faces(starts)
    start = cascade.training_start(*(t.to(cascade.reference) for t in (batch.boxes, batch.labels)))
    return pyramid, jitter(start, seeded_noise(seeds, seed, starts, 4)), batch


def seeded_noise(faces: Tensor, seed: int, starts: int, width: int) -> Tensor:
    """(faces * starts, width) normal values, which depend on each face's own seed."""
    generators = (np.random.default_rng([abs(seed), width, own]) for own in faces.tolist())
    return torch.tensor(np.array([g.normal(size=(starts, width)) for g in generators])).view(
        -1, width
    )


def random_waves(points: Tensor, noise: Tensor) -> Tensor:
    """(N, L, 2) smooth random moves of (L, 2) points, a face size apart, of about unit size."""
    waves, heights, phases = noise[:, 1:].view(-1, _WAVES, 5).split(2, 2)
    field = (_RADIANS_PER_FACE * waves @ points.T + 9 * phases).sin().mT @ heights
    return field * noise[:, :1, None] * math.sqrt(2 / _WAVES)


def observe(
    cascade: Cascade,
    index: int,
    batch: Batch,
    starts: int,
    jitter: Jitter,
    seed: int,
    bend: float = 0.0,
) -> Samples:
    """Stage `index`'s samples, from jittered starts taken through the stages before it.

    `bend` then bends each shape by that share of the geometric mean of the stage's window and
    the face. After learning a few faces, the earlier stages do far better on those than on others.
    """
    if batch.seeds is None:
        batch = batch._replace(seeds=torch.arange(len(batch.images)))
    if batch.weights is None:
        batch = batch._replace(weights=torch.ones(len(batch.images)))
    stage, reference = cascade.stages[index], cascade.reference

    def run(faces: slice) -> Samples:
        pyramid, start, part = starting_shapes(cascade, batch.part(faces), starts, jitter, seed)
        shapes = cascade.refine(pyramid, start, index)[-1]
        if bend:
            assert part.seeds is not None
            noise = seeded_noise(part.seeds[::starts], seed, starts, WAVE_NOISE)
            height = bend * math.sqrt(stage.features.window * cascade.reference_size)
            moves = random_waves(reference / cascade.reference_size, noise.to(shapes)) * height
            shapes = shapes + fit_similarity(shapes, reference).inverse().turn(moves)
        steps = stage.ideal_step(pyramid, shapes, part.targets(shapes, cascade.scheme), reference)
        assert part.weights is not None
        return Samples(
            stage.features(pyramid, shapes, reference), steps, part.weights.to(steps) / starts
        )

    # A process's share of a batch may be empty.
    none = (
        reference.new_zeros(0, *size) for size in ([stage.features.length], [reference.numel()], [])
    )
    parts = map_chunks(run, len(batch.images), _CHUNK, reference.device)
    return Samples.join(parts or [Samples(*none)])


def remember(cascade: Cascade, batches: Iterable[Batch], jitter: Jitter) -> None:
    """Set each regressor's memory of its training from the first few thousand of these faces."""
    sums = {
        index: NormalEquations.zeros(stage.features.length, 0, like=cascade.reference)
        for index, stage in enumerate(cascade.stages)
        if stage.regressor.memory is not None
    }
    seen = 0
    for seed, batch in enumerate(batches if sums else ()):
        pyramid, start, batch = starting_shapes(cascade, batch, 1, jitter, seed)
        shapes = cascade.refine(pyramid, start, max(sums, default=0))
        weights = None if batch.weights is None else batch.weights.to(start)
        for index, equations in sums.items():
            features = cascade.stages[index].features(pyramid, shapes[index], cascade.reference)
            equations.add(features, features[:, :0], weights)
        seen += sum(gather(len(start)))
        if seen >= _SAMPLES_TO_REMEMBER:
            break
    for index, equations in sums.items():
        sum_in_place(equations.gram)
        memory = cascade.stages[index].regressor.memory
        assert memory is not None
        memory["trained"], memory["updated"] = summarise(equations.gram, TRAINED_RANK), None
