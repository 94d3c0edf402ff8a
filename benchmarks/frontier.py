"""Error against time for every model, on one thread, as a table and a plot.

dlib retrained on our faces takes ten minutes on two cores to make, and is kept in --out.
"""

from functools import partial
from pathlib import Path

import dlib
import torch
from common import (
    DLIB_MODEL,
    dlib_boxes,
    dlib_points,
    mediapipe_ms,
    parser,
    print_header,
    print_row,
    published_mtcnn,
    rectangle,
)
from facenet_pytorch import MTCNN
from matplotlib.figure import Figure
from speed import median_times, set_threads
from trees import REPEATS, mean_error, train_dlib

import torch_align
from torch_align import FIVE, IBUG68
from torch_align.data import FaceSet
from torch_align.data.boxes import best_match
from torch_align.evaluation.evaluate import face_errors
from torch_align.evaluation.metrics import summarise
from torch_align.geometry.errors import normalised_errors
from torch_align.images.picture import Picture

TIMED = 300


def from_boxes(root: Path, models: dict, predictors: dict) -> dict[str, tuple[float, float]]:
    faces = FaceSet(root).split("test")
    cases = [(Picture(face.path).rgb(), face.box, rectangle(face.box)) for face in faces]
    ours = {name: model for name, model in models.items() if model.scheme == IBUG68}
    errors = [
        face_errors(model, faces, IBUG68, "inter-ocular").mean().item() for model in ours.values()
    ]
    errors += [
        mean_error([dlib_points(p, *case[:2]) for case in cases], faces)
        for p in predictors.values()
    ]
    calls = [lambda image, box, _, m=m: m.predict(image, box) for m in ours.values()]
    calls += [lambda image, _, box, p=p: p(image, box) for p in predictors.values()]
    # Each goes through all of the faces, or the second would find the picture in the cache.
    times = [median_times(cases, call)[0] for call in calls]
    print_header("300-W, from the box", "error", "ms")
    for row in zip([*ours, *predictors], errors, times, strict=True):
        print_row(*row)
    return dict(zip([*ours, *predictors], zip(times, errors, strict=True), strict=True))


def from_photos(root: Path, models: dict, predictors: dict) -> dict[str, tuple[float, float]]:
    faces, detector = FaceSet(root).split("test"), dlib.get_frontal_face_detector()
    errors = {
        name: face_errors(model, faces, FIVE, "inter-pupil", True) for name, model in models.items()
    }
    errors |= {name: torch.full((len(faces),), torch.inf) for name in predictors}
    for row, face in enumerate(faces):
        boxes = dlib_boxes(detector, image := Picture(face.path).rgb())
        for name, predictor in (
            predictors.items() if (index := best_match(boxes, face.box)) is not None else ()
        ):
            points = IBUG68.convert(dlib_points(predictor, image, boxes[index].numpy()), FIVE)
            errors[name][row] = normalised_errors(points, torch.tensor(face.points), boxes, FIVE)
    calls = {name: model.predict for name, model in models.items()}
    calls |= {
        name: lambda i, p=p: [p(i, box) for box in detector(i, 0)] for name, p in predictors.items()
    }
    calls["published MTCNN"] = partial(MTCNN(min_face_size=40).detect, landmarks=True)
    cases, results = [(Picture(face.path).rgb().copy(),) for face in faces[:TIMED]], {}
    print_header("MTFL, from the photo alone", "mean", "s.d.", "missed", "failed or missed", "ms")
    for name, each in errors.items():
        summary, (ms,) = summarise(each, 10), median_times(cases, calls[name])
        rates = f"{summary.missed / len(faces):.1%}", f"{summary.failure_rate:.1f}%"
        print_row(name, summary.nme, summary.std, *rates, ms)
        results[name] = ms, summary.failure_rate
    return results


def plot(panels: list[dict], mediapipe: float, path: Path) -> None:
    figure = Figure(figsize=(11, 4), layout="constrained")
    labels = (
        ("300-W: 68 points from a box", "error, % of the eye span"),
        ("MTFL: five points from the photo alone", "failed or missed, %"),
    )
    for axes, results, (title, error) in zip(figure.subplots(1, 2), panels, labels, strict=True):
        for number, (name, place) in enumerate(sorted(results.items(), key=lambda item: item[1])):
            axes.plot(*place, "o", color="C0" if name.startswith("face") else "grey")
            offset = (5, 4) if number % 2 else (5, -10)
            axes.annotate(name, place, xytext=offset, textcoords="offset points", fontsize=8)
        axes.set(title=title, xlabel="ms on one thread", ylabel=error, xscale="log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:.0e}"[0] in "25" else "")
        axes.margins(x=0.25, y=0.12)
    axes.set_yscale("log")
    axes.set_yticks([2, 5, 10, 20, 40], [2, 5, 10, 20, 40])
    axes.yaxis.set_minor_formatter("")
    axes.axvline(mediapipe, color="grey", linestyle=":")
    axes.annotate(
        " MediaPipe's time", (mediapipe, 0.95), xycoords=("data", "axes fraction"), fontsize=8
    )
    figure.savefig(path, dpi=90)


def main() -> None:
    options = parser(__doc__, model=False)
    options.add_argument(
        "--mediapipe", metavar="PYTHON", required=True, help="its environment's Python"
    )
    options.add_argument(
        "--out", type=Path, default=Path("runs/frontier"), help="default: %(default)s"
    )
    arguments = options.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    if not (retrained := arguments.out / "dlib.dat").exists():
        train_dlib(
            FaceSet(arguments.data / "300w", exclude=REPEATS, validation=0).split("train"),
            retrained,
        )
    predictors = {
        "dlib": dlib.shape_predictor(DLIB_MODEL),
        "dlib, retrained": dlib.shape_predictor(str(retrained)),
    }
    models = {name: torch_align.load(name) for name in torch_align.MODEL_NAMES if name != "face98"}
    models["published MTCNN"] = torch_align.load(published_mtcnn())
    set_threads(1)
    panels = [
        from_boxes(arguments.data / "300w", models, predictors),
        from_photos(arguments.data / "mtfl", models, predictors),
    ]
    mediapipe = mediapipe_ms(
        arguments.mediapipe,
        [f.path for f in FaceSet(arguments.data / "mtfl").split("test")[:TIMED]],
    )
    print_row("MediaPipe", "", "", "", "", mediapipe)
    plot(panels, mediapipe, arguments.out / "frontier.png")


if __name__ == "__main__":
    main()
