"""CelebA's lists of five points: as published, or as Kaggle's CSV files."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from torch_align.files import find_path
from torch_align.formats.labels.labels import LabelledFace, Labels, Split, as_points
from torch_align.formats.labels.tables import LabelError, Row, read_columns, read_words
from torch_align.geometry.schemes import FIVE, Scheme

_POINTS = ("lefteye", "righteye", "nose", "leftmouth", "rightmouth")
_COLUMNS = [f"{point}_{axis}" for point in _POINTS for axis in "xy"]
# Each list of landmarks, and the folder of the pictures that it belongs to.
_LISTS = {"list_landmarks_align_celeba": "img_align_celeba", "list_landmarks_celeba": "img_celeba"}
_SPLITS: dict[str, Split] = {"0": "train", "1": "validation", "2": "test"}


def _file(root: Path, name: str) -> Path | None:
    places = (f"{f}/{name}{suffix}" for f in (".", "Anno", "Eval") for suffix in (".txt", ".csv"))
    return find_path(root, *places)


def find(root: Path) -> list[Path]:
    return [root] if any(_file(root, name) for name in _LISTS) else []


def read(root: Path, scheme: Scheme | None) -> Labels:
    lists = {path: images for name, images in _LISTS.items() if (path := _file(root, name))}
    for path, images in lists.items():
        # Kaggle's copy nests the folder in one of the same name.
        if folder := find_path(root, f"{images}/{images}", images, f"Img/{images}"):
            return FIVE, list(_faces(root, path, folder.relative_to(root).as_posix()))
    path, images = next(iter(lists.items()))
    raise LabelError(f"{path}: its pictures' folder, {images}, is not in {root}")


def _rows(path: Path, columns: list[str]) -> Iterator[Row]:
    """A picture's name and these columns. A published list may start with a count and a header."""
    if path.suffix.lower() == ".csv":
        yield from read_columns(path, ["image_id", *columns])
        return
    declared, count = None, 0
    for row in read_words(path):
        if not count and len(row.fields) == 1:
            declared = row
        elif count or columns[0] not in map(str.lower, row.fields):
            if len(row.fields) != 1 + len(columns):
                found = len(row.fields) - 1
                raise row.error(f"has {found} numbers after the name; expected {len(columns)}")
            count += 1
            yield row
    if declared and declared.numbers() != [count]:
        raise declared.error(f"says {declared.fields[0]} faces, but the file has {count}")


def _faces(root: Path, path: Path, folder: str) -> Iterator[LabelledFace]:
    splits: dict[str, Split] = {}
    partition = _file(root, "list_eval_partition")
    for row in _rows(partition, ["partition"]) if partition else ():
        if (part := f"{row.numbers(1)[0]:g}") not in _SPLITS:
            raise row.error(f"the partition is 0, 1 or 2, not {row.fields[1]!r}")
        splits[row.fields[0]] = _SPLITS[part]
    for row in _rows(path, _COLUMNS):
        name, points = row.fields[0], as_points(row.numbers(1))
        if partition and name not in splits:
            raise row.error(f"{name} is not in list_eval_partition")
        if not np.isnan(points).all():
            split = splits.get(name, "train")
            yield LabelledFace(root, f"{folder}/{name}", points, split, origin=row.place)
