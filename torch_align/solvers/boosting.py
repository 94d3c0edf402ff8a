"""Growing a `Forest` by gradient boosting."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_align import ops
from torch_align.arrays import Array
from torch_align.models import Forest
from torch_align.models.tree_cascade import FINEST_UNIT
from torch_align.threads import thread_count, worker_pool

# Samples that a thread takes at a time. It is fixed, so that sums do not depend on the threads.
_BLOCK = 10_240
# Every pair of pixels is weighed.
MAX_TRAINED_PIXELS = 4096
_MAX_THRESHOLD = 64
# 8-bit leaves reach at least this many times the shrunken root mean square of the residuals.
_LEAF_REACH = 2.0


class _Block(NamedTuple):
    """(P, N) pixels, (N, D) residuals followed by their weights, and each sample's (N,) node."""

    values: Array
    rows: Array
    nodes: Array


class ForestSolver(torch.optim.Optimizer):
    """Grows `Forest`s: `add` batches, then `step`. Each tree fits what the earlier ones left.

    Args:
        forests: One parameter group each.
        shrinkage: The share of a leaf's mean residual that the leaf holds.
        candidates: Random splits that are tried at each node.
        closeness: Two pixels this far apart, in box units, are e times less likely to be paired.
        ferns: Give all nodes of a level one split.
    """

    def __init__(
        self,
        forests: Sequence[Forest],
        shrinkage: float,
        candidates: int,
        closeness: float,
        ferns: bool = False,
    ) -> None:
        if not 0 < shrinkage <= 1:
            raise ValueError(f"shrinkage must be over 0 and at most 1, not {shrinkage}")
        if not (candidates >= 1 and closeness > 0):
            raise ValueError(
                f"candidates ({candidates}) and closeness ({closeness}) must be over 0"
            )
        self.shrinkage, self.candidates, self.closeness = shrinkage, candidates, closeness
        self.ferns = ferns
        super().__init__([{"params": [forest.thresholds]} for forest in forests], {"lr": shrinkage})
        self._values: list[Array] = []
        self._steps: list[Array] = []

    def add(self, values: Tensor, steps: Tensor) -> None:
        """Keep (B, P) pixels and their (B, 2 L) ideal steps, with NaN for no label."""
        self._values.append(values.byte().numpy(force=True))
        self._steps.append(steps.float().numpy(force=True))

    def step(  # type: ignore[override]
        self,
        closure: Callable[[], object] | None = None,
        *,
        forest: Forest,
        places: Tensor,
        seed: int,
    ) -> None:
        """Grow a forest from what was added.

        Args:
            closure: Called first, as by any optimiser.
            forest: The one to grow.
            places: (P, 2) its pixels in the mean shape.
            seed: For the splits that are tried.
        """
        if closure is not None:
            closure()
        width, random = forest.leaves.shape[2], np.random.default_rng(abs(seed))
        masked = any(np.isnan(steps).any() for steps in self._steps)
        squares = np.mean([np.nanmean(steps**2) for steps in self._steps])
        reach = max(_LEAF_REACH * self.shrinkage * math.sqrt(squares) / 127, FINEST_UNIT)
        unit = 2.0 ** math.ceil(math.log2(reach)) if forest.quantised else 1.0
        blocks, draw = list(self._blocks(masked)), self._prior(places, random)
        total = np.sum([block.rows.sum(0, dtype=np.float64) for block in blocks], 0)

        weights = slice(width, 2 * width if masked else width + 1)

        def means(sums: Array) -> Array:
            return sums[..., :width] / np.maximum(sums[..., weights], 1)

        def gain(sums: Array) -> Array:
            return (sums[..., :width] * means(sums)).sum(-1)

        def try_splits(block: _Block) -> Array:
            if level:
                ops.descend(block.values, block.nodes, splits[-1])
            return ops.left_sums(*block, tried)

        def take_steps(block: _Block) -> None:
            ops.descend(block.values, block.nodes, splits[-1])
            ops.take_steps(block.rows, block.nodes, steps, masked)

        with worker_pool(thread_count()) as pool:
            for tree in range(forest.trees):
                sums, splits = np.array(total)[None], []
                for level in range(forest.depth):
                    tried = draw(1).repeat(2**level, 0) if self.ferns else draw(2**level)
                    left = np.array(list(pool.map(try_splits, blocks))).sum(0, np.float64)
                    right = sums[:, None] - left
                    gains = gain(left) + gain(right)
                    chosen = gains.sum(0).argmax() if self.ferns else gains.argmax(1)
                    best = np.arange(len(tried)), chosen
                    splits.append(tried[best])
                    sums = np.stack((left[best], right[best]), 1).reshape(-1, sums.shape[1])
                leaves = self.shrinkage * means(sums) / unit
                leaves = np.rint(leaves).clip(-127, 127) if forest.quantised else leaves
                steps = (leaves * unit).astype(np.float32)
                list(pool.map(take_steps, blocks))
                total[:width] -= (sums[:, weights] * steps).sum(0)

                table = torch.from_numpy(np.concatenate(splits))
                forest.pairs[tree], forest.thresholds[tree] = table[:, :2], table[:, 2] + 0.5
                forest.leaves[tree] = torch.from_numpy(leaves)
        forest.unit.fill_(unit)

    def _blocks(self, masked: bool) -> Iterator[_Block]:
        values, steps = np.concatenate(self._values), np.concatenate(self._steps)
        self._values, self._steps = [], []
        for first in range(0, len(steps), _BLOCK):
            part = steps[first : first + _BLOCK]
            weights = ~np.isnan(part) if masked else np.ones((len(part), 1))
            rows = np.hstack((np.nan_to_num(part), weights), dtype=np.float32)
            rows = np.pad(rows, ((0, 0), (0, -rows.shape[1] % 16)))  # Whole vectors.
            pixels = np.ascontiguousarray(values[first : first + _BLOCK].T)
            yield _Block(pixels, rows, np.zeros(len(rows), np.uint16))

    def _prior(self, places: Tensor, random: np.random.Generator) -> Callable[[int], Array]:
        """Draws (nodes, candidates, 3) splits: two pixels, mostly near ones, and a threshold."""
        distances = torch.cdist(places, places).cpu().double().fill_diagonal_(torch.inf)
        cumulative = (-distances / self.closeness).flatten().softmax(0).cumsum(0).numpy()

        def draw(nodes: int) -> Array:
            size = (nodes, self.candidates)
            pairs = np.divmod(
                np.searchsorted(cumulative, cumulative[-1] * random.random(size)), len(places)
            )
            return np.stack((*pairs, random.integers(-_MAX_THRESHOLD, _MAX_THRESHOLD, size)), 2)

        return draw
