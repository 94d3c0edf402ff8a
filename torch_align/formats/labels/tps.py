"""TPS, as tpsDig and geomorph write it. Coordinates are pixels from the bottom left.

SCALE turns them into lengths, and so is not applied.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, islice, pairwise
from pathlib import Path

import numpy as np

from torch_align.formats.labels.labels import Labels, as_points
from torch_align.formats.labels.pictures import PictureFinder
from torch_align.formats.labels.records import ListedFace, files_with, to_labels
from torch_align.formats.labels.tables import LabelError, Row, read_lines
from torch_align.geometry.schemes import Scheme
from torch_align.images.decoding import stored_to_upright, upright_size

# Lengths, taken for pixels, stay within about this share of the picture from its origin.
_CORNER = 0.1

_log = logging.getLogger(__name__)


@dataclass
class _Specimen:
    start: Row
    landmarks: list[list[float]]
    curves: list[list[list[float]]] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)


def find(root: Path) -> list[Path]:
    return files_with(root, ".tps")


def read(path: Path, scheme: Scheme | None) -> Labels:
    specimens = [each for each in _specimens(path) if np.any(each.landmarks) or each.curves]
    lengths = {tuple(map(len, each.curves)) for each in specimens}
    if len(lengths) > 1:
        _log.warning("%s: its curves are left out, as their numbers of points differ", path)
    curves = lengths.pop() if len(lengths) == 1 else ()
    pictures = PictureFinder(path)
    found = [_face(each, len(curves), pictures) for each in specimens]
    if found and all(is_in_corner for _, is_in_corner in found):
        cause = "its points are all in the corner of their pictures"
        raise LabelError(f"{path}: {cause}: they must be pixels, neither scaled nor aligned")
    ends = accumulate(curves, initial=len(specimens[0].landmarks) if specimens else 0)
    bones = [bone for run in pairwise(ends) for bone in pairwise(range(*run))]
    return to_labels(path, (face for face, _ in found), (), scheme, bones)


def _specimens(path: Path) -> list[_Specimen]:
    specimens: list[_Specimen] = []
    rows = (Row(path, number, line.split("=", 1)) for number, line in read_lines(path))
    last_key = ""
    for row in rows:
        key, value = row.fields[0].strip().upper(), row.fields[-1].strip()
        if key == "LM3":
            raise row.error("has points in 3D; only a picture's can be trained on")
        if key == "LM":
            specimens.append(_Specimen(row, list(_coordinates(row, rows))))
        elif not specimens:
            continue
        elif len(row.fields) == 1:
            if last_key in ("LM", "POINTS"):
                raise row.error(f"is a point more than {last_key}= counts")
            continue
        elif key == "POINTS":
            run, facts = list(_coordinates(row, rows)), specimens[-1].facts
            if [k for k in facts if k in ("CURVES", "OUTLINES")][-1:] == ["CURVES"]:
                specimens[-1].curves.append(run)
        elif specimens[-1].facts.setdefault(key, value) != value and key == "IMAGE":
            raise row.error("is a second IMAGE= for one LM=")
        last_key = key
    return specimens


def _coordinates(start: Row, rows: Iterator[Row]) -> Iterator[list[float]]:
    count = start.fields[-1].strip()
    if not count.isdecimal() or len(count) > 9:
        raise start.error(f"{count!r} is not a count of points")
    listed = list(islice(rows, int(count)))
    if len(listed) < int(count) or any(len(row.fields) > 1 for row in listed):
        raise start.error(f"is followed by fewer than its {count} points")
    for row in listed:
        if len(words := row.fields[0].split()) != 2:
            raise row.error("a point is two numbers with a space between them")
        yield row._replace(fields=words).numbers()


def _face(specimen: _Specimen, curves: int, pictures: PictureFinder) -> tuple[ListedFace, bool]:
    """The face, and whether it is in its picture's corner."""
    start, name = specimen.start, specimen.facts.get("IMAGE") or specimen.facts.get("ID")
    if not name:
        raise start.error("has no IMAGE= line to name its picture")
    picture = pictures.find(start.place, name.strip('"'))
    if not (path := pictures.folder / picture).is_file():
        raise start.error(f"there is no picture {name}, whose height is needed to read the points")
    if not np.array_equal(stored_to_upright(path), np.eye(2, 3)):
        cause = "has an EXIF rotation, and TPS does not say if the points follow it"
        raise start.error(f"{picture} {cause}; save it as it looked when labelled, without the tag")
    points = as_points(specimen.landmarks + [p for run in specimen.curves[:curves] for p in run])
    points[(points < 0).all(1)] = np.nan
    size = np.array(upright_size(path))
    is_in_corner = len(points) > 0 and not (points > _CORNER * size).any()
    points[:, 1] = size[1] - points[:, 1]
    return ListedFace(picture, points, None, start.place), is_in_corner
