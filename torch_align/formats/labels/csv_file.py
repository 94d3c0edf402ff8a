"""The CSV that `torch-align predict` writes: a row for each face."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from torch_align.files import relative_name
from torch_align.formats.labels.labels import Labels, as_points, picture_name
from torch_align.formats.labels.records import ListedFace, files_with, to_labels
from torch_align.formats.labels.results import Record, TextWriter
from torch_align.formats.labels.tables import LabelError, Row, column_key, read_columns, read_csv
from torch_align.geometry.schemes import Scheme

_BOX_COLUMNS = ["box_x0", "box_y0", "box_x1", "box_y1"]
_POINT_FIELDS = ("occlusion", "uncertainty")
_OPENNESS = ["left_eye_openness", "right_eye_openness", "mouth_openness"]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", " ")


def find(root: Path) -> list[Path]:
    return files_with(root, ".csv", r"(?m)^(?=.*\bimage\b).*[_ ]x\b")


def read(path: Path, scheme: Scheme | None) -> Labels:
    header = next(read_csv(path, ["image", "_x"]), Row(path, 1, [])).fields
    keys = [column_key(field) for field in header]
    names = [field[:-2] for field in header if column_key(field).endswith("_x")]
    if not names or "image" not in keys or len(set(keys) - {""}) != len(keys) - keys.count(""):
        wanted = "image and every point's NAME_x and NAME_y"
        raise LabelError(f"{path}: a header must name, once each, {wanted}")
    xs, ys = ({key[:-2] for key in keys if key.endswith(axis)} for axis in ("_x", "_y"))
    if lone := sorted(xs ^ ys):
        raise LabelError(f"{path}: has only one of the columns {lone[0]}_x and {lone[0]}_y")
    if "frame" in keys:
        raise LabelError(f"{path}: is of a video's frames; only pictures can be trained on")
    box = _BOX_COLUMNS if set(_BOX_COLUMNS) <= set(keys) else []
    columns = ["image", *box, *(f"{column_key(name)}_{axis}" for name in names for axis in "xy")]
    after = keys[keys.index(columns[-1]) + 1 :]
    after = [key for key in after if key == "confidence" or key.endswith(_POINT_FIELDS)]
    more = [*after[:2], after[-1]] if len(after) > 2 and after[0] == "confidence" else []
    if more and set(_OPENNESS) <= set(keys):
        more += _OPENNESS[::2]
    rows = read_columns(path, columns, more)
    faces = _faces((_unshifted(row, len(more)) for row in rows) if more else rows, len(box))
    return to_labels(path, faces, [name.removeprefix("'") for name in names], scheme)


def _unshifted(row: Row, count: int) -> Row:
    """A row less its last cells: the confidence, and the first and last of each run after it.

    Those show a cell too many or too few among the points, even where the row's length does not.
    """
    x, y, confidence, *ends = row.numbers(-2 - count)
    runs = zip(ends[::2], ends[1::2], strict=True)
    has_gap = math.isnan(confidence) or any(math.isnan(b) and not math.isnan(a) for a, b in runs)
    if abs(confidence) > 1 or (has_gap and (0 < x <= 1 or 0 < y <= 1)):
        cause = "its cells are not under their columns, for its confidence is out of place"
        raise row.error(f"{cause}; blank a point's cells rather than delete them")
    return row._replace(fields=row.fields[:-count])


def _faces(rows: Iterable[Row], box_length: int) -> Iterator[ListedFace]:
    for row in rows:
        numbers = row.numbers(1)
        box = np.array(numbers[:box_length], np.float32) if box_length else None
        points = as_points(numbers[box_length:])
        yield ListedFace(picture_name(row.fields[0]), points, box, row.place)


def csv_line(*cells: object) -> str:
    """One row, quoted where it must be."""
    csv.writer(text := io.StringIO(), lineterminator="\n").writerow(cells)
    return text.getvalue()


def as_text(name: str) -> str:
    """The same path, spelt so that a spreadsheet does not take it for a formula."""
    return f"./{name}" if name.startswith(_FORMULA_STARTS) else name


def byte_order_mark(texts: Iterable[str]) -> str:
    """Excel needs the mark to read UTF-8. Other programs trip on it, so ASCII goes without."""
    return "" if all(text.isascii() for text in texts) else "\ufeff"


class CsvWriter(TextWriter):
    """Pictures are named from the file's own folder."""

    @classmethod
    def check_name(cls, picture: Path) -> None:
        if re.search("[\\n\\r\\ud800-\\udfff]", str(picture)):
            raise ValueError("its name is not one line of UTF-8, as a CSV file needs; use JSON")

    def _name(self, path: Path) -> str:
        is_moved = not path.is_absolute() and self.folder.resolve() != Path.cwd()
        return as_text(relative_name(path, self.folder) if is_moved else str(path))

    def opening(self) -> str:
        names = [f"'{n}" if n.startswith(_FORMULA_STARTS) else n for n in self.scheme.names]
        which = ["frame", "id"] if self.tracking else ["face"]
        facts = ["image", *which, "score", *_BOX_COLUMNS, "yaw", "pitch", "roll", "hidden"]
        # Naming a file is slow, and one speaks for all in its folder.
        paths = {p.parent if p.name.isascii() else None: p for p in self.names}.values()
        mark = byte_order_mark([*names, *map(self._name, paths)]) if self.output else ""
        points = (f"{name}_{axis}" for name in names for axis in "xy")
        judged = (f"{name}_{field}" for field in _POINT_FIELDS for name in names)
        last = _OPENNESS + ["time"] * self.tracking
        return mark + csv_line(*facts, *points, "confidence", *judged, *last)

    def entries(self, record: Record) -> list[str]:
        name, lines = self._name(Path(record.get("image") or record["video"])), []
        for number, face in enumerate(record.get("faces", ())):
            which = [record.get("frame", 0)] * self.tracking + [face.get("id", number)]
            facts = [face["score"], *face["box"], *face.get("pose", [""] * 3)]
            points = (value for point in face["points"] for value in point)
            hidden = " ".join(map(str, face["hidden"]))
            judged = (v for key in _POINT_FIELDS for v in face.get(key, [""] * len(self.scheme)))
            last = [*face.get("eye_openness", [""] * 2), face.get("mouth_openness", "")]
            last += [record.get("time", "")] * self.tracking
            cells = *facts, hidden, *points, face["confidence"], *judged, *last
            lines.append(csv_line(name, *which, *cells))
        return lines
