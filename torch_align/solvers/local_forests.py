"""Growing the forests of `LocalBinary` features, one for each point."""

from collections.abc import Iterable
from typing import cast

import torch

from torch_align.geometry.jitter import Jitter
from torch_align.models import Cascade, Forest, LocalBinary, Pixels
from torch_align.solvers.batch import Batch
from torch_align.solvers.boosting import ForestSolver
from torch_align.solvers.distributed import gather
from torch_align.solvers.observation import starting_shapes

_MAX_SAMPLES = 16_000
# Each tree takes this share of what the earlier ones left, so that they differ.
_SHRINKAGE, _CANDIDATES = 0.3, 100
# In windows: see `ForestSolver`.
_CLOSENESS = 0.5


def grow_local_forests(
    cascade: Cascade, index: int, batches: Iterable[Batch], jitter: Jitter, seed: int
) -> None:
    """Teach stage `index`'s forests each point's own step, from the pixels around that point.

    Args:
        cascade: Its earlier stages are trained.
        index: The stage whose features are `LocalBinary`.
        batches: Only the first few thousand faces are read.
        jitter: How the starting shapes are moved.
        seed: For the starts and the splits.
    """
    stage, reference, parts = cascade.stages[index], cascade.reference, []
    features = cast(LocalBinary, stage.features)
    for number, batch in enumerate(batches):
        pyramid, start, batch = starting_shapes(cascade, batch, 1, jitter, seed + number + 1)
        shapes = cascade.refine(pyramid, start, index)[-1]
        steps = stage.ideal_step(pyramid, shapes, batch.targets(shapes, cascade.scheme), reference)
        parts += gather((features.pixels(pyramid, shapes, reference).byte().cpu(), steps.cpu()))
        if sum(len(each) for each, _ in parts) >= _MAX_SAMPLES:
            break
    pixels, steps = map(torch.cat, zip(*parts, strict=True))

    ticks = torch.arange(features.samples) / features.samples
    places = torch.cartesian_prod(ticks, ticks)
    forest = Forest(features.trees, features.depth, quantised=False)
    patch = Pixels(len(places))
    patch.landmarks = 1
    forest.build(patch)
    solver = ForestSolver([forest], _SHRINKAGE, _CANDIDATES, _CLOSENESS)
    for point, own_steps in enumerate(steps.split(2, 1)):
        solver.add(pixels[:, point], own_steps)
        solver.step(forest=forest, places=places, seed=seed + point)
        trees = slice(point * features.trees, (point + 1) * features.trees)
        features.pairs[trees] = forest.pairs.int() + point * len(places)
        features.thresholds[trees] = forest.thresholds
