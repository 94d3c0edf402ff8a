"""Labelled faces, whatever layout they were read from, and how they are split."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from torch_align.arrays import Array
from torch_align.formats.labels.tables import LabelError
from torch_align.geometry.boxes import check_box
from torch_align.geometry.schemes import Scheme
from torch_align.images.picture import Picture

type Split = Literal["train", "validation", "test"]


@dataclass(frozen=True, slots=True)
class LabelledFace:
    """One face of a data set. Coordinates are 0-based.

    Attributes:
        root: The data set's folder.
        name: The picture's path under `root`, with forward slashes.
        points: (L, 2) float32, NaN where a point has no label.
        split: The part that the data set itself puts the face in.
        box: (4,) float32, once one has been given.
        source: Its data set's number, where several are mixed.
        origin: Where its labels are: a file, and the line if one holds them all.
        lines: Otherwise, each point's line.
        marks: (L, 3) the points as they were read, and 1 for each that is behind something, if
            the data set marks those. As places, they hold in any order or scheme.
        labelled_by: The model that made the labels, if the file says that one did.
    """

    root: Path
    name: str
    points: Array
    split: Split
    box: Array | None = None
    source: int = 0
    origin: str = ""
    lines: Sequence[int] = ()
    marks: Array | None = None
    labelled_by: str = ""

    @property
    def occlusion(self) -> Array:
        """(L,) 1 for a point that is covered, 0 for one that is not, and NaN where unknown."""
        if self.marks is None:
            return np.full(len(self.points), np.nan, np.float32)
        is_same = (self.points[:, None] == self.marks[:, :2]).all(2)
        return np.where(is_same.any(1), self.marks[is_same.argmax(1), 2], np.nan)

    @property
    def path(self) -> Path:
        """The picture's file."""
        return self.root / self.name

    def error(self, cause: str, point: int = 0) -> LabelError:
        """An error to raise, which names the file and the line of this face, or of one point."""
        if (not self.name.isascii() or "?" in self.name) and not self.path.exists():
            cause += "; if its name is garbled here, save the labels as UTF-8"
        line = f", line {self.lines[point]}" if self.lines else ""
        return LabelError(
            f"{self.origin}{line}: {self.name}: {cause}" if self.origin else f"{self.path}: {cause}"
        )

    def check_on_picture(self, width: int, height: int) -> None:
        """Refuse labels that cannot be this picture's. A face may well be cut by its edge."""
        known = np.flatnonzero(np.isfinite(self.points).all(1))
        if len(known) < 2:
            raise self.error("has fewer than two labelled points")
        points, picture = self.points[known], f"the {width} x {height} picture"
        beyond = np.maximum(-0.5 - points, points - (width - 0.5, height - 0.5)).max(1)
        inside, worst = points[beyond <= 0], int(beyond.argmax())
        if np.abs(points).max() <= 2:
            raise self.error(
                f"its points are in the corner of {picture}: labels are in pixels, not fractions"
            )
        if 3 * len(inside) < len(points) or (
            len(inside) > 2 and beyond[worst] > 1.5 * np.ptp(inside, 0).max()
        ):
            x, y = points[worst]
            hint = "labels are in the upright picture's pixels"
            raise self.error(
                f"the point ({x:g}, {y:g}) does not fit {picture}; {hint}", known[worst]
            )

    def picture(self) -> Picture:
        """The face's picture, decoded."""
        return Picture(self.path)

    def load(self) -> tuple[Picture, Array]:
        """The picture, and the box once it is known to be on it."""
        assert self.box is not None
        picture = self.picture()
        check_box(self.box.tolist(), picture.width, picture.height, f"{self.path}: the face's box")
        return picture, self.box


type Labels = tuple[Scheme, list[LabelledFace]]


def as_points(values: ArrayLike) -> Array:
    """(L, 2) float32 from x and y in turn. A point that lacks either has no label."""
    points = np.array(values, np.float32).reshape(-1, 2)
    if not np.isfinite(points).all():
        if np.isinf(points).any():
            raise ValueError("a point is infinite")
        points[np.isnan(points).any(1)] = np.nan
    return points


def picture_name(text: str) -> str:
    """A path as a label file spells it, in the form of `LabelledFace.name`."""
    return PurePosixPath(text.replace("\\", "/")).as_posix()


def is_under(name: str, parts: Sequence[str]) -> bool:
    """Whether a picture is one of these files, or in one of these folders."""
    return any(f"{name}/".startswith(f"{picture_name(part)}/") for part in parts)


def held_out(names: Sequence[str], fraction: float) -> set[str]:
    """The fixed share of a training set's pictures that is kept for validation.

    Faces of one photo or person stay together: `NAME_1.jpg` with `NAME_2.jpg`, and everything
    in `PERSON/profile`. A `NAME` that a twentieth of the set shares, as in `image_0001.jpg`, is
    a way of numbering files and not a person.
    """
    paths = [PurePosixPath(name) for name in names]
    groups = [
        path.parent.parent.name if path.parent.name == "profile" else path.stem.rpartition("_")[0]
        for path in paths
    ]
    sizes, largest = Counter(groups), max(len(names) / 20, 5)
    keys = [g if g and sizes[g] <= largest else p.stem for g, p in zip(groups, paths, strict=True)]
    return {name for name, key in zip(names, keys, strict=True) if is_in_share(key, fraction)}


def is_in_share(key: str, fraction: float) -> bool:
    """True for about this share of all keys, and always for the same ones."""
    return zlib.crc32(key.encode(errors="surrogateescape")) % 1000 < round(fraction * 1000)
