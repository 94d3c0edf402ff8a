"""The table of label formats, and the choice among them.

To add a format, write a module with `find` and `read`, as `Layout` describes them, and perhaps a
`Writer`, and give it a row here. `records` has what the formats of listed faces share.
"""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from torch_align.formats.labels import (
    celeba,
    cfp,
    coco,
    csv_file,
    cvat,
    deeplabcut,
    imglab,
    json_file,
    label_studio,
    mtfl,
    pts,
    tps,
    wflw,
    xy_csv,
)
from torch_align.formats.labels.labels import LabelledFace, Labels
from torch_align.formats.labels.records import files_with
from torch_align.formats.labels.results import Writer
from torch_align.formats.labels.tables import LabelError
from torch_align.geometry.schemes import Scheme

_log = logging.getLogger(__name__)


class Layout(NamedTuple):
    """One label format.

    Attributes:
        find: From a file or folder, the paths that `read` can take. It looks only at names and at
            the tops of files.
        read: From such a path and the scheme asked for, if any, the scheme and the faces.
        suffix: That of its file, if one file holds all the labels.
        writer: What writes it, if anything does.
    """

    find: Callable[[Path], list[Path]]
    read: Callable[[Path, Scheme | None], Labels]
    suffix: str | None = None
    writer: type[Writer] | None = None


LAYOUTS = {
    "pts": Layout(pts.find, pts.read, None, pts.PtsWriter),
    "mtfl": Layout(mtfl.find, mtfl.read),
    "celeba": Layout(celeba.find, celeba.read),
    "wflw": Layout(wflw.find, wflw.read),
    "cfp": Layout(cfp.find, cfp.read),
    "imglab": Layout(imglab.find, imglab.read, ".xml", imglab.ImglabWriter),
    "json": Layout(json_file.find, json_file.read, ".json", json_file.JsonWriter),
    "jsonl": Layout(
        json_file.find_lines, json_file.read_by_line, ".jsonl", json_file.JsonLinesWriter
    ),
    "csv": Layout(csv_file.find, csv_file.read, ".csv", csv_file.CsvWriter),
    "coco": Layout(coco.find, coco.read, ".json", coco.CocoWriter),
    "cvat": Layout(cvat.find, cvat.read, ".xml"),
    "labelstudio": Layout(label_studio.find, label_studio.read, ".json"),
    "deeplabcut": Layout(deeplabcut.find, deeplabcut.read, ".csv"),
    "xy": Layout(xy_csv.find, xy_csv.read, ".csv"),
    "tps": Layout(tps.find, tps.read, ".tps"),
}
# By the names of `--format`, which calls imglab's "xml".
WRITERS = {name: layout.writer for name, layout in LAYOUTS.items() if layout.writer}
WRITERS["xml"] = WRITERS.pop("imglab")


def read_faces(root: Path, scheme: Scheme | None = None, layout: str | None = None) -> Labels:
    """Read a data set's labels.

    Args:
        root: Its folder, or its label file.
        scheme: What the points mean. By default, their names or their count say.
        layout: A name in `LAYOUTS`. By default, the only one that `root` has.

    Returns:
        The scheme, and a `LabelledFace` with (L, 2) 0-based points for each face.

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     text = "image,ear_x,ear_y,paw_x,paw_y\\na.jpg,1,2,3,4"
        ...     _ = Path(folder, "cats.csv").write_text(text)
        ...     scheme, faces = read_faces(Path(folder), layout="csv")
        >>> list(scheme.names), faces[0].name, faces[0].points.tolist()
        (['ear', 'paw'], 'a.jpg', [[1.0, 2.0], [3.0, 4.0]])
    """
    name, path = _choose(root, scheme, layout)
    found, faces = LAYOUTS[name].read(path, scheme)
    if not faces:
        raise LabelError(f"{path}: lists no faces")
    if scheme is not None and len(scheme) != (count := len(faces[0].points)):
        raise LabelError(f"{path}: has {count} points a face, not the {len(scheme)} asked for")
    return scheme or found, _placeable(faces)


def _placeable(faces: list[LabelledFace]) -> list[LabelledFace]:
    """Those with two labelled points or more. If there are none, all stay, to be refused."""
    is_placed = [int(np.isfinite(face.points).all(1).sum()) >= 2 for face in faces]
    if all(is_placed) or not any(is_placed):
        return faces
    first = faces[is_placed.index(False)].error("has fewer than two labelled points")
    _log.warning("%s; such faces are left out: %d of %d", first, is_placed.count(False), len(faces))
    return [face for face, is_kept in zip(faces, is_placed, strict=True) if is_kept]


def _choose(root: Path, scheme: Scheme | None, layout: str | None) -> tuple[str, Path]:
    if layout is not None and layout not in LAYOUTS:
        raise ValueError(f"layout is one of {', '.join(LAYOUTS)}, not {layout!r}")
    if not root.exists():
        raise FileNotFoundError(f"{root}: no such folder or label file")
    layouts = {layout: LAYOUTS[layout]} if layout else LAYOUTS
    found = [(name, path) for name, each in layouts.items() for path in each.find(root)]
    found = found or _by_suffix(root, layouts)
    if not found:
        kinds = f"the layout {layout!r}" if layout else f"any of the layouts {', '.join(LAYOUTS)}"
        hint = "; name the data set's folder" * root.is_file()
        raise LabelError(f"{root}: no labels found in {kinds}{hint}")
    if (paths := dict(found)).keys() == {"pts", "imglab"}:  # The XML may just repeat the others.
        with_pts = {face.name for face in pts.read(root, scheme)[1]}
        if imglab.pictures_in(root) <= with_pts:
            return "pts", root
    if len(paths) > 1:
        listed = ", ".join(n if p == root else f"{n} ({p.name})" for n, p in paths.items())
        advice = "name one with layout= or --layout"
        raise LabelError(f"{root}: has several layouts: {listed}; {advice}")
    if len(found) > 1:
        listed = ", ".join(path.name for _, path in found[:5])
        raise LabelError(f"{root}: has several label files ({listed}); name the one to use")
    return found[0]


def _by_suffix(root: Path, layouts: dict[str, Layout]) -> list[tuple[str, Path]]:
    """The one file that may hold labels, if nothing is recognised: its reader can say why not."""
    names = {each.suffix: name for name, each in reversed(layouts.items()) if each.suffix}
    if root.is_file() and len(layouts) == 1 and names:
        return [(name, root) for name in layouts]
    found = [(name, path) for suffix, name in names.items() for path in files_with(root, suffix)]
    found = [(name, path) for name, path in found if path.name.lower() != "boxes.csv"]
    return found if len(found) == 1 else []
