"""Error against time for our models and their peers, on one thread, as tables and a plot."""

import json
import subprocess
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import dlib
import numpy as np
import torch
from common import (
    DLIB_MODEL,
    dlib_boxes,
    dlib_points,
    facenet_mtcnn,
    parser,
    print_header,
    print_row,
    published_mtcnn,
    rectangle,
)
from matplotlib.figure import Figure
from speed import median_times, set_threads
from trees import mean_error
from yunet import YuNet

import torch_align
from torch_align import FIVE, IBUG68
from torch_align.data import FaceSet
from torch_align.evaluation.evaluate import face_errors
from torch_align.evaluation.metrics import summarise
from torch_align.formats.labels.labels import LabelledFace
from torch_align.images.picture import Picture

TIMED = 200
# They are in the tables, but would crowd the plot.
BASELINES = ("mtcnn", "cfan", "dcnn")
# YuNet's points are better than on a picture at half size, which is enough for its boxes.
YUNET = {"threshold": 0.6, "scale": 1.0}


def peers_errors(found: Iterable, faces: list[LabelledFace]) -> torch.Tensor:
    """Of the (N, 5, 2) points in each picture, the best: a peer never takes the wrong face."""
    errors = []
    for points, face in zip(found, faces, strict=True):
        distances = np.linalg.norm(np.reshape(points, (-1, 5, 2)) - face.points, axis=2).mean(1)
        errors.append(distances.min(initial=np.inf) / np.linalg.norm(np.subtract(*face.points[:2])))
    return 100 * torch.tensor(errors)


def mediapipe(python: str, faces: list[LabelledFace]) -> list[dict]:
    command = [python, Path(__file__).with_name("mediapipe_points.py"), *(f.path for f in faces)]
    output = subprocess.run(command, check=True, capture_output=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def times(calls: dict[str, Callable], cases: list) -> dict[str, float]:
    # Each goes through all of the faces, or the second would find the picture in the cache.
    return {name: median_times(cases, call)[0] for name, call in calls.items()}


def plot(panels: list[dict], path: Path) -> None:
    figure = Figure(figsize=(11, 4), layout="constrained")
    labels = (
        ("300-W: 68 points from a box", "error, % of the eye span"),
        ("MTFL: five points from the photo alone", "failed or missed, %"),
    )
    for axes, results, (title, error) in zip(figure.subplots(1, 2), panels, labels, strict=True):
        shown = sorted((place, name) for name, place in results.items() if name not in BASELINES)
        for number, (place, name) in enumerate(shown):
            axes.plot(*place, "o", color="C0" if name.startswith("face") else "grey")
            offset = (5, -10) if number % 2 else (5, 4)
            axes.annotate(name, place, xytext=offset, textcoords="offset points", fontsize=8)
        axes.set(title=title, xlabel="ms on one thread", ylabel=error, xscale="log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:.0e}"[0] in "25" else "")
        axes.margins(x=0.35, y=0.12)
    axes.set_yscale("log")
    axes.set_yticks([2, 5, 10, 20, 40], [2, 5, 10, 20, 40])
    axes.yaxis.set_minor_formatter("")
    figure.savefig(path, dpi=90)


def main() -> None:
    options = parser(__doc__, model=False)
    add = options.add_argument
    add("--mediapipe", metavar="PYTHON", required=True, help="its environment's Python")
    add("--yunet", metavar="FILE", required=True, help="see yunet.py")
    add("--out", type=Path, default=Path("docs/frontier.png"), help="default: %(default)s")
    arguments = options.parse_args()
    boxed, photos = (FaceSet(arguments.data / name).split("test") for name in ("300w", "mtfl"))
    predictor, detector = dlib.shape_predictor(DLIB_MODEL), dlib.get_frontal_face_detector()
    yunet = YuNet(arguments.yunet)
    models = {name: torch_align.load(name) for name in torch_align.MODEL_NAMES if name != "face98"}
    dense = {name: model for name, model in models.items() if model.scheme == IBUG68}
    set_threads(1)

    def pictures(faces: list[LabelledFace]) -> Iterable[np.ndarray]:
        return (Picture(face.path).rgb() for face in faces)

    def dlib_five(image: np.ndarray) -> list[np.ndarray]:
        shapes = (dlib_points(predictor, image, b.numpy()) for b in dlib_boxes(detector, image))
        return [IBUG68.convert(shape, FIVE).numpy() for shape in shapes]

    means = {n: face_errors(m, boxed, IBUG68, "inter-ocular").mean() for n, m in dense.items()}
    shapes = map(partial(dlib_points, predictor), pictures(boxed), (face.box for face in boxed))
    means["dlib"] = mean_error(list(shapes), boxed)
    models["published MTCNN"] = torch_align.load(published_mtcnn())
    errors = {n: face_errors(m, photos, FIVE, "inter-pupil", True) for n, m in models.items()}
    found = {
        "dlib": map(dlib_five, pictures(photos)),
        "YuNet": map(partial(yunet.points, **YUNET), pictures(photos)),
        "MediaPipe": (line["faces"] for line in mediapipe(arguments.mediapipe, photos)),
    }
    errors |= {name: peers_errors(points, photos) for name, points in found.items()}

    print_header("300-W, from the box", "error", "ms")
    calls = {n: lambda image, box, _, m=m: m.predict(image, box) for n, m in dense.items()}
    calls["dlib"] = lambda image, _, box: predictor(image, box)
    cases = [
        (Picture(f.path).rgb(), f.box, rectangle(f.box)) for f in boxed[:: len(boxed) // TIMED]
    ]
    left = {name: (ms, float(means[name])) for name, ms in times(calls, cases).items()}
    for name, (ms, error) in left.items():
        print_row(name, error, ms)

    print_header("MTFL, from the photo alone", "mean", "s.d.", "missed", "failed or missed", "ms")
    calls = {name: model.predict for name, model in models.items()}
    calls["published MTCNN"] = partial(facenet_mtcnn().detect, landmarks=True)
    calls["dlib"] = lambda image: [predictor(image, box) for box in detector(image, 0)]
    calls["YuNet"] = partial(yunet.network, scale=YUNET["scale"])
    ms, right = times(calls, [(image,) for image in pictures(photos[:TIMED])]), {}
    ms["MediaPipe"] = np.median([r["ms"] for r in mediapipe(arguments.mediapipe, photos[:TIMED])])
    for name, each in errors.items():
        summary = summarise(each, 10)
        rates = f"{summary.missed / len(photos):.1%}", f"{summary.failure_rate:.1f}%"
        print_row(name, summary.nme, summary.std, *rates, ms[name])
        right[name] = ms[name], summary.failure_rate
    plot([left, right], arguments.out)


if __name__ == "__main__":
    main()
