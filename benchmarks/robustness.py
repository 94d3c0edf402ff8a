"""Models' errors on AFLW's faces as they are made harder, from a box and from the photo alone.

Errors are in percent of the box, and capped: a face that is missed counts as the cap, and as a
failure. Five-point models are scored on their five. Finished levels are kept in --out: empty it
when the models change.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import dlib
import numpy as np
import torch
from common import (
    DLIB_MODEL,
    dlib_boxes,
    dlib_points,
    parser,
    print_header,
    print_row,
)
from corruptions import CORRUPTIONS, shift
from matplotlib.figure import Figure

import torch_align
from torch_align import IBUG68
from torch_align.data import FaceSet
from torch_align.data.boxes import best_match
from torch_align.geometry.errors import DEFAULT_FAILURE, normalised_errors
from torch_align.geometry.head import HEAD68
from torch_align.images.augmentation import Example
from torch_align.images.picture import Picture

CAP, RESAMPLES = 15.0, 2000
MODES = ("from the box", "from the photo alone")


def ours(model: torch_align.Aligner, face: Example, alone: bool) -> tuple:
    faces = model.predict(face.pixels, None if alone else face.box)
    return faces.points, faces.boxes, model.scheme


def dlibs(predictor, detector, face: Example, alone: bool) -> tuple:
    boxes = dlib_boxes(detector, face.pixels) if alone else torch.tensor(face.box[None])
    return [dlib_points(predictor, face.pixels, box.numpy()) for box in boxes], boxes, IBUG68


def error(model: Callable, face: Example, alone: bool) -> float:
    points, boxes, scheme = model(face, alone)
    if (index := best_match(boxes, face.box) if alone else 0) is None:
        return CAP
    labels = IBUG68.convert(face.points, scheme)
    return min(
        normalised_errors(points[index], labels, torch.tensor(face.box), scheme, "box").item(), CAP
    )


def measure(
    models: dict[str, Callable], faces: list[Example], corruption, level: float, out: Path
) -> np.ndarray:
    """(modes, models, faces) errors."""
    if not (path := out / f"{corruption.__name__ if level else 'clean'}_{level}.npy").exists():
        random = np.random.default_rng(0)
        faces = [corruption(face, level, random) for face in faces] if level else faces
        modes = (False,) if corruption is shift and level else (False, True)
        errors = np.full((len(MODES), len(models), len(faces)), np.nan)
        errors[: len(modes)] = [
            [[error(m, f, alone) for f in faces] for m in models.values()] for alone in modes
        ]
        np.save(out / "partial.npy", errors)
        (out / "partial.npy").replace(path)
    return np.load(path)


def interval(differences: np.ndarray) -> str:
    """The mean, and its 95% bootstrap interval over faces."""
    means = np.random.default_rng(0).choice(differences, (RESAMPLES, len(differences))).mean(1)
    low, high = np.percentile(means, (2.5, 97.5))
    return f"{differences.mean():+.2f} ({low:+.2f}, {high:+.2f})"


def plot(results: dict, names: list[str], path: Path) -> None:
    figure = Figure(figsize=(15, 12), layout="constrained")
    grid = figure.subplots(4, 4).reshape(2, 8)
    for column, (corruption, (label, levels)) in enumerate(CORRUPTIONS.items()):
        errors = np.array([results[corruption, level] for level in (0, *levels)])
        curves = errors[:, 0].mean(2), 100 * (errors[:, 1] > DEFAULT_FAILURE).mean(2)
        titles = "error from the box, %", "failed or missed from the photo, %"
        for axes, curve, title in zip(grid[:, column], curves, titles, strict=True):
            for name, values in zip(names, curve.T, strict=True):
                style = (
                    {"linewidth": 3}
                    if name in ("face68", "dlib")
                    else {"linestyle": "-" if "68" in name else ":"}
                )
                axes.plot(["none", *map(str, levels)], values, label=name, **style)
            axes.set(xlabel=label, ylabel=title, ylim=(0, None))
    grid[1, -1].clear()
    grid[1, -1].legend(
        *grid[0, 0].get_legend_handles_labels(), loc="center", title="dotted: five points"
    )
    grid[1, -1].axis("off")
    figure.savefig(path, dpi=80)


def main() -> None:
    options = parser(__doc__, model=False)
    options.add_argument("--split", default="test", choices=("test", "validation"))
    options.add_argument(
        "--out", type=Path, default=Path("runs/robustness"), help="default: %(default)s"
    )
    others = "names or files, beside face68 and dlib (default: %(default)s)"
    options.add_argument("--models", nargs="*", default=["face68_linear", "face5"], help=others)
    arguments = options.parse_args()
    (out := arguments.out / arguments.split).mkdir(parents=True, exist_ok=True)
    sources = {Path(source).stem: source for source in ("face68", *arguments.models)}
    models = {name: partial(ours, torch_align.load(source)) for name, source in sources.items()}
    models["dlib"] = partial(
        dlibs, dlib.shape_predictor(DLIB_MODEL), dlib.get_frontal_face_detector()
    )
    labelled = FaceSet(arguments.data / "aflw").split(arguments.split)
    faces = [Example(Picture(face.path).rgb(), face.points, face.box) for face in labelled]
    frontal = abs(HEAD68.fit(np.stack([face.points for face in faces])).angles[:, 0]) < 30

    results = {}
    columns = (f"face68 less dlib, {mode}" for mode in (*MODES, "from the box, under 30°"))
    print_header("corruption", "face68, from the box", *columns)
    for number, (corruption, (label, levels)) in enumerate(CORRUPTIONS.items()):
        for level in (0, *levels):
            results[corruption, level] = errors = measure(models, faces, corruption, level, out)
            gaps = errors[:, 0] - errors[:, -1]
            cells = [
                "" if np.isnan(each).any() else interval(each) for each in (*gaps, gaps[0, frontal])
            ]
            if level or not number:
                print_row(
                    f"{label}: {level}" if level else "none", float(errors[0, 0].mean()), *cells
                )
    plot(results, list(models), out / "robustness.png")
    print(f"\nThe curves are in {out / 'robustness.png'}")


if __name__ == "__main__":
    main()
