"""Measure the mean head of `geometry/head.py` on AFLW's training faces, and print its table.

The 3-D points, and each face's size and place, are fitted to the labels, with each face's rotation
held at AFLW2000's, from pose.csv. So the head is level where AFLW2000's is.

    python scripts/measure_head.py data/aflw
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from torch_align import IBUG68
from torch_align.data import FaceSet
from torch_align.formats.labels.tables import read_columns
from torch_align.geometry.boxes import box_size
from torch_align.geometry.rotations import aflw2000_rotations, angles_of

# In hundredths of the box: rounds off the distance at zero.
SOFTNESS = 0.5


def symmetric(head: torch.Tensor) -> torch.Tensor:
    return (head + head[IBUG68.mirror] * torch.tensor([-1, 1, 1])) / 2


def fit(labels: torch.Tensor, rotations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The (L, 3) head, and each point's typical miss."""
    known = labels.isfinite().all(2)
    head = torch.nn.functional.pad(labels[rotations[:, 2, 2] > 0.97].nanmean(0), (0, 1))
    head[:, 2] = head[:, 0].square() / 50
    scale, shift = torch.ones(len(labels), 1, 1), torch.zeros(len(labels), 1, 2)
    rates = {head: 0.5, shift: 0.5, scale: 0.01}
    optimiser = torch.optim.Adam(
        [{"params": t.requires_grad_(), "lr": r} for t, r in rates.items()]
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 600)
    for _ in range(schedule.T_max):
        seen = scale / scale.mean() * (symmetric(head) @ rotations[:, :2].mT) + shift
        misses = ((seen - labels.nan_to_num()).square().sum(2) + SOFTNESS**2).sqrt() * known
        optimiser.zero_grad()
        misses.mean().backward()
        optimiser.step()
        schedule.step()
    head, typical = symmetric(head).detach(), misses.detach().sum(0) / known.sum(0)
    return head - head.mean(0), (typical + typical[IBUG68.mirror]) / 2


def hiding_yaws(known: torch.Tensor, yaws: torch.Tensor) -> list[int]:
    """For each point, the positive yaw that best parts the faces that hide it from the rest."""
    known, yaws = torch.cat((known, known[:, IBUG68.mirror])), torch.cat((yaws, -yaws))
    limits = torch.tensor([180, *range(15, 90)])
    right = (yaws[:, None, None] <= limits) == known[..., None]
    return limits[right[yaws > 0].sum(0).argmax(1)].tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="AFLW's folder")
    root = parser.parse_args().root
    faces = FaceSet(root).split("train")
    rows = read_columns(root / "pose.csv", ["image", "yaw", "pitch", "roll"])
    table = {row.fields[0]: row.numbers(1) for row in rows}
    rotations = aflw2000_rotations(np.array([table[face.name] for face in faces]))
    yaws = torch.tensor(angles_of(rotations)[:, 0])
    labels = torch.tensor(np.array([100 * face.points / box_size(face.box) for face in faces]))
    head, misses = fit(labels - labels.nanmean(1, keepdim=True), torch.tensor(rotations).float())
    limits = hiding_yaws(labels.isfinite().all(2), yaws)
    for name, point, miss, limit in zip(IBUG68.names, head.tolist(), misses, limits, strict=True):
        if "right" not in name.split("_"):
            row = *(round(value, 1) + 0.0 for value in (*point, miss.item())), limit
            print(f'    "{name}": {row},')


if __name__ == "__main__":
    main()
