"""What the mean error hides: hard faces, closed eyes, covered points, uncertainty, pose, people."""

import argparse
import csv
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from common import parser, print_header, print_row

import torch_align
from torch_align import IBUG68, Aligner, Faces
from torch_align.data import FaceSet
from torch_align.evaluation.metrics import area_under_roc
from torch_align.formats.labels.tables import read_columns
from torch_align.geometry.boxes import box_size
from torch_align.geometry.openings import aspect_ratios, eyes_of

SETS = ("300w", "aflw", "wflw")
EYES = eyes_of(IBUG68)
# In percent of the box.
UNCERTAINTIES = (0, 1.5, 2, 3, 5, 8, np.inf)
# A spreadsheet has made dates of two of FairFace's age groups.
AGES = {"03-Sep": "3-9", "Oct-19": "10-19"}


class Results:
    """A data set's test faces, their labels among the 68 points, and what the model gives."""

    def __init__(self, model: Aligner, root: Path, split: str) -> None:
        data = FaceSet(root)
        self.faces = data.split(split)
        found = model.predict([f.path for f in self.faces], [f.box for f in self.faces])
        fields = ("points", "boxes", "scores", "logits")
        joined = {name: torch.cat([getattr(f, name) for f in found]) for name in fields}
        self.found = Faces(**joined, scheme=IBUG68, size=(0, 0))
        labels = torch.tensor(np.stack([face.points for face in self.faces]))
        self.labels = IBUG68.adopt(labels, data.scheme)[:, :68]
        self.percent = 100 / box_size(self.found.boxes)[:, None]
        self.errors = (self.found.points - self.labels).norm(dim=2) * self.percent


def points(results: dict[str, Results], poses: Path) -> None:
    errors, aflw = results["wflw"].errors.nanmean(1), results["aflw"]
    found = torch.cat([aspect_ratios(each.found.points[:, EYES]) for each in results.values()])
    true = torch.cat([aspect_ratios(each.labels[:, EYES]) for each in results.values()])
    marks = torch.tensor(np.stack([face.occlusion for face in aflw.faces]))
    chances, is_covered = aflw.found.occlusion[~marks.isnan()], marks[~marks.isnan()] > 0
    table = {
        row.fields[0]: row.numbers(1)
        for row in read_columns(poses, ["image", "yaw", "pitch", "roll"])
    }
    angles = np.array([table[face.name] for face in aflw.faces])
    misses = abs(torch_align.aflw2000_angles(aflw.found.rotation) - angles)
    print_header("", "figure")
    print_row("WFLW: error", errors.mean().item())
    print_row("WFLW: over 6", f"{(errors > 6).float().mean():.1%}")
    for name, chosen in (("closed", true < 0.12), ("open", true > 0.22)):
        share = (found[chosen] < 0.15).float().mean()
        print_row(f"{chosen.sum()} {name} eyes: read under 0.15", f"{share:.1%}")
    print_row("occlusion: AUROC", f"{area_under_roc(chances, is_covered):.3f}")
    print_row("mean chance; covered", f"{chances.mean():.3f}; {is_covered.float().mean():.3f}")
    for name, chosen in (("under 30°", abs(angles[:, 0]) < 30), ("all", slice(None))):
        means = ", ".join(f"{each:.1f}°" for each in misses[chosen].mean(0))
        print_row(f"yaw, pitch and roll: {name}", means)

    print_header("uncertainty: said, true (share of points)", *results)
    for low, high in pairwise(UNCERTAINTIES):
        cells = []
        for each in results.values():
            said = each.found.uncertainty * each.percent
            chosen = (low <= said) & (said < high) & ~each.errors.isnan()
            means = f"{said[chosen].mean():.1f}, {each.errors[chosen].mean():.1f}"
            cells.append(f"{means} ({chosen.sum() / (~each.errors.isnan()).sum():.0%})")
        print_row(f"{low} to {high}", *cells)


def people(model: Aligner, root: Path) -> dict[str, float]:
    """By group, the percentage of FairFace's validation crops whose face scores over 0.5."""
    groups = defaultdict(list)
    with (root / "val.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            faces = model.predict(root / row["file"])
            # A neighbour at the crop's edge must not stand in for the face.
            is_own = ((faces.boxes[:, :2] < 112) & (faces.boxes[:, 2:] > 112)).all(1)
            for key in ("race", "gender", "age"):
                name = f"{key}/{AGES.get(row[key], row[key])}"
                groups[name].append(bool((faces.scores[is_own] > 0.5).any()))
    print_header("FairFace", "faces", "score over 0.5")
    for name, hits in sorted(groups.items()):
        print_row(name, len(hits), f"{np.mean(hits):.1%}")
    return {name: round(100 * float(np.mean(hits)), 1) for name, hits in sorted(groups.items())}


def main() -> None:
    options: argparse.ArgumentParser = parser(__doc__)
    options.add_argument("--split", default="test", choices=("test", "validation"))
    options.add_argument("--people", action="store_true", help="also FairFace's groups")
    options.add_argument("--record", metavar="FILE", help="save the model with those in its card")
    arguments = options.parse_args()
    model, data = torch_align.load(arguments.model), arguments.data
    results = {name: Results(model, data / name, arguments.split) for name in SETS}
    points(results, data / "aflw/pose.csv")
    if arguments.people or arguments.record:
        model.card.figures["fairface_scored_over_half"] = people(model, data / "more/fairface")
    if arguments.record:
        model.save(arguments.record)


if __name__ == "__main__":
    main()
