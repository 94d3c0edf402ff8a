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
from torch_align.images.picture import Picture


@dataclass(frozen=True)
class Scene:
    """A picture and its faces.

    Attributes:
        boxes: (N, 4) as the data set gives them.
        forehead: The share of each box's height to cut off, for one from brows to chin.
        others: (M, 4) places that may hold unlabelled faces, or None if any place may.
    """

    path: Path
    boxes: Array
    forehead: float
    others: Array | None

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
        root: Scenes with every face labelled (`train/label.txt` beside `train/images`, and
            likewise `test`), or any landmark data set, whose points give the boxes.
        faces: Its weight when a face to show is drawn.
        background: Its weight when a random place is drawn.
        other_faces: For a landmark data set, a CSV file of boxes round its unlabelled faces.
            Without one, nothing outside the labelled face is used as background.
        exclude: Folders or files of a landmark data set to leave out.
        complete: A landmark data set has a label for every face in its pictures, so the rest of
            them is background, and they can validate.
    """

    root: str
    faces: float = 1.0
    background: float = 1.0
    other_faces: str | None = None
    exclude: list[str] = field(default_factory=list)
    complete: bool = False

    @property
    def labels_every_face(self) -> bool:
        return self.complete or self._is_scene_layout

    @property
    def _is_scene_layout(self) -> bool:
        return any(Path(self.root, part, "label.txt").is_file() for part in ("train", "test"))

    def scenes(self, split: Split, validation: float = 0.1) -> list[Scene]:
        if self._is_scene_layout:
            folder = Path(self.root, "test" if split == "test" else "train")
            return [
                Scene(folder / "images" / name, boxes, FOREHEAD, _stack([]))
                for name, boxes in read_scene_labels(folder / "label.txt")
                if split == "test" or is_in_share(Path(name).stem, validation) == (split != "train")
            ]
        others = read_box_table(Path(self.other_faces)) if self.other_faces else None
        faces = FaceSet(self.root, "points", exclude=self.exclude, validation=validation)
        others = {} if others is None and self.complete else others
        pictures: dict[str, list[LabelledFace]] = {}
        for face in faces.split(split):
            pictures.setdefault(face.name, []).append(face)
        return [
            Scene(
                held[0].path,
                _stack([face.box for face in held]),
                0,
                None if others is None else _stack(others.get(name, [])),
            )
            for name, held in pictures.items()
        ]


def read_scene_labels(path: Path) -> Iterator[tuple[str, Array]]:
    """Each picture's name and boxes, from lines of "# name" and then "x y w h ..." a face."""
    pictures: list[tuple[str, list[list[float]]]] = []
    for row in read_words(path):
        if row.fields[0].startswith("#"):
            pictures.append((picture_name(" ".join(row.fields)[1:].strip()), []))
            continue
        if not pictures or len(row.fields) < 4:
            raise row.error("expected '# picture.jpg', then a line of 'x y w h' for each face")
        x, y, width, height = row.numbers(0, 4)
        if not (width >= 0 and height >= 0 and np.isfinite(x + y)):
            raise row.error("the box is NaN, or has a negative side")
        if width and height:  # WIDER FACE itself has a few empty boxes.
            pictures[-1][1].append([x, y, x + width, y + height])
    if not pictures:
        raise LabelError(f"{path}: lists no pictures")
    return ((name, _stack(boxes)) for name, boxes in pictures)


def _stack(boxes: list) -> Array:
    return np.array(boxes, np.float32).reshape(-1, 4)
