"""A folder of labelled faces, split and given boxes."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from torch_align.data.boxes import (
    boxes_from_detector,
    boxes_from_file,
    boxes_from_points,
    find_box_file,
)
from torch_align.formats.labels.labels import LabelledFace, Split, held_out, is_under
from torch_align.formats.labels.layouts import read_faces
from torch_align.formats.labels.tables import LabelError
from torch_align.geometry.boxes import check_labels_fit
from torch_align.geometry.schemes import Scheme, get_scheme
from torch_align.images.picture import upright_size
from torch_align.inference.detectors import DetectorLike, as_detector
from torch_align.models import Cascade


class FaceSet:
    """The faces under `root`, read on first use.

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
    ) -> None:
        if not 0 <= validation < 1:
            raise ValueError(f"validation is a share from 0 to under 1, not {validation}")
        self.root = Path(root).expanduser()
        self._boxes = boxes
        self.train, self.test, self.exclude, self.only = (
            [parts] if isinstance(parts, str) else parts for parts in (train, test, exclude, only)
        )
        self.validation, self.detector = validation, detector
        self._scheme = None if scheme is None else get_scheme(scheme)
        self._cascade: Cascade | None = None
        self._splits: dict[Split, list[LabelledFace]] = {}

    @cached_property
    def _contents(self) -> tuple[Scheme, list[LabelledFace]]:
        """The scheme, and the faces that are used, each marked with the part that it is in."""
        scheme, faces = read_faces(self.root, self._scheme)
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

        return scheme, [replace(face, split=split) for face in faces if (split := split_of(face))]

    @property
    def scheme(self) -> Scheme:
        return self._contents[0]

    @cached_property
    def boxes(self) -> str:
        """Where the boxes come from: "labels", "points", "detector" or a CSV file."""
        if not self._boxes and any(face.box is not None for face in self._contents[1][:1]):
            return "labels"
        return self._boxes or find_box_file(self.root) or "points"

    def fit_boxes_to(self, cascade: Cascade) -> None:
        """Take boxes from points as a trained model would: the extent of a few is no face's."""
        self._cascade, self._splits = cascade, {} if self.boxes == "points" else self._splits

    def split(self, split: Split) -> list[LabelledFace]:
        """The faces of one part, with their boxes."""
        if split not in self._splits:
            faces = [_as_on_disk(face) for face in self._contents[1] if face.split == split]
            if missing := [face for face in faces if not face.path.is_file()]:
                share = f"{len(missing)} of the {len(faces)} {split} pictures are missing"
                raise missing[0].error(f"is labelled, but there is no such picture; {share}")
            for face in faces:
                face.check_on_picture(*upright_size(face.path))
            faces = self._with_boxes(faces)
            for face in faces if split == "train" else ():
                try:
                    check_labels_fit(face.points, face.box)  # type: ignore[arg-type]
                except ValueError as error:
                    raise face.error(str(error)) from None
            self._splits[split] = faces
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
            return boxes_from_points(faces, self.scheme, self._cascade)
        if self.boxes == "detector":
            return boxes_from_detector(faces, self.scheme, as_detector(self.detector))
        path = self.root / self.boxes
        if not path.is_file() and not (path := Path(self.boxes)).is_file():
            raise LabelError(f"boxes is 'points', 'detector' or a CSV file, but {path} is none")
        return boxes_from_file(faces, self.root, path)


def _as_on_disk(face: LabelledFace) -> LabelledFace:
    """macOS spells an accented name in other code points than the systems that it is copied to."""
    if face.name.isascii() or face.path.is_file():
        return face
    names = (unicodedata.normalize(form, face.name) for form in ("NFC", "NFD"))  # type: ignore[arg-type]
    return next((replace(face, name=name) for name in names if (face.root / name).is_file()), face)
