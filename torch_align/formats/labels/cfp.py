"""The profiles of CFP: a file of 30 points for each, which become part of the 68."""

import re
from pathlib import Path

import numpy as np

from torch_align.files import find_files, find_path
from torch_align.formats.labels.labels import LabelledFace, Labels, Split, as_points
from torch_align.formats.labels.tables import LabelError, read_csv
from torch_align.geometry.schemes import IBUG68, Scheme

# Their places among the 68, for a face that looks to the picture's right.
_POINTS = [*range(9), 17, 19, 21, 36, 37, 38, 39, 41, 40, 27, 28, 29, 30, 33, 32, 31]
_POINTS += [48, 51, 62, 57, 66]
_BY_THE_EAR, _NOSE = slice(0, 3), slice(18, 25)
_LAST_TRAINING_PERSON = 400
_NAME = re.compile(r"/\d+/profile/[^/]+\.txt$", re.IGNORECASE)


def _files(root: Path) -> list[Path]:
    files = find_files(folder) if (folder := find_path(root, "Fiducials")) else ()
    return [path for path in files if _NAME.search(path.as_posix())]


def find(root: Path) -> list[Path]:
    return [root] if _files(root) else []


def read(root: Path, scheme: Scheme | None) -> Labels:
    return IBUG68, [_face(root, path) for path in _files(root)]


def _face(root: Path, path: Path) -> LabelledFace:
    rows = list(read_csv(path))
    if odd := next((row for row in rows if len(row.fields) < 2 or any(row.fields[2:])), None):
        raise odd.error("a point is two numbers, 'x,y'")
    listed = as_points([row.numbers(0, 2) for row in rows])
    if len(rows) != len(_POINTS):
        raise LabelError(f"{path}: has {len(rows)} points where {len(_POINTS)} are expected")
    ear, nose = (np.ma.masked_invalid(listed[part, 0]).mean() for part in (_BY_THE_EAR, _NOSE))
    looks_right = nose > ear
    places = _POINTS if looks_right else np.array(IBUG68.mirror)[_POINTS]
    points, lines = np.full((len(IBUG68), 2), np.nan, np.float32), np.ones(len(IBUG68), int)
    points[places], lines[places] = listed, [row.line for row in rows]
    person = path.parent.parent.name
    split: Split = "train" if int(person) <= _LAST_TRAINING_PERSON else "test"
    name = f"Images/{person}/profile/{path.stem}.jpg"
    name = (find_path(root, name) or root / name).relative_to(root).as_posix()
    return LabelledFace(root, name, points, split, origin=str(path), lines=lines.tolist())
