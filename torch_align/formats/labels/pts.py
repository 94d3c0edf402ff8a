"""Data sets in 300-W's layout: a .pts file for each face."""

from collections import Counter
from pathlib import Path

import numpy as np

from torch_align.arrays import Array
from torch_align.files import find_files
from torch_align.formats.labels.dlib_layout import check_no_rival
from torch_align.formats.labels.labels import LabelledFace, Split, picture_name
from torch_align.formats.labels.results import PTS_INDEX
from torch_align.formats.labels.tables import LabelError, Row, read_columns, read_lines
from torch_align.geometry.schemes import SCHEMES, Scheme
from torch_align.images.picture import IMAGE_SUFFIXES

TEST_FOLDERS = {"test", "testset", "ibug", "01_indoor", "02_outdoor"}


def read_pts(path: Path) -> Array:
    return _points_and_lines(path, signs_mark=True)[0]


def _points_and_lines(path: Path, signs_mark: bool) -> tuple[Array, list[int]]:
    """The (L, 2) 0-based points of a .pts file, whose own are 1-based, and their lines.

    A line of "-1 -1" or "nan nan" has no label. With `signs_mark`, a line with both signs flipped
    is a point behind something, as MERL-RAV writes it.
    """
    points, lines, declared = [], [], None
    for number, line in read_lines(path):
        key, colon, value = line.partition(":")
        if colon and key.strip().lower() == "n_points":
            declared = Row(path, number, [value]).numbers()[0]
        elif not colon and (fields := line.strip().strip("{}").split()):
            row = Row(path, number, fields)
            if len(fields) != 2:
                raise row.error(f"a point is two numbers, 'x y', not {line[:60]!r}")
            points.append(row.numbers())
            lines.append(number)
    if declared is not None and declared != len(points):
        raise LabelError(f"{path}: says n_points: {declared:g}, but has {len(points)} points")
    array = np.array(points, np.float32).reshape(-1, 2)
    array[(array == -1).all(1) | np.isnan(array).any(1)] = np.nan
    # Where one coordinate alone is negative, points really are outside the picture.
    if signs_mark and not ((array < 0).sum(1) == 1).any():
        array = np.abs(array)
    return array - 1, lines


def _indexed_pictures(files: list[Path]) -> dict[Path, Path]:
    """The picture of each .pts file that `torch-align predict` has listed."""
    listed = {}
    for index in (file for file in files if file.name == PTS_INDEX):
        header = next(read_lines(index), (0, ""))[1]
        for row in read_columns(index, ["points", "image"]) if "points" in header else ():
            label, picture = (index.parent / picture_name(name) for name in row.fields)
            listed[label] = picture
    return listed


def read_pts_folder(root: Path, scheme: Scheme | None) -> tuple[Scheme, list[LabelledFace]] | None:
    """The faces of the .pts files under a folder, or None if it has none."""
    labelled: dict[Path, LabelledFace] = {}
    files = list(find_files(root))
    pictures: dict[Path, list[Path]] = {}
    listed = _indexed_pictures(files)
    for file in files:
        if file.suffix.lower() in IMAGE_SUFFIXES:
            pictures.setdefault(file.with_suffix(""), []).append(file)
    for label in (file for file in files if file.suffix.lower() == ".pts"):
        beside = [listed[label]] if label in listed else pictures.get(label.with_suffix(""), [])
        if len(beside) != 1:
            raise LabelError(f"{label}: needs one picture of its name, but has {len(beside)}")
        name = beside[0].relative_to(root)
        is_test = TEST_FOLDERS.intersection(
            part.lower() for part in label.relative_to(root).parts[:-1]
        )
        split: Split = "test" if is_test else "train"
        points, lines = _points_and_lines(label, signs_mark=label not in listed)
        labelled[label] = LabelledFace(
            root, name.as_posix(), points, split, origin=str(label), lines=lines
        )
    if not labelled:
        return None
    check_no_rival(root, {face.name for face in labelled.values()})

    if scheme is None:
        counts = Counter(len(face.points) for face in labelled.values())
        known = [each for each in SCHEMES.values() if counts[len(each)]]
        scheme = max(known, key=lambda each: counts[len(each)], default=None)
    for label, face in labelled.items():
        if scheme is None or len(face.points) != len(scheme):
            wanted = " or ".join(str(len(s)) for s in ([scheme] if scheme else SCHEMES.values()))
            hint = "" if scheme else "; other counts need a `scheme`"
            raise LabelError(
                f"{label}: has {len(face.points)} points where {wanted} are expected{hint}"
            )
    assert scheme is not None
    return scheme, list(labelled.values())
