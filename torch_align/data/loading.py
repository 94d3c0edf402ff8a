"""Loaders whose randomness depends only on the seed, the epoch and the index."""

import multiprocessing
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import LightningDataModule, Trainer
from torch.utils.data import Dataset, DistributedSampler, TensorDataset

from torch_align.threads import map_threads


def worker_options(count: int) -> dict[str, Any]:
    """A DataLoader's arguments for so many workers, forked on Linux unless "spawn" is set.

    From Python's default, a fork server, each would import PyTorch again in every epoch.
    """
    is_spawning = multiprocessing.get_start_method(allow_none=True) == "spawn"
    may_fork = count and sys.platform == "linux" and not is_spawning
    return {"num_workers": count, "multiprocessing_context": "fork" if may_fork else None}


def current_seed() -> int:
    """The seed of `lightning.seed_everything`, or else PyTorch's."""
    return int(os.environ.get("PL_GLOBAL_SEED", torch.initial_seed()))


class Draw(NamedTuple):
    seed: int
    epoch: int
    item: int


class EpochSampler(DistributedSampler[Draw]):
    """Shuffled indices. A resumed run draws what an unbroken one would.

    Every process draws the same; `RandomDataset` shares out each batch. Lightning leaves a
    `DistributedSampler` alone, and would pad any other with repeats.

    Args:
        parts: Ranges of indices, each with how many of them an epoch has. None is repeated
            before all of its range have been drawn.
        data: Its Trainer tells the epoch.
    """

    def __init__(self, parts: Sequence[tuple[range, int]], data: LightningDataModule) -> None:
        super().__init__(TensorDataset(torch.empty(0)), num_replicas=1, rank=0)
        self.parts, self.data, self.seed = parts, data, current_seed()
        if data.trainer:  # Unseeded processes would each shuffle in their own way.
            self.seed = data.trainer.strategy.broadcast(self.seed)
        self._passes = 0

    def __len__(self) -> int:
        return sum(count for _, count in self.parts)

    def __iter__(self) -> Iterator[Draw]:
        trainer = self.data.trainer
        # On resuming, workers start before `current_epoch` has moved on; the step is right.
        epoch = (trainer.global_step or trainer.current_epoch) if trainer else self._passes
        self._passes += 1
        random = np.random.default_rng([self.seed, epoch])
        drawn = [np.resize(random.permutation(len(part)), count) for part, count in self.parts]
        # A repeat of an index gets another seed, and so another augmentation.
        rounds = [np.arange(count) // len(part) for part, count in self.parts]
        items = np.concatenate(
            [d + part.start for d, (part, _) in zip(drawn, self.parts, strict=True)]
        )
        repeats = np.concatenate(rounds)
        order = random.permutation(len(items)) if len(self.parts) > 1 else range(len(items))
        return (Draw(self.seed + (int(repeats[i]) << 64), epoch, int(items[i])) for i in order)


class RandomDataset[Item](Dataset[Item]):
    """Items made from an index and a generator of their own, a batch's in parallel threads."""

    share = slice(None)

    def share_batches(self, trainer: Trainer | None) -> None:
        """Make only this process's share of each batch."""
        if trainer:
            self.share = slice(trainer.global_rank, None, trainer.world_size)

    def make(self, index: int, random: np.random.Generator) -> Item:
        raise NotImplementedError

    def __getitem__(self, index: Draw | int) -> Item:
        draw = index if isinstance(index, Draw) else Draw(0, 0, index)
        return self.make(draw.item, np.random.default_rng([*draw, 1]))

    def __getitems__(self, indices: Sequence[Draw | int]) -> list[Item]:
        return map_threads(self.__getitem__, indices[self.share])
