"""The JSON and JSON Lines that `torch-align predict` writes: a record for each picture."""

import json
import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from torch_align.formats.labels.labels import Labels, as_points, picture_name
from torch_align.formats.labels.records import (
    ListedFace,
    files_with,
    naming_errors,
    parse_json,
    to_labels,
)
from torch_align.formats.labels.results import EncodedRecord, Record, TextWriter
from torch_align.formats.labels.tables import open_text, read_lines
from torch_align.geometry.schemes import Scheme

_PATTERN = r'"(faces"\s*:\s*\[|error"\s*:\s*")'


def find(root: Path) -> list[Path]:
    return files_with(root, ".json", _PATTERN)


def find_lines(root: Path) -> list[Path]:
    return files_with(root, ".jsonl", _PATTERN)


def read(path: Path, scheme: Scheme | None) -> Labels:
    with open_text(path) as file, naming_errors(str(path)):
        return to_labels(
            path, _faces(parse_json(path, file.read(), _packed), f"{path}"), (), scheme
        )


def read_by_line(path: Path, scheme: Scheme | None) -> Labels:
    faces: list[ListedFace] = []
    for number, text in read_lines(path):
        with naming_errors(where := f"{path}, line {number}"):
            faces += _faces(parse_json(path, text, _packed, number), where)
    return to_labels(path, faces, (), scheme)


def _packed(entry: Record) -> Record:
    with suppress(KeyError, TypeError, ValueError):  # `_faces` knows which record to blame.
        return {"points": np.array(entry["points"], np.float32), "box": entry.get("box")}
    return entry


def _faces(content: Record | list[Record], where: str) -> Iterator[ListedFace]:
    records = content if isinstance(content, list) else [content]
    for number, record in enumerate(records, 1):
        with naming_errors(place := f"{where}, record {number}" if len(records) > 1 else where):
            if "video" in record:
                raise ValueError("it is of a video's frame; only pictures can be trained on")
            for face in () if "error" in record else record["faces"]:
                points, box = face.pop("points"), face.get("box")
                if isinstance(points, list):
                    points = [(None, None) if point is None else point for point in points]
                name = picture_name(posixpath.join(record.get("from", ""), record["image"]))
                box = np.array(box, np.float32).reshape(4) if box else None
                model = str(record.get("model_labelled") or "")
                yield ListedFace(name, as_points(points), box, place, labelled_by=model)


class JsonLinesWriter(TextWriter):
    """A line for each record. `from` is the way to where a picture's name starts."""

    @cached_property
    def _way_here(self) -> str:
        return Path(os.path.relpath(Path.cwd(), self.folder.resolve())).as_posix()

    def entries(self, record: Record) -> list[str]:
        text = record.json if isinstance(record, EncodedRecord) else json.dumps(record)
        if self._way_here != "." and "image" in record and not Path(record["image"]).is_absolute():
            text = f'{text[:-1]}, "from": {json.dumps(self._way_here)}}}'
        return [text + "\n"]


class JsonWriter(JsonLinesWriter):
    """A list of the records."""

    separator = ",\n"

    def opening(self) -> str:
        return "[\n"

    def entries(self, record: Record) -> list[str]:
        return [line.rstrip() for line in super().entries(record)]

    def ending(self) -> str:
        return "\n]\n"
