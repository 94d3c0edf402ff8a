"""Readers for the published layouts of landmark data sets."""

from collections import Counter
from pathlib import Path

import numpy as np

from torch_align.data.dlib_layout import check_no_rival, label_files, read_dlib_layout
from torch_align.data.labels import LabelledFace, Split, picture_name
from torch_align.data.tables import (
    LabelError,
    Row,
    read_columns,
    read_csv,
    read_lines,
    read_words,
)
from torch_align.files import find_files
from torch_align.images import IMAGE_SUFFIXES, Array
from torch_align.schemes import FIVE, IBUG68, SCHEMES, Scheme

TEST_FOLDERS = {"test", "testset", "ibug", "01_indoor", "02_outdoor"}

_CELEBA_COLUMNS = [
    f"{point}_{axis}"
    for point in ("lefteye", "righteye", "nose", "leftmouth", "rightmouth")
    for axis in "xy"
]
# Each list of landmarks, and the folder of the pictures that it belongs to.
_CELEBA_LISTS = {
    "list_landmarks_align_celeba": "img_align_celeba",
    "list_landmarks_celeba": "img_celeba",
}
_CELEBA_SPLITS: dict[str, Split] = {"0": "train", "1": "validation", "2": "test"}

# CFP's 30 points among the 68, for a face that looks to the picture's right.
_CFP_POINTS = [*range(9), 17, 19, 21, 36, 37, 38, 39, 41, 40, 27, 28, 29, 30, 33, 32, 31]
_CFP_POINTS += [48, 51, 62, 57, 66]
_CFP_LAST_TRAINING_PERSON = 400


def read_faces(root: Path, scheme: Scheme | None = None) -> tuple[Scheme, list[LabelledFace]]:
    """Every face under `root`, in whichever layout it has, and the scheme of their points."""
    if root.is_file() and root.suffix.lower() == ".xml":
        return read_dlib_layout(root, scheme)
    if not root.is_dir():
        raise FileNotFoundError(f"{root}: no such folder or XML file")
    if faces := _read_mtfl(root) or _read_celeba(root):
        found = FIVE
    elif faces := _read_cfp(root):
        found = IBUG68
    else:
        return _read_pts_folder(root, scheme)
    if scheme is not None and len(scheme) != len(found):
        raise LabelError(f"{root}: has {len(found)} points a face, not the {len(scheme)} asked for")
    return scheme or found, faces


def read_pts(path: Path) -> Array:
    """The (L, 2) 0-based points of a .pts file, whose own coordinates are 1-based.

    A line of "-1 -1" or "nan nan" has no label. A line with both signs flipped is a point behind
    something, as MERL-RAV writes it.
    """
    points, declared = [], None
    for number, line in read_lines(path):
        key, colon, value = line.partition(":")
        if colon and key.strip().lower() == "n_points":
            declared = Row(path, number, [value]).numbers()[0]
        elif not colon and (fields := line.strip().strip("{}").split()):
            row = Row(path, number, fields)
            if len(fields) != 2:
                raise row.error(f"a point is two numbers, 'x y', not {line[:60]!r}")
            points.append(row.numbers())
    if declared is not None and declared != len(points):
        raise LabelError(f"{path}: says n_points: {declared:g}, but has {len(points)} points")
    array = np.array(points, np.float32).reshape(-1, 2)
    array[(array == -1).all(1) | np.isnan(array).any(1)] = np.nan
    # Where one coordinate alone is negative, points really are outside the picture.
    if not ((array < 0).sum(1) == 1).any():
        array = np.abs(array)
    return array - 1


def _read_pts_folder(root: Path, scheme: Scheme | None) -> tuple[Scheme, list[LabelledFace]]:
    labelled: dict[Path, LabelledFace] = {}
    files = list(find_files(root))
    pictures: dict[Path, list[Path]] = {}
    for file in files:
        if file.suffix.lower() in IMAGE_SUFFIXES:
            pictures.setdefault(file.with_suffix(""), []).append(file)
    for label in (file for file in files if file.suffix.lower() == ".pts"):
        beside = pictures.get(label.with_suffix(""), [])
        if len(beside) != 1:
            raise LabelError(f"{label}: needs one picture of its name, but has {len(beside)}")
        name = beside[0].relative_to(root)
        is_test = TEST_FOLDERS.intersection(part.lower() for part in name.parts[:-1])
        split: Split = "test" if is_test else "train"
        labelled[label] = LabelledFace(root, name.as_posix(), read_pts(label), split)
    if not labelled and label_files(root):
        return read_dlib_layout(root, scheme)
    if not labelled:
        layouts = ".pts files beside their pictures, imglab's XML, or MTFL's or CelebA's lists"
        raise LabelError(f"{root}: no labels found; expected {layouts}")
    check_no_rival(root, {face.name for face in labelled.values()})

    if scheme is None:
        counts = Counter(len(face.points) for face in labelled.values())
        known = [each for each in SCHEMES.values() if counts[len(each)]]
        scheme = max(known, key=lambda each: counts[len(each)], default=None)
    for label, face in labelled.items():
        if scheme is None or len(face.points) != len(scheme):
            wanted = " or ".join(str(len(s)) for s in ([scheme] if scheme else SCHEMES.values()))
            hint = "" if scheme else "; other counts need a `scheme`"
            raise LabelError(
                f"{label}: has {len(face.points)} points where {wanted} are expected{hint}"
            )
    assert scheme is not None
    return scheme, list(labelled.values())


def _read_mtfl(root: Path) -> list[LabelledFace]:
    faces = []
    lists: dict[str, Split] = {"training.txt": "train", "testing.txt": "test"}
    for file, split in lists.items():
        for row in read_words(root / file) if (root / file).is_file() else []:
            # The path may have spaces in it.
            ends = [field.lower().endswith(IMAGE_SUFFIXES) for field in row.fields]
            words = ends.index(True) + 1 if any(ends) else 1
            values = row.numbers(words)
            if len(values) not in (10, 14):
                layout = "x1..x5 y1..y5 and optionally 4 attributes"
                raise row.error(f"has {len(values)} numbers after the path; expected {layout}")
            name = picture_name(" ".join(row.fields[:words]))
            points = np.array(values[:10], np.float32).reshape(2, 5).T - 1
            faces.append(LabelledFace(root, name, np.ascontiguousarray(points), split))
    return faces


def _read_celeba(root: Path) -> list[LabelledFace]:
    lists = {path: images for n, images in _CELEBA_LISTS.items() if (path := _celeba_file(root, n))}
    for path, images in lists.items():
        # Kaggle's copy nests the folder in one of the same name.
        places = (f"{images}/{images}", images, f"Img/{images}")
        if folder := next((place for place in places if (root / place).is_dir()), None):
            return _celeba_faces(root, path, folder)
    for path, images in lists.items():
        raise LabelError(f"{path}: its pictures' folder, {images}, is not in {root}")
    return []


def _celeba_file(root: Path, name: str) -> Path | None:
    places = (
        root / f / f"{name}{suffix}" for f in ("", "Anno", "Eval") for suffix in (".txt", ".csv")
    )
    return next((path for path in places if path.is_file()), None)


def _celeba_faces(root: Path, path: Path, folder: str) -> list[LabelledFace]:
    if path.suffix == ".csv":
        rows = read_columns(path, ["image_id", *_CELEBA_COLUMNS])
    else:
        rows = read_words(path)
        count = rows.pop(0) if rows and len(rows[0].fields) == 1 else None
        rows = rows[1:] if rows and _CELEBA_COLUMNS[0] in rows[0].fields else rows
        if count and count.numbers() != [len(rows)]:
            raise count.error(f"says {count.fields[0]} faces, but the file has {len(rows)}")
    splits = _celeba_splits(root)
    faces = []
    for row in rows:
        if len(row.fields) != 11:
            raise row.error(f"has {len(row.fields) - 1} numbers after the name; expected 10")
        if splits and row.fields[0] not in splits:
            raise row.error(f"{row.fields[0]} is not in list_eval_partition")
        points = np.array(row.numbers(1), np.float32).reshape(5, 2)
        split = splits.get(row.fields[0], "train")
        faces.append(LabelledFace(root, f"{folder}/{row.fields[0]}", points, split))
    if not faces:
        raise LabelError(f"{path}: lists no faces")
    return faces


def _celeba_splits(root: Path) -> dict[str, Split]:
    path = _celeba_file(root, "list_eval_partition")
    if path is None:
        return {}
    if path.suffix == ".csv":
        rows = read_columns(path, ["image_id", "partition"])
    else:
        rows = read_words(path)
    for row in rows:
        if len(row.fields) != 2 or row.fields[1] not in _CELEBA_SPLITS:
            raise row.error("expected a picture's name, then 0, 1 or 2")
    return {row.fields[0]: _CELEBA_SPLITS[row.fields[1]] for row in rows}


def _read_cfp(root: Path) -> list[LabelledFace]:
    faces = []
    for path in sorted(root.glob("Fiducials/[0-9]*/profile/*.txt")):
        rows = [row.numbers() for row in read_csv(path)]
        if len(rows) != len(_CFP_POINTS) or any(len(row) != 2 for row in rows):
            raise LabelError(f"{path}: expected {len(_CFP_POINTS)} lines of 'x,y'")
        looks_right = rows[_CFP_POINTS.index(30)][0] > rows[0][0]
        points = np.full((len(IBUG68), 2), np.nan, np.float32)
        points[_CFP_POINTS if looks_right else np.array(IBUG68.mirror)[_CFP_POINTS]] = rows
        person = path.parent.parent.name
        split: Split = "train" if int(person) <= _CFP_LAST_TRAINING_PERSON else "test"
        faces.append(LabelledFace(root, f"Images/{person}/profile/{path.stem}.jpg", points, split))
    return faces
