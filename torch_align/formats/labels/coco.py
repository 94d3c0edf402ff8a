"""COCO keypoints."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np

from torch_align.arrays import Array
from torch_align.files import relative_name
from torch_align.formats.labels.labels import Labels, as_points, picture_name
from torch_align.formats.labels.records import (
    ListedFace,
    files_with,
    naming_errors,
    parse_json,
    to_labels,
)
from torch_align.formats.labels.results import Record, TextWriter
from torch_align.formats.labels.tables import open_text
from torch_align.geometry.schemes import Scheme


def find(root: Path) -> list[Path]:
    return files_with(root, ".json", r'"(keypoints|file_name)"\s*:')


def read(path: Path, scheme: Scheme | None) -> Labels:
    with open_text(path) as file, naming_errors(str(path)):
        content = parse_json(path, file.read(), _packed)
        lists = {tuple(map(str, c.get("keypoints") or ())) for c in content.get("categories", ())}
        if len(lists - {()}) > 1:
            raise ValueError("the categories have different keypoints; keep one")
        return to_labels(path, _faces(content, path), max(lists, default=()), scheme)


def _numbers(values: Sequence[float | str | None] | str | Array | None) -> Array:
    """Some tools store each number as text, and some the whole list."""
    if isinstance(values, str):
        values = values.strip("[] ").replace(",", " ").split()
    return np.asarray(() if values is None else values, np.float32)


def _id(value: object) -> str:
    """The same for 7, 7.0 and "7"."""
    return str(value).strip().removesuffix(".0").lstrip("0")


def _packed(entry: Record) -> Record:
    if "image_id" in entry:
        with suppress(TypeError, ValueError):  # `_faces` knows which annotation to blame.
            entry["keypoints"] = _numbers(entry.get("keypoints"))
    return entry


def _faces(content: Record, path: Path) -> Iterator[ListedFace]:
    pictures: dict[str, str] = {}
    for image in content["images"]:
        name = picture_name(image["file_name"])
        if pictures.setdefault(_id(image["id"]), name) != name:
            raise ValueError(f"two images have the id {image['id']!r}")
    for note in content["annotations"]:
        with naming_errors(where := f"{path}, annotation {note.get('id')}"):
            table = _numbers(note.pop("keypoints", None)).reshape(-1, 3)
            is_crowd = str(note.get("iscrowd")).lower() in ("1", "1.0", "true")
            if is_crowd or not table[:, 2].any():
                continue
            if (key := _id(note["image_id"])) not in pictures:
                raise ValueError(f"no image has the id {note['image_id']!r}")
            points = as_points(np.where(table[:, 2:] > 0, table[:, :2], np.nan))
            box = _numbers(note.get("bbox"))
            corners = box.reshape(2, 2).cumsum(0).ravel() if box.size else None
            yield ListedFace(pictures[key], points, corners, where)


class CocoWriter(TextWriter):
    """One category, "face". A point that is not visible has the flag 1."""

    takes_videos, separator = False, ",\n"

    def opening(self) -> str:
        self._images: list[str] = []
        self._count = 0
        return '{"annotations": [\n'

    def entries(self, record: Record) -> list[str]:
        if "faces" not in record:
            return []
        name = relative_name(Path(record["image"]), self.folder)
        size = {key: record[key] for key in ("width", "height")}
        self._images.append(json.dumps({"id": len(self._images) + 1, "file_name": name, **size}))
        return [json.dumps(self._annotation(face)) for face in record["faces"]]

    def _annotation(self, face: Record) -> Record:
        (x0, y0, x1, y1), hidden = face["box"], set(face["hidden"])
        width, height, self._count = round(x1 - x0, 2), round(y1 - y0, 2), self._count + 1
        points = [v for i, point in enumerate(face["points"]) for v in (*point, 2 - (i in hidden))]
        ids = {"id": self._count, "image_id": len(self._images), "category_id": 1, "iscrowd": 0}
        box = {"bbox": [x0, y0, width, height], "area": round(width * height, 2)}
        rest = {"score": face["score"], "num_keypoints": len(self.scheme), "keypoints": points}
        return ids | box | rest | {"confidence": face["confidence"]}

    def ending(self) -> str:
        bones = [[a + 1, b + 1] for run in self.scheme.outlines for a, b in pairwise(run)]
        face = {"id": 1, "name": "face", "supercategory": "face", "keypoints": self.scheme.names}
        rest = json.dumps({"info": {}, "licenses": [], "categories": [face | {"skeleton": bones}]})
        return f'\n],\n"images": [{", ".join(self._images)}],\n{rest[1:]}\n'
