"""Writing results as they come: JSON, JSON Lines, CSV, COCO keypoints, .pts files and imglab's XML.

A record is a dictionary for one picture or frame, as the JSON formats hold it.
"""

import csv
import json
import os
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, TextIO, TypeAlias

import numpy as np

from torch_align.files import relative_name, write_atomically
from torch_align.formats.labels.imglab import IMGLAB_END, IMGLAB_START, imglab_element
from torch_align.geometry.faces import Faces
from torch_align.geometry.schemes import Scheme

Record: TypeAlias = dict[str, Any]

BOX_COLUMNS = ["box_x0", "box_y0", "box_x1", "box_y1"]
# Beside .pts files that are not beside their pictures: which picture each belongs to.
PTS_INDEX = "pictures.csv"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", " ")


def face_records(faces: Faces) -> list[Record]:
    if not len(faces):
        return []
    columns = {"id": (faces.ids, 0), "box": (faces.boxes, 2), "score": (faces.scores, 4)}
    columns |= {"pose": (faces.pose, 1), "view": (faces.view, 0), "fitness": (faces.fitness, 4)}
    columns |= {"points": (faces.points, 2)}
    lists = {
        name: (values.cpu().double().round(decimals=digits) if digits else values).tolist()
        for name, (values, digits) in columns.items()
        if values is not None
    }
    lists["hidden"] = [np.flatnonzero(~row).tolist() for row in faces.visible.cpu().numpy()]
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def pts_text(points: Sequence[Sequence[float]]) -> str:
    """A .pts file, whose coordinates are 1-based."""
    lines = [f"{x + 1:.2f} {y + 1:.2f}" for x, y in points]
    return "\n".join(["version: 1", f"n_points: {len(lines)}", "{", *lines, "}", ""])


def _as_text(name: str) -> str:
    """The same path, spelt so that a spreadsheet does not take it for a formula."""
    return f"./{name}" if name.startswith(_FORMULA_STARTS) else name


class Writer:
    """JSON Lines, and the base of the other formats.

    Args:
        file: Where the text goes.
        scheme: What the points mean.
        folder: That of the file, which some formats name pictures from.
        tracking: Whether any record is a video's frame.
    """

    def __init__(self, file: TextIO, scheme: Scheme, folder: Path, tracking: bool) -> None:
        self.file, self.scheme, self.folder, self.tracking = file, scheme, folder, tracking
        self._from = Path(os.path.relpath(Path.cwd(), folder.resolve())).as_posix()
        self.start()

    def start(self) -> None:
        """Before the first record."""

    def write(self, record: Record) -> None:
        self.file.write(json.dumps(self._placed(record)) + "\n")

    def _placed(self, record: Record) -> Record:
        """With the folder that its picture's name starts from, where that is not the file's own."""
        if self._from == "." or "image" not in record or Path(record["image"]).is_absolute():
            return record
        return {**record, "from": self._from}

    def finish(self) -> None:
        """After the last, even if the run was cut short."""


class JsonWriter(Writer):
    def start(self) -> None:
        self._gap = "\n"
        self.file.write("[")

    def write(self, record: Record) -> None:
        self.file.write(self._gap + json.dumps(self._placed(record)))
        self._gap = ",\n"

    def finish(self) -> None:
        self.file.write("\n]\n")


class CocoWriter(JsonWriter):
    def start(self) -> None:
        self._images: list[Record] = []
        self._faces = 0
        self.file.write('{"annotations": ')
        super().start()

    def write(self, record: Record) -> None:
        if "faces" not in record:
            return
        name, number = relative_name(Path(record["image"]), self.folder), len(self._images) + 1
        self._images.append(
            {"id": number, "file_name": name, **{k: record[k] for k in ("width", "height")}}
        )
        for face in record["faces"]:
            (x0, y0, x1, y1), hidden = face["box"], set(face["hidden"])
            width, height, self._faces = round(x1 - x0, 2), round(y1 - y0, 2), self._faces + 1
            points = [
                v for i, point in enumerate(face["points"]) for v in (*point, 2 - (i in hidden))
            ]
            numbers = {"id": self._faces, "image_id": number, "category_id": 1, "iscrowd": 0}
            box = {
                "bbox": [x0, y0, width, height],
                "area": round(width * height, 2),
                "score": face["score"],
            }
            super().write(
                {**numbers, **box, "num_keypoints": len(self.scheme), "keypoints": points}
            )

    def finish(self) -> None:
        bones = [[a + 1, b + 1] for run in self.scheme.outlines for a, b in pairwise(run)]
        category = {"id": 1, "name": "face", "keypoints": self.scheme.names, "skeleton": bones}
        rest = json.dumps({"info": {}, "images": self._images, "categories": [category]})
        self.file.write(f"\n],\n{rest[1:]}\n")


class CsvWriter(Writer):
    def start(self) -> None:
        self._table = csv.writer(self.file, lineterminator="\n")
        names = [f"'{n}" if n.startswith(_FORMULA_STARTS) else n for n in self.scheme.names]
        which = ["frame", "id"] if self.tracking else ["face"]
        facts = ["image", *which, "score", *BOX_COLUMNS, "yaw", "pitch", "roll", "hidden"]
        self._table.writerow([*facts, *(f"{name}_{axis}" for name in names for axis in "xy")])

    def write(self, record: Record) -> None:
        name = record.get("image") or record["video"]
        if "from" in self._placed(record):
            name = relative_name(Path(name), self.folder)
        name = _as_text(name)
        for number, face in enumerate(record.get("faces", ())):
            which = [record.get("frame", 0)] * self.tracking + [face.get("id", number)]
            facts = [
                face["score"],
                *face["box"],
                *face.get("pose", [""] * 3),
                " ".join(map(str, face["hidden"])),
            ]
            self._table.writerow(
                [name, *which, *facts, *(v for point in face["points"] for v in point)]
            )


class XmlWriter(Writer):
    def start(self) -> None:
        self.file.write(IMGLAB_START)

    def write(self, record: Record) -> None:
        if "faces" in record:
            boxes, points = (
                np.array([f[key] for f in record["faces"]]) for key in ("box", "points")
            )
            self.file.write(imglab_element(self.folder, Path(record["image"]), boxes, points))

    def finish(self) -> None:
        self.file.write(IMGLAB_END)


class PtsWriter(Writer):
    """A .pts file for each face. Its own file is their index."""

    stems: dict[str, Path]

    def plan(self, names: dict[Path, Path]) -> None:
        """Choose the files' names, from each picture's own under the folder."""
        keys = Counter(str(name.with_suffix("")).casefold() for name in names.values())
        taken = {str(name).casefold() for name in names.values()}

        def stem(name: Path) -> Path:
            key = str(short := name.with_suffix("")).casefold()
            is_clear = keys[key] == 1 and key not in taken and not short.suffix[1:].isdecimal()
            return self.folder / (short if is_clear else name)

        self.stems = {str(path): stem(name) for path, name in names.items()}

    def start(self) -> None:
        self._table = csv.writer(self.file, lineterminator="\n")
        self._table.writerow(["points", "image"])

    def write(self, record: Record) -> None:
        for number, face in enumerate(record.get("faces", ()), 1):
            path = Path(f"{self.stems[record['image']]}{f'.{number}' * (number > 1)}.pts")
            if path.exists():
                raise FileExistsError(f"{path}: may hold corrected labels; remove it first")
            write_atomically(path, pts_text(face["points"]).encode())
            names = (relative_name(each, self.folder) for each in (path, Path(record["image"])))
            self._table.writerow(map(_as_text, names))


WRITERS: dict[str, type[Writer]] = {
    "json": JsonWriter,
    "jsonl": Writer,
    "csv": CsvWriter,
    "coco": CocoWriter,
    "pts": PtsWriter,
    "xml": XmlWriter,
}
