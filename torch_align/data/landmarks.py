"""The LightningDataModule for landmark data."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from lightning import LightningDataModule, LightningModule
from torch.utils.data import DataLoader, DistributedSampler

from torch_align.arrays import Array
from torch_align.data.boxes import stacked_boxes, stacked_points
from torch_align.data.faceset import FaceSet, FacesInMemory
from torch_align.data.loading import EpochSampler, RandomDataset, worker_options
from torch_align.data.views import View
from torch_align.formats.labels.labels import LabelledFace, Split
from torch_align.geometry.boxes import BoxesLike, check_labels_fit, in_box_units
from torch_align.geometry.schemes import Scheme, get_scheme
from torch_align.geometry.sides import orient
from torch_align.geometry.similarity import fit_similarity, procrustes_mean
from torch_align.geometry.symmetry import with_pairs
from torch_align.images.augmentation import Augmentation, Example, cut_out
from torch_align.images.picture import Channels, ImageLike
from torch_align.models import Detector
from torch_align.solvers.batch import Batch
from torch_align.solvers.given_faces import GivenFaces, PointsLike
from torch_align.threads import map_threads

# Faces that are not augmented are shrunk to this box size, above anything that a cascade reads.
_MAX_PLAIN_FACE = 512
# In a batch, where each may have tens of megabytes.
_MAX_WHOLE_PICTURES = 16


# An example, its points' occlusion, its source and its seed.
Item = tuple[Example, Array, int, int]


@dataclass(frozen=True)
class OtherFaces:
    """A further data set to train on. Its points are matched to the main one's by name.

    Attributes:
        root: Its folder.
        share: Its share of an epoch's faces.
        boxes: As for `LandmarkDataModule`.
        exclude: Likewise.
        scheme: Likewise.
        follow: Learn its labels as they are, with no offset for its conventions: for faces of a
            kind that the main set lacks.
        layout: As for `LandmarkDataModule`.
    """

    root: str
    share: float
    boxes: str | None = None
    exclude: list[str] = field(default_factory=list)
    scheme: Scheme | str | None = None
    follow: bool = False
    layout: str | None = None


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
        # A view has other points.
        covered = np.full(len(face.points), np.nan) if self.view else self.faces[index].occlusion
        if self.augmentation is None:
            return [(face, covered, source, int(random.integers(1 << 62)))]
        scheme = self.scheme.with_groups if len(face.points) > len(self.scheme) else self.scheme
        other = None
        if self.augmentation.clutter:
            other = self._cut_out(int(random.integers(len(self)))).pixels
        vary = partial(self.augmentation.with_occlusion, face, scheme, random, other, covered)
        return [(*vary(), source, int(random.integers(1 << 62))) for _ in range(self.copies)]

    def collate(self, items: list[list[Item]]) -> Batch:
        flat = [each for item in items for each in item]
        examples, covered, sources, seeds = zip(*flat, strict=True) if flat else ((),) * 4
        weights = [1 / self.copies] * len(seeds)
        batch = Batch.of(examples, self.scheme, weights=weights, seeds=seeds)
        if flat:
            flags = np.array(covered, np.float32)[:, : len(self.scheme)]
            batch = batch._replace(covered=torch.from_numpy(flags))
        return batch._replace(sources=torch.tensor(sources)) if any(sources) else batch

    def _cut_out(self, index: int) -> Example:
        key = (self.faces[index].source, self.faces[index].name, self.faces[index].points.tobytes())
        if key in self._cache:
            return self._cache[key]
        picture, box = self.faces[index].load()
        largest = self.augmentation.sizes[1] if self.augmentation else _MAX_PLAIN_FACE
        face = cut_out(picture, self.faces[index].points, box, largest, self.mean_grey)
        face = self.view.adopt(face) if self.view else face
        if self._room > 0:
            self._cache[key] = face
            self._room -= face.pixels.nbytes
        return face


def _in_whole_pictures(faces: list[LabelledFace]) -> Batch:
    pictures: list[Any] = map_threads(lambda face: face.load()[0], faces)
    return Batch(pictures, stacked_points(faces), stacked_boxes(faces))


def _repeat_rare(faces: list[LabelledFace], limit: int) -> list[LabelledFace]:
    """Fully labelled faces repeat by their squared distance from the mean shape."""
    if limit <= 1:
        return faces
    shapes = stacked_points(faces)
    mean = procrustes_mean(shapes)
    squares = (fit_similarity(shapes, mean)(shapes) - mean).square().mean((1, 2))
    repeats = (squares / squares.nanmedian()).nan_to_num().round().clamp(1, limit).int().tolist()
    return [face for face, times in zip(faces, repeats, strict=True) for _ in range(times)]


class LandmarkDataModule(LightningDataModule):
    """Labelled faces, streamed from disk in any known layout, or held in memory by `from_faces`.

    Its loaders give `Batch`es. While a LightningModule runs, three attributes of that one are
    heeded, if it has them: `mean_grey`, for the grey that trees read; `trained_cascade`, which the
    boxes must suit; and `adjust_boxes(faces, scheme, split)`, which returns faces with other boxes.

    Args:
        root: The data set's folder, or its label file.
        boxes: "points", "detector", or a CSV file's path, which may be relative to `root`. By
            default the labels' own, or `root`'s boxes.csv if it has one, or else "points".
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
        layout: The labels' format, such as "coco", where `root` has several or is not recognised.

    Examples:
        >>> data = LandmarkDataModule("faces", others=[OtherFaces("more_faces", share=0.2)])
        >>> data.copies, data.batch_size  # Nothing is read until a loader is asked for.
        (8, 256)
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
        # Not `DetectorLike`: the command line would read null as a path.
        detector: str | Detector | Callable[[Array], Any] | None = None,
        others: list[OtherFaces] | None = None,
        epoch_size: int | None = None,
        rare_shapes: int = 1,
        augmentation: Augmentation | None = Augmentation(),  # noqa: B008 (it is frozen)
        copies: int = 8,
        batch_size: int = 256,
        num_workers: int = 0,
        cache_gb: float = 0.0,
        view: View | None = None,
        layout: str | None = None,
    ) -> None:
        super().__init__()
        if copies < 1 or batch_size < 1:
            raise ValueError(f"copies ({copies}) and batch_size ({batch_size}) must be at least 1")
        self.others, self.epoch_size, self.cache_gb = others or [], epoch_size, cache_gb
        shares = [other.share for other in self.others]
        self._shares = [1 - sum(shares), *shares]
        if not min(self._shares) > 0 or (epoch_size is not None and epoch_size < 1):
            raise ValueError(
                f"the others' shares ({shares}) must be positive and sum to under 1, "
                f"and epoch_size ({epoch_size}) positive"
            )
        self.faces = FaceSet(
            root, boxes, train, test, exclude, validation, scheme, detector, layout=layout
        )
        if view and view.yaw and augmentation:
            augmentation = replace(augmentation, mirror=False)
        self.view = view
        self.augmentation, self.copies = augmentation, copies if augmentation else 1
        self.batch_size, self.num_workers, self.rare_shapes = batch_size, num_workers, rare_shapes

    @classmethod
    def from_faces(
        cls,
        images: Sequence[ImageLike],
        points: PointsLike,
        boxes: BoxesLike | str | None = None,
        *,
        channels: Channels = "rgb",
        scheme: Scheme | str | None = None,
        **options: Any,
    ) -> Self:
        """A data module of faces held in memory. They are split into training and validation.

        Args:
            images: One for each face, each as `Aligner.predict` takes it.
            points: (N, L, 2), with NaN for a point without a label.
            boxes: (N, 4), or "detector". By default, from the points.
            channels: "bgr" for OpenCV's arrays.
            scheme: What the points mean. By default, the built-in scheme that they fit, if any.
            options: The constructor's, but for those that name files or folders.

        Examples:
            >>> images = np.zeros((4, 100, 100, 3), np.uint8)
            >>> points = [[[30, 30], [70, 30], [50, 50], [35, 70], [65, 70]]] * 4
            >>> data = LandmarkDataModule.from_faces(images, points, validation=0, copies=2)
            >>> data.scheme.name, next(iter(data.train_dataloader())).points.shape
            ('five', torch.Size([8, 5, 2]))
        """
        if odd := sorted({"root", "train", "test", "exclude", "layout"} & options.keys()):
            raise TypeError(f"{odd[0]} is for faces on disk: leave it out")
        source, corners = (boxes, None) if isinstance(boxes, str) else (None, boxes)
        counts = None if scheme is None else [len(get_scheme(scheme))]
        given, data = GivenFaces(images, points, corners, channels, counts), cls("", **options)
        data.faces = FacesInMemory(
            given, source, data.faces.validation, scheme, data.faces.detector
        )
        return data

    @property
    def scheme(self) -> Scheme:
        """What the batches' points mean."""
        return self.view.scheme if self.view else self.faces.scheme

    @property
    def _module(self) -> LightningModule | None:
        """The one that is running. A Trainer stays attached after its run."""
        trainer = self.trainer
        return trainer.lightning_module if trainer and not trainer.state.stopped else None

    def _part(self, faces: FaceSet, split: Split) -> list[LabelledFace]:
        if cascade := getattr(self._module, "trained_cascade", None):
            faces = faces.for_update(cascade)
        part = self.view.select(faces, split) if self.view else faces.required(split)
        if adjust_boxes := getattr(self._module, "adjust_boxes", None):
            part = adjust_boxes(part, faces.scheme, split)
        for face in part if split == "train" else ():
            assert face.box is not None
            try:
                check_labels_fit(face.points, face.box)
            except ValueError as error:
                raise face.error(str(error)) from None
        return part

    def _paired_scheme(self, faces: list[LabelledFace]) -> Scheme:
        """The scheme with the mirror pairs that these faces show. Only augmentation sees it."""
        if self.view or self.scheme.can_mirror:
            return self.scheme
        shapes = in_box_units(stacked_points(faces), stacked_boxes(faces))
        cascade = getattr(self._module, "trained_cascade", None)
        is_its_own = cascade is not None and cascade.scheme == self.scheme
        return with_pairs(
            self.scheme, shapes, cascade.mean_shape if cascade and is_its_own else None
        )

    def train_dataloader(self) -> DataLoader[list[Item]]:
        """An epoch of augmented faces from every data set, shuffled."""
        other_set = partial(FaceSet, validation=self.faces.validation, detector=self.faces.detector)
        sets = [self.faces] + [
            other_set(o.root, o.boxes, exclude=o.exclude, scheme=o.scheme, layout=o.layout)
            for o in self.others
        ]
        own = self._part(self.faces, "train")
        size = self.epoch_size or len(own) / self._shares[0]
        faces: list[LabelledFace] = []
        parts = []
        for source, (each, share) in enumerate(zip(sets, self._shares, strict=True)):
            found = _repeat_rare(self._part(each, "train") if source else own, self.rare_shapes)
            if any(other.scheme != self.faces.scheme for other in sets):
                labels = self.scheme.adopt(stacked_points(found), each.scheme)
                adopted = orient(labels, self.scheme).numpy()
                found = [replace(f, points=p) for f, p in zip(found, adopted, strict=True)]
            parts.append((range(len(faces), len(faces) + len(found)), max(1, round(size * share))))
            apart = source and not self.others[source - 1].follow
            faces += [replace(face, source=source) for face in found] if apart else found
        mean_grey = getattr(self._module, "mean_grey", False)
        settings = self.augmentation, self.copies, self.cache_gb * 1e9, mean_grey, self.view
        dataset = LandmarkDataset(faces, self._paired_scheme(own), *settings)
        dataset.share_batches(self.trainer)
        return DataLoader(
            dataset,
            batch_size=max(1, self.batch_size // self.copies),
            sampler=EpochSampler(parts, self),
            collate_fn=dataset.collate,
            persistent_workers=self.num_workers > 0 and self.cache_gb > 0,
            **worker_options(self.num_workers),
        )

    def val_dataloader(self) -> DataLoader[list[Item]] | list[DataLoader[list[Item]]]:
        """The validation faces as they are, if there are any."""
        return self._plain_loader("validation") if self.faces.split("validation") else []

    def test_dataloader(self) -> DataLoader[list[Item]]:
        """The test faces as they are."""
        return self._plain_loader("test")

    def predict_dataloader(self) -> DataLoader[Any]:
        """The test faces, or else the validation faces, in order and in their whole pictures."""
        if self.view:
            raise ValueError(
                "a view's faces are cut out and mirrored: predict on test_dataloader()"
            )
        is_validation = self.faces.split("validation") and not self.faces.split("test")
        faces: Any = self._part(self.faces, "validation" if is_validation else "test")
        size, workers = min(self.batch_size, _MAX_WHOLE_PICTURES), self.num_workers
        return DataLoader(
            faces, batch_size=size, collate_fn=_in_whole_pictures, **worker_options(workers)
        )

    def varied_validation(self, copies: int) -> DataLoader[list[Item]]:
        """The validation faces, each augmented `copies` times."""
        return self._plain_loader("validation", self.augmentation, copies)

    def _plain_loader(
        self, split: Split, augmentation: Augmentation | None = None, copies: int = 1
    ) -> DataLoader[list[Item]]:
        faces = self._part(self.faces, split)
        mean_grey = getattr(self._module, "mean_grey", False)
        scheme = self._paired_scheme(faces) if augmentation else self.scheme
        dataset = LandmarkDataset(
            faces, scheme, augmentation, copies, mean_grey=mean_grey, view=self.view
        )
        # Every process scores every face: shares would be padded with repeats.
        sampler = DistributedSampler[int](dataset, num_replicas=1, rank=0, shuffle=False)
        size, workers = min(self.batch_size, 64), self.num_workers
        return DataLoader(
            dataset,
            batch_size=size,
            sampler=sampler,
            collate_fn=dataset.collate,
            **worker_options(workers),
        )
