"""A plain CSV of numbered points: id,X1,Y1,X2,Y2 and so on."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from torch_align.formats.labels.labels import Labels, as_points
from torch_align.formats.labels.pictures import PictureFinder
from torch_align.formats.labels.records import ListedFace, files_with, to_labels
from torch_align.formats.labels.tables import (
    LabelError,
    Row,
    column_key,
    read_columns,
    read_csv,
    read_lines,
)
from torch_align.geometry.schemes import Scheme

_TITLE = r'(?im)(?:^|(?<=[,;\t]))[ "]*({}[_. ]?{})[ "]*(?=[,;\t]|$)'
_PICTURE_TITLES = ("image|img|file|path|picture|photo", "^id$", "name|specimen|id$")


def find(root: Path) -> list[Path]:
    """With fewer points, it may be a file of boxes."""
    return files_with(root, ".csv", _TITLE.format("x", r"0*(?:[3-9]|[1-9]\d+)"))


def read(path: Path, scheme: Scheme | None) -> Labels:
    lines = (re.findall(_TITLE.format("[xyz]", r"\d+"), line) for _, line in read_lines(path))
    titles = [column_key(title) for title in next(filter(None, lines), ())]
    columns = {(int(title[1:].lstrip("_.")), title[0]): title for title in titles}
    if any(axis == "z" for _, axis in columns):
        raise LabelError(f"{path}: has Z columns; only a picture's X and Y can be trained on")
    if not titles or len(titles) != len(columns) or len(columns) != 2 * len(dict(columns.keys())):
        raise LabelError(f"{path}: a header must name, once each, X1, Y1, X2, Y2 and so on")
    header = next(read_csv(path, titles))
    others = [key for key in map(column_key, header.fields) if key not in titles]
    if not others:
        raise header.error("needs a column, such as id, with the names of the pictures")
    likely = (key for title in _PICTURE_TITLES for key in others if re.search(title, key))
    rows = read_columns(path, [next(likely, others[0]), *(columns[key] for key in sorted(columns))])
    return to_labels(path, _faces(rows, PictureFinder(path)), (), scheme)


def _faces(rows: Iterable[Row], pictures: PictureFinder) -> Iterator[ListedFace]:
    for row in rows:
        points = as_points(row.numbers(1))
        points[(points == -1).all(1)] = np.nan
        if not np.isnan(points).all():
            yield ListedFace(pictures.find(row.place, row.fields[0]), points, None, row.place)
