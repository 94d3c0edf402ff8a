"""MTFL's lists: a picture, five xs and five ys, which are 1-based, and four attributes."""

from pathlib import Path

import numpy as np

from torch_align.files import find_path
from torch_align.formats.labels.labels import LabelledFace, Labels, Split, as_points, picture_name
from torch_align.formats.labels.tables import read_words
from torch_align.geometry.schemes import FIVE, Scheme
from torch_align.images.decoding import IMAGE_SUFFIXES

_LISTS: dict[str, Split] = {"training.txt": "train", "testing.txt": "test"}


def find(root: Path) -> list[Path]:
    return [root] if find_path(root, *_LISTS) else []


def read(root: Path, scheme: Scheme | None) -> Labels:
    faces = []
    for file, split in _LISTS.items():
        for row in read_words(path) if (path := find_path(root, file)) else ():
            # The path may have spaces in it.
            ends = [field.lower().endswith(IMAGE_SUFFIXES) for field in row.fields]
            words = ends.index(True) + 1 if any(ends) else 1
            values = row.numbers(words)
            if len(values) not in (10, 14):
                layout = "x1..x5 y1..y5 and optionally 4 attributes"
                raise row.error(f"has {len(values)} numbers after the path; expected {layout}")
            name = picture_name(" ".join(row.fields[:words]))
            points = as_points(np.column_stack((values[:5], values[5:10]))) - 1
            faces.append(LabelledFace(root, name, points, split, origin=row.place))
    return FIVE, faces
