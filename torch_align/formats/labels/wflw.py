"""WFLW's lists: 98 points, a box, six attributes and a picture."""

from pathlib import Path

import numpy as np

from torch_align.files import find_path
from torch_align.formats.labels.labels import LabelledFace, Labels, Split, as_points, picture_name
from torch_align.formats.labels.tables import read_words
from torch_align.geometry.schemes import WFLW98, Scheme

_LISTS = "list_98pt_rect_attr_train_test"
_FOLDERS = (".", _LISTS, "WFLW_annotations", f"WFLW_annotations/{_LISTS}")
_SPLITS: tuple[Split, ...] = ("train", "test")


def _list(root: Path, split: Split) -> Path | None:
    return find_path(root, *(f"{folder}/list_98pt_rect_attr_{split}.txt" for folder in _FOLDERS))


def find(root: Path) -> list[Path]:
    return [root] if any(_list(root, split) for split in _SPLITS) else []


def read(root: Path, scheme: Scheme | None) -> Labels:
    faces, count, pictures = [], 2 * len(WFLW98), find_path(root, "WFLW_images") or root
    for split in _SPLITS:
        for row in read_words(path) if (path := _list(root, split)) else ():
            if len(row.fields) <= count + 10:
                layout = "98 points, a box, 6 attributes and a name"
                raise row.error(f"has {len(row.fields)} fields, not {layout}")
            numbers, name = row.numbers(0, count + 10), " ".join(row.fields[count + 10 :])
            points, box = as_points(numbers[:count]), np.array(numbers[count:-6], np.float32)
            face = LabelledFace(pictures, picture_name(name), points, split, box, origin=row.place)
            faces.append(face)
    return WFLW98, faces
