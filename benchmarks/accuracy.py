"""Landmark error on the 300-W test faces: as they are, resized, rolled, and in the openings."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from common import dlib_boxes, dlib_points, print_header, print_row, set_up

from torch_align import IBUG68
from torch_align.data import FaceSet
from torch_align.data.boxes import best_match
from torch_align.evaluation.metrics import summarise
from torch_align.formats.labels.labels import LabelledFace
from torch_align.geometry.boxes import extent
from torch_align.geometry.errors import normalised_errors
from torch_align.images.augmentation import Example, resize_and_roll
from torch_align.images.picture import Picture

# The upper and the lower points of each opening.
EYES, MOUTH = ([37, 38, 43, 44], [41, 40, 47, 46]), ([61, 62, 63], [67, 66, 65])


def fits(
    faces: list[LabelledFace], predict: Callable, scale: float = 1, roll: float = 0
) -> list[torch.Tensor]:
    """The points found, the labels and the boxes."""
    rows = []
    for face in faces:
        original = Example(Picture(face.path).rgb(), face.points, face.box)
        image, labels, box = resize_and_roll(original, scale, roll)
        rows.append((predict(image, box), torch.tensor(labels), torch.tensor(box)))
    return [torch.stack(column) for column in zip(*rows, strict=True)]


def report(name: str, faces: list[LabelledFace], predict: Callable, **change: float) -> None:
    errors = normalised_errors(*fits(faces, predict, **change), IBUG68)
    hard = torch.tensor([face.name.startswith("ibug/") for face in faces])
    summary = summarise(errors)
    means = (errors[~hard].mean().item(), errors[hard].mean().item(), summary.nme)
    print_row(name, *means, summary.std, f"{summary.auc:.3f}", f"{summary.failure_rate:.1f}%")


def report_openings(name: str, faces: list[LabelledFace], predict: Callable) -> None:
    """The mean error of each gap in percent of the eye span, on all faces and the extreme 5%."""
    points, labels, boxes = fits(faces, predict)
    span, row = IBUG68.normaliser("inter-ocular", labels, boxes), []
    for (upper, lower), widest in ((EYES, False), (MOUTH, True)):
        found, true = (
            100 * (p[:, upper] - p[:, lower]).norm(dim=2).mean(1) / span for p in (points, labels)
        )
        errors, extreme = (found - true).abs(), true.topk(len(faces) // 20, largest=widest).indices
        row += [errors.mean().item(), errors[extreme].mean().item()]
    print_row(name, *row)


def main() -> None:
    arguments, aligner, predictor, detector = set_up(__doc__)
    faces, theirs = FaceSet(arguments.data / "300w").split("test"), partial(dlib_points, predictor)

    def ours(image: np.ndarray, box: np.ndarray) -> torch.Tensor:
        return aligner.predict(image, boxes=box).points[0]

    columns = ("common", "challenging", "all", "s.d.", "AUC", "failures")
    print_header("300-W", *columns)
    report(arguments.model, faces, ours)
    for scale in (0.5, 0.7, 2, 8):
        report(f"resized {scale}x", faces, ours, scale=scale)
    for roll in (30, -30):
        report(f"rolled {roll}°", faces, ours, roll=roll)
    report("dlib", faces, theirs)

    # dlib depends on its own detector's boxes, so it is also compared where it is at its best.
    found = []
    for face in faces:
        boxes = dlib_boxes(detector, Picture(face.path).rgb())
        if (index := best_match(boxes, extent(torch.tensor(face.points)).numpy())) is not None:
            found.append(replace(face, box=boxes[index].numpy()))
    print_header(f"the {len(found)} faces that dlib finds, from its boxes", *columns)
    report(arguments.model, found, ours)
    report("dlib", found, theirs)

    print_header("openings", "eyes", "the narrowest 5%", "mouth", "the widest 5%")
    report_openings(arguments.model, faces, ours)
    report_openings("dlib, on its own boxes and faces", found, theirs)


if __name__ == "__main__":
    main()
