"""Labelled faces, from a folder or from memory, split and given boxes."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from torch_align.data.boxes import (
    boxes_from_detector,
    boxes_from_file,
    boxes_from_points,
    boxes_suited_to,
    find_box_file,
    stacked_points,
)
from torch_align.files import find_path, relative_name
from torch_align.formats.labels.labels import LabelledFace, Labels, Split, held_out, is_under
from torch_align.formats.labels.layouts import read_faces
from torch_align.formats.labels.tables import LabelError
from torch_align.geometry.schemes import Scheme, get_scheme
from torch_align.geometry.sides import orient, recognise_scheme
from torch_align.images.decoding import upright_size
from torch_align.images.picture import Picture
from torch_align.inference.detectors import DetectorLike, as_detector
from torch_align.models import Cascade
from torch_align.solvers.given_faces import GivenFaces


class FaceSet:
    """The faces under `root`, read on first use, with left and right as the picture has them.

    `only` keeps just some folders or files. `LandmarkDataModule` describes the other arguments.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        boxes: str | None = None,
        train: Sequence[str] | None = None,
        test: Sequence[str] | None = None,
        exclude: Sequence[str] | None = None,
        validation: float = 0.1,
        scheme: Scheme | str | None = None,
        detector: DetectorLike | None = None,
        only: Sequence[str] | None = None,
        layout: str | None = None,
    ) -> None:
        if not 0 <= validation < 1:
            raise ValueError(f"validation is a share from 0 to under 1, not {validation}")
        self.root = Path(root).expanduser()
        self._boxes, self.layout = boxes, layout
        self.train, self.test, self.exclude, self.only = (
            [parts] if isinstance(parts, str) else parts for parts in (train, test, exclude, only)
        )
        self.validation, self.detector = validation, detector
        self._scheme = None if scheme is None else get_scheme(scheme)
        self._cascade: Cascade | None = None
        self._splits: dict[Split, list[LabelledFace]] = {}

    def _read(self) -> Labels:
        return read_faces(self.root, self._scheme, self.layout)

    def _checked(self, faces: list[LabelledFace], split: Split) -> list[LabelledFace]:
        """The faces, once their pictures are known to be there and to hold their labels."""
        paths = [find_path(face.root, face.name) for face in faces]
        if None in paths:
            share = f"{paths.count(None)} of the {len(faces)} {split} pictures are missing"
            raise faces[paths.index(None)].error(
                f"is labelled, but there is no such picture; {share}"
            )
        faces = [
            face if path == face.path else replace(face, name=relative_name(path, face.root))
            for face, path in zip(faces, filter(None, paths), strict=True)
        ]
        for face in faces:
            face.check_on_picture(*upright_size(face.path))
        return faces

    @cached_property
    def _contents(self) -> Labels:
        """The scheme, and the faces that are used, each marked with the part that it is in."""
        scheme, faces = self._read()
        points = orient(stacked_points(faces), scheme).numpy()
        options = {
            "train": self.train,
            "test": self.test,
            "exclude": self.exclude,
            "subset": self.only,
        }
        for option, parts in options.items():
            for part in parts or ():
                if not any(is_under(face.name, [part]) for face in faces):
                    raise LabelError(
                        f"{self.root}: has no labelled face under {part!r}, which `{option}` names"
                    )

        training = [face.name for face in faces if face.split != "test"]
        validation = {face.name for face in faces if face.split == "validation"}
        if not validation or not self.validation:
            validation = held_out(training, self.validation)
        # Naming a folder above a test part must not bring that part into training.
        test_parts = [p for p in self.train or () if not any(is_under(n, [p]) for n in training)]

        def split_of(face: LabelledFace) -> Split | None:
            name = face.name
            if is_under(name, self.exclude or ()) or (self.only and not is_under(name, self.only)):
                return None
            if is_under(name, self.test or ()):
                return "test"
            if face.split == "test" and not is_under(name, test_parts):
                return "test" if self.test is None else None
            if self.train is not None and not is_under(name, self.train):
                return None
            return "validation" if name in validation else "train"

        return scheme, [
            replace(face, split=split, points=own)
            for face, own in zip(faces, points, strict=True)
            if (split := split_of(face))
        ]

    @property
    def scheme(self) -> Scheme:
        """What the points mean."""
        return self._contents[0]

    @cached_property
    def boxes(self) -> str:
        """Where the boxes come from: "labels", "points", "detector" or a CSV file."""
        if not self._boxes and any(face.box is not None for face in self._contents[1][:1]):
            return "labels"
        return self._boxes or find_box_file(self.root) or "points"

    def for_update(self, cascade: Cascade) -> Self:
        """A copy whose boxes a trained cascade can start from, unlike a few points' extent."""
        _ = self._contents  # Read once, for both.
        suited = copy.copy(self)
        suited._cascade, suited._splits = cascade, {}
        return suited

    def split(self, split: Split) -> list[LabelledFace]:
        """The faces of one part, with their boxes."""
        if split not in self._splits:
            faces = [face for face in self._contents[1] if face.split == split]
            faces, is_implied = (
                self._with_boxes(self._checked(faces, split)),
                self.boxes == "points",
            )
            self._splits[split] = boxes_suited_to(
                self._cascade, faces, self.scheme, is_implied, self.detector
            )
        return self._splits[split]

    def required(self, split: Split) -> list[LabelledFace]:
        """As `split`, for a part that must not be empty."""
        if not self.split(split):
            raise LabelError(f"{self.root}: has no {split} faces")
        return self.split(split)

    def _with_boxes(self, faces: list[LabelledFace]) -> list[LabelledFace]:
        if self.boxes == "labels" and all(face.box is not None for face in faces):
            return faces
        if self.boxes == "points":
            return boxes_from_points(faces, self.scheme)
        if self.boxes == "detector":
            return boxes_from_detector(faces, self.scheme, as_detector(self.detector))
        path = find_path(self.root, self.boxes) or Path(self.boxes)
        if not path.is_file():
            choices = "'points', 'detector', a CSV file, or 'labels' if those have boxes"
            raise LabelError(f"boxes is {choices}, but {self.boxes!r} is none of these")
        return boxes_from_file(faces, self.root, path)


@dataclass(frozen=True, slots=True, kw_only=True)
class _FaceInMemory(LabelledFace):
    given: GivenFaces
    index: int

    def picture(self) -> Picture:
        return self.given.picture(self.index)


class FacesInMemory(FaceSet):
    """A caller's pictures and points. `LandmarkDataModule.from_faces` describes the arguments."""

    def __init__(
        self,
        given: GivenFaces,
        boxes: str | None = None,
        validation: float = 0.1,
        scheme: Scheme | str | None = None,
        detector: DetectorLike | None = None,
    ) -> None:
        super().__init__("images", boxes, validation=validation, scheme=scheme, detector=detector)
        self._given = given
        self.boxes = boxes or ("points" if given.boxes is None else "labels")

    def _read(self) -> Labels:
        given, points = self._given, self._given.points.numpy()
        # The faces of one picture share a name, and so stay in one part.
        numbers: dict[str | int, int] = {}
        faces: list[LabelledFace] = []
        for index, image in enumerate(given.images):
            key = os.fspath(image) if isinstance(image, str | os.PathLike) else id(image)
            name = f"face {numbers.setdefault(key, index)}"
            box = None if given.boxes is None else given.boxes[index]
            faces.append(
                _FaceInMemory(Path(), name, points[index], "train", box, given=given, index=index)
            )
        return self._scheme or recognise_scheme(points), faces

    def _checked(self, faces: list[LabelledFace], split: Split) -> list[LabelledFace]:
        for face in faces:
            picture = face.picture()
            face.check_on_picture(picture.width, picture.height)
        return faces
