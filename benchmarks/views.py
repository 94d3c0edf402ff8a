"""Error by yaw, the choice of view, the yaw's own error, and what the scores are worth.

Further multi-view models, such as those of ferns and of trees, go in --others.
"""

from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from common import parser, print_header, print_row

import torch_align
from torch_align import IBUG68, Aligner
from torch_align.data import FaceSet
from torch_align.evaluation.metrics import area_under_roc
from torch_align.formats.labels.labels import LabelledFace
from torch_align.formats.labels.tables import read_columns
from torch_align.geometry.errors import normalised_errors
from torch_align.geometry.faces import Faces

RANGES = ((0, 30), (30, 60), (60, 180))
JUDGED = ("face68", "face68_multiview", "face68_accurate", "face68_linear")
SCORE_BINS = (0, 0.5, 0.9, 0.99, 1.01)


def fitted(
    model: Aligner, faces: list[LabelledFace], normaliser: str
) -> tuple[list[Faces], torch.Tensor]:
    found = model.predict([face.path for face in faces], [face.box for face in faces])
    points, boxes = (torch.cat([getattr(f, name) for f in found]) for name in ("points", "boxes"))
    labels = torch.tensor(np.stack([face.points for face in faces]))
    return found, normalised_errors(points, labels, boxes, IBUG68, normaliser)


def by_yaw(models: dict[str, Aligner], data: Path, split: str) -> None:
    aflw, cfp = (FaceSet(data / name).split(split) for name in ("aflw", "cfp"))
    table = {
        r.fields[0]: r.numbers(1)[0]
        for r in read_columns(data / "aflw/boxes.csv", ["image", "yaw"])
    }
    yaws = torch.tensor([table[face.name] for face in aflw])
    sides = torch.tensor([90 if np.isnan(face.points[0, 0]) else -90 for face in cfp])
    true_views = torch.cat((45 * (yaws / 45).round().clamp(-2, 2), sides))
    ranges = [f"AFLW {low}-{high}°" for low, high in RANGES]
    print_header(f"{split} faces", *ranges, "CFP", "view true or next", "yaw error")
    for name, model in models.items():
        (found, errors), (profiles, cfp_errors) = (
            fitted(model, aflw, "box"),
            fitted(model, cfp, "box"),
        )
        means = [
            errors[(yaws.abs() >= low) & (yaws.abs() < high)].mean().item() for low, high in RANGES
        ]
        near = (torch.cat([f.view for f in found + profiles]) - true_views).abs() <= 45
        off = (torch.cat([f.pose[:, 0] for f in found]) - yaws).abs().mean()
        print_row(
            name, *means, cfp_errors.mean().item(), f"{near.float().mean():.1%}", f"{off:.1f}°"
        )

    print_header(
        "face68_multiview: face, and its yaw", *(f"{v}°" for v in found[0].views), "chosen"
    )
    for wanted in (-85, -45, -20, 0, 20, 45, 85):
        face = aflw[(yaws - wanted).abs().argmin()]
        faces = models["face68_multiview"].predict(face.path, face.box)
        print_row(
            f"{Path(face.name).stem}, {table[face.name]:.0f}°",
            *faces.fitness[0].tolist(),
            f"{faces.view.item()}°",
        )


def scores(models: dict[str, Aligner], data: Path, split: str) -> None:
    faces, random = FaceSet(data / "300w").split(split), np.random.default_rng(0)
    empty = []
    for scene in torch_align.Source(str(data / "wider")).scenes(split):
        height, width = torch_align.Picture(scene.path).rgb().shape[:2]
        corners = random.uniform(0, (width - 80, height - 80), (10, 2))
        boxes = np.hstack((corners, corners + 80))
        apart = (boxes[:, None, :2] > scene.boxes[:, 2:]) | (
            boxes[:, None, 2:] < scene.boxes[:, :2]
        )
        empty.append((scene.path, boxes[apart.any(2).all(1)]))
    bins = list(pairwise(SCORE_BINS))
    good_in = [f"good fits, scores {low} to {min(high, 1)}" for low, high in bins]
    print_header("300-W", "AUROC", "mean score", "good fits", *good_in, "empty boxes: mean score")
    for name in JUDGED:
        found, errors = fitted(models[name], faces, "inter-ocular")
        score, good = torch.cat([f.scores for f in found]), errors <= 8
        parts = [good[(score >= low) & (score < high)] for low, high in bins]
        nothing = torch.cat([f.scores for f in models[name].predict(*zip(*empty, strict=True))])
        means = (
            f"{value:.3f}"
            for value in (area_under_roc(score, good), score.mean(), good.float().mean())
        )
        print_row(
            name,
            *means,
            *(f"{part.sum()} of {len(part)}" for part in parts),
            f"{nothing.mean():.3f}",
        )


def main() -> None:
    options = parser(__doc__, model=False)
    options.add_argument("--others", nargs="*", default=[], metavar="FILE")
    options.add_argument("--split", default="test", choices=("test", "validation"))
    arguments = options.parse_args()
    models = {Path(name).stem: torch_align.load(name) for name in (*JUDGED, *arguments.others)}
    models["its frontal view alone"] = Aligner(
        models["face68_multiview"].landmarker.views[0].cascade
    )
    by_yaw(models, arguments.data, arguments.split)
    scores(models, arguments.data, arguments.split)


if __name__ == "__main__":
    main()
