"""The LightningDataModule for training a face detector."""

from typing import Any

from lightning import LightningDataModule
from torch.utils.data import DataLoader

from torch_align.data.loading import EpochSampler
from torch_align.data.mosaics import Mosaics
from torch_align.data.scenes import Source
from torch_align.formats.labels.labels import Split


class DetectionDataModule(LightningDataModule):
    """Mosaics to train on, and whole scenes, one a batch, to validate and test on.

    Args:
        sources: The data sets. Only those with every face labelled validate and test.
        validation: The share of each one's training pictures set aside.
        hard: The share of faces that are covered, cut by an edge, rolled far or darkened.
        batches: Batches in an epoch.
        batch_size: Mosaics, of 128 x 128 pixels, in a batch.
        num_workers: Loader processes, each of which keeps up to 4 GB of decoded pictures.
    """

    def __init__(
        self,
        sources: list[Source],
        validation: float = 0.1,
        hard: float = 0.0,
        batches: int = 1000,
        batch_size: int = 32,
        num_workers: int = 0,
    ) -> None:
        super().__init__()
        self.sources, self.validation, self.hard = sources, validation, hard
        self.batches, self.batch_size, self.num_workers = batches, batch_size, num_workers

    def train_dataloader(self) -> DataLoader[Any]:
        mosaics = Mosaics(self.sources, self.validation, self.batches * self.batch_size, self.hard)
        mosaics.share_batches(self.trainer)
        return DataLoader(
            mosaics,
            self.batch_size,
            sampler=EpochSampler([(range(len(mosaics)), len(mosaics))], self),
            num_workers=self.num_workers,
            persistent_workers=self.num_workers > 0,
        )

    def val_dataloader(self) -> DataLoader[Any] | list[DataLoader[Any]]:
        return self._scenes("validation")

    def test_dataloader(self) -> DataLoader[Any] | list[DataLoader[Any]]:
        return self._scenes("test")

    def _scenes(self, split: Split) -> DataLoader[Any] | list[DataLoader[Any]]:
        complete = [source for source in self.sources if source.labels_every_face]
        scenes: Any = [s for source in complete for s in source.scenes(split, self.validation)]
        return DataLoader(scenes, batch_size=None) if scenes else []
