"""Readers for the label files that `torch-align predict` writes: JSON, JSON Lines, CSV and COCO."""

import json
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torch_align.arrays import Array
from torch_align.formats.labels.labels import LabelledFace, picture_name
from torch_align.formats.labels.results import BOX_COLUMNS
from torch_align.formats.labels.tables import LabelError, Row, read_csv, read_lines, read_text
from torch_align.geometry.schemes import SCHEMES, Scheme, guess_scheme

RECORD_SUFFIXES = (".json", ".jsonl", ".csv")


class _Face(NamedTuple):
    picture: str
    points: Array
    box: Array | None
    where: str


def read_records(path: Path, scheme: Scheme | None) -> tuple[Scheme, list[LabelledFace]]:
    """The faces of one file, and the scheme of their points."""
    read = _read_table if path.suffix.lower() == ".csv" else _read_json
    names, faces = read(path)
    if not faces:
        raise LabelError(f"{path}: has no face in it")
    count = len(names or faces[0].points)
    for face in faces:
        if len(face.points) != count:
            raise LabelError(
                f"{face.where}: has {len(face.points)} points, where others have {count}"
            )
        if face.box is not None and not (face.box[:2] < face.box[2:]).all():
            raise LabelError(f"{face.where}: the box is empty or NaN")
    if scheme is not None and len(scheme) != count:
        raise LabelError(f"{path}: has {count} points a face, not the {len(scheme)} asked for")
    keys, choices = [name.lower() for name in names], [scheme] if scheme else SCHEMES.values()
    named = [s for s in choices if sorted(map(str.lower, s.names)) == sorted(keys)]
    places = {key: index for index, key in enumerate(keys)}
    order = [places[name.lower()] for name in named[0].names] if named else slice(None)
    scheme = scheme or (named[0] if named else _by_layout(faces, names, path.stem))
    root, boxed = _pictures_folder(path, faces), all(face.box is not None for face in faces)
    return scheme, [
        LabelledFace(
            root, f.picture, f.points[order], "train", f.box if boxed else None, origin=f.where
        )
        for f in faces
    ]


def _by_layout(faces: list[_Face], names: list[str], title: str) -> Scheme:
    shapes = np.ma.masked_invalid([face.points for face in faces])
    guess = guess_scheme(np.ma.median(shapes - shapes.mean(1, keepdims=True), 0).filled(np.nan))
    return guess if guess in SCHEMES.values() or not names else Scheme(title, names)


def _pictures_folder(path: Path, faces: list[_Face]) -> Path:
    """The folder that the names start from: the file's own, unless the pictures are not there."""
    folder = path.absolute().parent
    for face in faces[:20]:
        if (folder / face.picture).is_file():
            return folder
        places = (folder / "images", Path.cwd(), *folder.parents)
        found = {(p / face.picture).resolve(): p for p in places if (p / face.picture).is_file()}
        if len(found) > 1:
            one, other, *_ = found
            cause = f"{face.picture} may be {one} or {other}; put this file where the names start"
            raise LabelError(f"{face.where}: {cause}")
        if found:
            return next(iter(found.values()))
    return folder


def _read_table(path: Path) -> tuple[list[str], list[_Face]]:
    rows = read_csv(path, ["image"])
    header = rows[0].fields if rows else []
    keys = [field.lower() for field in header]
    names = [field[:-2] for field in header if field.lower().endswith("_x")]
    if not names or "image" not in keys or len(set(keys) - {""}) != len(keys) - keys.count(""):
        wanted = "image and every point's NAME_x and NAME_y"
        raise LabelError(f"{path}: a header must name, once each, {wanted}")
    xs, ys = ({key[:-2] for key in keys if key.endswith(axis)} for axis in ("_x", "_y"))
    if lone := sorted(xs ^ ys):
        raise LabelError(f"{path}: has only one of the columns {lone[0]}_x and {lone[0]}_y")
    columns = [keys.index(f"{name.lower()}_{axis}") for name in names for axis in "xy"]
    boxes = [keys.index(name) for name in BOX_COLUMNS] if set(BOX_COLUMNS) <= set(keys) else []
    faces = []
    for row in rows[1:]:
        if len(row.fields) <= max(columns + boxes) or any(row.fields[len(header) :]):
            raise row.error(f"has {len(row.fields)} fields where the header has {len(header)}")
        if "frame" in keys:
            raise row.error("is of a video's frame; only pictures can be trained on")
        numbers = Row(path, row.line, [row.fields[i] or "nan" for i in boxes + columns]).numbers()
        box, points = np.split(np.array(numbers, np.float32), [len(boxes)])
        name = picture_name(row.fields[keys.index("image")])
        faces.append(_Face(name, _pairs(points), box if boxes else None, row.place))
    return [name.removeprefix("'") for name in names], faces


def _pairs(values: Any) -> Array:
    points = np.array(values, np.float32).reshape(-1, 2)
    if np.isinf(points).any():
        raise ValueError("a point is infinite")
    points[np.isnan(points).any(1)] = np.nan
    return points


def _read_json(path: Path) -> tuple[list[str], list[_Face]]:
    is_lines = path.suffix.lower() == ".jsonl"
    faces: list[_Face] = []
    names: list[str] = []
    for number, text in read_lines(path) if is_lines else [(1, read_text(path))]:
        where = f"{path}, line {number}" if is_lines else str(path)
        try:
            content = json.loads(text)
            if isinstance(content, dict) and "annotations" in content:
                names, found = _coco_names(content), _coco_faces(content, where)
            else:
                found = _own_faces(content if isinstance(content, list) else [content], where)
            for face in found:
                faces.append(face)
        except json.JSONDecodeError as error:
            raise LabelError(
                f"{path}, line {number + error.lineno - 1}: is not JSON: {error.msg}"
            ) from None
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise LabelError(f"{where}: face {len(faces) + 1} cannot be read: {cause}") from None
    return names, faces


def _box(values: Any) -> Array | None:
    return None if values is None else np.array(values, np.float32).reshape(4)


def _own_faces(records: list[Any], where: str) -> Iterator[_Face]:
    for number, record in enumerate(records, 1):
        if "video" in record:
            raise ValueError("it is of a video's frame; only pictures can be trained on")
        place = f"{where}, record {number}" if len(records) > 1 else where
        for face in () if "error" in record else record["faces"]:
            points = _pairs([(None, None) if point is None else point for point in face["points"]])
            name = picture_name(posixpath.join(record.get("from", ""), record["image"]))
            yield _Face(name, points, _box(face.get("box")), place)


def _coco_names(content: dict[str, Any]) -> list[str]:
    lists = {
        tuple(map(str, c["keypoints"])) for c in content.get("categories", ()) if c.get("keypoints")
    }
    if len(lists) > 1:
        raise ValueError("the categories have different keypoints; keep one")
    return list(lists.pop()) if lists else []


def _coco_faces(content: dict[str, Any], where: str) -> Iterator[_Face]:
    pictures = {image["id"]: image["file_name"] for image in content["images"]}
    for note in content["annotations"]:
        table = np.array(note.get("keypoints", []), np.float32).reshape(-1, 3)
        if table[:, 2].any() and not note.get("iscrowd"):
            points, box = (
                _pairs(np.where(table[:, 2:] > 0, table[:, :2], np.nan)),
                _box(note.get("bbox")),
            )
            box = box if box is None else np.concatenate((box[:2], box[:2] + box[2:]))
            yield _Face(
                picture_name(pictures[note["image_id"]]),
                points,
                box,
                f"{where}, annotation {note.get('id')}",
            )
