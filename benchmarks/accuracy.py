"""Landmark error on the 300-W test faces, as they are, resized and rolled; and detection."""

from dataclasses import replace

import numpy as np
import torch
from common import print_header, print_row, rectangle, set_up

import torch_align
from torch_align.augmentation import Example, resize_and_roll
from torch_align.data import FaceSet, Source
from torch_align.data.boxes import best_match
from torch_align.data.labels import LabelledFace
from torch_align.detection_metrics import DetectionTally
from torch_align.geometry import extent
from torch_align.images import Picture
from torch_align.metrics import normalised_errors, summarise


def report(
    name: str, faces: list[LabelledFace], predict, scale: float = 1, roll: float = 0
) -> None:
    errors = []
    for face in faces:
        original = Example(Picture(face.path).rgb(), face.points, face.box)
        image, labels, box = resize_and_roll(original, scale, roll)
        points = torch.as_tensor(predict(image, box))
        errors.append(
            normalised_errors(points, torch.tensor(labels), torch.tensor(box), torch_align.IBUG68)
        )
    table = torch.stack(errors)
    hard = torch.tensor([face.name.startswith("ibug/") for face in faces])
    summary = summarise(table)
    means = (table[~hard].mean().item(), table[hard].mean().item(), summary.nme)
    print_row(name, *means, summary.std, f"{summary.auc:.3f}", f"{summary.failure_rate:.1f}%")


def main() -> None:
    arguments, aligner, predictor, detector = set_up(__doc__)
    faces = FaceSet(arguments.data / "300w").split("test")

    def ours(image: np.ndarray, box: np.ndarray) -> torch.Tensor:
        return aligner.predict(image, boxes=box).points[0]

    def theirs(image: np.ndarray, box: np.ndarray) -> list[tuple[int, int]]:
        return [(point.x, point.y) for point in predictor(image, rectangle(box)).parts()]

    def dlib_boxes(image: np.ndarray) -> torch.Tensor:
        corners = [(b.left(), b.top(), b.right(), b.bottom()) for b in detector(image, 0)]
        return torch.tensor(corners, dtype=torch.float32).reshape(-1, 4)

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
        boxes = dlib_boxes(Picture(face.path).rgb())
        if (index := best_match(boxes, extent(torch.tensor(face.points)).numpy())) is not None:
            found.append(replace(face, box=boxes[index].numpy()))
    print_header(f"the {len(found)} faces that dlib finds, from its boxes", *columns)
    report(arguments.model, found, ours)
    report("dlib", found, theirs)

    print_header("detector", "scenes: recall", "false a scene", "300-W: recall", "CFP: recall")
    for name, detect in (("ours", lambda image: aligner.detect(image).boxes), ("dlib", dlib_boxes)):
        summaries = []
        for folder in ("wider", "300w", "cfp"):
            tally = DetectionTally()
            for scene in Source(str(arguments.data / folder)).scenes("test"):
                boxes = detect(Picture(scene.path).rgb())
                tally.add(boxes, torch.ones(len(boxes)), torch.tensor(scene.boxes))
            summaries.append(tally.at())
        scenes, *singles = summaries
        print_row(
            name,
            f"{scenes.recall:.1f}%",
            scenes.false_per_scene,
            *(f"{s.recall:.1f}%" for s in singles),
        )


if __name__ == "__main__":
    main()
