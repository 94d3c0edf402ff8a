"""COCO keypoints: one file, or a folder as CVAT or Roboflow exports it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np

from torch_align.arrays import Array
from torch_align.files import find_path, relative_name
from torch_align.formats.labels.labels import Labels, as_points, picture_name
from torch_align.formats.labels.records import (
    ListedFace,
    files_with,
    joined,
    naming_errors,
    parse_json,
    split_named,
    to_labels,
)
from torch_align.formats.labels.results import Record, TextWriter
from torch_align.formats.labels.tables import LabelError, open_text
from torch_align.geometry.schemes import Scheme


def _files(root: Path) -> list[Path]:
    return files_with(root, ".json", r'(?s)\A\s*\{.*"(keypoints|file_name)"\s*:')


def _subsets(root: Path) -> dict[Path, str]:
    """The files of an export, with the names of their subsets."""
    if roboflow := sorted(root.glob("[!.]*/_annotations.coco.json")):
        return {path: path.parent.name for path in roboflow}
    folder = find_path(root, "annotations")
    paths = _files(folder) if folder and folder.is_dir() else []
    paths = [path for path in paths if "keypoints" in path.name.lower()] or paths
    return {path: _subset(path) for path in paths}


def _subset(path: Path) -> str:
    return path.stem.split("keypoints_", 1)[-1]


def find(root: Path) -> list[Path]:
    return _files(root) or ([root] if _subsets(root) else [])


def read(path: Path, scheme: Scheme | None) -> Labels:
    subsets = _subsets(path) if path.is_dir() else {path: _subset(path)}
    skeletons: dict[tuple[str, ...], list[list[int]]] = {}
    files, top = [], path
    for each, subset in subsets.items():
        with open_text(each) as file, naming_errors(str(each)):
            content = parse_json(each, file.read(), _packed)
            skeletons |= _skeletons(content)
            faces = list(_faces(content, each))
        if folder := _folder_in_export(each, subset, faces, path.is_dir()):
            top = path if path.is_dir() else path.absolute().parent.parent
        split = split_named(subset if path.is_dir() else "")
        files.append((each, [f._replace(picture=folder + f.picture, split=split) for f in faces]))
    if len(skeletons) > 1:
        raise LabelError(f"{path}: the categories have different keypoints; keep one")
    names, bones = next(iter(skeletons.items()), ((), []))
    with naming_errors(str(path)):
        return to_labels(top, joined(files), names, scheme, bones)


def _folder_in_export(path: Path, subset: str, faces: list[ListedFace], is_whole: bool) -> str:
    """Where a file's pictures are, from the folder above its own, if that is an export's."""
    own = path.absolute().parent
    if own.name.lower() != "annotations":
        return f"{own.name}/" * is_whole
    folders = f"images/{subset}/", f"{subset}/", "images/", "images/default/"
    found = (f for face in faces[:20] for f in folders if find_path(own.parent, f + face.picture))
    return next(found, "")


def _skeletons(content: Record) -> dict[tuple[str, ...], list[list[int]]]:
    """The names and the bones of the categories that are used."""
    notes = content["annotations"]
    used = {_id(note.get("category_id")) for note in notes if np.size(note.get("keypoints", ()))}
    kinds = [kind for kind in content.get("categories", ()) if kind.get("keypoints")]
    skeletons = {}
    for kind in [kind for kind in kinds if _id(kind.get("id")) in used] or kinds * bool(used):
        bones = []
        with suppress(TypeError, ValueError, OverflowError):  # Outlines are only drawn.
            bones = [(int(a), int(b)) for a, b in kind.get("skeleton")]
        first = all(map(all, bones))  # COCO counts from 1, but some tools from 0.
        skeletons[tuple(map(str, kind["keypoints"]))] = [[a - first, b - first] for a, b in bones]
    return skeletons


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
            model = str(note.get("model_labelled") or "")
            yield ListedFace(pictures[key], points, corners, where, labelled_by=model)


def bones_of(scheme: Scheme) -> list[list[int]]:
    """The pairs of points that the outlines join, from 1."""
    return [[a + 1, b + 1] for run in scheme.outlines for a, b in pairwise(run)]


class CocoWriter(TextWriter):
    """One category. A point that is likely covered has the flag 1."""

    takes_videos, separator = False, ",\n"
    category, hidden_flag = "face", 1

    def opening(self) -> str:
        self._images: list[str] = []
        self._count = 0
        return '{"annotations": [\n'

    def entries(self, record: Record) -> list[str]:
        if "faces" not in record:
            return []
        self._images.append(json.dumps({"id": len(self._images) + 1, **self.picture(record)}))
        mark = {key: record[key] for key in ("model_labelled",) if key in record}
        return [json.dumps(self._annotation(face) | mark) for face in record["faces"]]

    def picture(self, record: Record) -> Record:
        """What the file says of a record's picture."""
        name = relative_name(Path(record["image"]), self.folder)
        return {"file_name": name, "width": record["width"], "height": record["height"]}

    def _annotation(self, face: Record) -> Record:
        x0, y0, x1, y1 = face["box"]
        flags = {i: 1 for i, chance in enumerate(face.get("occlusion", ())) if chance > 0.5}
        flags |= dict.fromkeys(face["hidden"], self.hidden_flag)
        width, height, self._count = round(x1 - x0, 2), round(y1 - y0, 2), self._count + 1
        points = [v for i, point in enumerate(face["points"]) for v in (*point, flags.get(i, 2))]
        ids = {"id": self._count, "image_id": len(self._images), "category_id": 1, "iscrowd": 0}
        # CVAT refuses an annotation without a segmentation.
        box = {
            "bbox": [x0, y0, width, height],
            "area": round(width * height, 2),
            "segmentation": [],
        }
        count = sum(map(bool, points[2::3]))
        rest = {"score": face["score"], "num_keypoints": count, "keypoints": points}
        others = ("confidence", "occlusion", "uncertainty")
        return ids | box | rest | {key: face[key] for key in others if key in face}

    def ending(self) -> str:
        # CVAT's library takes a category with a supercategory for a part of another skeleton.
        kind = {"id": 1, "name": self.category, "supercategory": "", "keypoints": self.scheme.names}
        kind["skeleton"] = bones_of(self.scheme)
        rest = json.dumps({"info": {}, "licenses": [], "categories": [kind]})
        return f'\n],\n"images": [{", ".join(self._images)}],\n{rest[1:]}\n'
