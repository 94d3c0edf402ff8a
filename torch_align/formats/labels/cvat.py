"""The annotations.xml of "CVAT for images": skeletons or, where it has none, points."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

from torch_align.formats.labels.labels import Labels
from torch_align.formats.labels.marks import Mark, face_of, grouped, matched_by_name
from torch_align.formats.labels.pictures import PictureFinder
from torch_align.formats.labels.records import ListedFace, files_with, naming_errors, split_named
from torch_align.formats.labels.tables import LabelError, open_text
from torch_align.geometry.schemes import Scheme


class _Builder(TreeBuilder):
    def doctype(self, *_: object) -> None:
        """Its entities would let a small file expand to a huge one."""
        raise ValueError("it has a DOCTYPE: a label file may not")


def find(root: Path) -> list[Path]:
    return files_with(root, ".xml", r"<annotations>\s*<(version|meta|image)\b")


def read(path: Path, scheme: Scheme | None) -> Labels:
    with open_text(path) as file, naming_errors(str(path)):
        parser = XMLParser(target=_Builder())
        try:
            parser.feed(file.read())
            top = parser.close()
        except ParseError as error:
            raise LabelError(f"{path}: is not well-formed XML: {error}") from None
        if top.find("track") is not None:
            raise LabelError(f'{path}: has a video\'s tracks; export it as "CVAT for images"')
        tag = "points" if top.find("image/skeleton") is None else "skeleton"
        kinds = sorted({shape.attrib["label"] for shape in top.iterfind(f"image/{tag}")})
        if not kinds:
            raise LabelError(f"{path}: has no skeleton and no points in it")
        if tag == "skeleton" and len(kinds) > 1:
            raise LabelError(f"{path}: has the skeletons {', '.join(kinds)}; keep one")
        names, bones = _skeleton(top, kinds[0]) if tag == "skeleton" else ([], [])
        faces = _faces(top, path, tag, len(kinds) == 1)
        return matched_by_name(path, faces, names, scheme, bones)


def _skeleton(top: Element, kind: str) -> tuple[list[str], list[list[str]]]:
    """The names of a skeleton's points, and the pairs that its drawing joins."""
    labels = top.findall("meta/*/labels/label")
    names = [label.findtext("name", "") for label in labels if label.findtext("parent") == kind]
    svg = "".join(label.findtext("svg", "") for label in labels if label.findtext("name") == kind)
    parts = [dict(re.findall(r'data-([\w-]+)="([^"]*)"', part)) for part in svg.split("<")]
    nodes = {part.get("node-id"): part.get("label-name", "") for part in parts}
    edges = [part for part in parts if "node-from" in part]
    return names, [[nodes.get(e.get(end), "") for end in ("node-from", "node-to")] for e in edges]


def _faces(top: Element, path: Path, tag: str, is_one_kind: bool) -> Iterator[ListedFace]:
    pictures, counts = PictureFinder(path), dict[str, int]()
    for image in top.iterfind("image"):
        with naming_errors(where := f"{path}, image {image.get('id')}"):
            shapes = [shape for shape in image.iterfind(tag) if shape.get("outside") != "1"]
            if not shapes:
                continue
            # A project has subsets, each with a folder of its own.
            subset, name = image.get("subset", ""), image.attrib["name"]
            picture = pictures.find(where, f"{subset}/{name}" if subset else name)
            boxes = [
                Mark("", [float(box.attrib[k]) for k in ("xtl", "ytl", "xbr", "ybr")], _group(box))
                for box in image.iterfind("box")
                if not float(box.get("rotation", 0))
            ]
            objects = [_marks(shape, counts) for shape in shapes]
            if not is_one_kind:
                objects = list(grouped([mark for marks in objects for mark in marks], boxes))
            for marks in filter(None, objects):
                face = face_of(picture, marks, boxes, where)
                yield face._replace(split=split_named(subset))


def _group(shape: Element) -> str:
    return shape.get("group_id", "").lstrip("0")


def _marks(shape: Element, counts: dict[str, int]) -> list[Mark]:
    """A shape's points. `counts` has how many each label has had so far."""
    marks = []
    for part in shape.iter("points"):
        if part.get("outside") == "1":
            continue
        label, pairs = part.attrib["label"], part.attrib["points"].split(";")
        if (count := counts.setdefault(label, len(pairs))) != len(pairs):
            cause = f"{label!r} has {len(pairs)} points, where others have {count}"
            raise ValueError(f"{cause}, so which is which is unknown")
        for index, pair in enumerate(pairs):
            x, y = map(float, pair.split(","))
            marks.append(Mark(f"{label}_{index}" if count > 1 else label, (x, y), _group(shape)))
    return marks
