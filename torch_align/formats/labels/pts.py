"""300-W's layout: a .pts file for each face."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from torch_align.arrays import Array
from torch_align.files import (
    find_files,
    find_path,
    fold_name,
    relative_names,
    replace_tail,
    write_atomically,
)
from torch_align.formats.labels.csv_file import CsvWriter, as_text, byte_order_mark, csv_line
from torch_align.formats.labels.labels import LabelledFace, Labels, Split, picture_name
from torch_align.formats.labels.results import Record, Writer
from torch_align.formats.labels.tables import LabelError, Row, read_columns, read_csv, read_lines
from torch_align.geometry.schemes import SCHEMES, Scheme
from torch_align.images.decoding import IMAGE_SUFFIXES

# Beside .pts files that are not beside their pictures: which picture each belongs to.
_INDEX = "pictures.csv"
_INDEX_COLUMNS = ["points", "image"]
# With fewer faces that mark a covered point, the others cannot be taken to have none.
_MARKED_SHARE = 0.05
_TEST_FOLDERS = {"test", "testset", "ibug", "01_indoor", "02_outdoor"}


def read_pts(path: Path) -> Array:
    """The (L, 2) 0-based points of one file, with NaN where a point has no label."""
    return _points_and_lines(path, signs_mark=True)[0]


def _points_and_lines(path: Path, signs_mark: bool) -> tuple[Array, list[int], Array]:
    """A .pts file's (L, 2) points, made 0-based, their lines, and (L,) which are covered.

    A line of "-1 -1" or "nan nan" has no label. With `signs_mark`, a line with both signs flipped
    is a point behind something, as MERL-RAV writes it.
    """
    points, lines, declared = [], [], None
    for number, line in read_lines(path):
        key, colon, value = line.partition(":")
        if colon and key.strip().lower() == "n_points":
            declared = Row(path, number, [value]).numbers()[0]
        elif not colon and (fields := line.strip().strip("{}").split()):
            row = Row(path, number, fields)
            if len(fields) != 2:
                raise row.error(f"a point is two numbers, 'x y', not {line[:60]!r}")
            points.append(row.numbers())
            lines.append(number)
    if declared is not None and declared != len(points):
        raise LabelError(f"{path}: says n_points: {declared:g}, but has {len(points)} points")
    array = np.array(points, np.float32).reshape(-1, 2)
    array[(array == -1).all(1) | np.isnan(array).any(1)] = np.nan
    # Where one coordinate alone is negative, points really are outside the picture.
    signs_mark &= not ((array < 0).sum(1) == 1).any()
    is_covered = (array[:, 0] < 0) & signs_mark
    return np.where(is_covered[:, None], -array, array) - 1, lines, is_covered


def _is_index(path: Path) -> bool:
    return path.name.lower() == _INDEX and path.is_file() and any(read_csv(path, _INDEX_COLUMNS))


def _read_index(path: Path) -> dict[str, str]:
    """The picture of each .pts file that `torch-align predict` has listed."""
    rows = read_columns(path, _INDEX_COLUMNS) if _is_index(path) else ()
    return {picture_name(row.fields[0]): picture_name(row.fields[1]) for row in rows}


def _index_in(folder: Path) -> Path:
    return find_path(folder, _INDEX) or folder / _INDEX


def _index_rows(pictures: dict[str, str]) -> str:
    return "".join(csv_line(*map(as_text, row)) for row in pictures.items())


def _files(root: Path) -> Iterator[Path]:
    files = find_files(root) if root.is_dir() else ()
    return (file for file in files if file.suffix.lower() == ".pts")


def find(root: Path) -> list[Path]:
    return [root] if any(_files(root)) else []


def read(root: Path, scheme: Scheme | None) -> Labels:
    files, faces, marked = list(find_files(root)), [], 0
    listed: dict[str, Path] = {}
    pictures: dict[str, list[Path]] = {}
    for file in files:
        if file.suffix.lower() in IMAGE_SUFFIXES:
            pictures.setdefault(fold_name(str(file.with_suffix(""))), []).append(file)
        for name, picture in _read_index(file).items():
            listed[fold_name(str(file.parent / name))] = file.parent / picture
    for label in (file for file in files if file.suffix.lower() == ".pts"):
        stem, indexed = label.with_suffix(""), listed.get(fold_name(str(label)))
        beside = [indexed] if indexed else pictures.get(fold_name(str(stem)), [])
        beside = [each for each in beside if each.with_suffix("") == stem] or beside
        if len(beside) != 1:
            raise LabelError(f"{label}: needs one picture of its name, but has {len(beside)}")
        folders = (part.lower() for part in label.relative_to(root).parts[:-1])
        split: Split = "test" if _TEST_FOLDERS.intersection(folders) else "train"
        points, lines, is_covered = _points_and_lines(label, signs_mark=not indexed)
        name = beside[0].relative_to(root).as_posix()
        place, marks = str(label), np.column_stack((points, is_covered))
        marked += bool(is_covered.any())
        faces.append(LabelledFace(root, name, points, split, None, 0, place, lines, marks))
    if marked <= _MARKED_SHARE * len(faces):
        faces = [replace(face, marks=None) for face in faces]

    counts = Counter(len(face.points) for face in faces)
    choices = [scheme] if scheme else list(SCHEMES.values())
    found = max(choices, key=lambda each: counts[len(each)])
    if odd := next((face for face in faces if len(face.points) != len(found)), None):
        wanted = " or ".join(
            str(len(each)) for each in ([found] if counts[len(found)] else choices)
        )
        hint = "" if scheme or counts[len(found)] else "; other counts need a `scheme`"
        cause = f"has {len(odd.points)} points where {wanted} are expected{hint}"
        raise LabelError(f"{odd.origin}: {cause}")
    return found, faces


def pts_text(points: Sequence[Sequence[float]]) -> str:
    """A .pts file, whose coordinates are 1-based, from (L, 2) 0-based points."""
    lines = [f"{x + 1:.2f} {y + 1:.2f}" for x, y in points]
    return "\n".join(["version: 1", f"n_points: {len(lines)}", "{", *lines, "}", ""])


class PtsWriter(Writer):
    """A folder with a .pts file for each face, and their index.

    A file is listed before it is written, so the folder can be read at any moment. Another run
    does the pictures that are not listed yet, and never replaces a .pts file.
    """

    takes_videos = False
    check_name = CsvWriter.check_name

    @classmethod
    def check_output(cls, output: Path | None) -> None:
        if output is None:
            raise ValueError("--format pts needs --output")
        listed, name_of = _read_index(index := _index_in(output)), relative_names(output)
        others = [path for path in _files(output) if name_of(path) not in listed]
        if others or (index.exists() and not _is_index(index)):
            cause = "may hold corrected labels; name another folder"
            raise FileExistsError(f"{others[0] if others else index}: {cause}")

    def __enter__(self) -> Self:
        self.check_output(self.output)
        self.folder = self.output or Path()
        self._index = _index_in(self.folder)
        self._listed = _read_index(self._index)
        name_of = relative_names(self.folder)
        self._pictures = {path: name_of(path) for path in self.names}
        self._stems, self._is_started = self._choose_stems(), False
        finished = set(self._listed.values())
        # The last picture may have been cut short. Elsewhere, a missing file was deleted.
        if (last := next(reversed(self._listed), None)) and not (self.folder / last).exists():
            finished.remove(self._listed[last])
        self.done = {path for path, name in self._pictures.items() if name in finished}
        if (first := next(_files(self.folder), None)) and len(read_pts(first)) != len(self.scheme):
            cause = f"is not of this model's {len(self.scheme)} points; name another folder"
            raise FileExistsError(f"{first}: {cause}")
        return self

    def _choose_stems(self) -> dict[Path, str]:
        """Pictures that share a name keep their suffixes, as do files that may be no pictures."""
        usual = (name for name in self.names.values() if name.suffix.lower() in IMAGE_SUFFIXES)
        keys = Counter(fold_name(str(name.with_suffix(""))) for name in usual)
        taken = {fold_name(str(name)) for name in self.names.values()}
        owners = {fold_name(label): picture for label, picture in self._listed.items()}
        # A picture's first file has the shortest name.
        labels = sorted(self._listed, key=len, reverse=True)
        earlier = {self._listed[label]: label[:-4] for label in labels}
        stems = {}
        for path, name in self.names.items():
            picture, key = self._pictures[path], fold_name(str(short := name.with_suffix("")))
            is_clear = keys[key] == 1 and key not in taken and not short.suffix[1:].isdecimal()
            is_clear &= name.suffix.lower() in IMAGE_SUFFIXES
            # download.2.pts is the second face of "download"; "download.2" may be a picture too.
            stem = (short if is_clear else name).as_posix() + "_" * name.suffix[1:].isdecimal()
            stem = stems[path] = earlier.get(picture) or stem
            if (owner := owners.get(fold_name(f"{stem}.pts"), picture)) != picture:
                cause = f"is for {owner}, not {picture}; name another folder"
                raise FileExistsError(f"{self.folder / stem}.pts: {cause}")
        return stems

    def write(self, record: Record) -> None:
        if not record.get("faces") or (picture := Path(record["image"])) in self.done:
            return
        labels = {
            f"{self._stems[picture]}{f'.{number}' * (number > 1)}.pts": face
            for number, face in enumerate(record["faces"], 1)
        }
        if not self._is_started:  # A spreadsheet may have saved the index in another form.
            text = csv_line(*_INDEX_COLUMNS) + _index_rows(self._listed)
            text = byte_order_mark([text, *self._pictures.values()]) + text
            write_atomically(self._index, text.encode(errors="surrogateescape"), backup=True)
            self._is_started = True
        new = {name: self._pictures[picture] for name in labels if name not in self._listed}
        replace_tail(self._index, _index_rows(new).encode(errors="surrogateescape"))
        for name, face in labels.items():
            if not (self.folder / name).exists():
                write_atomically(self.folder / name, pts_text(face["points"]).encode())
