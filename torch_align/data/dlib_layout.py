"""Data sets in dlib's layout: pictures that one or two imglab XML files label."""

from pathlib import Path

import numpy as np

from torch_align.data.labels import LabelledFace, Split, picture_name
from torch_align.data.tables import LabelError
from torch_align.imglab import Box, read_imglab
from torch_align.schemes import SCHEMES, Scheme, guess_scheme


def label_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.[xX][mM][lL]"))


def read_dlib_layout(root: Path, scheme: Scheme | None) -> tuple[Scheme, list[LabelledFace]]:
    """The faces of an XML file, or of those in a folder, with their own boxes."""
    folder, paths = (root, label_files(root)) if root.is_dir() else (root.parent, [root])
    try:
        files = {path: held for path in paths if (held := read_imglab(path))}
    except ValueError as error:
        raise LabelError(str(error)) from None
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
    found = {name for _, box in boxes for name in box.parts}
    numbered = all(name.isdecimal() for name in found)
    names = sorted(found, key=int) if numbered else sorted(found)
    if scheme is None:
        named_alike = [each for each in SCHEMES.values() if found <= set(each.names)]
        if numbered:
            scheme = guess_scheme(np.nanmedian([_in_box(box, names) for _, box in boxes], 0))
        else:
            scheme = min(named_alike, key=len, default=None) or Scheme(root.stem, names)
    if found <= set(scheme.names):
        names = list(scheme.names)
    elif numbered and int(names[-1]) < len(scheme):
        names = [str(index) for index in range(len(scheme))]
    elif not numbered or len(names) != len(scheme):
        odd = next(name for name in reversed(names) if name not in scheme.names)
        path, box = next((path, box) for path, box in boxes if odd in box.parts)
        cause = f"scheme {scheme.name!r}, of {len(scheme)} points, has no part {odd!r}"
        raise LabelError(f"{path}, line {box.line}: {cause}")
    return scheme, [
        LabelledFace(
            folder, picture_name(box.picture), _points(box, names), splits[path], box.corners
        )
        for path, box in boxes
    ]


def _points(box: Box, names: list[str]) -> np.ndarray:
    return np.array([box.parts.get(name, (np.nan, np.nan)) for name in names], np.float32)


def _in_box(box: Box, names: list[str]) -> np.ndarray:
    return (_points(box, names) - box.corners[:2]) / (box.corners[2:] - box.corners[:2])
