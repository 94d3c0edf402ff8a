"""The LightningDataModule for landmark data."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from torch_align.augmentation import Augmentation, Example, cut_out
from torch_align.data.faceset import FaceSet
from torch_align.data.labels import LabelledFace, Split
from torch_align.data.loading import EpochSampler, RandomDataset
from torch_align.schemes import Scheme

# Faces that are not augmented are shrunk to this box size, above anything that a cascade reads.
_LARGEST_PLAIN_FACE = 512


class Batch(NamedTuple):
    """Faces, each in a picture of its own.

    Attributes:
        images: B grey (1, H, W) float tensors in [0, 1], of different sizes.
        points: (B, L, 2), NaN where a point has no label.
        boxes: (B, 4)
    """

    images: list[Tensor]
    points: Tensor
    boxes: Tensor


class LandmarkDataset(RandomDataset[list[Example]]):
    """For each face, `copies` augmented versions from one decoding, or the face as it is."""

    def __init__(
        self,
        faces: Sequence[LabelledFace],
        scheme: Scheme,
        augmentation: Augmentation | None = None,
        copies: int = 1,
    ) -> None:
        self.faces, self.scheme = faces, scheme
        self.augmentation, self.copies = augmentation, copies

    def __len__(self) -> int:
        return len(self.faces)

    def make(self, index: int, random: np.random.Generator) -> list[Example]:
        face = self.faces[index]
        picture, box = face.load()
        if self.augmentation is None:
            return [cut_out(picture, face.points, box, _LARGEST_PLAIN_FACE)]
        source = cut_out(picture, face.points, box, self.augmentation.sizes[1])
        return [self.augmentation(source, self.scheme, random) for _ in range(self.copies)]


def collate(items: list[list[Example]]) -> Batch:
    pixels, points, boxes = zip(*(example for item in items for example in item), strict=True)
    images = [torch.from_numpy(np.multiply(p[None], 1 / 255, dtype=np.float32)) for p in pixels]
    return Batch(images, torch.from_numpy(np.stack(points)), torch.from_numpy(np.stack(boxes)))


class LandmarkDataModule(LightningDataModule):
    """Landmark data in the 300-W (.pts), MTFL, CelebA or CFP layout, streamed from disk.

    Args:
        root: The data set's folder.
        boxes: "points", "detector", or a CSV file's path, which may be relative to `root`. By
            default `root`'s boxes.csv if it has one, or else "points".
        train: Train on these folders or files under `root`, not on the layout's training part.
        test: Test on these, not on the layout's test part.
        exclude: Folders or files to leave out.
        validation: The share of the training faces set aside, if the layout has no such part.
        scheme: What the points mean. By default the built-in scheme with their count.
        detector: For boxes="detector", as `Aligner` takes it. By default the one that ships.
        augmentation: How training faces are varied; None leaves them as they are.
        copies: Augmented versions of each face in an epoch.
        batch_size: Pictures in a batch, copies included.
        num_workers: Loader processes. With none, loading uses PyTorch's count of threads.
    """

    def __init__(
        self,
        root: str | os.PathLike,
        boxes: str | None = None,
        train: list[str] | None = None,
        test: list[str] | None = None,
        exclude: list[str] | None = None,
        validation: float = 0.1,
        scheme: Scheme | str | None = None,
        detector: Any = None,
        augmentation: Augmentation | None = Augmentation(),  # noqa: B008 (it is frozen)
        copies: int = 8,
        batch_size: int = 256,
        num_workers: int = 0,
    ) -> None:
        super().__init__()
        if copies < 1 or batch_size < 1:
            raise ValueError(f"copies ({copies}) and batch_size ({batch_size}) must be at least 1")
        self.faces = FaceSet(root, boxes, train, test, exclude, validation, scheme, detector)
        self.augmentation, self.copies = augmentation, copies if augmentation else 1
        self.batch_size, self.num_workers = batch_size, num_workers

    @property
    def scheme(self) -> Scheme:
        return self.faces.scheme

    def train_dataloader(self) -> DataLoader[Any]:
        faces = self.faces.required("train")
        return DataLoader(
            LandmarkDataset(faces, self.scheme, self.augmentation, self.copies),
            batch_size=max(1, self.batch_size // self.copies),
            sampler=EpochSampler(len(faces), self),
            collate_fn=collate,
            num_workers=self.num_workers,
        )

    def val_dataloader(self) -> DataLoader[Any] | list[DataLoader[Any]]:
        return self._plain_loader("validation") if self.faces.split("validation") else []

    def test_dataloader(self) -> DataLoader[Any]:
        return self._plain_loader("test")

    def _plain_loader(self, split: Split) -> DataLoader[Any]:
        dataset = LandmarkDataset(self.faces.required(split), self.scheme)
        batch_size = min(self.batch_size, 64)
        return DataLoader(dataset, batch_size, collate_fn=collate, num_workers=self.num_workers)
