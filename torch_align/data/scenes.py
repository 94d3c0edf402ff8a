"""Pictures with face boxes, for training and scoring a detector."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from torch_align.arrays import Array
from torch_align.data.boxes import read_box_table
from torch_align.data.faceset import FaceSet
from torch_align.formats.labels.labels import LabelledFace, Split, is_in_share, picture_name
from torch_align.formats.labels.tables import LabelError, read_words
from torch_align.geometry.boxes import FOREHEAD
from torch_align.geometry.head import head_of
from torch_align.images.decoding import upright_size
from torch_align.images.picture import Picture

# Where the face is in a tight crop, in shares of its sides.
_IN_CROP = np.array([0.12, 0.2, 0.88, 0.95])


@dataclass(frozen=True)
class Scene:
    """A picture and its faces.

    Attributes:
        boxes: (N, 4) as the data set gives them.
        forehead: The share of each box's height to cut off, for one from brows to chin.
        others: (M, 4) places that may hold unlabelled faces, or None if any place may.
        rolls: (N,) in radians, NaN where unknown.
    """

    path: Path
    boxes: Array
    forehead: float
    others: Array | None
    rolls: Array

    @property
    def trimmed_boxes(self) -> Array:
        boxes = self.boxes.copy()
        boxes[:, 1] += self.forehead * (boxes[:, 3] - boxes[:, 1])
        return boxes

    def turned(self, turn: int) -> tuple[Picture, Array]:
        """The picture and its trimmed boxes: as it is at 0, mirrored at 1, not upright up to 7.

        Each turn shows a network other things that look like faces.
        """
        pixels, corners = Picture(self.path).rgb(), self.trimmed_boxes.reshape(-1, 2, 2)
        for axis in (0, 1):
            if turn >> axis & 1:
                corners[..., axis] = pixels.shape[1 - axis] - 1 - corners[..., axis]
                pixels = cv2.flip(pixels, 1 - axis)
        if turn & 4:
            pixels, corners = cv2.transpose(pixels), corners[..., ::-1]
        return Picture(pixels), np.sort(corners, 1).reshape(-1, 4)


@dataclass(frozen=True)
class Source:
    """One data set of a detector's training.

    Attributes:
        root: Scenes with boxes (`train/label.txt` beside `train/images`, and likewise `test`; or
            WIDER FACE as it is published), or any landmark data set, whose points give the boxes.
        faces: Its weight when a face to show is drawn.
        background: Its weight when a picture is searched for what misleads the detector.
        other_faces: For a landmark data set, a CSV file of boxes round its unlabelled faces.
            Without one, nothing outside the labelled head is used as background.
        exclude: Folders or files of a landmark data set to leave out.
        complete: Whether every face in its pictures has a label, so that the rest of them is
            background, and they can validate. By default scenes are, and landmark data sets not.
        labeller: A model with a judge, such as "face68". Where it fits a face well, its points
            give the roll and the box. Without one, a face without points counts as upright.
        crops: If above 0, `root` is a folder of JPEG files that are each one tightly cropped
            face, and this many of them are used.
    """

    root: str
    faces: float = 1.0
    background: float = 1.0
    other_faces: str | None = None
    exclude: list[str] = field(default_factory=list)
    complete: bool | None = None
    labeller: str | None = None
    crops: int = 0

    @property
    def labels_every_face(self) -> bool:
        return self._scene_files("train") is not None if self.complete is None else self.complete

    def scenes(self, split: Split, validation: float = 0.1) -> list[Scene]:
        """The pictures of one part, where `validation` is the share of training ones set aside."""
        if self.crops:
            paths = sorted(Path(self.root).glob("*.jpg"))[: self.crops] if split == "train" else []
            return [_boxed(p, _stack([np.tile(upright_size(p), 2) * _IN_CROP]), 0) for p in paths]
        if files := self._scene_files(split):
            return [
                _boxed(files[0] / name, boxes, FOREHEAD, self.labels_every_face)
                for name, boxes in read_scene_labels(files[1])
                if split == "test" or is_in_share(Path(name).stem, validation) == (split != "train")
            ]
        others = read_box_table(Path(self.other_faces)) if self.other_faces else None
        faces = FaceSet(self.root, "points", exclude=self.exclude, validation=validation)
        others = {} if others is None and self.complete else others
        pictures: dict[str, list[LabelledFace]] = {}
        for face in faces.split(split):
            pictures.setdefault(face.name, []).append(face)
        head = head_of(faces.scheme)
        return [
            Scene(
                held[0].path,
                _stack([face.box for face in held]),
                0,
                None if others is None else _stack(others.get(name, [])),
                np.radians(head.fit(np.stack([face.points for face in held])).angles[:, 2])
                if head
                else np.full(len(held), np.nan),
            )
            for name, held in pictures.items()
        ]

    def _scene_files(self, split: Split) -> tuple[Path, Path] | None:
        """The folder of pictures and their labels, or None for a landmark data set."""
        root, is_test = Path(self.root), split == "test"
        if (published := root / "wider_face_split").is_dir():
            part = "val" if is_test else "train"
            return root / f"WIDER_{part}/images", published / f"wider_face_{part}_bbx_gt.txt"
        if any((root / part / "label.txt").is_file() for part in ("train", "test")):
            folder = root / ("test" if is_test else "train")
            return folder / "images", folder / "label.txt"
        return None


def read_scene_labels(path: Path) -> Iterator[tuple[str, Array]]:
    """Each picture's name and boxes, from lines of "# name" and then "x y w h ..." a face.

    WIDER FACE's own files have no "#", and a count of the faces under each name.
    """
    pictures: list[tuple[str, list[list[float]]]] = []
    for row in read_words(path):
        if row.fields[0].startswith("#") or row.fields[-1].endswith(".jpg"):
            pictures.append((picture_name(" ".join(row.fields).removeprefix("#").strip()), []))
            continue
        if pictures and not pictures[-1][1] and " ".join(row.fields).isdigit():
            continue
        if not pictures or len(row.fields) < 4:
            raise row.error("expected '# picture.jpg', then a line of 'x y w h' for each face")
        x, y, width, height = row.numbers(0, 4)
        if not np.isfinite(x + y + width + height):
            raise row.error("the box is NaN or infinite")
        if width > 0 and height > 0:  # WIDER FACE itself has a few empty and negative boxes.
            pictures[-1][1].append([x, y, x + width, y + height])
    if not pictures:
        raise LabelError(f"{path}: lists no pictures")
    return ((name, _stack(boxes)) for name, boxes in pictures)


def _boxed(path: Path, boxes: Array, forehead: float, complete: bool = False) -> Scene:
    return Scene(
        path, boxes, forehead, _stack([]) if complete else None, np.full(len(boxes), np.nan)
    )


def _stack(boxes: list) -> Array:
    return np.array(boxes, np.float32).reshape(-1, 4)
