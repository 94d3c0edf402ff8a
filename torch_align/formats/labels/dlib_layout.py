"""Data sets in dlib's layout: pictures that one or two imglab XML files label."""

from pathlib import Path

import numpy as np

from torch_align.arrays import Array
from torch_align.formats.labels.imglab import Box, read_imglab
from torch_align.formats.labels.labels import LabelledFace, Split, picture_name
from torch_align.formats.labels.tables import LabelError
from torch_align.geometry.schemes import IBUG68, MOST_POINTS, SCHEMES, Scheme, guess_scheme


def label_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.[xX][mM][lL]"))


def check_no_rival(folder: Path, names: set[str]) -> None:
    """Refuse a folder whose XML labels pictures that its .pts files, of these names, do not."""
    for path in label_files(folder):
        try:
            boxes = read_imglab(path)
        except ValueError:  # It is some other XML.
            continue
        if any(picture_name(box.picture) not in names for box in boxes):
            raise LabelError(
                f"{folder}: has both .pts files and {path.name}; name that file, or move it"
            )


def read_dlib_layout(root: Path, scheme: Scheme | None) -> tuple[Scheme, list[LabelledFace]]:
    """The faces of an XML file, or of those in a folder, with their own boxes."""
    folder, paths = (root, label_files(root)) if root.is_dir() else (root.parent, [root])
    try:
        files = {path: held for path in paths if (held := read_imglab(path))}
    except ValueError as error:
        raise LabelError(str(error)) from None
    if not files:
        raise LabelError(f"{paths[0]}: has no box with <part> points in it")
    splits: dict[Path, Split] = dict.fromkeys(files, "train")
    if len(files) > 1:
        named = [[p for p in files if word in p.stem.lower()] for word in ("train", "test")]
        if [len(each) for each in named] != [1, 1] or named[0] == named[1]:
            listed = ", ".join(path.name for path in files)
            raise LabelError(f"{root}: has several label files ({listed}); name the one to use")
        splits = {named[0][0]: "train", named[1][0]: "test"}

    boxes = [(path, box) for path in splits for box in files[path]]
    spellings = {name for _, box in boxes for name in box.parts}
    if len(spellings) > MOST_POINTS:
        raise LabelError(
            f"{root}: has over {MOST_POINTS:,} names of parts; each box's are the same"
        )
    if all(name.isdecimal() for name in spellings):
        scheme, places = _by_number(boxes, spellings, scheme)
    else:
        alike = [each for each in SCHEMES.values() if spellings <= set(each.names)]
        scheme = scheme or min(alike, key=len, default=Scheme(root.stem, sorted(spellings)))
        # A model from dlib's file has only numbers, for the names in this order.
        names = sorted(spellings) if _is_dlibs(scheme, len(spellings)) else scheme.names
        places = {name: index for index, name in enumerate(names)}
    faces = []
    for path, box in boxes:
        if odd := [name for name in box.parts if places.get(name, len(scheme)) >= len(scheme)]:
            cause = f"scheme {scheme.name!r}, of {len(scheme)} points, has no part {odd[0]!r}"
            raise LabelError(f"{path}, line {box.line}: {cause}")
        points = _points(box, places, len(scheme))
        name, origin = picture_name(box.picture), f"{path}, line {box.line}"
        faces.append(LabelledFace(folder, name, points, splits[path], box.corners, origin=origin))
    return scheme, faces


def _by_number(
    boxes: list[tuple[Path, Box]], spellings: set[str], scheme: Scheme | None
) -> tuple[Scheme, dict[str, int]]:
    """The scheme, and each name's index in it: its number's rank, or else the number itself."""
    path, numbers = boxes[0][0], sorted({int(name) for name in spellings})
    if scheme is None and numbers[-1] < len(IBUG68) and numbers[-1] > len(numbers):
        scheme = IBUG68  # Some of the 68, such as the eyes.
    if scheme is not None and len(scheme) != len(numbers):
        return scheme, {name: int(name) for name in spellings}
    ranks = {number: rank for rank, number in enumerate(numbers)}
    places = {name: ranks[int(name)] for name in spellings}
    shapes = [
        (_points(b, places, len(numbers)) - b.corners[:2]) / np.ptp(b.corners.reshape(2, 2), 0)
        for _, b in boxes
    ]
    guess = guess_scheme(np.nanmedian(shapes, 0))
    if scheme in SCHEMES.values() and scheme != guess:
        cause = "are not in the order of the built-in scheme of their count"
        raise LabelError(f"{path}: its parts {cause}; give them a scheme of their own")
    if (
        scheme
        and _is_dlibs(scheme, len(numbers))
        and sorted(spellings) != sorted(spellings, key=int)
    ):
        cause = "dlib's trainer puts part 10 before part 2, so the model's order is unknown"
        raise LabelError(f"{path}: {cause}; pad the numbers with zeros, as in 02")
    return scheme or guess, places


def _is_dlibs(scheme: Scheme, count: int) -> bool:
    return scheme.name == f"dlib{count}"


def _points(box: Box, places: dict[str, int], count: int) -> Array:
    points = np.full((count, 2), np.nan, np.float32)
    for name, point in box.parts.items():
        points[places[name]] = point
    return points
