"""Label Studio's JSON and JSON-MIN. Coordinates are percentages of the picture's size.

`image_rotation` turns only the view, and so is not applied.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from torch_align.formats.labels.labels import Labels
from torch_align.formats.labels.marks import Mark, face_of, grouped, matched_by_name
from torch_align.formats.labels.pictures import PictureFinder
from torch_align.formats.labels.records import ListedFace, files_with, naming_errors, parse_json
from torch_align.formats.labels.results import Record
from torch_align.formats.labels.tables import open_text
from torch_align.geometry.schemes import Scheme
from torch_align.images.decoding import IMAGE_SUFFIXES, upright_size


def find(root: Path) -> list[Path]:
    return files_with(root, ".json", r'"(keypointlabels|lead_time)"\s*:')


def read(path: Path, scheme: Scheme | None) -> Labels:
    with open_text(path) as file, naming_errors(str(path)):
        content = parse_json(path, file.read(), _flattened)
        faces = _faces(content if isinstance(content, list) else [content], path)
        return matched_by_name(path, faces, (), scheme)


def _flattened(entry: Record) -> Record:
    """A region of the full JSON as JSON-MIN has it, with its value's keys beside its own."""
    return entry | entry.pop("value") if isinstance(entry.get("value"), dict) else entry


def _annotations(record: Record) -> list[Record]:
    """Those that were submitted, each with its task's `data`. A record of JSON-MIN is just one."""
    if isinstance(record.get("data"), dict):
        notes = record.get("annotations") or record.get("completions") or ()
        kept = (note for note in notes if not (note.get("was_cancelled") or note.get("skipped")))
        return [note | {"data": record["data"]} for note in kept]
    regions = [r for v in record.values() if isinstance(v, list) for r in v if isinstance(r, dict)]
    return [record | {"data": record, "result": regions}]


def _precedence(note: Record) -> tuple[bool, str]:
    return bool(note.get("ground_truth")), note.get("updated_at") or note.get("created_at") or ""


def _faces(records: list[Record], path: Path) -> Iterator[ListedFace]:
    pictures, tasks = PictureFinder(path), defaultdict[object, list[Record]](list)
    for number, record in enumerate(records, 1):
        tasks[record.get("id", number)] += _annotations(record)
    for task, notes in tasks.items():
        with naming_errors(where := f"{path}, task {task}"):
            note: Record = max(reversed(notes), key=_precedence, default={})
            regions = [region for region in note.get("result") or () if "x" in region]
            points = [r for r in regions if "keypointlabels" in r or _is_labelled_point(r)]
            if not points:
                continue
            picture = pictures.find(where, *_spellings(note["data"]))
            size = _size(pictures.folder / picture, points[0])
            upright = (r for r in regions if "height" in r and not float(r.get("rotation") or 0))
            boxes = list(dict.fromkeys(_box(region, *size) for region in upright))
            for marks in grouped([_point(region, *size) for region in points], boxes):
                yield face_of(picture, marks, boxes, where)


def _is_labelled_point(region: Record) -> bool:
    """What a <KeyPoint> beside <Labels> gives."""
    return "labels" in region and not region.keys() & {"height", "radiusX"}


def _point(region: Record, across: float, down: float) -> Mark:
    names = region.get("keypointlabels") or region.get("labels") or []
    if len(names) != 1:
        raise ValueError(f"each point needs one label, not {names}")
    place = float(region["x"]) * across, float(region["y"]) * down
    return Mark(str(names[0]), place, region.get("parentID") or "")


def _box(region: Record, across: float, down: float) -> Mark:
    x, y, width, height = (float(region[key]) for key in ("x", "y", "width", "height"))
    corners = x * across, y * down, (x + width) * across, (y + height) * down
    return Mark("", corners, region.get("id", ""))


def _size(picture: Path, region: Record) -> tuple[float, float]:
    """A percent of the width and of the height. The picture may have been resized since."""
    if not picture.is_file():
        return float(region["original_width"]) / 100, float(region["original_height"]) / 100
    width, height = upright_size(picture)
    seen = float(region.get("original_width", width)), float(region.get("original_height", height))
    if abs(seen[0] * height - seen[1] * width) > width + height + sum(seen):
        shapes = f"is {width} x {height}, but was {seen[0]:g} x {seen[1]:g} when it was labelled"
        raise ValueError(f"{picture.name} {shapes}")
    return width / 100, height / 100


def _spellings(data: Record) -> list[str]:
    """The picture's path on the server and, for an upload, the name that it had before."""
    paths = {key: _path(value) for key, value in data.items() if isinstance(value, str)}
    found = {key: path for key, path in paths.items() if path.lower().endswith(IMAGE_SUFFIXES)}
    found = {key: found[key] for key in found.keys() & {"image", "img"}} or found
    if len(set(found.values())) != 1:
        raise ValueError(f"its data must name one picture, but names {len(found)}")
    [path] = set(found.values())
    upload = re.search(r"(?:^|/)upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)$", path)
    return [path, upload[1]] if upload else [path]


def _path(value: str) -> str:
    if not re.match(r"/data/|\w+://\w", value):
        return value
    url = urlsplit(value)
    if "/local-files" in url.path:
        return "/" + parse_qs(url.query.replace("+", "%2B")).get("d", [""])[0].lstrip("/")
    return unquote(url.path)
