"""The XML of dlib's labelling tool, imglab.

Coordinates are 0-based whole numbers, and a box includes its last pixel. dlib ignores a picture's
EXIF rotation, so they are in the frame of the pixels as stored, and are turned here.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from xml.parsers import expat
from xml.sax.saxutils import quoteattr

import numpy as np

from torch_align.arrays import Array
from torch_align.files import relative_name
from torch_align.images.picture import stored_to_upright

IMGLAB_START = "<?xml version='1.0' encoding='UTF-8'?>\n<dataset>\n<images>\n"
IMGLAB_END = "</images>\n</dataset>\n"


class Box(NamedTuple):
    """One object of the file, in its picture's upright frame."""

    picture: str
    line: int
    corners: Array
    parts: dict[str, Array]


class _Parser:
    def __init__(self, folder: Path) -> None:
        # dlib declares ISO-8859-1, but writes names as the file system has them.
        self.parser, self.folder = expat.ParserCreate("utf-8"), folder
        self.parser.StartElementHandler, self.parser.EndElementHandler = self.start, self.end
        self.parser.EntityDeclHandler = self.parser.AttlistDeclHandler = self.refuse_declaration
        self.boxes: list[Box] = []
        self.inside: list[str] = []
        self.picture, self.turn, self.ignoring = "", np.eye(2, 3), False

    def refuse_declaration(self, name: str, *_: object) -> None:
        """Either kind lets a small file expand to a huge one."""
        raise ValueError(
            f"it declares attributes or the entity {name[:40]!r}: a label file may not"
        )

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        def number(name: str) -> float:
            try:
                if np.isfinite(value := float(attributes[name])):
                    return value
            except (KeyError, ValueError):
                pass
            raise ValueError(f"<{tag}> needs a number for {name}, not {attributes.get(name)!r}")

        if not self.inside and tag != "dataset":
            raise ValueError(f"imglab's XML starts with <dataset>, not <{tag}>")
        place = (*self.inside[-1:], tag)
        if tag == "image":
            self.picture = attributes.get("file", "").strip().replace("\\", "/")
            if not self.picture:
                raise ValueError("<image> names no file")
            self.turn = stored_to_upright(self.folder / self.picture)
        elif place == ("image", "box"):
            left, top, width, height = map(number, ("left", "top", "width", "height"))
            self.ignoring = attributes.get("ignore", "0").lower() in ("1", "true")
            if min(width, height) <= 1 and not self.ignoring:
                raise ValueError(f"the box is empty: {width:g} x {height:g} pixels")
            ends = _turned(self.turn, np.array([[left, top], [left + width - 1, top + height - 1]]))
            corners = np.sort(ends, 0).reshape(4)
            self.boxes.append(Box(self.picture, self.parser.CurrentLineNumber, corners, {}))
        elif tag == "part" and self.inside[-2:] == ["image", "box"] and not self.ignoring:
            name, parts = attributes.get("name", "").strip(), self.boxes[-1].parts
            if not name or name in parts:
                raise ValueError(f"each part of a box needs a name of its own, not {name!r}")
            parts[name] = _turned(self.turn, np.array([number("x"), number("y")]))
        self.inside.append(tag)

    def end(self, tag: str) -> None:
        self.inside.pop()


def _turned(turn: Array, points: Array) -> Array:
    return (points @ turn[:, :2].T + turn[:, 2]).astype(np.float32)


def read_imglab(path: Path) -> list[Box]:
    """The boxes that have parts and are not ignored."""
    reader = _Parser(path.parent)
    with path.open("rb") as file:
        try:
            reader.parser.ParseFile(file)
        except expat.ExpatError as error:
            cause = f"is not well-formed UTF-8 XML: {expat.ErrorString(error.code)}"
            raise ValueError(f"{path}, line {error.lineno}: {cause}") from None
        except ValueError as error:
            raise ValueError(f"{path}, line {reader.parser.CurrentLineNumber}: {error}") from None
    return [box for box in reader.boxes if box.parts]


def imglab_element(folder: Path, path: Path, boxes: Array, points: Array) -> str:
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
    """A whole file, from each picture's path, boxes and points."""
    return IMGLAB_START + "".join(imglab_element(folder, *each) for each in pictures) + IMGLAB_END
