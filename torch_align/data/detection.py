"""The LightningDataModule for training a face detector."""

from functools import cached_property
from typing import Any

from lightning import LightningDataModule
from torch.utils.data import DataLoader

from torch_align.data.gallery import read_gallery
from torch_align.data.loading import EpochSampler, worker_options
from torch_align.data.mining import Batches
from torch_align.data.scenes import Source
from torch_align.formats.labels.labels import Split
from torch_align.solvers.gallery import Gallery
from torch_align.solvers.mining import Miner


class DetectionDataModule(LightningDataModule):
    """Faces and mined decoys to train on, and whole scenes, one a batch, to validate and test on.

    It keeps up to 10 GB of shrunk pictures in memory, and decodes any others each time.

    Args:
        sources: The data sets. Only those with every face labelled validate and test.
        validation: The share of each one's training pictures set aside.
        hard: About the share of faces that are covered, cut by an edge or darkened.
        batches: Batches in an epoch. After each epoch, as many pictures are mined.
        batch_size: The proposer's mosaics in a batch. A verifier gets ten times as many faces
            and decoys.
        num_workers: Loader processes.
    """

    def __init__(
        self,
        sources: list[Source],
        validation: float = 0.1,
        hard: float = 0.3,
        batches: int = 1000,
        batch_size: int = 24,
        num_workers: int = 0,
    ) -> None:
        super().__init__()
        self.sources, self.validation, self.hard = sources, validation, hard
        self.batches, self.batch_size, self.num_workers = batches, batch_size, num_workers

    @cached_property
    def gallery(self) -> Gallery:
        return read_gallery(self.sources, self.validation)

    def train_dataloader(self) -> DataLoader[Any]:
        assert self.trainer is not None
        module: Any = self.trainer.lightning_module
        batches = Batches(
            Miner(self.gallery, module.detector, module.networks),
            self.batches,
            self.batch_size,
            self.hard,
            self.trainer.global_rank,
        )
        batches.mine(self.trainer.global_step)
        return DataLoader(
            batches,
            None,
            sampler=EpochSampler([(range(len(batches)), len(batches))], self),
            **worker_options(self.num_workers),
        )

    def val_dataloader(self) -> DataLoader[Any] | list[DataLoader[Any]]:
        return self._scenes("validation")

    def test_dataloader(self) -> DataLoader[Any] | list[DataLoader[Any]]:
        return self._scenes("test")

    def predict_dataloader(self) -> DataLoader[Any] | list[DataLoader[Any]]:
        return self._scenes("test") or self._scenes("validation")

    def _scenes(self, split: Split) -> DataLoader[Any] | list[DataLoader[Any]]:
        complete = [source for source in self.sources if source.labels_every_face]
        scenes: Any = [s for source in complete for s in source.scenes(split, self.validation)]
        return DataLoader(scenes, batch_size=None) if scenes else []
