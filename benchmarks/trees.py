"""dlib's own model through our trees.

--train races our trainer against dlib's, on two threads. --missing trains without some labels.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import dlib
import numpy as np
import torch
from common import dlib_boxes, dlib_points, print_header, print_row, rectangle, set_up
from speed import median_times, set_threads
from training import fit

import torch_align
from torch_align import IBUG68
from torch_align.data import FaceSet
from torch_align.data.boxes import best_match
from torch_align.formats.labels.imglab import imglab_text
from torch_align.formats.labels.labels import LabelledFace
from torch_align.geometry.errors import normalised_errors
from torch_align.images.augmentation import Example
from torch_align.images.picture import Picture

THREADS = 2
REPEATS = [f"lfpw/trainset/image_{number}.jpg" for number in ("0215", "0828", "0862")]


def mean_error(points: list[torch.Tensor], faces: list[LabelledFace]) -> float:
    labels = torch.tensor(np.stack([face.points for face in faces]))
    return normalised_errors(torch.stack(points), labels, torch.ones(4), IBUG68).mean().item()


def race(name: str, ours: torch_align.Aligner, theirs, faces: list[LabelledFace]) -> None:
    """One model in both libraries."""
    cases = [(Picture(face.path).rgb(), face.box, rectangle(face.box)) for face in faces]
    points = [ours.predict(image, box).points[0] for image, box, _ in cases]
    gaps = [p - dlib_points(theirs, *case[:2]) for p, case in zip(points, cases, strict=True)]
    same = np.mean([gap.abs().max() <= 0.501 for gap in gaps])
    set_threads(1)
    times = median_times(cases, lambda i, b, _: ours.predict(i, b), lambda i, _, r: theirs(i, r))
    print_header(name, "NME", "faces with dlib's points", "ours, ms", "dlib, ms", "times as fast")
    print_row("", mean_error(points, faces), f"{same:.1%}", *times, times[1] / times[0])


def from_photos(ours: torch_align.Aligner, theirs, detector, faces: list[LabelledFace]) -> None:
    rows = []
    for face in faces:
        image = Picture(face.path).rgb()
        found, boxes = ours.predict(image), dlib_boxes(detector, image)
        one, other = best_match(found.boxes, face.box), best_match(boxes, face.box)
        if one is not None and other is not None:
            rows.append((found.points[one], dlib_points(theirs, image, boxes[other].numpy()), face))
    *points, shared = map(list, zip(*rows, strict=True))
    print_header("from the photo alone", "our pipeline", "dlib's")
    print_row(f"NME on the {len(shared)} faces both find", *(mean_error(p, shared) for p in points))


def write_labels(path: Path, faces: list[LabelledFace], missing: float = 0) -> None:
    """imglab's XML, without a random share of the points."""
    text = imglab_text(path.parent, ((f.path, f.box[None], f.points[None]) for f in faces))
    random = np.random.default_rng(0)
    lines = [line for line in text.split("\n") if "<part" not in line or random.random() >= missing]
    path.write_text("\n".join(lines), "utf-8")


def mirrored(face: LabelledFace, path: Path) -> LabelledFace:
    pixels, points, box = Example(cv2.imread(str(face.path)), face.points, face.box).mirrored(
        IBUG68
    )
    cv2.imwrite(str(path), pixels)
    return replace(face, root=path.parent, name=path.name, points=points, box=box)


def score(path: Path, test: list[LabelledFace]) -> float:
    model = torch_align.load(path)
    return mean_error([model.predict(face.path, face.box).points[0] for face in test], test)


def train_ours(
    faces: list[LabelledFace], test: list[LabelledFace], folder: Path, missing: float = 0
) -> Path:
    labels, model = folder / f"{missing}.xml", folder / f"{missing}.safetensors"
    write_labels(labels, faces, missing)
    seconds, memory = fit("trees.yaml", model, f"--data.root={labels}", "--data.validation=0")
    print_row(f"ours, {missing:.0%} of labels removed", score(model, test), round(seconds), memory)
    return model


def train_dlib(faces: list[LabelledFace], model: Path) -> float:
    """dlib's trainer with its defaults, on the faces and their mirrors. Returns its seconds."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        mirrors = [mirrored(face, folder / f"{index}.bmp") for index, face in enumerate(faces)]
        write_labels(folder / "both.xml", faces + mirrors)
        options, start = dlib.shape_predictor_training_options(), time.perf_counter()
        options.num_threads = THREADS
        dlib.train_shape_predictor(str(folder / "both.xml"), str(model), options)
        return time.perf_counter() - start


def train_both(faces: list[LabelledFace], test: list[LabelledFace], folder: Path) -> None:
    ours = torch_align.load(train_ours(faces, test, folder))
    seconds = train_dlib(faces, folder / "dlib.dat")
    print_row("dlib", score(folder / "dlib.dat", test), round(seconds), "")

    torch_align.write_dlib(folder / "ours.dat", ours.landmarker)
    race("our trees, exported", ours, dlib.shape_predictor(str(folder / "ours.dat")), test)


def main() -> None:
    arguments, _, predictor, detector = set_up(__doc__, "--train", "--missing")
    data = FaceSet(arguments.data / "300w", exclude=REPEATS, validation=0)
    test, ours = data.split("test"), torch_align.load(arguments.dlib_model)
    race("dlib's released model", ours, predictor, test)
    from_photos(ours, predictor, detector, test)
    if arguments.train or arguments.missing:
        print_header("trainer", "300-W NME", "seconds", "peak GB")
    with tempfile.TemporaryDirectory() as folder:
        for missing in (0.25, 0.5) if arguments.missing else ():
            train_ours(data.split("train"), test, Path(folder), missing)
        if arguments.train:
            train_both(data.split("train"), test, Path(folder))


if __name__ == "__main__":
    main()
