"""Readers for the published layouts of landmark data sets."""

from pathlib import Path

import numpy as np

from torch_align.formats.labels.dlib_layout import label_files, read_dlib_layout
from torch_align.formats.labels.labels import LabelledFace, Split, picture_name
from torch_align.formats.labels.pts import read_pts_folder
from torch_align.formats.labels.records import RECORD_SUFFIXES, read_records
from torch_align.formats.labels.tables import LabelError, read_columns, read_csv, read_words
from torch_align.geometry.schemes import FIVE, IBUG68, WFLW98, Scheme
from torch_align.images.picture import IMAGE_SUFFIXES

_WFLW_LISTS = "list_98pt_rect_attr_train_test"
_WFLW_FOLDERS = ("", _WFLW_LISTS, "WFLW_annotations", f"WFLW_annotations/{_WFLW_LISTS}")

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
    if root.is_file() and root.suffix.lower() in RECORD_SUFFIXES:
        return read_records(root, scheme)
    if not root.is_dir():
        raise FileNotFoundError(f"{root}: no such folder, or XML, JSON or CSV file")
    if faces := _read_mtfl(root) or _read_celeba(root):
        found = FIVE
    elif faces := _read_cfp(root):
        found = IBUG68
    elif faces := _read_wflw(root):
        found = WFLW98
    else:
        return read_pts_folder(root, scheme) or _read_label_file(root, scheme)
    if scheme is not None and len(scheme) != len(found):
        raise LabelError(f"{root}: has {len(found)} points a face, not the {len(scheme)} asked for")
    return scheme or found, faces


def _read_label_file(root: Path, scheme: Scheme | None) -> tuple[Scheme, list[LabelledFace]]:
    if label_files(root):
        return read_dlib_layout(root, scheme)
    files = [f for f in sorted(root.glob("[!.]*")) if f.suffix.lower() in RECORD_SUFFIXES]
    files = [f for f in files if f.name != "boxes.csv" and ".partial" not in f.suffixes]
    if len(files) > 1:
        listed = ", ".join(file.name for file in files[:5])
        raise LabelError(f"{root}: has several label files ({listed}); name the one to use")
    if not files:
        layouts = (
            ".pts files beside their pictures, an XML, JSON or CSV file, or a published set's lists"
        )
        raise LabelError(f"{root}: no labels found; expected {layouts}")
    return read_records(files[0], scheme)


def _read_wflw(root: Path) -> list[LabelledFace]:
    faces, count = [], 2 * len(WFLW98)
    pictures = root / "WFLW_images" if (root / "WFLW_images").is_dir() else root
    parts: tuple[Split, ...] = ("train", "test")
    for split in parts:
        paths = (root / folder / f"list_98pt_rect_attr_{split}.txt" for folder in _WFLW_FOLDERS)
        for row in next((read_words(path) for path in paths if path.is_file()), []):
            if len(row.fields) <= count + 10:
                raise row.error(
                    f"has {len(row.fields)} fields, not 98 points, a box, 6 attributes and a name"
                )
            numbers, name = (
                np.array(row.numbers(0, count + 10), np.float32),
                picture_name(" ".join(row.fields[count + 10 :])),
            )
            points, box = numbers[:count].reshape(-1, 2), numbers[count : count + 4]
            faces.append(LabelledFace(pictures, name, points, split, box, origin=row.place))
    return faces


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
            faces.append(
                LabelledFace(root, name, np.ascontiguousarray(points), split, origin=row.place)
            )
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
        faces.append(
            LabelledFace(root, f"{folder}/{row.fields[0]}", points, split, origin=row.place)
        )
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
        table = read_csv(path)
        rows = [row.numbers() for row in table]
        if len(rows) != len(_CFP_POINTS) or any(len(row) != 2 for row in rows):
            raise LabelError(f"{path}: expected {len(_CFP_POINTS)} lines of 'x,y'")
        looks_right = rows[_CFP_POINTS.index(30)][0] > rows[0][0]
        points = np.full((len(IBUG68), 2), np.nan, np.float32)
        places = _CFP_POINTS if looks_right else np.array(IBUG68.mirror)[_CFP_POINTS]
        line_of = dict(zip(places, (row.line for row in table), strict=True))
        points[places], lines = rows, [line_of.get(point, 1) for point in range(len(IBUG68))]
        person = path.parent.parent.name
        split: Split = "train" if int(person) <= _CFP_LAST_TRAINING_PERSON else "test"
        faces.append(
            LabelledFace(
                root,
                f"Images/{person}/profile/{path.stem}.jpg",
                points,
                split,
                origin=str(path),
                lines=lines,
            )
        )
    return faces
