"""Measure the mean head of `torch_align/head.py` on AFLW's training faces, and print its table.

The 3-D points, and each face's pitch, roll, size and place, are fitted to the labels, with the yaw
held at the one in boxes.csv.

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
from torch_align.geometry.similarity import Similarity

# In hundredths of the box: rounds off the distance at zero.
SOFTNESS = 0.5


def symmetric(head: torch.Tensor) -> torch.Tensor:
    return (head + head[IBUG68.mirror] * torch.tensor([-1, 1, 1])) / 2


def project(head: torch.Tensor, yaw: torch.Tensor, pitch: torch.Tensor) -> torch.Tensor:
    x, y, z = head.T
    x, z = x * yaw.cos() + z * yaw.sin(), z * yaw.cos() - x * yaw.sin()
    return torch.stack((x, y * pitch.cos() + z * pitch.sin()), 2)


def fit(labels: torch.Tensor, yaws: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The (L, 3) head, level at the faces' median pitch, and each point's typical miss."""
    known, yaw = labels.isfinite().all(2), yaws.deg2rad()[:, None]
    head = torch.nn.functional.pad(labels[yaws.abs() < 10].nanmean(0), (0, 1))
    head[:, 2] = head[:, 0].square() / 50
    pitch, shift = torch.zeros(len(yaw), 1), torch.zeros(len(yaw), 2)
    axis = torch.tensor([1.0, 0]).repeat(len(yaw), 1)
    rates = {head: 0.5, shift: 0.5, pitch: 0.01, axis: 0.01}
    optimiser = torch.optim.Adam(
        [{"params": t.requires_grad_(), "lr": r} for t, r in rates.items()]
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 1500)
    for _ in range(schedule.T_max):
        sized = axis / axis.norm(dim=1).mean()
        seen = Similarity(sized, shift)(project(symmetric(head), yaw, pitch - pitch.median()))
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
    table = {
        r.fields[0]: r.numbers(1)[0] for r in read_columns(root / "boxes.csv", ["image", "yaw"])
    }
    yaws = torch.tensor([table[face.name] for face in faces])
    labels = torch.tensor(np.array([100 * face.points / box_size(face.box) for face in faces]))
    head, misses = fit(labels - labels.nanmean(1, keepdim=True), yaws)
    limits = hiding_yaws(labels.isfinite().all(2), yaws)
    for name, point, miss, limit in zip(IBUG68.names, head.tolist(), misses, limits, strict=True):
        if "right" not in name.split("_"):
            row = *(round(value, 1) + 0.0 for value in (*point, miss.item())), limit
            print(f'    "{name}": {row},')


if __name__ == "__main__":
    main()
