"""The LightningDataModule for landmark data."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, DistributedSampler

from torch_align.data.faceset import FaceSet
from torch_align.data.loading import EpochSampler, RandomDataset
from torch_align.data.views import View
from torch_align.formats.labels.labels import LabelledFace, Split
from torch_align.geometry.schemes import Scheme
from torch_align.geometry.similarity import fit_similarity, procrustes_mean
from torch_align.images.augmentation import Augmentation, Example, cut_out
from torch_align.solvers.batch import Batch

# Faces that are not augmented are shrunk to this box size, above anything that a cascade reads.
_LARGEST_PLAIN_FACE = 512


# An example, its source and its seed.
Item = tuple[Example, int, int]


@dataclass(frozen=True)
class OtherFaces:
    """A further data set to train on. Its points are matched to the main one's by name.

    Attributes:
        root: Its folder.
        share: Its share of an epoch's faces.
        boxes, exclude, scheme: As for `LandmarkDataModule`.
        follow: Learn its labels as they are, with no offset for its conventions: for faces of a
            kind that the main set lacks.
    """

    root: str
    share: float
    boxes: str | None = None
    exclude: list[str] = field(default_factory=list)
    scheme: Scheme | str | None = None
    follow: bool = False


class LandmarkDataset(RandomDataset[list[Item]]):
    """For each face, `copies` augmented versions from one decoding, or the face as it is.

    The faces' points are those of `scheme`, and may go on to its groups.
    """

    def __init__(
        self,
        faces: Sequence[LabelledFace],
        scheme: Scheme,
        augmentation: Augmentation | None = None,
        copies: int = 1,
        cache_bytes: float = 0,
        mean_grey: bool = False,
        view: View | None = None,
    ) -> None:
        self.faces, self.scheme, self.view = faces, scheme, view
        self.augmentation, self.copies = augmentation, copies
        self._cache: dict[tuple[int, str, bytes], Example] = {}
        self._room, self.mean_grey = cache_bytes, mean_grey

    def __len__(self) -> int:
        return len(self.faces)

    def make(self, index: int, random: np.random.Generator) -> list[Item]:
        face, source = self._cut_out(index), self.faces[index].source
        if self.augmentation is None:
            return [(face, source, int(random.integers(1 << 62)))]
        scheme = self.scheme.with_groups if len(face.points) > len(self.scheme) else self.scheme
        other = None
        if self.augmentation.clutter:
            other = self._cut_out(int(random.integers(len(self)))).pixels
        return [
            (self.augmentation(face, scheme, random, other), source, int(random.integers(1 << 62)))
            for _ in range(self.copies)
        ]

    def collate(self, items: list[list[Item]]) -> Batch:
        examples, sources, seeds = ([each[i] for item in items for each in item] for i in range(3))
        weights = [1 / self.copies] * len(seeds)
        batch = Batch.of(examples, self.scheme, weights=weights, seeds=seeds)  # type: ignore[arg-type]
        return batch._replace(sources=torch.tensor(sources)) if any(sources) else batch

    def _cut_out(self, index: int) -> Example:
        key = (self.faces[index].source, self.faces[index].name, self.faces[index].points.tobytes())
        if key in self._cache:
            return self._cache[key]
        picture, box = self.faces[index].load()
        largest = self.augmentation.sizes[1] if self.augmentation else _LARGEST_PLAIN_FACE
        face = cut_out(picture, self.faces[index].points, box, largest, self.mean_grey)
        face = self.view.adopt(face) if self.view else face
        if self._room > 0:
            self._cache[key] = face
            self._room -= face.pixels.nbytes
        return face


def _repeat_rare(faces: list[LabelledFace], most: int) -> list[LabelledFace]:
    """Fully labelled faces repeat by their squared distance from the mean shape."""
    if most <= 1:
        return faces
    shapes = torch.from_numpy(np.stack([face.points for face in faces]))
    mean = procrustes_mean(shapes)
    squares = (fit_similarity(shapes, mean)(shapes) - mean).square().mean((1, 2))
    repeats = (squares / squares.nanmedian()).nan_to_num().round().clamp(1, most).int().tolist()
    return [face for face, times in zip(faces, repeats, strict=True) for _ in range(times)]


class LandmarkDataModule(LightningDataModule):
    """Landmark data in the 300-W (.pts), MTFL, CelebA, CFP or dlib layout, streamed from disk.

    Args:
        root: The data set's folder, or an imglab XML file.
        boxes: "points", "detector", or a CSV file's path, which may be relative to `root`. By
            default the XML's own, or `root`'s boxes.csv if it has one, or else "points".
        train: Train on these folders or files under `root`, not on the layout's training part.
        test: Test on these, not on the layout's test part.
        exclude: Folders or files to leave out.
        validation: The share of the training faces set aside, if the layout has no such part.
        scheme: What the points mean. By default the built-in scheme with their count.
        detector: For boxes="detector", as `Aligner` takes it. By default the one that ships.
        others: Further data sets to train on, in any scheme. Validation and testing use `root`.
        view: Use only the faces of one view, and its points.
        epoch_size: Faces in an epoch. By default, as many as show each of `root`'s once.
        rare_shapes: The most times that a face is shown for each showing of an ordinary one.
            Turned heads and open mouths are rare, and are where the errors are.
        augmentation: How training faces are varied; None leaves them as they are.
        copies: Augmented versions of each face in an epoch.
        batch_size: Pictures in a batch, copies included, over all processes.
        num_workers: Loader processes. With none, loading uses PyTorch's count of threads.
        cache_gb: Decoded training faces that each loader keeps in memory.
    """

    # `ForestFit` sets it, since trees see colours as dlib does.
    mean_grey = False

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
        others: list[OtherFaces] | None = None,
        epoch_size: int | None = None,
        rare_shapes: int = 1,
        augmentation: Augmentation | None = Augmentation(),  # noqa: B008 (it is frozen)
        copies: int = 8,
        batch_size: int = 256,
        num_workers: int = 0,
        cache_gb: float = 0.0,
        view: View | None = None,
    ) -> None:
        super().__init__()
        if copies < 1 or batch_size < 1:
            raise ValueError(f"copies ({copies}) and batch_size ({batch_size}) must be at least 1")
        self.others, self.epoch_size, self.cache_gb = others or [], epoch_size, cache_gb
        shares = [other.share for other in self.others]
        self._shares = [1 - sum(shares), *shares]
        if not min(self._shares) > 0 or (epoch_size is not None and epoch_size < 1):
            raise ValueError(
                "the others' shares must be positive and sum to under 1, and epoch_size positive"
            )
        self.faces = FaceSet(root, boxes, train, test, exclude, validation, scheme, detector)
        if view and view.yaw and augmentation:
            augmentation = replace(augmentation, mirror=False)
        self.view = view
        self.augmentation, self.copies = augmentation, copies if augmentation else 1
        self.batch_size, self.num_workers, self.rare_shapes = batch_size, num_workers, rare_shapes

    @property
    def scheme(self) -> Scheme:
        return self.view.scheme if self.view else self.faces.scheme

    def _part(self, faces: FaceSet, split: Split) -> list[LabelledFace]:
        return self.view.select(faces, split) if self.view else faces.required(split)

    def train_dataloader(self) -> DataLoader[Any]:
        sets = [self.faces]
        sets += [
            FaceSet(
                o.root,
                o.boxes,
                None,
                None,
                o.exclude,
                self.faces.validation,
                o.scheme,
                self.faces.detector,
            )
            for o in self.others
        ]
        size = self.epoch_size or len(self._part(self.faces, "train")) / self._shares[0]
        faces: list[LabelledFace] = []
        parts = []
        for source, (each, share) in enumerate(zip(sets, self._shares, strict=True)):
            found = _repeat_rare(self._part(each, "train"), self.rare_shapes)
            if any(other.scheme != self.faces.scheme for other in sets):
                labels = torch.from_numpy(np.stack([face.points for face in found]))
                adopted = self.scheme.adopt(labels, each.scheme).numpy()
                found = [replace(f, points=p) for f, p in zip(found, adopted, strict=True)]
            parts.append((range(len(faces), len(faces) + len(found)), max(1, round(size * share))))
            apart = source and not self.others[source - 1].follow
            faces += [replace(face, source=source) for face in found] if apart else found
        settings = self.augmentation, self.copies, self.cache_gb * 1e9, self.mean_grey, self.view
        dataset = LandmarkDataset(faces, self.scheme, *settings)
        dataset.share_batches(self.trainer)
        return DataLoader(
            dataset,
            batch_size=max(1, self.batch_size // self.copies),
            sampler=EpochSampler(parts, self),
            collate_fn=dataset.collate,
            num_workers=self.num_workers,
            persistent_workers=self.num_workers > 0 and self.cache_gb > 0,
        )

    def val_dataloader(self) -> DataLoader[Any] | list[DataLoader[Any]]:
        return self._plain_loader("validation") if self.faces.split("validation") else []

    def test_dataloader(self) -> DataLoader[Any]:
        return self._plain_loader("test")

    def varied_validation(self, copies: int) -> DataLoader[Any]:
        """The validation faces, each augmented `copies` times."""
        return self._plain_loader("validation", self.augmentation, copies)

    def _plain_loader(
        self, split: Split, augmentation: Augmentation | None = None, copies: int = 1
    ) -> DataLoader[Any]:
        faces = self._part(self.faces, split)
        dataset = LandmarkDataset(
            faces, self.scheme, augmentation, copies, mean_grey=self.mean_grey, view=self.view
        )
        # Every process scores every face: shares would be padded with repeats.
        sampler: Any = DistributedSampler(dataset, num_replicas=1, rank=0, shuffle=False)
        size, workers = min(self.batch_size, 64), self.num_workers
        return DataLoader(
            dataset, size, sampler=sampler, collate_fn=dataset.collate, num_workers=workers
        )
