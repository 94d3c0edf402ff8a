"""What the formats of listed faces share: finding files, and their scheme, boxes and pictures."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torch_align.arrays import Array
from torch_align.formats.labels.labels import LabelledFace, Labels, Split
from torch_align.formats.labels.results import Record
from torch_align.formats.labels.tables import LabelError, column_key, open_text
from torch_align.geometry.schemes import BUILT_IN, SCHEMES, Scheme
from torch_align.geometry.sides import recognise_scheme

_MAX_SAMPLE = 1000


class ListedFace(NamedTuple):
    """A face as its file has it: a picture's name, (L, 2) points, a (4,) box, and the place.

    `names` are its points' own, in formats where each face may have other ones.
    """

    picture: str
    points: Array
    box: Array | None
    where: str
    split: Split = "train"
    names: tuple[str, ...] = ()
    labelled_by: str = ""


def split_named(subset: str) -> Split:
    """The part that a tool's name for a subset means, such as "Test", "valid" or "val2017"."""
    words = set(re.findall("[a-z]+", subset.lower()))
    if words & {"test", "testing", "testset"}:
        return "test"
    return "validation" if words & {"val", "valid", "validation"} else "train"


def joined(files: Iterable[tuple[Path, Iterable[ListedFace]]]) -> Iterator[ListedFace]:
    """The faces of an export's files, no two of which may label one picture."""
    owners: dict[str, Path] = {}
    for path, faces in files:
        for face in faces:
            if (other := owners.setdefault(face.picture, path)) != path:
                cause = f"{face.picture} is also labelled in {other}; name the file to use"
                raise LabelError(f"{face.where}: {cause}")
            yield face


def files_with(root: Path, suffix: str, pattern: str = "") -> list[Path]:
    """`root`, or the finished files in it, that have this suffix and this pattern near the top."""

    def matches(path: Path) -> bool:
        with open_text(path) as file:
            return bool(re.search(pattern, file.read(1 << 16), re.IGNORECASE))

    paths = [path for path in sorted(root.glob("[!.]*")) if ".partial" not in path.suffixes]
    paths = [root] if root.is_file() else paths
    return [p for p in paths if p.suffix.lower() == suffix and p.is_file() and matches(p)]


def parse_json(path: Path, text: str, hook: Callable[[Record], Record], line: int = 1) -> Any:
    """`hook` makes arrays of each face as it is parsed: lists would take 15 times the memory."""
    try:
        return json.loads(text, object_hook=hook)
    except json.JSONDecodeError as error:
        place = f"{path}, line {line + error.lineno - 1}"
        raise LabelError(f"{place}: is not JSON: {error.msg}") from None


@contextmanager
def naming_errors(where: str) -> Iterator[None]:
    """Report what JSON of the wrong structure raises as a fault of the labels at this place."""
    try:
        yield
    except LabelError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise LabelError(f"{where}: cannot be read: {cause}") from None


def to_labels(
    path: Path,
    listed: Iterable[ListedFace],
    names: Sequence[str],
    scheme: Scheme | None,
    bones: Iterable[Sequence[int]] = (),
) -> Labels:
    """The faces of a file that have any points, in the order of their scheme.

    Args:
        path: The file, or the folder of an export of several.
        listed: Its faces.
        names: Its names for the points, if it has any.
        scheme: The scheme that was asked for, if any.
        bones: The pairs of points, from 0, that it joins: the outlines of a scheme of its own.
    """
    faces = [face for face in listed if not np.isnan(face.points).all()]
    if not faces:
        raise LabelError(f"{path}: has no face in it")
    count = len(names or faces[0].points)
    if odd := next((face for face in faces if len(face.points) != count), None):
        raise LabelError(f"{odd.where}: has {len(odd.points)} points, where others have {count}")
    keys, choices = [column_key(name) for name in names], [scheme] if scheme else SCHEMES.values()
    named = next((s for s in choices if sorted(map(column_key, s.names)) == sorted(keys)), None)
    if named:
        places = {key: index for index, key in enumerate(keys)}
        order = np.array([places[column_key(name)] for name in named.names])
        for face in faces:
            face.points[:] = face.points[order]
    elif scheme and len(scheme) == len(keys) and scheme not in BUILT_IN.values():
        _check_order(path, keys, scheme)
    root = _pictures_folder(path, faces)
    scheme = scheme or named or _scheme_of(faces, names, path.absolute().stem, bones)
    return scheme, [
        LabelledFace(
            root, f.picture, f.points, f.split, box, origin=f.where, labelled_by=f.labelled_by
        )
        for f, box in zip(faces, _boxes(faces), strict=True)
    ]


def _check_order(path: Path, keys: list[str], scheme: Scheme) -> None:
    """Points of other names than the scheme's are taken in order, unless a name says otherwise."""
    if len({re.sub(r"\d+", "", key) for key in keys}) == 1:  # Numbers may start at 0 or at 1.
        return
    own = [column_key(name) for name in scheme.names]
    if any(key != name and key in own for key, name in zip(keys, own, strict=True)):
        lacking = next(name for name in scheme.names if column_key(name) not in keys)
        cause = f"has points of scheme {scheme.name!r} in another order, but none named {lacking!r}"
        raise LabelError(f"{path}: {cause}; name them as the scheme does")


def sample[Face](faces: list[Face]) -> list[Face]:
    """Enough faces for a median shape or box, from all over the file."""
    return faces[:: len(faces) // _MAX_SAMPLE + 1]


def _scheme_of(
    faces: list[ListedFace], names: Sequence[str], title: str, bones: Iterable[Sequence[int]]
) -> Scheme:
    guess = recognise_scheme(np.array([face.points for face in sample(faces)]))
    # Five named parts of an animal may well lie as a face's five points do.
    is_named = faces[0].names and not all(re.search(r"\d", name) for name in names)
    if guess in SCHEMES.values() and not is_named:
        return guess
    own = Scheme(title, list(names)) if names else guess
    outlines: list[list[int]] = []
    for start, end in bones:
        if not (0 <= start < len(own) and 0 <= end < len(own)):
            return own  # Numbered in some other way. Outlines are only drawn.
        if not outlines or outlines[-1][-1] != start:
            outlines.append([start])
        outlines[-1].append(end)
    return replace(own, outlines=outlines)


def _boxes(faces: list[ListedFace]) -> list[Array | None]:
    """A box for every face, or for none. A blank one is placed as the file's others are."""
    boxed = [face for face in faces if _has_box(face)]
    if 2 * len(boxed) < len(faces):
        return [None] * len(faces)
    shapes = np.array([face.points for face in sample(boxed)])
    corners = np.array([face.box for face in sample(boxed)]).reshape(-1, 2, 2)

    @cache
    def usual_corners(known: tuple[bool, ...]) -> Array:
        """(2, 2), in spreads of these points from their centre."""
        others = np.ma.masked_invalid(shapes[:, list(known)])
        spreads = np.ma.sqrt(others.var(1).sum(1))[:, None, None]
        usual = np.ma.median((corners - others.mean(1, keepdims=True)) / spreads, 0)
        return np.where(np.ma.getmaskarray(usual), [[-1, -1], [1, 1]], usual).astype(np.float32)

    def usual_box(points: Array) -> Array:
        points = points[known := np.isfinite(points[:, 0])]
        return (points.mean(0) + usual_corners(tuple(known)) * points.var(0).sum() ** 0.5).ravel()

    return [face.box if _has_box(face) else usual_box(face.points) for face in faces]


def _has_box(face: ListedFace) -> bool:
    x0, y0, x1, y1 = box = [0, 0, 0, 0] if face.box is None else face.box.tolist()
    if any(box) and (x0 >= x1 or y0 >= y1):
        raise LabelError(
            f"{face.where}: the box ({x0:g}, {y0:g}, {x1:g}, {y1:g}) is inside out or empty"
        )
    return 0 < x1 - x0 < np.inf and 0 < y1 - y0 < np.inf


def _pictures_folder(path: Path, faces: list[ListedFace]) -> Path:
    """The folder that the names start from: the file's own, unless the pictures are not there."""
    folder = path.absolute() if path.is_dir() else path.absolute().parent
    for face in faces[:20]:
        if (folder / face.picture).is_file():
            return folder
        places = (folder / "images", folder / "images/default", Path.cwd(), *folder.parents)
        found = {(p / face.picture).resolve(): p for p in places if (p / face.picture).is_file()}
        if len(found) > 1:
            one, other, *_ = found
            cause = f"{face.picture} may be {one} or {other}; put this file where the names start"
            raise LabelError(f"{face.where}: {cause}")
        if found:
            return next(iter(found.values()))
    return folder
