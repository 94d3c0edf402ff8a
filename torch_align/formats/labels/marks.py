"""Faces out of the named points and the boxes that people draw on a picture, one by one."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from torch_align.arrays import Array
from torch_align.files import fold_name
from torch_align.formats.labels.labels import Labels, as_points
from torch_align.formats.labels.records import ListedFace, to_labels
from torch_align.formats.labels.tables import LabelError, column_key
from torch_align.geometry.schemes import MAX_POINTS, Scheme


class Mark(NamedTuple):
    """A point's x and y, or a box's corners, and the group that it was put in, or ""."""

    name: str
    values: Sequence[float]
    group: str = ""


def grouped(points: list[Mark], boxes: list[Mark]) -> Iterator[list[Mark]]:
    """The points of each object. Where loose ones repeat a name, their boxes tell them apart."""
    if not _repeated(points) and len({point.group for point in points} - {""}) < 2:
        return iter([points])  # One object, even if some of its points were left out of its group.
    groups: dict[str | int, list[Mark]] = defaultdict(list)
    repeated = _repeated([point for point in points if not point.group])
    for point in points:
        if point.group or not repeated:
            groups[point.group].append(point)
            continue
        around = [i for i, box in enumerate(boxes) if _holds(box, np.array([point.values]))]
        if len(around) != 1:
            raise _ambiguous(repeated)
        groups[boxes[around[0]].group or around[0]].append(point)
    return iter(groups.values())


def face_of(picture: str, marks: list[Mark], boxes: list[Mark], where: str) -> ListedFace:
    """One object, with its group's box, or else the only one around most of its points."""
    if repeated := _repeated(marks):
        raise _ambiguous(repeated)
    points = as_points([mark.values for mark in marks])
    own = [box for box in boxes if box.group and box.group == marks[0].group]
    own = own or [box for box in boxes if _holds(box, points)]
    corners = np.array(own[0].values, np.float32) if len(own) == 1 else None
    return ListedFace(picture, points, corners, where, names=tuple(mark.name for mark in marks))


def _repeated(points: list[Mark]) -> str | None:
    return next((name for name, n in Counter(p.name for p in points).items() if n > 1), None)


def _ambiguous(name: str) -> ValueError:
    advice = "group each object's points, or draw a box around them and no others"
    return ValueError(f"several points are named {name!r}; {advice}")


def _holds(box: Mark, points: Array) -> bool:
    inside = ((box.values[:2] <= points) & (points <= box.values[2:])).all(1)
    return bool(2 * inside.sum() > np.isfinite(points[:, 0]).sum())


def matched_by_name(
    path: Path,
    listed: Iterable[ListedFace],
    declared: Sequence[str],
    scheme: Scheme | None,
    bones: Iterable[Sequence[str]] = (),
) -> Labels:
    """As `to_labels`, for faces that each name their points, and may lack some.

    Args:
        path: The file, or the folder of an export of several.
        listed: Its faces.
        declared: The names in the file's order, if it has one. Others follow, sorted.
        scheme: The scheme that was asked for, if any.
        bones: The pairs of names that the file joins.
    """
    faces = list(listed)
    others = {name for face in faces for name in face.names}.difference(declared)
    names = [*declared, *sorted(others, key=lambda name: (_padded(name), name))]
    if len(names) > MAX_POINTS:
        raise LabelError(f"{path}: has over {MAX_POINTS:,} names of points")
    spellings: dict[str, str] = {}
    for name in names:
        if (other := spellings.setdefault(column_key(fold_name(name.strip())), name)) != name:
            raise LabelError(f"{path}: has the points {other!r} and {name!r}; spell them alike")
    if scheme is not None:
        keys, known = set(map(column_key, names)), set(map(column_key, scheme.names))
        if keys <= known:
            names += [name for name in scheme.names if column_key(name) not in keys]
        elif odd := [n for n in names if column_key(n) not in known and _padded(n) == n]:
            raise LabelError(f"{path}: scheme {scheme.name!r} has no point {odd[0]!r}")
    places = {name: index for index, name in enumerate(names)}
    for index, face in enumerate(faces):
        points = np.full((len(names), 2), np.nan, np.float32)
        points[[places[name] for name in face.names]] = face.points
        faces[index] = face._replace(points=points)
    pairs = ([places.get(end, -1) for end in bone] for bone in bones)
    return to_labels(path, faces, names, scheme, pairs)


def _padded(name: str) -> str:
    """So that p2 comes before p10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
