"""A detector's batches, as a data set."""

import numpy as np

from torch_align.arrays import Array
from torch_align.data.loading import RandomDataset, current_seed
from torch_align.solvers.mining import Miner


class Batches(RandomDataset[dict[int, tuple[Array, Array]]]):
    """Each item is a whole batch: the pixels and targets of each network that is trained."""

    def __init__(self, miner: Miner, length: int, size: int, hard: float, rank: int) -> None:
        self.miner, self.length, self.size, self.hard, self.rank = miner, length, size, hard, rank

    def __len__(self) -> int:
        return self.length

    def make(self, index: int, random: np.random.Generator) -> dict[int, tuple[Array, Array]]:
        return self.miner.batch(self.size, self.hard, random.spawn(self.rank + 1)[-1])

    def mine(self, step: int) -> None:
        """Look for more decoys."""
        self.miner.mine(self.length + 10, np.random.default_rng([current_seed(), step, self.rank]))
