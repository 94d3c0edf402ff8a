"""The XML of dlib's labelling tool, imglab.

Coordinates are 0-based whole numbers, and a box includes its last pixel. dlib ignores a picture's
EXIF rotation, so they are in the frame of the pixels as stored, and are turned here.
"""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from xml.parsers import expat
from xml.sax.saxutils import quoteattr

import numpy as np

from torch_align.arrays import Array
from torch_align.files import relative_name
from torch_align.formats.labels.labels import LabelledFace, Labels, Split, picture_name
from torch_align.formats.labels.records import files_with, sample
from torch_align.formats.labels.results import Record, TextWriter
from torch_align.formats.labels.tables import LabelError, open_text
from torch_align.geometry.schemes import IBUG68, MAX_POINTS, SCHEMES, Scheme
from torch_align.geometry.sides import recognise_scheme
from torch_align.images.decoding import stored_to_upright

_OPENING = "<?xml version='1.0' encoding='UTF-8'?>\n<dataset>\n<images>\n"
_ENDING = "</images>\n</dataset>\n"


class Box(NamedTuple):
    """One object of the file, in its picture's upright frame: (4,) corners and (L, 2) points."""

    picture: str
    line: int
    corners: Array
    parts: tuple[str, ...]
    points: Array


class _Parser:
    def __init__(self, folder: Path) -> None:
        # dlib declares ISO-8859-1, but writes names as the file system has them.
        self.parser, self.folder = expat.ParserCreate("utf-8"), folder
        self.parser.StartElementHandler, self.parser.EndElementHandler = self.start, self.end
        self.parser.EntityDeclHandler = self.parser.AttlistDeclHandler = self.refuse_declaration
        self.boxes: list[Box] = []
        self.inside: list[str] = []
        self.parts: dict[str, tuple[float, float]] = {}
        self.shared_names: dict[tuple[str, ...], tuple[str, ...]] = {}
        self.picture, self.turn, self.ignoring = "", np.eye(2, 3), False

    def refuse_declaration(self, name: str, *_: object) -> None:
        """Either kind lets a small file expand to a huge one."""
        raise ValueError(
            f"it declares attributes or the entity {name[:40]!r}: a label file may not"
        )

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        def number(name: str) -> float:
            try:
                if math.isfinite(value := float(attributes[name])):
                    return value
            except (KeyError, ValueError):
                pass
            raise ValueError(f"<{tag}> needs a number for {name}, not {attributes.get(name)!r}")

        if not self.inside and tag != "dataset":
            raise ValueError(f"imglab's XML starts with <dataset>, not <{tag}>")
        if tag == "image":
            self.picture = picture_name(attributes.get("file", "").strip())
            if self.picture == ".":
                raise ValueError("<image> names no file")
            self.turn = stored_to_upright(self.folder / self.picture)
        elif tag == "box" and self.inside[-1] == "image":
            left, top, width, height = map(number, ("left", "top", "width", "height"))
            self.ignoring = attributes.get("ignore", "0").lower() in ("1", "true")
            if min(width, height) <= 1 and not self.ignoring:
                raise ValueError(f"the box is empty: {width:g} x {height:g} pixels")
            ends = _turned(self.turn, np.array([[left, top], [left + width - 1, top + height - 1]]))
            self.corners, self.line = np.sort(ends, 0).reshape(4), self.parser.CurrentLineNumber
        elif tag == "part" and self.inside[-2:] == ["image", "box"] and not self.ignoring:
            name = attributes.get("name", "").strip()
            if not name or name in self.parts:
                raise ValueError(f"each part of a box needs a name of its own, not {name!r}")
            self.parts[name] = number("x"), number("y")
        self.inside.append(tag)

    def end(self, tag: str) -> None:
        self.inside.pop()
        if tag == "box" and self.parts:
            names = self.shared_names.setdefault(tuple(self.parts), tuple(self.parts))
            points = _turned(self.turn, np.array(list(self.parts.values())))
            self.boxes.append(Box(self.picture, self.line, self.corners, names, points))
            self.parts = {}


def _turned(turn: Array, points: Array) -> Array:
    return (points @ turn[:, :2].T + turn[:, 2]).astype(np.float32)


def read_imglab(path: Path) -> list[Box]:
    """The boxes that have parts and are not ignored."""
    reader = _Parser(path.parent)
    with open_text(path) as file:
        try:
            while text := file.read(1 << 16):
                reader.parser.Parse(text)
            reader.parser.Parse("", True)
        except expat.ExpatError as error:
            cause = f"is not well-formed XML: {expat.ErrorString(error.code)}"
            raise LabelError(f"{path}, line {error.lineno}: {cause}") from None
        except ValueError as error:
            raise LabelError(f"{path}, line {reader.parser.CurrentLineNumber}: {error}") from None
    return reader.boxes


def _files(root: Path) -> list[Path]:
    return files_with(root, ".xml", r"<dataset\b")


def find(root: Path) -> list[Path]:
    """A folder is read whole, since it may have a training file and a test file."""
    return [root] if _files(root) else []


def pictures_in(folder: Path) -> set[str]:
    """The pictures that a folder's XML files label."""
    return {box.picture for path in _files(folder) for box in read_imglab(path)}


def read(root: Path, scheme: Scheme | None) -> Labels:
    """The faces of an XML file, or of those in a folder, with their own boxes."""
    folder, paths = (root, _files(root)) if root.is_dir() else (root.parent, [root])
    files = {path: held for path in paths if (held := read_imglab(path))}
    if not files:
        raise LabelError(f"{paths[0]}: has no box with <part> points in it")
    splits: dict[Path, Split] = dict.fromkeys(files, "train")
    if len(files) > 1:
        named = [[p for p in files if word in p.stem.lower()] for word in ("train", "test")]
        if [len(each) for each in named] != [1, 1] or named[0] == named[1]:
            listed = ", ".join(path.name for path in files)
            raise LabelError(f"{root}: has several label files ({listed}); name the one to use")
        splits = {named[0][0]: "train", named[1][0]: "test"}

    boxes = [(path, box) for path in splits for box in files[path]]
    spellings = {name for _, box in boxes for name in box.parts}
    if len(spellings) > MAX_POINTS:
        raise LabelError(f"{root}: has over {MAX_POINTS:,} names of parts; each box's are the same")
    if all(name.isdecimal() for name in spellings):
        scheme, places = _by_number(boxes, spellings, scheme)
    else:
        alike = [each for each in SCHEMES.values() if spellings <= set(each.names)]
        scheme = scheme or min(alike, key=len, default=Scheme(root.stem, sorted(spellings)))
        # A model from dlib's file has only numbers, for the names in this order.
        names = sorted(spellings) if _is_dlibs(scheme, len(spellings)) else scheme.names
        places = {name: index for index, name in enumerate(names)}
    faces = []
    for path, box in boxes:
        if odd := [name for name in box.parts if places.get(name, len(scheme)) >= len(scheme)]:
            cause = f"scheme {scheme.name!r}, of {len(scheme)} points, has no part {odd[0]!r}"
            raise LabelError(f"{path}, line {box.line}: {cause}")
        points = _points(box, places, len(scheme))
        split, origin = splits[path], f"{path}, line {box.line}"
        faces.append(LabelledFace(folder, box.picture, points, split, box.corners, origin=origin))
    return scheme, faces


def _by_number(
    boxes: list[tuple[Path, Box]], spellings: set[str], scheme: Scheme | None
) -> tuple[Scheme, dict[str, int]]:
    """The scheme, and each name's index in it: its number's rank, or else the number itself."""
    path, numbers = boxes[0][0], sorted({int(name) for name in spellings})
    if scheme is None and numbers[-1] < len(IBUG68) and numbers[-1] > len(numbers):
        scheme = IBUG68  # Some of the 68, such as the eyes.
    if scheme is not None and len(scheme) != len(numbers):
        return scheme, {name: int(name) for name in spellings}
    ranks = {number: rank for rank, number in enumerate(numbers)}
    places = {name: ranks[int(name)] for name in spellings}
    guess = recognise_scheme(
        np.array([_points(box, places, len(numbers)) for _, box in sample(boxes)])
    )
    if scheme in SCHEMES.values() and scheme != guess:
        cause = "are not in the order of the built-in scheme of their count"
        raise LabelError(f"{path}: its parts {cause}; give them a scheme of their own")
    if (
        scheme
        and _is_dlibs(scheme, len(numbers))
        and sorted(spellings) != sorted(spellings, key=int)
    ):
        cause = "dlib's trainer puts part 10 before part 2, so the model's order is unknown"
        raise LabelError(f"{path}: {cause}; pad the numbers with zeros, as in 02")
    return scheme or guess, places


def _is_dlibs(scheme: Scheme, count: int) -> bool:
    return scheme.name == f"dlib{count}"


def _points(box: Box, places: dict[str, int], count: int) -> Array:
    points = np.full((count, 2), np.nan, np.float32)
    points[[places[name] for name in box.parts]] = box.points
    return points


def _element(folder: Path, path: Path, boxes: Array, points: Array) -> str:
    """One picture's part of a file for `folder`, from its (N, 4) boxes and (N, L, 2) points."""
    back = np.linalg.inv(np.vstack((stored_to_upright(path), [0, 0, 1])))[:2]
    lines = [f"  <image file={quoteattr(relative_name(path, folder))}>"]
    for box, face in zip(boxes, points, strict=True):
        ends = np.sort(np.rint(_turned(back, box.reshape(2, 2))).astype(int), 0)
        (left, top), (width, height) = ends[0], ends[1] - ends[0] + 1
        lines.append(f"    <box top='{top}' left='{left}' width='{width}' height='{height}'>")
        # Padded, because dlib orders the names as text.
        digits = len(str(len(face) - 1))
        for index, (x, y) in enumerate(np.rint(_turned(back, face)).astype(int).tolist()):
            lines.append(f"      <part name='{index:0{digits}}' x='{x}' y='{y}'/>")
        lines.append("    </box>")
    return "\n".join([*lines, "  </image>", ""])


def imglab_text(folder: Path, pictures: Iterable[tuple[Path, Array, Array]]) -> str:
    """A whole file, from each picture's path, (N, 4) boxes and (N, L, 2) points."""
    return _OPENING + "".join(_element(folder, *each) for each in pictures) + _ENDING


class ImglabWriter(TextWriter):
    """One XML file. It never replaces another, which is there to be corrected in imglab."""

    takes_videos = False

    @classmethod
    def check_output(cls, output: Path | None) -> None:
        if output and output.exists():
            raise FileExistsError(f"{output}: may hold corrected labels; remove it first")

    @classmethod
    def check_name(cls, picture: Path) -> None:
        if not str(picture).isprintable():
            raise ValueError("XML cannot hold the characters of its name")

    def opening(self) -> str:
        return _OPENING

    def entries(self, record: Record) -> list[str]:
        if "faces" not in record:
            return []
        boxes, points = (np.array([f[key] for f in record["faces"]]) for key in ("box", "points"))
        return [_element(self.folder, Path(record["image"]), boxes, points)]

    def ending(self) -> str:
        return _ENDING
