"""DeepLabCut's CollectedData CSV, or a project with one in each folder of labeled-data."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from torch_align.files import find_path
from torch_align.formats.labels.labels import Labels, as_points, picture_name
from torch_align.formats.labels.marks import matched_by_name
from torch_align.formats.labels.records import ListedFace, files_with, joined
from torch_align.formats.labels.tables import LabelError, Row, read_csv
from torch_align.geometry.schemes import Scheme


def _files(root: Path) -> list[Path]:
    return files_with(root, ".csv", r'(?m)^"?bodyparts"?\s*[,;\t]')


def _project_files(root: Path) -> list[Path]:
    """Predictions and machine labels, which have the same header, have other names."""
    folders = sorted((find_path(root, "labeled-data") or root).glob("[!.]*"))
    named = (f for folder in folders for f in sorted(folder.glob("[Cc]ollected[Dd]ata*")))
    return [path for file in named for path in _files(file)]


def find(root: Path) -> list[Path]:
    paths = _files(root)
    collected = [path for path in paths if path.name.lower().startswith("collecteddata")]
    return collected or ([root] if _project_files(root) else paths)


def read(path: Path, scheme: Scheme | None) -> Labels:
    paths, top = (_project_files(path), path) if path.is_dir() else ([path], path.parent)
    faces = list(joined((each, _placed(list(_faces(each)), each.parent, top)) for each in paths))
    names = dict.fromkeys(name for face in faces for name in face.names)
    return matched_by_name(path, faces, list(names), scheme)


def _placed(faces: list[ListedFace], folder: Path, top: Path) -> list[ListedFace]:
    """One video's frames lie beside its file, whatever their folder has been renamed to."""
    paths = [PurePosixPath(face.picture) for face in faces]
    if len({p.parent for p in paths}) > 1 or not any((folder / p.name).is_file() for p in paths):
        return faces
    way = folder.relative_to(top)
    return [
        f._replace(picture=(way / p.name).as_posix()) for f, p in zip(faces, paths, strict=True)
    ]


def _faces(path: Path) -> Iterator[ListedFace]:
    rows, header = read_csv(path, ["scorer"]), dict[str, Row]()
    for row in rows:
        header[row.fields[0].lower()] = row
        if "coords" in header:
            break
    if not header.keys() >= {"bodyparts", "coords"}:
        raise LabelError(f"{path}: needs the rows scorer, bodyparts and coords at its top")
    animals = _columns(header)
    axes = [axis.lower() for axis in header["coords"].fields]
    first, width = axes.index("x"), len(axes)  # Before `first` is the path, whole or in three.
    for row in rows:
        if any(axes[len(row.fields) :]) or any(row.fields[width:]):
            raise row.error(f"has {len(row.fields)} fields where the header has {width}")
        picture = picture_name("/".join(filter(None, row.fields[:first])))
        for parts in animals:
            cells = [row.fields[column] for pair in parts.values() for column in pair]
            points = as_points(row._replace(fields=cells).numbers())
            yield ListedFace(picture, points, None, row.place, names=tuple(parts))


def _columns(header: dict[str, Row]) -> list[dict[str, list[int]]]:
    """For each animal, the columns of the x and y of its body parts."""
    coords = header["coords"]
    axes, parts = [axis.lower() for axis in coords.fields], header["bodyparts"].fields
    if "likelihood" in axes:
        raise coords.error("these are a model's predictions; use a CollectedData file")
    owners = header["individuals"].fields if "individuals" in header else [""] * len(axes)
    animals: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for column, (owner, part, axis) in enumerate(zip(owners, parts, axes, strict=False)):
        if axis in ("x", "y", "z"):
            animals[owner][part].append(column)
    found = [(part, own) for animal in animals.values() for part, own in animal.items()]
    is_cut = any(axes[min(len(owners), len(parts)) :])
    if (
        is_cut
        or not found
        or any(not p or [axes[c] for c in own] != ["x", "y"] for p, own in found)
    ):
        raise coords.error("each body part needs its name over one x and one y")
    # "single" has the points that belong to no animal, such as an arena's corners.
    return [parts for owner, parts in animals.items() if owner != "single" or len(animals) == 1]
