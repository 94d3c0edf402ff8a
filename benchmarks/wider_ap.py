"""WIDER FACE's published easy, medium and hard AP, from the files of its own evaluation."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from scipy.io import loadmat
from torchvision.ops import box_iou

from torch_align.images.picture import Picture

LEVELS = ("easy", "medium", "hard")


def average_precisions(
    folder: Path, detect: Callable[[np.ndarray], tuple[torch.Tensor, torch.Tensor]]
) -> list[float]:
    """`detect` gives boxes with the forehead and their scores, best first."""
    truth = loadmat(folder / "gt/wider_face_val.mat")
    subsets = [loadmat(folder / f"gt/wider_{level}_val.mat")["gt_list"] for level in LEVELS]
    rows, totals = [[] for _ in LEVELS], [0] * len(LEVELS)
    for e, event in enumerate(truth["event_list"][:, 0]):
        for p, name in enumerate(truth["file_list"][e, 0][:, 0]):
            boxes, scores = detect(Picture(folder / "images" / event[0] / f"{name[0]}.jpg").rgb())
            faces = torch.tensor(truth["face_bbx_list"][e, 0][p, 0].astype(np.float32))
            faces[:, 2:] += faces[:, :2]
            # The published code counts both end pixels.
            ends = torch.tensor([0, 0, 1, 1])
            overlaps, nearest = box_iou(boxes + ends, faces + ends).nan_to_num().max(1)
            matches = nearest.where(overlaps >= 0.5, -1).tolist()
            for level, subset in enumerate(subsets):
                counted = set((subset[e, 0][p, 0].ravel() - 1).tolist())
                totals[level] += len(counted)
                unseen = set(counted)
                for score, face in zip(scores.tolist(), matches, strict=True):
                    if face < 0 or face in counted:
                        rows[level].append((score, face in unseen))
                        unseen.discard(face)
    return [_area(np.array(each), total) for each, total in zip(rows, totals, strict=True)]


def _area(rows: np.ndarray, total: int) -> float:
    hits = rows[np.argsort(-rows[:, 0], kind="stable"), 1]
    precisions = hits.cumsum() / np.arange(1, len(hits) + 1)
    return 100 * np.maximum.accumulate(precisions[::-1])[::-1] @ hits / total
